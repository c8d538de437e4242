"""What held-out rows say of the model that ships: test results, conformal scores and profiles.

After folds or a refit, that model has learnt from those rows, and earlier fits were tested in its
stead. Their results pass to it as they are. Their errors are first brought to its level and scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
import torch

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting import baselines
from peoplecli.learning.calibration.level import cut_into_stretches, later_shifts
from peoplecli.learning.calibration.link import fit_class_shift
from peoplecli.learning.criteria import CrossEntropy, Softmax
from peoplecli.learning.loading import TorchEngine
from peoplecli.model.card import Holdout
from peoplecli.model.model import Model, Results
from peoplecli.model.sketch import find_repeats, hash_rows
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples, Rows
from peoplecli.tasks import Regression

_PROFILED_ROWS = 5_000
_MOST_STRETCHES = 8
_ROWS_PER_STRETCH = 50
_SETTLED_STRETCHES = 3


@dataclass(frozen=True)
class Trial:
    """One fit's results on its test `rows`, and the share of them that would repeat by chance."""

    model: Model
    rows: Integers
    results: Results
    by_chance: float

    @classmethod
    def of(cls, model: Model, training: Examples, test: Examples, rows: Integers) -> Self:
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


def transfer(trials: Sequence[Trial], shipped: Model, dataset: Dataset) -> Model:
    """The shipped model, with the trials' results in row order and the coverage that they give."""
    schema = shipped.card.schema
    refitted = shipped is not trials[0].model
    rows = np.concatenate([trial.rows for trial in trials])
    order = np.argsort(rows)
    results = _joined([trial.results for trial in trials])[order]
    results = results if results.row_weights.any() else replace(results, weights=None)
    outputs = results.outputs
    if refitted:
        held_out = schema.examples(dataset, rows[order]).rows
        # Each fit numbers the series by its own levels.
        results = replace(results, series=schema.series_keys(held_out))
    if refitted and not schema.is_series:  # A series takes its ranges from its own backtest.
        if shipped.config.split_time is not None:
            relevelled, stepped = zip(*map(_relevelled, trials), strict=True)
            outputs = np.concatenate(relevelled)[order]
            results = replace(results, relevelled=outputs if stepped[-1] else None)
        outputs = _with_spread_of(shipped, held_out, outputs)
    n_groups = None if results.groups is None else len(np.unique(results.groups))
    card = msgspec.structs.replace(
        shipped.card,
        calibration=schema.target.calibrate(results.targets, outputs, results.weights),
        holdout=Holdout(shipped.config.split_time is not None, refitted, n_groups),
    )
    tested_target = trials[0].model.card.schema.target
    run = replace(
        shipped.run,
        test_rows=len(results),
        chance_repeats=float(np.mean([trial.by_chance for trial in trials])),
        tested_prior=tested_target.prior if refitted and len(trials) == 1 else None,
    )
    return replace(shipped, card=card, run=run, extras=shipped.extras | results.arrays("test_"))


def _joined(parts: Sequence[Results]) -> Results:
    arrays = [part.arrays() for part in parts]
    shared = [name for name in arrays[0] if all(name in each for each in arrays)]
    return Results(**{name: np.concatenate([each[name] for each in arrays]) for name in shared})


def _relevelled(trial: Trial) -> tuple[Floats, bool]:
    """A trial's outputs, less the changes of level in its test rows, which a refit has seen.

    A steady drift stays in, since later rows will drift away from the refit just as far. The flag
    says whether the level had settled at a new height by the end.
    """
    results = trial.results
    times = np.zeros(len(results)) if results.times is None else results.times
    stretches = cut_into_stretches(times, _MOST_STRETCHES, _ROWS_PER_STRETCH)
    parts = [results[np.flatnonzero(stretches == at)] for at in range(stretches.max() + 1)]
    shifts = np.stack([_best_shift(trial.model, part) for part in parts])
    if _drifts(shifts):
        return results.outputs, False
    latest = shifts[-_SETTLED_STRETCHES:]
    stepped = len(latest) > 1 and (np.ptp(latest, axis=0) < np.abs(latest.mean(axis=0)) / 2).any()
    return _shifted(trial.model, results, shifts[stretches]), bool(stepped)


def _shifted(model: Model, results: Results, shifts: Floats) -> Floats:
    if model.classes:
        scaled = results.outputs * np.exp(shifts)
        return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))
    if _multiplies(model):
        return np.asarray(results.outputs * np.exp(shifts))
    return np.asarray(results.outputs + shifts * _exposures(results)[:, None] * [1, 0])


def _drifts(shifts: Floats) -> bool:
    """Whether the median change between stretches is two standard errors from 0. No step is."""
    if len(changes := np.diff(shifts, axis=0)) < 3:
        return False
    drift = np.median(changes, axis=0)
    error = 2 * np.median(np.abs(changes - drift), axis=0) / np.sqrt(len(changes))
    return bool((np.abs(drift) > 2 * error).any())


def _best_shift(model: Model, results: Results) -> Floats:
    """What these rows would add to each class's logit, or to a number's log or rate."""
    target = model.card.schema.target
    weights = results.row_weights if results.row_weights.any() else np.ones(len(results))
    if not isinstance(target, Regression):
        link = Softmax(len(target.classes))
        logits = torch.tensor(results.outputs.T).clamp(min=1e-12).log()
        logits = logits[1:] - logits[:1] if link.d_out == 1 else logits
        row_weights = torch.from_numpy(weights / weights.mean()).float()
        classes = torch.tensor(results.targets).long()
        shift = fit_class_shift(CrossEntropy(link), logits, classes, row_weights)
        return link.logits(shift)[:, 0].numpy()
    predictions = results.outputs[:, 0]
    best_constant = target.objective.best_constant
    if _multiplies(model):
        sizes = predictions.clip(min=1e-9 * target.scale)
        return np.log([best_constant(results.targets / sizes, weights * sizes) or 1.0])
    sizes = _exposures(results)
    return np.array([best_constant((results.targets - predictions) / sizes, weights * sizes)])


def _multiplies(model: Model) -> bool:
    """Whether a number's link turns a shift into a factor."""
    return bool(model.architecture["centre"])


def _exposures(results: Results) -> Floats:
    return np.ones(len(results)) if results.exposures is None else results.exposures


def _with_spread_of(shipped: Model, rows: Rows, outputs: Floats) -> Floats:
    """Outputs for these rows, with any spread scaled as the shipped model will scale its own."""
    if shipped.classes:
        return outputs
    kept = np.random.default_rng(0).permutation(len(rows))[:_PROFILED_ROWS]
    is_in_time = shipped.config.split_time is not None
    to_come = _outputs(shipped, _later(shipped, rows[kept]) if is_in_time else rows[kept])
    means, spreads = np.abs(to_come).mean(0) / np.abs(outputs[kept]).mean(0).clip(min=1e-300)
    scaled: Floats = outputs * [1, spreads / means if _multiplies(shipped) else spreads]
    return scaled


def with_profiles(model: Model, examples: Examples) -> Model:
    """Records the distributions that predictions usually have, by which scoring detects drift.

    There is one for these rows, one for them once time moves on, and one for the validation rows.
    """
    schema = model.card.schema
    rows = examples.rows[np.random.default_rng(0).permutation(len(examples))[:_PROFILED_ROWS]]
    outputs = [_outputs(model, rows)]
    if any(column.is_time for column in schema.numbers):
        outputs.append(_outputs(model, _later(model, rows)))
    if validation := model.results("validation"):
        outputs.append(validation.outputs)
    fitted = [NumberColumn.fit("prediction", schema.target.summarise(each)) for each in outputs]
    profiles = [msgspec.structs.replace(each, typical=[]) for each in fitted]
    card = msgspec.structs.replace(model.card, profiles=profiles, profiled_rows=len(rows))
    return replace(model, card=card)


def _later(model: Model, rows: Rows) -> Rows:
    return replace(rows, numbers=rows.numbers + later_shifts(model.card.schema, rows.numbers))


def _outputs(model: Model, rows: Rows) -> Floats:
    return TorchEngine(model.card.schema, model.architecture, model.weights).outputs(rows)
