"""The check against simulation must fail when it is handed the answer to another model."""

import pytest

import probflux as pf
from probflux.problems import InitialValueProblem
from probflux.solvers.verification import check_steady

pytestmark = pytest.mark.usefixtures("x64")
TEXT, START = "dx = -x dt + s dW", {"x": {"mean": 1, "sd": 0.1}}
RIGHT = pf.SDE.parse(TEXT, {"s": 1}, initial=START)
WRONG = RIGHT.with_parameters(s=2)


def test_a_steady_state(rng):
    density = pf.steady(RIGHT)
    assert (
        density.report.check.passed
        and not check_steady(WRONG.generator, density.distribution, 0.0, rng).passed
    )


def test_an_evolution(rng):
    evolution, problem = (
        pf.evolve(RIGHT, 1.0),
        InitialValueProblem.of(WRONG.generator, WRONG.initial, 1.0, 0.01),
    )
    assert evolution.report.check.passed and not check_evolution(problem, evolution.solution, 0.0, rng).passed


def test_a_passage(rng):
    wall = {"x": {"lower": 0, "lower_wall": "absorbing"}}
    right, wrong = (pf.SDE.parse(TEXT, {"s": s}, wall, initial=START) for s in (1, 2))
    passage = pf.first_passage(right)
    assert (
        passage.report.check.passed
        and not check_passage(wrong.generator, wrong.initial, passage.exits, 0.0, rng).passed
    )
