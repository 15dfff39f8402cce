"""The search for all the steady states of a mean-field model, and for the one that a start reaches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.model.attractors import find_attractors
from probflux.model.checks import require_finite
from probflux.model.domain import ABSORBING, REFLECTING
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.population import seeing_law
from probflux.numerics.arrays import Array, Points
from probflux.numerics.deadline import OutOfTime
from probflux.problems import InitialValueProblem
from probflux.simulation.burn_in import starting_point
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, Ensemble
from probflux.solvers.grid.march import march
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.self_consistency import SelfConsistency, State
from probflux.solvers.grid.spacing import COARSENING, MeshSettings
from probflux.solvers.grid.truncation import truncation
from probflux.solvers.mesh.axis import Mesh
from probflux.solvers.mesh.spline import SplineDensity


@dataclass(frozen=True)
class SearchSettings:
    """Where the search starts from. Distances are in the standard deviations of a simulated population."""

    particles: int = 256
    strides: int = 15  # in a round. The population has found its width once a round no longer doubles it
    most_rounds: int = 24
    shifts: tuple[float, ...] = (-3, -1, 1, 3)  # of the starts, along each axis that the means depend on
    widths: tuple[float, ...] = (0.25, 1, 3, 8)  # of the starts that are not shifted. The rest have the first
    most_attractors: int = 6  # of the noiseless population, each of which is a start
    between: tuple[float, ...] = (0.25, 0.5, 0.75)  # more starts on the way from one of those to another
    plain_steps: tuple[int, ...] = (0, 6)  # each start is tried after this many plain iterations
    resolutions: tuple[float, float] = (0.8, 0.5)  # by dimension
    floors: tuple[float, float] = (1e-9, 1e-6)  # of the mass, beyond the range
    coarsenings: tuple[float, float] = (COARSENING, 20)  # `MeshSettings.coarsening`
    fittings: int = 6  # of the mesh to the starts' responses
    searches: int = 3  # each on a mesh that is fitted to what the last one found
    slack: float = 1.6  # the factor by which cells may be wider than wanted
    most_cut: float = 1e-4  # a state with more mass beyond the range is held up by the range's end
    same: float = 5e-3  # in L1: two states that are nearer are one
    most_residual: float = 0.01  # in L1 from its own response, for a density to be worth Newton's method
    # A start has reached a stable state at the first distance, and an unstable one at the second.
    reached: tuple[float, float] = (0.01, 1e-4)
    most_steps: int = 600  # of a march that has reached none
    testing_ratio: float = 1.5  # of the times at which it is tested


SEARCH = SearchSettings()


class FoundState(NamedTuple):
    """A steady state, to the accuracy of the search."""

    density: SplineDensity
    stable: bool
    isolated: bool  # or else it is one of a continuous family


def find_states(
    generator: Generator, rng: np.random.Generator, hints: Sequence[FoundState] = ()
) -> list[FoundState]:
    """Return the steady states that many starts lead to, with one for each family, by their medians.

    `hints` are the states of a like model, which are starts too.
    """
    cloud, starts = _starts(generator, rng)
    scale, resolution = cloud.std(0), SEARCH.resolutions[generator.dim - 1]
    centres = np.array([*(centre for centre, _ in starts), *(hint.density.medians for hint in hints)])
    x = generator.domain.fold((cloud - cloud.mean(0) + centres[:, None]).reshape(-1, generator.dim))
    settings = MeshSettings(
        SEARCH.floors[generator.dim - 1], SEARCH.coarsenings[generator.dim - 1], 1.0, REFLECTING
    )
    plan = MeshPlan.around(generator.seeing(cloud), x, settings).searching()

    def guesses() -> list[Array]:
        lines = [axis.centres for axis in system.mesh]
        known = [hint.density.on_lattice(lines).ravel() for hint in hints]
        return [p / (system.weights @ p) for p in known + [_gaussian(system, *start) for start in starts]]

    def fitted(densities: list[Array]) -> bool:
        """Fit the plan to some densities, and say whether the mesh suited them already."""
        nonlocal plan
        guides = densities if generator.dim == 1 else [np.mean(densities, 0)]  # which takes far fewer cells
        shaped = [p.reshape(system.operator.shape) for p in guides]
        plan = plan.adapted(system.mesh, shaped, list(centres[:0].T)).searching()
        return plan.suits(system.mesh, resolution, SEARCH.slack)

    for _ in range(SEARCH.fittings):
        system = SelfConsistency(generator, plan.mesh(resolution), plan.rough)
        if fitted(_responses(system, guesses())):
            break
    for _ in range(SEARCH.searches):
        even = np.ones(len(system.weights)) / system.weights.sum()  # is no guide to the mesh, which it fills
        states = _searched(system, [*guesses(), even])
        found = [_found(system, state) for state in states if _is_inside(system, state.p, scale, plan)]
        if not found:  # perhaps because a mean has no value. Its tail would draw the range out to rounding
            p = states[0].p if states else _responses(system, guesses())[0]
            seeing_law(
                generator, SplineDensity.of(generator.domain, system.mesh, p.reshape(system.operator.shape))
            )
        enough = generator.dim > 1 and len(found) == len(states)  # a second search there is dear
        if enough or fitted(_responses(system, guesses()) + [state.p for state in states]):
            break
        system = SelfConsistency(generator, plan.mesh(resolution), plan.rough)
    return sorted(found, key=lambda state: tuple(np.round(state.density.medians / scale, 2)))


def state_reached(generator: Generator, law: InitialLaw, rng: np.random.Generator) -> FoundState:
    """Follow a start until it is at a steady state. Refuse one that settles on none that is stable."""
    span, due = np.median(_simulated(generator, rng).clock), 0.0
    problem = InitialValueProblem.of(generator, law, span, SEARCH.reached[0])
    steps = march(
        problem.generator, problem.law, problem.begin, np.inf, SEARCH.resolutions[generator.dim - 1]
    )
    for now in islice(steps, 1, SEARCH.most_steps):
        if now.t < due:
            continue
        due, p = SEARCH.testing_ratio * now.t, now.p.ravel() / now.mass
        system = SelfConsistency(generator, _closed(now.mesh), now.order < 4)
        with _unless_lost():
            if system.distance(p, system.response(p)) < SEARCH.reached[0] and (state := system.settled(p)):
                found = _found(system, state)
                if system.distance(p, state.p) < SEARCH.reached[not found.stable]:
                    break
    else:
        raise NoSteadyState(f"from this start the population has not settled by t = {now.t:.3g}. Use evolve")
    if not found.stable:
        raise NoSteadyState(
            "this start is balanced on an unstable steady state, so the least disturbance decides where it "
            "goes. Move it to one side, or take that state from steady_states"
        )
    return found


def _closed(mesh: Mesh) -> Mesh:
    """Return a march's mesh with ends that reflect where it cuts the range."""
    return tuple(
        replace(a, ends=tuple(REFLECTING if end == ABSORBING else end for end in a.ends)) for a in mesh
    )


def _in_unison(generator: Generator, backwards: bool = False) -> Generator:
    """Return the generator of a population that moves as one. `backwards` makes repellers attract."""
    assert generator.equations is not None
    equations = generator.equations.in_unison()
    if backwards:
        equations = replace(equations, drift=tuple(("neg", own) for own in equations.drift))
    return replace(generator.with_text_fields(equations=equations), others=())


def _simulated(generator: Generator, rng: np.random.Generator) -> Ensemble:
    """Return a population that has spread from one point for long enough to show the model's scales."""
    steps = FIRST_SCALE * rng.standard_normal((SEARCH.particles, generator.dim))
    x = generator.domain.fold(starting_point(_in_unison(generator))[0] + steps)
    require_finite(generator.seeing(x), x)
    ensemble = Ensemble.at(x, FIRST_SCALE, COURANT).advance(generator, rng, 2 * SEARCH.strides)
    for _ in range(SEARCH.most_rounds):
        before, ensemble = ensemble, ensemble.advance(generator, rng, SEARCH.strides)
        if (ensemble.x.std(0) < 2 * before.x.std(0)).all() and ensemble.clock.max() < 2 * before.clock.max():
            break
    return ensemble


def _starts(generator: Generator, rng: np.random.Generator) -> tuple[Points, list[tuple[Array, Array]]]:
    """Return a simulated population, and the centre and the widths of each Gaussian to search from."""
    domain, equations, x = generator.domain, generator.equations, _simulated(generator, rng).x
    assert equations is not None
    centre, scale = np.median(x, 0), x.std(0)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise NoSteadyState("there is no steady density: the population runs off, or collapses to a point")
    # With little noise, the states lie where a population that moves as one is at rest, and between.
    attractors = find_attractors(_in_unison(generator), centre, scale, rng).points
    points = np.vstack(
        [own[: SEARCH.most_attractors] for own in (attractors, _repellers(generator, centre, scale, rng))]
    )
    others = [*points, *(a + share * (b - a) for a, b in combinations(points, 2) for share in SEARCH.between)]
    felt = equations.needs(*(integrand for _, integrand in equations.moments))
    steps = [
        step
        for name, step in zip(generator.names, np.diag(scale), strict=True)
        if name in felt or equations.pairs
    ]
    others += [centre + shift * step for shift in SEARCH.shifts for step in steps]
    starts = [(centre, width * scale) for width in SEARCH.widths]
    return x, starts + [(place, SEARCH.widths[0] * scale) for place in domain.fold(np.array(others))]


def _repellers(generator: Generator, centre: Array, scale: Array, rng: np.random.Generator) -> Points:
    """Return the unstable points of rest of a population that moves as one."""
    backwards = _in_unison(generator, True)
    points = find_attractors(backwards, centre, scale, rng).points
    # Friction, run backwards, leaves paths far out on endless spirals. Those are nowhere near at rest.
    jacobian, drift = backwards.linearised(points, scale)
    return points[np.abs(np.linalg.pinv(jacobian) @ drift[..., None]).max((1, 2), initial=0) < 1]


def _gaussian(system: SelfConsistency, centre: Array, widths: Array) -> Array:
    squares = (((system.operator.centres - centre) / widths) ** 2).sum(1)
    return np.exp((squares.min() - squares) / 2)


def _responses(system: SelfConsistency, starts: list[Array]) -> list[Array]:
    found = []
    for start in starts:
        with _unless_lost():
            found.append(system.response(start))
    if not found:
        raise NotConverged("the grid found no steady density for one path in any population that it tried")
    return found


def _searched(system: SelfConsistency, starts: list[Array]) -> list[State]:
    """Return the distinct states that the starts lead to."""

    def is_known(p: Array, neutral: bool) -> bool:
        return any(
            system.distance(p, state.p) < SEARCH.same
            or (neutral and state.neutral and system.are_alike(p, state.p))
            for state in states
        )

    def attempts() -> Iterator[tuple[Array, int]]:
        yield from ((start, count) for count in SEARCH.plain_steps for start in starts)
        # An unstable state lies between any two stable ones.
        yield from (((a.p + b.p) / 2, 0) for a, b in islice(combinations(list(states), 2), len(starts)))

    states: list[State] = []
    for start, plain_steps in attempts():
        with _unless_lost():
            p = system.sought_from(start, plain_steps)
            if is_known(p, True) or system.distance(p, system.response(p)) > SEARCH.most_residual:
                continue
            if (state := system.settled(p)) and not is_known(state.p, state.neutral > 0):
                states.append(state)
    return states


@contextmanager
def _unless_lost() -> Iterator[None]:
    """Give up one start if it leads to a field that the mesh or the model can't take."""
    try:
        with np.errstate(all="ignore"):
            yield
    except OutOfTime:
        raise
    except (NotConverged, ModelError, np.linalg.LinAlgError):
        pass


def _is_inside(system: SelfConsistency, p: Array, scale: Array, plan: MeshPlan) -> bool:
    system.hold(p)
    operator = system.operator
    cut = truncation(
        operator.generator, system.mesh, p.reshape(operator.shape), scale, np.isfinite(plan.singular)
    )
    return cut.beyond < SEARCH.most_cut


def _found(system: SelfConsistency, state: State) -> FoundState:
    operator = system.operator
    density = SplineDensity.of(operator.generator.domain, system.mesh, state.p.reshape(operator.shape))
    return FoundState(density, system.is_stable(state), not state.neutral)
