"""The folder that a training run owns."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from pneumokit.datasets.cases import Skipped
from pneumokit.datasets.checks.issues import Issue
from pneumokit.errors import UsageError
from pneumokit.inference.card import BEFORE_FORMAT_2
from pneumokit.training.fitting.schedule import History
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import load_recipe, write_recipe
from pneumokit.writing import make_private_folder, write_json

FORMAT_VERSION = 3


@dataclass(frozen=True)
class RunRecord:
    """`run.json`: how far a run is. It has digests once its films are prepared.

    `masks` has the shape of each output's targets in the cache; format 2 had only the boxes'.
    """

    format_version: int = FORMAT_VERSION
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    finished: bool = False
    data_digest: str = ""
    pool_digest: str = ""
    files_digest: str = ""
    masks: dict[str, tuple[int, ...]] = field(default_factory=lambda: {"lesions": (1, 56, 56)})
    skipped: list[Skipped] = field(default_factory=list)
    findings: list[Issue] = field(default_factory=list)
    pool_left_out: dict[str, int] | None = None
    history: History = ()
    kept_epoch: int = 0


@dataclass(frozen=True)
class RunFolder:
    """`docs/training.md` lists the files. Each network that is fitted has one such folder."""

    path: Path

    @property
    def model(self) -> Path:
        """The exported model."""
        return self.path / "model.onnx"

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

    def encoders(self, modalities: Sequence[str]) -> "dict[str, RunFolder]":
        """The folder in which each modality's network is trained: if there is one, this one."""
        if len(modalities) == 1:
            return {modalities[0]: self}
        return {modality: RunFolder(self.path / "encoders" / modality) for modality in modalities}

    def record(self) -> RunRecord:
        """What `run.json` says, or a new record where there is none."""
        path = self.path / "run.json"
        if not path.is_file():
            return RunRecord()
        try:
            record = TypeAdapter(RunRecord).validate_json(path.read_bytes())
        except ValidationError as error:
            raise UsageError(f"{path} is damaged, or is from a newer release.") from error
        if record.format_version > FORMAT_VERSION:
            raise UsageError(f"{self.path} is from a newer release. Upgrade pneumokit.")
        return record

    def save(self, record: RunRecord) -> None:
        """Write `run.json`."""
        write_json(self.path / "run.json", asdict(record))

    def recipe(self) -> Recipe:
        """The recipe that the run began with."""
        implied = BEFORE_FORMAT_2 if self.record().format_version == 1 else {}
        return load_recipe(self.path / "recipe.toml", implied)

    def start(self, recipe: Recipe) -> None:
        """Claim the folder for a run of `recipe`."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.save(RunRecord())
        write_recipe(self.path / "recipe.toml", recipe)
        make_private_folder(self.work)

    def finish(self) -> None:
        """Mark the run finished. Nothing in the folder is written again."""
        self.save(replace(self.record(), finished=True))
        for work in (self.work, *self.path.glob("encoders/*/work")):
            shutil.rmtree(work)

    def check_usable(self, *, resume: bool) -> None:
        """Refuse a folder that holds anything but, with `resume`, a run that can go on."""
        record = self.record()
        if not (self.path / "run.json").is_file():
            check_unused(self.path)
        elif record.finished and not resume:
            raise UsageError(f"{self.path} holds a finished run. Choose a new --out folder.")
        elif record.data_digest and not record.finished and record.format_version == 1:
            raise UsageError(
                f"{self.path} holds a run that release 0.1.0 did not finish. Finish it with "
                "release 0.2.0, or train again in a new --out folder."
            )
        elif record.data_digest and not resume:  # Before that, a run has nothing to lose.
            raise UsageError(
                f"{self.path} holds an unfinished run. Add --resume, or choose a new folder."
            )


def check_unused(path: Path) -> None:
    """Refuse an output folder that holds anything but hidden files, such as our lock."""
    if path.is_file() or any(not entry.name.startswith(".") for entry in path.glob("*")):
        raise UsageError(f"{path} already holds something else. Choose a new --out folder.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from training in `path`. A kill releases the lock."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UsageError(f"Another process is training in {path}.") from error
    with held:
        yield
