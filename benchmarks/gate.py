"""How the gate does on what it never saw.

    python benchmarks/gate.py DATA SCRATCH [FOLDER_OF_PHOTOGRAPHS]...

It trains three more gates in SCRATCH, each without some kinds of `not_chest`, and scores those.
"""

import subprocess
import sys
from pathlib import Path

import pneumokit
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import IMAGE_SUFFIXES, read_scan
from pneumokit.inference.gate import FRONTAL, SURE_ENOUGH, appearance
from pneumokit.inference.model_file import BUNDLED, ModelFile, open_model_file

FOLDS = (
    ("abdomen", "ultrasound"),
    ("knee", "brain_mri"),
    ("mammogram", "dental_panoramic", "skull_ceph"),
)


def report(name: str, gate: ModelFile, paths: list[Path]) -> None:
    films = (
        Preprocessing(160).apply(read_scan(path, detail=Preprocessing(160).detail))[0]
        for path in paths
    )
    refused = sum(appearance(gate, film)[FRONTAL] < SURE_ENOUGH for film in films)
    print(f"{name}: {refused} of {len(paths)} refused", flush=True)


def main(data: Path, scratch: Path, *photographs: Path) -> None:
    gate = open_model_file(BUNDLED / "gate.onnx")
    cohen = [case for case in load_cases(data / "cohen").cases if case.split != "train"]
    for views in (("AP", "PA"), ("lateral",), ("axial", "coronal")):
        report(
            f"Other hospitals, {'/'.join(views)}",
            gate,
            [c.path for c in cohen if c.columns["view"] in views],
        )
    report(
        "CT slices",
        gate,
        [c.path for c in load_cases(data / "ct_slices").cases if c.split == "test"],
    )
    for folder in photographs:
        report(folder.name, gate, [p for p in folder.rglob("*") if p.suffix in IMAGE_SUFFIXES])

    for number, kinds in enumerate(FOLDS):
        table, script = (
            scratch / f"table-{number}",
            Path(__file__).parents[1] / "scripts" / "gate_table.py",
        )
        if not table.exists():
            subprocess.run(
                [sys.executable, script, data, table, *(f"--leave-out={k}" for k in kinds)],
                check=True,
            )
        run = pneumokit.train(table, scratch / f"run-{number}", recipe="gate", resume=True)
        for kind in kinds:
            report(
                f"Left out, {kind}",
                open_model_file(run.model),
                sorted((data / "not_chest" / kind).iterdir()),
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
