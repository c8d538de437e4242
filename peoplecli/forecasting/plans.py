"""The rows of a forecast, with the future values of any other columns from a plan."""

from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Integers
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.panel import key_codes, series_name
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source

_MAX_ROWS_NAMED = 3


class _ForecastPlan(NamedTuple):
    """A plan's encoded columns. It may lack any of the series and time columns."""

    name: str
    n_rows: int
    columns: dict[str, Array]


def planned_columns(schema: Schema) -> list[str]:
    """The columns whose future values a plan must give."""
    known = {*schema.series, schema.time}
    return [column.name for column in schema.features if column.name not in known]


def future_rows(
    card: Card,
    keys: Integers,
    periods: Integers,
    source: Source | None,
    options: ReadOptions,
    progress: Progress,
) -> Rows:
    """A row for each of these series in each of these periods, series by series.

    `source` is the plan, if there is one.
    """
    schema = card.schema
    assert schema.frequency is not None
    row_keys = keys.repeat(len(periods))
    row_periods = np.tile(periods, len(keys))
    columns: dict[str, Array] = {str(schema.time): schema.frequency.times(row_periods)}
    columns |= key_codes(schema, row_keys)
    needed = planned_columns(schema)
    if needed:
        if source is None:
            raise UsageError(
                f"The model needs the future values of {listed(needed)}.",
                hint=f"Give {option('data', metavar='PLAN')}, a table of them.",
            )
        plan = _read_plan(card, source, options, progress)
        plan_rows = _match_rows(schema, plan, row_keys, row_periods)
        columns |= {name: plan.columns[name][plan_rows] for name in needed}
    elif source is not None:
        progress(Note("The model has no other columns, so the plan is not used.", warning=True))
    return schema.rows([columns[column.name] for column in schema.in_row_order], len(row_keys))


def _read_plan(
    card: Card, source: Source, options: ReadOptions, progress: Progress
) -> _ForecastPlan:
    needed = planned_columns(card.schema)
    with card.open(source, options) as table:
        features = [
            column
            for column in card.schema.features
            if column.name in needed or table.header.find(column.name, column.aliases) is not None
        ]
        schema = replace(card.schema, features=features, series=[], known_series=[])
        rows, _, tally = RowReader(table, schema).read_all(progress)
    # Its dates are meant to be new, and its rows of other series are ignored, so neither is noted.
    for note in tally.notes(schema.in_row_order, only=needed):
        progress(note)
    names = [column.name for column in schema.in_row_order]
    for column in schema.features:
        n_empty = tally.counts[names.index(column.name), 0]
        if n_empty and column.name in needed and not column.missing:
            text = f"{quoted(column.name)} is empty in {counted(n_empty, 'row')} of {table.name}"
            progress(Note(f"{text}, and never was in training.", warning=True))
    return _ForecastPlan(table.name, len(rows), dict(zip(names, rows.columns, strict=True)))


def _match_rows(schema: Schema, plan: _ForecastPlan, keys: Integers, periods: Integers) -> Integers:
    """The plan's row for each series and period. One that has none, or several, is refused."""
    assert schema.frequency is not None
    # The constant column lets a plan with no key and no time match every row.
    wanted: list[Array] = [np.zeros(len(keys))]
    given: list[Array] = [np.zeros(plan.n_rows)]
    for name, codes in key_codes(schema, keys).items():
        if name in plan.columns:
            wanted.append(codes)
            given.append(plan.columns[name])
    times = plan.columns.get(str(schema.time))
    if times is not None:
        wanted.append(periods)
        given.append(np.where(np.isnan(times), -1, schema.frequency.index(times)))

    given_frame = _integer_frame(given)
    join_keys = given_frame.columns
    plan_rows = given_frame.with_row_index("row").group_by(join_keys).agg(pl.first("row"), pl.len())
    joined = _integer_frame(wanted).join(plan_rows, on=join_keys, how="left", maintain_order="left")
    n_matches = joined["len"].fill_null(0).to_numpy()
    for problem, is_wrong in (("no row", n_matches == 0), ("several rows", n_matches > 1)):
        if is_wrong.any():
            raise DataError(
                f"{plan.name} has {problem} for {_name_rows(schema, keys, periods, is_wrong)}.",
                hint="A plan needs one row for each series and period of the forecast. It can "
                f"leave out a column of the key, or the time. {option('ahead')} sets the periods.",
            )
    matches: Integers = joined["row"].to_numpy().astype(np.int64)
    return matches


def _integer_frame(columns: list[Array]) -> pl.DataFrame:
    return pl.DataFrame(
        {str(position): values.astype(np.int64) for position, values in enumerate(columns)}
    )


def _name_rows(schema: Schema, keys: Integers, periods: Integers, chosen: Flags) -> str:
    """The first few chosen rows, as in `"north" in 2024-01-01`, and how many more there are."""
    assert schema.frequency is not None
    rows = np.flatnonzero(chosen)
    named = rows[:_MAX_ROWS_NAMED]
    names = []
    for key, date in zip(keys[named], schema.frequency.column(periods[named]), strict=True):
        if schema.series:
            names.append(f"{quoted(series_name(schema, int(key)))} in {date}")
        else:
            names.append(str(date))
    text = ", ".join(names)
    if len(rows) > len(named):
        text += f" and {len(rows) - len(named):,} more"
    return text
