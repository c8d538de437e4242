"""Predicts for a frame, or for one person."""

from collections.abc import Mapping

import numpy as np

from peoplecli.events import Progress
from peoplecli.model.background import background_rows
from peoplecli.model.trained import Model
from peoplecli.networks.engine import TorchEngine
from peoplecli.prediction.person import read_person
from peoplecli.prediction.results import Prediction, Predictions
from peoplecli.prediction.shapley import shapley
from peoplecli.schema.reading import Batch, RowReader
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source


class Predictor:
    def __init__(
        self, model: Model, threshold: float | None, coverage: float | None, progress: Progress
    ) -> None:
        self._model, self._card = model, model.contents.card
        self._card.check_threshold(threshold)
        self._floor = None if coverage is None else self._card.set_floor(coverage)
        self._threshold, self._progress = threshold, progress
        self._engine = TorchEngine(model)

    def table(self, data: Source, options: ReadOptions) -> Predictions:
        with self._card.open(data, options) as table:
            return self._predictions(RowReader(table, self._card.schema).read_all(self._progress))

    def person(
        self, values: Mapping[str, object], options: ReadOptions, explain: bool
    ) -> Prediction:
        batch = read_person(self._card, values, options)
        found = self._predictions(batch)
        baseline, contributions = self._explain(batch, found.labels[0]) if explain else (None, None)
        return Prediction(
            prediction=found.labels[0],
            probabilities=dict(zip(found.classes, found.probabilities[0].tolist(), strict=True)),
            prediction_set=found.sets[0] if found.sets else None,
            baseline=baseline,
            contributions=contributions,
        )

    def _predictions(self, batch: Batch) -> Predictions:
        for note in [*batch.tally.unseen_notes(), *batch.tally.range_notes()]:
            self._progress(note)
        target = self._card.schema.target
        classes = np.array(target.classes, dtype=object)
        probabilities = self._engine.probabilities(batch.rows)
        sets = None
        if self._floor is not None:
            sets = [classes[inside].tolist() for inside in probabilities >= self._floor]
        return Predictions(
            classes=list(target.classes),
            labels=classes[target.decide(probabilities, self._threshold)].tolist(),
            probabilities=probabilities,
            sets=sets,
        )

    def _explain(self, batch: Batch, label: str) -> tuple[float, dict[str, float]]:
        schema = self._card.schema
        at = schema.target.classes.index(label)
        baseline, shares = shapley(
            lambda rows: self._engine.probabilities(rows)[:, at],
            batch.rows,
            background_rows(self._model),
        )
        names = [column.name for column in schema.in_row_order]
        by_name = dict(zip(names, shares.tolist(), strict=True))
        return baseline, {column.name: by_name[column.name] for column in schema.features}
