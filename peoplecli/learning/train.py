"""Trains a pipeline: fits the offsets and encoders, runs the learners, and calibrates."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.events import Epoch, Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.blend import blended
from peoplecli.learning.calibration import calibrate
from peoplecli.learning.context import float32_default, training_threads
from peoplecli.learning.criteria import Brier, Criterion, CrossEntropy, NumberCriterion
from peoplecli.learning.deadline import Deadline
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Cells, Raw
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.learners.base import Member, Problem, Stage
from peoplecli.learning.learners.neural.network import Network
from peoplecli.learning.level import Level
from peoplecli.learning.links import MeanAndSpread, Softmax, mean_and_scale
from peoplecli.learning.offsets import fit_offsets, learnt_schema
from peoplecli.learning.pipeline import Pipeline
from peoplecli.learning.recipes import Plan, plan_for
from peoplecli.learning.splits import Folds, Splitter, usable
from peoplecli.learning.teaching import Course
from peoplecli.learning.training_set import TrainingSet
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

_CROSS_FITTING_FOLDS = 5
_CALIBRATED_ROWS = 50_000
_TRAINING_SHARE = 0.93  # Of a time limit. The rest is for calibration.


@dataclass(frozen=True)
class Fitted:
    """A trained pipeline as data. Its `validation_outputs` are calibrated and out of fold."""

    architecture: Architecture
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int | None
    validation_rows: Integers
    validation_outputs: Floats
    members: dict[str, float]


def train_pipeline(
    schema: Schema, examples: Examples, splitter: Splitter, config: Config, progress: Progress
) -> Fitted:
    deadline, random = Deadline(config.time_limit), np.random.default_rng(config.seed)
    with training_threads(allowed_cores(config.threads)) as pool:
        offsets, examples = fit_offsets(schema, examples, config)
        learnt, texts = learnt_schema(schema), [Cells.of(own) for own in examples.rows.texts]
        plan = plan_for(config, learnt, examples, texts)
        problem = _pose(plan, learnt, examples, texts, splitter, config, random, pool, progress)
        course = Course(
            plan, replace(problem, deadline=deadline.remainder(_TRAINING_SHARE)), random
        )
        first, shipped, share = course.run()
        problem = course.problem
        stages = {
            member.name: member.module
            for member in problem.earlier
            if isinstance(member.module, Stage) and (share or problem.data.features.shape[1])
        }
        criterion, level, validation = _calibrated(learnt, schema, problem, shipped, share)
    assert isinstance(shipped.module, Network)
    assert shipped.architecture is not None
    pipeline = Pipeline(
        schema,
        encoder=problem.data.encoder,
        stages=stages,
        network=shipped.module,
        share=share,
        level=level,
        link=criterion.link,
        offsets=offsets,
    )
    return Fitted(
        replace(shipped.architecture, stages=tuple(stages), keeps_level=level is not None),
        {name: tensor.contiguous().numpy() for name, tensor in pipeline.state_dict().items()},
        list(first.history),
        max((each.epoch for each in first.history if each.best), default=None),
        problem.validation_rows.numpy(),
        criterion.link(validation).T.numpy(),
        course.weights,
    )


def _pose(
    plan: Plan,
    schema: Schema,
    examples: Examples,
    texts: list[Cells],
    splitter: Splitter,
    config: Config,
    random: np.random.Generator,
    pool: Executor,
    progress: Progress,
) -> Problem:
    """The encoded rows, the criterion and the folds that all learners share."""
    recipe, rows = plan.recipe, examples.rows
    with float32_default():
        encoder = Encoder(schema, recipe.architecture)
    numbers, codes = torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes)
    encoder.fit(Raw(numbers, codes, codes[:0]), texts)
    criterion, targets = _criterion(schema, examples, config, recipe.architecture)
    data = TrainingSet.of(encoder, rows, texts, targets, examples.weights, random)
    if isinstance(criterion, NumberCriterion):
        criterion = criterion.normalised(data.targets, data.weights)
    crossed = (plan.stages or plan.teachers) and recipe.patience
    cross_fitting = usable(splitter.folds(_CROSS_FITTING_FOLDS, random)) if crossed else []
    sample = torch.from_numpy(random.permutation(len(rows)))
    share = recipe.validation if recipe.patience else 0
    bagging = splitter.bagging(recipe.architecture.n_folds, share, random)
    folds = Folds(cross_fitting, bagging, splitter.ordered)
    return Problem(
        data=data, criterion=criterion, folds=folds, sample=sample, pool=pool, progress=progress
    )


def _criterion(
    schema: Schema, examples: Examples, config: Config, architecture: Architecture
) -> tuple[Criterion, Tensor]:
    """The criterion, and the targets on its scale."""
    target, targets = schema.target, torch.tensor(examples.targets)
    if isinstance(target, Regression):
        link = MeanAndSpread(*mean_and_scale(examples.targets, examples.weights), architecture)
        return NumberCriterion(link, target.objective), link.standardise(targets)
    softmax = Softmax(len(target.classes), exact=bool(architecture.monotone))
    return (Brier if config.loss == "mse" else CrossEntropy)(softmax), targets.long()


def _calibrated(
    learnt: Schema, schema: Schema, problem: Problem, shipped: Member, share: float
) -> tuple[Criterion, Level | None, Tensor]:
    """The calibrated criterion, the level in time, and raw outputs on the validation rows."""
    data, hurried = problem.data, problem.deadline.used() >= 1
    rows = problem.sample[: _CALIBRATED_ROWS // (10 if hurried else 1)]

    def outputs(rows: Tensor, masked: Tensor | None = None) -> Tensor:
        subset = data.take(rows, masked)
        members = [shipped, *(each for each in problem.earlier if share and each.ships_beside)]
        answers = [each.predict(subset) for each in members if each.predict]
        return blended(answers, [1 - share, share][: len(answers)])

    fitted = outputs(rows)
    criterion, level = calibrate(problem, shipped.outputs, rows, fitted), None
    validation = fitted[:, :0] if shipped.outputs is None else shipped.outputs
    dates, names = data.encoder.part(DateEncoder), [c.name for c in learnt.numbers if c.is_time]
    if dates and schema.time in names:
        at, level = names.index(schema.time), Level(schema.place(schema.time))
        masked = (torch.arange(len(names)) == at)[:, None]
        judged = data.dates(rows)[at], data.targets[rows], data.weights[rows]
        level.fit(criterion, judged, (fitted, outputs(rows, masked)), dates.end[at])
        if len(held := problem.validation_rows):  # A rule is for the rows that come later.
            validation = _with_distribution_of(validation, outputs(held, masked) + level.after)
    return criterion, level, validation


def _with_distribution_of(outputs: Tensor, like: Tensor) -> Tensor:
    """Out-of-fold ranks with the shipped model's own values, so that a rule flags its share."""
    if len(outputs) != 1:
        return outputs
    return like.sort(1).values.gather(1, outputs.argsort(1).argsort(1))
