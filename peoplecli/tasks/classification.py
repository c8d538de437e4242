"""A target of classes. Its outputs are `[N, classes]` probabilities."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import TaskName, real_number
from peoplecli.errors import DataError, UsageError
from peoplecli.messages import listed, option, quoted, suggestion, with_hint
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, UNSEEN, Lookup, as_number
from peoplecli.tables.cells import as_text
from peoplecli.tables.faults import Fault
from peoplecli.tables.table import Table
from peoplecli.tasks.conformal import Calibration
from peoplecli.tasks.metrics import Scorer, classification_scorer, log_losses
from peoplecli.tasks.predictions import Predictions

LabelType = Literal["text", "int", "float", "bool"]
# A positive class with more than this share of the rows is seldom the one that a user looks for.
COMMON_CLASS_SHARE = 0.6
# Cut-offs are lowered by these, so that a row that ties with one gets one set from either engine.
_CUTOFF_RELATIVE_SLACK = 1e-6
_CUTOFF_ABSOLUTE_SLACK = 1e-9
# Below this many rows, NumPy's own argmax is the faster.
_FEWEST_ROWS_FOR_FAST_ARGMAX = 1_000


class Classification(
    msgspec.Struct, frozen=True, dict=True, tag_field="task", tag="classification"
):
    """The classes, and the rule that turns their probabilities into a decision.

    With two classes, `positive` is predicted if its probability is at least `threshold`. With more,
    the class with the largest cost times probability is predicted. `costs` holds the cost of
    missing a class, and `shares` the classes' distribution in training.
    """

    name: str
    classes: list[str]
    positive: str | None = None
    threshold: float = 0.5
    costs: dict[str, float] = {}
    shares: list[float] = []
    label_type: LabelType | None = None

    task: ClassVar[TaskName] = "classification"
    main_metric: ClassVar[str] = "log_loss"
    # The key of `row_metrics` that holds each row's loss.
    loss_metric: ClassVar[str] = "log_loss"
    objective: ClassVar[None] = None
    quantile: ClassVar[None] = None
    statistic: ClassVar[None] = None
    bounds: ClassVar[tuple[None, None]] = (None, None)
    may_be_negative: ClassVar[bool] = False
    # The size of a typical output, to which the tolerance of a parity check is relative.
    scale: ClassVar[float] = 1.0

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @cached_property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def has_common_positive(self) -> bool:
        if self.positive_index is None or not self.shares:
            return False
        return self.shares[self.positive_index] > COMMON_CLASS_SHARE

    @cached_property
    def class_costs(self) -> Floats:
        return np.array([self.costs.get(label, 1.0) for label in self.classes])

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup({label: code for code, label in enumerate(self.classes, FIRST_LEVEL)})

    def describe(self) -> str:
        positive = f"; the positive class is {quoted(self.positive)}" if self.positive else ""
        return listed(self.classes) + positive

    def describe_outcome(self) -> str:
        """What the mean of `outcomes` is called in a message."""
        return f"the share of {quoted(str(self.positive))}"

    def require_classes(self, what: str) -> Self:
        """This target, for a feature (`what`) that a regression refuses."""
        return self

    def as_regression(self) -> NoReturn:
        raise TypeError(f"{quoted(self.name)} is not a numeric target.")

    # The loss. A classifier's is a setting of its training, and is not stored here.

    def training_loss(self, requested: str | None) -> str:
        """The name of the loss to train under."""
        return requested or "cross-entropy"

    def with_objective(self, loss: str | None, quantile: float | None) -> Self:
        return self

    def with_suited_loss(self, targets: Floats, weights: Floats | None) -> Self:
        return self

    # From cells to targets.

    def is_missing(self, cells: pl.Series) -> Flags:
        missing: Flags = self.lookup(cells) == MISSING
        return missing

    def encode(self, table: Table, cells: pl.Series, lines: Integers) -> Integers:
        """Each cell's class index. No cell may be missing."""
        codes = self.lookup(cells)
        unseen_rows = np.flatnonzero(codes == UNSEEN)
        if len(unseen_rows):
            row = int(unseen_rows[0])
            label = as_text(cells)[row].strip()
            cause = f"holds {quoted(label)}, which is not a class of this model."
            cause = with_hint(cause, suggestion(label, self.classes))
            raise table.error(Fault.at(int(lines[row]), self.name, cause))
        return codes - FIRST_LEVEL

    def strata(self, targets: Array) -> Integers:
        return targets

    def outcomes(self, targets: Array) -> Array:
        """Whether each row is of the positive class."""
        return np.asarray(targets == self.positive_index)

    def fit(self, targets: Array, weights: Floats | None, exposures: Floats | None = None) -> Self:
        counts = np.bincount(targets, weights, len(self.classes))
        if np.count_nonzero(counts) < 2:
            raise DataError(
                f"The target {quoted(self.name)} has only one class in the rows to train on, "
                f"{quoted(self.classes[counts.argmax()])}. A classifier needs at least two."
            )
        # A class with no rows gets the weight of half a row, so that its log loss is finite.
        counts = np.maximum(counts, counts.sum() / len(targets) / 2)
        return self.with_prior((counts / counts.sum()).tolist())

    @property
    def prior(self) -> list[float]:
        """The baseline's prediction: each class's share of the training rows."""
        return self.shares

    def with_prior(self, prior: list[float]) -> Self:
        return replace(self, shares=prior)

    # The decision rule.

    def find_class(self, label: object) -> str:
        """The model's own spelling of a class."""
        text = str(label)
        if text in self.classes:
            return text
        index = self.lookup.code(text) - FIRST_LEVEL
        if index < 0:
            cause = f"{quoted(text)} is not a class of {quoted(self.name)}."
            raise DataError(cause, hint=suggestion(text, self.classes))
        return self.classes[index]

    def require_two_classes(self, what: str) -> None:
        if len(self.classes) != 2:
            raise UsageError(
                f"{what} needs two classes, and {quoted(self.name)} has {len(self.classes)}."
            )

    def with_positive(self, label: object | None) -> Self:
        if label is None:
            return self
        self.require_two_classes(option("positive"))
        return replace(self, positive=self.find_class(label))

    def with_threshold(self, threshold: float | None) -> Self:
        if threshold is None:
            return self
        flag = option("threshold")
        threshold = real_number(flag, threshold)
        if not 0 <= threshold <= 1:
            raise UsageError(f"{flag} is a probability from 0 to 1, not {threshold}.")
        self.require_two_classes(flag)
        return replace(self, threshold=threshold)

    def with_costs(self, given: Mapping[Any, float]) -> Self:
        """The target under these costs of missing each class.

        With two classes, the threshold becomes cost(negative) / (cost(negative) + cost(positive)).
        """
        flag = option("costs")
        costs = {self.find_class(label): real_number(flag, cost) for label, cost in given.items()}
        if len(costs) < len(given) or not all(1e-9 <= cost <= 1e9 for cost in costs.values()):
            raise UsageError(f"{flag} names each class once, with a number above 0 and up to 1e9.")
        target = replace(self, costs=costs)
        if self.positive_index is None:
            return target
        negative_cost = target.class_costs[1 - self.positive_index]
        return replace(target, threshold=float(negative_cost / sum(target.class_costs)))

    def describe_rule(self) -> str:
        costs = ", ".join(f"{quoted(label)} costs {cost:g}" for label, cost in self.costs.items())
        costs_sentence = f" Missing {costs}, and any other mistake 1." if costs else ""
        if self.positive is None:
            largest = "cost times probability" if costs else "probability"
            return f"The class with the largest {largest} is predicted.{costs_sentence}"
        positive = f"The positive class is {quoted(self.positive)}"
        return f"{positive}, predicted from p = {self.threshold:.4g} up.{costs_sentence}"

    def decide(self, outputs: Floats) -> Integers:
        """The index of each row's predicted class."""
        if self.positive_index is None:
            return _argmax_by_column(self._times_costs(outputs).T)
        is_positive = outputs[:, self.positive_index] >= self.threshold
        is_class_1 = is_positive if self.positive_index == 1 else ~is_positive
        return is_class_1.view(np.uint8)

    def margins(self, outputs: Floats) -> Floats:
        """How far each row's probabilities could move before its decision changed."""
        if self.positive_index is not None:
            return np.asarray(np.abs(outputs[:, self.positive_index] - self.threshold))
        ranked = np.sort(self._times_costs(outputs), axis=1)
        margins: Floats = (ranked[:, -1] - ranked[:, -2]) / (2 * self.class_costs.max())
        return margins

    def count_changed_decisions(self, outputs: Floats, labels: Array, tolerance: float) -> int:
        """How many `labels` differ from the decisions, in rows whose margin exceeds `tolerance`."""
        differs = labels != self._labels[self.decide(outputs)]
        return int((differs & (self.margins(outputs) > tolerance)).sum())

    def _times_costs(self, outputs: Floats) -> Floats:
        return outputs * self.class_costs.astype(np.float32) if self.costs else outputs

    # Prediction sets.

    def calibrate(self, targets: Array, outputs: Floats, weights: Floats | None) -> Calibration:
        """The conformal scores, 1 - p(true class), of all rows and of each class's rows."""
        scores = 1 - outputs[np.arange(len(targets)), targets].astype(np.float64)
        by_class = []
        for index in range(len(self.classes)):
            in_class = targets == index
            class_weights = None if weights is None else weights[in_class]
            by_class.append(Calibration.fit(scores[in_class], class_weights))
        return replace(Calibration.fit(scores, weights), by_class=by_class)

    def cutoffs(self, calibration: Calibration, coverage: float) -> Floats:
        """The least probability that puts each class into a prediction set.

        A class with too few held-out rows for this coverage is in every set.
        """
        by_class = calibration.by_class or [calibration] * len(self.classes)
        quantiles = np.array([scores.quantile(coverage) for scores in by_class])
        cutoffs = (1 - quantiles) * (1 - _CUTOFF_RELATIVE_SLACK) - _CUTOFF_ABSOLUTE_SLACK
        return np.asarray(cutoffs, np.float32)

    # From outputs to answers.

    def predictions(self, outputs: Floats, cutoffs: Floats | None) -> Predictions:
        predicted = self.decide(outputs)
        sets = None
        if cutoffs is not None:
            sets = [self._labels[in_set].tolist() for in_set in outputs >= cutoffs]
        return Predictions(
            values=self._typed_labels.take(predicted),
            labels=self._labels.take(predicted).tolist(),
            classes=list(self.classes),
            probabilities=outputs,
            sets=sets,
        )

    def columns(self, outputs: Floats, cutoffs: Floats | None) -> dict[str, pl.Series]:
        """The columns that `score` writes."""
        predicted = pl.Series(self.decide(outputs).astype(np.uint32))
        columns = {"prediction": self._enum_labels.gather(predicted)}
        for label, probabilities in zip(self.classes, outputs.T, strict=True):
            columns[f"p_{label}"] = pl.Series(probabilities)
        if cutoffs is not None:
            columns["prediction_set"] = self._joined_sets(outputs, cutoffs)
        return columns

    def _joined_sets(self, outputs: Floats, cutoffs: Floats) -> pl.Series:
        """Each row's prediction set as text, such as "a|b". An empty set is null."""
        with_separator = [label for label in self.classes if "|" in label]
        if with_separator:
            raise UsageError(
                f'{option("coverage")} joins classes with "|", which the class '
                f"{listed(with_separator)} holds.",
                hint="Rename the class and retrain.",
            )
        in_set = pl.from_numpy(outputs >= cutoffs, orient="row")
        members = [
            pl.when(pl.nth(index)).then(pl.lit(label)) for index, label in enumerate(self.classes)
        ]
        joined = in_set.select(pl.concat_str(members, separator="|", ignore_nulls=True))
        return joined.to_series().replace("", None)

    def summarise(self, outputs: Floats) -> Floats:
        """One number a row, whose distribution is watched for drift. No rule changes it."""
        summary = outputs[:, 1] if len(self.classes) == 2 else outputs.argmax(1)
        return summary.astype(np.float64)

    def explained_outputs(self, outputs: Floats) -> Integers:
        """The class that each row's reasons explain: the positive one, or else the predicted."""
        if self.positive_index is None:
            return self.decide(outputs)
        return np.full(len(outputs), self.positive_index)

    def reason_strengths(self, effects: Floats) -> Floats:
        """What reasons are ranked by: the signed effect towards the explained class."""
        return effects

    def link(self, output: Floats) -> Floats:
        """The scale on which columns' effects come closest to adding up: log odds."""
        bounded = output.astype(np.float64).clip(1e-12, 1 - 1e-7)
        return np.asarray(np.log(bounded / (1 - bounded)))

    @cached_property
    def _labels(self) -> Array:
        return np.array(self.classes, dtype=object)

    @cached_property
    def _enum_labels(self) -> pl.Series:
        return pl.Series(self.classes, dtype=pl.Enum(self.classes))

    @cached_property
    def _typed_labels(self) -> Array:
        match self.label_type or label_type_of(self.classes):
            case "bool":
                return np.array([label.lower() == "true" for label in self.classes])
            case "int":
                return np.array([int(label) for label in self.classes])
            case "float":
                return np.array([float(as_number(label) or 0) for label in self.classes])
            case "text":
                return self._labels

    # Metrics.

    def scorer(self, targets: Array, outputs: Floats) -> Scorer:
        """A function from the rows' weights to the metrics, quick enough to bootstrap."""
        costs = self.class_costs if self.costs else None
        return classification_scorer(
            targets, outputs, self.decide(outputs), self.positive_index, costs
        )

    def row_metrics(self, targets: Array, outputs: Floats) -> dict[str, Floats]:
        """Each row's value of the metrics on which models are compared."""
        correct = (self.decide(outputs) == targets).astype(np.float64)
        return {"accuracy": correct, "log_loss": log_losses(targets, outputs)}


def label_type_of(classes: list[str]) -> LabelType:
    """The type that a reader of the file would give these labels. `007` stays text."""
    if {label.lower() for label in classes} <= {"true", "false"}:
        return "bool"
    if any(as_number(label) is None for label in classes):
        return "text"
    if any(label[0] == "0" and label[1:2].isdigit() for label in classes):
        return "text"
    return "int" if all(label.lstrip("+-").isdecimal() for label in classes) else "float"


def _argmax_by_column(scores: Floats) -> Integers:
    """`scores.argmax(axis=0)` of `[classes, N]`, several times faster than NumPy's for large N."""
    if scores.shape[1] < _FEWEST_ROWS_FOR_FAST_ARGMAX:
        return np.asarray(scores.argmax(axis=0))
    largest = scores.max(axis=0)
    index = np.zeros(len(largest), dtype=np.uint16)
    is_before_largest = np.ones(len(largest), dtype=bool)
    for class_scores in scores[:-1]:
        is_before_largest &= class_scores < largest
        index += is_before_largest
    return index
