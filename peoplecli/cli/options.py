"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from peoplecli.choices import DateOrder
from peoplecli.errors import ModelError
from peoplecli.home import Home
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    from peoplecli.model.trained import Model


def one_of(choices: object) -> str:
    """A metavar that spells out a Literal's choices."""
    return "|".join(get_args(choices))


def complete_name(context: typer.Context, incomplete: str) -> list[str]:
    names = Home.at(context.find_root().params.get("home")).model_names()
    return [name for name in names if name.startswith(incomplete)]


def complete_task(context: typer.Context, incomplete: str) -> list[str]:
    built_in = [name for name in ("gender", "politics") if name.startswith(incomplete)]
    return sorted({*built_in, *complete_name(context, incomplete)})


Name = Annotated[
    str, typer.Argument(metavar="NAME", help="A trained model.", autocompletion=complete_name)
]
Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME]...", help="Trained models; by default, all.", autocompletion=complete_name
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="One seed gives one result.")]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
]
Categorical = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Treat a column's values as categories. Repeatable."),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        metavar="P", help="Of two classes, predict the positive from this probability up."
    ),
]
Coverage = Annotated[
    float | None,
    typer.Option(metavar="P", help="Add the set of classes that holds the true one this often."),
]


def _reading(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading (rarely needed)")


Decimal = Annotated[str | None, _reading("MARK", 'The decimal mark: "." or ",".')]
DateOrdering = Annotated[DateOrder | None, _reading("dmy|mdy", "What 01/02/2024 means.")]
_READING: dict[str, Any] = {
    "separator": Annotated[str | None, _reading("CHAR", "The field separator, or tab or space.")],
    "decimal": Decimal,
    "encoding": Annotated[str | None, _reading("NAME", "The text encoding, such as cp1251.")],
    "columns": Annotated[str | None, _reading("A,B,C", "Column names, for a file with no header.")],
    "missing": Annotated[
        list[str] | None, _reading("TEXT", "Text that means missing. Repeatable.")
    ],
    "date_order": DateOrdering,
    "sheet": Annotated[str | None, _reading("NAME", "The sheet; by default, the first that fits.")],
    "skip_rows": Annotated[int | None, _reading("N", "Rows under the header to pass over.")],
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `options: ReadOptions` parameter to Typer as one flag for each field."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _READING if (value := arguments.pop(name)) is not None}
        command(**arguments, options=ReadOptions(**given))

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]
    vars(run)["__signature__"] = inspect.Signature([*own, *flags])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run


def load_models(home: Home, names: list[str] | None) -> list["Model"]:
    from peoplecli import load

    names = names or home.model_names()
    if not names:
        raise ModelError(f"No model is trained yet in {home.folder / 'models'}. Run: people train")
    return [load(name, home=home.folder) for name in names]
