"""`forecast`: the periods to come, from a model of series."""

import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from peoplecli.config import column_names
from peoplecli.errors import installed_packages
from peoplecli.events import Progress, Reporter
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE, make_forecast
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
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
        ahead: How many periods. By default, those that it was trained for, or else one season.
        data: The plan: a path or a frame with the future values of the model's other columns.
        coverage: How often the truth should lie between `low` and `high`.
        total_by: Sum within these: series columns, the time column, "week", "month", "quarter"
            or "year".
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
    frame = make_forecast(
        predictor,
        ahead=ahead,
        data=data,
        coverage=coverage,
        total_by=column_names(total_by),
        options=options,
        progress=Reporter(progress),
    )
    if destination:
        destination.write(frame)
    return frame


def _output_path(output: str, name: str) -> Path | None:
    """The file to write, or None for stdout. A folder gets a file named after the model."""
    path = Path(output)
    if output.endswith(("/", os.sep)) or path.is_dir():
        return path / f"{name}.tsv"
    return None if output == "-" or is_stdout(path) else path
