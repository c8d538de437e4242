"""Two simple models beside a network: a ridge model, and target statistics of crossed categories.

A network overfits thousands of words or levels long before it has learnt from them, where a ridge
model or a smoothed mean does not. So the network takes their scores as inputs, and is trained
on out-of-fold ones. The ridge model's prediction is also blended into the network's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from peoplecli.networks.base import Inputs, joined
from peoplecli.networks.context import EXPORTING
from peoplecli.networks.lookup import KeyLookup
from peoplecli.networks.text import TextEncoder

NORM_EPS = 1.0


class TermWeights(nn.Module):
    """A linear model of TF-IDF vectors. `table` holds weight times IDF, and last, IDF squared.

    Outputs are held within the `bounds` met in training, or repeating a word would move them far.
    """

    table: Tensor
    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.vocabulary = KeyLookup()
        self.register_buffer("table", torch.zeros(0))
        self.register_buffer("bounds", torch.zeros(0))

    def forward(self, keys: Tensor) -> Tensor:
        """`[N, terms]` keys to `[outputs, N]`."""
        places = self.vocabulary(keys)
        if EXPORTING.get():
            sums = nn.functional.embedding(places, self.table).sum(1).T
        else:
            sums = nn.functional.embedding_bag(places, self.table, mode="sum").T
        outputs = sums[:-1] / (sums[-1:] + NORM_EPS).sqrt()
        return outputs.maximum(self.bounds[0]).minimum(self.bounds[1])


class Stack(nn.Module):
    """The linear model reads every input but dates, and has this `share` of the final outputs.

    Its score is the part of its outputs that comes from texts and many-level categories.
    A cross is a row of `crosses`: a hash multiplier for each many-level column in it, else 0.
    """

    bias: Tensor
    dense: Tensor
    levels: Tensor
    crosses: Tensor
    statistics: Tensor
    share: Tensor

    def __init__(self, *, n_levelled: int, n_texts: int, n_gram_characters: int) -> None:
        super().__init__()
        self.n_levelled, self._n_gram_characters = n_levelled, n_gram_characters
        for name in ("bias", "dense", "levels", "crosses", "statistics"):
            self.register_buffer(name, torch.zeros(0, 0))
        self.register_buffer("share", torch.zeros(()))
        self.kinds_of_term = 2 if n_gram_characters else 1
        self.terms = nn.ModuleList(TermWeights() for _ in range(n_texts * self.kinds_of_term))
        self.combinations = KeyLookup()

    @property
    def n_added(self) -> int:
        return self.levels.shape[1] + len(self.crosses) * self.statistics.shape[1]

    def term_keys(self, text: TextEncoder, characters: Tensor, kind: int) -> Tensor:
        if kind:
            return text.gram_keys(characters, self._n_gram_characters)
        return text.word_keys(characters)

    def cross_keys(self, tokens: Tensor) -> Tensor:
        return (self.crosses[:, :, None] * (tokens[: self.n_levelled] + 1)).sum(1)

    def forward(
        self, inputs: Inputs, text: TextEncoder | None, texts: Sequence[Tensor]
    ) -> tuple[Inputs, Tensor]:
        """The network's inputs, with the score and statistics added, and the linear outputs."""
        linear, added = self.bias, []
        if self.dense.shape[1]:
            linear = linear + self.dense @ joined([inputs.scaled, inputs.indicators])
        if self.n_levelled:
            tokens = inputs.tokens[: self.n_levelled]
            score = nn.functional.embedding(tokens, self.levels).sum(0).T
            for at, weights in enumerate(self.terms):
                assert text is not None
                column, kind = divmod(at, self.kinds_of_term)
                score = score + weights(self.term_keys(text, texts[column], kind))
            linear, added = linear + score, [score]
        if len(self.crosses):
            places = self.combinations(self.cross_keys(inputs.tokens))
            added.append(nn.functional.embedding(places, self.statistics).mT.flatten(0, 1))
        return inputs._replace(indicators=joined([inputs.indicators, *added])), linear

    def blend(self, outputs: Tensor, linear: Tensor) -> Tensor:
        """A regression's spread, which the linear model lacks, is the network's alone."""
        first = outputs[: linear.shape[0]]
        return joined([first + self.share * (linear - first), outputs[linear.shape[0] :]])
