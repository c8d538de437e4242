"""L-BFGS, for the convex fits: the ridge, the blend and calibration."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_HISTORY = 5


def lbfgs(objective: Callable[[Tensor], tuple[float, Tensor]], x: Tensor, n_steps: int) -> Tensor:
    """Minimise a function that gives its value and gradient, and has a Hessian of about 1."""
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_HISTORY)
    value, gradient = objective(x)
    scale = 1.0

    def dot(a: Tensor, b: Tensor) -> float:
        return float(a.flatten().dot(b.flatten()))

    for _ in range(n_steps):
        step = -gradient
        alphas = []
        for moved, change, curvature in reversed(history):
            alphas.append(dot(moved, step) / curvature)
            step.sub_(change, alpha=alphas[-1])
        step *= scale
        for (moved, change, curvature), alpha in zip(history, reversed(alphas), strict=True):
            step.add_(moved, alpha=alpha - dot(change, step) / curvature)
        for _ in range(12):
            new_value, new_gradient = objective(candidate := x + step)
            if new_value < value:
                break
            step /= 4
        else:
            break
        change = new_gradient - gradient
        gain = value - new_value
        x = candidate
        value = new_value
        gradient = new_gradient
        if (curvature := dot(step, change)) > 0:
            history.append((step, change, curvature))
            scale = curvature / dot(change, change)
        if gain < 2e-5 * value:
            break
    return x


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, n_steps: int) -> Tensor:
    """The same for a function whose gradient torch can find."""

    def objective(x: Tensor) -> tuple[float, Tensor]:
        value = loss(x := x.detach().requires_grad_())
        return value.item(), torch.autograd.grad(value, x)[0]

    return lbfgs(objective, start, n_steps)
