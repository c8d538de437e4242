"""A forecast: the rows of each live series for the periods after its history, and their answers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import real_number, whole_number
from peoplecli.errors import ModelError, UsageError
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting.calendar import Frequency
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import key_cells
from peoplecli.forecasting.plans import future_rows
from peoplecli.forecasting.totals import ForecastTotals
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted, option, quoted
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source

DEFAULT_COVERAGE = 0.9
_MAX_ROWS = 50_000_000
_END_OF_9999 = 253_402_300_800  # In seconds since 1970.


def make_forecast(
    predictor: Predictor,
    *,
    ahead: int | None = None,
    data: Source | None = None,
    coverage: float = DEFAULT_COVERAGE,
    total_by: Sequence[str] = (),
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> pl.DataFrame:
    """The frame that `peoplecli.forecast` returns. `data` is the plan."""
    card = predictor.card
    schema = card.schema
    outlook, frequency = _require_outlook(predictor)
    cutoffs = card.cutoffs(real_number(option("coverage"), coverage))
    periods = _periods_ahead(outlook, frequency, outlook.ahead if ahead is None else ahead)
    keys = np.array(outlook.live, dtype=np.int64)
    totals = ForecastTotals(card, total_by, keys, periods) if total_by else None
    rows = future_rows(card, keys, periods, data, options or ReadOptions(), progress)
    if outlook.n_ended:
        ended = counted(outlook.n_ended, "series", "series")
        progress(Note(f"The forecast leaves out {ended} that ended before the history did."))
    outputs = predictor.outputs(rows)
    answers = schema.target.columns(outputs, cutoffs)
    if totals:
        labels, answers = totals.add_up(outputs, answers, coverage, progress)
    else:
        labels = key_cells(schema, keys.repeat(len(periods)))
        labels[str(schema.time)] = frequency.column(np.tile(periods, len(keys)))
    # A key column may have the name of an answer, such as "low".
    labels = {f"input_{name}" if name in answers else name: labels[name] for name in labels}
    return pl.DataFrame(labels | answers)


def _require_outlook(predictor: Predictor) -> tuple[Outlook, Frequency]:
    """The outlook and frequency of a model of series. Any other model is refused."""
    outlook = predictor.card.outlook
    frequency = predictor.schema.frequency
    if outlook and frequency:
        return outlook, frequency
    name = quoted(predictor.name)
    if predictor.schema.is_series:
        raise ModelError(
            f"{name} was saved by an earlier version, which did not record its calendar.",
            hint="Retrain it, or score a table of its series and dates.",
        )
    raise ModelError(
        f"{name} is not a model of series, so it has no rows of its own to forecast.",
        hint=f"Train a numeric target with {option('split_time', metavar='COLUMN')}, on one row "
        f"for each period, or with {option('series', metavar='COLUMN')} too.",
    )


def _periods_ahead(outlook: Outlook, frequency: Frequency, ahead: int) -> Integers:
    ahead = whole_number(option("ahead"), ahead, least=1)
    n_rows = ahead * len(outlook.live)
    if n_rows > _MAX_ROWS:
        raise UsageError(
            f"{option('ahead', ahead)} makes {n_rows:,} rows, past the limit of {_MAX_ROWS:,}.",
            hint="Ask for fewer periods.",
        )
    periods = frequency.following(outlook.last, ahead)
    if frequency.is_date and frequency.times(periods[-1:])[0] >= _END_OF_9999:
        raise UsageError(f"{option('ahead', ahead)} runs past the year 9999.", hint="Ask for less.")
    return periods
