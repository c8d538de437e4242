"""Trains an uncalibrated pipeline: the offsets, the encoder, the stages, teachers and a student."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.config import Config
from peoplecli.events import Advance, Epoch, Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.blend import Blend
from peoplecli.learning.criteria import (
    Brier,
    Criterion,
    CrossEntropy,
    MeanAndSpread,
    NumberCriterion,
    Softmax,
    mean_and_scale,
)
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Cells, Raw
from peoplecli.learning.offsets import fit_offsets, learnt_schema
from peoplecli.learning.pipeline import Pipeline
from peoplecli.learning.problem import Deadline, FittedStage, Predict, Problem, Teacher, TrainingSet
from peoplecli.learning.recipes import Plan, plan_for
from peoplecli.learning.splits import Folds, Splitter, usable
from peoplecli.learning.teachers.crosses import fit_crosses
from peoplecli.learning.teachers.ridge import fit_ridge
from peoplecli.learning.trainer import FittedNetwork
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from peoplecli.tensors import float32_default

_CROSS_FITTING_FOLDS = 5
# The shares of a time limit by which each step has ended. The rest is for calibration.
_STAGES_END = 0.35
_NETWORK_ENDS = 0.5
_TEACHERS_END = 0.7
_TRAINING_ENDS = 0.93
_LEAST_SECONDS_TO_TEACH = 3.0  # With less, the network takes all the time, and ships as it is.
_LEAST_RIDGE_SHARE = 0.05  # A ridge with less weight teaches the student, and does not ship.
_STAGES_COST = 0.1


@dataclass(frozen=True, kw_only=True)
class Trained:
    """A pipeline before calibration, with all that calibration measures it on.

    Attributes:
        problem: The training rows, encoded, with the stages' out-of-fold features.
        rows: The same rows as they were read, less the columns that offsets take.
        predict: The pipeline's raw outputs from those features, as new rows would get them.
        blend: The teachers, whose out-of-fold outputs stand in for the pipeline's.
        history: The first network's epochs.
    """

    pipeline: Pipeline
    architecture: Architecture
    problem: Problem
    rows: Rows
    predict: Predict
    blend: Blend
    history: list[Epoch]


def train_pipeline(
    schema: Schema,
    examples: Examples,
    splitter: Splitter,
    config: Config,
    pool: Executor,
    progress: Progress,
) -> Trained:
    deadline = Deadline(config.time_limit)
    random = np.random.default_rng(config.seed)
    offsets, examples = fit_offsets(schema, examples, config)
    learnt = learnt_schema(schema)
    texts = [Cells.of(column) for column in examples.rows.texts]
    plan = plan_for(config, learnt, examples, texts)
    data, criterion = _encoded(learnt, examples, texts, plan.architecture, config, random)
    problem = Problem(
        data=data,
        criterion=criterion,
        folds=_make_folds(plan, splitter, random),
        shuffled=torch.from_numpy(random.permutation(len(data))),
        pool=pool,
        progress=progress,
        deadline=deadline,
    )
    runner = _Runner(plan, problem, random)
    stages, ridge = runner.fit_stages()
    network, teachers = runner.fit_teachers()
    # A linear model could undo a monotone constraint, so then it has no say.
    ridge = None if plan.architecture.monotone else ridge
    blend = Blend.fit(problem, [network, *([ridge] if ridge else []), *teachers])
    shipped, share = runner.fit_student(network, blend, ridge, stages)
    predict = Blend({shipped: 1 - share, ridge: share}).predict if ridge else shipped.predict
    modules = {name: each.module for name, each in stages.items()}
    modules = modules if share or runner.problem.data.features.shape[1] else {}
    pipeline = Pipeline(
        schema,
        encoder=data.encoder,
        stages=modules,
        network=shipped.network,
        share=share,
        level=None,
        link=criterion.link,
        offsets=offsets,
    )
    return Trained(
        pipeline=pipeline,
        architecture=replace(shipped.architecture, stages=tuple(modules)),
        problem=runner.problem,
        rows=examples.rows,
        predict=predict,
        blend=blend,
        history=network.history,
    )


def _encoded(
    schema: Schema,
    examples: Examples,
    texts: list[Cells],
    architecture: Architecture,
    config: Config,
    random: np.random.Generator,
) -> tuple[TrainingSet, Criterion]:
    """The rows under a fitted encoder, and the criterion, on whose scale their targets are."""
    rows = examples.rows
    with float32_default():
        encoder = Encoder(schema, architecture)
    codes = torch.from_numpy(rows.codes)
    encoder.fit(Raw(torch.from_numpy(rows.numbers), codes, codes[:0]), texts)

    def with_targets(targets: Tensor) -> TrainingSet:
        return TrainingSet.of(encoder, rows, texts, targets, examples.weights, random)

    targets = torch.tensor(examples.targets)
    if isinstance(schema.target, Regression):
        link = MeanAndSpread(*mean_and_scale(examples.targets, examples.weights), architecture)
        data = with_targets(link.standardise(targets))
        criterion = NumberCriterion(link, schema.target.objective)
        return data, criterion.normalised(data.targets, data.weights)
    softmax = Softmax(len(schema.target.classes), exact=bool(architecture.monotone))
    return with_targets(targets.long()), (Brier if config.loss == "mse" else CrossEntropy)(softmax)


def _make_folds(plan: Plan, splitter: Splitter, random: np.random.Generator) -> Folds:
    recipe = plan.network.recipe
    cross_fitting = []
    if (plan.has_stages or plan.teachers) and recipe.patience:
        cross_fitting = usable(splitter.folds(_CROSS_FITTING_FOLDS, random))
    share = recipe.validation if recipe.patience else 0
    bagging = splitter.bagging(plan.architecture.n_folds, share, random)
    return Folds(cross_fitting, bagging, splitter.ordered)


class _Runner:
    """Fits a plan's learners in turn, within any time limit, and tells how far they have come.

    Its `problem` gains each stage's features.
    """

    def __init__(self, plan: Plan, problem: Problem, random: np.random.Generator) -> None:
        seconds = problem.deadline.remainder(1).seconds
        is_hurried = seconds is not None and seconds < _LEAST_SECONDS_TO_TEACH
        if is_hurried or not len(problem.validation_rows):
            plan = replace(plan, teachers=(), student=None)
        self.problem = problem
        self._plan = plan
        self._random = random
        costs = [each.cost for each in (plan.network, *plan.teachers)]
        costs += [_STAGES_COST * plan.has_stages, plan.student.cost if plan.student else 0]
        self._total_cost = sum(costs)
        self._spent = 0.0

    def fit_stages(self) -> tuple[dict[str, FittedStage], Teacher | None]:
        """The stages by their stored names, and the ridge as a teacher."""
        if not self._plan.has_stages:
            return {}, None
        problem = self._start("ridge", _STAGES_COST, _STAGES_END)
        ridge = fit_ridge(problem, self._plan.architecture)
        stages = {"ridge": ridge.stage}
        if crosses := fit_crosses(problem, self._plan.architecture, ridge.out_of_fold):
            stages["crosses"] = crosses
        features = torch.cat([stage.features for stage in stages.values()], dim=1)
        self.problem = replace(self.problem, data=replace(problem.data, features=features))
        return stages, ridge.teacher

    def fit_teachers(self) -> tuple[FittedNetwork, list[Teacher]]:
        """The first network, and each other teacher that its time suggests will fit the limit."""
        plan = self._plan
        started = time.monotonic()
        until = _NETWORK_ENDS if plan.student else _TRAINING_ENDS
        problem = self._start(plan.network.name, plan.network.cost, until)
        network = plan.network.fit(problem, self._random)
        seconds_per_cost = time.monotonic() - started
        teachers = []
        for learner in plan.teachers:
            left = self.problem.deadline.remainder(_TEACHERS_END).seconds
            if left is None or learner.cost * seconds_per_cost < left:
                problem = self._start(learner.name, learner.cost, _TEACHERS_END)
                teachers.append(learner.fit(problem, self._random))
        return network, [teacher for teacher in teachers if teacher]

    def fit_student(
        self,
        network: FittedNetwork,
        blend: Blend,
        ridge: Teacher | None,
        stages: dict[str, FittedStage],
    ) -> tuple[FittedNetwork, float]:
        """The network that ships, and the ridge's share of the outputs beside it."""
        share = blend.weights[ridge] if ridge else 0.0
        if not (student := self._plan.student):
            return network, share
        share = share if share >= _LEAST_RIDGE_SHARE else 0.0
        problem = self._start(student.name, student.cost, _TRAINING_ENDS)
        teacher = blend.without(ridge) if ridge and share else blend
        return student.fit(problem, network, teacher, [*stages.values()], self._random), share

    def _start(self, name: str, cost: float, until: float) -> Problem:
        """The problem for the next learner, which must end by this share of any time limit."""
        advance = self._reporter(name, self._spent, cost)
        self._spent += cost
        advance(0)
        deadline = self.problem.deadline.remainder(until)
        return replace(self.problem, deadline=deadline, advance=advance)

    def _reporter(self, name: str, spent: float, cost: float) -> Callable[[float], None]:
        def advance(share: float) -> None:
            done = max((spent + cost * share) / self._total_cost, self.problem.deadline.used())
            self.problem.progress(Advance("Training", min(done, 1.0), 1.0, stage=name))

        return advance
