"""Writes the command reference from the CLI, and the README's picture from a real run."""

import io
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from peoplecli.cli.app import app
from peoplecli.cli.options import READING_FLAGS

DOCS = Path(__file__).parent
HEADINGS = "| Argument or option | Meaning |\n| --- | --- |"
PICTURED = (
    "export gender",
    "predict gender age=30 state=oklahoma income=40000 politics=moderate --explain",
)


def command_reference() -> str:
    """Each argument or flag is described once, under the first command that takes it."""
    main = typer.main.get_command(app)
    reading = [p for p in main.commands["train"].params if p.name in READING_FLAGS]
    lines = [
        "# Command reference\n",
        "`make docs` generates this page. `--help` shows a command's everyday flags, and "
        "`--help-all` the others too. Each argument is described under the first command that "
        "takes it.\n",
        *_sections("people", main, described=set()),
        "## Reading flags\n\nAn ordinary file needs none of these.\n",
        HEADINGS,
        *map(_row, reading),
    ]
    return "\n".join(lines) + "\n"


def _sections(name: str, command: Any, described: set[str]) -> Iterator[str]:
    if command.params:
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield f"## {name}\n\n`{' '.join([name, *arguments])}`: {command.help}\n"
        yield from _parameters(command, described)
        examples = [line for line in command.epilog.splitlines() if line.startswith("people")]
        yield "```sh\n" + "\n".join(examples) + "\n```\n"
    for word, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from _sections(f"{name} {word}", child, described)


def _parameters(command: Any, described: set[str]) -> Iterator[str]:
    rows, others = [], []
    for parameter in command.params:
        if parameter.hidden or parameter.name in ("help_all", *READING_FLAGS):
            continue
        if _row(parameter) not in described:
            rows.append(_row(parameter))
        elif parameter.param_type_name == "option":
            others.append(f"`{parameter.opts[-1]}`")
    described.update(rows)
    if any(parameter.name in READING_FLAGS for parameter in command.params):
        others.append("the [reading flags](#reading-flags)")
    if rows:
        yield "\n".join([HEADINGS, *rows, ""])
    if others:
        yield f"Also: {', '.join(others)}.\n"


def _row(parameter: Any) -> str:
    names = ", ".join(parameter.opts) if parameter.param_type_name == "option" else ""
    usage = f"{names} {parameter.metavar or ''}".strip().replace("|", "\\|")
    shown = parameter.default is not None and parameter.default is not False
    return f"| `{usage}` | {parameter.help}{f' Default: {parameter.default}.' if shown else ''} |"


def picture() -> str:
    console = Console(record=True, width=88, file=io.StringIO())
    with tempfile.TemporaryDirectory() as home:

        def people(words: str) -> str:
            command = [sys.executable, "-m", "peoplecli", *words.split()]
            environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
            return subprocess.check_output(command, cwd=home, env=environment, encoding="utf-8")

        people("train gender")
        for words in PICTURED:
            console.print(Text(f"$ people {words}", "bold cyan"))
            console.print(Text.from_ansi(people(words).rstrip() + "\n"))
    svg = console.export_svg(title="people", unique_id="people")
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)


if __name__ == "__main__":
    (DOCS / "commands.md").write_text(command_reference(), encoding="utf-8")
    (DOCS / "terminal.svg").write_text(picture(), encoding="utf-8")
