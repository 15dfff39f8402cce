"""The term that ends paths when they enter a region."""

from dataclasses import field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from probflux.language.expression import operations_for
from probflux.language.formulas import Formulas
from probflux.model.terms.term import Exit
from probflux.numerics.arrays import AnyArray, Array, namespace
from probflux.numerics.pytrees import STATIC, Pytree


class Target(Pytree, Exit):
    """The region that `first_passage` is given as `until`. Its `margin` is positive inside it."""

    name: ClassVar[str] = "a region that ends paths"
    margin: Formulas = field(metadata=STATIC)
    names: tuple[str, ...] = field(metadata=STATIC)  # of the variables, and then of the parameters
    parameters: Array

    def clearance(self, x: AnyArray) -> AnyArray:
        return -self._values(self.margin, x)[..., 0]

    def normal(self, x: AnyArray) -> AnyArray:
        return -self._values(_gradient(self.margin, self.names[: x.shape[-1]]), x)

    @np.errstate(all="ignore")
    def _values(self, formulas: Formulas, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        given = dict(zip(self.names, (*xp.moveaxis(x, -1, 0), *self.parameters), strict=True))
        values = formulas.evaluate(given, operations_for(x))
        return xp.stack([xp.broadcast_to(value, x.shape[:-1]) for value in values], -1)


@lru_cache(8)
def _gradient(margin: Formulas, variables: tuple[str, ...]) -> Formulas:
    return Formulas.joined(map(margin.derivative, variables))
