"""The smooth part of a fit's error, by solving the error's own equation in a small space of functions.

Write the true density as p̂(1 + g). Then, for every test function φ, and with means under p̂,

    E[∇φ·D∇g] − E[g v·∇φ] = E[v·∇φ] = −E[φ r],

where v and r are the fit's velocity and residual. The L1 error is E|g|. A small residual can hide a large
g along slow modes, such as the weights of wells, and this is what finds it.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import TINY, AnyArray, Array, dot
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.layers import Layer
from probflux.solvers.score.networks.perceptron import Perceptron

STEPS = 320
FLATNESS = 300.0  # how much more a slope costs inside a well than on a barrier, when wells are picked out


@dataclass(frozen=True)
class FitSample:
    """A fit, seen at points that come in independent blocks of CHUNK."""

    z: Array
    weights: Array  # importance weights for p̂, of mean 1
    velocity: Array
    residual: Array
    probes: Array  # random vectors of covariance D


@dataclass(frozen=True)
class SlowModes:
    error: float  # E|g|, and no less than its own sampling noise
    correction: Perceptron  # log(1 + g), along the slow modes where g stands above that noise
    corrected: float  # the L1 size of the correction
    crossing: Array | None = None  # each point's part in the passage between wells, if that is rare


def smooth_steps(z: Array, clusters: GaussianMixture, rng: np.random.Generator) -> Layer:
    """The layer of test functions tanh(w·z + b): steps between clusters, and between points.

    A sharp step between two wells is flat inside both, as the slow mode itself is.
    """
    i, j = np.triu_indices(len(clusters.weights), 1)
    pairs = np.resize(rng.permutation(len(i)), STEPS // 2)
    i, j = i[pairs], j[pairs]
    starts = np.concatenate([clusters.means[i], rng.choice(z, STEPS // 2)])
    ends = np.concatenate([clusters.means[j], rng.choice(z, STEPS // 2)])
    directions = ends - starts
    pooled = clusters.covariances[i] + clusters.covariances[j]
    directions[: len(i)] = np.linalg.solve(pooled, directions[: len(i), :, None])[..., 0]  # Fisher's
    sharpness = np.concatenate([12 ** rng.random(STEPS // 2), 0.7 * 5 ** rng.random(STEPS // 2)])
    weights = directions * (2 * sharpness / (dot(directions, ends - starts) + 1e-6))[:, None]
    return weights, -dot(weights, starts + (ends - starts) * rng.uniform(0.4, 0.6, (STEPS, 1)))


def slow_modes(evidence: FitSample, steps: Layer, slow_rate: float) -> SlowModes:
    """Solve for g. Modes that decay more slowly than `slow_rate` may be corrected."""
    blocks = len(evidence.z) // CHUNK
    totals: Array = 0.0
    sources: list[Array] = []
    for block in zip(*(np.split(part, blocks) for part in vars(evidence).values()), strict=True):
        matrices, vectors = _moments(steps, *block)
        totals, sources = totals + matrices / blocks, [*sources, vectors]
    mass, stiffness, roughness, carried, streaming = totals
    means, fluxes, tested, residuals = np.stack(sources, 1)
    mean = means.mean(0)

    if not (np.isfinite(totals).all() and np.trace(mass) - mean @ mean > 1e-9):  # NaN, or all on one point
        return SlowModes(2.0, Perceptron((steps,), np.zeros(STEPS), "tanh", True), 0.0)
    sizes, basis = np.linalg.eigh(mass - np.outer(mean, mean))
    kept = sizes > 1e-9 * sizes[-1]
    basis = basis[:, kept] / np.sqrt(sizes[kept])
    carried = basis.T @ (carried - np.outer(fluxes.mean(0), mean)) @ basis
    stiffness, streaming = basis.T @ stiffness @ basis, basis.T @ streaming @ basis
    # What the current carries out of this space is lost to faster modes. Without this, singular D
    # would leave false slow modes.
    fast = np.trace(stiffness) / len(stiffness) + np.sqrt(np.trace(streaming) / len(streaming))
    stiffness += (streaming - carried @ carried.T) / fast
    order, turn = np.linalg.eigh(stiffness + FLATNESS * basis.T @ roughness @ basis)
    basis, stiffness = basis @ turn, turn.T @ stiffness @ turn
    rates = np.diag(stiffness)
    system = stiffness - turn.T @ carried @ turn + 1e-15 * rates.max() * np.eye(len(rates))
    # A well's weight rests on the few points on its barrier, which the caller may add to.
    # Without noise in every direction, it is the current that carries paths over.
    noises = np.linalg.eigvalsh(evidence.probes.T @ evidence.probes)
    wells = (order < slow_rate) & (rates < slow_rate / 100) & (noises[0] > 1e-6 * noises[-1])
    source = _quieter(fluxes @ basis, -(tested - residuals * mean) @ basis)
    solutions = np.linalg.solve(system, source.T).T
    g, noise = solutions.mean(0), solutions.std(0) / np.sqrt(blocks - 1)

    weights = evidence.weights[: 4 * CHUNK] / evidence.weights[: 4 * CHUNK].sum()
    modes = (np.tanh(evidence.z[: len(weights)] @ steps[0].T + steps[1]) - mean) @ basis
    error = weights @ np.abs(modes @ g)
    floor = weights @ np.abs((solutions - g) @ modes.T).mean(0) / np.sqrt(blocks - 1)
    clear = (np.abs(g) > 4 * noise) & (rates < slow_rate)
    slow = modes[:, clear] @ g[clear]
    shift = np.log(np.clip(1 + slow, 0.05, 20))
    heights = basis[:, clear] @ ((shift - weights @ shift) * weights @ modes[:, clear])
    corrected = weights @ np.abs(slow)
    crossing = _crossing(evidence, steps, basis[:, wells] / np.sqrt(rates[wells])) if wells.any() else None
    correction = Perceptron((steps,), heights, "tanh", True)
    return SlowModes(float(max(error, floor)), correction, float(corrected), crossing)


def _crossing(evidence: FitSample, steps: Layer, modes: Array) -> Array:
    """Each point's part in the modes' Dirichlet form."""

    def part(z: Array, probes: Array) -> Array:
        return (((1 - np.tanh(z @ steps[0].T + steps[1]) ** 2) * (probes @ steps[0].T) @ modes) ** 2).sum(1)

    return evidence.weights * in_chunks(part, evidence.z, evidence.probes)


def _quieter(by_flux: Array, by_residual: Array) -> Array:
    """Blend each block's two estimates of the source by their precision.

    They agree unless mass leaks away, or the residual misses a feature; then the flux is right.
    """
    flux_noise, residual_noise = by_flux.var(0), by_residual.var(0)
    share = residual_noise / (flux_noise + residual_noise + TINY)
    gap = by_flux - by_residual
    share[np.abs(gap.mean(0)) > 7 * gap.std(0) / np.sqrt(len(gap))] = 1
    return by_residual + share * gap


def _moments(
    steps: Layer, z: Array, weights: Array, velocity: Array, residual: Array, probes: Array
) -> tuple[Array, Array]:
    """A block's E[φφ], E[∇φ·D∇φ], the same inside wells, E[φ v·∇φ] and E[(v·∇φ)²]; and the sources."""
    value, spread, inner, carried, sources = map(
        np.asarray, _tests(steps, z, weights, velocity, residual, probes)
    )
    # NumPy's symmetric product takes half the time of XLA's general one.
    matrices = [value.T @ value, spread.T @ spread, inner.T @ inner, carried.T @ value, carried.T @ carried]
    return np.stack(matrices), sources


@compiled
def _tests(
    steps: Layer, z: AnyArray, weights: AnyArray, velocity: AnyArray, residual: AnyArray, probes: AnyArray
) -> tuple[AnyArray, ...]:
    value = jnp.tanh(z @ steps[0].T + steps[1])
    root = jnp.sqrt(weights / len(z))
    slope = root[:, None] * (1 - value**2)
    spread, carried = slope * (probes @ steps[0].T), slope * (velocity @ steps[0].T)
    value = root[:, None] * value
    vectors = [root @ value, root @ carried, (root * residual) @ value, jnp.full(STEPS, root**2 @ residual)]
    return value, spread, spread * jnp.sqrt(jnp.minimum(weights, 1))[:, None], carried, jnp.stack(vectors)
