"""The answers to a request of `/predict` or `/invocations`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import polars as pl
from starlette.exceptions import HTTPException

from peoplecli import limits
from peoplecli.events import Note, Progress, Reporter, silent
from peoplecli.inference.predictor import Predictor, check_reasons
from peoplecli.messages import HTTP_PARAMETERS, listed
from peoplecli.serving import payloads
from peoplecli.serving.payloads import Query
from peoplecli.serving.uploads import uploaded, with_upload_name
from peoplecli.tables.text import PARQUET_MAGIC
from peoplecli.tasks.predictions import Predictions

# Reasons score a record some hundreds of times. In the limit on a response's size, they count as
# this many numbers for each record.
_NUMBERS_FOR_REASONS = 1_000
_MAX_LOGGED_WARNINGS = 100

_Answer = dict[str, Any]
_Form = Literal["list", "single", "mlflow_values", "mlflow_answers"]


@dataclass(frozen=True)
class AnswerBatch:
    """A request's answers, to which `Answerer.add_reasons` has yet to add any reasons.

    `warnings` are of the request as a whole, and `form` is the shape of the response's body.
    """

    predictions: Predictions
    answers: list[_Answer]
    records: list[Any] = field(default_factory=list)
    n_reasons: int = 0
    warnings: list[str] = field(default_factory=list)
    form: _Form = "list"

    def body(self) -> Any:
        if self.form == "list":
            return self.answers
        if self.form == "single":
            return self.answers[0]
        # MLflow's models give predictions in the target's own type, where ours give class names.
        values = self.predictions.values.tolist()
        if self.form == "mlflow_values":
            return {"predictions": values}
        pairs = zip(self.answers, values, strict=True)
        return {"predictions": [answer | {"prediction": value} for answer, value in pairs]}


class Answerer:
    """Makes an `AnswerBatch` from each kind of request body."""

    def __init__(self, predictor: Predictor, threshold: float | None, progress: Progress) -> None:
        self._predictor = predictor
        self._threshold = threshold
        self._progress = progress
        self._logged_warnings: set[str] = set()

    def answer_records(self, body: bytes, headers: Mapping[str, str], query: Query) -> AnswerBatch:
        """JSON for `/predict`. A list of records gets a list of answers, and one record one."""
        content = payloads.decode(body, headers)
        is_list = isinstance(content, list)
        records = content if is_list else [content]
        arguments = self._checked_arguments(query, len(records))
        payloads.check_keys(records, self._predictor.schema)
        return self._predict(records, arguments, "list" if is_list else "single")

    def answer_mlflow(self, body: bytes, headers: Mapping[str, str], query: Query) -> AnswerBatch:
        """JSON for `/invocations`. As in MLflow, unknown `params` are ignored with a warning."""
        schema = self._predictor.schema
        content = payloads.decode(body, headers, allow_nan=True)
        records, params = payloads.mlflow_request(content, self._predictor.features)
        query = [(name, str(params[name])) for name in HTTP_PARAMETERS if name in params] + query
        arguments = self._checked_arguments(query, len(records))
        payloads.check_keys(records, schema)
        records, absent = payloads.with_omitted_keys(records, schema)
        batch = self._predict(records, arguments, _mlflow_form(query))
        if absent:
            batch.warnings.append(f"No record gives {listed(absent)}, which was taken as missing.")
        unknown = [name for name in params if name not in HTTP_PARAMETERS]
        if unknown:
            text = f"Ignored the params {listed(unknown)}: only reasons and coverage are known."
            batch.warnings.append(text)
            self._log_once(text)
        return batch

    def answer_table(self, body: bytes, headers: Mapping[str, str], query: Query) -> AnswerBatch:
        """CSV or Parquet for `/invocations`, read as a file is."""
        with uploaded(body, "The body") as path:
            arguments = self._checked_arguments(query, self._count_rows(path, body))
            predictions = self._predictor.predict(
                path, threshold=self._threshold, progress=silent, **arguments
            )
        warnings = [with_upload_name(text, path, "The body") for text in predictions.warnings]
        answers = predictions.to_records()
        return AnswerBatch(predictions, answers, warnings=warnings, form=_mlflow_form(query))

    def add_reasons(self, batch: AnswerBatch, part: slice) -> float:
        """Add the reasons to some of a batch's answers, and return the seconds that this took."""
        started = time.perf_counter()
        records = batch.records[part]
        predictions = self._predictor.predict(records, reasons=batch.n_reasons, progress=silent)
        for answer, reasons in zip(batch.answers[part], predictions.reasons or (), strict=True):
            answer["reasons"] = reasons
        return time.perf_counter() - started

    def max_records(self, n_reasons: int) -> int:
        """With more, a response would be too large, or would take too long."""
        numbers_per_record = self._predictor.schema.target.n_outputs
        if n_reasons:
            numbers_per_record += _NUMBERS_FOR_REASONS
        return limits.RESPONSE_NUMBERS // numbers_per_record

    def check_size(self, n_records: int, n_reasons: int) -> None:
        max_records = self.max_records(n_reasons)
        if n_records > max_records:
            subject = "With reasons, a request" if n_reasons else "A request"
            raise HTTPException(
                413,
                f"{subject} to this model is limited to {max_records:,} records. "
                "Send fewer at a time.",
            )

    @staticmethod
    def _count_rows(path: Path, body: bytes) -> int:
        """A table's rows, or for text its lines, without reading its cells."""
        if body.startswith(PARQUET_MAGIC):
            with suppress(pl.exceptions.PolarsError):  # The reader reports a damaged file.
                return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
        return max(body.count(b"\n"), body.count(b"\r")) - 1

    def _checked_arguments(self, query: Query, n_records: int) -> dict[str, Any]:
        arguments = payloads.parse_arguments(query)
        n_reasons = check_reasons(arguments["reasons"]) if "reasons" in arguments else 0
        self.check_size(n_records, n_reasons)
        return arguments

    def _predict(self, records: list[Any], arguments: dict[str, Any], form: _Form) -> AnswerBatch:
        n_reasons = arguments.get("reasons", 0)
        coverage = arguments.get("coverage")
        predictions = self._predictor.predict(
            records, threshold=self._threshold, coverage=coverage, progress=silent
        )
        card = self._predictor.card
        coverage_reporter = Reporter(silent)
        card.warn_of_uncovered(card.cutoffs(coverage), coverage_reporter)
        answers = predictions.to_records()
        for position, answer in enumerate(answers):
            if n_reasons:
                answer["reasons"] = []  # Set now, so that this key precedes "warnings".
            record_warnings = predictions.record_warnings.get(position, [])
            answer["warnings"] = coverage_reporter.warnings + record_warnings
        return AnswerBatch(predictions, answers, records, n_reasons, form=form)

    def _log_once(self, text: str) -> None:
        if text not in self._logged_warnings and len(self._logged_warnings) < _MAX_LOGGED_WARNINGS:
            self._logged_warnings.add(text)
            self._progress(Note(text, warning=True))


def _mlflow_form(query: Query) -> _Form:
    """`/invocations` gives bare values, as MLflow's models do, unless a parameter asks for more."""
    return "mlflow_answers" if query else "mlflow_values"
