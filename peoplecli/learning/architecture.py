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

    `embedding_scale` bounds the transformer's first embedding weights, and is the gain of the
    ensemble's piecewise-linear ones. `stages` names the models in front of the network, of which
    the ridge reads character n-grams from the first `n_gram_characters` of a text. `centre`
    chooses the link of a regression. `monotone` is 1 if the first raw output keeps the schema's
    directions, and -1 if it keeps their opposites, because the first class was the positive one.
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
