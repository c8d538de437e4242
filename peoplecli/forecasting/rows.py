"""Settles whether a table is one of series, and gives it one row for each series and period.

Stray dates and restated periods are left out, and periods that mean 0 get a row. Under `--every`,
`periods.py` has already made such rows.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from msgspec import structs

from peoplecli.arrays import Flags, Integers
from peoplecli.config import Config
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.calendar import PERIODS, Combining, Frequency
from peoplecli.forecasting.spacing import AddedRows, Spacing, is_crowded
from peoplecli.messages import counted, option, quoted
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.schema.series_keys import series_codes, time_column
from peoplecli.tables.categories import as_number
from peoplecli.tables.cells import normalize
from peoplecli.tables.equal_rows import first_rows

# Plain numbers in this range are taken for years.
_FIRST_YEAR = 1_500
_LAST_YEAR = 2_500


def settle_rows(
    dataset: Dataset, config: Config, progress: Progress, n_unknown: int = 0
) -> Dataset:
    """A table of series, on its grid and with its `frequency`. Any other is returned as it is.

    `n_unknown` rows of the table were left out, as their target was empty or they were bad.
    """
    time = time_column(dataset.columns)
    if time is None or time.unusable or not _is_quantity(dataset, config):
        return dataset
    if config.every:
        return replace(dataset, frequency=_combined_frequency(dataset, time, config))
    spacing = _spacing(dataset, time, without_copies=config.unique)
    is_only_column = all(column is time or column.unusable for column in dataset.columns)
    if not (config.series or is_only_column or _is_calendar(time, spacing)):
        return dataset
    has_repeats = is_crowded(spacing.series, spacing.periods)
    if has_repeats and config.ahead:
        raise DataError(_crowded_cause(dataset, time, spacing), hint=_crowded_hint(spacing, config))
    if dataset.target.classes:
        return dataset
    may_be_sparse = is_only_column or bool(config.ahead)
    if not (config.series or spacing.is_one_series(may_be_sparse=may_be_sparse)):
        return dataset

    spacing.check_size()
    dataset = replace(dataset, frequency=spacing.frequency)
    if len(spacing.strays):
        row = spacing.strays[0]
        progress(stray_note(len(spacing.strays), dataset.place(row), time.name, _time(time, row)))
    if has_repeats:
        progress(Note(_crowded_cause(dataset, time, spacing), True, _crowded_hint(spacing, config)))
        return _without(dataset, spacing.strays)
    assert dataset.times is not None
    repeats = spacing.copies(dataset.times - time.values.to_numpy())
    if len(repeats):
        progress(_repeat_note(dataset, time, repeats, spacing.frequency))
    dataset = _without(dataset, np.concatenate([spacing.strays, repeats]))
    return dataset if config.exposure else _with_zero_rows(dataset, n_unknown, progress)


def with_zero_examples(schema: Schema, examples: Examples) -> tuple[Examples, Integers]:
    """The examples and then their periods that mean 0, if training had such.

    Also gives each one's row among the given, which for an added one is its series' previous row.
    """
    rows = np.arange(len(examples))
    times = schema.times(examples.rows)
    frequency = schema.frequency
    if not (frequency and frequency.fills_gaps and times is not None and np.isfinite(times).any()):
        return examples, rows
    spacing = Spacing.of(times, schema.series_keys(examples.rows), frequency=frequency)
    added = AddedRows.for_zeros(spacing, examples.targets)
    columns = []
    for column, values in zip(schema.in_row_order, examples.rows.columns, strict=True):
        if column.name == schema.time:
            columns.append(np.append(values, added.times))
        else:
            cells = pl.Series(values.tolist() if column.array == "texts" else values)
            columns.append(added.extend(cells).to_numpy())
    rows = np.append(rows, added.previous)
    targets = np.append(examples.targets, np.zeros(len(added.times)))
    return replace(examples[rows], rows=schema.rows(columns, len(rows)), targets=targets), rows


def last_periods(dataset: Dataset, n_periods: int) -> Flags:
    """Which rows lie in the last `n_periods` that have any, or past them."""
    time = time_column(dataset.columns)
    # Periods follow the clock as it was written. `Dataset.times` are in UTC.
    times = dataset.times if time is None or time.unusable else time.values.to_numpy()
    assert times is not None
    is_date = time is not None and time.kind == "date"
    spacing = Spacing.of(times, is_date=is_date, frequency=dataset.frequency)
    frequency = spacing.frequency
    periods = np.unique(spacing.periods)
    if len(periods) < n_periods + 2:
        raise DataError(
            f"{option('ahead', n_periods)} holds out {frequency.describe(n_periods)}, and the "
            f"table has only {len(periods):,}, which leaves too few to learn from.",
            hint="Ask for fewer. The model still forecasts any date.",
        )
    is_late: Flags = frequency.index(times) >= periods[-n_periods]
    return is_late & np.isfinite(times)


def is_sample_of_one_series(dataset: Dataset, n_rows: int) -> bool:
    """Whether a sample's dates are far enough apart to be those of one series of `n_rows` rows."""
    time = time_column(dataset.columns)
    if time is None or time.kind != "date" or dataset.target.classes or dataset.times is None:
        return False
    gaps = np.diff(np.sort(dataset.times))
    # Months differ in length, and weekends may be absent, so half the periods may be empty.
    return len(gaps) > 1 and bool(0 < gaps.sum() <= 2 * n_rows * gaps.min())


def _is_quantity(dataset: Dataset, config: Config) -> bool:
    """A target of a few numbers, such as the units of a sale, is one if it is to be forecast."""
    target = dataset.target
    if not target.classes:
        return True
    is_chosen = config.task or normalize(target.name) in map(normalize, config.categorical)
    are_numbers = len(target.classes) > 2 and None not in map(as_number, target.classes)
    return bool(config.ahead and are_numbers and not is_chosen)


def _spacing(dataset: Dataset, time: RawColumn, *, without_copies: bool) -> Spacing:
    times = time.values.to_numpy()
    keys = series_codes(dataset.columns)
    if without_copies:
        rows = first_rows([time.values, pl.Series(keys), pl.Series(dataset.targets)])
        times = np.where(np.isin(np.arange(len(times)), rows), times, np.nan)
    return Spacing.of(times, keys, is_date=time.kind == "date")


def _is_calendar(time: RawColumn, spacing: Spacing) -> bool:
    """Beside other columns, a plain number is more often a count of the rows than a year."""
    times = time.values.to_numpy()[spacing.rows]
    return time.kind == "date" or bool(times.min() >= _FIRST_YEAR and times.max() <= _LAST_YEAR)


def _combined_frequency(dataset: Dataset, time: RawColumn, config: Config) -> Frequency:
    assert config.every is not None
    times = time.values.to_numpy()
    frequency = Frequency.every(config.every).as_written(times.astype(np.int64))
    Spacing.of(times, series_codes(dataset.columns), frequency=frequency).check_size()
    averaged = [column.name for column in dataset.columns if "numeric" in column.roles]
    combining = Combining(config.every, config.combine or "sum", tuple(averaged))
    return structs.replace(frequency, combining=combining)


def _without(dataset: Dataset, rows: Integers) -> Dataset:
    """The dataset less these rows, whose lines it records, so that they are not read again."""
    if not len(rows):
        return dataset
    lines = [] if dataset.lines is None else dataset.lines[rows].tolist()
    kept = dataset.take(np.delete(np.arange(len(dataset)), rows))
    return replace(kept, skipped=(*dataset.skipped, *lines))


def _with_zero_rows(dataset: Dataset, n_unknown: int, progress: Progress) -> Dataset:
    time = time_column(dataset.columns)
    assert time is not None
    assert dataset.frequency is not None
    assert dataset.times is not None
    times = time.values.to_numpy()
    keys = series_codes(dataset.columns)
    spacing = Spacing.of(times, keys, frequency=dataset.frequency)
    added = AddedRows.for_zeros(spacing, dataset.targets)
    # The gaps may be rows that the table lists with an empty target, which says unknown.
    if len(added.times) <= 2 * n_unknown:
        return dataset
    n_series = len(np.unique(keys[added.previous]))
    every = every_option(dataset.frequency)
    note = Note(
        f"{quoted(dataset.target.name)} is taken to be 0 in "
        f"{dataset.frequency.describe(len(added.times))} with no row, in "
        f"{counted(n_series, 'series', 'series')} whose values or seasons suggest it.",
        hint=f"If such periods are unknown, give {every} {option('combine', choice='mean')}.",
    )
    progress(note)
    all_times = pl.Series(np.append(times, added.times))
    utc_offsets = dataset.times[added.previous] - times[added.previous]
    return replace(
        dataset.take(np.append(np.arange(len(dataset)), added.previous)),
        columns=[
            replace(column, values=all_times if column is time else added.extend(column.values))
            for column in dataset.columns
        ],
        targets=np.append(dataset.targets, np.zeros(len(added.times))),
        times=np.append(dataset.times, added.times + utc_offsets),
        frequency=structs.replace(dataset.frequency, fills_gaps=True),
    )


# Messages.


def stray_note(n_rows: int, place: str, name: str, time: str) -> Note:
    return Note(
        f"Left out {counted(n_rows, 'row')} whose {quoted(name)} is far from all others: "
        f"{place} holds {time}.",
        warning=True,
        hint="If that is a slip, correct it.",
    )


def spell_time(seconds: float) -> str:
    text = str(np.datetime64(int(seconds), "s"))
    return text.removesuffix("T00:00:00").replace("T", " ")


def _time(column: RawColumn, row: int) -> str:
    time = column.values[int(row)]
    return spell_time(time) if column.kind == "date" else f"{time:.15g}"


def _repeat_note(dataset: Dataset, time: RawColumn, rows: Integers, frequency: Frequency) -> Note:
    return Note(
        f"Left out {counted(len(rows), 'row')} whose period is listed again later: "
        f"{dataset.place(rows[0])} holds {_time(time, rows[0])}.",
        warning=True,
        hint=f"If such rows add up, give {every_option(frequency)}.",
    )


def _crowded_cause(dataset: Dataset, time: RawColumn, spacing: Spacing) -> str:
    rows = spacing.repeats()
    return (
        f"The rows are not one to each {spacing.frequency.name}, so they give no forecast of "
        f"{quoted(dataset.target.name)} by period: {len(rows):,} share theirs with a later row, "
        f"as {dataset.place(rows[0])} does ({_time(time, rows[0])})."
    )


def _crowded_hint(spacing: Spacing, config: Config) -> str:
    hint = "Add the rows of each period up first."
    if spacing.frequency.is_date:
        hint = f"To add them up, give {every_option(spacing.frequency)}, or a longer period."
    series = option("series", metavar="COLUMN")
    column = "another column" if config.series else "a column"
    return f"{hint} If {column} tells them apart, give {series}."


def every_option(frequency: Frequency) -> str:
    """The flag for the shortest period that holds the table's step. Sales by the hour get days."""
    names = [name for name, step in PERIODS.items() if step >= frequency.step and name != "hour"]
    return option("every", choice=names[0] if names else "year")
