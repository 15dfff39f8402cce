"""The spectral method in three variables, against exact densities and the grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal, norm

import probflux as pf
from probflux.numerics.calls import float64
from probflux.solvers.spectral.box import Box, resampled
from probflux.solvers.spectral.transport import Transport

# A fast rotation, with noise that is singular and correlated.
LINEAR = """dx = (-0.1x + 2y) dt + 0.3 dW1; dy = (-2x - 0.3y + 0.5z) dt + 0.3 dW1 + 0.2 dW2
dz = -3z dt + dW2"""
SLOPE = np.array([[-0.1, 2, 0], [-2, -0.3, 0.5], [0, 0, -3]])
NOISE = np.array([[0.3, 0], [0.3, 0.2], [0, 1]])
SETTLED = solve_continuous_lyapunov(SLOPE, -NOISE @ NOISE.T)
MEAN, SPREAD = np.array([2.0, 0, 0]), 0.09 * np.eye(3)
# A tilted double well with memory in its friction, whose density is Boltzmann's.
MEMORY = "dx = v dt; dv = (x - x^3 - 0.05 + u) dt; du = (-v - u) dt + sqrt(2D) dW"


def true_error(density, logpdf):
    x = density.sample(20_000)
    return np.abs(np.expm1(logpdf(x) - density.logpdf(x))).mean()


def linear_law(t):
    turn = expm(SLOPE * t)
    return turn @ MEAN, SETTLED + turn @ (SPREAD - SETTLED) @ turn.T


def test_an_evolution_is_right_at_and_between_its_checkpoints_and_after_saving(tmp_path):
    pf.evolve(pf.SDE.parse(LINEAR), 4, pf.Gaussian(MEAN, SPREAD), method="spectral").save(
        tmp_path / "e.pflux"
    )
    evolution = pf.load(tmp_path / "e.pflux")
    for t in (0.01, 1.13, 4):
        assert true_error(evolution.at(t), multivariate_normal(*linear_law(t)).logpdf) < 1.3 * evolution.error


@pytest.mark.parametrize(("noise", "sd"), [("1", 0.4), ("1", 0), ("sqrt(1 + 0.2x[i]^2)", 0.4)])
def test_an_evolution_against_a_product_of_grids(noise, sd):
    text = f"dx[i] = (x[i] - x[i]^3 + 0.2) dt + {noise} dW[i] for i in 1..{{}}"
    start = {"x": {"mean": 0.3, "sd": sd} if sd else 0.3}
    whole = pf.evolve(pf.SDE.parse(text.format(3)), 1.5, start)
    one = pf.evolve(pf.SDE.parse(text.format(1)), 1.5, start, tol=1e-4)
    assert whole.report.method == "spectral"
    for t in (0.015, 0.13, 1.5):
        assert true_error(whole.at(t), lambda x, t=t: one.at(t).logpdf(x).sum(1)) < 1.3 * whole.error + 3e-4


def test_a_steady_state_has_the_weights_of_its_wells(tmp_path):
    def energy(x):
        return (x**4 / 4 - x**2 / 2 + 0.05 * x) / 0.1

    line = np.linspace(-3, 3, 2001)
    constant = np.log(np.trapezoid(np.exp(-energy(line)), line))
    pf.steady(pf.SDE.parse(MEMORY, {"D": 0.1}), method="spectral").save(tmp_path / "p.pflux")
    density = pf.load(tmp_path / "p.pflux")
    error = true_error(
        density, lambda x: norm.logpdf(x[:, 1:], 0, 0.1**0.5).sum(1) - energy(x[:, 0]) - constant
    )
    assert density.error / 4 < error < 1.3 * density.error
    for sds in (3, 5):  # the second is lost in the ripple, and its error bar must show that
        share = density.probability(f"v > {sds * 0.1**0.5}")
        assert abs(share - norm.sf(sds)) < share.error < 3e-4


def test_mass_that_would_wrap_round_the_box_is_counted():
    text = "dx = (1 - x - x^3) dt + (1 + 0.5tanh(x)) dW1"
    one = pf.steady(pf.SDE.parse(text), 1e-6)
    two = pf.steady(pf.SDE.parse(text + "; dy = -y dt + dW2"), method="spectral", seed=2)
    share = two.probability("x < -1")
    assert abs(share - one.probability("x < -1")) < share.error
    assert (
        true_error(two, lambda x: one.logpdf(x[:, 0]) + norm.logpdf(x[:, 1], 0, 0.5**0.5)) < 1.5 * two.error
    )


def test_a_result_can_be_a_start():
    sde = pf.SDE.parse("dx[i] = -x[i] dt + sqrt(2) dW[i] for i in 1..3")
    start = pf.evolve(sde, 0.3, pf.Gaussian([1, 0, -1], 1), tol=0.05, method="spectral").at(0.3)
    later = pf.evolve(sde, 0.2, start, tol=0.05).at(0.2)
    assert later.mean() == pytest.approx(np.exp(-0.5) * np.array([1, 0, -1]), abs=0.03)
    # Mesh-free methods read a start in compiled code.
    compiled = float64(start.distribution.log_density)(np.array([0.5, 1, -2]))
    assert compiled == pytest.approx(start.logpdf([0.5, 1, -2]))


def test_auto_gives_two_of_three_variables_in_their_order():
    density = pf.steady(pf.SDE.parse(LINEAR), variables=["z", "y"])
    assert density.report.method == "spectral"
    exact = multivariate_normal(cov=SETTLED[np.ix_([2, 1], [2, 1])])
    assert true_error(density, exact.logpdf) < 1.3 * density.error


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MEMORY.replace("2D", "0.03"), "needs paths that mix"),
        ("dx = -2x/(1 + x^2) dt + dW1; dy = -y dt + dW2; dz = -z dt + dW3", "power law"),
    ],
)
def test_what_a_box_would_get_wrong_is_refused(text, cause):
    with pytest.raises(pf.NotConverged, match=cause):
        pf.steady(pf.SDE.parse(text), method="spectral")


def test_a_well_that_would_lie_between_the_nodes_is_not_passed_over():
    well = "dx = (-x - 15000(x - 1)*exp(-5000(x - 1)^2)) dt + dW1; dy = -y dt + dW2; dz = -z dt + dW3"
    with pytest.raises(pf.NotConverged, match="too narrow"):
        pf.evolve(pf.SDE.parse(well), 5, pf.Gaussian([0, 0, 0], 0.1), method="spectral", max_seconds=20)


def test_a_semi_lagrangian_step_is_of_second_order():
    box, generator = (
        Box(np.array([[-4.0, 4], [-4, 4], [-2.5, 2.5]]), (80, 80, 48)),
        pf.SDE.parse(LINEAR).generator,
    )
    errors = []
    for step in (0.2, 0.1):
        operator = Transport.of(generator, box, np.arange(np.prod(box.shape)), step)
        x = box.places(operator.nodes)
        start, end = (multivariate_normal(*linear_law(t)).pdf(x) * box.spacings.prod() for t in (0, 1))
        errors.append(np.abs(operator.stepper()(start.astype(np.float32), 1.0) - end).sum())
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.15)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-30, 30), st.floats(0.01, 3), st.integers(24, 40))
def test_a_wave_is_carried_round_a_circle_with_its_mass(speed, span, nodes):
    sde = pf.SDE.parse("da = w dt + 0.5 dW", {"w": speed}, domain={"a": {"periodic": True}})
    box = Box(sde.generator.domain.bounds, (nodes,))
    [a] = box.lines
    operator = Transport.of(sde.generator, box, np.arange(nodes), 0.25)
    later = operator.stepper()((1 + np.cos(a)).astype(np.float32), span)
    np.testing.assert_allclose(later, 1 + np.exp(-span / 8) * np.cos(a - speed * span), atol=1e-3)
    assert resampled(later, (2 * nodes,)).sum() == pytest.approx(nodes, rel=1e-5)
