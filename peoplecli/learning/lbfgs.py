"""L-BFGS, for the convex fits: the ridge, the blend and calibration."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_MAX_LINE_SEARCH_STEPS = 12
_RELATIVE_TOLERANCE = 2e-5


class _Correction(NamedTuple):
    """One past iteration. In the usual notation, these are s, y and their dot product."""

    step: Tensor
    gradient_change: Tensor
    curvature: float


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, n_steps: int) -> Tensor:
    """Runs `lbfgs` on a function that torch can differentiate."""

    def objective(x: Tensor) -> tuple[float, Tensor]:
        x = x.detach().requires_grad_()
        value = loss(x)
        return value.item(), torch.autograd.grad(value, x)[0]

    return lbfgs(objective, start, n_steps)


def lbfgs(objective: Callable[[Tensor], tuple[float, Tensor]], x: Tensor, n_steps: int) -> Tensor:
    """Minimises a function that returns its value and gradient, starting from `x`.

    The first step assumes a Hessian near the identity, so scale the problem to suit.
    """
    history: deque[_Correction] = deque(maxlen=5)
    value, gradient = objective(x)
    inverse_hessian_scale = 1.0
    for _ in range(n_steps):
        step = _search_direction(gradient, history, inverse_hessian_scale)
        for _ in range(_MAX_LINE_SEARCH_STEPS):
            candidate = x + step
            new_value, new_gradient = objective(candidate)
            if new_value < value:
                break
            step /= 4
        else:
            return x

        gradient_change = new_gradient - gradient
        curvature = _dot(step, gradient_change)
        if curvature > 0:
            history.append(_Correction(step, gradient_change, curvature))
            inverse_hessian_scale = curvature / _dot(gradient_change, gradient_change)
        if value - new_value < _RELATIVE_TOLERANCE * new_value:
            return candidate
        x = candidate
        value = new_value
        gradient = new_gradient
    return x


def _search_direction(gradient: Tensor, history: Sequence[_Correction], scale: float) -> Tensor:
    """The two-loop recursion: minus the gradient, times the estimated inverse Hessian."""
    direction = -gradient
    alphas = []
    for past in reversed(history):
        alpha = _dot(past.step, direction) / past.curvature
        direction.sub_(past.gradient_change, alpha=alpha)
        alphas.append(alpha)
    direction *= scale
    for past, alpha in zip(history, reversed(alphas), strict=True):
        beta = _dot(past.gradient_change, direction) / past.curvature
        direction.add_(past.step, alpha=alpha - beta)
    return direction


def _dot(a: Tensor, b: Tensor) -> float:
    return float(a.flatten().dot(b.flatten()))
