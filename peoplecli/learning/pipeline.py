"""The model that ships, as one module: encoder, stages, network, blend and link."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.blend import blended
from peoplecli.learning.context import one_thread
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Raw
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.learners.base import Stage
from peoplecli.learning.learners.neural.network import Network
from peoplecli.learning.links import Link
from peoplecli.schema.rows import Rows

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
        encoder: Encoder,
        stages: Mapping[str, Stage],
        network: Network,
        share: Tensor,
        link: Link,
    ) -> None:
        super().__init__()
        self.encoder, self.stages = encoder, nn.ModuleDict(stages)
        self.network, self.link = network, link
        self.register_buffer("share", share)

    @property
    def rows_per_run(self) -> int:
        d_widest = self.network.d_widest
        rows = np.clip(_CACHED_FLOATS // d_widest, np.clip(_MOST_FLOATS // d_widest, 4, 256), 8_192)
        if self.encoder.part(TextEncoder):  # One long text sets the width of its whole block.
            of_text = _TERMS_OF_LONGEST_TEXT * (self.link.n_linear + 1)
            rows = min(rows, np.clip(_MOST_FLOATS // of_text, 4, 128))
        return int(rows)

    def forward(self, numbers: Tensor, codes: Tensor, texts: Sequence[Tensor]) -> Tensor:
        """The arrays of `Rows`, with each text as its characters, to `[outputs, N]`."""
        cells = torch.zeros(0, 0, dtype=torch.int64)
        if text := self.encoder.part(TextEncoder):
            cells = torch.stack([text.cell_codes(*each) for each in enumerate(texts)])
        inputs = self.encoder(Raw(numbers, codes, cells))
        staged = [stage(self.encoder, inputs, texts) for stage in self.stages.values()]
        raw = self.network(inputs.with_features([each for own, _ in staged for each in own]))
        for other in (outputs for _, outputs in staged if outputs is not None):
            raw = blended(raw, other, self.share)
        outputs: Tensor = self.link(raw)
        return outputs

    def outputs(self, rows: Rows) -> Floats:
        """`[N, outputs]`, in blocks, for a module in eval mode."""
        text, step, parts = self.encoder.part(TextEncoder), 2 * self.rows_per_run, []
        with one_thread(), torch.inference_mode():
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                texts = [text.characters(column) for column in block.texts] if text else []
                parts.append(self(torch.tensor(block.numbers), torch.tensor(block.codes), texts))
            parts = parts or [self.link(torch.zeros(self.link.d_out, 0, dtype=torch.float32))]
            return torch.cat(parts, dim=1).numpy().T
