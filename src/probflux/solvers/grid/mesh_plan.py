"""A model's mesh: the spacings of all its axes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import noise_order, repulsion, require_reachable
from probflux.model.checks import require_continuous_noise, seams
from probflux.model.features import Features, boxes_between, find_features
from probflux.model.generator import Generator
from probflux.model.terms.walls import Wall
from probflux.numerics.arrays import Array
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.grid.spacing import MeshSettings, Spacing
from probflux.solvers.mesh.axis import Mesh

MOST_CELLS = 300_000
CELLS_IN_A_BOX = 6  # at the start of the search for features
FUNCTION_CELLS = (1 / 16, 1)  # the same for a model of functions, by dimension. Each box has four samples
LOWEST_FLOOR = 1e-240
LOOKAHEAD = 8  # steps, for which one search serves
# In two variables a slanted feature asks for fine cells everywhere. So they are widened until it adds no more
# than AFFORDABLE on an axis, but only so far that the lattice over which the drift is averaged still sees it.
LOOSENINGS, AFFORDABLE = (1, 2, 4, 8), 80


@dataclass(frozen=True)
class MeshPlan:
    """The cells that a density calls for, and those that the model's own features call for."""

    generator: Generator
    style: MeshSettings
    singular: Array  # (d, 2): the `repulsion` where the noise vanishes or the drift is infinite; else NaN
    seams: Array  # whether the drift jumps where the ends of each periodic variable meet
    own: tuple[Spacing, ...]  # for the density alone
    targets: Array  # the corners of a box round the region that ends paths, if it has been seen
    features: Features | None = None
    searched: Array = None  # the corners of the box in which they were sought, with time as the last axis

    @classmethod
    def around(cls, generator: Generator, x: Array, style: MeshSettings, t: float = 0.0) -> Self:
        """Make a first guess, from points of the density."""
        require_reachable(generator, x, 0.88, t)
        singular = np.full((generator.dim, 2), np.nan)
        for wall in generator.terms(Wall):
            if not generator.domain.periodic[wall.axis]:
                powers = repulsion(generator, wall, x, t)
                if 0.5 < noise_order(generator, wall, x, t) < np.inf or np.abs(powers).max() > 0.02:
                    singular[wall.face] = np.median(powers)
        jumps = np.any(
            [seams(generator, x, t + later) for later in (0, 0.7, 1e3)[: 1 + 2 * generator.time_dependent]], 0
        )
        for axis in np.flatnonzero(jumps[:, 1]):
            raise ModelError(
                f"the noise does not repeat with the period of {generator.names[axis]}, and so it jumps"
            )
        spacings = (Spacing.around(x[:, i], generator.domain.part([i]), style) for i in range(generator.dim))
        return cls(generator, style, singular, jumps[:, 0], tuple(spacings), x[:0])

    def adapted(self, mesh: Mesh, densities: list[Array], held: list[Array]) -> Self:
        """Fit the cells to all the `densities`. Between the places `held` on an axis, every value counts."""
        own = []
        for i, domain in enumerate(self.generator.domain.part([i]) for i in range(self.generator.dim)):
            each = [
                AxisProfile(mesh, p, i).spacing(domain, self.style, self.singular[i], held[i])
                for p in densities
            ]
            own.append(Spacing.finest(each, domain, self.style))
        return replace(self, own=tuple(own))

    def reaching(self, level: float, passes: float = 1.0) -> Self:
        """Lower the floor to `level`, by a step that the range can follow. `passes` is as in `MeshSettings`."""
        floor = max(min(level, self.style.floor), self.style.floor**1.5, LOWEST_FLOOR)
        return replace(self, style=self.style._replace(floor=floor, passes=max(passes, floor)))

    def searching(self, t: float = 0.0, until: float = 0.0) -> Self:
        """Make sure that the model's features are known over the whole range, from `t` to `until`."""
        generator, needed = (
            self.generator,
            np.array([*(spacing.x[[0, -1]] for spacing in self.own), [t, until]]).T,
        )
        needed[:, -1] *= generator.time_dependent
        if self.features and (self.searched[0] <= needed[0]).all() and (needed[1] <= self.searched[1]).all():
            return self
        edges, scale = [], []
        for spacing, bounds in zip(self.own, generator.domain.bounds, strict=True):
            faces = (axis := spacing.axis(1.0)).faces
            # A moving density will soon need a wider range.
            margins = np.linspace(0, self.style.margin - 1, 3)[1:] * np.ptp(faces)
            cells = CELLS_IN_A_BOX if generator.equations else FUNCTION_CELLS[generator.dim - 1]
            line = np.interp(
                np.linspace(0, len(axis), int(len(axis) / cells) + 2), np.arange(len(faces)), faces
            )
            edges.append(np.unique(np.clip(np.r_[faces[0] - margins, line, faces[-1] + margins], *bounds)))
            scale.append(np.ptp(np.quantile(faces, [0.35, 0.65])))
        times = np.unique(np.linspace(t, t + LOOKAHEAD * (until - t), 3) * generator.time_dependent)
        features = find_features(generator, *boxes_between(*edges, times), np.array(scale))
        require_continuous_noise(generator, features)
        return replace(
            self, features=features, searched=np.array([line[[0, -1]] for line in (*edges, times)]).T
        )

    @property
    def spacings(self) -> tuple[Spacing, ...]:
        return tuple(spacing for spacing, _ in self._resolved)

    @cached_property
    def rough(self) -> bool:
        """Whether the drift changes within some cells, or on their faces."""
        loosened = any(wider for _, wider in self._resolved)
        return bool(loosened or self.seams.any() or (self.features and self.features.discontinuous))

    @property
    def order(self) -> int:
        """The scheme is of fourth order, but of second at a jump, and of first across a slanted one."""
        return 1 if self.features and self.features.slanted else 2 if self.rough else 4

    @cached_property
    def featureless(self) -> bool:
        """Whether the model has nothing that is much narrower than the density, or sudden."""
        finer = (a.count(1) > 1.1 * b.count(1) for a, b in zip(self.spacings, self.own, strict=True))
        sudden = self.features and len(self.features.jumps[-1]) + len(self.features.details[-1])
        return not (self.rough or any(finer) or sudden)

    def cells(self, resolution: float) -> float:
        return float(np.prod([float(spacing.count(resolution)) for spacing in self.spacings]))

    def mesh(self, resolution: float) -> Mesh:
        if self.cells(resolution) > MOST_CELLS:
            raise NotConverged(f"the density has finer detail than {MOST_CELLS:,} cells can hold")
        return tuple(spacing.axis(resolution) for spacing in self.spacings)

    def suits(self, mesh: Mesh, resolution: float, slack: float) -> bool:
        return all(s.suits(axis, resolution, slack) for s, axis in zip(self.spacings, mesh, strict=True))

    @cached_property
    def _resolved(self) -> list[tuple[Spacing, bool]]:
        return [self._resolving(i) for i in range(self.generator.dim)]

    def _resolving(self, i: int) -> tuple[Spacing, bool]:
        """Return an axis's spacing, and whether its features got wider cells than they ask for."""
        own, domain = self.own[i], self.generator.domain.part([i])
        details, jumps = (
            (self.features.details[i], self.features.jumps[i])
            if self.features
            else (np.zeros((0, 3)), np.zeros(0))
        )
        jumps = np.r_[jumps, domain.bounds[0][: 2 * self.seams[i]]]
        for wall in domain.bounds[0][np.isfinite(self.singular[i])]:  # whose cells are graded already
            details = details[np.abs(details[:, :2] - wall).min(1) > 40 * details[:, 2]]
        if len(self.targets):
            lower, upper = self.targets[:, i]
            if own.x[0] < 2 * lower - upper < 2 * upper - lower < own.x[-1]:
                details = np.vstack([details, [lower, upper, (upper - lower) / 12]])
        for factor in LOOSENINGS[: 1 if self.generator.dim == 1 else None]:
            spacing = own.resolving(details * [1, 1, factor], jumps, domain, self.style)
            if spacing.count(1) <= own.count(1) + AFFORDABLE:
                break
        return spacing, factor > 1
