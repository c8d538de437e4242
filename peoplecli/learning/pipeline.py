"""The model that ships, as one module: encoder, stages, network, link and offsets."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.blend import blended
from peoplecli.learning.criteria import Level, Link
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Raw, Terms
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.networks.base import Network
from peoplecli.learning.offsets import Offset, learnt_schema
from peoplecli.learning.problem import Stage
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from peoplecli.tensors import one_thread

# A block's widest layer holds about this many floats, to stay in a core's cache. A wide network
# still gets 256 rows, below which the cost of each call tells, unless memory forbids.
_CACHED_FLOATS = 1 << 17
_MOST_FLOATS = 1 << 22
_TERMS_OF_LONGEST_TEXT = 2_000


class Pipeline(nn.Module):
    """Raw rows to a model's outputs. A stage with outputs of its own has this `share` of them."""

    share: Tensor

    def __init__(
        self,
        schema: Schema,
        *,
        encoder: Encoder,
        stages: Mapping[str, Stage],
        network: Network,
        share: float,
        level: Level | None,
        link: Link,
        offsets: Mapping[str, Offset],
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.stages = nn.ModuleDict(stages)
        self.network = network
        self.level = level
        self.link = link
        self.offsets = nn.ModuleDict(offsets)
        self.register_buffer("share", torch.tensor(share, dtype=torch.float32))
        learnt = learnt_schema(schema)
        target = schema.target
        self._numbers = [schema.place(column.name) for column in learnt.numbers]
        self._codes = [schema.place(column.name) for column in learnt.categories]
        self._bounds = (target.low, target.high) if isinstance(target, Regression) else (None, None)

    @property
    def rows_per_run(self) -> int:
        d_widest = self.network.d_widest
        rows = np.clip(_CACHED_FLOATS // d_widest, np.clip(_MOST_FLOATS // d_widest, 4, 256), 8_192)
        if self.encoder.part(TextEncoder):  # One long text sets the width of its whole block.
            of_text = _TERMS_OF_LONGEST_TEXT * (self.link.n_linear + 1)
            rows = min(rows, np.clip(_MOST_FLOATS // of_text, 4, 128))
        return int(rows)

    def forward(self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]) -> Tensor:
        """The arrays of `Rows`, with each text as its terms, to `[outputs, N]`."""
        raw = self._raw_outputs(_rows(numbers, self._numbers), _rows(codes, self._codes), texts)
        outputs: Tensor = self.link(self.level(raw, numbers) if self.level else raw)
        for offset in self.offsets.values():
            assert isinstance(offset, Offset)
            outputs = torch.stack(offset.adjust(outputs, numbers, codes))
        if self._bounds == (None, None):
            return outputs
        return torch.cat([outputs[:1].clamp(*self._bounds), outputs[1:]])

    def _raw_outputs(self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]) -> Tensor:
        cells = torch.zeros(0, 0, dtype=torch.int64)
        if text := self.encoder.part(TextEncoder):
            cells = torch.stack([find(t.cell) for find, t in zip(text.lookups, texts, strict=True)])
        inputs = self.encoder(Raw(numbers, codes, cells))
        staged = [stage(inputs, texts) for stage in self.stages.values()]
        features = [block for blocks, _ in staged for block in blocks]
        raw: Tensor = self.network(inputs.with_features(features))
        for other in (outputs for _, outputs in staged if outputs is not None):
            raw = blended([raw, other], [1 - self.share, self.share])
        return raw

    def outputs(self, rows: Rows) -> Floats:
        """`[N, outputs]`, for a module in eval mode."""
        with one_thread(), torch.inference_mode():
            parts = [self(*self._tensors(rows[block])) for block in self._blocks(rows)]
            parts = parts or [self.link(torch.zeros(self.link.d_out, 0, dtype=torch.float32))]
            return torch.cat(parts, dim=1).numpy().T

    def raw_outputs(self, rows: Rows, pool: Executor) -> Tensor:
        """`[outputs, N]` before the link, for rows without the columns that offsets take."""

        def of_block(block: slice) -> Tensor:
            return self._raw_outputs(*self._tensors(rows[block]))

        return torch.cat(list(pool.map(of_block, self._blocks(rows))), dim=1)

    def _blocks(self, rows: Rows) -> list[slice]:
        step = 2 * self.rows_per_run
        return [slice(start, start + step) for start in range(0, len(rows), step)]

    def _tensors(self, rows: Rows) -> tuple[Tensor, Tensor, list[Terms]]:
        text = self.encoder.part(TextEncoder)
        terms = [text.terms(text.characters(column)) for column in rows.texts] if text else []
        return torch.tensor(rows.numbers), torch.tensor(rows.codes), terms


def _rows(table: Tensor, kept: list[int]) -> Tensor:
    return table if len(kept) == table.shape[0] else table[kept] if kept else table[:0]
