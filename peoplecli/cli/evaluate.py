"""`people eval`."""

from typing import Annotated

import typer

from peoplecli.choices import Split
from peoplecli.cli import options as shared
from peoplecli.errors import UsageError
from peoplecli.tables.options import ReadOptions


@shared.with_read_options
def evaluate(
    context: typer.Context,
    names: shared.Names = None,
    *,
    split: Annotated[
        Split | None,
        typer.Option(
            metavar=shared.one_of(Split), help="Which of the model's own rows; by default, test."
        ),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Other labelled rows; - is stdin.")
    ] = None,
    threshold: shared.Threshold = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also measure each group in this column.")
    ] = None,
    as_json: shared.Json = False,
    options: ReadOptions,
) -> None:
    """Measure models on rows with known answers. Also spelt evaluate."""
    import peoplecli
    from peoplecli.cli.metrics import show_evaluation
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import print_json

    models = shared.load_models(context.obj, names)
    if data == "-" and len(models) > 1:
        raise UsageError("stdin can be read only once. Name one model.")
    # Among several models, the threshold is for those that have two classes.
    any_binary = any(len(model.classes) == 2 for model in models)
    with shown_progress() as progress:
        results = [
            peoplecli.evaluate(
                model,
                data,
                split=split,
                threshold=None if any_binary and len(model.classes) > 2 else threshold,
                by=by,
                options=options,
                progress=progress,
            )
            for model in models
        ]
    if as_json:
        print_json(results)
        return
    for result in results:
        show_evaluation(result, detailed=True)
