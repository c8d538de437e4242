"""Weight updates, through torch's functional optimisers.

The optimiser classes import the compiler on first use, which takes longer than training a preset.
"""

import math

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from peoplecli.networks.base import Network
from peoplecli.training.recipes import Recipe

_MUON_RATE = 3.5  # Times the recipe's rate.
_MUON_DECAY = 0.1
_WARM_UP = 0.3


class Optimiser:
    """SGD or AdamW, and Muon (Jordan et al., 2024) for the matrices that a network offers to it."""

    def __init__(self, network: Network, recipe: Recipe, n_steps: int) -> None:
        self._recipe, self._n_steps, self._step = recipe, n_steps, 0
        self._matrices = network.matrices()
        taken = {id(matrix) for matrix in self._matrices}
        self._others = [p for p in network.parameters() if p.numel() and id(p) not in taken]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        self._means, self._squares = ([torch.zeros_like(p) for p in self._others] for _ in range(2))
        self._counts = [torch.zeros(()) for _ in self._others]

    def step(self, loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, [*self._others, *self._matrices]))
        self._step += 1
        lr, split = self._rate(), len(self._others)
        with torch.no_grad():
            if self._recipe.plain_sgd:
                for parameter, gradient in zip(self._others, gradients, strict=True):
                    parameter.sub_(gradient, alpha=lr)
                return
            self._adamw([gradient.contiguous() for gradient in gradients[:split]], lr)
            for parts in zip(self._matrices, gradients[split:], self._momenta, strict=True):
                _muon(*parts, lr * _MUON_RATE)

    def _rate(self) -> float:
        if not self._recipe.one_cycle:
            return self._recipe.lr
        done = self._step / (self._n_steps + 1)
        falling = math.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2
        return self._recipe.lr * (done / _WARM_UP if done < _WARM_UP else falling)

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


def _muon(matrices: Tensor, gradient: Tensor, momentum: Tensor, lr: float) -> None:
    """Step along the momentum with its singular values pushed towards one.

    `torch.optim.Muon` takes single matrices only, and these are stacked by fold.
    """
    step = gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9)
    tall = step.shape[1] > step.shape[2]
    step = step.mT if tall else step
    step = step / (step.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):  # Newton-Schulz, with the coefficients of Muon's authors.
        gram = step @ step.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        step = torch.baddbmm(step, polynomial, step, beta=3.4445)
    matrices.mul_(1 - lr * _MUON_DECAY).sub_(step.mT if tall else step, alpha=lr)
