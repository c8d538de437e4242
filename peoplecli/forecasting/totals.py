"""Totals of a forecast. Errors partly cancel in a sum, so a total has a range of its own."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.calendar import MONTH, WEEK, YEAR
from peoplecli.forecasting.outlook import summed_by, summed_variance
from peoplecli.forecasting.panel import key_cells
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import listed, option, quoted, suggestion
from peoplecli.tables.names import normalize
from peoplecli.tasks import Regression

Columns = dict[str, pl.Series]
# Each part of the calendar: its length, and how it is written. A week is ISO 8601's.
_CALENDAR = {
    "week": (WEEK, "%G-W%V"),
    "month": (MONTH, "%Y-%m"),
    "quarter": (3 * MONTH, "%Y-Q%q"),
    "year": (YEAR, "%Y"),
}
# The largest ratio of deviation to mean at which the gamma's approximation holds.
_MOST_VARIATION = 1.8


class Totals:
    """Sums a forecast of these series and periods within each combination of some keys."""

    def __init__(
        self, predictor: Predictor, names: Sequence[str], keys: Integers, periods: Integers
    ) -> None:
        schema, outlook = predictor.schema, predictor.card.outlook
        assert outlook is not None
        assert schema.frequency is not None
        assert isinstance(schema.target, Regression)
        if predictor.statistic:
            raise UsageError(
                f"{option('total_by')} adds up means, and this model predicts the "
                f"{predictor.statistic}, which does not add up.",
                hint=f"Train one without {option('quantile')} or {option('loss', choice='mae')}.",
            )
        self._schema, self._target = schema, schema.target
        self._frequency, self._correlations = schema.frequency, outlook.correlations
        self._names = list(dict.fromkeys(map(self._known, names)))
        cells = key_cells(schema, keys)
        self._of_series = {name: cells[name] for name in self._names if name in cells}
        # With the period to each side of the forecast, which show what it covers only in part.
        around = np.array([outlook.last, *periods, *self._frequency.following(periods[-1], 1)])
        labels = {name: self._label(name, around) for name in self._names if name not in cells}
        self._of_periods = {name: column[1:-1] for name, column in labels.items()}
        self._series_groups = _groups(self._of_series, len(keys))
        groups = _groups(labels, len(around))
        self._is_cut: Flags = np.isin(groups[1:-1], groups[[0, -1]]) & bool(labels)
        self._period_groups = groups[1:-1] - groups[1]

    def of(
        self, outputs: Floats, answers: Columns, coverage: float, progress: Progress
    ) -> tuple[Columns, Columns]:
        """The totals' keys and their answers, from the outputs and answers for the rows."""
        series_groups, period_groups = self._series_groups, self._period_groups
        predictions, spreads = outputs.T.reshape(2, len(series_groups), -1)
        sums = summed_by(summed_by(predictions.T, period_groups).T, series_groups).ravel()
        low, high = range_of_totals(self._target, sums, self._deviations(spreads).ravel(), coverage)

        series, periods = (
            np.unique(g, return_index=True)[1] for g in (series_groups, period_groups)
        )
        series, periods = series.repeat(len(periods)), np.tile(periods, len(series))
        sizes = np.outer(np.bincount(series_groups), np.bincount(period_groups)).ravel()
        rows = series * len(period_groups) + periods
        totals = {"prediction": pl.Series(sums)}
        for name, ends in {"low": low, "high": high}.items():  # A total of one row is that row.
            totals[name] = pl.Series(np.where(sizes == 1, answers[name].to_numpy()[rows], ends))
        labels = {name: column[series] for name, column in self._of_series.items()}
        labels |= {name: column[periods] for name, column in self._of_periods.items()}
        if self._is_cut.any():
            totals["partial"] = pl.Series(self._is_cut[periods])
            cut = pl.DataFrame(self._of_periods).filter(self._is_cut).unique(maintain_order=True)
            names = listed(" ".join(map(str, row)) for row in cut.rows())
            text = f'The forecast covers only a part of {names}, as the column "partial" shows.'
            progress(Note(text, warning=True))
        return {name: labels[name] for name in self._names}, totals

    def _known(self, name: str) -> str:
        """A key as the model spells it. A column hides a part of the calendar with its name."""
        columns = [*self._schema.series, str(self._schema.time)]
        calendar = [
            part
            for part, (length, _) in _CALENDAR.items()
            if self._frequency.is_date and self._frequency.step <= length
        ]
        known = {normalize(each): each for each in [*calendar, *columns]}
        if normalize(name) not in known:
            raise UsageError(
                f"{option('total_by')} cannot be {quoted(name)} for this model, which forecasts "
                f"by the {self._frequency.name}.",
                hint=suggestion(name, dict.fromkeys([*columns, *calendar])),
            )
        return known[normalize(name)]

    def _label(self, name: str, periods: Integers) -> pl.Series:
        times = self._frequency.column(periods)
        if name == self._schema.time:
            return times
        return times.dt.year() if name == "year" else times.dt.strftime(_CALENDAR[name][1])

    def _deviations(self, spreads: Floats) -> Floats:
        """The totals' standard deviations: summed over each series' periods, then over series."""
        found = self._correlations
        log_lengths = np.log(np.bincount(self._period_groups))

        def at_lengths(correlations: list[float]) -> Floats:
            return np.interp(log_lengths, np.log(found.lengths), correlations)

        def summed(deviations: Floats, groups: Integers, correlations: Floats) -> Floats:
            sums = (summed_by(each, groups) for each in (deviations, np.square(deviations)))
            return np.sqrt(summed_variance(next(sums), next(sums), correlations))

        over_time = at_lengths(found.over_time)[:, None]
        by_series = summed(found.deviation * spreads.T, self._period_groups, over_time).T
        shared = [1 + self._schema.series.index(name) for name in self._of_series]
        over_series = np.max([at_lengths(found.over_series[at]) for at in shared or [0]], axis=0)
        return summed(by_series, self._series_groups, over_series)


def range_of_totals(
    target: Regression, sums: Floats, deviations: Floats, coverage: float
) -> Floats:
    """`[2, N]` normal quantiles or, for a target never below 0, a gamma's (Wilson-Hilferty)."""
    scores = NormalDist().inv_cdf((1 + coverage) / 2) * np.array([[-1], [1]])
    ends: Floats = sums + scores * deviations
    if target.low == 0:
        means = np.maximum(sums, deviations / _MOST_VARIATION).clip(np.finfo(float).tiny)
        thirds = deviations / means / 3
        ends = means * (1 - np.square(thirds) + scores * thirds).clip(0) ** 3
    return ends.round() + 0.0 if target.ranges and target.ranges.whole else ends


def _groups(columns: Columns, n_rows: int) -> Integers:
    """A number for each combination of the columns' values, in the order in which they come."""
    if not columns:
        return np.zeros(n_rows, dtype=np.int64)
    hashes = pl.DataFrame(columns).hash_rows().to_numpy()
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups]
