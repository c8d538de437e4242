"""Finds how the date columns of a training table are written, where one cell cannot tell."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from peoplecli.messages import quoted, with_hint
from peoplecli.tables.cells import Parsed, as_text, is_missing, sample_of
from peoplecli.tables.dates import MONTH_AND_NUMBER, YEAR_AND_PART, YearPart, read_dates

# These are dates only where something else says so.
_DIGITS_ALONE = r"^\s*(?:(?:19|20)\d{4}(?:\d\d|\d{8})?(?:\.0)?|\d\d\.(?:19|20)\d\d)\s*$"
_YEAR_2050 = datetime(2050, 1, 1, tzinfo=UTC).timestamp()


def has_digits_of_dates(cells: pl.Series) -> bool:
    """Whether it mostly holds such as `20230417` or `202304`."""
    sample = as_text(sample_of(cells))
    in_shape = sample.str.contains(_DIGITS_ALONE).sum() > len(sample) / 2
    return in_shape and bool(read_dates(sample, None).bad.mean() < 0.1)


def find_year_part(name: str, cells: pl.Series) -> tuple[YearPart | None, str]:
    """What follows the year in such as `202305` or `2023.1`, or else a warning if it is unclear."""
    distinct = as_text(sample_of(cells)).unique()
    shaped = distinct.filter(distinct.str.contains(YEAR_AND_PART))
    if len(shaped) <= 0.9 * (~is_missing(distinct)).sum() or len(shaped) < 2:
        return None, ""
    years, marks, digits = shaped.str.extract_groups(YEAR_AND_PART).struct.unnest()
    counts, dotted = digits.cast(pl.Int64).to_numpy(), marks.is_in([".", ","]).all()
    is_padded = digits.str.starts_with("0").any()
    if not dotted and (counts == (years.cast(pl.Int64).to_numpy() + 1) % 100).all():
        return "year", ""
    if counts.max() > 53 or (digits == "0").any():
        return None, ""
    says_week = re.search(r"(?i)week|wk|ww", name)
    in_halves_or_quarters = {*counts} in ({1, 2}, {1, 2, 3, 4}) and years.n_unique() > 1
    if in_halves_or_quarters and not (is_padded or says_week or "month" in name.lower()):
        return "half" if counts.max() == 2 else "quarter", ""
    if re.search(r"(?i)quarter|qtr", name) and counts.max() <= 4:
        return "quarter", ""
    if dotted and not is_padded:
        cause = f"{quoted(name)} is read as a number, though {quoted(min(shaped))} may be a year"
        hint = "If so, write such as 2023-01 or 2023-W01."
        return None, with_hint(f"{cause} with its month or week.", hint)
    # A slip or two, such as 202313, does not turn months into weeks.
    return "week" if says_week or (counts > 12).sum() > max(0.1 * len(counts), 1) else "month", ""


def may_lack_years(cells: pl.Series) -> bool:
    """Whether such as `Jan-23` or `23-Jan` may be a day of January, and not a month of 2023."""
    distinct = as_text(sample_of(cells)).unique()
    if (
        cells.dtype != pl.String
        or distinct.str.contains(MONTH_AND_NUMBER).sum() <= len(distinct) / 2
    ):
        return False
    numbers = distinct.str.extract(r"(\d{1,9})").drop_nulls().cast(pl.Int64).to_numpy()
    n_months = distinct.str.extract(r"(\p{L}+)").n_unique()
    is_brief = n_months < 4 and distinct.str.contains(r"^\s*\d").any()
    return bool(1 <= numbers.min() <= numbers.max() <= 31 and (np.ptp(numbers) >= 27 or is_brief))


def holds_unread_dates(present: pl.Series) -> bool:
    sample = sample_of(present)
    dated = sample.str.contains(r"\d:\d\d|\b(19|20)\d\d\b") & (sample.str.len_chars() <= 45)
    few_words = sample.str.extract_all(r"\p{L}+").explode().n_unique() <= 60
    return dated.sum() > 0.9 * len(sample) and few_words and present.n_unique() > 100


def has_century_in_doubt(parsed: Parsed, cells: pl.Series) -> bool:
    """Two-digit years are read as 1970 to 2069. Dates in its last decades are really births."""
    short = cells.dtype == pl.String and not cells.str.contains(r"\d{4}").any()
    return short and bool((parsed.values > _YEAR_2050).any())
