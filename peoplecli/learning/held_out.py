"""What a fit records from rows that it did not train on: results, calibration and profiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.evaluation import baselines
from peoplecli.learning.engine import TorchEngine
from peoplecli.model.card import Holdout
from peoplecli.model.model import Model, Results
from peoplecli.model.sketch import find_repeats, hash_rows
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Examples, Rows

_PROFILED_ROWS = 5_000
_WEEK = 7 * 86_400


class Trial(NamedTuple):
    """One model's results on its test `rows`, and the share of them that would repeat by chance."""

    model: Model
    rows: Integers
    results: Results
    by_chance: float

    @classmethod
    def of(cls, model: Model, training: Examples, test: Examples, rows: Integers) -> "Trial":
        schema = model.card.schema
        repeated, by_chance = find_repeats(test, hash_rows(training), whole=True)
        results = Results(
            test.targets,
            _outputs(model, test.rows),
            test.weights,
            test.groups,
            repeated,
            schema.exposures(test.rows),
            schema.times(test.rows),
            schema.series_keys(test.rows),
            **baselines.forecasts(model, test.rows),
        )
        return cls(model, rows, results, by_chance)


def with_trials(model: Model, trials: Sequence[Trial], config: Config) -> Model:
    """The model with the trials' results in row order, and the conformal scores that they give.

    It may be a later fit than theirs, which has learnt from their test rows too.
    """
    parts = [trial.results.arrays() for trial in trials]
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    results = Results(**{name: np.concatenate([part[name] for part in parts]) for name in shared})
    results = results[np.argsort(np.concatenate([trial.rows for trial in trials]))]
    results = results if results.row_weights.any() else replace(results, weights=None)
    target, is_later = model.card.schema.target, model is not trials[0].model
    card = msgspec.structs.replace(
        model.card,
        calibration=target.calibrate(results.targets, results.outputs, results.weights),
        holdout=Holdout.of(replace(config, refit=config.refit and is_later), results.groups),
    )
    run = replace(
        model.run,
        test_rows=len(results),
        chance_repeats=float(np.mean([trial.by_chance for trial in trials])),
        tested_prior=trials[-1].model.card.schema.target.prior
        if is_later and len(trials) == 1
        else None,
    )
    extras = dict(model.extras)
    if is_later and len(trials) == 1:  # A rule is never set on the rows that test it.
        extras = {k: v for k, v in extras.items() if not k.startswith("validation_")}
        extras |= {k: v for k, v in trials[0].model.extras.items() if k.startswith("validation_")}
    return replace(model, card=card, run=run, extras=extras | results.arrays("test_"))


def with_profiles(model: Model, examples: Examples) -> Model:
    """Records what predictions normally look like, so that a scoring run can tell if they drift.

    There are several normal looks: on these rows, on validation rows, and once time moves on.
    """
    schema = model.card.schema
    rows = examples.rows[np.random.default_rng(0).permutation(len(examples))[:_PROFILED_ROWS]]
    outputs = [_outputs(model, rows)]
    if times := [(at, column) for at, column in enumerate(schema.numbers) if column.is_time]:
        for at, column in times:  # By whole weeks, so that hours and weekdays stay as they are.
            rows.numbers[at] += ((column.high - column.low) // (52 * _WEEK) + 1) * 52 * _WEEK
        outputs.append(_outputs(model, rows))
    if validation := model.results("validation"):
        outputs.append(validation.outputs)
    profiles = [
        msgspec.structs.replace(
            NumberColumn.fit("prediction", schema.target.summarise(own)), typical=[]
        )
        for own in outputs
    ]
    card = msgspec.structs.replace(model.card, profiles=profiles, profiled_rows=len(rows))
    return replace(model, card=card)


def _outputs(model: Model, rows: Rows) -> Floats:
    return TorchEngine(model.card.schema, model.architecture, model.weights).outputs(rows)
