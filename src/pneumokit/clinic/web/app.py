"""The web API, and the page that uses it. Uploads are held only while their request lasts."""

import asyncio
import mimetypes
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from pneumokit.clinic.negative_class import negative_class
from pneumokit.clinic.storage import UnwritableError
from pneumokit.clinic.web.display import DETAIL, frames_of
from pneumokit.clinic.web.feedback import Feedback
from pneumokit.clinic.web.form import FILES_FORM, read_uploads
from pneumokit.clinic.web.guard import Access, Guard
from pneumokit.clinic.web.uploads import Item, items_of
from pneumokit.imaging.limits import MAX_FRAMES
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.scan import Volume
from pneumokit.imaging.sources.sniffing import is_series
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import notice
from pneumokit.parallel import usable_cores

_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


class Result(BaseModel):
    """The object that `predict --json` prints. Only a CT series has `slices`."""

    path: str | None
    status: Literal["assessed", "not_assessed", "error"]
    label: str | None
    probabilities: dict[str, float] | None
    threshold: float | None
    peak: tuple[int, int] | None
    reason: str | None
    extent: float | None
    impression: str | None
    lungs: dict[str, Any] | None
    not_measured: str | None
    slices: list[dict[str, Any]] | None = None
    overridden: str | None = None


def make_app(model: Model, feedback: Feedback, access: Access) -> FastAPI:
    """The application. Its interactive documentation is off, since that loads outside scripts."""
    app = FastAPI(
        title="pneumokit",
        version=version("pneumokit"),
        description=notice(model.classes),
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, access=access)
    workers = ThreadPoolExecutor(usable_cores())

    @app.exception_handler(UnwritableError)
    async def not_stored(request: Request, error: UnwritableError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 507)

    async def on_items(request: Request, work: Callable[[list[Item]], Any]) -> JSONResponse:
        uploads = await read_uploads(request)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(workers, lambda: JSONResponse(work(items_of(uploads))))

    @app.post("/api/predict", response_model=Result, openapi_extra=FILES_FORM)
    async def predict(request: Request) -> JSONResponse:
        """Score one film or volume, or the slices of one CT series, each as a part named `file`."""
        return await on_items(request, lambda items: _only(items).examine(model)[1].to_dict())

    @app.post("/api/batch", openapi_extra=FILES_FORM)
    async def batch(request: Request, defer_ct: bool = False) -> JSONResponse:
        """Score any files. A result's `files` are indices of parts. Other documents are skipped.

        With `defer_ct`, CT gets only its `study` and `slice_count`: send each study again, whole.
        Where one archive gives several results, each has an `item` number.
        """
        return await on_items(
            request, lambda items: list(_results(model, items, defer_ct=defer_ct))
        )

    @app.post("/api/view", openapi_extra=FILES_FORM)
    async def view(request: Request, item: int | None = None) -> JSONResponse:
        """One film's or series' pixels and heat maps and, with the token, any feedback on it."""
        stored = feedback if access.is_signed_in(request.headers) else None
        return await on_items(request, lambda items: _view(model, stored, _only(items, item)))

    @app.post("/api/feedback", openapi_extra=FILES_FORM)
    async def give_feedback(request: Request, label: str, item: int | None = None) -> JSONResponse:
        """Keep a reader's `label` for an assessed film or series, with its pixels."""
        if label not in model.classes:
            raise HTTPException(422, f"The label must be one of: {', '.join(model.classes)}.")
        return await on_items(
            request, lambda items: _save_feedback(model, feedback, _only(items, item), label)
        )

    @app.get("/api/feedback")
    def list_feedback() -> list[dict[str, Any]]:
        """Every entry, without its pixels."""
        return feedback.entries()

    @app.get("/api/feedback/export", response_class=StreamingResponse)
    def export_feedback() -> StreamingResponse:
        """A ZIP archive of a label table and its images."""
        headers = {"Content-Disposition": 'attachment; filename="feedback.zip"'}
        return StreamingResponse(feedback.export(), headers=headers, media_type="application/zip")

    @app.delete("/api/feedback/{key}")
    def delete_feedback(key: str) -> dict[str, int]:
        """Erase an entry and its pixels, or every entry with the key `all`."""
        deleted = feedback.delete(None if key == "all" else key)
        if not deleted and key != "all":
            raise HTTPException(404, "There is no such feedback.")
        return {"deleted": deleted}

    @app.get("/api/model")
    async def about(request: Request) -> dict[str, Any]:
        """The model and the server's limit. It also serves as a health check."""
        return {
            "name": model.name,
            "sha256": model.file.sha256,
            "classes": model.classes,
            "negative_class": negative_class(model.classes),
            "modalities": model.card.modalities,
            "threshold": model.threshold,
            "notice": " ".join([notice(model.classes), *model.card.caveats.values()]),
            "max_upload": access.max_upload,
            "max_files": MAX_FRAMES,
            "signed_in": access.is_signed_in(request.headers),
        }

    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)  # The Windows registry may call a script plain text.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _only(items: list[Item], number: int | None = None) -> Item:
    if number is not None:
        if not 0 <= number < len(items):
            raise HTTPException(422, f"item is {number}, but these are {len(items)} items.")
        return items[number]
    if len(items) != 1:
        raise HTTPException(422, f"These are {len(items)} films or series. Use /api/batch.")
    return items[0]


def _results(model: Model, items: list[Item], *, defer_ct: bool) -> Iterator[dict[str, Any]]:
    items_in = Counter(place for item in items for place in item.files)
    for number, item in enumerate(items):
        where: dict[str, Any] = {"files": item.files}
        if items_in[item.files[0]] > 1:
            where["item"] = number
        if defer_ct and is_series(item.source) and "item" not in where:
            yield where | {"study": item.source.study, "slice_count": len(item.source.frames)}
        elif not item.is_stray(prediction := item.examine(model)[1]):
            yield prediction.to_dict() | where


def _view(model: Model, feedback: Feedback | None, item: Item) -> dict[str, Any]:
    scan, prediction = item.examine(model)
    if scan is None:
        return {"frames": [], "feedback": None}
    given = feedback.entries(feedback.id_of(scan)) if feedback else []
    shown = scan if isinstance(scan, Volume) else read_scan(item.source, detail=DETAIL)
    frames = frames_of(shown, prediction)
    return {"frames": frames, "slice_count": scan.frames, "feedback": given[0] if given else None}


def _save_feedback(model: Model, feedback: Feedback, item: Item, label: str) -> dict[str, Any]:
    scan, prediction = item.examine(model)
    if scan is None or prediction.status != "assessed":
        raise HTTPException(
            422, f"This has no result to agree with or correct: {prediction.reason}."
        )
    key = feedback.id_of(scan)
    modality = model.reads_as(scan, model.preprocessing.apply(scan.images[0])[0])
    whole = scan if isinstance(scan, Volume) else read_scan(item.source)
    feedback.add(key, whole, modality, label, prediction, model.file.sha256)
    return feedback.entries(key)[0]
