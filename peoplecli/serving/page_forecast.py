"""The page's forecast: its series and their totals to show, or a file to download."""

from contextlib import nullcontext
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Array
from peoplecli.errors import UsageError
from peoplecli.events import Event, Note
from peoplecli.forecasting import baselines
from peoplecli.forecasting.forecast import Forecast
from peoplecli.forecasting.panel import key_names, series_names
from peoplecli.forecasting.plans import ForecastGrid, planned_columns
from peoplecli.forecasting.totals import adds_up
from peoplecli.forecasting.workbook import write_forecast
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, percent, quoted
from peoplecli.serving.page import COVERAGE
from peoplecli.serving.page_files import PageUpload, in_page_words
from peoplecli.serving.uploads import uploaded, with_upload_name
from peoplecli.tables.writer import Destination

# Of the forecast and the history together.
_MAX_ROWS_SHOWN = 80_000
_MAX_AHEAD_DIGITS = 9
_HISTORY_HORIZONS = 3
_MIN_HISTORY_PERIODS = 24
# A forecast gets a warning if it runs more than this many times as far as the trained one.
_FAR_HORIZONS = 2

# A period's name, its prediction, low and high, and whether it is a partial total.
_Row = tuple[Any, ...]


def answer_forecast(predictor: Predictor, plan: PageUpload) -> dict[str, Any]:
    """What the page shows for `?ahead=` and `?by=`. With `?format=`, it has a file too."""
    query = plan.query
    ahead = _parse_ahead(query.get("ahead", ""), predictor)
    file_format = query.get("format")
    if file_format == "plan":
        return {"file": _blank_plan(predictor, Forecast(predictor, ahead=ahead))}

    events: list[Event] = []
    with uploaded(plan.body, plan.name) if "name" in query else nullcontext() as path:
        forecast = Forecast(
            predictor,
            ahead=ahead,
            data=path,
            coverage=COVERAGE,
            options=plan.options,
            progress=events.append,
        )
        frame = forecast.frame(check_rows=_check_rows)
    notes = [event.text for event in events if isinstance(event, Note)]
    if path:
        notes = [with_upload_name(text, path, plan.name) for text in notes]
    notes = [*_doubts(predictor, forecast), *notes]

    answer = _for_display(predictor, forecast, frame, query.get("by", ""))
    answer["warnings"] = [plan.note(text) for text in notes]
    if file_format is not None:
        if file_format not in ("csv", "xlsx"):
            raise UsageError(f"The format is csv or xlsx, not {quoted(file_format)}.")
        if answer["by"]:
            frame = forecast.frame([*predictor.schema.series, answer["by"]])
        name = f"{predictor.name}.forecast.{file_format}"
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            output = Path(folder, f"forecast.{file_format}")
            write_forecast(Destination(output), forecast, frame, list(map(in_page_words, notes)))
            answer["file"] = {"name": name, "content": output.read_bytes()}
    return answer


def _parse_ahead(text: str, predictor: Predictor) -> int | None:
    """The periods to forecast, of which all the series together must fit one worksheet."""
    assert predictor.card.outlook is not None
    if not text:
        return None
    max_ahead = limits.SHEET_ROWS // max(len(predictor.card.outlook.live), 1)
    if not text.isdecimal() or len(text) > _MAX_AHEAD_DIGITS or not 0 < int(text) <= max_ahead:
        raise UsageError(
            f"The periods ahead must be a whole number from 1 to {max_ahead:,}, not {quoted(text)}."
        )
    return int(text)


def _check_rows(n_rows: int) -> None:
    if n_rows > limits.SHEET_ROWS:
        raise UsageError(
            f"This page forecasts at most {limits.SHEET_ROWS:,} rows, and the plan makes "
            f"{n_rows:,}.",
            hint="Ask for fewer periods.",
        )


def _blank_plan(predictor: Predictor, forecast: Forecast) -> dict[str, Any]:
    """A file of the forecast's series and periods, with an empty column for each planned one."""
    others = [column.name for column in predictor.schema.other_features]
    blanks = dict.fromkeys(planned_columns(predictor.card) or others)
    frame = pl.DataFrame(forecast.grid.labels(forecast.grid.present) | blanks)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "plan.xlsx")
        Destination(path).write(frame.cast(dict.fromkeys(blanks, pl.String)))
        return {"name": f"{predictor.name}.plan.xlsx", "content": path.read_bytes()}


def _doubts(predictor: Predictor, forecast: Forecast) -> list[str]:
    """Warnings of a horizon far past the trained one, and of bias on the test rows."""
    outlook = predictor.card.outlook
    assert outlook is not None
    frequency = forecast.grid.frequency
    doubts = []
    far_periods = frequency.following(outlook.last, _FAR_HORIZONS * outlook.ahead)
    if forecast.grid.periods[-1] > far_periods[-1]:
        doubts.append(
            f"This model was made to look {frequency.describe(outlook.ahead)} ahead. So far past "
            "that, the forecast and its ranges are untested, and assume that nothing changes."
        )
    results = predictor.model.results("test") if predictor.model else None
    if results and not predictor.statistic:
        errors = results.outputs[:, 0] - results.targets
        bias = float(errors.mean())
        is_beyond_chance = abs(bias) > 3 * errors.std() / np.sqrt(len(errors))
        if is_beyond_chance and abs(bias) > np.abs(errors).mean() / 2:
            is_share = results.targets.min() >= 0 and results.targets.any()
            size = percent(abs(bias) / results.targets.mean()) if is_share else amount(abs(bias), 3)
            doubts.append(
                f"Tested on the latest periods, this model's forecasts were on average {size} too "
                f"{'high' if bias > 0 else 'low'}. It may be off in that way again."
            )
    return doubts


def _for_display(
    predictor: Predictor, forecast: Forecast, frame: pl.DataFrame, by: str
) -> dict[str, Any]:
    """The total of all series, and then the first series, each with three lists of rows.

    `rows` has each period, `table` each unit that they are summed `by`, and `total` their sum.
    """
    keys = predictor.schema.series
    grid = forecast.grid
    n_shown = max(_MAX_ROWS_SHOWN // (len(grid.periods) + _n_history_periods(grid)), 1)

    def totals(names: list[str]) -> dict[str, list[_Row]]:
        summed = forecast.totals(names) if adds_up(predictor.schema) else None
        n_keys = sum(name in keys for name in names)
        return {} if summed is None else _rows_by_series(summed, n_keys, n_shown)

    rows = _rows_by_series(frame, len(keys), n_shown)
    n_series = int(grid.present.any(axis=1).sum())
    n_hidden = n_series - len(rows)
    sums = totals(keys)
    tables = totals([*keys, by]) if by and sums else {}
    series = [
        {"name": name, "rows": periods, "table": tables.get(name), "total": sums.get(name)}
        for name, periods in rows.items()
    ]
    overall = totals([str(predictor.schema.time)]) if n_series > 1 else {}
    if overall:
        table = totals([by])[""] if by else None
        name = f"All {n_series:,} together"
        series.insert(
            0, {"name": name, "rows": overall[""], "table": table, "total": totals([])[""]}
        )
    _add_histories(predictor, grid, series, has_total=bool(overall) or n_series == 1)
    return {"series": series, "n_hidden": n_hidden, "by": by if tables else ""}


def _rows_by_series(frame: pl.DataFrame, n_keys: int, n_series: int) -> dict[str, list[_Row]]:
    """The first series' rows, by name. The frame starts with the keys, and then any period."""
    keys = frame[:, :n_keys].to_dict()
    names = series_names(keys) if keys else pl.Series([""] * len(frame))
    has_period = frame.columns.index("prediction") > n_keys
    shown = frame.select(
        _period_names(frame.to_series(n_keys)) if has_period else pl.lit(""),
        "prediction",
        "low",
        "high",
        partial=pl.col("partial") if "partial" in frame.columns[n_keys:] else False,
        series=names,
    )
    first_names = names.unique(maintain_order=True).head(n_series)
    parts = shown.filter(names.is_in(first_names.implode())).partition_by("series")
    return {part["series"][0]: part.drop("series").rows() for part in parts}


def _period_names(periods: pl.Series) -> pl.Series:
    """Periods as text, without seconds that are zero."""
    return periods.cast(pl.String).str.replace(r":00(\.0+)?$", "").alias("period")


def _add_histories(
    predictor: Predictor, grid: ForecastGrid, series: list[dict[str, Any]], *, has_total: bool
) -> None:
    """Give each series whose forecast follows on from the history its latest periods and values.

    With `has_total`, the first is the total of all. An export holds no history.
    """
    outlook = predictor.card.outlook
    assert outlook is not None
    extras = predictor.model.extras if predictor.model else {}
    histories: dict[str, Array] = {}
    if f"{baselines.PREFIX}recent" in extras and grid.keys:
        names = key_names(predictor.schema, extras[f"{baselines.PREFIX}keys"])
        histories = dict(zip(names, extras[f"{baselines.PREFIX}recent"], strict=True))
    is_whole = len(grid.present) == len(outlook.live) and grid.present.all()
    if f"{baselines.PREFIX}total" in extras and has_total and is_whole:
        histories[series[0]["name"]] = extras[f"{baselines.PREFIX}total"]

    frequency = grid.frequency
    periods = outlook.last + np.arange(1 - _n_history_periods(grid), 1)
    is_open = frequency.is_open(periods)
    period_names = _period_names(frequency.column(periods)).to_list()
    (next_period,) = _period_names(frequency.column(frequency.following(outlook.last, 1)))
    for shown in series:
        if shown["name"] in histories and shown["rows"][0][0] == next_period:
            values = histories[shown["name"]][-len(periods) :].tolist()
            latest = slice(-len(values), None)
            history = zip(period_names[latest], values, strict=True)
            shown["history"] = list(compress(history, is_open[latest]))


def _n_history_periods(grid: ForecastGrid) -> int:
    return max(_HISTORY_HORIZONS * len(grid.periods), _MIN_HISTORY_PERIODS)
