"""Typer's command classes: short help with no Python types, and a pointer after a wrong guess."""

import copy
import shlex
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from peoplecli.cli.guesses import corrected
from peoplecli.messages import printable

# The commands of `people --help`, in the order of the work.
STAGES = {
    "Train": ("inspect", "train", "compare"),
    "Judge": ("eval", "effects", "report", "decide"),
    "Ship": ("export", "predict", "score", "forecast", "serve"),
    "Keep up": ("info", "promote"),
    "Try it out": ("sample",),
}


def stage_of(command: str) -> str | None:
    return next((stage for stage, commands in STAGES.items() if command in commands), None)


class Command(TyperCommand):
    """A command whose `--help` leaves the flags that have a panel of their own to `--help-all`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        shown = copy.copy(self)
        if "help_all" not in ctx.meta:
            shown.params = [each for each in self.params if each.rich_help_panel is None]  # type: ignore[attr-defined]
        TyperCommand.format_help(shown, ctx, formatter)

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        return ["[OPTIONS]", *(each.metavar or str(each.name).upper() for each in arguments)]


class Group(TyperGroup):
    """A group that lists its commands in the order of `STAGES`."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        staged = [name for names in STAGES.values() for name in names if name in self.commands]
        return list(dict.fromkeys([*staged, *self.commands]))


class MainGroup(Group):
    """After a failure, names the command that was probably meant."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        ctx.meta["words"] = args.copy()
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.TyperException, typer.Exit) as error:
            status = getattr(error, "exit_code", 0)
            words = ctx.meta.get("words")
            if status not in (1, 2) or not words or not (meant := corrected(self.commands, words)):
                raise
            if not isinstance(error, typer.Exit):
                print(printable(f"Error: {error}"), file=sys.stderr)
            print(printable(f"Try: people {shlex.join(meant)}"), file=sys.stderr)
            raise typer.Exit(status) from error


class ExportGroup(Group):
    """ONNX is the one format, so naming it is optional."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["onnx", *args]
        return super().parse_args(ctx, args)


def show_all_help(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        context.meta["help_all"] = True
        print(context.get_help())
        raise typer.Exit


def _without_types(parameters: list[Any]) -> list[Any]:
    """Typer would print `<bool>` beside a switch, and `<list[str]>` beside an argument."""
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None
        elif parameter.is_flag:
            parameter.metavar = ""
    return parameters
