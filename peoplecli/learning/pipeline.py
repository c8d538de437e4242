"""The model that ships, as one module: encoder, stages, network, link, forecast and exposure."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.forecasting.layer import ForecastLayer, has_other_columns, network_target
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.blend import blended
from peoplecli.learning.criteria import Level, Link, MeanAndSpread
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs, Raw, Terms
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.networks.base import Network
from peoplecli.learning.networks.marginal import MarginalNetwork
from peoplecli.learning.problem import Stage
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tensors import one_thread, rarely_where

# Limits, as multiples of the mean exposure, that keep every prediction and spread finite.
_MAX_EXPOSURE_RATIO = 2.0**40
_MIN_EXPOSURE_RATIO = 2.0**-10


class Exposure(nn.Module):
    """Multiplies a rate by the exposure. A missing or negative one, in a bare runtime, gives 0."""

    usual: Tensor  # The mean exposure of the training rows.

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._column = schema.place(str(schema.exposure))
        self.register_buffer("usual", torch.ones((), dtype=torch.float64))

    @classmethod
    def fit(cls, schema: Schema, exposures: Floats) -> Self:
        module = cls(schema)
        module.usual = torch.tensor(exposures.mean())
        return module

    def forward(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        """`[2, N]` rates and their spreads to `[2, N]` totals and their spreads."""
        given = numbers[self._column]
        zero = self.usual * 0
        exposures = torch.where(given > zero, given, zero)
        exposures = exposures.minimum(self.usual * _MAX_EXPOSURE_RATIO)
        # The noise in a total grows with the square root of its exposure.
        widening = (self.usual / exposures.maximum(self.usual * _MIN_EXPOSURE_RATIO)).sqrt()
        # Adding 0.0 turns the -0.0 of a negative rate and no exposure into 0.0.
        totals = exposures * 0 + exposures * outputs[0]
        return torch.stack([totals, exposures * widening * outputs[1]])


# A block of rows is sized so that its widest layer stays in a core's cache.
_CACHED_FLOATS = 1 << 18
_MAX_ROWS = 8_192
# In a smaller block the overhead of each call dominates, so only `_MAX_FLOATS` forces one.
_EFFICIENT_ROWS = 256
_MAX_FLOATS = 1 << 22
_MIN_ROWS = 4
_MAX_TEXT_ROWS = 128
_TERMS_OF_LONGEST_TEXT = 2_000


def needs_network(schema: Schema) -> bool:
    """Whether the model has a network. A forecast with no other column is its forecaster alone."""
    return schema.frequency is None or has_other_columns(schema)


def network_schema(schema: Schema) -> Schema:
    """The schema as the network sees it: without the columns of the forecast and the exposure."""
    taken = {*ForecastLayer.columns(schema), schema.exposure}
    features = [column for column in schema.features if column.name not in taken]
    return msgspec.structs.replace(schema, features=features, target=network_target(schema))


@dataclass(frozen=True, kw_only=True)
class NetworkParts:
    """The network and the modules around it, in the order in which a row meets them.

    `ridge_share` is the weight of the ridge stage's own raw outputs, beside the network's.
    """

    encoder: Encoder
    stages: Mapping[str, Stage]
    network: Network
    ridge_share: float
    marginal: MarginalNetwork | None = None
    level: Level | None = None
    link: Link


class Pipeline(nn.Module):
    """Raw rows to a model's outputs. Without `parts`, those come from the `forecast` alone."""

    network: Network | None
    share: Tensor

    def __init__(
        self,
        schema: Schema,
        parts: NetworkParts | None,
        forecast: ForecastLayer | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        super().__init__()
        inputs = network_schema(schema)
        if parts is None:
            self.encoder = Encoder(inputs, Architecture(network="ensemble"))  # Of no columns.
            self.network = None
        else:
            self.encoder = parts.encoder
            self.stages = nn.ModuleDict(parts.stages)
            self.network = parts.network
            self.register_buffer("share", torch.tensor(parts.ridge_share, dtype=torch.float32))
            self.marginal = parts.marginal
            self.level = parts.level
            self.link = parts.link
        self.forecast = forecast
        self.exposure = exposure
        self._network_numbers = [schema.place(column.name) for column in inputs.numbers]
        self._network_codes = [schema.place(column.name) for column in inputs.categories]
        self._bounds = schema.target.bounds
        dtype = np.float32 if schema.target.classes else np.float64
        self._no_outputs: Floats = np.zeros((0, schema.target.n_outputs), dtype)

    @property
    def rows_per_run(self) -> int:
        """How many rows to run at once."""
        if self.network is None:
            return _MAX_ROWS
        d_widest = self.network.d_widest
        fewest = np.clip(_MAX_FLOATS // d_widest, _MIN_ROWS, _EFFICIENT_ROWS)
        n_rows = np.clip(_CACHED_FLOATS // d_widest, fewest, _MAX_ROWS)
        if self.encoder.part(TextEncoder):  # One long text sets the width of its whole block.
            d_text = _TERMS_OF_LONGEST_TEXT * (self.link.n_linear + 1)
            n_rows = min(n_rows, np.clip(_MAX_FLOATS // d_text, _MIN_ROWS, _MAX_TEXT_ROWS))
        return int(n_rows)

    def forward(self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]) -> Tensor:
        """The arrays of `Rows`, with each text as its terms, to `[outputs, N]`."""
        if self.network is None:
            outputs = self._with_offsets(None, numbers, codes)
        else:
            outputs = self._network_outputs(numbers, codes, texts)
        if self._bounds == (None, None):
            return outputs
        return torch.cat([outputs[:1].clamp(*self._bounds), outputs[1:]])

    def outputs(self, rows: Rows) -> Floats:
        """`[N, outputs]`, for a module in eval mode."""
        if not len(rows):
            return self._no_outputs
        with one_thread(), torch.inference_mode():
            blocks = [self(*self.tensors(rows[block])) for block in self._blocks(rows)]
            return torch.cat(blocks, dim=1).numpy().T

    def raw_outputs(self, rows: Rows, pool: Executor) -> Tensor:
        """`[outputs, N]` before the level and the link, for rows of the `network_schema`."""

        def run_block(block: slice) -> Tensor:
            return self.run_network(*self.tensors(rows[block]))[1]

        return torch.cat(list(pool.map(run_block, self._blocks(rows))), dim=1)

    def _with_offsets(self, outputs: Tensor | None, numbers: Tensor, codes: Tensor) -> Tensor:
        """The link's `[outputs, N]` after any forecast and exposure."""
        if self.forecast:
            outputs = torch.stack(self.forecast.adjust(outputs, numbers, codes))
        assert outputs is not None
        return self.exposure.forward(outputs, numbers) if self.exposure else outputs

    def network_columns(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers and codes of the `network_schema`."""
        return _select(numbers, self._network_numbers), _select(codes, self._network_codes)

    def text_codes(self, texts: Sequence[Terms]) -> Tensor:
        """`[texts, N]` codes that treat each whole text as a category."""
        text_encoder = self.encoder.part(TextEncoder)
        if not text_encoder:
            return torch.zeros(0, 0, dtype=torch.int64)
        pairs = zip(text_encoder.lookups, texts, strict=True)
        return torch.stack([lookup(terms.cell) for lookup, terms in pairs])

    def run_network(
        self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]
    ) -> tuple[Inputs, Tensor]:
        """The network's inputs and the raw outputs, for columns of the `network_schema`."""
        inputs = self.encoder(Raw(numbers, codes, self.text_codes(texts)))
        staged = [stage(inputs, texts) for stage in self.stages.values()]
        inputs = inputs.with_features([block for blocks, _ in staged for block in blocks])
        assert self.network is not None
        raw: Tensor = self.network(inputs)
        for _, stage_outputs in staged:
            if stage_outputs is not None:
                raw = blended([raw, stage_outputs], [1 - self.share, self.share])
        return inputs, raw

    def _network_outputs(self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]) -> Tensor:
        columns = self.network_columns(numbers, codes)
        inputs, raw = self.run_network(*columns, texts)
        outputs = self._from_raw(raw, numbers, codes)
        if self.marginal is None:
            return outputs
        empty_cells = self.marginal.empty_cells(*columns, texts)
        marginal_raw = self.marginal(inputs, empty_cells, raw)
        averaged = self._from_marginal_raw(marginal_raw, numbers, codes)
        chosen: Tensor = rarely_where(self.marginal.has_unknown(empty_cells), averaged, outputs)
        return chosen

    def _from_raw(self, raw: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        return self._with_offsets(self._linked(raw, numbers), numbers, codes)

    def _from_marginal_raw(self, raw: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        """The spread from unknown cells scales as the prediction does, and adds to the noise."""
        if not isinstance(self.link, MeanAndSpread):
            return self._from_raw(raw, numbers, codes)
        mean, noise = self._linked(raw[:2], numbers).unbind(0)
        unknown = self.link.units[1] * self.link.spread(raw)[1].double()
        usual = self._with_offsets(torch.stack([mean, noise]), numbers, codes)
        raised = self._with_offsets(torch.stack([mean + unknown, noise]), numbers, codes)
        # In units of the target's scale, so that the squares of huge or tiny values stay finite.
        scale = self.link.units[1]
        variance = (usual[1] / scale).square() + ((raised[0] - usual[0]) / scale).square()
        return torch.stack([usual[0], scale * variance.sqrt()])

    def _linked(self, raw: Tensor, numbers: Tensor) -> Tensor:
        outputs: Tensor = self.link(self.level(raw, numbers) if self.level else raw)
        return outputs

    def _blocks(self, rows: Rows) -> list[slice]:
        step = 2 * self.rows_per_run
        return [slice(start, start + step) for start in range(0, len(rows), step)]

    def tensors(self, rows: Rows) -> tuple[Tensor, Tensor, list[Terms]]:
        terms = []
        text_encoder = self.encoder.part(TextEncoder)
        if text_encoder:
            terms = [text_encoder.terms(text_encoder.characters(cells)) for cells in rows.texts]
        return torch.tensor(rows.numbers), torch.tensor(rows.codes), terms


def _select(table: Tensor, columns: list[int]) -> Tensor:
    """These columns of a `[columns, N]` table. Taking all or none adds no Gather to an export."""
    if len(columns) == table.shape[0]:
        return table
    return table[columns] if columns else table[:0]
