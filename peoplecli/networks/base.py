"""What the training loop and the exporter expect of a network."""

import torch
from torch import Tensor, nn

from peoplecli.networks.encoder import Encoder, Inputs

D_TOKEN = 8


class Network(nn.Module):
    """`forward` maps `Inputs` to `[classes, N]` logits.

    `d_widest` is the most floats that one row needs at any layer. It sizes blocks of rows.
    """

    d_widest: int

    def members(self, inputs: Inputs) -> Tensor:
        """Inputs with a first axis of folds to `[folds, members, classes, N]`, for training."""
        logits: Tensor = self(Inputs(*(part[0] for part in inputs)))
        return logits[None, None]

    def prepare(self, sample: Inputs) -> None:
        """Look at some training rows before the first step."""

    def penalty(self) -> Tensor:
        """What a recipe with `sparsity` adds to the loss."""
        return torch.zeros(())

    def matrices(self) -> list[nn.Parameter]:
        """The `[folds, d_out, d_in]` hidden weights that a recipe may train with Muon."""
        return []

    def for_export(self) -> nn.Module:
        """The same function, in the form that onnxruntime runs fastest."""
        return self


class Features(nn.Module):
    """All inputs as one `[d_out, N]` matrix. A wide category takes a small learnt embedding."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.d_out = encoder.n_numbers + encoder.n_indicators + D_TOKEN * encoder.n_wide
        # Zeros, so that a level which training never met adds nothing.
        self.tokens = nn.Parameter(torch.zeros(encoder.n_tokens, D_TOKEN))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [inputs.scaled, inputs.indicators]
        if len(self.tokens):
            parts.append(nn.functional.embedding(inputs.tokens, self.tokens).mT.flatten(0, 1))
        return torch.cat([part for part in parts if part.shape[0]])


def n_outputs(n_classes: int) -> int:
    """Two classes need one logit: a sigmoid is a softmax with the first logit held at zero."""
    return 1 if n_classes == 2 else n_classes


def all_logits(outputs: Tensor) -> Tensor:
    """`[..., outputs, N]` to `[..., classes, N]`."""
    return torch.cat([outputs * 0, outputs], dim=-2) if outputs.shape[-2] == 1 else outputs
