import copy
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import highdicom
import numpy as np
import pydicom
import pytest
from making import SAMPLES, chest, dicom, save_dicom, unit
from pydicom import Dataset

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.dicom.dataset import read_dicom
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sources.folders import walk

RAMP = np.arange(4096, dtype="u2").reshape(64, 64)


def shown(source):
    return unit(read_scan(source).pixels)


def table(values, first=0, bits=16):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "US", [int(value) for value in values])
    return [item]


@pytest.mark.parametrize(
    "shape", [{}, {"PresentationLUTShape": "INVERSE"}, {"PresentationLUTShape": "IDENTITY"}]
)
def test_monochrome1_is_inverted_once_after_the_window(shape):
    dataset = dicom(RAMP, "MONOCHROME1", WindowCenter=2000.5, WindowWidth=3001, **shape)
    np.testing.assert_allclose(shown(dataset), 1 - unit(RAMP.clip(500, 3500)), atol=1e-5)


def test_the_first_window_applies_to_rescaled_values():
    window = {"WindowCenter": [3000.5, 5], "WindowWidth": [6001, 2]}
    dataset = dicom(RAMP, RescaleSlope=2, RescaleIntercept=-1000, **window)
    np.testing.assert_allclose(shown(dataset), unit(RAMP.clip(500, 3500)), atol=1e-5)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_voi_table_comes_before_a_window_and_holds_past_its_ends(bits):
    curve = np.rint(np.sqrt(np.linspace(0, 1, 3500)) * (2**bits - 1))
    dataset = dicom(
        RAMP, VOILUTSequence=table(curve, 100, bits), WindowCenter=2000, WindowWidth=3000
    )
    before = copy.deepcopy(dataset)
    np.testing.assert_allclose(shown(dataset), unit(curve[RAMP.clip(100, 3599) - 100]), atol=1e-5)
    assert dataset == before


def test_a_modality_table_is_indexed_from_its_signed_first_value():
    dataset = pydicom.dcmread(SAMPLES / "mlut_18.dcm")
    item = dataset.ModalityLUTSequence[0]
    expected = np.array(item.LUTData)[dataset.pixel_array.astype(int) - item.LUTDescriptor[1]]
    np.testing.assert_allclose(shown(dataset), unit(expected), atol=1e-5)


def test_a_sigmoid_window_follows_the_standards_formula():
    dataset = dicom(RAMP, WindowCenter=2000, WindowWidth=1900, VOILUTFunction="SIGMOID")
    np.testing.assert_allclose(
        shown(dataset), unit(1 / (1 + np.exp(-4 * (RAMP - 2e3) / 1900))), atol=1e-5
    )


@pytest.mark.parametrize(
    "elements",
    [
        {"WindowCenter": None, "WindowWidth": None},
        {"WindowCenter": 100},
        {"WindowCenter": 100, "WindowWidth": 0},
        {"WindowCenter": 90_000, "WindowWidth": 50},
        {"VOILUTSequence": []},
        {"VOILUTSequence": [Dataset()]},
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"RescaleSlope": 0, "RescaleIntercept": 0},
    ],
)
def test_empty_or_malformed_steps_fall_back_to_the_pixel_range(elements):
    np.testing.assert_allclose(shown(dicom(RAMP, **elements)), unit(RAMP), atol=1e-5)


def test_an_enhanced_objects_window_is_found_in_its_functional_groups():
    window, group = Dataset(), Dataset()
    window.WindowCenter, window.WindowWidth = 2000.5, 3001
    group.FrameVOILUTSequence = [window]
    dataset = dicom(RAMP, SharedFunctionalGroupsSequence=[group])
    np.testing.assert_allclose(shown(dataset), unit(RAMP.clip(500, 3500)), atol=1e-5)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "elements",
    [
        {"WindowCenter": 1024, "WindowWidth": 2048},
        {"WindowCenter": 3072, "WindowWidth": 2048},
        {"WindowCenter": 2048, "WindowWidth": 1000},
        {"WindowCenter": 1000, "WindowWidth": 900, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": table(range(2048))},
        {"VOILUTSequence": table(range(2048), first=2048)},
    ],
)
def test_a_window_or_table_that_clips_much_of_the_chest_is_passed_over(photometric, elements):
    film = chest().astype("u2") * 16
    stored = 4095 - film if photometric == "MONOCHROME1" else film
    np.testing.assert_allclose(shown(dicom(stored, photometric, **elements)), unit(film), atol=1e-5)


def test_a_narrow_window_that_clips_only_the_air_and_a_wide_border_is_honoured():
    film = np.pad(chest().astype("u2") + 30_000, 300)
    low, high = np.quantile(chest(), [0.01, 0.99]).round() + 30_000
    dataset = dicom(film, WindowCenter=(low + high + 1) / 2, WindowWidth=high - low + 1)
    np.testing.assert_allclose(shown(dataset), unit(film.clip(low, high)), atol=1e-5)


def test_too_little_memory_for_a_table_is_not_taken_for_a_malformed_one(monkeypatch):
    monkeypatch.setattr(
        "pneumokit.imaging.dicom.greyscale.apply_voi", Mock(side_effect=MemoryError)
    )
    with pytest.raises(MemoryError):
        read_dicom(dicom(RAMP, VOILUTSequence=table(range(4096))), None)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("high_bit", "shift"), [(15, 4), (13, 2), (15, 0)])
def test_the_stored_bits_end_at_high_bit_unless_it_is_plainly_wrong(signed, high_bit, shift):
    values = RAMP.astype("i2") - 2048 if signed else RAMP
    dataset = dicom(values, bits=12, HighBit=high_bit)
    dataset.PixelData = (values << shift).tobytes()
    np.testing.assert_array_equal(read_scan(dataset).pixels, values)


@pytest.mark.parametrize(
    ("orientation", "store"),
    [
        ("LF", lambda film: film),
        ("RF", np.fliplr),
        ("LH", np.flipud),
        ("RH", lambda film: np.rot90(film, 2)),
        ("FR", np.rot90),
        ("HL", lambda film: np.rot90(film, 3)),
        ("FL", np.transpose),
        ("HR", lambda film: np.rot90(film, 2).T),
        (["RP", "FA"], np.fliplr),
        ("AF", lambda film: film),
        ("LR", lambda film: film),
    ],
)
def test_patient_orientation_puts_a_frontal_film_into_standard_display(orientation, store):
    film = RAMP[:40]
    scan = read_scan(dicom(store(film).copy(), PatientOrientation=list(orientation)))
    np.testing.assert_array_equal(scan.pixels, film)
    assert (scan.height, scan.width) == film.shape


def test_bits_above_those_stored_are_ignored():
    dataset = dicom(RAMP, bits=12)
    dataset.PixelData = (RAMP | np.uint16(0x8000) * (RAMP % 3 == 0)).tobytes()
    np.testing.assert_allclose(shown(dataset), unit(RAMP), atol=1e-5)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("padding", [-30_000, 30_000])
def test_padding_is_black_and_outside_the_range(photometric, padding):
    dataset = dicom(np.pad(RAMP.astype("i2"), 5, constant_values=padding), photometric)
    dataset.add_new("PixelPaddingValue", "SS", padding)
    true = unit(RAMP) if photometric == "MONOCHROME2" else 1 - unit(RAMP)
    np.testing.assert_allclose(shown(dataset), np.pad(true, 5), atol=1e-5)


@pytest.mark.parametrize("name", ["RG1_UNCR", "MR2_UNCR", "vlut_04"])
def test_the_grey_pipeline_agrees_with_highdicom(name):
    image = highdicom.imread(SAMPLES / f"{name}.dcm")
    expected = image.get_frame(1, apply_voi_transform=None, apply_real_world_transform=False)
    dataset = pydicom.dcmread(SAMPLES / f"{name}.dcm")
    dataset.Modality = "OT"  # CT would get the lung window.
    np.testing.assert_allclose(shown(dataset), unit(expected), atol=2e-3)


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="dcmtk is not installed")
@pytest.mark.parametrize(
    "tool", ["dcmcjpeg", "dcmcjpeg +el", "dcmcjpeg +eb", "dcmcjpeg +ee", "dcmcjpls", "dcmcrle"]
)
@pytest.mark.parametrize("colour", [False, True])
def test_files_that_dcmtk_compresses_read_the_same(tmp_path, tool, colour):
    film = (
        dicom(np.stack([chest()] * 3, 2), "RGB")
        if colour
        else dicom(chest().astype("u2") * 16, bits=12)
    )
    if colour and "+ee" in tool:
        tool = "dcmcjpeg +eb +cr"
    subprocess.run([*tool.split(), save_dicom(tmp_path / "a", film), tmp_path / "b"], check=True)
    assert np.corrcoef(shown(tmp_path / "b").ravel(), chest().ravel())[0, 1] > 0.999


def test_a_transfer_syntax_without_a_codec_is_named():
    dataset = dicom(RAMP)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
    with pytest.raises(UnreadableError, match="MPEG2"):
        read_scan(dataset)


def test_a_report_is_not_an_image_but_an_image_without_pixels_is_broken():
    dataset = dicom(RAMP)
    del dataset.PixelData
    with pytest.raises(UnreadableError, match="cut short"):
        read_scan(dataset)
    with pytest.raises(NotAnImageError):
        read_scan(Path(pydicom.__file__).parent / "data" / "test_files" / "test-SR.dcm")


@pytest.mark.filterwarnings("ignore")
def test_every_pydicom_sample_gets_a_result_or_a_reason_and_only_the_chest_a_score(bundled):
    paths = [*walk(SAMPLES), *walk(Path(pydicom.__file__).parent / "data")]
    predictions = bundled.predict(paths)
    assert len(predictions) > 200
    scored = {Path(p.path).name[:3] for p in predictions if p.status == "assessed"}
    assert scored == {"RG1"}
    assert all(p.reason for p in predictions if p.status != "assessed")
