"""Unpacking the archives of what earlier releases stored."""

import tarfile
from pathlib import Path


def unpack(name, folder, *with_paths):
    """In the files that match `with_paths`, {HERE} becomes the folder."""
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    for path in (path for pattern in with_paths for path in folder.rglob(pattern)):
        path.write_text(path.read_text().replace("{HERE}", folder.as_posix()))
