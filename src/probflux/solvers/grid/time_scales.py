"""The grid's answers about relaxation and correlation, on the meshes that it makes for the steady state."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import numpy as np

from probflux.distributions.time_scales import ExponentialSum, Modes, Table, parts, slowest_first
from probflux.errors import ModelError, NotConverged
from probflux.model.coefficients import DRIFT
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points, lattice
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.problems import CorrelationProblem, RelaxationProblem, StationaryProblem
from probflux.solvers.grid.events import operator_for
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.guides import REGION_PROBES
from probflux.solvers.grid.krylov import Disturbances, Fading
from probflux.solvers.grid.richardson import REFINEMENT, error_share, refine_mesh
from probflux.solvers.grid.steady import Run, SteadyGrid
from probflux.solvers.grid.wells import WellReduction
from probflux.solvers.mesh.axis import Axis
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class TimeScaleSettings:
    """How far the tails are followed, as higher modes live far out, and when a basis is large enough."""

    floors: tuple[float, float] = (1e-22, 1e-13)  # of the mass beyond the range, by dimension
    shorter: tuple[float, float] = (
        1e-16,
        1e-9,
    )  # the same for a shorter range, which shows the range's effect
    ghost_reach: float = 4  # times the range: slow places are sought this far beyond it
    no_gap: float = 0.15  # a larger effect shows that the answer is the range's, and not the model's
    longest_return: float = (
        1e3  # times the usual. With a gap, the time grows only as the logarithm of the tail
    )
    error_share: float = 0.5  # of the change on refining. At fourth order a quarter would be left
    basis_share: float = 0.05  # of `tol`: a smaller change from one basis to the next will do
    most_doubt: float = 1e-4  # of a rate that is taken for an eigenvalue
    same_rate: float = 0.01  # real parts this near, as a share of themselves, are ordered by their frequency
    distinct: float = 0.02  # of a mode, that must differ from those of like rates for it to be another


TIME_SCALES = TimeScaleSettings()


class Answer(NamedTuple):
    """A question's value on one mesh, and how much it changed with the last enlargement of the basis."""

    value: Any
    change: float
    blur: float = 0.0  # the share of the variance that lies within the cells in which a quantity jumps


def relaxation(problem: RelaxationProblem, context: Context) -> Solution:
    """Return the slowest modes, which are those into which a random disturbance parts."""

    def ask(wells: WellReduction) -> Answer:
        own, found = Disturbances(wells), []
        tails = np.abs(wells.volumes) * own.even > TIME_SCALES.shorter[problem.generator.dim - 1]
        if wells.times_to_pins()[tails].max() > TIME_SCALES.longest_return * wells.settling_time(0 * own.p):
            raise ModelError(
                "the spectrum has no gap: from further out in its tails, paths take ever longer to return"
            )
        # One disturbance shows only one mode of a repeated eigenvalue, and a second shows the other.
        for rng in np.random.default_rng(0).spawn(problem.generator.dim):
            fadings = own.of(own.even * rng.standard_normal(len(own.p)))
            found.append(_settled(((_slowest(f, wells, problem.count) for f in fadings)), context.tol))
        return Answer(
            _merged([answer.value for answer in found], problem.count), max(a.change for a in found)
        )

    cause = "the spectrum is continuous there. Ask for fewer modes"
    solution = _refined(problem, ask, context, cause)
    ghosts = _ghosts(problem.generator, solution.value) if solution.error < context.tol else ()
    return _refined(problem, ask, context, cause, ghosts) if len(ghosts) else solution


@np.errstate(all="ignore")
def _ghosts(generator: Generator, modes: Modes) -> Points:
    """Return the slowest place, if any, that paths all but never visit but would be slow to leave.

    Such a place, as where a well has just vanished, has modes of its own. The rate of leaving it is judged by
    the potential μ·D⁻¹μ/4 + ∇·μ/2 of the equation's Schrödinger form, which holds if the noise is additive.
    """
    assert isinstance(modes.table, Table)
    ends = np.array([line[[0, -1]] for line in modes.table.lines])
    diffusion = generator.diffusion_at(ends[:, :1].T)[0]
    rank = (
        np.linalg.matrix_rank(diffusion / np.outer(*[np.diff(ends)] * 2))
        if generator.diffusion.additive
        else 0
    )
    if rank < generator.dim or generator.others:
        return np.zeros((0, generator.dim))
    wide = np.clip(
        ends + TIME_SCALES.ghost_reach * np.diff(ends) * [-1, 1], *generator.domain.bounds.T[..., None]
    )
    x = lattice([np.linspace(a, b, REGION_PROBES[generator.dim - 1]) for a, b in wide])
    slopes, drift = generator.slopes(DRIFT, x := x[~modes.table.covers(x)])
    rates = (drift @ np.linalg.inv(diffusion) * drift).sum(1) / 4 + np.einsum("nii->n", slopes) / 2
    slow = np.flatnonzero(rates < -modes.eigenvalues.real.min())
    return x[slow[np.argsort(rates[slow])[:1]]]


def correlation(problem: CorrelationProblem, context: Context) -> Solution:
    """Return the covariance, as the mean of g in the fading of the disturbance (f − E f) p."""

    def ask(wells: WellReduction) -> Answer:
        own, operator = Disturbances(wells), wells.operator
        assert isinstance(operator, FiniteVolumeOperator)
        f, g = (
            _centred(operator.averaged(function), wells.volumes * own.p)
            for function in (problem.f, problem.g)
        )
        scale = float(np.prod([np.sqrt(wells.volumes @ (own.p * h**2)) for h in (f, g)]))

        def terms(fading: Fading, seen: Array) -> Array:
            return parts(np.array([fading.rates, fading.basis @ (wells.volumes * seen) @ fading.mixing]))

        later = (terms(fading, g) for fading in own.of(f * own.p))
        if problem.f is problem.g:
            sides: Iterable[tuple[Array, Array]] = ((side, side) for side in later)
        else:
            sides = _abreast(later, (terms(fading, f) for fading in own.of(g * own.p)))
        found = _settled((ExponentialSum(*pair, scale=scale) for pair in sides), context.tol)
        return found._replace(
            blur=sum(_blur(operator, h, own.p * wells.volumes) for h in {problem.f, problem.g})
        )

    return _refined(problem, ask, context, "the correlation has no finite variance or integral")


def _refined(
    problem: StationaryProblem,
    ask: Callable[[WellReduction], Answer],
    context: Context,
    without_gap: str,
    pins: Any = (),
) -> Solution:
    """Put a question on finer and finer meshes, and once on a shorter range, until the answer settles."""
    generator, budget = problem.generator, context.budget
    grid = SteadyGrid(generator, context.rng, budget, TIME_SCALES.floors[generator.dim - 1])
    grid.pin(np.reshape(pins, (-1, generator.dim)))
    grid.adapt(context.tol)
    effects: list[float] = []

    def run(resolution: float) -> tuple[Run, Answer]:
        found = grid.run(resolution)
        budget.stage(f"the modes on {found.spline.cells:,} cells")
        return found, ask(found.wells)

    def compare(fine: tuple[Run, Answer], coarse: tuple[Run, Answer]) -> Solution:
        (found, answer), (before, earlier) = fine, coarse
        change = answer.value.distance(earlier.value)
        if not effects or effects[-1] > context.tol / 2:  # on coarse cells, ripples may be what differs
            shorter = _shortened(found, TIME_SCALES.shorter[generator.dim - 1])
            effects.append(answer.value.distance(ask(shorter).value) if shorter else 0.0)
        cells = error_share(grid.plan.order, TIME_SCALES.error_share) * change + answer.blur
        links = grid.compare(found, before).errors["links"]
        errors = ErrorBudget(cells=cells, modes=answer.change, range=effects[-1], links=links)
        return Solution(answer.value, errors, found.spline.cells, 0)

    def fewest() -> int:
        return 2 if generator.dim > 1 and grid.plan.featureless else 3

    solution = refine_mesh(run, compare, REFINEMENT ** (1 - generator.dim), context.tol, budget, fewest)
    if min(effects) > TIME_SCALES.no_gap and budget.on_time():
        raise ModelError(
            f"the answer changes with how far the density's tails are followed, so {without_gap}"
        )
    return solution


def _shortened(found: Run, level: float) -> WellReduction | None:
    """Return the wells without the cells beyond which lies a mass of `level`, or None if there are none."""
    wells, operator = found.wells, found.wells.operator
    assert isinstance(operator, FiniteVolumeOperator)
    masses, mesh = np.abs(wells.volumes * wells.parts.sum(1)).reshape(operator.shape), list(found.mesh)
    for i, axis in enumerate(found.mesh):
        own = np.moveaxis(masses, i, 0).reshape(len(axis), -1).sum(1)
        cut = axis.faces[[0, -1]] != operator.generator.domain.bounds[i]
        first, last = cut * [np.sum(part.cumsum() < level) for part in (own, own[::-1])]
        mesh[i] = Axis(axis.faces[first : len(axis.faces) - last], axis.ends)
    if list(map(len, mesh)) == operator.shape:
        return None
    return WellReduction(operator_for(operator.generator, tuple(mesh), rough=operator.rough), wells.places)


def _settled(values: Iterable[Any], tol: float) -> Answer:
    """Return the first of some ever better values that is near the one before, or else the last."""
    answer = Answer(None, WORST)
    for value in filter(None, values):
        answer = Answer(value, value.distance(answer.value) if answer.value else WORST)
        if answer.change < TIME_SCALES.basis_share * tol:
            break
    if answer.value is None:
        raise NotConverged("the slowest modes could not be told apart. Ask for fewer")
    return answer


def _abreast(one: Iterable[Array], other: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Yield pairs until both have ended, with the last of the one that ends first."""
    last: tuple[Any, ...] = (None, None)
    for pair in zip_longest(one, other):
        last = tuple(old if new is None else new for old, new in zip(last, pair, strict=True))
        yield last[0], last[1]


def _blur(operator: FiniteVolumeOperator, function: Callable[[Points], Array], masses: Array) -> float:
    """Return the share of a quantity's variance lost by averaging it over the cells where it jumps."""
    own = operator.averaged(function)
    mean, jumps = masses @ own, own != function(operator.centres)
    within = operator.averaged(lambda x: (function(x) - mean) ** 2) - (own - mean) ** 2
    return float(masses @ np.abs(within * jumps) / (masses @ (own - mean) ** 2))


def _centred(values: Array, masses: Array) -> Array:
    """Return a function less its mean, or refuse one that has no value, or only one."""
    if not np.isfinite(values).all():
        raise ModelError("f or g is not finite everywhere that paths go")
    if np.ptp(values) == 0:
        raise ModelError("f or g is the same everywhere that paths go, so it has no correlation")
    return values - masses @ values


def _slowest(fading: Fading, wells: WellReduction, count: int) -> Modes | None:
    """Return the slowest modes that a disturbance has shown for sure, or None if they are too few."""
    operator, sure = (
        wells.operator,
        np.flatnonzero((fading.doubts < TIME_SCALES.most_doubt) & (fading.rates.real < 0)),
    )
    assert isinstance(operator, FiniteVolumeOperator)
    if len(sure) < count:
        return None
    chosen = sure[slowest_first(fading.rates[sure], TIME_SCALES.same_rate)[:count]]
    modes = fading.basis.T @ fading.mixing[:, chosen]
    # A mode's size and phase are free. They are set by its absolute integral, and by its highest point.
    peaks = modes[np.abs(modes).argmax(0), np.arange(count)]
    modes = modes * np.conj(peaks) / np.abs(peaks) / (wells.volumes @ np.abs(modes))
    lines = tuple(axis.centres for axis in operator.mesh)
    return Modes(
        parts(fading.rates[chosen]),
        Table(operator.generator.domain, lines, parts(modes).reshape(*operator.shape, -1)),
    )


def _merged(found: list[Modes], count: int) -> Modes:
    """Return the slowest of the modes that several disturbances showed, without repeating any."""
    table = found[0].table
    assert isinstance(table, Table)
    rates = np.concatenate([own.eigenvalues for own in found])
    modes = np.hstack([cast(Table, own.table).values.reshape(-1, count, 2) @ [1, 1j] for own in found])
    kept: list[int] = []
    for k in range(len(rates)):
        alike = modes[:, [j for j in kept if abs(rates[j] / rates[k] - 1) < TIME_SCALES.same_rate]]
        rest = modes[:, k] - alike @ np.linalg.lstsq(alike, modes[:, k])[0]
        if k < count or np.linalg.norm(rest) > TIME_SCALES.distinct * np.linalg.norm(modes[:, k]):
            kept.append(k)
    chosen = np.array(kept)[slowest_first(rates[kept], TIME_SCALES.same_rate)[:count]]
    return Modes(
        parts(rates[chosen]), replace(table, values=parts(modes[:, chosen]).reshape(table.values.shape))
    )
