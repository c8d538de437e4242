"""What the library tells a progress callback. It prints nothing itself."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace

from peoplecli.errors import PeopleWarning
from peoplecli.messages import FRONT_END, quoted, with_hint, worded

_MAX_LEFT_OUT_LISTED = 20


@dataclass(frozen=True)
class Event:
    """Anything a progress callback may receive. Later releases may add kinds."""


@dataclass(frozen=True)
class Note(Event):
    """A sentence for the user. A `warning` bears on whether a result can be trusted.

    A `hint`, which says what to do about it, is appended to `text`. If the text quotes values of
    single rows, `discreet` is a form without them, which a model file stores instead.
    """

    text: str
    warning: bool = False
    hint: InitVar[str] = ""
    discreet: str = field(default="", repr=False, compare=False)

    def __post_init__(self, hint: str) -> None:
        object.__setattr__(self, "text", with_hint(self.text, hint))

    def __str__(self) -> str:
        return worded(self.text)


@dataclass(frozen=True)
class Advance(Event):
    """How far a task has come: `done` of `total` units. `total` is None if it is unknown.

    In training, `stage` names the member that is being fitted.
    """

    task: str
    done: float
    total: float | None
    rows: int | None = None
    stage: str | None = None


@dataclass(frozen=True)
class Epoch(Event):
    """One pass over the training rows. `accuracy` is None for a regression."""

    epoch: int
    loss: float
    accuracy: float | None
    validation_loss: float | None = None
    best: bool = False


@dataclass(frozen=True)
class ColumnSummary:
    """How one column of the training table was understood.

    `kind` is "left out" for a column that is not used, and `detail` then says why.
    `asked` marks one left out at the user's own request. `missing` is None if it was not read.
    `unit` is that of a number which was written with one, such as "kg".
    """

    name: str
    kind: str
    missing: float | None
    detail: str
    asked: bool = False
    unit: str | None = None


@dataclass(frozen=True)
class ColumnsFound(Event):
    """How each column of the training table was understood."""

    columns: list[ColumnSummary]


Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """A callback that shows nothing."""


class Reporter:
    """Hands events to the caller's callback, or without one, warnings to `warnings.warn`.

    Either way it words them for the caller's front end, and keeps the warnings for the result.
    """

    def __init__(self, callback: Progress | None) -> None:
        self.warnings: list[str] = []
        self._callback = callback
        self._front_end = FRONT_END.get()  # Events may come from other threads.

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note):
            event = Note(worded(event.text, self._front_end), event.warning)
            if event.warning:
                self._warn(event.text)
        elif isinstance(event, ColumnsFound):
            event = ColumnsFound(
                [replace(c, detail=worded(c.detail, self._front_end)) for c in event.columns]
            )
            self._warn_of_left_out(event.columns)
        if self._callback:
            self._callback(event)

    def _warn_of_left_out(self, columns: list[ColumnSummary]) -> None:
        left_out = [column for column in columns if column.kind == "left out" and not column.asked]
        if not left_out:
            return
        shown = left_out[:_MAX_LEFT_OUT_LISTED]
        reasons = ", ".join(f"{quoted(column.name)} ({column.detail})" for column in shown)
        if len(left_out) > len(shown):
            reasons += f" and {len(left_out) - len(shown):,} more"
        self._warn(f"Left out {reasons}.")

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        if self._callback is None:
            warnings.warn(text, PeopleWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """The stack level of the first frame outside this package."""
    frame = inspect.currentframe()
    depth = 0
    while frame and frame.f_globals.get("__name__", "").startswith(("peoplecli.", "contextlib")):
        frame = frame.f_back
        depth += 1
    return depth
