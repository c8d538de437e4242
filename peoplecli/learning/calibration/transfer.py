"""What held-out rows say of the model that ships: test results, conformal scores and profiles.

After folds or a refit, that model has learnt from those rows, so the earlier fits were tested in
its place. It stores their results unchanged. Its conformal scores come from their errors, once
those are adjusted to its level and to the scale of its spreads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import numpy as np
import torch

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.learning.calibration.level import (
    cut_into_stretches,
    drifts_steadily,
    ends_after_step,
    later_shifts,
)
from peoplecli.learning.calibration.link import fit_class_shift
from peoplecli.learning.criteria import CrossEntropy, MeanAndSpread, Softmax
from peoplecli.learning.loading import TorchEngine
from peoplecli.model.card import Holdout
from peoplecli.model.model import Results
from peoplecli.model.sketch import find_repeats, hash_rows
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression, Target
from peoplecli.tasks.conformal import Calibration

_SAMPLE_ROWS = 5_000
_MAX_STRETCHES = 8
_ROWS_PER_STRETCH = 50


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One fit's results on its test `rows`.

    `multiplies` says whether its link turns a shift of the raw output into a factor.
    """

    target: Target
    multiplies: bool
    rows: Integers
    results: Results
    chance_repeats: float

    @classmethod
    def of(
        cls,
        engine: TorchEngine,
        training: Examples,
        test: Examples,
        rows: Integers,
        naive_forecasts: Mapping[str, Floats],
    ) -> Self:
        schema = engine.schema
        repeated, chance_repeats = find_repeats(test, hash_rows(training), whole=True)
        results = Results(
            test.targets,
            engine.outputs(test.rows),
            test.weights,
            test.groups,
            repeated,
            schema.exposures(test.rows),
            schema.times(test.rows),
            schema.series_keys(test.rows),
            **naive_forecasts,
        )
        return cls(
            target=schema.target,
            multiplies=_multiplies(engine),
            rows=rows,
            results=results,
            chance_repeats=chance_repeats,
        )


@dataclass(frozen=True, kw_only=True)
class Tested:
    """What the trials say of the model that ships. The defaults are for one with no test rows.

    `prior` is `target.prior` of the holdout model, kept because its test baselines use it. It is
    None unless a single holdout was followed by a refit.
    """

    results: Results | None = None
    calibration: Calibration | None = None
    holdout: Holdout = field(default_factory=Holdout)
    chance_repeats: float = 0.0
    prior: list[float] | None = None


def transfer(
    trials: Sequence[Trial],
    shipped: TorchEngine,
    dataset: Dataset,
    config: Config,
    *,
    refitted: bool,
) -> Tested:
    """Carries the trials' results over to the model that ships."""
    if not trials:
        return Tested()
    schema = shipped.schema
    by_time = config.split_time is not None
    rows = np.concatenate([trial.rows for trial in trials])
    order = np.argsort(rows)
    results = _concatenate([trial.results for trial in trials])[order]
    if not results.row_weights.any():
        results = replace(results, weights=None)

    outputs = results.outputs
    if refitted:
        held_out = schema.examples(dataset, rows[order]).rows
        # Each fit numbers the series by its own levels.
        results = replace(results, series=schema.series_keys(held_out))
        if by_time and not schema.is_series:  # A series takes its ranges from its own backtest.
            relevelled, stepped = zip(*map(_relevel, trials), strict=True)
            outputs = np.concatenate(relevelled)[order]
            results = replace(results, relevelled=outputs if stepped[-1] else None)
        if not schema.is_series and not schema.target.classes:
            outputs = _with_spread_of(shipped, held_out, outputs, by_time=by_time)

    n_groups = None if results.groups is None else len(np.unique(results.groups))
    return Tested(
        results=results,
        calibration=schema.target.calibrate(results.targets, outputs, results.weights),
        holdout=Holdout(by_time, refitted, n_groups),
        chance_repeats=float(np.mean([trial.chance_repeats for trial in trials])),
        prior=trials[0].target.prior if refitted and len(trials) == 1 else None,
    )


def prediction_profiles(
    engine: TorchEngine, rows: Rows, validation: Results | None
) -> tuple[list[NumberColumn], int]:
    """Reference distributions of predictions for drift detection, and the number of rows sampled.

    There is one for a sample of these rows, one for the same rows with later dates, and one for
    the validation rows.
    """
    schema = engine.schema
    sample = rows[_sampled(len(rows))]
    output_sets = [engine.outputs(sample)]
    if any(column.is_time for column in schema.numbers):
        output_sets.append(engine.outputs(_with_later_dates(sample, schema)))
    if validation:
        output_sets.append(validation.outputs)
    profiles = []
    for outputs in output_sets:
        profile = NumberColumn.fit("prediction", schema.target.summarise(outputs))
        profiles.append(msgspec.structs.replace(profile, typical=[]))
    return profiles, len(sample)


def _concatenate(parts: Sequence[Results]) -> Results:
    """The parts end to end, with the arrays that all of them have."""
    by_part = [part.arrays() for part in parts]
    names = [name for name in by_part[0] if all(name in arrays for arrays in by_part)]
    return Results(**{name: np.concatenate([arrays[name] for arrays in by_part]) for name in names})


def _relevel(trial: Trial) -> tuple[Floats, bool]:
    """A trial's outputs without the changes of level in its test rows, which a refit has seen.

    A steady drift stays in, since later rows will drift away from the refit just as far. The flag
    says whether the level had settled at a new height by the end.
    """
    results = trial.results
    times = np.zeros(len(results)) if results.times is None else results.times
    stretches = cut_into_stretches(times, _MAX_STRETCHES, _ROWS_PER_STRETCH)
    parts = [results[np.flatnonzero(stretches == index)] for index in range(stretches.max() + 1)]
    shifts = np.stack([_best_shift(trial, part) for part in parts])
    if drifts_steadily(shifts):
        return results.outputs, False
    return _shifted_outputs(trial, shifts[stretches]), ends_after_step(shifts)


def _best_shift(trial: Trial, results: Results) -> Floats:
    """The shift that fits these rows best: of each class's logit, or of a number's log or rate."""
    target = trial.target
    weights = results.row_weights if results.row_weights.any() else np.ones(len(results))
    if not isinstance(target, Regression):
        return _best_logit_shift(len(target.classes), results, weights)
    predictions = results.outputs[:, 0]
    best_constant = target.objective.best_constant
    if trial.multiplies:
        predictions = predictions.clip(min=1e-9 * target.scale)
        return np.log([best_constant(results.targets / predictions, weights * predictions) or 1.0])
    exposures = _exposures(results)
    rate_errors = (results.targets - predictions) / exposures
    return np.array([best_constant(rate_errors, weights * exposures)])


def _best_logit_shift(n_classes: int, results: Results, weights: Floats) -> Floats:
    link = Softmax(n_classes)
    logits = torch.tensor(results.outputs.T).clamp(min=1e-12).log()
    if link.d_out == 1:
        logits = logits[1:] - logits[:1]
    row_weights = torch.from_numpy(weights / weights.mean()).float()
    classes = torch.tensor(results.targets).long()
    shift = fit_class_shift(CrossEntropy(link), logits, classes, row_weights)
    return link.logits(shift)[:, 0].numpy()


def _shifted_outputs(trial: Trial, row_shifts: Floats) -> Floats:
    outputs = trial.results.outputs
    if trial.target.classes:
        scaled = outputs * np.exp(row_shifts)
        return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))
    if trial.multiplies:
        return np.asarray(outputs * np.exp(row_shifts))
    only_predictions = [1, 0]
    return np.asarray(outputs + row_shifts * _exposures(trial.results)[:, None] * only_predictions)


def _with_spread_of(shipped: TorchEngine, rows: Rows, outputs: Floats, *, by_time: bool) -> Floats:
    """A regression's `[N, 2]` outputs for these rows, with spreads on the shipped model's scale."""
    sampled = _sampled(len(rows))
    sample = _with_later_dates(rows[sampled], shipped.schema) if by_time else rows[sampled]
    shipped_sizes = np.abs(shipped.outputs(sample)).mean(0)
    tested_sizes = np.abs(outputs[sampled]).mean(0).clip(min=1e-300)
    prediction_ratio, spread_ratio = shipped_sizes / tested_sizes
    if _multiplies(shipped):  # A spread then grows with its prediction.
        spread_ratio = spread_ratio / prediction_ratio
    scaled: Floats = outputs * [1, spread_ratio]
    return scaled


def _multiplies(engine: TorchEngine) -> bool:
    if engine.pipeline.network is None:
        return False
    link = engine.pipeline.link
    return isinstance(link, MeanAndSpread) and link.positive


def _exposures(results: Results) -> Floats:
    return np.ones(len(results)) if results.exposures is None else results.exposures


def _sampled(n_rows: int) -> Integers:
    return np.random.default_rng(0).permutation(n_rows)[:_SAMPLE_ROWS]


def _with_later_dates(rows: Rows, schema: Schema) -> Rows:
    return replace(rows, numbers=rows.numbers + later_shifts(schema, rows.numbers))
