"""The answers to a request of `/predict` or `/invocations`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException

from peoplecli import limits
from peoplecli.events import Note, Progress, Reporter, silent
from peoplecli.inference.predictor import Predictor, check_reasons
from peoplecli.messages import HTTP_PARAMETERS, listed
from peoplecli.serving import payloads
from peoplecli.serving.uploads import renamed, uploaded
from peoplecli.tasks.predictions import Predictions

# Reasons score a record some hundreds of times. Each counts as this many numbers of the answer.
NUMBERS_FOR_REASONS = 1_000
_MOST_LOGGED = 100

_Query = list[tuple[str, str]]
_Answer = dict[str, Any]


@dataclass
class Batch:
    """A request's answers. Its `records` still lack their `reasons`, if any were asked for.

    `body_of` makes the body from the answers, and `warnings` are of the request as a whole.
    """

    found: Predictions
    answers: list[_Answer]
    records: list[Any] = field(default_factory=list)
    reasons: int = 0
    warnings: list[str] = field(default_factory=list)
    body_of: Callable[[list[_Answer]], object] = list


class Batches:
    """Makes a `Batch` of each kind of body."""

    def __init__(self, predictor: Predictor, threshold: float | None, progress: Progress) -> None:
        self._predictor, self._threshold, self._progress = predictor, threshold, progress
        self._logged: set[str] = set()

    def of_records(self, body: bytes, headers: Mapping[str, str], query: _Query) -> Batch:
        """A list of records gets a list of answers, and one record one."""
        given = payloads.decode(body, headers)
        records = given if isinstance(given, list) else [given]
        arguments = self._arguments(query, len(records))
        payloads.check_keys(records, self._predictor.schema)
        batch = self._batch(records, arguments)
        if records is not given:
            batch.body_of = lambda answers: answers[0]
        return batch

    def of_mlflow(self, body: bytes, headers: Mapping[str, str], query: _Query) -> Batch:
        """As in MLflow, unknown `params` are ignored with a warning."""
        given, schema = payloads.decode(body, headers, allow_nan=True), self._predictor.schema
        records, params = payloads.mlflow_request(given, self._predictor.features)
        query = [(name, str(params[name])) for name in HTTP_PARAMETERS if name in params] + query
        arguments = self._arguments(query, len(records))
        payloads.check_keys(records, schema)
        records, absent = payloads.with_omitted_keys(records, schema)
        batch = _as_mlflows(self._batch(records, arguments), is_whole=bool(query))
        if absent:
            batch.warnings.append(f"No record gives {listed(absent)}, which was taken as missing.")
        if unknown := [name for name in params if name not in HTTP_PARAMETERS]:
            text = f"Ignored the params {listed(unknown)}: only reasons and coverage are known."
            batch.warnings.append(text)
            self._log_once(text)
        return batch

    def of_csv(self, body: bytes, headers: Mapping[str, str], query: _Query) -> Batch:
        """CSV for `/invocations`, read as a file is."""
        arguments = self._arguments(query, max(body.count(b"\n"), body.count(b"\r")) - 1)
        with uploaded(body, "The body") as path:
            found = self._predictor.predict(
                path, threshold=self._threshold, progress=silent, **arguments
            )
        warnings = [renamed(text, path, "The body") for text in found.warnings]
        return _as_mlflows(
            Batch(found, found.to_records(), warnings=warnings), is_whole=bool(query)
        )

    def check_size(self, n_records: int, reasons: int) -> None:
        numbers = self._predictor.schema.target.n_outputs + NUMBERS_FOR_REASONS * bool(reasons)
        if n_records > (most := limits.RESPONSE_NUMBERS // numbers):
            asked = "With reasons, a request" if reasons else "A request"
            raise HTTPException(
                413, f"{asked} to this model is limited to {most:,} records. Send fewer at a time."
            )

    def add_reasons(self, batch: Batch, part: slice) -> float:
        """Returns the seconds that this took."""
        started = time.perf_counter()
        found = self._predictor.predict(batch.records[part], reasons=batch.reasons, progress=silent)
        for answer, reasons in zip(batch.answers[part], found.reasons or (), strict=True):
            answer["reasons"] = reasons
        return time.perf_counter() - started

    def _arguments(self, query: _Query, n_records: int) -> dict[str, Any]:
        arguments = payloads.arguments(query)
        self.check_size(
            n_records, check_reasons(arguments["reasons"]) if "reasons" in arguments else 0
        )
        return arguments

    def _batch(self, records: list[Any], arguments: dict[str, Any]) -> Batch:
        reasons, coverage = arguments.get("reasons", 0), arguments.get("coverage")
        found = self._predictor.predict(
            records, threshold=self._threshold, coverage=coverage, progress=silent
        )
        doubts, card = Reporter(silent), self._predictor.card
        card.warn_of_uncovered(card.cutoffs(coverage), doubts)
        answers = found.to_records()
        for position, each in enumerate(answers):
            if reasons:
                each["reasons"] = []
            each["warnings"] = doubts.warnings + found.record_warnings.get(position, [])
        return Batch(found, answers, records, reasons)

    def _log_once(self, text: str) -> None:
        if text not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(text)
            self._progress(Note(text, warning=True))


def _as_mlflows(batch: Batch, *, is_whole: bool) -> Batch:
    """Bare predictions in the target's own type, as MLflow's models give, or whole answers."""
    values = batch.found.values.tolist()
    for answer, value in zip(batch.answers, values, strict=True) if is_whole else ():
        answer["prediction"] = value
    batch.body_of = lambda answers: {"predictions": answers if is_whole else values}
    return batch
