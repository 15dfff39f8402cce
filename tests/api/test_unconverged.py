"""A result that has not converged must not mislead, and a solve must stop when it is told to."""

import signal
from dataclasses import replace

import numpy as np
import pytest

import probflux as pf
from probflux.api.request import Request
from probflux.distributions.exit_times import ExitSolution
from probflux.numerics import budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import Problem
from probflux.solvers.choice import solve
from probflux.solvers.solver import Context, Method, Solution, Solver
from probflux.solvers.verification import compare_samples

OU = pf.SDE.parse("dx = -k*x dt + dW", {"k": 1}, initial={"x": 1})
PLANE = pf.SDE.parse("dx = v dt; dv = (-x^3 - v) dt + dW", initial={"x": 1, "v": 0})
SPACE = pf.SDE.parse("dx[i] = -x[i]^3 dt + dW[i] for i in 1..3", initial={"x": 0})


@pytest.fixture(scope="module")
def failed():
    """A density with no variance, under a report that says that it is far off."""
    density = pf.steady(pf.SDE.parse("dq = -q/(1 + q^2) dt + sqrt(0.8) dW"))
    return replace(density, report=replace(density.report, converged=False, error=0.4))


def test_a_failed_fit_has_infinite_error_bars(failed):
    found = failed.probability("q > 0"), failed.expect("cos(q)", rtol=1e-12), failed.entropy()
    assert [estimate.error for estimate in found] == [np.inf] * 3


def test_a_failed_fit_does_not_blame_the_model(failed):
    assert failed.expect("q^2").error == np.inf and np.isfinite(failed.cov()).all()
    assert failed.sample(5).shape == (5, 1)


@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_spread_that_is_five_times_wrong_never_agrees(rng, factor):
    sde, (x, paths) = pf.SDE.parse("dx = dW", domain={"x": (-99, 99)}), rng.standard_normal((2, 3000, 1))
    assert (
        compare_samples(sde.generator, x, paths, 0.45).passed
        and not compare_samples(sde.generator, x, factor * paths, 0.45).passed
    )


def test_the_report_says_what_failed_and_what_to_try():
    with pytest.raises(pf.NotConverged) as miss:
        pf.steady(OU, tol=1e-15)
    assert "Ask for tol" in str(miss.value) and str(miss.value) in str(miss.value.solution.report)


def test_parts_of_one_name_add_up(failed):
    report = failed.report.with_parts({"integration": 0.3}).with_parts({"integration": 0.4})
    assert report.error_parts["integration"] == pytest.approx(0.5)


@pytest.mark.parametrize(("mean", "converged"), [(1.01, True), (2.0, False)])
def test_two_methods_that_differ_leave_a_solve_unconverged(mean, converged):
    def solver(mean, error):
        exits = ExitSolution(np.arange(2.0), np.zeros((2, 1)), np.zeros((2, 1)), mean)
        return Solver("", "", {Problem: Method(lambda *_: Solution(exits, ErrorBudget(cells=error), 1, 1))})

    context = Context(0.01, None, budget.Budget(60, 0.01, False))
    answer = solve(
        problem := Problem(OU.generator), [solver(1.0, 0.02), solver(mean, 0.001)], lambda _: context
    )
    assert (not Request(OU, 0.01, "auto", 0, 60).failure(problem, answer, context.budget)) == converged


@pytest.mark.parametrize(
    "call",
    [
        lambda **limit: pf.steady(OU, **limit),
        lambda **limit: pf.steady(PLANE, **limit),
        lambda **limit: pf.steady(SPACE, **limit),
        lambda **limit: pf.steady(SPACE, method="paths", **limit),
        lambda **limit: pf.evolve(PLANE, 1e30, **limit),
        lambda **limit: pf.evolve(SPACE, 1, method="moments", **limit),
        lambda **limit: pf.evolve(SPACE, 1, method="score", **limit),
        lambda **limit: pf.evolve(SPACE, 1, method="flow", **limit),
        lambda **limit: pf.first_passage(PLANE, until="x > 9", **limit),
        lambda **limit: pf.first_passage(SPACE, until="x1 > 9", **limit),
    ],
)
def test_every_method_gives_up_at_the_deadline(call, monkeypatch):
    monkeypatch.setattr(budget, "GRACE_SECONDS", 0)
    with pytest.raises(pf.NotConverged, match="max_seconds ran out before there was any result"):
        call(max_seconds=1e-3)


@pytest.mark.parametrize("values", [[1, 2, 3], [-1, 2, 3]], ids=["a point that converges", "one that fails"])
def test_ctrl_c_stops_a_sweep(values, monkeypatch):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    enter = budget.Budget.__enter__
    monkeypatch.setattr(
        budget.Budget, "__enter__", lambda self: (enter(self), signal.raise_signal(signal.SIGINT))[0]
    )
    try:
        with pytest.raises(pf.NotConverged, match="interrupted") as miss:
            pf.sweep(OU, "k", values)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert miss.value.solution.failures[1:] == ("not solved yet",) * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda p: pf.evolve(OU, 1e-320),
        lambda p: pf.steady(OU, method=np.ones(2)),
        lambda p: OU.simulate(1, seed=-1),
        lambda p: p.pdf("one"),
        lambda p: p.pdf(1j),
        lambda p: p.cdf(None),
        lambda p: p.ppf("half"),
        lambda p: p.interval([[1], [0.5, 1]]),
        lambda p: p.sample("3"),
        lambda p: p.sample(3, seed=0.5),
        lambda p: p.marginal(np.ones(2)),
        lambda p: p.expect(lambda x: None),
        lambda p: p.expect(lambda x: 1j * x[0]),
        lambda p: p.expect("q", rtol="tight"),
    ],
)
def test_a_bad_argument_gets_one_of_our_errors(failed, call):
    with pytest.raises(pf.ModelError):
        call(failed)


def test_a_checkpoint_knows_the_start_that_the_call_gave(tmp_path):
    pf.evolve(OU, 0.1, {"x": 2}, checkpoint=tmp_path / "c.pflux")
    with pytest.raises(pf.ModelError, match="the start differs"):
        pf.evolve(OU, 0.1, {"x": 3}, checkpoint=tmp_path / "c.pflux")
