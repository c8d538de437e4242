"""Validation: weight averaging, the temperature, the best epoch, and when to stop."""

import copy
import math

import torch
from torch import Tensor

from peoplecli.networks.base import Network
from peoplecli.networks.classifier import Classifier
from peoplecli.training.feed import Feed
from peoplecli.training.losses import mean_loss
from peoplecli.training.recipes import Recipe

_LONGEST_AVERAGE = 250
_TEMPERATURES = torch.linspace(-1, 1, 21).exp().tolist()
_WORTHWHILE_GAIN = 0.001


class EarlyStopping:
    """Follows a network with an average of about its last epoch, and judges that average."""

    def __init__(
        self, classifier: Classifier, recipe: Recipe, feed: Feed, rows: Tensor, steps: int
    ) -> None:
        self._classifier, self._recipe, self._feed, self._rows = classifier, recipe, feed, rows
        self._average: Network = copy.deepcopy(classifier.network).eval().requires_grad_(False)
        self._pairs = list(
            zip(self._average.parameters(), classifier.network.parameters(), strict=True)
        )
        self._horizon, self._steps = min(steps, _LONGEST_AVERAGE), 0
        self._best_loss, self._temperature = math.inf, 1.0
        self._best_state: dict[str, Tensor] = {}
        self.best_epoch, self.last_epoch = 0, recipe.patience

    @torch.no_grad()
    def after_step(self) -> None:
        self._steps += 1
        for average, current in self._pairs:
            average.lerp_(current, max(1 / self._horizon, 2 / (self._steps + 1)))

    def after_epoch(self, epoch: int) -> float:
        """The validation loss at the best temperature. A gain moves `last_epoch` on."""
        loss, temperature = self._validate()
        if loss < self._best_loss * (1 - _WORTHWHILE_GAIN):
            self.last_epoch = epoch + self._recipe.patience
        if loss < self._best_loss:
            self._best_loss, self.best_epoch, self._temperature = loss, epoch, temperature
            self.best_logits = self.logits
            self._best_state = copy.deepcopy(self._average.state_dict())
        return loss

    def restore_best(self) -> None:
        self._classifier.network.load_state_dict(self._best_state)
        self._classifier.temperature.fill_(self._temperature)

    @torch.no_grad()
    def _validate(self) -> tuple[float, float]:
        batches = map(self._feed, self._rows.split(2 * self._classifier.rows_per_run, dim=1))
        parts = [(self._average.members(x).mean(1, keepdim=True), y) for x, y in batches]
        logits, labels = (torch.cat(each, dim=-1) for each in zip(*parts, strict=True))
        self.logits = logits
        return min(
            (mean_loss(self._recipe.loss, logits / t, labels).item(), t)
            for t in ([1.0] if labels.is_floating_point() else _TEMPERATURES)
        )
