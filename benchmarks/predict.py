"""Prediction speed and memory, with TorchXRayVision and MONAI measured in the same run.

pip install ".[benchmark]"
python benchmarks/predict.py FOLDER_OF_FULL_SIZE_JPEGS [--memory]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import PNEUMOKIT, linked, timed

HERE = Path(__file__).parent
ROUNDS = 3
# Timed inside the program, as the peer is, so that neither side's start-up counts.
LOOP = """
import sys, time, pneumokit
model = pneumokit.load_model()
started = time.perf_counter()
films = model.stream(sys.argv[1], heatmaps=sys.argv[2] if sys.argv[2:] else None)
assert all(film.status == "assessed" for film in films)
print(time.perf_counter() - started)
"""
NETWORKS = """
import sys, time, numpy
from pneumokit.inference.model_file import BUNDLED, open_model_file
from pneumokit.parallel import in_order
files = [open_model_file(path) for path in BUNDLED.glob("*.onnx")]
films = [numpy.ones((file.card.image_size,) * 2, "u1") for file in files]
started = time.perf_counter()
list(in_order(lambda _: [a.run(b) for a, b in zip(files, films)], range(int(sys.argv[1]))))
print(time.perf_counter() - started)
"""


def against_peer(films: list[Path], scratch: Path) -> None:
    few, many = 2 * len(films), 30 * len(films)
    one, short, long = (linked(scratch / str(n), films, n) for n in (1, few, many))
    peer = (sys.executable, HERE / "peer.py")
    middling = linked(scratch / "middling", films, 8 * len(films))

    def rate(count: int, *command: object) -> float:
        return count / float(timed(*command).output.split()[-1])

    rounds = [
        {
            "TorchXRayVision": rate(few, *peer, "torchxrayvision", short),
            "pneumokit, Python": rate(many, sys.executable, "-c", LOOP, long),
            "MONAI": rate(8 * len(films), *peer, "monai", middling),
            "pneumokit, command": many / timed(*PNEUMOKIT, "predict", long, "--json").seconds,
            "TorchXRayVision, grad-cam": rate(few, *peer, "grad-cam", short, scratch / "cams"),
            "pneumokit, heat maps": rate(many, sys.executable, "-c", LOOP, long, scratch / "maps"),
            "pneumokit's networks alone": rate(many, sys.executable, "-c", NETWORKS, many),
        }
        for _ in range(ROUNDS)
    ]
    print("Films a second")
    for name in rounds[0]:
        print(f"  {name}: {median(one[name] for one in rounds):.1f}")

    starts = [
        (timed(*peer, "torchxrayvision", one), timed(*PNEUMOKIT, "predict", one))
        for _ in range(ROUNDS)
    ]
    slow, fast = (
        sorted(side, key=lambda t: t.seconds)[ROUNDS // 2] for side in zip(*starts, strict=True)
    )
    print(f"Cold start\n  TorchXRayVision {slow.seconds:.2f} s, {slow.mebibytes:.0f} MiB")
    print(
        f"  pneumokit {fast.seconds:.2f} s, {fast.mebibytes:.0f} MiB "
        f"({slow.seconds / fast.seconds:.1f} times)"
    )


def large_files(scratch: Path) -> None:
    (made := scratch / "large").mkdir()
    timed(sys.executable, HERE / "large_files.py", made)
    print("A 3,000 x 2,825 film")
    for film in sorted(made.iterdir()):
        seconds = float(
            timed(sys.executable, "-c", LOOP, linked(scratch / film.stem, [film], 60)).output
        )
        cold = timed(*PNEUMOKIT, "predict", film)
        print(
            f"  {film.stem}: {60 / seconds:.0f} a second; "
            f"cold {cold.seconds:.2f} s, {cold.mebibytes:.0f} MiB"
        )


def memory(films: list[Path], scratch: Path) -> None:
    smallest = sorted(films, key=lambda film: film.stat().st_size)[:4]
    for count in (1_000, 100_000):
        folder = linked(scratch / f"memory-{count}", smallest, count)
        run = timed(*PNEUMOKIT, "predict", folder, "--json", "--csv", scratch / "results.csv")
        print(f"{count} files: {run.mebibytes:.0f} MiB, {run.seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("films", type=Path)
    parser.add_argument(
        "--memory", action="store_true", help="measure only memory, up to 100,000 files"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.memory:
            memory(sorted(options.films.iterdir()), Path(temporary))
        else:
            against_peer(sorted(options.films.iterdir()), Path(temporary))
            large_files(Path(temporary))
