"""Advice on the split: by time, by group, as series, or into folds."""

from collections.abc import Iterator

import polars as pl

from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.forecasting.checks import find_panel_key
from peoplecli.inspection.targets import is_count, quantities
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import RawColumn, has_identifier_name

_ENOUGH_TEST_ROWS = 200
_SAMPLE = 1_000
_DATES_TRIED = 3
_FEW_UNITS = 12


def folds_notes(n_test_rows: int, config: Config) -> Iterator[Note]:
    """Suggests cross-validation where the holdout is too small to measure on."""
    chosen = config.folds or not config.holdout or config.split_time is not None
    if not chosen and config.article is None and n_test_rows < _ENOUGH_TEST_ROWS:
        yield Note(
            f"Metrics from {counted(n_test_rows, 'test row')} are rough.",
            hint=f"To test on every row, and learn from all of them, give {option('folds', 5)}.",
        )


def split_notes(dataset: Dataset, config: Config) -> Iterator[Note]:
    """Suggests the split that a date, or an identifier on many rows, calls for."""
    if config.split_time is not None or config.split_group is not None:
        return
    if dates := [c.name for c in dataset.columns if c.kind == "date"]:
        yield Note(
            f"The rows have a date, {quoted(dates[0])}. If the model will score later rows, a "
            "random split flatters it.",
            hint=f"Give {option('split_time', dates[0])}.",
        )
    for column in filter(_may_name_entities, dataset.columns):
        present = column.present()
        if len(present) >= 1.2 * (distinct := present.n_unique()) and distinct >= 20:
            yield Note(
                f"{quoted(column.name)} looks like an identifier, with "
                f"{len(present) / distinct:.1f} rows for each value. If the model will score new "
                "ones, a random split flatters it.",
                warning=has_identifier_name(column.name),
                hint=f"Give {option('split_group', column.name)}.",
            )
            return


def series_note(dataset: Dataset, config: Config) -> Note | None:
    """Suggests forecasting where a quantity has one row for each key and date."""
    if config.series or config.split_group is not None:
        return None
    values = quantities(dataset, config)
    if values is None or (dataset.target.classes and not is_count(values)):
        return None
    given = [column for column in dataset.columns if column.is_time]
    for time in given or [c for c in dataset.columns if c.kind == "date"][:_DATES_TRIED]:
        others = [column for column in dataset.columns if column is not time]
        if time.values.dtype.is_float() and (key := find_panel_key(others, time.values.to_numpy())):
            flags = [option("series", name) for name in key]
            flags += [] if given else [option("split_time", time.name)]
            return Note(
                f"There is one row for each {listed(key)} and {quoted(time.name)}, as in a panel.",
                hint="To forecast each series from its latest level and its season, "
                f"give {' '.join(flags)}.",
            )
    return None


def _may_name_entities(column: RawColumn) -> bool:
    """It is named like an identifier, or holds many codes, addresses or short names."""
    if column.kind not in ("string", "category") or column.unusable:
        return False
    if has_identifier_name(column.name):
        return True
    present = column.present()
    sample = present.head(_SAMPLE).str.strip_chars()
    short = sample.str.contains(r"^\S+( \S+)?$").sum() > 0.9 * len(sample)
    short = short and not sample.str.contains("|", literal=True).sum() > 0.1 * len(sample)  # Tags.
    return short and present.n_unique() >= max(50, len(present) / 100) and not _measures(sample)


def _measures(cells: pl.Series) -> bool:
    """Whether they are numbers in a few forms: `2.2kg`, `500 g`, `1.5`, `10-20`, `9:30`."""
    numeric = cells.str.contains(r"^[<>~(+\-\p{Sc} ]*\d")
    codes = cells.str.contains(r"^\d+$|^[\d ()+]+([-. ]\d+){2,}$|^\d{3,}-\d{3,}$")
    forms = cells.filter(numeric).str.replace_all(r"[\d.,\s]+", "").str.to_lowercase()
    return (numeric & ~codes).sum() > 0.8 * len(cells) and forms.n_unique() <= _FEW_UNITS
