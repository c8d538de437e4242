"""The report's plain summary, and the command that reproduces a model."""

import shlex

from peoplecli.evaluation.importance import Importance
from peoplecli.evaluation.results import Evaluation
from peoplecli.figures import percent, percents
from peoplecli.messages import counted, listed, quoted
from peoplecli.model.trained import Model

_FEW_ROWS = 200


def summary(model: Model, result: Evaluation, importances: list[Importance]) -> list[str]:
    low, high = result.accuracy_interval
    if low > result.baseline_accuracy:
        verdict = "so the model is clearly better than that"
    elif high < result.baseline_accuracy:
        verdict = "so the model is less accurate than that"
    else:
        verdict = "and these rows do not show that the model is more accurate than that"
    sentences = [
        f"This model predicts {quoted(model.target)} ({listed(model.classes)}) from "
        f"{counted(len(model.features), 'column')}.",
        f"On {result.rows:,} {result.source} it is right {percent(result.accuracy)} of the time; "
        f"allowing for chance, between {percents((low, high)).replace(' to ', ' and ')}.",
        f"Always guessing {quoted(result.baseline_class)} would be right "
        f"{percent(result.baseline_accuracy)} of the time, {verdict}.",
    ]
    if leading := [each.column for each in importances[:3] if each.rise > 2 * each.spread]:
        sentences.append(f"It relies most on {listed(leading)}.")
    if result.rows < _FEW_ROWS:
        sentences.append("With so few rows, every figure here is rough.")
    return sentences


def training_command(model: Model) -> str:
    card, run, origin = model.contents.card, model.contents.run, model.contents.origin
    options = vars(origin.options) | {"columns": ",".join(origin.options.columns or ()) or None}
    flags = {
        "data": None if origin.data.sample else origin.data.label if origin.data.digest else "FILE",
        "target": None if card.preset else model.target,
        "test": origin.test.label if origin.test and not origin.test.sample else None,
        "holdout": None if origin.test else origin.holdout,
        "ignore": origin.ignore,
        "categorical": origin.categorical,
        "numeric": origin.numeric,
        "positive": card.schema.target.positive,
        "network": card.network,
        "loss": run.loss,
        "recipe": run.recipe,
        **run.overrides,
        "seed": run.seed,
        **options | {"separator": "tab" if options["separator"] == "\t" else options["separator"]},
    }
    words = ["people", "train", card.preset or model.name]
    for flag, given in flags.items():
        for value in given if isinstance(given, list | tuple) else [] if given is None else [given]:
            words += [f"--{flag.replace('_', '-')}", str(value)]
    return shlex.join(words)
