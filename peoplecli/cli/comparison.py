"""`people compare`."""

import itertools
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show, table
from peoplecli.config import LossName, NetworkName, SharedSettings
from peoplecli.messages import counted, format_metric, metric_title

if TYPE_CHECKING:
    _Network = StrEnum
    _Loss = StrEnum
else:
    # Typer takes a list of an Enum, but not of a Literal.
    _Network, _Loss = (StrEnum("Choice", get_args(kind)) for kind in (NetworkName, LossName))


@shared.with_flags(settings=shared.setting_flags(SharedSettings), reading=shared.READING_FLAGS)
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
        list[_Loss] | None,
        option("LOSS", f"A candidate: {', '.join(get_args(LossName))}. Repeatable."),
    ] = None,
    folds: Annotated[int, option("K", "Folds in each repeat.", min=2)] = 5,
    repeats: Annotated[int | None, option("R", "By default, 5; past 2,000 rows, 2.", min=1)] = None,
    settings: Flags,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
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
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
            **settings,
        )
    if as_json:
        print_json(result)
    else:
        _show_comparison(result)


def _show_comparison(result: "peoplecli.Comparison") -> None:
    metrics = list(dict.fromkeys(pair.metric for pair in result.pairs))
    names = {metric: metric_title(metric, result.loss_title) for metric in metrics}
    how = (
        f"{result.repeats} x {result.folds}-fold cross-validation"
        if result.folds
        else "Both models"
    )
    say(f"{how} on {result.rows:,} rows", "bold")
    candidates = [
        [
            each.name,
            *(format_metric(m, getattr(each, m)) for m in metrics),
            f"{each.seconds:.{1 if result.folds else 3}f} s",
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
    say(f"{test}, adjusted for {counted(len(result.pairs), 'test')}.", "dim")
