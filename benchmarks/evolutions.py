"""Models whose density is known exactly at every time."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import probflux as pf
from benchmarks import problems


@dataclass(frozen=True)
class Evolving:
    sde: pf.SDE
    t_end: float
    at: Callable  # t -> the exact law then, as a steady Problem


def linear(slope, shift, noise, weights, means, covariances, t_end):
    """dx = (slope(t) x + shift(t)) dt + noise(t) dW keeps a Gaussian mixture one; its moments obey ODEs."""
    dim = len(means[0])

    def moments(t, state):
        a, s = slope(t, np), noise(t, np)
        mean, cov = state[:dim], state[dim:].reshape(dim, dim)
        return np.concatenate([a @ mean + shift(t, np), (a @ cov + cov @ a.T + s @ s.T).ravel()])

    def at(t):
        starts = [np.concatenate([mean, np.ravel(cov)]) for mean, cov in zip(means, covariances, strict=True)]
        ends = np.stack(
            [solve_ivp(moments, (0, t), start, rtol=1e-10, atol=1e-12).y[:, -1] for start in starts]
        )
        return problems.gaussians(weights, ends[:, :dim], ends[:, dim:].reshape(-1, dim, dim), None)

    start = pf.Mixture(weights, list(map(pf.Gaussian, means, covariances)))
    sde = pf.SDE(
        lambda t, x: slope(t, jnp) @ x + shift(t, jnp), lambda t, x: noise(t, jnp), dim=dim, initial=start
    )
    return Evolving(sde, t_end, at)


def paper():
    """The self-consistency paper's example."""
    pull = np.diag([1 / 1.1, 1 / 0.9])
    fields = (lambda t, xp: -pull, lambda t, xp: pull @ [4.0, 4.0], lambda t, xp: 2**0.5 * np.eye(2))
    return linear(*fields, [1.0], [[-4.0, -4.0]], [np.diag([0.7, 1.3])], 3.0)


def mixture():
    """Unequal weights in ten dimensions, under a drift and a noise that change in time."""
    turn, axis = np.roll(np.eye(10), 1, 1) - np.roll(np.eye(10), -1, 1), np.linspace(-1, 1, 10)
    return linear(
        lambda t, xp: -(0.5 + 0.3 * xp.sin(2 * t)) * np.eye(10) + 0.4 * turn,
        lambda t, xp: xp.cos(t + 3 * axis),
        lambda t, xp: (0.8 + 0.2 * xp.cos(3 * t)) * np.eye(10),
        [0.7, 0.3],
        [axis, -axis],
        [0.6 * np.eye(10), np.diag(0.8 + 0.3 * axis)],
        1.5,
    )


def splitting():
    """A bump splits into two unequal ones along x, while the plane is bent into a parabola."""
    weights, speeds = np.array([0.65, 0.35]), np.array([1.0, -1.2])

    def logs(t, x):
        return np.log(weights / np.pi) - (x[0] - speeds * t) ** 2 - (x[1] - 0.15 * t * x[0] ** 2) ** 2

    def logpdf(t, x):
        return jax.nn.logsumexp(logs(t, x))

    def drift(t, x):
        along = jax.nn.softmax(logs(t, x)) @ speeds
        return jnp.array([along, 0.15 * x[0] ** 2 + 0.3 * t * x[0] * along]) + jax.grad(logpdf, 1)(t, x) / 2

    def at(t):
        def sample(rng, n):
            x = t * rng.choice(speeds, n, p=weights) + rng.normal(0, 0.5**0.5, n)
            return np.column_stack([x, 0.15 * t * x**2 + rng.normal(0, 0.5**0.5, n)])

        return problems.Problem(2, lambda x: logpdf(t, x), sample, None)

    return Evolving(pf.SDE(drift, 1.0, dim=2, initial=pf.Gaussian([0, 0], 0.5)), 1.5, at)


def point_start():
    """Beneš's model from a point: two Gaussians that move apart."""
    weights = np.exp([0.3, -0.3]) / (2 * np.cosh(0.3))
    sde = pf.SDE.parse("dx = tanh(x) dt + dW", initial={"x": 0.3})
    return Evolving(
        sde, 4.0, lambda t: problems.gaussians(weights, [[0.3 + t], [0.3 - t]], [[[t]]] * 2, None)
    )


EVOLUTIONS = {"paper": paper, "splitting": splitting, "mixture-10": mixture, "point-start": point_start}
