"""scikit-learn estimators over the same fit and the same `Predictor`. They write no file."""

import copy
import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from peoplecli.config import COLUMN_LISTS, Config, LossName, NetworkName
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Reporter, silent
from peoplecli.exporting.results import Export
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, wording_for
from peoplecli.model.file import model_bytes, model_from_bytes
from peoplecli.released_pickles import install_released_names
from peoplecli.schema.dataset import Dataset, read_features
from peoplecli.schema.target import choose_loss, scaled_weights
from peoplecli.tables.cells import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.predictions import Predictions

__all__ = ["Classifier", "Regressor"]

_Columns = Sequence[str | int]

# A pickled estimator imports this module before it names anything else.
install_released_names()


class _InputError(DataError, ValueError):
    """scikit-learn's callers expect a ValueError of bad data."""


class _SettingError(UsageError, ValueError):
    """They expect one of a bad parameter too."""


@contextmanager
def _as_estimator() -> Iterator[None]:
    """Raise the errors that scikit-learn expects, and hint only at an estimator's parameters."""
    with wording_for("estimator"):
        try:
            yield
        except DataError as error:
            raise _InputError(str(error)) from None
        except UsageError as error:
            raise _SettingError(str(error)) from None


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Takes an array, or a pandas, polars or pyarrow table with columns of any kind.

    A parameter that lists columns takes their names or positions. An array's columns are named x0,
    x1, and so on. A column of numbers is never taken for an identifier: `ignore` any that is one.

    Args:
        network: "ensemble", "mlp", "linear" or "transformer".
        loss: "cross-entropy" or "mse"; for a number also "mae", "poisson" or "tweedie".
        quantile: For a number, predict this quantile of it, such as 0.9.
        increasing: Number columns in which a larger value never lowers the prediction, or the
            probability of the second of two classes.
        decreasing: Number columns in which a larger value never raises it.
        epochs: The most passes over the rows.
        lr: The learning rate.
        batch_size: The rows in a step.
        categorical: Columns whose values are categories.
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
        quantile: float | None = None,
        increasing: _Columns = (),
        decreasing: _Columns = (),
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        categorical: _Columns = (),
        text: _Columns = (),
        ignore: _Columns = (),
        time_limit: float | None = None,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.network = network
        self.loss = loss
        self.quantile = quantile
        self.increasing = increasing
        self.decreasing = decreasing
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
        """Fit on every row. Validation rows are cut from them, and none is held out.

        A fit that fails leaves the estimator as it was.

        Args:
            X: The features.
            y: A target for each row.
            sample_weight: A weight for each row, or one number for them all.
        """
        fitted = copy.copy(self)
        with _as_estimator():
            fitted._fit(X, y, sample_weight)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        from peoplecli.exporting.export import with_checked_graph
        from peoplecli.learning.fit import fit

        frame = self._frame(X, reset=True)
        if y is None:
            raise DataError("The estimator requires y to be passed, but the target y is None.")
        config = self._config(frame, str(getattr(y, "name", None) or "y"))
        target, targets = self._target(config, column_or_1d(y, warn=True))
        weights = None if sample_weight is None else _checked_weights(sample_weight, len(targets))
        check_consistent_length(frame, targets, weights)
        if len(targets) < 2:
            raise DataError(f"A fit needs two rows or more, and there is {len(targets)} sample.")
        with open_table(frame, ReadOptions(), ()) as table:
            dataset = Dataset(read_features(table, config), target, targets, weights)
        reporter = Reporter(None)
        self.model_ = with_checked_graph(fit(dataset, config, progress=reporter), reporter)
        self.predictor_ = Predictor(self.model_)

    def _config(self, frame: Any, target: str) -> Config:
        settings = self.get_params()
        names = list(frame.columns)
        seed = settings.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        for key in settings.keys() & COLUMN_LISTS:
            given = () if settings[key] is None else settings[key]
            columns = [given] if isinstance(given, str | numbers.Integral) else given
            settings[key] = [_column_name(column, names) for column in columns]
        config = Config(target=target, seed=int(seed), **settings)
        named = set(map(normalize, [*config.categorical, *config.text, *config.ignore]))
        numeric = [name for name in _number_columns(frame) if normalize(name) not in named]
        return replace(config, numeric=tuple(numeric))

    def export_onnx(self, path: StrPath) -> Export:
        """Write the fitted model as one .onnx file, if that agrees with PyTorch within 1e-4."""
        check_is_fitted(self)
        return export_onnx(self.model_, path)

    def _target(self, config: Config, y: Array) -> tuple[Target, Array]:
        raise NotImplementedError

    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        with _as_estimator():
            return self.predictor_.predict(self._frame(X, reset=False), progress=silent)

    def _frame(self, X: Any, *, reset: bool) -> Any:
        """A frame under the names that the fit used. As in scikit-learn, columns go by position."""
        if hasattr(X, "column_names"):  # A pyarrow table, whose `columns` are not names.
            X = pl.DataFrame(X)
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(
                self,
                X,
                reset=reset,
                dtype=None,
                ensure_all_finite="allow-nan",
                ensure_min_samples=int(reset),
            )
        default = [f"x{at}" for at in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", default))
        if isinstance(X, pl.DataFrame):
            return X.rename(dict(zip(X.columns, names, strict=True)))
        if hasattr(X, "columns"):
            return X.set_axis(names, axis=1)
        return pl.DataFrame(
            {name: _series(column) for name, column in zip(names, X.T, strict=True)}
        )

    def __getstate__(self) -> dict[str, Any]:
        """A fitted model is pickled as the bytes of its file, which every later release opens."""
        state = dict(super().__getstate__())
        if state.pop("predictor_", None):
            state["model_"] = model_bytes(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            pickled = state["model_"]  # Release 1.3 pickled the `Model` itself.
            content = pickled if isinstance(pickled, bytes) else model_bytes(pickled)
            self.model_ = model_from_bytes(content)
            self.predictor_ = Predictor(self.model_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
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
        rounded = self._predictions(X).probabilities.astype(np.float64)
        probabilities: Floats = rounded / rounded.sum(axis=1, keepdims=True)
        return probabilities

    def _target(self, config: Config, y: Array) -> tuple[Target, Array]:
        if config.implies_regression:
            asked = "quantile" if config.loss is None else f"loss={quoted(config.loss)}"
            raise UsageError(f"{asked} is for a numeric target.", hint="Use Regressor.")
        check_classification_targets(check_array(y, dtype=None, ensure_2d=False, input_name="y"))
        self.classes_, indices = np.unique(y, return_inverse=True)
        classes = [str(label) for label in self.classes_]
        positive = classes[-1] if len(classes) == 2 else None
        return Classification(config.target, classes, positive), indices


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = f"A regressor that predicts the mean, the median or a quantile. {_Estimator.__doc__}"

    def predict(self, X: Any) -> Array:
        """Each row's predicted value."""
        return self._predictions(X).values

    def _target(self, config: Config, y: Array) -> tuple[Target, Array]:
        values = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        target = Regression(config.target)
        target = target.with_objective(choose_loss(config, values), config.quantile)
        faults = target.out_of_range(values, np.arange(len(values)))
        if faults:
            raise DataError(f"At position {faults[0].line}, {faults[0]}")
        return target, values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "tweedie")
        return tags


def _column_name(column: object, names: list[str]) -> str:
    if not isinstance(column, numbers.Integral) or str(column) in names:
        return str(column)
    if isinstance(column, bool) or not -len(names) <= int(column) < len(names):
        raise UsageError(f"{column} is not the position of any of the {len(names):,} columns.")
    return names[int(column)]


def _number_columns(frame: Any) -> list[str]:
    if isinstance(frame, pl.DataFrame):
        return [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
    return [name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf"]


def _checked_weights(given: Any, n_rows: int) -> Floats:
    given = np.full(n_rows, given) if isinstance(given, numbers.Real) else given
    weights: Floats = check_array(
        given, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise _InputError("sample_weight needs a weight from zero up for each row, not all zero.")
    return scaled_weights("The frame", "sample_weight", weights)


def _series(column: Array) -> pl.Series:
    """An array of objects may hold numbers in one column and words in the next."""
    if column.dtype.kind in "biuf":
        return pl.Series(column.astype(np.float64) if column.dtype.kind == "f" else column)
    # Only NaN differs from itself.
    cells = [None if cell is None or cell != cell else str(cell) for cell in column.tolist()]
    return pl.Series(cells, dtype=pl.String)
