"""`people info`, `people promote`, `people export onnx` and `people sample`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.options import one_of, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import columns_table, print_json, say, show, show_cells, table
from peoplecli.config import SampleLayout
from peoplecli.home import PREVIOUS

_OPERATORS = {
    "standard": "standard ONNX",
    "onnxruntime": "its text needs onnxruntime's own (com.microsoft)",
}


def info(
    name: Annotated[
        str | None,
        shared.model_argument("[NAME|FILE.onnx]", "One in full; by default, a list of all models."),
    ] = None,
    *,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
) -> None:
    """Describe trained models and the state of their exports, or an export."""
    names = peoplecli.list_models(home=home) if name is None else [name]
    if not names:
        say("No model is trained yet. Run: people train", stderr=as_json)
    described = [peoplecli.info(each, home=home) for each in names]
    if as_json:
        print_json(described)
    elif name is not None:
        facts = vars(described[0]) | {"operators": _OPERATORS[described[0].operators]}
        unsaid = ("columns", "threshold", "costs", "command")
        rows = [[key.replace("_", " "), _shown(facts[key])] for key in facts if key not in unsaid]
        show_cells([row for row in rows if row[1]], "l")
        show(columns_table(described[0].columns))
        if command := described[0].command:
            say(f"command: {command}")  # On one line, so that it can be copied.
    elif described:
        keys = ["name", "target", "network", "rows", "data", "export"]
        show(table(keys, [[_shown(getattr(e, key)) for key in keys] for e in described], "lllrl"))


def _shown(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)


def promote(
    name: Annotated[str, shared.model_argument("NAME", "The model to copy, or NAME@previous.")],
    to: Annotated[str, shared.model_argument("TO", "The name that the copy takes.")],
    *,
    home: shared.HomeFolder = None,
) -> None:
    """Put a model in service under another name, or roll one back."""
    replaces = to in peoplecli.list_models(home=home)
    with shown_progress(live=False) as progress:
        model = peoplecli.promote(name, to, home=home, progress=progress)
    say(f"{to} is now a copy of {name}: {model.path}", "green")
    if replaces:
        say(f"To undo this, run: people promote {shlex.quote(to + PREVIOUS)} {shlex.quote(to)}")


def export_onnx(
    names: shared.Names = None, *, as_json: shared.Json = False, home: shared.HomeFolder = None
) -> None:
    """Write exports/NAME.onnx, from raw columns to the answer, if it agrees with PyTorch."""
    models = [peoplecli.load(name, home=home) for name in shared.names_or_all(names, home)]
    with shown_progress() as progress:
        exports = [peoplecli.export_onnx(model, progress=progress) for model in models]
    if as_json:
        print_json(exports)
        return
    for model, export in zip(models, exports, strict=True):
        unit = "" if model.classes else " of the target's standard deviation"
        say(f"{export.name}: parity with PyTorch, within 1e-4{unit}", "bold")
        show_cells(display.parity_rows(export.checks), "llr")
        if export.directions:
            say(f"{export.name}: each promised column, swept in the export", "bold")
            headings = ["column", "direction", "steps checked", "steps against", "result"]
            sweeps = [
                [
                    c.column,
                    c.direction,
                    f"{c.steps:,}",
                    f"{c.against:,}",
                    "FAIL" if c.against else "pass",
                ]
                for c in export.directions
            ]
            show(table(headings, sweeps, "llr"))
        say(f"Wrote {export.path} ({export.path.stat().st_size / 1000:,.0f} kB).", "green")


def sample(
    *,
    rows: Annotated[int, option("N", "How many people.", min=0)],
    seed: shared.Seed = 0,
    layout: Annotated[
        SampleLayout,
        option(one_of(SampleLayout), "The articles' nine numbers a row, or headers and words."),
    ] = "encoded",
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="A text or Parquet file; by default, stdout."
        ),
    ] = None,
    home: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Make up People rows with our own generator."""
    peoplecli.sample(rows, str(output or "-"), seed=seed, layout=layout)
