"""Fits a schema and reads by it, with no network."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from peoplecli.config import Config
from peoplecli.events import Note, Reporter, silent
from peoplecli.forecasting.rows import settle_rows
from peoplecli.inference.records import given_values, read_records
from peoplecli.model.card import Card
from peoplecli.model.stored import from_json, to_json
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import Dataset, read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.schema.kept import Contract, KeptInference
from peoplecli.schema.read import RowReader
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.support import save


@dataclass
class Fitted:
    dataset: Dataset
    schema: Schema
    notes: str
    rejects: list

    @property
    def card(self):
        return Card(schema=self.schema, network="linear", preset=None, training_rows=1)

    def summary(self, name="x"):
        return next(each for each in self.schema.describe() if each.name == name)

    def values(self, name="x"):
        return next(c.values.to_list() for c in self.dataset.columns if c.name == name)

    def read(self, source, **options):
        """The rows of a file to score, and their tally."""
        with self.card.open(source, ReadOptions(**options)) as table:
            rows, _, tally = RowReader(table, self.schema).read_all(silent)
        return rows, tally

    def examples(self, source, **settings):
        with self.card.open(source, ReadOptions()) as table:
            reader = RowReader(table, self.schema, labelled=True)
            return reader.read_examples(silent, **settings)[0]

    def records(self, *records):
        return read_records(self.card, records, given_values(self.schema, records), None)


def fitted(source, *, options=None, n_training=None, target="y", like=None, **settings):
    """`source` is a path, or columns for a CSV file. Without a `y`, it gets one of numbers.

    The table is read through the schema `like`, or else through one that is inferred.
    """
    if isinstance(source, dict):
        n_rows = len(next(iter(source.values())))
        source = save("t.csv", pl.DataFrame({"y": np.arange(n_rows) + 0.5, **source}))
    config, events, rejects = Config(target=target, **settings), [], []
    progress = Reporter(events.append)
    with open_table(source, options or ReadOptions(), [target]) as table:
        cells = read_cells(table, config, progress)
        kept = KeptInference(cells, config, Contract(like, {}), progress) if like else None
        schema = infer_schema(cells, config, progress, kept)
        dataset = read_dataset(
            cells, schema, progress, on_error=config.on_error, reject=rejects.append
        )
    dataset = settle_rows(dataset, config, progress)
    schema = Schema.fit(dataset, np.arange(n_training or len(dataset)))
    notes = " ".join(event.text for event in events if isinstance(event, Note))
    listed = [row for frame in rejects for row in frame.rows()]
    return Fitted(dataset, from_json(to_json(schema), Schema), notes, listed)
