"""Every solver, on every problem here that it claims to serve, against the exact answer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal, norm, vonmises

import probflux as pf
from probflux.model.terms.events import Event
from probflux.model.terms.term import Term
from probflux.model.terms.walls import AbsorbingWall, ResettingWall, StickyWall
from probflux.numerics.arrays import lattice
from probflux.numerics.calls import float64
from probflux.problems import ExitProblem, InitialValueProblem, SteadyProblem
from probflux.solvers.solver import WITH_MEANS
from probflux.solvers.table import SOLVERS

TOL, END = 0.04, 0.3
CIRCLE, LINE, HALF = np.linspace(0, 2 * np.pi, 400), np.linspace(-5, 5, 81), np.linspace(1e-9, 6, 400)
SLOPE, MEAN, COVARIANCE = np.array([[-1.0, 2], [-1, -1]]), np.array([1.0, 0]), np.diag([0.2, 0.3])
SETTLED = solve_continuous_lyapunov(SLOPE, -np.eye(2))


def l1_distance(density, exact, *lines):
    x = lattice(list(lines))
    return np.abs(density.pdf(x) - exact(x).ravel()).sum() * np.prod([line[1] - line[0] for line in lines])


@dataclass
class Steady:
    sde: pf.SDE
    exact: Callable
    lines: tuple

    def problem(self):
        return SteadyProblem(self.sde.generator)

    def solve(self, **options):
        return pf.steady(self.sde, TOL, **options)

    def true_error(self, density):
        return l1_distance(density, self.exact, *self.lines)


class Evolving(Steady):
    def problem(self):
        return InitialValueProblem.of(self.sde.generator, self.sde.initial, END, TOL)

    def solve(self, **options):
        return pf.evolve(self.sde, END, tol=TOL, **options)

    def true_error(self, evolution):
        return max(
            l1_distance(evolution.at(t), lambda x, t=t: self.exact(t, x), *self.lines) for t in (END / 3, END)
        )


@dataclass
class Leaving:
    sde: pf.SDE
    until: str | Callable | None
    mean_time: float

    def problem(self):
        return ExitProblem.of(self.sde.generator, self.sde.initial, self.until)

    def solve(self, **options):
        return pf.first_passage(self.sde, until=self.until, tol=TOL, **options)

    def true_error(self, passage):
        return abs(passage.mean_time / self.mean_time - 1)


def spiral_at(t, x):
    flow = expm(SLOPE * t)
    return multivariate_normal(flow @ MEAN, SETTLED + flow @ (COVARIANCE - SETTLED) @ flow.T).pdf(x)


def images(*sources):
    """The heat kernel from a start of sd 0.2, summed over pairs of a sign and a centre."""
    return lambda t, x: sum(sign * norm.pdf(x, centre, np.sqrt(0.04 + t)) for sign, centre in sources)


def brownian(start, **domain):
    return pf.SDE.parse("dx = dW", domain={"x": domain}, initial={"x": start})


BUMP, ABSORBING = {"mean": 0.9, "sd": 0.2}, {"lower_wall": "absorbing", "upper_wall": "absorbing"}
SPIRAL = pf.SDE.parse("dx = (2y - x) dt + dW1; dy = (-x - y) dt + dW2", initial=pf.Gaussian(MEAN, COVARIANCE))
CASES = {
    "steady spiral": Steady(SPIRAL, multivariate_normal(cov=SETTLED).pdf, (LINE, LINE)),
    "steady wall": Steady(
        pf.SDE.parse("dx = -x dt + sqrt(2) dW", domain={"x": {"lower": 0}}),
        lambda x: 2 * norm.pdf(x),
        (HALF,),
    ),
    "steady circle": Steady(
        pf.SDE.parse("dx = -sin(x) dt + dW", domain={"x": {"periodic": True}}), vonmises(2).pdf, (CIRCLE,)
    ),
    "evolving spiral": Evolving(SPIRAL, spiral_at, (LINE, LINE)),
    "evolving wall": Evolving(brownian(BUMP, lower=0), images((1, 0.9), (1, -0.9)), (HALF,)),
    "evolving loss": Evolving(
        brownian(BUMP, lower=0, lower_wall="absorbing"), images((1, 0.9), (-1, -0.9)), (HALF,)
    ),
    "evolving circle": Evolving(
        brownian(BUMP, periodic=True), images((1, 0.9), (1, 0.9 + 2 * np.pi)), (CIRCLE,)
    ),
    "exit by walls": Leaving(brownian(0.3, lower=0, upper=1, **ABSORBING), None, 0.3 * 0.7),
    "exit from a wall": Leaving(brownian(0.3, lower=0), "x > 1", 1 - 0.3**2),
    "exit on a circle": Leaving(brownian(6.0, periodic=True), "1 < x < 5", (6 - 5) * (1 + 2 * np.pi - 6)),
    "exit by a function": Leaving(brownian(0.3), lambda x: abs(x[0]) > 1, 1 - 0.3**2),
}
PROBLEMS = {name: float64(case.problem)() for name, case in CASES.items()}


def pairs(served):
    return [
        (solver.name, name)
        for solver in SOLVERS
        for name, problem in PROBLEMS.items()
        if (method := solver.methods.get(type(problem))) and (method.objection(problem) is None) == served
    ]


@pytest.mark.parametrize(("method", "name"), pairs(served=True))
def test_a_solver_serves_what_it_claims_to(method, name):
    result = CASES[name].solve(method=method)
    assert result.report.method == method
    assert CASES[name].true_error(result) < min(2 * result.error + 1e-3, TOL)


@pytest.mark.parametrize(("method", "name"), pairs(served=False))
def test_a_solver_says_why_it_does_not_serve_the_rest(method, name):
    with pytest.raises(pf.ModelError, match=f"the {method} method (takes|needs|does not serve)"):
        CASES[name].solve(method=method)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_the_cases_meet_every_claim(solver):
    for kind in solver.methods.keys() & {SteadyProblem, InitialValueProblem, ExitProblem}:
        method = solver.methods[kind]
        served = [own for own in PROBLEMS.values() if type(own) is kind and method.objection(own) is None]
        met = {type(term) for problem in served for term in problem.generator.terms(Term)}
        # No steady state has an absorbing wall. Means, events and paths that die out have tests of their own.
        met |= {term for term in method.terms if issubclass(term, Event | ResettingWall)}
        assert method.terms - met - WITH_MEANS <= {StickyWall, *[AbsorbingWall] * (kind is SteadyProblem)}, (
            kind
        )


@pytest.mark.parametrize("name", ["steady spiral", "evolving spiral"])
def test_an_earlier_result_as_the_first_guess_saves_steps(name):
    case = CASES[name]
    again = case.solve(method="score", start=(first := case.solve(method="score")))
    assert again.report.steps < first.report.steps and case.true_error(again) < TOL


def test_a_higher_order_gives_the_flow_another_loss_and_the_same_density():
    case = Evolving(
        pf.SDE.parse("dx = dW", initial={"x": BUMP}), images((1, 0.9)), (np.linspace(-3, 5, 400),)
    )
    plain, sobolev = (case.solve(order=order) for order in (0, 1))
    assert sobolev.report.method == "flow" and case.true_error(sobolev) < TOL
    assert sobolev.report.potential != plain.report.potential
