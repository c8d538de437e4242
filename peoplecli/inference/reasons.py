"""Why a row got its answer: Shapley values of its columns, and the effect of its words.

Columns are compared with a background of made-up rows, drawn from each column's own training
distribution.
"""

import math
import re
import threading
from collections.abc import Callable, Sequence

import numpy as np

from peoplecli.arrays import Floats, Integers, Strings
from peoplecli.inference.engines import Engine
from peoplecli.model.card import Card
from peoplecli.schema.rows import Rows
from peoplecli.schema.text import MOST_CHARACTERS

# Explaining one record: up to this many columns, every subset of them is scored.
EXACT_COLUMNS = 10
BACKGROUND_ROWS = 50
# With more columns, about this many rows are scored along random paths.
_SAMPLED_ROWS = 100_000

# Ranking many rows' reasons: how many rows may be scored for each.
_SCORED_ROWS_PER_ROW = 200
# A column costs two of those, one on a path and one on its reverse. In a wider table, each row's
# paths cover only this many columns.
_MAX_PATH_COLUMNS = _SCORED_ROWS_PER_ROW // 2
_MAX_STARTS = 8
# A number's effect is bounded by those of this many background values on each side of it.
_NEIGHBOURS = 2
_MAX_CELLS_PER_BATCH = 500_000
# `Reasons.either_way` leaves out an effect under this share of a usual row's largest one.
_NEGLIGIBLE_SHARE = 0.03
# Stands for a column's index where a row has fewer reasons than were asked for.
NO_REASON = -1

_MAX_VALUE_CHARACTERS = 80
_WORD = re.compile(r"[^\W_]+")

# The function to explain. It gives one number for each row, such as the probability of one class.
ValueFunction = Callable[[Rows], Floats]
# From signed effects to the strengths that they are ranked by.
_Ranking = Callable[[Floats], Floats]


def shapley(value: ValueFunction, row: Rows, background: Rows) -> tuple[float, Floats]:
    """The mean value over the background, and what each column of one row adds to it."""
    n_columns = len(row.columns)
    baseline = float(value(background).mean(dtype=np.float64))
    if n_columns <= EXACT_COLUMNS:
        return baseline, _exact_shapley(value, row, background)
    rows_per_repeat = 2 * len(background) * (n_columns + 1)
    n_repeats = max(_SAMPLED_ROWS // rows_per_repeat, 1)
    starts = background.map(lambda array: np.tile(array, n_repeats))
    return baseline, _sampled_shapley(value, row, starts)[:, 0]


def _exact_shapley(value: ValueFunction, row: Rows, background: Rows) -> Floats:
    """`[columns]` Shapley values of one row, from every subset of its n columns.

    Column j gets the sum, over subsets S without j, of (v(S + j) - v(S)) / (n * C(n - 1, |S|)).
    v(S) is the mean value with the row's cells in S and a background row's cells elsewhere.
    """
    n_columns = len(row.columns)
    subsets = np.arange(1 << n_columns)  # Bit j says whether column j is in the subset.
    in_subset = ((subsets >> np.arange(n_columns)[:, None]) & 1).astype(bool)  # [columns, subsets]
    subset_values = np.zeros(len(subsets))
    for index in range(len(background)):
        mixed = background[np.full(len(subsets), index)]
        for column, row_column, mask in zip(mixed.columns, row.columns, in_subset, strict=True):
            column[mask] = row_column[0]
        subset_values += value(mixed).astype(np.float64) / len(background)

    weight_by_size = np.array(
        [1 / (n_columns * math.comb(n_columns - 1, size)) for size in range(n_columns)]
    )
    sizes = in_subset.sum(axis=0)
    shapley_values = np.zeros(n_columns)
    for index, mask in enumerate(in_subset):
        without_column = subsets[~mask]
        with_column = without_column | (1 << index)
        gains = subset_values[with_column] - subset_values[without_column]
        shapley_values[index] = weight_by_size[sizes[without_column]] @ gains
    return shapley_values


def _sampled_shapley(value: ValueFunction, rows: Rows, starts: Rows) -> Floats:
    """`[columns, N]` Shapley values, from one random order and its reverse for each start.

    A path begins at a start, and takes a row's cells one column at a time. A column's Shapley
    value is the mean change in `value` at its step.
    """
    row_columns = rows.columns
    n_columns = len(row_columns)
    n_rows = len(rows)
    rng = np.random.default_rng(0)
    orders = rng.permuted(np.tile(range(n_columns), (len(starts), 1)), axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])  # [paths, steps]
    n_paths = len(orders)

    # Where each path of each row has got to. `state_columns` are `[paths, N]` views of it.
    state = starts[np.tile(np.arange(len(starts)), 2).repeat(n_rows)]
    state_columns = [column.reshape(n_paths, n_rows) for column in state.columns]
    state_values = np.tile(value(starts).astype(np.float64), 2).repeat(n_rows)
    gains = np.zeros((n_columns, n_rows))
    for column_by_path in orders.T:
        has_changed = np.empty((n_paths, n_rows), dtype=bool)
        for path, column in enumerate(column_by_path):
            has_changed[path] = state_columns[column][path] != row_columns[column]
            state_columns[column][path] = row_columns[column]
        changed = np.flatnonzero(has_changed)
        if len(changed):
            previous_values = state_values.copy()
            state_values[changed] = value(state[changed])
            step_gains = (state_values - previous_values).reshape(n_paths, n_rows)
            np.add.at(gains, column_by_path, step_gains)
    return gains / n_paths


def _sampled_shapley_among(
    value: ValueFunction, rows: Rows, start: Rows, chosen_columns: Integers
) -> Floats:
    """As `_sampled_shapley` from one start, for each row's `[K, N]` chosen columns. Others get 0.

    Those others change together: last on the path from the start, and so first on its reverse,
    which is walked backwards from the row itself.
    """
    n_rows = len(rows)
    starts = start[np.zeros(n_rows, np.int64)]
    # The first N paths go from the start towards the rows, and the next N the other way.
    state = Rows.concatenate([starts, rows])
    ends = Rows.concatenate([rows, starts])
    state_values = value(state).astype(np.float64)
    gains = np.zeros((len(rows.columns), n_rows))
    for column_by_row in np.random.default_rng(0).permutation(chosen_columns):
        # Columns are numbered through the numbers, the codes and then the texts.
        column_by_path = np.tile(column_by_row, 2)
        for state_array, end_array in zip(state.arrays, ends.arrays, strict=True):
            paths = np.flatnonzero((column_by_path >= 0) & (column_by_path < len(state_array)))
            columns = column_by_path[paths]
            state_array[columns, paths] = end_array[columns, paths]
            column_by_path = column_by_path - len(state_array)
        previous_values = state_values
        state_values = value(state).astype(np.float64)
        forward_change, backward_change = (state_values - previous_values).reshape(2, n_rows)
        gains[column_by_row, np.arange(n_rows)] = (forward_change - backward_change) / 2
    return gains


def _effect_upper_bounds(rows: Rows, background: Rows, background_effects: Floats) -> Floats:
    """`[columns, N]`: for each cell, the largest effect of similar cells in the background.

    The bound is infinite where there is none, as for a rare category, an outlier or any text.
    """
    bounds = np.full((len(background_effects), len(rows)), np.inf)
    neighbour_offsets = np.arange(-_NEIGHBOURS, _NEIGHBOURS)[:, None]
    for column, (values, seen) in enumerate(zip(rows.numbers, background.numbers, strict=True)):
        order = np.argsort(seen)  # Missing values sort last, where `searchsorted` looks for them.
        ranks = np.searchsorted(seen[order], values) + neighbour_offsets
        neighbours = order[ranks.clip(0, len(seen) - 1)]  # [2 * _NEIGHBOURS, N]
        has_similar = (values >= np.fmin.reduce(seen)) & (values <= np.fmax.reduce(seen))
        has_similar |= np.isnan(values) & np.isnan(seen).any()
        largest_effects = background_effects[column, neighbours].max(axis=0)
        bounds[column, has_similar] = largest_effects[has_similar]
    categories = zip(rows.codes, background.codes, strict=True)
    for column, (codes, seen) in enumerate(categories, start=len(rows.numbers)):
        for code in np.unique(seen):
            bounds[column, codes == code] = background_effects[column, seen == code].max()
    return bounds


class Reasons:
    """Ranks the columns of many rows by Shapley values that are cheap enough to stream.

    They are sampled from a few starts, on the link's scale, where effects nearly add up. The bias
    from using so few starts is then about the same for every row. It is measured on the background,
    whose true Shapley values average zero, and subtracted. In a wide table, a row's paths cover
    only the columns with the largest possible effects, so the cost does not grow with the width.
    """

    def __init__(self, engine: Engine, card: Card) -> None:
        schema = card.schema
        self._card = card
        self._engine = engine
        self._target = schema.target
        self._n_columns = len(schema.features)
        self._background = schema.background(2 * BACKGROUND_ROWS)
        affordable_starts = _SCORED_ROWS_PER_ROW // (2 * self._n_columns)
        self._starts = self._background[: int(np.clip(affordable_starts, 1, _MAX_STARTS))]
        # For each output, the `[columns, background rows]` Shapley values, made on first use.
        self._background_effects: dict[int, Floats] = {}
        self._lock = threading.Lock()  # Otherwise, each thread would compute them.

    def strongest(self, rows: Rows, outputs: Floats, count: int) -> Integers:
        """`[count, N]` indices into `Rows.columns`, strongest first, padded with `NO_REASON`."""
        rank_by = self._target.reason_strengths
        return _ranked(rank_by(self._effects(rows, outputs, rank_by, min_share=0)), count)

    def either_way(self, rows: Rows, outputs: Floats, count: int) -> tuple[Integers, Strings]:
        """As `strongest`, by size alone, with each one's direction, such as " (lowers price)"."""
        effects = self._effects(rows, outputs, np.abs, min_share=_NEGLIGIBLE_SHARE)
        columns = _ranked(np.abs(effects), count)
        subjects = [f"the chance of {label}" for label in self._target.classes]
        labels = [
            [f" ({verb} {subject})" for subject in subjects or [self._target.name]]
            for verb in ("lowers", "raises")
        ]
        raises = (np.take_along_axis(effects, columns, axis=0) > 0).astype(int)
        return columns, np.array(labels, object)[raises, self._target.explained_outputs(outputs)]

    def _effects(self, rows: Rows, outputs: Floats, rank_by: _Ranking, min_share: float) -> Floats:
        """`[columns, N]` effects on each row's explained output."""
        explained_outputs = self._target.explained_outputs(outputs)
        cells_per_row = 2 * len(self._starts) * self._n_columns
        batch_size = max(_MAX_CELLS_PER_BATCH // cells_per_row, 1)
        effects = np.zeros((self._n_columns, len(rows)))
        for output in np.unique(explained_outputs).tolist():
            positions = np.flatnonzero(explained_outputs == output)
            for start in range(0, len(positions), batch_size):
                batch = positions[start : start + batch_size]
                effects[:, batch] = self._effects_on(output, rows[batch], rank_by, min_share)
        effects[self._card.unknown_cells(rows)] = 0
        return effects

    def _effects_on(self, output: int, rows: Rows, rank_by: _Ranking, min_share: float) -> Floats:
        """`[columns, N]` effects on one output; 0 if under `min_share` of a usual row's largest."""
        target = self._target

        def value(mixed: Rows) -> Floats:
            return target.link(self._engine.outputs(mixed)[:, output])

        with self._lock:
            if output not in self._background_effects:
                effects = _sampled_shapley(value, self._background, self._starts)
                self._background_effects[output] = effects
        background_effects = self._background_effects[output]
        bias = background_effects.mean(axis=1, keepdims=True)
        background_effects = background_effects - bias
        if self._n_columns <= _MAX_PATH_COLUMNS:
            effects = _sampled_shapley(value, rows, self._starts) - bias
        else:
            bounds = _effect_upper_bounds(rows, self._background, rank_by(background_effects))
            chosen_columns = np.argsort(-bounds, axis=0, kind="stable")[:_MAX_PATH_COLUMNS]
            is_chosen = np.zeros(bounds.shape, dtype=bool)
            np.put_along_axis(is_chosen, chosen_columns, True, axis=0)
            effects = _sampled_shapley_among(value, rows, self._starts, chosen_columns) - bias
            effects *= is_chosen
        usual_largest = np.median(np.abs(background_effects).max(axis=0))
        return np.where(np.abs(effects) > min_share * usual_largest, effects, 0)


def _ranked(strengths: Floats, count: int) -> Integers:
    """`[count, N]`: the columns of largest strength above 0, padded with `NO_REASON`."""
    ranked = np.argsort(-strengths, axis=0, kind="stable")[:count]
    has_effect = np.take_along_axis(strengths, ranked, axis=0) > 0
    columns = np.where(has_effect, ranked, NO_REASON)
    return np.pad(columns, [(0, count - len(columns)), (0, 0)], constant_values=NO_REASON)


def reason_text(column: str, value: object) -> str:
    """A reason as "name=value", with a long value cut short."""
    text = "" if value is None else str(value).strip()
    if len(text) > _MAX_VALUE_CHARACTERS:
        text = text[: _MAX_VALUE_CHARACTERS - len("...")] + "..."
    return f"{column}={text}"


def words_of(text: str) -> list[str]:
    """The distinct words in the part of a text that models read, in lower case."""
    return list(dict.fromkeys(_WORD.findall(text[:MOST_CHARACTERS].lower())))


def word_effects(engine: Engine, rows: Rows, column: int, words: Sequence[str]) -> Floats:
    """`[N, outputs]`: what row i's outputs lose when `words[i]` is taken out of a text column."""
    without_words = rows.map(np.copy)
    for row, word in enumerate(words):
        text = rows.texts[column, row][:MOST_CHARACTERS]
        whole_word = rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        without_words.texts[column, row] = re.sub(whole_word, "", text, flags=re.IGNORECASE)
    return engine.outputs(rows).astype(np.float64) - engine.outputs(without_words)
