"""The `people` command and its subcommands."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from peoplecli import __version__
from peoplecli.cli import evaluation, forecast, models, scoring, training
from peoplecli.cli.exits import with_exits
from peoplecli.cli.help import Command, MainGroup, stage_of
from peoplecli.cli.options import HOME_HELP
from peoplecli.messages import wording_for


def _examples(*commands: str) -> str:
    return "Examples:\n\n" + "\n\n".join(f"people {command}" for command in commands)


app = typer.Typer(
    name="people",
    cls=MainGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_examples(
        "train gender",
        "train churn --data customers.csv --target Churn",
        "score churn new.tsv --keep customerID -o scored.csv",
    ),
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"people {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    context: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(metavar="DIR", envvar="PEOPLE_HOME", help=HOME_HELP),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train a model on a table, export it as one ONNX file, and score huge files with it."""
    context.with_resource(wording_for("command line"))


def _add_command(name: str, command: Callable[..., None], *examples: str) -> None:
    register = app.command(
        name,
        cls=Command,
        epilog=_examples(*examples),
        rich_help_panel=stage_of(name),
        no_args_is_help=name == "export",  # It would otherwise replace every export.
    )
    register(with_exits(command))


_add_command("inspect", training.inspect, "inspect customers.csv --target Churn")
_add_command(
    "train",
    training.train,
    "train customers.csv --target Churn",
    "train sales --data sales.csv --target units --split-time day --ahead 28",
)
_add_command(
    "eval",
    evaluation.evaluate,
    "eval",
    "eval churn --by Contract --threshold 0.3",
    "eval churn --errors worst.csv",
    "eval churn --data may.csv --fail-if-worse",
)
app.command("evaluate", cls=Command, hidden=True)(with_exits(evaluation.evaluate))
_add_command(
    "decide",
    evaluation.decide,
    "decide loans --positive bad",
    "decide loans --positive bad --top 0.05",
    "decide loans --positive bad --cost bad=10",
)
_add_command(
    "predict",
    scoring.predict,
    "predict gender age=30 state=oklahoma income=40000 politics=moderate --explain",
)
_add_command("export", models.export, "export churn", "export onnx")
_add_command(
    "score",
    scoring.score,
    "score gender rows.txt -o scored.tsv",
    "score churn.onnx day1.csv day2.csv -o scored/ --skip-existing",
)
_add_command(
    "forecast",
    forecast.forecast,
    "forecast sales --ahead 12 -o next_year.xlsx",
    "forecast sales.onnx --data plan.csv --total-by shop --total-by quarter",
)
_add_command("serve", scoring.serve, "serve churn", "serve churn.onnx --port 9000")
_add_command(
    "compare",
    training.compare,
    "compare churn --network ensemble --network linear",
    "compare churn churn2 --data last_month.csv",
    "compare gender",
)
_add_command(
    "effects", evaluation.effects, "effects churn", "effects price area town --data new.csv"
)
_add_command("report", evaluation.report, "report churn -o churn.html")
_add_command("info", models.info, "info", "info churn")
_add_command("promote", models.promote, "promote candidate churn", "promote churn@previous churn")
_add_command("sample", models.sample, "sample --rows 1000 -o rows.txt")
