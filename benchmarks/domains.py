"""Steady models with walls, periodic axes, heavy tails and real units, whose density is known exactly."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats as jstats
from scipy import special, stats

from benchmarks.problems import Problem, by_inversion, stirred


def torus():
    """Three angles, each drawn to the one before, under a current."""
    pulls, lags = np.array([1.2, 1.5, 0.8]), np.array([0.3, 1.0, -2.0])

    def logpdf(x):
        turns = x - jnp.pad(x[:-1], (1, 0)) - lags
        return (pulls * jnp.cos(turns) - np.log(2 * np.pi * special.i0(pulls))).sum()

    def sample(rng, n):
        return rng.vonmises(lags, pulls, (n, 3)).cumsum(1) % (2 * np.pi)

    domain = {f"x{i}": {"periodic": True} for i in (1, 2, 3)}
    return stirred(Problem(3, logpdf, sample, 1.0, domain=domain))


def wall():
    """Most of the mass lies against a wall, which the correlated noise meets at a slant."""
    noise = np.array([[1.0, 0, 0], [0.5, 0.9, 0], [0, -0.3, 0.8]])

    def logpdf(x):
        kicks = jnp.array([x[0] + 0.3, x[1] - 0.4 * x[0] ** 2, x[2] - jnp.sin(x[1])])
        return jstats.norm.logpdf(kicks).sum() - stats.norm.logsf(0.3)

    def sample(rng, n):
        x = stats.truncnorm(0.3, np.inf, -0.3).rvs(n, random_state=rng)
        y = 0.4 * x**2 + rng.standard_normal(n)
        return np.column_stack([x, y, np.sin(y) + rng.standard_normal(n)])

    def stirring(x):  # none of it crosses the wall
        upper = jnp.zeros((3, 3)).at[0, 1].set(jnp.tanh(x[0]) / 2).at[1, 2].set(0.5)
        return upper - upper.T

    problem = Problem(3, logpdf, sample, lambda t, x: noise, domain={"x1": {"lower": 0}})
    return replace(problem, drift=problem.drift_with(stirring))


def power_law():
    """A correlated Student law with 3 degrees of freedom, under a current."""
    shape = np.array([[1, 0.5, 0], [0.5, 2, -0.4], [0, -0.4, 0.7]])
    law, precision = stats.multivariate_t(np.zeros(3), shape, df=3), np.linalg.inv(shape)

    def logpdf(x):
        return law.logpdf(np.zeros(3)) - 3 * jnp.log1p(x @ precision @ x / 3)

    problem = Problem(3, logpdf, lambda rng, n: law.rvs(n, random_state=rng), 1.0)
    return replace(problem, drift=problem.drift_with(lambda x: 0.4 * (np.eye(3, k=1) - np.eye(3, k=-1))))


def beads():
    """Three trapped beads on stiffening springs, in SI units, with noise on their velocities alone."""
    mass, damping, heat, length = 2.8e-14, 5e-10, 4.1e-21, 2e-8
    kick, log_total = by_inversion(lambda y: -(y**2) / 4 - y**4 / 8, -6, 6)
    speed = (heat / mass) ** 0.5

    def stretches(x):
        return (x - jnp.pad(x[:-1], (1, 0))) / length

    def logpdf(x):
        y = stretches(x[:3])
        return (
            -(y**2) / 4 - y**4 / 8 - log_total - np.log(length) + jstats.norm.logpdf(x[3:], 0, speed)
        ).sum()

    def drift(t, x):
        y = stretches(x[:3])
        tension = heat / length * (y + y**3) / 2
        return jnp.concatenate([x[3:], (jnp.pad(tension[1:], (0, 1)) - tension - damping * x[3:]) / mass])

    def sample(rng, n):
        return np.hstack([length * kick(rng, (n, 3)).cumsum(1), rng.normal(0, speed, (n, 3))])

    return Problem(6, logpdf, sample, (2 * damping * heat) ** 0.5 / mass * np.eye(6, 3, -3), drift)


def wright_fisher():
    """An allele's frequency, whose density is infinite at both ends."""
    return Problem(
        1,
        lambda x: jstats.beta.logpdf(x[0], 0.4, 0.7),
        lambda rng, n: rng.beta(0.4, 0.7, (n, 1)),
        lambda t, x: jnp.sqrt(x * (1 - x))[:, None],
        lambda t, x: 0.2 * (1 - x) - 0.35 * x,
        domain={"x1": {"lower": 0, "upper": 1}},
    )


DOMAINS = {
    "torus-3": torus,
    "wall-3": wall,
    "power-law-3": power_law,
    "beads-6": beads,
    "wright-fisher": wright_fisher,
}
