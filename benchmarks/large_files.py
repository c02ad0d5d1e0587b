"""Write pydicom-data's chest film into a folder at a modern detector's size, in each format."""

import sys
from importlib.resources import files
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

folder = Path(sys.argv[1])
film = pydicom.dcmread(str(files("data_store") / "data" / "RG1_UNCR.dcm"))
enlarged = Image.fromarray(film.pixel_array.astype(np.float32)).resize((2825, 3000))
# Enlarging smooths the grain away, which would flatter every codec.
grain = np.random.default_rng(0).normal(0, 20, (3000, 2825))
pixels = (np.asarray(enlarged) + grain).clip(0, 2**15 - 1).astype(np.uint16)
Image.fromarray(2**15 - pixels).save(folder / "16-bit PNG.png")
film.set_pixel_data(pixels, "MONOCHROME1", 15)
film.save_as(folder / "DICOM, uncompressed.dcm")
for name, syntax, stream in (
    (
        "JPEG lossless",
        uid.JPEGLosslessSV1,
        imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=15),
    ),
    ("JPEG-LS", uid.JPEGLSLossless, imagecodecs.jpegls_encode(pixels)),
    (
        "JPEG 2000",
        uid.JPEG2000Lossless,
        imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=15, reversible=True),
    ),
):
    film.PixelData = encapsulate([bytes(stream)])
    film["PixelData"].VR = "OB"
    film.file_meta.TransferSyntaxUID = syntax
    film.save_as(folder / f"DICOM, {name}.dcm")
