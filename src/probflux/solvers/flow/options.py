"""The options of `evolve` that belong to the flow method."""

from typing import NamedTuple

from probflux.numerics.adam import Adam


class FlowOptions(NamedTuple):
    """The user's choices for the flow method."""

    order: int = 0  # of the loss's Sobolev norm. The paper has 2, but 0 reaches `tol` soonest
    adam: Adam | None = None  # to train with, in place of Gauss-Newton
