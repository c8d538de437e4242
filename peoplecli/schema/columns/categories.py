"""Categories and booleans as fitted features."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import Declared
from peoplecli.messages import counted, shortened
from peoplecli.schema.columns.base import DRIFT_BINS, Column, NotPlainError
from peoplecli.tables.categories import (
    FIRST_LEVEL,
    MISSING,
    RARE,
    UNSEEN,
    Lookup,
    are_truth_values,
    category_key,
    grouped_spellings,
    in_order,
)
from peoplecli.tables.cells import as_text, blanked

_MAX_LEVELS = 10_000
# A level needs two rows in a column with up to this many, and else three.
_FEW_LEVELS = 32


class CategoryColumn(Column, frozen=True, kw_only=True, tag="category"):
    """A column of categories.

    Attributes:
        pooled: How many values were too rare to learn from, and share one code.
        rare: Those of the pooled values that would otherwise be read as a level or as missing.
        spellings: The level that each other spelling in the training table stands for.
        blanks: The spellings of a missing value in the training table.
        is_series: Whether its values name series, in which case none is pooled.
    """

    levels: list[str]
    pooled: int = 0
    rare: list[str] = msgspec.field(default_factory=list)
    spellings: dict[str, str] = msgspec.field(default_factory=dict)
    blanks: list[str] = msgspec.field(default_factory=list)
    is_series: bool = False

    array: ClassVar[Literal["codes"]] = "codes"

    @staticmethod
    def fit(
        name: str,
        values: pl.Series,
        declared: Declared | None,
        *,
        is_series: bool = False,
        apart: Collection[str] = (),
    ) -> "CategoryColumn":
        if declared and declared.levels:
            levels = list(declared.levels)
            spellings = dict(declared.spellings)
            rare = []
        else:
            groups = grouped_spellings(values, apart)
            min_rows = _min_rows_per_level(len(groups))
            common = [group for group in groups[:_MAX_LEVELS] if sum(group.values()) >= min_rows]
            if is_series:
                common = groups
            levels = in_order(next(iter(group)) for group in common)
            spellings = {other: first for first, *others in common for other in others}
            rare = sorted(spelling for group in groups[len(common) :] for spelling in group)
        column_type = BooleanColumn if are_truth_values([*levels, *rare]) else CategoryColumn
        column = column_type(
            name=name,
            levels=levels,
            shares=[],
            pooled=len(rare),
            rare=rare,
            spellings=spellings,
            is_series=is_series,
            aliases=list(declared.aliases) if declared else [],
        )
        counts = np.bincount(column.encode(values), minlength=FIRST_LEVEL + len(levels))
        return replace(column, shares=(counts / len(values)).tolist()).without_pooled_names()

    def without_pooled_names(self) -> Self:
        """Forget the names of the pooled values. They become unseen, which scores the same."""
        if not self.rare:
            return self
        lookup = replace(self, rare=[]).lookup
        needed = [text for text in self.rare if lookup.code(text) != UNSEEN]
        # Among numbered levels, `NA` is missing unless some known value is a word. Keep one.
        if lookup.code("NA") != self.lookup.code("NA") and "NA" not in needed:
            needed.append("NA")
        return replace(self, rare=needed)

    def with_spellings(self, cells: Iterable[str], missing: Sequence[str]) -> Self:
        """Record these exact spellings, with padding, as the exported graph matches exactly."""
        texts = pl.Series(sorted(set(cells) - self.codes().keys()), dtype=pl.String)
        codes = self.encode(blanked(texts, missing)).tolist()
        spellings = dict(self.spellings)
        blanks = set(self.blanks)
        for text, code in zip(texts, codes, strict=True):
            if code >= FIRST_LEVEL:
                spellings[text] = self.levels[code - FIRST_LEVEL]
            elif code == MISSING:
                blanks.add(text)
        return replace(self, spellings=spellings, blanks=sorted(blanks - {""}))

    def respelt(self, cells: pl.Series) -> pl.Series:
        """Another table's cells, with the level that each stands for, such as 02100 for 2100."""
        text = as_text(cells)
        levels: dict[str, str | None] = {}
        for cell in text.drop_nulls().unique():
            code = self.lookup.code(cell)
            if code == MISSING and cell.strip():
                levels[cell] = None
            elif code >= FIRST_LEVEL:
                level = self.levels[code - FIRST_LEVEL]
                if category_key(level) != category_key(cell):
                    levels[cell] = level
        return text.replace(levels) if levels else text

    def succeeding(self, earlier: Any) -> "CategoryColumn":
        spellings = dict(self.spellings)
        # Two levels may be truth values, which have many spellings that a third level would lose.
        known = earlier.graph_codes if len(earlier.levels) <= 2 else earlier.codes()
        for text, earlier_code in known.items():
            if earlier_code < FIRST_LEVEL or self.lookup.code(text) != UNSEEN:
                continue
            code = self.lookup.code(earlier.levels[earlier_code - FIRST_LEVEL])
            if code >= FIRST_LEVEL:
                spellings[text] = self.levels[code - FIRST_LEVEL]
        column: CategoryColumn = type(earlier)(**asdict(replace(self, spellings=spellings)))
        return column.with_spellings([*earlier.codes(), *earlier.blanks], earlier.blanks)

    @property
    def missing(self) -> float:
        return self.shares[MISSING]

    @property
    def pooled_share(self) -> float:
        return self.shares[RARE]

    def codes(self) -> dict[str, int]:
        """Every known spelling, with its code."""
        codes = {level: code for code, level in enumerate(self.levels, FIRST_LEVEL)}
        others = {text: codes[level] for text, level in self.spellings.items()}
        return dict.fromkeys(self.rare, RARE) | others | codes

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.codes())

    @cached_property
    def graph_codes(self) -> dict[str, int]:
        """The exported graph's lookup table. It lists each case, as ONNX folds case by locale."""
        known = {text: code for text, code in self.codes().items() if code >= FIRST_LEVEL}
        others = {"true", "false", "1", "0"} | {category_key(text) for text in known}
        others |= {f"{text}.0" for text in others} | {f" {level}" for level in self.levels}
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        folded = filter(self.lookup.is_folded, known)
        cased = {case(text): known[text] for text in folded for case in cases}
        variants = sorted({case(text) for text in others | known.keys() for case in cases})
        variant_codes = {text: self.lookup.code(text) for text in variants}
        matched = {text: code for text, code in variant_codes.items() if code >= FIRST_LEVEL}
        return cased | matched | dict.fromkeys(["", *self.blanks], MISSING) | known

    def describe(self) -> str:
        levels = zip(self.levels, self.shares[FIRST_LEVEL:], strict=True)
        commonest = sorted(levels, key=lambda level: -level[1])[:3]
        parts = [f"{shortened(level, 24)} {share:.0%}" for level, share in commonest]
        if len(self.levels) > len(commonest):
            parts.append(f"{len(self.levels) - len(commonest):,} more")
        if self.pooled:
            parts.append(f"{self.pooled:,} too rare to learn")
        others = {text.strip() for text in self.spellings} - set(self.levels)
        if others and not self.aliases:
            parts.append(f"{counted(len(others), 'other spelling')} read as these")
        return ", ".join(parts)

    def encode(self, cells: pl.Series) -> Integers:
        return self.lookup(cells)

    def decode(self, codes: Integers) -> pl.Series:
        """The level that each code stands for. A missing, rare or unseen value is null."""
        return pl.Series([None] * FIRST_LEVEL + self.levels, dtype=pl.String)[codes.clip(0)]

    @cached_property
    def _exact_codes(self) -> dict[object, int]:
        return {None: MISSING, **self.codes()}  # type: ignore[dict-item]

    def encode_value(self, value: object) -> int:
        if value is not None and not isinstance(value, str | int):
            raise NotPlainError
        if value in self._exact_codes:
            return self._exact_codes[value]
        return self.lookup.code(str(value))

    def histogram(self, values: Array) -> Integers:
        """The count of each code. Unseen values count as rare."""
        counts = np.bincount(values - UNSEEN, minlength=len(self.shares) + 1)
        counts[RARE - UNSEEN] += counts[0]
        return counts[1:]

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == MISSING
        return missing

    def is_novel(self, values: Array) -> Flags:
        unseen: Flags = values == UNSEEN
        return unseen

    def expected_unseen_rate(self, training_rows: int) -> float:
        """A leave-one-out estimate: the share of rows in levels that one row fewer would pool."""
        min_rows = 1 if self.is_series else _min_rows_per_level(len(self.levels) + self.pooled)
        shares = np.array(self.shares[FIRST_LEVEL:])
        borderline_share = float(shares[shares * training_rows < min_rows + 0.5].sum())
        return max(self.usually_strange, self.pooled_share + borderline_share)

    def drift_bins(self, counts: Floats) -> tuple[Floats, Floats]:
        """The ten commonest codes, and the rest together with the rare and the unseen."""
        expected = np.array(self.shares)
        kept = [code for code in np.argsort(-expected)[:DRIFT_BINS] if code != RARE]
        return (
            np.append(counts[kept], counts.sum() - counts[kept].sum()),
            np.append(expected[kept], max(1 - expected[kept].sum(), 0)),
        )

    def background(self, quantiles: Floats) -> Integers:
        return np.searchsorted(np.cumsum(self.shares), quantiles)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        unseen = "a value that no training row held"
        # Skip spellings on which the graph and the reader differ, as with a Turkish dotless i.
        known = [
            text
            for text, code in self.graph_codes.items()
            if code in (MISSING, self.lookup.code(text))
        ]
        others = random.permutation(np.array(known, dtype=object))
        cells = np.resize(np.array([*self.levels, unseen, *others], dtype=object), n_rows - 4)
        return np.append(
            np.array(["", "", unseen, unseen], dtype=object), random.permutation(cells)
        )


class BooleanColumn(CategoryColumn, frozen=True, kw_only=True, tag="boolean"):
    """Yes and no, in any of their usual spellings."""


def _min_rows_per_level(n_levels: int) -> int:
    return 2 if n_levels <= _FEW_LEVELS else 3
