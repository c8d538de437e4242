"""One row from values as a person says them. A misspelling is an error here, never a guess."""

from collections.abc import Mapping

import polars as pl

from peoplecli.errors import DataError
from peoplecli.messages import listed, printable, quoted, suggestion
from peoplecli.model.card import Card
from peoplecli.schema.columns import UNSEEN, Schema
from peoplecli.schema.reading import Batch, RowReader
from peoplecli.tables.names import Header
from peoplecli.tables.options import ReadOptions


def read_person(card: Card, values: Mapping[str, object], options: ReadOptions) -> Batch:
    schema = card.schema
    cells = _by_feature(schema, values)
    frame = pl.DataFrame(
        {name: [cell] for name, cell in cells.items()}, dict.fromkeys(cells, pl.String)
    )
    with card.open(frame, options) as table:
        batch = next(RowReader(table, schema).pieces())()
    if batch.faults:
        raise DataError(str(batch.faults[0]))
    for column, code in zip(schema.categories, batch.rows.codes[:, 0], strict=True):
        if code == UNSEEN:
            cell = cells[column.name] or ""
            raise DataError(
                f"{quoted(column.name)} has no category {quoted(cell)}. "
                f"{suggestion(cell, column.codes())}"
            )
    return batch


def _by_feature(schema: Schema, values: Mapping[str, object]) -> dict[str, str | None]:
    given, cells = Header("The command", list(values)), list(values.values())
    found = {column.name: given.find(column.name, column.aliases) for column in schema.features}
    # The target and the columns left out are no mistake, and have no effect.
    unused = Header("The model", [schema.target.name, *(column.name for column in schema.left_out)])
    for at, name in enumerate(given.names):
        if at not in found.values() and not unused.has(name):
            if Header("The model", list(found)).has(name):
                raise DataError(f"{quoted(name)} is given twice. Give each column once.")
            raise DataError(f"The model has no column {quoted(name)}. {suggestion(name, found)}")
    if absent := [name for name, at in found.items() if at is None]:
        raise DataError(
            f"No value is given for {listed(absent)}. "
            f"Give each as COLUMN=VALUE, or as {printable(absent[0])}= if it is missing."
        )
    return {
        name: None if cells[at] is None else str(cells[at])
        for name, at in found.items()
        if at is not None
    }
