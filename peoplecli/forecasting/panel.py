"""The panel: the rows of many series, placed on a grid of series by period."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from msgspec import structs

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Note
from peoplecli.forecasting.calendar import Cycle, Frequency
from peoplecli.forecasting.outlook import sum_by_group
from peoplecli.forecasting.spacing import is_crowded
from peoplecli.messages import amount, counted, listed, option, quoted
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN

# Numbered periods have no calendar, so these cycles are tried on a history this many cycles long.
_CANDIDATE_CYCLES = (4, 7, 12, 24, 52)
_MIN_CYCLES = 1.5
# The mean change over a cycle must be under this share of the mean change over half of one.
_MAX_CYCLE_CONTRAST = 0.95
# A series has ended if its last absence passes this many times its longest earlier one, plus one
# period for every so many in the history.
_ABSENCE_RATIO = 2
_PERIODS_PER_SPARE_ABSENCE = 50
# With more of its periods absent than this, a table probably leaves out its zeros.
_MAX_ABSENT_SHARE = 0.35
# A run of zeros gets a warning if it starts in this last share of the history, and chance would
# give it this rarely.
_RECENT_SHARE = 0.15
_MAX_RUN_CHANCE = 1e-4
# A total is within this share of the sum of the others, in this share of at least so many periods.
# It also changes between periods by this many times what it misses by.
_TOTAL_TOLERANCE = 0.005
_MIN_MATCHING_SHARE = 0.9
_MIN_TOTAL_PERIODS = 6
_MIN_CHANGE_TO_MISS = 5
# One that is named like a total may also count some that are not listed, and may be new.
_TOTAL_NAME = re.compile(r"(?i)\b(\w*tota+l\w?|sum(m[ae])?|alle?|overall|\w*gesamt)\b")
_NAMED_TOTAL_TOLERANCE = 0.1
# Regressions that look for subtotals have at most this many terms, and this many periods.
_MAX_REGRESSED_SERIES = 100
_MAX_REGRESSED_PERIODS = 400


@dataclass(frozen=True)
class Panel:
    """The rows that have a date and a weight, each with its place on the grid.

    Attributes:
        keys: `[series]`: the sorted keys, by `Schema.series_keys`.
        first: The grid's first period, by `Frequency.index`.
        used: Which rows of the table it holds. The arrays below describe those rows alone.
        series: Each row's position in `keys`.
        periods: Each row's period, counted from `first`.
        rates: Each row's target per unit of exposure.
        weights: Each row's weight times its exposure.
    """

    keys: Integers
    frequency: Frequency
    first: int
    used: Flags
    series: Integers
    periods: Integers
    rates: Floats
    weights: Floats

    @classmethod
    def of(cls, schema: Schema, examples: Examples) -> Self:
        frequency = schema.frequency
        assert frequency is not None
        row_keys, times, exposures = panel_columns(schema, examples.rows)
        weights = exposures if examples.weights is None else exposures * examples.weights
        used = np.isfinite(times) & (weights > 0)
        if not used.any():
            raise DataError(f"No training row has both a weight and a {quoted(str(schema.time))}.")
        keys, series = np.unique(row_keys[used], return_inverse=True)
        index = frequency.index(times[used])
        first = int(index.min())
        rates = examples.targets[used] / exposures[used]
        panel = cls(keys, frequency, first, used, series, index - first, rates, weights[used])
        if frequency.is_date:
            return panel
        return replace(panel, frequency=structs.replace(frequency, cycles=panel._detect_cycles()))

    @property
    def n_periods(self) -> int:
        return int(self.periods.max()) + 1

    @property
    def last(self) -> int:
        """The grid's last period, by `Frequency.index`."""
        return self.first + self.n_periods - 1

    @property
    def season_length(self) -> int:
        """The number of open periods in the shortest cycle, or 1 if there is no cycle."""
        frequency = self.frequency
        length = frequency.periods_in(frequency.cycles[0]) if frequency.cycles else 1
        following = frequency.following(self.last, length)
        return int((following < following[0] + length).sum())

    def grid(self, values: Floats) -> tuple[Floats, Floats]:
        """`[series, periods]`: the weighted mean of the rows' `values`, or 0, and their weight."""
        n_series = len(self.keys)
        n_cells = n_series * self.n_periods
        cells = self.series * self.n_periods + self.periods
        sums = np.bincount(cells, values * self.weights, n_cells).astype(np.float64, copy=False)
        weights = np.bincount(cells, self.weights, n_cells).astype(np.float64, copy=False)
        means = np.divide(sums, weights, out=sums, where=weights > 0)
        return means.reshape(n_series, -1), weights.reshape(n_series, -1)

    def present(self) -> Flags:
        """`[series, periods]`: which cells have a row."""
        _, weights = self.grid(self.rates)
        return weights > 0

    def series_means(self, values: Floats) -> Floats:
        """`[series]`: the unweighted mean of the rows' `values`."""
        return np.bincount(self.series, values) / np.bincount(self.series)

    def to_table_rows(self, values: Floats, fill: float = 0.0) -> Floats:
        """The `values` of its rows as one for each row of the table, with `fill` for the rest."""
        all_values = np.full(len(self.used), fill)
        all_values[self.used] = values
        return all_values

    def live(self) -> Flags:
        """Which series have not ended: their last absence is no longer than earlier ones allow."""
        present = self.present()
        present = present[:, present.any(axis=0)]
        absences = _periods_since(present)
        periods = np.arange(present.shape[1])
        last_seen = periods[-1] - absences[:, -1:]
        longest_earlier = np.where(periods <= last_seen, absences, 0).max(axis=1)
        spare = max(len(periods) // _PERIODS_PER_SPARE_ABSENCE, 1)
        is_live: Flags = absences[:, -1] <= _ABSENCE_RATIO * longest_earlier + spare
        return is_live

    def has_repeats(self) -> bool:
        """Whether the rows are not one to a period, so that a prediction is only one row's."""
        return is_crowded(self.series, self.periods)

    def total_series(self, schema: Schema) -> list[int]:
        """The keys of the series that are sums of others."""
        means, weights = self.grid(self.rates)
        if schema.exposure:
            means *= weights
        means[weights == 0] = np.nan
        return total_keys(schema, self.keys, means)

    def without(self, cells: Flags) -> Self:
        """The panel less its rows in these `[series, periods]` cells. Each series must keep one."""
        kept = ~cells[self.series, self.periods]
        used = self.used.copy()
        used[self.used] = kept
        return replace(
            self,
            used=used,
            series=self.series[kept],
            periods=self.periods[kept],
            rates=self.rates[kept],
            weights=self.weights[kept],
        )

    def _detect_cycles(self) -> tuple[Cycle, ...]:
        """Numbered periods have a season if they are more alike a cycle apart than half of one."""
        means, weights = self.grid(self.rates)
        sizes = np.abs(means).max(axis=1, keepdims=True)
        values = np.where(weights > 0, means / np.where(sizes > 0, sizes, 1), np.nan)

        def mean_change(lag: int) -> float:
            changes = np.abs(values[:, lag:] - values[:, :-lag])
            return float(np.nansum(changes) / max(np.isfinite(changes).sum(), 1))

        contrasts = {}
        for length in _CANDIDATE_CYCLES:
            if _MIN_CYCLES * length > self.n_periods:
                break
            half_cycle_change = mean_change(length // 2)
            if half_cycle_change:
                contrasts[length] = mean_change(length) / half_cycle_change
        best = min(contrasts, key=contrasts.__getitem__, default=None)
        return (Cycle(best),) if best and contrasts[best] < _MAX_CYCLE_CONTRAST else ()


def _periods_since(marks: Flags) -> Integers:
    """`[series, periods]`: the distance from the latest marked period, or 0 before the first."""
    periods = np.arange(marks.shape[1])
    latest = np.maximum.accumulate(np.where(marks, periods, -1), axis=1)
    return np.where(latest >= 0, periods - latest, 0)


# Series that are sums of others.


def total_keys(schema: Schema, keys: Integers, values: Floats) -> list[int]:
    """The keys of the series that `find_totals` finds."""
    is_named = np.array([bool(_TOTAL_NAME.search(name)) for name in key_names(schema, keys)])
    is_total = find_totals(values, list(key_codes(schema, keys).values()), is_named)
    return list(map(int, keys[is_total]))


def find_totals(values: Floats, codes: list[Integers], is_named: Flags) -> Flags:
    """Which series are the sum of others: of those that share all their keys but one, or of any.

    `values` is `[series, periods]`, with NaN for unknown. `codes` has each key column's `[series]`,
    and `is_named` marks the series whose name suggests a total.
    """
    is_total = np.zeros(len(values), dtype=bool)
    for varied in (*range(len(codes)), None):
        shared = [] if varied is None else codes[:varied] + codes[varied + 1 :]
        groups = np.unique(np.array([is_total * 0, *shared]), axis=1, return_inverse=True)[
            1
        ].ravel()
        order = np.argsort(groups, kind="stable")
        order = order[~is_total[order]]
        twins = []
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(members) < 2:
                continue
            largest = members[_most_often_largest(values[members])]
            others = members[members != largest]
            is_lenient = is_named[largest] and len(others) > 1 and not is_named[others].any()
            if _is_sum(values[largest], values[others], is_lenient=is_lenient):
                if len(members) == 2:
                    twins += members.tolist()
                else:
                    is_total[largest] = True
        if varied is not None:
            # The total of one series equals it, and is told by the name that other totals have.
            is_total[twins] = np.isin(codes[varied][twins], codes[varied][is_total])
    # A region that is listed among the shops shows in their sums over all products.
    labellings = [*codes, np.arange(len(values))] if len(codes) > 1 else codes
    for labels in labellings:
        rest = np.flatnonzero(~is_total)
        groups = np.unique_inverse(labels[rest])[1]
        sums = sum_by_group(np.nan_to_num(values[rest]), groups)
        sums[sum_by_group(1.0 - np.isnan(values[rest]), groups) == 0] = np.nan
        is_total[rest] = _find_subtotals(sums)[groups]
    return is_total


def _most_often_largest(values: Floats) -> int:
    """The series that is the largest in the greatest share of its own periods."""
    sizes = np.abs(values)
    n_wins = (sizes == np.fmax.reduce(sizes)).sum(axis=1)
    return int(np.argmax(n_wins / (~np.isnan(sizes)).sum(axis=1).clip(1)))


def _find_subtotals(values: Floats) -> Flags:
    """Which series are the sum of some smaller ones, as a region is that is listed among shops.

    A regression proposes the parts of each, if there are more periods than series.
    """
    n_terms = min(_MAX_REGRESSED_SERIES, values.shape[1] - _MIN_TOTAL_PERIODS)
    if len(values) > n_terms:
        return _find_tiers(values, n_terms)
    is_total = np.zeros(len(values), dtype=bool)
    latest = np.nan_to_num(values[:, -_MAX_REGRESSED_PERIODS:])
    smaller: list[int] = []
    for series in np.argsort(np.abs(latest.sum(axis=1))).tolist():
        shares = np.linalg.lstsq(latest[smaller].T, latest[series])[0]
        parts = np.array(smaller, dtype=np.int64)[shares.round() == 1]
        is_total[series] = len(parts) > 1 and _is_sum(values[series], values[parts])
        if not is_total[series]:
            smaller.append(series)
    return is_total


def _find_tiers(values: Floats, n_terms: int) -> Flags:
    """Which series form tiers that each add up to the whole, as a country and its regions do.

    With k tiers above the shops, the sum of all series is k + 1 times that of the top tier.
    """
    latest = np.nan_to_num(values[:, -_MAX_REGRESSED_PERIODS:]).astype(np.float64)
    factors = _sparse_regression(latest, latest.sum(axis=0), n_terms).round()
    n_tiers = factors.max() - 1
    is_total: Flags = factors > 1
    is_tier = 0 < 2 * is_total.sum() < len(values) and _is_sum(
        n_tiers * np.nansum(values[is_total], axis=0), values[~is_total]
    )
    if is_tier and n_tiers > 1:
        lower_tiers = _find_tiers(values[~is_total], n_terms)
        is_tier = lower_tiers.any()
        is_total[~is_total] = lower_tiers
    return is_total & is_tier


def _sparse_regression(terms: Floats, target: Floats, n_terms: int) -> Floats:
    """`[terms]`: coefficients by forward selection, which stops at an exact fit or at `n_terms`."""
    remainders = terms - terms.mean(axis=1, keepdims=True)
    residual = target - target.mean()
    chosen: list[int] = []
    negligible = 1e-6 * target.std()
    while len(chosen) < n_terms and residual.std() > negligible:
        norms = np.linalg.norm(remainders, axis=1).clip(negligible)
        chosen.append(int(np.argmax(np.abs(remainders @ residual) / norms)))
        direction = remainders[chosen[-1]] / norms[chosen[-1]]
        residual = residual - (residual @ direction) * direction
        remainders -= np.outer(remainders @ direction, direction)
    coefficients = np.zeros(len(terms))
    coefficients[chosen] = np.linalg.lstsq(terms[chosen].T, target)[0]
    return coefficients


def _is_sum(total: Floats, parts: Floats, *, is_lenient: bool = False) -> bool:
    sums = np.nansum(parts, axis=0)
    is_compared = ~np.isnan(total) & ((total != 0) | (sums != 0))
    misses = np.abs(total - sums)[is_compared]
    if is_lenient and len(misses):
        is_near = misses <= _NAMED_TOTAL_TOLERANCE * np.abs(total[is_compared])
        return bool(is_near.mean() >= _MIN_MATCHING_SHARE)
    if len(misses) < _MIN_TOTAL_PERIODS:
        return False
    rounding = 0.0 if (total[is_compared] % 1).any() else 0.5
    matches = misses <= np.maximum(_TOTAL_TOLERANCE * np.abs(total[is_compared]), rounding)
    change = np.abs(np.diff(total[~np.isnan(total)])).mean()
    is_close = change > _MIN_CHANGE_TO_MISS * np.median(misses)
    return bool(matches.mean() >= _MIN_MATCHING_SHARE and is_close)


# The keys and names of series.


def panel_columns(schema: Schema, rows: Rows) -> tuple[Integers, Floats, Floats]:
    """Each row's series key, time and exposure, which is 1 where the schema has none."""
    times = schema.times(rows)
    assert times is not None
    exposures = schema.exposures(rows)
    if exposures is None:
        exposures = np.ones(len(rows))
    return schema.key_format.encode(rows), times, exposures


def key_codes(schema: Schema, keys: Integers) -> dict[str, Integers]:
    """The codes of each key column of these series."""
    codes = schema.key_format.decode(keys)
    if schema.known_codes:
        known = np.array(schema.known_series)
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        codes = list(
            np.where(known[places] == keys, np.array(schema.known_codes)[:, places], UNSEEN)
        )
    return dict(zip(schema.series, codes, strict=True))


def key_cells(schema: Schema, keys: Integers) -> dict[str, pl.Series]:
    """Each key column of these series, as training spelt it. A missing or unseen value is null."""
    codes = key_codes(schema, keys)
    return {name: schema.category(name).decode(codes[name]) for name in codes}


def series_names(keys: dict[str, pl.Series]) -> pl.Series:
    """The cells of one or more key columns, as in "north / widgets"."""
    names = pl.concat_str(pl.all().fill_null("(none)"), separator=" / ")
    return pl.DataFrame(keys).select(names).to_series()


def key_names(schema: Schema, keys: Integers) -> list[str]:
    """The `series_names` of these keys. One series alone has its target's name."""
    return (
        series_names(key_cells(schema, keys)).to_list() if schema.series else [schema.target.name]
    )


# Messages.


def calendar_note(schema: Schema, examples: Examples) -> Note:
    """States how many series were found, their step in time, and any that are totals."""
    panel = Panel.of(schema, examples)
    series = counted(len(panel.keys), "series", "series")
    text = f"Forecasting {series}, with one step every {panel.frequency.name}."
    totals = np.array(panel.total_series(schema))
    if len(totals):
        names = listed(key_names(schema, totals))
        text += f" Totals will leave out {names}, as the sum of other series."
    return Note(text)


def absence_notes(schema: Schema, panel: Panel) -> list[Note]:
    """A warning for the series whose many absent periods count as unknown, but may mean 0."""
    present = panel.present()
    is_open = panel.frequency.is_open(panel.first + np.arange(panel.n_periods))
    since_first_row = np.maximum.accumulate(present, axis=1)
    until_last_row = np.maximum.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    expected = since_first_row & until_last_row & (is_open | present)
    absent_shares = 1 - present.sum(axis=1) / expected.sum(axis=1)
    is_positive = np.bincount(panel.series, panel.rates <= 0) == 0
    is_doubtful = (absent_shares > _MAX_ABSENT_SHARE) & is_positive & panel.live()
    if panel.frequency.combining or not is_doubtful.any():
        return []
    names = listed(key_names(schema, panel.keys[is_doubtful]))
    note = Note(
        f"{absent_shares[is_doubtful].mean():.0%} of the periods of {names} have no row, and "
        f"{quoted(schema.target.name)} is never 0. An absent period counts as unknown, so "
        "forecasts are of the periods with a row.",
        warning=True,
        hint=f"If no row means 0, give {option('every', metavar='PERIOD')} to add a row for each.",
    )
    return [note]


def zero_run_notes(schema: Schema, panel: Panel) -> list[Note]:
    """A warning of recent runs of zeros, unlike any before, that may be rows not yet delivered."""
    frequency = panel.frequency
    if not (frequency.combining or frequency.fills_gaps):
        return []
    means, weights = panel.grid(panel.rates)
    is_zero = (means == 0) & (weights > 0)
    runs = _periods_since(means != 0) * is_zero
    is_recent = np.arange(panel.n_periods) - runs >= (1 - _RECENT_SHARE) * panel.n_periods - 1
    lengths = (runs * is_recent).max(axis=1)
    longest_earlier = (runs * ~is_recent).max(axis=1)
    n_earlier = ((weights > 0) & ~is_recent).sum(axis=1)
    zero_shares = ((is_zero & ~is_recent).sum(axis=1) + 1) / (n_earlier + 1)
    is_odd = (lengths > _ABSENCE_RATIO * longest_earlier) & (zero_shares**lengths < _MAX_RUN_CHANCE)
    odd = np.flatnonzero(is_odd)
    if not len(odd):
        return []
    odd = odd[np.argsort(-means[odd].sum(axis=1), kind="stable")]
    names = key_names(schema, panel.keys[odd])
    length = int(lengths[odd[0]])
    start = panel.first + (runs * is_recent)[odd[0]].argmax() + 1 - length
    others = f", and {listed(names[1:])} stopped too" if len(names) > 1 else ""
    note = Note(
        f"{quoted(names[0])} had nothing in the {frequency.describe(length)} from "
        f"{frequency.column(np.array([start]))[0]}{others}. That counts as 0, and lowers the "
        "forecast.",
        warning=True,
        hint="If rows are missing, add them. A period whose row has an empty target is unknown.",
    )
    return [note]


def last_outlier_notes(schema: Schema, panel: Panel, outliers: Flags) -> list[Note]:
    """A warning if any of the `[series, periods]` outliers lie in the last period."""
    series = np.flatnonzero(outliers[:, -1])
    if not len(series):
        return []
    means, _ = panel.grid(panel.rates)
    value = amount(means[series[0], -1])
    name = quoted(key_names(schema, panel.keys[series[:1]])[0])
    period = panel.frequency.column(np.array([panel.last]))[0]
    others = f", as is that of {counted(len(series) - 1, 'other')}" if len(series) > 1 else ""
    note = Note(
        f"The last value of {name}, {value} for {period}, is far from "
        f"its usual course{others}, so the forecast does not follow it.",
        warning=True,
        hint="If that period is unfinished, leave it out. If the change lasts, retrain later.",
    )
    return [note]
