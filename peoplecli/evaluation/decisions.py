"""Decision rules: the choices that a model's ranking offers, and setting one of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from peoplecli.arrays import Floats
from peoplecli.config import real_number
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note
from peoplecli.messages import counted, option, percent, quoted
from peoplecli.model.model import Model, Results, Rule
from peoplecli.tasks import Classification
from peoplecli.tasks.metrics import Ranking, share

_FEWEST_POSITIVES = 30
_TOP_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What a threshold does. `lift` is precision over the positive class's share of all rows.

    `flagged` is a share of the rows, whatever their weights. The other figures are weighted.
    """

    threshold: float
    flagged: float
    precision: float | None
    recall: float | None
    lift: float | None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The rule in force, and what it and other thresholds do on the rows that `source` describes.

    Attributes:
        name: The model's name.
        positive: Of two classes, the one that is flagged.
        threshold: The probability from which it is.
        costs: The cost of missing each class that was given one, or None.
        rule: The rule, as a sentence.
        saved: Whether this call stored a rule in the model.
        source: The rows behind `current` and `choices`, or None if there were none.
        current: What the rule does.
        choices: What other thresholds would do.
        warnings: Anything that bears on the rule.
    """

    name: str
    positive: str | None
    threshold: float | None
    costs: dict[str, float] | None
    rule: str
    saved: bool
    source: str | None
    current: Choice | None
    choices: list[Choice]
    warnings: list[str] = field(default_factory=list)


class Cuts:
    """Every threshold that makes a difference on some rows, from the highest down."""

    def __init__(self, target: Classification, results: Results) -> None:
        assert target.positive_index is not None
        at = target.positive_index
        ranking = Ranking(results.targets == at, results.outputs[:, at])
        self._hits, false = ranking.counts(results.row_weights)
        self._flagged = self._hits + false
        self._scores = ranking.thresholds
        self._shares = np.add(*ranking.counts(np.ones(len(results)))) / len(results)
        self._n_positives = int(np.sum(results.targets == at))
        self._labelled = bool((results.targets >= 0).all())
        # Halfway to the next row, so that no row's decision hangs on rounding.
        self._thresholds: Floats = (self._scores.astype(float) + np.append(self._scores[1:], 0)) / 2

    def for_top(self, top: float) -> float:
        return float(self._thresholds[np.abs(self._shares - top).argmin()])

    def for_recall(self, recall: float) -> float:
        if not self._hits[-1]:
            raise DataError(
                f"{option('recall')} needs rows labelled with the positive class. These hold none."
            )
        return float(self._thresholds[np.argmax(self._hits / self._hits[-1] >= recall - 1e-12)])

    def at(self, threshold: float) -> Choice:
        n_cuts = np.count_nonzero(self._scores >= threshold)
        hits, flagged = (a[n_cuts - 1] if n_cuts else 0.0 for a in (self._hits, self._flagged))
        precision = share(hits, flagged) if self._labelled else None
        base_rate = self._hits[-1] / self._flagged[-1]
        return Choice(
            threshold=threshold,
            flagged=float(self._shares[n_cuts - 1]) if n_cuts else 0.0,
            precision=precision,
            recall=share(hits, self._hits[-1]),
            lift=None if precision is None else share(precision, base_rate),
        )

    def doubts(self, rule: Rule, threshold: float) -> Iterator[Note]:
        """Warns where these rows cannot settle what a rule asks for."""
        if rule.recall is not None and self._n_positives < _FEWEST_POSITIVES:
            rows = counted(self._n_positives, "positive row")
            yield Note(f"The rule rests on {rows}, so recall on new rows may be far off.", True)
        flagged = self.at(threshold).flagged
        if rule.top is not None and abs(flagged - rule.top) > 0.2 * rule.top:
            text = f"These rows are too few or too alike to flag nearer than {percent(flagged)}."
            yield Note(text, warning=True)

    def choices(self) -> list[Choice]:
        """The lift table: what flagging each of some round shares of the rows would find."""
        return [self.at(threshold) for threshold in dict.fromkeys(map(self.for_top, _TOP_SHARES))]


def flagging_after_refit(model: Model) -> Choice | None:
    """What a rule of `top` or `recall` does on a refit in time, whose level no test row had."""
    target = model.card.schema.target
    validation = model.results("validation")
    is_ranked = model.rule is not None and (model.rule.top or model.rule.recall)
    if not (
        is_ranked and validation and model.card.holdout.by_time and model.card.holdout.refitted
    ):
        return None
    assert isinstance(target, Classification)
    return Cuts(target, validation).at(target.threshold)


def checked_rule(target: Classification, rule: Rule) -> Rule:
    """The request with plain values and the model's own spelling of each class, or an error."""
    shares = {option("top"): rule.top, option("recall"): rule.recall}
    given = [v for v in (rule.threshold, rule.top, rule.recall, rule.costs) if v is not None]
    if len(given) > 1:
        kinds = ", ".join(map(option, ("threshold", "top", "recall")))
        raise UsageError(f"Give one rule: {kinds} or {option('costs')}.")
    for flag, value in shares.items():
        if value is not None:
            target.require_two_classes(flag)
            if not 0 < real_number(flag, value) <= 1:
                raise UsageError(
                    f"{flag} is a share above 0 and up to 1, such as 0.1, not {value}."
                )
    return Rule(
        positive=target.with_positive(rule.positive).positive,
        threshold=None
        if rule.threshold is None
        else target.with_threshold(rule.threshold).threshold,
        top=None if rule.top is None else real_number(option("top"), rule.top),
        recall=None if rule.recall is None else real_number(option("recall"), rule.recall),
        costs=None if rule.costs is None else target.with_costs(rule.costs).costs,
    )


def apply_rule(model: Model, rule: Rule, results: Results | None) -> Model:
    """The model under a checked rule, which replaces any earlier one."""
    target = model.card.schema.target
    assert isinstance(target, Classification)
    target = msgspec.structs.replace(target, positive=rule.positive, threshold=0.5, costs={})
    if rule.costs is not None:
        target = target.with_costs(rule.costs)
    elif rule.threshold is not None:
        target = target.with_threshold(rule.threshold)
    elif results is None:
        raise DataError(
            f"{quoted(model.name)} has no validation rows to set this rule on, and test rows never "
            "are used for that.",
            hint=f"Give other rows with {option('data', metavar='FILE')}.",
        )
    elif rule.top is not None:
        target = target.with_threshold(Cuts(target, results).for_top(rule.top))
    elif rule.recall is not None:
        target = target.with_threshold(Cuts(target, results).for_recall(rule.recall))
    schema = msgspec.structs.replace(model.card.schema, target=target)
    return replace(model, card=msgspec.structs.replace(model.card, schema=schema), rule=rule)
