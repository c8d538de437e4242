"""Our standing among TabArena's published results, through the installed command.

DATA holds `arena/`: a folder for each table with its first split, `tables.tsv`, which names each
one's target, task and categorical columns, and `published.tsv`, with each method's test errors.
Results are appended to --results as they come, and tables that are there already are not rerun.
`arena_local/` has two more tables, of rows that nearly repeat and of a sharply local target.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import polars as pl
from harness import Run, existing, from_checkout, people, print_table, scratch_folder
from scipy import optimize, special

OURS, ANCHOR = "people", "RF (default)"
SHOWN = {
    "TA-TABPFN-3 (default)": "TabPFN-3, on a GPU",
    "AutoGluon 1.4 (best, 4h)": "AutoGluon, best",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned and ensembled",
    "GBM (tuned + ensemble)": "LightGBM, tuned and ensembled",
    "CAT (tuned + ensemble)": "CatBoost, tuned and ensembled",
    "CAT (default)": "CatBoost, default",
    "REALMLP_GPU (default)": "RealMLP, default",
    "GBM (default)": "LightGBM, default",
    ANCHOR: "Random forest, default",
    OURS: OURS,
}
_PLACES = {
    "GBM (tuned + ensemble)": {"xytext": (-8, 6), "ha": "center"},
    "AutoGluon 1.4 (best, 4h)": {"xytext": (-7, -3), "ha": "right"},
    OURS: {"xytext": (-8, -3), "ha": "right"},
}


def read(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", infer_schema_length=None)


def measure(folder: Path, table: dict, flags: list[object], env: dict) -> tuple[float, Run]:
    """TabArena's error on the test file, and the whole training process."""
    task = "regression" if table["task"] == "regression" else "classification"
    for column in filter(None, (table["categorical"] or "").split("|")):
        flags = [*flags, "--categorical", column]
    train, test = (folder / table["name"] / f"{part}.tsv.gz" for part in ("train", "test"))
    given = ["--data", train, "--target", table["target"], "--task", task]
    trained = people("train", "m", *given, *flags, env=env)
    found = people("eval", "m", "--data", test, "--json", env=env).json[0]
    if table["task"] == "binary":
        return 1 - found["roc_auc"], trained
    return found["rmse" if task == "regression" else "log_loss"], trained


def elo(errors: np.ndarray) -> np.ndarray:
    """The Bradley-Terry ratings, by maximum likelihood, for `[tables, methods]` errors."""
    wins = ((1 + np.sign(errors[:, None, :] - errors[:, :, None])) / 2).sum(axis=0) + 0.01

    def loss(strengths: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = strengths[:, None] - strengths
        surprises = wins * special.expit(-gaps)
        return -(wins * special.log_expit(gaps)).sum(), surprises.sum(0) - surprises.sum(1)

    return optimize.minimize(loss, np.zeros(len(wins)), jac=True).x * 400 / np.log(10)


def standings(published: pl.DataFrame, ours: pl.DataFrame) -> pl.DataFrame:
    """Each method that ran on all of our tables, with the default random forest at 1,000."""
    columns = ["table", "method", "error", "seconds"]
    rows = pl.concat([published[columns], ours.with_columns(method=pl.lit(OURS))[columns]])
    rows = rows.filter(pl.col("table").is_in(ours["table"].to_list())).drop_nulls("error")
    methods = (
        rows.sort("table")
        .group_by("method")
        .agg("error", pl.col("seconds").median())
        .filter(pl.col("error").list.len() == len(ours))
    )
    ratings = elo(np.array(methods["error"].to_list()).T)
    ratings += 1_000 - ratings[methods["method"].index_of(ANCHOR)]
    return methods.with_columns(elo=ratings).sort("elo", descending=True)


def plot(methods: pl.DataFrame, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(methods["seconds"], methods["elo"], s=14, color="#c3c9d1")
    for name, _, seconds, rating in methods.filter(pl.col("method").is_in([*SHOWN])).rows():
        colour, size = ("#c2410c", 70) if name == OURS else ("#1f4e79", 22)
        axes.scatter(seconds, rating, s=size, color=colour, zorder=3)
        place = _PLACES.get(name, {"xytext": (7, -3)})
        axes.annotate(
            SHOWN[name],
            (seconds, rating),
            textcoords="offset points",
            color=colour,
            fontsize=9,
            **place,
        )
    axes.set(xscale="log", xlim=(0.3, 1e6), ylim=(950, None), ylabel="Elo")
    axes.set_xlabel("Median seconds to train: ours on one core, the others on TabArena's machines")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=existing, metavar="DATA")
    parser.add_argument("--results", type=Path, default=Path("arena.tsv"), metavar="FILE")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--tables", choices=("arena", "arena_local"), default="arena")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--source", type=existing, metavar="DIR", help="another checkout to run")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    folder, results = arguments.data / arguments.tables, arguments.results.resolve()
    flags = ["--threads", arguments.threads] if arguments.threads else []
    if not results.exists():
        results.write_text("table\terror\tseconds\tcpu_seconds\n")
    with scratch_folder():
        for table in read(folder / "tables.tsv").iter_rows(named=True):
            name = table["name"]
            if name in (arguments.only or [name]) and name not in read(results)["table"].to_list():
                error, run = measure(folder, table, flags, from_checkout(arguments.source))
                with results.open("a") as file:
                    seconds = (f"{each:.1f}" for each in (run.seconds, run.cpu_seconds))
                    print(name, f"{error:.6f}", *seconds, sep="\t", file=file)
    ours = read(results)
    published = read(arguments.data / "arena/published.tsv").rename({"train_seconds": "seconds"})
    methods = standings(published, ours)
    lines = [
        [place, SHOWN[name], f"{rating:,.0f}", f"{seconds:,.0f}"]
        for place, (name, _, seconds, rating) in enumerate(methods.rows(), 1)
        if name in SHOWN
    ]
    print_table([f"place of {len(methods)}", "method", "Elo", "median seconds"], lines)
    seconds = ours["seconds"].to_list()
    print(f"{len(ours)} tables, in a median of {statistics.median(seconds):.1f} s", end=" ")
    print(
        f"and at most {max(seconds):.1f} s, with {ours['cpu_seconds'].sum():.0f} s of CPU in all."
    )
    if arguments.plot:
        plot(methods, arguments.plot)


if __name__ == "__main__":
    main()
