"""Finds the rows at a table's ends that are no data: totals, and the notes under it.

Words alone never make a row a total. Its numbers must add up those of the other rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.tables.dates import read_each_date
from peoplecli.tables.numbers import MARKS, read_numbers
from peoplecli.tables.records import Record

# How many rows at each end of a table are looked at.
END_ROWS = 60
# A reader keeps the first rows of a table, up to about this many cells, to add them up.
KEPT_CELLS = 1_000_000
TOTALS = "total row"
NOTE = "note under the table"

_SUMMARY_WORD = re.compile(
    r"(?i)\b(tota+l\w{0,2}|sum|summ?[ae]|somme|\w*gesamt\w*|zusammen|ensemble|razem|ogółem|celkem"
    r"|yhteensä|i alt|toplam|összesen|итого|всего|overall|average|avg|mean)\b"
    r"|合[计計]|总计|總計|합계"
)
_NOTE_START = re.compile(r"\s*(?:[^\W\d][\w ()]*:(?:\s|$)|[*©†]|[(\[]?\w[)\]] )")  # Source: or 1)
# A name seldom ends in a small word, or has a number for a word. Short notes do.
_NOTE_SIGNS = (re.compile(r" [a-z]+\W*$"), re.compile(r" \d"))
_STATISTIC = re.compile(r"(?i)\s*(count|n|min(imum)?|max(imum)?|median|st(d|d?\.? ?dev))[.: ]*")
_DIGITS = re.compile(r"\W*\d[\d\W]*")  # A number or a date.
# Published figures are rounded, and a named total may cover cells that were withheld.
_TOLERANCE = 1e-3
_TOLERANCE_IF_NAMED = 0.02
# Rows times digits. Five ones make 5 by chance, but four amounts seldom make 7,350.
_MIN_EVIDENCE = 12
# A sum of signed amounts may be as small as any of them, so it must match to this many digits.
_MIN_EXACT_DIGITS = 4
# A table of up to this many cells is quickly added up, whatever its first and last rows hold.
_FEW_CELLS = 50_000
# If only a part of the table is at hand, a total must exceed the sum of this many rows.
_MIN_ROWS_OF_PART = 1_000
_MAX_SUBTOTALS = 500


def find_margins(
    head: Sequence[Record],
    tail: Sequence[Record],
    width: int,
    all_rows: Callable[[], tuple[list[Record], bool]],
) -> dict[int, str]:
    """What each row that is no data is, by its `Record.start`.

    Args:
        head: The table's first rows, if its very first may still be passed over.
        tail: Its last rows. Blank ones are left out.
        width: The number of fields in a row.
        all_rows: Gives the rows to add up, and whether they are the whole table. It is slow.
    """
    suspects = _suspects(tail, width) | (_suspects(head, width) & {row.start for row in head[:1]})
    if tail and tail[-1].end * width <= _FEW_CELLS and _has_negatives(tail):
        last_rows = [row for row in tail if _is_table_row(row, width)][-1:]
        suspects |= {row.start for row in (*head[:1], *last_rows) if len(row.fields) == width}
    all_rows = cache(all_rows)
    has_names = any(row.start in suspects and _summary_word(row) for row in tail[:-1])
    subtotals = _subtotals(all_rows()[0], width) if head and has_names else {}
    tail = [row for row in tail if row.start not in subtotals]
    margins: dict[int, str] = {}

    def is_total(row: Record, end: int) -> bool:
        """Whether it adds up the other rows that start before `end`."""
        if row.start not in suspects:
            return False
        rows, is_whole = all_rows()
        left_out = subtotals | margins
        others = [other for other in rows if other.start < end and other.start != row.start]
        cells = [other.fields for other in others if other.start not in left_out]
        return _is_total(row, [fields for fields in cells if len(fields) == width], is_whole)

    for index in range(1, len(tail)):
        above, rows = tail[:index], tail[index:]
        if not margins and all(
            row.start in suspects or not _is_table_row(row, width) or _is_statistic(row)
            for row in rows
        ):
            margins |= _footer(above, rows, width, partial(is_total, end=rows[0].start))
    if head and tail and is_total(head[0], tail[-1].end):
        margins[head[0].start] = TOTALS
    return subtotals | margins


def _has_negatives(rows: Sequence[Record]) -> bool:
    return any(re.match(r"\W*[-\u2212(]\W*\d", cell) for row in rows for cell in row.fields)


def _is_statistic(row: Record) -> bool:
    """Whether a row is named like `Max`, which makes it no data only under a total."""
    return bool(_STATISTIC.fullmatch(next(filter(str.strip, row.fields), "")))


def _subtotals(rows: Sequence[Record], width: int) -> dict[int, str]:
    """The rows such as `North Total` that each add up the run of rows above them."""
    rows = [row for row in rows if len(row.fields) == width]
    names = list(map(_summary_word, rows))
    counts = Counter(names)
    if not 2 < len(counts) <= _MAX_SUBTOTALS:
        return {}
    subtotals = {}
    run: list[list[str]] = []
    for row, name in zip(rows, names, strict=True):
        if name is None or counts[name] > 1:
            run.append(row.fields)
            continue
        if _is_total(row, run, is_whole=True):
            subtotals[row.start] = TOTALS
        run = []
    return subtotals


def _is_table_row(row: Record, width: int) -> bool:
    """Whether a row has too many cells, or too many numbers, to be a note."""
    if len(row.fields) == width and row.n_filled > max(width // 2, min(width - 1, 2)):
        return True
    cells = row.fields if len(row.fields) == width else row.fields[:1]
    return not cells or any(map(_DIGITS.fullmatch, cells))


def _footer(
    above: Sequence[Record],
    rows: Sequence[Record],
    width: int,
    is_total: Callable[[Record], bool],
) -> dict[int, str]:
    """The kinds of the `rows`, if all of them are totals and notes."""
    kinds = {}
    for row in reversed(rows):
        if is_total(row) or (_is_statistic(row) and is_total(rows[0])):
            kinds[row.start] = TOTALS
        elif _is_table_row(row, width):
            return {}
        else:
            kinds[row.start] = NOTE
    if kinds[rows[0].start] == TOTALS:
        return kinds
    if 2 * sum(_is_table_row(row, width) for row in above) <= len(above):
        return {}  # The table's own rows are as sparse.
    if _is_short_note(rows[0], above, width):
        return kinds
    if rows[0].start > above[-1].end:  # A blank row sets them apart.
        return kinds if any(_is_note(row, above) for row in rows) else {}
    fills_several = len(rows[0].fields) == width and rows[0].n_filled > 1
    is_under_prose = any(row.fields[0].count(" ") > 3 for row in above if row.fields)
    may_be_data = fills_several or is_under_prose or len("".join(rows[0].fields).strip()) < 4
    return kinds if not may_be_data and _is_note(rows[0], above) else {}


def _is_short_note(row: Record, above: Sequence[Record], width: int) -> bool:
    """Whether a lone first cell, under rows that are all well filled, is unlike their first cells.

    It is unlike them if it alone follows a blank row, or alone is worded as a note.
    """
    if width < 3 or len(above) < 5 or not all(other.n_filled > 2 for other in above):
        return False
    text = row.fields[0]
    column = [other.fields[0] for other in above]
    if row.n_filled > 1 or not any(map(str.isalpha, text)) or text in column:
        return False
    has_no_gaps = all(upper.end == lower.start for upper, lower in pairwise(above))
    if has_no_gaps and row.start > above[-1].end and not re.fullmatch(r"\S*\d\S*", text):
        return True
    return any(sign.search(text) and not any(map(sign.search, column)) for sign in _NOTE_SIGNS)


def _is_note(row: Record, above: Sequence[Record]) -> bool:
    """Whether a row starts with prose that is unlike the cells above it."""
    position, text = next((at, field) for at, field in enumerate(row.fields) if field.strip())
    column = [other.fields[position] for other in above if position < len(other.fields)]
    if not any(map(str.isalnum, text)):
        return text not in column
    if 2 * sum(bool(_DIGITS.fullmatch(cell)) for cell in column) > len(column):
        return bool(re.match(r"\D+ \D", text) or _NOTE_START.match(text))
    if _NOTE_START.match(text):
        return not any(map(_NOTE_START.match, column))
    return len(text.split()) > 2 * max((len(cell.split()) for cell in column), default=1) + 1


def _suspects(rows: Sequence[Record], width: int) -> set[int]:
    """The rows that are named like a total, or have a number that dwarfs the others."""
    rows = [row for row in rows if len(row.fields) == width > 1]
    if len(rows) < 3:
        return set()
    is_named = np.array([_summary_word(row) is not None for row in rows])
    is_suspect = is_named & (2 * is_named.sum() < len(rows))
    for mark in MARKS:
        sizes = np.abs(np.nan_to_num(_numbers([row.fields for row in rows], mark)))
        # A third leaves room for a total at each end.
        is_large = (3.1 * sizes > sizes.sum(axis=0)) & (np.count_nonzero(sizes, axis=0) > 2)
        is_suspect |= is_large.any(axis=1)
    return {row.start for row, flag in zip(rows, is_suspect, strict=True) if flag}


def _summary_word(row: Record) -> str | None:
    """The first cell that is a short label with a word such as `Total`."""
    labels = (field for field in row.fields if field.count(" ") < 4)
    return next(filter(_SUMMARY_WORD.search, labels), None)


def _numbers(cells: Sequence[Sequence[str]], mark: str) -> Floats:
    """Shape (n_rows, n_columns), with NaN for any cell that is no number."""
    flat = pl.Series([cell for row in cells for cell in row], dtype=pl.String)
    values = read_numbers(flat, mark).values.reshape(len(cells), -1)
    return np.where(np.abs(values) < 1e100, values, np.nan)  # Sums must not overflow.


def _is_total(row: Record, cells: list[list[str]], is_whole: bool) -> bool:
    if len(cells) < (2 if is_whole else _MIN_ROWS_OF_PART):
        return False
    word = _summary_word(row)
    name = word if word and not any(word in fields for fields in cells) else ""
    readings = {mark: _numbers([row.fields], mark)[0] for mark in MARKS}
    n_numbers = max(np.isfinite(values).sum() for values in readings.values())
    for mark, values in readings.items():
        is_number = np.isfinite(values)
        if is_number.sum() < max(n_numbers, 1) or _has_usual_label(row, cells, ~is_number):
            continue
        positions = np.flatnonzero(is_number).tolist()
        parts = _numbers([[fields[at] for at in positions] for fields in cells], mark)
        if _adds_up(values[is_number], parts, name, is_whole):
            return True
    return False


def _has_usual_label(row: Record, cells: list[list[str]], is_label: Flags) -> bool:
    """Whether a row has a date, or a category, of the kind that tells the other rows apart."""
    for position in np.flatnonzero(is_label).tolist():
        label = row.fields[position]
        column = {fields[position] for fields in cells}
        if column == {label} or not any(map(str.isalnum, label)):
            continue
        if label in column or _is_date(label):
            return True
    return False


def _is_date(label: str) -> bool:
    return bool(
        np.isfinite(read_each_date(pl.Series([label]), "dmy", None, in_utc=False).values[0])
    )


def _adds_up(values: Floats, parts: Floats, name: str, is_whole: bool) -> bool:
    """Whether `values` sum up the columns of `parts`. Some may be means, counts or ratios."""
    tolerance = _TOLERANCE_IF_NAMED if name else _TOLERANCE
    counts = np.isfinite(parts).sum(axis=0)
    parts = np.nan_to_num(parts)
    sums = parts.sum(axis=0)
    n_terms = np.count_nonzero(parts, axis=0)
    is_sum = np.isclose(values, sums, rtol=tolerance, atol=0) & (n_terms > 1) & (sums != 0)
    if not is_whole:
        is_sum = (np.abs(values) > np.abs(parts).sum(axis=0)) & (n_terms >= _MIN_ROWS_OF_PART)
    is_mean = np.isclose(values * counts, sums, rtol=tolerance, atol=0) & (counts > 0)
    are_all_explained = (is_sum | is_mean | (values == len(parts))).all()
    if name.strip(" :").lower() in ("average", "avg", "mean"):
        return bool(is_mean.all())
    if name and is_sum.any() and are_all_explained:
        return True
    is_exact = is_sum & np.isclose(values, sums, rtol=1e-9, atol=0) & (parts < 0).any(axis=0)
    is_exact &= (np.abs(parts) != np.abs(values)).all(axis=0)  # The others may cancel in pairs.
    if _count_digits(values[is_exact], most=9).sum() >= _MIN_EXACT_DIGITS and are_all_explained:
        return True
    is_sum &= np.abs(values) > np.abs(parts).max(axis=0)
    if name:
        return bool(is_sum.any())
    evidence = np.dot(n_terms[is_sum], _count_digits(values[is_sum], most=3))
    if are_all_explained or is_sum.sum() > 1:
        return bool(evidence >= _MIN_EVIDENCE)
    is_ratio = (values % 1 != 0) & (parts.min(axis=0) < values) & (values < parts.max(axis=0))
    return bool(evidence >= 3 * _MIN_EVIDENCE and (is_sum | is_mean | is_ratio).all())


def _count_digits(values: Floats, most: int) -> Integers:
    """The significant digits of each value, once it is rounded to `most` of them."""
    mantissas = [f"{abs(value):.{most - 1}e}".partition("e")[0] for value in values]
    return np.array([len(mantissa.replace(".", "").rstrip("0")) for mantissa in mantissas], int)


def totals_warning(name: str, unit: str, tail: Sequence[Record], margins: dict[int, str]) -> str:
    """A note for one of the last rows that is named like a total, but was kept."""
    rows = [row for row in tail if row.start not in margins]
    labels = [next(filter(str.strip, row.fields), "") for row in rows]
    pairs = list(zip(rows, labels, strict=True))[-3:]
    named = [
        row for row, label in pairs if label == _summary_word(row) and labels.count(label) == 1
    ]
    if not named:
        return ""
    return (
        f"{name}, {unit} {named[-1].end} looks like a row of totals but was read as data. "
        "Remove it if it is not."
    )
