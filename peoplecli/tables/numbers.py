"""Numbers as people write them: `$40,000`, `40 000`, `1.234,5`, `(12)`, `1e3`, `15%`."""

from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import Parsed, Readings, as_text, blanked, is_missing
from peoplecli.tables.options import ReadOptions

MARKS = (".", ",")
# No decimal mark can be assumed: a cell that depends on it is in doubt.
UNSETTLED = "?"
# A plain number whose point could also group thousands.
_POINT_IN_DOUBT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|INR|Rs\.?)"
_EVIDENCE_CELLS = 2_000


def read_numbers(cells: pl.Series, mark: str | None) -> Parsed:
    """Read a column. With no `mark`, its own cells decide, and a bare `1.234` has a point."""
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).to_numpy()
        infinite = np.isinf(values)
        return Parsed(values, infinite, np.zeros_like(infinite))
    text = as_text(cells)
    if mark in (None, UNSETTLED) and (own := _verdict(_evidence(text))):
        mark = own
    if mark in (",", UNSETTLED):
        return _readings(text).parsed(1 if mark == "," else None, is_missing(text))
    plain = text.cast(pl.Float64, strict=False)
    parsed = read_numbers(plain, mark)
    if not plain.has_nulls():
        return parsed
    others = np.flatnonzero((plain.is_null() & text.is_not_null()).to_numpy())
    if len(others):
        others = others[~is_missing(text.gather(others))]
    if not len(others):
        return parsed
    closer = _readings(text.gather(others)).parsed(0 if mark else None, np.zeros(len(others), bool))
    values = parsed.values.copy()
    values[others], parsed.bad[others] = closer.values, closer.bad
    parsed.doubtful[others] = closer.doubtful
    return Parsed(values, parsed.bad, parsed.doubtful)


def read_each_number(text: pl.Series, mark: str | None) -> Parsed:
    """Read cells that have nothing to do with each other. `mark` settles those in doubt."""
    parsed = _readings(text).one_by_one(MARKS.index(mark) if mark else None, is_missing(text))
    plain = text.str.strip_chars().cast(pl.Float64, strict=False)
    return parsed.mended(parsed.doubtful, plain.to_numpy())


def settle_marks(
    columns: Mapping[int, pl.Series], given: str | None, *, points_may_group: bool
) -> dict[int, str | None]:
    """Each column's decimal mark: the flag's, else its own cells', else its neighbours'."""
    if given:
        return dict.fromkeys(columns, given)
    evidence = {at: _evidence(cells) for at, cells in columns.items()}
    own = {at: _verdict(readings) for at, readings in evidence.items()}
    seen = set(filter(None, own.values()))
    if len(seen) == 1:
        shared: str | None = seen.pop()
    else:
        shared = UNSETTLED if seen or points_may_group else None
    marks = {at: mark or shared for at, mark in own.items()}
    for at, cells in columns.items():
        # Having read `1.234` with a point, the rest of the file must agree.
        if marks[at] is None and evidence[at] and _all_plain(cells):
            marks[at] = "."
    return marks


def with_exact_numbers(text: pl.Series, floats: Floats, options: ReadOptions) -> pl.Series:
    """One column for cells of which some came as `floats`, which no decimal mark may change."""
    known = pl.Series(~np.isnan(floats))
    if not known.any():
        return text
    others = blanked(text.set(known, None), options.missing)
    whole = others.cast(pl.Int64, strict=False)
    if (is_missing(others) | whole.is_not_null().to_numpy()).all():
        return pl.Series(floats).zip_with(known, whole.cast(pl.Float64))
    marked = others.str.contains(rf"^\D{{0,4}}[\d. ]+,\d[\d,.]*\D{{0,4}}$|{_POINT_IN_DOUBT}")
    plain = (text.cast(pl.Float64, strict=False) == pl.Series(floats)).fill_null(False) | ~known
    if options.decimal != "," and plain.all() and not marked.any():
        return text
    rows = (known & text.str.contains(r"[.,]")).arg_true()
    exact = list(map(without_mark, floats[rows.to_numpy()].tolist()))
    return text.scatter(rows, exact) if exact else text


def without_mark(value: float) -> str:
    """A spelling that no choice of decimal mark can change: 30.125 is `30125e-3`."""
    sign, digits, power = Decimal(repr(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{power}"


def _all_plain(cells: pl.Series) -> bool:
    marked = _marked(as_text(cells)).str.strip_chars()
    return not marked.cast(pl.Float64, strict=False).has_nulls()


def _marked(text: pl.Series) -> pl.Series:
    return text.filter(text.str.contains(r"[.,]\d"))


def _evidence(cells: pl.Series) -> Readings | None:
    if cells.dtype != pl.String:
        return None
    # The usual column is spared the full reading: one plain `41.5` and no comma settle it.
    top_may_do = len(cells) > _EVIDENCE_CELLS and not cells.str.contains(",", literal=True).any()
    for part in (cells.head(_EVIDENCE_CELLS), cells) if top_may_do else (cells,):
        plain = (marked := _marked(part)).cast(pl.Float64, strict=False)
        if not plain.has_nulls() and not marked.str.contains(_POINT_IN_DOUBT).all():
            return Readings(plain.to_numpy(), np.full(len(plain), np.nan))
    if marked.is_empty():
        return None
    readings = _readings(marked.head(_EVIDENCE_CELLS))
    if readings.verdict() is None and len(marked) > _EVIDENCE_CELLS:
        return _readings(marked.unique())
    return readings


def _verdict(evidence: Readings | None) -> str | None:
    choice = evidence.verdict() if evidence else None
    return None if choice is None else MARKS[choice]


def _readings(text: pl.Series) -> Readings:
    cell = pl.col("cell")
    bare = (
        cell.str.replace_all(r"\s+", " ")
        .str.replace_all("\u2212", "-", literal=True)
        .str.strip_chars()
        # Excel's accounting format for zero.
        .str.replace(rf"^{CURRENCY} ?[-\u2013]$|^[-\u2013] ?{CURRENCY}$", "0")
        .str.replace(rf"^([-+(]?) ?{CURRENCY} ?| ?(?:{CURRENCY}|%) ?([-)]?)$", "${1}${2}")
        .str.replace(r"^\( ?(.*?) ?\)$|^([^-+].*?) ?-$", "-${1}${2}")
        .str.replace(r"^- ", "-")
    )
    frame = text.to_frame("cell").select(
        bare=bare,
        divisor=pl.when(cell.str.contains(r"%[-)\s]*$")).then(100.0).otherwise(1.0),
        # In dollars and pounds, the comma of `$40,000` groups thousands.
        pointed=cell.str.contains(r"^[\s(+-]*[$£]").fill_null(False),
    )
    point, comma = _value(frame, ".", ","), _value(frame, ",", ".")
    overruled = frame["pointed"].to_numpy() & (np.abs(point) > np.abs(comma))
    return Readings(point, np.where(overruled, np.nan, comma))


def _value(frame: pl.DataFrame, mark: str, group: str) -> Floats:
    grouping = f"[{group} '\u2019]"
    thousands = rf"[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+"
    lakhs = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else thousands
    pattern = rf"^[-+]?(?:{thousands}|{lakhs}|[0-9]*)(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    bare = pl.col("bare")
    digits = bare.str.replace_all(grouping, "").str.replace(mark, ".", literal=True)
    value = digits.cast(pl.Float64, strict=False) / pl.col("divisor")
    valid = bare.str.contains(pattern) & value.is_finite()
    return frame.select(pl.when(valid).then(value)).to_series().to_numpy()
