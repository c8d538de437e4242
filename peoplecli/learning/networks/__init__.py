"""The networks that `--network` names.

`base.py` has the interface and the perceptron, and `ensemble.py` the default network.
"""

from collections.abc import Callable

import torch

from peoplecli.config import NetworkName
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.networks.base import MLP, Constant, Network, Widths
from peoplecli.learning.networks.ensemble import Ensemble
from peoplecli.learning.networks.monotone import MonotoneEnsemble
from peoplecli.learning.networks.transformer import Transformer
from peoplecli.tensors import float32_default

NetworkKind = Callable[[Widths, Architecture, torch.Generator], Network]
NETWORKS: dict[NetworkName, NetworkKind] = {
    "linear": MLP,
    "mlp": MLP,
    "transformer": Transformer,
    "ensemble": Ensemble,
}


def build_network(
    encoder: Encoder,
    n_features: int,
    d_out: int,
    architecture: Architecture,
    generator: torch.Generator,
    kind: NetworkKind | None = None,
) -> Network:
    """A new network for a fitted encoder's inputs, and `n_features` more from the stages.

    The architecture chooses its class, unless a `kind` is given, as it is for format 1.
    """
    widths = Widths(
        n_numbers=len(encoder.directions),
        n_indicators=encoder.n_indicators + n_features,
        n_wide=len(encoder.token_counts),
        n_tokens=sum(encoder.token_counts),
        d_out=d_out,
        directions=tuple(encoder.directions),
    )
    if not encoder.parts:
        kind = Constant
    elif kind is None:
        kind = MonotoneEnsemble if architecture.monotone else NETWORKS[architecture.network]
    with float32_default():
        return kind(widths, architecture, generator)
