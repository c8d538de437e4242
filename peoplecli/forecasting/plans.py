"""The rows of a forecast: a grid of series by period, and the plan that may choose and fill it.

A plan is a table of the series and periods to forecast, and of other columns' future values.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Integers
from peoplecli.config import whole_number
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.calendar import Frequency
from peoplecli.forecasting.known import RowPlaces, known_values
from peoplecli.forecasting.outlook import Formula, Outlook
from peoplecli.forecasting.panel import key_cells, series_names
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Feature, Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, category_key
from peoplecli.tables.cells import as_text
from peoplecli.tables.equal_rows import row_codes
from peoplecli.tables.faults import Fault
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.table import Table

_MAX_ROWS = 50_000_000
_END_OF_9999 = 253_402_300_800  # In seconds since 1970.
_MAX_SPANS_NAMED = 3
_WRITTEN_LIKE_A_DATE = r"\d+[-/.]\d+[-/.]\d+|\b(19|20)\d\d\b"

Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class ForecastGrid:
    """Series by periods. A forecast's rows are its `present` cells, series by series.

    Attributes:
        keys: Each key column's cells, with one for each series. One series alone has no key.
        periods: Consecutive open periods, by `Frequency.index`.
        present: `[series, periods]`.
        lacking: The same shape: the cells that a whole forecast would have too.
    """

    schema: Schema
    keys: Columns
    periods: Integers
    present: Flags
    lacking: Flags

    @classmethod
    def whole(cls, schema: Schema, outlook: Outlook, ahead: int) -> Self:
        """Every live series, in so many open periods after the history."""
        frequency = schema.frequency
        assert frequency is not None
        ahead = whole_number(option("ahead"), ahead, least=1)
        asked = f"A forecast of {frequency.describe(ahead)}"
        n_rows = ahead * len(outlook.live)
        if n_rows > _MAX_ROWS:
            raise UsageError(
                f"{asked} makes {n_rows:,} rows, past the limit of {_MAX_ROWS:,}.",
                hint="Ask for fewer periods.",
            )
        periods = frequency.following(outlook.last, ahead)
        if frequency.is_date and frequency.times(periods[-1:])[0] >= _END_OF_9999:
            raise UsageError(f"{asked} runs past the year 9999.", hint="Ask for fewer periods.")
        present = np.broadcast_to(True, (len(outlook.live), len(periods)))
        lacking = np.broadcast_to(False, present.shape)
        return cls(schema, key_cells(schema, np.array(outlook.live)), periods, present, lacking)

    @property
    def frequency(self) -> Frequency:
        assert self.schema.frequency is not None
        return self.schema.frequency

    def are_among(self, keys: list[int]) -> Flags:
        """Which series have one of these keys, by `Schema.series_keys`."""
        if not keys or not self.keys:
            return np.full(len(self.present), bool(keys))
        wanted = set(pl.DataFrame(key_cells(self.schema, np.array(keys))).rows())
        return np.array([key in wanted for key in pl.DataFrame(self.keys).iter_rows()])

    def labels(self, cells: Flags) -> Columns:
        """The key and time columns of these `[series, periods]` cells."""
        series, periods = np.nonzero(cells)
        labels = {name: column[series] for name, column in self.keys.items()}
        return labels | {str(self.schema.time): self.frequency.column(self.periods)[periods]}

    def list_series(self, chosen: Flags) -> str:
        return listed(series_names({name: key.filter(chosen) for name, key in self.keys.items()}))


def _name_spans(schema: Schema, labels: Columns) -> str:
    """Some rows by their key and time cells, as in `"a", "b" from 2024-01-01 to 2024-03-01`."""
    keys = {name: cells for name, cells in labels.items() if name != schema.time}
    times = labels.get(str(schema.time))
    if times is None:
        return listed(series_names(keys).unique(maintain_order=True))
    rows = pl.DataFrame({"time": times, "series": series_names(keys) if keys else ""})
    by_series = rows.group_by("series", maintain_order=True).agg(
        first=pl.min("time"), last=pl.max("time"), count=pl.n_unique("time")
    )
    spans = by_series.group_by("first", "last", "count", maintain_order=True).agg("series")
    texts = []
    for first, last, count, names in spans.head(_MAX_SPANS_NAMED).rows():
        when = f"{count:,} periods from {first} to {last}" if count > 1 else str(first)
        texts.append(f"{listed(names)} in {when}" if keys else when)
    n_more = spans[_MAX_SPANS_NAMED:]["series"].list.len().sum()
    return "; ".join(texts) + (f"; and {n_more:,} more series" if n_more else "")


def planned_columns(card: Card) -> list[str]:
    """The columns whose future values a plan must give."""
    known = card.outlook.known if card.outlook else {}
    return [column.name for column in card.schema.other_features if column.name not in known]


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
            names = {*needed, *schema.positions(table.header)}
            features = [column for column in schema.features if column.name in names]
            if not features:
                return cls(table.name, 0, {}, None, {})
            given = [column.name for column in features]
            key_names = [name for name in schema.series if name in given]
            absent = [name for name in (*schema.series, str(schema.time)) if name not in given]
            strangers = _other_column_names(schema, table) if absent else []
            values, cells = _read_columns(table, card, features, [*key_names, *strangers], progress)
        stranger_cells = {name: cells[name] for name in strangers}
        for name in absent:
            _refuse_misnamed(card, table.name, name, given, stranger_cells)
        for column in features:
            n_empty = column.is_missing(values[column.name]).sum()
            if n_empty and column.name in needed and not column.missing:
                rows = counted(n_empty, "row")
                text = f"{quoted(column.name)} is empty in {rows} of {table.name}"
                progress(Note(f"{text}, and never was in training.", warning=True))

        n_rows = len(values[given[0]])
        keys = {
            name: _spelt(schema.category(name), values.pop(name), cells[name]) for name in key_names
        }
        times = values.pop(str(schema.time), None)
        periods = None if times is None else schema.frequency.index(times)
        return cls(table.name, n_rows, keys, periods, values)

    def place(
        self, usual: ForecastGrid, last: int, *, leads: bool, progress: Progress
    ) -> tuple[ForecastGrid, dict[str, Array]]:
        """The grid of the rows that it gives, and their values.

        If it `leads`, its own series and periods replace those of the `usual` grid. The history
        ends with the period `last`.
        """
        if not self.n_rows:
            text = f"{self.name} has none of the model's columns, so it is not used."
            progress(Note(text, warning=True))
            return usual, {}
        keys = usual.keys
        if leads and keys and len(self.keys) == len(keys):
            both = pl.concat([pl.DataFrame(keys), pl.DataFrame(self.keys)])
            keys = both.unique(maintain_order=True).to_dict()
        n_series = max(map(len, keys.values()), default=1)
        periods = usual.periods
        if leads and self.periods is not None:
            periods = self._own_periods(usual, last, n_series)

        sources = self._match(usual, keys, n_series, periods)
        present = sources >= 0
        # A series that only the plan has is expected from its first row on.
        expected = np.maximum.accumulate(present, axis=1)
        expected[: len(usual.present)] = True
        grid = ForecastGrid(usual.schema, keys, periods, present, expected & ~present)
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
        if n_rows > _MAX_ROWS:
            start, end = frequency.column(ends)
            raise DataError(
                f"{self.name} runs from {start} to {end}, which makes {n_rows:,} rows, past the "
                f"limit of {_MAX_ROWS:,}.",
                hint=f"Correct its dates, or give {option('ahead', metavar='N')}.",
            )
        periods = np.arange(ends[0], ends[1] + 1)
        return periods[frequency.is_open(periods)]

    def _match(
        self, usual: ForecastGrid, keys: Columns, n_series: int, periods: Integers
    ) -> Integers:
        """`[series, periods]`: its row for each, or -1. Several rows for one are refused."""
        # Series and rows that agree in the plan's key columns are of one group.
        groups: Integers = np.zeros(n_series + self.n_rows, dtype=np.int64)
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
            lacking = _name_spans(grid.schema, grid.labels(grid.lacking))
            text = (
                f"{self.name} has no row for {lacking}, "
                f"so the forecast lacks {counted(grid.lacking.sum(), 'row')}."
            )
            progress(Note(text, warning=True))

    def _name_rows(self, grid: ForecastGrid, chosen: Flags) -> str:
        labels = {name: cells.filter(chosen) for name, cells in self.keys.items()}
        if self.periods is not None:
            labels[str(grid.schema.time)] = grid.frequency.column(self.periods[chosen])
        return _name_spans(grid.schema, labels) if labels else "every series and period"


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
    codes = {name: schema.category(name).encode(grid.keys[name])[series] for name in grid.keys}
    places = RowPlaces(grid.frequency, codes, grid.periods[periods])
    columns = planned | codes | {str(schema.time): grid.frequency.times(grid.periods)[periods]}
    for column in schema.other_features:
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


def _spelt(column: CategoryColumn, codes: Integers, cells: pl.Series) -> pl.Series:
    """A key column's cells as training spelt them, or if they are new, as the plan first does."""
    is_new = (codes < FIRST_LEVEL) & (codes != MISSING)
    first_spellings: dict[str, str] = {}
    spellings = {
        cell: first_spellings.setdefault(category_key(cell), cell)
        for cell in cells.filter(is_new).unique(maintain_order=True)
    }
    return cells.replace(spellings).zip_with(pl.Series(is_new), column.decode(codes))


def _read_columns(
    table: Table, card: Card, features: list[Feature], extras: list[str], progress: Progress
) -> tuple[dict[str, Array], Columns]:
    """The encoded `features`, and the cells of the `extras`."""
    schema = card.schema
    names = [column.name for column in features]
    exposure = schema.exposure if schema.exposure in names else None
    narrowed = replace(schema, features=features, series=[], known_series=[], exposure=exposure)
    reader = RowReader(table, narrowed, extras)
    rows, block, tally = reader.read_all(progress)
    columns = narrowed.in_row_order
    for column, values in zip(columns, rows.columns, strict=True):
        is_required_key = column.name in schema.series and not column.missing
        empty_lines = block.lines[column.is_missing(values)]
        if len(empty_lines) and (is_required_key or column.name == schema.time):
            cause = "is empty. Fill it in, or remove the row."
            raise table.error(Fault(empty_lines, column.name, cause))
    # Its dates are meant to be new, and the forecast names its new series.
    for note in tally.notes(columns, only=planned_columns(card)):
        progress(note)
    cells = [as_text(block.cells[position]).str.strip_chars() for position in reader.extras]
    encoded = dict(zip([column.name for column in columns], rows.columns, strict=True))
    return encoded, dict(zip(extras, cells, strict=True))


def _other_column_names(schema: Schema, table: Table) -> list[str]:
    """A plan's columns that are no features, but for the target and those that never varied."""
    header = table.header
    constants = [column.name for column in schema.left_out if column.reason == "constant"]
    positions = {header.find(name) for name in (schema.target.name, *constants)}
    positions.update(schema.positions(header).values())
    names = [header.names[position] for position in header.distinct() if position not in positions]
    return list(filter(None, names))


def _refuse_misnamed(
    card: Card, plan_name: str, absent: str, given: list[str], strangers: Columns
) -> None:
    """Refuses a plan that lacks a key or the time, if another column seems to stand for it.

    The rows of one shop or one month would otherwise be given to all.
    """
    schema = card.schema
    assert card.outlook is not None
    suspects = []
    for name, cells in strangers.items():
        if absent == schema.time:
            fits = cells.str.contains(_WRITTEN_LIKE_A_DATE).all()
        else:
            is_known = schema.category(absent).encode(cells) >= FIRST_LEVEL
            fits = bool(is_known.mean() > 0.5)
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
