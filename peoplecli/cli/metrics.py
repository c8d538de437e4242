"""An `Evaluation` on the terminal."""

from rich.text import Text

from peoplecli.cli.terminal import say, show, table
from peoplecli.evaluation.groups import SMALL_GROUP
from peoplecli.evaluation.results import Evaluation
from peoplecli.evaluation.tables import class_rows, gap_sentence, group_rows, headline_rows
from peoplecli.messages import quoted, shortened

_MOST_CLASSES_IN_MATRIX = 20


def show_evaluation(result: Evaluation, *, detailed: bool) -> None:
    say(f"{result.name}: {result.rows:,} {result.source}", "bold")
    if result.positive is not None:
        say(f"The positive class is {quoted(result.positive)}, from p = {result.threshold:g} up.")
    headings, *rows = headline_rows(result, {})
    show(table(headings, rows, "lr"))
    if not detailed:
        return
    headings, *rows = class_rows(result)
    show(table(headings, rows, "lr"))
    _show_confusion(result)
    if result.groups:
        headings, *rows = group_rows(result)
        show(table(headings, rows, "lr"))
        if any(group.small for group in result.groups):
            say(f"* A small group: under {SMALL_GROUP} rows are too few to judge by.", "dim")
        for gap in result.gaps or []:
            say(gap_sentence(gap))


def _show_confusion(result: Evaluation) -> None:
    if len(result.classes) > _MOST_CLASSES_IN_MATRIX:
        say("The confusion matrix is too wide to show; --json has it.", "dim")
        return
    labels = [shortened(label, 30) for label in result.classes]
    headings = labels
    if sum(len(label) + 2 for label in labels) + max(map(len, labels)) > 76:
        headings = [f"({at})" for at in range(1, len(labels) + 1)]
        labels = [f"{number} {label}" for number, label in zip(headings, labels, strict=True)]
    rows: list[list[str | Text]] = [
        [label, *(Text(f"{n:,}", "bold" if at == row else "") for at, n in enumerate(counts))]
        for row, (label, counts) in enumerate(zip(labels, result.confusion, strict=True))
    ]
    say("Confusion matrix", "bold")
    show(table(["true \\ predicted", *headings], rows, "lr"))
