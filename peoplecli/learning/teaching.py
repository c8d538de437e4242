"""Runs a plan's learners in turn, within any time limit, and tells how far they have come."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from peoplecli.events import Advance
from peoplecli.learning.blend import blended, fit_weights
from peoplecli.learning.calibration import Judge
from peoplecli.learning.learners.base import Learner, Member, Problem
from peoplecli.learning.recipes import Plan

# The shares of a time limit by which the first network, and all the teachers, have ended.
_NETWORK_ENDS, _TEACHERS_END = 0.55, 0.75
# With less time than this, the network takes it all and ships as it is.
_LEAST_SECONDS_TO_TEACH = 6.0
_LEAST_SHIPPED_SHARE = 0.05


class Course:
    """The learners of one fit. `problem` gains each member, and its features, as it is fitted."""

    def __init__(self, plan: Plan, problem: Problem, random: np.random.Generator) -> None:
        seconds = problem.deadline.seconds
        is_hurried = seconds is not None and seconds < _LEAST_SECONDS_TO_TEACH
        if is_hurried or not len(problem.validation_rows):
            plan = replace(plan, teachers=(), extras=(), student=None)
        self.problem, self._plan, self._random = problem, plan, random
        student = [plan.student.learner] if plan.student else []
        self._total = sum(e.cost for e in (*plan.stages, plan.network, *plan.teachers, *student))
        self._done = 0.0
        self.weights: dict[str, float] = {}

    def run(self) -> tuple[Member, Member, float]:
        """The first network, the network that ships, and the share of a stage in its outputs.

        The one that ships has the whole blend's out-of-fold outputs.
        """
        plan = self._plan
        for learner in plan.stages:
            self._fit(learner, 0.4)
        started = time.monotonic()
        network = self._fit(plan.network, _NETWORK_ENDS if plan.student else 1)
        assert network is not None
        self._fit_teachers(time.monotonic() - started)
        return network, *self._shipped(network)

    def _fit_teachers(self, seconds_per_cost: float) -> None:
        """Under a time limit, each learner runs if the network's time suggests that it fits."""
        deadline = self.problem.deadline
        for learner in (*self._plan.teachers, *(self._plan.extras if deadline.seconds else ())):
            left = deadline.remainder(_TEACHERS_END).seconds
            if left is None or learner.cost * seconds_per_cost < left:
                self._fit(learner, _TEACHERS_END)

    def _shipped(self, network: Member) -> tuple[Member, float]:
        problem, student = self.problem, self._plan.student
        others = [m for m in problem.earlier if m.predict is not None and m is not network]
        # A linear model could undo a promised direction, so then it has no say.
        monotone = self._plan.recipe.architecture.monotone
        members = [network, *(m for m in others if not (monotone and m.ships_beside))]
        weights = fit_weights(problem, members)
        self.weights = {m.name: round(w, 3) for m, w in zip(members, weights, strict=True)}
        outputs = [each.outputs for each in members if each.outputs is not None]
        share = sum(w for m, w in zip(members, weights, strict=True) if m.ships_beside)
        if student and share < _LEAST_SHIPPED_SHARE:
            share = 0.0
        if network.outputs is None:
            return network, share
        shipped, blend = network, blended(outputs, weights)
        if student:
            # The network is asked whatever its weight, for any outputs that only it has.
            teachers = [(network, weights[0] + 1e-9)] + [
                (member, weight)
                for member, weight in zip(members[1:], weights[1:], strict=True)
                if weight and not (share and member.ships_beside)
            ]
            loss = Judge(problem, problem.validation_rows).loss(blend).item()
            shipped = student.fit(self._for(student.learner, 1), teachers, loss, self._random)
        return replace(shipped, outputs=blend), share

    def _fit(self, learner: Learner, until: float) -> Member | None:
        member = learner.fit(self._for(learner, until), self._random)
        self._done += learner.cost
        if member:
            data = self.problem.data
            data = data if member.features is None else data.with_features(member.features)
            self.problem = replace(self.problem, data=data, earlier=[*self.problem.earlier, member])
        return member

    def _for(self, learner: Learner, until: float) -> Problem:
        advance = self._reporter(learner)
        advance(0)
        return replace(
            self.problem, deadline=self.problem.deadline.remainder(until), advance=advance
        )

    def _reporter(self, learner: Learner) -> Callable[[float], None]:
        deadline, progress = self.problem.deadline, self.problem.progress

        def advance(share: float) -> None:
            done = (self._done + learner.cost * share) / self._total
            done = (
                deadline.used()
                if deadline.seconds and self._plan.student
                else max(done, deadline.used())
            )
            progress(Advance("Training", min(done, 1.0), 1.0, stage=learner.name))

        return advance
