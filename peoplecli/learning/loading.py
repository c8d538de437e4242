"""A pipeline to and from a model file of any format, and the engine that runs it in PyTorch."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from peoplecli.arrays import Array, Floats
from peoplecli.forecasting.layer import ForecastLayer
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Level, Link, MeanAndSpread, Softmax
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.networks import build_network, format1
from peoplecli.learning.networks.marginal import MarginalNetwork
from peoplecli.learning.pipeline import (
    Exposure,
    NetworkParts,
    Pipeline,
    needs_network,
    network_schema,
)
from peoplecli.learning.problem import Stage
from peoplecli.learning.teachers.crosses import TargetStatistics
from peoplecli.learning.teachers.ridge import RidgeModel
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tensors import float32_default

_Module = TypeVar("_Module", bound=nn.Module)
State = dict[str, Tensor]

_ARCHITECTURE_VERSION = 3
_STAGES: dict[str, type[Stage]] = {"ridge": RidgeModel, "crosses": TargetStatistics}

# A weight is stored under its attribute path in `Pipeline`, except in these modules.
_STORED_PREFIXES = {"forecast.": "offsets.series.", "exposure.": "offsets.exposure."}
_ATTRIBUTE_PREFIXES = {stored: attribute for attribute, stored in _STORED_PREFIXES.items()}

# The prefixes of formats 1 and 2, and what they became.
_NUMBER_BUFFERS = ("fill", "low", "high", "centre", "scale", "flagged", "binned", "plain", "bins")
_CROSS_BUFFERS = ("crosses", "statistics", "combinations")
_FORMAT_2_PREFIXES = {
    "temperature": "link.temperature",
    "encoder.wide_starts": "encoder.token_starts",
    "encoder.calendar.": "encoder.dates.",
    "encoder.text.identities.": "encoder.text.whole_cells.",
    "encoder.text.": "encoder.text.",
    **{f"encoder.{name}": f"encoder.numbers.{name}" for name in _NUMBER_BUFFERS},
    "encoder.": "encoder.categories.",
    "stack.share": "share",
    **{f"stack.{name}": f"stages.crosses.{name}" for name in _CROSS_BUFFERS},
    "stack.": "stages.ridge.",
}


class TorchEngine:
    """Runs a stored model in PyTorch."""

    def __init__(
        self, schema: Schema, architecture: dict[str, Any], weights: dict[str, Array]
    ) -> None:
        self.schema = schema
        self.pipeline = load_pipeline(schema, architecture, weights)
        self.rows_per_run = self.pipeline.rows_per_run

    def outputs(self, rows: Rows) -> Floats:
        return self.pipeline.outputs(rows)


def stored_architecture(architecture: Architecture) -> dict[str, Any]:
    """The architecture as a model file holds it."""
    stages = list(architecture.stages)
    return asdict(architecture) | {"stages": stages, "version": _ARCHITECTURE_VERSION}


def stored_weights(pipeline: Pipeline) -> dict[str, Array]:
    """The weights and buffers as a model file holds them."""
    return {
        _renamed(name, _STORED_PREFIXES): tensor.contiguous().numpy()
        for name, tensor in pipeline.state_dict().items()
    }


def load_pipeline(schema: Schema, stored: dict[str, Any], weights: Mapping[str, Array]) -> Pipeline:
    """The pipeline of a `stored` architecture and its weights, in eval mode."""
    state = {
        _renamed(name, _ATTRIBUTE_PREFIXES): torch.tensor(values)
        for name, values in weights.items()
    }
    version = stored.get("version", 1)
    if version < _ARCHITECTURE_VERSION:
        stored, state = _migrate_format_2(schema, stored, state)
    if version == 1:
        schema = format1.with_dates_as_numbers(schema)

    # An older file of a forecast with no other column holds a constant network, which is unused.
    parts = _network_parts(schema, stored, state) if needs_network(schema) else None
    forecast = None
    if schema.is_series:
        forecast = ForecastLayer(schema)
        state = forecast.state_dict(prefix="forecast.") | state  # Format 4 has fewer buffers.
        forecast = _filled(forecast, state, "forecast.")
    exposure = None
    if schema.exposure is not None:
        exposure = _filled(Exposure(schema), state, "exposure.")
    pipeline = Pipeline(schema, parts, forecast, exposure)
    if schema.target.classes:  # Before format 4, classes had no shift.
        state = {"link.bias": pipeline.get_buffer("link.bias")} | state
    pipeline.load_state_dict({name: state[name] for name in pipeline.state_dict()})
    return pipeline.eval().requires_grad_(False)


def _network_parts(schema: Schema, stored: dict[str, Any], state: State) -> NetworkParts:
    """Modules of the stored shapes, for `load_state_dict` to fill."""
    names = {field.name for field in fields(Architecture)} & stored.keys()
    architecture = Architecture(**{name: stored[name] for name in names})
    n_classes = len(schema.target.classes)
    with float32_default():
        # The shapes of buffers come from the file, and settle the widths of what follows them.
        encoder = _filled(Encoder(network_schema(schema), architecture), state, "encoder.")
        stages = {
            name: _filled(_STAGES[name](encoder, architecture), state, f"stages.{name}.")
            for name in architecture.stages
        }
        link: Link = MeanAndSpread(0.0, 1.0, architecture)
        if n_classes:
            link = Softmax(n_classes, exact=bool(architecture.monotone))

    kind = None
    if stored.get("version", 1) == 1 and architecture.network == "ensemble":
        kind = partial(format1.TabM, n_members=stored["n_members"], n_classes=n_classes)
    n_features = sum(stage.n_features for stage in stages.values())
    network = build_network(encoder, n_features, link.d_out, architecture, torch.Generator(), kind)
    level = None
    if architecture.keeps_level:
        level = _filled(Level(schema.place(str(schema.time))), state, "level.")
    marginal = None
    if architecture.d_marginal:
        inputs = network_schema(schema)
        generator = torch.Generator()
        marginal = MarginalNetwork(inputs, encoder, n_features, link, architecture, generator)
    return NetworkParts(
        encoder=encoder,
        stages=stages,
        network=network,
        ridge_share=0.0,
        marginal=marginal,
        level=level,
        link=link,
    )


def _filled(module: _Module, state: State, prefix: str) -> _Module:
    """The module with the stored buffers, which unlike in `load_state_dict` may have any shape."""
    for name in module.state_dict():
        owner, _, buffer = name.rpartition(".")
        setattr(module.get_submodule(owner), buffer, state[prefix + name])
    return module


def _renamed(name: str, prefixes: Mapping[str, str]) -> str:
    """The name with the first matching prefix replaced."""
    for old, new in prefixes.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _migrate_format_2(
    schema: Schema, stored: dict[str, Any], old: State
) -> tuple[dict[str, Any], State]:
    """The architecture and weights of format 1 or 2, under the current names."""
    defaults = {
        "share": torch.zeros((), dtype=torch.float32),
        "encoder.numbers.binned": torch.arange(len(old["encoder.fill"])),
        "encoder.numbers.plain": torch.arange(0),
    }
    state = defaults | {_renamed(name, _FORMAT_2_PREFIXES): old[name] for name in old}
    stages = []
    if "stack.bias" in old:
        stages.append("ridge")
    if len(old.get("stack.crosses", ())):
        stages.append("crosses")
    centre = 0.0
    if stored.get("positive") and not schema.target.classes:
        target = schema.target.as_regression()
        centre = target.mean / target.scale
    return stored | {"stages": stages, "centre": centre}, state
