"""Expressions that share definitions, and their symbolic derivatives."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from probflux.language.expression import GATE, MEAN, RECIPROCALS, SYNONYMS, Expression, Operations, names_in
from probflux.language.program import Program


@dataclass(frozen=True)
class Formulas:
    """A group of expressions with the definitions that they may use. A definition may use earlier ones."""

    definitions: tuple[tuple[str, Expression], ...]
    expressions: tuple[Expression, ...]

    @classmethod
    def joined(cls, parts: Iterable["Formulas"]) -> "Formulas":
        """Return the expressions of all the parts as one group. A name must mean the same in each."""
        parts = list(parts)
        definitions = {name: expression for part in parts for name, expression in part.definitions}
        return cls(tuple(definitions.items()), tuple(e for part in parts for e in part.expressions))

    @cached_property
    def names(self) -> set[str]:
        """The names that the expressions use, directly or through definitions."""
        names = {name for expression in self.expressions for name in names_in(expression)}
        for name, expression in reversed(self.definitions):
            if name in names:
                names.update(names_in(expression))
        return names

    def evaluate(self, given: Mapping[str, Any], operations: Operations) -> list[Any]:
        """Return the value of each expression, computing each definition once."""
        return self._program.run(given, operations)

    @cached_property
    def _program(self) -> Program:
        return Program(self.expressions, (pair for pair in self.definitions if pair[0] in self.names))

    def derivative(self, variable: str) -> "Formulas":
        """Return the derivatives of the expressions by one variable.

        Each definition's derivative becomes a definition too, so that it is computed only once.
        """
        slopes: dict[str, Expression] = {variable: 1.0}
        definitions = dict(self.definitions)
        for name, expression in self.definitions:
            if name in self.names and (slope := _derivative(expression, slopes)) != 0:
                slopes[name] = f"∂({name})/∂{variable}"  # no user can type this name
                definitions[slopes[name]] = slope
        return Formulas(
            tuple(definitions.items()), tuple(_derivative(part, slopes) for part in self.expressions)
        )


def total(*terms: Expression) -> Expression:
    """Return the sum of some expressions, without the terms that are zero."""
    terms = tuple(term for term in terms if term != 0)
    return ("+", *terms) if len(terms) > 1 else terms[0] if terms else 0.0


def product(*factors: Expression) -> Expression:
    """Return the product of some expressions, without the factors that are one, or zero if any is zero."""
    factors = tuple(factor for factor in factors if factor != 1)
    return 0.0 if 0 in factors else ("*", *factors) if len(factors) > 1 else factors[0] if factors else 1.0


def _power(base: Expression, power: float) -> Expression:
    return base if power == 1 else ("^", base, power)


def _one_less_square(u: Expression) -> Expression:
    return "+", 1.0, ("neg", _power(u, 2.0))


# The derivative of each function of one argument. "delta" stands for Dirac's: it is 0 on arrays, but
# unbounded on an interval that holds zero, so that bounds on a derivative reveal a jump.
_SLOPES: dict[str, Callable[[Expression], Expression]] = {
    "neg": lambda u: -1.0,
    "sin": lambda u: ("cos", u),
    "cos": lambda u: ("neg", ("sin", u)),
    "tan": lambda u: _power(("cos", u), -2.0),
    "sinh": lambda u: ("cosh", u),
    "cosh": lambda u: ("sinh", u),
    "tanh": lambda u: _one_less_square(("tanh", u)),
    "exp": lambda u: ("exp", u),
    "expm1": lambda u: ("exp", u),
    "log": lambda u: ("/", 1.0, u),
    "log1p": lambda u: ("/", 1.0, ("+", 1.0, u)),
    "log2": lambda u: ("/", 1 / math.log(2), u),
    "log10": lambda u: ("/", 1 / math.log(10), u),
    "sqrt": lambda u: ("/", 0.5, ("sqrt", u)),
    "cbrt": lambda u: ("/", 1 / 3, _power(("cbrt", u), 2.0)),
    "abs": lambda u: ("sign", u),
    "sign": lambda u: ("delta", u),
    "heaviside": lambda u: ("delta", u),
    "delta": lambda u: ("delta", u),
    "erf": lambda u: ("*", 2 / math.sqrt(math.pi), ("exp", ("neg", _power(u, 2.0)))),
    "asin": lambda u: _power(_one_less_square(u), -0.5),
    "acos": lambda u: ("neg", _power(_one_less_square(u), -0.5)),
    "atan": lambda u: ("/", 1.0, ("+", 1.0, _power(u, 2.0))),
    "asinh": lambda u: _power(("+", 1.0, _power(u, 2.0)), -0.5),
    "acosh": lambda u: _power(("neg", _one_less_square(u)), -0.5),
    "atanh": lambda u: ("/", 1.0, _one_less_square(u)),
}


def _derivative(expression: Expression, slopes: Mapping[str, Expression]) -> Expression:
    """Apply the chain rule, given the derivative of each name that has one."""
    if not isinstance(expression, tuple):
        return slopes.get(expression, 0.0) if isinstance(expression, str) else 0.0
    operation, *operands = expression
    if operation in RECIPROCALS:
        return _derivative(("/", 1.0, (RECIPROCALS[operation], *operands)), slopes)
    inner = [_derivative(operand, slopes) for operand in operands]
    if operation == GATE:
        pairs = (inner[0], operands[1]), (operands[0], inner[1])
        return total(*((GATE, *pair) for pair in pairs if 0 not in pair))
    if operation == MEAN:
        return 0.0 if inner[0] == 0 else (MEAN, inner[0], operands[1])
    return total(
        *(product(_partial(operation, operands, k), slope) for k, slope in enumerate(inner) if slope != 0)
    )


def _partial(operation: str, operands: list[Expression], k: int) -> Expression:
    """Return the derivative of an operation by its k-th operand."""
    if operation in "+*":
        return product(*operands[:k], *operands[k + 1 :]) if operation == "*" else 1.0
    if len(operands) == 1:
        return _SLOPES[SYNONYMS.get(operation, operation)](operands[0])
    u, v = operands
    if operation == "/":
        return ("neg", ("/", u, _power(v, 2.0))) if k else ("/", 1.0, v)
    if operation == "^":
        lower = _power(u, v - 1) if isinstance(v, float) else ("^", u, ("+", v, -1.0))
        return product(("^", u, v), ("log", u)) if k else product(v, lower)
    if operation == "atan2":
        smooth = "/", ("neg", u) if k else v, ("+", _power(u, 2.0), _power(v, 2.0))
        return smooth if k else ("+", smooth, ("*", ("delta", u), ("min", v, 0.0)))  # the branch cut
    # What is left is max or min, which are (u + v ± |u − v|) / 2.
    side = 0.5 if (operation == "max") == (k == 0) else -0.5
    return "+", 0.5, ("*", side, ("sign", ("+", u, ("neg", v))))
