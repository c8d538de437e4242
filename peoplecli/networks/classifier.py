"""Encoder, network and calibration as one module, from raw rows to probabilities."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.base import Network
from peoplecli.networks.encoder import Encoder
from peoplecli.networks.ensemble import Ensemble
from peoplecli.networks.mlp import MLP
from peoplecli.networks.transformer import Transformer
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

# A block's widest layer holds about this many floats, to stay in a core's cache. A wide network
# still gets 512 rows, below which the cost of each call tells, unless memory forbids.
_CACHED_FLOATS = 1 << 17


class Classifier(nn.Module):
    temperature: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        self.n_classes = len(schema.target.classes) or 3
        self.target = schema.target
        self.encoder = Encoder(schema, architecture)
        self.network = _network(self.encoder, architecture, self.n_classes)
        self.register_buffer("temperature", torch.ones(()))
        fewest = np.clip(32 * _CACHED_FLOATS // self.network.d_widest, 4, 512)
        self.rows_per_run = int(np.clip(_CACHED_FLOATS // self.network.d_widest, fewest, 8_192))

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The arrays of `Rows` to `[classes, N]` probabilities."""
        logits: Tensor = self.network(self.encoder(numbers, codes))
        return self.link(logits)

    def link(self, logits: Tensor) -> Tensor:
        if not isinstance(self.target, Regression):
            return (logits / self.temperature).softmax(dim=0)
        mean = logits[0].double() * self.target.scale + self.target.mean
        return torch.stack([mean, (logits[1].double().abs() + 0.01) * self.target.scale])

    def probabilities(self, rows: Rows) -> Floats:
        """`[N, classes]`, in blocks, for a module in eval mode."""
        result, step = (
            np.empty(
                (self.target.n_outputs, len(rows)),
                np.float32 if self.target.classes else np.float64,
            ),
            8 * self.rows_per_run,
        )
        with torch.inference_mode():
            for start in range(0, len(rows), step):
                result[:, start : start + step] = self(*tensors(rows[start : start + step])).numpy()
        return result.T


def tensors(rows: Rows) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes)


def _network(encoder: Encoder, architecture: Architecture, n_classes: int) -> Network:
    d_hidden = architecture.d_hidden
    match architecture.network:
        case "linear":
            return MLP(encoder, d_hidden=(), n_classes=n_classes)
        case "mlp":
            return MLP(encoder, d_hidden=[d_hidden] * architecture.n_layers, n_classes=n_classes)
        case "transformer":
            return Transformer(
                encoder,
                d_hidden=d_hidden,
                n_classes=n_classes,
                dropout=architecture.dropout,
                init=architecture.embedding_scale,
            )
        case "ensemble":
            return Ensemble(encoder, architecture, n_classes=n_classes)


@contextmanager
def one_thread() -> Iterator[None]:
    """Networks this small run fastest on one thread, and then do not depend on the core count."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
