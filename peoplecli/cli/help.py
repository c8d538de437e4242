"""Help for a newcomer: Typer's command classes, and the suggestion that follows a wrong command."""

import copy
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from peoplecli.messages import printable

# The commands of `people --help`, in the order of the work.
STAGES = {
    "Train": ("inspect", "train", "compare"),
    "Judge": ("eval", "effects", "report", "decide"),
    "Ship": ("export", "predict", "score", "forecast", "serve"),
    "Keep up": ("info", "promote"),
    "Try it out": ("sample",),
}
_COMMAND_SYNONYMS = {
    "fit": "train",
    "retrain": "train",
    "test": "eval",
    "list": "info",
    "ls": "info",
    "models": "info",
    "show": "info",
    "describe": "inspect",
    "check": "inspect",
    "explain": "effects",
    "importance": "effects",
    "deploy": "serve",
}
_FLAG_SYNONYMS = {
    **dict.fromkeys(("-t", "-y", "--label", "--target-column"), "--target"),
    **dict.fromkeys(("-d", "-f", "-i", "--file", "--input", "--csv"), "--data"),
    **dict.fromkeys(("-m", "--name"), "--model"),
    **dict.fromkeys(("--drop", "--exclude"), "--ignore"),
    **dict.fromkeys(("--horizon", "--periods"), "--ahead"),
    **dict.fromkeys(("--date", "--time"), "--split-time"),
    "--out": "-o",
}


def stage_of(command: str) -> str | None:
    return next((stage for stage, commands in STAGES.items() if command in commands), None)


class Command(TyperCommand):
    """A command whose `--help` omits the flags that are in a named panel. `--help-all` has them."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        shown = copy.copy(self)
        if "help_all" not in ctx.meta:
            shown.params = [p for p in self.params if p.rich_help_panel is None]  # type: ignore[attr-defined]
        TyperCommand.format_help(shown, ctx, formatter)

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p for p in self.params if p.param_type_name == "argument"]
        return ["[OPTIONS]", *(p.metavar or str(p.name).upper() for p in arguments)]


class MainGroup(TyperGroup):
    """Lists the commands by `STAGES`. After a failure, prints the one that was probably meant."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        staged = [name for names in STAGES.values() for name in names if name in self.commands]
        return list(dict.fromkeys([*staged, *self.commands]))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        ctx.meta["words"] = args.copy()
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.TyperException, typer.Exit) as error:
            status = getattr(error, "exit_code", 0)
            words = ctx.meta.get("words")
            if status not in (1, 2) or not words:
                raise
            meant = suggest_command(self.commands, words)
            if not meant:
                raise
            if not isinstance(error, typer.Exit):
                print(printable(f"Error: {error}"), file=sys.stderr)
            print(printable(f"Try: people {shlex.join(meant)}"), file=sys.stderr)
            raise typer.Exit(status) from error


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


@dataclass(frozen=True)
class _Words:
    """A command's words, by role. `tables` are arguments that are files; `data` follow `--data`."""

    names: list[str]
    tables: list[str]
    data: list[str]
    flags: list[str]


def suggest_command(commands: Mapping[str, Any], typed: Sequence[str]) -> list[str] | None:
    """The words after `people` that were probably meant, or None if there is no better guess."""
    verb, *rest = typed
    if verb in ("help", "version"):
        return [*rest[:1], f"--{verb}"]
    verb = _COMMAND_SYNONYMS.get(verb, verb)
    if verb == "export" and "-o" in rest:
        return [verb, *rest[: rest.index("-o")]]
    if verb not in commands or verb == "export":
        return None
    rest = _split_flag_values(rest)
    words = _classify_words(commands[verb], rest)
    if words.tables or words.data:
        verb = {"predict": "score", "info": "inspect"}.get(verb, verb)
    elif verb == "score" and any("=" in name for name in words.names):
        verb = "predict"
    suggested = [verb, *_arrange_arguments(verb, words), *words.flags]
    known_flags = {flag for parameter in commands[verb].params for flag in parameter.opts}
    if any(word.startswith("--") and word not in known_flags for word in suggested):
        return None
    has_other_words = sorted(suggested) != sorted([typed[0], *rest])
    has_file_before_model = verb == "score" and words.names and rest[0] in words.tables
    return suggested if has_other_words or has_file_before_model else None


def _split_flag_values(typed: Sequence[str]) -> list[str]:
    """The words, with each `--flag=value` as two."""
    words = []
    for word in typed:
        words += word.split("=", 1) if word.startswith("--") else [word]
    return words


def _classify_words(command: Any, typed: Sequence[str]) -> _Words:
    switches = {flag for p in command.params if getattr(p, "is_flag", False) for flag in p.opts}
    words = _Words(names=[], tables=[], data=[], flags=[])
    remaining = iter(typed)
    for word in remaining:
        if word == "-" or not word.startswith("-"):
            if _is_table(word) and "=" not in word:
                words.tables.append(word)
            else:
                words.names.append(word)
            continue
        if word in switches:
            words.flags.append(word)
            continue
        flag = _FLAG_SYNONYMS.get(word, word)
        value = list(islice(remaining, 1))  # Empty if the flag is the last word.
        if flag == "--model":
            words.names[:0] = value
        elif flag == "--data":
            words.data.extend(value)
        else:
            words.flags.extend([flag, *value])
    return words


def _arrange_arguments(verb: str, words: _Words) -> list[str]:
    """Puts the model, the tables and any target where this command takes them."""
    names = words.names
    tables = [*words.tables, *words.data]
    if not tables:
        return names
    lacks_target = "--target" not in words.flags and "--like" not in words.flags
    if verb == "score":
        return [*(names or ["NAME"]), *tables]
    if verb == "inspect":
        if lacks_target and len(names) == 1:
            return [*tables, "--target", *names]
        return [*tables, *names]
    if verb == "train":
        if lacks_target and len(names) == 2:
            return [names[0], *_data_flags(tables), "--target", names[1]]
        # Either `train FILE COLUMN` or `train --data FILE`.
        if lacks_target and len(tables) == 1 and bool(names) == bool(words.tables):
            return [*tables, "--target", *(names or ["COLUMN"])]
        if words.tables and not names:
            return [tables[0], *_data_flags(tables[1:])]
    return [*names, *_data_flags(tables)]


def _data_flags(tables: list[str]) -> list[str]:
    return [word for table in tables for word in ("--data", table)]


def _is_table(word: str) -> bool:
    name = word.lower().removesuffix(".gz")
    return name.endswith((".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl", ".json"))
