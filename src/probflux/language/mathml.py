"""SBML's formulas, as libsbml gives their trees, written as our own text."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from scipy.constants import Avogadro

from probflux.errors import ModelError
from probflux.language.expression import FUNCTIONS

DEEPEST = 60  # of operations and calls, which also ends a function that calls itself
MOST_NODES = 200_000  # in all the formulas, with their functions written out
_JOINERS = {"+": " + ", "*": "*", "and": " and ", "or": " or "}
_COMPARISONS = {"lt": "<", "leq": "<=", "gt": ">", "geq": ">="}
_EMPTY = {"+": "0", "*": "1"}


class MathML:
    """Writes the formulas of one model, with its function definitions written out where they are called."""

    def __init__(self, model: Any) -> None:
        self._model, self._nodes = model, 0

    def text(self, node: Any, symbols: Mapping[str, str], depth: int = 0) -> str:
        """Return a formula as text that may stand as a factor. `symbols` gives the text for each name."""
        import libsbml

        self._nodes += 1
        if node is None or depth > DEEPEST or self._nodes > MOST_NODES:
            raise ModelError("a formula is empty, or too long with its functions written out")
        kind, name = node.getType(), node.getCharacter() if node.isOperator() else node.getName()
        constants = {
            libsbml.AST_CONSTANT_PI: math.pi,
            libsbml.AST_CONSTANT_E: math.e,
            libsbml.AST_NAME_AVOGADRO: Avogadro,
        }
        if node.isNumber() or kind in constants:
            return f"({constants.get(kind, node.getValue())!r})"
        if kind == libsbml.AST_NAME_TIME:
            return "t"
        if kind == libsbml.AST_NAME:
            if name not in symbols:
                raise ModelError(
                    f"a formula uses {name!r:.60}, which is no species, compartment or parameter"
                )
            return symbols[name]
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise ModelError("has delays, which are not supported")
        if kind == libsbml.AST_FUNCTION:
            return self.text(*self._called(node, symbols, depth), depth + 1)
        parts = [self.text(child, symbols, depth + 1) for child in _children(node)]
        self._nodes += sum(map(len, parts)) // 100
        match name, parts:
            case _ if name in _JOINERS:
                return f"({_JOINERS[name].join(parts) or _EMPTY.get(name)})"
            case "-", [only]:
                return f"(-{only})"
            case "-" | "/" | "^" | "power", [first, second]:
                return f"({first} {name.replace('power', '^')} {second})"
            case "root", [degree, base]:
                return f"({base}^(1/{degree}))"
            case "log", [base, value]:
                return f"(ln({value})/ln({base}))"
            case "not", [only]:
                return f"(not {only})"
            case _ if name in _COMPARISONS:
                return f"({' and '.join(f'{a} {_COMPARISONS[name]} {b}' for a, b in pairwise(parts))})"
            case "piecewise", _ if len(parts) % 2:
                pieces = zip(parts[:-1:2], parts[1::2], strict=True)
                return (
                    "".join(f"if({condition}, {value}, " for value, condition in pieces)
                    + parts[-1]
                    + ")" * (len(parts) // 2)
                )
            case _ if FUNCTIONS.get(name) == len(parts):
                return f"{name}({', '.join(parts)})"
        raise ModelError(f"a formula uses {name!r:.60} in a way that is not supported")

    def difference(self, node: Any, symbols: Mapping[str, str], depth: int = 0) -> tuple[str, str] | None:
        """Return the two sides of a formula that is a difference, times or over other factors. Or None."""
        import libsbml

        if node is None or depth > DEEPEST:
            return None
        if node.getType() == libsbml.AST_FUNCTION:
            return self.difference(*self._called(node, symbols, depth), depth + 1)
        name, children = node.getCharacter() if node.isOperator() else "", _children(node)
        parts = [self.text(child, symbols, depth) for child in children]
        if name == "-" and len(parts) == 2:
            return parts[0], parts[1]
        inner = [
            self.difference(child, symbols, depth + 1)
            for child in children[: {"*": len(parts), "/": 1}.get(name, 0)]
        ]
        if len(found := [(k, sides) for k, sides in enumerate(inner) if sides]) != 1:
            return None
        [(k, sides)] = found
        forward, backward = (f"({name.join([*parts[:k], side, *parts[k + 1 :]])})" for side in sides)
        return forward, backward

    def _called(self, node: Any, symbols: Mapping[str, str], depth: int) -> tuple[Any, dict[str, str]]:
        """Return the body of the function that a node calls, and the text of each of its arguments."""
        function, children = self._model.getFunctionDefinition(node.getName()), _children(node)
        if function is None or function.getNumArguments() != len(children):
            raise ModelError(f"no function {node.getName()!r:.60} of {len(children)} arguments is defined")
        values = [self.text(child, symbols, depth + 1) for child in children]
        return function.getBody(), {function.getArgument(k).getName(): own for k, own in enumerate(values)}


def _children(node: Any) -> list[Any]:
    return list(map(node.getChild, range(node.getNumChildren())))
