"""The one way from rows to answers, over either engine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from peoplecli import limits
from peoplecli.arrays import Floats
from peoplecli.config import EngineName, TaskName, check_choice, whole_number
from peoplecli.display.answers import explanation_view
from peoplecli.display.blocks import displayed
from peoplecli.errors import ModelError, UsageError, installed_packages
from peoplecli.events import Advance, Note, Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference.engines import Engine, ExportEngine, OnnxEngine, no_outputs, saved_export
from peoplecli.inference.reasons import (
    BACKGROUND_ROWS,
    NO_REASON,
    Reasons,
    reason_text,
    shapley,
    word_effects,
    words_of,
)
from peoplecli.inference.records import (
    GivenValues,
    Record,
    check_names,
    check_spelling,
    given_values,
    novelty,
    read_records,
)
from peoplecli.messages import option, quoted
from peoplecli.model.export_file import ExportFile
from peoplecli.model.file import open_model
from peoplecli.model.model import Model
from peoplecli.schema.drift import Tally
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.tables.cells import as_text
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tasks.predictions import Predictions

_MAX_WORDS_SHOWN = 10


@displayed(explanation_view, "prediction", "low", "high")
@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why one record got its prediction.

    Attributes:
        prediction: The predicted class, or the predicted number.
        probabilities: Each class's probability. None for a regression.
        prediction_set: With a coverage, the conformal set of classes.
        low: With a coverage, the lower end of a regression's conformal interval.
        high: Its upper end.
        baseline: The predicted class's probability, or the prediction, for a typical row.
        contributions: Each column's Shapley value. With `baseline`, they add up to the above.
        values: Each column's value, as it was given.
        words: For each text column, what its strongest words add.
        rule: The decision rule in force, as a sentence.
        warnings: What was unusual in the record.
    """

    prediction: str | float
    probabilities: dict[str, float] | None = None
    prediction_set: list[str] | None = None
    low: float | None = None
    high: float | None = None
    baseline: float
    contributions: dict[str, float]
    values: dict[str, str]
    words: dict[str, dict[str, float]]
    rule: str | None
    warnings: list[str] = field(default_factory=list)


@displayed(None, "name", "task", "target")
class Predictor:
    """Opens a model once, and answers for records, frames and files, from any thread.

    Args:
        model: A `Model`, a model's name, or the path of a .safetensors or .onnx file.
        engine: "onnx" or "torch". By default, onnxruntime runs the model, and needs no torch.
            A model of release 1.3 or earlier runs in PyTorch until it is exported.
        home: The folder that holds models/ and exports/.
    """

    def __init__(
        self,
        model: Model | StrPath | ExportEngine,
        *,
        engine: EngineName | None = None,
        home: StrPath | None = None,
    ) -> None:
        opened = open_model_or_export(model, engine, home)
        self._engine_name = engine
        self.model = opened if isinstance(opened, Model) else None
        if isinstance(opened, Model):
            self.name = opened.name
        else:
            self.name = Path(opened.export.source).stem
            self.engine = opened
        self.card = opened.card
        self.schema = self.card.schema

    @property
    def task(self) -> TaskName:
        return self.schema.target.task

    @property
    def target(self) -> str:
        return self.schema.target.name

    @property
    def statistic(self) -> str | None:
        """What a numeric prediction is, such as "0.9 quantile", where that is not the mean."""
        return self.schema.target.statistic

    @property
    def classes(self) -> list[str]:
        return list(self.schema.target.classes)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.schema.features]

    @cached_property
    def engine(self) -> Engine:
        """What runs the model. A saved model's is opened on first use."""
        assert self.model is not None
        if self._engine_name != "torch":
            if self.model.graph:
                return OnnxEngine(self.model.graph, self.schema)
            state, engine_or_error = saved_export(self.model)
            if isinstance(engine_or_error, ExportEngine):
                return engine_or_error
            if self._engine_name == "onnx":
                raise engine_or_error or ModelError(
                    f"The export of {quoted(self.name)} is {state}.",
                    hint=f"Run: people export {self.name}",
                )
        with installed_packages():
            from peoplecli.learning.loading import TorchEngine

        return TorchEngine(self.schema, self.model.architecture, self.model.weights)

    @cached_property
    def reasons(self) -> Reasons:
        return Reasons(self.engine, self.card)

    def outputs(self, rows: Rows) -> Floats:
        return self.engine.outputs(rows) if len(rows) else no_outputs(self.schema)

    def predict(
        self,
        data: Record | Sequence[Record] | Source,
        *,
        threshold: float | None = None,
        coverage: float | None = None,
        reasons: int = 0,
        strict: bool = False,
        options: ReadOptions | None = None,
        progress: Progress | None = None,
    ) -> Predictions:
        """Predict for every row, in memory. `peoplecli.score` streams instead.

        Args:
            data: A dictionary of column to value, a list of them, a pandas or polars frame, or a
                path. Values are read as a file's cells are, and None is missing.
            threshold: Of two classes, overrides the probability from which the positive is chosen.
            coverage: Adds conformal sets or intervals that hold the truth for this share of rows.
            reasons: How many of each row's strongest columns to name.
            strict: Makes a misspelt column or category in a record an error, not a warning.
            options: How to read the values, if that is in doubt.
            progress: Receives events. Without it, warnings go to `warnings.warn`.
        """
        target = self.schema.target.with_threshold(threshold)
        cutoffs = self.card.cutoffs(coverage)
        n_reasons = check_reasons(reasons) if reasons else 0
        reporter = Reporter(progress)
        self.card.warn_of_uncovered(cutoffs, reporter)

        if getattr(data, "shape", None) == (0, 0):  # What a frame makes of an empty list.
            data = []
        if isinstance(data, Mapping | list | tuple):
            records = cast(Sequence[Record], [data] if isinstance(data, Mapping) else data)
            rows, given = self._read_records(records, options, strict)
            record_warnings = self._warn_of_novel_values(rows, given, reporter)
        else:
            source = cast(Source, data)
            rows, given = self._read_table(source, options, reporter, with_values=n_reasons > 0)
            record_warnings = {}

        outputs = self.outputs(rows)
        predictions = target.predictions(outputs, self.card.cutoffs(coverage, rows))
        predictions.warnings.extend(reporter.warnings)
        predictions.record_warnings.update(record_warnings)
        if hasattr(data, "iloc"):  # A pandas frame.
            predictions = replace(predictions, index=cast(Any, data).index)
        if not n_reasons:
            return predictions
        texts = self._reason_texts(rows, given, outputs, n_reasons)
        return replace(predictions, reasons=texts, n_reasons=n_reasons)

    def explain(
        self,
        record: Record,
        *,
        threshold: float | None = None,
        coverage: float | None = None,
        strict: bool = False,
        options: ReadOptions | None = None,
        progress: Progress | None = None,
    ) -> Explanation:
        """Predict for one record, and say what each column adds. Arguments are as for `predict`."""
        if not isinstance(record, Mapping):
            raise UsageError("Give one record to explain, as a dictionary of column to value.")
        target = self.schema.target.with_threshold(threshold)
        reporter = Reporter(progress)
        row, given = self._read_records([record], options, strict)
        self._warn_of_novel_values(row, given, reporter)
        self.card.warn_of_uncovered(self.card.cutoffs(coverage), reporter)

        predictions = target.predictions(self.outputs(row), self.card.cutoffs(coverage, row))
        # The output to explain is the predicted class's probability, or a regression's only one.
        output = predictions.classes.index(predictions.labels[0]) if predictions.classes else 0
        # An unknown cell adds nothing, so the background lacks it too.
        background = self.schema.background(BACKGROUND_ROWS).emptied(self.card.unknown_cells(row))
        baseline, shapley_values = shapley(
            lambda rows: self.outputs(rows)[:, output], row, background
        )
        names = [column.name for column in self.schema.in_row_order]
        contributions = dict(zip(names, shapley_values.tolist(), strict=True))
        values = {
            name: "" if value is None else str(value)
            for name, (value,) in zip(names, given, strict=True)
        }
        words = {
            column.name: self._strongest_words(row, index, output)
            for index, column in enumerate(self.schema.texts)
        }
        return Explanation(
            **predictions.to_records()[0],
            baseline=baseline,
            contributions={name: contributions[name] for name in self.features},
            values={name: values[name] for name in self.features},
            words=words,
            rule=target.describe_rule(),
            warnings=reporter.warnings,
        )

    def _reason_texts(
        self, rows: Rows, given: GivenValues, outputs: Floats, n_reasons: int
    ) -> list[list[str]]:
        """Each row's strongest columns, as "name=value"."""
        names = [column.name for column in self.schema.in_row_order]
        strongest = self.reasons.strongest(rows, outputs, n_reasons)
        texts = []
        for row, ranked in enumerate(strongest.T.tolist()):
            columns = [column for column in ranked if column != NO_REASON]
            texts.append([reason_text(names[column], given[column][row]) for column in columns])
        return texts

    def _strongest_words(self, row: Rows, text_column: int, output: int) -> dict[str, float]:
        """What the words of one text add to one output, largest in size first."""
        words = words_of(row.texts[text_column, 0])
        if not words:
            return {}
        copies = row[np.zeros(len(words), dtype=np.int64)]
        effects = word_effects(self.engine, copies, text_column, words)[:, output].tolist()
        ranked = sorted(zip(words, effects, strict=True), key=lambda pair: -abs(pair[1]))
        return {word: effect for word, effect in ranked[:_MAX_WORDS_SHOWN] if effect}

    def _read_records(
        self, records: Sequence[Record], options: ReadOptions | None, strict: bool
    ) -> tuple[Rows, GivenValues]:
        if strict:
            check_names(self.schema, records)
        given = given_values(self.schema, records)
        rows = read_records(self.card, records, given, options)
        if strict:
            check_spelling(self.schema, records, given, rows)
        return rows, given

    def _read_table(
        self, source: Source, options: ReadOptions | None, reporter: Reporter, *, with_values: bool
    ) -> tuple[Rows, GivenValues]:
        """A whole table's rows, and if asked for, its cells as they were typed."""
        columns = self.schema.in_row_order
        names = [column.name for column in columns] if with_values else []
        given: GivenValues = [[] for _ in names]
        parts = [self.schema.background(0)]  # No rows, but the shapes that an empty table needs.
        tally = Tally.empty(columns)
        with installed_packages(), self.card.open(source, options or ReadOptions()) as table:
            reader = RowReader(table, self.schema, names)
            for piece in reader.pieces():
                block = piece()
                table.raise_first(block.faults)
                rows = reader.rows(block)
                parts.append(rows)
                tally += reader.tally(block, rows)
                for values, index in zip(given, reader.extras, strict=True):
                    values += as_text(block.cells[index]).to_list()
                reporter(Advance("Reading", table.share_read() or 0, 1))
            notes = [*map(Note, reader.notes()), *tally.notes(columns)]
        for note in notes:
            reporter(note)
        return Rows.concatenate(parts), given

    def _warn_of_novel_values(
        self, rows: Rows, given: GivenValues, reporter: Reporter
    ) -> dict[int, list[str]]:
        """Report on the records as a whole, and return the warnings for each, by position."""
        notes, record_warnings = novelty(self.schema, rows, given)
        for note in notes:
            reporter(note)
        return record_warnings

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its engine, which opens again on first use."""
        export = None if self.model else cast(ExportEngine, self.engine).export
        return _reopen, (self.model or export, self._engine_name)


def _reopen(source: Model | ExportFile, engine: EngineName | None) -> Predictor:
    return Predictor(source if isinstance(source, Model) else ExportEngine(source), engine=engine)


def open_model_or_export(
    model: Model | StrPath | ExportEngine, engine: EngineName | None, home: StrPath | None
) -> Model | ExportEngine:
    """Open what a caller names: an .onnx file as its engine, and anything else as a `Model`."""
    check_choice(option("engine"), engine, EngineName)
    if isinstance(model, ExportEngine):
        return model
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
        if engine == "torch":
            raise UsageError(
                f"{option('engine', choice='torch')} needs a model's name, not an .onnx file."
            )
        return ExportEngine.open(Path(model))
    return open_model(model, home)


def check_reasons(count: int) -> int:
    count = whole_number(option("reasons"), count, least=0)
    if count > limits.REASONS:
        raise UsageError(f"{option('reasons')} can be at most {limits.REASONS}, not {count}.")
    return count
