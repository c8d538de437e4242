"""A text as a TF-IDF vector: its vocabulary in training, and its linear model in a pipeline."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.schema.text import FEWEST_ROWS
from peoplecli.tensors import EXPORTING, KeyLookup

NORM_EPS = 1.0
_MOST_TERM_WEIGHTS = 2_000_000
_MOST_TERMS = 100_000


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


class Vocabulary(NamedTuple):
    """The terms that are kept, and each distinct cell's vector. Place 0 is for any other term."""

    keys: Integers
    idf: Floats
    vectors: Any


def fit_vocabulary(text: TextEncoder, cells: Cells, of_grams: bool, n_outputs: int) -> Vocabulary:
    from scipy import sparse  # Slow to import, and a saved model has no need of it.

    keys = []
    lengths = [np.zeros(1, dtype=np.int64)]
    for characters in text.blocks(cells.distinct):
        padded = (text.gram_keys if of_grams else text.word_keys)(characters).numpy()
        keys.append(padded[padded != 0])
        lengths.append(np.count_nonzero(padded, axis=1))
    terms, places = np.unique(np.concatenate(keys), return_inverse=True)
    ones = np.ones(len(places), dtype=np.float32)
    starts = np.concatenate(lengths).cumsum()
    counts = sparse.csr_array((ones, places + 1, starts), shape=(len(starts) - 1, len(terms) + 1))
    counts.sum_duplicates()
    n_rows = cells.counts @ counts.sign()
    kept = np.argsort(-n_rows, kind="stable")[: min(_MOST_TERMS, _MOST_TERM_WEIGHTS // n_outputs)]
    kept = np.append(0, np.sort(kept[n_rows[kept] >= FEWEST_ROWS]))
    idf = (1 + np.log(len(cells.of_row) / n_rows[kept].clip(min=1))) * (kept > 0)
    idf = idf.astype(np.float32)
    counts = counts[:, kept]
    norms = np.sqrt(counts @ idf**2 + NORM_EPS)
    counts.data *= idf[counts.indices] / np.repeat(norms, np.diff(counts.indptr))
    return Vocabulary(terms[kept[1:] - 1], idf, counts)
