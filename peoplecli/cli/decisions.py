"""`people decide`."""

from typing import Annotated

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show_cells
from peoplecli.errors import UsageError
from peoplecli.messages import percent, quoted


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
            costs=_costs(cost or []),
            data=list(data) if data else None,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        print_json(decision)
        return
    positive = quoted(decision.positive or "")
    if decision.choices:
        say(f"Flagging {positive} on {decision.source}", "bold")
        show_cells(display.choice_rows(decision.choices), "r")
    elif decision.positive is not None and not decision.saved:
        say("The model has no validation rows. To see choices, give rows with --data FILE.")
    say(f"The rule in force: {decision.rule}", "bold", wrap=True)
    if now := decision.current:
        found = "" if now.recall is None else f" and finds {percent(now.recall)} of those that are"
        say(f"That flags {percent(now.flagged)} of the rows as {positive}{found}.")
    if decision.saved:
        say(
            f"Stored in {decision.name}. Export it again: people export onnx {decision.name}",
            "green",
        )
    else:
        rules = "--cost" if decision.positive is None else "--threshold, --top, --recall or --cost"
        say(f"Nothing was changed. To store a rule, give {rules}.")


def _costs(pairs: list[str]) -> dict[str, float]:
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
