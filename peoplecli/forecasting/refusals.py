"""What keeps a model from forecasting, or its forecast from adding up to true totals."""

import numpy as np
from msgspec.structs import replace

from peoplecli.arrays import Floats, Integers
from peoplecli.errors import ModelError, PeopleError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting import baselines
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import key_codes, total_keys
from peoplecli.forecasting.rows import every_option
from peoplecli.forecasting.totals import ForecastTotals
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.model import Model

# A period that was listed twice by mistake leaves a total right.
_MAX_ROWS_PER_PERIOD = 1.1
# Counts that average under 2 without their zeros are 0 in over a fifth of the periods.
_SMALL_COUNT = 2
_MIN_ROWS_PER_PERIOD = 0.8
_ABSENCE_WARNING = "An absent period counts as unknown"


def require_outlook(predictor: Predictor, progress: Progress) -> Outlook:
    """The outlook of a model that can forecast, with warnings of what it lacks."""
    card = predictor.card
    outlook = card.outlook
    frequency = card.schema.frequency
    if outlook is None or frequency is None:
        raise _no_series_error(predictor)
    if outlook.has_repeats is None and predictor.model:
        outlook = _format4_outlook(predictor.model, outlook)
    name = quoted(predictor.name)
    fault = _period_fault(predictor, outlook)
    if fault and outlook.has_repeats:
        raise fault
    if fault:
        progress(Note(fault.cause, warning=True, hint=fault.hint))
    if outlook.is_sampled:
        text = f"{name} learnt from a sample of its table's series, and forecasts only those."
        progress(Note(text, warning=True))
    if card.calibration and not card.holdout.refitted:
        start = frequency.column(frequency.following(outlook.last, 1))[0]
        text = f"{name} did not learn from its test rows, so its forecast starts at {start}."
        hint = f"To start after them, train on all the rows with {option('ahead', metavar='N')}."
        progress(Note(text, hint=hint))
    return outlook


def totals_refusal(
    predictor: Predictor, outlook: Outlook, totals: ForecastTotals
) -> PeopleError | None:
    """The reason why these totals would be wrong, if there is one."""
    schema = predictor.schema
    name = quoted(predictor.name)
    if schema.target.statistic:
        return UsageError(
            f"{option('total_by')} adds up means, and this model predicts the "
            f"{schema.target.statistic}, which does not add up.",
            hint=f"Train one without {option('quantile')} or {option('loss', choice='mae')}.",
        )
    summed_keys = [key for key in schema.series if key not in totals.names]
    if summed_keys and outlook.is_sampled:
        return ModelError(
            f"{name} learnt from a sample of its table's series, so their total would not be the "
            "whole.",
            hint=f"Train it without {option('sample')}, or on a table of the totals that you need.",
        )
    if outlook.has_repeats is None and not predictor.model:
        for key in summed_keys:
            levels = schema.category(key).levels
            if {"total", "totals", "grand total"} & {level.casefold() for level in levels}:
                return ModelError(
                    f"{name} is an earlier version's export, and one {quoted(key)} of it is called "
                    "a total, which would count twice.",
                    hint="Forecast from its model, or train it again.",
                )
    if not len(totals):
        return UsageError("The plan has only series that are totals already.")
    return _period_fault(predictor, outlook)


def _no_series_error(predictor: Predictor) -> ModelError:
    name = quoted(predictor.name)
    if predictor.schema.is_series:
        return ModelError(
            f"{name} was saved by an earlier version, which did not record its calendar.",
            hint="Retrain it, or score a table of its series and dates.",
        )
    return ModelError(
        f"{name} is not a model of series, so it has no rows of its own to forecast.",
        hint=f"Train a numeric target with {option('split_time', metavar='COLUMN')} and "
        f"{option('every', metavar='PERIOD')}, which adds up the rows of each period, and for "
        f"several series with {option('series', metavar='COLUMN')} too.",
    )


def _period_fault(predictor: Predictor, outlook: Outlook) -> ModelError | None:
    """An error if the model's prediction is that of one row, and not of a whole period."""
    card = predictor.card
    frequency = card.schema.frequency
    assert frequency is not None
    name = quoted(predictor.name)
    retrain = f"Train it again with {every_option(frequency)}"
    is_format_4 = outlook.has_repeats is None
    has_repeats = outlook.has_repeats
    if is_format_4:
        has_repeats = _rows_per_period(card, np.array(outlook.live)).max() > _MAX_ROWS_PER_PERIOD
    if has_repeats:
        return ModelError(
            f"{name} learnt from several rows in one {frequency.name}, so it predicts one such row "
            "and not their sum.",
            hint=f"{retrain}, which adds them up.",
        )
    if is_format_4 and predictor.model and _lacks_zeros(predictor.model, outlook):
        return ModelError(
            f"{name} passed over each {frequency.name} with no row, so it predicts too much if "
            "no row meant none.",
            hint=f"{retrain}, which counts those as 0.",
        )
    return None


# A file of format 4 did not record the faults of its table. They show in a model's last season,
# warnings and origin, and in an export's card.


def _format4_outlook(model: Model, outlook: Outlook) -> Outlook:
    """The outlook, with the series that were sums throughout the last season, and any sampling."""
    keys, values = _last_season(model)
    is_live = np.isin(keys, outlook.live)
    schema = model.card.schema
    totals = total_keys(schema, keys[is_live], values[is_live])
    is_sampled = bool(schema.series and model.origin and model.origin.sampled_from)
    return replace(outlook, total_series=totals, is_sampled=is_sampled)


def _lacks_zeros(model: Model, outlook: Outlook) -> bool:
    """Whether training warned of absent periods, or a series of small counts has them and no 0."""
    if any(_ABSENCE_WARNING in text for text in model.run.warnings):
        return True
    keys, values = _last_season(model)
    if values.min() < 1 or (values % 1).any():
        return False
    is_sparse = _rows_per_period(model.card, keys).min(axis=0) < _MIN_ROWS_PER_PERIOD
    is_small = values.mean(axis=1) < _SMALL_COUNT
    return bool((is_sparse & is_small & np.isin(keys, outlook.live)).any())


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
    n_periods = (last - first + 1) * frequency.open_share
    all_codes = key_codes(schema, np.array(schema.known_series or keys))
    shares = []
    for name, codes in key_codes(schema, keys).items():
        level_shares = np.array(schema.category(name).shares)
        shares.append(level_shares[codes] / np.bincount(all_codes[name])[codes])
    rows_per_period: Floats = np.array(shares or [[1.0]]) * card.training_rows / n_periods
    return rows_per_period
