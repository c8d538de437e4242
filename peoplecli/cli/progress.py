"""Shows the library's events on stderr: live on a terminal, as plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich import progress as bars
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from peoplecli.cli.terminal import console, say, show_blocks, table
from peoplecli.display.blocks import Styled
from peoplecli.display.models import columns_view
from peoplecli.events import Advance, ColumnsFound, Epoch, Event, Note, Progress
from peoplecli.messages import percent, printable

_EPOCH_ROWS = 10
_LOG_SECONDS = 5.0
_MIN_SECONDS_FOR_RATE = 0.2


@contextmanager
def shown_progress(*, live: bool = True) -> Iterator[Progress]:
    display = _LiveDisplay() if live and sys.stderr.isatty() else _LogDisplay()
    try:
        yield display
    finally:
        display.close()


def _note_text(note: Note) -> tuple[str, str]:
    return (f"Warning: {note.text}", "yellow") if note.warning else (note.text, "")


def _title(event: Advance) -> str:
    stage = "final network" if event.stage == "student" else event.stage
    return f"{event.task}: {stage}" if stage else event.task


def _best_epoch(epochs: list[Epoch]) -> Epoch | None:
    return next((epoch for epoch in reversed(epochs) if epoch.best), None)


class _LogDisplay:
    """Plain lines: notes, some epochs of the first fit, and progress every few seconds."""

    def __init__(self) -> None:
        self._epochs: list[Epoch] = []
        self._has_logged_fit = False
        self._last_logged = time.monotonic()

    def __call__(self, event: Event) -> None:
        match event:
            case Note():
                self.close()
                self._log(_note_text(event)[0])
            case ColumnsFound():
                show_blocks(columns_view(event.columns, brief=True), stderr=True)
            case Epoch() if not self._has_logged_fit:
                self._epochs.append(event)
                if _is_round(event.epoch):
                    self._log_epoch(event)
            case Advance() if time.monotonic() > self._last_logged + _LOG_SECONDS:
                if event.done == event.total:
                    return
                share = f" {event.done / event.total:.0%}" if event.total else ""
                rows = f" {event.rows:,} rows" if event.rows else ""
                self._log(f"{_title(event)}{share}{rows}")

    def close(self) -> None:
        if self._epochs and not _is_round(self._epochs[-1].epoch):
            self._log_epoch(self._epochs[-1])
        best = _best_epoch(self._epochs)
        if best:
            self._log(f"best epoch {best.epoch}: validation loss {best.validation_loss:.4f}")
        self._has_logged_fit |= bool(self._epochs)
        self._epochs = []

    def _log_epoch(self, epoch: Epoch) -> None:
        line = f"epoch {epoch.epoch}: loss {epoch.loss:.4f}"
        if epoch.accuracy is not None:
            line += f", accuracy {percent(epoch.accuracy)}"
        if epoch.validation_loss is not None:
            line += f", validation loss {epoch.validation_loss:.4f}"
        self._log(line)

    def _log(self, text: str) -> None:
        say(text, stderr=True, wrap=sys.stderr.isatty())
        self._last_logged = time.monotonic()


def _is_round(epoch: int) -> bool:
    """Whether it is 1, 2, 5, 10, 20, 50, ..., which keeps the log of a long training short."""
    return str(epoch).rstrip("0") in ("1", "2", "5")


class _RunningTask(NamedTuple):
    name: str
    bar_id: bars.TaskID
    started: float


class _LiveDisplay:
    """A progress bar and a table of epochs, redrawn in place."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._epochs: list[Epoch] = []
        self._has_printed_fit = False
        self._bar = bars.Progress(
            bars.SpinnerColumn("line"),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=24),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[rate]}"),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.fields[left]}"),
            console=self._console,
        )
        self._task: _RunningTask | None = None
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
        )
        self._live.start()

    def __call__(self, event: Event) -> None:
        match event:
            case Note():
                self._print_epochs()
                text, style = _note_text(event)
                self._console.print(Text(printable(text), style))
            case ColumnsFound():
                self._live.stop()
                show_blocks(columns_view(event.columns, brief=True), stderr=True)
                self._live.start()
            case Epoch():
                self._epochs.append(event)
            case Advance():
                self._advance(event)

    def close(self) -> None:
        self._live.stop()
        self._print_epochs()

    def _print_epochs(self) -> None:
        """End the current fit's table. Only the first fit's stays on the screen."""
        epochs = self._epochs
        self._epochs = []
        if epochs and not self._has_printed_fit:
            self._has_printed_fit = True
            self._console.print(_epochs_table(epochs), "")

    def _advance(self, event: Advance) -> None:
        if self._task is None or self._task.name != event.task:
            if self._task:
                self._bar.remove_task(self._task.bar_id)
            bar_id = self._bar.add_task(printable(event.task), total=event.total, rate="", left="")
            self._task = _RunningTask(event.task, bar_id, time.monotonic())
        seconds = time.monotonic() - self._task.started
        rate = ""
        if event.rows and seconds > _MIN_SECONDS_FOR_RATE:
            rate = f"{event.rows / seconds:,.0f} rows/s"
        self._bar.update(
            self._task.bar_id,
            description=printable(_title(event)),
            completed=event.done,
            total=event.total,
            rate=rate,
            left="left" if event.total else "",
        )

    def _render(self) -> RenderableType:
        epochs = self._epochs[:]
        return Group(self._bar, _epochs_table(epochs)) if epochs else self._bar


def _epochs_table(epochs: list[Epoch]) -> RenderableType:
    """About ten evenly spaced epochs, with the first, the last and the best."""
    step = 1
    while len(epochs) > step * _EPOCH_ROWS or not _is_round(step):
        step += 1
    best = _best_epoch(epochs)
    has_accuracy = epochs[0].accuracy is not None
    headings = ["epoch", "loss"]
    if has_accuracy:
        headings.append("accuracy")
    if best:
        headings += ["validation loss", ""]
    rows = []
    for epoch in epochs:
        if epoch.epoch % step and epoch not in (epochs[0], epochs[-1], best):
            continue
        cells = [str(epoch.epoch), f"{epoch.loss:.4f}"]
        if has_accuracy:
            cells.append(percent(epoch.accuracy))
        if best:
            cells += [f"{epoch.validation_loss:.4f}", "best" if epoch is best else ""]
        rows.append([Styled(cell, "green" if epoch is best else "") for cell in cells])
    return table(headings, rows, "r")
