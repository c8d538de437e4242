"""What a scoring run adds up, and the summary made from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from peoplecli.arrays import Integers
from peoplecli.events import Note
from peoplecli.messages import counted, quoted
from peoplecli.model.card import Card
from peoplecli.schema.tally import ColumnCounts, Tally


@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    """`rows` scored plus `rejected` is the number read. Outputs that were `skipped` count too."""

    rows: int
    rejected: int
    classes: dict[str, int]
    columns: list[ColumnCounts]
    escaped: int
    outputs: list[Path]
    skipped: int
    seconds: float


@dataclass
class Totals:
    tally: Tally
    classes: Integers
    rejected: int = 0
    escaped: int = 0
    first_rejection: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def empty(cls, card: Card) -> "Totals":
        return cls(Tally.empty(card.schema), np.zeros(len(card.schema.target.classes), np.int64))

    @property
    def all_bad(self) -> bool:
        return self.rejected > 0 and self.tally.rows == 0

    def add(self, other: "Totals") -> None:
        self.tally += other.tally
        self.classes = self.classes + other.classes
        self.rejected += other.rejected
        self.escaped += other.escaped
        self.first_rejection = self.first_rejection or other.first_rejection
        self.notes += other.notes

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tally": self.tally.to_json(), "classes": self.classes.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Totals":
        parts: dict[str, Any] = {
            "tally": Tally.from_json(stored["tally"]),
            "classes": np.array(stored["classes"]),
        }
        return cls(**(stored | parts))

    def summary(
        self, card: Card, outputs: list[Path], skipped: int, seconds: float
    ) -> ScoreSummary:
        return ScoreSummary(
            rows=self.tally.rows,
            rejected=self.rejected,
            classes=dict(zip(card.schema.target.classes, self.classes.tolist(), strict=True)),
            columns=self.tally.columns(card.schema, card.training_rows),
            escaped=self.escaped,
            outputs=outputs,
            skipped=skipped,
            seconds=seconds,
        )

    def closing_notes(self, card: Card) -> list[Note]:
        notes = [Note(text) for text in self.notes] + self.tally.unseen_notes()
        for column in self.tally.columns(card.schema, card.training_rows):
            if column.drifted:
                text = f"{quoted(column.name)} has drifted far from training"
                notes.append(Note(f"{text} (stability index {column.drift:.2f}).", warning=True))
        if self.rejected:
            text = f"Skipped {counted(self.rejected, 'bad row')}. The first: {self.first_rejection}"
            notes.append(Note(text, warning=True))
        if self.escaped:
            text = f"Escaped {counted(self.escaped, 'cell')} with a leading apostrophe"
            notes.append(Note(f"{text}, so no spreadsheet runs a formula; --no-escape does not."))
        return notes
