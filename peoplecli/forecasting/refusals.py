"""What keeps a model from forecasting, or its forecast from adding up to true totals."""

import numpy as np

from peoplecli.errors import ModelError, PeopleError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.calendar import WEEK, Frequency
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import key_codes
from peoplecli.forecasting.totals import ForecastTotals
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card

# A period that was listed twice by mistake leaves a total right.
_MAX_ROWS_PER_PERIOD = 1.1
# The warning that a file of format 4 stored if its table seemed to leave out its zeros.
_FORMAT_4_ABSENCE_WARNING = "An absent period counts as unknown"


def require_outlook(predictor: Predictor, progress: Progress) -> tuple[Outlook, Frequency]:
    """The outlook and frequency of a model that can forecast, with warnings of what it lacks."""
    card = predictor.card
    outlook = card.outlook
    frequency = card.schema.frequency
    if outlook is None or frequency is None:
        raise _no_series_error(predictor)
    name = quoted(predictor.name)
    fault = _period_fault(predictor)
    if fault and outlook.has_repeats:
        raise fault
    if fault:
        progress(Note(fault.cause, warning=True, hint=fault.hint))
    if _is_sampled(predictor):
        text = f"{name} learnt from a sample of its table's series, and forecasts only those."
        progress(Note(text, warning=True))
    if card.calibration and not card.holdout.refitted:
        start = frequency.column(frequency.following(outlook.last, 1))[0]
        text = f"{name} did not learn from its test rows, so its forecast starts at {start}."
        hint = f"To start after them, train on all the rows with {option('ahead', metavar='N')}."
        progress(Note(text, hint=hint))
    return outlook, frequency


def totals_refusal(predictor: Predictor, totals: ForecastTotals) -> PeopleError | None:
    """The reason why these totals would be wrong, if there is one."""
    schema = predictor.schema
    if schema.target.statistic:
        return UsageError(
            f"{option('total_by')} adds up means, and this model predicts the "
            f"{schema.target.statistic}, which does not add up.",
            hint=f"Train one without {option('quantile')} or {option('loss', choice='mae')}.",
        )
    if _is_sampled(predictor) and not set(schema.series) <= set(totals.names):
        return ModelError(
            f"{quoted(predictor.name)} learnt from a sample of its table's series, so their "
            "total would not be the whole.",
            hint=f"Train it without {option('sample')}, or on a table of the totals that you need.",
        )
    if not len(totals):
        return UsageError("The plan has only series that are totals already.")
    return _period_fault(predictor)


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


def _period_fault(predictor: Predictor) -> ModelError | None:
    """An error if the model's prediction is that of one row, and not of a whole period."""
    card = predictor.card
    frequency = card.schema.frequency
    assert card.outlook is not None
    assert frequency is not None
    name = quoted(predictor.name)
    every = option("every", metavar="PERIOD")
    retrain = f"Train it again with {every}"
    has_repeats = card.outlook.has_repeats
    if has_repeats is None:
        stored_warnings = predictor.model.run.warnings if predictor.model else []
        if any(_FORMAT_4_ABSENCE_WARNING in text for text in stored_warnings):
            return ModelError(
                f"{name} passed over each {frequency.name} with no row, so it predicts too much "
                "if those had none.",
                hint=f"{retrain}, which counts them as 0.",
            )
        has_repeats = _has_more_rows_than_periods(card, frequency)
    if not has_repeats:
        return None
    return ModelError(
        f"{name} learnt from several rows in a {frequency.name}, so it predicts one such row and "
        "not their sum.",
        hint=f"{retrain}, which adds them up.",
    )


def _has_more_rows_than_periods(card: Card, frequency: Frequency) -> bool:
    """Whether the rows of any value of a key outnumber the periods of its series."""
    schema = card.schema
    time = schema.numbers[schema.place(str(schema.time))]
    first, last = frequency.index(np.array([time.low, time.high]))
    week = np.arange(WEEK // frequency.step if frequency.closed else 1, dtype=np.int64)
    n_periods = (last - first + 1) * frequency.is_open(week).mean() + len(frequency.closed)
    shares = [np.ones(1)]
    if schema.series:
        shares = [np.array(schema.categories[schema.place(name)].shares) for name in schema.series]
    if schema.known_series:
        codes = key_codes(schema, np.array(schema.known_series)).values()
        shares = [
            by_level / np.bincount(levels, minlength=len(by_level)).clip(1)
            for by_level, levels in zip(shares, codes, strict=True)
        ]
    n_rows = np.concatenate(shares).max() * card.training_rows * (1 - time.missing)
    return bool(n_rows > _MAX_ROWS_PER_PERIOD * n_periods)


def _is_sampled(predictor: Predictor) -> bool:
    """A file of format 4 shows that only by its origin, which an export lacks."""
    outlook = predictor.card.outlook
    assert outlook is not None
    if outlook.has_repeats is not None:
        return outlook.is_sampled
    origin = predictor.model.origin if predictor.model else None
    return bool(predictor.schema.series and origin and origin.sampled_from)
