"""The term that ends paths when they enter a region."""

from typing import ClassVar

import numpy as np

from probflux.model.terms.fields import Field
from probflux.model.terms.term import Exit
from probflux.numerics.arrays import AnyArray
from probflux.numerics.pytrees import pytree


@pytree
class Target(Exit):
    """The region that `first_passage` is given as `until`. Its `margin` is positive inside it."""

    name: ClassVar[str] = "a region that ends paths"
    margin: Field

    def clearance(self, x: AnyArray) -> AnyArray:
        return -self.margin(np.zeros(()), x)
