"""Opening, running and writing the one `.onnx` file that holds a model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from pneumokit.errors import UsageError
from pneumokit.inference.card import FORMAT_VERSION, METADATA_KEY, Card
from pneumokit.writing import replacing

BUNDLED = Path(__file__).parent / "bundled"

# A flipped bit among the weights still parses, and would give wrong answers with confidence.
# So the file ends in a metadata entry that holds the digest of every byte before the digest.
_SEAL_KEY = "pneumokit_sha256"
_DIGEST_LENGTH = 64


@dataclass(frozen=True, eq=False)
class ModelFile:
    """An opened model file. `run` may be called from several threads at once."""

    path: Path
    card: Card
    sha256: str
    session: Any

    def run(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        """From a film (size, size) for each modality, to each output by its name."""
        return run_session(self.session, pixels, [output.name for output in self.card.outputs])


def run_session(
    session: Any, pixels: NDArray[np.uint8], names: Sequence[str] = ("logits",)
) -> dict[str, NDArray[np.float32]]:
    """`ModelFile.run`, for a graph that has no card yet."""
    films = pixels.astype(np.float32).reshape(1, -1, *pixels.shape[-2:])
    outputs = session.run(names, {"films": films})
    return {name: values[0] for name, values in zip(names, outputs, strict=True)}


def open_session(graph: bytes) -> Any:
    """A session for one film a thread, which beats sharing each film between the cores."""
    onnxruntime.disable_telemetry_events()  # For a program that imported it before pneumokit.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # Or it misses pip's CUDA libraries, and silently takes the CPU.
        # At full precision, so that a GPU gives the probabilities that were calibrated.
        providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
    # From bytes, so that a foreign graph cannot name outside files as its weights.
    return onnxruntime.InferenceSession(graph, options, providers=providers)


def open_model_file(path: Path) -> ModelFile:
    """Open a model file, or say why it cannot be used."""
    if not path.is_file():
        raise UsageError(f"There is no model file at {path}.")
    content = path.read_bytes()
    damaged = f"{path} is damaged, or is not a pneumokit model. Copy it again from its source."
    try:
        session = open_session(content)
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        raise UsageError(damaged) from error
    metadata = session.get_modelmeta().custom_metadata_map
    if METADATA_KEY not in metadata:
        raise UsageError(f"{path} is an ONNX file, but not one that `pneumokit train` wrote.")
    try:
        stored = json.loads(metadata[METADATA_KEY])
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{path} has the newer model format {stored['format_version']}; this release "
                f"reads up to {FORMAT_VERSION}. Upgrade pneumokit."
            )
        card = Card.from_fields(stored)
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(damaged) from error
    digest = hashlib.sha256(memoryview(content)[:-_DIGEST_LENGTH])
    if metadata.get(_SEAL_KEY) != digest.hexdigest():
        raise UsageError(f"{path} is damaged or was edited: its checksum does not match.")
    digest.update(content[-_DIGEST_LENGTH:])
    return ModelFile(path, card, digest.hexdigest(), session)


def write_model_file(path: Path, graph: bytes, card: Card) -> None:
    """Write `graph` with `card` in place of any metadata that it had."""
    import onnx

    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(model, {METADATA_KEY: card.to_json()})
    # Protocol buffers merge when joined, which puts the seal last whatever else the graph has.
    seal = onnx.ModelProto()
    onnx.helper.set_model_props(seal, {_SEAL_KEY: "0" * _DIGEST_LENGTH})
    body = (model.SerializeToString() + seal.SerializeToString())[:-_DIGEST_LENGTH]
    with replacing(path, private=False) as draft:
        draft.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
