"""The one fit: a dataset and a config in, a model in memory out."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Advance, ColumnsFound, Epoch, Event, Note, Progress, silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.checks import calendar_note
from peoplecli.inspection import diagnostics
from peoplecli.learning.calibration import calibrate
from peoplecli.learning.calibration.transfer import Trial, transfer, with_profiles
from peoplecli.learning.loading import describe
from peoplecli.learning.offsets import Offset
from peoplecli.learning.recipes import with_default_loss
from peoplecli.learning.splits import Split, Splitter, usable
from peoplecli.learning.train import train_pipeline
from peoplecli.messages import counted, option, quoted
from peoplecli.model.card import Card
from peoplecli.model.file import with_fingerprint
from peoplecli.model.model import Model, Results, Run
from peoplecli.model.sketch import hash_rows, make_sketch
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.schema.series import last_periods
from peoplecli.tasks import Regression
from peoplecli.tensors import training_threads

_HISTORY_POINTS = 250
_FEWEST_PROFILED = 200
_VALIDATION_CELLS = 400_000


def fit(
    dataset: Dataset,
    config: Config,
    split: Split | None = None,
    *,
    read_test: Callable[[Card], Examples] | None = None,
    progress: Progress = silent,
) -> Model:
    """Fit on the training rows of `split`, by default the config's, and test on the rest.

    After folds, under `refit`, or where the latest rows were held out, the model that is returned
    has then learnt from all the rows. `read_test` supplies test rows from elsewhere, once there is
    a schema to read them by.
    """
    run = _Run(dataset, config, progress)
    splits = [split] if split else run.splits()
    all_rows: Integers = np.unique(np.concatenate([np.concatenate(each) for each in splits]))
    held_out = np.concatenate([each.test for each in splits])
    wants_refit = config.refit or config.folds is not None or config.split_time is not None
    refits = wants_refit and split is None and len(held_out) > 0
    trials = []
    for at, (train_rows, test_rows) in enumerate(splits):
        card, training = run.prepare(train_rows)
        test = read_test(card) if read_test else card.schema.examples(run.dataset, test_rows)
        if not at:
            run.announce(card.schema, training, test, len(splits))
        label = f"Fold {at + 1} of {len(splits)}" if config.folds else None
        model = run.train(card, training, train_rows, len(splits) - at + refits, label)
        if len(test):
            tested_rows = np.arange(len(test)) if read_test else test_rows
            trials.append(Trial.of(model, training, test, tested_rows))
    if refits:
        progress(Note(f"Training again, on all {counted(len(all_rows), 'row')}."))
        card, training = run.prepare(all_rows)
        model = run.train(card, training, all_rows, 1, None)
        test = card.schema.examples(run.dataset, splits[-1].test)
    model = transfer(trials, model, run.dataset) if trials else model
    model = with_profiles(model, test if len(test) >= _FEWEST_PROFILED else training)
    return run.finish(model, training, all_rows, held_out)


class _Run:
    """The steps of `fit`, which share its clock and keep its warnings."""

    def __init__(self, dataset: Dataset, config: Config, progress: Progress) -> None:
        if isinstance(target := dataset.target, Regression) and config.loss:
            dataset = replace(dataset, target=target.with_objective(config.loss, config.quantile))
        self.dataset = dataset
        self._config = config
        self._progress = progress
        self._splitter = Splitter.of(dataset)
        self._started = time.monotonic()
        self._warnings: list[str] = []

    def splits(self) -> list[Split]:
        config = self._config
        every = np.arange(len(self.dataset))
        rows = diagnostics.distinct_rows(self.dataset, self._tell) if config.unique else every
        splitter = self._splitter.take(rows)
        random = np.random.default_rng(config.seed)
        if config.ahead:
            splits = [Split.of(last_periods(self.dataset, config.ahead)[rows])]
        elif config.folds is None:
            splits = [splitter.holdout(config.holdout, random)]
            self._check_holdout(len(splits[0].test), len(rows))
        elif len(rows) < 2 * config.folds:
            raise DataError(
                f"{counted(len(rows), 'row')} are too few for {config.folds} folds.",
                hint=f"Lower {option('folds')}.",
            )
        else:
            splits = usable(splitter.folds(config.folds, random))
        return [Split(rows[train], rows[test]) for train, test in splits]

    def prepare(self, rows: Integers) -> tuple[Card, Examples]:
        schema = Schema.fit(self.dataset, rows)
        article = self._config.article
        _check_directions(schema)
        examples = schema.examples(self.dataset, rows)
        schema = with_default_loss(schema, examples, self._config)
        card = Card(
            schema=schema,
            network=self._config.network,
            preset=article.name if article else None,
            training_rows=len(rows),
        )
        return card, examples

    def announce(self, schema: Schema, training: Examples, test: Examples, n_splits: int) -> None:
        config = self._config
        self._tell(ColumnsFound(schema.describe()))
        self._tell(Note(f"Predicting {quoted(schema.target.name)}: {schema.target.describe()}."))
        for note in diagnostics.training_notes(self.dataset, schema, training, test, config):
            self._tell(note)
        if schema.frequency:
            self._tell(calendar_note(schema, training))
        rows = f"{counted(len(training), 'row')}, with {len(test):,} kept for testing"
        rows = f"{n_splits} folds in turn, to test every row" if config.folds else rows
        how = f"{self._loss(schema)}, {config.recipe}"
        self._tell(Note(f"Training {config.network} ({how}) on {rows}."))

    def train(
        self, card: Card, training: Examples, rows: Integers, n_left: int, label: str | None
    ) -> Model:
        """Trains and calibrates a model, in its share of the time for `n_left` fits.

        Under a `label`, such as a fold's, it reports nothing but its progress.
        """
        config = self._config
        if config.time_limit is not None:
            left = 0.97 * config.time_limit - (time.monotonic() - self._started)
            config = replace(config, time_limit=max(left / n_left, 1e-3))

        def briefly(event: Event) -> None:
            if isinstance(event, Advance):
                self._tell(replace(event, task=label or event.task))

        schema = card.schema
        progress = briefly if label else self._tell
        with training_threads(allowed_cores(config.threads)) as pool:
            splitter = self._splitter.take(rows)
            trained = train_pipeline(schema, training, splitter, config, pool, progress)
            validation_outputs = calibrate(schema, trained)
        extras = baselines.history_arrays(schema, training)
        if len(validation_outputs) and schema.target.classes:  # Only classes have decision rules.
            validation = training[trained.problem.validation_rows.numpy()]
            extras |= _sampled_results(validation, validation_outputs).arrays("validation_")
        run = Run(
            loss=self._loss(schema),
            epochs=len(trained.history),
            best_epoch=max((each.epoch for each in trained.history if each.best), default=None),
            history=_thinned(trained.history),
            rows=len(self.dataset),
            test_rows=0,
            members={each.name: round(share, 3) for each, share in trained.blend.weights.items()},
        )
        pipeline = trained.pipeline
        for offset in pipeline.offsets.values():
            assert isinstance(offset, Offset)
            offset.calibrate(trained.problem.validation_rows.numpy(), validation_outputs)
            card = offset.recorded_in(card)
            for note in offset.notes if n_left == 1 else ():  # Of the fit that ships.
                self._tell(note)
        architecture = replace(trained.architecture, keeps_level=pipeline.level is not None)
        return Model(
            card=card,
            config=self._config,
            run=run,
            architecture=describe(architecture),
            weights={k: v.contiguous().numpy() for k, v in pipeline.state_dict().items()},
            extras=extras,
        )

    def finish(self, model: Model, training: Examples, rows: Integers, held: Integers) -> Model:
        """Records which rows were used and which held out, so that `eval` can find them again."""
        extras = model.extras | {"sketch": make_sketch(hash_rows(training))}
        is_held, is_used = (
            np.bincount(each, minlength=len(self.dataset)) > 0 for each in (held, rows)
        )
        masks = {"holdout": is_held, "copies": ~is_used}
        extras |= {name: np.packbits(mask) for name, mask in masks.items() if mask.any()}
        if self.dataset.skipped:
            extras["skipped"] = np.array(self.dataset.skipped)
        run = replace(model.run, warnings=self._warnings)
        seconds = time.monotonic() - self._started
        return with_fingerprint(replace(model, run=run, extras=extras, fit_seconds=seconds))

    def _loss(self, schema: Schema) -> str:
        if isinstance(schema.target, Regression):
            return schema.target.loss
        return self._config.loss or "cross-entropy"

    def _tell(self, event: Event) -> None:
        if isinstance(event, Note) and event.warning:
            if (kept := event.discreet or event.text) in self._warnings:
                return  # A refit has the same things to say.
            self._warnings.append(kept)
        self._progress(event)

    def _check_holdout(self, n_held: int, n_rows: int) -> None:
        share = self._config.holdout
        splitter = self._splitter
        in_blocks = splitter.ordered or splitter.groups is not None
        if in_blocks and not share * n_rows / 2 <= n_held <= 2 * share * n_rows:
            text = (
                f"{n_held:,} of {counted(n_rows, 'row')} are held out, far from {share:.0%}, as "
                "rows of one group or time stay together."
            )
            self._tell(Note(text, warning=True))


def _check_directions(schema: Schema) -> None:
    """Refuses a monotone constraint that no network could keep."""
    may_be_negative = isinstance(schema.target, Regression) and schema.target.low is None
    for role in ("increasing", "decreasing"):
        for name in getattr(schema, role):
            if len(schema.target.classes) > 2:
                schema.target.require_two_classes(option(role))
            if name == schema.time:
                raise UsageError(
                    f"{option(role)} cannot hold for {quoted(name)}, which dates the rows: "
                    "past the training period the model keeps one level."
                )
            if name == schema.exposure and (role == "decreasing" or may_be_negative):
                raise UsageError(
                    f"{option(role)} cannot hold for {quoted(name)}, to which the prediction is "
                    "proportional."
                )


def _sampled_results(examples: Examples, outputs: Floats) -> Results:
    """As many of these rows' results as a model file keeps."""
    kept = np.random.default_rng(0).permutation(len(outputs))
    results = Results(examples.targets, outputs, examples.weights)
    return results[kept[: _VALIDATION_CELLS // outputs.shape[1]]]


def _thinned(history: list[Epoch]) -> list[Epoch]:
    step = max(-(-len(history) // _HISTORY_POINTS), 1)
    return [each for at, each in enumerate(history, 1) if (len(history) - at) % step == 0]
