"""A plan: a table of the series and periods to forecast, and of other columns' future values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Integers
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.grid import MAX_ROWS, Columns, ForecastGrid, name_rows
from peoplecli.forecasting.known import RowPlaces, known_values, other_features
from peoplecli.forecasting.outlook import Formula
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, category_key
from peoplecli.tables.cells import as_text
from peoplecli.tables.equal_rows import row_codes
from peoplecli.tables.faults import Fault
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.table import Table

_WRITTEN_LIKE_A_DATE = r"\d+[-/.]\d+[-/.]\d+|\b(19|20)\d\d\b"


def planned_columns(card: Card) -> list[str]:
    """The columns whose future values a plan must give."""
    known = card.outlook.known if card.outlook else {}
    return [column.name for column in other_features(card.schema) if column.name not in known]


@dataclass(frozen=True)
class ForecastPlan:
    """A plan's rows. It may lack any key column, or the time, and then serves all their values.

    Attributes:
        keys: The cells of its key columns, spelt as in training where they were seen there.
        periods: Each row's period, by `Frequency.index`.
        values: Its other columns, encoded.
    """

    name: str
    n_rows: int
    keys: Columns
    periods: Integers | None
    values: dict[str, Array]

    @classmethod
    def read(cls, card: Card, source: Source, options: ReadOptions, progress: Progress) -> Self:
        schema = card.schema
        assert schema.frequency is not None
        needed = planned_columns(card)
        with card.open(source, options) as table:
            positions = {
                each.name: table.header.find(each.name, each.aliases) for each in schema.features
            }
            given = [name for name in positions if name in needed or positions[name] is not None]
            features = [column for column in schema.features if column.name in given]
            key_names = [name for name in schema.series if name in given]
            absent = [name for name in (*schema.series, str(schema.time)) if name not in given]
            unread = _unread_columns(schema, table, set(positions.values())) if absent else []
            exposure = schema.exposure if schema.exposure in given else None
            read = replace(schema, features=features, series=[], known_series=[], exposure=exposure)
            reader = RowReader(table, read, [*key_names, *unread])
            rows, block, tally = reader.read_all(progress)
            cells = {
                name: as_text(block.cells[position]).str.strip_chars()
                for name, position in zip([*key_names, *unread], reader.extras, strict=True)
            }
            values = dict(zip([each.name for each in read.in_row_order], rows.columns, strict=True))
            table.raise_first(_empty_places(read, key_names, values, block.lines))
        for name in absent:
            _refuse_misnamed(card, table.name, name, given, {each: cells[each] for each in unread})

        keys = {name: _spelt(schema, name, values.pop(name), cells[name]) for name in key_names}
        times = values.pop(str(schema.time), None)
        periods = None if times is None else schema.frequency.index(times)
        for note in tally.notes(read.in_row_order, only=needed):
            progress(note)
        for column in features:
            n_empty = column.is_missing(values[column.name]).sum() if column.name in needed else 0
            if n_empty and not column.missing:
                text = (
                    f"{quoted(column.name)} is empty in {counted(n_empty, 'row')} of {table.name}"
                )
                progress(Note(f"{text}, and never was in training.", warning=True))
        return cls(table.name, len(rows), keys, periods, values)

    def place(
        self, card: Card, usual: ForecastGrid, *, leads: bool, progress: Progress
    ) -> tuple[ForecastGrid, dict[str, Array]]:
        """The grid of the rows that it gives, and their values.

        If it `leads`, its own series and periods replace those of the `usual` grid.
        """
        assert card.outlook is not None
        if not (self.keys or self.values) and self.periods is None:
            progress(
                Note(
                    f"{self.name} has none of the model's columns, so it is not used.", warning=True
                )
            )
            return usual, {}
        keys = usual.keys
        if leads and keys and len(self.keys) == len(keys):
            both = pl.concat([pl.DataFrame(keys), pl.DataFrame(self.keys)])
            keys = both.unique(maintain_order=True).to_dict()
        n_series = max(map(len, keys.values()), default=1)
        periods = usual.periods
        if leads and self.periods is not None:
            periods = self._own_periods(usual, card.outlook.last, n_series)

        sources = self._match(usual, keys, n_series, periods)
        present = sources >= 0
        # A series that only the plan has is expected from its first row on.
        expected = np.maximum.accumulate(present, axis=1)
        expected[: len(usual.present)] = True
        grid = ForecastGrid(card.schema, keys, periods, present, expected & ~present)
        used = sources[present]
        self._report(grid, np.bincount(used, minlength=self.n_rows) == 0, leads, progress)
        return grid, {name: values[used] for name, values in self.values.items()}

    def _own_periods(self, usual: ForecastGrid, last: int, n_series: int) -> Integers:
        """The open periods from its first to its last, of those after the history's `last`."""
        assert self.periods is not None
        frequency = usual.frequency
        future = self.periods[(self.periods > last) & frequency.is_open(self.periods)]
        if not len(future):
            return usual.periods
        ends = np.array([future.min(), future.max()])
        n_rows = (int(np.ptp(ends)) + 1) * n_series
        if n_rows > MAX_ROWS:
            start, end = frequency.column(ends)
            raise DataError(
                f"{self.name} runs from {start} to {end}, which makes {n_rows:,} rows, past the "
                f"limit of {MAX_ROWS:,}.",
                hint=f"Correct its dates, or give {option('ahead', metavar='N')}.",
            )
        periods = np.arange(ends[0], ends[1] + 1)
        return periods[frequency.is_open(periods)]

    def _match(
        self, usual: ForecastGrid, keys: Columns, n_series: int, periods: Integers
    ) -> Integers:
        """`[series, periods]`: its row for each, or -1. Several rows for one are refused."""
        # Series and rows that agree in the plan's key columns are of one group.
        groups = np.zeros(n_series + self.n_rows, dtype=np.int64)
        if self.keys:
            groups = row_codes(pl.concat([keys[name], self.keys[name]]) for name in self.keys)
        distinct, series_groups = np.unique(groups[:n_series], return_inverse=True)
        row_groups = groups[n_series:]
        is_wanted = np.isin(row_groups, distinct)
        cells = np.searchsorted(distinct, row_groups)
        width = 1
        if self.periods is not None:
            is_wanted &= np.isin(self.periods, periods)
            width = len(periods)
            cells = cells * width + np.searchsorted(periods, self.periods)

        is_repeated = (
            is_wanted & pl.Series(np.where(is_wanted, cells, -1)).is_duplicated().to_numpy()
        )
        if is_repeated.any():
            raise DataError(
                f"{self.name} has several rows for {self._name_rows(usual, is_repeated)}.",
                hint=f"A plan needs one row for each {usual.frequency.name} of each series.",
            )
        sources = np.full((len(distinct), width), -1)
        sources.flat[cells[is_wanted]] = np.flatnonzero(is_wanted)
        return np.broadcast_to(sources[series_groups], (n_series, len(periods)))

    def _report(self, grid: ForecastGrid, unused: Flags, leads: bool, progress: Progress) -> None:
        """Names the rows that it lacks, and those of its own that go `unused`."""
        start, end = grid.frequency.column(grid.periods[[0, -1]])
        if unused.all():
            raise DataError(
                f"{self.name} has no row for the model's series from {start} to {end}. Its rows "
                f"are for {self._name_rows(grid, unused)}.",
                hint="Plan the periods after the history, with its names for the series.",
            )
        if unused.any():
            text = (
                f"The forecast runs from {start} to {end}, and does not use "
                f"{counted(unused.sum(), 'row')} of {self.name}: {self._name_rows(grid, unused)}."
            )
            hint = f"Without {option('ahead')}, the plan's own series and periods are forecast."
            progress(Note(text, warning=True, hint="" if leads else hint))
        if grid.lacking.any():
            text = (
                f"{self.name} has no row for {name_rows(grid.schema, grid.labels(grid.lacking))}, "
                f"so the forecast lacks {counted(grid.lacking.sum(), 'row')}."
            )
            progress(Note(text, warning=True))

    def _name_rows(self, grid: ForecastGrid, chosen: Flags) -> str:
        labels = {name: cells.filter(chosen) for name, cells in self.keys.items()}
        if self.periods is not None:
            labels[str(grid.schema.time)] = grid.frequency.column(self.periods[chosen])
        return name_rows(grid.schema, labels) if labels else "every series and period"


def future_rows(
    card: Card, grid: ForecastGrid, planned: dict[str, Array], progress: Progress
) -> Rows:
    """The grid's rows. A column that is not `planned`, or is left empty there, follows its rule."""
    schema = card.schema
    assert card.outlook is not None
    needed = planned_columns(card)
    if needed and not planned:
        raise UsageError(
            f"The model needs the future values of {listed(needed)}.",
            hint=f"Give {option('data', metavar='PLAN')}, a table of them.",
        )
    series, periods = np.nonzero(grid.present)
    codes = {name: _key_column(schema, name).encode(grid.keys[name])[series] for name in grid.keys}
    places = RowPlaces(grid.frequency, codes, grid.periods[periods])
    columns = planned | codes | {str(schema.time): grid.frequency.times(grid.periods)[periods]}
    for column in other_features(schema):
        rule = card.outlook.known.get(column.name)
        if rule is None:
            continue
        values = known_values(rule, column, places)
        given = planned.get(column.name, values)
        columns[column.name] = np.where(column.is_missing(given), values, given)
    filled = [name for name in card.outlook.known if name not in planned]
    if filled:
        progress(Note(f"The forecast fills in {listed(filled)} from the series and the date."))
    if schema.exposure and np.isnan(columns[schema.exposure]).any():
        raise DataError(
            f"The history does not give {quoted(schema.exposure)} for every row of the forecast.",
            hint="Add that column to the plan.",
        )
    return schema.rows([columns[column.name] for column in schema.in_row_order], len(series))


def _key_column(schema: Schema, name: str) -> CategoryColumn:
    return schema.categories[schema.place(name)]


def _spelt(schema: Schema, name: str, codes: Integers, cells: pl.Series) -> pl.Series:
    """A key column's cells as training spelt them, or if they are new, as the plan first does."""
    levels = pl.Series([None] * FIRST_LEVEL + _key_column(schema, name).levels, dtype=pl.String)
    is_new = (codes < FIRST_LEVEL) & (codes != MISSING)
    first_spellings: dict[str, str] = {}
    spellings = {
        cell: first_spellings.setdefault(category_key(cell), cell)
        for cell in cells.filter(is_new).unique(maintain_order=True)
    }
    return cells.replace(spellings).zip_with(pl.Series(is_new), levels[codes.clip(0)])


def _empty_places(
    schema: Schema, key_names: list[str], values: dict[str, Array], lines: Integers
) -> list[Fault]:
    """The rows with no time, or with no key where every training row had one."""
    faults = []
    for column in schema.features:
        if column.name == schema.time or (column.name in key_names and not column.missing):
            empty_lines = lines[column.is_missing(values[column.name])]
            if len(empty_lines):
                cause = "is empty. Fill it in, or remove the row."
                faults.append(Fault(empty_lines, column.name, cause))
    return faults


def _unread_columns(schema: Schema, table: Table, feature_positions: set[int | None]) -> list[str]:
    """The names of a plan's other columns, but for the target and those that never varied."""
    header = table.header
    harmless = [column.name for column in schema.left_out if column.reason == "constant"]
    passed_over = feature_positions | {
        header.find(name) for name in (schema.target.name, *harmless)
    }
    names = (
        header.names[position] for position in header.distinct() if position not in passed_over
    )
    return [name for name in names if name]


def _refuse_misnamed(
    card: Card, plan_name: str, absent: str, given: list[str], unread: Columns
) -> None:
    """Refuses a plan that lacks a key or the time, if another column seems to stand for it.

    The rows of one shop or one month would otherwise be given to all.
    """
    schema = card.schema
    assert card.outlook is not None
    suspects = []
    for name, cells in unread.items():
        if absent == schema.time:
            fits = cells.str.contains(_WRITTEN_LIKE_A_DATE).all()
        else:
            fits = np.mean(_key_column(schema, absent).encode(cells) >= FIRST_LEVEL) > 0.5
        is_filled = cells.fill_null("").ne("").all()
        if is_filled and (fits or cells.n_unique() == 1):
            suspects.append(name)
    # So would those of one region, or of one year.
    labels = [column.name for column in schema.categories]
    for name, rule in card.outlook.known.items():
        if isinstance(rule, Formula):
            stands_for_it = absent == schema.time
        else:
            stands_for_it = rule.parts == [absent] and name in labels
        if stands_for_it and name in given:
            suspects.append(name)
    if suspects:
        raise DataError(
            f"{plan_name} has {quoted(suspects[0])}, but no column {quoted(absent)}.",
            hint=f"Rename or add that column. If the plan is for every {quoted(absent)} alike, "
            f"remove {listed(suspects)}.",
        )
