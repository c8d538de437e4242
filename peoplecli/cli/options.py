"""Arguments and options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import peoplecli
from peoplecli.cli.help import show_all_help
from peoplecli.config import SETTINGS, DateOrder, SharedSettings, settings_in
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


def declared(name: str, panel: str | None = None, **more: Any) -> Any:
    """The option for a setting, as `Settings` declares it."""
    setting = SETTINGS[name]
    if setting.kind is bool:
        return switch(f"--{name.replace('_', '-')}", setting.flag.help, panel)
    text = setting.flag.help + " Repeatable." * setting.is_list
    return option(setting.flag.metavar, text, panel, **more)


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


HOME_HELP = "Holds models/ and exports/; by default, this folder."
HomeFolder = Annotated[Path | None, option("DIR", HOME_HELP, callback=_home)]
Name = Annotated[str, model_argument("NAME", "A trained model.")]
NameOrExport = Annotated[str, model_argument("NAME|FILE.onnx", "A trained model, or an export.")]
Names = Annotated[list[str] | None, model_argument("[NAME]...", "Trained models; by default, all.")]
Json = Annotated[bool, switch("--json", "Print JSON, and nothing else, on stdout.")]
Seed = Annotated[int, declared("seed", min=0, show_default=False)]
Threads = Annotated[int | None, declared("threads", min=1, callback=_limit_pools)]
Sample = Annotated[int | None, declared("sample")]
Positive = Annotated[str | None, declared("positive")]
Target = Annotated[str | None, option("COLUMN", "The column to predict.")]
Threshold = Annotated[
    float | None, option("P", "Of two classes, predict the positive from this probability up.")
]
Coverage = Annotated[
    float | None, option("P", "Add the classes, or the interval, that hold the truth this often.")
]


def setting_flags(declaration: type[SharedSettings]) -> dict[str, Any]:
    """A flag for each setting. All default to None, so that a command knows which were given."""
    flags: dict[str, Any] = {}
    for name, setting in settings_in(declaration).items():
        kind = list[str] if setting.is_list else str if setting.kind is object else setting.kind
        more = {"callback": _limit_pools, "min": 1} if name == "threads" else {}
        flags[name] = Annotated[kind | None, declared(name, setting.flag.topic, **more)]
    return flags


_READING = "Reading (rarely needed)"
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


_HELP_ALL = Annotated[
    bool,
    typer.Option(
        "--help-all", help="Show the other flags too.", callback=show_all_help, is_eager=True
    ),
]


def with_flags(**groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Show each named parameter to Typer as a group of flags, and give it those that were set.

    Groups hold flags that `--help` leaves out, so the command also gets `--help-all`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            del arguments["help_all"]
            for group, flags in groups.items():
                given = {name: arguments.pop(name) for name in flags}
                arguments[group] = {
                    name: value for name, value in given.items() if value is not None
                }
            command(**arguments)

        parameters, keyword = [], inspect.Parameter.KEYWORD_ONLY
        for own in inspect.signature(command).parameters.values():
            parameters += [
                inspect.Parameter(name, keyword, default=None, annotation=kind)
                for name, kind in groups.get(own.name, {}).items()
            ] or [own]
        parameters.append(
            inspect.Parameter("help_all", keyword, default=False, annotation=_HELP_ALL)
        )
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
