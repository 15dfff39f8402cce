"""Variables that are added for simulating events: the time that a path has yet to wait, and counts."""

from dataclasses import replace

import numpy as np

from probflux.errors import ModelError
from probflux.language.expression import GATE, Expression
from probflux.language.formulas import Formulas
from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.model.terms.events import DelayedReset, Event, Reset


def with_clocks(generator: Generator, counting: bool = False) -> Generator:
    """Return the model with a clock, after its own variables, for each event with a delay.

    A clock falls at the rate 1, and a path waits while one is above 0. With `counting`, a variable for each
    event at a wall comes after those, and counts its firings.
    """
    resets = generator.terms(Reset)
    clocks = {own.number: f"wait {own.number}" for own in resets if isinstance(own, DelayedReset)}
    counts = {own.number: f"count {own.number}" for own in resets if counting and own.axes}
    if not (more := (*clocks.values(), *counts.values())):
        return generator
    if (equations := generator.equations) is None:
        raise ModelError("events at walls can be delayed or counted by paths only in a model in text")
    names = (*generator.names, *more)

    def unless_waiting(expression: Expression, axis: int | None = None) -> Expression:
        for own in resets:
            if own.number in clocks and axis in (None, own.face[0]) and expression != 0:
                expression = GATE, ("heaviside", ("neg", clocks[own.number])), expression
        return expression

    def extended(event: Event) -> Event:
        added = {clocks[event.number]: event.rate.expressions[0]} if event.number in clocks else {}
        added |= {counts[event.number]: ("+", counts[event.number], 1.0)} if event.number in counts else {}
        values = replace(event.values, expressions=(*event.values.expressions, *added.values()))
        rate = (
            event.rate
            if isinstance(event, Reset)
            else Formulas(event.rate.definitions, (unless_waiting(*event.rate.expressions),))
        )
        axes = (*event.axes, *map(names.index, added))
        return replace(
            event, names=(*names, *event.names[generator.dim :]), rate=rate, axes=axes, values=values
        )

    equations = replace(
        equations,
        variables=names,
        drift=(
            *map(unless_waiting, equations.drift, range(generator.dim)),
            *[-1.0] * len(clocks),
            *[0.0] * len(counts),
        ),
        noise=(
            *(tuple(unless_waiting(own, i) for own in row) for i, row in enumerate(equations.noise)),
            *[(0.0,) * len(equations.sources)] * len(more),
        ),
        lines=(*equations.lines, *equations.lines[:1] * len(more)),
    )
    whole, free = generator.with_text_fields(equations=equations), Domain.unbounded(len(more))
    return replace(
        whole,
        names=names,
        diffusion=replace(whole.diffusion, additive=whole.diffusion.additive and not clocks),
        domain=Domain(np.vstack([generator.domain.bounds, free.bounds]), generator.domain.ends + free.ends),
        others=tuple(extended(own) if isinstance(own, Event) else own for own in generator.others),
    )
