"""The losses, on logits whose last two axes are classes and rows."""

import torch
from torch import Tensor

from peoplecli.config import LossName


def mean_loss(name: LossName, logits: Tensor, labels: Tensor) -> Tensor:
    """logits: `[folds, members, classes, N]`; labels: `[folds, N]`."""
    if labels.is_floating_point():
        errors = logits[:, :, 0] - labels[:, None]
        return (
            errors.square().mean() + 0.1 * (logits[:, :, 1] - errors.detach().abs()).square().mean()
        )
    truth = labels[:, None, None].expand(-1, logits.shape[1], 1, -1)
    if name == "cross-entropy":
        return -logits.log_softmax(2).gather(2, truth).mean()
    one_hot = torch.zeros_like(logits).scatter_(2, truth, 1.0)
    return (logits.softmax(2) - one_hot).square().mean()
