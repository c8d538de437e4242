"""The ensemble under monotone constraints, which it keeps by construction.

The perceptron reads only the free columns. Each constrained column becomes piecewise-linear curves
that rise, or fall, in every bin. Those pass through a layer with positive weights and rising
activations, half convex and half concave (Runje and Shankaranarayana, 2023). The perceptron sets
that layer's biases, and the positive weights with which its units join the output.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Widths, uniform
from peoplecli.learning.networks.ensemble import Ensemble

_N_CURVES = 2
_D_MIXED = 12
_GAIN = 3.0  # Lets a slope shrink to nothing, or grow, within a short training.


class MonotoneEnsemble(Ensemble):
    """An `Ensemble` whose first output never moves against `widths.directions`."""

    free: Tensor
    constrained: Tensor
    signs: Tensor
    centre: Tensor
    unit: Tensor

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        directions = torch.tensor(widths.directions)
        free = (directions == 0).nonzero()[:, 0]
        constrained = directions.nonzero()[:, 0]
        n_constrained = len(constrained)
        folds = architecture.n_folds
        n_bins = architecture.n_bins
        n_units = _D_MIXED + _N_CURVES * n_constrained
        # Where every column is constrained, the perceptron reads one constant.
        self._is_blind = not (len(free) or widths.n_indicators or widths.n_wide)
        of_perceptron = widths._replace(
            n_numbers=len(free),
            n_indicators=widths.n_indicators + self._is_blind,
            d_out=widths.d_out + _D_MIXED + n_units,
        )
        super().__init__(of_perceptron, architecture, generator)
        self._sizes = [1, widths.d_out - 1, _D_MIXED, n_units]
        self.register_buffer("free", free, persistent=False)
        self.register_buffer("constrained", constrained, persistent=False)
        self.register_buffer("signs", directions[constrained, None, None].float(), persistent=False)
        self.register_buffer("centre", torch.zeros(n_constrained, 1, n_bins))
        self.register_buffer("unit", torch.ones(n_constrained, 1, n_bins))
        self.steps = nn.Parameter(torch.zeros(folds, n_constrained, _N_CURVES, n_bins))
        self.sizes = uniform(folds, n_constrained, _N_CURVES, 1, bound=0.1, generator=generator)
        self.mixing = uniform(folds, _D_MIXED, n_units - _D_MIXED, bound=0.5, generator=generator)

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        """Starts each curve between a straight line and one that is straight in the quantiles."""
        super().prepare(self._free_inputs(sample, 0), prior)
        bins = torch.arange(self.centre.shape[2])
        for at, column in enumerate(self.constrained):
            ramps = (sample.positions[column, :, None] - bins).clamp(0, 1)
            order = sample.positions[column].argsort()
            places = torch.searchsorted(
                sample.positions[column][order], torch.arange(len(bins) + 1)
            )
            widths = sample.scaled[column][order][places.clamp(max=len(order) - 1)].diff()
            self.centre[at, 0] = ramps.mean(0)
            self.unit[at, 0] = widths.clamp(max=1) + 3 / sample.positions[column].max().clamp(min=1)
        self.unit *= 0.15 / len(self.constrained) ** 0.5

    def by_fold(self, inputs: Inputs) -> Tensor:
        return self.around(super().by_fold, inputs)

    def around(self, perceptron: Callable[[Inputs], Tensor], inputs: Inputs) -> Tensor:
        """`by_fold`, with any form of the perceptron."""
        base, others, biases, gates = perceptron(self._free_inputs(inputs, 1)).split(self._sizes, 1)
        curves = self._curves(inputs.positions.index_select(1, self.constrained))
        mixing = nn.functional.softplus(_GAIN * self.mixing) * curves.shape[1] ** -0.5
        convex, concave = (mixing @ curves + biases).chunk(2, dim=1)
        units = torch.cat([convex.relu(), -(-concave).relu(), curves], dim=1)
        first = base + (units * (gates + 0.3).abs()).sum(1, keepdim=True)
        return torch.cat([first, others], dim=1) if self._sizes[1] else first

    def _curves(self, positions: Tensor) -> Tensor:
        """`[folds or 1, constrained, N]` to `[folds, constrained * curves, N]`."""
        rises = nn.functional.softplus(_GAIN * (self.steps + self.sizes)) * self.unit
        knots = nn.functional.pad(rises.cumsum(3), (1, 0)) - (rises * self.centre).sum(3, True)
        bins = positions.floor().clamp(max=rises.shape[3] - 1)
        at = bins.long()[:, :, None].expand(len(rises), -1, _N_CURVES, -1)
        low = knots[..., :-1].gather(3, at)
        high = knots[..., 1:].gather(3, at)
        # Rounding must not carry the end of one bin past the start of the next.
        values = (low + (high - low) * (positions - bins)[:, :, None]).minimum(high)
        return (values * self.signs).flatten(1, 2)

    def _free_inputs(self, inputs: Inputs, axis: int) -> Inputs:
        constant = inputs.scaled.narrow(axis, 0, 1) * 0 + 1
        return Inputs(
            inputs.scaled.index_select(axis, self.free),
            inputs.positions.index_select(axis, self.free),
            constant if self._is_blind else inputs.indicators,
            inputs.tokens,
        )

    def penalty(self) -> Tensor:
        return super().penalty() + 0.1 * self.steps.square().sum()
