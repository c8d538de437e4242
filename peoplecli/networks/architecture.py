"""The sizes that, with the schema, say how to build a network. Stored in the model file."""

from dataclasses import dataclass
from typing import Literal

from peoplecli.config import NetworkName

# standard: numbers to mean 0 and variance 1. decimal: the articles' scaling, in which numbers are
# divided by a power of ten and a two-valued column is -1 or +1.
Scaling = Literal["standard", "decimal"]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Each network reads the fields that apply to it. The defaults describe a file of format 1.

    `embedding_scale` bounds the transformer's first embedding weights, and is the gain of the
    ensemble's piecewise-linear ones. `stacked` puts a `Stack` in front of the network, which reads
    character n-grams from the first `n_gram_characters` of a text. `positive` chooses the
    link of a regression. In `version` 1, a date is a
    plain number and the ensemble is a `TabM` of `n_members` a fold.
    """

    network: NetworkName
    scaling: Scaling = "standard"
    d_hidden: int = 64
    n_layers: int = 2
    dropout: float = 0.0
    embedding_scale: float = 0.5
    n_bins: int = 0
    n_members: int = 1
    n_folds: int = 1
    version: int = 1
    positive: bool = False
    stacked: bool = False
    n_gram_characters: int = 0
