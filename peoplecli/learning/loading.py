"""A pipeline from a model file of any format, and the engine that runs it in PyTorch."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from peoplecli.arrays import Array, Floats
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Level, Link, MeanAndSpread, Softmax
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.networks import build_network, format1
from peoplecli.learning.offsets import learnt_schema, offsets_for
from peoplecli.learning.pipeline import Pipeline
from peoplecli.learning.problem import Stage
from peoplecli.learning.teachers.crosses import TargetStatistics
from peoplecli.learning.teachers.ridge import RidgeModel
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from peoplecli.tensors import float32_default

_Module = TypeVar("_Module", bound=nn.Module)
State = dict[str, Tensor]

_VERSION = 3
STAGES: dict[str, type[Stage]] = {"ridge": RidgeModel, "crosses": TargetStatistics}

# Where the weights of formats 1 and 2 are now. The first prefix that fits a name replaces it.
_NUMBERS = ("fill", "low", "high", "centre", "scale", "flagged", "binned", "plain", "bins")
_CROSSES = ("crosses", "statistics", "combinations")
_MOVED = {
    "temperature": "link.temperature",
    "encoder.wide_starts": "encoder.token_starts",
    "encoder.calendar.": "encoder.dates.",
    "encoder.text.identities.": "encoder.text.whole_cells.",
    "encoder.text.": "encoder.text.",
    **{f"encoder.{name}": f"encoder.numbers.{name}" for name in _NUMBERS},
    "encoder.": "encoder.categories.",
    "stack.share": "share",
    **{f"stack.{name}": f"stages.crosses.{name}" for name in _CROSSES},
    "stack.": "stages.ridge.",
}


def describe(architecture: Architecture) -> dict[str, Any]:
    """The architecture as a model file holds it."""
    return asdict(architecture) | {"stages": list(architecture.stages), "version": _VERSION}


def load_pipeline(schema: Schema, stored: dict[str, Any], weights: Mapping[str, Array]) -> Pipeline:
    state = {name: torch.tensor(values) for name, values in weights.items()}
    kind = None
    version = stored.get("version", 1)
    if version < _VERSION:
        stored, state = _migrated(schema, stored, state)
    if version == 1:
        schema = format1.with_dates_as_numbers(schema)
        n_classes = len(schema.target.classes)
        if stored["network"] == "ensemble":
            kind = partial(format1.TabM, n_members=stored["n_members"], n_classes=n_classes)
    architecture = Architecture(
        **{each.name: stored[each.name] for each in fields(Architecture) if each.name in stored}
    )
    with float32_default():
        # The shapes of buffers come from the file, and settle the widths of what follows them.
        encoder = _filled(Encoder(learnt_schema(schema), architecture), state, "encoder.")
        stages = {
            name: _filled(STAGES[name](encoder, architecture), state, f"stages.{name}.")
            for name in architecture.stages
        }
        link: Link = MeanAndSpread(0.0, 1.0, architecture)
        if classes := schema.target.classes:
            link = Softmax(len(classes), exact=bool(architecture.monotone))
            state.setdefault("link.bias", link.bias)  # Before format 4, classes had no shift.
    n_features = sum(stage.n_features for stage in stages.values())
    network = build_network(encoder, n_features, link.d_out, architecture, torch.Generator(), kind)
    level = Level(schema.place(str(schema.time))) if architecture.keeps_level else None
    offsets = offsets_for(schema)
    pipeline = Pipeline(
        schema,
        encoder=encoder,
        stages=stages,
        network=network,
        share=0.0,
        level=level and _filled(level, state, "level."),
        link=link,
        offsets={name: _filled(offsets[name], state, f"offsets.{name}.") for name in offsets},
    )
    pipeline.load_state_dict({name: state[name] for name in pipeline.state_dict()})
    return pipeline.eval().requires_grad_(False)


def _filled(module: _Module, state: State, prefix: str) -> _Module:
    for name in module.state_dict():
        owner, _, buffer = name.rpartition(".")
        setattr(module.get_submodule(owner), buffer, state[prefix + name])
    return module


def _migrated(schema: Schema, stored: dict[str, Any], old: State) -> tuple[dict[str, Any], State]:
    """The architecture and weights of format 1 or 2, under today's names."""
    state = {
        "share": torch.zeros((), dtype=torch.float32),
        "encoder.numbers.binned": torch.arange(len(old["encoder.fill"])),
        "encoder.numbers.plain": torch.arange(0),
    }
    for name, tensor in old.items():
        prefix = next((each for each in _MOVED if name.startswith(each)), "")
        state[_MOVED.get(prefix, "") + name.removeprefix(prefix)] = tensor
    stages = ["ridge"] * ("stack.bias" in old) + ["crosses"] * bool(
        len(old.get("stack.crosses", ()))
    )
    target = schema.target
    centre = 0.0
    if isinstance(target, Regression) and stored.get("positive"):
        centre = target.mean / target.scale
    return stored | {"stages": stages, "centre": centre}, state


class TorchEngine:
    def __init__(
        self, schema: Schema, architecture: dict[str, Any], weights: dict[str, Array]
    ) -> None:
        self.schema = schema
        self.pipeline = load_pipeline(schema, architecture, weights)
        self.rows_per_run = self.pipeline.rows_per_run

    def outputs(self, rows: Rows) -> Floats:
        return self.pipeline.outputs(rows)
