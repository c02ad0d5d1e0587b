"""ZIP archives, and the formats that are only named."""

import json
import struct
import tarfile
import tracemalloc
import zipfile
from contextlib import suppress
from io import BytesIO

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import chest, ct_slices, dicom, phantom, run

from pneumokit.clinic.web.uploads import Upload, items_of
from pneumokit.errors import UnreadableError
from pneumokit.imaging import limits
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sources.grouping import walk_archive


def encoded(dataset):
    dataset.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def with_directory_field(content, offset, layout, value):
    """Change a field of the last member's entry in the archive's directory."""
    changed = bytearray(content)
    struct.pack_into(layout, changed, content.rindex(b"PK\x01\x02") + offset, value)
    return bytes(changed)


def encrypted(content):
    return with_directory_field(content, 8, "<H", 1)


FILM = encoded(dicom(chest(), StudyInstanceUID="1.2.3", SeriesInstanceUID="1.2.4", PatientID="P"))
SLICES = {f"CT/{n}": encoded(one) for n, one in enumerate(ct_slices(phantom(slices=4, size=32)))}
BESIDES = {"DICOMDIR": b"x", "__MACOSX/._I1": b"x", "README.txt": b"Open the viewer."}


def test_an_archive_gives_what_its_folder_gives(bundled, tmp_path):
    archive = tmp_path / "export.zip"
    archive.write_bytes(zipped({"DX/I1": FILM} | SLICES | BESIDES))
    zipfile.ZipFile(archive).extractall(tmp_path / "export")
    packed, unpacked = bundled.stream(archive), bundled.stream(tmp_path / "export")
    found, expected = list(packed), list(unpacked)
    assert [p.path for p in found] == [str(archive / "CT"), str(archive / "DX/I1")]
    assert [(p.probabilities, p.reason) for p in found] == [
        (p.probabilities, p.reason) for p in expected
    ]
    assert found[1].status == "assessed"
    assert packed.skipped == unpacked.skipped == 3
    assert bundled.predict(tmp_path) == expected + found
    assert bundled.predict(archive.read_bytes())[1].probabilities == found[1].probabilities


def test_an_uploaded_archive_gives_its_images(bundled):
    (item,) = items_of([Upload("a.zip", zipped({"DX/I1": FILM} | BESIDES))])
    prediction = item.examine(bundled)[1]
    assert (prediction.path, item.files) == ("a.zip/DX/I1", [0])
    assert prediction.probabilities == bundled.predict(FILM).probabilities
    (empty,) = items_of([Upload("b.zip", zipped(BESIDES))])
    assert "holds no image" in empty.examine(bundled)[1].reason


def test_dicom_results_are_written_for_an_archives_members(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"I1": FILM}))
    result = run("predict", tmp_path / "a.zip", "--json", "--dicom", tmp_path / "out")
    written = json.loads(result.stdout)["dicom"]
    assert [pydicom.dcmread(path).StudyInstanceUID for path in written] == ["1.2.3"] * 3


def test_where_one_image_is_needed_an_archive_gives_its_series_or_only_film():
    assert len(read_scan(zipped(SLICES | BESIDES)).slices) == 4
    assert np.array_equal(read_scan(zipped({"a": FILM} | BESIDES)).pixels, read_scan(FILM).pixels)
    with pytest.raises(UnreadableError, match="several images"):
        read_scan(zipped({"a": FILM, "b": FILM}))


def test_members_are_named_under_their_archive_and_apart(bundled, tmp_path):
    (archive := tmp_path / "a.zip").write_bytes(zipped({"../../x": FILM, "/x": FILM, "d\\x": FILM}))
    assert [p.path for p in bundled.predict(archive)] == [
        str(archive / name) for name in ("d/x", "x", "x (2)")
    ]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (zipped({"inner.zip": zipped({"a": FILM})}), "inside an archive"),
        (encrypted(zipped({"a": FILM})), "archive is encrypted"),
        (encrypted(zipped({"notes.txt": b"x", "a": FILM})), "file is encrypted"),
        (zipped({"a": FILM}, zipfile.ZIP_BZIP2), "other than Deflate"),
        (zipped({"a": FILM})[:-200], "damaged or cut short"),
        (with_directory_field(zipped({"a": FILM}), 16, "<I", 7), "damaged or cut short"),
        (with_directory_field(zipped({"a": FILM}), 20, "<I", 2**30), "more bytes than it has"),
        (zipped({}), "empty"),
        (zipped({"[Content_Types].xml": b"x", "media/a.dcm": FILM}), "office document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_its_reason(bundled, content, reason):
    (found,) = bundled.predict(content)
    assert found.status == "error"
    assert reason in found.reason


@pytest.mark.parametrize(("claimed", "reason"), [(2**26, "limit of 1 MiB"), (2**19, "damaged")])
def test_a_bomb_is_never_inflated(bundled, monkeypatch, claimed, reason):
    bomb = with_directory_field(zipped({"a": FILM.ljust(2**26, b"\0")}), 24, "<I", claimed)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    tracemalloc.start()
    (found,) = bundled.predict(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reason in found.reason
    assert peak < 2**23


def test_a_slice_that_fails_its_check_sum_fails_its_series(bundled):
    slices = {f"I{n}": encoded(one) for n, one in enumerate(ct_slices(phantom(slices=4, size=128)))}
    (found,) = bundled.predict(with_directory_field(zipped(slices), 16, "<I", 7))
    assert found.status == "error"
    assert found.reason.startswith("I3: the ZIP archive is damaged")


def test_an_archives_series_keep_none_of_its_pixels():
    volumes = [ct_slices(np.zeros((1, 1024, 1024), "i2"))[0] for _ in range(8)]
    content = zipped({str(place): encoded(one) for place, one in enumerate(volumes)})
    tracemalloc.start()
    found = walk_archive(content)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(found) == 8
    assert held < 2**21


SMALL = zipped(SLICES | {"a.txt": b"x"})


@pytest.mark.filterwarnings("ignore")
@given(st.dictionaries(st.integers(-400, 60), st.integers(0, 255), max_size=6))
def test_a_damaged_archive_gives_members_under_its_name_or_a_reason(changes):
    content = bytearray(SMALL)
    for place, value in changes.items():
        content[place] = value
    for item in items_of([Upload("a.zip", bytes(content))]):
        assert item.name.startswith("a.zip")
        with suppress(UnreadableError):
            assert read_scan(item.source).images[0].width == 32


def tar():
    with tarfile.open(fileobj=(content := BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "words", "is_image"),
    [
        (b"Comment = x\nObjectType = Image\nNDims = 2\n", "MetaImage file; save", True),
        (b"\x93NUMPY\x01\0", "NumPy array; save", True),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC image; convert", True),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC image; convert", True),
        (struct.pack("<i", 348) + bytes(344), "Analyze", True),
        (b"%PDF-1.7", "PDF document; export", False),
        (b"7z\xbc\xaf\x27\x1c\0\4", "7z archive; unpack", False),
        (b"Rar!\x1a\x07\0", "RAR archive; unpack", False),
        (tar(), "tar archive; unpack", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_known_formats_are_named_with_what_to_do(bundled, tmp_path, content, words, is_image):
    (tmp_path / "film.bin").write_bytes(content)
    assert words in bundled.predict(tmp_path / "film.bin").reason
    skipped = []
    errors = list(bundled.stream(tmp_path, on_skip=skipped.append))
    assert (len(errors), len(skipped)) == (is_image, not is_image)
    assert words in (errors + skipped)[0].reason
