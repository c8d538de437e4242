"""`inspect`: what is wrong with a table, before anything is trained on it."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from peoplecli.api import Data, sources_of
from peoplecli.config import optional_count
from peoplecli.errors import installed_packages
from peoplecli.events import Progress, Reporter
from peoplecli.inspection.findings import Inspection
from peoplecli.inspection.inspect import Spool, inspect_table
from peoplecli.messages import worded
from peoplecli.model.origin import is_pipe
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tables.sampling import Sample


@installed_packages()
def inspect(
    data: Data,
    target: str | int | None = None,
    *,
    sample: int | None = None,
    options: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Read a table as `train` would, and find its bad cells, sentinels, typos, copies and leaks.

    Args:
        data: A path, a pandas or polars frame, or a list of those to join by column name.
        target: The column to predict. With it, the other columns are checked for leaks.
        sample: Check about so many rows; by default, all that fit in memory. Every row is still
            counted, and searched for bad cells.
        options: How to read the data, if that is in doubt.
        progress: Receives events. Without it, the reader's warnings go to `warnings.warn`.
    """
    reporter, name = Reporter(progress), None if target is None else str(target)
    expected = [] if name is None else [name]
    sources = sources_of(data)
    drawn = Sample(optional_count("sample", sample), target=name or "", strict=False)
    reopen = partial(open_table, sources, options or ReadOptions(), expected)
    with reopen() as table, ExitStack() as stack:
        if not any(map(is_pipe, sources)):
            found = inspect_table(table, name, drawn, reopen, reporter)
        else:
            spool = Spool(table, Path(stack.enter_context(TemporaryDirectory())))
            drawn.on_block = spool.add
            found = inspect_table(table, name, drawn, lambda: nullcontext(spool), reporter)
    return replace(
        found,
        columns=[replace(each, detail=worded(each.detail)) for each in found.columns],
        findings=[replace(f, cause=worded(f.cause), hint=worded(f.hint)) for f in found.findings],
        warnings=reporter.warnings,
    )
