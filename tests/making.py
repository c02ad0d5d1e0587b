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
