"""The training pipeline: read, hold out, fit a schema, fit a network, calibrate sets, save."""

import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from peoplecli.errors import UsageError
from peoplecli.events import ColumnsFound, Epoch, Note, Progress
from peoplecli.messages import counted, listed, quoted
from peoplecli.model.background import summarise_numbers
from peoplecli.model.card import Card
from peoplecli.model.conformal import Calibration
from peoplecli.model.file import save_model
from peoplecli.model.origin import DataFile, Origin
from peoplecli.model.trained import Arrays, Contents, Model, Run
from peoplecli.schema.columns import Schema
from peoplecli.schema.describe import describe
from peoplecli.schema.fitting import examples_of, fit_schema
from peoplecli.schema.leaks import leaking_columns
from peoplecli.schema.reading import read_examples
from peoplecli.schema.rows import Examples
from peoplecli.training.folds import stratified_sample
from peoplecli.training.loop import fit
from peoplecli.training.recipes import recipe_for
from peoplecli.training.request import Method, Request

_HISTORY_POINTS = 250


def train_model(request: Request, method: Method, path: Path, progress: Progress) -> Model:
    origin = _origin(request, path.parent)
    dataset = request.read(progress)
    started = time.perf_counter()
    held = np.zeros(len(dataset), dtype=bool)
    if request.holdout:
        held = stratified_sample(
            dataset.labels, request.holdout, np.random.default_rng(method.seed)
        )
    schema = fit_schema(dataset, np.flatnonzero(~held))
    examples = examples_of(dataset, schema)
    del dataset  # Its text takes more memory than anything that follows.
    training, test = examples[np.flatnonzero(~held)], examples[np.flatnonzero(held)]
    del examples
    card = Card(
        schema=schema,
        network=method.network,
        preset=request.preset_name,
        training_rows=len(training),
        calibration=None,
    )
    if request.test is not None:
        with card.open(request.test, request.options, [schema.target.name]) as table:
            test = read_examples(table, schema, progress)[0]
    _announce(origin, schema, method, training, len(test), progress)

    recipe = recipe_for(method, request.preset, len(training))
    fitted = fit(schema, training, recipe, method.seed, progress)
    seconds = time.perf_counter() - started

    extras: Arrays = {"background": summarise_numbers(training.rows)}
    if len(test):
        probabilities = fitted.classifier.probabilities(test.rows)
        card = replace(card, calibration=Calibration.fit(probabilities, test.labels))
        if (origin.test or origin.data).digest is None:
            extras |= {"test_labels": test.labels, "test_probabilities": probabilities}
    if held.any():
        extras["holdout"] = np.packbits(held)
    run = Run(
        loss=method.loss,
        recipe=method.recipe,
        seed=method.seed,
        overrides=method.overrides,
        epochs=len(fitted.history),
        best_epoch=fitted.best_epoch,
        history=_thinned(fitted.history),
    )
    weights = {name: tensor.numpy() for name, tensor in fitted.classifier.state_dict().items()}
    contents = Contents(card, asdict(recipe.architecture), run, origin, weights, extras)
    return replace(save_model(path, contents), fit_seconds=seconds)


def _origin(request: Request, folder: Path) -> Origin:
    data = DataFile.of(request.data, folder)
    test = None if request.test is None else DataFile.of(request.test, folder)
    if test and test.digest and test.digest == data.digest:
        raise UsageError("--test holds the same rows as --data. Leave it out to hold out 20%.")
    options = request.options
    return Origin(
        data=data,
        test=test,
        options=replace(options, missing=list(options.missing)),
        ignore=list(request.task.ignore),
        categorical=list(request.task.categorical),
        numeric=list(request.task.numeric),
        holdout=request.holdout,
    )


def _announce(
    origin: Origin,
    schema: Schema,
    method: Method,
    training: Examples,
    n_test: int,
    progress: Progress,
) -> None:
    target = schema.target
    progress(ColumnsFound(describe(schema)))
    positive = f"; the positive class is {quoted(target.positive)}" if target.positive else ""
    progress(Note(f"Predicting {quoted(target.name)}: {listed(target.classes)}{positive}."))
    for name in leaking_columns(schema, training):
        text = (
            f"{quoted(name)} looks like a leak: it gives {quoted(target.name)} away by itself. "
            f"If it is not known at prediction time, retrain with --ignore {quoted(name)}."
        )
        progress(Note(text, warning=True))
    rows = (
        f"{counted(len(training), 'row')} of {origin.data.label}, with {n_test:,} kept for testing"
    )
    progress(Note(f"Training {method.network} ({method.loss}, {method.recipe}) on {rows}."))


def _thinned(history: list[Epoch]) -> list[Epoch]:
    step = -(-len(history) // _HISTORY_POINTS)
    return [each for each in history if (len(history) - each.epoch) % step == 0]
