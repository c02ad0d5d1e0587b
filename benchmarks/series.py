"""Scoring a CT series of 300 slices at 512 px, against only decoding it with pydicom.

python benchmarks/series.py DATA/ct_series/covid CT_MODEL
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from scipy.ndimage import zoom
from timing import PNEUMOKIT, timed

import pneumokit


def make_series(source: Path, folder: Path, syntax: uid.UID) -> None:
    """The real series, stretched to 300 slices a millimetre apart."""
    slices = sorted(map(pydicom.dcmread, source.iterdir()), key=lambda s: s.ImagePositionPatient[2])
    planes = [zoom(one.pixel_array, 512 / one.Rows, order=1) for one in slices]
    template, random = slices[0], np.random.default_rng(0)
    folder.mkdir()
    for number in range(300):
        plane = planes[number * len(planes) // 300] + random.normal(0, 8, (512, 512))
        template.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        template.set_pixel_data(plane.clip(0, 4095).astype(np.uint16), "MONOCHROME2", 12)
        template.ImagePositionPatient[2] = number
        if syntax.is_compressed:
            template.PixelData = pydicom.encaps.encapsulate(
                [bytes(imagecodecs.jpegls_encode(template.pixel_array))]
            )
            template["PixelData"].VR, template.file_meta.TransferSyntaxUID = "OB", syntax
        template.save_as(folder / f"{number}.dcm")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder: Path, model: pneumokit.Model) -> None:
    def decode() -> object:
        return [pydicom.dcmread(path).pixel_array for path in folder.iterdir()]

    assert model.predict(folder)[0].status == "assessed"
    rounds = [(seconds(decode), seconds(lambda: model.predict(folder))) for _ in range(5)]
    decoding, scoring = map(median, zip(*rounds, strict=True))
    cold = timed(*PNEUMOKIT, "predict", folder, "--model", model.file.path)
    print(
        f"{folder.name}: decoded in {decoding:.2f} s, scored in {scoring:.2f} s "
        f"({scoring / decoding:.1f} times); cold {cold.seconds:.2f} s, {cold.mebibytes:.0f} MiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for syntax in (uid.ExplicitVRLittleEndian, uid.JPEGLSLossless):
            make_series(Path(sys.argv[1]), folder := Path(temporary) / syntax.keyword, syntax)
            measure(folder, pneumokit.load_model(sys.argv[2]))
