"""`--every`: combines a table's rows into one for each series and period, while it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl
from msgspec import structs

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config, OnError
from peoplecli.cores import allowed_memory
from peoplecli.errors import DataError
from peoplecli.events import Advance, Note, Progress, silent
from peoplecli.forecasting.calendar import DAY, HOUR, MINUTE, Frequency
from peoplecli.forecasting.rows import spell_time, stray_note
from peoplecli.forecasting.spacing import AddedRows, Spacing, usual_span
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.schema.cells import TableCells
from peoplecli.schema.contract import ColumnSchema, TableSchema, find_roles
from peoplecli.schema.infer import SchemaInference
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import category_key
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.equal_rows import row_codes
from peoplecli.tables.faults import Fault, refuse_bad_cells
from peoplecli.tables.table import Block, Piece, StandIn, Table, ready
from peoplecli.tables.values import Notation, ValueReader

# The least memory that training takes for each series in each period.
_BYTES_PER_CELL = 500
# The rows that are held back to learn how dates and numbers are written, while that is in doubt.
_MAX_ROWS_HELD = 2_000_000
# A period at either end is partial if it lacks this share of its length more than others do.
_MAX_UNCOVERED_SHARE = 0.03


def by_period(
    table: Table, config: Config, progress: Progress, earlier: Schema | None = None
) -> Table:
    """The table, or under `--every` one with a row for each series and period.

    Its times and numbers are read as a model of the `earlier` schema reads them.
    """
    if not config.every:
        return table
    trained = {}
    if earlier:
        trained = {column.name: column.notation for column in earlier.numbers}
        trained[earlier.target.name] = earlier.target_column.notation
    totals = _Totals(table, config, trained)
    totals.read(progress)
    needed: set[int | None] = set(find_roles(table, config))
    combining = earlier.frequency.combining if earlier and earlier.frequency else None
    if earlier and combining and combining.every == config.every:
        needed |= {table.header.find(column.name) for column in earlier.features}
    lost = [position for position in totals.varying if position in needed]
    if lost:
        name = table.header.names[lost[0]]
        raise DataError(
            f"{table.name}: {quoted(name)} is needed, but varies within a series' {config.every}.",
            hint=f"Train with {option('numeric', name)} to average it, {option('series', name)} "
            f"to keep its values apart, or {option('ignore', name)}.",
        )
    return _PeriodTable(totals, progress)


def by_period_for(
    schema: Schema, table: Table, progress: Progress, on_error: OnError = "stop"
) -> Table:
    """A table with the target, combined as the rows were that trained a model of this schema."""
    combining = schema.frequency.combining if schema.frequency else None
    if combining is None:
        return table
    config = Config(
        target=schema.target.name,
        split_time=schema.time,
        series=schema.series,
        every=combining.every,
        combine=combining.combine,
        numeric=[name for name in combining.averaged if table.header.has(name)],
        exposure=schema.exposure,
        weight=schema.weight if schema.weight and table.header.has(schema.weight) else None,
        on_error=on_error,
    )
    return by_period(table, config, progress, schema)


def as_written(schema: TableSchema, table: Table) -> TableSchema:
    """The schema with the notations that combined columns had, as later files will have them."""
    if not isinstance(table, _PeriodTable):
        return schema
    notations = table.notations

    def restored(column: ColumnSchema) -> ColumnSchema:
        if column.position is None or column.position not in notations:
            return column
        return replace(column, notation=notations[column.position])

    target_column = restored(schema.target_column)
    return replace(
        schema,
        columns=list(map(restored, schema.columns)),
        target=structs.replace(schema.target, **target_column.notation.stored_fields()),
        target_column=target_column,
    )


class _HeldRows(StandIn):
    """Blocks that have been read from a table."""

    def __init__(self, table: Table, blocks: Sequence[Block]) -> None:
        super().__init__(table)
        self._blocks = blocks

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        return map(ready, self._blocks)

    def column(self, position: int) -> pl.Series:
        return self._concatenate(self._blocks, position)


class _Totals:
    """The running totals of each series and period. Columns of its frames are named by position.

    Attributes:
        cells: For each series and period: the first `line`, each number's sum and its `n`, and
            the value of each `steady` column.
        moments: The times, to a fine step, that have a target: their `rows` and first `line`.
        steady: The other columns that have been the same throughout each period so far.
        varying: Those that have not.
    """

    def __init__(self, table: Table, config: Config, trained: dict[str, Notation]) -> None:
        assert config.every
        assert config.split_time
        self.table = table
        self.config = config
        self.frequency = Frequency.every(config.every)
        header = table.header
        roles = find_roles(table, config)
        self.time = header.require(config.split_time)
        self.target = header.require(config.target)
        self.keys = list(dict.fromkeys(map(header.require, config.series)))
        self.exposure = header.require(config.exposure) if config.exposure else None
        self.weight = header.require(config.weight) if config.weight else None
        numbers = {at for at in roles if roles[at] & {"numeric", "exposure", "weight"}}
        self.numbers = sorted({self.target, *numbers} - {self.time})
        others = {*header.distinct(), *roles, *chain.from_iterable(table.members.values())}
        others -= {self.time, *self.keys, *self.numbers, *table.unreadable}
        self.steady = sorted(at for at in others if "ignore" not in roles.get(at, ()))
        self.varying: list[int] = []
        self.notations = {
            at: notation
            for name, notation in trained.items()
            if (at := header.find(name)) in (self.time, *self.numbers)
        }
        self.cells = pl.DataFrame()
        self.moments = pl.DataFrame()
        self.faults: list[Fault] = []
        self.n_rows = 0
        self.n_empty = dict.fromkeys([self.time, self.target], 0)

    def read(self, progress: Progress) -> None:
        table = self.table
        pieces = table.pieces([self.time, *self.keys, *self.numbers, *self.steady])
        blocks = (piece(()) for piece in pieces)
        held, reader = self._settle_notations(blocks)
        parts: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        for block in chain(held, blocks):
            parts.append(self._add_up(self._parsed(block, reader)))
            # Merging only once the parts outgrow the totals keeps the time linear.
            if sum(len(cells) for cells, _ in parts) > len(self.cells):
                self._merge(parts)
            progress(Advance("Reading", table.share_read() or 0, 1))
        self._merge(parts)
        for note in reader.notes:
            progress(Note(note))
        names = table.header.names
        if self.moments.is_empty():
            table.raise_first(self.faults)
            both = f"{quoted(names[self.time])} and a {quoted(names[self.target])}"
            raise DataError(f"{table.name} has no row with both a {both}.", hint="Fill them in.")
        for position, count in self.n_empty.items():
            if count:
                rows = f"{counted(count, 'row')} with an empty {quoted(names[position])}"
                progress(Note(f"{table.name}: left out {rows}.", warning=True))
        self._merge_spellings()

    def _settle_notations(self, blocks: Iterator[Block]) -> tuple[list[Block], ValueReader]:
        """The first blocks, which are as many as show how the times and numbers are written."""
        held: list[Block] = []
        while True:
            more = list(islice(blocks, len(held) or 1))
            held += more
            if more and not any(len(block.lines) for block in held):
                continue
            parsed_columns = [self.time, *self.numbers]
            strict = self.config.on_error == "stop"
            head = _HeldRows(self.table, held).read_all(parsed_columns, silent, strict=strict)
            if more and len(head.lines) < _MAX_ROWS_HELD and self._is_in_doubt(head):
                continue
            self._infer_notations(head)
            reader = ValueReader(self.table, known=self.notations)
            reader.settle(head)
            return held, reader

    def _is_in_doubt(self, head: Block) -> bool:
        """Whether later rows may show the order of day and month, or the decimal mark."""
        reader = ValueReader(self.table, numbers=self.numbers, dates=[self.time])
        reader.settle(head)
        days = reader.parse(head, self.time).values // DAY
        is_one_day = len(np.unique(days[np.isfinite(days)])) == 1  # Such as 01/01/2024.
        return is_one_day or any(reader.parse(head, at).doubtful.any() for at in head.cells)

    def _infer_notations(self, head: Block) -> None:
        inference = SchemaInference(TableCells(self.table, head), self.config)
        inferred = {
            at: inference.numbers(at).notation for at in self.numbers if at not in self.notations
        }
        if self.time not in self.notations:
            time = inference.split_time(self.time)
            if time.kind != "date":
                raise DataError(
                    f"{option('every')} needs dates, and {quoted(time.name)} holds numbers.",
                    hint="Write them as dates, such as 2024-01-31.",
                )
            inferred[self.time] = replace(time.notation, in_utc=False)
        self.notations |= inferred

    def _parsed(self, block: Block, reader: ValueReader) -> Block:
        """The block's good rows, with the `floats` of the time and the numbers."""
        table = self.table
        if self.config.on_error == "stop":
            table.raise_first(block.faults)
        floats = dict(block.floats)
        bad_cells = []
        for position, notation in self.notations.items():
            parsed = reader.parse(block, position)
            floats[position] = parsed.values
            name = table.header.names[position]
            bad_cells += notation.bad_cells(parsed, block.cells[position], block.lines, name)
        may_skip = self.config.on_error == "skip"
        refuse_bad_cells(table.places, [bad for bad in bad_cells if bad.in_doubt or not may_skip])
        block = replace(block, floats=floats).without(bad_cells)
        self.faults += block.faults
        return block

    def _add_up(self, block: Block) -> tuple[pl.DataFrame, pl.DataFrame]:
        """One block's `cells` and `moments`."""
        times = block.floats[self.time]
        is_dated = ~np.isnan(times)
        counts = ~np.isnan(block.floats[self.target])
        self.n_rows += len(times)
        self.n_empty[self.time] += int((~is_dated).sum())
        self.n_empty[self.target] += int((is_dated & ~counts).sum())
        if self.exposure is not None:
            counts &= block.floats[self.exposure] > 0
        columns: dict[str, pl.Series | Floats | Integers] = {
            "period": self.frequency.index(times),
            "line": block.lines,
        }
        for position in self.keys:
            cells = blanked(block.cells[position], self.table.options.missing)
            columns[str(position)] = as_text(cells).fill_null("")
        for position in self.numbers:
            values = block.floats[position]
            shares = (counts & ~np.isnan(values)).astype(np.float64)
            if self.weight not in (None, position) and self.config.combine == "mean":
                shares *= np.nan_to_num(block.floats[self.weight])
            columns[str(position)] = np.nan_to_num(values) * shares
            columns[f"n{position}"] = shares
        for position in self.steady:
            columns[str(position)] = _HeldRows(self.table, [block]).column(position)
        cells_frame = self._grouped(pl.DataFrame(columns).filter(is_dated))

        step = MINUTE if self.frequency.step == HOUR else 15 * MINUTE
        moments = pl.DataFrame({"time": times // step * step, "line": block.lines, "rows": 1})
        # Strings would keep the whole block in memory, and their codes do not.
        coded = cells_frame.with_columns(pl.col(pl.String).cast(pl.Categorical))
        return coded, _by_moment(moments.filter(is_dated & counts))

    def _grouped(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One row for each series and period. A column that varies within one is dropped."""
        sums = [name for at in self.numbers for name in (str(at), f"n{at}")]
        cells = rows.group_by("period", *map(str, self.keys), maintain_order=True).agg(
            pl.min("line"),
            pl.col(sums).sum(),
            *(pl.first(str(at)) for at in self.steady),
            *(pl.n_unique(str(at)).alias(f"values{at}") for at in self.steady),
        )
        counts = [f"values{at}" for at in self.steady]
        varying = [at for at in self.steady if (cells[f"values{at}"] > 1).any()]
        self.varying += varying
        self.steady = [at for at in self.steady if at not in varying]
        return cells.drop(*counts, *map(str, varying))

    def _merge(self, parts: list[tuple[pl.DataFrame, pl.DataFrame]]) -> None:
        """Moves the parts into the totals."""
        if not parts:
            return
        dropped = list(map(str, self.varying))
        cells = [self.cells, *(cells for cells, _ in parts)]
        cells = [frame.drop(dropped, strict=False) for frame in cells if len(frame)] or cells[-1:]
        # Files may type one column differently.
        mixed = [name for name in cells[0].columns if len({f[name].dtype for f in cells}) > 1]
        as_codes = pl.col(mixed).cast(pl.String).cast(pl.Categorical)
        self.cells = self._grouped(pl.concat(frame.with_columns(as_codes) for frame in cells))
        moments = [self.moments, *(moments for _, moments in parts)]
        self.moments = _by_moment(pl.concat(frame for frame in moments if frame.width))
        parts.clear()
        _check_memory(len(self.cells))

    def _merge_spellings(self) -> None:
        """Gives `North` and `north ` their commonest spelling. Codes such as `aB1` stay apart."""
        for name in map(str, self.keys):
            rows = self.cells.group_by(pl.col(name).cast(pl.String)).agg(n=pl.len())
            spellings = rows.sort("n", name, descending=[True, False])[name].to_list()
            commonest: dict[str, str] = {}
            usual = [commonest.setdefault(_series_name(each), each) for each in spellings]
            cells = self.cells[name].cast(pl.String).replace_strict(spellings, usual)
            self.cells = self.cells.with_columns(cells.cast(pl.Enum(sorted(commonest.values()))))
        self.cells = self._grouped(self.cells)


def _series_name(spelling: str) -> str:
    text = spelling.strip()
    is_plain = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    is_code = not is_plain and any(map(str.isdigit, text))
    return f"\0{text}" if is_code else category_key(text)


def _by_moment(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("time").agg(pl.min("line"), pl.sum("rows")).sort("time")


def _check_memory(n_cells: int) -> None:
    if n_cells * _BYTES_PER_CELL > allowed_memory():
        raise DataError(
            f"The series have {n_cells:,} periods or more in all, which is too many for "
            f"{allowed_memory() / 1e9:.1f} GB of memory.",
            hint=f"Give a longer {option('every')}, or fewer {option('series')} columns.",
        )


class _PeriodTable(StandIn):
    """One row for each series and whole period, on the first line that went into it."""

    def __init__(self, totals: _Totals, progress: Progress) -> None:
        super().__init__(totals.table)
        self._totals = totals
        self._period = totals.frequency.name
        self.unreadable = self.unreadable | dict.fromkeys(
            totals.varying, f"varies within {self._period}s"
        )
        self.notations = totals.notations
        self._block = self._rows(progress)
        totals.cells = pl.DataFrame()

        done = "Averaged" if totals.config.combine == "mean" else "Added up"
        rows = f"{counted(totals.n_rows, 'row')} by {self._period}"
        progress(Note(f"{done} {rows}, which gives {counted(len(self._block.lines), 'row')}."))
        if totals.varying:
            names = [self.header.names[position] for position in sorted(totals.varying)]
            hint = f"To use a number's mean, name it with {option('numeric', metavar='COLUMN')}."
            verb = "varies" if len(names) == 1 else "vary"
            text = f"Left out {listed(names)}, which {verb} within {self._period}s."
            progress(Note(text, hint=hint))

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        cells = {position: self._block.cells[position] for position in columns}
        yield ready(replace(self._block, cells=cells))

    def _rows(self, progress: Progress) -> Block:
        totals = self._totals
        frequency = totals.frequency
        moments = self._usual_moments(progress)
        first, last = frequency.index(moments[[0, -1]]).tolist()
        cells = totals.cells.filter(pl.col("period").is_between(first, last))
        keys = [cells[str(position)].to_physical() for position in totals.keys]
        series = row_codes(keys) if keys else np.zeros(len(cells), dtype=np.int64)
        rows = cells.select(
            "period",
            "line",
            *map(str, (*totals.keys, *totals.steady)),
            *map(self._combined, totals.numbers),
        )
        # With no exposure, a period says nothing of a rate.
        if totals.config.combine != "mean" and totals.exposure is None:
            periods = cells["period"].to_numpy()
            spacing = Spacing(frequency, periods[:0], np.arange(len(cells)), series, periods)
            rows = self._with_zeros(rows, spacing)
        first, last = self._whole_periods(moments, progress)
        rows = rows.filter(pl.col("period").is_between(first, last))
        rows = rows.sort("period", *map(str, totals.keys))
        rows = rows.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        columns = {int(name): rows[name] for name in rows.columns if name.isdigit()}
        columns[totals.time] = frequency.column(rows["period"].to_numpy())
        return Block(columns, rows["line"].to_numpy(), totals.faults)

    def _combined(self, position: int) -> pl.Expr:
        """A number's value for a period, which is null if none of its rows had one."""
        totals = self._totals
        is_mean = totals.config.combine == "mean"
        summed = [totals.weight] if is_mean else [totals.target, totals.exposure]
        total = pl.col(str(position))
        count = pl.col(f"n{position}")
        # Rounding takes away the error of summing floats, so that 0.1 + 0.2 is 0.3 in any order.
        value = (total if position in summed else total / count).round_sig_figs(13)
        return pl.when(count > 0).then(value)

    def _with_zeros(self, rows: pl.DataFrame, spacing: Spacing) -> pl.DataFrame:
        _check_memory(spacing.shape[0] * spacing.shape[1])
        present = spacing.on_grid(np.ones(len(rows), dtype=bool), False)
        added = AddedRows.of(spacing, ~present & np.maximum.accumulate(present, axis=1))
        target = str(self._totals.target)
        given = {
            "period": pl.Series(spacing.frequency.index(added.times)),
            "line": rows["line"].gather(added.previous),
            target: pl.Series(np.zeros(len(added.times))),
        }
        return pl.DataFrame(
            pl.concat([column, given[column.name]])
            if column.name in given
            else added.extend(column)
            for column in rows
        )

    def _usual_moments(self, progress: Progress) -> Floats:
        """The times that have rows, without the strays, which it warns of."""
        moments = self._totals.moments
        name = self.header.names[self._totals.time]
        # A lone sale stands out among the rows of whole days, and not among those of minutes.
        midnight = pl.col("time") // DAY * DAY
        days = _by_moment(moments.with_columns(midnight))
        span = usual_span(days["time"].to_numpy(), days["rows"].to_numpy())
        is_usual = midnight.is_between(*span)
        strays = days.filter(~is_usual).sort("line")
        if len(strays):
            place = self.places.describe(strays["line"][0])
            day = spell_time(strays["time"][0])
            progress(stray_note(int(strays["rows"].sum()), place, name, day))
        times = moments.filter(is_usual)["time"].to_numpy()
        if self._totals.frequency.step < DAY and not (times % DAY).any():
            raise DataError(
                f"{quoted(name)} has no times of day, so its rows cannot be combined by hour.",
                hint=f"Give {option('every', choice='day')}.",
            )
        return times

    def _whole_periods(self, moments: Floats, progress: Progress) -> tuple[int, int]:
        """The first and last period, less one that the table covers only in part."""
        frequency = self._totals.frequency
        periods, starts = np.unique(frequency.index(moments), return_index=True)
        ends = np.append(starts[1:], len(moments)) - 1
        # The time from each period's start to its first row, and from its last row to its end.
        leads = moments[starts] - frequency.times(periods)
        lags = frequency.times(periods + 1) - moments[ends]
        longest_gap = float(np.diff(moments).max(initial=0)) or np.inf
        margin = _MAX_UNCOVERED_SHARE * frequency.step
        partial = set()
        if leads[0] > _usual_limit(leads[1:], longest_gap) + margin:
            partial.add(int(periods[0]))
        if lags[-1] > _usual_limit(lags[:-1], longest_gap) + margin:
            partial.add(int(periods[-1]))
        first = int(periods[0]) + (periods[0] in partial)
        last = int(periods[-1]) - (periods[-1] in partial)
        covered = f"its rows run from {spell_time(moments[0])} to {spell_time(moments[-1])}"
        if first > last:
            raise DataError(
                f"{self.name} covers no whole {self._period}: {covered}.", hint="Give more rows."
            )
        for period in sorted(partial):
            start = spell_time(frequency.times(np.array([period]))[0])
            text = f"Left out the {self._period} from {start}, which the table covers only in part"
            progress(Note(f"{text}: {covered}."))
        return first, last


def _usual_limit(stretches: Floats, longest_gap: float) -> float:
    """The longest stretch with no row that is usual at one end of the other periods."""
    if len(stretches) < 3:
        return max(longest_gap, stretches.max(initial=0))
    median, high = np.quantile(stretches, [0.5, 0.9])
    return float(min(stretches.max(), high + (high - median)))
