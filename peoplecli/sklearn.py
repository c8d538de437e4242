"""scikit-learn estimators over the same fit and the same `Predictor`. They write no file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from peoplecli.api.models import export_onnx
from peoplecli.arrays import Array, Floats
from peoplecli.config import Config, LossName, NetworkName
from peoplecli.errors import DataError
from peoplecli.events import Reporter, silent
from peoplecli.exporting.results import Export
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.schema.dataset import Dataset, read_features
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.predictions import Predictions

__all__ = ["Classifier", "Regressor"]


class _InputError(DataError, ValueError):
    """scikit-learn's callers expect a ValueError of bad data."""


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Takes an array of numbers, or a pandas or polars frame with columns of any kind.

    Args:
        network: "ensemble", "mlp", "linear" or "transformer".
        loss: "cross-entropy" or "mse". By default, the task's own.
        epochs: The most passes over the rows.
        lr: The learning rate.
        batch_size: The rows in a step.
        categorical: Columns whose values are categories. An array's are named x0, x1, and so on.
        text: Columns to learn from by their words.
        ignore: Columns to leave out.
        time_limit: Seconds in which to finish a fit.
        threads: The most cores to use. By default, all.
        random_state: One seed gives one model.

    Attributes:
        model_: The fitted `peoplecli.Model`, in memory.
    """

    def __init__(
        self,
        *,
        network: NetworkName = "ensemble",
        loss: LossName | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        ignore: Sequence[str] = (),
        time_limit: float | None = None,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.network = network
        self.loss = loss
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.categorical = categorical
        self.text = text
        self.ignore = ignore
        self.time_limit = time_limit
        self.threads = threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on every row. Validation rows are cut from them, and none is held out."""
        from peoplecli.training.fit import fit

        frame, reporter = self._frame(X, reset=True), Reporter(None)
        if y is None:
            raise _InputError("The estimator requires y to be passed, but the target y is None.")
        name = str(getattr(y, "name", None) or "y")
        target, targets = self._target(name, column_or_1d(y, warn=True))
        weights = None if sample_weight is None else _checked_weights(sample_weight)
        check_consistent_length(frame, targets, weights)
        if len(targets) < 2:
            raise _InputError(f"A fit needs two rows or more, and there is {len(targets)} sample.")
        settings = self.get_params()
        if not isinstance(seed := settings.pop("random_state"), int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        config = Config(target=name, seed=int(seed), **settings)
        if not hasattr(X, "columns"):  # An array's numbers are never identifiers.
            named = {*config.categorical, *config.text, *config.ignore}
            numeric = [c.name for c in frame if c.dtype.is_numeric() and c.name not in named]
            config = replace(config, numeric=tuple(numeric))
        try:
            with open_table(frame, ReadOptions(), ()) as table:
                dataset = Dataset(read_features(table, config), target, targets, weights)
            self.model_ = fit(dataset, config, progress=reporter)
        except DataError as error:
            raise _InputError(error.message) from error
        self.predictor_ = Predictor(self.model_)
        return self

    def export_onnx(self, path: StrPath) -> Export:
        """Write the fitted model as one .onnx file, if that agrees with PyTorch within 1e-4."""
        check_is_fitted(self)
        return export_onnx(self.model_, path)

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        raise NotImplementedError

    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        try:
            return self.predictor_.predict(self._frame(X, reset=False), progress=silent)
        except DataError as error:
            raise _InputError(error.message) from error

    def _frame(self, X: Any, *, reset: bool) -> Any:
        """A frame under the names that the fit used. As in scikit-learn, columns go by position."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        default = [f"x{at}" for at in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", default))
        if isinstance(X, pl.DataFrame):
            return X.rename(dict(zip(X.columns, names, strict=True)))
        if hasattr(X, "columns"):
            return X.set_axis(names, axis=1)
        return pl.DataFrame(
            {name: _series(column) for name, column in zip(names, X.T, strict=True)}
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    __doc__ = f"A classifier whose labels keep their type. {_Estimator.__doc__}"

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class."""
        chosen = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[chosen]
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """`[rows, classes]` probabilities, in the order of `classes_`."""
        found = self._predictions(X).probabilities.astype(np.float64)
        shares: Floats = found / found.sum(axis=1, keepdims=True)
        return shares

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        check_classification_targets(check_array(y, dtype=None, ensure_2d=False, input_name="y"))
        self.classes_, indices = np.unique(y, return_inverse=True)
        classes = [str(label) for label in self.classes_]
        return Classification(name, classes, classes[-1] if len(classes) == 2 else None), indices


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = f"A regressor that predicts the mean. {_Estimator.__doc__}"

    def predict(self, X: Any) -> Array:
        """Each row's predicted value."""
        return self._predictions(X).values

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        return Regression(name), check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")


def _checked_weights(given: Any) -> Floats:
    weights: Floats = check_array(
        given, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise _InputError("sample_weight needs a weight from zero up for each row, not all zero.")
    return weights


def _series(column: Array) -> pl.Series:
    """An array of objects may hold numbers in one column and words in the next."""
    if column.dtype.kind in "biuf":
        return pl.Series(column.astype(np.float64) if column.dtype.kind == "f" else column)
    cells = column.tolist()
    return pl.Series([None if c is None or c != c else str(c) for c in cells], dtype=pl.String)
