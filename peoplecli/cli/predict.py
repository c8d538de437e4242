"""`people predict`."""

from typing import Annotated, Any

import typer
from rich.text import Text

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import bar, print_json, say, show, table
from peoplecli.errors import UsageError
from peoplecli.messages import amount, percent, quoted, shortened

_READING = {name: shared.READING_FLAGS[name] for name in ("decimal", "date_order")}
_MOST_COLUMNS = 30


@shared.with_flags(reading=_READING)
def predict(
    name: shared.NameOrExport,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="COLUMN=VALUE...", help="Every column the model uses. COLUMN= means missing."
        ),
    ] = None,
    *,
    explain: Annotated[
        bool, switch("--explain", "Show what each column, and each word, adds to the answer.")
    ] = False,
    coverage: shared.Coverage = None,
    threshold: shared.Threshold = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Predict for one row."""
    predictor = peoplecli.Predictor(name, home=home)
    record = _parsed(values or [], predictor.features)
    with shown_progress(live=False) as progress:
        options = peoplecli.ReadOptions(**reading)
        arguments: Flags = {"threshold": threshold, "coverage": coverage, "strict": True}
        if explain:
            found = predictor.explain(record, options=options, progress=progress, **arguments)
            answer = {key: value for key, value in vars(found).items() if value is not None}
        else:
            plain = predictor.predict(record, options=options, progress=progress, **arguments)
            answer = plain.to_records()[0] | {"warnings": plain.warnings}
    if as_json:
        print_json(answer)
        return
    statistic = f" ({predictor.statistic})" if predictor.statistic else ""
    _show_answer(answer, predictor.target + statistic, coverage)
    if explain:
        _show_explanation(found)


def _parsed(pairs: list[str], features: list[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    with_equals = [name for name in features if "=" in name]
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"{quoted(pair)} is not COLUMN=VALUE. Quote a value that has spaces.")
        known = [name for name in with_equals if pair.lower().startswith(f"{name.lower()}=")]
        cut = max(map(len, known), default=pair.index("="))
        if pair[:cut] in given:
            raise UsageError(f"{quoted(pair[:cut])} is given twice. Give each column once.")
        given[pair[:cut]] = pair[cut + 1 :]
    return given


def _show_answer(answer: dict[str, Any], target: str, coverage: float | None) -> None:
    predicted, level = answer["prediction"], f"{100 * (coverage or 0):g}%"
    if "probabilities" not in answer:
        say(f"{target}: {amount(predicted)}", "bold")
        if coverage:
            say(f"{level} prediction interval: {amount(answer['low'])} to {amount(answer['high'])}")
        return
    say(f"{target}: {predicted}", "bold")
    rows = [
        (shortened(label), percent(p), bar(p, "green" if label == predicted else "cyan"))
        for label, p in display.leading(answer["probabilities"]).items()
    ]
    show(table(["class", "probability", ""], rows, "lrl"))
    if coverage:
        members = " | ".join(answer["prediction_set"]) or "empty: no class is likely enough"
        say(f"{level} prediction set: {members}")


def _show_explanation(found: "peoplecli.Explanation") -> None:
    of_class = found.probabilities is not None
    level = percent if of_class else amount

    def change(size: float) -> str:
        return f"{100 * size:+z.1f}" if of_class else "+" * (size > 0) + amount(size, 4)

    ranked = sorted(found.contributions.items(), key=lambda item: -abs(item[1]))
    largest = abs(ranked[0][1]) or 1.0
    rows: list[list[str | Text]] = [["(baseline)", "", level(found.baseline), "", ""]]
    for name, size in ranked[:_MOST_COLUMNS]:
        length = bar(abs(size) / largest, "green" if size > 0 else "red", width=10)
        sides: list[str | Text] = ["", length] if size > 0 else [length, ""]
        value = shortened(found.values[name], 20) or "(missing)"
        rows.append([shortened(name, 24), value, change(size), *sides])
    if rest := ranked[_MOST_COLUMNS:]:
        rows.append([f"({len(rest):,} more)", "", change(sum(size for _, size in rest)), "", ""])
    rows.append(["(total)", "", level(found.baseline + sum(found.contributions.values())), "", ""])
    if found.rule:
        say(found.rule, wrap=True)
    subject = f"probability of {quoted(str(found.prediction))}" if of_class else "prediction"
    say(f"What moves the {subject}", "bold")
    unit, sides_ = ("points", ["against", "for"]) if of_class else ("change", ["down", "up"])
    show(table(["column", "value", unit, *sides_], rows, "llrrl"))
    for name, words in found.words.items():
        if words:
            cells = [[shortened(word, 30), change(size)] for word, size in words.items()]
            show(table([f"word in {shortened(name, 30)}", unit], cells, "lr"))
