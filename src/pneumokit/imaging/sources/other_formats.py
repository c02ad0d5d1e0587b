"""Why no reader takes a file and, where its format is known, how to convert it."""

import re

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.sources.sniffing import is_zip

_TO_NIFTI = "save it as NIfTI or NRRD, with 3D Slicer or SimpleITK"
_TO_PNG = "convert it to PNG, as with: magick FILE film.png"
_UNKNOWN = (
    "not a DICOM, JPEG, PNG, TIFF, BMP, GIF, WebP, AVIF, NIfTI or NRRD image, or a damaged one"
)
# Each pattern is matched at the start of the file.
_IMAGES = {
    rb"(\w+ *=[^\n]*\n)*(ObjectType|NDims) *=": f"a MetaImage file; {_TO_NIFTI}",
    rb"\x93NUMPY": "a NumPy array; save it as PNG, or in Python give predict() numpy.load(FILE)",
    rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)": f"a HEIC image; {_TO_PNG}",
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"a JPEG XL image; {_TO_PNG}",
    rb"8BPS\0": f"a Photoshop image; {_TO_PNG}",
    rb"\x5c\x01\0\0|\0\0\x01\x5c": f"the header of an Analyze or NIfTI pair; {_TO_NIFTI}",
    rb"CDF[\x01\x02]": f"a MINC or NetCDF file; {_TO_NIFTI}",
}
# A folder of films often holds these beside them.
_OTHERS = {
    rb"\Z": "the file is empty",
    rb"%PDF-": "a PDF document; export the film as DICOM, or extract it with: pdfimages -png",
    rb"7z\xbc\xaf\x27\x1c": "a 7z archive; unpack it, or pack it as ZIP",
    rb"Rar!\x1a\x07": "a RAR archive; unpack it, or pack it as ZIP",
    rb".{257}ustar": "a tar archive; unpack it, or pack it as ZIP",
    rb"\x1f\x8b": "a gzip file; unpack it with gunzip, or a .tar.gz with: tar -xf",
    rb"BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd": "a bzip2, xz or Zstandard file; unpack it",
    rb"\x89HDF\r\n|MATLAB \d": "an HDF5 or MATLAB file; save its images as PNG or NIfTI",
    rb".{4}ftyp(isom|mp4|qt)|RIFF.{4}AVI ": "a video; export the film as DICOM",
}
# These have no signature.
_SUFFIXES = {
    ".img": f"perhaps the voxels of an Analyze pair; {_TO_NIFTI}",
    ".raw": f"raw values without a header; open their .mhd or .nhdr file, and {_TO_NIFTI}",
    ".iso": "a disc image; mount it, and give its folder",
}


def why_not_read(opening: bytes, suffix: str) -> UnreadableError:
    """The error for a file that no reader took: `NotAnImageError` where it may be skipped."""
    if is_zip(opening):
        nested = "an archive inside an archive; unpack the outer one"
        return UnreadableError(nested) if suffix == ".zip" else NotAnImageError(nested)
    for reasons, kind in ((_IMAGES, UnreadableError), (_OTHERS, NotAnImageError)):
        for pattern, reason in reasons.items():
            if re.match(pattern, opening, re.DOTALL):
                return kind(reason)
    return NotAnImageError(_SUFFIXES.get(suffix, _UNKNOWN))
