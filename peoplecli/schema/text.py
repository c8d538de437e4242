"""Text as a kind of column: messages, titles and dirty categories, learnt by their words."""

import re
import zlib
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import force_setattr, replace

from peoplecli.arrays import Array, Flags, Floats, Integers, Strings
from peoplecli.messages import counted
from peoplecli.schema.columns.base import Column, NotPlainError, bin_counts, deciles
from peoplecli.tables.cells import as_text, sample_of

WORD = r"[\p{L}\p{N}]+"
FEWEST_ROWS = 3
MOST_CHARACTERS = 2_000
# Three letters on their own, or two characters of a script that is written without spaces.
_REAL_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]{2}|\b[\p{L}\p{M}]{3,}\b"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}"
_SURROGATE = re.compile("[\ud800-\udfff]")  # A byte of a command line that is not UTF-8.
_PLAIN_TEXT = re.compile(r"(?!\s)[\n -~]*(?<!\s)")
# Drift is judged on the start of each cell, against hashes of the commonest training words.
_DRIFT_CHARACTERS = 100
_HASHED_WORDS = 1_000
_TAG = r"[^|;,/+#<>\[\]{}]+"
# For synthetic cells, as a column stores none of its own words.
_EDGE_WORDS = "a the and of to in is it for not no on with very good bad new de la 1 2 10 unheard"

# A column is text only if it has enough values, and enough of its rows hold rare ones.
_MIN_VALUES = 8
_MANY_VALUES = 64
_MIN_RARE_SHARE = 0.3
_MIN_RARE_SHARE_OF_MANY_VALUES = 0.01
# Its cells must also be phrases or lists of tags.
_MIN_MULTIPART_SHARE = 0.2
_MIN_MEAN_REAL_WORDS = 1.3
_MIN_MEAN_TOKENS = 5
_MIN_RECURRING_TAG_SHARE = 0.75


class TextColumn(Column, frozen=True, kw_only=True, tag="text"):
    """A column of text or tags. It stores none of its words.

    Attributes:
        edges: The edges of the histogram of cell lengths. One more bin counts empty cells.
        n_words: How many words were common enough to learn from.
        common: The sorted hashes of the commonest words.
        blanks: The spellings that `--missing` emptied in training.
        tidy: Whether cells are normalised to NFC, stripped, and given Unix line ends. Files of
            formats 1 and 2 learnt from them as typed.
    """

    edges: list[float]
    n_words: int = 0
    common: list[int] = msgspec.field(default_factory=list)
    blanks: list[str] = msgspec.field(default_factory=list)
    tidy: bool = False
    # Format 2 listed the words. They are dropped on loading, so that no new file has them.
    vocabulary: list[str] = msgspec.field(default_factory=list)

    array: ClassVar[Literal["texts"]] = "texts"

    def __post_init__(self) -> None:
        if self.vocabulary:
            force_setattr(self, "n_words", len(self.vocabulary))
            force_setattr(self, "vocabulary", [])

    @classmethod
    def fit(cls, name: str, values: pl.Series) -> Self | None:
        """None if no word is common enough to learn from."""
        text = _tidied(as_text(values).fill_null(""))
        lowered = text.str.head(MOST_CHARACTERS).str.to_lowercase()
        words = lowered.str.extract_all(WORD).list.unique().explode().drop_nulls()
        counts = words.rename("word").value_counts(name="rows").sort("rows", "word")
        learnt = counts.filter(pl.col("rows") >= FEWEST_ROWS)
        if learnt.is_empty() and lowered.str.contains(_UNSPACED).sum() < FEWEST_ROWS:
            return None
        lengths = _lengths(text.to_numpy())
        edges = deciles(lengths[~np.isnan(lengths)])
        return cls(
            name=name,
            edges=edges,
            shares=(bin_counts(lengths, edges) / len(text)).tolist(),
            n_words=len(learnt),
            common=sorted(map(_hash, learnt["word"].tail(_HASHED_WORDS))),
            tidy=True,
        )

    def with_blanks(self, cells: Sequence[str]) -> Self:
        tidied = self.encode(pl.Series(cells, dtype=pl.String))
        return replace(self, blanks=sorted({*cells, *tidied}))

    def describe(self) -> str:
        return counted(self.n_words, "word")

    def encode(self, cells: pl.Series) -> Strings:
        text = as_text(cells).fill_null("")
        return (_tidied(text) if self.tidy else text).to_numpy()

    def encode_value(self, value: object) -> str:
        if value is not None and (not isinstance(value, str) or _SURROGATE.search(value)):
            raise NotPlainError
        if not value or not self.tidy or _PLAIN_TEXT.fullmatch(value):
            return value or ""
        return str(_tidied(pl.Series([value]))[0])

    def unseen_rate(self, values: Array) -> float:
        """The share of a cell's words that are not among the common ones, on average."""
        if not self.common or not len(values):
            return 0.0
        starts = pl.Series([cell[:_DRIFT_CHARACTERS] for cell in values], dtype=pl.String)
        words = starts.str.to_lowercase().str.extract_all(WORD).to_frame("word").with_row_index()
        words = words.explode("word").drop_nulls()
        distinct = words["word"].unique()
        uncommon = distinct.filter(~np.isin(list(map(_hash, distinct)), self.common))
        shares = words.group_by("index").agg(pl.col("word").is_in(uncommon.implode()).mean())
        # Groups come in any order. Sorting makes the sum repeatable.
        return float(np.sort(shares["word"].to_numpy()).sum()) / len(values)

    def histogram(self, values: Array) -> Integers:
        return bin_counts(_lengths(values), self.edges)

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == ""
        return missing

    def background(self, quantiles: Floats) -> Strings:
        """Empty cells, as no typical text can be synthesised."""
        return np.full(len(quantiles), "", dtype=object)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Strings:
        words = np.array(_EDGE_WORDS.split(), dtype=object)
        common = " ".join(random.choice(words, 20))
        special = [
            *("", "", " \t\n", "?!", common.upper(), f"{common} " * 2_000, "x" * 100_000),
            *(f"Ça déçoit İß {common}", f"東京の天気 {common}", f"🙂{common}👍🏽", "e\u0301 \0 a"),
        ]
        made_up = [" ".join(random.choice(words, random.integers(1, 12))) for _ in range(n_rows)]
        return self.encode(pl.Series([*special, *made_up][:n_rows]))


def is_text(present: pl.Series) -> bool:
    """Whether a column's values are better known by their words than as categories."""
    counts = present.rename("value").value_counts(name="rows")["rows"]
    rare_share = counts.filter(counts < FEWEST_ROWS).sum() / len(present)
    has_many_values = len(counts) > _MANY_VALUES
    min_rare_share = _MIN_RARE_SHARE_OF_MANY_VALUES if has_many_values else _MIN_RARE_SHARE
    if len(counts) < _MIN_VALUES or rare_share < min_rare_share:
        return False
    sample = _tidied(present.sample(min(len(present), 5_000), seed=0).str.head(200))
    return _are_phrases(sample) or _are_tags(sample)


def _are_phrases(sample: pl.Series) -> bool:
    """False for e-mail addresses, paths and codes, which have no spaces or few real words."""
    n_cells = len(sample)
    if sample.str.contains(rf"\S\s+\S|{_UNSPACED}").sum() < _MIN_MULTIPART_SHARE * n_cells:
        return False
    n_real_words = sample.str.count_matches(_REAL_WORD).sum()
    n_tokens = sample.str.count_matches(r"\S*\p{L}\S*").sum()
    return n_real_words >= _MIN_MEAN_REAL_WORDS * n_cells or n_tokens >= _MIN_MEAN_TOKENS * n_cells


def are_lists_of_numbers(present: pl.Series) -> bool:
    """Whether cells are vectors, such as `[0.12, -3.5]`. Whole numbers that recur are tags."""
    number = r"[-+]?\d*\.?\d+(?:e[-+]?\d+)?"
    in_brackets = rf"[\[({{]\s*{number}(?:[\s,;]+{number})*\s*[\])}}]"
    bare = rf"{number}(?:\s*[,;|]\s*{number})+|{number}(?:\s+[-+]?\d*\.\d+)+"
    sample = as_text(sample_of(present, 200))
    lists = sample.filter(sample.str.contains(rf"(?i)^\s*(?:{in_brackets}|{bare})\s*$"))
    if len(lists) <= 0.8 * len(sample) or present.n_unique() <= 0.9 * len(present):
        return False
    return bool(lists.str.contains(".", literal=True).any()) or not is_text(present)


def _are_tags(sample: pl.Series) -> bool:
    """Whether cells such as `Cedar|Jade` or `<ash><elm>` are lists of parts that mostly recur."""
    tags = sample.str.extract_all(_TAG)
    counts = tags.explode().drop_nulls().str.strip_chars().rename("tag").value_counts(name="n")["n"]
    n_recurring = counts.filter(counts >= FEWEST_ROWS).sum()
    if n_recurring < _MIN_RECURRING_TAG_SHARE * int(counts.sum()):
        return False
    return (tags.list.len() > 1).sum() >= _MIN_MULTIPART_SHARE * len(sample)


def _tidied(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFC").str.replace_all(r"\r\n?", "\n").str.strip_chars()


def _hash(word: str) -> int:
    return zlib.crc32(word.encode())


def _lengths(texts: Strings) -> Floats:
    return np.array([len(text) or np.nan for text in texts], dtype=float)
