"""Typer's command classes, with help that shows no Python types and lists commands by stage."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

# The commands of `people --help`, in the order of the work.
STAGES = {
    "Train": ("inspect", "train", "compare"),
    "Judge": ("eval", "effects", "report", "decide"),
    "Ship": ("export", "predict", "score", "serve"),
    "Keep up": ("info", "promote"),
    "Try it out": ("sample",),
}


def stage_of(command: str) -> str | None:
    return next((stage for stage, commands in STAGES.items() if command in commands), None)


class Command(TyperCommand):
    """A command whose usage line spells its arguments as their metavars do."""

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


def _without_types(parameters: list[Any]) -> list[Any]:
    """Typer would print `<bool>` beside a switch, and `<list[str]>` beside an argument."""
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None
        elif parameter.is_flag:
            parameter.metavar = ""
    return parameters
