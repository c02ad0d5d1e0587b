"""Reading the manual's pages, and running its commands on generated stand-ins."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import typer
from clinic_making import certificate, film, peer, started
from making import (
    chest,
    ct_slices,
    phantom,
    save,
    save_dicom,
    save_series,
    texture,
    write_table,
)

from pneumokit.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = typer.main.get_command(app)
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FEWEST = {"--seeds": "1", "--folds": "2", "--trials": "2"}


@dataclass(frozen=True)
class Block:
    place: str
    text: str

    def __str__(self):
        return self.place


def blocks(language):
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in FENCE.finditer(text):
            if match[1] == language:
                line = text.count("\n", 0, match.start()) + 1
                found.append(Block(f"{page.name}:{line}", match[2]))
    return found


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(block):
    lines = block.text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def parse(arguments):
    """A command's parameters, as the real command line reads them. Nothing is run."""
    name, *rest = arguments
    return PROGRAM.commands[name].make_context(name, rest).params


def with_values(arguments, values):
    """The same command, with other values for those of its options that `values` names."""
    before = [None, *arguments[:-1]]
    return [values.get(option, word) for option, word in zip(before, arguments, strict=True)]


def make_stand_ins(folder):
    """Every file and folder that the manual takes for granted."""
    save_dicom(folder / "film.dcm", film())
    for name in ("folder", "studies"):
        save_dicom(folder / name / "film.dcm", film())
    for name in ("film.png", "a.png", "b.png"):
        save(folder / name, chest())
    shutil.make_archive(folder / "export", "zip", folder / "folder")
    for seed in range(900, 908):
        save(folder / f"archive/{seed}.png", texture(seed))

    _class_folders(folder / "labelled", "no pneumonia", range(24))
    _class_folders(folder / "films", "no pneumonia", range(100, 124))
    _class_folders(folder / "children", "NORMAL", range(200, 224))
    films = _rows(folder, range(300, 324))
    for name in ("films.csv", "site.csv", "other-site.csv", "adults.csv"):
        write_table(folder / name, films)
    write_table(folder / "feedback/labels.csv", _rows(folder / "feedback", range(400, 412)))

    both = [[*row, "X-ray"] for row in films[1:]]
    for seed in range(300, 324):
        volume = phantom(seed, slices=5, lesion=[0] if seed % 2 else ())
        volume = np.roll(volume, (seed % 7 - 3, seed % 5 - 2), (1, 2))  # Or they pass for copies.
        path = f"series/{_label(seed)}/{seed}"
        save_series(folder / path, ct_slices(volume, PatientID=f"p{seed}"))
        both.append([path, _label(seed), f"p{seed}", "north", "CT"])
    write_table(folder / "both.csv", [[*films[0], "modality"], *both])
    save_series(folder / "ct-study", ct_slices(phantom(slices=5)))

    (folder / "mine.toml").write_text(blocks("toml")[0].text)
    cert, key = certificate(folder)
    for name in ("cert.pem", "hospital-ca.pem", "node.pem"):
        shutil.copy(cert, folder / name)
    shutil.copy(key, folder / "node.key")


def _label(seed, negative="no pneumonia"):
    return "pneumonia" if seed % 2 else negative


def _picture(seed):
    return texture(seed, spot=(30 + seed % 37, 30 + seed % 31) if seed % 2 else None)


def _class_folders(folder, negative, seeds):
    for seed in seeds:
        save(folder / _label(seed, negative) / f"{seed}.png", _picture(seed))


def _rows(folder, seeds):
    rows = [["path", "label", "patient", "site"]]
    for seed in seeds:
        save(folder / f"images/{seed}.png", _picture(seed))
        site = ("north", "south")[seed // 2 % 2]
        rows.append([f"images/{seed}.png", _label(seed), f"p{seed}", site])
    return rows


class Shell(ExitStack):
    """Runs a block's commands in the current folder. A server lasts until the next one starts.

    Whatever addresses the manual shows, servers listen on a free port of loopback, and both the
    node and curl talk only to servers that were started here.
    """

    def __init__(self, monkeypatch):
        super().__init__()
        self.monkeypatch, self.log = monkeypatch, Path("server.log").absolute()
        self.server = self.enter_context(ExitStack())

    def run(self, words):
        program, *arguments = words
        if program == "export":
            name, value = " ".join(arguments).split("=", 1)
            expanded = subprocess.check_output(["sh", "-c", f"echo {value}"], text=True)
            self.monkeypatch.setenv(name, expanded.strip())
        elif program == "curl":
            self._curl(arguments)
        else:
            assert program == "pneumokit", f"{program} is neither run nor listed as only parsed"
            self._pneumokit(arguments)

    def _pneumokit(self, arguments):
        given = parse(arguments)
        if "port" in given and not (given.get("status") or given.get("export")):
            self._start(arguments)
        else:
            assert not PROGRAM.main(with_values(arguments, FEWEST), standalone_mode=False)

    def _start(self, arguments):
        self.server.close()
        ours = {"--host": "127.0.0.1", "--port": "0"}
        if "--send-to" in arguments:
            pacs, _ = self.server.enter_context(peer())
            ours["--send-to"] = f"{pacs.title}@{pacs.host}:{pacs.port}"
        if "--port" not in arguments:
            arguments = [*arguments, "--port", "0"]
        self.server.enter_context(started(self.log, *with_values(arguments, ours)))

    def _curl(self, arguments):
        if not shutil.which("curl"):
            pytest.skip("needs curl")
        if not self.log.exists():
            self._start(["serve"])
        address, token = re.search(r"(http\S+)/#token=(\S+)", self.log.read_text()).groups()
        ours = [re.sub(r"https?://[^/]+", address, a).replace("TOKEN", token) for a in arguments]
        subprocess.run(["curl", "--fail", "--silent", "--noproxy", "*", *ours], check=True)
