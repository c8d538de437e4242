"""What an inspection returns: the table's columns, and what is wrong with its values."""

from dataclasses import dataclass, field
from typing import Any, Literal

from peoplecli.display.blocks import displayed
from peoplecli.display.models import finding_view, inspection_view
from peoplecli.events import ColumnSummary

FindingKind = Literal[
    "bad_cells",
    "sentinel",
    "outlier",
    "near_duplicate_levels",
    "duplicate_column",
    "duplicate_rows",
    "leak",
]
MOST_EXAMPLES = 5
_COLUMN_KEYS = ("name", "kind", "missing")
_FINDING_KEYS = ("column", "kind", "rows", "examples", "hint")


@displayed(finding_view, "kind", "column", "rows")
@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that is wrong with a table, and what to do about it.

    Attributes:
        column: The column at fault, or None where whole rows are.
        kind: Which check found it.
        rows: How many rows it touches.
        examples: Up to five of the values, or of the lines or columns where no value is at fault.
        cause: A sentence that says what was found, and where.
        hint: The next step.
    """

    column: str | None
    kind: FindingKind
    rows: int
    examples: list[str]
    cause: str
    hint: str


@displayed(inspection_view, "rows", "findings")
@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A table as `train` would read it, and its findings.

    Attributes:
        rows: How many rows were read. A row with too many or too few fields is not among them.
        sample: How many of them were checked for more than bad cells, or None for all.
        columns: Each column's kind and share of missing values, in the file's order.
        findings: What is wrong, starting with what would stop a training.
        warnings: What the reader warned of.
    """

    rows: int
    sample: int | None = None
    columns: list[ColumnSummary]
    findings: list[Finding]
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """What `people inspect --json` prints."""
        return {
            "rows": self.rows,
            "sample": self.sample,
            "columns": [_fields(column, _COLUMN_KEYS) for column in self.columns],
            "findings": [_fields(finding, _FINDING_KEYS) for finding in self.findings],
        }


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
