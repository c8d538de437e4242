"""Translates the names of months into English.

months.tsv has a line for each month, with its names in some thirty languages from Unicode's CLDR.
"""

import unicodedata
from collections import defaultdict
from functools import cache
from importlib.resources import files

import polars as pl

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def in_english(cells: pl.Series) -> pl.Series:
    """The cells in lower case, with `Mär`, `marzo` or `marca` as `mar`."""
    text = cells.str.to_lowercase()
    words = text.str.extract_all(r"\p{L}{3,}").explode().drop_nulls().unique()
    for word in words:
        month = _months_by_name().get(word)
        if month and month != word:
            text = text.str.replace(rf"(^|\P{{L}}){word}(\P{{L}}|$)", f"${{1}}{month}${{2}}")
    return text.str.replace_all(r" del? ", " ")  # 5 de mayo de 2024


@cache
def _months_by_name() -> dict[str, str]:
    """Each name, also unaccented and cut to three or four letters, if only one month has it."""
    whole: dict[str, set[str]] = defaultdict(set)
    cut: dict[str, set[str]] = defaultdict(set)
    lines = files(__package__).joinpath("months.tsv").read_text("utf-8").splitlines()
    for month, line in zip(MONTHS, lines, strict=True):
        for name in line.split("\t"):
            letters = unicodedata.normalize("NFD", name)
            for spelling in (name, "".join(filter(str.isalpha, letters))):
                whole[spelling].add(month)
                cut[spelling[:3]].add(month)
                cut[spelling[:4]].add(month)
    return {name: min(months) for name, months in (cut | whole).items() if len(months) == 1}
