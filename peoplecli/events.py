"""What the library tells a progress callback. It prints nothing itself."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """Anything a progress callback may receive. Later releases may add kinds."""


@dataclass(frozen=True)
class Note(Event):
    text: str
    warning: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Advance(Event):
    """`done` of `total` units of a task; `total` is None when it cannot be known."""

    task: str
    done: float
    total: float | None
    rows: int | None = None


@dataclass(frozen=True)
class Epoch(Event):
    epoch: int
    loss: float
    accuracy: float
    validation_loss: float | None = None
    best: bool = False


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str
    missing: float
    detail: str


@dataclass(frozen=True)
class ColumnsFound(Event):
    columns: list[ColumnSummary]


Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """The callback of a caller who gave none."""
