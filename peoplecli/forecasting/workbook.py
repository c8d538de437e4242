"""A forecast's workbook, whose second sheet has series down and periods across, with totals."""

import datetime as dt
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from typing import Any

import polars as pl

from peoplecli.forecasting.forecast import Forecast
from peoplecli.forecasting.totals import adds_up
from peoplecli.messages import shown_decimals
from peoplecli.tables.workbook import SheetSettings, column_width
from peoplecli.tables.writer import Destination

_SHEET_COLUMNS = 16_384
_HEADING_ROW = 3  # Under the title, the subtitle and an empty row.
_ANSWERS = ("prediction", "low", "high")
_TITLES = ("Total", "Low", "High")
_HEADING = {"bold": True, "font_color": "white", "bg_color": "#1F3864"}
_TOTAL: dict[str, Any] = {"bold": True, "bg_color": "#E8ECF4"}
_RANGE: dict[str, Any] = {"font_color": "#595959"}
_ANSWER_STYLES = (_TOTAL, _RANGE, _RANGE)

_Labels = tuple[Any, ...]
# The answers of each row of a forecast, by its labels.
_Answers = dict[_Labels, dict[str, Any]]


def write_forecast(
    destination: Destination, forecast: Forecast, frame: pl.DataFrame, notes: Sequence[str]
) -> None:
    """Write one of a forecast's frames. A workbook gains the sheet to read, with the `notes`."""

    def add_sheet(book: Any) -> None:
        _PlannerSheet(book, forecast, frame).fill(notes)

    destination.write(frame, SheetSettings(add_sheets=add_sheet))


class _PlannerSheet:
    """Writes the sheet from the top down, as a workbook that saves memory must be written."""

    def __init__(self, book: Any, forecast: Forecast, frame: pl.DataFrame) -> None:
        self._forecast = forecast
        self._sheet = book.add_worksheet("Forecast")
        self._style: Callable[..., Any] = cache(lambda **style: book.add_format(style))
        decimals = "0" * shown_decimals(frame["prediction"])
        self._number_format = f"#,##0.{decimals}".removesuffix(".")
        self._has_partial = False

        # The frame has `input_low` for a label named `low`, and so on.
        schema = forecast.schema
        renamed = {f"input_{name}": name for name in (*_ANSWERS, "partial")}
        labels = frame.columns[: frame.columns.index("prediction")]
        names = [name if name in schema.series else renamed.get(name, name) for name in labels]
        self._series_names = [name for name in names if name in schema.series]
        self._n_left = max(len(self._series_names), 1)
        is_series = [name in schema.series for name in names]
        is_period = [name not in schema.series for name in names]

        self._grid: dict[_Labels, _Answers] = defaultdict(dict)
        for row, answer in _answers_of(frame).items():
            self._grid[tuple(compress(row, is_series))][tuple(compress(row, is_period))] = answer
        self._periods = sorted({period for row in self._grid.values() for period in row if period})

        def totals(names: Sequence[str]) -> _Answers:
            return _answers_of(forecast.totals(names) if adds_up(schema) else None)

        self._by_series = totals(self._series_names)
        self._by_period = totals(list(compress(names, is_period)))
        self._overall = totals([]).get(())
        if not self._series_names:
            self._by_period = self._grid.pop(())

    def fill(self, notes: Sequence[str]) -> None:
        sheet = self._sheet
        title = f"Forecast of {self._forecast.schema.target.name}"
        sheet.write_string(0, 0, title, self._style(bold=True, font_size=14))
        if self._n_left + len(self._periods) + len(_ANSWERS) > _SHEET_COLUMNS:
            sheet.write_string(1, 0, "There are too many periods to lay out across a sheet.")
            return
        subtitle = f"Low and High are the ends of a {self._forecast.coverage * 100:g}% range."
        if not self._by_period:
            subtitle = "These forecasts cannot be added up. The first sheet has their ranges."
        sheet.write_string(1, 0, subtitle, self._style(**_RANGE))
        self._write_headings()

        row = _HEADING_ROW + 1
        for labels, answers in self._grid.items():
            self._write_series(row, labels, answers)
            row += 1
        if self._by_period:
            self._write_totals(row)
            row += len(_ANSWERS)
        if self._has_partial:
            notes = [*notes, "A total in italics covers only a part of its series or periods."]
        for line, note in enumerate(notes, row + 1):
            sheet.write_string(line, 0, note, self._style(**_RANGE))

        sheet.freeze_panes(_HEADING_ROW + 1, self._n_left)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.repeat_rows(_HEADING_ROW)
        sheet.repeat_columns(0, self._n_left - 1)

    def _write_headings(self) -> None:
        sheet = self._sheet
        for column, name in enumerate(self._series_names or [""]):
            labels = [str(key[column]) for key in self._grid]
            sheet.set_column(column, column, column_width([name, "Total", *labels]))
            sheet.write_string(_HEADING_ROW, column, name, self._style(**_HEADING))

        headings = [
            labels[0] if len(labels) == 1 else " ".join(map(str, labels))
            for labels in self._periods
        ]
        date_format = _date_format(headings)
        shown = [date_format if isinstance(name, dt.date) else str(name) for name in headings]
        if self._overall:
            headings += _TITLES
        rows = [*self._grid.values(), self._by_series, self._by_period]
        answers = [self._overall, *(answer for row in rows for answer in row.values())]
        largest = max(abs(answer["high"]) for answer in answers if answer)
        widest_number = f"{largest:,.0f}{self._number_format.removeprefix('#,##0')}"
        width = column_width([widest_number, "Total", *shown])
        sheet.set_column(self._n_left, self._n_left + len(headings) - 1, width)
        style = self._style(**_HEADING, align="right", num_format=date_format)
        for column, heading in enumerate(headings, self._n_left):
            if isinstance(heading, dt.date) and heading.year > 1900:
                sheet.write_datetime(_HEADING_ROW, column, heading, style)
            else:
                sheet.write_string(_HEADING_ROW, column, str(heading), style)

    def _write_series(self, row: int, labels: _Labels, answers: _Answers) -> None:
        for column, label in enumerate(labels):
            self._sheet.write_string(row, column, "(none)" if label is None else str(label))
        for column, period in enumerate(self._periods, self._n_left):
            self._write_number(row, column, answers.get(period), "prediction", {})
        total = self._by_series.get(labels)
        for column, (name, style) in enumerate(zip(_ANSWERS, _ANSWER_STYLES, strict=True)):
            self._write_number(row, self._n_left + len(self._periods) + column, total, name, style)

    def _write_totals(self, first_row: int) -> None:
        """Three rows: each period's total, and the ends of its range."""
        answers = [*map(self._by_period.get, self._periods), self._overall]
        for index, (name, style) in enumerate(zip(_ANSWERS, _ANSWER_STYLES, strict=True)):
            row = first_row + index
            for column in range(self._n_left):
                title = "" if column else _TITLES[index]
                self._sheet.write_string(row, column, title, self._style(**style))
            for column, answer in enumerate(answers, self._n_left):
                self._write_number(row, column, answer, name, style)
            if index == 0:  # The overall range also ends the columns of ranges.
                for column, end in enumerate(("low", "high"), self._n_left + len(answers)):
                    self._write_number(row, column, answers[-1], end, style)

    def _write_number(
        self, row: int, column: int, answer: dict[str, Any] | None, name: str, style: dict[str, Any]
    ) -> None:
        if answer is None or answer[name] is None or not math.isfinite(answer[name]):
            return
        is_partial = bool(answer.get("partial"))
        self._has_partial |= is_partial
        cell_style = self._style(**style, italic=is_partial, num_format=self._number_format)
        self._sheet.write_number(row, column, answer[name], cell_style)


def _answers_of(frame: pl.DataFrame | None) -> _Answers:
    if frame is None:
        return {}
    n_labels = frame.columns.index("prediction")
    names = frame.columns[n_labels:]
    return {
        row[:n_labels]: dict(zip(names, row[n_labels:], strict=True)) for row in frame.iter_rows()
    }


def _date_format(headings: Sequence[object]) -> str:
    if any(isinstance(heading, dt.datetime) for heading in headings):
        return "ddd d mmm yyyy hh:mm"
    are_months = len(headings) > 1 and all(getattr(date, "day", 1) == 1 for date in headings)
    return "mmm yyyy" if are_months else "ddd d mmm yyyy"
