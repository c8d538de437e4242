"""The sizes that, with the schema, say how to build a pipeline. Stored in the model file."""

from dataclasses import dataclass
from typing import Literal

from peoplecli.config import NetworkName

# standard: numbers to mean 0 and variance 1. decimal: the articles' scaling, in which numbers are
# divided by a power of ten and a two-valued column is -1 or +1.
Scaling = Literal["standard", "decimal"]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape of a pipeline. Each of its parts reads the fields that apply to it.

    Attributes:
        embedding_scale: The bound on the transformer's first embedding weights, and the gain of the
            ensemble's piecewise-linear ones.
        n_bins: The most bins in a number's piecewise-linear embedding.
        n_folds: The number of networks in the bag.
        n_frequencies: If not 0, numbers take a periodic embedding with this many frequencies.
        centre: The target's mean over its scale, if a regression has a softplus link; else 0.
        monotone: 1 if the first raw output keeps the schema's directions, and -1 if it keeps their
            opposites, because the first class is the positive one. 0 for no constraint.
        keeps_level: Whether rows dated after the training period get a shift of their own.
        stages: The names of the models in front of the network.
        n_gram_characters: The ridge reads character n-grams from this many at a text's start.
        d_marginal: The width of the network for rows with unknown cells, or 0 if there is none.
    """

    network: NetworkName
    scaling: Scaling = "standard"
    d_hidden: int = 64
    n_layers: int = 2
    dropout: float = 0.0
    embedding_scale: float = 0.5
    n_bins: int = 0
    n_folds: int = 1
    n_frequencies: int = 0
    centre: float = 0.0
    monotone: int = 0
    keeps_level: bool = False
    stages: tuple[str, ...] = ()
    n_gram_characters: int = 0
    d_marginal: int = 0
