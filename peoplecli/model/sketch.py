"""Row hashes, and a bottom-k sketch of them that tells which rows a model was trained on."""

import hashlib
from collections.abc import Iterable

import numpy as np

from peoplecli.arrays import Array, Floats
from peoplecli.schema.rows import Examples
from peoplecli.tables.categories import RARE, UNSEEN

SKETCH_SIZE = 8_192
_SHUFFLED_ROWS = 100_000


def hash_rows(examples: Examples) -> Array:
    """A uint64 for each row's features and target. Saved models depend on it: never change it."""
    return _hash(_columns_as_uint64(examples))


def make_sketch(hashes: Array) -> Array:
    """The smallest distinct hashes: all of them for a small table, else a uniform sample."""
    return np.unique(hashes)[: SKETCH_SIZE + 1]


def find_repeats(examples: Examples, sketch: Array, *, whole: bool = False) -> tuple[Floats, float]:
    """`Results.repeated` for these rows, and the share that chance alone would repeat.

    Chance is measured by shuffling each column independently. In a table of a few categories, it
    accounts for nearly every repeat. `whole` says that `sketch` holds every training row's hash.
    """
    is_complete = whole or len(sketch) <= SKETCH_SIZE

    def look_up(hashes: Array) -> Floats:
        """1 for a hash in the sketch, 0 for one that is not, and NaN for one past its end."""
        is_repeat = np.isin(hashes, sketch).astype(np.float32)
        return is_repeat if is_complete else np.where(hashes <= sketch[-1], is_repeat, np.nan)

    rng = np.random.default_rng(0)
    sample_columns = _columns_as_uint64(examples[:_SHUFFLED_ROWS])
    shuffled_repeats = look_up(_hash(rng.permutation(column) for column in sample_columns))
    n_known = np.isfinite(shuffled_repeats).sum()
    chance_share = np.nansum(shuffled_repeats) / max(n_known, 1)
    return look_up(hash_rows(examples)), float(chance_share)


def _columns_as_uint64(examples: Examples) -> Iterable[Array]:
    rows = examples.rows
    for values in (*rows.numbers, examples.targets):
        # Equal values need equal bits: adding 0.0 turns -0.0 into 0.0, and every NaN becomes inf.
        yield np.nan_to_num(values.astype(np.float64) + 0.0, nan=np.inf).view(np.uint64)
    for codes in rows.codes:
        yield np.where(codes == UNSEEN, RARE, codes).astype(np.uint64)
    for texts in rows.texts:
        digests = (hashlib.blake2b(text.strip().encode(), digest_size=8).digest() for text in texts)
        yield np.frombuffer(b"".join(digests), "<u8")


def _hash(columns: Iterable[Array]) -> Array:
    """One hash for each row, into which each column is mixed with SplitMix64's finaliser."""
    state: Array = np.zeros(1, np.uint64)
    for column in columns:
        state = (state ^ column) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state
