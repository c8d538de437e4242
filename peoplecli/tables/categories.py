"""Cells to category codes, whatever their case, padding or number spelling."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.tables.cells import MISSING_WORDS, Parsed, as_text, is_missing, normalize

# Category codes. Level `i` has the code FIRST_LEVEL + i.
UNSEEN = -1
MISSING = 0
RARE = 1
FIRST_LEVEL = 2

_TRUTH_PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_TRUTH_DIGITS = {word: str(digit) for pair in _TRUTH_PAIRS for digit, word in enumerate(pair)}
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,40}(?:[.,][0-9]{0,40})?|\.[0-9]{1,40})(?:e[-+]?[0-9]{1,3})?")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")
_STARTS_WITH_RANK = re.compile(
    r"[^\w-]*(?P<start>-?(?:\d+(?:\.\d+)?|inf))"  # The first number, after any `(`, `<` or `$`.
    r"(?:(?:[\W\d]|to|inf)*$"  # Then the rest of a band, as in `18-24` or `5 to 9`,
    r"| ?[-.:)_=] ?[^\W\d])"  # or a label, as in `1. low`.
)


def category_key(text: str) -> str:
    """A key that the spellings of a category share: `Male` and ` male`, or `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", normalize(text))


def as_number(text: str) -> Decimal | None:
    """The exact value of a plain number with either decimal mark, or None for other text."""
    key = normalize(text)
    return Decimal(key.replace(",", ".")) if _NUMBER.fullmatch(key) else None


def are_truth_values(values: Iterable[str]) -> bool:
    """Whether the values all come from one pair, such as `yes` and `no`."""
    keys = {normalize(value) for value in values}
    return any(keys.issubset(pair) for pair in _TRUTH_PAIRS)


class Lookup:
    """Maps cells to the codes of known spellings, to MISSING if empty, and else to UNSEEN.

    A cell is matched by its exact spelling, then by `category_key`, then by its numeric value.
    """

    def __init__(self, codes: Mapping[str, int]) -> None:
        self._spellings = pl.Enum(list(codes))
        self._codes = np.array([*codes.values(), MISSING], dtype=np.int32)

        keys_and_codes = [(category_key(text), code) for text, code in codes.items()]
        self._by_key = dict(keys_and_codes)
        # Two series such as `aB1` and `Ab1` share a key, so they match only by exact spelling.
        self._shared_keys = {key for key, code in keys_and_codes if self._by_key[key] != code}
        self._by_spelling = dict(codes) if self._shared_keys else {}

        self._is_boolean = are_truth_values(codes) or self._by_key.keys() == {"0", "1"}
        codes_by_value: dict[Decimal | None, set[int]] = {}
        for text, code in codes.items():
            codes_by_value.setdefault(self._numeric_value(text), set()).add(code)
        self._is_numeric = None not in codes_by_value
        self._by_value: dict[Decimal | None, int] = {
            value: min(matching)
            for value, matching in codes_by_value.items()
            if value is not None and len(matching) == 1
        }

    def __call__(self, cells: pl.Series) -> Integers:
        if isinstance(cells.dtype, pl.Enum):
            level_codes = [*map(self.code, cells.dtype.categories), MISSING]
            return _take_by_level(np.array(level_codes, dtype=np.int32), cells)
        text = as_text(cells)
        exact = text.cast(self._spellings, strict=False)
        codes = _take_by_level(self._codes, exact)
        if exact.null_count() > text.null_count():
            inexact_rows = (exact.is_null() & text.is_not_null()).arg_true()
            inexact = text.gather(inexact_rows)
            distinct = inexact.unique()
            inexact_codes = inexact.replace_strict(distinct, [self.code(cell) for cell in distinct])
            codes[inexact_rows.to_numpy()] = inexact_codes.to_numpy()
        return codes

    def code(self, text: str) -> int:
        key = category_key(text)
        if key in self._shared_keys:
            return self._by_spelling.get(text, self._by_spelling.get(text.strip(), UNSEEN))
        if key in self._by_key:
            return self._by_key[key]
        # Where every category is a number or a truth value, `NA` can only mean missing.
        if not key or (self._is_numeric and key in MISSING_WORDS):
            return MISSING
        return self._by_value.get(self._numeric_value(key), UNSEEN)

    def is_folded(self, text: str) -> bool:
        """Whether this text is matched regardless of its case."""
        return not self._shared_keys or category_key(text) not in self._shared_keys

    def _numeric_value(self, text: str) -> Decimal | None:
        if self._is_boolean:
            text = _TRUTH_DIGITS.get(normalize(text), text)
        return as_number(text)


def _take_by_level(codes: Integers, cells: pl.Series) -> Integers:
    """`codes[i]` for each cell at level `i` of an Enum column, and `codes[-1]` for a null."""
    levels = cells.to_physical()
    if levels.has_nulls():
        levels = levels.cast(pl.Int64).fill_null(len(codes) - 1)
    return codes.take(levels.to_numpy())


def read_ranks(cells: pl.Series, order: Sequence[str]) -> Parsed:
    """Parse ordered categories as their indices in `order`."""
    codes = Lookup({level: code for code, level in enumerate(order, FIRST_LEVEL)})(cells)
    ranks = np.where(codes >= FIRST_LEVEL, codes - FIRST_LEVEL, np.nan)
    bad = (codes == UNSEEN) & ~is_missing(as_text(cells))
    return Parsed(ranks, bad, doubtful=np.zeros(len(cells), dtype=bool))


def grouped_spellings(text: pl.Series, apart: Collection[str] = ()) -> list[dict[str, int]]:
    """Each category's spellings with their counts. Both are sorted with the commonest first.

    A spelling listed in `apart` is a category by itself.
    """
    counts = text.drop_nulls().rename("text").value_counts(name="rows").cast({"text": pl.String})
    groups: dict[tuple[str, str], dict[str, int]] = {}
    for spelling, count in counts.sort("rows", "text", descending=[True, False]).iter_rows():
        if key := category_key(spelling):
            stripped = spelling.strip()
            group = groups.setdefault((key, stripped if stripped in apart else ""), {})
            group[stripped] = group.get(stripped, 0) + count
    return sorted(groups.values(), key=lambda group: -sum(group.values()))


def natural_order(values: Collection[str]) -> list[str]:
    """The categories in the order that their spelling implies, or an empty list if it has none.

    Truth values have one, as do bands such as `18-24` or `(0, 10]`, and ranks such as `1. low`.
    """
    if are_truth_values(values):
        return sorted(values, key=lambda value: _TRUTH_DIGITS[normalize(value)])
    sort_keys = {}
    for value in values:
        is_interval = value[0] in "(["  # Its comma separates its two ends.
        text = value if is_interval else _THOUSANDS_COMMA.sub("", value)
        match = _STARTS_WITH_RANK.match(text)
        if not match:
            return []
        side = int(">" in text) - int("<" in text)  # `<18` comes before `18-24`.
        sort_keys[value] = (float(match["start"]), side)
    has_ties = len(set(sort_keys.values())) < len(sort_keys)
    return [] if has_ties else sorted(sort_keys, key=lambda value: sort_keys[value])


def in_order(values: Iterable[str]) -> list[str]:
    """The values sorted as numbers if they all are numbers, and else as text."""
    numbers = {value: as_number(value) for value in values}
    if None in numbers.values():
        return sorted(numbers)
    return sorted(numbers, key=lambda value: numbers[value] or 0)
