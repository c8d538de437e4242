"""How a number, such as a price, scales a series as it departs from its usual value there.

Left to the learners, a dear product would be hard to tell from a raised price.
"""

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats, Integers

LARGEST_EFFECT = 4.0  # As a logarithm.


class Slopes(nn.Module):
    """A log-linear effect for each of some `columns` of `Rows.numbers`. A missing number has none.

    Numbers are kept within `low` and `high`, and act through their logs if those are positive.
    `centres` has their means for each series, after a pooled line.
    """

    columns: Tensor
    low: Tensor
    high: Tensor
    centres: Tensor
    slopes: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in Slopes.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def fit_centres(self, numbers: Floats, columns: list[int], series: Integers) -> Floats:
        """Settles all but the slopes, and gives the rows' `[columns, N]` departures."""
        self.columns = torch.tensor(columns, dtype=torch.int64)
        ends = [np.nanquantile(numbers[at], [0.001, 0.999], method="nearest") for at in columns]
        self.low, self.high = torch.tensor(np.reshape(ends, (-1, 2)).T[:, :, None].copy())
        values = self._transformed(torch.from_numpy(numbers)).numpy()
        centres = np.zeros((len(columns), series.max() + 2))
        for line, column in zip(centres, values, strict=True):
            sums, counts = (
                np.bincount(series, a) for a in (np.nan_to_num(column), ~np.isnan(column))
            )
            line[0] = np.nanmean(column)
            line[1:] = np.where(counts > 0, sums / counts.clip(min=1), line[0])
        self.centres = torch.from_numpy(centres)
        departures: Floats = np.nan_to_num(values - centres[:, series + 1])
        return departures

    def forward(self, numbers: Tensor, lines: Tensor) -> Tensor:
        if not len(self.columns):
            return torch.ones_like(lines, dtype=torch.float64)
        departures = self._transformed(numbers) - self.centres.index_select(1, lines)
        missing = numbers.index_select(0, self.columns).isnan()
        logs = (departures.masked_fill(missing, 0) * self.slopes[:, None]).sum(0)
        return logs.clamp(-LARGEST_EFFECT, LARGEST_EFFECT).exp()

    def _transformed(self, numbers: Tensor) -> Tensor:
        values = numbers.index_select(0, self.columns).maximum(self.low).minimum(self.high)
        size = self.high.abs().maximum(self.low.abs()) + (self.low == self.high).double()
        return torch.where(self.low > 0, values.abs().log(), values / size)
