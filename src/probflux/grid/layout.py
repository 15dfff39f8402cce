"""A model's mesh: the spacings of all its axes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probflux.arrays import Array
from probflux.errors import NotConverged
from probflux.grid.axis import Mesh
from probflux.grid.spacing import Profile, Spacing, Style
from probflux.model.domain import ABSORBING, REFLECTING
from probflux.model.ends import noise_order, repulsion, require_reachable
from probflux.model.sde import SDE

MOST_CELLS = 200_000


@dataclass(frozen=True)
class Layout:
    sde: SDE
    style: Style
    singular: Array  # (d, 2): the `repulsion` where the noise vanishes or the drift is infinite; else NaN
    spacings: tuple[Spacing, ...]

    @classmethod
    def around(cls, sde: SDE, x: Array, style: Style, t: float = 0.0) -> Self:
        require_reachable(sde, x, 0.88, t)
        singular = np.full((sde.dim, 2), np.nan)
        for face in sde.domain.faces(REFLECTING, ABSORBING):
            powers = repulsion(sde, face, x, t)
            if 0.5 < noise_order(sde, face, x, t) < np.inf or np.abs(powers).max() > 0.02:
                singular[face] = np.median(powers)
        spacings = (Spacing.around(x[:, i], sde.domain.part([i]), style) for i in range(sde.dim))
        return cls(sde, style, singular, tuple(spacings))

    def adapted(self, mesh: Mesh, p: Array, held: list[Array]) -> Self:
        spacings = (
            Profile(mesh, p, i).spacing(self.sde.domain.part([i]), self.style, self.singular[i], held[i])
            for i in range(self.sde.dim)
        )
        return replace(self, spacings=tuple(spacings))

    def resolving(self, x: Array) -> Self:
        """With cells enough across the box round the points `x`."""
        if not len(x):
            return self
        spacings = (
            spacing.resolving(x[:, i].min(), x[:, i].max(), self.sde.domain.part([i]), self.style)
            for i, spacing in enumerate(self.spacings)
        )
        return replace(self, spacings=tuple(spacings))

    def mesh(self, resolution: float) -> Mesh:
        if np.prod([float(spacing.count(resolution)) for spacing in self.spacings]) > MOST_CELLS:
            raise NotConverged(f"the density has finer detail than {MOST_CELLS:,} cells can hold")
        return tuple(spacing.axis(resolution) for spacing in self.spacings)

    def suits(self, mesh: Mesh, resolution: float, slack: float) -> bool:
        return all(s.suits(axis, resolution, slack) for s, axis in zip(self.spacings, mesh, strict=True))
