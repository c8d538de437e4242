"""Tells a row of column names from a row of data, and from the rows that describe columns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from peoplecli.tables.cells import MISSING_WORDS, normalize
from peoplecli.tables.records import Record, is_blank

# A possible header is compared with at most this many of the rows under it.
ROWS_COMPARED = 50
_MIN_WORDS_IN_QUESTION = 5
_SURVEY_ROW = "survey row under the header"

# What one field of a possible header looks like. A row's votes are summed.
LIKE_DATA = 1
_UNCLEAR = 0
LIKE_NAME = -1

# Roughly any number, amount, date or time in digits: -1.5e3, $4,000, (12), 5%, 2024-01-31 09:30.
_NUMERIC = re.compile(r"\s*[-+$(]*\.?\d[\d.,:/ -]*(e[-+]?\d+)?[%)]?\s*", re.IGNORECASE)
# 2023, 2023-01, 202301, 01/2023, or a day, with or without a time.
_PERIOD = re.compile(
    r"(19|20)\d\d([-/]\d\d?|[01]\d(\d\d)?|\.0)?|(\d\d?[-/]|[01]\d\.)(19|20)\d\d"
    r"|\d{1,4}([-/.]\d\d?[-/.])\d{1,4}( [\d:]+)?"
)
# Symbols that no source writes for a withheld value, as it may `x`, `(D)`, `M` or `n/a`.
_UNIT_SYMBOL = (
    r"[%‰$€£¥₹]|°\s?[CF]?|deg ?[CF]?|[kmcµμn]m|m|[kmµμn]?g|t|[mdµμ]?[lL]|[mµμ]?s|[kMG]?(?:Wh?|Hz|J)"
    r"|[km]?V|mA|[hkM]?Pa|m?bar|psi|mmHg|m?mol|pp[mb]|[rb]pm|mph|k?cal|dB|[kKMGT]B|ha|ft|lbs?|oz"
    r"|h|hrs?|min|sec|yrs?|pcs|[kT]?(?:EUR|USD|GBP|CHF)|JPY|CNY|INR|CAD|AUD|[SND][EOK]K|PLN|BRL"
)
# Such as `kg`, `(cm)`, `[m/s]`, `in EUR`, `1000 m²` or `(points)`.
_UNIT = re.compile(
    rf"[(\[]?(?:(?:[^\W\d]+|1?,?000)[ /])?(?:{_UNIT_SYMBOL})\^?[23²³]?(?:/.+| \D+)?[)\]]?"
    r"|[(\[][a-z ]{3,}s[)\]]"
)
_QUALTRICS_TAG = re.compile(r"""\s*\{\s*["']ImportId["']""")  # {"ImportId":"QID1"}
_SURVEYMONKEY_LABELS = ("response", "open-ended response")


def is_numeric(field: str) -> bool:
    return bool(_NUMERIC.fullmatch(field))


class _Field(NamedTuple):
    """One field of a row that may be a header, with the non-empty cells under it."""

    text: str
    below: list[str]

    @property
    def is_numeric(self) -> bool:
        return is_numeric(self.text)

    @property
    def recurs_below(self) -> bool:
        return self.text in self.below

    @property
    def is_above_numbers(self) -> bool:
        return 2 * sum(map(is_numeric, self.below)) > len(self.below)

    @property
    def is_above_categories(self) -> bool:
        return 0 < 2 * len(set(self.below)) <= len(self.below)

    def vote(self) -> int:
        if self.is_numeric or self.recurs_below:
            return LIKE_DATA
        if normalize(self.text) in MISSING_WORDS:
            return _UNCLEAR
        return LIKE_NAME if self.is_above_numbers or self.is_above_categories else _UNCLEAR


def _with_cells_below(texts: list[str], below: Sequence[Record]) -> list[_Field]:
    rows = [row.fields for row in below if len(row.fields) == len(texts) and row.fields != texts]
    fields = []
    for position, text in enumerate(texts):
        cells = [row[position].strip() for row in rows]
        fields.append(_Field(text.strip(), [cell for cell in cells if cell]))
    return fields


def field_votes(texts: list[str], below: Sequence[Record]) -> list[int]:
    """For each field of a row, whether it looks like the data under it or like a column's name."""
    if texts == _numerals(0, len(texts)):  # The names that pandas gives to unnamed columns.
        return [LIKE_NAME] * len(texts)
    fields = _with_cells_below(texts, below[:ROWS_COMPARED])
    if _numbers_are_names(fields):
        return [LIKE_NAME if field.text else _UNCLEAR for field in fields]
    return [field.vote() for field in fields]


def names_numbers(texts: list[str], below: Sequence[Record]) -> bool:
    """Whether a row has a word, other than one for a missing value, above a column of numbers."""
    return any(
        field.is_above_numbers and field.vote() == LIKE_NAME and any(map(str.isalpha, field.text))
        for field in _with_cells_below(texts, below[:ROWS_COMPARED])
    )


def spans(upper: Record, lower: Record) -> bool:
    """Whether a cell seems merged across columns: it is followed by a gap, over a filled cell."""
    has_started = False
    for above, below in zip(upper.fields, lower.fields, strict=False):
        if has_started and below.strip() and not above.strip():
            return True
        has_started = has_started or bool(above.strip())
    return False


def joined_header(upper: Record, lower: Record, below: Sequence[Record]) -> Record | None:
    """Two rows as one header, if the upper one groups columns and the lower one needs its names.

    `shop,Sales,,Costs,` over `,Q1,Q2,Q1,Q2` gives `shop`, `Sales Q1` and so on. A name that is
    unique in the lower row stays as it is.
    """
    groups = [field.strip() for field in upper.fields]
    names = [field.strip() for field in lower.fields]
    spread = groups[:1]
    for group in groups[1:]:
        spread.append(group or spread[-1])
    named = [group for group, name in zip(spread, names, strict=True) if group and name]
    if not any(groups[1:]) or len(set(named)) == len(named):
        return None
    votes = field_votes(lower.fields, below)
    n_merged_down = sum(bool(group) and not name for group, name in zip(groups, names, strict=True))
    if LIKE_DATA in votes or votes.count(LIKE_NAME) + n_merged_down < 2 or not below:
        return None
    if _SURVEY_ROW in describing_rows(groups, [lower, *below]):
        return None
    counts = Counter(names)
    joined = []
    for above, group, name in zip(groups, spread, names, strict=True):
        if counts[name] > 1 and name:
            joined.append(f"{group} {name}".strip())
        else:
            joined.append(name or above)
    # pandas puts the names of its index on a third row, which is otherwise empty.
    third = below[0]
    n_index = third.n_filled
    is_index = not any(groups[:n_index] + names[:n_index]) and is_blank(third.fields[n_index:])
    if is_index and LIKE_DATA not in field_votes(third.fields, below[1:]):
        return Record(upper.start, third.end, third.fields[:n_index] + joined[n_index:])
    return None if joined == names else Record(upper.start, lower.end, joined)


def _numerals(start: int, count: int) -> list[str]:
    return [str(number) for number in range(start, start + count)]


def _numbers_are_names(fields: list[_Field]) -> bool:
    """Whether a row's numbers are periods above other values, or count the columns from 0 or 1."""
    numbers = [field for field in fields if field.is_numeric]
    if not numbers or any(field.recurs_below for field in fields if not field.is_numeric):
        return False
    texts = [field.text for field in numbers]
    if all(map(_PERIOD.fullmatch, texts)):
        below = [cell for field in numbers for cell in field.below]
        n_alike = sum(bool(_PERIOD.fullmatch(cell)) for cell in below)
        # Amounts near 2,000 look like years, but seldom run on from one column to the next.
        counts = set(Counter(texts).values())  # Each may stand once under each of several names.
        is_run = len(texts) > 2 and len(counts) == 1 and len(texts) not in counts
        if is_run and 2 * n_alike < len(below):
            return True
        return (
            bool(below)
            and not n_alike
            and not any(re.match(r"(19|20)\d\d", cell) for cell in below)
        )
    is_count = len(texts) > 2 and texts in (_numerals(0, len(texts)), _numerals(1, len(texts)))
    return is_count and not all(field.recurs_below for field in numbers[1:])


def describing_rows(
    names: list[str], body: Sequence[Record], missing: Sequence[str] = ()
) -> dict[str, int]:
    """How many rows under the header describe the columns, by their kind."""
    for count, row in enumerate(body[:2], 1):
        n_tags = sum(bool(_QUALTRICS_TAG.match(field)) for field in row.fields)
        if 2 * n_tags > row.n_filled:
            return {_SURVEY_ROW: count}  # A row between the header and the tags holds questions.
    if len(body) < 2 or len(body[0].fields) != len(names):
        return {}
    fields = _with_cells_below(body[0].fields, body[1:])
    if _are_answer_labels(names, fields) or _are_questions(names, fields, missing):
        return {_SURVEY_ROW: 1}
    return {"unit row under the header": 1} if _are_units(fields) else {}


def _are_units(fields: list[_Field]) -> bool:
    """Whether a row holds no data, and has a unit above a column of numbers."""
    words = [field for field in fields if any(map(str.isalnum, field.text))]
    if any(field.vote() == LIKE_DATA for field in words):
        return False
    if not all(field.is_above_numbers for field in words):  # Beside `shirt`, `L` is a size.
        fields = [field for field in fields if len(field.text) > 1 or not field.text.isalpha()]
    return any(_UNIT.fullmatch(field.text) and field.is_above_numbers for field in fields)


def _are_answer_labels(names: list[str], fields: list[_Field]) -> bool:
    """Whether a row is SurveyMonkey's: `Response` or a choice under questions, no IDs under IDs."""
    first_two = zip(names[:2], fields[:2], strict=True)
    empty_columns = [_alphanumeric(name) for name, field in first_two if not field.text]
    if empty_columns == ["respondentid", "collectorid"]:
        return True
    labels = [field for field in fields if field.text.lower() in _SURVEYMONKEY_LABELS]
    cells_below = [cell.lower() for field in labels for cell in field.below]
    if not labels or any(cell in _SURVEYMONKEY_LABELS for cell in cells_below):
        return False
    if any(field.is_numeric and field.is_above_numbers for field in fields):
        return empty_columns[:1] == ["respondentid"]
    return len(labels) > 1 or not fields[0].text


def _are_questions(names: list[str], fields: list[_Field], missing: Sequence[str]) -> bool:
    """Whether a row holds no data, and has two texts that could not be values of their columns.

    One of them must also repeat its column's name, have a question mark, or be a sentence.
    """
    if any(field.is_numeric or field.recurs_below for field in fields):
        return False
    missing_words = {*MISSING_WORDS, *map(normalize, missing)}
    misfits = set()
    has_clear_question = False
    for name, field in zip(names, fields, strict=True):
        if normalize(field.text) in missing_words:
            continue
        column_names = {_alphanumeric(name), "responseid", "startdate"} - {""}
        repeats_name = _alphanumeric(field.text) in column_names
        asks = "?" in field.text and not any("?" in cell for cell in field.below)
        if repeats_name or field.is_above_numbers or (asks and field.is_above_categories):
            misfits.add(field.text)
            if repeats_name or asks or len(field.text.split()) >= _MIN_WORDS_IN_QUESTION:
                has_clear_question = True
    return has_clear_question and len(misfits) > 1


def _alphanumeric(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
