"""Calibrates the final network's probabilities, totals and quantiles after training.

`link.py` sets its temperature and its total, and `level.py` the level of later dates. `transfer.py`
carries test results over from the fits that were tested to the one that ships.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats, Integers
from peoplecli.events import Epoch
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.calibration.level import fit_level, with_later_dates
from peoplecli.learning.calibration.link import calibrate_link
from peoplecli.learning.findings import Findings
from peoplecli.learning.pipeline import NetworkParts, network_schema
from peoplecli.learning.train import Trained
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_SAMPLE_ROWS = 50_000
_SAMPLE_ROWS_PAST_DEADLINE = 5_000
_MIN_LATEST_ROWS = 2_000


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    """A network that is ready to ship, without its teachers. The defaults stand for no network."""

    architecture: Architecture
    parts: NetworkParts | None = None
    validation_rows: Integers = field(default_factory=lambda: np.arange(0))
    validation_outputs: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    history: list[Epoch] = field(default_factory=list)
    members: dict[str, float] = field(default_factory=dict)
    findings: Findings | None = None


def calibrate(schema: Schema, rows: Rows, trained: Trained) -> Calibrated:
    """Fits the link and the level, and makes the `[N, outputs]` of the validation rows.

    `rows` are those that the network was trained on. Decision rules are set on the validation
    outputs. With two classes, those rank the rows as the teachers did out of fold, but have the
    distribution of the shipped network's scores. So a threshold that flags a share of them flags
    that share of new rows.
    """
    problem = trained.problem
    inputs = network_schema(schema)
    n_sampled = _SAMPLE_ROWS if problem.deadline.used() < 1 else _SAMPLE_ROWS_PAST_DEADLINE
    sample = problem.data.take(problem.shuffled[:n_sampled])
    criterion = calibrate_link(schema, rows, trained, sample)

    level = None
    like_new_rows = sample
    if any(column.name == schema.time for column in inputs.numbers):
        level = fit_level(schema, rows, trained, criterion, sample)
        by_time = problem.data.raw.numbers[inputs.place(str(schema.time))].argsort()
        latest = by_time[-max(len(problem.validation_rows), _MIN_LATEST_ROWS) :]
        like_new_rows = with_later_dates(problem.data.take(latest), inputs, rows)

    out_of_fold = trained.blend.out_of_fold
    n_outputs, n_validation_rows = out_of_fold.shape
    if n_outputs == 1 and n_validation_rows:
        shipped_scores = trained.predict(like_new_rows) + (level.after if level else 0.0)
        out_of_fold = _with_distribution_of(out_of_fold, shipped_scores)
    return Calibrated(
        architecture=replace(trained.architecture, keeps_level=level is not None),
        parts=replace(trained.parts, link=criterion.link, level=level),
        validation_rows=problem.validation_rows.numpy(),
        validation_outputs=criterion.link(out_of_fold).T.numpy(),
        history=trained.history,
        members={teacher.name: weight for teacher, weight in trained.blend.weights.items()},
        findings=Findings.of(problem, trained.blend),
    )


def _with_distribution_of(scores: Tensor, reference: Tensor) -> Tensor:
    """`[1, N]` scores, each replaced by the value of the same quantile in the `reference`."""
    ranks = scores.argsort(1).argsort(1)
    quantiles = (ranks + 0.5).double() / scores.shape[1]
    return torch.gather(reference.sort(1).values, 1, (quantiles * reference.shape[1]).long())
