"""`evaluate` and `compare`: the functions that weigh the evidence."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peoplecli.api import Data, sources_of
from peoplecli.api.training import needs_a_table, read_dataset
from peoplecli.config import (
    Config,
    LossName,
    NetworkName,
    SplitName,
    TaskName,
    check_choice,
    column_names,
    whole_number,
)
from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.evaluation.comparison import Candidate, Comparison, compare_rows
from peoplecli.evaluation.evaluate import Evaluation, check_copies, evaluate_evidence
from peoplecli.evaluation.metrics import count_repeats
from peoplecli.evaluation.sources import check_row_count, gather_evidence, split_mask
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import Home, StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted, quoted
from peoplecli.model.file import open_model
from peoplecli.model.model import Model
from peoplecli.model.origin import digest_of, label_of
from peoplecli.presets import Preset, preset_for, sample_path
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import STDIN, Source, open_table, path_of

_COLUMN_LISTS = ("ignore", "categorical", "numeric", "text")
_USUAL_NETWORKS: tuple[NetworkName, ...] = ("ensemble", "mlp", "linear")


@installed_packages()
def evaluate(
    model: Model | StrPath,
    data: Data | None = None,
    *,
    split: SplitName | None = None,
    threshold: float | None = None,
    by: str | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a model on rows with known answers.

    Args:
        model: A `Model`, its name or path, or with `data`, an .onnx file.
        data: A path, a frame, or a list of those. By default, the model's own rows.
        split: Which of its own rows: "test" (the default) or "train".
        threshold: Of two classes, overrides the stored rule.
        by: Also measure each group in this column.
        options: How to read `data`, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    check_choice("--split", split, SplitName)
    if len(column_names(by)) > 1:
        raise UsageError("--by takes one column here. A report takes several.")
    predictor, reporter = Predictor(model, home=home), Reporter(progress)
    target = predictor.schema.target.with_threshold(threshold)
    evidence = gather_evidence(
        predictor,
        sources_of(data),
        split,
        by=column_names(by),
        options=options or ReadOptions(),
        progress=reporter,
    )
    result = evaluate_evidence(predictor.name, predictor.schema, target, evidence, reporter)
    return replace(result, warnings=reporter.warnings)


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
        task: As for `train`, like the ten arguments that follow. A model's own still hold.
        ignore: Columns to leave out.
        categorical: Columns whose values are categories.
        numeric: Columns whose values are numbers.
        text: Columns to learn from by their words.
        weight: A column of row weights.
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
    given: dict[str, Any] = {
        "target": target,
        "task": task,
        "ignore": column_names(ignore),
        "categorical": column_names(categorical),
        "numeric": column_names(numeric),
        "text": column_names(text),
        "weight": weight,
        "split_time": split_time,
        "split_group": split_group,
        "unique": unique or None,
    }
    given = {key: value for key, value in given.items() if value not in (None, ())}
    if other is not None:
        training = {"network": networks, "loss": losses, "repeats": repeats, "folds": folds != 5}
        if unused := [*given, *(name for name, value in training.items() if value)]:
            flag = f"--{unused[0].replace('_', '-')}"
            raise UsageError(f"Two saved models are compared as they are, so leave {flag} out.")
        pair = [Predictor(each, home=home) for each in (model, other)]
        return replace(
            _compare_models(pair, sources, options, reporter), warnings=reporter.warnings
        )

    from peoplecli.learning.cross_validation import cross_validate

    folds = whole_number("--folds", folds, least=2)
    repeats = None if repeats is None else whole_number("--repeats", repeats, least=1)
    name, saved = _saved_model(model, target, home)
    preset = preset_for(name, saved.target if saved else target)
    if not (saved or preset) and (target is None or not sources):
        raise needs_a_table(name)
    config = _config_to_compare(saved, preset, given)
    config = replace(config, seed=seed, threads=threads)
    own = None if sources else saved
    if saved and sources:
        config = _suited_to(sources, config, bool(saved.card.preset), given, options, reporter)
    if own and own.origin and own.path:
        sources = [file.find(own.path.parent) for file in own.origin.data]
        options = own.origin.options
    sources = sources or [sample_path("train")]
    strict = target is None and not (saved and not saved.card.preset)
    dataset, preset = read_dataset(sources, config, preset, options, reporter, strict=strict)
    if own:
        check_row_count(own, len(dataset), own.run.rows)
        dataset = dataset.take(np.flatnonzero(split_mask(own, "train") & ~split_mask(own, "test")))
    usual = (preset.network, preset.loss) if preset else ("ensemble", dataset.target.losses[0])
    pairs = _candidates(
        column_names(networks),
        column_names(losses),
        preset,
        (saved.network, saved.run.loss) if saved else usual,
    )
    article = preset.article if preset else None
    configs = {f"{n}/{s}": replace(config, network=n, loss=s, article=article) for n, s in pairs}
    reporter(Note(f"Comparing on {counted(len(dataset), 'row')} of {label_of(sources)}."))
    result = cross_validate(dataset, configs, folds, repeats, reporter)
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


def _config_to_compare(saved: Model | None, preset: Preset | None, given: dict[str, Any]) -> Config:
    """A saved model's choices of columns and splits, with the caller's on top."""
    if saved is None:
        return Config(**{**given, "target": preset.target if preset else given["target"]})
    own = saved.config
    kept = {key: getattr(own, key) for key in ("weight", "split_time", "split_group", "unique")}
    if given.keys() & {"split_time", "split_group"}:
        kept |= {"split_time": None, "split_group": None}
    joined = {key: (*getattr(own, key), *given.get(key, ())) for key in _COLUMN_LISTS}
    return Config(**{**kept, "task": saved.task, **given, **joined, "target": saved.target})


def _suited_to(
    sources: Sequence[Source],
    config: Config,
    encoded: bool,
    given: dict[str, Any],
    options: ReadOptions,
    progress: Progress,
) -> Config:
    """Less the saved model's choices about columns that other rows do not have."""
    if not all(path is None or digest_of(path) for path in map(path_of, sources)):
        # A pipe can be read only once, so its header cannot be looked at first.
        return replace(config, **{key: given.get(key, ()) for key in _COLUMN_LISTS})
    decoder = decode_layout if encoded else None
    with open_table(sources, options, [config.target], decoder=decoder) as table:
        has = table.header.has
    changes: dict[str, Any] = {
        key: [name for name in getattr(config, key) if has(name) or name in given.get(key, ())]
        for key in _COLUMN_LISTS
    }
    for key in ("weight", "split_time", "split_group"):
        if key not in given and (name := getattr(config, key)) is not None and not has(name):
            changes[key], flag = None, f"--{key.replace('_', '-')}"
            progress(
                Note(f"The rows have no {quoted(name)}, so the model's {flag} is left out.", True)
            )
    return replace(config, **changes)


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
        raise UsageError("compare needs two candidates or more. Add another --network or --loss.")
    return pairs


def _compare_models(
    pair: list[Predictor], sources: Sequence[Source], options: ReadOptions, progress: Progress
) -> Comparison:
    if not sources or STDIN in map(path_of, sources):
        raise UsageError("Two models are compared on a file that both can read: give --data FILE.")
    a, b = (predictor.schema.target for predictor in pair)
    if normalize(a.name) != normalize(b.name) or a.task != b.task:
        raise UsageError(
            f"The models predict different things: {quoted(a.name)} by {a.task}, and "
            f"{quoted(b.name)} by {b.task}."
        )
    names = [predictor.name for predictor in pair]
    names = names if names[0] != names[1] else [f"{names[0]} (first)", f"{names[1]} (second)"]
    found, seconds = [], []
    for name, predictor in zip(names, pair, strict=True):
        started = time.perf_counter()
        evidence = gather_evidence(predictor, sources, None, options=options, progress=progress)
        seconds.append(time.perf_counter() - started)
        check_copies(name, predictor.schema.target, evidence, progress)
        found.append(evidence.results)
    weights = next((each.weights for each in found if each.weights is not None), None)
    groups = next((each.groups for each in found if each.groups is not None), None)
    shared = replace(found[0], weights=weights, groups=groups)
    if len(found[0]) != len(found[1]):
        raise DataError(
            "The two models read different rows of this file, so they cannot be paired."
        )
    if len(shared if groups is None else np.unique(groups)) < 2:
        raise DataError("One row, or one group, is too little to compare models on. Give more.")
    candidates, scores = [], {}
    for name, target, results, took in zip(names, (a, b), found, seconds, strict=True):
        figures = target.figures(results.targets, results.outputs)(shared.row_weights)
        compared = {metric: figures[metric] for metric in target.compared_metrics}
        candidates.append(Candidate(name=name, seconds=took, **compared))
        scores[name] = target.row_figures(results.targets, results.outputs)
    repeats = [count for count in map(count_repeats, found) if count is not None]
    return Comparison(
        rows=len(shared),
        folds=None,
        repeats=None,
        repeated_rows=max(repeats, default=None),
        candidates=candidates,
        pairs=compare_rows(scores, shared),
    )
