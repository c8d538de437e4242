"""What predicting returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats
from peoplecli.display.answers import predictions_view
from peoplecli.display.blocks import displayed


@displayed(predictions_view, "rows", "values")
@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """An answer for each row, in the order of the rows.

    Attributes:
        values: The predictions, in the target's own type.
        labels: The predictions as text.
        classes: The classes, in the order of `probabilities`. A regression has none.
        probabilities: `[rows, classes]`.
        sets: With a coverage, each row's conformal set of classes.
        low: With a coverage, the lower end of a regression's conformal interval.
        high: Its upper end.
        reasons: If asked for, each row's strongest reasons as `COLUMN=VALUE`.
        warnings: What was unusual in the rows as a whole.
        record_warnings: For records, what was unusual in each, by its position.
        index: The index of the rows, if they came as a pandas frame.
        n_reasons: How many reasons were asked for. A row may have fewer.
    """

    values: Array
    labels: list[str]
    classes: list[str]
    probabilities: Floats
    sets: list[list[str]] | None = None
    low: Floats | None = None
    high: Floats | None = None
    reasons: list[list[str]] | None = None
    warnings: list[str] = field(default_factory=list)
    record_warnings: dict[int, list[str]] = field(default_factory=dict)
    index: Any = None
    n_reasons: int = 0

    @property
    def rows(self) -> int:
        return len(self.values)

    def to_frame(self) -> Any:
        """The columns of `people score`: in pandas if the rows came so, and otherwise in polars."""
        columns = self.columns()
        if self.index is not None:
            import pandas as pd

            return pd.DataFrame(columns, index=self.index)
        return pl.DataFrame([_series(name, cells) for name, cells in columns.items()])

    def columns(self, rows: slice = slice(None)) -> dict[str, Array]:
        """The columns of `to_frame` for these rows, as NumPy arrays."""
        columns = {"prediction": self.values[rows]}
        for label, probabilities in zip(self.classes, self.probabilities[rows].T, strict=True):
            columns[f"p_{label}"] = probabilities
        if self.sets is not None:
            sets = ["|".join(members) or None for members in self.sets[rows]]
            columns["prediction_set"] = np.array(sets, dtype=object)
        if self.low is not None and self.high is not None:
            columns |= {"low": self.low[rows], "high": self.high[rows]}
        reasons = (self.reasons or [])[rows]
        for rank in range(self.n_reasons):
            cells = [texts[rank] if rank < len(texts) else None for texts in reasons]
            columns[f"reason_{rank + 1}"] = np.array(cells, dtype=object)
        return columns

    def to_records(self) -> list[dict[str, Any]]:
        """A dictionary for each row, with the keys of `people predict --json`."""
        by_class = [dict(zip(self.classes, p, strict=True)) for p in self.probabilities.tolist()]
        columns: dict[str, list[Any] | None] = {
            "prediction": self.labels if self.classes else self.values.tolist(),
            "probabilities": by_class if self.classes else None,
            "prediction_set": self.sets,
            "low": None if self.low is None else self.low.tolist(),
            "high": None if self.high is None else self.high.tolist(),
            "reasons": self.reasons,
        }
        given = {key: column for key, column in columns.items() if column is not None}
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]


def _series(name: str, cells: Array) -> pl.Series:
    if cells.dtype == object:
        return pl.Series(name, cells.tolist(), pl.String)
    return pl.Series(name, cells)
