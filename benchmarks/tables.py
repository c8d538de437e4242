"""The default network, through the installed command, against five peers on a folder of tables.

Each table is NAME/train.tsv and NAME/test.tsv. Everything fits on one thread. Peers are told to
ignore the columns that `people` leaves out.
"""

import argparse
import statistics
from pathlib import Path

import polars as pl
from harness import (
    ONE_THREAD,
    existing,
    median_seconds,
    people,
    print_table,
    scratch_folder,
    script,
)
from rows import resampled
from table_peers import PEERS

TARGETS = {
    "adult": "income",
    "bank": "y",
    "cmc": "method",
    "gss_party": "partyid",
    "nhanes_sex": "Sex",
    "telco": "Churn",
    "titanic": "Survived",
}
SMALL_ROWS = 6_000
KEYS = ("log_loss", "accuracy", "roc_auc", "seconds")

Result = dict[str, float]


def ours(folder: Path, target: str, seed: int) -> Result:
    files = ["--data", folder / "train.tsv", "--test", folder / "test.tsv"]
    trained = people(
        "train", "m", *files, "--target", target, "--seed", seed, "--json", env=ONE_THREAD
    )
    times = {"seconds": trained.json[0]["seconds"], "process": trained.seconds}
    return {
        key: value for key, value in people("eval", "m", "--json").json[0].items() if key in KEYS
    } | times


def contest(folder: Path, target: str, peers: tuple[str, ...]) -> dict[str, Result]:
    """Each contender's mean over three seeds on a small table, or its one run on a large one."""
    small = len((folder / "train.tsv").read_bytes().splitlines()) < SMALL_ROWS
    seeds = range(3 if small else 1)
    runs = {"people": [ours(folder, target, seed) for seed in seeds]}
    columns = people("info", "m", "--json").json[0]["columns"]
    ignored = [column["name"] for column in columns if column["kind"] == "left out"]
    for peer in peers:
        runs[peer] = [
            script(
                "table_peers.py", "fit", peer, folder, target, seed, *ignored, env=ONE_THREAD
            ).json
            for seed in seeds
        ]
    return {
        name: {key: statistics.mean(r[key] for r in own) for key in own[0]}
        for name, own in runs.items()
    }


def scoring_speed(folder: Path, peers: tuple[str, ...]) -> list[list[str]]:
    rows = resampled(pl.read_csv(folder / "train.tsv", separator="\t"), 1_000_000, "fnlwgt")
    rows.write_csv("million.tsv", separator="\t")
    people("export", "onnx", "m")
    runs = {"people": [people("score", "m", "million.tsv", "-o", "out.tsv") for _ in range(3)]}
    for peer in sorted({"CatBoost", "LightGBM"} & set(peers)):
        runs[peer] = [
            script("table_peers.py", "score", peer, "million.tsv", "out.tsv") for _ in range(3)
        ]
    return [[name, f"{rows.height / median_seconds(own):,.0f}"] for name, own in runs.items()]


def print_results(results: dict[str, dict[str, Result]]) -> None:
    for key, spelling in zip(KEYS, ("{:.4f}", "{:.1%}", "{:.4f}", "{:.1f}"), strict=True):
        lines = []
        for table, own in results.items():
            values = [result[key] for result in own.values()]
            best = min(values) if key in ("log_loss", "seconds") else max(values)
            lines.append(
                [
                    table,
                    *(("**{}**" if v == best else "{}").format(spelling.format(v)) for v in values),
                ]
            )
        print_table([key, *own], lines)
    for name, key in [*((name, "seconds") for name in own), ("people", "process")]:
        print(f"Total {key} of {name}: {sum(own[name][key] for own in results.values()):.1f}")


def print_ratios(results: dict[str, dict[str, Result]]) -> None:
    ratios = {
        table: own["people"]["log_loss"]
        / min(r["log_loss"] for name, r in own.items() if name != "people")
        for table, own in results.items()
    }
    ratios["geometric mean"] = statistics.geometric_mean(ratios.values())
    print()
    print_table(
        ["table", "log loss over the best peer's"], ([k, f"{v:.3f}"] for k, v in ratios.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=existing)
    parser.add_argument(
        "targets", nargs="*", metavar="NAME=TARGET", help="by default, the usual seven"
    )
    parser.add_argument("--peer", action="append", choices=PEERS, help="by default, all five")
    arguments = parser.parse_args()
    targets = dict(pair.split("=", 1) for pair in arguments.targets) or TARGETS
    peers, results, speeds = tuple(arguments.peer or PEERS), {}, []
    with scratch_folder():
        for name, target in targets.items():
            results[name] = contest(arguments.tables / name, target, peers)
            if name == "adult":
                speeds = scoring_speed(arguments.tables / name, peers)
    print_results(results)
    print_ratios(results)
    if speeds:
        print_table(["a million Adult rows, file to file", "rows/s"], speeds)


if __name__ == "__main__":
    main()
