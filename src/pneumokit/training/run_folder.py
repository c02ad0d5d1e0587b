"""The folder that a training run owns."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from pneumokit.errors import UsageError
from pneumokit.outputs import make_private_folder, replacing, write_json
from pneumokit.training import team
from pneumokit.training.recipe import Recipe

FORMAT_VERSION = 2
_LOCK = ".lock"
# Format 1's recipes lack these settings, and ran as if they had these values.
_BEFORE_FORMAT_2 = {
    "modality": "X-ray",
    "class_balance": 1,
    "balance_by": (),
    "lesion_vote": 0,
    "augment.graft": 0,
    "pseudo.rounds": 0,
}


@dataclass(frozen=True)
class RunFolder:
    """`docs/training.md` lists the files. `record` is `run.json`, which says how far the run is."""

    path: Path
    record: dict[str, Any]

    @property
    def model(self) -> Path:
        """The exported model."""
        return self.path / "model.onnx"

    @property
    def recipe(self) -> Path:
        """The resolved recipe."""
        return self.path / "recipe.toml"

    @property
    def implied_settings(self) -> dict[str, Any]:
        """What the run's recipe file is too old to state, and today's defaults must not fill in."""
        return dict(_BEFORE_FORMAT_2) if self.record.get("format_version") == 1 else {}

    @property
    def work(self) -> Path:
        """The pixel cache and the checkpoint, which go when the run finishes."""
        return self.path / "work"

    @property
    def checkpoint(self) -> Path:
        """Where an unfinished run has got to."""
        return self.work / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        """The weights that the model was exported from."""
        return self.path / "weights.safetensors"

    def snapshot(self, epoch: int) -> Path:
        """Where an earlier epoch's weights go."""
        return self.path / "epochs" / f"{epoch}.safetensors"

    def snapshots(self) -> dict[int, Path]:
        """The other epochs that were saved, in order."""
        epochs = [epoch["epoch"] for epoch in self.record["history"]]
        paths = {e: self.snapshot(e) for e in epochs if e != self.record["kept_epoch"]}
        return {epoch: path for epoch, path in paths.items() if path.exists()}

    def encoders(self, modalities: Sequence[str]) -> "dict[str, RunFolder]":
        """The folder in which each modality's network is trained: if there is one, this one."""
        if len(modalities) == 1:
            return {modalities[0]: self}
        records = {
            modality: self.path / "encoders" / modality / "run.json" for modality in modalities
        }
        return {
            modality: RunFolder(path.parent, json.loads(path.read_text()) if path.exists() else {})
            for modality, path in records.items()
        }

    def start(self, recipe: Recipe) -> None:
        """Claim the folder for a run of `recipe`."""
        self.update(format_version=FORMAT_VERSION, run_id=uuid.uuid4().hex, finished=False)
        with replacing(self.recipe) as draft:
            draft.write_text(tomli_w.dumps(asdict(recipe)), encoding="utf-8")
        make_private_folder(self.work)

    def update(self, **entries: Any) -> None:
        """Add to the record."""
        self.record.update(entries)
        if team.leads():
            write_json(self.path / "run.json", self.record)

    def finish(self) -> None:
        """Mark the run finished. Nothing in the folder is written again."""
        self.update(finished=True)
        for work in (self.work, *self.path.glob("encoders/*/work")):
            shutil.rmtree(work)


def read_run_folder(path: Path, *, resume: bool) -> RunFolder:
    """What is at `path`: nothing yet or, with `resume`, a run."""
    if not (path / "run.json").is_file():
        check_unused(path)
        return RunFolder(path, {})
    try:
        record = json.loads((path / "run.json").read_text())
        version, finished = record["format_version"], record["finished"]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path / 'run.json'} is damaged. Choose a new --out folder.") from error
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer release. Upgrade pneumokit.")
    if finished and not resume:
        raise UsageError(f"{path} holds a finished run. Choose a new --out folder.")
    # A run that stopped before its films were prepared has nothing to lose.
    if "data_digest" in record and not resume:
        raise UsageError(f"{path} holds an unfinished run. Add --resume, or choose a new folder.")
    return RunFolder(path, record if "data_digest" in record else {})


def check_unused(path: Path) -> None:
    """Refuse an output folder that holds anything but hidden files, such as our lock."""
    if path.is_file() or any(not entry.name.startswith(".") for entry in path.glob("*")):
        raise UsageError(f"{path} already holds something else. Choose a new --out folder.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from training in `path`. A kill releases the lock."""
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise UsageError(f"Another process is training in {path}.") from error
    try:
        yield
    finally:
        lock.release()
