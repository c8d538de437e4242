"""Text as a kind of column: messages, titles and dirty categories, learnt by their words."""

import re
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers, Strings
from peoplecli.messages import counted
from peoplecli.schema.columns import Column, NotPlainError, bin_counts, deciles
from peoplecli.tables.cells import as_text

WORD = r"[\p{L}\p{N}]+"
FEWEST_ROWS = 3
MOST_CHARACTERS = 2_000
# Three letters on their own, or two characters of a script that is written without spaces.
_REAL_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]{2}|\b[\p{L}\p{M}]{3,}\b"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}"
_SURROGATE = re.compile("[\ud800-\udfff]")  # A byte of a command line that is not UTF-8.
_MANY_VALUES = 64


class TextColumn(Column, frozen=True, kw_only=True, tag="text"):
    """Its bins are of a cell's length, and the last counts empty cells.

    `blanks` are the cells that `--missing` emptied in training, as they were spelt.
    """

    vocabulary: list[str]
    edges: list[float]
    blanks: list[str] = msgspec.field(default_factory=list)

    array: ClassVar[Literal["texts"]] = "texts"

    @classmethod
    def fit(cls, name: str, values: pl.Series) -> Self | None:
        """None if no word is common enough to learn from."""
        text = as_text(values).fill_null("")
        read = text.str.head(MOST_CHARACTERS).str.to_lowercase()
        words = read.str.extract_all(WORD).list.unique().explode().drop_nulls()
        counts = words.rename("word").value_counts(name="rows")
        vocabulary = counts.filter(pl.col("rows") >= FEWEST_ROWS)["word"].sort().to_list()
        if not vocabulary and read.str.contains(_UNSPACED).sum() < FEWEST_ROWS:
            return None
        lengths = _lengths(text.to_numpy())
        edges = deciles(lengths[~np.isnan(lengths)])
        shares = (bin_counts(lengths, edges) / len(text)).tolist()
        return cls(name=name, vocabulary=vocabulary, edges=edges, shares=shares)

    def describe(self) -> str:
        return counted(len(self.vocabulary), "word")

    def encode(self, cells: pl.Series) -> Strings:
        return as_text(cells).fill_null("").to_numpy()

    def encode_value(self, value: object) -> str:
        if value is not None and (not isinstance(value, str) or _SURROGATE.search(value)):
            raise NotPlainError
        return value or ""

    def histogram(self, values: Array) -> Integers:
        return bin_counts(_lengths(values), self.edges)

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == ""
        return missing

    def background(self, points: Floats) -> Strings:
        """No typical text can be made up, so a text is explained against an empty one."""
        return np.full(len(points), "", dtype=object)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Strings:
        words = np.array([*self.vocabulary, "unheard"], dtype=object)
        common = " ".join(random.choice(words, 20))
        special = [
            *("", "", " \t\n", "?!", common.upper(), f"{common} " * 2_000, "x" * 100_000),
            *(f"Ça déçoit İß {common}", f"東京の天気 {common}", f"🙂{common}👍🏽", "e\u0301 \0 a"),
        ]
        made_up = [" ".join(random.choice(words, random.integers(1, 12))) for _ in range(n_rows)]
        return np.array([*special, *made_up][:n_rows], dtype=object)


def is_text(present: pl.Series) -> bool:
    """Whether a column's values are better known by their words than as categories."""
    counts = present.rename("value").value_counts(name="rows")["rows"]
    rare = counts.filter(counts < FEWEST_ROWS).sum() / len(present)
    if len(counts) < 8 or rare < (0.01 if len(counts) > _MANY_VALUES else 0.3):
        return False
    # E-mail addresses, paths and codes have no spaces, or few real words.
    sample = present.sample(min(len(present), 5_000), seed=0).str.head(200)
    several = sample.str.contains(rf"\S\s+\S|{_UNSPACED}").sum() >= 0.2 * len(sample)
    wordy = sample.str.count_matches(_REAL_WORD).sum() >= 1.3 * len(sample)
    long = sample.str.count_matches(r"\S*\p{L}\S*").sum() >= 5 * len(sample)
    return several and (wordy or long)


def _lengths(texts: Strings) -> Floats:
    return np.array([len(text) or np.nan for text in texts], dtype=float)
