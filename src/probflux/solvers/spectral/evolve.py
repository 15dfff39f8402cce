"""An evolution by the spectral method: paths find the box, and nodes are added until two solves agree."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from probflux.errors import NotConverged
from probflux.model.initial import log_densities
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, History, simulate_history
from probflux.solvers.report import Check
from probflux.solvers.solver import HOPELESS, Context, NotApplicable, Solution
from probflux.solvers.spectral.evolution import SpectralEvolution, spline_of
from probflux.solvers.spectral.operator import Box, FourierOperator, resampled
from probflux.solvers.verification import compare_samples


@dataclass(frozen=True)
class SpectralSettings:
    """The box and its nodes, and the work beyond which a density from paths does better."""

    aim: float = 0.5  # of `tol`. A refinement is cheap beside what it gains
    margin: float = 0.12  # of the range that the paths cover, which is added at each open end
    nodes_per_sd: float = 0.8  # at first, across the cloud where it is narrowest
    fewest_nodes: int = 27  # along an axis
    refinement: float = 1.25  # of the nodes along each axis, from one solve to the next
    checkpoints: int = 16  # stretches of time, after each of which the masses are kept and compared
    most_nodes: int = 2**21  # in all, which bounds memory
    most_work: float = (
        5e8  # nodes times steps, in one solve. A `tol` under 0.01 allows more, as paths are slow then
    )
    best_gain: float = 4  # the factor by which the error may fall in one refinement
    patient_work: float = 20  # times that, if no other method is waiting
    most_negative: float = 0.03  # mass. More shows at once that the nodes are far too few
    rim: float = 0.05  # of the box at each open end, whose mass shows that the box is too small
    visited: int = 2**17  # points of the paths, at which the model's speed is read


SPECTRAL = SpectralSettings()
TOO_FINE = "the density is too narrow or too fast for the spectral method's box. Try paths"


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Return the density over time, with its error, or raise `NotApplicable` if it needs too many nodes."""
    generator, rng, budget = problem.generator, context.rng, context.budget
    budget.stage("simulating")
    x = problem.draw(PATHS, rng)
    history = simulate_history(generator, x, problem.begin, problem.end, rng, budget.on_time)
    visited = rng.permutation(np.concatenate(history.points))[: SPECTRAL.visited]
    bounds, nodes = _first_box(problem, history)
    times = np.interp(
        np.linspace(0, 1, SPECTRAL.checkpoints + 1), np.linspace(0, 1, len(history.times)), history.times
    )
    most_work = (
        SPECTRAL.most_work * max(0.01 / context.tol, 1) * (1 if context.impatient else SPECTRAL.patient_work)
    )

    aim, growth = SPECTRAL.aim * context.tol, SPECTRAL.refinement ** (generator.dim + 1.5)  # of the work

    def operator_for(level: int, further: float = 0) -> FourierOperator:
        """Return the operator after some refinements, if the work of `further` ones too is affordable."""
        shape = np.minimum(nodes * SPECTRAL.refinement**level, SPECTRAL.most_nodes) // 2 * 2 + 1
        if shape.prod() <= SPECTRAL.most_nodes:
            operator = FourierOperator.of(generator, Box(bounds, tuple(map(int, shape))), visited)
            work = shape.prod() * (problem.end - problem.begin) / operator.step
            if work * growth**further < most_work:
                return operator
        raise NotApplicable(TOO_FINE)

    def evolved(operator: FourierOperator) -> SpectralEvolution:
        box = operator.box
        budget.stage(f"stepping on {' × '.join(map(str, box.shape))} nodes")
        masses = [
            np.exp(log_densities(problem.law, box.nodes) + np.log(box.spacings).sum()).astype(np.float32)
        ]
        began = budget.elapsed
        for done, span in enumerate(np.diff(times)):
            if done and not budget.on_time((budget.elapsed - began) * (SPECTRAL.checkpoints / done - 1)):
                raise NotConverged("the spectral method's nodes need more time than there is. Allow more")
            masses.append(operator.advance(masses[-1].reshape(box.shape), span))
            if context.impatient and np.minimum(masses[-1], 0).sum() < -SPECTRAL.most_negative:
                raise NotApplicable(TOO_FINE)
        return SpectralEvolution(
            generator.domain, operator, times, np.stack([m.reshape(box.shape) for m in masses])
        )

    def rounds() -> Iterator[Round[Solution]]:
        operator = operator_for(1, further=1)  # before any work, since one solve alone has no error
        coarse = evolved(operator_for(0))
        for level in count(2):
            began = budget.elapsed
            fine = evolved(operator)
            errors = _errors(fine, coarse).plus(start=problem.start_error)
            steps = int((problem.end - problem.begin) / operator.step)
            next_seconds = (budget.elapsed - began) * growth
            final = errors.total < aim or errors.largest == "start"
            yield Round(Solution(fine, errors, fine.masses[0].size, steps), errors.total, final, next_seconds)
            coarse, operator = (
                fine,
                operator_for(level, np.log(errors.total / aim) // np.log(SPECTRAL.best_gain)),
            )

    solution = refine(rounds(), budget)

    def check() -> Check:
        own = solution.value.at(problem.end, context.tol, rng).distribution.draw(PATHS, rng)
        return compare_samples(generator, own, history.points[-1], solution.error)

    return solution.checked(check, budget)


def _first_box(problem: InitialValueProblem, history: History) -> tuple[Array, Array]:
    """Return the bounds of a box that holds the paths, and the fewest nodes that could resolve them."""
    domain, points = problem.generator.domain, np.array(history.points)
    lower, upper = points.min((0, 1)), points.max((0, 1))
    bounds = np.column_stack([lower, upper]) + SPECTRAL.margin * np.outer(upper - lower, [-1, 1])
    bounds = np.where(domain.periodic[:, None], domain.bounds, bounds)
    offsets = domain.nearest_image(points - points[:, :1]) / np.ptp(bounds, axis=1)
    offsets -= offsets.mean(1, keepdims=True)
    precisions = np.linalg.pinv(offsets.mT @ offsets / points.shape[1], 1e-30)
    widths = np.sqrt(
        np.abs(np.diagonal(precisions, 0, 1, 2)).max(0)
    )  # of the box, in the least conditional sd
    return bounds, np.maximum(SPECTRAL.nodes_per_sd * widths, SPECTRAL.fewest_nodes)


def _errors(fine: SpectralEvolution, coarse: SpectralEvolution) -> ErrorBudget:
    """Return the errors at the worst checkpoint: of the waves, of the box, and of the spline."""
    box, domain = fine.operator.box, fine.domain
    pairs = zip(fine.masses, coarse.masses, strict=True)
    gaps = [float(np.abs(own - resampled(other, box.shape)).sum()) for own, other in pairs]
    rims = [
        0 if periodic else int(np.ceil(SPECTRAL.rim * n))
        for n, periodic in zip(box.shape, domain.periodic, strict=True)
    ]
    inner = [slice(rim, n - rim) for rim, n in zip(rims, box.shape, strict=True)]
    outside = max(abs(1 - own[*inner].sum(dtype=float)) for own in fine.masses)
    errors = ErrorBudget(waves=max(gaps), range=2 * outside)
    if not errors.total < HOPELESS:
        return errors
    # The spline passes through the nodes, so it is tested on those of another box.
    other, masses = coarse.operator.box, fine.masses[np.argmax(gaps)]
    between = np.exp(spline_of(domain, box, masses).logpdf(other.nodes) + np.log(other.spacings).sum())
    return errors.plus(spline=np.abs(between - resampled(masses, other.shape).ravel()).sum())
