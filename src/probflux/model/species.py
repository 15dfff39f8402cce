"""What reactions add to a model: the species' walls, the start that fixes their totals, and a caution."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from probflux.errors import ModelError
from probflux.language.equations import Equations
from probflux.language.expression import NUMPY
from probflux.language.indices import by_variable
from probflux.language.parser import constant, plain
from probflux.language.printing import to_text
from probflux.model.domain import as_mapping
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array, Points

FEW, SELDOM = 5, 0.02  # a species that has under FEW molecules more often than this is poorly modelled


def amounts_in(initial: Any) -> dict[str, str]:
    """Return the exact values in a user's start, as text."""
    entries = initial.items() if isinstance(initial, Mapping) else ()
    return {
        plain(str(k)): v if isinstance(v, str) else repr(float(v))
        for k, v in entries
        if isinstance(v, str | Real)
    }


def with_species_walls(domain: Any, equations: Equations | None) -> Any:
    """Return a user's domain with each species from 0 to its ceiling, unless that gives it other bounds."""
    if not (equations and equations.species and isinstance(domain, Mapping)):
        return domain
    domain, ceilings = by_variable(domain, equations.variables), dict(equations.ceilings)
    for name in set(equations.species) & set(equations.variables):
        if isinstance(entry := as_mapping(domain.get(name, {})), Mapping):
            domain[name] = {
                "lower": 0,
                "upper": to_text(ceilings[name]) if name in ceilings else None,
            } | dict(entry)
    return domain


def removed_species(generator: Generator, x: Points) -> dict[str, Array]:
    """Return the amount, at each point, of each species that a conserved total has removed."""
    species = generator.equations.species if generator.equations else ()
    removed = [name for name in species if name not in generator.names]
    return dict(zip(removed, _values(generator, removed, x), strict=True)) if removed else {}


def require_kept_totals(generator: Generator) -> None:
    """Refuse an event that sets a species of a conserved total, as another would make up for it unseen."""
    equations, moved = (
        generator.equations,
        {generator.names[i] for e in generator.terms(Event) for i in e.axes},
    )
    for name in set(equations.species) - set(generator.names) if equations else ():
        if equations and (shared := equations.needs(name) & moved):
            raise ModelError(
                f"an event sets {min(shared)}, which shares a conserved total with {name}. "
                "Write the model as equations, with one for each species"
            )


def without_removed(initial: Any, generator: Generator) -> Any:
    """Return a user's start without the species that totals have removed. Refuse one with other totals."""
    equations = generator.equations
    if not (equations and equations.species and isinstance(initial, Mapping)):
        return initial
    given = {name: constant(text, generator.parameters) for name, text in amounts_in(initial).items()}
    x = np.array([[given.get(name, np.nan) for name in generator.names]])
    removed = removed_species(generator, x)
    for name, [value] in removed.items():
        if abs(given.get(name, value) - value) > 1e-9 * (1 + abs(value)):
            raise ModelError(
                f"the model's conserved totals leave {name} = {value:g} in this start. "
                f"For others, state the model anew with this initial"
            )
    return {key: own for key, own in initial.items() if plain(str(key)) not in removed}


def caution_on_counts(generator: Generator, x: Points) -> str:
    """Say so if typical points have too few molecules for the Langevin equation. Refuse a negative rate."""
    equations = generator.equations
    assert equations is not None
    counts = _values(generator, equations.species, x)
    few = [
        name
        for name, own in zip(equations.species, counts, strict=True)
        if np.mean(own < FEW) > SELDOM and equations.needs(name) & set(generator.names)
    ]
    for k, own in enumerate(_values(generator, equations.rates, x), 1):
        if np.mean(own < 0) > (0.5 if few else SELDOM):
            raise ModelError(
                f"the rate of reaction {k} is negative, as at {generator.format_point(x[own.argmin()])}"
            )
    return bool(few) * (
        f"counts are small: {', '.join(few)} often under {FEW} molecules. There the Langevin equation is a "
        "poor model of the reactions, which the error does not count"
    )


@np.errstate(all="ignore")
def _values(generator: Generator, names: Any, x: Points) -> list[Array]:
    assert generator.equations is not None
    given = {"t": 0.0, **generator.parameters, **dict(zip(generator.names, x.T, strict=True))}
    return [
        np.broadcast_to(own, len(x)) for own in generator.equations.formulas(*names).evaluate(given, NUMPY)
    ]
