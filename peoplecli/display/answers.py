"""The views of a model's answers: for one row, for a frame, and for a scoring run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from peoplecli.display.blocks import Blocks, Styled, TextTable, bar
from peoplecli.display.results import MAX_CLASSES, rule_sentence
from peoplecli.messages import amount, counted, listed, percent, quoted, shortened

if TYPE_CHECKING:
    from peoplecli.inference.predictor import Explanation
    from peoplecli.scoring.totals import ScoreSummary
    from peoplecli.tasks.predictions import Predictions

_MIN_ROWS_FOR_RATE = 10_000
_MIN_LISTED_SHARE = 0.01
_MAX_EXPLAINED_COLUMNS = 12
_PREVIEW_ROWS = 10


def score_view(summary: "ScoreSummary", output: str | None = None) -> Blocks:
    if summary.rows and summary.classes:
        classes = [
            [shortened(label), f"{count:,}", percent(count / summary.rows)]
            for label, count in _largest_classes(summary.classes).items()
        ]
        yield TextTable([["prediction", "rows", "share"], *classes], "lr")
    yield from _unusual_values_view(summary)
    line = f"Scored {counted(summary.rows, 'row')}"
    if summary.rejected:
        line += f" and rejected {summary.rejected:,} of {summary.rows + summary.rejected:,} read"
    line += f" in {summary.seconds:.1f} s"
    if summary.skipped:
        line += f"; skipped {counted(summary.skipped, 'output')} already up to date"
    elif summary.rows >= _MIN_ROWS_FOR_RATE:
        line += f" ({summary.rows / summary.seconds:,.0f} rows/s)"
    yield Styled(f"{line}: {output}" if output else f"{line}.", "green", wrap=False)


def _unusual_values_view(summary: "ScoreSummary") -> Blocks:
    """A table of the columns with many missing or novel values, and the names of those with few."""
    rows = []
    others = []
    for column in summary.columns:
        counts = (column.missing, column.unseen, column.out_of_range)
        if sum(counts) > _MIN_LISTED_SHARE * summary.rows:
            rows.append([shortened(column.name), *(f"{count:,}" for count in counts)])
        elif any(counts):
            others.append(column.name)
    if rows:
        yield TextTable([["column", "missing", "new or rare", "out of range"], *rows], "lr")
    if others:
        text = f"In {listed(others)}, up to 1% of values are missing, rare or out of range."
        yield Styled(text, "dim")


def predictions_view(predictions: "Predictions") -> Blocks:
    columns = predictions.columns(slice(_PREVIEW_ROWS))
    rows = [
        [_format_cell(cell) for cell in row]
        for row in zip(*(cells.tolist() for cells in columns.values()), strict=True)
    ]
    align = "".join("r" if cells.dtype.kind == "f" else "l" for cells in columns.values())
    yield TextTable([list(columns), *rows], align)
    if predictions.rows > len(rows):
        text = f"The first {len(rows)} of {predictions.rows:,} rows. to_frame() gives them all."
        yield Styled(text, "dim")


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return amount(cell, 4)
    return "" if cell is None else shortened(str(cell))


def answer_view(answer: Mapping[str, Any], target: str, coverage: float | None) -> Blocks:
    """One row's answer, from its keys in `people predict --json`."""
    predicted = answer["prediction"]
    level = f"{100 * coverage:g}% prediction" if coverage else "Prediction"
    if answer.get("probabilities") is None:
        yield Styled(f"{target}: {amount(predicted)}", "bold", wrap=False)
        if answer.get("low") is not None:
            yield Styled(f"{level} interval: {amount(answer['low'])} to {amount(answer['high'])}")
        return
    yield Styled(f"{target}: {predicted}", "bold", wrap=False)
    rows = [
        (shortened(label), percent(p), bar(p, "green" if label == predicted else "cyan"))
        for label, p in _largest_classes(answer["probabilities"]).items()
    ]
    yield TextTable([["class", "probability", ""], *rows], "lrl")
    if answer.get("prediction_set") is not None:
        members = " or ".join(answer["prediction_set"]) or "empty: no class is likely enough"
        yield Styled(f"{level} set: {members}", wrap=False)


def explanation_view(explanation: "Explanation") -> Blocks:
    yield from answer_view(vars(explanation), "prediction", None)
    yield from contributions_view(explanation)


def contributions_view(explanation: "Explanation") -> Blocks:
    probabilities = explanation.probabilities
    if probabilities is None:
        subject = "prediction"
        unit = "change"
        sides = ["down", "up"]
    else:
        label = str(explanation.prediction)
        subject = f"probability of {quoted(label)}"
        unit = "points"
        sides = ["against", "for"]
        if probabilities[label] < max(probabilities.values()):
            yield Styled(f"The rule chose a less likely class. {rule_sentence(explanation)}")
    yield Styled(f"What moves the {subject}", "bold")
    yield TextTable([["column", "value", unit, *sides], *_contribution_rows(explanation)], "llrrl")
    for name, words in explanation.words.items():
        rows = [
            [shortened(word, 30), _format_change(explanation, change)]
            for word, change in words.items()
        ]
        if rows:
            yield TextTable([[f"word in {shortened(name, 30)}", unit], *rows], "lr")


def _contribution_rows(explanation: "Explanation") -> list[list[str | Styled]]:
    """The baseline, each column's contribution with a bar to the left or right, and the total."""
    format_level = amount if explanation.probabilities is None else percent
    ranked = sorted(explanation.contributions.items(), key=lambda item: -abs(item[1]))
    largest = abs(ranked[0][1]) or 1.0
    rows: list[list[str | Styled]] = [["(a typical row)", "", format_level(explanation.baseline)]]
    for name, change in ranked[:_MAX_EXPLAINED_COLUMNS]:
        change_bar = bar(abs(change) / largest, "green" if change > 0 else "red", width=10)
        sides: list[str | Styled] = ["", change_bar] if change > 0 else [change_bar, ""]
        value = shortened(explanation.values[name], 20) or "(missing)"
        rows.append([shortened(name, 24), value, _format_change(explanation, change), *sides])
    rest = [change for _, change in ranked[_MAX_EXPLAINED_COLUMNS:]]
    if rest:
        rows.append([f"({len(rest):,} more)", "", _format_change(explanation, sum(rest))])
    total = explanation.baseline + sum(explanation.contributions.values())
    rows.append(["(this row)", "", format_level(total)])
    return rows


def _format_change(explanation: "Explanation", change: float) -> str:
    """A signed change: in percentage points for a class, and otherwise in the target's units."""
    if explanation.probabilities is not None:
        return f"{100 * change:+z.1f}"
    sign = "+" if change > 0 else ""
    return sign + amount(change, 4)


def _largest_classes(by_class: Mapping[str, float]) -> Mapping[str, float]:
    """All the classes in their order, or if there are too many to show, the largest."""
    if len(by_class) <= MAX_CLASSES:
        return by_class
    ranked = sorted(by_class.items(), key=lambda pair: -pair[1])
    return dict(ranked[:MAX_CLASSES])
