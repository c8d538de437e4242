"""A thin HTTP service over a `Predictor`: Starlette on uvicorn."""

import asyncio
import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from peoplecli import limits
from peoplecli.config import whole_number
from peoplecli.cores import allowed_cores
from peoplecli.errors import PeopleError, RecordError, UsageError
from peoplecli.events import Note, Progress, silent
from peoplecli.inference.openapi import describe_service
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, wording_for

# A body this small is answered in less time than handing it to a thread would take.
_INLINE_BYTES = 4_096
_PARAMETERS = {"reasons": int, "coverage": float}


def make_app(predictor: Predictor, threshold: float | None) -> Starlette:
    pool, specification = ThreadPoolExecutor(allowed_cores()), describe_service(predictor)

    @wording_for("http")
    def answer(body: bytes, arguments: dict[str, Any]) -> Response:
        given = _decode(body)
        records = given if isinstance(given, list) else [given]
        if len(records) * predictor.schema.target.n_outputs > limits.RESPONSE_NUMBERS:
            raise HTTPException(413, "The answer would be too large. Send fewer records at a time.")
        found = predictor.predict(records, threshold=threshold, progress=silent, **arguments)
        answers = found.to_records()
        for position, each in enumerate(answers):
            each["warnings"] = found.record_warnings.get(position, [])
        return _json(answers if given is records else answers[0])

    async def predict(request: Request) -> Response:
        arguments = _arguments(request.query_params) if request.scope["query_string"] else {}
        body = await _read_body(request)
        if len(body) <= _INLINE_BYTES and not arguments.get("reasons"):
            return answer(body, arguments)
        return await asyncio.get_running_loop().run_in_executor(pool, answer, body, arguments)

    async def health(request: Request) -> Response:
        card = predictor.card
        return _json({"status": "ok", "name": predictor.name, "fingerprint": card.fingerprint})

    async def openapi(request: Request) -> Response:
        return _json(specification)

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", openapi),
    ]
    refused = dict.fromkeys((HTTPException, PeopleError, ClientDisconnect), _refusal)
    return Starlette(routes=routes, exception_handlers=refused)


def run_server(
    predictor: Predictor, host: str, port: int, threshold: float | None, progress: Progress
) -> None:
    """On SIGTERM or Ctrl-C, uvicorn finishes the requests in flight and passes the signal on."""
    if whole_number("--port", port, least=0) > 65_535:
        raise UsageError(f"--port is at most 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise PeopleError(
            f"Cannot listen on {quoted(host)}, port {port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            text = f"This server has no authentication: anyone who can reach {address} can use it."
            progress(Note(text, warning=True))
        config = uvicorn.Config(
            make_app(predictor, threshold),
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=120,
        )
        place = f"[{address}]" if family == socket.AF_INET6 else address
        progress(Note(f"Serving {predictor.name} at http://{place}:{port}/predict"))
        uvicorn.Server(config).run([listener])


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
        raise HTTPException(413, f"The body is past the limit of {limit}. Send fewer records.")
    return b"".join(chunks)


def _decode(body: bytes) -> object:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(
            400, f"The body must be a JSON object of column to value, or a list of them: {error}."
        ) from error


def _arguments(query: QueryParams) -> dict[str, Any]:
    arguments = {}
    for name, value in query.items():
        if name not in _PARAMETERS:
            raise UsageError(f"There is no parameter {quoted(name)}. Use reasons or coverage.")
        try:
            arguments[name] = _PARAMETERS[name](value)
        except ValueError:
            kind = "a whole number" if name == "reasons" else "a number"
            raise UsageError(f"{name} must be {kind}, not {quoted(value)}.") from None
    return arguments


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    with wording_for("http"):
        refusal: dict[str, object] = {"error": str(error)}
        if isinstance(error, RecordError):
            refusal |= {"position": error.position, "column": error.column, "cause": error.cause}
    return _json(refusal, 422)


def _json(content: object, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
