"""What exporting returns. Reading it needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from peoplecli.display.blocks import displayed
from peoplecli.display.models import export_view

TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class ParityCheck:
    """One comparison of an export with PyTorch.

    For a regression, `max_abs_diff` is in standard deviations of the target. It is infinite if
    any output is not finite.
    """

    kind: str
    through: str
    rows: int
    max_abs_diff: float
    label_mismatches: int

    @property
    def passed(self) -> bool:
        return self.max_abs_diff <= TOLERANCE and not self.label_mismatches


@dataclass(frozen=True, kw_only=True)
class DirectionCheck:
    """How many `steps` of a column's sweep moved the prediction `against` its `direction`."""

    column: str
    direction: str
    steps: int
    against: int


@displayed(export_view, "path", "rows_checked", "max_abs_diff")
@dataclass(frozen=True, kw_only=True)
class Export:
    """A written export, and its parity with PyTorch over all of the `checks`."""

    name: str
    path: Path
    rows_checked: int
    max_abs_diff: float
    label_mismatches: int
    checks: list[ParityCheck]
    directions: list[DirectionCheck] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
