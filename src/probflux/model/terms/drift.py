"""The drift term of a generator."""

from typing import ClassVar

from probflux.model.terms.fields import Field
from probflux.model.terms.term import Term
from probflux.numerics.arrays import AnyArray
from probflux.numerics.pytrees import Pytree


class Drift(Pytree, Term):
    """The term μ·∇ of the generator. Its `field` is the drift as the user stated it, in their calculus."""

    name: ClassVar[str] = "a drift"
    field: Field

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        return self.field(t, x)
