"""Finds the rows of a table that are no data: totals, subtotals, and the notes under it.

Words alone never make a row a total. Its numbers must add up those of the other rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.tables.cells import MISSING_WORDS, normalize
from peoplecli.tables.numbers import MARKS, read_numbers
from peoplecli.tables.records import Record

# How many rows at each end of a table are looked at.
END_ROWS = 60
# The first rows of a table are kept, up to about this many cells, to add them up.
KEPT_CELLS = 1_000_000
TOTALS = "total row"
NOTE = "note under the table"

_SUBTOTAL_WORDS = "sub-?total|sous-total|zwischensumme"
_SUMMARY_WORDS = (
    rf"{_SUBTOTAL_WORDS}|tota+l\w{{0,2}}|sum|summ?[ae]|somme|\w*gesamt\w*|zusammen|ensemble|razem"
    r"|ogółem|celkem|yhteensä|i alt|toplam|összesen|итого|всего|overall|average|avg|mean"
)
_UNSPACED_SUMMARY_WORDS = "[合小][计計]|总计|總計|합계"
_SUMMARY_WORD = re.compile(rf"(?i)\b({_SUMMARY_WORDS})\b|{_UNSPACED_SUMMARY_WORDS}")
_SUBTOTAL_WORD = re.compile(f"(?i){_SUBTOTAL_WORDS}|小[计計]")
# A cell with such a word, in a block of text. Only an ASCII `\b` is quick to search for.
_SUMMARY_CELL = (
    rf"(?i)(?:[^\t\n,;|]*[ (])?(?-u:\b)(?:{_SUMMARY_WORDS})(?-u:\b)[^\t\n,;|]*"
    rf"|[^\t\n,;|]*(?:{_UNSPACED_SUMMARY_WORDS}|итого|всего|összesen|yhteensä)[^\t\n,;|]*"
)
_MAX_SPACES_IN_LABEL = 3
_MIN_NOTE_LENGTH = 4
_NOTE_START = re.compile(
    r"\s*(?:[^\W\d][\w ()]*:(?:\s|$)|[*©†]|[(\[]?\w[)\]] )"  # Source: or 1)
    r"|(?i:(?:\w+ )?(?:(?:generat|export|print|updat|prepar)ed (?:on|at|by|\d)|as of ))"
)
# What is stamped at the foot of a report. It starts with a capital.
_STAMP = re.compile(
    r"\W*(?=[A-Z])(?i:(?:\S+ ){0,3}(?:confiden[tc]i[ae]l|vertraulich|internal use)(?: \S+){0,5}"
    r"|(?:draft|provisional|preliminary|unaudited)(?: figures| data| results)?"
    r"|page \d+(?: of \d+)?|end of (?:report|file|data))\W*"
)
_STATISTIC = re.compile(r"(?i)\s*(count|n|min(imum)?|max(imum)?|median|st(d|d?\.? ?dev))[.: ]*")
_DIGITS = re.compile(r"\W*\d[\d\W]*")  # A number or a date.
_CODE = re.compile(r"\s*\S*\d[\d\W]*")  # Either of those, or one such as `C042`.
_DATE_IN_DIGITS = re.compile(r"\d+(?:[-/]|\.\d+\.)\d")
# Published figures are rounded, and a named total may cover cells that were withheld.
_TOLERANCE = 1e-3
_TOLERANCE_IF_NAMED = 0.02
# Rows times digits. Five ones make 5 by chance, but four amounts seldom make 7,350.
_MIN_EVIDENCE = 12
# A sum of signed amounts may be as small as any of them, so it must match to this many digits.
_MIN_EXACT_DIGITS = 4
# A table of up to this many cells is quickly added up, whatever its first and last rows hold.
_FEW_CELLS = 50_000
# A total with no name is at least as large as this many of the last rows.
_ROWS_EXCEEDED = 500
# If only a part of the table is at hand, a total must exceed the sum of this many rows.
_MIN_ROWS_OF_PART = 1_000
# Once this many more rows of one form add up than do not, or the reverse, the rest go unchecked.
_ENOUGH_SUBTOTALS = 20


class Stretch(NamedTuple):
    """Consecutive lines of a table. Splitting them is slow, so it is done only on demand."""

    n_cells: int
    rows: Callable[[slice], list[Record]]  # Those among some of the lines, without blank ones.
    text: Callable[[], bytes]  # At least the cells that hold words, with separators between them.


class Margins:
    """Follows a table of `width` fields from its first stretch to its last.

    Attributes:
        kinds: What each row that is no data is, by its `Record.start`.
        doubt: A last row that was kept, by its `Record.end`, and what it looks like.
    """

    def __init__(self, width: int) -> None:
        self.kinds: dict[int, str] = {}
        self.doubt: tuple[int, str] | None = None
        self._width = width
        self._kept: list[Stretch] = []
        self._is_whole = True  # No stretch but the latest is missing from those kept.
        self._latest: Stretch | None = None
        self._n_searched = 0  # Of the kept stretches, for subtotals.
        self._run: list[list[str]] = []  # The rows since the last one named like a subtotal.
        self._votes: Counter[object] = Counter()  # By form: the rows that add up, less the others.

    def add(self, stretch: Stretch, *, is_last: bool) -> bool:
        """Take the next stretch. Returns whether it has rows that are no data."""
        previous = self._latest
        self._latest = stretch
        if previous and sum(kept.n_cells for kept in self._kept) < KEPT_CELLS:
            self._kept.append(previous)
        elif previous:
            self._is_whole = False
        n_found = len(self.kinds)
        if is_last:
            self._finish(stretch, previous)
        elif self._has_subtotals or (self._is_whole and _has_subtotal_names(stretch)):
            self._find_subtotals(stretch)
        return len(self.kinds) > n_found

    @property
    def _has_subtotals(self) -> bool:
        return any(votes > 0 for votes in self._votes.values())

    def _find_subtotals(self, latest: Stretch) -> None:
        """Find the rows such as `North Total` that each add up the run of rows above them.

        Most rows of their form must add up. Those that cannot be checked then count as well.
        """
        stretches = [*self._kept[self._n_searched :], latest]
        self._n_searched = len(self._kept) + 1
        rows = [row for row in _rows_of(stretches) if len(row.fields) == self._width]
        names = list(map(_summary_word, rows))
        counts = Counter(names)
        forms = {}
        for row, name in zip(rows, names, strict=True):
            if name is None or (counts[name] > 1 and not _may_repeat(row, name, self._run)):
                self._run.append(row.fields)
                continue
            form = _form(row, name)
            is_settled = abs(self._votes[form]) >= _ENOUGH_SUBTOTALS
            if is_settled or len(self._run) < 2 or not self._is_whole:
                forms[row.start] = form
            elif _is_total(row, self._run, is_whole=True):
                forms[row.start] = form
                self._votes[form] += 1
            else:
                self._votes[form] -= 1
            self._run = []
        if not self._is_whole:
            del self._run[:-1]
        self.kinds |= {start: TOTALS for start, form in forms.items() if self._votes[form] > 0}

    def _finish(self, last: Stretch, previous: Stretch | None) -> None:
        """Find the totals and notes at the end, and a total in a first row not yet passed on."""
        width = self._width
        end = slice(-END_ROWS, None)
        head = [] if previous else last.rows(slice(END_ROWS))
        tail = (previous.rows(end) + last.rows(end))[end] if previous else last.rows(end)
        suspects = _suspects(head, width) & {row.start for row in head[:1]}
        if _suspects(tail, width):  # Adding up is slow, so more rows first rule out most of them.
            suspects |= _suspects(tail, width, last.rows(slice(-_ROWS_EXCEEDED, -END_ROWS)))
        if tail and tail[-1].end * width <= _FEW_CELLS and _has_negatives(tail):
            last_rows = [row for row in tail if _is_table_row(row, width)][-1:]
            suspects |= {row.start for row in (*head[:1], *last_rows) if len(row.fields) == width}
        stretches = [*self._kept, last]
        named = {row.start for row in tail if _summary_word(row)}
        may_have_subtotals = self._is_whole and named & suspects
        if self._has_subtotals or (may_have_subtotals and len(_summary_labels(stretches)) > 1):
            self._find_subtotals(last)
        all_rows = cache(partial(_rows_of, stretches))

        def is_total(row: Record, end: int) -> bool:
            """Whether it is a subtotal, or adds up the other rows that start before `end`."""
            if row.start in self.kinds or row.start not in suspects:
                return row.start in self.kinds
            others = [other for other in all_rows() if other.start < end and other != row]
            cells = [other.fields for other in others if other.start not in self.kinds]
            return _is_total(row, [each for each in cells if len(each) == width], self._is_whole)

        may_be_footer = [
            row.start in suspects or not _is_table_row(row, width) or _is_statistic(row)
            for row in tail
        ]
        for index in range(1, len(tail)):
            if all(may_be_footer[index:]):
                adds_up = partial(is_total, end=tail[index].start)
                footer = _footer(tail[:index], tail[index:], width, adds_up)
                self.kinds |= footer
                if footer:
                    break
        if head and tail and is_total(head[0], tail[-1].end):
            self.kinds[head[0].start] = TOTALS
        self.doubt = _doubtful_row([row for row in tail if row.start not in self.kinds])


def _rows_of(stretches: Sequence[Stretch]) -> list[Record]:
    return [row for stretch in stretches for row in stretch.rows(slice(None))]


def _summary_labels(stretches: Sequence[Stretch]) -> pl.Series:
    """Roughly the cells that `_summary_word` would find, without splitting any row."""
    text = pl.Series([stretch.text() for stretch in stretches]).cast(pl.String)
    cells = text.str.extract_all(_SUMMARY_CELL).explode().drop_nulls()
    return cells.filter(cells.str.count_matches(" ") <= _MAX_SPACES_IN_LABEL)


def _has_subtotal_names(stretch: Stretch) -> bool:
    """Whether a label such as `North Total` occurs just once, or one such as `Subtotal` at all."""
    labels = _summary_labels([stretch])
    return bool((labels.is_unique() | labels.str.contains(_SUBTOTAL_WORD.pattern)).any())


def _may_repeat(row: Record, name: str, run: list[list[str]]) -> bool:
    """Whether a row whose name recurs may be a subtotal, and not of a category named `Total`."""
    if _SUBTOTAL_WORD.search(name):
        return True
    if any(map(_DATE_IN_DIGITS.match, row.fields)):
        return False
    pairs = zip(row.fields, run[-1] if run else row.fields, strict=True)
    emptied = (above for cell, above in pairs if not cell.strip())
    return any(any(map(str.isalpha, above)) for above in emptied)


def _form(row: Record, name: str) -> object:
    """What the subtotals of one level share: their word, its place, and their empty cells."""
    words = [match[0].lower() for match in _SUMMARY_WORD.finditer(name)]
    is_filled = [bool(field.strip()) for field in row.fields]
    return words[0], name.lower().startswith(words[0]), row.fields.index(name), *is_filled


def _has_negatives(rows: Sequence[Record]) -> bool:
    return any(re.match(r"\W*[-\u2212(]\W*\d", cell) for row in rows for cell in row.fields)


def _is_statistic(row: Record) -> bool:
    """Whether a row is named like `Max`, which makes it no data only under a total."""
    return bool(_STATISTIC.fullmatch(next(filter(str.strip, row.fields), "")))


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
    if rows[0].start == above[-1].end:  # No blank row sets them apart.
        is_one_text = rows[0].n_filled == 1 or len(rows[0].fields) != width
        is_property = rows[0].n_filled == 2 and rows[0].fields[0].endswith(":")
        return kinds if (is_one_text or is_property) and _is_note(rows[0], above) else {}
    is_first_gap = all(upper.end == lower.start for upper, lower in pairwise(above))
    is_heading = rows[0].n_filled == 1 and not _CODE.fullmatch(rows[0].fields[0])
    if is_first_gap and is_heading and width > 2:
        return kinds
    return kinds if any(_is_note(row, above) for row in rows) else {}


def _is_note(row: Record, above: Sequence[Record]) -> bool:
    """Whether a row starts with text that could not be a value of its column."""
    position, text = next((at, field) for at, field in enumerate(row.fields) if field.strip())
    column = [other.fields[position] for other in above if position < len(other.fields)]
    if _STAMP.fullmatch(text):
        return position == 0 and not any(map(_STAMP.fullmatch, column))
    n_words = max((len(cell.split()) for cell in column), default=1)
    if n_words > _MAX_SPACES_IN_LABEL + 1 and row.start == above[-1].end:
        return False  # A column of prose may hold anything.
    if len(text.strip()) < _MIN_NOTE_LENGTH or normalize(text) in MISSING_WORDS or text in column:
        return False
    if _NOTE_START.match(text):
        return not any(map(_NOTE_START.match, column))
    if not any(map(str.isalnum, text)):
        return True
    if 2 * sum(bool(_CODE.fullmatch(cell)) for cell in column) > len(column):
        return bool(re.match(r"\D+ \D|[A-Z][a-z]+$", text))
    ends_like_prose = text.split()[-1].islower() and n_words < _MAX_SPACES_IN_LABEL
    return len(text.split()) > (_MAX_SPACES_IN_LABEL if ends_like_prose else 2 * n_words + 1)


def _suspects(rows: Sequence[Record], width: int, above: Sequence[Record] = ()) -> set[int]:
    """The rows named like a total, or with a number that dwarfs theirs and passes any `above`."""
    cells_above = [row.fields for row in above if len(row.fields) == width]
    rows = [row for row in rows if len(row.fields) == width > 1]
    if len(rows) < 3:
        return set()
    is_named = np.array([_summary_word(row) is not None for row in rows])
    is_suspect = is_named & (2 * is_named.sum() < len(rows))
    for mark in MARKS:
        sizes = np.abs(np.nan_to_num(_numbers([row.fields for row in rows], mark)))
        # A third leaves room for a total at each end.
        is_large = (3.1 * sizes > sizes.sum(axis=0)) & (np.count_nonzero(sizes, axis=0) > 2)
        if cells_above:
            is_large &= sizes >= np.abs(np.nan_to_num(_numbers(cells_above, mark))).max(axis=0)
        is_suspect |= is_large.any(axis=1)
    return {row.start for row, flag in zip(rows, is_suspect, strict=True) if flag}


def _summary_word(row: Record) -> str | None:
    """The first cell that is a short label with a word such as `Total`."""
    labels = (field for field in row.fields if field.count(" ") <= _MAX_SPACES_IN_LABEL)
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
    """Whether a row has another row's label, but for its digits: a category, date or code."""
    for position in np.flatnonzero(is_label).tolist():
        label = row.fields[position]
        column = {fields[position] for fields in cells}
        if column == {label} or not any(map(str.isalnum, label)):
            continue
        shapes = {re.sub(r"\d+", "0", cell) for cell in column}
        if re.sub(r"\d+", "0", label) in shapes:
            return True
    return False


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
        return bool(is_mean.all() and _count_digits(values, most=2).sum() > 1)
    if name and is_sum.any() and are_all_explained:
        return True
    is_exact = is_sum & np.isclose(values, sums, rtol=1e-9, atol=0) & (parts < 0).any(axis=0)
    is_exact &= (np.abs(parts) != np.abs(values)).all(axis=0)  # The others may cancel in pairs.
    if _count_digits(values[is_exact], most=9).sum() >= _MIN_EXACT_DIGITS and are_all_explained:
        return True
    is_sum &= np.abs(values) > np.abs(parts).max(axis=0)
    evidence = np.dot(n_terms[is_sum], _count_digits(values[is_sum], most=3))
    if name:
        return bool(2 * evidence >= _MIN_EVIDENCE)
    if are_all_explained or is_sum.sum() > 1:
        return bool(evidence >= _MIN_EVIDENCE)
    is_ratio = (values % 1 != 0) & (parts.min(axis=0) < values) & (values < parts.max(axis=0))
    return bool(evidence >= 3 * _MIN_EVIDENCE and (is_sum | is_mean | is_ratio).all())


def _count_digits(values: Floats, most: int) -> Integers:
    """The significant digits of each value, once it is rounded to `most` of them."""
    mantissas = [f"{abs(value):.{most - 1}e}".partition("e")[0] for value in values]
    return np.array([len(mantissa.replace(".", "").rstrip("0")) for mantissa in mantissas], int)


def _doubtful_row(rows: Sequence[Record]) -> tuple[int, str] | None:
    """One of the last rows that is named like a total, or has only a label under full rows."""
    labels = [next(filter(str.strip, row.fields), "") for row in rows]
    for row, label in reversed(list(zip(rows, labels, strict=True))[-3:]):
        if labels.count(label) > 1:
            continue
        if label == _summary_word(row):
            return row.end, "a row of totals"
        is_lone_word = row.n_filled == 1 and label == row.fields[0] and label[0].isalpha()
        if is_lone_word and len(rows) > 5 and all(other.n_filled > 2 for other in rows[:-3]):
            return row.end, "a note"
    return None
