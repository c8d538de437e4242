"""What a newcomer's command probably meant. It is asked only once the command has failed."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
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


def corrected(commands: Mapping[str, Any], words: Sequence[str]) -> list[str] | None:
    """The words after `people` that would work, or None if there is no better guess."""
    verb, *rest = words
    if verb in ("help", "version"):
        return [*rest[:1], f"--{verb}"]
    verb = _COMMANDS.get(verb, verb)
    if verb not in commands or verb == "export":
        return None
    names, flags = _parsed(commands[verb], rest)
    as_typed = [words[0], *names, *(word for flag in flags for word in flag)]
    starts_with_table = bool(names) and _is_table(names[0])
    flags = [[_FLAGS.get(flag, flag), *value] for flag, *value in flags]
    names = [flag[-1] for flag in flags if flag[0] == "--model"] + names
    tables = [*filter(_is_table, names), *(flag[-1] for flag in flags if flag[0] == "--data")]
    names = [name for name in names if not _is_table(name)]
    if tables:
        verb = {"predict": "score", "info": "inspect"}.get(verb, verb)
    elif verb == "score" and any("=" in name for name in names):
        verb = "predict"
    others = [flag for flag in flags if flag[0] not in ("--model", "--data")]
    meant = [verb, *_placed(verb, names, tables, others, starts_with_table)]
    known = {flag for parameter in commands[verb].params for flag in parameter.opts}
    is_whole = all(word in known for word in meant if word.startswith("--"))
    return meant if is_whole and _differs(meant, as_typed) else None


def _parsed(command: Any, words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The arguments, and each flag with its value."""
    switches = {flag for p in command.params if getattr(p, "is_flag", False) for flag in p.opts}
    names, flags, rest = [], [], iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            names.append(word)
        elif word in switches or "=" in word:
            flags.append(word.split("=", 1))
        else:
            flags.append([word, next(rest, "VALUE")])
    return names, flags


def _placed(
    verb: str, names: list[str], tables: list[str], flags: list[list[str]], starts_with_table: bool
) -> list[str]:
    """Puts the model, the tables and any target where this command takes them."""
    rest = [word for flag in flags for word in flag]
    data = [word for table in tables for word in ("--data", table)]
    if verb == "inspect":
        return [*tables, *(["--target", *names] if tables and names else names), *rest]
    if verb == "score":
        return [*(names or ["NAME"] * bool(tables)), *tables, *rest]
    if verb != "train":
        return [*(names or ["NAME"] * bool(tables and verb != "eval")), *data, *rest]
    if starts_with_table and len(tables) == 1:
        if "--target" in rest and names:
            return [*names, *data, *rest]
        return [*tables, *(["--target", *names] if names else []), *rest]
    if len(names) > 1 and "--target" not in rest:
        return [names[0], *data, "--target", *names[1:], *rest]
    return [*names, *data, *rest]


def _differs(meant: Sequence[str], typed: Sequence[str]) -> bool:
    """Whether more has changed than the order of the flags."""
    return sorted(meant) != sorted(typed) or (meant[0] == "score" and meant[1:2] != typed[1:2])


def _is_table(word: str) -> bool:
    has_suffix = Path(word).suffix.lower() not in ("", ".onnx", ".safetensors")
    return has_suffix and os.path.isfile(word)  # noqa: PTH113 (Path's raises for a long word.)
