"""The HTTP routes of a `Predictor`, as a Starlette application.

Slow work runs on a pool in short jobs, so requests take turns, and one whose client has gone
stops at the end of its current job.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from peoplecli import limits
from peoplecli.errors import PeopleError, RecordError
from peoplecli.events import Reporter, silent
from peoplecli.inference import payloads
from peoplecli.inference.openapi import FINGERPRINT_HEADER, describe_service
from peoplecli.inference.predictor import Predictor, check_reasons
from peoplecli.messages import wording_for

# A body this small is answered in less time than handing it to a thread would take.
_INLINE_BYTES = 4_096
# Reasons score a record some hundreds of times. Each counts as this many numbers of the answer.
NUMBERS_FOR_REASONS = 1_000
_JOB_SECONDS = 0.2
_MOST_RECORDS_PER_JOB = 500

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Batch:
    """A request's records and their answers, which still lack any `reasons` asked for."""

    records: list[Any]
    answers: list[dict[str, Any]]
    reasons: int
    body_of: Callable[[list[dict[str, Any]]], object]


class Service:
    """Answers `/predict`, MLflow's `/invocations`, and the routes that describe the model."""

    def __init__(self, predictor: Predictor, threshold: float | None, pool: Executor) -> None:
        self._predictor, self._threshold, self._pool = predictor, threshold, pool
        self._headers = {FINGERPRINT_HEADER: predictor.card.fingerprint}

    def app(self) -> Starlette:
        name, fingerprint = self._predictor.name, self._predictor.card.fingerprint
        health = self._json({"status": "ok", "name": name, "fingerprint": fingerprint})
        routes = [
            Route("/predict", self._endpoint(self._predict), methods=["POST"]),
            Route("/invocations", self._endpoint(self._invoke), methods=["POST"]),
            Route("/health", health, methods=["GET"]),
            Route("/ping", health, methods=["GET"]),
            Route("/openapi.json", self._json(describe_service(self._predictor)), methods=["GET"]),
        ]
        refused = dict.fromkeys((HTTPException, PeopleError, ClientDisconnect), self._refusal)
        return Starlette(routes=routes, exception_handlers=refused)

    def _endpoint(
        self, read: Callable[[Request, bytes], _Batch]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                body = await _read_body(request)
                batch = read(request, body) if len(body) <= _INLINE_BYTES else None
                if batch and not batch.reasons:
                    return self._response(batch)
                return await _while_connected(request, in_jobs(request, body, batch))
            except asyncio.CancelledError:  # By uvicorn, once it has waited long enough to stop.
                return self._json({"error": "The server is stopping. Send this again."}, 503)

        async def in_jobs(request: Request, body: bytes, batch: _Batch | None) -> Response:
            batch = batch or await self._job(read, request, body)
            done, size = 0, 1
            while batch.reasons and done < len(batch.records):
                seconds = await self._job(self._add_reasons, batch, slice(done, done + size))
                done += size
                growth = min(_JOB_SECONDS / max(seconds, 1e-3), 8)
                size = min(max(round(size * growth), 8), _MOST_RECORDS_PER_JOB)
            return await self._job(self._response, batch)

        return respond

    def _job(self, function: Callable[..., _T], *arguments: Any) -> Awaitable[_T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, function, *arguments)

    def _predict(self, request: Request, body: bytes) -> _Batch:
        given = payloads.decode(body, request.headers)
        if isinstance(given, list):
            return self._batch(given, _query(request), lambda answers: answers)
        return self._batch([given], _query(request), lambda answers: answers[0])

    def _invoke(self, request: Request, body: bytes) -> _Batch:
        """Bare predictions, as MLflow's models give, unless parameters ask for more."""
        given = payloads.decode(body, request.headers, allow_nan=True)
        records, parameters = payloads.mlflow_request(given, self._predictor.features)
        parameters += _query(request)
        return self._batch(
            records,
            parameters,
            lambda answers: {
                "predictions": [a if parameters else a["prediction"] for a in answers]
            },
        )

    def _batch(
        self,
        records: list[Any],
        parameters: list[tuple[str, str]],
        body_of: Callable[[list[dict[str, Any]]], object],
    ) -> _Batch:
        arguments, predictor = payloads.arguments(parameters), self._predictor
        reasons = check_reasons(arguments.pop("reasons")) if "reasons" in arguments else 0
        numbers = predictor.schema.target.n_outputs + NUMBERS_FOR_REASONS * bool(reasons)
        if len(records) > (most := limits.RESPONSE_NUMBERS // numbers):
            asked = "With reasons, a request" if reasons else "A request"
            raise HTTPException(
                413, f"{asked} to this model is limited to {most:,} records. Send fewer at a time."
            )
        payloads.check_keys(records, predictor.schema)
        with wording_for("http"):
            found = predictor.predict(
                records, threshold=self._threshold, progress=silent, **arguments
            )
            doubts, card = Reporter(silent), predictor.card
            card.warn_of_uncovered(card.cutoffs(arguments.get("coverage")), doubts)
        answers = found.to_records()
        for position, each in enumerate(answers):
            if reasons:
                each["reasons"] = []
            each["warnings"] = doubts.warnings + found.record_warnings.get(position, [])
        return _Batch(records, answers, reasons, body_of)

    def _add_reasons(self, batch: _Batch, part: slice) -> float:
        """Returns the seconds that this took."""
        started = time.perf_counter()
        found = self._predictor.predict(batch.records[part], reasons=batch.reasons, progress=silent)
        for answer, reasons in zip(batch.answers[part], found.reasons or (), strict=True):
            answer["reasons"] = reasons
        return time.perf_counter() - started

    def _response(self, batch: _Batch) -> Response:
        return self._json(batch.body_of(batch.answers))

    async def _refusal(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._json({"error": error.detail}, error.status_code, error.headers)
        with wording_for("http"):
            refusal: dict[str, object] = {"error": str(error)}
            if isinstance(error, RecordError):
                refusal.update(position=error.position, column=error.column, cause=error.cause)
        return self._json(refusal, 422)

    def _json(self, content: object, status: int = 200, headers: Any = None) -> Response:
        headers = {**self._headers, **headers} if headers else self._headers
        return Response(msgspec.json.encode(content), status, headers, "application/json")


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
        raise HTTPException(413, f"The body is past the limit of {limit}. Send fewer records.")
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
