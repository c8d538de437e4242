"""What a file of format 4 shows of the faults in its table, which training did not record.

A model has its last season, its warnings and its origin. An export has only its card.
"""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting import baselines
from peoplecli.forecasting.calendar import WEEK
from peoplecli.forecasting.panel import find_totals, key_codes
from peoplecli.model.card import Card
from peoplecli.model.model import Model

# A period that was listed twice by mistake leaves a total right.
_MAX_ROWS_PER_PERIOD = 1.1
# Counts that average under 2 without their zeros are 0 in over a fifth of the periods.
_SMALL_COUNT = 2
_MIN_ROWS_PER_PERIOD = 0.8
_ABSENCE_WARNING = "An absent period counts as unknown"


def has_repeats(card: Card) -> bool:
    """Whether some series certainly had several rows to a period."""
    assert card.outlook is not None
    rows_per_period = _rows_per_period(card, np.array(card.outlook.live))
    return bool(rows_per_period.max() > _MAX_ROWS_PER_PERIOD)


def lacks_zeros(model: Model) -> bool:
    """Whether training warned of absent periods, or a series of small counts has them and no 0."""
    if any(_ABSENCE_WARNING in text for text in model.run.warnings):
        return True
    assert model.card.outlook is not None
    keys, values = _last_season(model)
    if values.min() < 1 or (values % 1).any():
        return False
    is_sparse = _rows_per_period(model.card, keys).min(axis=0) < _MIN_ROWS_PER_PERIOD
    is_small = values.mean(axis=1) < _SMALL_COUNT
    return bool((is_sparse & is_small & np.isin(keys, model.card.outlook.live)).any())


def total_series(model: Model) -> list[int]:
    """The keys of the series that were the sums of others throughout the last season."""
    assert model.card.outlook is not None
    keys, values = _last_season(model)
    is_live = np.isin(keys, model.card.outlook.live)
    codes = key_codes(model.card.schema, keys[is_live])
    totals: list[int] = keys[is_live][find_totals(values[is_live], list(codes.values()))].tolist()
    return totals


def _last_season(model: Model) -> tuple[Integers, Floats]:
    """The series' keys, and the `[series, periods]` values of the longest stored baseline."""
    stored = [baselines.PREFIX + name for name in baselines.TITLES]
    tables = [model.extras[name] for name in stored if name in model.extras]
    return model.extras[baselines.PREFIX + "keys"], tables[-1][:-1]


def _rows_per_period(card: Card, keys: Integers) -> Floats:
    """`[key columns, series]`: the mean over all periods of the series that share that key."""
    schema = card.schema
    frequency = schema.frequency
    assert frequency is not None
    time = schema.numbers[schema.place(str(schema.time))]
    first, last = frequency.index(np.array([time.low, time.high]))
    per_week = int(WEEK // frequency.step) if frequency.closed else 1
    n_periods = (last - first + 1) * (1 - len(frequency.closed) / per_week)
    all_codes = key_codes(schema, np.array(schema.known_series or keys))
    shares = []
    for name, codes in key_codes(schema, keys).items():
        level_shares = np.array(schema.categories[schema.place(name)].shares)
        shares.append(level_shares[codes] / np.bincount(all_codes[name])[codes])
    rows_per_period: Floats = np.array(shares or [[1.0]]) * card.training_rows / n_periods
    return rows_per_period
