"""The server's page, and the answer to the one case in its form."""

import base64
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from peoplecli import limits
from peoplecli.errors import ModelError, RecordError
from peoplecli.events import silent
from peoplecli.forecasting.calendar import DAY, PERIODS
from peoplecli.forecasting.plans import planned_columns
from peoplecli.forecasting.totals import adds_up
from peoplecli.inference.predictor import Predictor
from peoplecli.inference.records import Record
from peoplecli.messages import counted, listed, printable
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.schema.schema import Feature
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.cells import normalize
from peoplecli.tables.numbers import TIME_OF_DAY

COVERAGE = 0.9
# A form with more fields than the first number shows only the second, and folds the rest.
_MAX_UNFOLDED_FIELDS = 8
_LEADING_FIELDS = 6
# The fields are ranked on as many made-up rows as this many scored cells allow, within bounds.
_RANKING_CELLS = 5_000_000
_RANKING_ROWS = (2, 400)
# A category with more levels than this gets a text box with suggestions, not a menu.
_MAX_MENU_LEVELS = 50
_MAX_SUGGESTIONS = 2_000
_RARE_LEVEL_CHOICE = "(something else)"


@dataclass(frozen=True)
class Page:
    """The page, and the Content-Security-Policy that lets its own style and script alone run."""

    html: str
    policy: str


def render_page(predictor: Predictor) -> Page:
    card = predictor.card
    schema = card.schema
    columns = _strongest_first(predictor)
    fields = [
        _field(f"field-{index}", column, required=column.name == schema.exposure)
        for index, column in enumerate(columns)
    ]
    n_shown = len(fields) if len(fields) <= _MAX_UNFOLDED_FIELDS else _LEADING_FIELDS
    n_shown = max(n_shown, len(_needed_names(card)))
    style = _read_asset("page.css")
    script = _read_asset("page.js") + (_read_asset("forecast.js") if card.outlook else "")
    template = _with_parts(
        _read_asset("page.html"),
        series=bool(card.outlook),
        plan=bool(schema.other_features),
        folded=n_shown < len(fields),
    )
    html = Template(template).substitute(
        _forecast_texts(card),
        style=style,
        script=script,
        name=_escaped(predictor.name),
        verb="forecast" if card.outlook else "predict",
        target=_escaped(predictor.target),
        statistic=f"the {predictor.statistic} of " if predictor.statistic else "",
        rows=counted(card.training_rows, "past case"),
        fields="\n".join(fields[:n_shown]),
        folded_fields="\n".join(fields[n_shown:]),
        n_folded=counted(len(fields) - n_shown, "more field"),
        columns=_bold_names(predictor.features),
        n_columns=counted(len(fields), "column"),
        coverage=range_coverage(card) or "",
        most_bytes=limits.REQUEST_BYTES,
        megabytes=limits.REQUEST_BYTES >> 20,
        fingerprint=card.fingerprint[:12],
    )
    policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return Page(html, policy)


def range_coverage(card: Card) -> float | None:
    """The coverage of the range that the page shows beside a number, if the model can give one."""
    with suppress(ModelError):
        if not card.schema.target.classes and card.cutoffs(COVERAGE) is not None:
            return COVERAGE
    return None


def answer_case(predictor: Predictor, record: Record, threshold: float | None) -> dict[str, Any]:
    """What the page shows of one case. Its lists keep an order that JavaScript's objects lose."""
    coverage = range_coverage(predictor.card)
    try:
        explanation = predictor.explain(
            record, threshold=threshold, coverage=coverage, progress=silent
        )
    except RecordError as error:
        if error.column not in record:
            raise
        return {"faults": _faults(predictor, record)}

    # An explanation is of the predicted class. Of two, the page's is always of the positive one.
    subject = getattr(predictor.schema.target, "positive", None) or explanation.prediction
    sign = 1 if subject == explanation.prediction else -1
    effects = sorted(explanation.contributions.items(), key=lambda pair: -abs(pair[1]))
    empty = [name for name, value in explanation.values.items() if not value.strip()]
    return {
        "faults": [],
        "prediction": explanation.prediction,
        "chances": sorted((explanation.probabilities or {}).items(), key=lambda pair: -pair[1]),
        "low": explanation.low,
        "high": explanation.high,
        "subject": subject,
        "baseline": explanation.baseline if sign > 0 else 1 - explanation.baseline,
        "reasons": [(name, explanation.values[name], sign * effect) for name, effect in effects],
        "warnings": [*explanation.warnings, *_warnings_of_gaps(predictor.card, empty)],
    }


def _faults(predictor: Predictor, record: Record) -> list[tuple[str, str]]:
    """Each bad field's name and fault. Reading stops at the first, so it is emptied and retried."""
    faults: dict[str, str] = {}
    remaining = dict(record)
    while True:
        try:
            predictor.predict(remaining, progress=silent)
            return list(faults.items())
        except RecordError as error:
            if error.column is None or error.column in faults:
                raise
            faults[error.column] = error.cause
            remaining[error.column] = 1 if error.column == predictor.schema.exposure else None


def _warnings_of_gaps(card: Card, empty: list[str]) -> list[str]:
    """A warning of the empty fields that the model has neither seen empty nor averages over."""
    columns = card.schema.in_row_order
    shares = card.reliance or [0] * len(columns)
    unlearnt = [
        column.name
        for column, share in zip(columns, shares, strict=True)
        if column.name in empty and not column.missing and not share
    ]
    if not unlearnt:
        return []
    return [f"This model has not learnt to do without {listed(unlearnt)}, so it may be far off."]


def _strongest_first(predictor: Predictor) -> list[Feature]:
    """The features, by how far each moves the answers for made-up rows when it is shuffled.

    The needed ones come first. So do texts, which cannot be made up.
    """
    schema = predictor.schema
    n_rows = int(np.clip(_RANKING_CELLS // len(schema.features) ** 2, *_RANKING_ROWS))
    rows = schema.background(n_rows)
    n_outputs = len(schema.target.classes) or 1  # A number's second output is its spread.
    outputs = predictor.outputs(rows)[:, :n_outputs].copy()
    strengths = {}
    for column, values in zip(schema.in_row_order, rows.columns, strict=True):
        values[:] = np.roll(values, 1)
        strengths[column.name] = np.abs(predictor.outputs(rows)[:, :n_outputs] - outputs).mean()
        values[:] = np.roll(values, -1)
    strengths |= {column.name: np.finfo(np.float32).max for column in schema.texts}
    strengths |= dict.fromkeys(_needed_names(predictor.card), np.inf)
    return sorted(schema.features, key=lambda column: -strengths[column.name])


def _needed_names(card: Card) -> list[str]:
    """The fields without which an answer means little, whatever their strength."""
    schema = card.schema
    names = [*schema.series, schema.time if schema.is_series else None, schema.exposure]
    return [name for name in names if name is not None]


def _forecast_texts(card: Card) -> dict[str, str]:
    """What the template's part for a series needs."""
    frequency = card.schema.frequency
    if card.outlook is None or frequency is None:
        return {}
    planned = planned_columns(card)
    columns = planned or [column.name for column in card.schema.other_features]
    # In a total, the name of a key or of the time would hide the unit.
    taken = {normalize(name) for name in _needed_names(card)}
    units: list[str] = [
        unit
        for unit, seconds in PERIODS.items()
        if frequency.is_date and frequency.step < seconds and unit not in taken
    ]
    return {
        "ahead": "" if planned else str(card.outlook.ahead),
        "ahead_hint": "Leave it empty to follow the plan" if columns else "",
        "periods": frequency.describe(2).removeprefix("2 "),
        "period": frequency.name,
        "units": _options(units) if adds_up(card.schema) else "",
        "plan_need": "needs" if planned else "may have",
        "plan_required": "required" if planned else "",
        "planned": _bold_names(columns),
    }


def _read_asset(name: str) -> str:
    return (files("peoplecli.serving") / name).read_text(encoding="utf-8")


def _with_parts(html: str, **is_kept: bool) -> str:
    """Keep or drop what lies between each `<!--name-->` and `<!--/name-->`."""
    for name, keep in is_kept.items():
        html = re.sub(rf"(?s)<!--{name}-->(.*?)<!--/{name}-->", r"\1" if keep else "", html)
    return html


def _field(field_id: str, column: Column, *, required: bool) -> str:
    """One column's label, control, hint and place for an error."""
    attributes = (
        f'id="{field_id}" data-column="{escape(column.name)}" '
        f'aria-describedby="{field_id}-hint {field_id}-error"'
    )
    if required:
        attributes += " required"
    if isinstance(column, CategoryColumn):
        control, hint = _category_control(field_id, attributes, column)
    elif isinstance(column, NumberColumn):
        control, hint = _number_control(attributes, column)
    else:
        control = f'<textarea {attributes} rows="3"></textarea>'
        hint = ""
    if required:
        hint = f"Needed. {hint}"
    return (
        f'<div class="field {column.kind}">'
        f'<label for="{field_id}">{_escaped(column.name)}</label>{control}'
        f'<p class="hint" id="{field_id}-hint">{_escaped(hint)}</p>'
        f'<p class="error" id="{field_id}-error"></p></div>'
    )


def _category_control(field_id: str, attributes: str, column: CategoryColumn) -> tuple[str, str]:
    """A category's control, and its hint."""
    if len(column.levels) <= _MAX_MENU_LEVELS:
        choices = list(column.levels)
        if column.pooled:
            choices.append(_RARE_LEVEL_CHOICE)
        return _select(attributes, choices), ""
    shares = dict(zip(column.levels, column.shares[FIRST_LEVEL:], strict=True))
    commonest = sorted(shares, key=lambda level: -shares[level])[:_MAX_SUGGESTIONS]
    control = f'<input {attributes} list="{field_id}-list">'
    control += f'<datalist id="{field_id}-list">{_options(sorted(commonest))}</datalist>'
    return control, f"Type to choose from {len(column.levels):,} values"


def _number_control(attributes: str, column: NumberColumn) -> tuple[str, str]:
    """A number's or a date's control, and its hint."""
    if column.order:
        return _select(attributes, column.order), ""
    hint = f"Past cases: {column.describe()}"
    if isinstance(column, DateColumn):
        has_times = any(value % DAY for value in (column.low, column.high, *column.edges))
        input_type = "datetime-local" if has_times else "date"
        return f'<input {attributes} type="{input_type}">', hint
    if column.unit == TIME_OF_DAY:
        return f'<input {attributes} type="time">', ""
    # Not type="number", which drops a comma in silence and so turns 1,5 into 15. A phone's pad of
    # digits has no minus and no colon.
    digits_suffice = column.low >= 0 and (column.unit is None or column.unit.notation == "suffix")
    input_mode = "decimal" if digits_suffice else "text"
    return f'<input {attributes} inputmode="{input_mode}">', hint


def _select(attributes: str, values: list[str]) -> str:
    return f'<select {attributes}><option value="">Not known</option>{_options(values)}</select>'


def _options(values: list[str]) -> str:
    return "".join(
        f'<option value="{escape(value)}">{_escaped(value)}</option>' for value in values
    )


def _bold_names(names: list[str]) -> str:
    return ", ".join(f"<b>{_escaped(name)}</b>" for name in names)


def _escaped(text: str) -> str:
    return escape(printable(text))


def _policy_hash(source: str) -> str:
    """How a Content-Security-Policy names one inline style or script."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
