"""`people score` against pandas around the stock export, and against polars with no model."""

import argparse
import gzip
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from harness import Run, median_seconds, people, print_table, scratch_folder, script
from rows import distinct_people, write_encoded

TASKS = ("gender", "politics")


def speed(n_rows: int, repeats: int) -> None:
    rows = distinct_people(n_rows)
    write_encoded(rows, "encoded.txt")
    rows.write_csv("table.tsv", separator="\t")
    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for task in TASKS:
        script("scoring_peers.py", "export", task)
    # Interleaved, so that a busy minute slows every contender alike.
    for _ in range(repeats):
        for task in TASKS:
            for layout in ("encoded.txt", "table.tsv"):
                runs[task, layout].append(people("score", task, layout, "-o", "ours.tsv"))
            for peer in ("pandas", "polars"):
                runs[task, peer].append(
                    script("scoring_peers.py", peer, task, "encoded.txt", "peer.tsv")
                )
    lines = []
    for task in TASKS:
        ours, table, pandas, polars = (
            median_seconds(runs[task, key])
            for key in ("encoded.txt", "table.tsv", "pandas", "polars")
        )
        times = [f"{seconds:.2f} s" for seconds in (ours, pandas, polars, table)]
        lines.append(
            [task, *times, f"{pandas / ours:.1f}x", f"{ours / polars:.2f}", f"{table / ours:.2f}"]
        )
    headings = ["people", "pandas", "polars alone", "people, table layout"]
    ratios = ["faster than pandas", "over polars", "table over encoded"]
    print_table([f"{rows.height:,} rows", *headings, *ratios], lines)
    print(f"pandas' peak memory: {runs['politics', 'pandas'][0].megabytes:,.0f} MB\n")


def memory(sizes: tuple[int, int]) -> None:
    peaks: dict[str, list[float]] = defaultdict(list)
    for n_rows in sizes:
        write_encoded(distinct_people(n_rows), "rows.txt")
        with Path("rows.txt").open("rb") as plain, gzip.open("rows.txt.gz", "wb", 1) as zipped:
            shutil.copyfileobj(plain, zipped)
        for name, task, source, output in (
            ("politics, file", "politics", "rows.txt", "out.tsv"),
            ("gender, file", "gender", "rows.txt", "out.tsv"),
            ("politics, .gz", "politics", "rows.txt.gz", "out.tsv"),
            ("politics, to Parquet", "politics", "rows.txt", "out.parquet"),
        ):
            peaks[name].append(people("score", task, source, "-o", output).megabytes)
        with subprocess.Popen(["cat", "rows.txt"], stdout=subprocess.PIPE) as pipe:
            piped = people("score", "politics", "-", "-o", "out.tsv", stdin=pipe.stdout)
        peaks["politics, stdin"].append(piped.megabytes)
    print_table(
        ["peak memory", *(f"{size:,} rows" for size in sizes), "ratio"],
        ([name, f"{a:.0f} MB", f"{b:.0f} MB", f"{b / a:.2f}"] for name, (a, b) in peaks.items()),
    )


def start_up() -> None:
    people("sample", "--rows", 1, "-o", "one.txt")
    commands = {"people --help": ["--help"], "score one row": ["score", "gender", "one.txt"]}
    times = {
        name: median_seconds(people(*words) for _ in range(9)) for name, words in commands.items()
    }
    print_table(
        ["start-up", "time"], ([name, f"{seconds:.2f} s"] for name, seconds in times.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    with scratch_folder():
        people("train")
        exports = people("export", "onnx", "--json").json
        print_table(
            ["parity", "largest difference"],
            ([e["name"], f"{e['max_abs_diff']:.1e}"] for e in exports),
        )
        start_up()
        if arguments.only != "memory":
            speed(arguments.rows, arguments.repeats)
        if arguments.only != "speed":
            memory((arguments.rows * 2 // 5, arguments.rows * 4))


if __name__ == "__main__":
    main()
