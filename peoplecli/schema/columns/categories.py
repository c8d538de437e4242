"""Columns of categories, and of yes and no."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import Declared
from peoplecli.messages import counted, shortened
from peoplecli.schema.columns.base import Column, NotPlainError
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
from peoplecli.tables.cells import blanked

MOST_LEVELS = 10_000
_FEW_LEVELS = 32


class CategoryColumn(Column, frozen=True, kw_only=True, tag="category"):
    """A column of categories. Those too rare to learn from are `pooled`, unless they name series.

    `spellings` are other ways in which training spelt a level, and `blanks` a missing value.
    `rare` lists only those pooled values that would otherwise be read as one of these.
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
            levels, spellings, rare = list(declared.levels), dict(declared.spellings), []
        else:
            groups = grouped_spellings(values, apart)
            enough = _rows_to_learn(len(groups))
            common = [group for group in groups[:MOST_LEVELS] if sum(group.values()) >= enough]
            common = groups if is_series else common
            levels = in_order(next(iter(group)) for group in common)
            spellings = {other: first for first, *others in common for other in others}
            rare = sorted(spelling for group in groups[len(common) :] for spelling in group)
        draft = (BooleanColumn if are_truth_values([*levels, *rare]) else CategoryColumn)(
            name=name,
            levels=levels,
            shares=[],
            pooled=len(rare),
            rare=rare,
            spellings=spellings,
            is_series=is_series,
            aliases=list(declared.aliases) if declared else [],
        )
        counts = np.bincount(draft.encode(values), minlength=FIRST_LEVEL + len(levels))
        return replace(draft, shares=(counts / len(values)).tolist()).without_pooled_names()

    def without_pooled_names(self) -> Self:
        """The network takes an unknown value for a rare one, so no score changes."""
        if not self.rare:
            return self
        lookup = replace(self, rare=[]).lookup
        needed = [text for text in self.rare if lookup.code(text) != UNSEEN]
        # One word among numbers is what makes `NA` a value there, and not a gap.
        if lookup.code("NA") != self.lookup.code("NA") and "NA" not in needed:
            needed.append("NA")
        return replace(self, rare=needed)

    def with_spellings(self, cells: Iterable[str], missing: Sequence[str]) -> Self:
        """Learn raw cells, padding and all: the exported graph compares strings exactly."""
        texts = pl.Series(sorted(set(cells) - self.codes().keys()), dtype=pl.String)
        found = dict(zip(texts, self.encode(blanked(texts, missing)).tolist(), strict=True))
        levels = {t: self.levels[c - FIRST_LEVEL] for t, c in found.items() if c >= FIRST_LEVEL}
        empty = {*self.blanks, *(t for t, code in found.items() if code == MISSING)}
        return replace(self, spellings=self.spellings | levels, blanks=sorted(empty - {""}))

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
        """What the graph looks up. Cases are listed, as ONNX needs a locale to fold them."""
        known = {text: code for text, code in self.codes().items() if code >= FIRST_LEVEL}
        others = {"true", "false", "1", "0"} | {category_key(text) for text in known}
        others |= {f"{text}.0" for text in others} | {f" {level}" for level in self.levels}
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        folded = filter(self.lookup.is_folded, known)
        cased = {case(text): known[text] for text in folded for case in cases}
        variants = sorted({case(text) for text in others | known.keys() for case in cases})
        same = {text: code for text in variants if (code := self.lookup.code(text)) >= FIRST_LEVEL}
        return cased | same | dict.fromkeys(["", *self.blanks], MISSING) | known

    def describe(self) -> str:
        levels = zip(self.levels, self.shares[FIRST_LEVEL:], strict=True)
        commonest = sorted(levels, key=lambda level: -level[1])[:3]
        parts = [f"{shortened(level, 24)} {share:.0%}" for level, share in commonest]
        if len(self.levels) > len(commonest):
            parts.append(f"{len(self.levels) - len(commonest):,} more")
        if self.pooled:
            parts.append(f"{counted(self.pooled, 'rare value')} pooled")
        others = {text.strip() for text in self.spellings} - set(self.levels)
        if others and not self.aliases:
            parts.append(f"{counted(len(others), 'other spelling')} read as these")
        return ", ".join(parts)

    def encode(self, cells: pl.Series) -> Integers:
        return self.lookup(cells)

    @cached_property
    def _exact(self) -> dict[object, int]:
        return {None: MISSING, **self.codes()}  # type: ignore[dict-item]

    def encode_value(self, value: object) -> int:
        if value is not None and not isinstance(value, str | int):
            raise NotPlainError
        return self._exact[value] if value in self._exact else self.lookup.code(str(value))

    def histogram(self, values: Array) -> Integers:
        counts = np.bincount(values - UNSEEN, minlength=len(self.shares) + 1)
        counts[RARE - UNSEEN] += counts[0]
        return counts[1:]

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == MISSING
        return missing

    def is_novel(self, values: Array) -> Flags:
        unseen: Flags = values == UNSEEN
        return unseen

    def expected_strange(self, training_rows: int) -> float:
        """A level that only just had enough rows would be unseen to a model without one of them."""
        enough = 1 if self.is_series else _rows_to_learn(len(self.levels) + self.pooled)
        shares = np.array(self.shares[FIRST_LEVEL:])
        barely = float(shares[shares * training_rows < enough + 0.5].sum())
        return max(self.usually_strange, self.pooled_share + barely)

    def drift_bins(self, seen: Floats) -> tuple[Floats, Floats]:
        """The ten commonest codes, and the rest together with the rare and the unseen."""
        expected = np.array(self.shares)
        kept = [code for code in np.argsort(-expected)[:10] if code != RARE]
        return (
            np.append(seen[kept], seen.sum() - seen[kept].sum()),
            np.append(expected[kept], max(1 - expected[kept].sum(), 0)),
        )

    def background(self, points: Floats) -> Integers:
        return np.searchsorted(np.cumsum(self.shares), points)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        unseen = "a value that no training row held"
        # The reader alone tells a Turkish dotless i in capitals from a dotted one.
        known = [
            t for t, code in self.graph_codes.items() if code in (MISSING, self.lookup.code(t))
        ]
        others = random.permutation(np.array(known, dtype=object))
        cells = np.resize(np.array([*self.levels, unseen, *others], dtype=object), n_rows - 4)
        return np.append(
            np.array(["", "", unseen, unseen], dtype=object), random.permutation(cells)
        )


class BooleanColumn(CategoryColumn, frozen=True, kw_only=True, tag="boolean"):
    """Yes and no, in any of their usual spellings."""


def _rows_to_learn(n_levels: int) -> int:
    return 2 if n_levels <= _FEW_LEVELS else 3
