"""`train`: plans the job, reads the table, fits a model and saves it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from msgspec import structs

from peoplecli.api import inheritance, taking
from peoplecli.api.decisions import carry_rule_over
from peoplecli.api.training_job import TrainArguments, TrainingJob, check_recipe, plan_job
from peoplecli.config import Config
from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.evaluation.checks import check_test_results
from peoplecli.events import Note, Progress, Reporter
from peoplecli.forecasting.periods import as_written, by_period
from peoplecli.forecasting.rows import is_sample_of_one_series, settle_rows
from peoplecli.home import PREVIOUS
from peoplecli.inspection.advice import class_notes
from peoplecli.messages import option
from peoplecli.model.file import check_replaceable, readable_model, save_training
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, Origin, is_pipe, label_of
from peoplecli.presets import COLUMNS, Preset, holds_people
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import Dataset, read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.schema.kept import Contract, KeptInference
from peoplecli.scoring.stream import rejects_to
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.faults import Reject
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tables.text import STDIN, check_readable

# Starting the interpreter and leaving it, which no clock of ours sees.
_PROCESS_SECONDS = 0.8
_TOLERATED_OVERRUN = 1.1  # As a multiple of the time limit.


@taking(TrainArguments)
@installed_packages()
def train(arguments: TrainArguments, given: dict[str, Any]) -> Model:
    """Train a model, and save it as models/NAME.safetensors.

    Args:
        name: The model's name, or a file to learn from and name it after. "gender" and "politics"
            need no data or target. With a frame here, the model is named after the target.
        data: A path, a pandas or polars frame, or a list of those to join by column name.
        target: The column to predict. Without it, a model of this name stands for `like`.
        like: A model, its name or its path, whose columns, settings and decision are kept,
            except where a setting names them.
        test: Test rows, in place of a holdout.
        rejects: A file in which to list the skipped rows.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    started = time.monotonic() - _PROCESS_SECONDS
    reporter = Reporter(arguments.progress)
    job = plan_job(arguments, given, reporter)
    outputs = [job.path, job.rejects] if job.rejects else [job.path]
    check_outputs(outputs, [*job.sources, *job.tests])
    check_replaceable(job.path)
    with rejects_to(job.rejects, escape=True) as reject:
        model = _read_and_fit(job, started, reporter, reject)
    keeps_target = job.contract is not None and job.contract.keeps_target(job.config)
    is_promised = keeps_target and "positive" not in job.given
    model = carry_rule_over(model, job.path, reporter, job.like, is_promised=is_promised)
    _comment_on_results(model, reporter)
    _warn_of_lost_settings(model, job, reporter)
    _warn_of_overrun(model.config.time_limit, time.monotonic() - started, reporter)
    return replace(save_training(model, job.path), warnings=reporter.warnings)


@dataclass(frozen=True)
class _TrainingTable:
    """The training table as it was read.

    `config` is the job's, with the `new_columns` ignored and any built-in task applied.
    """

    dataset: Dataset
    config: Config
    sample: Sample
    new_columns: list[str]
    rejected: list[pl.DataFrame]


def _read_and_fit(
    job: TrainingJob, started: float, progress: Progress, reject: Reject | None
) -> Model:
    """The fitted model, with its checked graph and a record of all that would repeat it."""
    origin = _origin(job)

    # Before the rows are read, so that a missing package is found at once.
    from peoplecli.exporting.export import with_checked_graph
    from peoplecli.learning.fit import fit
    from peoplecli.learning.holdout import HoldoutTable, for_table_size

    table = _read(job, progress)
    if any(file.digest for file in origin.data) and _origin(job) != origin:
        raise DataError(f"{label_of(job.sources)} changed while it was read.", hint="Try again.")
    if reject and table.rejected:
        reject(pl.concat(table.rejected))
    config = table.config
    check_recipe(config)
    test_sample = Sample.for_training(config, table.sample.size)
    model = fit(
        table.dataset,
        config if "holdout" in job.chosen else for_table_size(config, len(table.dataset)),
        test_table=HoldoutTable(job.tests, job.options, test_sample, reject) if job.tests else None,
        seconds_spent=time.monotonic() - started,
        progress=progress,
    )

    if table.sample.is_partial or test_sample.is_partial:
        config = replace(config, sample=table.sample.size)
    sampled_from = table.sample.n_read if table.sample.is_partial else None
    if sampled_from and model.card.outlook:
        outlook = structs.replace(model.card.outlook, is_sampled=True)
        model = replace(model, card=structs.replace(model.card, outlook=outlook))
    origin = replace(origin, new_columns=table.new_columns, sampled_from=sampled_from)
    model = replace(model, name=job.path.stem, path=job.path, config=config, origin=origin)
    return with_checked_graph(model, progress)


def _read(job: TrainingJob, progress: Progress) -> _TrainingTable:
    sample = Sample.for_training(job.config, job.config.sample)
    rejected: list[pl.DataFrame] = []
    dataset, config, preset = read_training_rows(
        job.sources,
        job.options,
        job.config,
        job.preset,
        sample,
        progress,
        strict=job.strict,
        contract=job.contract,
        reject=rejected.append if job.rejects else None,
    )
    if sample.is_partial and not config.series and is_sample_of_one_series(dataset, sample.n_read):
        if not sample.is_automatic and not any(map(is_pipe, job.sources)):
            progress(Note("The table is one series, which stays whole, so all of it is read."))
            return _read(replace(job, config=replace(job.config, sample=None)), progress)
        text = "The table is one series, and a sample of it has too many gaps to forecast from."
        progress(Note(text, warning=True, hint="Train on its latest rows, from a file."))
    new_columns = inheritance.unused_columns(dataset, progress)
    config = replace(config, ignore=(*config.ignore, *new_columns))
    if preset:
        config = preset.configure(config, job.chosen)
    return _TrainingTable(dataset, config, sample, new_columns, rejected)


def read_training_rows(
    sources: Sequence[Source],
    options: ReadOptions,
    config: Config,
    preset: Preset | None,
    sample: Sample | None,
    progress: Progress,
    *,
    strict: bool,
    contract: Contract | None = None,
    reject: Reject | None = None,
) -> tuple[Dataset, Config, Preset | None]:
    """The rows as any `contract` reads them, their config, and the preset if it fits them.

    If `strict`, a category that the preset does not know is an error in its row. Otherwise it shows
    that the table is the user's own.
    """
    names = [config.target, *(contract.schema.spelt_names if contract else ())]
    if preset:
        names = [name for column in COLUMNS for name in (column.name, *column.aliases)]
    with open_table(sources, options, names, decoder=decode_layout if preset else None) as source:
        if contract:
            config = inheritance.for_table(config, contract, source)
        earlier = contract.schema if contract and contract.keeps_target(config) else None
        table = by_period(source, config, progress, earlier)
        if config.every and sample and sample.is_automatic:
            sample = None  # `by_period` has refused periods that would not fit in memory.
        cells = read_cells(table, config, progress, sample)
        n_listed = len(cells.lines)
        if preset and not holds_people(table, cells.block, check_levels=not strict):
            text = f"{table.name} does not hold the People columns, so it trains as any table does."
            progress(Note(text))
            preset = None
        config = replace(config, article=preset.article if preset else None)
        kept = KeptInference(cells, config, contract, progress) if contract else None
        schema = as_written(infer_schema(cells, config, progress, kept), table)
        dataset = read_dataset(cells, schema, progress, on_error=config.on_error, reject=reject)
    # A sample keeps named series whole, but would leave gaps in any other.
    is_whole = bool(config.series) or not (sample and sample.is_partial)
    if is_whole and (contract is None or contract.allows_series(config)):
        dataset = settle_rows(dataset, config, progress, n_unknown=n_listed - len(dataset))
    if contract:
        contract.check(table.name, dataset, config, progress)
    return dataset, config, preset


def _origin(job: TrainingJob) -> Origin:
    """The job's files with their digests. Refuses test rows that are the training rows."""
    paths = [path_of(source) for source in (*job.sources, *job.tests)]
    if paths.count(STDIN) > 1:
        raise UsageError(
            "stdin can be read only once.",
            hint=f"Give it as {option('data')} or as {option('test')}.",
        )
    for path in paths:
        if path is not None:
            check_readable(path)
    data = [DataFile.of(source, job.path.parent) for source in job.sources]
    test = [DataFile.of(source, job.path.parent) for source in job.tests]
    test_digests = {file.digest for file in test if file.digest}
    if any(file.digest in test_digests for file in data):
        raise UsageError(
            f"{option('test')} holds the same rows as {option('data')}.",
            hint="Leave it out to hold out 20%.",
        )
    return Origin(data, test, job.options)


def _comment_on_results(model: Model, progress: Progress) -> None:
    check_test_results(model, progress)
    if model.classes and model.rule is None:
        target = model.card.schema.target.require_classes("A decision rule")
        results = model.results("validation") or model.results("test")
        is_positive_chosen = model.config.positive is not None
        for note in class_notes(target, results, model.name, is_positive_chosen):
            progress(note)


def _warn_of_lost_settings(model: Model, job: TrainingJob, progress: Progress) -> None:
    earlier = None if job.like else readable_model(job.path)
    lost = earlier and inheritance.lost_settings(earlier, model, job.given)
    if lost:
        like = option("like", model.name + PREVIOUS)
        hint = f"To keep them, train again with {like}; next time, leave {option('target')} out."
        text = f"The earlier model had settings that this one lacks: {lost}."
        progress(Note(text, warning=True, hint=hint))


def _warn_of_overrun(limit: float | None, seconds: float, progress: Progress) -> None:
    if limit is not None and seconds > _TOLERATED_OVERRUN * limit:
        text = (
            f"Training took {seconds:.1f} s, past its limit of {limit:g} s. Starting, reading the "
            "rows, listing any text's words and testing cannot be cut short, so little time was "
            "left to learn."
        )
        progress(Note(text, warning=True, hint=f"Raise {option('time_limit')}."))
