"""The effects of holidays and the other columns, so that a promotion does not pass for a level.

A regression by series cleans the history of them, and the layer keeps its coefficients. The network
puts back the curves, with whatever the regression missed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from msgspec import structs

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.forecasting.calendar import DAY
from peoplecli.forecasting.effects import (
    MAX_LOG_EVENT_EFFECT,
    MAX_LOG_SLOPE_EFFECT,
    N_FLAG_CODES,
    Slopes,
    flag_codes,
)
from peoplecli.forecasting.fallbacks import Fallbacks
from peoplecli.forecasting.history import MIN_FORECAST, History, divide
from peoplecli.forecasting.holidays import HolidayCalendar
from peoplecli.forecasting.layer import ForecastTables, has_other_columns, other_columns
from peoplecli.forecasting.panel import Panel
from peoplecli.forecasting.pooling import PooledRegression, Term
from peoplecli.forecasting.seasons import Seasons
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, UNSEEN

# Each round fits the level and season, and then sweeps over the terms.
_N_ROUNDS = 5
_SWEEPS_PER_ROUND = 2
# A slope acts between these quantiles of its column.
_SLOPE_QUANTILES = (0.001, 0.999)
# A category has terms for its commonest levels, and a number has terms for a curve.
_MAX_LEVELS = 50
_MAX_CURVE_TERMS = 7
_ROWS_PER_CURVE_TERM = 50
# The level is a moving average over one of this many parts of the history, within these widths.
# They count periods, or days where those are longer.
_LEVEL_WINDOWS = 8
_MIN_LEVEL_WIDTH = 5
_MAX_LEVEL_WIDTH = 30
_MAX_YEAR_SLOTS = 60
# The level's movement counts only as far as its square passes this many times its noise. That
# square is at least this share of the level's, so a level that is well measured is left alone.
_LEVEL_CHANCE_FACTOR = 1.5
_MIN_MOVEMENT = 0.1
# Under an event, a row's weight in the level is exp(-this * |log effect|).
_EVENT_DISCOUNT = 3
# A smaller effect may be one chance sale, which the level must keep, so its discount fades.
_SMALL_LOG_EFFECT = 0.5
_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Covariates:
    """The regression's factors for each row of a panel.

    Attributes:
        effects: The effect of holidays and all the other columns.
        stored_effects: The part of that which the layer gives.
        base: The level times the season, without those effects.
        history: The history without them.
        coefficients: `[series, terms]` of the slopes, of the events and of the holidays.
    """

    effects: Floats
    stored_effects: Floats
    base: Floats
    history: History
    slopes: "_SlopeTerms"
    events: "_EventTerms"
    calendar: HolidayCalendar
    coefficients: list[Floats]

    @classmethod
    def fit(
        cls,
        schema: Schema,
        rows: Rows,
        panel: Panel,
        values: Floats,
        calendar: HolidayCalendar,
        n_rounds: int = _N_ROUNDS,
    ) -> Self:
        """Regresses the panel's scaled `values` on the calendar and the table's `rows`."""
        numbers = rows.numbers[:, panel.used]
        continuous, flags = _split_numbers(schema, numbers)
        slopes = _SlopeTerms.of(schema, numbers, continuous, panel.series)
        events = _EventTerms.of(schema, numbers, flags, rows.codes[:, panel.used])
        patterns = calendar.patterns_of(panel)
        holidays = [Term.of(column[patterns]) for column in calendar.patterns.T]
        curves = []
        for place, slope in zip(continuous, slopes.terms, strict=True):
            curves += _curve_terms(numbers[place], slope)
        groups = [slopes.terms, events.terms, holidays, curves + events.ordered_terms]
        ends = np.cumsum([len(group) for group in groups])
        parts = [slice(end - len(group), end) for group, end in zip(groups, ends, strict=True)]
        limits = [MAX_LOG_SLOPE_EFFECT, *[MAX_LOG_EVENT_EFFECT] * 3]

        regression = PooledRegression([term for group in groups for term in group], panel, values)
        log_effects = np.zeros((len(groups), len(values)))
        effects = np.ones(len(values))
        # Until its effect is known, any event may be a large one.
        usual = _discounted(panel, _is_in_rare_term(events.terms + holidays[:1], len(values)))
        for _ in range(n_rounds if ends[-1] else 0):
            expected = _base_values(usual, values, effects) * effects
            for _ in range(_SWEEPS_PER_ROUND):
                regression.sweep(expected)
            for sums, part, limit in zip(log_effects, parts, limits, strict=True):
                sums[:] = regression.log_effects(part).clip(-limit, limit)
            effects = np.exp(log_effects.sum(axis=0))
            usual = _discounted(panel, log_effects[1] + log_effects[2])

        base: Floats = np.ones(len(values))
        if has_other_columns(schema):
            base = _base_values(panel, values, effects)
        return cls(
            effects=effects,
            stored_effects=np.exp(log_effects[:3].sum(axis=0)),
            base=base,
            history=_history_without_effects(_discounted(panel, log_effects[2]), values, effects),
            slopes=slopes,
            events=events,
            calendar=calendar,
            coefficients=[regression.coefficients[:, part] for part in parts[:3]],
        )

    def store(self, tables: ForecastTables, fallbacks: Fallbacks) -> None:
        """Fills the tables' modules of effects."""
        slopes, events, holidays = map(fallbacks.with_means, self.coefficients)
        centres = fallbacks.with_means(self.slopes.centres)
        tables.slopes.fill(self.slopes.buffers)
        tables.slopes.fill({"centres": centres.T, "slopes": (slopes * self.slopes.units).T})
        tables.events.fill(self.events.buffers)
        tables.events.fill({"log_effects": np.pad(events, ((0, 0), (1, 0))).astype(np.float32)})
        if holidays.size:
            buffers = {
                "first": np.array(self.calendar.first - 1),
                "calendar": np.pad(self.calendar.periods, 1).astype(np.int32),
                "patterns": self.calendar.patterns,
                "log_effects": holidays.astype(np.float32),
            }
            tables.holidays.fill(buffers)


class _SlopeTerms(NamedTuple):
    """A term for each number: its departure from its `[series, columns]` centre, times a unit."""

    terms: list[Term]
    centres: Floats
    units: Floats
    buffers: dict[str, Array]

    @classmethod
    def of(
        cls, schema: Schema, numbers: Floats, places: list[int], series: Integers
    ) -> "_SlopeTerms":
        bounds = [np.nanquantile(numbers[at], _SLOPE_QUANTILES, method="nearest") for at in places]
        low, high = np.reshape(bounds, (-1, 2)).T[:, :, None]
        buffers = {"columns": np.array(places, dtype=np.int64), "low": low, "high": high}
        values = Slopes().fill(buffers).transform(torch.from_numpy(numbers)).numpy()
        centres = np.zeros((series.max() + 1, len(places)))
        for position, column in enumerate(values):
            sums = np.bincount(series, np.nan_to_num(column))
            counts = np.bincount(series, ~np.isnan(column))
            centres[:, position] = divide(sums, counts, np.nanmean(column))
        departures = np.nan_to_num(values - centres[series].T)
        units = divide(np.ones(len(places)), departures.std(axis=1))
        terms = [
            Term.of(column * unit, schema.direction(schema.numbers[place].name))
            for column, unit, place in zip(departures, units, places, strict=True)
        ]
        return cls(terms, centres, units, buffers)


class _EventTerms(NamedTuple):
    """A term for each common value of a flag or a category, but for its commonest.

    Attributes:
        ordered_terms: Those of categories with a monotone constraint, which only the network keeps.
    """

    terms: list[Term]
    ordered_terms: list[Term]
    buffers: dict[str, Array]

    @classmethod
    def of(cls, schema: Schema, numbers: Floats, flags: list[int], codes: Array) -> "_EventTerms":
        terms: list[Term] = []
        term_of_code: list[int] = []

        def add(cells: Array, n_codes: int, sign: int = 0) -> int:
            """Adds the terms of codes from 0, and returns where they start."""
            start = len(term_of_code)
            term_of_code.extend([0] * n_codes)
            for code in [2] if sign else _rarer_codes(cells):
                terms.append(Term.of(cells == code, sign))
                term_of_code[start + code] = len(terms)
            return start

        thresholds = np.array(
            [np.nanmin(numbers[at]) / 2 + np.nanmax(numbers[at]) / 2 for at in flags]
        )
        flag_starts = []
        for place, threshold in zip(flags, torch.from_numpy(thresholds), strict=True):
            cells = flag_codes(torch.from_numpy(numbers[place]), threshold).numpy()
            sign = schema.direction(schema.numbers[place].name)
            flag_starts.append((place, add(cells, N_FLAG_CODES, sign)))
        category_starts = []
        ordered_terms = []
        for place, category in enumerate(schema.categories):
            cells = codes[place] - UNSEEN
            if schema.direction(category.name):
                ordered_terms += [
                    Term.of(cells == code, by_series=False) for code in _rarer_codes(cells)
                ]
            elif category.name in other_columns(schema):
                start = add(cells, len(category.levels) + FIRST_LEVEL - UNSEEN)
                category_starts.append((place, start - UNSEEN))
        buffers = {
            "flags": np.array(flag_starts, dtype=np.int64),
            "thresholds": thresholds,
            "categories": np.array(category_starts, dtype=np.int64),
            "terms": np.array(term_of_code, dtype=np.int64),
        }
        return cls(terms, ordered_terms, buffers)


def _is_in_rare_term(terms: list[Term], n_rows: int) -> Floats:
    """`[rows]`: 1 or 0."""
    marks = np.zeros(n_rows)
    for term in terms:
        if len(term.rows) < _RARE_SHARE * n_rows:
            marks[term.rows] = 1
    return marks


def _discounted(panel: Panel, log_effects: Floats) -> Panel:
    """The panel with less weight where an event acts, lest the level or the season take it up."""
    sizes = np.minimum(np.abs(log_effects), np.square(log_effects) / _SMALL_LOG_EFFECT)
    return replace(panel, weights=panel.weights * np.exp(-_EVENT_DISCOUNT * sizes))


def _history_without_effects(panel: Panel, values: Floats, effects: Floats) -> History:
    """The history with the effects divided out.

    A row that its columns held near 0, such as a closed day's, says little of the level, so the
    effects also scale the weights.
    """
    return History.of(replace(panel, weights=panel.weights * effects), values / effects)


def _split_numbers(schema: Schema, numbers: Floats) -> tuple[list[int], list[int]]:
    """The places of the numbers that get a slope, and of the flags, which have two values."""
    continuous = []
    flags = []
    for place, number in enumerate(schema.numbers):
        if number.name in other_columns(schema) and not number.is_time:
            n_values = len(np.unique(numbers[place][~np.isnan(numbers[place])]))
            if n_values > 2:
                continuous.append(place)
            elif n_values:
                flags.append(place)
    return continuous, flags


def _rarer_codes(cells: Array) -> list[int]:
    codes, counts = np.unique(cells, return_counts=True)
    return [int(code) for code in codes[np.argsort(-counts, kind="stable")[1:_MAX_LEVELS]]]


def _base_values(panel: Panel, values: Floats, effects: Floats) -> Floats:
    """Each row's level times its season, once these effects are divided out."""
    history = _history_without_effects(panel, values, effects)
    frequency = history.frequency
    # A slot for each day of the year would absorb the effects. The level follows that season.
    cycles = [
        cycle for cycle in history.cycles if not cycle.year or cycle.length <= _MAX_YEAR_SLOTS
    ]
    history = replace(history, frequency=structs.replace(frequency, cycles=tuple(cycles)))
    season = Seasons.fit(history).factors(np.arange(history.n_periods))
    per_day = max(DAY / frequency.step, 1) if frequency.is_date else 1
    width = np.clip(
        history.n_periods // _LEVEL_WINDOWS / per_day, _MIN_LEVEL_WIDTH, _MAX_LEVEL_WIDTH
    )
    base = _steady_base(history, season, int(min(width * per_day, 2 * history.n_periods)))
    return base[panel.series, panel.periods].clip(MIN_FORECAST)


def _steady_base(history: History, season: Floats, width: int) -> Floats:
    """The season times a moving level, shrunk towards a slower one as far as it may be noise.

    An effect is a ratio to this base. A few small counts would give it all of their error.
    """
    fast = season * history.moving_level(season, width)
    slow = season * history.moving_level(season, _LEVEL_WINDOWS * width)
    noise = (history.weights * np.square(history.values - fast)).sum(axis=1) / width
    movement = (history.weights * np.square(fast - slow)).sum(axis=1)
    movement = movement.clip(_MIN_MOVEMENT * (history.weights * np.square(slow)).sum(axis=1))
    shrinkage = divide(_LEVEL_CHANCE_FACTOR * noise, movement).clip(max=1)
    base: Floats = fast + shrinkage[:, None] * (slow - fast)
    return base


def _curve_terms(numbers: Floats, slope: Term) -> list[Term]:
    """Cosines of the numbers' ranks, made orthogonal to a constant, the slope and one another."""
    known = np.sort(numbers[~np.isnan(numbers)])
    n_terms = min(len(known) // _ROWS_PER_CURVE_TERM, len(np.unique(known)) - 2, _MAX_CURVE_TERMS)
    ranks = np.searchsorted(known, numbers) / len(known)
    waves = np.cos(np.pi * np.outer(ranks, [0, *range(2, n_terms + 2)]))
    waves[np.isnan(numbers), 1:] = 0
    tilt = np.zeros(len(numbers))
    tilt[slope.rows] = slope.values
    basis, _ = np.linalg.qr(np.column_stack([tilt, waves]))
    return [Term.of(column * len(numbers) ** 0.5, by_series=False) for column in basis.T[2:]]
