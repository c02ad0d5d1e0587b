"""The multipart form in which files arrive."""

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from pneumokit.clinic.web.uploads import Upload
from pneumokit.imaging.limits import MAX_FRAMES

_FILE = {"type": "string", "format": "binary"}
_SCHEMA = {"type": "object", "required": ["file"], "properties": {"file": _FILE}}
FILES_FORM = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _SCHEMA}}}
}
"""Its OpenAPI description."""


class _InMemory(MultiPartParser):
    """The guard bounds what is in flight, so no film need ever touch the disk."""

    spool_max_size = 2**62


async def read_uploads(request: Request) -> list[Upload]:
    """Every part named `file`."""
    missing = HTTPException(422, "Send each file as a multipart part named file.")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise missing
    try:
        form = await _InMemory(request.headers, request.stream(), max_files=MAX_FRAMES).parse()
    except (MultiPartException, ValueError, ClientDisconnect) as error:
        raise HTTPException(400, f"The form cannot be read. {error}") from error
    files = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
    uploads = [Upload(file.filename or "", await file.read()) for file in files]
    await form.close()
    if not uploads:
        raise missing
    return uploads
