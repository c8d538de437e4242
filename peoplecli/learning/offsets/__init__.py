"""What is known of a prediction before any learner sees a row, with a file for each kind."""

from dataclasses import replace

import msgspec
import numpy as np

from peoplecli.config import Config
from peoplecli.learning.offsets.base import Offset
from peoplecli.learning.offsets.exposure import ExposureOffset
from peoplecli.learning.offsets.series.offset import SeriesOffset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

# From the learners' output outwards.
OFFSETS: dict[str, type[Offset]] = {"series": SeriesOffset, "exposure": ExposureOffset}


def offsets_for(schema: Schema) -> dict[str, Offset]:
    return {name: kind(schema) for name, kind in OFFSETS.items() if kind.columns(schema)}


def learnt_schema(schema: Schema) -> Schema:
    """The schema of the columns that the offsets leave to the learners."""
    taken = {name for kind in OFFSETS.values() for name in kind.columns(schema)}
    features = [column for column in schema.features if column.name not in taken]
    target = schema.target
    if schema.frequency and isinstance(target, Regression) and not target.objective.predicts_mean:
        target = target.with_objective("mse", None)  # The forecaster's table holds the quantile.
    return msgspec.structs.replace(schema, features=features, target=target)


def fit_offsets(
    schema: Schema, examples: Examples, config: Config
) -> tuple[dict[str, Offset], Examples]:
    """The fitted offsets, and the columns, targets and weights that they leave to the learners."""
    offsets = offsets_for(schema)
    targets = examples.targets
    weights = examples.weights
    if not offsets:
        return offsets, examples
    for offset in reversed(offsets.values()):
        shift, factor, more = offset.fit(schema, examples, config)
        targets = (targets - shift) / factor
        weights = more if weights is None else weights * more
    assert weights is not None
    learnt = learnt_schema(schema)
    columns = dict(zip((c.name for c in schema.in_row_order), examples.rows.columns, strict=True))
    rows = learnt.rows([columns[column.name] for column in learnt.in_row_order], len(examples))
    weights = weights if weights.any() else np.ones(len(examples))
    return offsets, replace(examples, rows=rows, targets=targets, weights=weights)
