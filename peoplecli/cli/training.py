"""`people train`."""

from typing import Annotated, get_args

import typer

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.evaluation import show_headline
from peoplecli.cli.options import Flags, one_of, option, switch
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import print_json, say
from peoplecli.config import LossName, NetworkName, OnError, RecipeName
from peoplecli.errors import UsageError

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
    "recipe": Annotated[
        RecipeName | None, option(one_of(RecipeName), "classic is the articles' own.", _DIALS)
    ],
    "epochs": Annotated[int | None, option("N", "The most passes over the rows.", _DIALS)],
    "lr": Annotated[float | None, option("X", "The learning rate.", _DIALS)],
    "batch_size": Annotated[int | None, option("N", "Rows in a step.", _DIALS)],
}


@shared.with_flags(
    columns_=shared.COLUMN_FLAGS,
    objective=shared.OBJECTIVE_FLAGS,
    reading=shared.READING_FLAGS,
    dials=_DIAL_FLAGS,
)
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
    on_error: Annotated[OnError, option(one_of(OnError), "At a row that cannot be read.")] = "stop",
    rejects: Annotated[str | None, option("FILE", "List the skipped rows here.")] = None,
    loss: Annotated[
        LossName | None,
        option("LOSS", f"One of {', '.join(get_args(LossName))}.", shared.KNOWLEDGE),
    ] = None,
    objective: Flags,
    columns_: Flags,
    test: Annotated[
        str | None, option("FILE", "Test rows, in place of a holdout.", shared.SPLITS)
    ] = None,
    holdout: Annotated[
        float | None,
        option("FRACTION", "The share kept for testing: 0.2, or 0 for none.", shared.SPLITS),
    ] = None,
    folds: Annotated[
        int | None,
        option("K", "Test on every row by cross-validation; for a small table.", shared.SPLITS),
    ] = None,
    ahead: Annotated[
        int | None,
        option("N", "Periods ahead that it will be used for; tests on the last N.", shared.SPLITS),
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
                folds=folds,
                ahead=ahead,
                refit=refit,
                loss=loss,
                on_error=on_error,
                rejects=rejects,
                seed=seed,
                time_limit=time_limit,
                threads=threads,
                options=peoplecli.ReadOptions(**reading),
                home=home,
                progress=progress,
                **objective,
                **columns_,
                **dials,
            )
        facts = peoplecli.info(model)
        if as_json:
            results.append(vars(facts) | {"seconds": model.fit_seconds, "warnings": model.warnings})
            continue
        if facts.test_rows:
            # Training has just given the warnings that go with these figures.
            show_headline(peoplecli.evaluate(model, segments=False, progress=lambda event: None))
        else:
            say("No rows were held out, so there are no test figures.")
        say(f"Saved {model.path} after {model.fit_seconds:.1f} s of fitting.", "green")
    if as_json:
        print_json(results)
