"""`people score`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from peoplecli.choices import EngineName, OnError
from peoplecli.cli import options as shared
from peoplecli.figures import percent
from peoplecli.machine import allowed_cores
from peoplecli.messages import counted, shortened
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    from peoplecli.scoring.totals import ScoreSummary


@shared.with_read_options
def score(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE.onnx",
            help="A trained model, or an export.",
            autocompletion=shared.complete_name,
        ),
    ],
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Tables; - is stdin.")],
    *,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help="A .tsv, .csv or .parquet file, or DIR/ for a file each. By default, stdout.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column to the output as typed. Repeatable."),
    ] = None,
    engine: Annotated[
        EngineName, typer.Option(metavar=shared.one_of(EngineName), help="What runs the model.")
    ] = "onnx",
    threshold: shared.Threshold = None,
    coverage: shared.Coverage = None,
    on_error: Annotated[
        OnError, typer.Option(metavar=shared.one_of(OnError), help="What a bad row does.")
    ] = "stop",
    rejects: Annotated[
        str | None, typer.Option(metavar="FILE", help="List skipped rows, with line and cause.")
    ] = None,
    no_escape: Annotated[
        bool, typer.Option("--no-escape", help="Put no apostrophe before text like a formula.")
    ] = False,
    threads: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most cores to use; by default, all.")
    ] = None,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Keep outputs that are still up to date.")
    ] = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler: tcp://HOST:PORT.")
    ] = None,
    options: ReadOptions,
) -> None:
    """Stream tables of any length through a model, on the CPU."""
    # polars and torch size their own pools once, as they are imported.
    threads = min(threads or allowed_cores(), allowed_cores())
    os.environ["POLARS_MAX_THREADS"], os.environ["OMP_NUM_THREADS"] = str(threads), "1"

    import peoplecli
    from peoplecli.cli.progress import shown_progress

    with shown_progress(live=output is not None or not sys.stdout.isatty()) as progress:
        summary = peoplecli.score(
            model,
            list(files),
            output or "-",
            keep=keep or (),
            engine=engine,
            threshold=threshold,
            coverage=coverage,
            on_error=on_error,
            rejects=rejects,
            escape=not no_escape,
            threads=threads,
            skip_existing=skip_existing,
            cluster=cluster,
            options=options,
            home=context.obj.folder,
            progress=progress,
        )
    _show(summary, output)


def _show(summary: "ScoreSummary", output: str | None) -> None:
    from peoplecli.cli.terminal import say, show, table

    classes = [
        [shortened(label), f"{count:,}", percent(count / summary.rows)]
        for label, count in summary.classes.items()
        if summary.rows
    ]
    columns = [
        [shortened(c.name), f"{c.missing:,}", f"{c.unseen:,}", f"{c.out_of_range:,}"]
        for c in summary.columns
        if c.missing or c.unseen or c.out_of_range
    ]
    if classes:
        show(table(["prediction", "rows", "share"], classes, "lr"), stderr=True)
    if columns:
        show(
            table(["column", "missing", "unseen", "out of range"], columns, "lr"),
            stderr=True,
        )
    line = f"Scored {counted(summary.rows, 'row')}"
    if summary.rejected:
        line += f" and rejected {summary.rejected:,} of {summary.rows + summary.rejected:,} read"
    line += f" in {summary.seconds:.1f} s"
    if summary.skipped:
        line += f"; skipped {counted(summary.skipped, 'output')} already up to date"
    elif summary.rows >= 10_000:
        line += f" ({summary.rows / summary.seconds:,.0f} rows/s)"
    say(f"{line}: {output}" if output else f"{line}.", "green", stderr=True)
