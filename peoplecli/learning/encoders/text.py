"""Text as terms: words, word pairs, character n-grams and the whole cell, each an integer key.

Only the step from a string to its characters differs between PyTorch and an export. Case, word
boundaries and keys all come from the stored alphabet, so no locale or Unicode version matters.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Array
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import (
    Cells,
    ColumnEncoder,
    Encoded,
    Raw,
    Terms,
    hash_multipliers,
)
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import FEWEST_ROWS, MOST_CHARACTERS
from peoplecli.tensors import KeyLookup

PADDING = 0
UNKNOWN = 1
FIRST_CHARACTER = 2
LONGEST_GRAM = 5
# What onnxruntime's Tokenizer puts around a string. Both count as spaces.
_START = "\x02"
_END = "\x03"
_MOST_LETTERS = 2_000
_MOST_CELLS = 10_000
_BLOCK = 512
_PAIR_MULTIPLIER = 1_021


class TextEncoder(ColumnEncoder):
    """Encodes a text that many rows share as a level, and gives any text's terms to the ridge.

    `alphabet` holds code points. `codes` folds their case, and is negative outside words.
    """

    alphabet: Tensor
    codes: Tensor
    multipliers: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self.n_gram_characters = architecture.n_gram_characters
        self.register_buffer("alphabet", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("codes", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("multipliers", hash_multipliers(MOST_CHARACTERS + 2))
        self.whole_cells = nn.ModuleList(KeyLookup() for _ in schema.texts)

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return bool(schema.texts)

    @property
    def level_counts(self) -> list[int]:
        return [lookup.size for lookup in self.lookups]

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        return Encoded(levels=[raw.cells])

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        self._fit_alphabet(texts)
        for lookup, cells in zip(self.lookups, texts, strict=True):
            counts = cells.counts
            common = np.argsort(-counts, kind="stable")[:_MOST_CELLS]
            kept = [cells.distinct[at] for at in np.sort(common[counts[common] >= FEWEST_ROWS])]
            if kept:
                lookup.fit(torch.cat([self.cell_keys(each) for each in self.blocks(kept)]).numpy())

    def _fit_alphabet(self, columns: Sequence[Cells]) -> None:
        rows: Counter[str] = Counter()
        for cells in columns:
            for cell, count in zip(cells.distinct, cells.counts.tolist(), strict=True):
                rows.update([*set(cell.lower())] * min(count, FEWEST_ROWS))
        by_rows = sorted(rows, key=lambda letter: (-rows[letter], letter))[:_MOST_LETTERS]
        common = {letter for letter in by_rows if rows[letter] >= FEWEST_ROWS}
        common |= {*map(chr, range(1, 128)), "\N{NO-BREAK SPACE}"}
        letters = sorted(common | {each.upper() for each in common if len(each.upper()) == 1})
        places = {letter: at for at, letter in enumerate(letters, FIRST_CHARACTER)}

        def code(letter: str) -> int:
            plain = " " if letter.isspace() or letter in (_START, _END) else letter.lower()
            return places.get(plain, places[letter]) * (
                1 if unicodedata.category(letter)[0] in "LMN" else -1
            )

        self.alphabet = torch.tensor([ord(letter) for letter in letters])
        self.codes = torch.tensor([PADDING, UNKNOWN, *map(code, letters)])

    @property
    def lookups(self) -> list[KeyLookup]:
        return [each for each in self.whole_cells if isinstance(each, KeyLookup)]

    def characters(self, cells: Sequence[str] | Array) -> Tensor:
        """`[N, longest + 2]` places in the alphabet: what an export gets from its Tokenizer."""
        marked = [_START + cell[:MOST_CHARACTERS] + _END for cell in cells]
        points = np.frombuffer("".join(marked).encode("utf-32-le", "replace"), dtype=np.int32)
        alphabet = self.alphabet.numpy()
        lengths = np.array([len(cell) for cell in marked])
        at = np.searchsorted(alphabet, points).clip(max=len(alphabet) - 1)
        places = np.full((len(marked), lengths.max()), PADDING, dtype=np.int64)
        filled = np.arange(places.shape[1]) < lengths[:, None]
        places[filled] = np.where(alphabet[at] == points, at + FIRST_CHARACTER, UNKNOWN)
        return torch.from_numpy(places)

    def blocks(self, cells: Sequence[str]) -> Iterator[Tensor]:
        return (self.characters(cells[at : at + _BLOCK]) for at in range(0, len(cells), _BLOCK))

    def terms(self, characters: Tensor) -> Terms:
        words = self.word_keys(characters)
        grams = self.gram_keys(characters) if self.n_gram_characters else words[:, :1] * 0
        return Terms(self.cell_keys(characters), words, grams)

    def cell_keys(self, characters: Tensor) -> Tensor:
        return (characters * self.multipliers[: characters.shape[1]]).sum(1)

    def word_keys(self, characters: Tensor) -> Tensor:
        """`[N, terms]` keys of the words and of neighbouring pairs of them, padded with 0."""
        letters = _take(self.codes, nn.functional.pad(characters, (0, 2))).clamp(min=0)
        inside = letters.clamp(max=1)
        first = inside * (1 - nn.functional.pad(inside[:, :-1], (1, 0)))
        word = first.cumsum(1)
        place = inside.cumsum(1)
        # At most every second character starts a word, and the words count from 1.
        empty = letters[:, ::2] * 0
        in_word = place - empty.scatter_add(1, word, place * first).gather(1, word)
        words = empty.scatter_add(1, word, letters * _take(self.multipliers, in_word))
        before = words[:, :-1]
        words = words[:, 1:]
        both = before.sign() * words.sign()
        return torch.cat([words, (before * _PAIR_MULTIPLIER + words) * both], dim=1)

    def gram_keys(self, characters: Tensor) -> Tensor:
        """`[N, terms]` keys of the n-grams among the first characters, padded with 0."""
        codes = _take(self.codes, characters[:, : self.n_gram_characters])
        keys = [codes * self.multipliers[0]]
        for length in range(1, LONGEST_GRAM):
            codes = nn.functional.pad(codes[:, 1:], (0, 1))
            keys.append((keys[-1] + codes * self.multipliers[length]) * codes.abs().sign())
        return torch.cat(keys, dim=1)


def _take(table: Tensor, at: Tensor) -> Tensor:
    return table.index_select(0, at.flatten()).view_as(at)
