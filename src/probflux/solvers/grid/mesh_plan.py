"""The plan from which a mesh of any resolution is made, and which is adapted as the density becomes known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import noise_order, repulsion, require_reachable
from probflux.model.checks import require_continuous_noise, seams
from probflux.model.events import fixed_landings, landings, moves_paths
from probflux.model.features import Features, boxes_between, find_features_and_rates
from probflux.model.generator import Generator
from probflux.model.terms.events import Event, Jump
from probflux.model.terms.walls import ReflectingWall, Wall
from probflux.numerics.arrays import Array, Points
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.grid.spacing import MeshSettings, Spacing
from probflux.solvers.mesh.axis import Mesh

MOST_CELLS = 300_000  # bounds the time and memory of a factorisation
LOWEST_FLOOR = 1e-240  # keeps the tails clear of underflow
FLOOR_POWER = 1.5  # one adaptation lowers the floor to at most this power of itself, so the range can follow
LATER_TIMES = (0, 0.7, 1e3)  # after the start, at which a changing model is tried for jumps at its seams


@dataclass(frozen=True)
class WallSettings:
    """Which walls are singular, by their `repulsion` and `noise_order`, and what their cells can resolve."""

    most_repulsion: float = 0.88  # of an absorbing wall: any more would need cells too narrow for rounding
    singular_repulsion: float = 0.02  # from which the drift counts as infinite at the wall
    singular_noise_order: float = 0.5  # from which the noise counts as vanishing there
    graded_reach: float = 40  # a feature within this many of its spacings is left to the wall's graded cells


@dataclass(frozen=True)
class FeatureSettings:
    """How the model's features are sought, and how many cells they get."""

    cells_in_box: float = 6  # at the start of the search, for a model in text
    # The same for a model of functions, by dimension. It is seen only at the few samples of each box.
    function_cells_in_box: tuple[float, float] = (1 / 16, 1)
    lookahead: int = 8  # time steps, for which one search serves
    bulk_faces: tuple[float, float] = (0.35, 0.65)  # the quantiles of the faces that give the density's width
    # In two variables a slanted feature asks for fine cells everywhere. So they are widened by these factors
    # until it is affordable, but only so far that the lattice over which the drift is averaged still sees it.
    loosenings: tuple[int, ...] = (1, 2, 4, 8)
    affordable_cells: int = 80  # that features may add on an axis
    cells_across_target: int = 12  # so that a small region that ends paths is seen
    cells_across_landings: int = 40  # where events will put mass, but none lies yet
    noticeable_growth: float = 1.1  # in the number of cells, from which the model counts as having features


NEAR_WALLS = WallSettings()
FEATURES = FeatureSettings()


@dataclass(frozen=True)
class MeshPlan:
    """A `Spacing` for each axis, which resolves both the density and the model's jumps and narrow features.

    Solvers guess one with `around`, and then alternate between solving on its `mesh` and calling `adapted`.
    """

    generator: Generator
    settings: MeshSettings
    singular: Array  # (d, 2): the `repulsion` where the noise vanishes or the drift is infinite; else NaN
    seams: Array  # whether the drift jumps where the ends of each periodic variable meet
    own: tuple[Spacing, ...]  # for the density alone
    targets: Points  # two corners of a box round each region that ends paths, if it has been seen
    features: Features | None = None
    searched: Array | None = None  # the corners of the box in which they were sought, with time last
    landings: tuple[Points, ...] = ()  # of each event, which the range must hold

    @classmethod
    def around(cls, generator: Generator, x: Points, settings: MeshSettings, t: float = 0.0) -> Self:
        """Guess a plan from samples `x` of the density, and refuse walls and seams that no mesh can serve."""
        require_reachable(generator, x, NEAR_WALLS.most_repulsion, t)
        singular = np.full((generator.dim, 2), np.nan)
        for wall in generator.terms(Wall):
            if not generator.domain.periodic[wall.axis]:
                powers = repulsion(generator, wall, x, t)
                fades = (
                    NEAR_WALLS.singular_noise_order < (order := noise_order(generator, wall, x, t)) < np.inf
                )
                fades |= order == np.inf and moves_paths(generator) and isinstance(wall, ReflectingWall)
                if fades or np.abs(powers).max() > NEAR_WALLS.singular_repulsion:
                    singular[wall.face] = np.median(powers)
        delays = LATER_TIMES if generator.time_dependent else (0,)
        jumps = np.any([seams(generator, x, t + delay) for delay in delays], 0)
        for axis in np.flatnonzero(jumps[:, 1]):
            raise ModelError(
                f"the noise does not repeat with the period of {generator.names[axis]}, and so it jumps"
            )
        spacings = (
            Spacing.around(x[:, i], generator.domain.part([i]), settings) for i in range(generator.dim)
        )
        plan = cls(generator, settings, singular, jumps[:, 0], tuple(spacings), x[:0])
        return plan.catching(x, t)

    def catching(self, x: Points, t: float = 0.0) -> Self:
        """Return the plan with a range that holds wherever events throw paths from the typical points `x`."""
        found = tuple(np.array([y.min(0), y.max(0)]) for y in landings(self.generator, x, t))
        return replace(self, landings=found) if found else self

    def adapted(self, mesh: Mesh, densities: list[Array], held: list[Array]) -> Self:
        """Return the plan fitted to all the `densities`. Between the places `held` on an axis, all counts."""
        own = []
        for i, domain in enumerate(self.generator.domain.part([i]) for i in range(self.generator.dim)):
            each = [
                AxisProfile(mesh, p, i).spacing(domain, self.settings, self.singular[i], held[i])
                for p in densities
            ]
            own.append(Spacing.finest(each, domain, self.settings))
        return replace(self, own=tuple(own))

    def reaching(self, level: float, pass_level: float = 1.0) -> Self:
        """Return the plan with its floor lowered towards `level`, and `pass_level` set in its settings."""
        floor = max(min(level, self.settings.floor), self.settings.floor**FLOOR_POWER, LOWEST_FLOOR)
        return replace(self, settings=self.settings._replace(floor=floor, pass_level=max(pass_level, floor)))

    def searching(self, t: float = 0.0, until: float = 0.0) -> Self:
        """Return a plan that knows the model's features over its whole range, from `t` to `until`."""
        generator = self.generator
        needed = np.array([*(spacing.x[[0, -1]] for spacing in self.own), [t, until]]).T
        needed[:, -1] *= generator.time_dependent
        box = self.searched
        if box is not None and (box[0] <= needed[0]).all() and (needed[1] <= box[1]).all():
            return self
        cells = FEATURES.cells_in_box
        cells = cells if generator.equations else FEATURES.function_cells_in_box[generator.dim - 1]
        edges, scale = [], []
        for spacing, bounds in zip(self.own, generator.domain.bounds, strict=True):
            axis = spacing.axis(1.0)
            faces = axis.faces
            # A moving density will soon need a wider range.
            margins = np.linspace(0, self.settings.margin - 1, 3)[1:] * np.ptp(faces)
            line = axis.subdivided(int(len(axis) / cells) + 2)
            edges.append(np.unique(np.clip(np.r_[faces[0] - margins, line, faces[-1] + margins], *bounds)))
            scale.append(np.ptp(np.quantile(faces, FEATURES.bulk_faces)))
        times = np.unique(np.linspace(t, t + FEATURES.lookahead * (until - t), 3) * generator.time_dependent)
        features = find_features_and_rates(generator, *boxes_between(*edges, times), np.array(scale))
        require_continuous_noise(generator, features)
        return replace(
            self, features=features, searched=np.array([line[[0, -1]] for line in (*edges, times)]).T
        )

    @property
    def spacings(self) -> tuple[Spacing, ...]:
        """The spacing of each axis, for the density and the features together."""
        return tuple(spacing for spacing, _ in self._resolved)

    @cached_property
    def rough(self) -> bool:
        """Whether the drift changes within some cells, or on their faces."""
        loosened = any(wider for _, wider in self._resolved)
        return bool(loosened or self.seams.any() or (self.features and self.features.discontinuous))

    @property
    def order(self) -> int:
        """The scheme's order: 4, but 2 at a reset or a force's jump, and 1 if that slants or paths jump."""
        paired = self.generator.equations and self.generator.equations.has_rough_pairs
        if self.generator.terms(Jump) or (self.features and self.features.slanted):
            return 1
        return 2 if self.rough or paired or self.generator.terms(Event) else 4

    @cached_property
    def featureless(self) -> bool:
        """Whether the model has nothing that is much narrower than the density, or sudden."""
        finer = (
            a.count(1) > FEATURES.noticeable_growth * b.count(1)
            for a, b in zip(self.spacings, self.own, strict=True)
        )
        sudden = self.features and len(self.features.jumps[-1]) + len(self.features.details[-1])
        return not (self.rough or any(finer) or sudden or self.generator.terms(Event))

    def cells(self, resolution: float) -> float:
        return float(np.prod([float(spacing.count(resolution)) for spacing in self.spacings]))

    def mesh(self, resolution: float) -> Mesh:
        """Return the mesh at a resolution, or raise `NotConverged` if it would have too many cells."""
        if self.cells(resolution) > MOST_CELLS:
            raise NotConverged(f"the density has finer detail than {MOST_CELLS:,} cells can hold")
        return tuple(spacing.axis(resolution) for spacing in self.spacings)

    def suits(self, mesh: Mesh, resolution: float, slack: float) -> bool:
        """Say whether an existing mesh will still do, as in `Spacing.suits`."""
        return all(s.suits(axis, resolution, slack) for s, axis in zip(self.spacings, mesh, strict=True))

    @cached_property
    def _resolved(self) -> list[tuple[Spacing, bool]]:
        return [self._resolving(i) for i in range(self.generator.dim)]

    def _with_landings(self, i: int) -> Spacing:
        """Return an axis's own spacing, with its range widened by growing cells to hold the `landings`."""
        own, domain = self.own[i], self.generator.domain.part([i])
        if not self.landings or domain.periodic[0]:
            return own
        places = np.r_[np.concatenate(self.landings)[:, i], own.x[[0, -1]]]
        width = np.ptp(places) / FEATURES.cells_across_landings
        ends = np.clip([places.min() - 4 * width, places.max() + 4 * width], *domain.bounds[0])
        more = (
            places[:-2].min() < own.x[1] and ends[0] < own.x[0],
            places[:-2].max() > own.x[-2] and ends[1] > own.x[-1],
        )
        lines = [
            np.linspace(end, old, FEATURES.cells_across_landings)[:-1] if wider else np.zeros(0)
            for end, old, wider in zip(ends, own.x[[0, -1]], more, strict=True)
        ]
        x = np.r_[lines[0], own.x, lines[1][::-1]]
        return Spacing.graded(
            x, np.interp(x, own.x, own.widths, width, width), domain, self.settings, own.outgrown
        )

    def _resolving(self, i: int) -> tuple[Spacing, bool]:
        """Return an axis's spacing, and whether its features got wider cells than they ask for."""
        own, domain = self._with_landings(i), self.generator.domain.part([i])
        details = self.features.details[i] if self.features else np.zeros((0, 3))
        jumps = self.features.jumps[i] if self.features else np.zeros(0)
        jumps = np.r_[jumps, domain.bounds[0][: 2 * self.seams[i]], fixed_landings(self.generator, i)]
        for wall in domain.bounds[0][np.isfinite(self.singular[i])]:
            details = details[np.abs(details[:, :2] - wall).min(1) > NEAR_WALLS.graded_reach * details[:, 2]]
        for lower, upper in self.targets[:, i].reshape(-1, 2):
            if own.x[0] < 2 * lower - upper < 2 * upper - lower < own.x[-1]:
                details = np.vstack([details, [lower, upper, (upper - lower) / FEATURES.cells_across_target]])
        for factor in FEATURES.loosenings[: 1 if self.generator.dim == 1 else None]:
            spacing = own.resolving(details * [1, 1, factor], jumps, domain, self.settings)
            if spacing.count(1) <= own.count(1) + FEATURES.affordable_cells:
                break
        return spacing, factor > 1
