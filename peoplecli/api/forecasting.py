"""`forecast`: the periods to come, from a model of series."""

import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from peoplecli.config import column_names
from peoplecli.errors import installed_packages
from peoplecli.events import Event, Note, Progress, Reporter
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE, Forecast
from peoplecli.forecasting.workbook import write_forecast
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import worded
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.writer import Destination, is_stdout


@installed_packages()
def forecast(
    model: Model | StrPath,
    *,
    ahead: int | None = None,
    data: Source | None = None,
    coverage: float = DEFAULT_COVERAGE,
    total_by: Sequence[str] = (),
    output: StrPath | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> pl.DataFrame:
    """Forecast each live series for the periods after its history, with a range.

    Args:
        model: A `Model` of series, its name or path, or an .onnx file.
        ahead: How many periods. By default, the plan's, or else as trained, or else one season.
        data: The plan: a path or a frame of the series and periods to forecast, with the future
            values of the model's other columns.
        coverage: How often the truth should lie between `low` and `high`.
        total_by: Sum within these: series columns, the time column, "hour", "day", "week",
            "month", "quarter" or "year".
        output: Also write the forecast to this file, as `score` would, or to "-" for stdout.
        options: How to read the plan, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    predictor = Predictor(model, home=home)
    destination = None
    if output is not None:
        destination = Destination(_output_path(os.fspath(output), predictor.name))
        check_outputs([destination.path], [predictor.model or model, data])
    reporter = Reporter(progress)
    notes = []  # For a workbook's reader, who like a page's has no flags to give.

    def report(event: Event) -> None:
        if isinstance(event, Note):
            notes.append(worded(event.text, "http"))
        reporter(event)

    planned = Forecast(
        predictor, ahead=ahead, data=data, coverage=coverage, options=options, progress=report
    )
    if destination is None:
        return planned.frame(column_names(total_by))
    frame = planned.frame(column_names(total_by), destination.check_rows)
    write_forecast(destination, planned, frame, notes)
    return frame


def _output_path(output: str, name: str) -> Path | None:
    """The file to write, or None for stdout. A folder gets a file named after the model."""
    path = Path(output)
    if output.endswith(("/", os.sep)) or path.is_dir():
        return path / f"{name}.tsv"
    return None if output == "-" or is_stdout(path) else path
