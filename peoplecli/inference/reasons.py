"""Why a row got its answer: Shapley values of its columns, and the effect of its words.

Columns are compared with a background of made-up rows, drawn from each column's own training
distribution.
"""

import math
import re
import threading
from collections.abc import Callable, Sequence

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.inference.engines import Engine
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tasks import Regression

EXACT_COLUMNS = 10
BACKGROUND_ROWS = 50
_SAMPLED_ROWS = 100_000
# What a row's reasons may cost, in rows scored.
_REASON_ROWS = 200
# Each column on a row's paths costs two of those. A wider table is screened down to this many.
_PATH_COLUMNS = _REASON_ROWS // 2
_NEIGHBOURS = 2
_CELLS_AT_ONCE = 500_000
_LONGEST_VALUE = 80
_WORD = re.compile(r"[^\W_]+")

# One number for each row, such as the probability of one class.
Value = Callable[[Rows], Floats]


def shapley(value: Value, row: Rows, background: Rows) -> tuple[float, Floats]:
    """The mean value over the background, and what each column of one row adds to it."""
    n_columns = len(row.columns)
    baseline = float(value(background).mean(dtype=np.float64))
    if n_columns <= EXACT_COLUMNS:
        return baseline, _exact(value, row, background)
    repeats = max(_SAMPLED_ROWS // (2 * len(background) * (n_columns + 1)), 1)
    starts = background.map(lambda array: np.tile(array, repeats))
    return baseline, _sampled(value, row, starts)[:, 0]


def _exact(value: Value, row: Rows, background: Rows) -> Floats:
    n_columns = len(row.columns)
    subsets = np.arange(1 << n_columns)
    known = (subsets >> np.arange(n_columns)[:, None] & 1).astype(bool)
    worth = np.zeros(len(subsets))
    for at in range(len(background)):
        mixed = background[np.full(len(subsets), at)]
        for column, own, where in zip(mixed.columns, row.columns, known, strict=True):
            column[where] = own[0]
        worth += value(mixed).astype(np.float64) / len(background)
    weights = np.array([1 / (n_columns * math.comb(n_columns - 1, k)) for k in range(n_columns)])
    sizes = known.sum(axis=0)
    return np.array(
        [
            weights[sizes[~has]] @ (worth[subsets[~has] | 1 << column] - worth[~has])
            for column, has in enumerate(known)
        ]
    )


def _sampled(value: Value, rows: Rows, starts: Rows) -> Floats:
    """`[columns, N]` Shapley values, from one random order and its reverse for each start.

    A path begins at a start, and takes a row's own values one column at a time.
    """
    own, n_rows = rows.columns, len(rows)
    orders = np.random.default_rng(0).permuted(np.tile(range(len(own)), (len(starts), 1)), axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    state = starts[np.tile(np.arange(len(starts)), 2).repeat(n_rows)]
    paths = [column.reshape(len(orders), n_rows) for column in state.columns]
    worth = np.tile(value(starts).astype(np.float64), 2).repeat(n_rows)
    gains = np.zeros((len(own), n_rows))
    for step in orders.T:
        changed = np.array([paths[column][at] != own[column] for at, column in enumerate(step)])
        for at, column in enumerate(step):
            paths[column][at] = own[column]
        if len(moved := np.flatnonzero(changed)):
            before, worth[moved] = worth.copy(), value(state[moved])
            np.add.at(gains, step, (worth - before).reshape(len(orders), n_rows))
    return gains / len(orders)


def _sampled_among(value: Value, rows: Rows, start: Rows, chosen: Integers) -> Floats:
    """As `_sampled` from one start, for each row's own `[K, N]` columns. The others get 0.

    Those others move as one: last on the path from the start, and first on its reverse, which is
    walked backwards from the row itself.
    """
    n_rows = len(rows)
    starts, everyone = start[np.zeros(n_rows, np.int64)], np.arange(n_rows)
    state, ends = Rows.concatenate([starts, rows]), Rows.concatenate([rows, starts])
    worth = value(state).astype(np.float64)
    gains = np.zeros((len(rows.columns), n_rows))
    for step in np.random.default_rng(0).permutation(chosen):
        columns = np.tile(step, 2)
        for block, end in zip(state.arrays, ends.arrays, strict=True):
            paths = np.flatnonzero((columns >= 0) & (columns < len(block)))
            block[columns[paths], paths] = end[columns[paths], paths]
            columns = columns - len(block)
        before, worth = worth, value(state).astype(np.float64)
        gained, lost = (worth - before).reshape(2, n_rows)
        gains[step, everyone] = (gained - lost) / 2
    return gains


def _hopes(rows: Rows, background: Rows, effects: Floats) -> Floats:
    """`[columns, N]`: the largest of the `effects` that like values had in the background.

    A value like none there, such as a rare category, an outlier or any text, may be the strongest.
    """
    hopes = np.full((len(effects), len(rows)), np.inf)
    for at, (own, known) in enumerate(zip(rows.numbers, background.numbers, strict=True)):
        order = np.argsort(known)  # Missing values sort last, and are found there.
        near = np.searchsorted(known[order], own) + np.arange(-_NEIGHBOURS, _NEIGHBOURS)[:, None]
        like = (own >= np.fmin.reduce(known)) & (own <= np.fmax.reduce(known))
        like |= np.isnan(own) & np.isnan(known).any()
        hopes[at, like] = effects[at, order[near.clip(0, len(known) - 1)]].max(axis=0)[like]
    pairs = zip(rows.codes, background.codes, strict=True)
    for at, (own, known) in enumerate(pairs, len(rows.numbers)):
        for code in np.unique(known):
            hopes[at, own == code] = effects[at, known == code].max()
    return hopes


class Reasons:
    """Ranks the columns of many rows by Shapley values that are cheap enough to stream.

    They are sampled from a few starts, on the scale where effects nearly add up. The error that
    those starts bring is then about the same for every row, and is measured on the background
    itself, whose true values average zero. In a wide table, a row's paths cover only the columns
    whose values did most in the background, so the number of rows scored does not grow with it.
    """

    def __init__(self, engine: Engine, schema: Schema) -> None:
        self._engine, self._schema = engine, schema
        self._background = schema.background(2 * BACKGROUND_ROWS)
        self._n_columns = len(schema.features)
        self._starts = self._background[: int(np.clip(_REASON_ROWS // (2 * self._n_columns), 1, 8))]
        self._known: dict[int, Floats] = {}
        self._lock = threading.Lock()  # Threads would each measure the background otherwise.

    def strongest(self, rows: Rows, outputs: Floats, count: int) -> Integers:
        """`[count, N]` columns in row order, strongest first, and -1 where none is left."""
        explained = self._schema.target.explained_outputs(outputs)
        effects = np.zeros((self._n_columns, len(rows)))
        step = max(_CELLS_AT_ONCE // (2 * len(self._starts) * self._n_columns), 1)
        for output in np.unique(explained).tolist():
            own = np.flatnonzero(explained == output)
            for part in np.split(own, range(step, len(own), step)):
                effects[:, part] = self._strengths(rows[part], output)
        ranked = np.argsort(-effects, axis=0, kind="stable")[:count]
        chosen = np.where(np.take_along_axis(effects, ranked, axis=0) > 0, ranked, -1)
        return np.pad(chosen, [(0, count - len(chosen)), (0, 0)], constant_values=-1)

    def _strengths(self, rows: Rows, output: int) -> Floats:
        """`[columns, N]` effects towards a class, or for a regression, their sizes."""
        target = self._schema.target
        strength = np.abs if isinstance(target, Regression) else np.positive

        def value(mixed: Rows) -> Floats:
            return target.link(self._engine.outputs(mixed)[:, output])

        with self._lock:
            if output not in self._known:
                self._known[output] = _sampled(value, self._background, self._starts)
        offsets = self._known[output].mean(axis=1, keepdims=True)
        if self._n_columns <= _PATH_COLUMNS:
            effects = _sampled(value, rows, self._starts) - offsets
        else:
            hopes = _hopes(rows, self._background, strength(self._known[output] - offsets))
            chosen = np.argsort(-hopes, axis=0, kind="stable")[:_PATH_COLUMNS]
            walked = np.zeros(hopes.shape, dtype=bool)
            np.put_along_axis(walked, chosen, True, axis=0)
            effects = (_sampled_among(value, rows, self._starts, chosen) - offsets) * walked
        strengths: Floats = strength(effects)
        return strengths


def reason_text(column: str, value: object) -> str:
    text = "" if value is None else str(value).strip()
    return f"{column}={text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + '...'}"


def words_of(text: str) -> list[str]:
    """The distinct words near the start of a text, in lower case."""
    return list(dict.fromkeys(_WORD.findall(text[:MOST_CHARACTERS].lower())))


def word_effects(engine: Engine, rows: Rows, column: int, words: Sequence[str]) -> Floats:
    """`[N, outputs]`: what each row's outputs lose when its word is taken out of a text column."""
    without = rows.map(np.copy)
    for at, word in enumerate(words):
        head = rows.texts[column, at][:MOST_CHARACTERS]
        pattern = rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        without.texts[column, at] = re.sub(pattern, "", head, flags=re.IGNORECASE)
    return engine.outputs(rows).astype(np.float64) - engine.outputs(without)
