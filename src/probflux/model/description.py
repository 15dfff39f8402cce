"""A model in words, as it was understood."""

import re

from probflux.language.printing import written
from probflux.model.domain import OPEN, PERIODIC
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, InitialLaw
from probflux.model.terms.diffusion import CALCULI


def describe(generator: Generator, start: InitialLaw | None) -> str:
    calculus = CALCULI["stratonovich" if generator.diffusion.stratonovich else "ito"]
    lines = [f"{calculus} calculus, with D = σσᵀ/2"]
    if (equations := generator.equations) is None:
        lines.append(f"{', '.join(generator.names)}: drift and noise from Python functions")
    else:
        lines += [f"{name} = {written(expression)}" for name, expression in equations.definitions]
        for name, drift, row in zip(generator.names, equations.drift, equations.noise, strict=True):
            pairs = zip((drift, *row), ("dt", *equations.sources), strict=True)
            terms = [
                f"{written(factor, 2)} {source}".removeprefix("1 ") for factor, source in pairs if factor != 0
            ]
            lines.append(f"d{name} = {' + '.join(terms) or '0'}".replace("+ -", "- "))
    lines += [f"{name} = {value:.12g}" for name, value in generator.parameters.items()]
    for name, (lower, upper), ends in zip(
        generator.names, generator.domain.bounds, generator.domain.ends, strict=True
    ):
        if ends[0] == PERIODIC:
            lines.append(f"{name} is periodic, from {lower:.6g} to {upper:.6g}")
        elif ends != (OPEN, OPEN):
            lines.append(f"{name} runs from {lower:.6g} ({ends[0]}) to {upper:.6g} ({ends[1]})")
    if isinstance(start, Gaussian):
        places = zip(generator.names, start.mean, start.cov.diagonal() ** 0.5, strict=True)
        lines.append(
            "start: " + ", ".join(f"{n} = {m:.6g}" + f" with sd {s:.6g}" * bool(s) for n, m, s in places)
        )
    return "\n".join(lines)


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
