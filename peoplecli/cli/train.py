"""`people train`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peoplecli.choices import LossName, NetworkName, RecipeName
from peoplecli.cli import options as shared
from peoplecli.errors import DataError, UsageError
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    from peoplecli.evaluation.results import Evaluation
    from peoplecli.model.trained import Model


@shared.with_read_options
def train(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="gender, politics, or a name for your own model. By default, both built-in tasks.",
            autocompletion=shared.complete_task,
        ),
    ] = None,
    *,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="The table to learn from; - is stdin.")
    ] = None,
    target: shared.Target = None,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Test rows, in place of a holdout.")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="The share kept for testing: 0.2, or 0 for none."),
    ] = None,
    ignore: shared.Ignore = None,
    categorical: shared.Categorical = None,
    numeric: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Treat a column's values as numbers. Repeatable."),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Of two classes, the positive; by default, the last."),
    ] = None,
    network: Annotated[
        NetworkName | None,
        typer.Option(
            metavar=shared.one_of(NetworkName),
            help="By default, ensemble; a built-in task uses its article's.",
        ),
    ] = None,
    loss: Annotated[
        LossName | None,
        typer.Option(
            metavar=shared.one_of(LossName), help="By default, cross-entropy; politics uses mse."
        ),
    ] = None,
    recipe: Annotated[
        RecipeName,
        typer.Option(metavar=shared.one_of(RecipeName), help="classic is the articles' own."),
    ] = "fast",
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="The most passes over the rows.")
    ] = None,
    lr: Annotated[float | None, typer.Option(metavar="X", help="The learning rate.")] = None,
    batch_size: Annotated[int | None, typer.Option(metavar="N", help="Rows in a step.")] = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
    options: ReadOptions,
) -> None:
    """Train a classifier and save it as models/NAME.safetensors."""
    import peoplecli
    from peoplecli.cli.metrics import show_evaluation
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import print_json, say
    from peoplecli.presets import PRESETS

    if name is None and (target is not None or "-" in (data, test)):
        raise UsageError("Give the model a name: people train NAME --data FILE --target COLUMN.")
    results = []
    for each in PRESETS if name is None else [name]:
        with shown_progress() as progress:
            model = peoplecli.train(
                each,
                data,
                target,
                test=test,
                holdout=holdout,
                ignore=ignore or (),
                categorical=categorical or (),
                numeric=numeric or (),
                positive=positive,
                network=network,
                loss=loss,
                recipe=recipe,
                epochs=epochs,
                lr=lr,
                batch_size=batch_size,
                seed=seed,
                options=options,
                home=context.obj.folder,
                progress=progress,
            )
        if as_json:
            results.append(_as_json(model))
            continue
        if evaluation := _evaluation(model):
            show_evaluation(evaluation, detailed=False)
        say(f"Saved {model.path} after {model.fit_seconds:.1f} s of fitting.", "green")
    if as_json:
        print_json(results)


def _evaluation(model: "Model") -> "Evaluation | None":
    from peoplecli import evaluate

    with suppress(DataError):  # Training rows from stdin cannot be read again.
        return evaluate(model, split="test" if model.contents.card.calibration else "train")
    return None


def _as_json(model: "Model") -> dict[str, Any]:
    from peoplecli.cli.info import facts

    return facts(model) | {"seconds": model.fit_seconds}
