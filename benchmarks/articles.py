"""Both built-in tasks on the author's rows, beside the articles' own programs and recipes."""

import argparse
import re
import shutil
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from harness import ONE_THREAD, existing, median_seconds, people, print_table, run, scratch_folder

from peoplecli import ReadOptions
from peoplecli.api.training import read_training_rows
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.learning.cross_validation import cross_validate
from peoplecli.presets import PRESETS

TASKS = ("gender", "politics")
FILES = ("--data", "people_train.txt", "--test", "people_test.txt")


def accuracy(task: str, split: str = "test") -> float:
    return float(people("eval", task, "--split", split, "--json").json[0]["accuracy"])


def fast_recipe(programs: Path) -> None:
    lines = []
    for task in TASKS:
        theirs = run(sys.executable, programs / f"{task}_article.py", env=ONE_THREAD)
        his = [float(found) for found in re.findall(r"(?i)accuracy[^=\n]*= ([\d.]+)", theirs.out)]
        runs, scores = [], []
        for seed in range(5):
            runs.append(people("train", task, *FILES, "--seed", seed))
            scores.append(accuracy(task))
        ours = median_seconds(runs)
        lines.append(
            [
                task,
                f"{statistics.mean(scores):.1%} ({', '.join(f'{score:.1%}' for score in scores)})",
                f"{his[0]:.1%} / {his[1]:.1%}",
                f"{ours:.1f} s",
                f"{theirs.seconds:.0f} s",
                f"{theirs.seconds / ours:.1f}x",
            ]
        )
    headings = ["test accuracy, seeds 0 to 4", "his program, train / test", "people train"]
    print_table(["", *headings, "his program", "faster"], lines)


def five_fold(recipes: list[str]) -> None:
    lines = []
    for task in TASKS:
        preset = PRESETS[task]
        own = Config(
            target=preset.target, network=preset.network, loss=preset.loss, article=preset.article
        )
        dataset, _, _ = read_training_rows(
            ["all.txt"], ReadOptions(), own, preset, None, silent, strict=True
        )
        for recipe in recipes:
            configs = {recipe: replace(own, recipe=recipe)}
            (found,) = cross_validate(dataset, configs, 5, 1, silent).candidates
            lines.append([task, recipe, f"{found.accuracy:.1%}", f"{found.log_loss:.3f}"])
    print_table(["five-fold, 240 rows", "recipe", "accuracy", "log loss"], lines)


def classic_recipe() -> None:
    lines = []
    for task in TASKS:
        seconds = people("train", task, *FILES, "--recipe", "classic").seconds
        lines.append(
            [task, f"{accuracy(task, 'train'):.1%} / {accuracy(task):.1%}", f"{seconds:.0f} s"]
        )
    print_table(["classic, seed 0", "train / test accuracy", "time"], lines)


def questions() -> None:
    for task in TASKS:
        compared = people("compare", task, "--data", "all.txt")
        print(f"people compare {task}, on all rows, in {compared.seconds:.0f} s:\n\n{compared.out}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=existing, help="the folder of the author's people_*.txt")
    parser.add_argument("programs", type=existing, help="the folder of the two *_article.py")
    parser.add_argument("--only", choices=["fast", "classic"], help="by default, both recipes")
    arguments = parser.parse_args()
    with scratch_folder():
        for path in arguments.rows.glob("people_*.txt"):
            shutil.copyfile(path, path.name)
        Path("all.txt").write_bytes(b"".join(Path(name).read_bytes() for name in FILES[1::2]))
        if arguments.only != "classic":
            fast_recipe(arguments.programs)
            five_fold(["fast"])
            questions()
        if arguments.only != "fast":
            classic_recipe()
            five_fold(["fast", "classic"])


if __name__ == "__main__":
    main()
