"""Holds an export to PyTorch, through the scorer's own code and through the public inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from peoplecli.arrays import Floats
from peoplecli.exporting.probes import edge_rows, real_rows
from peoplecli.exporting.results import TOLERANCE, ParityCheck
from peoplecli.model.trained import Model
from peoplecli.networks.engine import TorchEngine
from peoplecli.schema.columns import FIRST_LEVEL, MISSING, CategoryColumn
from peoplecli.schema.rows import Rows
from peoplecli.scoring.runtime import OnnxEngine, open_session

_UNSEEN_TEXT = "a value that no training row held"


def check_parity(model: Model, export: OnnxEngine) -> list[ParityCheck]:
    network, schema = TorchEngine(model), model.contents.card.schema
    classes, checks = np.array(schema.target.classes, dtype=object), []
    for kind, rows in {"real": real_rows(model), "edge": edge_rows(schema)}.items():
        if rows is None:
            continue
        expected, scored = network.probabilities(rows), export.probabilities(rows)
        results = {
            "scorer": (classes[schema.target.decide(scored)], scored),
            "public inputs": _through_public_inputs(export, rows),
        }
        for through, (labels, found) in results.items():
            differs = labels != classes[schema.target.decide(expected)]
            checks.append(
                ParityCheck(
                    kind=kind,
                    through=through,
                    rows=len(rows),
                    max_abs_diff=float(np.nan_to_num(np.abs(found - expected).max(), nan=np.inf)),
                    label_mismatches=int((differs & ~_near_a_tie(expected)).sum()),
                )
            )
    return checks


def _near_a_tie(probabilities: Floats) -> NDArray[np.bool_]:
    ranked = np.sort(probabilities, axis=1)
    close: NDArray[np.bool_] = ranked[:, -1] - ranked[:, -2] <= 2 * TOLERANCE
    return close


def _through_public_inputs(export: OnnxEngine, rows: Rows) -> tuple[NDArray[Any], Floats]:
    schema, session = export.card.schema, open_session(export.content)
    texts = [_spelt(c, codes) for c, codes in zip(schema.categories, rows.codes, strict=True)]
    names = [export.inputs[column.name] for column in schema.in_row_order]
    columns = dict(zip(names, [*rows.numbers, *texts], strict=True))
    step = 8 * export.rows_per_run
    outputs = [
        session.run(["label", "probabilities"], {k: v[at : at + step] for k, v in columns.items()})
        for at in range(0, len(rows), step)
    ]
    labels, probabilities = zip(*outputs, strict=True)
    return np.concatenate(labels), np.concatenate(probabilities)


def _spelt(column: CategoryColumn, codes: NDArray[Any]) -> NDArray[np.object_]:
    """Text for each code, taking turns between the cases that the graph promises to know."""
    words = {MISSING: "", **dict(enumerate(column.levels, FIRST_LEVEL))}
    cases = [
        {code: case(word) for code, word in words.items()}
        for case in (str.lower, str.upper, str.title)
    ]
    # Two levels can share a case, as Turkish dotted and dotless i do in capitals.
    turns = [words, *(cased for cased in cases if len(set(cased.values())) == len(words))]
    texts = [
        turns[at % len(turns)].get(code, _UNSEEN_TEXT) for at, code in enumerate(codes.tolist())
    ]
    return np.array(texts, dtype=object)
