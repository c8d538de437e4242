"""The file of `eval --errors`: labelled rows, from the largest loss down."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.metrics import row_losses
from peoplecli.evaluation.sources import Evidence
from peoplecli.events import Note, Progress
from peoplecli.messages import counted
from peoplecli.model.model import Model
from peoplecli.tables.reader import STDIN, Source, files_of, path_of
from peoplecli.tables.writer import Destination
from peoplecli.tasks import Target


def errors_destination(path: Path, data: Sequence[Source], model: Model | None) -> Destination:
    """Where to write, unless that is one of `data` or a file that the model was trained from."""
    destination = Destination(path)
    inputs = [given for given in map(path_of, data) if given is not None]
    if model and model.origin and model.path:
        files = (*model.origin.data, *model.origin.test)
        inputs += [str(model.path.parent / place) for file in files for place in file.places]
    for given in inputs:
        with suppress(OSError, DataError):  # What is not there cannot be overwritten.
            parts = [os.fstat(0)] if given == STDIN else [Path(p).stat() for p in files_of(given)]
            if path.is_file() and any(os.path.samestat(part, path.stat()) for part in parts):
                cause = f"{path} is also an input, and would be overwritten."
                raise UsageError(cause, hint="Choose another name.")
    return destination


def write_errors(
    destination: Destination, target: Target, evidence: Evidence, progress: Progress
) -> None:
    results, typed = evidence.results, evidence.typed
    assert typed is not None
    losses = row_losses(target, results)
    answers = {"prediction": target.columns(results.outputs, None)["prediction"]}
    answers["loss"] = pl.Series(losses)
    columns, taken = dict(typed.places), {*typed.places, *answers, *typed.cells}
    for name, cells in typed.cells.items():
        if name in typed.places or name in answers:  # Prefixed, as in an export.
            while name in taken:
                name = f"input_{name}"
        columns[name] = cells
    columns |= answers
    order = np.argsort(-losses, kind="stable")
    frame = pl.DataFrame({name: cells.gather(order) for name, cells in columns.items()})
    rendered = destination.render(frame)
    with destination.open(list(columns)) as append:
        append(rendered.content)
    text = f"Wrote {counted(len(frame), 'row')} to {destination.path}, the largest loss first."
    if rendered.escaped:
        text += f" An apostrophe keeps {counted(rendered.escaped, 'cell')} from being a formula."
    progress(Note(text))
