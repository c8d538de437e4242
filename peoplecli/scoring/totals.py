"""What a scoring run adds up, and the summary made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.display.answers import score_view
from peoplecli.display.blocks import displayed
from peoplecli.errors import DataError
from peoplecli.events import Note
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.drift import ColumnCounts, Tally, measure_drift, sample_of_block
from peoplecli.scoring.repeats import repeats_note


@displayed(score_view, "rows", "rejected", "drifted", "outputs")
@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    """What a scoring run did. Outputs that were `skipped` as up to date count too.

    Attributes:
        rows: How many rows were scored.
        rejected: How many were bad, and skipped.
        drifted: The columns that have drifted from training, and "prediction" if that has.
        prediction_drift: The population stability index of the predictions, if it is known.
        classes: How many rows each class got. Empty for a regression.
        columns: Each column's missing, unseen and out-of-range values, and its drift.
        escaped: How many cells got an apostrophe against spreadsheet formulas.
        outputs: The files written.
        skipped: How many of them were already up to date.
        seconds: How long scoring took.
        fingerprint: That of the model that scored.
        warnings: Anything that bears on the scores.
    """

    rows: int
    rejected: int
    drifted: list[str] = field(default_factory=list)
    prediction_drift: float | None = None
    classes: dict[str, int]
    columns: list[ColumnCounts]
    escaped: int
    outputs: list[Path]
    skipped: int
    seconds: float
    fingerprint: str = ""
    warnings: list[str] = field(default_factory=list)

    def notes(self) -> list[Note]:
        """What to tell the user about drift and escaped cells."""
        drifts = [(quoted(column.name), column.drift) for column in self.columns if column.drifted]
        prediction_has_drifted = len(self.drifted) > len(drifts)
        if prediction_has_drifted:
            drifts.append(("The prediction", self.prediction_drift))
        notes = []
        for name, index in drifts:
            text = f"{name} has drifted far from training (stability index {index:.2f})."
            notes.append(Note(text, warning=True))
        if self.escaped:
            text = (
                f"Escaped {counted(self.escaped, 'cell')} with a leading apostrophe, "
                f"so no spreadsheet runs a formula; {option('escape', False)} does not."
            )
            notes.append(Note(text))
        return notes


class DriftError(DataError):
    """Rows drifted, or none came, in a run that was told to fail if so. `summary` describes it."""

    def __init__(self, summary: ScoreSummary, empty: Sequence[str] = ()) -> None:
        sentences = []
        if summary.drifted:
            sentences.append(f"Drift in {listed(summary.drifted)}.")
        if empty:
            sentences.append(f"There is no row to score in {listed(empty)}.")
        if summary.outputs:
            sentences.append("The output was not put in place.")
        super().__init__(" ".join(sentences))
        self.summary = summary
        self._empty = empty

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.summary, self._empty)


@dataclass
class ScoreTotals:
    """The running counts of a scoring run. Receipts store these fields by name.

    `classes` counts the rows predicted as each class. `predictions` has a histogram of the
    predictions for each of `Card.profiles`, on that profile's bins.
    """

    tally: Tally
    classes: np.ndarray
    predictions: list[np.ndarray]
    rejected: int = 0
    escaped: int = 0
    first_rejection: str | None = None
    notes: list[str] = field(default_factory=list)
    has_repeats: bool = False

    @classmethod
    def empty(cls, card: Card) -> "ScoreTotals":
        classes = np.zeros(len(card.schema.target.classes), np.int64)
        histograms = Tally.empty(card.profiles).histograms
        return cls(Tally.empty(card.schema.in_row_order), classes, histograms)

    @classmethod
    def of(cls, card: Card, tally: Tally, outputs: Floats, predicted: pl.Series) -> "ScoreTotals":
        """The totals of one block. `predicted` is its column "prediction"."""
        target = card.schema.target
        if target.classes:
            class_indices = predicted.to_physical().to_numpy()
            class_counts = np.bincount(class_indices, minlength=len(target.classes))
        else:
            class_counts = np.zeros(0, np.int64)
        # Histograms are taken from a sample of the block, and scaled up to its size.
        sample = target.summarise(outputs[sample_of_block(len(outputs))])
        scale = len(outputs) / max(len(sample), 1)
        histograms = [profile.histogram(sample) * scale for profile in card.profiles]
        return cls(tally, class_counts, histograms)

    @property
    def all_bad(self) -> bool:
        return self.rejected > 0 and self.tally.rows == 0

    def add(self, other: "ScoreTotals") -> None:
        self.tally += other.tally
        self.classes = self.classes + other.classes
        self.predictions = [a + b for a, b in zip(self.predictions, other.predictions, strict=True)]
        self.rejected += other.rejected
        self.escaped += other.escaped
        self.first_rejection = self.first_rejection or other.first_rejection
        self.notes += other.notes
        self.has_repeats |= other.has_repeats

    def summary(
        self, card: Card, outputs: list[Path], skipped: int, seconds: float
    ) -> ScoreSummary:
        schema = card.schema
        column_counts = self.tally.summary(schema.in_row_order, card.training_rows)
        counts_by_name = {counts.name: counts for counts in column_counts}
        columns = [counts_by_name[column.name] for column in schema.features]
        drifted = [column.name for column in columns if column.drifted]

        # The predictions have drifted only if they differ from all the reference histograms.
        drifts = [
            measure_drift(profile, histogram, card.profiled_rows)
            for profile, histogram in zip(card.profiles, self.predictions, strict=True)
        ]
        if drifts and all(has_drifted for _, has_drifted in drifts):
            drifted.append("prediction")
        stability_indices = [index for index, _ in drifts if index is not None]
        return ScoreSummary(
            rows=self.tally.rows,
            rejected=self.rejected,
            drifted=drifted,
            prediction_drift=min(stability_indices, default=None),
            classes=dict(zip(schema.target.classes, self.classes.tolist(), strict=True)),
            columns=columns,
            escaped=self.escaped,
            outputs=outputs,
            skipped=skipped,
            seconds=seconds,
            fingerprint=card.fingerprint,
        )

    def reading_notes(self, card: Card) -> list[Note]:
        """What to tell the user about how the rows were read, and about those skipped."""
        notes = [Note(text) for text in self.notes]
        notes += self.tally.notes(card.schema.in_row_order)
        if self.has_repeats:
            notes.append(repeats_note(card.schema))
        if self.rejected:
            text = f"Skipped {counted(self.rejected, 'bad row')}. The first: {self.first_rejection}"
            notes.append(Note(text, warning=True))
        return notes
