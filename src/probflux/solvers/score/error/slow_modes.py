"""The smooth part of a fit's error, by a Galerkin solve of the error's own equation.

Write the true density as p̂(1 + g), where p̂ is the fit. For every test function φ, and with means under p̂,

    E[∇φ·D∇g] − E[g v·∇φ] = E[v·∇φ] = −E[φ r],

where v and r are the fit's velocity and residual. The L1 error is E|g|. A small residual can hide a large
g along slow modes, such as the weights of wells, and this is what finds it.

Only the size of g is used. Over a high barrier it can be off in sign, so a fit that was corrected by it
would pass this test while being wrong.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import TINY, AnyArray, Array, Points, dot
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import WORST
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.layers import Layer


@dataclass(frozen=True)
class BasisSettings:
    """The test functions, which are smooth steps. A sharpness is half the rise of tanh's argument."""

    size: int = 320  # more would resolve finer modes, at a cost that grows as the square
    cluster_sharpness: float = 12  # between clusters it is log-uniform from 1 to this, for narrow barriers
    point_sharpness: float = 0.7  # between points it is log-uniform from this ...
    point_sharpness_range: float = 5  # ... to this many times as much, for modes within a well
    middles: tuple[float, float] = (0.4, 0.6)  # where a step lies between its ends, so that repeats differ
    least_variance: float = 1e-9  # beside the largest. A combination of steps that varies less is dropped
    least_energy: float = 1e-4  # the same for the steps on high barriers, whose few points make them noisy
    least_split: float = 1e-3  # the variance under which a step parts no wells that matter


@dataclass(frozen=True)
class ModeSettings:
    """Which modes count as wells, and how their size is found."""

    flatness: float = 300.0  # how much more a slope costs inside a well than on a barrier, to pick out wells
    well_slowness: float = 100  # a well's mode is this many times slower than a slow one
    high_barrier: float = 1e-4  # a step this much slower than a slow mode lies on a barrier of about 14 kT
    least_noise: float = 1e-6  # D counts as singular if its eigenvalues span more than this ratio
    points: int = 4 * CHUNK  # enough for the mean of |g|, once g is known
    disagreement: float = 7  # the standard errors beyond which the two estimates of the source truly differ


BASIS = BasisSettings()
MODES = ModeSettings()


@dataclass(frozen=True)
class FitSample:
    """A fit's velocity and residual at weighted points, which come in independent blocks of CHUNK."""

    z: Points
    weights: Array  # importance weights for p̂, of mean 1
    velocity: Array
    residual: Array
    probes: Array  # random vectors of covariance D


@dataclass(frozen=True)
class SlowModes:
    """The size of the error g, and where the weights of wells are decided."""

    error: float  # E|g|, and no less than its own sampling noise
    crossing: Array | None = None  # each point's part in the passage between wells, if that is rare


def smooth_steps(z: Points, clusters: GaussianMixture, rng: np.random.Generator) -> Layer:
    """Return the layer of test functions tanh(w·z + b): steps between clusters, and between points `z`.

    A sharp step between two wells is flat inside both, as the slow mode itself is.
    """
    half = BASIS.size // 2
    i, j = np.triu_indices(len(clusters.weights), 1)
    pairs = np.resize(rng.permutation(len(i)), half)
    i, j = i[pairs], j[pairs]
    starts = np.concatenate([clusters.means[i], rng.choice(z, half)])
    ends = np.concatenate([clusters.means[j], rng.choice(z, half)])
    directions = ends - starts
    pooled = clusters.covariances[i] + clusters.covariances[j]
    directions[:half] = np.linalg.solve(pooled, directions[:half, :, None])[..., 0]  # Fisher's discriminant
    between_clusters = BASIS.cluster_sharpness ** rng.random(half)
    between_points = BASIS.point_sharpness * BASIS.point_sharpness_range ** rng.random(half)
    sharpness = np.concatenate([between_clusters, between_points])
    weights = directions * (2 * sharpness / (dot(directions, ends - starts) + 1e-6))[:, None]
    return weights, -dot(weights, starts + (ends - starts) * rng.uniform(*BASIS.middles, (BASIS.size, 1)))


def slow_modes(sample: FitSample, steps: Layer, slow_rate: float) -> SlowModes:
    """Solve for g in the span of `steps`. Modes that decay more slowly than `slow_rate` may be wells.

    Each block of points gives its own right-hand side, and the scatter of their solutions is the noise.
    """
    blocks = len(sample.z) // CHUNK
    totals = np.zeros(())
    sources: list[Array] = []
    for block in zip(*(np.split(part, blocks) for part in vars(sample).values()), strict=True):
        matrices, vectors = _moments(steps, *block)
        totals = totals + matrices / blocks
        sources.append(vectors)
    mass, stiffness, roughness, carried, streaming = totals
    means, fluxes, tested, residuals = np.stack(sources, 1)
    mean = means.mean(0)

    if not (np.isfinite(totals).all() and np.trace(mass) - mean @ mean > 1e-9):  # NaN, or all on one point
        return SlowModes(WORST)
    sizes, basis = np.linalg.eigh(mass - np.outer(mean, mean))
    kept = sizes > BASIS.least_variance * sizes[-1]
    basis = basis[:, kept] / np.sqrt(sizes[kept])
    carried = basis.T @ (carried - np.outer(fluxes.mean(0), mean)) @ basis
    stiffness, streaming = basis.T @ stiffness @ basis, basis.T @ streaming @ basis
    # What the current carries out of this space is lost to faster modes. Without this, singular D
    # would leave false slow modes.
    fast = np.trace(stiffness) / len(stiffness) + np.sqrt(np.trace(streaming) / len(streaming))
    stiffness += (streaming - carried @ carried.T) / fast
    penalised_rates, rotation = np.linalg.eigh(stiffness + MODES.flatness * basis.T @ roughness @ basis)
    basis, stiffness = basis @ rotation, rotation.T @ stiffness @ rotation
    rates = np.diag(stiffness)
    system = stiffness - rotation.T @ carried @ rotation + 1e-15 * rates.max() * np.eye(len(rates))
    # A well's weight rests on the few points on its barrier, which the caller may add to.
    # Without noise in every direction, it is the current that carries paths over.
    noises = np.linalg.eigvalsh(sample.probes.T @ sample.probes)
    noisy = noises[0] > MODES.least_noise * noises[-1]
    wells = (penalised_rates < slow_rate) & (rates < slow_rate / MODES.well_slowness) & noisy
    source = _blended_source(fluxes @ basis, -(tested - residuals * mean) @ basis)
    solutions = np.linalg.solve(system, source.T).T

    weights = sample.weights[: MODES.points] / sample.weights[: MODES.points].sum()
    tests = np.tanh(sample.z[: len(weights)] @ steps[0].T + steps[1]) - mean
    error, well_modes = _size(solutions, tests @ basis, weights), basis[:, wells] / np.sqrt(rates[wells])
    if noisy and (over := _over_high_barriers(totals, mean, fluxes, slow_rate)):
        solutions, deepest = over
        error, well_modes = max(error, _size(solutions, tests, weights)), np.hstack([well_modes, deepest])
    return SlowModes(error, _crossing(sample, steps, well_modes) if well_modes.size else None)


def _over_high_barriers(
    matrices: Array, mean: Array, fluxes: Array, slow_rate: float
) -> tuple[Array, Array] | None:
    """Solve for g again, among the steps that lie on high barriers. None if there are no such steps.

    These differ from each other only where the density is tiny, so a basis that is chosen by variance takes
    them for one, and blurs the top of the barrier. This basis is chosen by E[∇φ·D∇φ] instead. The results
    are each block's coefficients on all the steps, and the slowest mode.
    """
    mass, stiffness, _, carried, _ = matrices
    covariance, energies = mass - np.outer(mean, mean), np.diag(stiffness)
    variances = np.diag(covariance)
    high = (
        (variances > BASIS.least_split)
        & (energies > 0)
        & (energies < MODES.high_barrier * slow_rate * variances)
    )
    if not high.any():
        return None
    basis = np.eye(len(mean))[:, high] / np.sqrt(energies[high])
    sizes, rotation = np.linalg.eigh(basis.T @ stiffness @ basis)
    kept = sizes > BASIS.least_energy * sizes[-1]
    basis = basis @ rotation[:, kept] / np.sqrt(sizes[kept])
    system = basis.T @ (stiffness - carried + np.outer(fluxes.mean(0), mean)) @ basis
    slowest = np.linalg.eigh(basis.T @ covariance @ basis)[1][:, -1:]
    return (basis @ np.linalg.solve(system, (fluxes @ basis).T)).T, basis @ slowest


def _size(solutions: Array, functions: Array, weights: Array) -> float:
    """Return E|g|, and no less than its noise, from each block's coefficients on some functions at points."""
    g = solutions.mean(0)
    noise = weights @ np.abs((solutions - g) @ functions.T).mean(0) / np.sqrt(len(solutions) - 1)
    return float(max(weights @ np.abs(functions @ g), noise))


def _crossing(sample: FitSample, steps: Layer, modes: Array) -> Array:
    """Return each point's part in the Dirichlet form E[∇φ·D∇φ] of the `modes`, which lies on the barriers."""

    def part(z: Points, probes: Array) -> Array:
        return (((1 - np.tanh(z @ steps[0].T + steps[1]) ** 2) * (probes @ steps[0].T) @ modes) ** 2).sum(1)

    return sample.weights * in_chunks(part, sample.z, sample.probes)


def _blended_source(by_flux: Array, by_residual: Array) -> Array:
    """Blend each block's two estimates of the source, E[v·∇φ] and −E[φ r], by their precision.

    They agree unless mass leaks away or the residual misses a feature, and then the flux is right.
    """
    flux_noise, residual_noise = by_flux.var(0), by_residual.var(0)
    share = residual_noise / (flux_noise + residual_noise + TINY)
    gap = by_flux - by_residual
    share[np.abs(gap.mean(0)) > MODES.disagreement * gap.std(0) / np.sqrt(len(gap))] = 1
    return by_residual + share * gap


def _moments(
    steps: Layer, z: Points, weights: Array, velocity: Array, residual: Array, probes: Array
) -> tuple[Array, Array]:
    """Return one block's Galerkin matrices and vectors.

    The matrices are E[φφ], E[∇φ·D∇φ], the same inside wells, E[φ v·∇φ] and E[(v·∇φ)²]. The vectors are E[φ],
    E[v·∇φ], E[φ r] and E[r].
    """
    value, spread, inner, carried, sources = map(
        np.asarray, _weighted_tests(steps, z, weights, velocity, residual, probes)
    )
    # NumPy's symmetric product takes half the time of XLA's general one.
    matrices = [value.T @ value, spread.T @ spread, inner.T @ inner, carried.T @ value, carried.T @ carried]
    return np.stack(matrices), sources


@compiled
def _weighted_tests(
    steps: Layer, z: AnyArray, weights: AnyArray, velocity: AnyArray, residual: AnyArray, probes: AnyArray
) -> tuple[AnyArray, ...]:
    """Return the weighted test functions and slopes whose products `_moments` takes, and its vectors."""
    value = jnp.tanh(z @ steps[0].T + steps[1])
    root = jnp.sqrt(weights / len(z))
    slope = root[:, None] * (1 - value**2)
    spread, carried = slope * (probes @ steps[0].T), slope * (velocity @ steps[0].T)
    value = root[:, None] * value
    vectors = [
        root @ value,
        root @ carried,
        (root * residual) @ value,
        jnp.full(BASIS.size, root**2 @ residual),
    ]
    return value, spread, spread * jnp.sqrt(jnp.minimum(weights, 1))[:, None], carried, jnp.stack(vectors)
