"""Each independent check must fail when it is handed the answer to another model."""

import pytest

import probflux as pf
from probflux.solvers.mesh.balance import check_balance
from probflux.solvers.verification import check_steady

pytestmark = pytest.mark.usefixtures("x64")
TEXT, START = "dx = -x dt + s dW", {"x": {"mean": 1, "sd": 0.1}}
RIGHT = pf.SDE.parse(TEXT, {"s": 1}, initial=START)
PLANE = pf.SDE.parse("dx = (w*y - x) dt + dW1 + r dW2; dy = (-w*x - 2y) dt + dW2", {"w": 1, "r": 0.5})


def test_paths_leave_a_wrong_steady_state(rng):
    density = pf.steady(RIGHT).distribution
    assert check_steady(RIGHT.generator, density, 0.0, rng).passed
    assert not check_steady(RIGHT.with_parameters(s=2).generator, density, 0.0, rng).passed


@pytest.mark.parametrize(("sde", "change"), [(RIGHT, {"s": 1.2}), (PLANE, {"w": -1}), (PLANE, {"r": -0.5})])
def test_a_wrong_steady_state_does_not_balance(sde, change):
    density = pf.steady(sde)
    assert density.report.check.imbalance < 1e-3
    wrong = sde.with_parameters(**change).generator
    assert not check_balance(wrong, lambda _: (density.distribution, 1.0), 0.0).passed


@pytest.mark.parametrize("domain", [{}, {"x": {"lower": 0, "lower_wall": "absorbing"}}])
def test_a_wrong_evolution_does_not_balance(domain):
    sde = pf.SDE.parse(TEXT, {"s": 1}, domain, initial=START)
    evolution = pf.evolve(sde, 1.0)
    assert evolution.report.check.imbalance < 1e-3
    assert not evolution.solution.balance(sde.with_parameters(s=1.2).generator, 0.0).passed


def test_a_passage_on_the_grid_is_checked():
    assert pf.first_passage(RIGHT, until="x < 0", method="grid").report.check.imbalance < 3e-3


@pytest.mark.parametrize("change", [{"k": 1.6}, {"b": 0.8}])
def test_the_steady_state_of_other_jumps_does_not_balance(change):
    burst = {"rate": "k", "set": {"x": "x + exponential(b)"}}
    sde = pf.SDE.parse("dx = -x dt + 0.3 dW", {"k": 2, "b": 1}, events=[burst])
    density = pf.steady(sde)
    assert density.report.check.imbalance < 0.01
    assert not check_balance(
        sde.with_parameters(**change).generator, lambda _: (density.distribution, 1.0), 0.0
    ).passed
