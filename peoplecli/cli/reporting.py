"""`people inspect`, `people report` and `people effects`."""

from pathlib import Path
from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.charts import show_effects
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import columns_table, print_json, say, show
from peoplecli.messages import counted

_PLOTTED_COLUMNS = 10


@shared.with_flags(reading=shared.READING_FLAGS)
def effects(
    name: shared.NameOrExport,
    columns_: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COLUMN]...", help="The columns to vary; by default, all."),
    ] = None,
    *,
    data: Annotated[
        list[str] | None,
        option("FILE", "Rows, which need no target; by default, the training rows. Repeatable."),
    ] = None,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Show how the prediction moves with each column, most important first."""
    with shown_progress() as progress:
        found = peoplecli.effects(
            name,
            columns_ or (),
            data=list(data) if data else None,
            sample=sample,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        print_json({column: _as_json(effect) for column, effect in found.items()})
    else:
        show_effects(found, None if columns_ else _PLOTTED_COLUMNS)


def _as_json(effect: "peoplecli.Effect") -> dict[str, object]:
    found = {key: getattr(effect, key) for key in ("values", "predictions", "rows")}
    return found if effect.weekdays is None else found | {"weekdays": _as_json(effect.weekdays)}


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
    notes: Annotated[
        Path | None, option("FILE", "A text file of the owner, intended use and limits.")
    ] = None,
    sample: shared.Sample = None,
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
            notes=notes,
            sample=sample,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    say(f"Wrote {path}.", "green")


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
