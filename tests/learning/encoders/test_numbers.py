import numpy as np
import pytest
import torch

from peoplecli.learning.encoders.numbers import Bins, GridBins


@pytest.mark.parametrize("n_bins", [4, 5, 31, 128])
def test_positions_interpolate_between_the_edges(n_bins):
    random = np.random.default_rng(0)
    values, probes = random.normal(size=2_000), random.normal(0, 2, size=500)
    bins = Bins(1, n_bins)
    bins.fit_column(0, values)
    edges = np.append(bins.edges[0][bins.edges[0].isfinite()], values.max())
    expected = np.interp(probes, edges, np.arange(len(edges)))
    assert len(edges) == n_bins + 1
    assert bins(torch.from_numpy(probes[None]))[0].numpy() == pytest.approx(expected, abs=1e-4)


def test_a_column_of_mostly_zeros_keeps_its_bins():
    bins = Bins(1, 16)
    bins.fit_column(0, np.append(np.zeros(9_000), np.arange(1.0, 1_001)))
    assert bins.edges.isfinite().sum() >= 14


@pytest.mark.parametrize("n_bins", [4, 5, 31, 128])
def test_the_exported_search_finds_the_same_bins(n_bins):
    values = np.random.default_rng(0).normal(size=500).round(2)
    bins = Bins(1, n_bins)
    bins.fit_column(0, values)
    probes = np.append(values, [-9, 9])
    expected = (np.searchsorted(bins.edges[0].numpy(), probes, side="right") - 1).clip(min=0)
    assert GridBins(bins).search(torch.from_numpy(probes[None]))[0].tolist() == expected.tolist()
