"""Totals of a forecast. Errors partly cancel in a sum, so a total has a range of its own."""

import re
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.errors import UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.calendar import PERIODS, Frequency
from peoplecli.forecasting.outlook import Correlations, sum_by_group, variance_of_sum
from peoplecli.forecasting.panel import series_names
from peoplecli.forecasting.plans import Columns, ForecastGrid
from peoplecli.messages import listed, option, quoted, suggestion
from peoplecli.schema.schema import Schema
from peoplecli.tables.cells import normalize
from peoplecli.tables.equal_rows import row_codes
from peoplecli.tasks import Regression

# A week is ISO 8601's.
_UNIT_FORMATS = {"week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q"}
# The largest ratio of deviation to mean at which the approximation of a gamma's quantiles holds.
_MAX_VARIATION = 1.8
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[%°]")
# Words in a target's name or unit that mark a level, such as a price, and those that overrule them.
_LEVEL_WORD = re.compile(
    r"(average|avg|balance|headcount|humidity|index|inventory|level|mean|median|occupancy|pct"
    r"|percent|percentage|population|pressure|price|rate|rating|ratio|score|speed|stock|temp"
    r"|temperature|%|°)s?"
)
_AMOUNT_WORD = re.compile(r"count|sales|sold|sum|total|units")


def is_level(schema: Schema) -> bool:
    """Whether a sum of the target's values means nothing, as for prices or temperatures."""
    if schema.frequency and schema.frequency.combining:
        return schema.frequency.combining.combine == "mean"
    target = schema.target.as_regression()
    unit = target.unit.name if target.unit else ""
    words = [word.lower() for word in _WORD.findall(f"{target.name} {unit}")]
    if schema.exposure or any(map(_AMOUNT_WORD.fullmatch, words)):
        return False
    return any(map(_LEVEL_WORD.fullmatch, words))


def adds_up(schema: Schema) -> bool:
    """Whether to show totals that nobody asked for. Those of quantiles or levels mean nothing."""
    return not (schema.target.statistic or is_level(schema))


class ForecastTotals:
    """Sums a forecast's grid, as `--total-by` asks.

    Key columns among the `names` group the series, and the rest group the periods. There is a
    total for each group of series in each group of periods, if the forecast has a row there.
    The series that are `left_out` count for nothing.
    """

    def __init__(
        self, grid: ForecastGrid, names: Sequence[str], correlations: Correlations, left_out: Flags
    ) -> None:
        schema = grid.schema
        frequency = grid.frequency
        self._schema = schema
        self._correlations = correlations
        self.names = list(dict.fromkeys(_resolve(schema, frequency, name) for name in names))
        self._present = grid.present
        self._is_counted = ~left_out[:, None]

        self._series_labels = {name: grid.keys[name] for name in self.names if name in grid.keys}
        self._series_groups = _number_groups(self._series_labels, len(left_out))

        periods = grid.periods
        earlier = periods[0] - 1 - np.arange(len(frequency.closed) + 1)
        before = earlier[frequency.is_open(earlier)][:1]
        padded = np.concatenate([before, periods, frequency.following(periods[-1], 1)])
        times = frequency.column(padded)
        labels = {
            name: times if name == schema.time else _calendar_labels(times, name)
            for name in self.names
            if name not in grid.keys
        }
        groups = _number_groups(labels, len(padded))
        self._period_labels = {name: column[1:-1] for name, column in labels.items()}
        self._period_groups = groups[1:-1] - groups[1]

        # A total is partial if it lacks a row, or also holds a period just outside the forecast.
        is_cut = np.isin(groups[1:-1], groups[[0, -1]]) & bool(labels)
        self._n_rows = self._sum(grid.present)
        self._is_partial = self._sum(grid.lacking | is_cut)[self._n_rows > 0] > 0

    def __len__(self) -> int:
        return len(self._is_partial)

    def add_up(
        self, outputs: Floats, answers: Columns, coverage: float, progress: Progress
    ) -> tuple[Columns, Columns]:
        """The totals' labels and answers, from the rows' `[N, 2]` outputs and their answers."""
        exists = self._n_rows > 0
        sums = self._sum(self._on_grid(outputs[:, 0]))[exists]
        deviations = self._deviations(self._on_grid(outputs[:, 1]) * self._is_counted)[exists]
        ends = _range_of_totals(self._schema.target.as_regression(), sums, deviations, coverage)
        totals = {"prediction": pl.Series(sums)}
        for name, end in zip(("low", "high"), ends, strict=True):
            # A total of one row keeps that row's range.
            row_ends = self._sum(self._on_grid(answers[name].to_numpy()))[exists]
            totals[name] = pl.Series(np.where(self._n_rows[exists] == 1, row_ends, end))

        # Each total takes its labels from its first series and its first period.
        _, first_series = np.unique(self._series_groups, return_index=True)
        _, first_periods = np.unique(self._period_groups, return_index=True)
        series_groups, period_groups = np.nonzero(exists)
        series = first_series[series_groups]
        periods = first_periods[period_groups]
        labels = {name: column[series] for name, column in self._series_labels.items()}
        labels |= {name: column[periods] for name, column in self._period_labels.items()}
        labels = {name: labels[name] for name in self.names}
        if self._is_partial.any():
            totals["partial"] = pl.Series(self._is_partial)
            progress(self._partial_note(labels))
        return labels, totals

    def _on_grid(self, values: Floats) -> Floats:
        """The rows' values as `[series, periods]`, with 0 where there is no row."""
        cells = np.zeros(self._present.shape)
        cells[self._present] = values
        return cells

    def _sum(self, cells: Array) -> Floats:
        """The `[series groups, period groups]` sums of `[series, periods]` cells."""
        counted = np.multiply(cells, self._is_counted, dtype=np.float64)
        return sum_by_group(sum_by_group(counted.T, self._period_groups).T, self._series_groups)

    def _partial_note(self, labels: Columns) -> Note:
        names = "the total"
        if labels:
            partial = {name: cells.filter(self._is_partial) for name, cells in labels.items()}
            names = listed(series_names(partial))
        text = f'The forecast covers only a part of {names}, as the column "partial" shows.'
        return Note(text, warning=True)

    def _deviations(self, spreads: Floats) -> Floats:
        """The totals' `[series groups, period groups]` standard deviations."""
        correlations = self._correlations
        log_lengths = np.log(np.bincount(self._period_groups))

        def by_period_group(by_length: list[float]) -> Floats:
            return np.interp(log_lengths, np.log(correlations.lengths), by_length)

        over_time = by_period_group(correlations.over_time)[:, None]
        row_deviations = correlations.deviation * spreads.T
        by_series = _deviations_of_sums(row_deviations, self._period_groups, over_time).T
        # The series of a total share a value of each key column that they are grouped by.
        shared = [1 + self._schema.series.index(name) for name in self._series_labels] or [0]
        over_series = [by_period_group(correlations.over_series[row]) for row in shared]
        return _deviations_of_sums(by_series, self._series_groups, np.max(over_series, axis=0))


def _resolve(schema: Schema, frequency: Frequency, name: str) -> str:
    """The column or calendar unit that a name means. A column hides a unit of the same name."""
    columns = [*schema.series, str(schema.time)]
    units = [unit for unit, step in PERIODS.items() if frequency.is_date and frequency.step <= step]
    spellings = {normalize(choice): choice for choice in [*units, *columns]}
    if normalize(name) not in spellings:
        raise UsageError(
            f"{option('total_by')} cannot be {quoted(name)} for this model, which forecasts "
            f"by the {frequency.name}.",
            hint=suggestion(name, dict.fromkeys([*columns, *units])),
        )
    return spellings[normalize(name)]


def _calendar_labels(times: pl.Series, unit: str) -> pl.Series:
    if unit == "hour":
        return times.dt.truncate("1h")
    if unit == "day":
        return times.dt.date()
    if unit == "year":
        return times.dt.year()
    return times.dt.strftime(_UNIT_FORMATS[unit])


def _number_groups(columns: Columns, n_rows: int) -> Integers:
    """A number for each combination of the columns' values, in order of first appearance."""
    if not columns:
        return np.zeros(n_rows, dtype=np.int64)
    codes = row_codes(columns.values())
    _, first_rows = np.unique(codes, return_index=True)
    groups: Integers = np.argsort(np.argsort(first_rows))[codes]
    return groups


def _deviations_of_sums(deviations: Floats, groups: Integers, correlations: Floats) -> Floats:
    """The standard deviation of each group's sum along the first axis."""
    deviation_sums = sum_by_group(deviations, groups)
    variance_sums = sum_by_group(np.square(deviations), groups)
    return np.sqrt(variance_of_sum(deviation_sums, variance_sums, correlations))


def _range_of_totals(
    target: Regression, sums: Floats, deviations: Floats, coverage: float
) -> Floats:
    """`[2, N]` normal quantiles or, for a target never below 0, a gamma's (Wilson-Hilferty)."""
    scores = NormalDist().inv_cdf((1 + coverage) / 2) * np.array([[-1], [1]])
    if target.low == 0:
        means = np.maximum(sums, deviations / _MAX_VARIATION).clip(np.finfo(float).tiny)
        cube_root_deviations = deviations / means / 3
        cube_roots = 1 - np.square(cube_root_deviations) + scores * cube_root_deviations
        ends = means * cube_roots.clip(0) ** 3
    else:
        ends = sums + scores * deviations
    if target.ranges and target.ranges.whole:
        ends = ends.round() + 0.0  # Adding 0 turns -0 into 0.
    return np.asarray(ends)
