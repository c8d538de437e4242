"""`people forecast`."""

import json
import re
import sys
from typing import TYPE_CHECKING, Annotated

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import say, show, table
from peoplecli.errors import UsageError
from peoplecli.messages import amount, counted, shortened, shown_decimals

if TYPE_CHECKING:
    import polars as pl

_ROWS_SHOWN = 200
_ROWS_PER_WRITE = 50_000


@shared.with_flags(reading=shared.READING_FLAGS)
def forecast(
    model: shared.NameOrExport,
    *,
    ahead: Annotated[
        int | None, option("N", "How many periods. By default, as trained, or one season.", min=1)
    ] = None,
    data: Annotated[
        str | None,
        option("PLAN", "The series and periods to forecast, with future values such as a price."),
    ] = None,
    coverage: Annotated[
        float, option("P", "How often the truth should lie between low and high.")
    ] = 0.9,
    total_by: Annotated[
        list[str] | None,
        option(
            "KEY",
            "Sum by a series or time column, or by hour, day, week, month, quarter or "
            "year. Repeatable.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        shared.output_option(
            "OUT", "A .tsv, .csv, .xlsx, .jsonl or .parquet file. By default, stdout."
        ),
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print the rows as JSON.")] = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Forecast each series for the periods after its history, with ranges and totals."""
    if as_json and output in ("-", "/dev/stdout", "/dev/fd/1"):
        raise UsageError("--json prints on stdout, so -o needs a file.")
    is_piped = not as_json and not sys.stdout.isatty()
    with shown_progress(live=False) as progress:
        frame = peoplecli.forecast(
            model,
            ahead=ahead,
            data=data,
            coverage=coverage,
            total_by=total_by or (),
            output=output or ("-" if is_piped else None),
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        _print_rows(frame)
    elif not output and not is_piped:
        _show_table(frame)
    if output not in (None, "-"):
        say(f"Wrote {counted(len(frame), 'row')}: {output}", "green", stderr=True)


def _print_rows(frame: "pl.DataFrame") -> None:
    """A JSON array with a row on each line, written a slice at a time."""
    sys.stdout.write("[")
    separator = "\n  "
    for rows in frame.iter_slices(_ROWS_PER_WRITE):
        dates = (cells.dt.to_string("iso:strict") for cells in rows if cells.dtype.is_temporal())
        lines = rows.with_columns(dates).write_ndjson().removesuffix("\n")
        # Escapes keep it valid whatever the encoding of stdout.
        lines = re.sub(r"[^\0-~]+", lambda text: json.dumps(text[0])[1:-1], lines)
        sys.stdout.write(separator + lines.replace("\n", ",\n  "))
        separator = ",\n  "
    sys.stdout.write("\n]\n")


def _show_table(frame: "pl.DataFrame") -> None:
    columns = map(_format_column, frame.head(_ROWS_SHOWN))
    rows = [list(row) for row in zip(*columns, strict=True)]
    alignments = "".join("r" if dtype.is_float() else "l" for dtype in frame.dtypes)
    show(table(frame.columns, rows, alignments))
    if len(frame) > _ROWS_SHOWN:
        say(f"These are the first {_ROWS_SHOWN} of {len(frame):,} rows. For all, give -o OUT.")


def _format_column(cells: "pl.Series") -> list[str]:
    """A column as text. Its forecasts all get the same decimals, so that they line up."""
    if cells.dtype.is_float() and cells.name in ("prediction", "low", "high"):
        n_decimals = shown_decimals(cells, digits=3) if (cells % 1).sum() else 0
        return [f"{value:z,.{n_decimals}f}" for value in cells]
    return list(map(_format_cell, cells))


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    return amount(value) if isinstance(value, float) else shortened(str(value or ""))
