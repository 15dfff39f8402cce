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


def mixture(dim):
    """Unequal weights, under a drift and a noise that change in time."""
    turn, axis = np.roll(np.eye(dim), 1, 1) - np.roll(np.eye(dim), -1, 1), np.linspace(-1, 1, dim)
    return linear(
        lambda t, xp: -(0.5 + 0.3 * xp.sin(2 * t)) * np.eye(dim) + 0.4 * turn,
        lambda t, xp: xp.cos(t + 3 * axis),
        lambda t, xp: (0.8 + 0.2 * xp.cos(3 * t)) * np.eye(dim),
        [0.7, 0.3],
        [axis, -axis],
        [0.6 * np.eye(dim), np.diag(0.8 + 0.3 * axis)],
        1.5,
    )


def splitting(dim=2):
    """A bump splits into two unequal ones along x, while the other axes are bent into parabolas."""
    weights, speeds = np.array([0.65, 0.35]), np.array([1.0, -1.2])
    bends = np.array([0.15, -0.1])[: dim - 1]

    def logs(t, x):
        return (
            np.log(weights / np.pi)
            - (x[0] - speeds * t) ** 2
            - ((x[1:] - bends * t * x[0] ** 2) ** 2).sum()
            - (dim - 2) * np.log(np.pi) / 2
        )

    def logpdf(t, x):
        return jax.nn.logsumexp(logs(t, x))

    def drift(t, x):
        along = jax.nn.softmax(logs(t, x)) @ speeds
        return jnp.append(along, bends * (x[0] ** 2 + 2 * t * x[0] * along)) + jax.grad(logpdf, 1)(t, x) / 2

    def at(t):
        def sample(rng, n):
            x = t * rng.choice(speeds, n, p=weights) + rng.normal(0, 0.5**0.5, n)
            return np.column_stack([x, bends * t * x[:, None] ** 2 + rng.normal(0, 0.5**0.5, (n, dim - 1))])

        return problems.Problem(dim, lambda x: logpdf(t, x), sample, None)

    return Evolving(pf.SDE(drift, 1.0, dim=dim, initial=pf.Gaussian([0] * dim, 0.5)), 1.5, at)


def point_start():
    """Beneš's model from a point: two Gaussians that move apart."""
    weights = np.exp([0.3, -0.3]) / (2 * np.cosh(0.3))
    sde = pf.SDE.parse("dx = tanh(x) dt + dW", initial={"x": 0.3})
    return Evolving(
        sde, 4.0, lambda t: problems.gaussians(weights, [[0.3 + t], [0.3 - t]], [[[t]]] * 2, None)
    )


def growth():
    """Geometric Brownian motion from a point, on a half-line."""
    sde = pf.SDE.parse("dx = 0.3x dt + 0.6x dW", domain={"x": {"lower": 0}}, initial={"x": 2})

    def at(t):
        centre, sd = np.log(2) + 0.12 * t, 0.6 * t**0.5

        def logpdf(x):
            return jax.scipy.stats.norm.logpdf(jnp.log(x[0]), centre, sd) - jnp.log(x[0])

        return problems.Problem(1, logpdf, lambda rng, n: rng.lognormal(centre, sd, (n, 1)), None)

    return Evolving(sde, 2.0, at)


def torus(variance=2.0, modes=48):
    """Two coupled phases, one of them driven round. The truth is from a Fourier series."""
    text = "dx = (1 + 0.8 sin(y - x)) dt + 0.8 dW1; dy = (0.8 sin(x - y) - 0.6 sin(y)) dt + 0.8 dW2"
    domain = {name: {"periodic": True} for name in "xy"}
    sde = pf.SDE.parse(text, domain=domain, initial=pf.Gaussian([5.8, 0.5], variance))
    line, k = np.arange(modes) * 2 * np.pi / modes, np.fft.fftfreq(modes, 1 / modes)
    (x, y), (kx, ky) = np.meshgrid(line, line, indexing="ij"), np.meshgrid(k, k, indexing="ij")
    drifts = 1 + 0.8 * np.sin(y - x), 0.8 * np.sin(x - y) - 0.6 * np.sin(y)
    start = np.exp(-1j * (5.8 * kx + 0.5 * ky) - variance * (kx**2 + ky**2) / 2) / (2 * np.pi) ** 2

    def rates(t, series):
        series = series.reshape(kx.shape)
        carried = (np.fft.fft2(drift * np.fft.ifft2(series)) for drift in drifts)
        return (-1j * (kx * next(carried) + ky * next(carried)) - 0.32 * (kx**2 + ky**2) * series).ravel()

    def at(t):
        series = solve_ivp(rates, (0, t), start.ravel(), rtol=1e-9, atol=1e-12).y[:, -1].reshape(kx.shape)

        def density(point, xp):
            return ((xp.exp(1j * point[..., :1] * k) @ series) * xp.exp(1j * point[..., 1:] * k)).sum(-1).real

        def sample(rng, n):
            points = rng.uniform(0, 2 * np.pi, (24 * n, 2))
            heights = density(points, np)
            return points[rng.random(len(points)) * heights.max() < heights][:n]

        return problems.Problem(2, lambda point: jnp.log(density(point, jnp)), sample, None)

    return Evolving(sde, 2.0, at)


def draining():
    """Drifting motion in three dimensions beside an absorbing wall, by the method of images."""
    text = "dx = -0.3 dt + dW1; dy = -y dt + dW2; dz = -z dt + dW3"
    wall = {"x": {"lower": 0, "lower_wall": "absorbing"}}
    sde = pf.SDE.parse(text, domain=wall, initial=pf.Gaussian([1.5, 0, 0], [0, 0.5, 0.5]))

    def at(t):
        def logpdf(x):
            free = jax.scipy.stats.norm.logpdf(x, np.array([1.5 - 0.3 * t, 0, 0]), np.sqrt([t, 0.5, 0.5]))
            return free.sum() + jnp.log(-jnp.expm1(-3 * x[0] / t))

        def sample(rng, n):
            x = rng.normal([1.5 - 0.3 * t, 0, 0], np.sqrt([t, 0.5, 0.5]), (n, 3))
            return x[rng.random(n) < -np.expm1(-3 * x[:, 0] / t)]

        return problems.Problem(3, logpdf, sample, None)

    return Evolving(sde, 2.0, at)


EVOLUTIONS = {
    "paper": paper,
    "splitting": splitting,
    "splitting-3": lambda: splitting(3),
    "torus": torus,
    "torus-narrow": lambda: torus(0.3),
    "point-start": point_start,
    "growth": growth,
    "draining-3": draining,
    "mixture-10": lambda: mixture(10),
    "mixture-50": lambda: mixture(50),
}
