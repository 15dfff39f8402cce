from dataclasses import replace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import probflux as pf
from probflux.model.start import truncated
from probflux.numerics.frame import Frame
from probflux.numerics.trainable import Trainable
from probflux.solvers.flow.evolution import FlowEvolution
from probflux.solvers.flow.flow_map import FlowMap
from probflux.solvers.flow.losses import Trajectories, trajectory_loss
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import EDGE, Window

pytestmark = pytest.mark.usefixtures("x64")

PLANE = pf.SDE.parse("dx = -x^3 dt + dW1; dy = (x - y) dt + (1 + sin(x)/3) dW2")
NODES = np.linspace(-EDGE, EDGE, 65)


class Known(Trainable):
    """A velocity given as a function of (z, s)."""

    function: object

    def __call__(self, z, s):
        return self.function(z, s)


def stream_of(sde, network):
    """In the user's own variables, over the times from 0 to 3, with s = t − 1.5."""
    chart = Chart.straight(sde.domain)
    frame = Frame.aligned(np.zeros(len(chart.sources)), np.ones(len(chart.sources)))
    return FlowMap(Window.following(np.linspace(0, 2 * EDGE, 6), [frame] * 6, 1e12), chart, network)


def shaken(features, outputs, rng):
    network = VelocityNetwork.at_rest(features, outputs, rng)
    network = replace(network, affine=network.affine[..., :6])  # random terms of high degree are no fit's
    return network.moved(0.03 * rng.standard_normal(len(network.parameters)))


def start(x):
    return -(x[0] ** 4) / 4 + jnp.sin(x[0] * x[1]) - x[1] ** 2


def test_propositions_2_to_4_against_a_known_flow():
    def back(x):  # the inverse of the flow of (−x³/10, x²) over a time of 3
        first = x[0] / jnp.sqrt(1 - 0.6 * x[0] ** 2)
        return jnp.array([first, x[1] - 5 * jnp.log1p(0.6 * first**2)])

    def exact(x):
        return start(back(x)) + jnp.linalg.slogdet(jax.jacfwd(back)(x))[1]

    flow_map = stream_of(PLANE, Known(lambda z, s: jnp.array([-(z[0] ** 3) / 10, z[0] ** 2])))
    path = jax.jit(lambda x: flow_map.carried(NODES, flow_map.started(start, -EDGE, x, 2)))(
        np.array([0.7, -0.4])
    )
    end, *found = (part[-1] for part in path)
    for derivative in found:
        np.testing.assert_allclose(derivative, jax.jit(exact)(end), rtol=1e-5, atol=1e-6)
        exact = jax.jacfwd(exact)


@pytest.mark.parametrize(("factor", "vanishes"), [(1.0, True), (1.1, False)])
def test_the_potential_vanishes_for_the_true_velocity(factor, vanishes):
    def velocity(z, s):
        mean, variance = 2 * jnp.exp(-s - EDGE), 1 - jnp.exp(-2 * (s + EDGE)) / 2
        return factor * ((z - mean) / variance - z)

    sde = pf.SDE.parse("dx = -x dt + sqrt(2) dW")
    flow_map = stream_of(sde, Known(velocity))
    state = flow_map.started(pf.Gaussian(2, 0.5).log_density, -EDGE, jnp.array([1.3]), 2)
    assert (trajectory_loss(flow_map, sde.generator, state, steps=256) < 1e-6) == vanishes


def test_the_adjoint_gradient_equals_direct_differentiation(rng):
    flow_map = stream_of(PLANE, shaken(2, 2, rng))
    state = flow_map.started(start, -EDGE, jnp.array([0.7, -0.4]), 0)

    def gradient(adjoint):
        def loss(network):
            return trajectory_loss(replace(flow_map, network=network), PLANE.generator, state, adjoint, 128)

        return ravel_pytree(jax.jit(jax.grad(loss))(flow_map.network))[0]

    direct = gradient(diffrax.RecursiveCheckpointAdjoint())
    np.testing.assert_allclose(gradient(None), direct, atol=1e-4 * np.abs(direct).max())


def test_the_jacobian_against_finite_differences(rng):
    flow_map = stream_of(PLANE, network := shaken(2, 2, rng))
    states = jax.vmap(lambda x: flow_map.started(start, -EDGE, x, 0))(rng.standard_normal((3, 2)) / 2)
    batch = Trajectories(
        flow_map, lambda _: PLANE.generator, [(NODES, states, np.zeros((3, len(NODES), 2, 0)))]
    )
    step = rng.standard_normal(len(network.parameters))
    exact = (
        batch.residuals(network.moved(1e-6 * step)) - batch.residuals(network.moved(-1e-6 * step))
    ) / 2e-6
    np.testing.assert_allclose(batch.jacobian(network).times(step), exact, atol=0.01 * np.abs(exact).max())


def test_any_flow_on_a_circle_is_periodic_and_has_unit_mass(rng):
    sde = pf.SDE.parse("dx = dW", domain={"x": {"lower": -1, "upper": 2, "periodic": True}})
    flow = FlowEvolution.of(
        truncated(pf.Gaussian(1.8, 0.5), sde.domain), [stream_of(sde, shaken(12, 1, rng))]
    )
    shape, line = flow.at(2.0, 0.01, rng).distribution, np.linspace(-1, 2, 400)[:, None]
    assert np.trapezoid(density := np.exp(shape.logpdf(line)), line[:, 0]) == pytest.approx(1, abs=1e-5)
    assert density[0] == pytest.approx(density[-1]) and np.ptp(density) > 0.05
    np.testing.assert_allclose(flow.velocity(1.0, line + 3), flow.velocity(1.0, line), atol=1e-12)


def test_the_papers_training_fits_a_flow():
    law, adam = pf.Gaussian(0.5, 0.2), pf.Adam(200, 0.003, 16)
    found = pf.evolve(pf.SDE.parse("dx = -x^3 dt + dW"), 0.2, law, tol=0.03, optimizer=adam)
    assert (found.report.method, found.report.steps) == ("flow", 200) and found.report.potential < 1e-3
