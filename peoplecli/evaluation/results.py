"""What `evaluate` returns."""

from dataclasses import dataclass

from peoplecli.evaluation.groups import Gap, GroupMetrics
from peoplecli.evaluation.metrics import Metrics


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """A model's metrics on the rows that `source` describes, and by group if that was asked."""

    source: str
    threshold: float | None
    by: str | None = None
    groups: list[GroupMetrics] | None = None
    gaps: list[Gap] | None = None
