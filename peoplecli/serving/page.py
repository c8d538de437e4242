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
from peoplecli.forecasting.forecast import make_forecast
from peoplecli.forecasting.plans import planned_columns
from peoplecli.inference.predictor import Predictor
from peoplecli.inference.records import Record
from peoplecli.messages import counted, printable, quoted, worded
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.serving.uploads import Download, renamed, uploaded
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.numbers import TIME_OF_DAY
from peoplecli.tables.writer import Destination

COVERAGE = 0.9
_MOST_CHOICES = 50
_MOST_SUGGESTIONS = 2_000
_OTHER = "(something else)"
_MOST_ROWS_SHOWN = 20_000
_ANSWERS = ["prediction", "low", "high"]


@dataclass(frozen=True)
class Page:
    """The page, and the Content-Security-Policy that lets its own style and script alone run."""

    html: str
    policy: str


def render_page(predictor: Predictor) -> Page:
    schema, folder = predictor.schema, files("peoplecli.serving")
    html, style, script = (
        (folder / f"page.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    statistic = f"the {predictor.statistic} of " if predictor.statistic else ""
    coverage = range_coverage(predictor.card)
    outlook, planned = predictor.card.outlook, planned_columns(schema)
    for part, is_wanted in {"series": outlook, "plan": planned}.items():
        html = re.sub(rf"(?s)<!--{part}-->(.*)<!--/{part}-->", r"\1" if is_wanted else "", html)
    html = Template(html).substitute(
        style=style,
        script=script,
        name=_text(predictor.name),
        target=_text(predictor.target),
        statistic=statistic,
        rows=counted(predictor.card.training_rows, "past case"),
        fields="\n".join(
            _field(f"field-{at}", column, required=column.name == schema.exposure)
            for at, column in enumerate(schema.features)
        ),
        columns=_names(predictor.features),
        planned=_names(planned),
        keys=_names([*schema.series, str(schema.time)]),
        ahead=outlook.ahead if outlook else "",
        period=schema.frequency.name if schema.frequency else "",
        coverage=coverage or "",
        most_bytes=limits.REQUEST_BYTES,
        megabytes=limits.REQUEST_BYTES >> 20,
        fingerprint=predictor.card.fingerprint[:12],
    )
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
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
    found = predictor.explain(record, threshold=threshold, coverage=coverage, progress=silent)
    chances = sorted((found.probabilities or {}).items(), key=lambda pair: -pair[1])
    effects = sorted(found.contributions.items(), key=lambda pair: -abs(pair[1]))
    return {
        "prediction": found.prediction,
        "chances": chances,
        "low": found.low,
        "high": found.high,
        "baseline": found.baseline,
        "reasons": [(name, found.values[name], effect) for name, effect in effects],
        "warnings": found.warnings,
    }


def _field(key: str, column: Column, *, required: bool) -> str:
    attributes = (
        f'id="{key}" data-column="{escape(column.name)}" '
        f'aria-describedby="{key}-hint {key}-error"{" required" * required}'
    )
    if isinstance(column, CategoryColumn):
        control, hint = _category_control(key, attributes, column)
    elif isinstance(column, NumberColumn):
        control, hint = _number_control(attributes, column)
    else:
        control, hint = f'<textarea {attributes} rows="3"></textarea>', ""
    return (
        f'<div class="field {column.kind}"><label for="{key}">{_text(column.name)}</label>{control}'
        f'<p class="hint" id="{key}-hint">{"Needed. " * required}{_text(hint)}</p>'
        f'<p class="error" id="{key}-error"></p></div>'
    )


def _category_control(key: str, attributes: str, column: CategoryColumn) -> tuple[str, str]:
    if len(column.levels) <= _MOST_CHOICES:
        return _select(attributes, [*column.levels, *[_OTHER] * bool(column.pooled)]), ""
    shares = dict(zip(column.levels, column.shares[FIRST_LEVEL:], strict=True))
    commonest = sorted(shares, key=lambda level: -shares[level])[:_MOST_SUGGESTIONS]
    control = f'<input {attributes} list="{key}-list">'
    control += f'<datalist id="{key}-list">{_options(sorted(commonest))}</datalist>'
    return control, f"Type to choose from {len(column.levels):,} values"


def _number_control(attributes: str, column: NumberColumn) -> tuple[str, str]:
    if column.order:
        return _select(attributes, column.order), ""
    seen = f"Past cases: {column.describe()}"
    if isinstance(column, DateColumn):
        has_times = any(value % DAY for value in (column.low, column.high, *column.edges))
        return f'<input {attributes} type="{"datetime-local" if has_times else "date"}">', seen
    if column.unit == TIME_OF_DAY:
        return f'<input {attributes} type="time">', ""
    # Not type="number", which drops a comma in silence and so turns 1,5 into 15. A phone's pad of
    # digits has no minus and no colon.
    is_plain = column.low >= 0 and (column.unit is None or column.unit.notation == "suffix")
    return f'<input {attributes} inputmode="{"decimal" if is_plain else "text"}">', seen


def _select(attributes: str, values: list[str]) -> str:
    return f'<select {attributes}><option value="">Not known</option>{_options(values)}</select>'


def _options(values: list[str]) -> str:
    return "".join(f'<option value="{escape(value)}">{_text(value)}</option>' for value in values)


def _names(names: list[str]) -> str:
    return ", ".join(f"<b>{_text(name)}</b>" for name in names)


def _text(text: str) -> str:
    return escape(printable(text))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


class Forecast:
    """Each live series' next periods. `plan` is a table's bytes, if the model needs one."""

    def __init__(self, predictor: Predictor, ahead: str, plan: bytes, name: str) -> None:
        outlook = predictor.card.outlook
        assert outlook is not None
        if not (ahead.isdecimal() and len(ahead) < 10):
            raise UsageError(f"The periods ahead must be a whole number, not {quoted(ahead)}.")
        if int(ahead) > (most := limits.SHEET_ROWS // max(len(outlook.live), 1)):
            raise HTTPException(413, f"This page forecasts at most {most:,} periods ahead.")
        events: list[Event] = []
        with uploaded(plan, name) if plan else nullcontext() as path:
            self._frame = make_forecast(
                predictor, ahead=int(ahead), data=path, coverage=COVERAGE, progress=events.append
            )
        notes = [event.text for event in events if isinstance(event, Note)]
        self._notes = [worded(renamed(text, path, name) if path else text) for text in notes]
        self._ahead, self._n_keys = int(ahead), len(predictor.schema.series)

    def shown(self) -> dict[str, Any]:
        """The first series, each with its name and its rows of period, prediction, low and high."""
        n_series = len(self._frame) // self._ahead
        n_shown = min(n_series, max(_MOST_ROWS_SHOWN // self._ahead, 1))
        series = []
        for part in self._frame.head(n_shown * self._ahead).iter_slices(self._ahead):
            name = ", ".join(map(str, part.row(0)[: self._n_keys]))
            periods = part.to_series(self._n_keys).alias("period").cast(pl.String)
            periods = periods.str.replace(r":00(\.0+)?$", "")
            series.append((name, part.select(_ANSWERS).insert_column(0, periods).rows()))
        rest = f"The first {n_shown:,} of {n_series:,} series are shown. A download has them all."
        return {"series": series, "warnings": self._notes + [rest] * (n_shown < n_series)}

    def download(self, suffix: str) -> Download:
        if suffix not in (".csv", ".xlsx"):
            raise UsageError(f"The format is csv or xlsx, not {quoted(suffix[1:])}.")
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            Destination(path := Path(folder, f"forecast{suffix}")).write(self._frame)
            return Download(path.read_bytes(), suffix, len(self._frame), self._notes)
