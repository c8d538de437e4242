"""The file of `eval --errors`: labelled rows, from the largest loss down."""

import numpy as np
import polars as pl

from peoplecli.evaluation.metrics import row_losses
from peoplecli.evaluation.sources import Evidence
from peoplecli.events import Note, Progress
from peoplecli.messages import counted
from peoplecli.tables.writer import Destination
from peoplecli.tasks import Target


def write_errors(
    destination: Destination, target: Target, evidence: Evidence, progress: Progress
) -> None:
    results = evidence.results
    typed = evidence.typed
    assert typed is not None
    losses = row_losses(target, results)
    answers = {"prediction": target.columns(results.outputs, None)["prediction"]}
    answers["loss"] = pl.Series(losses)
    columns = dict(typed.places)
    taken = {*typed.places, *answers, *typed.cells}
    for name, cells in typed.cells.items():
        if name in typed.places or name in answers:  # Prefixed, as in an export.
            while name in taken:
                name = f"input_{name}"
        columns[name] = cells
    columns |= answers
    order = np.argsort(-losses, kind="stable")
    frame = pl.DataFrame({name: cells.gather(order) for name, cells in columns.items()})
    escaped = destination.write(frame)
    text = f"Wrote {counted(len(frame), 'row')} to {destination.path}, the largest loss first."
    if escaped:
        text += f" An apostrophe keeps {counted(escaped, 'cell')} from being a formula."
    progress(Note(text))
