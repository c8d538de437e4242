"""`people train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.evaluation import show_headline
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say
from peoplecli.config import RUNNING, SPLITS, Settings
from peoplecli.errors import UsageError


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
    if name is None and (target is not None or like is not None or "-" in (*(data or ()), test)):
        if data is None or len(data) > 1 or data == ["-"]:
            raise UsageError(
                "Give the model a name: people train NAME --data FILE --target COLUMN."
            )
        name, data = data[0], None
    results = []
    for each in ("gender", "politics") if name is None else [name]:
        with shown_progress() as progress:
            model = peoplecli.train(
                each,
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
        facts = peoplecli.info(model)
        results.append(vars(facts) | {"seconds": model.fit_seconds, "warnings": model.warnings})
        if not as_json:
            _show_training(model, facts)
    if as_json:
        print_json(results)
    else:
        _show_next_commands(model, facts, home)


def _show_training(model: "peoplecli.Model", facts: "peoplecli.ModelInfo") -> None:
    if facts.test_rows:
        # Training has just given the warnings that go with these figures.
        show_headline(peoplecli.evaluate(model, segments=False, progress=lambda event: None))
    else:
        say("No rows were held out, so there are no test figures.")
    say(f"Saved {model.path} after {model.fit_seconds:.1f} s of fitting.", "green")


def _show_next_commands(
    model: "peoplecli.Model", facts: "peoplecli.ModelInfo", home: Path | None
) -> None:
    judge = "eval" if facts.test_rows else "effects"
    verbs = ("forecast", judge) if model.card.outlook else (judge, "export")
    where = [] if home is None else ["--home", str(home)]
    for label, verb in zip(("Next:", "  or:"), verbs, strict=True):
        say(f"{label} {shlex.join(['people', verb, facts.name, *where])}")
