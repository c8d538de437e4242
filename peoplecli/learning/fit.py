"""The one fit: a dataset and a config in, a model in memory out.

`fit` splits the rows, calls `fit_one` for each split and tests the result, calls it again on all
rows if the model is to be refitted, and builds the `Model` from what those steps returned.
"""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from peoplecli.arrays import Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import UsageError
from peoplecli.events import Advance, ColumnsFound, Event, Note, Progress, silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.panel import calendar_note
from peoplecli.inspection import diagnostics
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.calibration import Calibrated, calibrate
from peoplecli.learning.calibration.transfer import Trial, transfer
from peoplecli.learning.findings import Findings
from peoplecli.learning.holdout import HoldoutTable, holdout_splits
from peoplecli.learning.loading import TorchEngine, stored_architecture, stored_weights
from peoplecli.learning.marginals import with_marginal
from peoplecli.learning.pipeline import Exposure, Pipeline, needs_network, network_schema
from peoplecli.learning.problem import Deadline
from peoplecli.learning.recipes import with_default_loss
from peoplecli.learning.record import Fitted, build_model, stored_results, tested_model
from peoplecli.learning.splits import Split, Splitter, used_rows
from peoplecli.learning.train import train_network
from peoplecli.messages import counted, option, quoted
from peoplecli.model.file import with_tested_fit
from peoplecli.model.model import Model
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tensors import training_threads

if TYPE_CHECKING:
    from peoplecli.forecasting.forecaster import Forecaster

_NETWORK_SHARE = 0.88  # Of a fit's time limit, if a marginal network follows.
_FITTING_SHARE = 0.97  # Of a time limit. The rest is for testing and saving.
_MIN_SHARE_TO_REUSE = 0.7  # Of the rows, that a tested fit must have learnt from.
# With fewer rows, the default model's refit has about 0.8% less error if it validates afresh.
_MIN_ROWS_TO_REUSE = 8_000


@dataclass(frozen=True)
class TrainingRows:
    """The rows of one fit, encoded by a schema that was fitted on them alone."""

    schema: Schema
    examples: Examples
    splitter: Splitter


def fit(
    dataset: Dataset,
    config: Config,
    split: Split | None = None,
    *,
    test_table: HoldoutTable | None = None,
    seconds_spent: float = 0.0,
    progress: Progress = silent,
) -> Model:
    """Fit on the training rows of each split and test on the rest, or on a `test_table`.

    Unless `refit` is False, the model that is returned has then learnt from the held-out rows too.
    A given `split` replaces the config's, and is not refitted.
    `seconds_spent` is how much of any time limit has already passed.
    """
    clock = _Clock(config.time_limit, seconds_spent)
    log = _WarningLog(progress)
    if config.loss:
        target = dataset.target.with_objective(config.loss, config.quantile)
        dataset = replace(dataset, target=target)
    splits = [split] if split else holdout_splits(dataset, config, log)
    has_holdout = split is None and any(len(rows) for _, rows in splits)
    refits = has_holdout and config.refit is not False

    trials = []
    for index, (train_rows, test_rows) in enumerate(splits):
        training = prepare(dataset, train_rows, config)
        if test_table:
            test = test_table.read(training.schema, config, progress)
            test_rows = np.arange(len(test))
        else:
            test = training.schema.examples(dataset, test_rows)
        if index == 0:
            _announce(dataset, training, test, len(splits), config, log)
        n_fits = len(splits) + 1 if refits else len(splits)
        deadline = clock.deadline(n_fits_left=n_fits - index)
        fit_progress = _fold_progress(index, len(splits), log) if config.folds else log
        ships = split is None and not refits and index == len(splits) - 1
        fitted = fit_one(training, config, deadline, fit_progress, ships=ships)
        if len(test):
            naive = baselines.naive_forecasts(training.schema, fitted.series_history, test.rows)
            trials.append(Trial.of(fitted.engine, training.examples, test, test_rows, naive))

    last_tested = fitted
    if refits:
        all_rows = used_rows(splits)
        progress(Note(f"Training again, on all {counted(len(all_rows), 'row')}."))
        training = prepare(dataset, all_rows, config)
        findings = _reusable_findings(last_tested, splits, all_rows, config)
        fitted = fit_one(training, config, clock.deadline(n_fits_left=1), log, findings, ships=True)
        if findings:  # Only the tested fit has validation losses.
            fitted = replace(fitted, history=last_tested.history)
        test = training.schema.examples(dataset, splits[-1].test)
    for note in fitted.notes:
        log(note)

    tested = transfer(trials, fitted.engine, dataset, config, refitted=refits)
    model = build_model(
        fitted,
        tested,
        config,
        dataset=dataset,
        splits=splits,
        training=training.examples,
        test=test,
        warnings=log.warnings,
        seconds=clock.elapsed(),
    )
    if not refits:
        return model
    return with_tested_fit(model, tested_model(model, last_tested, dataset, splits[-1]))


def _reusable_findings(
    tested: Fitted, splits: list[Split], all_rows: Integers, config: Config
) -> Findings | None:
    """What a holdout's fit found, unless its rows were too few or too early to speak for all."""
    train_rows = splits[-1].train
    is_like_all_rows = len(train_rows) >= _MIN_SHARE_TO_REUSE * len(all_rows)
    if not (tested.findings and is_like_all_rows) or config.folds or config.split_time is not None:
        return None
    # A bag learns from every row although each fold validates on some. A single network cannot.
    if config.network == "ensemble" and len(train_rows) < _MIN_ROWS_TO_REUSE:
        return None
    return tested.findings.renumbered(np.searchsorted(all_rows, train_rows))


def prepare(dataset: Dataset, rows: Integers, config: Config) -> TrainingRows:
    """Fits a schema on these rows, and encodes them."""
    schema = Schema.fit(dataset, rows)
    _check_directions(schema)
    if config.holidays and schema.frequency is None:
        series = option("series", metavar="COLUMN")
        raise UsageError(
            f"{option('holidays')} is for forecasts, and these rows are no series of numbers.",
            hint=f"Give {series} or {option('every', metavar='PERIOD')}, or leave it out.",
        )
    examples = schema.examples(dataset, rows)
    schema = with_default_loss(schema, examples, config)
    return TrainingRows(schema, examples, Splitter.of(dataset).take(rows))


def fit_one(
    training: TrainingRows,
    config: Config,
    deadline: Deadline,
    progress: Progress,
    findings: Findings | None = None,
    *,
    ships: bool,
) -> Fitted:
    """Fits any forecaster first, then a network on what it leaves, and calibrates the network.

    Only the fit that `ships` learns to answer for rows with unknown cells. The articles' do not.
    """
    schema = training.schema
    examples = training.examples
    exposures = schema.exposures(examples.rows)
    exposure = None if exposures is None else Exposure.fit(schema, exposures)
    reliance: list[float] = []
    with training_threads(allowed_cores(config.threads)) as pool:
        forecaster = _fit_forecaster(schema, examples, config) if schema.frequency else None
        network = Calibrated(architecture=Architecture(network=config.network))
        if needs_network(schema):
            inputs = network_schema(schema)
            remainder = _left_to_network(schema, examples, forecaster)
            splitter = training.splitter
            has_marginal = ships and not config.article
            time_left = deadline.remainder(_NETWORK_SHARE if has_marginal else 1)
            trained = train_network(
                inputs, remainder, splitter, config, pool, time_left, progress, findings
            )
            network = calibrate(schema, remainder.rows, trained)
            if has_marginal:
                layer = forecaster.layer if forecaster else None
                network, reliance = with_marginal(
                    schema, examples.rows, trained, network, layer, config, deadline.remainder(1)
                )

    validation_rows = network.validation_rows
    if forecaster:
        forecaster = forecaster.with_network_errors(validation_rows, network.validation_outputs)
        schema = msgspec.structs.replace(schema, target=forecaster.target)
    validation = None
    if schema.target.classes and len(validation_rows):
        validation = stored_results(examples[validation_rows], network.validation_outputs)

    pipeline = Pipeline(schema, network.parts, forecaster.layer if forecaster else None, exposure)
    weights = stored_weights(pipeline)
    architecture = stored_architecture(network.architecture)
    return Fitted(
        architecture=architecture,
        weights=weights,
        engine=TorchEngine(schema, architecture, weights),
        validation=validation,
        history=network.history,
        members=network.members,
        reliance=reliance,
        outlook=forecaster.outlook if forecaster else None,
        series_history=baselines.history_arrays(schema, examples),
        notes=forecaster.notes if forecaster else [],
        findings=network.findings,
    )


def _fit_forecaster(schema: Schema, examples: Examples, config: Config) -> "Forecaster":
    from peoplecli.forecasting.forecaster import Forecaster  # It needs SciPy, a slow import.

    return Forecaster.fit(schema, examples, config)


def _left_to_network(
    schema: Schema, examples: Examples, forecaster: "Forecaster | None"
) -> Examples:
    """The columns, targets and weights that the network learns from.

    Under an exposure its target is a rate, and after a forecaster a ratio to the expected value.
    """
    exposures = schema.exposures(examples.rows)
    if exposures is None and forecaster is None:
        return examples
    targets = examples.targets
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    if exposures is not None:
        objective = schema.target.as_regression().objective
        _, rate_weights = objective.as_rates(exposures, None, exposures)
        targets = targets / exposures
        weights = weights * rate_weights
    if forecaster:
        targets = (targets - forecaster.shift) / forecaster.factor
        weights = weights * forecaster.weights
    if not weights.any():
        weights = np.ones(len(examples))

    names = [column.name for column in schema.in_row_order]
    columns = dict(zip(names, examples.rows.columns, strict=True))
    inputs = network_schema(schema)
    rows = inputs.rows([columns[column.name] for column in inputs.in_row_order], len(examples))
    return replace(examples, rows=rows, targets=targets, weights=weights)


def _check_directions(schema: Schema) -> None:
    """Refuses a monotone constraint that no network could keep."""
    target = schema.target
    for role in ("increasing", "decreasing"):
        for name in getattr(schema, role):
            if len(target.classes) > 2:
                target.require_two_classes(option(role))
            if name == schema.time:
                raise UsageError(
                    f"{option(role)} cannot hold for {quoted(name)}, which dates the rows: "
                    "past the training period the model keeps one level."
                )
            if name == schema.exposure and (role == "decreasing" or target.may_be_negative):
                raise UsageError(
                    f"{option(role)} cannot hold for {quoted(name)}, to which the prediction is "
                    "proportional."
                )


# Time and progress.


class _Clock:
    """The time since `fit` began, and each fit's share of what is left of a time limit."""

    def __init__(self, time_limit: float | None, seconds_spent: float) -> None:
        self._started = time.monotonic()
        self._seconds = None if time_limit is None else time_limit - seconds_spent

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def deadline(self, n_fits_left: int) -> Deadline:
        if self._seconds is None:
            return Deadline(None)
        seconds_left = _FITTING_SHARE * self._seconds - self.elapsed()
        return Deadline(max(seconds_left / n_fits_left, 1e-3))


class _WarningLog:
    """Passes events on, and keeps the warnings for the model file. A refit repeats none."""

    def __init__(self, progress: Progress) -> None:
        self.warnings: list[str] = []
        self._progress = progress

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note) and event.warning:
            text = event.discreet or event.text
            if text in self.warnings:
                return
            self.warnings.append(text)
        self._progress(event)


def _fold_progress(index: int, n_folds: int, progress: Progress) -> Progress:
    """A callback that shows only how far a fold has come, under the fold's name."""

    def report(event: Event) -> None:
        if isinstance(event, Advance):
            progress(replace(event, task=f"Fold {index + 1} of {n_folds}"))

    return report


def _announce(
    dataset: Dataset,
    training: TrainingRows,
    test: Examples,
    n_splits: int,
    config: Config,
    progress: Progress,
) -> None:
    """Says how the columns were understood, what is doubtful in them, and what will be trained."""
    schema = training.schema
    examples = training.examples
    # A series is described up to its last period.
    described = prepare(dataset, np.arange(len(dataset)), config) if schema.frequency else training
    target = described.schema.target
    progress(ColumnsFound(described.schema.describe()))
    progress(Note(f"Predicting {quoted(target.name)}: {target.describe()}."))
    for note in diagnostics.training_notes(dataset, schema, examples, test, config):
        progress(note)
    if schema.frequency:
        progress(calendar_note(described.schema, described.examples))
    if config.folds:
        rows = f"{n_splits} folds in turn, to test every row"
    else:
        rows = f"{counted(len(examples), 'row')}, with {len(test):,} kept for testing"
    progress(Note(f"Training on {rows}."))
