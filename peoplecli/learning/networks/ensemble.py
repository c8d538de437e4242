"""The default network: one small perceptron for each validation fold, with their outputs averaged.

The folds are stacked along a first axis and train in one pass, so the rows that stop and calibrate
one fold are still learnt from by the others. Numbers enter through piecewise-linear embeddings
(Gorishniy et al., 2022).
"""

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import D_TOKEN, Network, Widths, uniform

# Saved models depend on these four.
D_NUMBER = 4
SOFT_CLIP = 3.0  # In standard deviations.
_GATE_GAIN = 5.0  # Lets a gate switch its column off, or up, within a short training.
_COSINE_GAIN = 0.5

# Penalties, relative to the group lasso on the numbers' embeddings.
_INDICATOR_LASSO = 0.3
_TOKEN_RIDGE = 2.0
_PERIODIC_LASSO = 1 / 16  # The periodic network is there for fine detail, so it keeps weak inputs.


def soft_clip(scaled: Tensor) -> Tensor:
    """`x / sqrt(1 + (x / SOFT_CLIP)^2)`, which keeps an outlier from extrapolating linearly."""
    return scaled * (1 + (scaled / SOFT_CLIP).square()).rsqrt()


class NumberEmbedding(nn.Module):
    """Maps each number to `D_NUMBER` piecewise-linear functions, which start as straight lines.

    Each is `gate * (slope * x + gain * sum over bins of rise * (ramp - centre))`. A bin's ramp goes
    from 0 to 1 as x crosses the bin.
    """

    centre: Tensor  # [columns, 1, bins]
    gain: Tensor  # [columns, 1, 1]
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
        """Centres each ramp on a `[columns, N]` sample, and divides the gain by sqrt(bins in use).

        A training step then changes every column by about as much.
        """
        bins = torch.arange(self.centre.shape[2])
        for column, column_positions in enumerate(positions):
            ramps = (column_positions[:, None] - bins).clamp(0, 1)
            self.centre[column, 0] = ramps.mean(0)
        n_bins_in_use = positions.amax(1).ceil().clamp(min=1)
        self.gain[:, 0, 0] = gain * n_bins_in_use.rsqrt()

    def segments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each bin's first value and its rise, and the slope of the straight line added to them.

        All are `[folds, columns, D_NUMBER, bins or 1]`.
        """
        gates = 1 + _GATE_GAIN * self.gates
        rises = self.rises * (self.gain * gates)
        starts = rises.cumsum(3) - rises - (rises * self.centre).sum(3, keepdim=True)
        return starts, rises, self.slopes * gates

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        """`[folds or 1, columns, N]` to `[folds, columns * D_NUMBER, N]`."""
        starts, rises, slopes = self.segments()
        n_folds, _, _, n_bins = rises.shape
        bins = positions.floor().clamp(max=n_bins - 1)
        fractions = (positions - bins)[:, :, None]
        index = bins.long()[:, :, None].expand(n_folds, -1, D_NUMBER, -1)
        curves = starts.gather(3, index).addcmul(rises.gather(3, index), fractions)
        return curves.addcmul(slopes, scaled[:, :, None]).flatten(1, 2)

    def penalty(self) -> Tensor:
        """A group lasso with a group for each column, which drops columns of noise."""
        squared_norms = self.slopes.square().sum((2, 3)) + self.rises.square().sum((2, 3))
        return (squared_norms + 1e-8).sqrt().sum()


class PeriodicEmbedding(nn.Module):
    """Maps each number to itself and to learnt mixtures of cosines (Holzmüller et al., 2024)."""

    lasso = _PERIODIC_LASSO

    def __init__(
        self, *, n_folds: int, n_columns: int, n_frequencies: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        shape = (n_folds, n_columns, n_frequencies, 1)
        # Both low and high frequencies, as a column may be smooth or have fine detail.
        scales = torch.logspace(0, 1.3, n_frequencies)[:, None]
        self.frequencies = nn.Parameter(torch.randn(shape, generator=generator) * scales)
        self.phases = uniform(*shape, bound=torch.pi, generator=generator)
        mixing_shape = (n_folds, n_columns, D_NUMBER - 1, n_frequencies)
        self.mixing = uniform(*mixing_shape, bound=0.1, generator=generator)

    def prepare(self, positions: Tensor, gain: float) -> None:
        """Does nothing, as this embedding has no bins."""

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        """`[folds or 1, columns, N]` to `[folds, columns * D_NUMBER, N]`."""
        cosines = torch.addcmul(self.phases, self.frequencies, scaled[:, :, None]).cos()
        identity = scaled[:, :, None].expand(len(cosines), -1, -1, -1)
        mixtures = self.mixing @ cosines * _COSINE_GAIN
        return torch.cat([identity, mixtures], dim=2).flatten(1, 2)

    def penalty(self) -> Tensor:
        return (self.mixing.square().sum((2, 3)) + 1e-8).sqrt().sum()


class PooledDropout(nn.Module):
    """Dropout whose masks are random slices of one long mask.

    Drawing a new mask would take most of a step's time.
    """

    def __init__(self) -> None:
        super().__init__()
        self._rate = 0.0
        self._generator = torch.Generator()
        self._draws = torch.empty(0)
        self._mask = torch.empty(0)

    def reset(self, rate: float, generator: torch.Generator) -> None:
        """Changes the rate. The mask is then made again from the same draws."""
        self._rate = rate
        self._generator = generator
        self._mask = torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._rate:
            return x
        if len(self._draws) < 2 * x.numel():
            size = 2 * x.numel() + (1 << 16)
            self._draws = torch.rand(size, generator=self._generator, dtype=torch.float32)
        if len(self._mask) != len(self._draws):
            self._mask = (self._draws >= self._rate).to(x.dtype) / (1 - self._rate)
        start = int(torch.randint(len(self._mask) - x.numel(), (), generator=self._generator))
        return x * self._mask[start : start + x.numel()].view_as(x)


class EmbeddingNetwork(Network):
    """The base of networks with several folds, each of which embeds the numbers and the tokens."""

    numbers: NumberEmbedding | PeriodicEmbedding

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.n_folds = architecture.n_folds
        self._d_numbers = D_NUMBER * widths.n_numbers
        self.d_in = self._d_numbers + widths.n_indicators + D_TOKEN * widths.n_wide
        if architecture.n_frequencies:
            self.numbers = PeriodicEmbedding(
                n_folds=self.n_folds,
                n_columns=widths.n_numbers,
                n_frequencies=architecture.n_frequencies,
                generator=generator,
            )
        else:
            self.numbers = NumberEmbedding(
                n_folds=self.n_folds,
                n_columns=widths.n_numbers,
                n_bins=architecture.n_bins,
                generator=generator,
            )
        self.tokens = uniform(
            self.n_folds, D_TOKEN, widths.n_tokens, bound=0.05, generator=generator
        )

    def forward(self, inputs: Inputs) -> Tensor:
        """`[width, N]` inputs to the mean of the folds' `[d_out, N]`."""
        shared_by_folds = Inputs(*(part[None] for part in inputs))
        return self.by_fold(shared_by_folds).mean(0)

    def embed(self, inputs: Inputs) -> Tensor:
        """`[folds or 1, width, N]` inputs to `[folds, d_in, N]`: numbers, indicators, tokens."""
        parts = []
        if self._d_numbers:
            parts.append(self.numbers(inputs.scaled, inputs.positions))
        if inputs.indicators.shape[1]:
            parts.append(inputs.indicators.expand(self.n_folds, -1, -1))
        for column in inputs.tokens.unbind(1):
            index = column[:, None].expand(self.n_folds, D_TOKEN, -1)
            parts.append(self.tokens.gather(2, index))
        return torch.cat(parts, dim=1)


class Ensemble(EmbeddingNetwork):
    """A ReLU perceptron for each fold. Activations are `[folds, d_hidden, N]`.

    Attributes:
        scales: A learnt factor for each input, by which the lasso can drop an indicator.
        precision: The type in which hidden layers are computed. Training may lower it.
    """

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__(widths, architecture, generator)
        n_folds = self.n_folds
        d_hidden = architecture.d_hidden
        d_out = widths.d_out
        layer_inputs = [self.d_in] + [d_hidden] * (architecture.n_layers - 1)
        self.d_widest = n_folds * max(self.d_in, d_hidden, d_out)
        self.precision = torch.float32
        self._gain = architecture.embedding_scale
        self._indicators = slice(self._d_numbers, self._d_numbers + widths.n_indicators)
        self.scales = nn.Parameter(torch.ones(n_folds, 1, self.d_in))
        self.weights = nn.ParameterList(
            uniform(n_folds, d_hidden, d_in, bound=d_in**-0.5, generator=generator)
            for d_in in layer_inputs
        )
        self.biases = nn.ParameterList(
            uniform(n_folds, d_hidden, 1, bound=0.1, generator=generator) for _ in layer_inputs
        )
        self.head = uniform(n_folds, d_out, d_hidden, bound=d_hidden**-0.5, generator=generator)
        self.head_bias = nn.Parameter(torch.zeros(n_folds, d_out, 1))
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
            x = torch.baddbmm(bias.to(dtype), weight.to(dtype), x.to(dtype))
            x = self.dropout(x.relu_())
        return torch.baddbmm(self.head_bias, self.head, x.float())

    def hidden_weights(self) -> list[Tensor]:
        """Each layer's `[folds, d_hidden, d_in]`, with the inputs' scales folded into the first."""
        first, *others = self.weights
        return [first * self.scales, *others]

    def regularise(self, dropout: float, generator: torch.Generator) -> None:
        self.dropout.reset(dropout, generator)

    def penalty(self) -> Tensor:
        """A lasso on the inputs, and a ridge penalty on the tokens' embeddings.

        An embedding that memorised its level's mean target would, beside the cross-fitted means,
        leak the targets of the validation rows.
        """
        indicator_scales = self.scales[..., self._indicators]
        lasso = self.numbers.penalty() + _INDICATOR_LASSO * indicator_scales.abs().sum()
        return self.numbers.lasso * lasso + _TOKEN_RIDGE * self.tokens.square().sum()

    def matrices(self) -> list[nn.Parameter]:
        return list(self.weights)
