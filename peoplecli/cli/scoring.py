"""The commands that apply a model: `people score`, `people serve` and `people predict`."""

import sys
from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.exits import Terminated
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show_blocks
from peoplecli.config import EngineName, OnError
from peoplecli.cores import allowed_cores
from peoplecli.display.answers import answer_view, contributions_view, score_view
from peoplecli.errors import UsageError
from peoplecli.messages import quoted

_JOBS = "Scheduled jobs"
_VALUE_FLAGS = {name: shared.READING_FLAGS[name] for name in ("decimal", "date_order")}


@shared.with_flags(reading=shared.READING_FLAGS)
def score(
    model: shared.NameOrExport,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Tables; - is stdin.")],
    *,
    output: Annotated[
        str | None,
        shared.output_option(
            "OUT",
            "A .tsv, .csv, .xlsx, .jsonl or .parquet file, or DIR/ for one each. "
            "By default, stdout.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, option("COLUMN", "Copy a column to the output as typed. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, switch("--keep-all", "Copy every column.")] = False,
    reasons: Annotated[
        int | None,
        option(
            "K",
            "Name the K columns that most raise the chance of the positive class, or else of "
            "the predicted one, or that most move a number.",
            min=0,
        ),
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
    rows_go_to_terminal = output is None and sys.stdout.isatty()
    try:
        with shown_progress(live=not rows_go_to_terminal) as progress:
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
    show_blocks(score_view(summary, output), stderr=True)
    if as_json:
        print_json(summary)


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


@shared.with_flags(reading=_VALUE_FLAGS)
def predict(
    name: shared.NameOrExport,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="COLUMN=VALUE...", help="Every column the model uses. COLUMN= means missing."
        ),
    ] = None,
    *,
    explain: Annotated[
        bool, switch("--explain", "Show what each column, and each word, adds to the answer.")
    ] = False,
    coverage: shared.Coverage = None,
    threshold: shared.Threshold = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Predict for one row."""
    predictor = peoplecli.Predictor(name, home=home)
    record = _parse_record(values or [], predictor.features)
    with shown_progress(live=False) as progress:
        options = peoplecli.ReadOptions(**reading)
        arguments: Flags = {"threshold": threshold, "coverage": coverage, "strict": True}
        if explain:
            explanation = predictor.explain(record, options=options, progress=progress, **arguments)
            answer = {key: value for key, value in vars(explanation).items() if value is not None}
        else:
            predictions = predictor.predict(record, options=options, progress=progress, **arguments)
            answer = predictions.to_records()[0] | {"warnings": predictions.warnings}
    if as_json:
        print_json(answer)
        return
    statistic = f" ({predictor.statistic})" if predictor.statistic else ""
    show_blocks(answer_view(answer, predictor.target + statistic, coverage))
    if explain:
        show_blocks(contributions_view(explanation))


def _parse_record(pairs: list[str], features: list[str]) -> dict[str, str]:
    """The values of COLUMN=VALUE arguments. A known column's name may itself contain `=`."""
    record: dict[str, str] = {}
    names_with_equals = [name for name in features if "=" in name]
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"{quoted(pair)} is not COLUMN=VALUE. Quote a value that has spaces.")
        known = [name for name in names_with_equals if pair.lower().startswith(f"{name.lower()}=")]
        name_length = max(map(len, known), default=pair.index("="))
        column = pair[:name_length]
        if column in record:
            raise UsageError(f"{quoted(column)} is given twice. Give each column once.")
        record[column] = pair[name_length + 1 :]
    return record
