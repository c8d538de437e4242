"""Decision rules: the choices that a model's ranking offers, and setting one of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from peoplecli.arrays import Floats
from peoplecli.config import real_number
from peoplecli.display.blocks import displayed
from peoplecli.display.judging import decision_view
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note
from peoplecli.messages import counted, option, percent, quoted
from peoplecli.model.model import Model, Results, Rule
from peoplecli.tasks import Classification
from peoplecli.tasks.metrics import Ranking, share

# A rule of `recall` that was set on fewer positive rows gets a warning.
_FEWEST_POSITIVES = 30
# So does a rule of `top` that misses the share it asks for by more than this part of it.
_TOP_TOLERANCE = 0.2
_LIFT_TABLE_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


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


@displayed(decision_view, "name", "positive", "threshold", "saved")
@dataclass(frozen=True, kw_only=True)
class Decision:
    """The rule in force, and what it and other thresholds do on the rows that `source` describes.

    Attributes:
        name: The model's name.
        positive: With two classes, the one that is flagged.
        threshold: The least probability at which it is flagged.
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


class ThresholdCurve:
    """True positives and flagged rows at each distinct score, from the highest threshold down."""

    def __init__(self, target: Classification, results: Results) -> None:
        assert target.positive_index is not None
        is_positive = results.targets == target.positive_index
        ranking = Ranking(is_positive, results.outputs[:, target.positive_index])
        self._scores = ranking.thresholds
        self._true_positives, false_positives = ranking.counts(results.row_weights)
        self._flagged_weights = self._true_positives + false_positives
        positive_rows, negative_rows = ranking.counts(np.ones(len(results)))
        self._flagged_shares = (positive_rows + negative_rows) / len(results)
        self._n_positives = int(is_positive.sum())
        self._is_labelled = bool((results.targets >= 0).all())
        # Halfway to the next score, so that no row's decision depends on rounding.
        next_scores = np.append(self._scores[1:], 0)
        self._thresholds: Floats = (self._scores.astype(float) + next_scores) / 2

    def for_top(self, top: float) -> float:
        """The threshold that comes nearest to flagging this share of the rows."""
        return float(self._thresholds[np.abs(self._flagged_shares - top).argmin()])

    def for_recall(self, recall: float) -> float:
        """The highest threshold that reaches this recall."""
        positives = self._true_positives[-1]
        if not positives:
            raise DataError(
                f"{option('recall')} needs rows labelled with the positive class. These hold none."
            )
        is_reached = self._true_positives / positives >= recall - 1e-12
        return float(self._thresholds[is_reached.argmax()])

    def at(self, threshold: float) -> Choice:
        """What a threshold does on these rows."""
        true_positives = flagged_weight = flagged_share = 0.0
        n_scores_flagged = np.count_nonzero(self._scores >= threshold)
        if n_scores_flagged:
            last = n_scores_flagged - 1
            true_positives = self._true_positives[last]
            flagged_weight = self._flagged_weights[last]
            flagged_share = float(self._flagged_shares[last])
        positives = self._true_positives[-1]
        base_rate = positives / self._flagged_weights[-1]
        precision = share(true_positives, flagged_weight) if self._is_labelled else None
        return Choice(
            threshold=threshold,
            flagged=flagged_share,
            precision=precision,
            recall=share(true_positives, positives),
            lift=None if precision is None else share(precision, base_rate),
        )

    def doubts(self, rule: Rule, threshold: float) -> Iterator[Note]:
        """Warnings that these rows are too few to set the rule reliably."""
        if rule.recall is not None and self._n_positives < _FEWEST_POSITIVES:
            rows = counted(self._n_positives, "positive row")
            text = f"The rule rests on {rows}, so recall on new rows may be far off."
            yield Note(text, warning=True)
        flagged = self.at(threshold).flagged
        if rule.top is not None and abs(flagged - rule.top) > _TOP_TOLERANCE * rule.top:
            text = f"These rows are too few or too alike to flag nearer than {percent(flagged)}."
            yield Note(text, warning=True)

    def choices(self) -> list[Choice]:
        """The lift table: what flagging each of some round shares of the rows would find."""
        thresholds = dict.fromkeys(self.for_top(top) for top in _LIFT_TABLE_SHARES)
        return [self.at(threshold) for threshold in thresholds]


def choice_after_refit(model: Model) -> Choice | None:
    """What a rule of `top` or `recall` does on the validation rows of a model refitted in time.

    The refit moves the level of the scores, so its threshold does not suit the test results, which
    come from the earlier fit. For any other model or rule this is None.
    """
    holdout = model.card.holdout
    validation = model.results("validation")
    is_rank_rule = model.rule is not None and (model.rule.top or model.rule.recall)
    if not (is_rank_rule and validation and holdout.by_time and holdout.refitted):
        return None
    target = model.card.schema.target.require_classes("A decision rule")
    return ThresholdCurve(target, validation).at(target.threshold)


def checked_rule(target: Classification, rule: Rule) -> Rule:
    """The request with plain values and the model's own spelling of each class, or an error."""
    settings = (rule.threshold, rule.top, rule.recall, rule.costs)
    if sum(setting is not None for setting in settings) > 1:
        flags = ", ".join(option(name) for name in ("threshold", "top", "recall"))
        raise UsageError(f"Give one rule: {flags} or {option('costs')}.")
    top = _checked_share(target, option("top"), rule.top)
    recall = _checked_share(target, option("recall"), rule.recall)
    positive = target.with_positive(rule.positive).positive
    threshold = None if rule.threshold is None else target.with_threshold(rule.threshold).threshold
    costs = None if rule.costs is None else target.with_costs(rule.costs).costs
    return Rule(positive=positive, threshold=threshold, top=top, recall=recall, costs=costs)


def _checked_share(target: Classification, flag: str, value: float | None) -> float | None:
    if value is None:
        return None
    target.require_two_classes(flag)
    number = real_number(flag, value)
    if not 0 < number <= 1:
        raise UsageError(f"{flag} is a share above 0 and up to 1, such as 0.1, not {value}.")
    return number


def apply_rule(model: Model, rule: Rule, results: Results | None) -> Model:
    """The model under a checked rule, which replaces any earlier one."""
    target = model.card.schema.target.require_classes("A decision rule")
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
        target = target.with_threshold(ThresholdCurve(target, results).for_top(rule.top))
    elif rule.recall is not None:
        target = target.with_threshold(ThresholdCurve(target, results).for_recall(rule.recall))
    schema = msgspec.structs.replace(model.card.schema, target=target)
    return replace(model, card=msgspec.structs.replace(model.card, schema=schema), rule=rule)
