"""Findings for what the reader could not read: cells of the wrong kind, and ragged rows."""

from collections.abc import Iterator, Sequence

import polars as pl

from peoplecli.arrays import Integers
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.messages import counted, listed, option, quoted, split_hint
from peoplecli.schema.cells import ColumnCells, RawColumn
from peoplecli.schema.contract import ColumnSchema
from peoplecli.schema.kinds import has_identifier_name, looks_numeric
from peoplecli.tables.cells import as_text
from peoplecli.tables.faults import Fault, Places

# Among fewer numbers than this, a word is a level like them: 0, 1, 2 and `3+`.
_MANY_NUMBERS = 20
# Even there, words in so few cells are likely mistakes.
_MAX_STRAY_CELLS = 2
_MAX_STRAY_SHARE = 0.01
_SKIP_ADVICE = f"train with {option('on_error', choice='skip')} to leave those rows out"


def find_ragged_rows(faults: Sequence[Fault], places: Places) -> Iterator[Finding]:
    """One finding for all the rows that the reader passed over."""
    if faults:
        shown = sorted(faults, key=lambda fault: fault.line)[:MOST_EXAMPLES]
        yield Finding(
            column=None,
            kind="bad_cells",
            rows=len({fault.line for fault in faults}),
            examples=[places.describe(fault.line) for fault in shown],
            cause=f"{counted(len(faults), 'row')} cannot be read. "
            f"The first is {places.describe(shown[0].line)}: {split_hint(str(shown[0]))[0]}",
            hint=f"Correct each, or {_SKIP_ADVICE}.",
        )


def find_bad_cells(column: RawColumn, lines: Integers, places: Places) -> Iterator[Finding]:
    """A finding for each reason that a column's cells fail for."""
    kind = "a date" if column.kind == "date" else "a number"
    for bad in column.bad:
        if bad.in_doubt:
            (fault,) = bad.by_row(1)
            yield _finding(bad, places, "can be read in two ways", split_hint(fault.cause)[1])
        else:
            missing = option("missing", _commonest(bad.cells)[0])
            hint = f"Correct each, name any that means unknown ({missing}), or {_SKIP_ADVICE}."
            yield _finding(bad, places, f"cannot be read as {kind}", hint)
    for bad in _words_among_numbers(column, lines):
        hint = "If it holds numbers, correct or empty those cells. If it holds codes, all is well."
        yield _finding(bad, places, "made it a column of categories, not of numbers", hint)


def _words_among_numbers(column: RawColumn, lines: Integers) -> Sequence[Fault]:
    """The words that turned a column of numbers into categories. Training raises no error."""
    if column.kind not in ("string", "category") or column.forced or column.unusable:
        return []
    cells = as_text(column.values)
    if has_identifier_name(column.name) or not looks_numeric(cells):
        return []
    numbers = ColumnCells(column.name, cells, lines).read(ColumnSchema(column.name, "number"))
    words = [bad for bad in numbers.bad if not bad.in_doubt]
    if numbers.present().n_unique() > _MANY_NUMBERS:
        return words
    max_cells = max(_MAX_STRAY_CELLS, _MAX_STRAY_SHARE * len(lines))
    return [bad for bad in words if len(bad.lines) <= max_cells]


def _finding(bad: Fault, places: Places, problem: str, hint: str) -> Finding:
    examples = _commonest(bad.cells)
    name = quoted(str(bad.column))
    return Finding(
        column=bad.column,
        kind="bad_cells",
        rows=len(bad.lines),
        examples=examples,
        cause=f"In {name}, {counted(len(bad.lines), 'cell')} {problem}, first at "
        f"{places.describe(int(bad.lines[0]))}: {listed(examples)}.",
        hint=hint,
    )


def _commonest(cells: pl.Series) -> list[str]:
    counts = cells.fill_null("").to_frame("cell").group_by("cell", maintain_order=True).len()
    ordered = counts.sort("len", descending=True, maintain_order=True)
    return ordered["cell"].head(MOST_EXAMPLES).to_list()
