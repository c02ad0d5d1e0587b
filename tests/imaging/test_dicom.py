import copy
import shutil
import subprocess
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from making import SAMPLES, chest, dicom, save_dicom, unit
from pydicom import Dataset

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.folders import walk
from pneumokit.imaging.reader import read_scan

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
    dataset = dicom(RAMP, "MONOCHROME1", WindowCenter=1000.5, WindowWidth=1001, **shape)
    np.testing.assert_allclose(shown(dataset), 1 - unit(RAMP.clip(500, 1500)), atol=1e-5)


def test_the_first_window_applies_to_rescaled_values():
    window = {"WindowCenter": [1000.5, 5], "WindowWidth": [2001, 2]}
    dataset = dicom(RAMP, RescaleSlope=2, RescaleIntercept=-1000, **window)
    np.testing.assert_allclose(shown(dataset), unit(RAMP.clip(500, 1500)), atol=1e-5)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_voi_table_comes_before_a_window_and_holds_past_its_ends(bits):
    curve = np.rint(np.sqrt(np.linspace(0, 1, 1000)) * (2**bits - 1))
    dataset = dicom(RAMP, VOILUTSequence=table(curve, 100, bits), WindowCenter=5, WindowWidth=9)
    before = copy.deepcopy(dataset)
    np.testing.assert_allclose(shown(dataset), unit(curve[RAMP.clip(100, 1099) - 100]), atol=1e-5)
    assert dataset == before


def test_a_modality_table_is_indexed_from_its_signed_first_value():
    dataset = pydicom.dcmread(SAMPLES / "mlut_18.dcm")
    item = dataset.ModalityLUTSequence[0]
    expected = np.array(item.LUTData)[dataset.pixel_array.astype(int) - item.LUTDescriptor[1]]
    np.testing.assert_allclose(shown(dataset), unit(expected), atol=1e-5)


def test_a_sigmoid_window_follows_the_standards_formula():
    dataset = dicom(RAMP, WindowCenter=2000, WindowWidth=900, VOILUTFunction="SIGMOID")
    np.testing.assert_allclose(
        shown(dataset), unit(1 / (1 + np.exp(-4 * (RAMP - 2e3) / 900))), atol=1e-5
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


@pytest.mark.parametrize(
    "name", ["RG1_UNCR", "RG3_UNCR", "MR2_UNCR", "vlut_04", "eCT_Supplemental"]
)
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
