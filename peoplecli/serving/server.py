"""The HTTP server: a `Predictor`'s routes as a Starlette application, run on uvicorn.

Slow work runs on a pool in short jobs, so requests take turns, and one whose client has gone
stops at the end of its current job.
"""

import asyncio
import ipaddress
import json
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from peoplecli import limits
from peoplecli.config import whole_number
from peoplecli.cores import allowed_cores
from peoplecli.errors import PeopleError, RecordError, UsageError, installed_packages
from peoplecli.events import Note, Progress, silent
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, worded, wording_for
from peoplecli.scoring.stream import ScoreSettings
from peoplecli.serving import payloads
from peoplecli.serving.batches import AnswerBatch, Answerer
from peoplecli.serving.openapi import FINGERPRINT_HEADER, WARNINGS_HEADER, describe_service
from peoplecli.serving.page import answer_case, render_page
from peoplecli.serving.page_files import PageUpload, answer_file
from peoplecli.serving.page_forecast import answer_forecast
from peoplecli.serving.uploads import score_upload, scored_name

# Longer than the 60 s for which common load balancers reuse an idle connection.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 120

# A body this small is answered in less time than handing it to a thread would take.
_MAX_INLINE_BYTES = 4_096
# Reasons are added in jobs, each sized from the time of the last to take about this long.
_JOB_SECONDS = 0.2
_MAX_JOB_GROWTH = 8
_MIN_RECORDS_PER_JOB = 8
_MAX_RECORDS_PER_JOB = 500

_MAX_WARNINGS_IN_HEADER = 20
_MAX_HEADER_BYTES = 3_000  # Proxies refuse an answer whose headers pass 4 KB.

_Result = TypeVar("_Result")
_Handler = Callable[[Request, bytes], Awaitable[Response]]
_AnswerMethod = Callable[[bytes, Mapping[str, str], payloads.Query], AnswerBatch]


def run_server(
    predictor: Predictor, host: str, port: int, threshold: float | None, progress: Progress
) -> None:
    """Serve until SIGTERM or Ctrl-C. uvicorn finishes its requests and passes the signal on."""
    with _listen(host, port) as listener, ThreadPoolExecutor(allowed_cores()) as pool:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            text = f"This server has no authentication: anyone who can reach {address} can use it."
            progress(Note(text, warning=True))
        config = uvicorn.Config(
            Service(predictor, threshold, pool, progress).app(),
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        url_host = f"[{address}]" if listener.family == socket.AF_INET6 else address
        progress(Note(f"Serving {predictor.name} at http://{url_host}:{port}/predict"))
        progress(Note(f"For a browser, its page is at http://{url_host}:{port}/"))
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if whole_number(option("port"), port, least=0) > 65_535:
        raise UsageError(f"{option('port')} is at most 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise PeopleError(
            f"Cannot listen on {quoted(host)}, port {port}: {error.strerror}.",
            hint=f"Choose another {option('host')} or {option('port')}.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Service:
    """Answers the page, `/predict`, `/score`, MLflow's `/invocations`, and describes the model."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float | None,
        pool: Executor,
        progress: Progress = silent,
    ) -> None:
        self._predictor = predictor
        self._threshold = threshold
        self._pool = pool
        self._answerer = Answerer(predictor, threshold, progress)
        self._headers = {FINGERPRINT_HEADER: predictor.card.fingerprint}

    def app(self) -> Starlette:
        predictor = self._predictor
        post_handlers = {
            "/predict": self._predict,
            "/invocations": self._invocations,
            "/score": self._score,
            "/": self._explain,
            "/file": self._score_for_page,
        }
        if predictor.card.outlook:
            post_handlers["/forecast"] = self._forecast

        page = render_page(predictor)
        page_headers = {"Content-Security-Policy": page.policy, "Cache-Control": "no-cache"}
        health = {"status": "ok", "name": predictor.name, "fingerprint": predictor.card.fingerprint}
        get_responses = {
            "/": HTMLResponse(page.html, headers=self._headers | page_headers),
            "/health": self._json(health),
            "/ping": self._json(health),
            "/openapi.json": self._json(describe_service(predictor)),
        }

        routes = []
        for path, handler in post_handlers.items():
            routes.append(Route(path, self._post_endpoint(handler), methods=["POST"]))
        for path, response in get_responses.items():
            routes.append(Route(path, response, methods=["GET"]))
        expected_errors = (HTTPException, PeopleError, ClientDisconnect)
        error_handlers = dict.fromkeys(expected_errors, self._error_response)
        return Starlette(routes=routes, exception_handlers=error_handlers)

    def _post_endpoint(self, handler: _Handler) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                body = await _read_body(request)
                payloads.check_unwrapped(body, request.headers)
                return await handler(request, body)
            except asyncio.CancelledError:  # By uvicorn, after `_SHUTDOWN_SECONDS`.
                return self._json({"error": "The server is stopping. Send this again."}, 503)

        return respond

    def _on_pool(self, function: Callable[..., _Result], *arguments: Any) -> Awaitable[_Result]:
        def job() -> _Result:
            with wording_for("http"), installed_packages():
                return function(*arguments)

        return asyncio.get_running_loop().run_in_executor(self._pool, job)

    async def _predict(self, request: Request, body: bytes) -> Response:
        return await self._answer(request, body, self._answerer.answer_records)

    async def _invocations(self, request: Request, body: bytes) -> Response:
        if payloads.is_table(body, request.headers):
            return await self._answer(request, body, self._answerer.answer_table, may_inline=False)
        return await self._answer(request, body, self._answerer.answer_mlflow)

    async def _answer(
        self, request: Request, body: bytes, answer: _AnswerMethod, *, may_inline: bool = True
    ) -> Response:
        """Answer a small request on the event loop, and do anything slower on the pool."""
        query = _query(request)
        inline_batch = None
        if may_inline and len(body) <= _MAX_INLINE_BYTES:
            with wording_for("http"):
                inline_batch = answer(body, request.headers, query)
            if not inline_batch.n_reasons:
                return self._batch_response(inline_batch)

        async def answer_on_pool() -> Response:
            batch = inline_batch or await self._on_pool(answer, body, request.headers, query)
            if batch.n_reasons:
                await self._add_reasons(batch)
            return await self._on_pool(self._batch_response, batch)

        return await _while_connected(request, answer_on_pool())

    async def _add_reasons(self, batch: AnswerBatch) -> None:
        n_done = 0
        job_size = 1
        while n_done < len(batch.records):
            part = slice(n_done, n_done + job_size)
            seconds = await self._on_pool(self._answerer.add_reasons, batch, part)
            n_done += job_size
            growth = min(_JOB_SECONDS / max(seconds, 1e-3), _MAX_JOB_GROWTH)
            job_size = round(job_size * growth)
            job_size = min(max(job_size, _MIN_RECORDS_PER_JOB), _MAX_RECORDS_PER_JOB)

    async def _explain(self, request: Request, body: bytes) -> Response:
        """The page's route for the one case in its form."""

        def explain() -> Response:
            record = payloads.decode(body, request.headers)
            return self._json(answer_case(self._predictor, record, self._threshold))

        return await _while_connected(request, self._on_pool(explain))

    async def _forecast(self, request: Request, body: bytes) -> Response:
        """The page's route for a forecast. The body is its plan, if there is one."""
        plan = PageUpload(self._predictor.card, body, request.query_params)
        return await self._for_page(request, plan, lambda: answer_forecast(self._predictor, plan))

    async def _score_for_page(self, request: Request, body: bytes) -> Response:
        upload = PageUpload(self._predictor.card, body, request.query_params)
        with _watching_client() as check_client:
            answer = partial(
                answer_file,
                self._predictor,
                upload,
                self._threshold,
                self._answerer.max_records,
                check_client,
            )
            return await self._for_page(request, upload, answer)

    async def _for_page(
        self, request: Request, upload: PageUpload, answer: Callable[[], dict[str, Any]]
    ) -> Response:
        def respond() -> Response:
            try:
                return self._json(answer())
            except PeopleError as error:
                return self._json({"error": upload.note(error.message)}, 422)

        return await _while_connected(request, self._on_pool(respond))

    async def _score(self, request: Request, body: bytes) -> Response:
        name = request.query_params.get("name") or "table"
        query = [(key, value) for key, value in _query(request) if key != "name"]
        arguments = payloads.parse_arguments(query)
        settings = ScoreSettings(
            keep_all=True, on_error="skip", threshold=self._threshold, **arguments
        )

        def check_rows_read(n_rows: int) -> None:
            check_client()
            self._answerer.check_size(n_rows, settings.reasons)

        def score() -> Response:
            settings.check(self._predictor.card)
            table = score_upload(self._predictor, settings, body, name, check_rows_read)
            if table.n_bad:
                refusal = {"error": worded(table.first_rejection), **table.bad_rows[0]}
                return self._json(refusal | {"bad_rows": table.n_bad, "rows": table.bad_rows}, 422)
            file_name = quote(scored_name(name, table.suffix), safe="")
            headers = {
                "Content-Disposition": f"attachment; filename*=UTF-8''{file_name}",
                "X-Rows": str(table.rows),
                **_warnings_header([worded(text) for text in table.warnings]),
            }
            return Response(table.content, 200, self._headers | headers, table.media_type)

        with _watching_client() as check_client:
            return await _while_connected(request, self._on_pool(score))

    def _batch_response(self, batch: AnswerBatch) -> Response:
        return self._json(batch.body(), headers=_warnings_header(batch.warnings))

    async def _error_response(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._json({"error": error.detail}, error.status_code, error.headers)
        with wording_for("http"):
            refusal: dict[str, object] = {"error": str(error)}
            if isinstance(error, RecordError):
                refusal.update(position=error.position, column=error.column, cause=error.cause)
        return self._json(refusal, 422)

    def _json(
        self, content: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Response:
        headers = {**self._headers, **headers} if headers else self._headers
        return Response(msgspec.json.encode(content), status, headers, "application/json")


def _warnings_header(warnings: Sequence[str]) -> dict[str, str]:
    """The warnings as a JSON list in ASCII, with a count of any that do not fit."""
    if not warnings:
        return {}
    for n_shown in range(min(len(warnings), _MAX_WARNINGS_IN_HEADER), -1, -1):
        shown = list(warnings[:n_shown])
        if n_shown < len(warnings):
            shown.append(f"There are {len(warnings) - n_shown:,} more warnings.")
        text = json.dumps(shown)
        if len(text) <= _MAX_HEADER_BYTES:
            return {WARNINGS_HEADER: text}
    return {}


def _query(request: Request) -> payloads.Query:
    return request.query_params.multi_items() if request.scope["query_string"] else []


async def _read_body(request: Request) -> bytes:
    _check_body_size(int(request.headers.get("content-length", 0)))
    chunks = []
    n_bytes = 0
    async for chunk in request.stream():
        n_bytes += len(chunk)
        _check_body_size(n_bytes)
        chunks.append(chunk)
    return b"".join(chunks)


def _check_body_size(n_bytes: int) -> None:
    if n_bytes > limits.REQUEST_BYTES:
        limit = f"{limits.REQUEST_BYTES >> 20} MB"
        raise HTTPException(413, f"The body is past the limit of {limit}. Send fewer rows.")


@contextmanager
def _watching_client() -> Iterator[Callable[[], None]]:
    """Gives a check for a job on the pool, which raises once its request has ended."""
    ended = threading.Event()

    def check() -> None:
        if ended.is_set():
            raise ClientDisconnect

    try:
        yield check
    finally:
        ended.set()


async def _while_connected(request: Request, work: Awaitable[Response]) -> Response:
    """Await `work`, and cancel it if the client leaves first."""
    response = asyncio.ensure_future(work)
    # Once the body is read, the only message left to receive is that the client has gone.
    disconnection = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([response, disconnection], return_when=asyncio.FIRST_COMPLETED)
        if not response.done():
            raise ClientDisconnect
        return response.result()
    finally:
        response.cancel()
        disconnection.cancel()
