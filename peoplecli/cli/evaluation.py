"""The commands that judge a model: `people eval`, `decide`, `report` and `effects`."""

from pathlib import Path
from typing import Annotated

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import console, print_json, say, show_blocks
from peoplecli.config import SplitName
from peoplecli.display.effects import effects_view
from peoplecli.display.judging import decision_view, evaluation_view
from peoplecli.errors import UsageError
from peoplecli.messages import quoted


@shared.with_flags(reading=shared.READING_FLAGS)
def evaluate(
    names: shared.Names = None,
    *,
    split: Annotated[
        SplitName | None, option(one_of(SplitName), "Which of its own rows; by default, test.")
    ] = None,
    data: Annotated[
        list[str] | None, option("FILE", "Other labelled rows; - is stdin. Repeatable.")
    ] = None,
    threshold: shared.Threshold = None,
    by: Annotated[str | None, option("COLUMN", "Also measure each group in this column.")] = None,
    errors: Annotated[
        Path | None, option("FILE", "Write the rows there, from the largest loss down.")
    ] = None,
    fail_if_worse: Annotated[
        bool,
        switch("--fail-if-worse", "Give status 1 if --data shows a worse loss than at training."),
    ] = False,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Measure models on rows with known answers. Also spelt evaluate."""
    names = shared.names_or_all(names, home)
    options = peoplecli.ReadOptions(**reading)
    if "-" in (data or ()) and len(names) > 1:
        raise UsageError("stdin can be read only once.", hint="Name one model.")
    if errors is not None and len(names) > 1:
        raise UsageError("--errors holds one model's rows.", hint="Name one model.")
    if fail_if_worse and not data:
        cause = "--fail-if-worse compares new rows with the held-out ones."
        raise UsageError(cause, hint="Give --data FILE.")
    # Among several models, the threshold is for those that have two classes.
    are_binary = [len(peoplecli.Predictor(name, home=home).classes) == 2 for name in names]
    with shown_progress() as progress:
        results = [
            peoplecli.evaluate(
                name,
                list(data) if data else None,
                split=split,
                threshold=threshold if is_binary or not any(are_binary) else None,
                by=by,
                errors=errors,
                sample=sample,
                options=options,
                home=home,
                progress=progress,
            )
            for name, is_binary in zip(names, are_binary, strict=True)
        ]
    if as_json:
        print_json(results)
    else:
        for result in results:
            show_blocks(evaluation_view(result))
    if fail_if_worse:  # Last, so that the metrics are shown either way.
        for result in results:
            result.raise_if_worse()


@shared.with_flags(reading=shared.READING_FLAGS)
def decide(
    name: shared.Name,
    *,
    positive: shared.Positive = None,
    threshold: Annotated[float | None, option("P", "Flag a row from this probability up.")] = None,
    top: Annotated[float | None, option("SHARE", "Flag this share of the rows.")] = None,
    recall: Annotated[float | None, option("R", "Find this share of the positive rows.")] = None,
    cost: Annotated[
        list[str] | None,
        option("CLASS=X", "Missing this class costs X times any other mistake. Repeatable."),
    ] = None,
    data: Annotated[
        list[str] | None, option("FILE", "Rows to set the rule on; by default, validation rows.")
    ] = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Store the rule that turns probabilities into decisions. With no rule, show the choices."""
    with shown_progress() as progress:
        decision = peoplecli.decide(
            name,
            positive=positive,
            threshold=threshold,
            top=top,
            recall=recall,
            costs=_parse_costs(cost or []),
            data=list(data) if data else None,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        print_json(decision)
    else:
        show_blocks(decision_view(decision))


def _parse_costs(pairs: list[str]) -> dict[str, float]:
    costs = {}
    for pair in pairs:
        label, equals, cost = pair.rpartition("=")
        try:
            if not equals or label in costs:
                raise ValueError(pair)
            costs[label] = float(cost)
        except ValueError:
            raise UsageError(
                f"--cost takes CLASS=NUMBER, once a class, such as bad=10; not {quoted(pair)}."
            ) from None
    return costs


@shared.with_flags(reading=shared.READING_FLAGS)
def report(
    name: shared.Name,
    *,
    output: Annotated[
        Path | None, shared.output_option("FILE.html", "By default, NAME.html here.")
    ] = None,
    data: Annotated[
        list[str] | None, option("FILE", "Labelled rows; by default, the test rows. Repeatable.")
    ] = None,
    by: Annotated[
        list[str] | None,
        option("COLUMN", "Group by this column; by default, the most important. Repeatable."),
    ] = None,
    threshold: shared.Threshold = None,
    notes: Annotated[
        Path | None, option("FILE", "A text file of the owner, intended use and limits.")
    ] = None,
    sample: shared.Sample = None,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Write one self-contained HTML page about a model."""
    with shown_progress() as progress:
        path = peoplecli.report(
            name,
            output,
            data=list(data) if data else None,
            by=by or (),
            threshold=threshold,
            notes=notes,
            sample=sample,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    say(f"Wrote {path}.", "green")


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
        print_json({column: _effect_json(effect) for column, effect in result.items()})
    else:
        show_blocks(effects_view(result, in_full=bool(columns_), width=console().width))


def _effect_json(effect: "peoplecli.Effect") -> dict[str, object]:
    fields = {key: getattr(effect, key) for key in ("values", "predictions", "rows")}
    if effect.weekdays is not None:
        fields["weekdays"] = _effect_json(effect.weekdays)
    return fields
