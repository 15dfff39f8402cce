"""Where and when a solve over time begins."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.methods.short_time import spread_out
from probflux.model.initial import Gaussian, InitialLaw, as_law
from probflux.model.sde import SDE
from probflux.model.start import confined, require_inside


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
        if isinstance(law, Gaussian) and law.singular:
            first = end / 100
            begin, law, error = spread_out(sde, law, first, tol / 20, region)
        return cls(sde, confined(law, sde.domain), begin, first, end, error)


def start_of(sde: SDE, initial: Any) -> InitialLaw:
    if initial is None and sde.initial is None:
        raise ModelError("this needs a start: pass initial=, or add [initial] to the model file")
    law = as_law(sde.initial if initial is None else initial, sde.names, sde.parameters)
    require_inside(sde, law)
    return law


def require_time(t_end: Any) -> None:
    if not (isinstance(t_end, Real) and 0 < float(t_end) < math.inf):
        raise ModelError(f"t_end must be a positive time, not {t_end!r}")
