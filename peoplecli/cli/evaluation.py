"""`people eval` and `people compare`."""

import itertools
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer
from rich.text import Text

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, one_of, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show, show_cells, table
from peoplecli.config import LossName, NetworkName, SplitName
from peoplecli.errors import UsageError
from peoplecli.messages import quoted, shortened

if TYPE_CHECKING:
    _Network = StrEnum
    _Loss = StrEnum
else:
    # Typer takes a list of an Enum, but not of a Literal.
    _Network, _Loss = (StrEnum("Choice", get_args(kind)) for kind in (NetworkName, LossName))

_MOST_CLASSES_IN_MATRIX = 20


@shared.with_flags(reading=shared.READING_FLAGS)
def evaluate(
    names: shared.Names = None,
    *,
    split: Annotated[
        SplitName | None, option(one_of(SplitName), "Which of its own rows; by default, test.")
    ] = None,
    data: Annotated[
        list[str] | None, option("FILE", "Other labelled rows; - is stdin. Repeatable.")
    ] = None,
    threshold: shared.Threshold = None,
    by: Annotated[str | None, option("COLUMN", "Also measure each group in this column.")] = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Measure models on rows with known answers. Also spelt evaluate."""
    names, options = shared.names_or_all(names, home), peoplecli.ReadOptions(**reading)
    if "-" in (data or ()) and len(names) > 1:
        raise UsageError("stdin can be read only once. Name one model.")
    # Among several models, the threshold is for those that have two classes.
    binary = [len(peoplecli.Predictor(name, home=home).classes) == 2 for name in names]
    with shown_progress() as progress:
        results = [
            peoplecli.evaluate(
                name,
                list(data) if data else None,
                split=split,
                threshold=threshold if suits or not any(binary) else None,
                by=by,
                options=options,
                home=home,
                progress=progress,
            )
            for name, suits in zip(names, binary, strict=True)
        ]
    if as_json:
        print_json(results)
        return
    for result in results:
        show_headline(result)
        _show_details(result)


def show_headline(result: "peoplecli.Evaluation") -> None:
    weighted = "" if result.weight is None else f", weighted by {quoted(result.weight)}"
    say(f"{result.name}: {result.rows:,} {result.source}{weighted}", "bold")
    if result.positive is not None or result.expected_cost is not None:
        say(result.rule or "", wrap=True)
    show_cells(display.headline_rows(result), "lr")
    say(display.baseline_sentence(result), "dim", wrap=True)
    say("")


def _show_details(result: "peoplecli.Evaluation") -> None:
    if result.classes:
        show_cells(display.class_rows(result), "lr")
        _show_confusion(result)
    if result.lift:
        say(f"Lift: flagging the rows most likely to be {quoted(result.positive or '')}", "bold")
        show_cells(display.choice_rows(result.lift), "r")
    if result.groups:
        show_cells(display.group_rows(result.by or "", result.groups), "lr")
        if any(group.small for group in result.groups):
            say("* A small group: its rows are too few to judge by.", "dim")
        for gap in result.gaps or []:
            say(display.gap_sentence(gap), wrap=True)


def _show_confusion(result: "peoplecli.Evaluation") -> None:
    if len(result.classes) > _MOST_CLASSES_IN_MATRIX:
        say("The confusion matrix is too wide to show; --json has it.", "dim")
        return
    labels = [shortened(label, 30) for label in result.classes]
    headings = labels
    if sum(len(label) + 2 for label in labels) + max(map(len, labels)) > 76:
        headings = [f"({at})" for at in range(1, len(labels) + 1)]
        labels = [f"{number} {label}" for number, label in zip(headings, labels, strict=True)]
    cells = [[Text(display.confusion_cell(n)) for n in counts] for counts in result.confusion]
    for at, row in enumerate(cells):
        row[at].stylize("bold")
    rows = [[Text(label), *row] for label, row in zip(labels, cells, strict=True)]
    say("Confusion matrix", "bold")
    show(table(["true \\ predicted", *headings], rows, "lr"))


@shared.with_flags(columns_=shared.COLUMN_FLAGS, reading=shared.READING_FLAGS)
def compare(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A built-in task, a trained model, or any name with --data and --target.",
            autocompletion=shared.complete_task,
        ),
    ],
    other: Annotated[
        str | None, shared.model_argument("[OTHER]", "A second model, to compare both on --data.")
    ] = None,
    *,
    data: Annotated[
        list[str] | None,
        option("FILE", "The rows to use; by default, the model's training rows. Repeatable."),
    ] = None,
    target: shared.Target = None,
    network: Annotated[
        list[_Network] | None,
        option("NETWORK", "A candidate: ensemble, mlp, linear or transformer. Repeatable."),
    ] = None,
    loss: Annotated[
        list[_Loss] | None, option("LOSS", "A candidate: cross-entropy or mse. Repeatable.")
    ] = None,
    folds: Annotated[int, option("K", "Folds in each repeat.", min=2)] = 5,
    repeats: Annotated[int | None, option("R", "By default, 5; past 2,000 rows, 2.", min=1)] = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    columns_: Flags,
    reading: Flags,
) -> None:
    """Say whether rows can tell networks and losses apart, or two trained models."""
    with shown_progress() as progress:
        result = peoplecli.compare(
            name,
            other,
            data=list(data) if data else None,
            target=target,
            networks=[cast(NetworkName, str(each)) for each in network or ()],
            losses=[cast(LossName, str(each)) for each in loss or ()],
            folds=folds,
            repeats=repeats,
            seed=seed,
            threads=threads,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
            **columns_,
        )
    if as_json:
        print_json(result)
    else:
        _show_comparison(result)


def _show_comparison(result: "peoplecli.Comparison") -> None:
    metrics = list(dict.fromkeys(pair.metric for pair in result.pairs))
    names = {metric: display.METRICS[metric][0] for metric in metrics}
    how = (
        f"{result.repeats} x {result.folds}-fold cross-validation"
        if result.folds
        else "Both models"
    )
    say(f"{how} on {result.rows:,} rows", "bold")
    candidates = [
        [
            each.name,
            *(display.METRICS[m][1](getattr(each, m)) for m in metrics),
            f"{each.seconds:.1f} s",
        ]
        for each in result.candidates
    ]
    time = "time per fit" if result.folds else "time to score"
    show(table(["candidate", *names.values(), time], candidates, "lr"))
    for (a, b), own in itertools.groupby(result.pairs, lambda pair: (pair.a, pair.b)):
        pairs, rows = list(own), []
        for pair in pairs:
            spelling = {"accuracy": "{:+.1%}", "log_loss": "{:+.4f}"}.get(pair.metric, "{:+,.4g}")
            difference, low, high = map(spelling.format, (pair.difference, *pair.interval))
            rows.append([names[pair.metric], difference, f"{low} to {high}", f"{pair.p_value:.3f}"])
        say(f"{a} minus {b}", "bold")
        show(table(["metric", "difference", "95% interval", "p"], rows, "lr"))
        wins = [f"{pair.winner} wins on {names[pair.metric]}." for pair in pairs if pair.winner]
        say(" ".join(wins) or "These rows cannot tell them apart.", "green" if wins else "yellow")
        say("")
    test = "Corrected resampled t-test" if result.folds else "Paired t-test"
    say(f"{test}, adjusted for {len(result.pairs)} tests.", "dim")
