"""The page and its JSON over HTTP, on loopback. `docs/reference/commands.md` documents the endpoints for programs."""

import hashlib
import socket
from dataclasses import asdict
from importlib import resources
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException as AnyHTTPException

from conceptlight.errors import InputError
from conceptlight.io.images import open_image
from conceptlight.report.page import TEMPLATES, as_base64
from conceptlight_app import pictures
from conceptlight_app.guard import LOOPBACK, Guard
from conceptlight_app.pictures import MOST_UPLOAD_BYTES, TOO_LARGE, View
from conceptlight_app.session import Session

_SCRIPTS = ("state.js", "browsing.js", "trying.js", "reviewing.js", "marking.js", "refitting.js", "start.js")
_MOST_JSON_BYTES = 100_000


class Edit(BaseModel):
    """A `value` of null takes that correction back. One of false lifts a ban, wherever it stands."""

    model: str | None
    key: Literal[
        "class_names",
        "part_names",
        "concept_names",
        "banned_parts",
        "banned_concepts",
        "relabel",
        "exclude",
        "keypoints",
    ]
    item: str
    value: Any = None


class Asking(BaseModel):
    """As the options of `predict`. `set` has a DOT-CBM's corrections, each as "concept=value"."""

    alpha: float = 0.1
    score: str | None = None
    class_conditional: bool = False
    clustered: bool = False
    set: list[str] = []
    model: str | None = None

    def options(self) -> dict[str, Any]:
        try:
            corrections = {name: float(value) for name, _, value in (each.rpartition("=") for each in self.set)}
        except ValueError as error:
            raise InputError('Write set as "long tail=0", from 0 to 1.') from error
        return self.model_dump(exclude={"set", "model"}) | {"corrections": corrections}


async def _body(request: Request, most: int, refusal: str) -> bytes:
    length, content = request.headers.get("content-length", "0"), bytearray()
    if int(length) > most:
        raise HTTPException(413, refusal)
    async for chunk in request.stream():
        content += chunk
        if len(content) > most:
            raise HTTPException(413, refusal)
    return bytes(content)


async def _photo(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body, as curl --data-binary @photo.jpg does.")
    return await _body(request, MOST_UPLOAD_BYTES, TOO_LARGE)


async def _edit(request: Request) -> Edit:
    try:
        return Edit.model_validate_json(await _body(request, _MOST_JSON_BYTES, "This edit is too large."))
    except ValueError as error:
        raise InputError("An edit is JSON with a model, a key, an item and a value.") from error


Photo = Annotated[bytes, Depends(_photo)]
Asked = Annotated[Asking, Query()]


def application(session: Session, token: str) -> Guard:
    app = FastAPI(openapi_url=None)  # Its pages of documentation would fetch scripts from elsewhere.
    _tell_errors_briefly(app)
    page, policy = _page()

    @app.get("/")
    def home() -> Response:
        return HTMLResponse(page, headers={"content-security-policy": policy, "cache-control": "no-store"})

    @app.post("/api/predict")
    def predict(photo: Photo, asked: Asked) -> Response:
        shown, _, predictor = session.named(asked.model)
        with shown.lock:
            (answer,) = predictor.predict(pictures.uploaded(photo, predictor.pixel_ranges), **asked.options())
        return JSONResponse(asdict(answer))

    @app.post("/api/explain")
    @app.post("/api/explain/{form}")
    def explain(photo: Photo, asked: Asked, form: Literal["pictured"] | None = None) -> Response:
        shown, _, predictor = session.named(asked.model)
        with shown.lock:
            found = predictor.explain(pictures.uploaded(photo, predictor.pixel_ranges), **asked.options())
        return JSONResponse(pictures.with_pictures(found) if form else found.to_dict())

    @app.get("/api/state")
    def state(request: Request) -> Response:
        answer = JSONResponse(session.state(), headers={"cache-control": "no-cache"})
        answer.headers["etag"] = etag = f'"{hashlib.sha256(answer.body).hexdigest()[:16]}"'
        return Response(status_code=304) if request.headers.get("if-none-match") == etag else answer

    @app.get("/api/model")
    def described(model: str) -> Response:
        return JSONResponse(session.shown(model).description)

    @app.get("/api/review/{kind}")
    def review(
        kind: Literal["suspect_labels", "unfamiliar", "copies", "mistakes"],
        start: Annotated[int, Query(ge=0)] = 0,
        count: Annotated[int, Query(ge=0, le=200)] = 24,
    ) -> Response:
        return JSONResponse(session.review(kind, start, count))

    @app.get("/api/to-mark")
    def to_mark() -> Response:
        return JSONResponse(session.to_mark())

    @app.post("/api/edits", status_code=204)
    def edit(given: Annotated[Edit, Depends(_edit)]) -> None:
        session.edit(given.model, given.key, given.item, given.value)
        session.refits.get_ready()

    app.post("/api/test-images-seen", status_code=204)(session.note_that_test_images_were_seen)
    app.post("/api/refit", status_code=204)(session.refit)
    app.post("/api/stop", status_code=204)(session.refits.stop)
    app.post("/api/undo", status_code=204)(session.undo)

    @app.get("/pictures/image")
    def image(name: str, view: View, model: str | None = None) -> Response:
        if (sample := session.images(model)[name]).split == "test":
            session.note_that_test_images_were_seen()
        return _jpeg(pictures.viewed(sample.picture.open(), view))

    @app.get("/pictures/{side}")
    def example(side: Literal["having", "lacking"], model: str, concept: int, place: int, view: View) -> Response:
        shown = session.shown(model)
        if not (0 <= concept < len(shown.examples) and 0 <= place < len(shown.examples[concept][side])):
            raise HTTPException(404, "There is no such picture.")
        own, where = shown.examples[concept][side][place], shown.description["concepts"][concept]["place"]
        heatmap = None if where and where["remedy"] else own.heatmap
        return _jpeg(pictures.viewed(open_image(own.file), view, heatmap, float(side == "having")))

    return Guard(app, token)


def listening(port: int) -> socket.socket:
    """With 0, on any port that is free."""
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} ({error}). Pass another --port, or leave it out.") from error


def server_of(session: Session, token: str) -> uvicorn.Server:
    """It keeps no log of requests, whose addresses hold the token."""
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "access_log": False, "log_level": "warning"}
    return uvicorn.Server(uvicorn.Config(application(session, token), timeout_graceful_shutdown=2, **options))


def _tell_errors_briefly(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    def bad_input(_: Request, error: InputError) -> Response:
        return JSONResponse({"error": str(error).encode(errors="replace").decode()}, 400)

    @app.exception_handler(AnyHTTPException)
    def refused(_: Request, error: AnyHTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}."}, 400)


def _page() -> tuple[str, str]:
    """One file, as the report is, and the policy that lets it run its own script and reach its own server."""
    own = resources.files(__package__) / "page"
    script = "\n".join(each.read_text("utf-8") for each in (TEMPLATES / "components.js", *map(own.joinpath, _SCRIPTS)))
    style = "\n".join(each.read_text("utf-8") for each in (TEMPLATES / "components.css", own / "page.css"))
    page = (own / "page.html").read_text("utf-8").replace("/* style */", style).replace("/* script */", script)
    digest = as_base64(hashlib.sha256(script.encode()).digest())
    sources = f"img-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return page, f"default-src 'none'; {sources}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg", headers={"cache-control": "private, max-age=3600"})
