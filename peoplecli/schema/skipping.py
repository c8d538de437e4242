"""What training does with bad rows: it stops with an account of them all, or skips them."""

from collections.abc import Sequence

import numpy as np

from peoplecli.arrays import Integers
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, option, quoted
from peoplecli.tables.faults import BadCells, Fault, Places, Reject, faults_of

_SHOWN = 5


def refuse_bad_cells(places: Places, found: Sequence[BadCells]) -> None:
    """Raises for the first cell, if there is any, with a count of them all and a few more."""
    if not found:
        return
    first = faults_of(found, 1)[0]
    error, n_cells = places.error(first), sum(len(each.lines) for each in found)
    if all(each.in_doubt for each in found):
        raise error
    message, skip = error.message, option("on_error", choice="skip")
    if n_cells > 1:
        cells = sorted(
            (line, f"{places.describe(line)}: {quoted(each.column)} holds {quoted(cell or '')}")
            for each in found
            for line, cell in zip(each.lines[:_SHOWN].tolist(), each.cells, strict=False)
        )
        n_rows = len(np.unique(np.concatenate([each.lines for each in found])))
        others = "; ".join(text for _, text in cells[1:_SHOWN])
        message += (
            f" In all, {n_cells:,} cells in {counted(n_rows, 'row')} are bad. Next: {others}."
        )
    raise DataError(message, hint=f"To leave bad rows out, give {skip}.")


def skip_bad_rows(
    places: Places, faults: Sequence[Fault], progress: Progress, reject: Reject | None
) -> Integers:
    """Reports the rows of these faults as skipped, each once, and returns their lines."""
    by_line = {fault.line: fault for fault in reversed(faults)}
    if lines := sorted(by_line):
        first = places.error(by_line[lines[0]]).message
        progress(Note(f"Skipped {counted(len(lines), 'bad row')}. The first: {first}", True))
        if reject:
            reject(places.rejects([by_line[line] for line in lines]))
    return np.array(lines, dtype=np.int64)
