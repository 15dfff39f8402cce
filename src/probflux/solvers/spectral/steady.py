"""A steady state by the spectral method: the masses that a stride of time leaves as they are.

GMRES finds them, from a histogram of paths. Those must mix, since only their memory says how much error a
small change over one stride can hide. So wells that paths don't cross between are left to other methods.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from probflux.errors import NotConverged
from probflux.model.checks import require_precision, require_smooth
from probflux.model.tails import require_normalisable
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import burn_in
from probflux.simulation.first_swarm import mixed_swarm
from probflux.simulation.splitting import LEGS
from probflux.simulation.stationary_paths import MIXING, Swarm
from probflux.solvers.meshfree.chart import ASINH
from probflux.solvers.meshfree.charting import chart_for
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, NotApplicable, Solution
from probflux.solvers.spectral.box import resampled, summed_to
from probflux.solvers.spectral.density import BoxDensity, density_of
from probflux.solvers.spectral.ladder import climb
from probflux.solvers.spectral.operator import Operator
from probflux.solvers.spectral.question import Masses, Question, Run, Stride
from probflux.solvers.verification import compare_samples

MIXING_SHARE = 0.25  # of the time left, within which paths must forget their start
SNAPSHOTS = 4 * LEGS  # of the mixed paths, that show where the mass lies
STRIDE_STEPS = 8  # of the paths' steps. A shorter stride needs more of GMRES's vectors, and no fewer steps
MOST_MEMORY = 150  # in strides, which grow to keep within it
STEPS_PER_STEP = 0.1  # for each of those, over the root of `tol`: a first guess that often holds
SETTLING_SHARE = 0.15  # of `tol`, for what is left of the first guess
MOST_STRIDES = 120  # each of which adds a vector
ROUGH_STRIDES = 3  # which smooth a histogram enough to show where nodes are too few
CHECKED_SNAPSHOTS = 8  # with which the result is compared


class Settling(Question):
    """The steady masses. `memory` is a time in which the slowest mode decays by more than a factor e."""

    can_be_rough = True
    usual_strides = 10  # from the answer on fewer nodes

    def __init__(self, problem: SteadyProblem, swarm: Swarm, memory: float, context: Context) -> None:
        self.generator, self._tol = problem.generator, context.tol
        self.axes = list(problem.axes or range(problem.generator.dim))
        seeds = context.rng.integers(2**62, size=len(swarm.blocks))
        x = np.concatenate([swarm.snapshots(k, SNAPSHOTS, int(seed)) for k, seed in enumerate(seeds)], 2).mT
        if not np.isfinite(x).all():
            raise NotConverged("the model is too stiff in places for paths that share one step")
        self.clouds, self.stride = x, max(STRIDE_STEPS * swarm.dt, memory / MOST_MEMORY)
        self.count = max(round(STEPS_PER_STEP * self.stride / swarm.dt / context.tol**0.5), 2)
        self._memory = max(memory / self.stride, 1)  # in strides

    def run(self, operator: Operator, later: Stride, earlier: Run | None, rough: bool) -> Masses:
        box = operator.box
        if earlier and np.array_equal(earlier.operator.bounds, box.bounds):
            whole = resampled(earlier.operator.filled(earlier.masses[0]), box.shape)
        else:
            whole = np.histogramdd(np.concatenate(self.clouds), box.faces)[0]
        guess = later(whole.take(operator.nodes))
        guess /= guess.sum()
        # The last term fixes the whole mass, and puts back any that is lost.
        equation = LinearOperator(
            (len(guess),) * 2, lambda m: m - later(m) + guess * m.sum(), dtype=np.float32
        )
        rtol = SETTLING_SHARE * self._tol / self._memory
        masses = gmres(
            equation, guess, guess, rtol=rtol, restart=ROUGH_STRIDES if rough else MOST_STRIDES, maxiter=1
        )[0]
        masses /= masses.sum()
        after = later(masses)
        kept = float(after.sum(dtype=float))
        errors = ErrorBudget(
            settling=self._memory * np.abs(after - masses + (1 - kept) * guess).sum(),
            range=2 * self._memory * abs(1 - kept),
        )
        return masses[None], errors

    def value(self, run: Run) -> BoxDensity:
        masses = summed_to(self.axes, run.operator.filled(run.masses[0]))
        return density_of(self.generator.domain.part(self.axes), run.operator.box.part(self.axes), masses)


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Return the steady density, with its error, or raise `NotApplicable` if it needs too many nodes."""
    generator, rng, budget = problem.generator, context.rng, context.budget
    budget.stage("simulating")
    ensemble, home, found = burn_in(generator, rng, budget.on_time)
    require_normalisable(generator, home.centre[0], home.scale[0])
    require_precision(generator, ensemble.x)
    require_smooth(generator, ensemble.x, wells=found.points)
    try:
        with budget.limited(MIXING_SHARE):
            swarm, mixing_time = mixed_swarm(generator, ensemble, found.points, rng, budget.on_time)
    except NotConverged as miss:
        raise NotApplicable(f"the spectral method needs paths that mix, but {miss}") from None
    if ASINH in chart_for(generator, swarm.x, hot=swarm.x).warps:
        raise NotApplicable("a tail that falls as a power law does not fit in the spectral method's box")
    question = Settling(problem, swarm, mixing_time / MIXING.margin, context)
    solution = replace(climb(question, context), axes=problem.axes)

    def check() -> Check:
        paths = np.concatenate(question.clouds[:: SNAPSHOTS // CHECKED_SNAPSHOTS])[:, question.axes]
        own = solution.value.draw(len(swarm.x), rng)
        return compare_samples(generator, own, paths, solution.error, question.axes)

    return solution.checked(check, budget)
