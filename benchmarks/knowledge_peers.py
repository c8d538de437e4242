"""The peers of knowledge.py. Each gives its predictions for the test rows."""

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import KFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, SplineTransformer


def bagged_lightgbm(x, y, x_test, weights=None, **settings):
    """The mean of five folds, each stopped early, with the better of two sizes of tree."""
    both = pd.concat([x, x_test], ignore_index=True)
    for name in both.select_dtypes(exclude="number"):
        dates = pd.to_datetime(both[name], errors="coerce", format="ISO8601")
        if dates.notna().all():
            both[name] = dates.astype("int64")
            both[[f"hour{name}", f"weekday{name}"]] = np.c_[dates.dt.hour, dates.dt.weekday]
        else:
            both[name] = both[name].astype("category")
    both.columns = [f"c{at}" for at in range(both.shape[1])]
    rows = lightgbm.Dataset(
        both[: len(x)], np.asarray(y, float), weight=weights, free_raw_data=False
    )
    folds, trials = list(KFold(5, shuffle=True, random_state=0).split(x)), []
    for leaves in (6, 31):
        own = {"learning_rate": 0.05, "num_leaves": leaves, "verbose": -1, "num_threads": 1}
        stop = lightgbm.early_stopping(50, verbose=False)
        found = lightgbm.cv(
            own | settings, rows, 2_000, folds, callbacks=[stop], return_cvbooster=True
        )
        losses = next(values for name, values in found.items() if name.endswith("mean"))
        trials.append((losses[-1], found["cvbooster"]))
    bag = min(trials, key=lambda trial: trial[0])[1]
    return np.mean(bag.predict(both[len(x) :], num_threads=1), axis=0)


def glm_with_splines(x, y, x_test, weights, power):
    """A log link, with cubic splines of each number, and a penalty chosen on held-out rows."""
    encoder = make_column_transformer(
        (SplineTransformer(n_knots=6), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )
    x, unit = encoder.fit_transform(x), np.average(y, weights=weights)

    def fit(alpha, x, y, weights):
        glm = TweedieRegressor(power=power, alpha=alpha, solver="newton-cholesky", link="log")
        return glm.fit(x, y / unit, sample_weight=weights)

    x_a, x_b, y_a, y_b, w_a, w_b = train_test_split(x, y, weights, random_state=0)

    def loss(alpha):
        found = fit(alpha, x_a, y_a, w_a).predict(x_b) * unit
        return mean_tweedie_deviance(y_b, found, sample_weight=w_b, power=power)

    best = min(10.0 ** np.arange(-4, 1), key=loss)
    return fit(best, x, y, weights).predict(encoder.transform(x_test)) * unit
