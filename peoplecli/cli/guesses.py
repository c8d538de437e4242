"""What a newcomer's command probably meant. It is asked only once the command has failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

_COMMANDS = {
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
_FLAGS = {
    **dict.fromkeys(("-t", "-y", "--label", "--target-column"), "--target"),
    **dict.fromkeys(("-d", "-f", "-i", "--file", "--input", "--csv"), "--data"),
    **dict.fromkeys(("-m", "--name"), "--model"),
    **dict.fromkeys(("--drop", "--exclude"), "--ignore"),
    **dict.fromkeys(("--horizon", "--periods"), "--ahead"),
    **dict.fromkeys(("--date", "--time"), "--split-time"),
    "--out": "-o",
}


@dataclass(frozen=True)
class _Words:
    """A command taken apart. `tables` are arguments that are files, and `data` follow `--data`."""

    names: list[str]
    tables: list[str]
    data: list[str]
    flags: list[str]


def corrected(commands: Mapping[str, Any], typed: Sequence[str]) -> list[str] | None:
    """The words after `people` that would work, or None if there is no better guess."""
    verb, *rest = typed
    if verb in ("help", "version"):
        return [*rest[:1], f"--{verb}"]
    verb = _COMMANDS.get(verb, verb)
    if verb == "export" and "-o" in rest:
        return [verb, *rest[: rest.index("-o")]]
    if verb not in commands or verb == "export":
        return None
    rest = [part for word in rest for part in word.split("=", word.startswith("--"))]
    words = _taken_apart(commands[verb], rest)
    if words.tables or words.data:
        verb = {"predict": "score", "info": "inspect"}.get(verb, verb)
    elif verb == "score" and any("=" in name for name in words.names):
        verb = "predict"
    meant = [verb, *_arguments(verb, words), *words.flags]
    known = {flag for parameter in commands[verb].params for flag in parameter.opts}
    if any(word.startswith("--") and word not in known for word in meant):
        return None
    is_swapped = verb == "score" and words.names and rest[0] in words.tables
    return meant if is_swapped or sorted(meant) != sorted([typed[0], *rest]) else None


def _taken_apart(command: Any, typed: Sequence[str]) -> _Words:
    switches = {flag for p in command.params if getattr(p, "is_flag", False) for flag in p.opts}
    words, rest = _Words([], [], [], []), iter(typed)
    for word in rest:
        flag = _FLAGS.get(word, word)
        if word == "-" or not word.startswith("-"):
            (words.tables if _is_table(word) and "=" not in word else words.names).append(word)
        elif word in switches:
            words.flags.append(word)
        elif flag == "--model":
            words.names[:0] = islice(rest, 1)
        elif flag == "--data":
            words.data.extend(islice(rest, 1))
        else:
            words.flags.extend([flag, *islice(rest, 1)])
    return words


def _arguments(verb: str, words: _Words) -> list[str]:
    """Puts the model, the tables and any target where this command takes them."""
    names, tables = words.names, [*words.tables, *words.data]
    data = [word for table in tables for word in ("--data", table)]
    lacks_target = not {"--target", "--like"} & {*words.flags}
    if verb == "score":
        return [*(names or ["NAME"]), *tables] if tables else names
    if verb == "inspect":
        is_target = tables and lacks_target and len(names) == 1
        return [*tables, *["--target"] * bool(is_target), *names]
    if verb != "train" or not tables:
        return [*names, *data]
    if lacks_target and len(names) == 2:
        return [names[0], *data, "--target", names[1]]
    if lacks_target and len(tables) == 1 and bool(names) == bool(words.tables):
        return [*tables, "--target", *(names or ["COLUMN"])]
    return [*names, *data] if names else [*words.tables[:1], *data[2 * bool(words.tables) :]]


def _is_table(word: str) -> bool:
    name = word.lower().removesuffix(".gz")
    return name.endswith((".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl", ".json"))
