"""What a mean-field model needs to know of its population, and the terms that mark such a model."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from probflux.errors import ModelError
from probflux.language.equations import Equations
from probflux.language.expression import PRIME, WEIGHTS, operations_for
from probflux.model.terms.term import Term
from probflux.numerics.arrays import AnyArray, namespace
from probflux.numerics.lazy_jax import jnp
from probflux.numerics.pytrees import Pytree

MOST_NODES = 1024  # of a sample, that a mean over pairs runs over. Its cost is this many times a moment's


class Interaction(Pytree, Term):
    """Marks a generator whose coefficients follow the density itself, so that its equation is not linear."""

    name: ClassVar[str] = "a mean over the population"


class PairInteraction(Interaction):
    """Marks one in which a mean does not come down to moments."""

    name: ClassVar[str] = "a mean over pairs that does not separate"


class MeanField(Pytree):
    """A population at some times: its moments, and the weighted nodes that stand for it in means over pairs.

    Each field has a first axis for the `times`, between which it changes linearly.
    """

    times: Any
    moments: Any  # in the order of `Equations.integrands`
    nodes: Any  # (times, nodes, variables)
    weights: Any

    @classmethod
    def of(
        cls, equations: Equations, parameters: AnyArray, x: AnyArray, weights: AnyArray | None, t: Any
    ) -> Self:
        """Return the field of a sample `x` at one time. Left out, the `weights` are equal."""
        xp, count = namespace(x), min(len(x), MOST_NODES * bool(equations.pairs))
        shares = xp.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
        moments = integrands(equations, parameters, x, shares, t) @ shares
        if weights is None or not count:
            x, shares = x[:count], xp.full(count, 1 / max(count, 1))
        elif count < len(x):  # systematic resampling
            x = x[xp.searchsorted(shares.cumsum(), (xp.arange(count) + 0.5) / count)]
            shares = xp.full(count, 1 / count)
        return cls(xp.reshape(t, (1,)), moments[None], x[None], shares[None])

    @classmethod
    def joined(cls, fields: list["MeanField"]) -> Self:
        """Return the fields of several times as one."""
        parts = zip(*((own.times, own.moments, own.nodes, own.weights) for own in fields), strict=True)
        return cls(*map(np.concatenate, parts))

    def given(self, equations: Equations, t: Any, rank: int) -> dict[str, Any]:
        """Return the values of the names that stand for means, for variables that have `rank` axes.

        The time is one number, or has the variables' shape.
        """
        if len(self.times) == 1:
            moments, nodes, weights = self.moments[0], self.nodes[0], self.weights[0]
        else:
            xp = np if isinstance(self.times, np.ndarray) and isinstance(t, np.ndarray | float | int) else jnp
            times = xp.asarray(self.times)
            k = xp.clip(xp.searchsorted(times, t) - 1, 0, len(times) - 2)
            share = xp.clip((t - times[k]) / (times[k + 1] - times[k]), 0, 1)

            def between(table: Any) -> Any:
                before, after = (xp.asarray(table)[i] for i in (k, k + 1))
                before, after = (xp.moveaxis(a, 0, -1) if xp.ndim(t) else a for a in (before, after))
                return before + share * (after - before)

            moments, nodes, weights = map(between, (self.moments, self.nodes, self.weights))
        given = {name: moments[i] for i, name in enumerate(equations.integrands)}
        if equations.pairs:
            spread = (..., *[None] * (rank + 1 - weights.ndim))
            given |= {name + PRIME: nodes[:, i][spread] for i, name in enumerate(equations.variables)}
            given[WEIGHTS] = weights[spread]
        return given


def means_given(equations: Equations, field: MeanField | None, t: Any, rank: int) -> Mapping[str, Any]:
    """Return `MeanField.given`, which is empty for a model without means."""
    if field is None and (equations.integrands or equations.pairs):
        raise ModelError("this can't be answered for a model with a mean over the population")
    return {} if field is None else field.given(equations, t, rank)


@np.errstate(all="ignore")
def integrands(equations: Equations, parameters: AnyArray, x: AnyArray, shares: AnyArray, t: Any) -> AnyArray:
    """Return each moment's integrand at the points `x`, in shape (moments, points)."""
    xp, rows = namespace(x), []
    given = {"t": t} | dict(zip(equations.parameters, parameters, strict=True))
    given |= dict(zip(equations.variables, x.T, strict=True))
    for name, formulas in equations.integrands.items():
        rows.append(formulas.evaluate(given, operations_for(x))[0])
        given[name] = rows[-1] @ shares
    return xp.stack(rows) if rows else xp.zeros((0, len(x)))
