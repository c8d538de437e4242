"""What exporting returns."""

from dataclasses import dataclass
from pathlib import Path

TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class ParityCheck:
    """`max_abs_diff` is infinite if any probability is not finite."""

    kind: str
    through: str
    rows: int
    max_abs_diff: float
    label_mismatches: int

    @property
    def passed(self) -> bool:
        return self.max_abs_diff <= TOLERANCE and not self.label_mismatches


@dataclass(frozen=True, kw_only=True)
class Export:
    """A written export, and its parity with PyTorch over all of the `checks`."""

    name: str
    path: Path
    rows_checked: int
    max_abs_diff: float
    label_mismatches: int
    checks: list[ParityCheck]


def parity_rows(checks: list[ParityCheck]) -> list[list[str]]:
    """As rows of text, headings first."""
    return [["rows", "through", "checked", "max difference", "label mismatches", "result"]] + [
        [
            check.kind,
            check.through,
            f"{check.rows:,}",
            f"{check.max_abs_diff:.1e}",
            str(check.label_mismatches),
            "pass" if check.passed else "FAIL",
        ]
        for check in checks
    ]
