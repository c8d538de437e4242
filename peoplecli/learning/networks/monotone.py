"""The ensemble under monotone constraints, which it keeps by construction.

The perceptron reads only the free columns. Each constrained column becomes piecewise-linear curves
that rise, or fall, in every bin. Those pass through a layer with positive weights and rising
activations, half convex and half concave (Runje and Shankaranarayana, 2023). The perceptron gives
each row that layer's biases, a base value, and a gate for each unit:

    units  = (activation(positive weights @ curves + biases), curves)
    output = base + sum(|gate + GATE_SHIFT| * unit)
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Widths, uniform
from peoplecli.learning.networks.ensemble import Ensemble

# Saved models depend on these four.
_N_CURVES = 2  # For each constrained column.
_D_MIXED = 12
_GAIN = 3.0  # Inside each softplus, so that a slope can vanish, or grow, in a short training.
GATE_SHIFT = 0.3  # A gate starts near 0, where its absolute value has a kink.

_INITIAL_CURVE_SCALE = 0.15
_INITIAL_QUANTILE_RISE = 3  # Across all of a column's bins, to match about 3 standard deviations.
_STEP_RIDGE = 0.1


class MonotoneEnsemble(Ensemble):
    """An `Ensemble` whose first output never moves against `widths.directions`.

    A curve's rise across a bin is `unit * softplus(_GAIN * (steps + sizes))`. `steps` has a value
    for each bin, and `sizes` one for the whole curve.
    """

    free: Tensor  # indices among the numbers
    constrained: Tensor  # likewise
    signs: Tensor  # [constrained, 1, 1]
    centre: Tensor  # [constrained, 1, bins]: the mean of each bin's ramp
    unit: Tensor  # [constrained, 1, bins]

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        directions = torch.tensor(widths.directions)
        free = (directions == 0).nonzero()[:, 0]
        constrained = directions.nonzero()[:, 0]
        n_constrained = len(constrained)
        n_folds = architecture.n_folds
        n_bins = architecture.n_bins
        n_curves = _N_CURVES * n_constrained
        n_units = _D_MIXED + n_curves
        # Where every column is constrained, the perceptron reads one constant.
        self._is_blind = not (len(free) or widths.n_indicators or widths.n_wide)
        perceptron_widths = widths._replace(
            n_numbers=len(free),
            n_indicators=1 if self._is_blind else widths.n_indicators,
            d_out=widths.d_out + _D_MIXED + n_units,
        )
        super().__init__(perceptron_widths, architecture, generator)
        # The perceptron's outputs: the base, the unconstrained outputs, the biases and the gates.
        self._sizes = [1, widths.d_out - 1, _D_MIXED, n_units]
        self.register_buffer("free", free, persistent=False)
        self.register_buffer("constrained", constrained, persistent=False)
        self.register_buffer("signs", directions[constrained, None, None].float(), persistent=False)
        self.register_buffer("centre", torch.zeros(n_constrained, 1, n_bins))
        self.register_buffer("unit", torch.ones(n_constrained, 1, n_bins))
        self.steps = nn.Parameter(torch.zeros(n_folds, n_constrained, _N_CURVES, n_bins))
        self.sizes = uniform(n_folds, n_constrained, _N_CURVES, 1, bound=0.1, generator=generator)
        self.mixing = uniform(n_folds, _D_MIXED, n_curves, bound=0.5, generator=generator)

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        """Starts each curve as the sum of one linear in the value and one linear in its rank."""
        super().prepare(self._free_inputs(sample, axis=0), prior)
        n_bins = self.centre.shape[2]
        for index, column in enumerate(self.constrained):
            positions = sample.positions[column]
            ramps = (positions[:, None] - torch.arange(n_bins)).clamp(0, 1)
            self.centre[index, 0] = ramps.mean(0)

            order = positions.argsort()
            edge_rows = torch.searchsorted(positions[order], torch.arange(n_bins + 1))
            edges = sample.scaled[column][order][edge_rows.clamp(max=len(order) - 1)]
            rise_by_value = edges.diff().clamp(max=1)
            rise_by_rank = _INITIAL_QUANTILE_RISE / positions.max().clamp(min=1)
            self.unit[index, 0] = rise_by_value + rise_by_rank
        self.unit *= _INITIAL_CURVE_SCALE / len(self.constrained) ** 0.5

    def by_fold(self, inputs: Inputs) -> Tensor:
        return self.around(super().by_fold, inputs)

    def around(self, perceptron: Callable[[Inputs], Tensor], inputs: Inputs) -> Tensor:
        """`by_fold`, given the perceptron as a function. An export passes a faster form of it."""
        perceptron_outputs = perceptron(self._free_inputs(inputs, axis=1))
        base, unconstrained, biases, gates = perceptron_outputs.split(self._sizes, 1)
        curves = self._curves(inputs.positions.index_select(1, self.constrained))
        positive_weights = nn.functional.softplus(_GAIN * self.mixing) * curves.shape[1] ** -0.5
        convex, concave = (positive_weights @ curves + biases).chunk(2, dim=1)
        units = torch.cat([convex.relu(), -(-concave).relu(), curves], dim=1)
        monotone: Tensor = base + (units * (gates + GATE_SHIFT).abs()).sum(1, keepdim=True)
        if not unconstrained.shape[1]:
            return monotone
        return torch.cat([monotone, unconstrained], dim=1)

    def _curves(self, positions: Tensor) -> Tensor:
        """`[folds or 1, constrained, N]` to `[folds, constrained * curves, N]`."""
        rises = nn.functional.softplus(_GAIN * (self.steps + self.sizes)) * self.unit
        n_folds, _, _, n_bins = rises.shape
        knots = nn.functional.pad(rises.cumsum(3), (1, 0))
        knots = knots - (rises * self.centre).sum(3, keepdim=True)
        bins = positions.floor().clamp(max=n_bins - 1)
        index = bins.long()[:, :, None].expand(n_folds, -1, _N_CURVES, -1)
        low = knots[..., :-1].gather(3, index)
        high = knots[..., 1:].gather(3, index)
        values = low + (high - low) * (positions - bins)[:, :, None]
        # Rounding must not carry the end of one bin past the start of the next.
        values = values.minimum(high)
        return (values * self.signs).flatten(1, 2)

    def _free_inputs(self, inputs: Inputs, axis: int) -> Inputs:
        """The perceptron's inputs. Columns run along this axis."""
        ones = inputs.scaled.narrow(axis, 0, 1) * 0 + 1
        return Inputs(
            scaled=inputs.scaled.index_select(axis, self.free),
            positions=inputs.positions.index_select(axis, self.free),
            indicators=ones if self._is_blind else inputs.indicators,
            tokens=inputs.tokens,
        )

    def penalty(self) -> Tensor:
        """Adds a ridge penalty that keeps each curve near its first shape."""
        return super().penalty() + _STEP_RIDGE * self.steps.square().sum()
