"""`compare`: cross-validation of candidates, or a paired test of two saved models."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from peoplecli.api import Data, sources_of, taking
from peoplecli.api.training import needs_a_table, open_training_table, read_dataset
from peoplecli.arrays import Integers
from peoplecli.config import (
    CLASS_LOSSES,
    COLUMN_LISTS,
    SINGLE_COLUMNS,
    Config,
    LossName,
    NetworkName,
    SharedSettings,
    check_choice,
    column_names,
    optional_count,
    settings_in,
    whole_number,
)
from peoplecli.errors import UsageError, installed_packages
from peoplecli.evaluation.comparison import Comparison, common_objective, compare_models
from peoplecli.evaluation.sources import (
    check_row_count,
    find_files,
    own_sample,
    sample_for,
    split_mask,
)
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import PREVIOUS, Home, StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted, option, quoted
from peoplecli.model.file import open_model
from peoplecli.model.model import Model
from peoplecli.model.origin import is_pipe, label_of
from peoplecli.presets import Preset, preset_for, sample_path
from peoplecli.schema.dataset import Dataset
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Regression
from peoplecli.tasks.losses import objective_named

_USUAL_NETWORKS: tuple[NetworkName, ...] = ("ensemble", "mlp", "linear")
_TRAINING_ONLY = [n for n in settings_in(SharedSettings) if n not in ("sample", "seed", "threads")]


@dataclass(frozen=True)
class _Arguments(SharedSettings):
    model: Model | StrPath
    other: Model | StrPath | None = None
    _: KW_ONLY
    data: Data | None = None
    target: str | None = None
    networks: Sequence[NetworkName] = ()
    losses: Sequence[LossName] = ()
    folds: int = 5
    repeats: int | None = None
    options: ReadOptions | None = None
    home: StrPath | None = None
    progress: Progress | None = None


@taking(_Arguments)
@installed_packages()
def compare(arguments: _Arguments, given: dict[str, Any]) -> Comparison:
    """Cross-validate networks and losses; or, given `other`, compare two models on `data`.

    The settings are as for `train`, and add to a saved model's own.

    Args:
        model: A `Model`, a trained model's name, a built-in task, or any name for a new table.
        other: A second model or .onnx file, for a paired verdict. Nothing is trained then.
        data: The rows to use. By default, the model's training rows, without its test rows.
        target: The column to predict. By default, the model's.
        networks: The candidates' networks.
        losses: The candidates' losses.
        folds: The folds in each repeat.
        repeats: By default, 5; past 2,000 rows, 2.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    reporter = Reporter(arguments.progress)
    asked = Config(target="" if arguments.target is None else arguments.target, **given)
    compared = _cross_validated if arguments.other is None else _paired
    return replace(compared(arguments, asked, reporter), warnings=reporter.warnings)


def _paired(arguments: _Arguments, asked: Config, progress: Progress) -> Comparison:
    is_given = {name: getattr(asked, name) != getattr(Config, name) for name in _TRAINING_ONLY}
    is_given |= {
        "network": bool(arguments.networks),
        "loss": bool(arguments.losses),
        "repeats": arguments.repeats is not None,
        "folds": arguments.folds != _Arguments.folds,
        "target": arguments.target is not None,
    }
    if unused := next(filter(is_given.get, is_given), None):
        raise UsageError(
            f"Two saved models are compared as they are, so leave {option(unused)} out."
        )
    assert arguments.other is not None
    pair = [Predictor(each, home=arguments.home) for each in (arguments.model, arguments.other)]
    options = arguments.options or ReadOptions()
    sample = sample_for(pair[0].schema, asked.sample, asked.seed)
    return compare_models(pair, sources_of(arguments.data), options, progress, sample)


def _cross_validated(arguments: _Arguments, asked: Config, progress: Progress) -> Comparison:
    from peoplecli.learning.cross_validation import cross_validate

    folds = whole_number(option("folds"), arguments.folds, least=2)
    repeats = optional_count("repeats", arguments.repeats)
    networks, losses = column_names(arguments.networks), column_names(arguments.losses)
    sources, options = sources_of(arguments.data), arguments.options or ReadOptions()
    target = arguments.target
    name, saved = _saved_model(arguments.model, target, arguments.home)
    preset = preset_for(name.removesuffix(PREVIOUS), saved.target if saved else target)
    if not (saved or preset) and (target is None or not sources):
        raise needs_a_table(name, sources)
    config = replace(asked, target=preset.target) if preset else asked
    if saved:
        config = _on_top_of(saved, asked, keep_objective=not losses)
    config = _reading_for(config, losses)
    if saved and sources:
        config = _suited_to(sources, config, bool(saved.card.preset), asked, options, progress)
    strict = target is None and not (saved and not saved.card.preset)
    dataset, preset = _read(sources, saved, config, preset, options, progress, strict=strict)
    config = replace(config, article=preset.article if preset else None)
    own = _own_candidate(saved, preset, dataset)
    if config.increasing or config.decreasing:
        networks, losses = _keeping_directions(networks, losses, own[1])
    configs = {
        f"{network}/{loss}": replace(
            config, network=network, loss=None if config.quantile else loss
        )
        for network, loss in _candidates(networks, losses, preset, own)
    }
    dataset = _judged(dataset, list(configs.values()), None if losses else saved)
    result = cross_validate(dataset, configs, folds, repeats, progress)
    if isinstance(judge := dataset.target, Regression):
        result = replace(result, loss=judge.loss, loss_title=judge.objective.title)
    return result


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
    if any(map(is_pipe, sources)):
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
    sample = own_sample(own) if own else Sample.for_training(config, config.sample)
    with open_training_table(sources, options, config, preset) as table:
        dataset, preset = read_dataset(table, config, preset, sample, progress, strict=strict)
    if own:
        check_row_count(own, len(dataset), own.run.rows)
        kept = split_mask(own, "train")
        # A model that was measured on folds has no test rows to keep out.
        kept = kept if own.config.folds else kept & ~split_mask(own, "test")
        dataset = dataset.take(np.flatnonzero(kept))
        sample = Sample(config.sample, config.seed)
        dataset = dataset.take(sample.among(len(dataset), _units(dataset), progress))
    progress(Note(f"Comparing on {counted(len(dataset), 'row')} of {label_of(sources)}."))
    return dataset, preset


def _units(dataset: Dataset) -> Integers | None:
    """A code for each row's group or series, which a sample keeps whole."""
    keys = {column.name: column.values for column in dataset.columns if "series" in column.roles}
    if not keys:
        return dataset.groups
    return pl.DataFrame(keys).to_struct().rank("dense").to_numpy()


def _own_candidate(saved: Model | None, preset: Preset | None, dataset: Dataset) -> tuple[str, str]:
    """The network and loss that stand in for whichever the caller did not name."""
    network = saved.network if saved else preset.network if preset else "ensemble"
    if isinstance(dataset.target, Regression):
        return network, dataset.target.loss
    if saved and saved.classes:
        return network, saved.run.loss
    return network, preset.loss if preset else "cross-entropy"


def _keeping_directions(
    networks: tuple[str, ...], losses: tuple[str, ...], own_loss: str
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Only the ensemble keeps a promised direction, so the candidates differ in their loss."""
    losses = losses if len(set(losses)) > 1 else tuple(dict.fromkeys([own_loss, *losses]))
    if set(networks) - {"ensemble"} or len(losses) < 2:
        raise UsageError(
            f"Only the ensemble keeps {option('increasing')} and {option('decreasing')}, so "
            "there is no other network to compare it with.",
            hint=f"Name another {option('loss')}, or compare two saved models on "
            f"{option('data', metavar='FILE')}.",
        )
    return ("ensemble",), losses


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
