"""`people export onnx`."""

import typer

from peoplecli.cli import options as shared


def onnx(context: typer.Context, names: shared.Names = None, as_json: shared.Json = False) -> None:
    """Write exports/NAME.onnx, from raw columns to label, if it agrees with PyTorch."""
    from peoplecli import export_onnx
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import print_json, say, show, table
    from peoplecli.exporting.results import TOLERANCE, parity_rows

    models = shared.load_models(context.obj, names)
    with shown_progress() as progress:
        exports = [export_onnx(model, progress=progress) for model in models]
    if as_json:
        print_json(exports)
        return

    for export in exports:
        say(f"{export.name}: parity with PyTorch, within {TOLERANCE:g}", "bold")
        headings, *rows = parity_rows(export.checks)
        show(table(headings, rows, "llr"))
        say(f"Wrote {export.path} ({export.path.stat().st_size / 1000:,.0f} kB).", "green")
