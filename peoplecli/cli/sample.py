"""`people sample`."""

from pathlib import Path
from typing import Annotated

import typer

from peoplecli.choices import SampleLayout
from peoplecli.cli import options as shared


def sample(
    *,
    rows: Annotated[int, typer.Option(metavar="N", min=0, help="How many people.")],
    seed: shared.Seed = 0,
    layout: Annotated[
        SampleLayout,
        typer.Option(
            metavar=shared.one_of(SampleLayout),
            help="The articles' nine numbers a row, or a table with headers and words.",
        ),
    ] = "encoded",
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="A text or Parquet file; by default, stdout."
        ),
    ] = None,
) -> None:
    """Make up People rows with our own generator."""
    from peoplecli.presets.sample import write_sample

    write_sample(rows, seed, layout, None if output == Path("-") else output)
