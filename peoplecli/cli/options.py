"""Arguments and options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import peoplecli
from peoplecli.config import DateOrder, TaskName
from peoplecli.cores import allowed_cores
from peoplecli.errors import ModelError
from peoplecli.home import Home

Command = Callable[..., None]
# The values of a group of flags, under the names of the API's arguments.
Flags = dict[str, Any]


def one_of(choices: object) -> str:
    """A metavar that spells out a Literal's choices."""
    return "|".join(get_args(choices))


def option(metavar: str | None, text: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **more)


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=panel)


def complete_name(context: typer.Context, incomplete: str) -> list[str]:
    home = context.params.get("home") or context.find_root().params.get("home")
    return [name for name in Home.at(home).model_names() if name.startswith(incomplete)]


def complete_task(context: typer.Context, incomplete: str) -> list[str]:
    built_in = [name for name in ("gender", "politics") if name.startswith(incomplete)]
    return sorted({*built_in, *complete_name(context, incomplete)})


def model_argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, autocompletion=complete_name)


def _home(context: typer.Context, given: Path | None) -> Path | None:
    return given or context.find_root().params.get("home")


def _limit_pools(threads: int | None) -> int | None:
    """polars and torch size their own pools once, as they are imported."""
    os.environ.update(POLARS_MAX_THREADS=str(allowed_cores(threads)), OMP_NUM_THREADS="1")
    return threads


HOME_HELP = "The folder that holds models/ and exports/; by default, this one."
HomeFolder = Annotated[Path | None, option("DIR", HOME_HELP, callback=_home)]
Name = Annotated[str, model_argument("NAME", "A trained model.")]
NameOrExport = Annotated[str, model_argument("NAME|FILE.onnx", "A trained model, or an export.")]
Names = Annotated[list[str] | None, model_argument("[NAME]...", "Trained models; by default, all.")]
Json = Annotated[bool, switch("--json", "Print JSON, and nothing else, on stdout.")]
Seed = Annotated[int, option("N", "One seed gives one result.", min=0)]
Threads = Annotated[
    int | None, option("N", "The most cores to use; by default, all.", min=1, callback=_limit_pools)
]
Target = Annotated[str | None, option("COLUMN", "The column to predict.")]
Positive = Annotated[str | None, option("CLASS", "Of two classes, the one to look for.")]
Threshold = Annotated[
    float | None, option("P", "Of two classes, predict the positive from this probability up.")
]
Coverage = Annotated[
    float | None, option("P", "Add the classes, or the interval, that hold the truth this often.")
]

_COLUMNS, SPLITS, _READING = "Columns", "Test rows", "Reading (rarely needed)"
COLUMN_FLAGS = {
    "ignore": Annotated[list[str] | None, option("COLUMN", "Leave it out. Repeatable.", _COLUMNS)],
    "categorical": Annotated[
        list[str] | None, option("COLUMN", "Treat its values as categories. Repeatable.", _COLUMNS)
    ],
    "numeric": Annotated[
        list[str] | None, option("COLUMN", "Treat its values as numbers. Repeatable.", _COLUMNS)
    ],
    "text": Annotated[
        list[str] | None, option("COLUMN", "Learn from its words. Repeatable.", _COLUMNS)
    ],
    "weight": Annotated[
        str | None, option("COLUMN", "Weigh the rows by it, in every figure too.", _COLUMNS)
    ],
    "task": Annotated[
        TaskName | None,
        option("TASK", "classification or regression; by default, the target decides.", _COLUMNS),
    ],
    "split_time": Annotated[
        str | None, option("COLUMN", "Test on the latest rows, by this date or number.", SPLITS)
    ],
    "split_group": Annotated[
        str | None, option("COLUMN", "Test on whole groups, such as customers.", SPLITS)
    ],
    "unique": Annotated[bool | None, switch("--unique", "Drop copies of a row first.", SPLITS)],
}
KNOWLEDGE = "What to predict, and what you know"
OBJECTIVE_FLAGS = {
    "quantile": Annotated[
        float | None, option("Q", "Predict this quantile, such as 0.9, not the mean.", KNOWLEDGE)
    ],
    "exposure": Annotated[
        str | None,
        option("COLUMN", "The target is proportional to it, as to years insured.", KNOWLEDGE),
    ],
    "increasing": Annotated[
        list[str] | None,
        option("COLUMN", "More of it never lowers the prediction. Repeatable.", KNOWLEDGE),
    ],
    "decreasing": Annotated[
        list[str] | None,
        option("COLUMN", "More of it never raises the prediction. Repeatable.", KNOWLEDGE),
    ],
    "series": Annotated[
        list[str] | None,
        option("COLUMN", "Names each series in time, such as a shop. Repeatable.", KNOWLEDGE),
    ],
}
READING_FLAGS = {
    "separator": Annotated[
        str | None, option("CHAR", "The field separator, or tab or space.", _READING)
    ],
    "decimal": Annotated[str | None, option("MARK", 'The decimal mark: "." or ",".', _READING)],
    "encoding": Annotated[
        str | None, option("NAME", "The text encoding, such as cp1251.", _READING)
    ],
    "columns": Annotated[
        str | None, option("A,B,C", "Column names, for a file with no header.", _READING)
    ],
    "missing": Annotated[
        list[str] | None, option("TEXT", "Text that means missing. Repeatable.", _READING)
    ],
    "date_order": Annotated[
        DateOrder | None, option("dmy|mdy", "What 01/02/2024 means.", _READING)
    ],
    "sheet": Annotated[
        str | None, option("NAME", "The sheet; by default, the first that fits.", _READING)
    ],
    "skip_rows": Annotated[
        int | None, option("N", "Rows under the header to pass over.", _READING)
    ],
}


def with_flags(**groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Show each named parameter to Typer as a group of flags, and give it those that were set."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for group, flags in groups.items():
                given = {name: arguments.pop(name) for name in flags}
                arguments[group] = {
                    name: value for name, value in given.items() if value is not None
                }
            command(**arguments)

        parameters = []
        for own in inspect.signature(command).parameters.values():
            parameters += [
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
                )
                for name, kind in groups.get(own.name, {}).items()
            ] or [own]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def names_or_all(names: list[str] | None, home: Path | None) -> list[str]:
    if not (names := names or peoplecli.list_models(home=home)):
        raise ModelError(
            f"No model is trained yet in {Home.at(home).folder / 'models'}. Run: people train"
        )
    return names
