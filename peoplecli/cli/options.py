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

_CommandFunction = Callable[..., None]
# The values of a group of flags, under the names of the API's arguments.
Flags = dict[str, Any]


def one_of(choices: object) -> str:
    """A metavar that spells out a Literal's choices."""
    return "|".join(get_args(choices))


def option(metavar: str | None, text: str, panel: str | None = None, **typer_options: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **typer_options)


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=panel)


def output_option(metavar: str, text: str) -> Any:
    return typer.Option("-o", "--output", metavar=metavar, help=text)


def setting_option(name: str, panel: str | None = None, **typer_options: Any) -> Any:
    """The option for a setting, as `Settings` declares it."""
    setting = SETTINGS[name]
    if setting.kind is bool:
        flag = name.replace("_", "-")
        flags = f"--{flag}/--no-{flag}" if setting.default is None else f"--{flag}"
        return switch(flags, setting.flag.help, panel)
    text = f"{setting.flag.help} Repeatable." if setting.is_list else setting.flag.help
    return option(setting.flag.metavar, text, panel, **typer_options)


def complete_name(context: typer.Context, incomplete: str) -> list[str]:
    home = context.params.get("home") or context.find_root().params.get("home")
    return [name for name in Home.at(home).model_names() if name.startswith(incomplete)]


def complete_task(context: typer.Context, incomplete: str) -> list[str]:
    built_in = [name for name in ("gender", "politics") if name.startswith(incomplete)]
    return sorted({*built_in, *complete_name(context, incomplete)})


def model_argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, autocompletion=complete_name)


def _given_or_global_home(context: typer.Context, given: Path | None) -> Path | None:
    return given or context.find_root().params.get("home")


def _limit_thread_pools(threads: int | None) -> int | None:
    """Set the sizes of Polars' and PyTorch's thread pools, which they read once, on import."""
    os.environ.update(POLARS_MAX_THREADS=str(allowed_cores(threads)), OMP_NUM_THREADS="1")
    return threads


HOME_HELP = "Holds models/ and exports/; by default, this folder."
HomeFolder = Annotated[Path | None, option("DIR", HOME_HELP, callback=_given_or_global_home)]
Name = Annotated[str, model_argument("NAME", "A trained model.")]
NameOrExport = Annotated[str, model_argument("NAME|FILE.onnx", "A trained model, or an export.")]
Names = Annotated[list[str] | None, model_argument("[NAME]...", "Trained models; by default, all.")]
Json = Annotated[bool, switch("--json", "Print JSON, and nothing else, on stdout.")]
Seed = Annotated[int, setting_option("seed", min=0, show_default=False)]
Threads = Annotated[int | None, setting_option("threads", min=1, callback=_limit_thread_pools)]
Sample = Annotated[int | None, setting_option("sample")]
Positive = Annotated[str | None, setting_option("positive")]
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
        kind: Any = setting.kind
        if setting.is_list:
            kind = list[str]
        elif kind is object:
            kind = str
        typer_options = {"callback": _limit_thread_pools, "min": 1} if name == "threads" else {}
        flags[name] = Annotated[
            kind | None, setting_option(name, setting.flag.topic, **typer_options)
        ]
    return flags


_READING_PANEL = "Reading (rarely needed)"
READING_FLAGS = {
    "separator": Annotated[
        str | None, option("CHAR", "The field separator, or tab or space.", _READING_PANEL)
    ],
    "decimal": Annotated[
        str | None, option("MARK", 'The decimal mark: "." or ",".', _READING_PANEL)
    ],
    "encoding": Annotated[
        str | None, option("NAME", "The text encoding, such as cp1251.", _READING_PANEL)
    ],
    "columns": Annotated[
        str | None, option("A,B,C", "Column names, for a file with no header.", _READING_PANEL)
    ],
    "missing": Annotated[
        list[str] | None, option("TEXT", "Text that means missing. Repeatable.", _READING_PANEL)
    ],
    "date_order": Annotated[
        DateOrder | None, option("dmy|mdy", "What 01/02/2024 means.", _READING_PANEL)
    ],
    "sheet": Annotated[
        str | None, option("NAME", "The sheet; by default, the first that fits.", _READING_PANEL)
    ],
    "skip_rows": Annotated[
        int | None, option("N", "Rows under the header to pass over.", _READING_PANEL)
    ],
}


_HELP_ALL = Annotated[
    bool,
    typer.Option(
        "--help-all", help="Show the other flags too.", callback=show_all_help, is_eager=True
    ),
]


def with_flags(**groups: dict[str, Any]) -> Callable[[_CommandFunction], _CommandFunction]:
    """Expand each named parameter of a command into a group of flags.

    With `reading=READING_FLAGS`, Typer sees one option for each flag, and the command receives a
    dict, `reading`, of those that were given. `--help` omits most such flags, so this also adds
    `--help-all`.
    """

    def decorate(command: _CommandFunction) -> _CommandFunction:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            del arguments["help_all"]
            for group, flags in groups.items():
                values = {name: arguments.pop(name) for name in flags}
                arguments[group] = {
                    name: value for name, value in values.items() if value is not None
                }
            command(**arguments)

        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name in groups:
                flags = groups[parameter.name]
                parameters += [_keyword(name, annotation) for name, annotation in flags.items()]
            else:
                parameters.append(parameter)
        parameters.append(_keyword("help_all", _HELP_ALL, default=False))
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _keyword(name: str, annotation: Any, default: object = None) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def names_or_all(names: list[str] | None, home: Path | None) -> list[str]:
    names = names or peoplecli.list_models(home=home)
    if not names:
        raise ModelError(
            f"No model is trained yet in {Home.at(home).folder / 'models'}. Run: people train"
        )
    return names
