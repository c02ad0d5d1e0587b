"""The web API, and the page that uses it. Uploads are held only while their request lasts."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from pneumokit.clinic.web.display import DETAIL, frames_of
from pneumokit.clinic.web.feedback import Feedback
from pneumokit.clinic.web.form import FILES_FORM, read_uploads
from pneumokit.clinic.web.guard import Access, Guard
from pneumokit.clinic.web.uploads import Item, items_of
from pneumokit.datasets.labels import has_normal_class
from pneumokit.imaging.preprocessing import prepare
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sniffing import is_series
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import NOTICE
from pneumokit.parallel import usable_cores


class Result(BaseModel):
    """The object that `predict --json` prints. Only a CT series has `slices`."""

    path: str | None
    status: Literal["assessed", "not_assessed", "error"]
    label: str | None
    probabilities: dict[str, float] | None
    threshold: float | None
    peak: tuple[int, int] | None
    reason: str | None
    slices: list[dict[str, Any]] | None = None


def make_app(model: Model, feedback: Feedback, access: Access) -> FastAPI:
    """The application. Its interactive documentation is off, since that loads outside scripts."""
    app = FastAPI(
        title="pneumokit",
        version=version("pneumokit"),
        description=NOTICE,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, access=access)
    workers = ThreadPoolExecutor(usable_cores())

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
        """Score any files. Each result has the places of its `files`; stray documents have none.

        With `defer_ct`, CT slices get only their `series`, to be sent again together.
        """
        return await on_items(
            request, lambda items: list(_results(model, items, defer_ct=defer_ct))
        )

    @app.post("/api/view", openapi_extra=FILES_FORM)
    async def view(request: Request) -> JSONResponse:
        """One film's or series' pixels and heat maps, and any feedback on it."""
        return await on_items(request, lambda items: _view(model, feedback, _only(items)))

    @app.post("/api/feedback", openapi_extra=FILES_FORM)
    async def give_feedback(request: Request, label: str) -> JSONResponse:
        """Keep a reader's `label` for an assessed film or series, with its pixels."""
        if label not in model.classes:
            raise HTTPException(422, f"The label must be one of: {', '.join(model.classes)}.")
        return await on_items(request, lambda items: _keep(model, feedback, _only(items), label))

    _add_records(app, feedback)

    @app.get("/api/model")
    async def about() -> dict[str, Any]:
        """The model and the server's limit. It also serves as a health check."""
        return {
            "name": model.name,
            "sha256": model.file.sha256,
            "classes": model.classes,
            "normal_class": model.classes[0] if has_normal_class(model.classes) else None,
            "modalities": model.card.modalities,
            "threshold": model.threshold,
            "notice": " ".join([NOTICE, *model.card.caveats.values()]),
            "max_upload": access.max_upload,
        }

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _add_records(app: FastAPI, feedback: Feedback) -> None:
    @app.get("/api/feedback")
    def list_feedback() -> list[dict[str, Any]]:
        """Every entry, without its pixels."""
        return feedback.entries()

    @app.get("/api/feedback/export", response_class=StreamingResponse)
    def export_feedback() -> StreamingResponse:
        """A ZIP archive of a label table and its images."""

        def chunks() -> Iterator[bytes]:
            with TemporaryFile() as file:
                feedback.export(file)
                file.seek(0)
                yield from iter(lambda: file.read(2**20), b"")

        headers = {"Content-Disposition": 'attachment; filename="feedback.zip"'}
        return StreamingResponse(chunks(), headers=headers, media_type="application/zip")

    @app.delete("/api/feedback/{key}")
    def delete_feedback(key: str) -> dict[str, int]:
        """Erase an entry and its pixels, or every entry with the key `all`."""
        deleted = feedback.delete(None if key == "all" else key)
        if not deleted and key != "all":
            raise HTTPException(404, "There is no such feedback.")
        return {"deleted": deleted}


def _only(items: list[Item]) -> Item:
    if len(items) > 1:
        raise HTTPException(422, f"These are {len(items)} films or series. Use /api/batch.")
    return items[0]


def _results(model: Model, items: list[Item], *, defer_ct: bool) -> Iterator[dict[str, Any]]:
    for item in items:
        if defer_ct and is_series(item.source):
            yield {"files": item.files, "series": str(item.source.header.get("SeriesInstanceUID"))}
        elif not item.is_stray(prediction := item.examine(model)[1]):
            yield prediction.to_dict() | {"files": item.files}


def _view(model: Model, feedback: Feedback, item: Item) -> dict[str, Any]:
    scan, prediction = item.examine(model)
    if scan is None:
        return {"frames": [], "feedback": None}
    given = feedback.entries(feedback.id_of(scan))
    frames = frames_of(scan if scan.slices else read_scan(item.source, detail=DETAIL), prediction)
    return {"frames": frames, "slice_count": scan.frames, "feedback": given[0] if given else None}


def _keep(model: Model, feedback: Feedback, item: Item, label: str) -> dict[str, Any]:
    scan, prediction = item.examine(model)
    if scan is None or prediction.status != "assessed":
        raise HTTPException(
            422, f"This has no result to agree with or correct: {prediction.reason}."
        )
    key, modality = feedback.id_of(scan), model.reads_as(scan, prepare(scan, model.card.image_size))
    whole = scan if scan.slices else read_scan(item.source)
    feedback.add(key, whole, modality, label, prediction, model.file.sha256)
    return feedback.entries(key)[0]
