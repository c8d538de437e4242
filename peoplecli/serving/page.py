"""The server's page: a form of the model's columns, made with the standard library alone."""

import base64
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from peoplecli import limits
from peoplecli.errors import ModelError
from peoplecli.events import silent
from peoplecli.inference.plans import planned_columns
from peoplecli.inference.predictor import Predictor
from peoplecli.inference.records import Record
from peoplecli.messages import counted, printable
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.schema.periods import DAY
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.units import TIME_OF_DAY

COVERAGE = 0.9
_MOST_CHOICES = 50
_MOST_SUGGESTIONS = 2_000
_OTHER = "(something else)"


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
