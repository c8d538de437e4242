"""What the validation rows of a tested fit showed, so that its refit need not hold any rows back.

The refit runs only the teachers that got weight, with the settings that each found. Their earlier
out-of-fold outputs stand in for its own, in the blend, in calibration and for decision rules.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from peoplecli.arrays import Integers
from peoplecli.learning.blend import Blend
from peoplecli.learning.criteria import Link, MeanAndSpread
from peoplecli.learning.problem import Learner, Problem, Teacher

_Learner = TypeVar("_Learner", bound=Learner)
_Teacher = TypeVar("_Teacher", bound=Teacher)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Of a fit on `n_rows`: each teacher's `settings`, and its raw outputs before the `link`."""

    n_rows: int
    validation_rows: Integers
    link: Link
    settings: Mapping[str, Mapping[str, Any]]
    out_of_fold: Mapping[str, Tensor]

    @classmethod
    def of(cls, problem: Problem, blend: Blend) -> Self | None:
        if not len(problem.validation_rows):
            return None
        return cls(
            n_rows=len(problem.data),
            validation_rows=problem.validation_rows.numpy(),
            link=problem.criterion.link,
            settings={teacher.name: teacher.found for teacher in blend.needed},
            out_of_fold={teacher.name: teacher.out_of_fold for teacher in blend.needed},
        )

    def renumbered(self, positions: Integers) -> Self:
        """For a refit that has the tested fit's rows at these ascending positions."""
        return replace(self, validation_rows=positions[self.validation_rows])

    def settled(self, learner: _Learner) -> _Learner:
        return replace(learner, **self.settings[learner.name])

    def with_out_of_fold(self, teacher: _Teacher, link: Link) -> _Teacher:
        """The refitted teacher with its earlier outputs, on the scale of the refit's `link`."""
        outputs = self.out_of_fold[teacher.name]
        if isinstance(self.link, MeanAndSpread) and isinstance(link, MeanAndSpread):
            origin, scale = self.link.units
            predictions = origin + scale * self.link.mean(outputs).double()
            outputs = torch.cat([link.inverse(link.standardise(predictions)), outputs[1:]])
        return replace(teacher, out_of_fold=outputs)
