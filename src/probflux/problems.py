"""The questions that can be asked about an SDE: its steady state, its evolution, and its first passage.

Each is plain data, which any solver may be given. Posing one refuses a model or start that it makes no sense
for.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.model.boundaries import with_sticky_walls
from probflux.model.domain import SIDES
from probflux.model.events import require_sound
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, InitialLaw, Uniform
from probflux.model.observable import observable, target_of
from probflux.model.population import seeing_law
from probflux.model.short_time import blurred, short_time_gaussian
from probflux.model.start import MOST_OUTSIDE, share_outside, truncated
from probflux.model.terms.events import Killing
from probflux.model.terms.moving_walls import MovingWalls
from probflux.model.terms.target import Target
from probflux.model.terms.term import Exit
from probflux.model.terms.walls import AbsorbingWall
from probflux.model.wall_frame import in_wall_frame
from probflux.numerics.arrays import Array, Mask, Points


@dataclass(frozen=True)
class StartSettings:
    """How a user's start is examined, and made into one that solvers can take."""

    first_divisor: float = 100  # from a point, times before the end over this are too narrow to serve
    tol_divisor: float = 20  # replacing a point by a Gaussian should cost under `tol` over this
    wall_probes: int = 256  # points from which walls are tested for stickiness
    region_probes: int = 4096  # points that measure the start's share in a region, which must be tiny
    fewest_paths: int = 10  # a part of a mixture that expects fewer may get none
    most_missed: float = 0.01  # the share of the start's cover that may then lie far from every path


START = StartSettings()


@dataclass(frozen=True)
class Problem:
    """A question about a generator L. A solver lists the subclasses that it answers."""

    generator: Generator


@dataclass(frozen=True)
class DensityProblem(Problem):
    """A question whose answer is a density. If it has `axes`, a solver may give theirs alone."""

    axes: tuple[int, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class StationaryProblem(Problem):
    """A question about the steady state, which the model must be able to have."""

    def __post_init__(self) -> None:
        if self.generator.time_dependent:
            raise ModelError("the model depends on t, so it has no steady state. Remove t, or use evolve")
        for event in self.generator.terms(Killing):
            raise NoSteadyState(
                f"there is no steady state: event {event.number} ends paths. Use evolve or first_passage"
            )
        for wall in self.generator.terms(AbsorbingWall):
            raise NoSteadyState(
                f"there is no steady state: {wall} absorbs paths. "
                "Use evolve or first_passage, or let it reflect"
            )


@dataclass(frozen=True)
class SteadyProblem(DensityProblem, StationaryProblem):
    """Find the density p that the adjoint of L leaves unchanged: L*p = 0."""


@dataclass(frozen=True)
class RelaxationProblem(StationaryProblem):
    """Find the `count` eigenvalues of L whose real parts are nearest to zero, but for zero itself."""

    count: int


@dataclass(frozen=True)
class CorrelationProblem(StationaryProblem):
    """Find the steady covariance of f(X₀) and g(Xₜ) at all times t."""

    f: Callable[[Points], Array]
    g: Callable[[Points], Array]


@dataclass(frozen=True)
class TransitionProblem(StationaryProblem):
    """Find how often, and by which way, steady paths go from the region `source` to the region `target`.

    If both were given as text, `terms` holds them as the terms that end paths.
    """

    source: Callable[[Points], Mask]
    target: Callable[[Points], Mask]
    terms: tuple[Target, ...] = ()


@dataclass(frozen=True)
class InitialValueProblem(DensityProblem):
    """Find the density that obeys ∂p/∂t = L*p and equals `law` at the time `begin`, up to the time `end`."""

    law: InitialLaw
    begin: float  # 0, or a moment later if the user's start is a point
    first: float  # the first time that is served
    end: float
    start_error: float  # the L1 error that comes from putting `law` in place of the user's start

    @classmethod
    def of(
        cls,
        generator: Generator,
        law: InitialLaw,
        end: float,
        tol: float,
        region: Callable[[Points], Mask] | None = None,
    ) -> Self:
        """Pose the problem for a user's start, which may be a point, or reach a little beyond the walls.

        A point is replaced by the Gaussian that it has become a moment later, sharp edges are blurred, and
        what lies beyond the walls is cut off. All count in `start_error`, as does any share in `region`,
        where paths end. If walls move, the problem is posed in their frame.
        """
        begin = first = error = 0.0
        cut, generator = (
            share_outside(law, generator.domain, region),
            seeing_law(in_wall_frame(generator), law),
        )
        if isinstance(law, Gaussian) and law.singular:
            first = end / START.first_divisor
            begin, law, error = short_time_gaussian(generator, law, first, tol / START.tol_divisor, region)
        elif isinstance(law, Uniform):
            first = end / START.first_divisor
            law, error = blurred(generator, law, first, tol / START.tol_divisor)
        law = truncated(law, generator.domain)
        require_sound(generator, x := law.draw(START.wall_probes, np.random.default_rng(0)))
        generator = with_sticky_walls(generator, x, end)
        return cls(generator, law, begin, first, end, error + 2 * cut)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Draw the first points of a mesh-free method's paths. Refuse a start with a part that they miss."""
        x, cover = self.law.draw(count, rng), self.law.cover(count, rng)
        width = np.ptp(x, axis=0)
        missed = ((cover < x.min(0) - width) | (cover > x.max(0) + width)).any(1)
        if self.law.rarest_share * count < START.fewest_paths and missed.mean() > START.most_missed:
            raise NotConverged(
                f"the part of the start near {self.generator.format_point(cover[missed][0])} is too rare "
                "for the paths to follow. Evolve it by itself, and add up the densities"
            )
        return x


@dataclass(frozen=True)
class ExitProblem(Problem):
    """Find when and where paths from `law` first meet an absorbing wall, or a region.

    `region` says which of some points lie in it. If it was given as text, the generator has it too, as a
    `Target`, and only then can simulated paths tell how near to it they are.
    """

    law: InitialLaw
    region: Callable[[Points], Mask] | None

    @classmethod
    def of(cls, generator: Generator, law: InitialLaw, until: str | Callable[[Array], Any] | None) -> Self:
        """Pose the problem for a user's start and condition, and refuse one that has no way out."""
        if until is None:
            if not generator.terms(Exit):
                raise ModelError(
                    "nothing ends a path: make a wall absorbing, "
                    f"or give an until such as {generator.names[0]} > 1"
                )
            return cls(in_wall_frame(generator), law, None)
        for walls in generator.terms(MovingWalls):
            moving = {generator.names[axis] for axis in walls.axes}
            if not isinstance(until, str) or target_of(until, generator).margin.names & moving:
                raise ModelError(f"until must be text that leaves out {', '.join(moving)}, whose walls move")
        x = truncated(law, generator.domain).draw(START.region_probes, np.random.default_rng(0))
        inside = observable(until, generator.names, generator, True, x[0])

        def region(x: Points) -> Mask:
            return inside(generator.domain.wrap(x)) > 0

        if (share := region(x).mean()) > MOST_OUTSIDE:
            raise ModelError(f"{share:.1%} of the start lies in the region already. Move it outside")
        if isinstance(until, str):
            return cls(in_wall_frame(generator).plus(target_of(until, generator)), law, region)
        return cls(generator, law, region)

    @property
    def exits(self) -> tuple[str, ...]:
        """The names of the ways out, in the order in which solutions count them."""
        walls = (f"{wall.variable}.{SIDES[wall.side]}" for wall in self.generator.terms(AbsorbingWall))
        return (
            *walls,
            *(f"event{own.number}" for own in self.generator.terms(Killing)),
            *["until"] * (self.region is not None),
        )

    @property
    def can_be_simulated(self) -> bool:
        """Whether paths can tell their distance from every exit. A region given as a function has none."""
        return self.region is None or bool(self.generator.terms(Target))

    @cached_property
    def start(self) -> InitialLaw:
        """The law, cut off at the walls."""
        return truncated(self.law, self.generator.domain)

    def initial_value(self, tol: float) -> InitialValueProblem:
        """Return the problem for the density of the paths that have not yet ended."""
        return InitialValueProblem.of(self.generator, self.law, np.inf, tol, self.region)
