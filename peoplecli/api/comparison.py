"""`compare`: cross-validation of candidates, or a paired test of two saved models."""

import itertools
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from peoplecli.api import Data, sources_of
from peoplecli.api.training import needs_a_table, read_dataset
from peoplecli.config import (
    CLASS_LOSSES,
    COLUMN_LISTS,
    SINGLE_COLUMNS,
    Config,
    LossName,
    NetworkName,
    TaskName,
    check_choice,
    column_names,
    whole_number,
)
from peoplecli.errors import UsageError, installed_packages
from peoplecli.evaluation.comparison import Comparison, common_objective
from peoplecli.evaluation.paired import compare_models
from peoplecli.evaluation.sources import check_row_count, find_files, split_mask
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import PREVIOUS, Home, StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted, option, quoted
from peoplecli.model.file import open_model
from peoplecli.model.model import Model
from peoplecli.model.origin import digest_of, label_of
from peoplecli.objectives import objective_named
from peoplecli.presets import Preset, preset_for, sample_path
from peoplecli.schema.dataset import Dataset
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table, path_of
from peoplecli.tasks import Regression

_USUAL_NETWORKS: tuple[NetworkName, ...] = ("ensemble", "mlp", "linear")


@installed_packages()
def compare(
    model: Model | StrPath,
    other: Model | StrPath | None = None,
    *,
    data: Data | None = None,
    target: str | None = None,
    networks: Sequence[NetworkName] = (),
    losses: Sequence[LossName] = (),
    folds: int = 5,
    repeats: int | None = None,
    task: TaskName | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: str | None = None,
    quantile: float | None = None,
    exposure: str | None = None,
    increasing: Sequence[str] = (),
    decreasing: Sequence[str] = (),
    series: Sequence[str] = (),
    split_time: str | None = None,
    split_group: str | None = None,
    unique: bool = False,
    seed: int = 0,
    threads: int | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Cross-validate networks and losses; or, given `other`, compare two models on `data`.

    Args:
        model: A `Model`, a trained model's name, a built-in task, or any name for a new table.
        other: A second model or .onnx file, for a paired verdict. Nothing is trained then.
        data: The rows to use. By default, the model's training rows, without its test rows.
        target: The column to predict. By default, the model's.
        networks: The candidates' networks.
        losses: The candidates' losses.
        folds: The folds in each repeat.
        repeats: By default, 5; past 2,000 rows, 2.
        task: As for `train`, like the arguments that follow. A model's own still hold.
        ignore: Columns to leave out.
        categorical: Columns whose values are categories.
        numeric: Columns whose values are numbers.
        text: Columns to learn from by their words.
        weight: A column of row weights.
        quantile: Predict this quantile, and judge by its pinball loss.
        exposure: A column that the target is proportional to.
        increasing: Columns of which more never lowers the prediction.
        decreasing: Columns of which more never raises it.
        series: The columns that name each series in time.
        split_time: A column by which each fold tests on later rows.
        split_group: A column whose groups each fold holds whole.
        unique: Drop copies of a row first.
        seed: One seed gives one result.
        threads: The most cores to use. By default, all.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    reporter, options, sources = Reporter(progress), options or ReadOptions(), sources_of(data)
    asked = Config(
        target="" if target is None else target,
        task=task,
        ignore=column_names(ignore),
        categorical=column_names(categorical),
        numeric=column_names(numeric),
        text=column_names(text),
        weight=weight,
        quantile=quantile,
        exposure=exposure,
        increasing=column_names(increasing),
        decreasing=column_names(decreasing),
        series=column_names(series),
        split_time=split_time,
        split_group=split_group,
        unique=unique,
    )
    if other is not None:
        training = {"network": networks, "loss": losses, "repeats": repeats, "folds": folds != 5}
        training |= {"target": target is not None}
        if unused := [*_given(asked), *(name for name, value in training.items() if value)]:
            raise UsageError(
                f"Two saved models are compared as they are, so leave {option(unused[0])} out."
            )
        pair = [Predictor(each, home=home) for each in (model, other)]
        return replace(compare_models(pair, sources, options, reporter), warnings=reporter.warnings)

    from peoplecli.learning.cross_validation import cross_validate

    folds = whole_number(option("folds"), folds, least=2)
    repeats = None if repeats is None else whole_number(option("repeats"), repeats, least=1)
    name, saved = _saved_model(model, target, home)
    preset = preset_for(name.removesuffix(PREVIOUS), saved.target if saved else target)
    if not (saved or preset) and (target is None or not sources):
        raise needs_a_table(name)
    config = replace(asked, target=preset.target) if preset else asked
    if saved:
        config = _on_top_of(saved, asked, keep_objective=not losses)
    config = replace(_reading_for(config, column_names(losses)), seed=seed, threads=threads)
    if saved and sources:
        config = _suited_to(sources, config, bool(saved.card.preset), asked, options, reporter)
    strict = target is None and not (saved and not saved.card.preset)
    dataset, preset = _read(sources, saved, config, preset, options, reporter, strict=strict)
    config = replace(config, article=preset.article if preset else None)
    own = _own_candidate(saved, preset, dataset)
    if config.increasing or config.decreasing:
        networks, losses = _keeping_directions(networks, losses, own[1])
    configs = {
        f"{network}/{loss}": replace(
            config, network=network, loss=None if config.quantile else loss
        )
        for network, loss in _candidates(column_names(networks), column_names(losses), preset, own)
    }
    dataset = _judged(dataset, list(configs.values()), None if losses else saved)
    result = cross_validate(dataset, configs, folds, repeats, reporter)
    if isinstance(judge := dataset.target, Regression):
        result = replace(result, loss=judge.loss, loss_title=judge.objective.title)
    return replace(result, warnings=reporter.warnings)


def _saved_model(
    model: Model | StrPath, target: str | None, home: StrPath | None
) -> tuple[str, Model | None]:
    """The name, and the model of that name unless another target is asked for."""
    is_name = isinstance(model, str) and not model.endswith(".safetensors")
    if is_name and not Home.at(home).model_path(str(model)).exists():
        return str(model), None
    saved = open_model(model, home)
    same = target is None or normalize(str(target)) == normalize(saved.target)
    return saved.name, saved if same else None


def _given(asked: Config) -> list[str]:
    """The settings, apart from the target, that are not at their defaults."""
    changed = [each.name for each in fields(asked) if getattr(asked, each.name) != each.default]
    return [name for name in changed if name != "target"]


def _on_top_of(saved: Model, asked: Config, *, keep_objective: bool) -> Config:
    """A saved model's choices of columns, splits and objective, with the caller's on top."""
    own = saved.config
    splitting = asked if asked.split_time or asked.split_group else own
    if keep_objective and asked.quantile is None:
        is_number = saved.task == "regression" and asked.task != "classification"
        # Under a new exposure, a loss that nobody chose gives way to the default for exposures.
        ran: Any = own.loss if asked.exposure or own.quantile else saved.run.loss
        asked = replace(asked, quantile=own.quantile, loss=ran if is_number else None)
    lists: dict[str, Any] = {
        key: tuple(dict.fromkeys((*getattr(own, key), *getattr(asked, key))))
        for key in COLUMN_LISTS
    }
    return replace(
        asked,
        target=saved.target,
        task=asked.task or saved.task,
        weight=asked.weight or own.weight,
        exposure=asked.exposure or own.exposure,
        split_time=splitting.split_time,
        split_group=splitting.split_group,
        unique=asked.unique or own.unique,
        on_error=own.on_error,
        **lists,
    )


def _reading_for(config: Config, losses: Sequence[Any]) -> Config:
    """The config with the loss that asks most of the target, so that reading checks for all."""
    for loss in losses:
        check_choice(option("loss"), loss, LossName)
    for_numbers = [loss for loss in losses if loss not in CLASS_LOSSES]
    positive = [loss for loss in for_numbers if objective_named(loss).positive]
    if for_numbers and "cross-entropy" in losses:
        raise UsageError(f"cross-entropy is a loss for classes, and {for_numbers[0]} for a number.")
    return replace(config, loss=[*positive, *for_numbers, *losses][0]) if losses else config


def _suited_to(
    sources: Sequence[Source],
    config: Config,
    encoded: bool,
    asked: Config,
    options: ReadOptions,
    progress: Progress,
) -> Config:
    """The config less the saved model's choices about columns that other rows do not have."""
    if not all(path is None or digest_of(path) for path in map(path_of, sources)):
        # A pipe can be read only once, so its header cannot be looked at first.
        return replace(
            config,
            ignore=asked.ignore,
            categorical=asked.categorical,
            numeric=asked.numeric,
            text=asked.text,
        )
    decoder = decode_layout if encoded else None
    with open_table(sources, options, [config.target], decoder=decoder) as table:
        has = table.header.has
    changes: dict[str, Any] = {
        key: [name for name in getattr(config, key) if has(name) or name in getattr(asked, key)]
        for key in COLUMN_LISTS
    }
    for key in SINGLE_COLUMNS:
        if (name := getattr(config, key)) not in (None, getattr(asked, key)) and not has(name):
            changes[key] = None
            text = f"The rows have no {quoted(name)}, so the model's {option(key)} is left out."
            progress(Note(text, warning=True))
    return replace(config, **changes)


def _read(
    sources: Sequence[Source],
    saved: Model | None,
    config: Config,
    preset: Preset | None,
    options: ReadOptions,
    progress: Progress,
    *,
    strict: bool,
) -> tuple[Dataset, Preset | None]:
    """The rows of `sources`; or else a saved model's own, without its test rows."""
    own = None if sources else saved
    if own and own.origin and own.path:
        sources, options = find_files(own, own.origin.data), own.origin.options
    sources = sources or [sample_path("train")]
    dataset, preset = read_dataset(sources, config, preset, options, progress, strict=strict)
    if own:
        check_row_count(own, len(dataset), own.run.rows)
        kept = split_mask(own, "train")
        # A model that was measured on folds has no test rows to keep out.
        kept = kept if own.config.folds else kept & ~split_mask(own, "test")
        dataset = dataset.take(np.flatnonzero(kept))
    progress(Note(f"Comparing on {counted(len(dataset), 'row')} of {label_of(sources)}."))
    return dataset, preset


def _own_candidate(saved: Model | None, preset: Preset | None, dataset: Dataset) -> tuple[str, str]:
    """The network and loss that stand in for whichever the caller did not name."""
    network = saved.network if saved else preset.network if preset else "ensemble"
    if isinstance(dataset.target, Regression):
        return network, dataset.target.loss
    if saved and saved.classes:
        return network, saved.run.loss
    return network, preset.loss if preset else "cross-entropy"


def _keeping_directions(
    networks: Sequence[Any], losses: Sequence[Any], own_loss: str
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Only the ensemble keeps a promised direction, so the candidates differ in their loss."""
    losses = list(dict.fromkeys(column_names(losses)))
    losses = losses if len(losses) > 1 else list(dict.fromkeys([own_loss, *losses]))
    if set(column_names(networks)) - {"ensemble"} or len(losses) < 2:
        raise UsageError(
            f"Only the ensemble keeps {option('increasing')} and {option('decreasing')}, so "
            "there is no other network to compare it with.",
            hint=f"Name another {option('loss')}, or compare two saved models on "
            f"{option('data', metavar='FILE')}.",
        )
    return ["ensemble"], losses


def _judged(dataset: Dataset, configs: list[Config], saved: Model | None) -> Dataset:
    """The dataset with its target under the objective that all these candidates are judged by."""
    if not isinstance(target := dataset.target, Regression):
        return dataset
    if any(config.loss == "cross-entropy" for config in configs):
        raise UsageError(f"cross-entropy is for classes, and {quoted(target.name)} is a number.")
    targets = [target.with_objective(config.loss, config.quantile) for config in configs]
    if saved and isinstance(own := saved.card.schema.target, Regression) and own.chosen:
        targets += [target.with_objective("mse", None)] * (configs[0].loss == own.loss)
    return replace(dataset, target=common_objective(targets))


def _candidates(
    networks: Sequence[Any], losses: Sequence[Any], preset: Preset | None, own: tuple[str, str]
) -> list[tuple[NetworkName, LossName]]:
    if preset and not networks and not losses:
        return [(preset.network, preset.loss), preset.rival]
    losses = list(dict.fromkeys(losses)) or [own[1]]
    if len(losses) > 1:
        networks = networks or [own[0]]
    elif len(networks) < 2:
        networks = [own[0], *(networks or _USUAL_NETWORKS)]
    pairs = list(itertools.product(dict.fromkeys(networks), losses))
    if len(pairs) < 2:
        raise UsageError(
            "compare needs two candidates or more.",
            hint=f"Add another {option('network')} or {option('loss')}.",
        )
    return pairs
