"""The schema in words, for the terminal and the report."""

from datetime import UTC, datetime, timedelta

from peoplecli.events import ColumnSummary
from peoplecli.messages import counted, shortened
from peoplecli.schema.columns import FIRST_LEVEL, CategoryColumn, Column, Schema

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def describe(schema: Schema) -> list[ColumnSummary]:
    used = [ColumnSummary(c.name, c.kind, c.missing, _detail(c)) for c in schema.features]
    return used + [ColumnSummary(c.name, "left out", c.missing, c.reason) for c in schema.left_out]


def spelt(value: float, kind: str = "number") -> str:
    if kind == "date":
        try:
            return (_EPOCH + timedelta(seconds=value)).date().isoformat()
        except OverflowError:
            pass
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.6g}"


def _detail(column: Column) -> str:
    if not isinstance(column, CategoryColumn):
        return f"{spelt(column.low, column.kind)} to {spelt(column.high, column.kind)}"
    levels = zip(column.levels, column.shares[FIRST_LEVEL:], strict=True)
    commonest = sorted(levels, key=lambda level: -level[1])[:3]
    parts = [f"{shortened(level, 24)} {share:.0%}" for level, share in commonest]
    if len(column.levels) > len(commonest):
        parts.append(f"{len(column.levels) - len(commonest):,} more")
    if column.rare:
        parts.append(f"{counted(len(column.rare), 'rare value')} pooled")
    if column.spellings and not column.aliases:
        parts.append(f"{counted(len(column.spellings), 'other spelling')} read as these")
    return ", ".join(parts)
