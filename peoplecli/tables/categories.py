"""Cells to category codes, whatever their case, padding or number spelling."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.tables.cells import MISSING_WORDS, Parsed, as_text, is_missing
from peoplecli.tables.names import normalize

# A category's code. Level `i` has the code FIRST_LEVEL + i.
UNSEEN, MISSING, RARE, FIRST_LEVEL = -1, 0, 1, 2

_TRUTHS = ({"true", "false"}, {"yes", "no"}, {"t", "f"}, {"y", "n"})
_AS_DIGIT = dict.fromkeys(("true", "yes", "t", "y"), "1") | dict.fromkeys(
    ("false", "no", "f", "n"), "0"
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,40}(?:[.,][0-9]{0,40})?|\.[0-9]{1,40})(?:e[-+]?[0-9]{1,3})?")
_RANKED = re.compile(
    r"[^\w-]*(?P<start>-?(?:\d+(?:\.\d+)?|inf))(?:(?:[\W\d]|to|inf)*$| ?[-.:)_=] ?[^\W\d])"
)


def category_key(text: str) -> str:
    """Spellings with one key are one category: `Male` and ` male`, or `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", normalize(text))


def as_number(text: str) -> Decimal | None:
    key = normalize(text)
    return Decimal(key.replace(",", ".")) if _NUMBER.fullmatch(key) else None


def are_truth_values(values: Iterable[str]) -> bool:
    keys = {normalize(value) for value in values}
    return any(keys <= words for words in _TRUTHS)


class Lookup:
    """Maps cells to the codes of known spellings, to MISSING if empty, and else to UNSEEN."""

    def __init__(self, codes: Mapping[str, int]) -> None:
        self._exact = pl.Enum(list(codes))
        self._codes = np.array([*codes.values(), MISSING], dtype=np.int32)
        keyed = [(category_key(text), code) for text, code in codes.items()]
        self._by_key = dict(keyed)
        # Series such as `aB1` and `Ab1` share a key, and only their own spellings name them.
        self._apart = {key for key, code in keyed if self._by_key[key] != code}
        self._spelt = dict(codes) if self._apart else {}
        self._two_valued = are_truth_values(codes) or self._by_key.keys() == {"0", "1"}
        by_value: dict[Decimal | None, set[int]] = {}
        for text, code in codes.items():
            by_value.setdefault(self._value(text), set()).add(code)
        # Where every category is a number or a truth value, `NA` can only mean missing.
        self._typed = by_value.pop(None, None) is None
        self._by_value = {value: min(found) for value, found in by_value.items() if len(found) == 1}

    def __call__(self, cells: pl.Series) -> Integers:
        if isinstance(cells.dtype, pl.Enum):
            levels = [*map(self.code, cells.dtype.categories), MISSING]
            return np.array(levels, dtype=np.int32).take(_positions(cells, len(levels) - 1))
        text = as_text(cells)
        exact = text.cast(self._exact, strict=False)
        codes = self._codes.take(_positions(exact, len(self._codes) - 1))
        if exact.null_count() > text.null_count():
            others = (exact.is_null() & text.is_not_null()).arg_true()
            spellings = text.gather(others)
            distinct = spellings.unique()
            found = spellings.replace_strict(distinct, [self.code(each) for each in distinct])
            codes[others.to_numpy()] = found.to_numpy()
        return codes

    def code(self, text: str) -> int:
        key = category_key(text)
        if key in self._apart:
            return self._spelt.get(text, self._spelt.get(text.strip(), UNSEEN))
        if key in self._by_key:
            return self._by_key[key]
        if not key or (self._typed and key in MISSING_WORDS):
            return MISSING
        return self._by_value.get(self._value(key), UNSEEN)

    def is_folded(self, text: str) -> bool:
        """Whether this text's case does not matter."""
        return not self._apart or category_key(text) not in self._apart

    def _value(self, text: str) -> Decimal | None:
        return as_number(_AS_DIGIT.get(normalize(text), text) if self._two_valued else text)


def read_ranks(cells: pl.Series, order: Sequence[str]) -> Parsed:
    """Ordered categories as their places in the `order`, from 0."""
    codes = Lookup({level: code for code, level in enumerate(order, FIRST_LEVEL)})(cells)
    ranks = np.where(codes >= FIRST_LEVEL, codes - FIRST_LEVEL, np.nan)
    bad = (codes == UNSEEN) & ~is_missing(as_text(cells))
    return Parsed(ranks, bad, np.zeros(len(cells), dtype=bool))


def _positions(cells: pl.Series, if_null: int) -> Integers:
    positions = cells.to_physical()
    if positions.has_nulls():
        positions = positions.cast(pl.Int64).fill_null(if_null)
    return positions.to_numpy()


def grouped_spellings(text: pl.Series, apart: Collection[str] = ()) -> list[dict[str, int]]:
    """Each category's spellings with their counts. Commonest first, within and between.

    A spelling that is kept `apart` is a category of its own.
    """
    groups: dict[tuple[str, str], dict[str, int]] = {}
    counts = text.drop_nulls().rename("text").value_counts(name="rows").cast({"text": pl.String})
    for spelling, count in counts.sort("rows", "text", descending=[True, False]).iter_rows():
        if key := category_key(spelling):
            bare = spelling.strip()
            group = groups.setdefault((key, bare if bare in apart else ""), {})
            group[bare] = group.get(bare, 0) + count
    return sorted(groups.values(), key=lambda group: -sum(group.values()))


def natural_order(values: Collection[str]) -> list[str]:
    """Categories whose spelling orders them, in that order, and else nothing.

    They are truth values, bands such as `18-24` and `(0, 10]`, or ranks such as `1. low`.
    """
    if are_truth_values(values):
        return sorted(values, key=lambda value: _AS_DIGIT[normalize(value)])
    ranks = {}
    for value in values:
        text = value if value[0] in "([" else re.sub(r"(?<=\d),(?=\d{3}\b)", "", value)
        if not (found := _RANKED.match(text)):
            return []
        ranks[value] = float(found["start"]), (">" in text) - ("<" in text)
    return sorted(ranks, key=ranks.__getitem__) if len({*ranks.values()}) == len(ranks) else []


def in_order(values: Iterable[str]) -> list[str]:
    """Sorted, and by value if all are numbers."""
    numbers = {value: as_number(value) for value in values}
    if None in numbers.values():
        return sorted(numbers)
    return sorted(numbers, key=lambda value: numbers[value] or 0)
