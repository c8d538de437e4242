"""What the user asked to train, with a preset's defaults filled in. Needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from peoplecli.choices import LossName, NetworkName, RecipeName, check_choice
from peoplecli.errors import UsageError
from peoplecli.events import Progress
from peoplecli.messages import quoted
from peoplecli.presets import Preset, decoder_for, preset_for, sample_path
from peoplecli.schema.dataset import Dataset, Task, read_dataset
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table, path_of
from peoplecli.tables.stream import STDIN, check_readable

DEFAULT_HOLDOUT = 0.2


@dataclass(frozen=True, kw_only=True)
class Request:
    data: Source
    test: Source | None
    holdout: float
    task: Task
    preset: Preset | None
    options: ReadOptions

    @property
    def preset_name(self) -> str | None:
        return self.preset.name if self.preset else None

    def read(self, progress: Progress) -> Dataset:
        expected, decoder = (
            self.task.expected_names(),
            decoder_for(self.preset_name),
        )
        with open_table(self.data, self.options, expected, decoder=decoder) as table:
            return read_dataset(table, self.task, progress)


def make_request(
    name: str,
    data: Source | None,
    target: str | None,
    *,
    options: ReadOptions,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    positive: str | None = None,
    test: Source | None = None,
    holdout: float | None = None,
) -> Request:
    preset = preset_for(name, target)
    target = preset.target if preset else target
    if target is None or (data is None and not preset):
        raise UsageError(
            f"{quoted(name)} is not a built-in task (gender, politics), so it needs a table and "
            "the column to predict: --data FILE --target COLUMN."
        )
    if holdout is not None and not 0 <= holdout < 1:
        raise UsageError(f"--holdout is a share from 0 up to 1, such as 0.2, not {holdout}.")
    if holdout and test is not None:
        raise UsageError("--test and --holdout both give the test rows. Use one of them.")
    if data is None:
        data = sample_path("train")
        test = sample_path("test") if test is None and holdout is None else test
    paths = [path for source in (data, test) if source is not None and (path := path_of(source))]
    if paths.count(STDIN) > 1:
        raise UsageError("Only one of --data and --test can be stdin.")
    for path in paths:
        check_readable(path)
    task = Task(
        target=target,
        positive=positive,
        ignore=ignore,
        categorical=categorical,
        numeric=numeric,
        declared=preset.columns if preset else (),
    )
    share = 0.0 if test is not None else DEFAULT_HOLDOUT if holdout is None else holdout
    return Request(data=data, test=test, holdout=share, task=task, preset=preset, options=options)


@dataclass(frozen=True)
class Method:
    """`overrides` replaces the recipe's own epochs, lr or batch_size."""

    network: NetworkName
    loss: LossName
    recipe: RecipeName
    seed: int
    overrides: dict[str, float]

    @classmethod
    def chosen(
        cls,
        preset: Preset | None,
        network: NetworkName | None,
        loss: LossName | None,
        recipe: RecipeName = "fast",
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> "Method":
        check_choice("--network", network, NetworkName)
        check_choice("--loss", loss, LossName)
        check_choice("--recipe", recipe, RecipeName)
        given = {"epochs": epochs, "lr": lr, "batch_size": batch_size}
        overrides = {name: value for name, value in given.items() if value is not None}
        for name, value in overrides.items():
            if not 0 < value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        if not 0 <= seed < 2**63:
            raise UsageError(f"--seed must be a whole number from 0 up, not {seed}.")
        network = network or (preset.network if preset else "ensemble")
        if recipe == "classic" and network == "ensemble":
            raise UsageError(
                "--recipe classic is the articles' own, and they have no ensemble. "
                "Add --network transformer, mlp or linear."
            )
        loss = loss or (preset.loss if preset else "cross-entropy")
        return cls(network, loss, recipe, seed, overrides)
