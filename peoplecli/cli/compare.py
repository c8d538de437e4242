"""`people compare`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

from peoplecli.choices import LossName, NetworkName
from peoplecli.cli import options as shared
from peoplecli.figures import decimal, percent
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    from peoplecli.comparison.cross_validation import Comparison
    from peoplecli.comparison.significance import Pair

    _Network = StrEnum
    _Loss = StrEnum
else:
    # Typer takes a list of an Enum, but not of a Literal.
    _Network, _Loss = (StrEnum("Choice", get_args(kind)) for kind in (NetworkName, LossName))


@shared.with_read_options
def compare(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A built-in task, a trained model, or any name with --data and --target.",
            autocompletion=shared.complete_task,
        ),
    ],
    *,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The rows to use; by default, the model's training rows."
        ),
    ] = None,
    target: shared.Target = None,
    network: Annotated[
        list[_Network] | None,
        typer.Option(metavar=shared.one_of(NetworkName), help="A candidate. Repeatable."),
    ] = None,
    loss: Annotated[
        list[_Loss] | None,
        typer.Option(metavar=shared.one_of(LossName), help="A candidate. Repeatable."),
    ] = None,
    folds: Annotated[int, typer.Option(metavar="K", min=2, help="Folds in each repeat.")] = 5,
    repeats: Annotated[
        int | None, typer.Option(metavar="R", min=1, help="By default, 5; past 2,000 rows, 2.")
    ] = None,
    ignore: shared.Ignore = None,
    categorical: shared.Categorical = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
    options: ReadOptions,
) -> None:
    """Cross-validate networks and losses, and say whether the rows can tell them apart."""
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import print_json
    from peoplecli.comparison import question

    with shown_progress() as progress:
        result = question.compare(
            name,
            data,
            target,
            networks=[cast(NetworkName, str(each)) for each in network or ()],
            losses=[cast(LossName, str(each)) for each in loss or ()],
            n_folds=folds,
            n_repeats=repeats,
            seed=seed,
            ignore=ignore or [],
            categorical=categorical or [],
            options=options,
            home=context.obj,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        _show(result)


def _show(result: "Comparison") -> None:
    from peoplecli.cli.terminal import say, show, table

    say(f"{result.repeats} x {result.folds}-fold cross-validation on {result.rows:,} rows", "bold")
    candidates = [
        [each.name, percent(each.accuracy), decimal(each.log_loss), f"{each.seconds:.1f} s"]
        for each in result.candidates
    ]
    show(table(["candidate", "accuracy", "log loss", "time per fit"], candidates, "lr"))
    by_pair: dict[tuple[str, str], list[Pair]] = {}
    for pair in result.pairs:
        by_pair.setdefault((pair.a, pair.b), []).append(pair)
    for (a, b), pairs in by_pair.items():
        say(f"{a} minus {b}", "bold")
        show(table(["metric", "difference", "95% interval", "p"], map(_pair_cells, pairs), "lr"))
        wins = [f"{p.winner} wins on {p.metric.replace('_', ' ')}." for p in pairs if p.winner]
        say(" ".join(wins) or "These rows cannot tell them apart.", "green" if wins else "yellow")
        say("")
    say(f"Corrected resampled t-test, adjusted for {len(result.pairs)} tests.", "dim")


def _pair_cells(pair: "Pair") -> list[str]:
    spelling = "{:+.1%}" if pair.metric == "accuracy" else "{:+.4f}"
    difference, low, high = map(spelling.format, (pair.difference, *pair.interval))
    return [pair.metric.replace("_", " "), difference, f"{low} to {high}", f"{pair.p_value:.3f}"]
