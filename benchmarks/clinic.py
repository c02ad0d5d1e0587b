"""The web server and the PACS node, against the Python call and the command line.

python benchmarks/clinic.py DATA/full_size [--memory]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image
from timing import PNEUMOKIT, linked, timed

import pneumokit

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clinic_making import film, free_port, started, until
from making import save_dicom

QUICK_DCMTK = os.environ | {"TCP_NODELAY": "1"}


def post(port: int, paths: Iterable[Path]) -> list[dict]:
    """One client on one connection, as light as it can be, since it shares the cores."""
    connection, answers = HTTPConnection("127.0.0.1", port), []
    head = b'--=b=\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind = {"Content-Type": 'multipart/form-data; boundary="=b="'}
    for path in paths:
        connection.request(
            "POST", "/api/predict", head + path.read_bytes() + b"\r\n--=b=--\r\n", kind
        )
        answers.append(json.loads(connection.getresponse().read()))
    assert all(answer["status"] == "assessed" for answer in answers)
    return answers


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def eight_clients(port: int, paths: list[Path]) -> None:
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(lambda turn: post(port, paths[turn::8]), range(8)))


def compared(name: str, count: int, ours: float, *command: object) -> None:
    line = count / timed(*PNEUMOKIT, "predict", *command, "--json").seconds
    print(
        f"{name}: {count / ours:.0f} a second, command line {line:.0f} ({count / ours / line:.0%})"
    )


def web(port: int, films: list[Path], scratch: Path) -> None:
    model = pneumokit.load_model()
    post(port, films), model.predict(films)
    calls = [(seconds(model.predict, path), seconds(post, port, [path])) for path in 3 * films]
    python, request = (1000 * median(side) for side in zip(*calls, strict=True))
    print(f"One film: Python {python:.1f} ms, request {request:.1f} ms")
    folder = linked(scratch / "many", films, 40 * len(films))
    compared("Eight clients", 40 * len(films), seconds(eight_clients, port, 40 * films), folder)


def node(paths: list[Path], scratch: Path, *options: str) -> tuple[float, dict[str, dict]]:
    """Seconds from the first film sent until the spool is empty, and the results by study."""
    folder, log = scratch / f"node{len(options)}", scratch / "node.log"
    with started(log, "pacs", "--port", 0, "--folder", folder, *options) as process:
        began = time.perf_counter()
        send = ["storescu", "127.0.0.1", str(process.port)]
        senders = [subprocess.Popen([*send, *paths[turn::2]], env=QUICK_DCMTK) for turn in range(2)]
        assert not any(sender.wait() for sender in senders)
        until(lambda: not list(folder.glob("*/*.dcm")), 600)
        spent = time.perf_counter() - began
    results = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    assert len(results) == len(paths)
    return spent, {result["study"]: result["probabilities"] for result in results}


def pacs(port: int, films: list[Path], scratch: Path) -> None:
    studies = [
        film(np.asarray(Image.open(path).convert("L")).astype("u2") * 16) for path in 8 * films
    ]
    paths = [save_dicom(scratch / "dicom" / f"{n:04}.dcm", one) for n, one in enumerate(studies)]
    os.sync()
    spent, results = node(paths, scratch)
    compared("PACS node, silent", len(paths), spent, scratch / "dicom")
    sink = ["storescp", "--ignore", str(place := free_port())]
    with subprocess.Popen(sink, env=QUICK_DCMTK) as receiver:
        spent, _ = node(paths, scratch, "--send-to", f"PACS@127.0.0.1:{place}")
        receiver.terminate()
    compared("PACS node, sending", len(paths), spent, scratch / "dicom", "--dicom", scratch / "out")

    some = paths[: len(films)]
    lines = timed(*PNEUMOKIT, "predict", *some, "--json").output.splitlines()
    answers = (
        [json.loads(line)["probabilities"] for line in lines],
        [found.probabilities for found in pneumokit.load_model().predict(some)],
        [answer["probabilities"] for answer in post(port, some)],
        [results[one.StudyInstanceUID] for one in studies[: len(some)]],
    )
    gap = np.ptp([[one["pneumonia"] for one in own] for own in answers], axis=0).max()
    print(f"Largest gap in probability between the four interfaces: {gap}")


def memory(server: subprocess.Popen, films: list[Path]) -> None:
    for thousands in range(1, 11):
        eight_clients(server.port, (films * 1000)[:1000])
        print(f"{thousands},000 requests: {psutil.Process(server.pid).memory_info().rss >> 20} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("films", type=Path)
    parser.add_argument("--memory", action="store_true", help="only the server's, over 10,000")
    options = parser.parse_args()
    films = sorted(options.films.iterdir())
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        with started(scratch / "log", "serve", "--port", 0, "--feedback", scratch / "f") as server:
            if options.memory:
                memory(server, films)
            else:
                web(server.port, films, scratch)
                pacs(server.port, films, scratch)
