"""A model in words, as it was understood."""

import re
from typing import Any

from probflux.model.domain import OPEN, PERIODIC
from probflux.model.expression import FUNCTIONS, Expression
from probflux.model.initial import Gaussian

CALCULI = {"ito": "Itô", "stratonovich": "Stratonovich"}
_BINDING = {"+": 1, "neg": 2, "*": 2, "/": 2, "^": 4}


def describe(sde: Any) -> str:
    lines = [f"{CALCULI[sde.calculus]} calculus, with D = σσᵀ/2"]
    if (equations := sde.equations) is None:
        lines.append(f"{', '.join(sde.names)}: drift and noise from Python functions")
    else:
        lines += [f"{name} = {written(expression)}" for name, expression in equations.definitions]
        for name, drift, row in zip(sde.names, equations.drift, equations.noise, strict=True):
            pairs = zip((drift, *row), ("dt", *equations.sources), strict=True)
            terms = [
                f"{written(factor, 2)} {source}".removeprefix("1 ") for factor, source in pairs if factor != 0
            ]
            lines.append(f"d{name} = {' + '.join(terms) or '0'}".replace("+ -", "- "))
    lines += [f"{name} = {value:.12g}" for name, value in sde.parameters.items()]
    for name, (lower, upper), ends in zip(sde.names, sde.domain.bounds, sde.domain.ends, strict=True):
        if ends[0] == PERIODIC:
            lines.append(f"{name} is periodic, from {lower:.6g} to {upper:.6g}")
        elif ends != (OPEN, OPEN):
            lines.append(f"{name} runs from {lower:.6g} ({ends[0]}) to {upper:.6g} ({ends[1]})")
    if isinstance(start := sde.initial, Gaussian):
        places = zip(sde.names, start.mean, start.cov.diagonal() ** 0.5, strict=True)
        lines.append(
            "start: " + ", ".join(f"{n} = {m:.6g}" + f" with sd {s:.6g}" * bool(s) for n, m, s in places)
        )
    return "\n".join(lines)


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def written(expression: Expression, binding: int = 0) -> str:
    """An expression as text, with every product shown, in brackets if it binds less than `binding`."""
    if not isinstance(expression, tuple):
        return expression if isinstance(expression, str) else f"{expression:.15g}"
    operation, *operands = expression
    if operation in FUNCTIONS:
        return f"{operation}({', '.join(map(written, operands))})"
    if operation == "*":
        operands = [factor for factor in operands if factor != 1] or [1.0]
    if len(operands) == 1 and operation != "neg":
        return written(operands[0], binding)
    own = _BINDING[operation]
    parts = [
        written(part, own + (operation == "^" or (i > 0 and operation != "+")))
        for i, part in enumerate(operands)
    ]
    text = "-" + parts[0] if operation == "neg" else str(operation).replace("+", " + ").join(parts)
    return f"({text.replace('+ -', '- ')})" if own < binding else text.replace("+ -", "- ")
