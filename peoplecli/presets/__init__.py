"""The two built-in tasks: settings for the one pipeline, and the People data they start from."""

from dataclasses import dataclass
from importlib.resources import files

from peoplecli.choices import LossName, NetworkName, Split
from peoplecli.presets.layouts import decode_layout
from peoplecli.presets.people import COLUMNS
from peoplecli.schema.kinds import Declared
from peoplecli.tables.names import normalize
from peoplecli.tables.reader import Decoder


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`rival` is the network and loss that the task's article leaves untested against its own."""

    name: str
    target: str
    network: NetworkName
    loss: LossName
    rival: tuple[NetworkName, LossName]
    classic_lr: float
    classic_epochs: int
    d_hidden: int = 10
    columns: tuple[Declared, ...] = COLUMNS


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            name="gender",
            target="sex",
            network="transformer",
            loss="cross-entropy",
            rival=("mlp", "cross-entropy"),
            classic_lr=0.05,
            classic_epochs=2_500,
        ),
        Preset(
            name="politics",
            target="politics",
            network="mlp",
            loss="mse",
            rival=("mlp", "cross-entropy"),
            classic_lr=0.01,
            classic_epochs=4_000,
        ),
    )
}


def preset_for(name: str, target: str | None) -> Preset | None:
    """The built-in task of this name, unless another target shows that a user's table is meant."""
    preset = PRESETS.get(name)
    return preset if preset and (target is None or normalize(target) == preset.target) else None


def decoder_for(preset: str | None) -> Decoder | None:
    return decode_layout if preset else None


def sample_path(split: Split) -> str:
    return str(files("peoplecli.data") / f"people_{split}.tsv")
