"""The commands that learn from a table: `people train`, `people compare` and `people inspect`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show_blocks
from peoplecli.config import RUNNING, SPLITS, LossName, NetworkName, Settings, SharedSettings
from peoplecli.display.judging import comparison_view, headline_view
from peoplecli.display.models import inspection_view
from peoplecli.errors import UsageError

if TYPE_CHECKING:
    _Network = StrEnum
    _Loss = StrEnum
else:
    # Typer takes a list of an Enum, but not of a Literal.
    _Network = StrEnum("Choice", get_args(NetworkName))
    _Loss = StrEnum("Choice", get_args(LossName))


@shared.with_flags(settings=shared.setting_flags(Settings), reading=shared.READING_FLAGS)
def train(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|FILE]",
            help="The model's name, or a table to name it after. gender and politics are built "
            "in, and are the default.",
            autocompletion=shared.complete_task,
        ),
    ] = None,
    *,
    data: Annotated[
        list[str] | None, option("FILE", "The table to learn from; - is stdin. Repeatable.")
    ] = None,
    target: Annotated[
        str | None, option("COLUMN", "The column to predict. Without it, NAME keeps its settings.")
    ] = None,
    like: Annotated[
        str | None,
        option("MODEL", "Take its settings and decision.", autocompletion=shared.complete_name),
    ] = None,
    settings: Flags,
    test: Annotated[str | None, option("FILE", "Test rows, in place of a holdout.", SPLITS)] = None,
    rejects: Annotated[str | None, option("FILE", "List the skipped rows here.", RUNNING)] = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Train a model of classes or of a number, and save it in models/."""
    reads_stdin = "-" in (data or ()) or test == "-"
    if name is None and (target is not None or like is not None or reads_stdin):
        if data is None or len(data) > 1 or data == ["-"]:
            raise UsageError(
                "Give the model a name: people train NAME --data FILE --target COLUMN."
            )
        # A file in place of the name is the table, and the model is named after it.
        name = data[0]
        data = None
    names = ["gender", "politics"] if name is None else [name]
    results = []
    for model_name in names:
        with shown_progress() as progress:
            model = peoplecli.train(
                model_name,
                list(data) if data else None,
                target,
                like=like,
                test=test,
                rejects=rejects,
                options=peoplecli.ReadOptions(**reading),
                home=home,
                progress=progress,
                **settings,
            )
        info = peoplecli.info(model)
        results.append(vars(info) | {"seconds": model.fit_seconds, "warnings": model.warnings})
        if not as_json:
            _show_training(model, info)
    if as_json:
        print_json(results)
    else:
        _show_next_commands(model, info, home)


def _show_training(model: "peoplecli.Model", info: "peoplecli.ModelInfo") -> None:
    if info.test_rows:
        # Training has just given the warnings that go with these figures.
        result = peoplecli.evaluate(model, segments=False, progress=lambda event: None)
        show_blocks(headline_view(result))
    else:
        say("No rows were held out, so there are no test figures.")
    say(f"Saved {model.path} after {model.fit_seconds:.1f} s of fitting.", "green")


def _show_next_commands(
    model: "peoplecli.Model", info: "peoplecli.ModelInfo", home: Path | None
) -> None:
    judging_verb = "eval" if info.test_rows else "effects"
    verbs = ("forecast", judging_verb) if model.card.outlook else (judging_verb, "export")
    home_flag = [] if home is None else ["--home", str(home)]
    for label, verb in zip(("Next:", "  or:"), verbs, strict=True):
        say(f"{label} {shlex.join(['people', verb, info.name, *home_flag])}")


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
            networks=[cast(NetworkName, str(choice)) for choice in network or ()],
            losses=[cast(LossName, str(choice)) for choice in loss or ()],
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
        show_blocks(comparison_view(result))


@shared.with_flags(reading=shared.READING_FLAGS)
def inspect(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="The parts of one table; - is stdin.")
    ],
    *,
    target: Annotated[
        str | None, option("COLUMN", "The column to predict, to check the others for leaks.")
    ] = None,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    reading: Flags,
    home: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check a table before training: bad cells, sentinels, outliers, typos, copies and leaks."""
    options = peoplecli.ReadOptions(**reading)
    with shown_progress() as progress:
        inspection = peoplecli.inspect(
            [*files], target, sample=sample, options=options, progress=progress
        )
    if as_json:
        print_json(inspection.to_dict())
        return
    show_blocks(inspection_view(inspection))
    if target is None:
        say("To check for leaks too, give --target COLUMN.", "dim")
