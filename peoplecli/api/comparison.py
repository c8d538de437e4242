"""`compare`: cross-validation of candidates, or a paired test of two saved models."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from peoplecli.api import Data, inheritance, sources_of, taking
from peoplecli.api.training import read_training_rows
from peoplecli.api.training_job import unknown_task_error
from peoplecli.arrays import Integers
from peoplecli.config import (
    CLASS_LOSSES,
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
from peoplecli.model.origin import label_of
from peoplecli.presets import Preset, preset_for, sample_path
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kept import Contract
from peoplecli.tables.cells import normalize
from peoplecli.tables.equal_rows import row_codes
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample
from peoplecli.tasks.losses import objective_named

_USUAL_NETWORKS: tuple[NetworkName, ...] = ("ensemble", "mlp", "linear")
_PRESET_RIVAL: tuple[NetworkName, LossName] = ("mlp", "cross-entropy")
_TRAINING_ONLY = [
    name for name in settings_in(SharedSettings) if name not in ("sample", "seed", "threads")
]


@dataclass(frozen=True)
class CompareArguments(SharedSettings):
    """The signature of `compare`."""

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


@taking(CompareArguments)
@installed_packages()
def compare(arguments: CompareArguments, given: dict[str, Any]) -> Comparison:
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
    if arguments.other is None:
        result = _compare_candidates(arguments, asked, given, reporter)
    else:
        result = _compare_saved_models(arguments, arguments.other, asked, reporter)
    return replace(result, warnings=reporter.warnings)


def _compare_saved_models(
    arguments: CompareArguments, other: Model | StrPath, asked: Config, progress: Progress
) -> Comparison:
    is_given = {name: getattr(asked, name) != getattr(Config, name) for name in _TRAINING_ONLY}
    is_given |= {
        "network": bool(arguments.networks),
        "loss": bool(arguments.losses),
        "repeats": arguments.repeats is not None,
        "folds": arguments.folds != CompareArguments.folds,
        "target": arguments.target is not None,
    }
    for name in is_given:
        if is_given[name]:
            raise UsageError(
                f"Two saved models are compared as they are, so leave {option(name)} out."
            )
    pair = [Predictor(model, home=arguments.home) for model in (arguments.model, other)]
    options = arguments.options or ReadOptions()
    sample = sample_for(pair[0].schema, asked.sample, asked.seed)
    return compare_models(pair, sources_of(arguments.data), options, progress, sample)


def _compare_candidates(
    arguments: CompareArguments, asked: Config, given: dict[str, Any], progress: Progress
) -> Comparison:
    from peoplecli.learning.cross_validation import cross_validate

    n_folds = whole_number(option("folds"), arguments.folds, least=2)
    n_repeats = optional_count("repeats", arguments.repeats)
    networks = column_names(arguments.networks)
    losses = column_names(arguments.losses)
    sources = sources_of(arguments.data)
    options = arguments.options or ReadOptions()
    target = arguments.target
    name, saved = _saved_model(arguments.model, target, arguments.home)
    preset = preset_for(name.removesuffix(PREVIOUS), saved.target if saved else target)

    contract = None
    if saved:
        config = _inherited_config(saved, given, has_losses=bool(losses))
        options = inheritance.options_for(saved, options)
        contract = replace(inheritance.contract_of(saved, given), has_binary_rule=False)
    elif preset:
        config = replace(asked, target=preset.target)
    elif target is not None and sources:
        config = asked
    else:
        raise unknown_task_error(name, sources)
    config = _with_strictest_loss(config, losses)

    is_users_model = saved is not None and not saved.card.preset
    strict = target is None and not is_users_model
    rows_of = None if sources else saved
    dataset, config, preset = _read(
        sources, rows_of, contract, config, preset, options, progress, strict=strict
    )
    default = _default_candidate(saved, preset, dataset)
    configs = _candidate_configs(config, networks, losses, preset, default)
    dataset = _with_common_objective(dataset, list(configs.values()), None if losses else saved)
    result = cross_validate(dataset, configs, n_folds, n_repeats, progress)
    objective = dataset.target.objective
    return replace(result, loss=objective.name, loss_title=objective.title) if objective else result


def _saved_model(
    model: Model | StrPath, target: str | None, home: StrPath | None
) -> tuple[str, Model | None]:
    """The name, and the model of that name unless another target is asked for."""
    is_name = isinstance(model, str) and not model.endswith(".safetensors")
    if is_name and not Home.at(home).model_path(str(model)).exists():
        return str(model), None
    saved = open_model(model, home)
    has_same_target = target is None or normalize(str(target)) == normalize(saved.target)
    return saved.name, saved if has_same_target else None


def _with_strictest_loss(config: Config, losses: Sequence[Any]) -> Config:
    """The config with the loss that asks most of the target, so that reading checks for all."""
    if not losses:
        return config
    for loss in losses:
        check_choice(option("loss"), loss, LossName)
    for_numbers = [loss for loss in losses if loss not in CLASS_LOSSES]
    for_positive_numbers = [loss for loss in for_numbers if objective_named(loss).positive]
    if for_numbers and "cross-entropy" in losses:
        raise UsageError(f"cross-entropy is a loss for classes, and {for_numbers[0]} for a number.")
    return replace(config, loss=(for_positive_numbers or for_numbers or losses)[0])


def _inherited_config(saved: Model, given: dict[str, Any], *, has_losses: bool) -> Config:
    """The settings that a training would inherit, less the candidates' own ways to train."""
    inherited = inheritance.settings_for(saved, given)
    names = ["target", "on_error", *_TRAINING_ONLY]
    if has_losses:
        names.remove("quantile")
    elif not saved.classes and given.get("task") != "classification":
        names.append("loss")
        if not (given.keys() & {"exposure", "quantile"} or saved.config.quantile):
            inherited["loss"] = saved.run.loss  # Even if the tool chose it.
    return Config(**given | {name: inherited[name] for name in names if name in inherited})


def _read(
    sources: Sequence[Source],
    rows_of: Model | None,
    contract: Contract | None,
    config: Config,
    preset: Preset | None,
    options: ReadOptions,
    progress: Progress,
    *,
    strict: bool,
) -> tuple[Dataset, Config, Preset | None]:
    """The rows of `sources`, or else the training `rows_of` a model, with the config for them."""
    if rows_of and rows_of.origin and rows_of.path:
        sources = find_files(rows_of, rows_of.origin.data)
    sources = sources or [sample_path("train")]
    sample = own_sample(rows_of) if rows_of else Sample.for_training(config, config.sample)
    dataset, config, preset = read_training_rows(
        sources, options, config, preset, sample, progress, strict=strict, contract=contract
    )
    if rows_of:
        dataset = _training_rows(rows_of, dataset, config, progress)
    inheritance.unused_columns(dataset, progress)
    progress(Note(f"Comparing on {counted(len(dataset), 'row')} of {label_of(sources)}."))
    return dataset, config, preset


def _training_rows(model: Model, dataset: Dataset, config: Config, progress: Progress) -> Dataset:
    """The model's own table without its test rows, or a sample of that."""
    check_row_count(model, len(dataset), model.run.rows)
    kept = split_mask(model, "train")
    if not model.config.folds:  # A model that was measured on folds has no test rows to keep out.
        kept = kept & ~split_mask(model, "test")
    dataset = dataset.take(np.flatnonzero(kept))
    sample = Sample(config.sample, config.seed)
    return dataset.take(sample.among(len(dataset), _sampling_units(dataset), progress))


def _sampling_units(dataset: Dataset) -> Integers | None:
    """A code for each row's group or series, which a sample keeps whole."""
    keys = [column.values for column in dataset.columns if "series" in column.roles]
    return row_codes(keys) if keys else dataset.groups


class _NetworkAndLoss(NamedTuple):
    network: str
    loss: str


def _default_candidate(
    saved: Model | None, preset: Preset | None, dataset: Dataset
) -> _NetworkAndLoss:
    """The network and loss that stand in for whichever the caller did not name."""
    network = "ensemble"
    class_loss = None
    if preset:
        network = preset.network
        class_loss = str(preset.loss)
    if saved:
        network = saved.network
        class_loss = saved.run.loss if saved.classes else class_loss
    return _NetworkAndLoss(network, dataset.target.training_loss(class_loss))


def _candidate_configs(
    config: Config,
    networks: Sequence[str],
    losses: Sequence[str],
    preset: Preset | None,
    default: _NetworkAndLoss,
) -> dict[str, Config]:
    """Each candidate's config, by its name."""
    if config.increasing or config.decreasing:
        losses = _losses_under_directions(networks, losses, default.loss)
        networks = ["ensemble"]
    return {
        f"{network}/{loss}": replace(
            config, network=network, loss=None if config.quantile else loss
        )
        for network, loss in _candidates(networks, losses, preset, default)
    }


def _losses_under_directions(
    networks: Sequence[str], losses: Sequence[str], default_loss: str
) -> Sequence[str]:
    """Only the ensemble keeps a monotone constraint, so the candidates differ in their loss."""
    if len(set(losses)) < 2:
        losses = list(dict.fromkeys([default_loss, *losses]))
    if set(networks) - {"ensemble"} or len(losses) < 2:
        raise UsageError(
            f"Only the ensemble keeps {option('increasing')} and {option('decreasing')}, so "
            "there is no other network to compare it with.",
            hint=f"Name another {option('loss')}, or compare two saved models on "
            f"{option('data', metavar='FILE')}.",
        )
    return losses


def _candidates(
    networks: Sequence[Any], losses: Sequence[Any], preset: Preset | None, default: _NetworkAndLoss
) -> list[tuple[NetworkName, LossName]]:
    """Every pair of a network and a loss, with defaults added until there are two."""
    if preset and not networks and not losses:
        return [(preset.network, preset.loss), _PRESET_RIVAL]
    losses = list(dict.fromkeys(losses)) or [default.loss]
    if len(losses) > 1:
        networks = networks or [default.network]
    elif len(networks) < 2:
        networks = [default.network, *(networks or _USUAL_NETWORKS)]
    pairs = list(itertools.product(dict.fromkeys(networks), losses))
    if len(pairs) < 2:
        raise UsageError(
            "compare needs two candidates or more.",
            hint=f"Add another {option('network')} or {option('loss')}.",
        )
    return pairs


def _with_common_objective(dataset: Dataset, configs: list[Config], saved: Model | None) -> Dataset:
    """The dataset with its target under the objective that all these candidates are judged by."""
    if dataset.target.objective is None:
        return dataset
    target = dataset.target.as_regression()
    if any(config.loss == "cross-entropy" for config in configs):
        raise UsageError(f"cross-entropy is for classes, and {quoted(target.name)} is a number.")
    targets = [target.with_objective(config.loss, config.quantile) for config in configs]
    if saved and not saved.classes:
        saved_target = saved.card.schema.target.as_regression()
        # A model whose loss the tool chose is judged by RMSE, so its candidates are too.
        if saved_target.chosen and configs[0].loss == saved_target.loss:
            targets.append(target.with_objective("mse", None))
    return replace(dataset, target=common_objective(targets))
