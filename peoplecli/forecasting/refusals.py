"""What keeps a model from forecasting, or its forecast from adding up to true totals."""

from msgspec.structs import replace

from peoplecli.errors import ModelError, PeopleError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting import format4
from peoplecli.forecasting.calendar import Frequency
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.rows import every_option
from peoplecli.forecasting.totals import ForecastTotals
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted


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
    if outlook.has_repeats is None and predictor.model:
        outlook = replace(outlook, total_series=format4.total_series(predictor.model))
    return outlook, frequency


def totals_refusal(predictor: Predictor, totals: ForecastTotals) -> PeopleError | None:
    """The reason why these totals would be wrong, if there is one."""
    schema = predictor.schema
    assert predictor.card.outlook is not None
    name = quoted(predictor.name)
    if schema.target.statistic:
        return UsageError(
            f"{option('total_by')} adds up means, and this model predicts the "
            f"{schema.target.statistic}, which does not add up.",
            hint=f"Train one without {option('quantile')} or {option('loss', choice='mae')}.",
        )
    summed_keys = [key for key in schema.series if key not in totals.names]
    if summed_keys and _is_sampled(predictor):
        return ModelError(
            f"{name} learnt from a sample of its table's series, so their total would not be the "
            "whole.",
            hint=f"Train it without {option('sample')}, or on a table of the totals that you need.",
        )
    if predictor.card.outlook.has_repeats is None and not predictor.model:
        for key in summed_keys:
            levels = schema.categories[schema.place(key)].levels
            if {"total", "totals", "grand total"} & {level.casefold() for level in levels}:
                return ModelError(
                    f"{name} is an earlier version's export, and one {quoted(key)} of it is called "
                    "a total, which would count twice.",
                    hint="Forecast from its model, or train it again.",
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
    retrain = f"Train it again with {every_option(frequency)}"
    is_format_4 = card.outlook.has_repeats is None
    if card.outlook.has_repeats or (is_format_4 and format4.has_repeats(card)):
        return ModelError(
            f"{name} learnt from several rows in one {frequency.name}, so it predicts one such row "
            "and not their sum.",
            hint=f"{retrain}, which adds them up.",
        )
    if is_format_4 and predictor.model and format4.lacks_zeros(predictor.model):
        return ModelError(
            f"{name} passed over each {frequency.name} with no row, so it predicts too much if "
            "no row meant none.",
            hint=f"{retrain}, which counts those as 0.",
        )
    return None


def _is_sampled(predictor: Predictor) -> bool:
    """A file of format 4 shows that only by its origin, which an export lacks."""
    outlook = predictor.card.outlook
    assert outlook is not None
    if outlook.has_repeats is not None:
        return outlook.is_sampled
    origin = predictor.model.origin if predictor.model else None
    return bool(predictor.schema.series and origin and origin.sampled_from)
