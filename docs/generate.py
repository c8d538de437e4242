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

DOCS = Path(__file__).parent
PICTURED = (
    "export onnx gender",
    "predict gender age=30 state=oklahoma income=40000 politics=moderate --explain",
)


def command_reference() -> str:
    intro = "# Command reference\n\nGenerated from the command's own help by `make docs`.\n"
    return "\n".join([intro, *_sections("people", typer.main.get_command(app))])


def _sections(name: str, command: Any) -> Iterator[str]:
    if command.params:
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield f"## {name}\n\n`{' '.join([name, *arguments])}`: {command.help}\n"
        yield "| Argument or option | Meaning |\n| --- | --- |"
        yield from map(_row, (p for p in command.params if not getattr(p, "hidden", False)))
        examples = [line for line in command.epilog.splitlines() if line.startswith("people")]
        yield "\n```sh\n" + "\n".join(examples) + "\n```\n"
    for word, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from _sections(f"{name} {word}", child)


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
