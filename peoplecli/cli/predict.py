"""`people predict`."""

from typing import TYPE_CHECKING, Annotated

import typer

from peoplecli.cli import options as shared
from peoplecli.errors import UsageError
from peoplecli.figures import percent
from peoplecli.messages import quoted, shortened
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    from peoplecli.prediction.results import Prediction


def predict(
    context: typer.Context,
    name: shared.Name,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="COLUMN=VALUE...", help="Every column the model uses. COLUMN= means missing."
        ),
    ] = None,
    *,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show what each column adds to the probability.")
    ] = False,
    coverage: shared.Coverage = None,
    threshold: shared.Threshold = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrdering = None,
    as_json: shared.Json = False,
) -> None:
    """Predict the class of one row."""
    from peoplecli.cli.progress import shown_progress
    from peoplecli.cli.terminal import print_json

    (model,) = shared.load_models(context.obj, [name])
    given = _parsed(values or [], model.features)

    from peoplecli.prediction.predict import Predictor

    with shown_progress(live=False) as progress:
        options = ReadOptions(decimal=decimal, date_order=date_order)
        result = Predictor(model, threshold, coverage, progress).person(given, options, explain)
    if as_json:
        print_json({key: value for key, value in vars(result).items() if value is not None})
        return
    _show(result, model.target, coverage)
    if result.baseline is not None and result.contributions:
        _show_contributions(result.prediction, result.baseline, result.contributions)


def _parsed(pairs: list[str], features: list[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"{quoted(pair)} is not COLUMN=VALUE. Quote a value that has spaces.")
        # A column's own name may hold "=".
        known = [name for name in features if pair.lower().startswith(f"{name.lower()}=")]
        cut = max(map(len, known), default=pair.index("="))
        if pair[:cut] in given:
            raise UsageError(f"{quoted(pair[:cut])} is given twice. Give each column once.")
        given[pair[:cut]] = pair[cut + 1 :]
    return given


def _show(result: "Prediction", target: str, coverage: float | None) -> None:
    from peoplecli.cli.terminal import bar, say, show, table

    say(f"{target}: {result.prediction}", "bold")
    rows = [
        (shortened(label), percent(p), bar(p, "green" if label == result.prediction else "cyan"))
        for label, p in result.probabilities.items()
    ]
    show(table(["class", "probability", ""], rows, "lrl"))
    if result.prediction_set is not None and coverage:
        members = " | ".join(result.prediction_set) or "empty: no class is likely enough"
        say(f"{100 * coverage:g}% prediction set: {members}")


def _show_contributions(label: str, baseline: float, contributions: dict[str, float]) -> None:
    from rich.text import Text

    from peoplecli.cli.terminal import bar, say, show, table

    largest = max(map(abs, contributions.values())) or 1.0
    rows: list[list[str | Text]] = [["(baseline)", percent(baseline), "", ""]]
    for name, share in sorted(contributions.items(), key=lambda item: -abs(item[1])):
        length = bar(abs(share) / largest, "green" if share > 0 else "red", width=16)
        sides: list[str | Text] = ["", length] if share > 0 else [length, ""]
        rows.append([shortened(name, 30), f"{100 * share:+.1f}", *sides])
    rows.append(["(total)", percent(baseline + sum(contributions.values())), "", ""])
    say(f"What moves the probability of {quoted(label)}", "bold")
    show(table(["column", "points", "against", "for"], rows, "lrrl"))
