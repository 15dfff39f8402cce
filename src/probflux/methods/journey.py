"""Where and when a solve over time begins."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError, NotConverged
from probflux.methods.short_time import spread_out
from probflux.model.ends import with_sticky_walls
from probflux.model.initial import Gaussian, InitialLaw, as_law
from probflux.model.sde import SDE
from probflux.model.start import confined, covering, rarest_share, require_inside, share_outside

SHORTEST = 1e-60  # of times. Their squares and inverses must stay within the range of numbers


@dataclass(frozen=True)
class Journey:
    sde: SDE
    law: InitialLaw  # at time `begin`
    begin: float
    first: float  # the first time that is served
    end: float
    start_error: float

    @classmethod
    def of(
        cls, sde: SDE, law: InitialLaw, end: float, tol: float, region: Callable[[Array], Array] | None = None
    ) -> Self:
        begin = first = error = 0.0
        cut = share_outside(law, sde.domain, region)
        if isinstance(law, Gaussian) and law.singular:
            first = end / 100
            begin, law, error = spread_out(sde, law, first, tol / 20, region)
        law = confined(law, sde.domain)
        sde = with_sticky_walls(sde, law.draw(256, np.random.default_rng(0)), end)
        return cls(sde, law, begin, first, end, error + 2 * cut)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the first points of a mesh-free method's paths. Refuse a start with a part that they miss."""
        x, cover = self.law.draw(count, rng), covering(self.law, count, rng)
        room = np.ptp(x, axis=0)
        missed = ((cover < x.min(0) - room) | (cover > x.max(0) + room)).any(1)
        if rarest_share(self.law) * count < 10 and missed.mean() > 0.01:
            raise NotConverged(
                f"the part of the start near {self.sde.describe(cover[missed][0])} is too rare for the paths "
                "to follow. Evolve it by itself, and add up the densities"
            )
        return x


def start_of(sde: SDE, initial: Any) -> InitialLaw:
    if initial is None and sde.initial is None:
        raise ModelError("this needs a start: pass initial=, or add [initial] to the model file")
    law = as_law(sde.initial if initial is None else initial, sde.names, sde.parameters)
    require_inside(sde, law)
    return law


def require_time(t_end: Any) -> None:
    if isinstance(t_end, bool) or not (isinstance(t_end, Real) and SHORTEST <= t_end <= 1 / SHORTEST):  # type: ignore[operator]
        raise ModelError(
            f"t_end must be a positive time, from {SHORTEST:g} to {1 / SHORTEST:g}, not {t_end!r:.80}"
        )
