"""The `people` command and its subcommands."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from peoplecli import __version__
from peoplecli.cli import compare, evaluate, export, info, predict, report, sample, score, train
from peoplecli.cli.exits import with_exits
from peoplecli.home import Home


def _examples(*commands: str) -> str:
    return "Examples:\n\n" + "\n\n".join(f"people {command}" for command in commands)


app = typer.Typer(
    name="people",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_examples(
        "train gender",
        "train churn --data customers.csv --target Churn",
        "score churn new.tsv --keep customerID -o scored.csv",
    ),
)
_export = typer.Typer(no_args_is_help=True, help="Write models in a portable format.")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"people {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    context: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="PEOPLE_HOME",
            help="The folder that holds models/ and exports/; by default, this one.",
        ),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train a classifier on a table, export it as one ONNX file, and score huge files with it."""
    context.obj = Home.at(home)


def _add(parent: typer.Typer, name: str, command: Callable[..., None], *examples: str) -> None:
    parent.command(name, epilog=_examples(*examples))(with_exits(command))


_add(
    app,
    "train",
    train.train,
    "train gender",
    "train politics --recipe classic",
    "train churn --data customers.csv --target Churn",
)
_add(app, "eval", evaluate.evaluate, "eval", "eval churn --by Contract --threshold 0.3")
app.command("evaluate", hidden=True)(with_exits(evaluate.evaluate))
_add(
    app,
    "predict",
    predict.predict,
    "predict gender age=30 state=oklahoma income=40000 politics=moderate --explain",
)
_add(_export, "onnx", export.onnx, "export onnx", "export onnx churn")
app.add_typer(_export, name="export")
_add(
    app,
    "score",
    score.score,
    "score gender rows.txt -o scored.tsv",
    "score churn.onnx day1.csv day2.csv -o scored/ --skip-existing",
)
_add(
    app,
    "compare",
    compare.compare,
    "compare gender",
    "compare churn --network ensemble --network linear",
)
_add(app, "report", report.report, "report churn -o churn.html")
_add(app, "info", info.info, "info", "info churn")
_add(app, "sample", sample.sample, "sample --rows 1000 -o rows.txt")
