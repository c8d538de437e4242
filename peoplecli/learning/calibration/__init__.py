"""The one place that calibrates. Whatever a model states is measured on the pipeline that ships.

`link.py` sets its temperature and its total, and `level.py` the level of later dates. `transfer.py`
has all that may pass to it from an earlier fit, which was tested in its stead.
"""

import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.calibration.level import as_later, fit_level
from peoplecli.learning.calibration.link import calibrate_link
from peoplecli.learning.offsets import learnt_schema
from peoplecli.learning.train import Trained
from peoplecli.schema.schema import Schema

_SAMPLE_ROWS = 50_000
_FEWEST_LATEST_ROWS = 2_000


def calibrate(schema: Schema, trained: Trained) -> Floats:
    """Calibrates the pipeline in place, and gives `[N, outputs]` for the validation rows.

    Decision rules are set on those. Of two classes, they rank the rows as the teachers did out of
    fold, and take their values from the pipeline's scores, as the rows to come will have them. So
    a threshold that flags a share of them flags that share of new rows.
    """
    problem = trained.problem
    pipeline = trained.pipeline
    learnt = learnt_schema(schema)
    is_hurried = problem.deadline.used() >= 1
    sample = problem.data.take(problem.shuffled[: _SAMPLE_ROWS // (10 if is_hurried else 1)])
    criterion = calibrate_link(schema, trained, sample)
    pipeline.link = criterion.link
    out_of_fold = trained.blend.out_of_fold
    shift: Tensor | float = 0.0
    if any(column.name == schema.time for column in learnt.numbers):
        pipeline.level = fit_level(schema, trained, criterion, sample)
        by_time = problem.data.raw.numbers[learnt.place(str(schema.time))].argsort()
        latest = by_time[-max(len(problem.validation_rows), _FEWEST_LATEST_ROWS) :]
        sample = as_later(learnt, trained, problem.data.take(latest))
        shift = pipeline.level.after
    if len(out_of_fold) == 1 and out_of_fold.shape[1]:
        out_of_fold = _with_distribution_of(out_of_fold, trained.predict(sample) + shift)
    outputs: Floats = pipeline.link(out_of_fold).T.numpy()
    return outputs


def _with_distribution_of(scores: Tensor, reference: Tensor) -> Tensor:
    """`[1, N]` scores, each replaced by the value of its own quantile in the `reference`."""
    quantiles = (scores.argsort(1).argsort(1) + 0.5).double() / scores.shape[1]
    return torch.gather(reference.sort(1).values, 1, (quantiles * reference.shape[1]).long())
