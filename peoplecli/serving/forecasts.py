"""The forecast that a series' page shows and downloads."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from starlette.exceptions import HTTPException

from peoplecli import limits
from peoplecli.errors import UsageError
from peoplecli.events import Event, Note
from peoplecli.inference.forecasts import make_forecast
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, worded
from peoplecli.serving.page import COVERAGE
from peoplecli.serving.uploads import Download, renamed, uploaded
from peoplecli.tables.writer import Destination

_MOST_ROWS_SHOWN = 20_000
_ANSWERS = ["prediction", "low", "high"]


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
