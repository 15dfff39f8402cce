"""A steady state as a sum of many Gaussians, fitted to millions of simulated points.

It serves what a network can't resolve, such as the thin sheets of a chaotic attractor, to a few per cent.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from probflux.arrays import Array, chunks, compiled, in_chunks, on_all_cores
from probflux.errors import ModelError
from probflux.estimation.blend import with_light_wells
from probflux.estimation.gaussians import Gaussians
from probflux.estimation.mixture import GaussianMixture, monomials
from probflux.estimation.shape import Shape
from probflux.fitting.budget import Budget
from probflux.methods.cross_check import stays_put
from probflux.methods.request import Outcome
from probflux.model.checks import require_smooth
from probflux.model.frame import Frame
from probflux.model.sde import SDE
from probflux.simulation.burn_in import burn_in
from probflux.simulation.supply import PATHS, mixed, snapshots
from probflux.simulation.wells import among_heavy_wells, require_connected

FIRST, MOST = 32, 2048  # components
STEPS = 60  # of EM, at each size
MOMENTUM = 0.8
CELLS = 256  # at most, into which each component is cut for the error
SLICES = 48
AIM = 0.75  # of `tol`


def solve(sde: SDE, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    if sde.domain.bounded:
        raise ModelError("the paths method serves steady states without bounds only")
    budget.stage("simulating")
    ensemble, home, found = burn_in(sde, rng, budget.on_time)
    ensemble, wells, light = among_heavy_wells(sde, ensemble, found.points, home.scale, rng)
    require_smooth(sde, ensemble.x, wells=wells)
    dt = float(ensemble.shared_step) / 2
    x = mixed(sde, ensemble.x, dt / 2, rng, budget.on_time)
    require_connected(sde, wells, x, x[:0])
    frame = Frame.whiten(x)
    # The judging paths take half the step, so that the error covers the step's bias.
    training, judging = (map(frame.to_frame, snapshots(sde, x, step, rng)) for step in (dt, dt / 2))
    mixture = GaussianMixture.fit(frame.to_frame(x), FIRST, rng)
    best, steps = (np.inf, mixture), 0
    while True:
        budget.stage(f"fitting {len(mixture.weights)} Gaussians")
        with budget.limited(0.7):  # the rest is for judging it
            mixture, steps = _fitted(mixture, training, budget), steps + STEPS
        budget.stage("checking")
        error = _distance(mixture, islice(judging, 0, None, 2), AIM * tol, rng, budget)
        best = min(best, (error, mixture), key=lambda pair: pair[0])
        budget.reached(best[0])
        if error < AIM * tol or len(mixture.weights) >= MOST or not budget.on_time():
            break
        mixture = _split(mixture)
    error, mixture = best
    shape: Shape = Gaussians.of(mixture.transformed(frame.centre, frame.scale[:, None] * frame.axes))
    shape, more = with_light_wells(shape, light)
    outcome = Outcome("paths", shape, {"shape": error} | more, PATHS, steps)
    return outcome.checked(lambda: stays_put(sde, shape, error, rng, ensemble), budget)


def _fitted(mixture: GaussianMixture, supply: Iterator[Array], budget: Budget) -> GaussianMixture:
    """EM on fresh points at every step, with momentum. The result is the mean over its last third."""
    count, history, earlier = -(-256 * len(mixture.weights) // PATHS), list[Array](), mixture
    for _ in range(STEPS):
        z = np.concatenate(list(islice(supply, count)))
        kernel = partial(_sums, mixture.coefficients().astype(np.float32))
        sums = sum(map(np.float64, on_all_cores(kernel, chunks(z.astype(np.float32), size=4096), np.asarray)))
        history.append(
            sums + 1e-3 * monomials(mixture.means)
        )  # so that an empty component stays in its place
        plain = _from_sums(history[-1], mixture)
        earlier, mixture = mixture, _carried_on(plain, mixture, earlier)
        if not budget.on_time():
            break
    return _from_sums(sum(history[2 * len(history) // 3 :]), plain)


def _from_sums(sums: Array, before: GaussianMixture) -> GaussianMixture:
    """No component may be thinner than the sums' single precision can tell."""
    found = GaussianMixture.from_sums(sums, before.covariances + 1e-3 * np.eye(before.means.shape[1]))
    sizes, axes = np.linalg.eigh(found.covariances)
    sizes = np.maximum(sizes, 2e-6 * (1 + (found.means**2).sum(1, keepdims=True)))
    return replace(found, covariances=axes * sizes[:, None] @ axes.mT)


def _carried_on(new: GaussianMixture, now: GaussianMixture, before: GaussianMixture) -> GaussianMixture:
    """`new`, plus a share of the last step. Covariances move by their factors, and so stay positive."""
    root, *roots = (np.linalg.cholesky(part.covariances) for part in (new, now, before))
    root += MOMENTUM * (roots[0] - roots[1])
    weights = new.weights * (now.weights / before.weights) ** MOMENTUM
    covariances = 0.99 * root @ root.mT + 0.01 * new.covariances
    return GaussianMixture(
        weights / weights.sum(), new.means + MOMENTUM * (now.means - before.means), covariances
    )


def _split(mixture: GaussianMixture) -> GaussianMixture:
    """Each component in two, along its longest axis, with the same mean and covariance."""
    sizes, axes = np.linalg.eigh(mixture.covariances)
    shift = 0.6 * np.sqrt(sizes[:, -1:]) * axes[..., -1]
    covariances = mixture.covariances - shift[:, :, None] * shift[:, None]
    return GaussianMixture.blend(
        [(0.5, GaussianMixture(mixture.weights, mixture.means + s, covariances)) for s in (shift, -shift)]
    )


def _distance(
    mixture: GaussianMixture, supply: Iterator[Array], aim: float, rng: np.random.Generator, budget: Budget
) -> float:
    """The root of χ², over cells that are equally likely within each component.

    Each is cut into boxes, and again into thin slices across its thinnest axis. The worse of the two counts.
    Two independent halves of the paths are tallied, so that the product of their deviations is free of noise.
    """
    (size, dim), coefficients = mixture.means.shape, mixture.coefficients().astype(np.float32)
    (variances, axes), bins = np.linalg.eigh(mixture.covariances), min(16, int(CELLS ** (1 / dim)))
    cuts = np.full(dim, bins), np.r_[SLICES, np.ones(dim - 1, int)]
    tallies = [np.zeros((2, size, cut.prod())) for cut in cuts]
    while True:
        z = np.concatenate(list(islice(supply, max(16, size // 16))))
        owners = in_chunks(
            partial(_owners, coefficients), z.astype(np.float32), rng.random(len(z), np.float32), size=512
        )
        local = ndtr(
            np.einsum("ni,nij->nj", z - mixture.means[owners], (axes / np.sqrt(variances[:, None]))[owners])
        )
        found = []
        for cut, tally in zip(cuts, tallies, strict=True):
            cells = np.ravel_multi_index(np.minimum(cut * local, cut - 1).astype(int).T, cut)
            np.add.at(tally, (np.arange(len(z)) // (PATHS // 2) % 2, owners, cells), 1)
            expected = mixture.weights[:, None] / cut.prod()
            one, other = tally / (tally.sum() / 2) - expected
            found.append(
                ((one * other / expected).sum(), np.linalg.norm((one - other) ** 2 / expected) / np.sqrt(12))
            )
        square, noise = np.max(found, 0)
        if noise < max(square, aim**2 - square) / 4 or tally.sum() > 2**25 or not budget.on_time():
            return float(np.fmin(np.sqrt(max(square, 0) + noise), 2.0))


def _shares(coefficients: Array, z: Array) -> Array:
    logs = monomials(z) @ coefficients.T
    return jnp.exp(jnp.maximum(logs - logs.max(1, keepdims=True), -40))


@compiled
def _sums(coefficients: Array, z: Array) -> Array:
    def part(z: Array) -> Array:
        shares = _shares(coefficients, z)
        return (monomials(z) / shares.sum(1, keepdims=True)).T @ shares

    return jax.lax.map(part, z.reshape(-1, 128, z.shape[1])).sum(0).T


@compiled
def _owners(coefficients: Array, z: Array, uniforms: Array) -> Array:
    """A component for each point, drawn by its share there: first a group of FIRST, then one of those."""
    shares = _shares(coefficients, z).reshape(len(z), -1, FIRST)
    edges = shares.sum(2).cumsum(1)
    group = (edges[:, :-1] < (level := uniforms[:, None] * edges[:, -1:])).sum(1)
    own, above = shares[np.arange(len(z)), group], edges[np.arange(len(z)), group, None]
    return FIRST * group + ((above - own.sum(1, keepdims=True) + own.cumsum(1))[:, :-1] < level).sum(1)
