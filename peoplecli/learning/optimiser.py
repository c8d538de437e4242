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

_WARM_UP_STEPS = 20  # Of the linear schedule.
_ONE_CYCLE_RISING_SHARE = 0.3

MUON_RATE = 1.3  # Times the recipe's learning rate.
_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Those of Muon's authors.
_MIN_BFLOAT16_MATRIX_SIZE = 128 * 128

ScheduleName = Literal["constant", "one-cycle", "linear"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one network's training.

    With `patience`, training stops after that many epochs without gain, weights are averaged, and
    a temperature is fitted. Without it, every epoch runs. On a table with little noise, `epochs`
    and `patience` are multiplied by up to `max_lengthening`.
    """

    architecture: Architecture
    epochs: int
    batch_size: int
    lr: float  # at its peak
    schedule: ScheduleName = "constant"
    plain_sgd: bool = False
    weight_decay: float = 0.0  # AdamW's
    noise: float = 0.0  # the standard deviation of Gaussian noise added to the inputs
    sparsity: float = 0.0  # the strength of the network's own `penalty`
    dropout: float = 0.0  # the rate for a table of pure noise, scaled down for others
    muon_decay: float = 0.1  # up to doubled on noisy data
    validation: float = 0.0  # the share of the rows that each fold validates on
    patience: int = 0
    max_lengthening: float = 1.0
    n_packs: int = 2  # threads of folds, the same on any machine so that a seed gives one model


def rate(schedule: ScheduleName, step: int, share_done: float) -> float:
    """The learning rate as a share of its peak. Steps count from 1."""
    match schedule:
        case "constant":
            return 1.0
        case "linear":
            return min(step / _WARM_UP_STEPS, 1) * max(1 - share_done, 0.0)
        case "one-cycle":
            peak = _ONE_CYCLE_RISING_SHARE
            if share_done < peak:
                return share_done / peak
            return math.cos(math.pi / 2 * (share_done - peak) / (1 - peak)) ** 2


def fast_precision(network: Network) -> torch.dtype:
    """bfloat16 if the processor supports it and the matrices repay converting; else float32."""
    is_large = any(matrix[0].numel() >= _MIN_BFLOAT16_MATRIX_SIZE for matrix in network.matrices())
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if is_large and has_bfloat16 else torch.float32


class Optimiser:
    """Muon (Jordan et al., 2024) for a network's `matrices`, and AdamW or SGD for the rest."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._recipe = recipe
        self._precision = fast_precision(network)
        self.muon_decay = recipe.muon_decay
        self._matrices = network.matrices()
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]

        matrix_ids = {id(matrix) for matrix in self._matrices}
        self._others = [p for p in network.parameters() if p.numel() and id(p) not in matrix_ids]
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._others]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._others]
        self._step_counts = [torch.zeros((), dtype=torch.float32) for _ in self._others]

    def step(self, loss: Tensor, lr: float) -> None:
        gradients = torch.autograd.grad(loss, [*self._others, *self._matrices])
        with torch.no_grad():
            if self._recipe.plain_sgd:
                for parameter, gradient in zip(self._others, gradients, strict=True):
                    parameter.sub_(gradient, alpha=lr)
                return
            n_others = len(self._others)
            self._adamw([gradient.contiguous() for gradient in gradients[:n_others]], lr)
            for matrices, gradient, momentum in zip(
                self._matrices, gradients[n_others:], self._momenta, strict=True
            ):
                self._muon(matrices, gradient, momentum, lr * MUON_RATE)

    def _adamw(self, gradients: list[Tensor], lr: float) -> None:
        adamw(
            params=list(self._others),
            grads=gradients,
            exp_avgs=self._first_moments,
            exp_avg_sqs=self._second_moments,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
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
        """Updates `[folds, d_out, d_in]` matrices. `torch.optim.Muon` takes only single ones."""
        momentum.lerp_(gradient, 0.1)  # Nesterov momentum of 0.9.
        update = gradient.lerp(momentum, 0.9)
        update = _orthogonalise(update, self._precision)
        matrices.mul_(1 - lr * self.muon_decay).sub_(update, alpha=lr)


def _orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Pushes each matrix's singular values towards 1, by Newton-Schulz iteration.

    Each step is `X = a X + (b G + c G G) X`, where `G = X X'`.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    norms = matrices.flatten(1).norm(dim=1)[:, None, None]
    x: Tensor = (matrices / (norms + 1e-12)).to(precision)
    is_tall = x.shape[1] > x.shape[2]
    if is_tall:  # The transpose has the smaller Gram matrix.
        x = x.mT
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x.mT if is_tall else x


class EMA:
    """An exponential moving average of a network's weights, over about `horizon` steps."""

    def __init__(self, network: Network, horizon: int) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._pairs = list(zip(self.network.parameters(), network.parameters(), strict=True))
        self._horizon = horizon
        self._n_steps = 0

    @torch.no_grad()
    def update(self) -> None:
        self._n_steps += 1
        # Early steps count for more, so that the initial weights are soon forgotten.
        step_weight = max(1 / self._horizon, 2 / (self._n_steps + 1))
        for average, current in self._pairs:
            average.lerp_(current, step_weight)
