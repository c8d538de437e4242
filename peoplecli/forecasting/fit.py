"""The forecaster as the series offset takes it, until training uses `Forecaster` itself."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from peoplecli.config import Config
from peoplecli.forecasting.forecaster import Forecaster
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


def fit_series(schema: Schema, examples: Examples, config: Config) -> Any:
    from peoplecli.learning.offsets import Adjustment

    fitted = Forecaster.fit(schema, examples, config)
    return SimpleNamespace(
        tables=fitted.layer.tables,
        adjustment=Adjustment(fitted.shift, fitted.factor, fitted.weights),
        ratios=np.array([fitted.ratios, fitted.regression_ratios]),
        ranges=fitted.ranges,
        outlook=fitted.outlook,
        notes=fitted.notes,
    )
