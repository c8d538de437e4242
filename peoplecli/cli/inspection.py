"""`people inspect`."""

from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import columns_table, print_json, say, show
from peoplecli.messages import counted


@shared.with_flags(reading=shared.READING_FLAGS)
def inspect(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="The parts of one table; - is stdin.")
    ],
    *,
    target: Annotated[
        str | None, option("COLUMN", "The column to predict, to check the others for leaks.")
    ] = None,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    reading: Flags,
    home: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check a table before training: bad cells, sentinels, outliers, typos, copies and leaks."""
    options = peoplecli.ReadOptions(**reading)
    with shown_progress() as progress:
        found = peoplecli.inspect(
            [*files], target, sample=sample, options=options, progress=progress
        )
    if as_json:
        print_json(found.to_dict())
        return
    show(columns_table(found.columns))
    size = f"{counted(found.rows, 'row')} and {counted(len(found.columns), 'column')}"
    if not found.findings:
        say(f"No findings in {size}.", "green")
    else:
        say(f"{counted(len(found.findings), 'finding')} in {size}.", "bold")
    for number, finding in enumerate(found.findings, 1):
        say("")
        say(f"{number}. {finding.kind.replace('_', ' ').capitalize()}", "yellow")
        say(finding.cause, wrap=True)
        say(f"Next: {finding.hint}", wrap=True)
    if target is None:
        say("")
        say("To check for leaks too, give --target COLUMN.", "dim")
