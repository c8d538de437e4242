"""What a scoring run adds up, and the summary made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.events import Note
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.drift import ColumnCounts, Tally, measure_drift, sample_of_block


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
        drifts = [(quoted(c.name), c.drift) for c in self.columns if c.drifted]
        if len(self.drifted) > len(drifts):
            drifts.append(("The prediction", self.prediction_drift))
        notes = [
            Note(f"{name} has drifted far from training (stability index {index:.2f}).", True)
            for name, index in drifts
        ]
        if self.escaped:
            text = f"Escaped {counted(self.escaped, 'cell')} with a leading apostrophe"
            text += f", so no spreadsheet runs a formula; {option('escape', False)} does not."
            notes.append(Note(text))
        return notes


class DriftError(DataError):
    """Rows drifted, or none came, in a run that was told to fail if so. `summary` describes it."""

    def __init__(self, summary: ScoreSummary, empty: Sequence[str] = ()) -> None:
        causes = [
            f"Drift in {listed(summary.drifted)}." if summary.drifted else "",
            f"There is no row to score in {listed(empty)}." if empty else "",
            "The output was not put in place." if summary.outputs else "",
        ]
        super().__init__(" ".join(filter(None, causes)))
        self.summary, self._empty = summary, empty

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.summary, self._empty)


@dataclass
class Totals:
    """The running counts of a scoring run. `predictions` has a histogram for each profile."""

    tally: Tally
    classes: np.ndarray
    predictions: list[np.ndarray]
    rejected: int = 0
    escaped: int = 0
    first_rejection: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def empty(cls, card: Card) -> "Totals":
        classes = np.zeros(len(card.schema.target.classes), np.int64)
        histograms = Tally.empty(card.profiles).histograms
        return cls(Tally.empty(card.schema.in_row_order), classes, histograms)

    @classmethod
    def of(cls, card: Card, tally: Tally, outputs: Floats, predicted: pl.Series) -> "Totals":
        target = card.schema.target
        chosen = predicted.to_physical().to_numpy() if target.classes else np.zeros(0, np.int64)
        sample = target.summarise(outputs[sample_of_block(len(outputs))])
        scale = len(outputs) / max(len(sample), 1)
        histograms = [profile.histogram(sample) * scale for profile in card.profiles]
        return cls(tally, np.bincount(chosen, minlength=len(target.classes)), histograms)

    @property
    def all_bad(self) -> bool:
        return self.rejected > 0 and self.tally.rows == 0

    def add(self, other: "Totals") -> None:
        self.tally += other.tally
        self.classes = self.classes + other.classes
        self.predictions = [a + b for a, b in zip(self.predictions, other.predictions, strict=True)]
        self.rejected += other.rejected
        self.escaped += other.escaped
        self.first_rejection = self.first_rejection or other.first_rejection
        self.notes += other.notes

    def summary(
        self, card: Card, outputs: list[Path], skipped: int, seconds: float
    ) -> ScoreSummary:
        schema = card.schema
        by_name = {c.name: c for c in self.tally.summary(schema.in_row_order, card.training_rows)}
        columns = [by_name[column.name] for column in schema.features]
        drifts = [
            measure_drift(profile, seen, card.profiled_rows)
            for profile, seen in zip(card.profiles, self.predictions, strict=True)
        ]
        # Predictions have drifted only if they are unlike every one of their normal looks.
        moved = ["prediction"] if drifts and all(drifted for _, drifted in drifts) else []
        return ScoreSummary(
            rows=self.tally.rows,
            rejected=self.rejected,
            drifted=[column.name for column in columns if column.drifted] + moved,
            prediction_drift=min((index for index, _ in drifts if index is not None), default=None),
            classes=dict(zip(schema.target.classes, self.classes.tolist(), strict=True)),
            columns=columns,
            escaped=self.escaped,
            outputs=outputs,
            skipped=skipped,
            seconds=seconds,
            fingerprint=card.fingerprint,
        )

    def reading_notes(self, card: Card) -> list[Note]:
        notes = [Note(text) for text in self.notes]
        # The summary counts every novel value. Only a surprising number needs a sentence too.
        notes += [note for note in self.tally.notes(card.schema.in_row_order) if note.warning]
        if self.rejected:
            text = f"Skipped {counted(self.rejected, 'bad row')}. The first: {self.first_rejection}"
            notes.append(Note(text, warning=True))
        return notes
