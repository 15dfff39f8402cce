"""Models in three variables and more, by paths, against exact answers."""

import json

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import gamma, multivariate_normal, vonmises
from typer.testing import CliRunner

import probflux as pf
from benchmarks.literature import MODELS
from probflux.cli import app
from probflux.solvers.paths import rounds

CHAIN = "dx[i] = (0.8x[i-1] - 0.3x[i+1] - x[i]) dt + dW[i] for i in ring 1..12"
SLOPE = 0.8 * np.roll(np.eye(12), -1, 1) - 0.3 * np.roll(np.eye(12), 1, 1) - np.eye(12)
SETTLED = solve_continuous_lyapunov(SLOPE, -np.eye(12))
PAIR = np.ix_([4, 3], [4, 3])


def true_error(density, logpdf):
    x = density.sample(30_000)
    return np.abs(np.expm1(logpdf(x) - density.logpdf(x))).mean()


@pytest.fixture(scope="module")
def pair():
    return pf.steady(pf.SDE.parse(CHAIN), 0.02, variables=["x5", "x4"], max_seconds=np.inf)


@pytest.mark.xdist_group("pair")
def test_two_variables_of_many_come_from_paths(pair):
    assert (pair.names, pair.report.method) == (("x5", "x4"), "paths")
    assert true_error(pair, multivariate_normal(cov=SETTLED[PAIR]).logpdf) < 1.3 * pair.error
    product = pair.expect("x4*x5")
    assert abs(product - SETTLED[3, 4]) < product.error < 0.03
    assert pair.marginal("x4").pdf(0) == pytest.approx((2 * np.pi * SETTLED[3, 3]) ** -0.5, rel=0.02)


@pytest.mark.xdist_group("pair")
def test_such_a_density_is_saved_and_drawn_but_has_no_current(pair, tmp_path):
    pair.save(tmp_path / "pair.pflux")
    assert pf.load(tmp_path / "pair.pflux").pdf([0.3, 0.1]) == pair.pdf([0.3, 0.1])
    assert pair.plot_landscape().axes[0].get_xlabel() == "x5"
    with pytest.raises(pf.ModelError, match="without variables="):
        pair.current([0, 0])
    with pytest.raises(pf.ModelError, match="unknown variable"):
        pair.marginal("x1")


@pytest.mark.parametrize(
    ("variables", "message"),
    [(["x", "w"], "unknown variable"), ([], "one or more"), (["x", "x"], "different"), (3, "list of names")],
)
def test_bad_variables_are_refused(variables, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.steady(pf.SDE.parse("dx = -x dt + dW1; dy = -y dt + dW2"), variables=variables)


def test_a_method_that_solves_for_all_variables_gives_their_marginal(tmp_path):
    sde = pf.SDE.parse(CHAIN, initial=pf.Gaussian(np.arange(12), 0.1))
    evolution = pf.evolve(sde, 1, variables=["x5", "x4"], checkpoint=(path := tmp_path / "e.pflux"))
    flow = expm(SLOPE)
    covariance = SETTLED + flow @ (0.1 * np.eye(12) - SETTLED) @ flow.T
    exact = multivariate_normal((flow @ np.arange(12))[[4, 3]], covariance[PAIR])
    assert evolution.report.method == "moments" and true_error(pf.load(path).at(1), exact.logpdf) < 1e-3
    with pytest.raises(pf.ModelError, match="its variables are x5, x4"):
        pf.evolve(sde, 1, checkpoint=path)


def test_the_command_line_takes_variables(tmp_path):
    (path := tmp_path / "m.toml").write_text('equations = "dx = -x dt + dW1; dy = -2y dt + dW2"')
    found = json.loads(CliRunner().invoke(app, ["steady", str(path), "--variables", "y", "--json"]).stdout)
    assert found["names"] == ["y"] and found["sd"] == pytest.approx([0.5], rel=1e-3)


def test_an_angle_a_singular_wall_and_a_variable_without_noise():
    sde = pf.SDE.parse(
        "da = -sin(a) dt + dW1; dn = (2 - n) dt + sqrt(n) dW2; dx = v dt; dv = (-x - v) dt + sqrt(2) dW3",
        domain={"a": {"periodic": True}, "n": {"lower": 0}},
    )
    density = pf.steady(sde, 0.04, "paths")

    def exact(x):
        rest = multivariate_normal(np.zeros(2)).logpdf(x[:, 2:])
        return vonmises(2).logpdf(x[:, 0]) + gamma(4, scale=0.5).logpdf(x[:, 1]) + rest

    assert true_error(density, exact) < 1.3 * density.error
    mean = density.expect("n")
    assert abs(mean - 2) < mean.error < 0.05


@pytest.mark.parametrize(("asked", "used"), [("auto", "spectral"), ("paths", "paths")])
def test_the_score_method_gives_way_to_others_that_serve_a_chaotic_attractor(asked, used):
    density = pf.steady(MODELS["lorenz-63"].sde(), 0.08, asked)
    assert density.report.method == used
    for identity in ("x*y - 8z/3", "x^2 - x*y - 1/20"):
        assert abs(found := density.expect(identity)) < found.error / 3


def test_a_fit_that_misses_tol_still_has_the_means_of_its_paths(monkeypatch):
    # Time runs out after the first round, however slow the machine is.
    monkeypatch.setattr(rounds, "refine", lambda each, *_: next(each).result)
    with pytest.raises(pf.NotConverged, match="variables=") as miss:
        pf.steady(pf.SDE.parse(CHAIN), 1e-3, "paths")
    density = miss.value.solution
    square, share = density.expect("x1^2"), density.probability("x1 > 0")
    assert abs(square - SETTLED[0, 0]) < square.error < 0.1 and abs(share - 0.5) < share.error < 0.05
    assert true_error(density, multivariate_normal(cov=SETTLED).logpdf) < 1.5 * density.error
