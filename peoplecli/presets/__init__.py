"""The two built-in tasks: settings for the one pipeline. Only the API knows of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from peoplecli.config import Article, Config, Declared, LossName, NetworkName, SplitName
from peoplecli.model.origin import bundled_path
from peoplecli.schema.infer import unknown_levels
from peoplecli.tables.cells import blanked, normalize
from peoplecli.tables.encoded import LEVELS
from peoplecli.tables.table import Block, Table

# The politics article's names for the same three states.
_REGIONS = tuple(zip(("eastern", "western", "central"), LEVELS["state"], strict=True))
COLUMNS = (
    Declared("sex", LEVELS["sex"]),
    Declared("age"),
    Declared("state", LEVELS["state"], ("region",), _REGIONS),
    Declared("income"),
    Declared("politics", LEVELS["politics"]),
)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A built-in task."""

    target: str
    network: NetworkName
    loss: LossName
    article: Article

    def configure(self, config: Config, chosen: Collection[str]) -> Config:
        """The config with this task's article, and its network and loss unless `chosen`."""
        network = config.network if "network" in chosen else self.network
        loss = config.loss if "loss" in chosen else self.loss
        return replace(config, network=network, loss=loss, article=self.article)


PRESETS = {
    "gender": Preset(
        target="sex",
        network="transformer",
        loss="cross-entropy",
        article=Article(name="gender", columns=COLUMNS, d_hidden=10, lr=0.05, epochs=2_500),
    ),
    "politics": Preset(
        target="politics",
        network="mlp",
        loss="mse",
        article=Article(name="politics", columns=COLUMNS, d_hidden=10, lr=0.01, epochs=4_000),
    ),
}


def preset_for(name: str, target: str | None) -> Preset | None:
    """The built-in task of this name, unless another target shows that a user's table is meant."""
    preset = PRESETS.get(name)
    return preset if preset and (target is None or normalize(target) == preset.target) else None


def holds_people(table: Table, block: Block, *, check_levels: bool) -> bool:
    """Whether a table has the People columns and, if asked, only their categories."""
    for column in COLUMNS:
        position = table.header.find(column.name, column.aliases)
        if position is None:
            return False
        if check_levels and column.levels and position in block.cells:
            cells = blanked(block.cells[position], table.options.missing)
            if len(unknown_levels(column, cells)):
                return False
    return True


def sample_path(split: SplitName) -> str:
    return bundled_path(f"people_{split}.tsv")
