"""The default network: one small perceptron for each validation fold, with their outputs averaged.

The folds are packed along a first axis and train in one pass, so the rows that stop and calibrate
one fold are still learnt from by the others. Numbers enter through piecewise-linear embeddings
(Gorishniy et al., 2022).
"""

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import D_TOKEN, Network, Widths, uniform

D_NUMBER = 4
_GATE_GAIN = 5.0
SOFT_CLIP = 3.0
_SCALE_PENALTY = 0.3
_TOKEN_PENALTY = 2.0


def soft_clip(scaled: Tensor) -> Tensor:
    """Squeezes numbers to within `SOFT_CLIP`, so that no outlier drags an output along a line."""
    return scaled * (1 + (scaled / SOFT_CLIP).square()).rsqrt()


class NumberEmbedding(nn.Module):
    """Each number to `D_NUMBER` piecewise-linear functions of it, which start as straight lines."""

    centre: Tensor
    gain: Tensor
    lasso = 1.0

    def __init__(
        self, *, n_folds: int, n_columns: int, n_bins: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.zeros(n_folds, n_columns, D_NUMBER, n_bins))
        self.slopes = uniform(
            n_folds, n_columns, D_NUMBER, 1, bound=D_NUMBER**-0.5, generator=generator
        )
        self.gates = nn.Parameter(torch.zeros(n_folds, n_columns, 1, 1))
        self.register_buffer("centre", torch.zeros(n_columns, 1, n_bins))
        self.register_buffer("gain", torch.ones(n_columns, 1, 1))

    def prepare(self, positions: Tensor, gain: float) -> None:
        """Centre each bin's ramp, and make a step change every column by about as much."""
        for centre, column in zip(self.centre, positions, strict=True):
            centre[0] = (column[:, None] - torch.arange(centre.shape[1])).clamp(0, 1).mean(0)
        self.gain[:, 0, 0] = gain * positions.amax(1).ceil().clamp(min=1).rsqrt()

    def segments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each bin's first value and rise, and the slope of the straight line added to them."""
        gates = 1 + _GATE_GAIN * self.gates
        rises = self.rises * (self.gain * gates)
        starts = rises.cumsum(3) - rises - (rises * self.centre).sum(3, keepdim=True)
        return starts, rises, self.slopes * gates

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        """`[folds or 1, columns, N]` to `[folds, columns * D_NUMBER, N]`."""
        starts, rises, slopes = self.segments()
        bins = positions.floor().clamp(max=rises.shape[3] - 1)
        at = bins.long()[:, :, None].expand(len(rises), -1, D_NUMBER, -1)
        curves = starts.gather(3, at).addcmul(rises.gather(3, at), (positions - bins)[:, :, None])
        return curves.addcmul(slopes, scaled[:, :, None]).flatten(1, 2)

    def penalty(self) -> Tensor:
        """A group lasso, which lets a column of noise go."""
        return (
            (self.slopes.square().sum((2, 3)) + self.rises.square().sum((2, 3)) + 1e-8).sqrt().sum()
        )


class PeriodicEmbedding(nn.Module):
    """Each number to itself and to learnt mixtures of cosines of it (Holzmüller et al., 2024)."""

    lasso = 1 / 16  # Its network is there for fine detail, so it keeps weak inputs too.

    def __init__(
        self, *, n_folds: int, n_columns: int, n_frequencies: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        shape = n_folds, n_columns, n_frequencies, 1
        # From the slow to the fast, so that a column may be smooth or have fine detail.
        spreads = torch.logspace(0, 1.3, n_frequencies)[:, None]
        self.frequencies = nn.Parameter(torch.randn(shape, generator=generator) * spreads)
        self.phases = uniform(*shape, bound=torch.pi, generator=generator)
        self.mixing = uniform(
            *shape[:2], D_NUMBER - 1, n_frequencies, bound=0.1, generator=generator
        )

    def prepare(self, positions: Tensor, gain: float) -> None:
        """Nothing depends on the bins."""

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        waves = torch.addcmul(self.phases, self.frequencies, scaled[:, :, None]).cos()
        plain = scaled[:, :, None].expand(len(waves), -1, -1, -1)
        return torch.cat([plain, self.mixing @ waves * 0.5], dim=2).flatten(1, 2)

    def penalty(self) -> Tensor:
        return (self.mixing.square().sum((2, 3)) + 1e-8).sqrt().sum()


class PooledDropout(nn.Module):
    """Dropout that cuts its masks from one long draw; a new draw each step would dominate it."""

    def __init__(self) -> None:
        super().__init__()
        self._rate = 0.0
        self._pool = torch.empty(0)
        self._generator = torch.Generator()
        self._draws = self._pool

    def reset(self, rate: float, generator: torch.Generator) -> None:
        self._rate = rate
        self._pool = torch.empty(0)
        self._generator = generator

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._rate:
            return x
        if len(self._draws) < 2 * x.numel():
            size = 2 * x.numel() + (1 << 16)
            self._draws = torch.rand(size, generator=self._generator, dtype=torch.float32)
        if len(self._pool) != len(self._draws):
            self._pool = (self._draws >= self._rate).to(x.dtype) / (1 - self._rate)
        start = int(torch.randint(len(self._pool) - x.numel(), (), generator=self._generator))
        return x * self._pool[start : start + x.numel()].view_as(x)


class EmbeddingNetwork(Network):
    """A network of several folds, each of which embeds the numbers and the tokens."""

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.n_folds = architecture.n_folds
        self._d_numbers = D_NUMBER * widths.n_numbers
        self.d_in = self._d_numbers + widths.n_indicators + D_TOKEN * widths.n_wide
        sizes = {"n_folds": self.n_folds, "n_columns": widths.n_numbers}
        self.numbers: NumberEmbedding | PeriodicEmbedding = (
            PeriodicEmbedding(
                **sizes, n_frequencies=architecture.n_frequencies, generator=generator
            )
            if architecture.n_frequencies
            else NumberEmbedding(**sizes, n_bins=architecture.n_bins, generator=generator)
        )
        self.tokens = uniform(
            self.n_folds, D_TOKEN, widths.n_tokens, bound=0.05, generator=generator
        )

    def forward(self, inputs: Inputs) -> Tensor:
        return self.by_fold(Inputs(*(part[None] for part in inputs))).mean(0)

    def embed(self, inputs: Inputs) -> Tensor:
        parts = [self.numbers(inputs.scaled, inputs.positions)] if self._d_numbers else []
        if inputs.indicators.shape[1]:
            parts.append(inputs.indicators.expand(self.n_folds, -1, -1))
        for column in inputs.tokens.unbind(1):
            parts.append(self.tokens.gather(2, column[:, None].expand(self.n_folds, D_TOKEN, -1)))
        return torch.cat(parts, dim=1)


class Ensemble(EmbeddingNetwork):
    """A ReLU perceptron for each fold. Activations are `[folds, d_hidden, N]`.

    Training may lower `precision`, in which the hidden layers are computed.
    """

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__(widths, architecture, generator)
        folds = self.n_folds
        d = architecture.d_hidden
        d_out = widths.d_out
        sizes = [self.d_in] + [d] * (architecture.n_layers - 1)
        self.d_widest = folds * max(self.d_in, d, d_out)
        self.precision = torch.float32
        self._gain = architecture.embedding_scale
        self._indicators = slice(self._d_numbers, self._d_numbers + widths.n_indicators)
        self.scales = nn.Parameter(torch.ones(folds, 1, self.d_in))
        self.weights = nn.ParameterList(
            uniform(folds, d, m, bound=m**-0.5, generator=generator) for m in sizes
        )
        self.biases = nn.ParameterList(
            uniform(folds, d, 1, bound=0.1, generator=generator) for _ in sizes
        )
        self.head = uniform(folds, d_out, d, bound=d**-0.5, generator=generator)
        self.head_bias = nn.Parameter(torch.zeros(folds, d_out, 1))
        self.dropout = PooledDropout()

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        self.numbers.prepare(sample.positions, self._gain)
        self.head_bias.data[:, : len(prior)] = prior

    def by_fold(self, inputs: Inputs) -> Tensor:
        if self._d_numbers:
            inputs = inputs._replace(scaled=soft_clip(inputs.scaled))
        x = self.embed(inputs)
        dtype = self.precision
        for weight, bias in zip(self.hidden_weights(), self.biases, strict=True):
            x = self.dropout(torch.baddbmm(bias.to(dtype), weight.to(dtype), x.to(dtype)).relu_())
        return torch.baddbmm(self.head_bias, self.head, x.float())

    def regularise(self, dropout: float, generator: torch.Generator) -> None:
        self.dropout.reset(dropout, generator)

    def hidden_weights(self) -> list[Tensor]:
        first, *others = self.weights
        return [first * self.scales, *others]

    def penalty(self) -> Tensor:
        """A lasso on the inputs, and a ridge penalty on the tokens.

        A token that remembered its level's mean target would, beside the cross-fitted means, give
        away the targets of the validation rows.
        """
        scales = self.scales[..., self._indicators]
        lasso = self.numbers.penalty() + _SCALE_PENALTY * scales.abs().sum()
        return self.numbers.lasso * lasso + _TOKEN_PENALTY * self.tokens.square().sum()

    def matrices(self) -> list[nn.Parameter]:
        return list(self.weights)
