"""The columns whose future is known, so that no plan need give them.

Such a column is fixed for each series, as a shop's region is, or follows from the date. Training
finds a rule that gives every one of its values, and a forecast applies that rule to its own rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Integers
from peoplecli.forecasting.calendar import DAY, WEEK, Frequency
from peoplecli.forecasting.outlook import Formula, Repetition
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Feature, Schema

# Parts of a date, as `strftime` formats. A number may count the recurring ones from 0 or from 1.
_RECURRING_PARTS = ("%m", "%q", "%u", "%w", "%d", "%V", "%j", "%H")
_NUMBER_PARTS = ("%Y", "%y", "%G", "%Y%m", "%Y%q", "%G%V", "%Y%m%d")
_LABEL_PARTS = ("%b", "%B", "%a", "%A", "Q%q", "%Y-%m", "%Y-Q%q", "%YQ%q", "%G-W%V", "%b %Y")
_PERIOD_NUMBER = "%#"
# The start of the day, week, month, quarter or year, as a second date column may hold.
_STARTS = ("1d", "1w", "1mo", "1q", "1y")
# With two values, a price that rose by 1 at New Year would pass for a count of the years.
_MIN_COUNTED_VALUES = 3
# The parts that place a date within a cycle, and the shortest length of that cycle.
_CYCLES = {
    ("%H",): DAY,
    ("%u",): WEEK,
    ("%u", "%H"): WEEK,
    ("%d",): 28 * DAY,
    ("%m",): 364 * DAY,
    ("%V",): 364 * DAY,
    ("%m", "%d"): 364 * DAY,
}


@dataclass(frozen=True)
class RowPlaces:
    """The series and period of some rows. `codes` has those of each key column."""

    frequency: Frequency
    codes: dict[str, Integers]
    periods: Integers

    def part(self, name: str) -> pl.Series:
        """Each row's code in a key column, or a part of its date as text."""
        if name in self.codes:
            return pl.Series(self.codes[name], dtype=pl.Int64)
        if name == _PERIOD_NUMBER:
            return pl.Series(self.periods).cast(pl.String)
        distinct, positions = np.unique(self.periods, return_inverse=True)
        times = self.frequency.column(distinct).cast(pl.Datetime)
        if name in _STARTS:
            return times.dt.truncate(name).dt.strftime("%s")[positions]
        return times.dt.strftime(name)[positions]

    def frame(self, names: list[str]) -> pl.DataFrame:
        """These parts as whole numbers, in columns that are named by position."""
        parts = (self.part(name).cast(pl.Int64) for name in names)
        return pl.DataFrame({str(position): part for position, part in enumerate(parts)})


def find_known(schema: Schema, rows: Rows) -> dict[str, Formula | Repetition]:
    """The rule of each column that has one, from training rows that all have a date."""
    assert schema.frequency is not None
    names = [column.name for column in schema.in_row_order]
    columns = dict(zip(names, rows.columns, strict=True))
    codes = {name: columns[name] for name in schema.series}
    places = RowPlaces(schema.frequency, codes, schema.frequency.index(columns[str(schema.time)]))
    rules = {
        column.name: _series_rule(places, columns[column.name])
        or _date_rule(places, column, columns[column.name])
        for column in schema.other_features
    }
    return {name: rule for name, rule in rules.items() if rule}


def known_values(rule: Formula | Repetition, column: Feature, places: RowPlaces) -> Array:
    """The column's encoded values in these rows. They are missing where the rule has none."""
    if isinstance(rule, Formula):
        cells = places.part(rule.part)
        if isinstance(column, NumberColumn):
            return (cells.cast(pl.Float64) + rule.offset).to_numpy()
        return column.encode(cells)
    wanted = places.frame(rule.parts)
    table = pl.DataFrame(rule.levels, schema=wanted.schema, orient="col")
    table = table.with_columns(value=pl.Series(rule.values))
    values = wanted.join(table, on=wanted.columns, how="left", maintain_order="left")["value"]
    encoded: Array = values.fill_null(column.encode_value(None)).to_numpy()
    return encoded


def _series_rule(places: RowPlaces, values: Array) -> Repetition | None:
    """A rule by one key column, which also serves a new pairing of keys, or else by them all."""
    keys = list(places.codes)
    choices = [[key] for key in keys]
    if len(keys) > 1:
        choices.append(keys)
    return next(filter(None, (_repetition(places, parts, values) for parts in choices)), None)


def _date_rule(places: RowPlaces, column: Feature, values: Array) -> Formula | Repetition | None:
    by_period = pl.DataFrame({"period": places.periods, "value": _as_series(values)}).unique()
    if by_period["period"].is_duplicated().any():
        return None
    places = RowPlaces(places.frequency, {}, by_period["period"].to_numpy())
    values = by_period["value"].to_numpy()
    for formula in _formulas(places, column, values):
        if np.array_equal(known_values(formula, column, places), values):
            return formula
    repetitions = (_repetition(places, parts, values) for parts in _repeated_cycles(places))
    return next(filter(None, repetitions), None)


def _formulas(places: RowPlaces, column: Feature, values: Array) -> Iterator[Formula]:
    """The formulas that might give these values, which are one for each period."""
    is_number = isinstance(column, NumberColumn)
    counters = [_PERIOD_NUMBER]
    if places.frequency.is_date:
        yield from map(Formula, (*_RECURRING_PARTS, *_NUMBER_PARTS))
        if is_number:
            yield from (Formula(part, -1) for part in _RECURRING_PARTS)
        else:
            yield from map(Formula, _LABEL_PARTS)
        counters += ["%Y", "%s", *_STARTS]
    if is_number and len(np.unique(values)) >= _MIN_COUNTED_VALUES:
        for part in counters:
            yield Formula(part, float(values[0]) - float(places.part(part)[0]))


def _repeated_cycles(places: RowPlaces) -> Iterator[list[str]]:
    """The parts of each cycle that these distinct periods cover at least twice."""
    frequency = places.frequency
    span = (np.ptp(places.periods) + 1) * frequency.step
    for parts, length in _CYCLES.items():
        if frequency.is_date and 2 * frequency.step <= length <= span / 2:
            n_seen_once = places.frame(list(parts)).is_unique().sum()
            if n_seen_once <= 1:  # A leap day or a 53rd week may have come only once.
                yield list(parts)


def _repetition(places: RowPlaces, parts: list[str], values: Array) -> Repetition | None:
    """The table of the values by these parts, if they never differ where the parts agree."""
    table = places.frame(parts).with_columns(value=_as_series(values)).unique()
    table = table.sort(pl.exclude("value"))
    levels = table.drop("value")
    if levels.is_duplicated().any():
        return None
    return Repetition(parts, [part.to_list() for part in levels], table["value"].to_list())


def _as_series(values: Array) -> pl.Series:
    dtype = pl.String if values.dtype == object else None
    return pl.Series(values, dtype=dtype, nan_to_null=True)
