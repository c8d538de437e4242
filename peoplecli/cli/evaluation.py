"""`people eval`."""

from pathlib import Path
from typing import Annotated

from rich.text import Text

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show, show_cells, table
from peoplecli.config import SplitName
from peoplecli.display import groups as by_group
from peoplecli.errors import UsageError
from peoplecli.messages import quoted, shortened

_MATRIX_WIDTH = 80
_CORNER = "true \\ predicted"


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
    binary = [len(peoplecli.Predictor(name, home=home).classes) == 2 for name in names]
    with shown_progress() as progress:
        results = [
            peoplecli.evaluate(
                name,
                list(data) if data else None,
                split=split,
                threshold=threshold if suits or not any(binary) else None,
                by=by,
                errors=errors,
                sample=sample,
                options=options,
                home=home,
                progress=progress,
            )
            for name, suits in zip(names, binary, strict=True)
        ]
    if as_json:
        print_json(results)
    for result in () if as_json else results:
        show_headline(result)
        _show_details(result)
    for result in results if fail_if_worse else ():
        result.raise_if_worse()  # Only now, so that the metrics are shown either way.


def show_headline(result: "peoplecli.Evaluation") -> None:
    weighted = "" if result.weight is None else f", weighted by {quoted(result.weight)}"
    say(f"{result.name}: {result.rows:,} {result.source}{weighted}", "bold")
    if result.positive is not None or result.expected_cost is not None:
        say(result.rule or "", wrap=True)
    show_cells(display.headline_rows(result), "lr")
    say(display.baseline_sentence(result), "dim", wrap=True)
    if result.interval_note:
        say(result.interval_note, "yellow", wrap=True)
    if result.worse_note:
        say(result.worse_note, "yellow" if result.worse else "", wrap=True)
    say("")
    if forecasts := display.forecast_rows(result):
        show_cells(forecasts, "lr")


def _show_details(result: "peoplecli.Evaluation") -> None:
    if result.classes:
        show_cells(display.class_rows(result), "lr")
        _show_confusion(result)
    if result.lift:
        say(f"Lift: flagging the rows most likely to be {quoted(result.positive or '')}", "bold")
        show_cells(display.choice_rows(result.lift), "r")
    if result.deciles:
        say(f"Deciles, by rising {'rate' if result.exposure else 'prediction'}", "bold")
        show_cells(display.decile_rows(result), "r")
    if result.segments:
        say("Where it does worst", "bold")
        for segment in result.segments:
            say(display.segment_sentence(result, segment), wrap=True)
        say("")
    if result.groups:
        show_cells(by_group.outcome_rows(result.by or "", result.groups), "lr")
        show_cells(by_group.metric_rows(result.by or "", result.groups), "lr")
        if result.positive is not None:
            say(by_group.RATIOS, "dim", wrap=True)
        if any(group.small for group in result.groups):
            say("* A small group: its rows are too few to judge by.", "dim")
        for gap in result.gaps or []:
            say(by_group.gap_sentence(gap), wrap=True)


def _show_confusion(result: "peoplecli.Evaluation") -> None:
    """The matrix, under the classes' names or else their numbers; or the commonest confusions."""
    labels = [shortened(label, 30) for label in result.classes]
    headings = labels
    if _matrix_width(result, labels, headings) > _MATRIX_WIDTH:
        headings = [f"({at})" for at in range(1, len(labels) + 1)]
        labels = [f"{number} {label}" for number, label in zip(headings, labels, strict=True)]
    if _matrix_width(result, labels, headings) > _MATRIX_WIDTH:
        say("Commonest confusions", "bold")
        if confusions := display.confusion_rows(result):
            show_cells(confusions, "llr")
        else:
            say("No row was taken for another class.")
        say("The confusion matrix is too wide to show; --json has it.", "dim")
        return
    cells = [[Text(display.confusion_cell(n)) for n in counts] for counts in result.confusion]
    for at, row in enumerate(cells):
        row[at].stylize("bold")
    rows = [[Text(label), *row] for label, row in zip(labels, cells, strict=True)]
    say("Confusion matrix", "bold")
    show(table([_CORNER, *headings], rows, "lr"))


def _matrix_width(result: "peoplecli.Evaluation", labels: list[str], headings: list[str]) -> int:
    largest = (
        display.confusion_cell(max(column)) for column in zip(*result.confusion, strict=True)
    )
    widths = (max(len(heading), len(cell)) for heading, cell in zip(headings, largest, strict=True))
    return max(map(len, [_CORNER, *labels])) + sum(width + 2 for width in widths)
