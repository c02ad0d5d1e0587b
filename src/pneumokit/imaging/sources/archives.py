"""ZIP archives as folders. Members are inflated one at a time, and only into memory."""

import hashlib
import re
from collections import Counter
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from pneumokit.errors import NotAnImageError, UnreadableError, unreadable
from pneumokit.imaging.limits import check_bytes
from pneumokit.imaging.sources.files import Entry, File, size_of

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

# Office files and Java programs are ZIP archives too, and their pictures are no films.
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}
_ENCRYPTED = 0x1
# Stored and Deflate. zipfile puts no bound on what its other methods inflate at one step.
_METHODS = (0, 8)
_DAMAGED = "the ZIP archive is damaged or cut short"


def archive_name(archive: File) -> Path:
    """What its members' names begin with. Bytes are named by their digest."""
    if isinstance(archive, bytes):
        return Path(f"{hashlib.sha256(archive).hexdigest()[:10]}.zip")
    return archive.path if isinstance(archive, Entry) else archive


def members_of(archive: File) -> list[Entry]:
    """An archive's files by name, as ARCHIVE/member, from its directory alone."""
    from zipfile import ZipFile

    content = archive.read(archive.size) if isinstance(archive, Entry) else archive
    try:
        # It closes once the last of its members is let go.
        zipped = ZipFile(BytesIO(content) if isinstance(content, bytes) else content)
    except Exception as error:
        raise unreadable(error, _DAMAGED) from error
    if _DOCUMENT_PARTS.intersection(zipped.namelist()):
        raise NotAnImageError("an office document or a program, not an image")
    listed = [info for info in zipped.infolist() if not info.filename.endswith(("/", "\\"))]
    if not listed:
        raise UnreadableError("the ZIP archive is empty")
    # Members that share their data would let a small archive inflate without end.
    if sum(info.compress_size for info in listed) > size_of(archive):
        raise UnreadableError(f"{_DAMAGED}: its members claim more bytes than it has")
    if all(info.flag_bits & _ENCRYPTED for info in listed):
        raise UnreadableError("the ZIP archive is encrypted; unpack it with its password")
    root, members = archive_name(archive), []
    seen: Counter[str] = Counter()
    for info in sorted(listed, key=_name_parts):
        name = "/".join(_name_parts(info))
        seen[name] += 1
        path = root / (name if seen[name] == 1 else f"{name} ({seen[name]})")
        members.append(Entry(path, info.file_size, partial(_inflate, zipped, info), archived=True))
    return members


def _name_parts(info: "ZipInfo") -> list[str]:
    """Without a drive, a root or "..", so that a name stays under its archive's."""
    parts = re.split(r"[/\\]", re.sub(r"^\w:", "", info.filename))
    return [part for part in parts if part.strip(".")] or ["unnamed"]


def _inflate(zipped: "ZipFile", info: "ZipInfo", count: int) -> bytes:
    check_bytes(info.file_size)
    if info.flag_bits & _ENCRYPTED:
        raise UnreadableError("the file is encrypted; unpack the archive with its password")
    if info.compress_type not in _METHODS:
        raise UnreadableError("the file is compressed by a method other than Deflate; unpack it")
    try:
        with zipped.open(info) as member:
            return member.read(count)
    except Exception as error:
        raise unreadable(error, _DAMAGED) from error
