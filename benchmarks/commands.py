"""Every command that ends by itself, and its Python call, on few films and on many.

python benchmarks/commands.py DATA
"""

import csv
import sys
import tempfile
from pathlib import Path

from timing import PNEUMOKIT, linked, timed

FEW = 60
# Timed after the imports, which the command's time includes.
CALL = """
import sys, time, pneumokit
from pneumokit import audit, calibrate, evaluate
table, folder, out = sys.argv[1:]
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""


def sample(data: Path, scratch: Path, count: int) -> tuple[Path, Path]:
    """A table of RSNA films without their splits, and a folder of the same films."""
    with (data / "rsna" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row.pop("split") != "test"][:count]
    films = [(data / "rsna" / row["path"]).absolute() for row in rows]
    with (table := scratch / "films.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"path": film} for row, film in zip(rows, films, strict=True))
    return table, linked(scratch / "films", films, count)


def report(name: str, count: int, *arguments: object) -> None:
    run = timed(*PNEUMOKIT, name, *arguments)
    print(f"{name}, {count} films: {run.seconds:.1f} s, {run.mebibytes:.0f} MiB", flush=True)


def scoring(data: Path, scratch: Path, count: int) -> None:
    table, folder = sample(data, scratch, count)
    for name, arguments, call in (
        ("predict", [folder], "pneumokit.load_model().predict(folder)"),
        ("audit", [table], "audit(table)"),
        ("calibrate", [table, "--out", scratch / "a.onnx"], "calibrate(table, out + '.onnx')"),
        ("evaluate", [table, "--out", scratch / "figures"], "evaluate(table, out)"),
    ):
        report(name, count, *arguments)
        called = timed(sys.executable, "-c", CALL.format(call), table, folder, scratch / name)
        print(f"  from Python: {float(called.output):.1f} s")


def training(data: Path, scratch: Path, count: int) -> None:
    table, folder = sample(data, scratch, count)
    brief = [table, "--set=epochs=1", "--out"]
    report("train", count, *brief, scratch / "run")
    report("compare", count, *brief, scratch / "compared", "--recipe=default", "--seeds=2")
    report("tune", count, *brief, scratch / "tuned", "--trials=2")
    films = sorted(folder.iterdir())[: count // FEW]
    report("explain", len(films), *films, "--run", scratch / "run", "--out", scratch / "pictures")


if __name__ == "__main__":
    for measure, count in ((scoring, FEW), (scoring, 4000), (training, FEW), (training, 1200)):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(sys.argv[1]), Path(temporary), count)
