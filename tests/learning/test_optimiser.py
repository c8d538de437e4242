"""The optimisers, the learning rate and the moving average follow their formulas."""

import pytest
import torch

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.lbfgs import lbfgs
from peoplecli.learning.networks.base import Network
from peoplecli.learning.optimiser import EMA, MUON_RATE, Optimiser, Recipe, rate


def test_the_ema_follows_its_formula():
    network = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    ema, expected = EMA(network, horizon=3), 0.0
    for step in range(1, 20):
        network.weight.fill_(step)
        ema.update()
        expected += max(1 / 3, 2 / (step + 1)) * (step - expected)
    assert ema.network.weight.item() == pytest.approx(expected)


class TwoParameters(Network):
    def __init__(self):
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.matrix = torch.nn.Parameter(torch.randn(1, 6, 9, generator=random))
        self.vector = torch.nn.Parameter(torch.randn(9, generator=random))

    def matrices(self):
        return [self.matrix]


def test_steps_match_torchs_muon_and_adamw():
    def loss(matrix, vector):
        return (matrix.sin() * vector).square().sum()

    ours, start = TwoParameters(), TwoParameters()
    settings = {"epochs": 1, "batch_size": 1, "lr": 0.01, "weight_decay": 0.2}
    stepper = Optimiser(ours, Recipe(architecture=Architecture(network="ensemble"), **settings))
    matrix, vector = (torch.nn.Parameter(p.data.clone()) for p in (start.matrix[0], start.vector))
    theirs = [
        torch.optim.Muon([matrix], 0.01 * MUON_RATE, stepper.muon_decay, momentum=0.9, ns_steps=3),
        torch.optim.AdamW([vector], 0.01, weight_decay=0.2),
    ]
    for _ in range(5):
        stepper.step(loss(ours.matrix, ours.vector), 0.01)
        loss(matrix, vector).backward()
        for each in theirs:
            each.step()
            each.zero_grad()
    assert (ours.matrix[0] - matrix).norm() < 0.05 * (start.matrix[0] - matrix).norm()
    assert (ours.vector - vector).norm() < 0.01 * (start.vector - vector).norm()


def test_lbfgs_solves_an_ill_conditioned_problem():
    curvatures = torch.logspace(-2, 1, 20)

    def objective(x):
        return float((curvatures * (x - 1) ** 2).sum() / 2), curvatures * (x - 1)

    assert lbfgs(objective, torch.zeros(20), 100) == pytest.approx(torch.ones(20), abs=0.01)


def test_the_ensembles_rate_warms_up_and_falls_to_zero():
    rates = [rate("linear", step, step / 200) for step in (1, 20, 100, 200)]
    assert rates == pytest.approx([0.05, 0.9, 0.5, 0], abs=0.001)
