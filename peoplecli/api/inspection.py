"""`inspect`: what is wrong with a table, before anything is trained on it."""

from dataclasses import replace

from peoplecli.api import Data, sources_of
from peoplecli.errors import installed_packages
from peoplecli.events import Progress, Reporter
from peoplecli.inspection.findings import Inspection
from peoplecli.inspection.inspect import inspect_table
from peoplecli.messages import worded
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table


@installed_packages()
def inspect(
    data: Data,
    target: str | int | None = None,
    *,
    options: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Read a table as `train` would, and find its bad cells, sentinels, typos, copies and leaks.

    Args:
        data: A path, a pandas or polars frame, or a list of those to join by column name.
        target: The column to predict. With it, the other columns are checked for leaks.
        options: How to read the data, if that is in doubt.
        progress: Receives events. Without it, the reader's warnings go to `warnings.warn`.
    """
    reporter, name = Reporter(progress), None if target is None else str(target)
    expected = [] if name is None else [name]
    with open_table(sources_of(data), options or ReadOptions(), expected) as table:
        found = inspect_table(table, name, reporter)
    return replace(
        found,
        columns=[replace(each, detail=worded(each.detail)) for each in found.columns],
        findings=[replace(f, cause=worded(f.cause), hint=worded(f.hint)) for f in found.findings],
        warnings=reporter.warnings,
    )
