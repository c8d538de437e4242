"""What users can tell the model, against peers that are told the same, in the same run.

claims: Poisson and Tweedie deviance under an exposure on DATA/motor, against LightGBM and a GLM.
quantiles: the pinball loss at 0.9 on the suite's regressions, against LightGBM.
directions: test loss under promised directions, against LightGBM under the same constraints.
time: January to June of flights, split by time and at random, tested on July to December.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import existing, print_table, scratch_folder
from knowledge_peers import bagged_lightgbm, glm_with_splines
from sklearn import metrics

import peoplecli

MOTOR = ("cars_australia", "cars_belgium", "motorcycles_sweden")
REGRESSIONS = {
    "california": "MedHouseVal",
    "diamonds": "price",
    "ames": "Sale_Price",
    "concrete": "compressive_strength",
    "salaries": "current_annual_salary",
    "bikes": "cnt",
}
# Each table's target, its positive class, and the columns that raise and that lower it.
DIRECTIONS = {
    "suite/lending": (
        "Class",
        "bad",
        "int_rate delinq_2yrs inq_last_6mths revol_util all_util",
        "annual_inc",
    ),
    "arena/heloc": (
        "RiskPerformance",
        "Bad",
        "NumInqLast6M NetFractionRevolvingBurden NumTrades90Ever/DerogPubRec",
        "ExternalRiskEstimate AverageMInFile PercentTradesNeverDelq NumSatisfactoryTrades",
    ),
    "suite/diamonds": ("price", None, "carat", ""),
    "suite/california": ("MedHouseVal", None, "MedInc", "AveOccup"),
}


def read(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    parts = (folder / f"{part}.tsv.gz" for part in ("train", "test"))
    train, test = (
        pd.read_csv(each, sep="\t", keep_default_na=False, na_values="") for each in parts
    )
    return train, test


def train(rows: pd.DataFrame, target: str, **settings: object) -> peoplecli.Model:
    return peoplecli.train("m", rows, target, progress=lambda _: None, **{"holdout": 0, **settings})


def predict(model: peoplecli.Model, rows: pd.DataFrame) -> peoplecli.Predictions:
    return peoplecli.predict(model, rows, progress=lambda _: None)


def print_ratios(headings: list[str], lines: list[list]) -> None:
    """The last cell of each line is our loss over the peer's."""
    shown = [[f"{c:.5g}" if isinstance(c, float) else c for c in line] for line in lines]
    print_table([*headings, "ours over the peer's"], shown)
    print(f"Geometric mean: {statistics.geometric_mean(line[-1] for line in lines):.4f}\n")


def claims(data: Path) -> None:
    for target, other, loss, power in (
        ("claims", "cost", "poisson", 1),
        ("cost", "claims", "tweedie", 1.5),
    ):
        lines = []
        for name in MOTOR:
            rows, test = (part.drop(columns=other) for part in read(data / "motor" / name))
            rates, years = rows[target] / rows["exposure"], rows["exposure"]
            x, x_test = (part.drop(columns=[target, "exposure"]) for part in (rows, test))
            weights = years ** (2 - power)
            model = train(rows, target, exposure="exposure", loss=loss)
            total = predict(model, rows).values.sum() / rows[target].sum()
            found = [
                predict(model, test).values,
                bagged_lightgbm(x, rates, x_test, weights, objective=loss) * test["exposure"],
                glm_with_splines(x, rates, x_test, weights, power) * test["exposure"],
            ]
            ours, *peers = (
                metrics.mean_tweedie_deviance(test[target], p, power=power) for p in found
            )
            lines.append([name, total, ours, *peers, ours / min(peers)])
        print_ratios(
            [f"{loss} deviance of {target}", "training total", "ours", "LightGBM", "GLM"], lines
        )


def quantiles(data: Path) -> None:
    lines = []
    for name, target in REGRESSIONS.items():
        rows, test = read(data / "suite" / name)
        x, x_test = (part.drop(columns=target) for part in (rows, test))
        found = [
            predict(train(rows, target, quantile=0.9), test).values,
            bagged_lightgbm(x, rows[target], x_test, objective="quantile", alpha=0.9),
        ]
        ours, peer = (metrics.mean_pinball_loss(test[target], p, alpha=0.9) for p in found)
        lines.append([name, f"{np.mean(test[target] <= found[0]):.1%}", ours, peer, ours / peer])
    print_ratios(["pinball loss at 0.9", "rows below", "ours", "LightGBM"], lines)


def directions(data: Path) -> None:
    lines = []
    for name, (target, positive, up, down) in DIRECTIONS.items():
        rows, test = read(data / name)
        x, x_test = (part.drop(columns=target) for part in (rows, test))
        y, truth = (part[target] == positive if positive else part[target] for part in (rows, test))
        signs = [(column in up.split()) - (column in down.split()) for column in x]
        objective = "binary" if positive else "l2"
        found = [bagged_lightgbm(x, y, x_test, objective=objective, monotone_constraints=signs)]
        seconds = []
        for promises in ({}, {"increasing": up.split(), "decreasing": down.split()}):
            started = time.process_time()
            model = train(rows, target, positive=positive, **promises)
            seconds.append(time.process_time() - started)
            own = predict(model, test)
            found.append(
                own.probabilities[:, own.classes.index(positive)] if positive else own.values
            )
        loss = metrics.log_loss if positive else metrics.root_mean_squared_error
        peer, free, ours = (loss(truth, each) for each in found)
        lines.append(
            [name.partition("/")[2], seconds[1] / seconds[0], free, ours, peer, ours / peer]
        )
    print_ratios(["log loss or RMSE", "CPU time over free", "free", "promised", "LightGBM"], lines)


def in_time(data: Path) -> None:
    rows = pd.concat(read(data / "suite" / "flights"))
    is_early = rows["scheduled"] < "2013-07"
    early, later = rows[is_early].sample(40_000, random_state=0), rows[~is_early]
    splits = {"at random": {"refit": True}, "by time": {"split_time": "scheduled"}}
    lines = []
    for name, settings in splits.items():
        model = train(early, "late", holdout=0.2, **settings)
        at = model.classes.index("late")
        own, ahead = (predict(model, part).probabilities[:, at] for part in (early, later))
        loss = metrics.log_loss(later["late"] == "late", ahead)
        rate = float((early["late"] == "late").mean())
        lines.append([name, rate, float(own.mean()), float(ahead.mean()), loss])
        lines[-1].append(loss / lines[0][4])
    headings = [
        "split",
        "rate in training",
        "mean probability",
        "later",
        "log loss later",
        "over random",
    ]
    print_table(headings, ([line[0], *(f"{each:.3f}" for each in line[1:])] for line in lines))


def main() -> None:
    parts = {"claims": claims, "quantiles": quantiles, "directions": directions, "time": in_time}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=existing, metavar="DATA")
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    with scratch_folder():
        parts[arguments.part](arguments.data)


if __name__ == "__main__":
    main()
