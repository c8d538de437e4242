"""Inspects a table: reads it as a training would, and runs every check."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError
from peoplecli.events import Advance, ColumnSummary, Note, Progress
from peoplecli.inspection.checks import run_checks
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding, Inspection
from peoplecli.inspection.profile import Categories, Numbers, Profile
from peoplecli.messages import counted, listed, option, quoted, split_hint
from peoplecli.schema.cells import ColumnCells, RawColumn, load_cells
from peoplecli.schema.contract import ColumnSchema
from peoplecli.schema.dataset import NO_TARGET
from peoplecli.schema.infer import SchemaInference
from peoplecli.schema.kinds import has_identifier_name, looks_numeric
from peoplecli.schema.schema import Feature, LeftOut, fit_column
from peoplecli.tables.cells import as_text
from peoplecli.tables.faults import Fault, Places
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Block, Piece, StandIn, Table, ready
from peoplecli.tables.values import ValueReader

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


def inspect_table(
    table: Table,
    target: str | None,
    sample: Sample,
    reopen: Callable[[], AbstractContextManager[Table]],
    progress: Progress,
) -> Inspection:
    """Check the `sample`. If that is not every row, the table is reopened for its bad cells."""
    target = NO_TARGET if target is None else table.header.names[table.header.require(target)]
    columns, block = survey(table, Config(target=target), progress, sample)
    lines = block.lines
    places = table.places
    positions = {name: position for position, name in enumerate(table.header.names)}
    columns.sort(key=lambda column: positions[column.name])
    for column in columns:
        if column.warning:
            progress(Note(column.warning, warning=True))

    with_bad_cells = columns
    if sample.is_partial:
        progress(Note("Bad cells are sought in every row, and other findings in the sample."))
        with reopen() as whole_table:
            with_bad_cells = _with_every_bad_cell(columns, whole_table, progress)
    findings = list(find_ragged_rows(block.faults, places))
    for column in with_bad_cells:
        findings += find_bad_cells(column, lines, places)

    fitted = _fit_columns(columns, target, len(lines), table.options.missing)
    findings += run_checks(_profile(columns, fitted, target, lines, places))
    return Inspection(
        rows=sample.n_read,
        sample=sample.n_kept if sample.is_partial else None,
        columns=list(map(_summary, columns, fitted)),
        findings=findings,
    )


def survey(
    table: Table, config: Config, progress: Progress, sample: Sample | None = None
) -> tuple[list[RawColumn], Block]:
    """Infer and read every column as training would, but keep every row and raise for none.

    The target, if the table has a usable one, comes last. The block has the rows' lines, and a
    fault for each row of the wrong shape.
    """
    cells = load_cells(table, config, progress, sample, strict=False)
    inference = SchemaInference(cells, config)
    target_position = table.header.find(config.target)
    target_columns = []
    if target_position is not None:
        try:
            _, target_column = inference.target(target_position, progress)
            target_columns.append(target_column)
        except DataError as error:
            progress(Note(error.message, warning=True))
            target_position = None
    columns = cells.read([*inference.columns(target_position), *target_columns])
    return columns, Block({}, cells.lines, cells.block.faults)


def _with_every_bad_cell(
    columns: Sequence[RawColumn], table: Table, progress: Progress
) -> list[RawColumn]:
    """The sample's columns, with the cells of the whole table that their notations cannot read."""
    notations = {
        table.header.names.index(column.name): column.notation
        for column in columns
        if column.is_parsed
    }
    parts_by_cause: dict[tuple[str | None, bool], list[Fault]] = defaultdict(list)

    def collect(block: Block, bad_cells: list[Fault]) -> list[Fault]:
        for bad in bad_cells:
            parts_by_cause[bad.column, bad.in_doubt].append(bad)
        return []

    if notations:
        for piece in ValueReader(table, known=notations, review=collect).pieces():
            piece()
            progress(Advance("Checking every row", table.share_read() or 0, 1))

    bad_by_column = defaultdict(list)
    for (name, _), parts in parts_by_cause.items():
        lines = np.concatenate([part.lines for part in parts])
        cells = pl.concat([part.cells for part in parts])
        bad_by_column[name].append(replace(parts[0], lines=lines, cells=cells))
    return [replace(column, bad=bad_by_column[column.name]) for column in columns]


def _fit_columns(
    columns: list[RawColumn], target: str, n_rows: int, missing: Sequence[str]
) -> list[Feature | LeftOut]:
    # A target is never left out as an identifier.
    columns = [
        replace(column, forced=True) if column.name == target else column for column in columns
    ]
    fit = partial(fit_column, rows=np.arange(n_rows), missing=missing)
    with ThreadPoolExecutor(allowed_cores()) as pool:
        return list(pool.map(fit, columns))


def _profile(
    columns: list[RawColumn],
    fitted: list[Feature | LeftOut],
    target_name: str,
    lines: Integers,
    places: Places,
) -> Profile:
    target = next((_as_target(column) for column in columns if column.name == target_name), None)
    if target is not None:
        columns = [column for column in columns if column.name != target_name]
    features = [column for column in fitted if not isinstance(column, LeftOut)]
    return Profile.of(
        columns, features, target, len(lines), lambda row: places.describe(int(lines[row]))
    )


def _as_target(column: RawColumn) -> Numbers | Categories | None:
    """The column as the checks take a target, or None if it cannot be one."""
    if column.kind == "number":
        return Numbers(column.name, column.values.to_numpy())
    return Categories.of(column.name, column.values) if column.kind == "category" else None


def _summary(column: RawColumn, fitted: Feature | LeftOut) -> ColumnSummary:
    missing = fitted.missing
    if missing and column.bad:  # A bad cell has no value either, but it is not empty.
        n_rows = len(column.values)
        n_bad = sum(len(bad.lines) for bad in column.bad)
        missing = (round(missing * n_rows) - n_bad) / n_rows
    if isinstance(fitted, LeftOut):
        return ColumnSummary(column.name, "left out", missing, fitted.detail)
    return ColumnSummary(column.name, fitted.kind, missing, fitted.describe())


class Spool(StandIn):
    """The blocks of a pipe, kept in a folder so that they can be read again."""

    def __init__(self, table: Table, folder: Path) -> None:
        super().__init__(table)
        self._folder = folder
        self._files: list[Path] = []

    def add(self, block: Block) -> None:
        frame = pl.DataFrame(
            {"lines": block.lines}
            | {f"cells{position}": cells for position, cells in block.cells.items()}
            | {f"floats{position}": floats for position, floats in block.floats.items()}
        )
        file = self._folder / f"{len(self._files)}.arrow"
        frame.write_ipc(file, compression="lz4")
        self._files.append(file)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        for file in self._files:
            frame = pl.read_ipc(file.read_bytes())
            cells = {position: frame[f"cells{position}"] for position in columns}
            floats = {
                position: frame[f"floats{position}"].to_numpy()
                for position in columns
                if f"floats{position}" in frame
            }
            yield ready(Block(cells, frame["lines"].to_numpy(), [], floats))
