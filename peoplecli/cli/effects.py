"""`people effects`."""

from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import console, print_json, show_blocks
from peoplecli.display.effects import effects_view


@shared.with_flags(reading=shared.READING_FLAGS)
def effects(
    name: shared.NameOrExport,
    columns_: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COLUMN]...", help="The columns to vary; by default, all."),
    ] = None,
    *,
    data: Annotated[
        list[str] | None,
        option("FILE", "Rows, which need no target; by default, the training rows. Repeatable."),
    ] = None,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Show how the prediction moves with each column, most important first."""
    with shown_progress() as progress:
        result = peoplecli.effects(
            name,
            columns_ or (),
            data=list(data) if data else None,
            sample=sample,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        print_json({column: _as_json(effect) for column, effect in result.items()})
    else:
        show_blocks(effects_view(result, in_full=bool(columns_), width=console().width))


def _as_json(effect: "peoplecli.Effect") -> dict[str, object]:
    fields = {key: getattr(effect, key) for key in ("values", "predictions", "rows")}
    if effect.weekdays is not None:
        fields["weekdays"] = _as_json(effect.weekdays)
    return fields
