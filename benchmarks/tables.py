"""The default network on real tables, through the installed command.

DATA holds `suite/` and `tables/`. Each has a folder for each table, with its training and test
files, and the peers' recorded results in `peers.tsv`.

losses: test loss over the best peer's, and seconds to train.
scoring: a million rows from file to file, against CatBoost around polars in the same run.
"""

import argparse
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from harness import Run, existing, median_seconds, people, print_table, scratch_folder, script
from rows import resampled

NOISY_TARGETS = {
    "adult": "income",
    "bank": "y",
    "cmc": "method",
    "gss_party": "partyid",
    "nhanes_sex": "Sex",
    "telco": "Churn",
    "titanic": "Survived",
}
NOISY = "noisy"
RACED = ("grid", "phone_churn", "magic", "diamonds", "adult")


@dataclass(frozen=True)
class Table:
    name: str
    kind: str
    task: str
    target: str
    train: Path
    test: Path
    peers: dict[str, float]
    autogluon_seconds: float | None = None


@dataclass(frozen=True)
class Result:
    table: Table
    loss: float
    trained: Run

    @property
    def ratio(self) -> float:
        return self.loss / min(self.table.peers.values())


def find_tables(data: Path) -> list[Table]:
    def listed(path: str) -> list[tuple]:
        return pl.read_csv(data / path, separator="\t").rows() if (data / path).exists() else []

    tables, peers = [], listed("suite/peers.tsv")
    for name, kind, task, target, *_ in listed("suite/tables.tsv"):
        files = (data / "suite" / name / f"{part}.tsv.gz" for part in ("train", "test"))
        losses = {peer: loss for table, peer, loss, _ in peers if table == name}
        seconds = next(s for table, peer, _, s in peers if (table, peer) == (name, "autogluon"))
        tables.append(Table(name, kind, task, target, *files, losses, seconds))
    peers = listed("tables/peers.tsv")
    for name, target in NOISY_TARGETS.items() if peers else ():
        files = (data / "tables" / name / f"{part}.tsv" for part in ("train", "test"))
        losses = {peer: loss for table, peer, _, loss, *_ in peers if table == name}
        tables.append(Table(name, NOISY, "classification", target, *files, losses))
    return tables


def train(table: Table, *flags: object) -> Run:
    return people("train", "m", "--data", table.train, "--target", table.target, *flags)


def measure(table: Table, *flags: object) -> Result:
    trained = train(table, *flags)
    figures = people("eval", "m", "--data", table.test, "--json").json[0]
    return Result(table, figures["rmse" if table.task == "regression" else "log_loss"], trained)


def averages(values: Iterable[float]) -> list[str]:
    values = list(values)
    return [f"{f(values):.3f}" for f in (statistics.geometric_mean, statistics.median)]


def losses(tables: list[Table]) -> None:
    results = []

    def line(table: Table) -> list[object]:
        results.append(own := measure(table))
        best = min(table.peers, key=table.peers.__getitem__)
        cells = [table.name, table.kind, f"{own.loss:.5g}", f"{table.peers[best]:.5g} ({best})"]
        cells += [f"{own.ratio:.3f}", f"{own.trained.seconds:.1f}", table.autogluon_seconds or ""]
        return cells

    headings = ["table", "kind", "test loss", "best peer's", "ours over it", "seconds"]
    headings += ["AutoGluon's seconds, as recorded"]
    print_table(headings, map(line, tables))
    print_summary("loss over the best peer's", results, lambda own: own.ratio)
    suite = [own for own in results if own.table.kind != NOISY]
    print_summary("loss over AutoGluon's", suite, lambda o: o.loss / o.table.peers["autogluon"])
    print_summary("seconds", results, lambda own: own.trained.seconds)
    print_summary(
        "seconds over AutoGluon's, which are recorded and not from this run",
        suite,
        lambda own: own.trained.seconds / own.table.autogluon_seconds,
    )


def print_summary(title: str, results: list[Result], figure: Callable[[Result], float]) -> None:
    groups = {"the suite": [own for own in results if own.table.kind != NOISY]}
    for own in results:
        groups.setdefault(own.table.kind, []).append(own)
    lines = [[name, len(own), *averages(map(figure, own))] for name, own in groups.items() if own]
    if lines:
        print_table([title, "tables", "geometric mean", "median"], lines)


def scoring(tables: list[Table]) -> None:
    ratios = []

    def line(table: Table) -> list[object]:
        rows = pl.read_csv(table.train, separator="\t", infer_schema_length=None)
        resampled(rows.drop(table.target), 1_000_000).write_csv("million.tsv", separator="\t")
        train(table)
        people("export", "onnx", "m")
        script("table_peers.py", "fit", table.train, table.target, table.task)
        ours, theirs = [], []
        for _ in range(3):
            ours.append(people("score", "m", "million.tsv", "-o", "ours.tsv"))
            theirs.append(script("table_peers.py", "score", "million.tsv", "theirs.tsv"))
        ratios.append(median_seconds(ours) / median_seconds(theirs))
        seconds = [f"{median_seconds(runs):.2f}" for runs in (ours, theirs)]
        peaks = [f"{max(run.megabytes for run in runs):.0f}" for runs in (ours, theirs)]
        return [table.name, *seconds, f"{ratios[-1]:.2f}", *peaks]

    headings = ["a million rows", "seconds", "CatBoost's", "ours over it", "peak MB", "CatBoost's"]
    print_table(headings, map(line, tables))
    print("Our time over CatBoost's: geometric mean {}, median {}.".format(*averages(ratios)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=existing, metavar="DATA")
    parser.add_argument("part", choices=("losses", "scoring"))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these tables, or kinds of table")
    arguments = parser.parse_args()
    tables = find_tables(arguments.data)
    only = set(arguments.only or (RACED if arguments.part == "scoring" else ()))
    if unknown := only - {each for table in tables for each in (table.name, table.kind)}:
        parser.error(f"no such table or kind: {', '.join(sorted(unknown))}")
    tables = [table for table in tables if not only or only & {table.name, table.kind}]
    with scratch_folder():
        if arguments.part == "losses":
            losses(tables)
        else:
            scoring(tables)


if __name__ == "__main__":
    main()
