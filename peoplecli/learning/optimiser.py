"""A network's training settings, its learning rate at each step, and its weight updates.

torch's optimisers are called as functions. Their classes import the compiler on first use, which
takes longer than training a preset.
"""

import copy
import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.networks.base import Network

MUON_RATE = 1.3  # Times the recipe's rate.
NEWTON_SCHULZ_STEPS = 3
_LARGE_MATRIX = 128 * 128
ScheduleName = Literal["constant", "one-cycle", "linear"]

_RISING_SHARE = 0.3
_WARM_UP_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one network's training.

    With `patience`, each fold validates on a share of the rows: weights are averaged, training
    stops after that many epochs without gain, and a temperature is fitted. Without it, training
    runs for all of its `epochs`. `dropout` is the rate for a table of pure noise. The folds train
    side by side in `n_packs` threads whatever the cores, so that one seed gives one model.
    """

    architecture: Architecture
    epochs: int
    batch_size: int
    lr: float
    schedule: ScheduleName = "constant"
    plain_sgd: bool = False
    weight_decay: float = 0.0
    noise: float = 0.0
    sparsity: float = 0.0
    dropout: float = 0.0
    muon_decay: float = 0.1
    validation: float = 0.0
    patience: int = 0
    n_packs: int = 2


def rate(schedule: ScheduleName, step: int, done: float) -> float:
    """The share of the peak rate at this step, from 1, with this share of the training done."""
    match schedule:
        case "constant":
            return 1.0
        case "linear":
            return min(step / _WARM_UP_STEPS, 1) * max(1 - done, 0.0)
        case "one-cycle" if done < _RISING_SHARE:
            return done / _RISING_SHARE
        case "one-cycle":
            return math.cos(math.pi / 2 * (done - _RISING_SHARE) / (1 - _RISING_SHARE)) ** 2


def fast_precision(network: Network) -> torch.dtype:
    """bfloat16 where the processor multiplies it, and the matrices repay the cost of converting."""
    is_large = any(matrix[0].numel() >= _LARGE_MATRIX for matrix in network.matrices())
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if is_large and has_bfloat16 else torch.float32


class Optimiser:
    """SGD or AdamW, and Muon (Jordan et al., 2024) for the matrices that a network offers to it."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._recipe = recipe
        self._precision = fast_precision(network)
        self.muon_decay = recipe.muon_decay
        self._matrices = network.matrices()
        taken = {id(matrix) for matrix in self._matrices}
        self._others = [p for p in network.parameters() if p.numel() and id(p) not in taken]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        self._means, self._squares = ([torch.zeros_like(p) for p in self._others] for _ in range(2))
        self._counts = [torch.zeros((), dtype=torch.float32) for _ in self._others]

    def step(self, loss: Tensor, lr: float) -> None:
        gradients = torch.autograd.grad(loss, [*self._others, *self._matrices])
        split = len(self._others)
        with torch.no_grad():
            if self._recipe.plain_sgd:
                for parameter, gradient in zip(self._others, gradients, strict=True):
                    parameter.sub_(gradient, alpha=lr)
                return
            self._adamw([gradient.contiguous() for gradient in gradients[:split]], lr)
            for parts in zip(self._matrices, gradients[split:], self._momenta, strict=True):
                self._muon(*parts, lr * MUON_RATE)

    def _adamw(self, gradients: list[Tensor], lr: float) -> None:
        adamw(
            list(self._others),
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=self._recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, matrices: Tensor, gradient: Tensor, momentum: Tensor, lr: float) -> None:
        """Step along the momentum with its singular values pushed towards one.

        `torch.optim.Muon` takes single matrices only, and these are stacked by fold.
        """
        step = gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9)
        step = step.div_(step.flatten(1).norm(dim=1)[:, None, None] + 1e-12).to(self._precision)
        tall = step.shape[1] > step.shape[2]
        step = step.mT if tall else step
        for _ in range(NEWTON_SCHULZ_STEPS):  # With the coefficients of Muon's authors.
            gram = step @ step.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            step = torch.baddbmm(step, polynomial, step, beta=3.4445)
        matrices.mul_(1 - lr * self.muon_decay).sub_(step.mT if tall else step, alpha=lr)


class EMA:
    """An exponential moving average of a network's weights, over about `horizon` steps."""

    def __init__(self, network: Network, horizon: int) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._pairs = list(zip(self.network.parameters(), network.parameters(), strict=True))
        self._horizon = horizon
        self._steps = 0

    @torch.no_grad()
    def update(self) -> None:
        self._steps += 1
        for average, current in self._pairs:
            average.lerp_(current, max(1 / self._horizon, 2 / (self._steps + 1)))
