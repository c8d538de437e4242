"""Which rows test a model: a holdout, folds, the periods ahead, or a table of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from peoplecli.arrays import Integers
from peoplecli.config import Config
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.periods import by_period_for
from peoplecli.forecasting.rows import last_periods, with_zero_examples
from peoplecli.inspection.duplicates import distinct_rows
from peoplecli.learning.splits import Split, Splitter, usable
from peoplecli.messages import counted, option
from peoplecli.model.card import open_for_schema
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tables.faults import Reject
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample

_MIN_ROWS_TO_TRAIN_ONCE = 400_000
_TEST_ROWS_IF_TRAINED_ONCE = 20_000


@dataclass(frozen=True)
class HoldoutTable:
    """The table that `--test` names. It can be read once training has fitted a schema."""

    sources: Sequence[Source]
    options: ReadOptions
    sample: Sample
    reject: Reject | None = None

    def read(self, schema: Schema, config: Config, progress: Progress) -> Examples:
        target = [schema.target.name]
        is_preset = config.article is not None
        with open_for_schema(schema, self.sources, self.options, target, is_preset) as table:
            periods = by_period_for(schema, table, progress, config.on_error)
            reader = RowReader(self.sample.of(periods, progress), schema, labelled=True)
            examples, _, _ = reader.read_examples(
                progress, on_error=config.on_error, reject=self.reject
            )
        if schema.frequency:
            text = "The model does not learn from the test rows, so its forecast starts at them."
            ahead = option("ahead", metavar="N")
            hint = f"To forecast past them, train on both tables with {ahead}."
            progress(Note(text, warning=True, hint=hint))
        return with_zero_examples(schema, examples)[0]


def for_table_size(config: Config, n_rows: int) -> Config:
    """In place of the default holdout, a large table spares so few rows that it needs no refit.

    The latest rows of a split in time are always worth learning.
    """
    is_plain = config.holdout and config.refit is None and config.split_time is None
    if not is_plain or n_rows < _MIN_ROWS_TO_TRAIN_ONCE:
        return config
    return replace(config, holdout=_TEST_ROWS_IF_TRAINED_ONCE / n_rows, refit=False)


def holdout_splits(dataset: Dataset, config: Config, progress: Progress) -> list[Split]:
    """The training and test rows of each tested fit. With `unique`, copies are in neither."""
    rows: Integers = np.arange(len(dataset))
    if config.unique:
        rows = distinct_rows(dataset, progress)
    splitter = Splitter.of(dataset).take(rows)
    random = np.random.default_rng(config.seed)
    if config.ahead:
        splits = [Split.of(last_periods(dataset, config.ahead)[rows])]
    elif config.folds is None:
        splits = [splitter.holdout(config.holdout, random)]
        if splitter.ordered or splitter.groups is not None:
            _warn_if_far_from_share(len(splits[0].test), len(rows), config.holdout, progress)
    elif len(rows) < 2 * config.folds:
        raise DataError(
            f"{counted(len(rows), 'row')} are too few for {config.folds} folds.",
            hint=f"Lower {option('folds')}.",
        )
    else:
        splits = usable(splitter.folds(config.folds, random))
    return [Split(rows[split.train], rows[split.test]) for split in splits]


def _warn_if_far_from_share(n_held_out: int, n_rows: int, share: float, progress: Progress) -> None:
    if not share * n_rows / 2 <= n_held_out <= 2 * share * n_rows:
        text = (
            f"{n_held_out:,} of {counted(n_rows, 'row')} are held out, far from {share:.0%}, as "
            "rows of one group or time stay together."
        )
        progress(Note(text, warning=True))
