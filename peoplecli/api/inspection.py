"""`inspect`: what is wrong with a table, before anything is trained on it."""

from contextlib import nullcontext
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
    reporter = Reporter(progress)
    target_name = None if target is None else str(target)
    expected_columns = [] if target_name is None else [target_name]
    sources = sources_of(data)
    sampler = Sample(optional_count("sample", sample), target=target_name or "", strict=False)
    open_sources = partial(open_table, sources, options or ReadOptions(), expected_columns)
    with open_sources() as table:
        if any(map(is_pipe, sources)):
            # A pipe cannot be opened again, so its blocks are kept on disk for the second pass.
            with TemporaryDirectory() as folder:
                spool = Spool(table, Path(folder))
                sampler.on_block = spool.add
                inspection = inspect_table(
                    table, target_name, sampler, lambda: nullcontext(spool), reporter
                )
        else:
            inspection = inspect_table(table, target_name, sampler, open_sources, reporter)
    columns = [replace(column, detail=worded(column.detail)) for column in inspection.columns]
    findings = [
        replace(finding, cause=worded(finding.cause), hint=worded(finding.hint))
        for finding in inspection.findings
    ]
    return replace(inspection, columns=columns, findings=findings, warnings=reporter.warnings)
