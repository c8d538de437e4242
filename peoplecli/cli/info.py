"""`people info`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from peoplecli.cli import options as shared
from peoplecli.errors import ModelError

if TYPE_CHECKING:
    from peoplecli.model.trained import Model


def info(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="One model in full; by default, a list of all.",
            autocompletion=shared.complete_name,
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Describe trained models and the state of their exports."""
    from peoplecli.cli.terminal import columns_table, print_json, say, show, table
    from peoplecli.schema.describe import describe

    if name is None and not context.obj.model_names():
        say("No model is trained yet. Run: people train", stderr=as_json)
        models = []
    else:
        models = shared.load_models(context.obj, None if name is None else [name])
    described = [facts(model) | {"export": _export_state(model)} for model in models]
    columns = [describe(model.contents.card.schema) for model in models]
    if as_json:
        print_json([each | {"columns": own} for each, own in zip(described, columns, strict=True)])
    elif name is not None:
        rows = [[key.replace("_", " "), _shown(value)] for key, value in described[0].items()]
        show(table(rows[0], [row for row in rows[1:] if row[1]], "l"))
        show(columns_table(columns[0]))
    elif described:
        keys = ["name", "target", "network", "rows", "data", "export"]
        show(table(keys, [[_shown(each[key]) for key in keys] for each in described], "lllrl"))


def facts(model: "Model") -> dict[str, Any]:
    card, run = model.contents.card, model.contents.run
    return {
        "name": model.name,
        "path": model.path,
        "target": model.target,
        "classes": model.classes,
        "positive": card.schema.target.positive,
        "network": model.network,
        "loss": run.loss,
        "recipe": run.recipe,
        "seed": run.seed,
        "data": model.contents.origin.data.label,
        "rows": card.training_rows,
        "test_rows": card.calibration.rows if card.calibration else 0,
        "epochs": run.epochs,
        "best_epoch": run.best_epoch,
        "fingerprint": card.fingerprint,
    }


def _export_state(model: "Model") -> str:
    from peoplecli.scoring.exports import saved_export

    try:
        return saved_export(model)[0]
    except ModelError:
        return "damaged"


def _shown(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
