"""A text as a TF-IDF vector: its vocabulary in training, and its linear model in a pipeline.

A term's entry is `count * idf / sqrt(sum(count * idf^2) + NORM_EPS)`, where the sum is over the
text's terms and `idf = 1 + log(rows / rows with the term)`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.schema.text import FEWEST_ROWS
from peoplecli.tensors import KeyLookup

NORM_EPS = 1.0
_MAX_TERMS = 100_000
_MAX_TERM_WEIGHTS = 2_000_000  # Terms times outputs.


class TermWeights(nn.Module):
    """A linear model of TF-IDF vectors.

    Its outputs are clipped to the range met in training, or repeating a word would move them far.
    """

    table: Tensor  # [terms + 1, outputs + 1]: weight times IDF, and last IDF squared
    bounds: Tensor  # [2, outputs, 1]: the lowest and highest output

    def __init__(self) -> None:
        super().__init__()
        self.vocabulary = KeyLookup()
        self.register_buffer("table", torch.zeros(0))
        self.register_buffer("bounds", torch.zeros(0))

    def forward(self, keys: Tensor) -> Tensor:
        """`[N, terms]` keys to `[outputs, N]`."""
        indices = self.vocabulary(keys)
        sums = nn.functional.embedding_bag(indices, self.table, mode="sum").T
        outputs = sums[:-1] / (sums[-1:] + NORM_EPS).sqrt()
        return outputs.maximum(self.bounds[0]).minimum(self.bounds[1])


class Vocabulary(NamedTuple):
    """The terms that are kept. In `idf` and `vectors`, index 0 is any other term, and holds 0."""

    keys: Integers  # [terms]
    idf: Floats  # [terms + 1]
    vectors: Any  # sparse [distinct cells, terms + 1]


def fit_vocabulary(
    encoder: TextEncoder, cells: Cells, use_grams: bool, n_outputs: int
) -> Vocabulary:
    """The commonest words and word pairs of a column, or its commonest character n-grams."""
    keys, counts = _count_terms(encoder, cells, use_grams)
    rows_with_term = cells.counts @ counts.sign()
    max_terms = min(_MAX_TERMS, _MAX_TERM_WEIGHTS // n_outputs)
    commonest = np.argsort(-rows_with_term, kind="stable")[:max_terms]
    terms = np.sort(commonest[rows_with_term[commonest] >= FEWEST_ROWS])
    columns = np.append(0, terms)

    idf = 1 + np.log(len(cells.of_row) / rows_with_term[columns].clip(min=1))
    idf = idf.astype(np.float32)
    idf[0] = 0
    vectors = counts[:, columns]
    norms = np.sqrt(vectors @ idf**2 + NORM_EPS)
    vectors.data *= idf[vectors.indices] / np.repeat(norms, np.diff(vectors.indptr))
    return Vocabulary(keys[terms - 1], idf, vectors)


def _count_terms(encoder: TextEncoder, cells: Cells, use_grams: bool) -> tuple[Integers, Any]:
    """The sorted keys of all terms, and their sparse `[distinct cells, terms + 1]` counts."""
    from scipy import sparse  # Slow to import, and a saved model has no need of it.

    term_keys = encoder.gram_keys if use_grams else encoder.word_keys
    occurrences = []
    terms_per_cell = []
    for characters in encoder.blocks(cells.distinct):
        padded = term_keys(characters).numpy()
        occurrences.append(padded[padded != 0])
        terms_per_cell.append(np.count_nonzero(padded, axis=1))
    keys, indices = np.unique(np.concatenate(occurrences), return_inverse=True)
    ones = np.ones(len(indices), dtype=np.float32)
    row_starts = np.append(0, np.concatenate(terms_per_cell).cumsum())
    shape = (len(cells.distinct), len(keys) + 1)
    counts = sparse.csr_array((ones, indices + 1, row_starts), shape=shape)
    counts.sum_duplicates()
    return keys, counts
