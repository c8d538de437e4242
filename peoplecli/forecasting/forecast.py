"""A forecast: the rows of some series for periods after their history, their answers and totals."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats
from peoplecli.config import real_number
from peoplecli.errors import PeopleError
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting.plans import Columns, ForecastGrid, ForecastPlan, future_rows
from peoplecli.forecasting.refusals import require_outlook, totals_refusal
from peoplecli.forecasting.totals import ForecastTotals, is_level
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted, option, quoted
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source

DEFAULT_COVERAGE = 0.9


class Forecast:
    """The forecast that these arguments of `peoplecli.forecast` ask for. `data` is the plan.

    Its rows are counted at once, and predicted when first needed.
    """

    def __init__(
        self,
        predictor: Predictor,
        *,
        ahead: int | None = None,
        data: Source | None = None,
        coverage: float = DEFAULT_COVERAGE,
        options: ReadOptions | None = None,
        progress: Progress = silent,
    ) -> None:
        card = predictor.card
        self.schema = card.schema
        self._predictor = predictor
        self._progress = progress
        self._outlook = require_outlook(predictor, progress)
        self.coverage = coverage
        self._cutoffs = card.cutoffs(real_number(option("coverage"), coverage))
        n_periods = self._outlook.ahead if ahead is None else ahead
        self.grid = ForecastGrid.whole(card.schema, self._outlook, n_periods)
        self._planned: dict[str, Array] = {}
        if data is not None:
            plan = ForecastPlan.read(card, data, options or ReadOptions(), progress)
            self.grid, self._planned = plan.place(
                self.grid, self._outlook.last, leads=ahead is None, progress=progress
            )
        for note in self._series_notes():
            progress(note)

    @cached_property
    def outputs(self) -> Floats:
        """`[rows, 2]`: the prediction and the spread of each of the grid's rows."""
        rows = future_rows(self._predictor.card, self.grid, self._planned, self._progress)
        return self._predictor.outputs(rows)

    def frame(
        self, total_by: Sequence[str] = (), check_rows: Callable[[int], None] = lambda n_rows: None
    ) -> pl.DataFrame:
        """The frame that `peoplecli.forecast` returns. `check_rows` first receives its length."""
        if not total_by:
            check_rows(int(self.grid.present.sum()))
            return _as_frame(self.grid.labels(self.grid.present), self._answers)
        totals = self._totals(total_by)
        if isinstance(totals, PeopleError):
            raise totals
        check_rows(len(totals))
        if is_level(self.schema):
            name = quoted(self.schema.target.name)
            text = f"These totals are sums, though {name} seems to be an average or a level."
            self._progress(Note(text, warning=True))
        return _as_frame(*totals.add_up(self.outputs, self._answers, self.coverage, self._progress))

    def totals(self, names: Sequence[str]) -> pl.DataFrame | None:
        """As `frame`, with no note, and None for a refusal. No name gives the grand total."""
        totals = self._totals(names)
        if isinstance(totals, PeopleError):
            return None
        return _as_frame(*totals.add_up(self.outputs, self._answers, self.coverage, silent))

    def _totals(self, names: Sequence[str]) -> ForecastTotals | PeopleError:
        totals = ForecastTotals(self.grid, names, self._outlook.correlations, self._is_total)
        return totals_refusal(self._predictor, self._outlook, totals) or totals

    @cached_property
    def _answers(self) -> Columns:
        return self.schema.target.columns(self.outputs, self._cutoffs)

    @cached_property
    def _is_total(self) -> Flags:
        return self.grid.are_among(self._outlook.total_series)

    def _series_notes(self) -> list[Note]:
        """Notes on the series that are new, have ended, or are sums of the others."""
        grid = self.grid
        notes = []
        is_added = np.arange(len(grid.present)) >= len(self._outlook.live)
        is_added &= grid.present.any(axis=1)
        if is_added.any():
            text = (
                f"The plan adds {grid.list_series(is_added)}, of which the model has no recent "
                "history, so that forecast is a rough guess."
            )
            hint = f"Check the spelling. With {option('ahead')}, only current series are forecast."
            notes.append(Note(text, warning=True, hint=hint))
        elif self._outlook.n_ended:
            ended = counted(self._outlook.n_ended, "series", "series")
            notes.append(
                Note(f"The forecast leaves out {ended} that ended before the history did.")
            )
        if self._is_total.any():
            names = grid.list_series(self._is_total)
            notes.append(Note(f"Totals leave out {names}, which the other series add up to."))
        return notes


def _as_frame(labels: Columns, answers: Columns) -> pl.DataFrame:
    # A key column may have the name of an answer, such as "low".
    labels = {f"input_{name}" if name in answers else name: labels[name] for name in labels}
    rounded = {name: _to_seven_digits(answers[name]) for name in ("prediction", "low", "high")}
    return pl.DataFrame(labels | answers | rounded)


def _to_seven_digits(values: pl.Series) -> pl.Series:
    """Rounded to the digits of the model's float32, or to a whole number if that has more."""
    numbers = values.to_numpy()
    n_whole_digits = np.floor(np.log10(np.abs(numbers).clip(1e-16))) + 1
    scales = 10 ** (7 - n_whole_digits).clip(0)
    return pl.Series(np.round(numbers * scales) / scales + 0.0)  # Adding 0 turns -0 into 0.
