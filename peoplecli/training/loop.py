"""One training loop for every network and recipe."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config
from peoplecli.errors import ModelError
from peoplecli.events import Advance, Epoch, Progress
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.classifier import Classifier, one_thread, tensors
from peoplecli.networks.encoder import Inputs
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from peoplecli.training.feed import Feed
from peoplecli.training.losses import mean_loss
from peoplecli.training.optimiser import Optimiser
from peoplecli.training.recipes import Recipe, recipe_for
from peoplecli.training.splits import Splitter
from peoplecli.training.stopping import EarlyStopping

_SAMPLE_ROWS = 4_000


@dataclass(frozen=True)
class Fitted:
    architecture: Architecture
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int | None
    validation_rows: Integers
    validation_outputs: Floats


def fit_network(
    schema: Schema, examples: Examples, splitter: Splitter, config: Config, progress: Progress
) -> Fitted:
    recipe, seed = recipe_for(config, len(examples)), config.seed
    if isinstance(schema.target, Regression):
        standard = (examples.targets - schema.target.mean) / schema.target.scale
        examples = replace(examples, targets=standard)
    with one_thread(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        return _Training(
            schema, examples, splitter, recipe, np.random.default_rng(seed), progress
        ).run()


class _Training:
    def __init__(
        self,
        schema: Schema,
        examples: Examples,
        splitter: Splitter,
        recipe: Recipe,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.recipe, self.progress = recipe, progress
        self.classifier = classifier = Classifier(schema, recipe.architecture)
        self.sample = examples.rows[random.permutation(len(examples))[:_SAMPLE_ROWS]]
        classifier.encoder.fit(examples.rows)
        classifier.network.prepare(classifier.encoder(*tensors(self.sample)))
        self.feed = Feed(classifier.encoder, examples)
        self.rows, validation = _cut(splitter, recipe, random)
        self.validation = validation
        # Batches of nearly equal size: a last one of a row or two would be all noise.
        self.steps = math.ceil(self.rows.shape[1] / recipe.batch_size)
        self.optimiser = Optimiser(classifier.network, recipe, self.steps * recipe.epochs)
        self.stopping = None
        if recipe.validation:
            self.stopping = EarlyStopping(classifier, recipe, self.feed, validation, self.steps)

    def run(self) -> Fitted:
        history: list[Epoch] = []
        while (epoch := len(history) + 1) <= self._last_epoch():
            loss, accuracy = self._epoch(epoch)
            validation_loss = self.stopping.after_epoch(epoch) if self.stopping else None
            self._check_finite(validation_loss or 0.0, epoch)
            best = self.stopping is not None and self.stopping.best_epoch == epoch
            history.append(
                Epoch(
                    epoch,
                    loss,
                    accuracy if self.classifier.target.classes else None,
                    validation_loss,
                    best,
                )
            )
            self.progress(history[-1])
        if self.stopping:
            self.stopping.restore_best()
        self.classifier.eval().requires_grad_(False)
        self._check_finite(
            float(self.classifier.probabilities(self.sample[:200]).sum()), len(history)
        )
        weights = {name: tensor.numpy() for name, tensor in self.classifier.state_dict().items()}
        rows, outputs = self.validation.flatten().numpy(), np.empty((0, 2))
        if self.stopping:
            outputs = self.classifier.link(
                self.stopping.best_logits[:, 0].transpose(0, 1).flatten(1)
            ).T.numpy()
        kept = self.stopping.best_epoch if self.stopping else None
        return Fitted(self.recipe.architecture, weights, history, kept, rows, outputs)

    def _last_epoch(self) -> int:
        return min(self.recipe.epochs, self.stopping.last_epoch if self.stopping else sys.maxsize)

    def _epoch(self, epoch: int) -> tuple[float, float]:
        shuffled = torch.stack([fold[torch.randperm(len(fold))] for fold in self.rows])
        loss, accuracy = 0.0, 0.0
        for step, rows in enumerate(shuffled.tensor_split(self.steps, dim=1), 1):
            batch_loss, batch_accuracy = self._step(*self.feed(rows))
            self._check_finite(batch_loss, epoch)
            loss += batch_loss / self.steps
            accuracy += batch_accuracy / self.steps
            self.progress(Advance("Training", epoch - 1 + step / self.steps, self._last_epoch()))
        return loss, accuracy

    def _step(self, inputs: Inputs, labels: Tensor) -> tuple[float, float]:
        recipe, network = self.recipe, self.classifier.network
        if recipe.noise:
            inputs = inputs._replace(
                scaled=inputs.scaled + recipe.noise * torch.randn_like(inputs.scaled),
                indicators=inputs.indicators + recipe.noise * torch.randn_like(inputs.indicators),
            )
        logits = network.members(inputs)
        loss = mean_loss(recipe.loss, logits, labels)
        n_folds, n_rows = self.rows.shape
        objective = loss * n_folds
        if recipe.sparsity:
            # In step with the loss, so that the penalty fades on a table with little noise.
            objective = objective + recipe.sparsity * loss.item() / n_rows * network.penalty()
        self.optimiser.step(objective)
        if self.stopping:
            self.stopping.after_step()
        predicted = logits.detach().numpy().sum(axis=1).argmax(axis=1)
        return loss.item(), float((predicted == labels.numpy()).mean())

    def _check_finite(self, value: float, epoch: int) -> None:
        if not math.isfinite(value):
            raise ModelError(
                f"Training diverged: the loss became NaN in epoch {epoch}. Lower --lr from "
                f"{self.recipe.lr:g}. Nothing was saved, and any earlier model is unchanged."
            )


def _cut(splitter: Splitter, recipe: Recipe, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Each fold's training rows and validation rows, as `[folds, N]` row numbers."""
    n_folds = recipe.architecture.n_folds
    if n_folds > 1 and not splitter.ordered:
        splits = (splitter.folds(round(1 / recipe.validation), random) * n_folds)[:n_folds]
    else:
        splits = [splitter.holdout(recipe.validation, random)] * n_folds
    training, validation = (
        np.array([rows[: min(map(len, side))] for rows in side])
        for side in zip(*splits, strict=True)
    )
    return torch.from_numpy(training), torch.from_numpy(validation)
