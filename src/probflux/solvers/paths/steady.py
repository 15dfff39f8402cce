"""A steady state as a sum of many Gaussians, fitted to millions of simulated points.

It serves what a network can't resolve, such as the thin sheets of a chaotic attractor, to a few per cent.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.light_wells import with_light_wells
from probflux.model.checks import require_smooth
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import chunks, on_all_cores
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture, component_sums, expectation_maximisation, monomials
from probflux.numerics.refinement import Round, refine
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import burn_in
from probflux.simulation.stationary_paths import PATHS, mixed, snapshots
from probflux.simulation.wells import among_heavy_wells, require_connected
from probflux.solvers.paths.mixture_error import FIRST, mixture_error
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_steady

MOST = 2048  # components
STEPS = 60  # of EM, at each size
MOMENTUM = 0.8
AIM = 0.75  # of `tol`


def solve(problem: SteadyProblem, context: Context) -> Solution:
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    budget.stage("simulating")
    ensemble, home, found = burn_in(generator, rng, budget.on_time)
    ensemble, wells, light = among_heavy_wells(generator, ensemble, found.points, home.scale, rng)
    require_smooth(generator, ensemble.x, wells=wells)
    dt = float(ensemble.shared_step) / 2
    x = mixed(generator, ensemble.x, dt / 2, rng, budget.on_time)
    require_connected(generator, wells, x, x[:0])
    frame = Frame.whiten(x)
    # The judging paths take half the step, so that the error covers the step's bias.
    training, judging = (map(frame.to_frame, snapshots(generator, x, step, rng)) for step in (dt, dt / 2))
    steps = 0

    def rounds(mixture: GaussianMixture) -> Iterator[Round[tuple[float, GaussianMixture]]]:
        nonlocal steps
        while True:
            budget.stage(f"fitting {len(mixture.weights)} Gaussians")
            with budget.limited(0.7):  # the rest is for judging it
                mixture, steps = _fitted(mixture, training, budget), steps + STEPS
            budget.stage("checking")
            error = mixture_error(mixture, islice(judging, 0, None, 2), AIM * tol, rng, budget)
            yield Round((error, mixture), error, error < AIM * tol or len(mixture.weights) >= MOST)
            mixture = _split(mixture)

    error, mixture = refine(rounds(GaussianMixture.fit(frame.to_frame(x), FIRST, rng)), budget)
    shape: Distribution = MixtureDensity.of(
        mixture.transformed(frame.centre, frame.scale[:, None] * frame.axes)
    )
    shape, more = with_light_wells(shape, light)
    solution = Solution(shape, ErrorBudget(shape=error, **more), PATHS, steps)
    return solution.checked(lambda: check_steady(generator, shape, error, rng, ensemble), budget)


def _fitted(mixture: GaussianMixture, supply: Iterator[Array], budget: Budget) -> GaussianMixture:
    """EM on fresh points at every step, with momentum. The result is the mean over its last third."""
    count, history = -(-256 * len(mixture.weights) // PATHS), list[Array]()

    def expect(mixture: GaussianMixture) -> Array:
        z = np.concatenate(list(islice(supply, count))).astype(np.float32)
        kernel = partial(_sums, mixture.coefficients().astype(np.float32))
        sums = sum(map(np.float64, on_all_cores(kernel, chunks(z, size=4096), np.asarray)))
        return sums + 1e-3 * monomials(mixture.means)  # so that an empty component stays in its place

    for sums, latest in islice(expectation_maximisation(mixture, expect, _from_sums, MOMENTUM), STEPS):
        history, mixture = [*history, sums], latest
        if not budget.on_time():
            break
    return _from_sums(sum(history[2 * len(history) // 3 :]), mixture)


def _from_sums(sums: Array, before: GaussianMixture) -> GaussianMixture:
    """No component may be thinner than the sums' single precision can tell."""
    found = GaussianMixture.from_sums(sums, before.covariances + 1e-3 * np.eye(before.means.shape[1]))
    sizes, axes = np.linalg.eigh(found.covariances)
    sizes = np.maximum(sizes, 2e-6 * (1 + (found.means**2).sum(1, keepdims=True)))
    return replace(found, covariances=axes * sizes[:, None] @ axes.mT)


def _split(mixture: GaussianMixture) -> GaussianMixture:
    """Each component in two, along its longest axis, with the same mean and covariance."""
    sizes, axes = np.linalg.eigh(mixture.covariances)
    shift = 0.6 * np.sqrt(sizes[:, -1:]) * axes[..., -1]
    covariances = mixture.covariances - shift[:, :, None] * shift[:, None]
    return GaussianMixture.blend(
        [(0.5, GaussianMixture(mixture.weights, mixture.means + s, covariances)) for s in (shift, -shift)]
    )


@compiled
def _sums(coefficients: AnyArray, z: AnyArray) -> AnyArray:
    return (
        jax.lax.map(lambda z: component_sums(coefficients, monomials(z)).T, z.reshape(-1, 128, z.shape[1]))
        .sum(0)
        .T
    )
