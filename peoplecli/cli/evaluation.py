"""The commands that judge a model: `people eval`, `people decide` and `people report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show, show_cells, table
from peoplecli.config import SplitName
from peoplecli.display import results as display
from peoplecli.errors import UsageError
from peoplecli.messages import percent, quoted, shortened

_MAX_MATRIX_WIDTH = 80
_MATRIX_CORNER = "true \\ predicted"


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
            show_headline(result)
            _show_details(result)
    if fail_if_worse:  # Last, so that the metrics are shown either way.
        for result in results:
            result.raise_if_worse()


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
    forecasts = display.forecast_rows(result)
    if forecasts:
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
        show_cells(display.group_outcome_rows(result.by or "", result.groups), "lr")
        show_cells(display.group_metric_rows(result.by or "", result.groups), "lr")
        if result.positive is not None:
            say(display.RATIOS_CAPTION, "dim", wrap=True)
        if any(group.small for group in result.groups):
            say("* A small group: its rows are too few to judge by.", "dim")
        for gap in result.gaps or []:
            say(display.gap_sentence(gap), wrap=True)


def _show_confusion(result: "peoplecli.Evaluation") -> None:
    """Print what fits: the matrix headed by class names, or by numbers, or the top confusions."""
    labels = [shortened(label, 30) for label in result.classes]
    headings = labels
    if _matrix_width(result, labels, headings) > _MAX_MATRIX_WIDTH:
        headings = [f"({index})" for index in range(1, len(labels) + 1)]
        labels = [f"{number} {label}" for number, label in zip(headings, labels, strict=True)]
    if _matrix_width(result, labels, headings) > _MAX_MATRIX_WIDTH:
        say("Commonest confusions", "bold")
        confusions = display.confusion_rows(result)
        if confusions:
            show_cells(confusions, "llr")
        else:
            say("No row was taken for another class.")
        say("The confusion matrix is too wide to show; --json has it.", "dim")
        return
    cells = [[Text(display.confusion_cell(n)) for n in counts] for counts in result.confusion]
    for index, row in enumerate(cells):
        row[index].stylize("bold")
    rows = [[Text(label), *row] for label, row in zip(labels, cells, strict=True)]
    say("Confusion matrix", "bold")
    show(table([_MATRIX_CORNER, *headings], rows, "lr"))


def _matrix_width(result: "peoplecli.Evaluation", labels: list[str], headings: list[str]) -> int:
    width = max(len(label) for label in [_MATRIX_CORNER, *labels])
    columns = zip(*result.confusion, strict=True)
    for heading, counts in zip(headings, columns, strict=True):
        width += 2 + max(len(heading), len(display.confusion_cell(max(counts))))
    return width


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
        _show_decision(decision)


def _show_decision(decision: "peoplecli.Decision") -> None:
    positive = quoted(decision.positive or "")
    if decision.choices:
        say(f"Flagging {positive} on {decision.source}", "bold")
        show_cells(display.choice_rows(decision.choices), "r")
    elif decision.positive is not None and not decision.saved:
        say("The model has no validation rows. To see choices, give rows with --data FILE.")
    say(f"The rule in force: {decision.rule}", "bold", wrap=True)
    if decision.current:
        sentence = f"That flags {percent(decision.current.flagged)} of the rows as {positive}"
        if decision.current.recall is not None:
            sentence += f" and finds {percent(decision.current.recall)} of those that are"
        say(f"{sentence}.")
    if decision.saved:
        say(
            f"Stored in {decision.name}. Export it again: people export onnx {decision.name}",
            "green",
        )
    else:
        rules = "--cost" if decision.positive is None else "--threshold, --top, --recall or --cost"
        say(f"Nothing was changed. To store a rule, give {rules}.")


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
        Path | None,
        typer.Option("-o", "--output", metavar="FILE.html", help="By default, NAME.html here."),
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
