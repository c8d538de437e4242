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
from peoplecli.errors import ModelError, UsageError, installed_packages
from peoplecli.events import Advance, Note, Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference import reasons as shapley
from peoplecli.inference import records as recorded
from peoplecli.inference.engines import Engine, OnnxEngine, no_outputs, saved_export
from peoplecli.inference.records import Given, Record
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
from peoplecli.tasks import Regression
from peoplecli.tasks.predictions import Predictions

_WORDS_SHOWN = 10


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


class Predictor:
    """Opens a model once, and answers for records, frames and files, from any thread.

    Args:
        model: A `Model`, a model's name, or the path of a .safetensors or .onnx file.
        engine: "onnx" or "torch". By default, a model runs from its export if that is current,
            and else in PyTorch. An .onnx file needs no torch.
        home: The folder that holds models/ and exports/.
    """

    def __init__(
        self,
        model: Model | StrPath | OnnxEngine,
        *,
        engine: EngineName | None = None,
        home: StrPath | None = None,
    ) -> None:
        check_choice(option("engine"), engine, EngineName)
        self._engine_name, self.model = engine, None
        if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
            if engine == "torch":
                raise UsageError(
                    f"{option('engine', choice='torch')} needs a model's name, not an .onnx file."
                )
            model = OnnxEngine(ExportFile.read(Path(model)))
        if isinstance(model, OnnxEngine):
            vars(self)["engine"] = model
            self.card, self.name = model.export.card, Path(model.export.source).stem
        else:
            self.model = open_model(model, home)
            self.card, self.name = self.model.card, self.model.name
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
        target = self.schema.target
        if not isinstance(target, Regression) or target.objective.predicts_mean:
            return None
        return "median" if target.quantile in (None, 0.5) else f"{target.quantile:g} quantile"

    @property
    def classes(self) -> list[str]:
        return list(self.schema.target.classes)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.schema.features]

    @cached_property
    def engine(self) -> Engine:
        assert self.model is not None
        if self._engine_name != "torch":
            state, export = saved_export(self.model)
            if isinstance(export, OnnxEngine):
                return export
            if self._engine_name == "onnx":
                raise export or ModelError(
                    f"The export of {quoted(self.name)} is {state}.", hint="Run: people export onnx"
                )
        with installed_packages():
            from peoplecli.learning.loading import TorchEngine

        return TorchEngine(self.schema, self.model.architecture, self.model.weights)

    @cached_property
    def reasons(self) -> shapley.Reasons:
        return shapley.Reasons(self.engine, self.schema)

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
        cutoffs, reporter = self.card.cutoffs(coverage), Reporter(progress)
        reasons = reasons and check_reasons(reasons)
        self.card.warn_of_uncovered(cutoffs, reporter)
        if getattr(data, "shape", None) == (0, 0):  # What a frame makes of an empty list.
            data = []
        if isinstance(data, Mapping | list | tuple):
            records = cast(Sequence[Record], [data] if isinstance(data, Mapping) else data)
            rows, given = self._read_records(records, options, strict)
            by_record = self._warn_of_novel_values(rows, given, reporter)
        else:
            rows, given = self._read_table(cast(Source, data), options, reporter, bool(reasons))
            by_record = {}
        outputs = self.outputs(rows)
        found = target.predictions(outputs, cutoffs)
        found.warnings.extend(reporter.warnings)
        found.record_warnings.update(by_record)
        if not reasons:
            return found
        names = [column.name for column in self.schema.in_row_order]
        named = [
            [shapley.reason_text(names[at], given[at][row]) for at in columns if at >= 0]
            for row, columns in enumerate(self.reasons.strongest(rows, outputs, reasons).T.tolist())
        ]
        return replace(found, reasons=named)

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
        target, reporter = self.schema.target.with_threshold(threshold), Reporter(progress)
        row, given = self._read_records([record], options, strict)
        self._warn_of_novel_values(row, given, reporter)
        self.card.warn_of_uncovered(cutoffs := self.card.cutoffs(coverage), reporter)
        found = target.predictions(self.outputs(row), cutoffs)
        output = found.classes.index(found.labels[0]) if found.classes else 0
        baseline, shares = shapley.shapley(
            lambda rows: self.outputs(rows)[:, output],
            row,
            self.schema.background(shapley.BACKGROUND_ROWS),
        )
        at = {column.name: place for place, column in enumerate(self.schema.in_row_order)}
        values: dict[str, Any] = {name: given[at[name]][0] for name in self.features}
        return Explanation(
            **found.to_records()[0],
            baseline=baseline,
            contributions={name: float(shares[at[name]]) for name in self.features},
            values={name: "" if value is None else str(value) for name, value in values.items()},
            words={c.name: self._words(row, i, output) for i, c in enumerate(self.schema.texts)},
            rule=target.describe_rule(),
            warnings=reporter.warnings,
        )

    def _words(self, row: Rows, column: int, output: int) -> dict[str, float]:
        if not (words := shapley.words_of(row.texts[column, 0])):
            return {}
        copies = row[np.zeros(len(words), dtype=np.int64)]
        effects = shapley.word_effects(self.engine, copies, column, words)[:, output].tolist()
        ranked = sorted(zip(words, effects, strict=True), key=lambda pair: -abs(pair[1]))
        return {word: effect for word, effect in ranked[:_WORDS_SHOWN] if effect}

    def _read_records(
        self, records: Sequence[Record], options: ReadOptions | None, strict: bool
    ) -> tuple[Rows, Given]:
        if strict:
            recorded.check_names(self.schema, records)
        given = recorded.given_values(self.schema, records)
        rows = recorded.read_records(self.card, records, given, options)
        if strict:
            recorded.check_spelling(self.schema, records, given, rows)
        return rows, given

    def _read_table(
        self, source: Source, options: ReadOptions | None, reporter: Reporter, with_cells: bool
    ) -> tuple[Rows, Given]:
        columns = self.schema.in_row_order
        names = [column.name for column in columns] if with_cells else []
        parts, tally = [self.schema.background(0)], Tally.empty(columns)
        given: Given = [[] for _ in names]
        with installed_packages(), self.card.open(source, options or ReadOptions()) as table:
            reader = RowReader(table, self.schema, names)
            for piece in reader.pieces():
                table.raise_first((block := piece()).faults)
                parts.append(reader.rows(block))
                tally += reader.tally(block, parts[-1])
                for cells, at in zip(given, reader.extras, strict=True):
                    cells += as_text(block.cells[at]).to_list()
                reporter(Advance("Reading", table.share_read() or 0, 1))
            notes = [*map(Note, reader.notes()), *tally.notes(columns)]
        for note in notes:
            reporter(note)
        return Rows.concatenate(parts), given

    def _warn_of_novel_values(
        self, rows: Rows, given: Given, reporter: Reporter
    ) -> dict[int, list[str]]:
        """Reports on the records as a whole, and returns the warnings for each."""
        notes, by_record = recorded.novelty(self.schema, rows, given)
        for note in notes:
            reporter(note)
        return by_record

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its engine, which opens again on first use."""
        export = None if self.model else cast(OnnxEngine, self.engine).export
        return _reopen, (self.model or export, self._engine_name)


def _reopen(source: Model | ExportFile, engine: EngineName | None) -> Predictor:
    return Predictor(source if isinstance(source, Model) else OnnxEngine(source), engine=engine)


def check_reasons(count: int) -> int:
    if (count := whole_number(option("reasons"), count, least=0)) > limits.REASONS:
        raise UsageError(f"{option('reasons')} can be at most {limits.REASONS}, not {count}.")
    return count
