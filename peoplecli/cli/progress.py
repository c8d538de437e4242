"""Shows the library's events on stderr: live on a terminal, as plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from peoplecli.cli.terminal import columns_table, console, say, show, table
from peoplecli.events import Advance, ColumnsFound, Epoch, Event, Note, Progress
from peoplecli.messages import percent, printable

_TABLE_ROWS = 10
_LOG_SECONDS = 5.0


@contextmanager
def shown_progress(*, live: bool = True) -> Iterator[Progress]:
    display = _Terminal() if live and sys.stderr.isatty() else _Log()
    try:
        yield display
    finally:
        display.close()


def _note_text(note: Note) -> tuple[str, str]:
    return (f"Warning: {note.text}", "yellow") if note.warning else (note.text, "")


def _title(event: Advance) -> str:
    return f"{event.task}: {event.stage}" if event.stage else event.task


def _best(epochs: list[Epoch]) -> Epoch | None:
    return next((epoch for epoch in reversed(epochs) if epoch.best), None)


class _Log:
    def __init__(self) -> None:
        self._epochs: list[Epoch] = []
        self._last_line = time.monotonic()

    def __call__(self, event: Event) -> None:
        match event:
            case Note():
                self.close()
                self._line(_note_text(event)[0])
            case ColumnsFound():
                show(columns_table(event.columns), stderr=True)
            case Epoch():
                self._epochs.append(event)
                if _is_round(event.epoch):
                    self._epoch(event)
            case Advance() if time.monotonic() > self._last_line + _LOG_SECONDS:
                share = f" {event.done / event.total:.0%}" if event.total else ""
                self._line(_title(event) + share + (f" {event.rows:,} rows" if event.rows else ""))

    def close(self) -> None:
        if self._epochs and not _is_round(self._epochs[-1].epoch):
            self._epoch(self._epochs[-1])
        if best := _best(self._epochs):
            self._line(f"best epoch {best.epoch}: validation loss {best.validation_loss:.4f}")
        self._epochs = []

    def _epoch(self, epoch: Epoch) -> None:
        line = f"epoch {epoch.epoch}: loss {epoch.loss:.4f}"
        if epoch.accuracy is not None:
            line += f", accuracy {percent(epoch.accuracy)}"
        if epoch.validation_loss is not None:
            line += f", validation loss {epoch.validation_loss:.4f}"
        self._line(line)

    def _line(self, text: str) -> None:
        say(text, stderr=True)
        self._last_line = time.monotonic()


def _is_round(epoch: int) -> bool:
    """1, 2, 5, 10, 20, 50, ...: a short log however long the training."""
    return str(epoch).rstrip("0") in ("1", "2", "5")


class _Terminal:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._epochs: list[Epoch] = []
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
        self._task: tuple[str, bars.TaskID, float] | None = None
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
                self._console.print(columns_table(event.columns), "")
            case Epoch():
                self._epochs.append(event)
            case Advance():
                self._advance(event)

    def close(self) -> None:
        self._live.stop()
        self._print_epochs()

    def _print_epochs(self) -> None:
        """A note, or the end, closes the table of a fit."""
        epochs, self._epochs = self._epochs, []
        if epochs:
            self._console.print(_epochs_table(epochs), "")

    def _advance(self, event: Advance) -> None:
        if self._task is None or self._task[0] != event.task:
            if self._task:
                self._bar.remove_task(self._task[1])
            task = self._bar.add_task(printable(event.task), total=event.total, rate="", left="")
            self._task = event.task, task, time.monotonic()
        _, task, started = self._task
        seconds = time.monotonic() - started
        rate = f"{event.rows / seconds:,.0f} rows/s" if event.rows and seconds > 0.2 else ""
        left = "left" if event.total else ""
        self._bar.update(
            task,
            description=printable(_title(event)),
            completed=event.done,
            total=event.total,
            rate=rate,
            left=left,
        )

    def _render(self) -> RenderableType:
        epochs = self._epochs[:]
        return Group(self._bar, _epochs_table(epochs)) if epochs else self._bar


def _epochs_table(epochs: list[Epoch]) -> RenderableType:
    best, step = _best(epochs), 1
    while len(epochs) > step * _TABLE_ROWS or not _is_round(step):
        step += 1
    shown = [e for e in epochs if e.epoch % step == 0 or e in (epochs[0], epochs[-1], best)]
    accuracy = ["accuracy"] * (epochs[0].accuracy is not None)
    headings = ["epoch", "loss", *accuracy, *(["validation loss", ""] if best else [])]
    rows = []
    for epoch in shown:
        cells = [
            str(epoch.epoch),
            f"{epoch.loss:.4f}",
            *[percent(epoch.accuracy)] * len(accuracy),
        ]
        if best:
            cells += [f"{epoch.validation_loss:.4f}", "best" if epoch is best else ""]
        rows.append([Text(cell, "bold green" if epoch is best else "") for cell in cells])
    return table(headings, rows, "r")
