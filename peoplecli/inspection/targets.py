"""Advice on the target: the loss that suits it, and classes that go unlearnt or unpredicted."""

from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.messages import listed, option, percent, quoted
from peoplecli.model.model import Results
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import as_number
from peoplecli.tasks import Classification

# Past this, the whole numbers beside a pile of zeros are amounts of money and the like.
_TYPICAL_COUNT = 20


def loss_notes(dataset: Dataset, config: Config) -> Iterator[Note]:
    """Names the flags for a target that is a count or mostly zeros, unless the user has chosen."""
    chosen = (config.loss, config.quantile, config.exposure)
    if any(each is not None for each in chosen) or (values := quantities(dataset, config)) is None:
        return
    if values.min() < 0:
        return
    name, zeros = quoted(dataset.target.name), float(np.mean(values == 0))
    exposure = (
        "If rows were observed for different lengths of time, "
        f"name that column with {option('exposure', metavar='COLUMN')}."
    )
    if is_count(values):
        learnt = ", and is learnt as classes" if dataset.target.classes else ""
        poisson = option("loss", choice="poisson")
        hint = f"To predict the expected count, give {poisson}. {exposure}"
        yield Note(f"{name} looks like a count{learnt}.", hint=hint)
    elif zeros >= 0.5 and len(np.unique(values)) > 10:
        tweedie = option("loss", choice="tweedie")
        hint = f"For an amount such as a cost of claims, give {tweedie}. {exposure}"
        yield Note(f"{name} is 0 in {percent(zeros)} of the rows.", hint=hint)


def quantities(dataset: Dataset, config: Config) -> Floats | None:
    """The targets as numbers, also where they train as classes only for having few values."""
    target = dataset.target
    if not target.classes:
        return dataset.targets
    declared = target.name.casefold() in map(str.casefold, config.categorical)
    numbers = [as_number(label) for label in target.classes]
    if declared or config.task == "classification" or None in numbers:
        return None
    return np.array(numbers, dtype=np.float64).take(dataset.targets)


def is_count(values: Floats) -> bool:
    """Whole numbers from 0 or 1 that thin out upwards, as ratings and codes of classes do not."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3 or distinct[0] not in (0, 1) or (distinct % 1).any():
        return False
    if counts[0] >= len(values) / 2 and np.median(values[values > 0]) > _TYPICAL_COUNT:
        return False
    peak = int(counts.argmax())
    # Past its peak, no value is much commoner than a smaller one.
    tail = counts[peak:]
    thins_out = (tail[1:] <= 3 * np.minimum.accumulate(tail)[:-1] + 0.01 * len(values)).all()
    leans_low = values.mean() < (distinct[0] + distinct[-1]) / 2 and counts[-1] <= counts[peak] / 10
    # A few values from 1 up are more often grades.
    return bool(thins_out and leans_low and (distinct[0] == 0 or len(distinct) > 10))


def absence_notes(schema: Schema, training: Examples, test: Examples) -> Iterator[Note]:
    """Warns of what a split has left with nothing to count."""
    if classes := schema.target.classes:
        counts = np.bincount(training.targets, training.weights, len(classes))
        if absent := [label for label, count in zip(classes, counts, strict=True) if not count]:
            text = (
                f"No training row has the class {listed(absent)}, so the model cannot predict it."
            )
            yield Note(text, warning=True)
    if test.weights is not None and len(test) and not test.weights.any():
        yield Note(
            "Every test row has a weight of 0, so the test figures count rows equally.", True
        )


def class_notes(
    target: Classification, results: Results | None, name: str, chosen: bool
) -> Iterator[Note]:
    """Says where the default rule, or a positive class that was not `chosen`, may not suit."""
    at = target.positive_index
    if at is not None and target.shares[at] > 0.6 and not chosen:
        yield Note(
            f"The positive class {quoted(target.classes[at])} is the common one "
            f"({percent(target.shares[at])}), so precision and recall describe it.",
            hint=f"For the rarer one, give {option('positive', target.classes[1 - at])}.",
        )
    if results is None:
        return
    true, predicted = (
        np.bincount(labels, minlength=len(target.classes))
        for labels in (results.targets, target.decide(results.outputs))
    )
    if ignored := np.flatnonzero((true >= 3) & (predicted <= true / 4)).tolist():
        how = "rarely" if predicted[ignored].any() else "never"
        yield Note(
            f"The model {how} predicts {listed(target.classes[each] for each in ignored)}.",
            warning=True,
            hint=f"To choose a rule that finds such rows, run: people decide {name}",
        )
