"""Inputs that the tests build for themselves."""

import csv
import subprocess
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from scipy.ndimage import gaussian_filter

from pneumokit.imaging.reader import read_scan

SAMPLES = Path(str(files("data_store") / "data"))
QUICK = {"epochs": 4, "image_size": 64, "pretrained": False, "gate": False, "batch_size": 8}
PLAIN_LOOK = {f"augment.{key}": 0 for key in ("text", "compression", "noise", "gamma")}


def unit(pixels):
    pixels = np.asarray(pixels, float)
    return (pixels - pixels.min()) / np.ptp(pixels)


@cache
def chest():
    """A real frontal chest film, 8 bits, 488 by 460."""
    return np.rint(255 * unit(read_scan(SAMPLES / "RG1_UNCR.dcm", detail=450).pixels)).astype("u1")


def texture(seed, size=96, spot=None):
    """A picture unlike any other seed's, with a bright spot at `spot` (x, y) if given."""
    noise = np.random.default_rng(seed).normal(size=(size, size))
    pixels = 30 + 110 * unit(gaussian_filter(noise, size / 64) + gaussian_filter(noise, size / 16))
    if spot is not None:
        y, x = np.indices(pixels.shape)
        pixels += 115 * (np.hypot(x - spot[0], y - spot[1]) < size / 7)
    return pixels.astype("u1")


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def write_table(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def spotted_table(folder, count=60, first_seed=0, *, boxes=False):
    """Films of two a patient, every other patient's with a spot."""
    rows = [["path", "label", "patient", "view", "boxes"]]
    for seed in range(first_seed, first_seed + count):
        ill = seed // 2 % 2
        spot = np.random.default_rng(seed).integers(25, 71, 2).tolist() if ill else None
        save(folder / f"{seed}.png", texture(seed, spot=spot))
        box = [[spot[0] - 14, spot[1] - 14, 28, 28]] if ill and boxes else ""
        label = "pneumonia" if ill else "no pneumonia"
        rows.append([f"{seed}.png", label, f"p{seed // 2}", ("AP", "PA")[seed % 2], box])
    return write_table(folder / "films.csv", rows)


def dicom(pixels, photometric="MONOCHROME2", bits=None, **elements):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.Modality = "CR"
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def phantom(seed=0, slices=12, size=96, lesion=()):
    """A chest in Hounsfield units, head first. Its heart is on the patient's left."""
    y, x = np.indices((size, size)) / size - 0.5
    volume = np.full((slices, size, size), -1000.0)
    body = np.hypot(x / 0.46, y / 0.4) < 1
    volume[:, body] = 240 - 3.5 * texture(seed, size)[body]
    lungs = np.hypot((abs(x) - 0.2) / 0.16, y / 0.27) < 1
    for index in range(slices):
        volume[index][lungs] = -1110 + 4.5 * texture(1000 * seed + index, size)[lungs]
    volume[:, np.hypot(x - 0.08, y + 0.12) < 0.11] = 40
    for index in lesion:
        volume[index][np.hypot(x + 0.2, y - 0.08) < 0.1] = 0
    return volume.astype(np.int16)


def ct_slices(volume, step=5.0, **elements):
    """A volume's slices as DICOM data sets of one new series."""
    shared = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    shared |= {"Modality": "CT", "RescaleIntercept": -1024, "RescaleSlope": 1}
    shared |= {
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "WindowCenter": 40,
        "WindowWidth": 350,
    }
    datasets = []
    for index, values in enumerate(volume):
        own = shared | {"ImagePositionPatient": [0, 0, -step * index], "InstanceNumber": 1}
        datasets.append(dicom((values + 1024).astype("u2"), **own | elements))
        datasets[-1].SOPClassUID = uid.CTImageStorage
    return datasets


def save_series(folder, datasets, stem="IM"):
    """Under names that say nothing of the order."""
    for name, dataset in zip(
        np.random.default_rng(0).permutation(len(datasets)), datasets, strict=True
    ):
        save_dicom(folder / f"{stem}{name:04}", dataset)
    return folder


def save_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def command(*arguments):
    return [sys.executable, "-m", "pneumokit", *map(str, arguments)]


def run(*arguments, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result
