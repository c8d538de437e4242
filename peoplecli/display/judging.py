"""The views of an evaluation, a decision and a comparison."""

import itertools
from typing import TYPE_CHECKING

from peoplecli.display import results as tables
from peoplecli.display.blocks import Blocks, Styled, TextTable
from peoplecli.messages import (
    counted,
    format_metric,
    metric_title,
    option,
    percent,
    quoted,
    shortened,
)

if TYPE_CHECKING:
    from peoplecli.evaluation.comparison import Comparison
    from peoplecli.evaluation.decisions import Choice, Decision
    from peoplecli.evaluation.evaluate import Evaluation
    from peoplecli.evaluation.groups import GroupMetrics

_MAX_MATRIX_WIDTH = 80
_BRACKETS_CAPTION = "Brackets hold 95% intervals."
_DIFFERENCE_FORMATS = {"accuracy": "{:+.1%}", "log_loss": "{:+.4f}"}


def headline_view(result: "Evaluation") -> Blocks:
    weighted = "" if result.weight is None else f", weighted by {quoted(result.weight)}"
    yield Styled(f"{result.name}: {result.rows:,} {result.source}{weighted}", "bold", wrap=False)
    if result.positive is not None or result.expected_cost is not None:
        yield Styled(tables.rule_sentence(result))
    # Beside the values at training, the meanings would not fit in 80 characters.
    rows = tables.headline_rows(result, with_meanings=not result.at_training)
    yield TextTable(rows, "lr" if result.at_training else "l" + "r" * (len(rows[0]) - 2) + "l")
    yield Styled(tables.baseline_sentence(result), "dim")
    if result.source.endswith("refit"):
        yield Styled("After this test, the model was refitted on all rows and saved.", "dim")
    if result.interval_note:
        yield Styled(result.interval_note, "yellow")
    if result.worse_note:
        yield Styled(result.worse_note, "yellow" if result.worse else "")
    yield Styled("")


def evaluation_view(result: "Evaluation") -> Blocks:
    yield from headline_view(result)
    if len(result.classes) > 2:
        yield Styled(f"Each class against the others. {_BRACKETS_CAPTION}", "bold")
        yield TextTable(tables.class_rows(result), "lr")
    if result.classes:
        yield from _confusion_view(result)
    if result.lift and tables.has_lift(result):
        yield from _choices_view(result.positive, result.lift)
    if tables.has_deciles(result):
        ranked_by = "predicted rate" if result.exposure else "prediction"
        yield Styled(f"Deciles: each tenth of the rows, from the lowest {ranked_by} up", "bold")
        yield TextTable(tables.decile_rows(result), "r")
    if result.segments:
        yield Styled("Where it does worst", "bold")
        for segment in result.segments:
            yield Styled(tables.segment_sentence(result, segment))
        yield Styled("")
    if result.groups:
        yield from _groups_view(result, result.groups)


def _confusion_view(result: "Evaluation") -> Blocks:
    """What fits: the matrix headed by class names, or by numbers, or the top confusions."""
    names = [shortened(label, 30) for label in result.classes]
    numbers = [f"({index})" for index in range(1, len(names) + 1)]
    numbered_names = [f"{number} {name}" for number, name in zip(numbers, names, strict=True)]
    for headings, labels in ((names, names), (numbers, numbered_names)):
        rows = [[Styled(heading) for heading in ["true \\ predicted", *headings]]]
        for true, counts in enumerate(result.confusion):
            cells = [Styled(tables.confusion_cell(count)) for count in counts]
            cells[true] = cells[true]._replace(style="bold")
            rows.append([Styled(labels[true]), *cells])
        widths = [max(len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
        if sum(widths) + 2 * len(headings) <= _MAX_MATRIX_WIDTH:
            yield Styled("Confusion matrix", "bold")
            yield TextTable(rows, "lr")
            return
    confusions = tables.confusion_rows(result)
    if confusions:
        yield Styled("Commonest confusions", "bold")
        yield TextTable(confusions, "llr")
    else:
        yield Styled("No row was taken for another class.")


def _choices_view(positive: str | None, choices: list["Choice"]) -> Blocks:
    yield Styled(f"If you flag only the rows most likely to be {quoted(positive or '')}", "bold")
    yield Styled("A lift of 2 finds twice as many of them as flagging at random would.", "dim")
    yield TextTable(tables.choice_rows(choices), "r")


def _groups_view(result: "Evaluation", groups: list["GroupMetrics"]) -> Blocks:
    by = result.by or ""
    yield Styled(f"By {quoted(by)}. {_BRACKETS_CAPTION if result.classes else ''}".strip(), "bold")
    yield TextTable(tables.group_outcome_rows(by, groups), "lr")
    yield TextTable(tables.group_metric_rows(by, groups), "lr")
    if result.positive is not None:
        flagged = f"A flagged row is one predicted as {quoted(result.positive)}."
        yield Styled(f"{flagged} {tables.RATIOS_CAPTION}", "dim")
    if any(group.small for group in groups):
        yield Styled("* A small group: its rows are too few to judge by.", "dim")
    # The gap in accuracy or MAE comes first. Any other is named only if it is beyond chance.
    for index, gap in enumerate(result.gaps or []):
        if index == 0 or gap.interval[0] > 0:
            yield Styled(tables.gap_sentence(gap))


def decision_view(decision: "Decision") -> Blocks:
    positive = quoted(decision.positive or "")
    if decision.choices and not decision.saved:
        yield from _choices_view(decision.positive, decision.choices)
    yield Styled(tables.rule_sentence(decision), "bold")
    if decision.current:
        sentence = f"On {decision.source}, that flags {percent(decision.current.flagged)}"
        if decision.current.recall is not None:
            sentence += f", and finds {percent(decision.current.recall)} of the {positive} rows"
        yield Styled(f"{sentence}.")
    if decision.saved:
        text = f"Stored in {decision.name}. To ship this rule, run: people export {decision.name}"
        yield Styled(text, "green", wrap=False)
        return
    rules = option("costs")
    if decision.positive is not None:
        rules = f"{option('threshold')}, {option('top')}, {option('recall')} or {rules}"
        if not decision.choices:
            data = option("data", metavar="FILE")
            yield Styled(f"To see what other thresholds would do, give rows with {data}.")
    yield Styled(f"To store another rule, give {rules}.")


def comparison_view(result: "Comparison") -> Blocks:
    titles = {pair.metric: metric_title(pair.metric, result.loss_title) for pair in result.pairs}
    if result.folds:
        method = f"{result.repeats} x {result.folds}-fold cross-validation"
        test = "Corrected resampled t-test"
        time_heading = "time per fit"
        time_decimals = 1
    else:
        method = "Both models"
        test = "Paired t-test"
        time_heading = "time to score"
        time_decimals = 3
    yield Styled(f"{method} on {result.rows:,} rows", "bold")
    rows = [["candidate", *titles.values(), time_heading]]
    for candidate in result.candidates:
        values = [format_metric(metric, getattr(candidate, metric)) for metric in titles]
        rows.append([candidate.name, *values, f"{candidate.seconds:.{time_decimals}f} s"])
    yield TextTable(rows, "lr")
    yield from _differences_view(result, titles)
    tests = counted(len(result.pairs), "test")
    yield Styled(f"A win needs p under 0.05. {test}, adjusted for {tests}.", "dim")


def _differences_view(result: "Comparison", titles: dict[str, str]) -> Blocks:
    """A table for each two candidates, with a row for each metric."""
    for (a, b), pairs in itertools.groupby(result.pairs, lambda pair: (pair.a, pair.b)):
        rows = [["metric", "difference", "95% interval", "p"]]
        wins = []
        for pair in pairs:
            title = titles[pair.metric]
            template = _DIFFERENCE_FORMATS.get(pair.metric, "{:+,.4g}")
            if max(map(abs, pair.interval)) >= 1_000:
                template = "{:+,.0f}"
            interval = " to ".join(template.format(end) for end in pair.interval)
            p_text = f"{pair.p_value:.3f}" if pair.p_value >= 0.001 else "<0.001"
            rows.append([title, template.format(pair.difference), interval, p_text])
            if pair.winner:
                wins.append(f"{pair.winner} wins on {title}.")
        yield Styled(f"{a} minus {b}", "bold")
        yield TextTable(rows, "lr")
        if wins:
            yield Styled(" ".join(wins), "green")
        else:
            yield Styled("These rows cannot tell them apart.", "yellow")
        yield Styled("")
