"""A target of classes. Its outputs are `[N, classes]` probabilities."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import LossName, TaskName, real_number
from peoplecli.errors import DataError, UsageError
from peoplecli.messages import listed, option, quoted, suggestion, with_hint
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, UNSEEN, Lookup, as_number
from peoplecli.tables.cells import as_text
from peoplecli.tables.table import Fault, Table
from peoplecli.tasks.conformal import Calibration
from peoplecli.tasks.metrics import MetricValues, classification_scorer, log_losses
from peoplecli.tasks.predictions import Predictions

LabelType = Literal["text", "int", "float", "bool"]
# A row that ties with a set's cut-off must get the same set from either engine.
_ROUNDING = 1e-6


class Classification(
    msgspec.Struct, frozen=True, dict=True, tag_field="task", tag="classification"
):
    """The classes, and the rule that turns their probabilities into a decision.

    Of two classes, `positive` is predicted from `threshold` up. Of more, the class with the
    largest cost times probability is. `shares` is the classes' distribution in training.
    """

    name: str
    classes: list[str]
    positive: str | None = None
    threshold: float = 0.5
    costs: dict[str, float] = {}
    shares: list[float] = []
    label_type: LabelType | None = None

    task: ClassVar[TaskName] = "classification"
    losses: ClassVar[tuple[LossName, ...]] = ("cross-entropy", "mse")
    main_metric: ClassVar[str] = "log_loss"
    objective: ClassVar[None] = None
    quantile: ClassVar[None] = None
    statistic: ClassVar[None] = None
    bounds: ClassVar[tuple[None, None]] = (None, None)
    may_be_negative: ClassVar[bool] = False
    # What one unit of an output is, for parity.
    scale: ClassVar[float] = 1.0

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @cached_property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @cached_property
    def class_costs(self) -> Floats:
        return np.array([self.costs.get(label, 1.0) for label in self.classes])

    @cached_property
    def _lookup(self) -> Lookup:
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
        missing: Flags = self._lookup(cells) == MISSING
        return missing

    def encode(self, table: Table, cells: pl.Series, lines: Integers) -> Integers:
        """Each cell's class index. No cell may be missing."""
        codes = self._lookup(cells)
        for row in np.flatnonzero(codes == UNSEEN)[:1].tolist():
            label = as_text(cells)[row].strip()
            cause = f"holds {quoted(label)}, which is not a class of this model."
            cause = with_hint(cause, suggestion(label, self.classes))
            raise table.error(Fault(int(lines[row]), self.name, cause))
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
        counts = np.maximum(counts, counts.sum() / len(targets) / 2)  # No class is impossible.
        return self.with_prior((counts / counts.sum()).tolist())

    @property
    def prior(self) -> list[float]:
        """The best answer that looks at no row, on which baselines rest."""
        return self.shares

    def with_prior(self, prior: list[float]) -> Self:
        return replace(self, shares=prior)

    # The decision rule.

    def find_class(self, label: object) -> str:
        text = str(label)
        index = self._lookup.code(text) - FIRST_LEVEL
        if text not in self.classes and index < 0:
            cause = f"{quoted(text)} is not a class of {quoted(self.name)}."
            raise DataError(cause, hint=suggestion(text, self.classes))
        return text if text in self.classes else self.classes[index]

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
        if not 0 <= (threshold := real_number(name := option("threshold"), threshold)) <= 1:
            raise UsageError(f"{name} is a probability from 0 to 1, not {threshold}.")
        self.require_two_classes(name)
        return replace(self, threshold=threshold)

    def with_costs(self, given: Mapping[Any, float]) -> Self:
        name = option("costs")
        costs = {self.find_class(k): real_number(name, v) for k, v in given.items()}
        if len(costs) < len(given) or not all(1e-9 <= cost <= 1e9 for cost in costs.values()):
            raise UsageError(f"{name} names each class once, with a number above 0 and up to 1e9.")
        costed = replace(self, costs=costs)
        if (at := self.positive_index) is None:
            return costed
        return replace(
            costed, threshold=float(costed.class_costs[1 - at] / sum(costed.class_costs))
        )

    def describe_rule(self) -> str:
        costs = ", ".join(f"{quoted(label)} costs {cost:g}" for label, cost in self.costs.items())
        weighed = f" Missing {costs}, and any other mistake 1." if costs else ""
        if self.positive is None:
            largest = "cost times probability" if costs else "probability"
            return f"The class with the largest {largest} is predicted.{weighed}"
        positive = f"The positive class is {quoted(self.positive)}"
        return f"{positive}, predicted from p = {self.threshold:.4g} up.{weighed}"

    def decide(self, outputs: Floats) -> Integers:
        """The index of each row's predicted class."""
        if (at := self.positive_index) is None:
            return _first_largest(self._costed(outputs).T)
        chosen = outputs[:, at] >= self.threshold
        return (chosen if at else ~chosen).view(np.uint8)

    def margins(self, outputs: Floats) -> Floats:
        """How far each row's probabilities could move before its decision changed."""
        if (at := self.positive_index) is not None:
            return np.asarray(np.abs(outputs[:, at] - self.threshold))
        ranked = np.sort(self._costed(outputs), axis=1)
        margins: Floats = (ranked[:, -1] - ranked[:, -2]) / (2 * self.class_costs.max())
        return margins

    def count_changed_decisions(self, outputs: Floats, labels: Array, tolerance: float) -> int:
        """How many `labels` differ from the decisions, in rows whose margin exceeds `tolerance`."""
        differs = labels != self._labels[self.decide(outputs)]
        return int((differs & (self.margins(outputs) > tolerance)).sum())

    def _costed(self, outputs: Floats) -> Floats:
        return outputs * self.class_costs.astype(np.float32) if self.costs else outputs

    # Prediction sets.

    def calibrate(self, targets: Array, outputs: Floats, weights: Floats | None) -> Calibration:
        scores = 1 - outputs[np.arange(len(targets)), targets].astype(np.float64)
        by_class = [
            Calibration.fit(scores[own], None if weights is None else weights[own])
            for own in (targets == at for at in range(len(self.classes)))
        ]
        return replace(Calibration.fit(scores, weights), by_class=by_class)

    def cutoffs(self, calibration: Calibration, coverage: float) -> Floats:
        """The least probability that puts each class into a set. Too rare a class is in all."""
        each = calibration.by_class or [calibration] * len(self.classes)
        quantiles = np.array([own.quantile(coverage) for own in each])
        return np.asarray((1 - quantiles) * (1 - _ROUNDING) - 1e-9, np.float32)

    # From outputs to answers.

    def predictions(self, outputs: Floats, cutoffs: Floats | None) -> Predictions:
        chosen, sets = self.decide(outputs), None
        if cutoffs is not None:
            sets = [self._labels[inside].tolist() for inside in outputs >= cutoffs]
        return Predictions(
            values=self._values.take(chosen),
            labels=self._labels.take(chosen).tolist(),
            classes=list(self.classes),
            probabilities=outputs,
            sets=sets,
        )

    def columns(self, outputs: Floats, cutoffs: Floats | None) -> dict[str, pl.Series]:
        """What `score` writes."""
        columns = {
            "prediction": self._levels.gather(pl.Series(self.decide(outputs).astype(np.uint32))),
            **{f"p_{c}": pl.Series(p) for c, p in zip(self.classes, outputs.T, strict=True)},
        }
        if cutoffs is None:
            return columns
        if piped := [label for label in self.classes if "|" in label]:
            raise UsageError(
                f'{option("coverage")} joins classes with "|", which the class {listed(piped)} '
                "holds.",
                hint="Rename the class and retrain.",
            )
        inside = pl.DataFrame({str(at): p >= cutoffs[at] for at, p in enumerate(outputs.T)})
        members = [pl.when(pl.nth(at)).then(pl.lit(c)) for at, c in enumerate(self.classes)]
        joined = inside.select(pl.concat_str(members, separator="|", ignore_nulls=True))
        return columns | {"prediction_set": joined.to_series().replace("", None)}

    def summarise(self, outputs: Floats) -> Floats:
        """One number a row, whose distribution is watched for drift. No rule changes it."""
        return (outputs[:, 1] if len(self.classes) == 2 else outputs.argmax(1)).astype(np.float64)

    def explained_outputs(self, outputs: Floats) -> Integers:
        """The output that each row's reasons speak for: the positive class, or the predicted."""
        at = self.positive_index
        return self.decide(outputs) if at is None else np.full(len(outputs), at)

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
    def _levels(self) -> pl.Series:
        return pl.Series(self.classes, dtype=pl.Enum(self.classes))

    @cached_property
    def _values(self) -> Array:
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

    def scorer(self, targets: Array, outputs: Floats) -> Callable[[Floats], MetricValues]:
        """A function from the rows' weights to the metrics, quick enough to bootstrap."""
        costs = self.class_costs if self.costs else None
        return classification_scorer(
            targets, outputs, self.decide(outputs), self.positive_index, costs
        )

    def row_metrics(self, targets: Array, outputs: Floats) -> dict[str, Floats]:
        """The metrics on which models are compared, for each row by itself."""
        correct = (self.decide(outputs) == targets).astype(np.float64)
        return {"accuracy": correct, "log_loss": log_losses(targets, outputs)}


def label_type_of(classes: list[str]) -> LabelType:
    """What a reader of the file would take these labels for. `007` stays text."""
    if {label.lower() for label in classes} <= {"true", "false"}:
        return "bool"
    numbers = [as_number(label) for label in classes]
    if None in numbers or any(c[0] == "0" and c[1:2].isdigit() for c in classes):
        return "text"
    return "int" if all(c.lstrip("+-").isdecimal() for c in classes) else "float"


def _first_largest(columns: Floats) -> Integers:
    """`argmax` across a few long columns, where it is several times faster than NumPy's."""
    if columns.shape[1] < 1_000:
        return np.asarray(columns.argmax(axis=0))
    largest = columns.max(axis=0)
    index = np.zeros(len(largest), dtype=np.uint16)
    before = np.ones(len(largest), dtype=bool)
    for column in columns[:-1]:
        before &= column < largest
        index += before
    return index
