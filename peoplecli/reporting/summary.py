"""The report's plain summary, and the commands that reproduce a model."""

import shlex
from dataclasses import fields

from peoplecli.config import Config
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.importance import Importance
from peoplecli.evaluation.intervals import Interval
from peoplecli.messages import amount, counted, decimal, listed, percent, quoted
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile

_FEW_ROWS = 200
RARE_SHARE = 0.2


def summary(model: Model, result: Evaluation, importances: list[Importance]) -> list[str]:
    classes = f" ({listed(model.classes)})" if model.classes else ""
    sentences = [
        f"This model predicts {quoted(model.target)}{classes} from "
        f"{counted(len(model.features), 'column')}."
    ]
    if not model.classes:
        sentences += _of_numbers(result)
    elif len(model.classes) == 2 and (result.baseline_accuracy or 0) > 1 - RARE_SHARE:
        sentences += _of_a_rare_class(result)
    else:
        sentences += _of_classes(result)
    if leading := [each.column for each in importances if each.is_clear][:3]:
        sentences.append(f"It relies most on {listed(leading)}.")
    if result.rows < _FEW_ROWS:
        sentences.append("With so few rows, every figure here is rough.")
    return sentences


def _verdict(interval: Interval, baseline: float, *, higher_is_better: bool) -> str:
    if interval[0] <= baseline <= interval[1]:
        return "and these rows do not show that the model is better than that"
    if (interval[0] > baseline) == higher_is_better:
        return "so the model is clearly better than that"
    return "so the model is worse than that"


def _of_numbers(result: Evaluation) -> list[str]:
    low, high = around = result.intervals["mae"]
    return [
        f"On {result.rows:,} {result.source} it is off by {amount(result.mae, 4)} on average; "
        f"allowing for chance, between {amount(low, 4)} and {amount(high, 4)}.",
        f"Always guessing the training mean would be off by {amount(result.baseline_mae, 4)}, "
        f"{_verdict(around, result.baseline_mae or 0, higher_is_better=False)}.",
    ]


def _of_classes(result: Evaluation) -> list[str]:
    low, high = around = result.intervals["accuracy"]
    return [
        f"On {result.rows:,} {result.source} it is right {percent(result.accuracy)} of the time; "
        f"allowing for chance, between {percent(low)} and {percent(high)}.",
        f"Always guessing {quoted(result.baseline_class or '')} would be right "
        f"{percent(result.baseline_accuracy)} of the time, "
        f"{_verdict(around, result.baseline_accuracy or 0, higher_is_better=True)}.",
    ]


def _of_a_rare_class(result: Evaluation) -> list[str]:
    """Accuracy says little here, so this tells how the rare class is found and ranked."""
    at = 1 - result.classes.index(result.baseline_class or "")
    rare, name = result.per_class[at], quoted(result.classes[at])
    flagged = sum(row[at] for row in result.confusion) / sum(map(sum, result.confusion))
    sentences = [
        f"Of {result.rows:,} {result.source}, {rare.rows:,} are {name} "
        f"({percent(1 - (result.baseline_accuracy or 0))}), so an accuracy of "
        f"{percent(result.accuracy)} says little."
    ]
    if flagged:
        sentences.append(
            f"Its rule flags {percent(flagged)} of the rows as {name}. That finds "
            f"{percent(rare.recall)} of them, and {percent(rare.precision)} of the flags are right."
        )
    else:
        sentences.append(f"Its rule flags no row as {name}; people decide chooses one that does.")
    if around := result.intervals.get("roc_auc"):
        sentences.append(
            f"It ranks the rows with a ROC AUC of {decimal(result.roc_auc)}, where chance gives "
            f"0.5, {_verdict(around, 0.5, higher_is_better=True)}."
        )
    return sentences


def commands(model: Model) -> list[str]:
    """Training, and then the decision if one is stored."""
    config, origin, name = model.config, model.origin, model.card.preset or model.name
    flags: dict[str, object] = {}
    if origin:
        flags |= {"data": _labels(origin.data), "test": _labels(origin.test)}
    flags |= {
        each.name: value
        for each in fields(Config)
        if (value := getattr(config, each.name)) != each.default and each.name != "article"
    }
    if origin:
        options = origin.options
        flags |= {"holdout": None if origin.test else config.holdout} | vars(options)
        flags["columns"] = ",".join(options.columns or ()) or None
        flags["separator"] = "tab" if options.separator == "\t" else options.separator
        flags["skip_rows"] = options.skip_rows or None
    lines = [_command("train", name, flags)]
    if rule := model.rule:
        costs = [f"{label}={cost:g}" for label, cost in (rule.costs or {}).items()]
        lines.append(_command("decide", name, vars(rule) | {"costs": None, "cost": costs}))
    return lines


def _labels(files: list[DataFile]) -> list[str]:
    return [file.label if file.digest else "FILE" for file in files if not file.bundled]


def _command(verb: str, name: str, flags: dict[str, object]) -> str:
    words = ["people", verb, name]
    for flag, given in flags.items():
        for value in given if isinstance(given, list | tuple) else [] if given is None else [given]:
            words += [f"--{flag.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)
