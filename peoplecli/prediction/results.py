"""What predicting returns."""

from dataclasses import dataclass

from peoplecli.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One label for each row, and `[rows, classes]` probabilities. `sets` needs a coverage."""

    classes: list[str]
    labels: list[str]
    probabilities: Floats
    sets: list[list[str]] | None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`baseline` and the `contributions` add up to the predicted class's probability."""

    prediction: str
    probabilities: dict[str, float]
    prediction_set: list[str] | None = None
    baseline: float | None = None
    contributions: dict[str, float] | None = None
