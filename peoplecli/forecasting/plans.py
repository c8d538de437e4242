"""The rows of a forecast, with the future values of any other columns from a plan."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Integers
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

_ROWS_NAMED = 3


def planned_columns(schema: Schema) -> list[str]:
    """The columns whose future values a plan must give."""
    return [c.name for c in schema.features if c.name not in (*schema.series, schema.time)]


def future_rows(
    card: Card,
    keys: Integers,
    periods: Integers,
    plan: Source | None,
    options: ReadOptions,
    progress: Progress,
) -> Rows:
    """A row for each of these series in each of these periods, series by series."""
    schema = card.schema
    assert schema.frequency is not None
    keys, periods = keys.repeat(len(periods)), np.tile(periods, len(keys))
    columns: dict[str, Array] = {str(schema.time): schema.frequency.times(periods)}
    columns |= key_codes(schema, keys)
    needed = planned_columns(schema)
    if needed and plan is None:
        raise UsageError(
            f"The model needs the future values of {listed(needed)}.",
            hint=f"Give {option('data', metavar='PLAN')}, a table of them.",
        )
    if needed and plan is not None:
        name, planned = _read(card, plan, options, progress)
        found = _matches(schema, name, planned, keys, periods)
        columns = {name: values[found] for name, values in planned.items()} | columns
    elif plan is not None:
        progress(Note("The model has no other columns, so the plan is not used.", warning=True))
    return schema.rows([columns[column.name] for column in schema.in_row_order], len(keys))


def _read(
    card: Card, plan: Source, options: ReadOptions, progress: Progress
) -> tuple[str, dict[str, Array]]:
    """The plan's name and its encoded columns. It may lack any of the series and time columns."""
    needed = planned_columns(card.schema)
    with card.open(plan, options) as table:
        features = [
            column
            for column in card.schema.features
            if column.name in needed or table.header.find(column.name, column.aliases) is not None
        ]
        schema = replace(card.schema, features=features, series=[], known_series=[])
        rows, _, tally = RowReader(table, schema).read_all(progress)
    names = [column.name for column in schema.in_row_order]
    for note in tally.notes(schema.in_row_order):
        # Its dates are meant to be new, and rows of other series are passed over.
        if note.text.startswith(tuple(map(quoted, needed))):
            progress(note)
    columns = dict(zip(names, rows.columns, strict=True))
    for column in schema.features:
        n_empty = tally.counts[names.index(column.name), 0]
        if n_empty and column.name in needed and not column.missing:
            text = f"{quoted(column.name)} is empty in {counted(n_empty, 'row')} of {table.name}"
            progress(Note(f"{text}, and never was in training.", warning=True))
    return table.name, columns


def _matches(
    schema: Schema, name: str, planned: dict[str, Array], keys: Integers, periods: Integers
) -> Integers:
    """The plan's row for each series and period. One that has none, or several, is refused."""
    assert schema.frequency is not None
    pairs = [(own, planned[c]) for c, own in key_codes(schema, keys).items() if c in planned]
    if (times := planned.get(str(schema.time))) is not None:
        pairs.append((periods, np.where(np.isnan(times), -1, schema.frequency.index(times))))
    n_planned = len(next(iter(planned.values())))
    pairs = pairs or [(keys * 0, np.zeros(n_planned))]
    wanted, given = (
        pl.DataFrame({str(at): own.astype(np.int64) for at, own in enumerate(side)})
        for side in zip(*pairs, strict=True)
    )
    rows = given.with_row_index("row").group_by(given.columns).agg(pl.first("row"), pl.len())
    joined = wanted.join(rows, on=wanted.columns, how="left", maintain_order="left")
    counts = joined["len"].fill_null(0).to_numpy()
    for problem, wrong in {"no row": counts == 0, "several rows": counts > 1}.items():
        if len(at := np.flatnonzero(wrong)):
            dates = schema.frequency.column(periods[at[:_ROWS_NAMED]])
            first = [
                f"{quoted(series_name(schema, int(key)))} in " * bool(schema.series) + str(date)
                for key, date in zip(keys[at], dates, strict=False)
            ]
            more = f" and {len(at) - len(first):,} more" * (len(at) > len(first))
            raise DataError(
                f"{name} has {problem} for {', '.join(first)}{more}.",
                hint="A plan needs one row for each series and period of the forecast. It can "
                f"leave out a column of the key, or the time. {option('ahead')} sets the periods.",
            )
    found: Integers = joined["row"].to_numpy().astype(np.int64)
    return found
