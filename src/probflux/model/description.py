"""The printed description of a model, from which users can see how their input was understood."""

import re

from probflux.language.expression import substituted
from probflux.language.printing import equation_text, to_text
from probflux.model.domain import OPEN, PERIODIC, SIDES
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, InitialLaw, Uniform
from probflux.model.terms.diffusion import CALCULI
from probflux.model.terms.events import DelayedReset, Event, Reset
from probflux.model.terms.moving_walls import MovingWalls


def describe(generator: Generator, start: InitialLaw | None) -> str:
    """Return lines that state a model's calculus, equations, parameters and domain, and a simple start."""
    calculus = CALCULI["stratonovich" if generator.diffusion.stratonovich else "ito"]
    lines = [f"{calculus} calculus, with D = σσᵀ/2"]
    if (equations := generator.equations) is None:
        lines.append(f"{', '.join(generator.names)}: drift and noise from Python functions")
    else:
        lines += [f"{name} = {to_text(expression)}" for name, expression in equations.definitions]
        for name, drift, row in zip(generator.names, equations.drift, equations.noise, strict=True):
            lines.append(
                equation_text(name, dict(zip(("dt", *equations.sources), (drift, *row), strict=True)))
            )
    lines += [f"{name} = {value:.12g}" for name, value in generator.parameters.items()]
    domain = generator.domain
    for name, (lower, upper), ends in zip(generator.names, domain.bounds, domain.ends, strict=True):
        if ends[0] == PERIODIC:
            lines.append(f"{name} is periodic, from {lower:.6g} to {upper:.6g}")
        elif ends != (OPEN, OPEN):
            lines.append(f"{name} runs from {lower:.6g} ({ends[0]}) to {upper:.6g} ({ends[1]})")
    for walls in generator.terms(MovingWalls):
        for axis, bounds in zip(walls.axes, walls.bounds, strict=True):
            lines.append(
                f"at the time t, {generator.names[axis]} runs from {' to '.join(map(printable, bounds))}"
            )
    for event in generator.terms(Event):
        draws = {name: f"(a standard {name.split()[0]})" for name in event.draws}
        values = (to_text(substituted(own, draws)) for own in event.values.expressions)
        what = ", ".join(
            f"{generator.names[i]} becomes {own}" for i, own in zip(event.axes, values, strict=True)
        )
        when = f"at the rate {to_text(*event.rate.expressions)}"
        if isinstance(event, Reset):
            when = f"at {generator.names[event.face[0]]}.{SIDES[event.face[1]]}"
        wait = f", and waits for {event.delay:g}" if isinstance(event, DelayedReset) else ""
        lines.append(f"event {event.number}: {when}, {what or 'the path ends'}{wait}")
    if isinstance(start, Gaussian):
        places = zip(generator.names, start.mean, start.cov.diagonal() ** 0.5, strict=True)
        values = (f"{name} = {mean:.6g}" + (f" with sd {sd:.6g}" if sd else "") for name, mean, sd in places)
        lines.append("start: " + ", ".join(values))
    if isinstance(start, Uniform):
        values = (
            f"{name} = {a:.6g}" + f" to {b:.6g}, evenly" * bool(a < b) + f" with sd {sd:.6g}" * bool(sd)
            for name, a, b, sd in zip(generator.names, start.lower, start.upper, start.sds, strict=True)
        )
        lines.append("start: " + ", ".join(values))
    return "\n".join(lines)


def printable(text: str) -> str:
    """Return the text with spaces in place of the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
