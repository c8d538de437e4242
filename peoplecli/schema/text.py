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
from peoplecli.schema.columns import Column, NotPlainError, bin_counts, deciles
from peoplecli.tables.cells import as_text, sample_of

WORD = r"[\p{L}\p{N}]+"
FEWEST_ROWS = 3
MOST_CHARACTERS = 2_000
# Three letters on their own, or two characters of a script that is written without spaces.
_REAL_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]{2}|\b[\p{L}\p{M}]{3,}\b"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}"
_SURROGATE = re.compile("[\ud800-\udfff]")  # A byte of a command line that is not UTF-8.
_MANY_VALUES = 64
_PLAIN_TEXT = re.compile(r"(?!\s)[\n -~]*(?<!\s)")
_HASHED_WORDS, _JUDGED_CHARACTERS = 1_000, 100
_TAG = r"[^|;,/+#<>\[\]{}]+"
# For made-up cells, as a column keeps none of its own words.
_EDGE_WORDS = "a the and of to in is it for not no on with very good bad new de la 1 2 10 unheard"


class TextColumn(Column, frozen=True, kw_only=True, tag="text"):
    """A column of text or tags. It names no word: `common` has hashes of the commonest.

    Its bins are of a cell's length, and the last counts empty cells. `blanks` are the cells that
    `--missing` emptied in training, as they were spelt. A `tidy` column composes its cells (NFC),
    strips them and ends their lines alike; files of formats 1 and 2 learnt from them as typed.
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
        read = text.str.head(MOST_CHARACTERS).str.to_lowercase()
        words = read.str.extract_all(WORD).list.unique().explode().drop_nulls()
        counts = words.rename("word").value_counts(name="rows").sort("rows", "word")
        learnt = counts.filter(pl.col("rows") >= FEWEST_ROWS)
        if learnt.is_empty() and read.str.contains(_UNSPACED).sum() < FEWEST_ROWS:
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
        starts = pl.Series([cell[:_JUDGED_CHARACTERS] for cell in values], dtype=pl.String)
        words = starts.str.to_lowercase().str.extract_all(WORD).to_frame("word").with_row_index()
        words = words.explode("word").drop_nulls()
        distinct = words["word"].unique()
        new = distinct.filter(~np.isin(list(map(_hash, distinct)), self.common))
        shares = words.group_by("index").agg(pl.col("word").is_in(new.implode()).mean())
        return float(np.sort(shares["word"].to_numpy()).sum()) / len(values)

    def histogram(self, values: Array) -> Integers:
        return bin_counts(_lengths(values), self.edges)

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == ""
        return missing

    def background(self, points: Floats) -> Strings:
        """No typical text can be made up, so a text is explained against an empty one."""
        return np.full(len(points), "", dtype=object)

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
    rare = counts.filter(counts < FEWEST_ROWS).sum() / len(present)
    if len(counts) < 8 or rare < (0.01 if len(counts) > _MANY_VALUES else 0.3):
        return False
    # E-mail addresses, paths and codes have no spaces, or few real words.
    sample = _tidied(present.sample(min(len(present), 5_000), seed=0).str.head(200))
    several = sample.str.contains(rf"\S\s+\S|{_UNSPACED}").sum() >= 0.2 * len(sample)
    wordy = sample.str.count_matches(_REAL_WORD).sum() >= 1.3 * len(sample)
    long = sample.str.count_matches(r"\S*\p{L}\S*").sum() >= 5 * len(sample)
    return (several and (wordy or long)) or _are_tags(sample)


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
    recurring = counts.filter(counts >= FEWEST_ROWS).sum() >= 0.75 * int(counts.sum())
    return (tags.list.len() > 1).sum() >= 0.2 * len(sample) and recurring


def _tidied(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFC").str.replace_all(r"\r\n?", "\n").str.strip_chars()


def _hash(word: str) -> int:
    return zlib.crc32(word.encode())


def _lengths(texts: Strings) -> Floats:
    return np.array([len(text) or np.nan for text in texts], dtype=float)
