"""The commands that manage models: `people info`, `promote` and `export`; and `sample`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import one_of, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show_blocks
from peoplecli.config import SampleLayout
from peoplecli.display.models import export_view, info_view, models_view
from peoplecli.home import PREVIOUS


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
    models = [peoplecli.info(model_name, home=home) for model_name in names]
    if as_json:
        print_json(models)
    elif name is not None:
        show_blocks(info_view(models[0]))
    elif models:
        show_blocks(models_view(models))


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


def export(
    names: Annotated[
        list[str] | None,
        shared.model_argument("[onnx] [NAME]...", "Trained models. onnx alone exports them all."),
    ] = None,
    *,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
) -> None:
    """Write exports/NAME.onnx, from raw columns to the answer, if it agrees with PyTorch."""
    if names and names[0] == "onnx":  # The one format, so naming it is optional.
        names = names[1:]
    models = [peoplecli.load(name, home=home) for name in shared.names_or_all(names, home)]
    with shown_progress() as progress:
        exports = [peoplecli.export_onnx(model, progress=progress) for model in models]
    if as_json:
        print_json(exports)
        return
    for model, written in zip(models, exports, strict=True):
        show_blocks(export_view(written, is_numeric=not model.classes))


def sample(
    *,
    rows: Annotated[int, option("N", "How many people.", min=0)],
    seed: shared.Seed = 0,
    layout: Annotated[
        SampleLayout,
        option(one_of(SampleLayout), "The articles' nine numbers a row, or headers and words."),
    ] = "encoded",
    output: Annotated[
        Path | None, shared.output_option("OUT", "A text or Parquet file; by default, stdout.")
    ] = None,
    home: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Make up People rows with our own generator."""
    peoplecli.sample(rows, str(output or "-"), seed=seed, layout=layout)
