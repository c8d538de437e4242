"""`people train` and `people decide`."""

from typing import Annotated

import typer

import peoplecli
from peoplecli import display
from peoplecli.cli import options as shared
from peoplecli.cli.evaluation import show_headline
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say, show_cells
from peoplecli.config import LossName, NetworkName, RecipeName
from peoplecli.errors import UsageError
from peoplecli.messages import percent, quoted

_DIALS = "The network, and the articles' dials"
_DIAL_FLAGS = {
    "network": Annotated[
        NetworkName | None,
        option(
            "NETWORK",
            "ensemble (the default), mlp, linear or transformer. A built-in task has its own.",
            _DIALS,
        ),
    ],
    "loss": Annotated[
        LossName | None,
        option("LOSS", "cross-entropy or mse; by default, the task's own.", _DIALS),
    ],
    "recipe": Annotated[
        RecipeName | None, option(one_of(RecipeName), "classic is the articles' own.", _DIALS)
    ],
    "epochs": Annotated[int | None, option("N", "The most passes over the rows.", _DIALS)],
    "lr": Annotated[float | None, option("X", "The learning rate.", _DIALS)],
    "batch_size": Annotated[int | None, option("N", "Rows in a step.", _DIALS)],
}


@shared.with_flags(columns_=shared.COLUMN_FLAGS, reading=shared.READING_FLAGS, dials=_DIAL_FLAGS)
def train(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="gender, politics, or a name for your own model. By default, both built-in tasks.",
            autocompletion=shared.complete_task,
        ),
    ] = None,
    *,
    data: Annotated[
        list[str] | None, option("FILE", "The table to learn from; - is stdin. Repeatable.")
    ] = None,
    target: shared.Target = None,
    positive: shared.Positive = None,
    time_limit: Annotated[
        float | None, option("SECONDS", "Finish by then. More time buys a better model.")
    ] = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    columns_: Flags,
    test: Annotated[
        str | None, option("FILE", "Test rows, in place of a holdout.", shared.SPLITS)
    ] = None,
    holdout: Annotated[
        float | None,
        option("FRACTION", "The share kept for testing: 0.2, or 0 for none.", shared.SPLITS),
    ] = None,
    refit: Annotated[
        bool, switch("--refit", "After testing, train again on all rows.", shared.SPLITS)
    ] = False,
    reading: Flags,
    dials: Flags,
) -> None:
    """Train a model of classes or of a number, and save it as models/NAME.safetensors."""
    if name is None and (target is not None or "-" in (*(data or ()), test)):
        raise UsageError("Give the model a name: people train NAME --data FILE --target COLUMN.")
    results = []
    for each in ("gender", "politics") if name is None else [name]:
        with shown_progress() as progress:
            model = peoplecli.train(
                each,
                list(data) if data else None,
                target,
                test=test,
                holdout=holdout,
                positive=positive,
                refit=refit,
                seed=seed,
                time_limit=time_limit,
                threads=threads,
                options=peoplecli.ReadOptions(**reading),
                home=home,
                progress=progress,
                **columns_,
                **dials,
            )
        facts = peoplecli.info(model)
        if as_json:
            results.append(vars(facts) | {"seconds": model.fit_seconds, "warnings": model.warnings})
            continue
        if facts.test_rows:
            # Training has just given the warnings that go with these figures.
            show_headline(peoplecli.evaluate(model, progress=lambda event: None))
        else:
            say("No rows were held out, so there are no test figures.")
        say(f"Saved {model.path} after {model.fit_seconds:.1f} s of fitting.", "green")
    if as_json:
        print_json(results)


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
