"""A steady state as a sum of many Gaussians, fitted to millions of simulated points.

It serves what a network can't resolve, such as the thin sheets of a chaotic attractor, to a few per cent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import jax
import numpy as np

from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.light_wells import with_light_wells
from probflux.model.checks import require_smooth
from probflux.numerics.arrays import AnyArray, Array, Points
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
from probflux.solvers.paths.mixture_error import GROUP, mixture_error
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_steady


@dataclass(frozen=True)
class MixtureSettings:
    """How the mixture is fitted by expectation-maximisation (EM), and how it grows."""

    aim: float = 0.75  # of `tol`, a little under what counts as converged
    most_components: int = 2048  # a step's work grows as the square of this
    steps: int = 60  # of EM, at each size
    momentum: float = 0.8  # speeds up EM, which creeps where components overlap
    time_share: float = 0.7  # of the time left, for one fit. The rest is for its error
    points_per_component: int = 256  # in each step. Fewer would make the covariances noisy
    anchor: float = 1e-3  # in points, at each component's mean, so that an empty one stays in its place
    prior_variance: float = 1e-3  # widens the prior on each covariance, so that a starved one can't collapse
    least_variance: float = 2e-6  # relative to 1 + |mean|², the thinnest that sums in float32 can tell
    split_shift: float = 0.6  # in standard deviations. It parts the two halves, and must be under 1
    chunk: int = 4096  # points in one call of compiled code
    block: int = 128  # points at once within that call, so that their densities fit in a CPU's cache


MIXTURE = MixtureSettings()


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Fit a mixture to paths that have forgotten their start, and double it until its error is small."""
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    budget.stage("simulating")
    ensemble, home, found = burn_in(generator, rng, budget.on_time)
    ensemble, wells, light = among_heavy_wells(generator, ensemble, found.points, home.scale, rng)
    require_smooth(generator, ensemble.x, wells=wells)
    dt = float(ensemble.shared_step) / 2
    x = mixed(generator, ensemble.x, dt / 2, rng, budget.on_time)
    require_connected(generator, wells, x, x[:0])
    frame = Frame.whiten(x)
    # The validation paths take half the step, so that the error covers the step's bias.
    training, validation = (map(frame.to_frame, snapshots(generator, x, step, rng)) for step in (dt, dt / 2))
    aim = MIXTURE.aim * tol
    steps = 0

    def rounds(mixture: GaussianMixture) -> Iterator[Round[tuple[float, GaussianMixture]]]:
        nonlocal steps
        while True:
            budget.stage(f"fitting {len(mixture.weights)} Gaussians")
            with budget.limited(MIXTURE.time_share):
                mixture, taken = _fitted(mixture, training, budget)
            steps += taken
            budget.stage("checking")
            error = mixture_error(mixture, islice(validation, 0, None, 2), aim, rng, budget)
            final = error < aim or len(mixture.weights) >= MIXTURE.most_components
            yield Round((error, mixture), error, final)
            mixture = _split(mixture)

    error, mixture = refine(rounds(GaussianMixture.fit(frame.to_frame(x), GROUP, rng)), budget)
    mixture = mixture.transformed(frame.centre, frame.scale[:, None] * frame.axes)
    distribution, well_errors = with_light_wells(MixtureDensity.of(mixture), light)
    solution = Solution(distribution, ErrorBudget(shape=error, **well_errors), PATHS, steps)
    return solution.checked(lambda: check_steady(generator, distribution, error, rng, ensemble), budget)


def _fitted(
    mixture: GaussianMixture, supply: Iterator[Points], budget: Budget
) -> tuple[GaussianMixture, int]:
    """Improve the mixture by EM with momentum, on fresh points at every step, and count the steps.

    The result pools the sums of the last third of the steps, which averages their noise away.
    """
    count = -(-MIXTURE.points_per_component * len(mixture.weights) // PATHS)  # snapshots for each step
    history: list[Array] = []

    def expect(mixture: GaussianMixture) -> Array:
        z = np.concatenate(list(islice(supply, count))).astype(np.float32)
        kernel = partial(_sums, mixture.coefficients().astype(np.float32))
        sums = sum(map(np.float64, on_all_cores(kernel, chunks(z, size=MIXTURE.chunk), np.asarray)))
        return sums + MIXTURE.anchor * monomials(mixture.means)

    fits = expectation_maximisation(mixture, expect, _from_sums, MIXTURE.momentum)
    for sums, latest in islice(fits, MIXTURE.steps):
        history.append(sums)
        mixture = latest
        if not budget.on_time():
            break
    return _from_sums(np.sum(history[2 * len(history) // 3 :], 0), mixture), len(history)


def _from_sums(sums: Array, before: GaussianMixture) -> GaussianMixture:
    """Take EM's maximisation step. No component may be thinner than the sums' single precision can tell."""
    prior = before.covariances + MIXTURE.prior_variance * np.eye(before.means.shape[1])
    found = GaussianMixture.from_sums(sums, prior)
    variances, axes = np.linalg.eigh(found.covariances)
    variances = np.maximum(variances, MIXTURE.least_variance * (1 + (found.means**2).sum(1, keepdims=True)))
    return replace(found, covariances=axes * variances[:, None] @ axes.mT)


def _split(mixture: GaussianMixture) -> GaussianMixture:
    """Split each component in two along its longest axis. Each pair keeps the mean and covariance."""
    variances, axes = np.linalg.eigh(mixture.covariances)
    shift = MIXTURE.split_shift * np.sqrt(variances[:, -1:]) * axes[..., -1]
    covariances = mixture.covariances - shift[:, :, None] * shift[:, None]
    return GaussianMixture.blend(
        [(0.5, GaussianMixture(mixture.weights, mixture.means + s, covariances)) for s in (shift, -shift)]
    )


@compiled
def _sums(coefficients: AnyArray, z: AnyArray) -> AnyArray:
    """Return each component's sums of monomials over the points, which is EM's expectation step."""
    blocks = z.reshape(-1, MIXTURE.block, z.shape[1])
    return jax.lax.map(lambda block: component_sums(coefficients, monomials(block)).T, blocks).sum(0).T
