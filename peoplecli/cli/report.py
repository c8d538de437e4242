"""`people report`."""

from pathlib import Path
from typing import Annotated

import typer

from peoplecli.cli import options as shared
from peoplecli.errors import UsageError
from peoplecli.tables.options import ReadOptions


@shared.with_read_options
def report(
    context: typer.Context,
    name: shared.Name,
    *,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE.html", help="By default, NAME.html here."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Labelled rows to report on; by default, the test rows."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Group by this column; by default, the most important. Repeatable.",
        ),
    ] = None,
    options: ReadOptions,
) -> None:
    """Write one self-contained HTML page about a model."""
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import say

    (model,) = shared.load_models(context.obj, [name])
    output = output or Path(f"{model.name}.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A report's name ends in .html, and {output} does not.")

    from peoplecli.report.page import write_report

    with shown_progress() as progress:
        write_report(model, output, data=data, by=by or [], options=options, progress=progress)
    say(f"Wrote {output}.", "green")
