"""Encoder, stack, network and link as one module, from raw rows to a model's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Array, Floats
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.base import Network, Widths
from peoplecli.networks.context import one_thread, own_defaults
from peoplecli.networks.encoder import Encoder
from peoplecli.networks.ensemble import Ensemble, TabM
from peoplecli.networks.link import Link, MeanAndSpread, Softmax
from peoplecli.networks.mlp import MLP
from peoplecli.networks.stack import Stack
from peoplecli.networks.transformer import Transformer
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import Regression

# A block's widest layer holds about this many floats, to stay in a core's cache. A wide network
# still gets 256 rows, below which the cost of each call tells, unless memory forbids.
_CACHED_FLOATS = 1 << 17
_MOST_FLOATS = 1 << 22
_TERMS_OF_LONGEST_TEXT = 2_000


class Pipeline(nn.Module):
    """Fitting or loading the encoder and the stack settles the widths of the `network`."""

    network: Network

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        target, self._n_classes = schema.target, len(schema.target.classes)
        self.encoder = Encoder(schema, architecture)
        self.stack = None
        if architecture.stacked:
            self.stack = Stack(
                n_levelled=len(self.encoder.level_counts),
                n_texts=len(schema.texts),
                n_gram_characters=architecture.n_gram_characters,
            )
        self.link: Link = (
            MeanAndSpread(target.mean, target.scale, positive=architecture.positive)
            if isinstance(target, Regression)
            else Softmax(self._n_classes)
        )

    @classmethod
    def load(
        cls, schema: Schema, architecture: Architecture, weights: Mapping[str, Array]
    ) -> "Pipeline":
        state = {name: torch.tensor(values) for name, values in weights.items()}
        if architecture.version == 1:
            state["link.temperature"] = state.pop("temperature")
        with own_defaults():
            pipeline = cls(schema, architecture)
            for name in pipeline.state_dict().keys() & state.keys():
                module, _, buffer = name.rpartition(".")
                setattr(pipeline.get_submodule(module), buffer, state[name])
            pipeline.network = pipeline.new_network(architecture)
        pipeline.load_state_dict(state)
        return pipeline.eval().requires_grad_(False)

    def new_network(self, architecture: Architecture) -> Network:
        encoder, stack, d_hidden = self.encoder, self.stack, architecture.d_hidden
        widths = Widths(
            n_numbers=len(encoder.binned),
            n_indicators=encoder.n_indicators + (stack.n_added if stack else 0),
            n_wide=len(encoder.token_counts),
            n_tokens=sum(encoder.token_counts),
            d_out=self.link.d_out,
        )
        match architecture.network:
            case "linear":
                return MLP(widths, d_hidden=())
            case "mlp":
                return MLP(widths, d_hidden=[d_hidden] * architecture.n_layers)
            case "transformer":
                dropout, init = architecture.dropout, architecture.embedding_scale
                return Transformer(widths, d_hidden=d_hidden, dropout=dropout, init=init)
            case "ensemble" if architecture.version == 1:
                return TabM(widths, architecture, n_classes=self._n_classes)
            case "ensemble":
                return Ensemble(widths, architecture)

    @property
    def rows_per_run(self) -> int:
        d_widest = self.network.d_widest
        rows = np.clip(_CACHED_FLOATS // d_widest, np.clip(_MOST_FLOATS // d_widest, 4, 256), 8_192)
        if self.encoder.text:  # One long text sets the width of its whole block.
            of_text = _TERMS_OF_LONGEST_TEXT * (self.link.n_linear + 1)
            rows = min(rows, np.clip(_MOST_FLOATS // of_text, 4, 128))
        return int(rows)

    def forward(self, numbers: Tensor, codes: Tensor, texts: Sequence[Tensor]) -> Tensor:
        """The arrays of `Rows`, with each text as its characters, to `[outputs, N]`."""
        text = self.encoder.text
        identities = torch.zeros(0, 0, dtype=torch.int64)
        if text:
            identities = torch.stack([text.identify(*each) for each in enumerate(texts)])
        inputs = self.encoder(numbers, codes, identities)
        if self.stack:
            inputs, linear = self.stack(inputs, text, texts)
        raw = self.network(inputs)
        outputs: Tensor = self.link(self.stack.blend(raw, linear) if self.stack else raw)
        return outputs

    def outputs(self, rows: Rows) -> Floats:
        """`[N, outputs]`, in blocks, for a module in eval mode."""
        text, step = self.encoder.text, 2 * self.rows_per_run
        regression = isinstance(self.link, MeanAndSpread)
        result = np.empty(
            (self._n_classes or 2, len(rows)), np.float64 if regression else np.float32
        )
        with one_thread(), torch.inference_mode():
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                texts = [text.characters(column) for column in block.texts] if text else []
                numbers, codes = torch.tensor(block.numbers), torch.tensor(block.codes)
                result[:, start : start + step] = self(numbers, codes, texts).numpy()
        return result.T
