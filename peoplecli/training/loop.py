"""Fits a network of any kind by its recipe: encode, stack, train the folds, stop and calibrate."""

import copy
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import ModelError
from peoplecli.events import Advance, Epoch, Progress
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.base import Inputs, Network
from peoplecli.networks.context import one_thread, own_defaults
from peoplecli.networks.pipeline import Pipeline
from peoplecli.networks.text import Cells
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.training.calibration import Calibrator
from peoplecli.training.feed import Feed
from peoplecli.training.losses import Loss
from peoplecli.training.recipes import Recipe, recipe_for
from peoplecli.training.schedule import Deadline
from peoplecli.training.splits import Split, Splitter
from peoplecli.training.trainer import Trainer

_SAMPLE_ROWS = 4_000
_DEBIASED_ROWS = 50_000
_STEPS_AT_ONCE = 16
_WORTHWHILE_GAIN = 0.001
_STACK_FOLDS = 5
_MOST_ROUNDS = 4
_TRAINING_SHARE = 0.93  # Of a time limit. The rest is for the last validation and calibration.


@dataclass(frozen=True)
class Fitted:
    """`validation_outputs` are calibrated, and each comes from folds that left its row out."""

    architecture: Architecture
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int | None
    validation_rows: Integers
    validation_outputs: Floats


@dataclass(frozen=True)
class _Checkpoint:
    """The networks after an epoch, with their raw `outputs` on the validation `rows`."""

    networks: list[Network]
    epoch: int
    loss: float
    rows: Tensor
    outputs: Tensor


def fit_network(
    schema: Schema, examples: Examples, splitter: Splitter, config: Config, progress: Progress
) -> Fitted:
    deadline = Deadline(config.time_limit)
    with (
        one_thread(),
        torch.inference_mode(False),
        torch.enable_grad(),
        _workers(allowed_cores(config.threads)) as pool,
    ):
        return _Training(schema, examples, splitter, config, progress, pool, deadline).run()


@contextmanager
def _workers(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that sleep when idle. Their tasks are short, so an interrupt soon ends them."""

    def prepare() -> None:
        torch.get_num_threads()  # A thread's first call would undo the setting below.
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    pool = ThreadPoolExecutor(n_threads, "people-train", prepare)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class _Training:
    def __init__(
        self,
        schema: Schema,
        examples: Examples,
        splitter: Splitter,
        config: Config,
        progress: Progress,
        pool: ThreadPoolExecutor,
        deadline: Deadline,
    ) -> None:
        self.splitter, self.config, self.progress = splitter, config, progress
        self.pool, self.deadline = pool, deadline
        self.random = np.random.default_rng(config.seed)
        self.generator = torch.Generator().manual_seed(config.seed)
        self.history: list[Epoch] = []
        texts = [Cells.of(column) for column in examples.rows.texts]
        self.recipe = recipe_for(config, schema, examples, texts)
        with own_defaults():
            self.pipeline = pipeline = Pipeline(schema, self.recipe.architecture)
        pipeline.encoder.fit(examples.rows.numbers, texts)
        self.feed = feed = Feed(pipeline, examples, texts, self.random)
        self.loss = Loss(config.loss or schema.target.losses[0], pipeline.link)
        if pipeline.stack:
            from peoplecli.training.stacking import fit_stack  # SciPy is slow to import.

            folds = splitter.folds(_STACK_FOLDS, self.random) if self.recipe.patience else []
            log_loss = Loss(schema.target.losses[0], pipeline.link)
            fit_stack(pipeline.stack, feed, texts, _usable(folds), log_loss, pool, deadline)
        feed.cache()
        self.calibrator = Calibrator(pipeline, feed, self.loss, ordered=splitter.ordered)
        self.shuffled = torch.from_numpy(self.random.permutation(len(examples)))
        self.prior = self.loss.best_constant(feed.targets, feed.weights)

    def run(self) -> Fitted:
        """Trains once. Time to spare goes on further rounds: longer ones, or more folds."""
        recipe, started = self.recipe, self.deadline.used()
        rounds = [self._round(recipe)]
        may_repeat = recipe.architecture.n_folds > 1 and self.config.time_limit is not None
        for _ in range(_MOST_ROUNDS - 1 if may_repeat else 0):
            now = self.deadline.used()
            room, started = (_TRAINING_SHARE - now) / max(now - started, 1e-9), now
            if room < 1:
                break
            if self.config.epochs is None and self._ended_too_soon(rounds[-1], recipe):
                recipe = recipe.lengthened(min(room, 4))
            rounds.append(self._round(recipe))
        least = min(each.loss for each in rounds)
        return self._finish([each for each in rounds if each.loss <= 1.1 * least])

    def _ended_too_soon(self, best: _Checkpoint, recipe: Recipe) -> bool:
        return len(self.history) - best.epoch < recipe.patience / 2

    def _splits(self, recipe: Recipe) -> list[Split]:
        n_folds, everything = recipe.architecture.n_folds, np.arange(self.feed.n_rows)
        splits = []
        if recipe.patience and (n_folds == 1 or self.splitter.ordered):
            # Some folds must learn from the latest rows, and so validate on none.
            splits = [self.splitter.holdout(recipe.validation, self.random)] * max(n_folds // 2, 1)
        elif recipe.patience and recipe.validation < 0.1:  # Holdouts this small hardly overlap.
            splits = [self.splitter.holdout(recipe.validation, self.random) for _ in range(n_folds)]
        elif recipe.patience:
            splits = self.splitter.folds(round(1 / recipe.validation), self.random)[:n_folds]
        splits = _usable(splits)
        return splits + [Split(everything, everything[:0])] * (n_folds - len(splits))

    def _trainers(self, recipe: Recipe, splits: list[Split], steps: int) -> list[Trainer]:
        """At least two where there are folds, so that one thread or two give the same model."""
        n_trainers = min(len(splits), max(allowed_cores(self.config.threads), 2))
        sample = Inputs(*(part[0] for part in self.feed(self.shuffled[None, :_SAMPLE_ROWS]).inputs))
        trainers = []
        for share in np.array_split(np.arange(len(splits)), n_trainers):
            generator = self.generator
            if n_trainers > 1:
                generator = torch.Generator().manual_seed(int(self.random.integers(1 << 62)))
            with own_defaults(generator):
                architecture = replace(recipe.architecture, n_folds=len(share))
                network = self.pipeline.new_network(architecture)
            network.prepare(sample, self.prior)
            own = [splits[at] for at in share]
            trainers.append(
                Trainer(
                    network,
                    own,
                    self.feed,
                    self.loss,
                    recipe,
                    steps_per_epoch=steps,
                    generator=generator,
                )
            )
        return trainers

    def _round(self, recipe: Recipe) -> _Checkpoint:
        """Trains a set of folds until their validation loss stops falling, and gives their best."""
        splits, before = self._splits(recipe), len(self.history)
        steps = math.ceil(max(len(split.train) for split in splits) / recipe.batch_size)
        trainers = self._trainers(recipe, splits, steps)
        rows = torch.from_numpy(np.concatenate([split.test for split in splits])).long()
        best = _Checkpoint([each.result for each in trainers], 0, math.inf, rows, torch.empty(0))
        deadline, end = self.deadline.remainder(_TRAINING_SHARE), before + recipe.epochs
        last = min(before + recipe.patience, end) if len(rows) else end
        while (epoch := len(self.history) + 1) <= last:
            loss, accuracy = self._epoch(trainers, steps, deadline, last)
            validation_loss = None
            if len(rows):
                validate = partial(Trainer.validate, later=self.splitter.ordered)
                parts = [fold for folds in self.pool.map(validate, trainers) for fold in folds]
                outputs = torch.cat(parts, dim=1)
                validation_loss = self._check_finite(self.calibrator.loss(outputs, rows))
                if validation_loss < best.loss * (1 - _WORTHWHILE_GAIN):
                    last = min(epoch + recipe.patience, end)
                if validation_loss < best.loss:
                    networks = [copy.deepcopy(each.result) for each in trainers]
                    best = _Checkpoint(networks, epoch, validation_loss, rows, outputs)
                    constant = self.calibrator.raw_loss(self.prior.expand(-1, len(rows)), rows)
                    for trainer in trainers:
                        trainer.regularise(validation_loss / max(constant, 1e-9))
            self.history.append(Epoch(epoch, loss, accuracy, validation_loss, best.epoch == epoch))
            self.progress(self.history[-1])
            if deadline.used() >= 1:
                break
        return best

    def _epoch(
        self, trainers: list[Trainer], steps: int, deadline: Deadline, last: int
    ) -> tuple[float, float | None]:
        figures = []
        for start in range(0, steps, _STEPS_AT_ONCE):
            n_steps = min(_STEPS_AT_ONCE, steps - start)
            train = partial(Trainer.train, n_steps=n_steps, deadline=deadline)
            for own in self.pool.map(train, trainers):
                self._check_finite(own[-1][0])
                figures += own
            done, used = len(self.history) + (start + n_steps) / steps, self.deadline.used()
            self.progress(Advance("Training", done, min(last, done / min(used or 1e-9, 1))))
            if deadline.used() >= 1:
                break
        loss, accuracy = np.mean(figures, axis=0).tolist()
        return loss, None if math.isnan(accuracy) else accuracy

    def _finish(self, rounds: list[_Checkpoint]) -> Fitted:
        pipeline, link = self.pipeline, self.pipeline.link
        networks = [network for each in rounds for network in each.networks]
        n_folds = self.recipe.architecture.n_folds * len(rounds)
        architecture = replace(self.recipe.architecture, n_folds=n_folds)
        state = networks[0].state_dict()
        for name, _ in networks[0].named_parameters():
            state[name] = torch.cat([network.get_parameter(name).data for network in networks])
        with own_defaults():
            pipeline.network = pipeline.new_network(architecture)
        pipeline.network.load_state_dict(state)
        pipeline.eval().requires_grad_(False)

        rows, places = torch.cat([each.rows for each in rounds]).unique(return_inverse=True)
        outputs = torch.zeros(link.d_out, len(rows), dtype=torch.float32)
        if len(rows):
            outputs.index_add_(1, places, torch.cat([each.outputs for each in rounds], dim=1))
            outputs /= places.bincount()
            outputs = self.calibrator.fit(outputs, rows)
        if pipeline.stack and not (pipeline.stack.n_added or pipeline.stack.share):
            pipeline.stack, architecture = None, replace(architecture, stacked=False)
        hurried = self.deadline.used() >= _TRAINING_SHARE
        self.calibrator.remove_bias(self.shuffled[: _SAMPLE_ROWS if hurried else _DEBIASED_ROWS])
        self._check_finite(float(pipeline.outputs(self.feed.rows[:200]).sum()), len(self.history))
        return Fitted(
            architecture,
            {name: tensor.contiguous().numpy() for name, tensor in pipeline.state_dict().items()},
            self.history,
            min(rounds, key=lambda each: each.loss).epoch or None,
            rows.numpy(),
            link(outputs).T.numpy(),
        )

    def _check_finite(self, value: float, epoch: int | None = None) -> float:
        if not math.isfinite(value):
            epoch = epoch or len(self.history) + 1
            raise ModelError(
                f"Training diverged: the loss became NaN in epoch {epoch}. "
                f"Lower --lr from {self.recipe.lr:g}. Nothing was saved, and any earlier model is "
                "unchanged."
            )
        return value


def _usable(splits: list[Split]) -> list[Split]:
    return [split for split in splits if len(split.train) and len(split.test)]
