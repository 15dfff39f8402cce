"""The moments method, on linear models and on ones that it only approximates."""

import numpy as np
import pytest

import probflux as pf
from benchmarks import evolutions
from benchmarks.measure import worst_l1_error


def test_a_linear_model_moves_its_gaussians_exactly(tmp_path):
    problem = evolutions.mixture(6)
    evolution = pf.evolve(problem.sde, problem.t_end)
    assert evolution.report.method == "moments" and evolution.report.check.passed
    assert worst_l1_error(evolution, problem, 2000) < evolution.error < 1e-4
    evolution.save(path := tmp_path / "e.pflux")
    assert pf.load(path).at(0.3).pdf(np.zeros(6)) == evolution.at(0.3).pdf(np.zeros(6))


@pytest.mark.parametrize("bend", [0.01, 0.3])
def test_gaussians_say_how_wrong_they_are_for_a_nonlinear_model(bend):
    sde = pf.SDE.parse("dx = (-x + b*(x^2 - x^3)) dt + dW", {"b": bend}, initial={"x": 1.0})
    try:
        found = pf.evolve(sde, 2.0, method="moments")
    except pf.NotConverged as miss:
        found = miss.solution
    exact, line = pf.evolve(sde, 2.0, tol=1e-3), np.linspace(-5, 5, 2001)
    true = max(np.trapezoid(np.abs(found.at(t).pdf(line) - exact.at(t).pdf(line)), line) for t in (0.5, 1, 2))
    assert true / 2 < found.error < 3 * true


def test_gaussians_notice_a_rare_escape():
    sde = pf.SDE.parse("dx = (5 + 5tanh(30(x - 3)) - x) dt + dW", initial={"x": {"mean": 0, "sd": 0.5}})
    with pytest.raises(pf.NotConverged) as miss:
        pf.evolve(sde, 200, method="moments")
    assert miss.value.solution.error > 0.03
