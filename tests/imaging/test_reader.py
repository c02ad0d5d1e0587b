import contextlib
import io
import os
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import chest, dicom, save, texture, unit
from PIL import Image, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging import limits, reader
from pneumokit.imaging.pictures.arrays import read_array
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sources.files import Entry


def picture(image, kind, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def encoded(dataset, syntax=None, *, preamble=True):
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if not preamble:
        del dataset.file_meta
    options = {"enforce_file_format": True} if preamble else {"implicit_vr": True}
    dataset.save_as(file := io.BytesIO(), **options)
    return file.getvalue()


def compressed(pixels, syntax, encode):
    dataset = dicom(pixels, bits=12)
    dataset.PixelData = encapsulate([bytes(encode(pixels))])
    return encoded(dataset, syntax)


def deep(grey):
    return grey.astype("u2") * 16


def stack(*channels):
    return np.stack(channels, axis=2)


def big_endian(grey):
    dataset = dicom(deep(grey))
    dataset.PixelData = deep(grey).byteswap().tobytes()
    return encoded(dataset, uid.ExplicitVRBigEndian)


def run_length(grey):
    dataset = dicom(deep(grey))
    dataset.compress(uid.RLELossless)
    return encoded(dataset)


def shuffled_palette(grey):
    image = Image.fromarray(255 - grey)
    image.putpalette([255 - level for level in range(256) for _ in "rgb"])
    return picture(image, "PNG")


def lossless_jpeg(pixels):
    return imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)


def jpeg_2000(pixels):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=12, reversible=True)


FORMS = {
    "png": lambda g: picture(g, "PNG"),
    "bmp": lambda g: picture(g, "BMP"),
    "gif": lambda g: picture(g, "GIF"),
    "webp": lambda g: picture(g, "WEBP", lossless=True),
    "rgb": lambda g: picture(stack(g, g, g), "PNG"),
    "alpha": lambda g: picture(stack(g, g, g, np.full_like(g, 255)), "PNG"),
    "palette": shuffled_palette,
    "cmyk": lambda g: picture(Image.fromarray(g).convert("CMYK"), "TIFF"),
    "12 bits in 16": lambda g: picture(deep(g), "PNG"),
    "deep rgb png": lambda g: bytes(imagecodecs.png_encode(stack(*[deep(g)] * 3))),
    "deep alpha png": lambda g: bytes(
        imagecodecs.png_encode(stack(deep(g), np.full(g.shape, 65535, "u2")))
    ),
    "deep rgb tiff": lambda g: bytes(
        imagecodecs.tiff_encode(stack(*[deep(g)] * 3), photometric="rgb")
    ),
    "deep tiff": lambda g: picture(deep(g), "TIFF"),
    "white is zero": lambda g: bytes(
        imagecodecs.tiff_encode(4095 - deep(g), photometric="miniswhite")
    ),
    "float tiff": lambda g: picture(g.astype("f4") / 255, "TIFF"),
    "signed tiff": lambda g: picture(g.astype("i4") - 100, "TIFF"),
    "dicom": lambda g: encoded(dicom(deep(g), bits=12)),
    "implicit": lambda g: encoded(dicom(g), uid.ImplicitVRLittleEndian),
    "deflated": lambda g: encoded(dicom(g), uid.DeflatedExplicitVRLittleEndian),
    "big endian": big_endian,
    "no preamble": lambda g: encoded(dicom(g), preamble=False),
    "monochrome1": lambda g: encoded(dicom(255 - g, "MONOCHROME1")),
    "signed": lambda g: encoded(dicom(g.astype("i2") - 128, bits=12)),
    "rgb dicom": lambda g: encoded(dicom(stack(g, g, g), "RGB")),
    "rle": run_length,
    "jpeg lossless": lambda g: compressed(deep(g), uid.JPEGLosslessSV1, lossless_jpeg),
    "jpeg-ls": lambda g: compressed(deep(g), uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "jpeg 2000": lambda g: compressed(deep(g), uid.JPEG2000Lossless, jpeg_2000),
    "array": lambda g: g / 255,
    "channels first": lambda g: np.stack([g] * 3),
    "pillow": Image.fromarray,
    "data set": dicom,
}


@pytest.mark.parametrize("form", FORMS)
@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(8, 70),
    columns=st.integers(8, 70),
    top=st.integers(1, 255),
)
def test_any_grey_image_saved_any_way_reads_back_the_same(form, seed, rows, columns, top):
    grey = np.random.default_rng(seed).integers(0, top + 1, (rows, columns), dtype="u1")
    scan = read_scan(FORMS[form](grey))
    assert (scan.height, scan.width) == grey.shape
    np.testing.assert_allclose(unit(scan.pixels), unit(grey), atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_coarse_decoding_keeps_the_picture_and_the_source_size(form):
    grey = np.asarray(Image.fromarray(texture(1)).resize((403, 421), Image.Resampling.BICUBIC))
    scan = read_scan(FORMS[form](grey), detail=90)
    assert (scan.width, scan.height) == (403, 421)
    assert 90 <= min(scan.pixels.shape) < 180
    expected = Image.fromarray(grey).resize(scan.pixels.shape[::-1], Image.Resampling.BOX)
    assert np.corrcoef(scan.pixels.ravel(), np.ravel(expected))[0, 1] > 0.9


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "deep colour"])
def test_exif_orientation_is_applied_once(kind, orientation):
    stored = Image.fromarray(texture(2)[:60])
    stored.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(stored)
    if kind == "deep colour":
        plain, exif = (
            FORMS["deep rgb png"](np.asarray(stored)),
            b"eXIf" + stored.getexif().tobytes()[6:],
        )
        chunk = struct.pack(">I", len(exif) - 4) + exif + struct.pack(">I", zlib.crc32(exif))
        content = plain[:33] + chunk + plain[33:]
    else:
        content = picture(stored, kind, exif=stored.getexif())
    scan = read_scan(content)
    assert (scan.width, scan.height) == expected.size
    assert np.corrcoef(scan.pixels.ravel(), np.ravel(expected))[0, 1] > 0.97


def test_transparent_pixels_are_black_whatever_they_hide():
    grey, alpha = texture(3), np.full((96, 96), 255, "u1")
    alpha[:10] = 0
    assert not read_scan(picture(stack(grey, alpha), "PNG")).pixels[:10].any()


@pytest.mark.parametrize("name", ["film", "film.jpg", "film.txt", "1.2.840.1"])
@pytest.mark.parametrize("form", ["png", "dicom", "no preamble"])
def test_files_are_known_by_content(tmp_path, name, form):
    (tmp_path / name).write_bytes(FORMS[form](texture(4)))
    np.testing.assert_allclose(unit(read_scan(tmp_path / name).pixels), unit(texture(4)), atol=1e-4)


FILE_FORMS = [name for name, form in FORMS.items() if isinstance(form(texture(0)), bytes)]


@pytest.mark.parametrize("form", [*FILE_FORMS, "jpeg"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_a_file_cut_short_is_never_read(form, kept):
    content = picture(chest(), "JPEG") if form == "jpeg" else FORMS[form](chest())
    with pytest.raises(UnreadableError):
        read_scan(content[: int(kept * len(content))], detail=100)


def test_a_short_jpeg_inside_a_whole_dicom_file_is_never_read():
    content = compressed(deep(chest()), uid.JPEGLosslessSV1, lambda p: lossless_jpeg(p)[:50_000])
    with pytest.raises(UnreadableError, match="cut short"):
        read_scan(content)


@given(form=st.sampled_from(FILE_FORMS), seed=st.integers(0, 2**32))
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_reason_or_an_image_and_never_a_crash(form, seed):
    random = np.random.default_rng(seed)
    for _ in range(10):
        content = np.frombuffer(FORMS[form](texture(5, 32)), "u1").copy()
        content[random.integers(min(700, len(content)), size=3)] = random.integers(256, size=3)
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UnreadableError):
            (Path(folder) / "film.dcm").write_bytes(content.tobytes())
            assert np.isfinite(read_scan(Path(folder) / "film.dcm", detail=32).pixels).all()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (np.full((64, 64), 7), "blank"),
        (np.full((64, 64), np.nan), "blank"),
        (np.zeros((0, 5)), "no pixels"),
        (np.zeros((9, 64, 64)), "not one image"),
        (b"", "empty"),
        (b"<html>", "not a DICOM"),
        ("missing.png", "no such file"),
    ],
)
def test_what_is_no_film_gets_a_reason(source, reason):
    with pytest.raises(UnreadableError, match=reason):
        read_scan(source)


def test_a_named_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "film.png")
    with pytest.raises(NotAnImageError):
        read_scan(tmp_path / "film.png")


@pytest.mark.parametrize("side", [9_500, 60_000])
@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    png = picture(texture(0), "PNG")
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for content in (png, encoded(dicom(texture(0), Rows=side, Columns=side))):
        with pytest.raises(UnreadableError, match="limit of 80 million pixels"):
            read_scan(content)


def test_too_many_frames_or_bytes_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UnreadableError, match="frames is past the limit"):
        read_scan(dicom(texture(0), NumberOfFrames=10_000))
    os.truncate(save(tmp_path / "film.png", texture(0)), limits.MAX_FILE_BYTES + 1)
    with pytest.raises(UnreadableError, match="limit of 1024 MiB"):
        read_scan(tmp_path / "film.png")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(UnreadableError, match="limit of 1 MiB"):
        read_scan(FORMS["deflated"](np.eye(2000, dtype="u1")))


def test_one_row_of_the_table_adds_a_format_for_every_kind_of_file(tmp_path, monkeypatch):
    def read_npy(file, detail):
        return read_array(np.load(file), detail)

    row = (lambda opening: opening.startswith(b"\x93NUMPY"), f"{reader.__name__}:read_npy")
    monkeypatch.setattr(reader, "read_npy", read_npy, raising=False)
    monkeypatch.setattr(reader, "FORMATS", (*reader.FORMATS, row))
    np.save(path := tmp_path / "film.npy", chest())
    with zipfile.ZipFile(archive := tmp_path / "film.zip", "w") as zipped:
        zipped.write(path, path.name)
    for source in (path, archive, path.read_bytes(), Entry.from_bytes("a", path.read_bytes())):
        np.testing.assert_array_equal(read_scan(source).pixels, chest())
