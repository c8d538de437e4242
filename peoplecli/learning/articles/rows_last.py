"""The trained Transformer, rearranged for onnxruntime.

Its matrices are two to four wide, too small for any matrix kernel. With rows on the last axis,
and attention and layer norm spelt out, every operator runs along the batch instead. Parity holds
this form to the plain network on every export.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.learners.neural.network import Features


class _Affine(nn.Module):
    """`weight @ x + bias` on `[d_in, N]`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().float().contiguous())
        self.register_buffer("bias", bias.detach().float()[:, None].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight, x)


class _Layer(nn.Module):
    """One encoder layer on `[d_model, tokens * N]`.

    It takes and gives values before a layer norm's gain and shift. Those, and the subtraction of
    the mean, are linear, so they are folded into the matrices on either side.
    """

    first_skip: Tensor
    second_skip: Tensor
    mean: Tensor

    def __init__(self, layer: Any, gain: Tensor, shift: Tensor, n_tokens: int) -> None:
        super().__init__()
        attention, d_model = layer.self_attn, len(gain)
        self.n_tokens, self.n_heads, self.eps = n_tokens, attention.num_heads, layer.norm1.eps
        centring = torch.eye(d_model) - 1 / d_model
        weights = (attention.in_proj_weight * gain).chunk(3)
        biases = (attention.in_proj_weight @ shift + attention.in_proj_bias).chunk(3)
        scale = attention.head_dim**-0.5
        self.query = _Affine(weights[0] * scale, biases[0] * scale)
        self.key, self.value = _Affine(weights[1], biases[1]), _Affine(weights[2], biases[2])
        out, up, down = attention.out_proj, layer.linear1, layer.linear2
        self.mix = _Affine(centring @ out.weight, centring @ (out.bias + shift))
        self.up = _Affine(up.weight * layer.norm1.weight, up.weight @ layer.norm1.bias + up.bias)
        self.down = _Affine(centring @ down.weight, centring @ (down.bias + layer.norm1.bias))
        self.register_buffer("first_skip", (centring * gain).detach())
        self.register_buffer("second_skip", (centring * layer.norm1.weight).detach())
        self.register_buffer("mean", torch.full((1, d_model), 1 / d_model))

    def forward(self, x: Tensor) -> Tensor:
        x = self._normalised(self.first_skip @ x + self.mix(self._attend(x)))
        return self._normalised(self.second_skip @ x + self.down(self.up(x).relu()))

    def _normalised(self, centred: Tensor) -> Tensor:
        return centred / torch.sqrt(self.mean @ (centred * centred) + self.eps)

    def _attend(self, x: Tensor) -> Tensor:
        heads, tokens, d_model = self.n_heads, self.n_tokens, x.shape[0]
        d_head = d_model // heads
        # Axes: head, width within the head, key's token, query's token, row.
        query = self.query(x).reshape(heads, d_head, 1, tokens, -1)
        key = self.key(x).reshape(heads, d_head, tokens, 1, -1)
        value = self.value(x).reshape(heads, d_head, tokens, 1, -1)
        scores = (query * key).sum(1, keepdim=True)
        weights = torch.exp(scores - scores.amax(2, keepdim=True))
        return (torch.sum(weights * value, 2) / weights.sum(2)).reshape(d_model, -1)


class RowsLastTransformer(nn.Module):
    embed_weight: Tensor
    embed_bias: Tensor

    def __init__(
        self,
        features: Features,
        *,
        embed_weight: Tensor,
        embed_bias: Tensor,
        layers: Sequence[Any],
        hidden: nn.Linear,
        output: nn.Linear,
    ) -> None:
        super().__init__()
        n_tokens, d_model = embed_weight.shape
        self.features = features
        self.register_buffer("embed_weight", embed_weight.detach().T[:, :, None].contiguous())
        self.register_buffer("embed_bias", embed_bias.detach().T[:, :, None].contiguous())
        gain, shift = torch.ones(d_model), torch.zeros(d_model)
        self.layers = nn.Sequential()
        for layer in layers:
            self.layers.append(_Layer(layer, gain, shift, n_tokens))
            gain, shift = layer.norm2.weight, layer.norm2.bias
        by_token = hidden.weight.reshape(-1, n_tokens, d_model)
        self.hidden = _Affine(
            (by_token * gain).mT.flatten(1), (by_token @ shift).sum(1) + hidden.bias
        )
        self.output = _Affine(output.weight, output.bias)

    def forward(self, inputs: Inputs) -> Tensor:
        d_model, n_tokens, _ = self.embed_weight.shape
        tokens = self.features(inputs) * self.embed_weight + self.embed_bias
        encoded = self.layers(tokens.reshape(d_model, -1)).reshape(d_model * n_tokens, -1)
        outputs: Tensor = self.output(self.hidden(encoded).tanh())
        return outputs
