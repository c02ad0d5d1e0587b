import tracemalloc
from functools import partial
from io import BytesIO
from unittest.mock import Mock, patch

import imagecodecs
import numpy as np
import pytest
from making import chest, dicom, phantom, unit
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.utils import _get_jpg_parameters

from pneumokit.errors import UnreadableError
from pneumokit.imaging.dicom.dataset import read_dicom
from pneumokit.imaging.pictures.ct_pictures import is_unwindowed
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.scan import LUNG_WINDOW, stretch

END = b"\xff\xd9"
LOSSLESS_JPEG = partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16)
JPEG_2000 = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True)


def deep():
    return chest().astype("u2") * 16


def saved(pixels, kind="JPEG", mode=None, **options):
    Image.fromarray(pixels).convert(mode).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def wrapped(stream, pixels, syntax):
    photometric = "YBR_FULL" if pixels.ndim == 3 else "MONOCHROME2"
    dataset = dicom(pixels, photometric, bits=min(12, 8 * pixels.itemsize))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(stream)])
    return dataset


def is_the_chest(source):
    return np.corrcoef(read_scan(source).pixels.ravel(), chest().ravel())[0, 1] > 0.995


@pytest.mark.parametrize("kept", [0.5, 0.97])
@pytest.mark.parametrize(
    ("syntax", "pixels", "encode"),
    [
        (uid.JPEGBaseline8Bit, chest, saved),
        (uid.JPEGBaseline8Bit, lambda: np.dstack([chest()] * 3), saved),
        (uid.JPEGExtended12Bit, deep, partial(imagecodecs.jpeg8_encode, bitspersample=12)),
        (uid.JPEGLosslessSV1, deep, LOSSLESS_JPEG),
        (uid.JPEGLSLossless, deep, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, deep, JPEG_2000),
    ],
)
def test_a_short_dicom_stream_is_an_error_despite_its_end_marker(syntax, pixels, encode, kept):
    stream = bytes(encode(pixels()))
    assert is_the_chest(wrapped(stream, pixels(), syntax))
    with pytest.raises(UnreadableError, match="cut short"):
        read_scan(wrapped(stream[: int(kept * len(stream))] + END, pixels(), syntax))


@pytest.mark.parametrize(
    ("options", "last_part"),
    [
        ({}, None),
        ({"mode": "CMYK"}, None),
        ({"progressive": True}, None),
        ({"progressive": True}, b"\xff\xc4"),
        ({"mode": "RGB", "restart_marker_rows": 1}, b"\xff\xd3"),
        ({"mode": "CMYK", "restart_marker_rows": 1}, b"\xff\xd3"),
        ({"kind": "JPEG2000", "no_jp2": True, "tile_size": (256, 256)}, b"\xff\x90"),
    ],
)
def test_a_short_picture_is_an_error_despite_its_end_marker(options, last_part):
    stream = saved(chest(), **options)
    assert is_the_chest(stream)
    end = stream.rfind(last_part) if last_part else len(stream) * 4 // 5
    with pytest.raises(UnreadableError, match="cut short"):
        read_scan(stream[:end] + END)


def test_a_harmless_quirk_neither_refuses_a_whole_jpeg_nor_hides_a_short_one():
    thumbnail = saved(chest()[:16, :16])
    stream = saved(chest(), comment=thumbnail).replace(b"JFIF\0\x01", b"JFIF\0\x07", 1)
    assert is_the_chest(stream[:-2] + bytes(40) + END + b"trailer")
    with pytest.raises(UnreadableError, match="cut short"):
        read_scan(stream[:-2000] + END)


def test_a_whole_stream_that_ends_in_mid_grey_is_read():
    film = deep()
    film[-40:] = 2048
    stream = imagecodecs.jpeg8_encode(film, lossless=True, bitspersample=12)
    scan = read_scan(wrapped(stream, film, uid.JPEGLosslessSV1))
    np.testing.assert_array_equal(scan.pixels, film)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, LOSSLESS_JPEG),
        (uid.JPEG2000Lossless, JPEG_2000),
    ],
)
def test_an_overlay_is_dropped_but_a_stream_deeper_than_its_header_is_kept(syntax, encode):
    marked = deep()
    marked[100:200, 100:300:9] |= 0x8000
    plain = read_scan(deep(), detail=100).pixels
    scan = read_scan(wrapped(encode(marked), deep(), syntax), detail=100)
    np.testing.assert_allclose(scan.pixels, plain)
    assert is_the_chest(wrapped(encode(deep() * 4), deep(), syntax))


def test_jpeg_2000_is_decoded_coarsely_at_a_size_that_pillow_alone_fails_on():
    film = deep()[:257, :257].copy()
    stream = JPEG_2000(film, bitspersample=12)
    alone = Image.open(BytesIO(stream))
    alone.reduce = 2
    with pytest.raises(OSError, match="broken data stream"):
        alone.load()
    with patch.object(imagecodecs, "jpeg2k_decode", side_effect=AssertionError):
        scan = read_scan(wrapped(stream, film, uid.JPEG2000Lossless), detail=64)
    assert scan.pixels.shape == (65, 65)
    assert np.corrcoef(scan.pixels.ravel(), film[::4, ::4].ravel())[0, 1] > 0.95


def test_pydicoms_private_jpeg_parser_gives_the_fields_that_are_used():
    stream = _get_jpg_parameters(saved(chest()[:20, :30], mode="RGB"))
    assert (stream["width"], stream["height"], stream["precision"]) == (30, 20, 8)
    assert bytes(stream["component_ids"]) == b"\1\2\3"
    assert any(marker.startswith(b"JFIF") for marker in stream["app"].values())


def test_too_little_memory_in_a_codec_is_not_renamed(monkeypatch):
    dataset = wrapped(imagecodecs.jpegls_encode(deep()), deep(), uid.JPEGLSLossless)
    monkeypatch.setattr(imagecodecs, "jpegls_decode", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        read_dicom(dataset, None)


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
def test_a_large_colour_image_needs_under_twice_its_own_memory(photometric):
    grey = chest().repeat(6, axis=0).repeat(6, axis=1)
    dataset = dicom(np.dstack([grey] * 3), photometric)
    tracemalloc.start()
    scan = read_scan(dataset, detail=336)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * len(dataset.PixelData)
    expected = np.asarray(Image.fromarray(grey).reduce(8))
    np.testing.assert_allclose(unit(scan.pixels), unit(expected), atol=0.01)


def test_avif_is_read():
    assert is_the_chest(saved(chest(), "AVIF", speed=10))


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
@pytest.mark.parametrize("water", [1024, 32768])
def test_a_deep_picture_of_a_ct_slice_gets_the_lung_window(kind, water):
    hounsfield = phantom(slices=1)[0].clip(-1024)
    Image.fromarray((hounsfield.astype(int) + water).astype("u2")).save(file := BytesIO(), kind)
    expected = stretch(hounsfield, *LUNG_WINDOW)
    np.testing.assert_array_equal(read_scan(file.getvalue()).greys(), expected)


@pytest.mark.parametrize("gain", [4, 5, 8, 16])
def test_a_deep_radiograph_is_not_taken_for_ct(gain):
    film = chest().astype("u2") * gain
    np.testing.assert_array_equal(read_scan(film).pixels, film)


def test_a_deep_ct_picture_on_an_unknown_scale_is_told_from_a_windowed_one():
    hounsfield = phantom(slices=1)[0] + np.random.default_rng(0).normal(0, 20, (96, 96))
    hounsfield[70:78, 44:52] += 700
    assert is_unwindowed(read_scan(65535 * unit(hounsfield)))
    assert not is_unwindowed(read_scan(65535 * unit(hounsfield.clip(*LUNG_WINDOW))))
