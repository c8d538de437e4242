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

# A character is held as its index in the alphabet, counted from FIRST_CHARACTER.
PADDING = 0
UNKNOWN = 1
FIRST_CHARACTER = 2
# What onnxruntime's Tokenizer puts around a string. Both count as spaces.
_START = "\x02"
_END = "\x03"
_WORD_CATEGORIES = "LMN"  # Unicode's letters, marks and numbers.

LONGEST_GRAM = 5
_PAIR_MULTIPLIER = 1_021
_MAX_ALPHABET = 2_000  # Before ASCII and upper case are added.
_MAX_WHOLE_CELLS = 10_000
_BLOCK_CELLS = 512


class TextEncoder(ColumnEncoder):
    """Encodes a text that many rows share as a level, and gives any text's terms to the ridge.

    A term's key is a hash: the sum of its characters' codes, each times the multiplier of its
    position in the term.
    """

    alphabet: Tensor  # the known characters' code points, in ascending order
    codes: Tensor  # by a character's index, that of its lower case; negated outside words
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

    @property
    def lookups(self) -> list[KeyLookup]:
        """For each text column, the map from a whole cell's key to its level."""
        return [lookup for lookup in self.whole_cells if isinstance(lookup, KeyLookup)]

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        self._fit_alphabet(texts)
        for lookup, cells in zip(self.lookups, texts, strict=True):
            counts = cells.counts
            commonest = np.argsort(-counts, kind="stable")[:_MAX_WHOLE_CELLS]
            kept = np.sort(commonest[counts[commonest] >= FEWEST_ROWS])
            if len(kept):
                blocks = self.blocks([cells.distinct[index] for index in kept])
                lookup.fit(torch.cat([self.cell_keys(block) for block in blocks]).numpy())

    def _fit_alphabet(self, columns: Sequence[Cells]) -> None:
        characters = _common_characters(columns)
        characters |= {chr(point) for point in range(1, 128)}
        characters.add("\N{NO-BREAK SPACE}")
        characters |= {lower.upper() for lower in characters if len(lower.upper()) == 1}
        alphabet = sorted(characters)
        index_of = {character: index for index, character in enumerate(alphabet, FIRST_CHARACTER)}

        codes = [PADDING, UNKNOWN]
        for character in alphabet:
            is_space = character.isspace() or character in (_START, _END)
            folded = " " if is_space else character.lower()
            code = index_of.get(folded, index_of[character])
            is_in_words = unicodedata.category(character)[0] in _WORD_CATEGORIES
            codes.append(code if is_in_words else -code)
        self.alphabet = torch.tensor([ord(character) for character in alphabet])
        self.codes = torch.tensor(codes)

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        return Encoded(levels=[raw.cells])

    def characters(self, cells: Sequence[str] | Array) -> Tensor:
        """`[N, longest + 2]` indices in the alphabet: what an export gets from its Tokenizer."""
        marked = [_START + cell[:MOST_CHARACTERS] + _END for cell in cells]
        points = np.frombuffer("".join(marked).encode("utf-32-le", "replace"), dtype=np.int32)
        alphabet = self.alphabet.numpy()
        nearest = np.searchsorted(alphabet, points).clip(max=len(alphabet) - 1)
        indices = np.where(alphabet[nearest] == points, nearest + FIRST_CHARACTER, UNKNOWN)

        lengths = np.array([len(cell) for cell in marked])
        padded = np.full((len(marked), lengths.max()), PADDING, dtype=np.int64)
        padded[np.arange(lengths.max()) < lengths[:, None]] = indices
        return torch.from_numpy(padded)

    def blocks(self, cells: Sequence[str]) -> Iterator[Tensor]:
        """The `characters` of a few cells at a time."""
        for start in range(0, len(cells), _BLOCK_CELLS):
            yield self.characters(cells[start : start + _BLOCK_CELLS])

    def terms(self, characters: Tensor) -> Terms:
        words = self.word_keys(characters)
        grams = self.gram_keys(characters) if self.n_gram_characters else words[:, :1] * 0
        return Terms(self.cell_keys(characters), words, grams)

    def cell_keys(self, characters: Tensor) -> Tensor:
        """`[N]` keys of the whole cells. Unlike other keys, they depend on case."""
        return (characters * self.multipliers[: characters.shape[1]]).sum(1)

    def word_keys(self, characters: Tensor) -> Tensor:
        """`[N, terms]` keys of the words and of neighbouring pairs of them, padded with 0."""
        # These are [N, characters]. `letters` is 0 outside words, which are numbered from 1.
        letters = _take(self.codes, nn.functional.pad(characters, (0, 2))).clamp(min=0)
        is_letter = letters.clamp(max=1)
        starts_word = is_letter * (1 - nn.functional.pad(is_letter[:, :-1], (1, 0)))
        word_number = starts_word.cumsum(1)
        letter_number = is_letter.cumsum(1)

        # [N, words], as at most every second character starts a word.
        zeros = letters[:, ::2] * 0
        first_letter_number = zeros.scatter_add(1, word_number, letter_number * starts_word)
        position_in_word = letter_number - first_letter_number.gather(1, word_number)
        products = letters * _take(self.multipliers, position_in_word)
        keys = zeros.scatter_add(1, word_number, products)

        previous_words = keys[:, :-1]
        words = keys[:, 1:]
        is_pair = previous_words.sign() * words.sign()
        pairs = (previous_words * _PAIR_MULTIPLIER + words) * is_pair
        return torch.cat([words, pairs], dim=1)

    def gram_keys(self, characters: Tensor) -> Tensor:
        """`[N, terms]` keys of the n-grams among the first characters, padded with 0."""
        codes = _take(self.codes, characters[:, : self.n_gram_characters])
        keys_by_length = [codes * self.multipliers[0]]
        for position in range(1, LONGEST_GRAM):
            codes = nn.functional.pad(codes[:, 1:], (0, 1))  # Each n-gram's next character.
            extended = keys_by_length[-1] + codes * self.multipliers[position]
            is_within_text = codes.abs().sign()
            keys_by_length.append(extended * is_within_text)
        return torch.cat(keys_by_length, dim=1)


def _common_characters(columns: Sequence[Cells]) -> set[str]:
    """The commonest lower-case characters among those in at least `FEWEST_ROWS` rows."""
    n_rows: Counter[str] = Counter()
    for cells in columns:
        for cell, count in zip(cells.distinct, cells.counts.tolist(), strict=True):
            characters = list(set(cell.lower()))
            n_rows.update(characters * min(count, FEWEST_ROWS))
    commonest = sorted(n_rows, key=lambda character: (-n_rows[character], character))
    return {
        character for character in commonest[:_MAX_ALPHABET] if n_rows[character] >= FEWEST_ROWS
    }


def _take(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, for indices of any shape."""
    return table.index_select(0, indices.flatten()).view_as(indices)
