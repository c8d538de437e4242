"""The HTTP routes of a `Predictor`, as a Starlette application.

Slow work runs on a pool in short jobs, so requests take turns, and one whose client has gone
stops at the end of its current job.
"""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from peoplecli import limits
from peoplecli.errors import PeopleError, RecordError, installed_packages
from peoplecli.events import Progress, silent
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import wording_for
from peoplecli.scoring.stream import ScoreSettings
from peoplecli.serving import payloads
from peoplecli.serving.batches import Batch, Batches
from peoplecli.serving.openapi import FINGERPRINT_HEADER, WARNINGS_HEADER, describe_service
from peoplecli.serving.page import Forecast, answer_case, render_page
from peoplecli.serving.uploads import BadRowsError, Download, score_upload, scored_name

# A body this small is answered in less time than handing it to a thread would take.
_INLINE_BYTES = 4_096
_JOB_SECONDS = 0.2
_MOST_RECORDS_PER_JOB = 500
_MOST_HEADER_BYTES = 3_000  # Proxies refuse an answer whose headers pass 4 KB.

_T = TypeVar("_T")
_Handler = Callable[[Request, bytes], Awaitable[Response]]


class Service:
    """Answers the page, `/predict`, `/score`, MLflow's `/invocations`, and describes the model."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float | None,
        pool: Executor,
        progress: Progress = silent,
    ) -> None:
        self._predictor, self._threshold, self._pool = predictor, threshold, pool
        self._batches = Batches(predictor, threshold, progress)
        self._headers = {FINGERPRINT_HEADER: predictor.card.fingerprint}

    def app(self) -> Starlette:
        name, fingerprint = self._predictor.name, self._predictor.card.fingerprint
        health = self._json({"status": "ok", "name": name, "fingerprint": fingerprint})
        page = render_page(self._predictor)
        policy = {"Content-Security-Policy": page.policy, "Cache-Control": "no-cache"}
        posts = {
            "/predict": self._predict,
            "/invocations": self._invoke,
            "/score": self._score,
            "/": self._explain,
        }
        if self._predictor.card.outlook:
            posts["/forecast"] = self._forecast
        gets = {
            "/": HTMLResponse(page.html, headers=self._headers | policy),
            "/health": health,
            "/ping": health,
            "/openapi.json": self._json(describe_service(self._predictor)),
        }
        routes = [Route(path, self._posted(own), methods=["POST"]) for path, own in posts.items()]
        routes += [Route(path, response, methods=["GET"]) for path, response in gets.items()]
        refused = dict.fromkeys((HTTPException, PeopleError, ClientDisconnect), self._refusal)
        return Starlette(routes=routes, exception_handlers=refused)

    def _posted(self, handle: _Handler) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                body = await _read_body(request)
                payloads.check_uncompressed(body, request.headers)
                return await handle(request, body)
            except asyncio.CancelledError:  # By uvicorn, once it has waited long enough to stop.
                return self._json({"error": "The server is stopping. Send this again."}, 503)

        return respond

    def _job(self, function: Callable[..., _T], *arguments: Any) -> Awaitable[_T]:
        def run() -> _T:
            with wording_for("http"), installed_packages():
                return function(*arguments)

        return asyncio.get_running_loop().run_in_executor(self._pool, run)

    async def _predict(self, request: Request, body: bytes) -> Response:
        return await self._answer(request, body, self._batches.of_records)

    async def _invoke(self, request: Request, body: bytes) -> Response:
        if payloads.is_csv(body, request.headers):
            return await self._answer(request, body, self._batches.of_csv, inline=False)
        return await self._answer(request, body, self._batches.of_mlflow)

    async def _answer(
        self, request: Request, body: bytes, read: Callable[..., Batch], *, inline: bool = True
    ) -> Response:
        given, batch = (body, request.headers, _query(request)), None
        if inline and len(body) <= _INLINE_BYTES:
            with wording_for("http"):
                batch = read(*given)
            if not batch.reasons:
                return self._response(batch)

        async def in_jobs(batch: Batch | None) -> Response:
            batch = batch or await self._job(read, *given)
            done, size = 0, 1
            while batch.reasons and done < len(batch.records):
                part = slice(done, done + size)
                seconds = await self._job(self._batches.add_reasons, batch, part)
                done += size
                growth = min(_JOB_SECONDS / max(seconds, 1e-3), 8)
                size = min(max(round(size * growth), 8), _MOST_RECORDS_PER_JOB)
            return await self._job(self._response, batch)

        return await _while_connected(request, in_jobs(batch))

    async def _explain(self, request: Request, body: bytes) -> Response:
        """The page's own route, for its one case."""

        def explain() -> Response:
            record = payloads.decode(body, request.headers)
            return self._json(answer_case(self._predictor, record, self._threshold))

        return await _while_connected(request, self._job(explain))

    async def _forecast(self, request: Request, body: bytes) -> Response:
        """The page's own route, for a forecast to show, or with `?format=`, to download."""
        query = request.query_params

        def forecast() -> Response:
            found = Forecast(
                self._predictor, query.get("ahead", ""), body, query.get("name", "plan")
            )
            if "format" not in query:
                return self._json(found.shown())
            table = found.download(f".{query['format']}")
            return self._download(table, f"{self._predictor.name}.forecast{table.suffix}")

        return await _while_connected(request, self._job(forecast))

    async def _score(self, request: Request, body: bytes) -> Response:
        name = request.query_params.get("name") or "table"
        arguments = payloads.arguments([pair for pair in _query(request) if pair[0] != "name"])
        settings = ScoreSettings(
            keep_all=True, on_error="skip", threshold=self._threshold, **arguments
        )
        ended = threading.Event()

        def check(n_rows: int) -> None:
            if ended.is_set():
                raise ClientDisconnect
            self._batches.check_size(n_rows, settings.reasons)

        def score() -> Response:
            scored = score_upload(self._predictor, body, name, settings, check)
            return self._download(scored, scored_name(name, scored.suffix))

        try:
            return await _while_connected(request, self._job(score))
        finally:
            ended.set()

    def _download(self, table: Download, name: str) -> Response:
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "X-Rows": str(table.rows),
            **_warnings_header(table.warnings),
        }
        return Response(table.content, 200, self._headers | headers, table.media_type)

    def _response(self, batch: Batch) -> Response:
        return self._json(batch.body_of(batch.answers), headers=_warnings_header(batch.warnings))

    async def _refusal(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._json({"error": error.detail}, error.status_code, error.headers)
        with wording_for("http"):
            refusal: dict[str, object] = {"error": str(error)}
            if isinstance(error, RecordError):
                refusal.update(position=error.position, column=error.column, cause=error.cause)
            elif isinstance(error, BadRowsError):
                refusal.update(error.rows[0], bad_rows=error.count, rows=error.rows)
        return self._json(refusal, 422)

    def _json(
        self, content: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Response:
        headers = {**self._headers, **headers} if headers else self._headers
        return Response(msgspec.json.encode(content), status, headers, "application/json")


def _warnings_header(warnings: Sequence[str]) -> dict[str, str]:
    """The warnings as a JSON list in ASCII, with a count of any that do not fit."""
    for shown in range(min(len(warnings), 20), -1, -1) if warnings else ():
        rest = [f"There are {len(warnings) - shown:,} more warnings."] * (shown < len(warnings))
        if len(text := json.dumps([*warnings[:shown], *rest])) <= _MOST_HEADER_BYTES:
            return {WARNINGS_HEADER: text}
    return {}


def _query(request: Request) -> list[tuple[str, str]]:
    return request.query_params.multi_items() if request.scope["query_string"] else []


async def _read_body(request: Request) -> bytes:
    size, chunks = int(request.headers.get("content-length", 0)), []
    if size <= limits.REQUEST_BYTES:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limits.REQUEST_BYTES:
                break
            chunks.append(chunk)
    if size > limits.REQUEST_BYTES:
        limit = f"{limits.REQUEST_BYTES >> 20} MB"
        raise HTTPException(413, f"The body is past the limit of {limit}. Send fewer rows.")
    return b"".join(chunks)


async def _while_connected(request: Request, work: Awaitable[Response]) -> Response:
    """Once the body is read, the only message left to receive is that the client has gone."""
    answered, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise ClientDisconnect
        return answered.result()
    finally:
        answered.cancel()
        gone.cancel()
