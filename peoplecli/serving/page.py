"""The server's page: a form of the model's columns, and a series' forecast."""

import base64
import hashlib
import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from starlette.exceptions import HTTPException

from peoplecli import limits
from peoplecli.errors import ModelError, UsageError
from peoplecli.events import Event, Note, silent
from peoplecli.forecasting.calendar import DAY
from peoplecli.forecasting.forecast import Forecast
from peoplecli.forecasting.plans import planned_columns
from peoplecli.forecasting.workbook import write_forecast
from peoplecli.inference.predictor import Predictor
from peoplecli.inference.records import Record
from peoplecli.messages import counted, printable, quoted, worded
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.serving.uploads import Download, uploaded, with_upload_name
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.numbers import TIME_OF_DAY
from peoplecli.tables.writer import Destination

COVERAGE = 0.9
# A category with more levels than this gets a text box with suggestions, not a menu.
_MAX_MENU_LEVELS = 50
_MAX_SUGGESTIONS = 2_000
_RARE_LEVEL_CHOICE = "(something else)"
_MAX_FORECAST_ROWS_SHOWN = 20_000
_MAX_AHEAD_DIGITS = 9


@dataclass(frozen=True)
class Page:
    """The page, and the Content-Security-Policy that lets its own style and script alone run."""

    html: str
    policy: str


def render_page(predictor: Predictor) -> Page:
    schema = predictor.schema
    outlook = predictor.card.outlook
    planned = planned_columns(predictor.card)
    style = _read_asset("page.css")
    script = _read_asset("page.js")
    template = _read_asset("page.html")
    template = _optional_part(template, "series", keep=outlook is not None)
    template = _optional_part(template, "plan", keep=bool(planned))
    fields = [
        _field(f"field-{index}", column, required=column.name == schema.exposure)
        for index, column in enumerate(schema.features)
    ]
    html = Template(template).substitute(
        style=style,
        script=script,
        name=_escaped(predictor.name),
        target=_escaped(predictor.target),
        statistic=f"the {predictor.statistic} of " if predictor.statistic else "",
        rows=counted(predictor.card.training_rows, "past case"),
        fields="\n".join(fields),
        columns=_bold_names(predictor.features),
        planned=_bold_names(planned),
        keys=_bold_names([*schema.series, str(schema.time)]),
        ahead=outlook.ahead if outlook else "",
        period=schema.frequency.name if schema.frequency else "",
        coverage=range_coverage(predictor.card) or "",
        most_bytes=limits.REQUEST_BYTES,
        megabytes=limits.REQUEST_BYTES >> 20,
        fingerprint=predictor.card.fingerprint[:12],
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
    explanation = predictor.explain(record, threshold=threshold, coverage=coverage, progress=silent)
    chances = sorted((explanation.probabilities or {}).items(), key=lambda pair: -pair[1])
    effects = sorted(explanation.contributions.items(), key=lambda pair: -abs(pair[1]))
    return {
        "prediction": explanation.prediction,
        "chances": chances,
        "low": explanation.low,
        "high": explanation.high,
        "baseline": explanation.baseline,
        "reasons": [(name, explanation.values[name], effect) for name, effect in effects],
        "warnings": explanation.warnings,
    }


def _read_asset(name: str) -> str:
    return (files("peoplecli.serving") / name).read_text(encoding="utf-8")


def _optional_part(html: str, name: str, *, keep: bool) -> str:
    """Keep or drop what lies between `<!--name-->` and `<!--/name-->`."""
    return re.sub(rf"(?s)<!--{name}-->(.*)<!--/{name}-->", r"\1" if keep else "", html)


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


class PageForecast:
    """Each live series' next periods. `plan` is a table's bytes, if the model needs one."""

    def __init__(self, predictor: Predictor, ahead: str, plan: bytes, plan_name: str) -> None:
        self._ahead = _parse_ahead(ahead, predictor.card)
        self._n_keys = len(predictor.schema.series)
        events: list[Event] = []
        with uploaded(plan, plan_name) if plan else nullcontext() as path:
            self._forecast = Forecast(
                predictor, ahead=self._ahead, data=path, coverage=COVERAGE, progress=events.append
            )
            self._frame = self._forecast.frame()
        notes = [event.text for event in events if isinstance(event, Note)]
        if path:
            notes = [with_upload_name(text, path, plan_name) for text in notes]
        self._warnings = [worded(text) for text in notes]

    def for_display(self) -> dict[str, Any]:
        """The first series, each with its name and its rows of period, prediction, low and high."""
        # The key columns come first, then the period. A plan may give some series fewer rows.
        keys = self._frame.columns[: self._n_keys]
        numbers = self._frame.select(keys).to_struct().rle_id() if keys else pl.Series([0])
        n_series = numbers[-1] + 1
        n_shown = min(n_series, max(_MAX_FORECAST_ROWS_SHOWN // self._ahead, 1))
        series = []
        for number in range(n_shown):
            rows = self._frame.filter(numbers == number)
            name = ", ".join(map(str, rows.row(0)[: self._n_keys]))
            periods = rows.to_series(self._n_keys).alias("period").cast(pl.String)
            periods = periods.str.replace(r":00(\.0+)?$", "")  # Drops seconds that are zero.
            shown = rows.select("prediction", "low", "high").insert_column(0, periods)
            series.append((name, shown.rows()))
        warnings = list(self._warnings)
        if n_shown < n_series:
            warnings.append(
                f"The first {n_shown:,} of {n_series:,} series are shown. A download has them all."
            )
        return {"series": series, "warnings": warnings}

    def download(self, suffix: str) -> Download:
        if suffix not in (".csv", ".xlsx"):
            raise UsageError(f"The format is csv or xlsx, not {quoted(suffix[1:])}.")
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, f"forecast{suffix}")
            write_forecast(Destination(path), self._forecast, self._frame, self._warnings)
            return Download(path.read_bytes(), suffix, len(self._frame), self._warnings)


def _parse_ahead(text: str, card: Card) -> int:
    """The periods to forecast, of which all the series together must fit one worksheet."""
    assert card.outlook is not None
    if not text.isdecimal() or len(text) > _MAX_AHEAD_DIGITS:
        raise UsageError(f"The periods ahead must be a whole number, not {quoted(text)}.")
    max_ahead = limits.SHEET_ROWS // max(len(card.outlook.live), 1)
    if int(text) > max_ahead:
        raise HTTPException(413, f"This page forecasts at most {max_ahead:,} periods ahead.")
    return int(text)
