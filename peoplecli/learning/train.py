"""Trains the final network by stacking and distillation.

1. The encoder turns the columns into tensors.
2. The stages (ridge, crosses) are fitted, and their out-of-fold outputs become extra features.
3. The teachers (a first network, the ridge, any others) are blended on the validation rows.
4. If the plan has a student, it is distilled from the blend and replaces the first network.
"""

import time
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch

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
from peoplecli.learning.findings import Findings
from peoplecli.learning.pipeline import NetworkParts
from peoplecli.learning.problem import Deadline, FittedStage, Predict, Problem, Teacher, TrainingSet
from peoplecli.learning.recipes import Plan, plan_for
from peoplecli.learning.splits import Folds, Splitter, usable
from peoplecli.learning.teachers.crosses import fit_crosses
from peoplecli.learning.teachers.ridge import fit_ridge
from peoplecli.learning.trainer import FittedNetwork
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from peoplecli.tensors import float32_default

_CROSS_FITTING_FOLDS = 5
# The shares of a time limit by which each step has ended. The rest is for calibration.
_STAGES_END = 0.35
_NETWORK_ENDS = 0.5
_TEACHERS_END = 0.7
_TRAINING_ENDS = 0.93
_MIN_SECONDS_TO_TEACH = 3.0  # With less, the network takes all the time, and ships as it is.
_MIN_RIDGE_SHARE = 0.05  # A ridge with less weight teaches the student, and does not ship.
_STAGES_COST = 0.1  # Their time, as a share of the first network's.


@dataclass(frozen=True, kw_only=True)
class Trained:
    """A network before calibration, with all that calibration measures it on.

    Attributes:
        problem: The training rows, encoded, with the stages' out-of-fold features.
        predict: The parts' raw outputs from those features, as new rows would get them.
        blend: The teachers, whose out-of-fold outputs stand in for the parts'.
        history: The first network's epochs.
    """

    parts: NetworkParts
    architecture: Architecture
    problem: Problem
    predict: Predict
    blend: Blend
    history: list[Epoch]


def train_network(
    schema: Schema,
    examples: Examples,
    splitter: Splitter,
    config: Config,
    pool: Executor,
    deadline: Deadline,
    progress: Progress,
    findings: Findings | None,
) -> Trained:
    """Plans the learners for these rows, encodes the rows, and fits the learners."""
    random = np.random.default_rng(config.seed)
    texts = [Cells.of(column) for column in examples.rows.texts]
    plan = plan_for(config, schema, examples, texts, findings)
    data, criterion = _encode(schema, examples, texts, plan.architecture, config, random)
    problem = Problem(
        data=data,
        criterion=criterion,
        folds=_make_folds(plan, splitter, random, findings),
        shuffled=torch.from_numpy(random.permutation(len(data))),
        pool=pool,
        progress=progress,
        deadline=deadline,
    )
    return fit_learners(plan, problem, random, findings)


def fit_learners(
    plan: Plan, problem: Problem, random: np.random.Generator, findings: Findings | None
) -> Trained:
    """Fits a plan's learners in turn, within any time limit."""
    if not _can_teach(problem):
        plan = replace(plan, teachers=(), student=None)
    stages, ridge = _fit_stages(plan, problem)
    if stages:
        features = torch.cat([stage.features for stage in stages.values()], dim=1)
        problem = replace(problem, data=replace(problem.data, features=features))
    network, teachers = _fit_teachers(plan, problem, random)
    if findings:
        link = problem.criterion.link
        network = findings.with_out_of_fold(network, link)
        teachers = [findings.with_out_of_fold(teacher, link) for teacher in teachers]
    if plan.architecture.monotone:
        ridge = None  # A linear model could undo the constraint, so it gets no weight.
    blend = Blend.fit(problem, [network, ridge, *teachers] if ridge else [network, *teachers])

    shipped = network
    ridge_share = blend.weights[ridge] if ridge else 0.0
    if plan.student:
        if ridge_share < _MIN_RIDGE_SHARE:
            ridge_share = 0.0
        teacher = blend.without(ridge) if ridge and ridge_share else blend
        step = _start_step(plan, problem, plan.student.name, _TRAINING_ENDS)
        shipped = plan.student.fit(step, network, teacher, [*stages.values()], random)

    predict = shipped.predict
    if ridge:
        predict = Blend({shipped: 1 - ridge_share, ridge: ridge_share}).predict
    has_stage_features = problem.data.features.shape[1] > 0
    stages_are_used = ridge_share > 0 or has_stage_features
    modules = {name: stage.module for name, stage in stages.items()} if stages_are_used else {}
    parts = NetworkParts(
        encoder=problem.data.encoder,
        stages=modules,
        network=shipped.network,
        ridge_share=ridge_share,
        link=problem.criterion.link,
    )
    return Trained(
        parts=parts,
        architecture=replace(shipped.architecture, stages=tuple(modules)),
        problem=problem,
        predict=predict,
        blend=blend,
        history=network.history,
    )


def _encode(
    schema: Schema,
    examples: Examples,
    texts: list[Cells],
    architecture: Architecture,
    config: Config,
    random: np.random.Generator,
) -> tuple[TrainingSet, Criterion]:
    """The rows under a fitted encoder, and the criterion, on whose scale their targets are."""
    rows = examples.rows
    weights = examples.weights
    with float32_default():
        encoder = Encoder(schema, architecture)
    codes = torch.from_numpy(rows.codes)
    encoder.fit(Raw(torch.from_numpy(rows.numbers), codes, codes[:0]), texts)

    targets = torch.tensor(examples.targets)
    if isinstance(schema.target, Regression):
        link = MeanAndSpread(*mean_and_scale(examples.targets, weights), architecture)
        data = TrainingSet.of(encoder, rows, texts, link.standardise(targets), weights, random)
        criterion = NumberCriterion(link, schema.target.objective)
        return data, criterion.normalised(data.targets, data.weights)
    softmax = Softmax(len(schema.target.classes), exact=bool(architecture.monotone))
    data = TrainingSet.of(encoder, rows, texts, targets.long(), weights, random)
    return data, Brier(softmax) if config.loss == "mse" else CrossEntropy(softmax)


def _make_folds(
    plan: Plan, splitter: Splitter, random: np.random.Generator, findings: Findings | None
) -> Folds:
    recipe = plan.network.recipe
    cross_fitting = []
    if (plan.has_stages or plan.teachers) and recipe.patience:
        cross_fitting = usable(splitter.folds(_CROSS_FITTING_FOLDS, random))
    validation_share = recipe.validation if recipe.patience else 0
    bagging = splitter.bagging(plan.architecture.n_folds, validation_share, random)
    validated_before = findings.validation_rows if findings else None
    return Folds(cross_fitting, bagging, splitter.ordered, validated_before)


def _can_teach(problem: Problem) -> bool:
    """Whether there is time for teachers, and there are validation rows to weigh them by."""
    seconds_left = problem.deadline.remainder(1).seconds
    has_time = seconds_left is None or seconds_left >= _MIN_SECONDS_TO_TEACH
    return has_time and len(problem.validation_rows) > 0


def _fit_stages(plan: Plan, problem: Problem) -> tuple[dict[str, FittedStage], Teacher | None]:
    """The stages by their stored names, and the ridge as a teacher."""
    if not plan.has_stages:
        return {}, None
    step = _start_step(plan, problem, "ridge", _STAGES_END)
    ridge = fit_ridge(step, plan.architecture)
    stages = {"ridge": ridge.stage}
    crosses = fit_crosses(step, plan.architecture, ridge.out_of_fold)
    if crosses:
        stages["crosses"] = crosses
    return stages, ridge.teacher


def _fit_teachers(
    plan: Plan, problem: Problem, random: np.random.Generator
) -> tuple[FittedNetwork, list[Teacher]]:
    """The first network, and each other teacher that is expected to end within the time limit."""
    started = time.monotonic()
    end_share = _NETWORK_ENDS if plan.student else _TRAINING_ENDS
    network = plan.network.fit(_start_step(plan, problem, plan.network.name, end_share), random)
    network_seconds = time.monotonic() - started
    teachers = []
    for learner in plan.teachers:
        seconds_left = problem.deadline.remainder(_TEACHERS_END).seconds
        if seconds_left is None or learner.cost * network_seconds < seconds_left:
            step = _start_step(plan, problem, learner.name, _TEACHERS_END)
            teachers.append(learner.fit(step, random))
    return network, [teacher for teacher in teachers if teacher]


def _start_step(plan: Plan, problem: Problem, name: str, end_share: float) -> Problem:
    """The problem for one learner, with its part of the progress bar and of the time limit.

    The learner must end once `end_share` of any time limit has passed.
    """
    costs = _step_costs(plan)
    steps = list(costs)
    earlier_steps = steps[: steps.index(name)]
    cost_before = sum(costs[step] for step in earlier_steps)

    def advance(share_of_step: float) -> None:
        share_of_plan = (cost_before + costs[name] * share_of_step) / sum(costs.values())
        done = max(share_of_plan, problem.deadline.used())
        problem.progress(Advance("Training", min(done, 1.0), 1.0, stage=name))

    advance(0)
    return replace(problem, deadline=problem.deadline.remainder(end_share), advance=advance)


def _step_costs(plan: Plan) -> dict[str, float]:
    """Each step's expected time as a share of the first network's, in the order that they run."""
    costs = {"ridge": _STAGES_COST} if plan.has_stages else {}
    for learner in (plan.network, *plan.teachers):
        costs[learner.name] = learner.cost
    if plan.student:
        costs[plan.student.name] = plan.student.cost
    return costs
