"""`people score` and `people serve`."""

import sys
from typing import Annotated

import typer

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.exits import Terminated
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show, table
from peoplecli.config import EngineName, OnError
from peoplecli.cores import allowed_cores
from peoplecli.errors import UsageError
from peoplecli.messages import counted, percent, shortened

_JOBS = "Scheduled jobs"


@shared.with_flags(reading=shared.READING_FLAGS)
def score(
    model: shared.NameOrExport,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Tables; - is stdin.")],
    *,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help="A .tsv, .csv, .xlsx, .jsonl or .parquet file, or DIR/ for one each. "
            "By default, stdout.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, option("COLUMN", "Copy a column to the output as typed. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, switch("--keep-all", "Copy every column.")] = False,
    reasons: Annotated[
        int | None, option("K", "Name each row's K strongest columns.", min=0)
    ] = None,
    threshold: shared.Threshold = None,
    coverage: shared.Coverage = None,
    threads: shared.Threads = None,
    home: shared.HomeFolder = None,
    on_error: Annotated[OnError, option(one_of(OnError), "What a bad row does.", _JOBS)] = "stop",
    rejects: Annotated[
        str | None, option("FILE", "List skipped rows, with line and cause.", _JOBS)
    ] = None,
    fail_on_drift: Annotated[
        bool,
        switch("--fail-on-drift", "On drift or no rows, exit with 1 and write nothing.", _JOBS),
    ] = False,
    as_json: Annotated[bool, switch("--json", "Print a summary as JSON. Needs -o.", _JOBS)] = False,
    skip_existing: Annotated[
        bool, switch("--skip-existing", "Keep outputs that are still up to date.", _JOBS)
    ] = False,
    stamp: Annotated[
        bool, switch("--stamp", "Write the model's fingerprint in a column, model.", _JOBS)
    ] = False,
    no_escape: Annotated[
        bool, switch("--no-escape", "Put no apostrophe before text like a formula.", _JOBS)
    ] = False,
    cluster: Annotated[
        str | None, option("ADDRESS", "A Dask scheduler: tcp://HOST:PORT.", _JOBS)
    ] = None,
    engine: Annotated[
        EngineName, option(one_of(EngineName), "What runs the model.", _JOBS)
    ] = "onnx",
    reading: Flags,
) -> None:
    """Stream tables of any length through a model, on the CPU."""
    if as_json and output in (None, "-", "/dev/stdout", "/dev/fd/1"):
        raise UsageError("--json prints on stdout, so the rows need a file: give -o OUT.")
    try:
        with shown_progress(live=output is not None or not sys.stdout.isatty()) as progress:
            summary = peoplecli.score(
                model,
                list(files),
                output or "-",
                keep=keep or (),
                keep_all=keep_all,
                engine=engine,
                threshold=threshold,
                coverage=coverage,
                reasons=reasons or 0,
                stamp=stamp,
                on_error=on_error,
                rejects=rejects,
                fail_on_drift=fail_on_drift,
                escape=not no_escape,
                threads=allowed_cores(threads),
                skip_existing=skip_existing,
                cluster=cluster,
                options=peoplecli.ReadOptions(**reading),
                home=home,
                progress=progress,
            )
    except peoplecli.DriftError as error:
        if as_json:
            print_json(vars(error.summary) | {"outputs": []})
        raise
    _show(summary, output)
    if as_json:
        print_json(summary)


def _show(summary: "peoplecli.ScoreSummary", output: str | None) -> None:
    classes = [
        [shortened(label), f"{count:,}", percent(count / summary.rows)]
        for label, count in display.leading(summary.classes).items()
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
        show(table(["column", "missing", "unseen", "out of range"], columns, "lr"), stderr=True)
    line = f"Scored {counted(summary.rows, 'row')}"
    if summary.rejected:
        line += f" and rejected {summary.rejected:,} of {summary.rows + summary.rejected:,} read"
    line += f" in {summary.seconds:.1f} s"
    if summary.skipped:
        line += f"; skipped {counted(summary.skipped, 'output')} already up to date"
    elif summary.rows >= 10_000:
        line += f" ({summary.rows / summary.seconds:,.0f} rows/s)"
    say(f"{line}: {output}" if output else f"{line}.", "green", stderr=True)


def serve(
    model: shared.NameOrExport,
    *,
    host: Annotated[
        str, option("ADDRESS", "Where to listen. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, option("N", "The port, or 0 for any free one.", min=0, max=65_535)] = 8000,
    threshold: shared.Threshold = None,
    home: shared.HomeFolder = None,
) -> None:
    """Serve a page for a browser, and /predict, /score and MLflow's /invocations."""
    try:
        with shown_progress(live=False) as progress:
            peoplecli.serve(
                model, host=host, port=port, threshold=threshold, home=home, progress=progress
            )
    except Terminated:  # The usual way to stop a service.
        say("Stopped.", stderr=True)
