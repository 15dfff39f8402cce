"""The pieces of the paths method, against quadrature and automatic derivatives."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probflux as pf
from probflux.model.domain import Domain
from probflux.numerics.arrays import lattice
from probflux.numerics.calls import float64
from probflux.solvers.meshfree.chart import LOG, STRAIGHT, Chart
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.paths.coordinates import Moments, MovingFrame
from probflux.solvers.paths.density import AutoregressiveFit
from probflux.solvers.paths.network import AutoregressiveNetwork
from probflux.solvers.paths.training import equation_jets, residual

RANGES = {"open": {}, "half": {"lower": -0.5}, "both": {"lower": -1, "upper": 2}, "angle": {"periodic": True}}


def random_network(chart, sequence, moving, rng):
    """A network whose mixtures depend strongly on their inputs."""
    network = AutoregressiveNetwork.fresh(chart, np.array(sequence), moving, rng)
    for group in network.groups:
        group.layers[-1][:] += 0.1 * rng.standard_normal(group.layers[-1].shape)
    return network


@pytest.mark.parametrize(("first", "second"), [("open", "half"), ("angle", "both"), ("half", "angle")])
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
@float64
def test_any_weights_give_a_density_that_is_normalised_and_sampled_exactly(first, second, seed):
    rng, sequence = np.random.default_rng(seed), np.array([1, 0])
    chart = Chart.straight(domain := Domain.read({"x": RANGES[first], "y": RANGES[second]}, "xy", {}))
    cloud = domain.fold(rng.multivariate_normal([0.3, 0.5], [[0.4, 0.2], [0.2, 0.5]], 2000))
    frame, clock = MovingFrame.fixed(chart, sequence, cloud).at(0.0, 2)
    fit = AutoregressiveFit(chart, frame, random_network(chart, sequence, False, rng), clock)
    edges = [np.linspace(*ends, 301) for ends in np.clip(domain.bounds, -9, 9)]
    x = lattice([(own[1:] + own[:-1]) / 2 for own in edges])
    masses = np.exp(fit.logpdf(x)) * np.prod([own[1] - own[0] for own in edges])
    assert masses.sum() == pytest.approx(1, abs=3e-3)

    def waves(x):
        return np.column_stack([np.cos(x), np.sin(x), np.sin(x[:, 0] - 2 * x[:, 1])])

    np.testing.assert_allclose(waves(fit.draw(rng.random((2**16, 2)))).mean(0), masses @ waves(x), atol=0.012)


@float64
def test_jets_give_the_residual_that_automatic_derivatives_do():
    rng = np.random.default_rng(0)
    generator = pf.SDE.parse(
        "da = sin(a + y*t) dt + (1 + 0.3cos(a)) dW1; dy = (1 - y*x) dt + y dW2; dx = y dt + 0.4 dW1 + x dW2",
        domain={"a": {"periodic": True}, "y": {"lower": 0}, "x": (-2, 3)},
    ).generator
    chart = Chart(generator.domain, (STRAIGHT, LOG[0], STRAIGHT), np.zeros(3), np.ones(3))
    times, sequence = np.linspace(0, 1, 5), np.array([2, 0, 1])
    moments = [Moments(chart, rng.normal(t, 0.5 + t / 4, (200, 3))) for t in times]
    frame = jax.tree.map(jax.numpy.asarray, MovingFrame.through(chart, sequence, times, times**2, moments))
    network, x, t = random_network(chart, sequence, True, rng), rng.uniform(0.2, 1.5, (8, 3)), np.asarray(0.4)

    def log_density(t, point):
        return network.logpdf(frame.standardised(chart, t, point[:, None]))[0]

    def derivatives(point):
        return *jax.grad(log_density, (0, 1))(t, point), jax.hessian(log_density, 1)(t, point)

    rate, score, hessian = map(np.asarray, jax.jit(jax.vmap(derivatives))(x))
    own = SteadyOperator.unscaled(generator).at(x, 0.4)
    expected = rate + own.residual(score, (own.diffusion * hessian).sum((1, 2)))

    def by_jets(x):
        jets, divergence = equation_jets(generator, chart, frame, t, x)
        return residual(network.logpdf(jets), divergence)

    np.testing.assert_allclose(jax.jit(by_jets)(x.T), expected, rtol=1e-6)
