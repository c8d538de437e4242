"""The one fit: a dataset and a config in, a model in memory out."""

import time
from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.errors import UsageError
from peoplecli.events import ColumnsFound, Epoch, Event, Note, Progress, silent
from peoplecli.inspection import diagnostics
from peoplecli.learning.engine import TorchEngine
from peoplecli.learning.loading import describe
from peoplecli.learning.splits import Split, Splitter
from peoplecli.learning.train import train_pipeline
from peoplecli.messages import counted, quoted
from peoplecli.model.card import Card
from peoplecli.model.file import with_fingerprint
from peoplecli.model.model import Model, Results, Run
from peoplecli.model.sketch import find_repeats, hash_rows, make_sketch
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

_HISTORY_POINTS = 250
_PROFILED_ROWS, _FEWEST_PROFILED = 5_000, 200
_VALIDATION_CELLS = 400_000
_WEEK = 7 * 86_400


def fit(
    dataset: Dataset,
    config: Config,
    split: Split | None = None,
    *,
    read_test: Callable[[Card], Examples] | None = None,
    progress: Progress = silent,
) -> Model:
    """Fit on the training rows of `split`, by default the config's holdout, and test on the rest.

    `read_test` supplies test rows from elsewhere, once there is a schema to read them by.
    """
    started, warnings = time.monotonic(), []

    def noting(event: Event) -> None:
        if isinstance(event, Note) and event.warning:
            warnings.append(event.text)
        progress(event)

    settled, splitter = _for_task(config, dataset), Splitter.of(dataset)
    split = split or _holdout(dataset, splitter, config, noting)
    rows, refits = np.sort(np.concatenate(split)), config.refit and bool(len(split.test))

    def within(share: float) -> Config:
        """The config with this share of the time that is left, less a little for finishing."""
        if config.time_limit is None:
            return settled
        left = 0.97 * config.time_limit - (time.monotonic() - started)
        return replace(settled, time_limit=max(share * left, 1e-3))

    card = _make_card(dataset, split.train, config)
    training = card.schema.examples(dataset, split.train)
    test = read_test(card) if read_test else card.schema.examples(dataset, split.test)
    _announce(dataset, card.schema, settled, training, test, noting)
    model = _fit_model(
        card, within(0.45 if refits else 1), training, splitter.take(split.train), noting
    )
    model = _tested(model, training, test)
    if refits:
        progress(Note(f"Training again, on all {counted(len(rows), 'row')}."))
        card = _make_card(dataset, rows, config)
        training = card.schema.examples(dataset, rows)
        model = _refitted(model, _fit_model(card, within(1), training, splitter.take(rows), noting))
    model = _profiled(model, test if len(test) >= _FEWEST_PROFILED else training)

    extras = model.extras | {"sketch": make_sketch(hash_rows(training))}
    held, used = (np.bincount(own, minlength=len(dataset)) > 0 for own in (split.test, rows))
    extras |= {k: np.packbits(v) for k, v in {"holdout": held, "copies": ~used}.items() if v.any()}
    run = replace(model.run, rows=len(dataset), warnings=warnings)
    seconds = time.monotonic() - started
    return with_fingerprint(
        replace(model, config=config, run=run, extras=extras, fit_seconds=seconds)
    )


def _for_task(config: Config, dataset: Dataset) -> Config:
    target = dataset.target
    if config.loss not in (None, *target.losses):
        raise UsageError(
            f"--loss {config.loss} is for classes, and {quoted(target.name)} is a number. "
            "Leave it out, or give --task classification."
        )
    return replace(config, loss=config.loss or target.losses[0])


def _holdout(dataset: Dataset, splitter: Splitter, config: Config, progress: Progress) -> Split:
    rows = (
        diagnostics.distinct_rows(dataset, progress) if config.unique else np.arange(len(dataset))
    )
    own = splitter.take(rows).holdout(config.holdout, np.random.default_rng(config.seed))
    wanted = config.holdout * len(rows)
    in_blocks = splitter.ordered or splitter.groups is not None
    if in_blocks and not wanted / 2 <= len(own.test) <= 2 * wanted:
        text = (
            f"{len(own.test):,} of {counted(len(rows), 'row')} are held out, far from "
            f"{config.holdout:.0%}, as rows of one group or time stay together."
        )
        progress(Note(text, warning=True))
    return Split(rows[own.train], rows[own.test])


def _make_card(dataset: Dataset, rows: Integers, config: Config) -> Card:
    return Card(
        schema=Schema.fit(dataset, rows),
        network=config.network,
        preset=config.article.name if config.article else None,
        training_rows=len(rows),
    )


def _announce(
    dataset: Dataset,
    schema: Schema,
    config: Config,
    training: Examples,
    test: Examples,
    progress: Progress,
) -> None:
    progress(ColumnsFound(schema.describe()))
    progress(Note(f"Predicting {quoted(schema.target.name)}: {schema.target.describe()}."))
    for note in diagnostics.training_notes(dataset, schema, training, test, config):
        progress(note)
    method = f"{config.network} ({config.loss}, {config.recipe})"
    rows = f"{counted(len(training), 'row')}, with {len(test):,} kept for testing"
    progress(Note(f"Training {method} on {rows}."))


def _fit_model(
    card: Card, config: Config, training: Examples, splitter: Splitter, progress: Progress
) -> Model:
    assert config.loss is not None
    fitted, extras = train_pipeline(card.schema, training, splitter, config, progress), {}
    # Validation results serve to set a threshold, which takes two classes.
    if len(fitted.validation_rows) and card.schema.target.classes:
        most = _VALIDATION_CELLS // card.schema.target.n_outputs
        kept = np.random.default_rng(0).permutation(len(fitted.validation_rows))[:most]
        rows = fitted.validation_rows[kept]
        weights = None if training.weights is None else training.weights[rows]
        results = Results(training.targets[rows], fitted.validation_outputs[kept], weights)
        extras = results.arrays("validation_")
    run = Run(
        loss=config.loss,
        epochs=len(fitted.history),
        best_epoch=fitted.best_epoch,
        history=_thinned(fitted.history),
        rows=len(training),
        test_rows=0,
    )
    return Model(
        card=card,
        config=config,
        run=run,
        architecture=describe(fitted.architecture),
        weights=fitted.weights,
        extras=extras,
    )


def _outputs(model: Model, rows: Rows) -> Floats:
    return TorchEngine(model.card.schema, model.architecture, model.weights).outputs(rows)


def _tested(model: Model, training: Examples, test: Examples) -> Model:
    """The model with its results on the test rows, and the conformal scores that they give."""
    if not len(test):
        return model
    weights = test.weights if test.weights is not None and test.weights.any() else None
    outputs = _outputs(model, test.rows)
    repeated, by_chance = find_repeats(test, hash_rows(training), whole=True)
    results = Results(test.targets, outputs, weights, test.groups, repeated)
    calibration = model.card.schema.target.calibrate(test.targets, outputs, weights)
    return replace(
        model,
        card=msgspec.structs.replace(model.card, calibration=calibration),
        run=replace(model.run, test_rows=len(test), chance_repeats=by_chance),
        extras=model.extras | results.arrays("test_"),
    )


def _refitted(before: Model, after: Model) -> Model:
    """The new weights, with the results of the fit that had not seen the test rows."""
    card = msgspec.structs.replace(after.card, calibration=before.card.calibration)
    run = replace(
        after.run,
        test_rows=before.run.test_rows,
        chance_repeats=before.run.chance_repeats,
        tested_prior=before.card.schema.target.prior,
    )
    return replace(after, card=card, run=run, extras=before.extras)


def _profiled(model: Model, examples: Examples) -> Model:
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


def _thinned(history: list[Epoch]) -> list[Epoch]:
    step = max(-(-len(history) // _HISTORY_POINTS), 1)
    return [each for at, each in enumerate(history, 1) if (len(history) - at) % step == 0]
