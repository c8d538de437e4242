"""What predicting returns."""

from dataclasses import dataclass, field
from typing import Any

from peoplecli.arrays import Array, Floats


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
