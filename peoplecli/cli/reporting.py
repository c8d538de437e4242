"""`people report` and `people effects`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import say
from peoplecli.config import LossName, NetworkName

if TYPE_CHECKING:
    _Network = StrEnum
    _Loss = StrEnum
else:
    # Typer takes a list of an Enum, but not of a Literal.
    _Network, _Loss = (StrEnum("Choice", get_args(kind)) for kind in (NetworkName, LossName))


@shared.with_flags(reading=shared.READING_FLAGS)
def report(
    name: shared.Name,
    *,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE.html", help="By default, NAME.html here."),
    ] = None,
    data: Annotated[
        list[str] | None, option("FILE", "Labelled rows; by default, the test rows. Repeatable.")
    ] = None,
    by: Annotated[
        list[str] | None,
        option("COLUMN", "Group by this column; by default, the most important. Repeatable."),
    ] = None,
    threshold: shared.Threshold = None,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Write one self-contained HTML page about a model."""
    with shown_progress() as progress:
        path = peoplecli.report(
            name,
            output,
            data=list(data) if data else None,
            by=by or (),
            threshold=threshold,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    say(f"Wrote {path}.", "green")
