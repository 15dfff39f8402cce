"""The evaluation of expressions, as a flat list of steps in which nothing is computed twice.

On a few hundred points, walking a tree would take longer than the arithmetic.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from probflux.language.expression import LARGEST_WHOLE_POWER, Expression, Operations

_JOINING = ("+", "*", "and", "or")  # take any number of operands in a tree, and two in a step


class Program:
    """Some expressions, and the `definitions` that they use, as steps that read and write numbered slots."""

    def __init__(self, expressions: Iterable[Expression], definitions: Iterable[tuple[str, Expression]] = ()):
        self._slots: dict[tuple[Any, ...], int] = {}  # of each number, name and step
        self._defined: dict[str, int] = {}
        for name, expression in definitions:
            self._defined[name] = self._slot_of(expression)
        self._results = list(map(self._slot_of, expressions))
        self._numbers = [key[1] if key[0] in (float, int) else None for key in self._slots]
        self._inputs = [(key[1], slot) for key, slot in self._slots.items() if key[0] is str]
        # Each step also empties the slots that it is the last to read, so that large arrays are freed.
        read, self._steps = set(self._results), []
        for (operation, *operands), slot in reversed(self._slots.items()):
            if isinstance(operation, str):
                spent = tuple(set(operands) - read)
                self._steps.append((slot, operation, operands[0], (*operands, -1)[1], spent))
                read.update(operands)
        self._steps.reverse()

    def run(self, values: Mapping[str, Any], operations: Operations) -> list[Any]:
        """Return the value of each expression, given the `values` of the names in them."""
        slots = self._numbers.copy()
        for name, slot in self._inputs:
            slots[slot] = values[name]
        for slot, operation, first, second, spent in self._steps:
            do = operations[operation]
            slots[slot] = do(slots[first]) if second < 0 else do(slots[first], slots[second])
            for old in spent:
                slots[old] = None
        return [slots[slot] for slot in self._results]

    def _slot_of(self, expression: Expression) -> int:
        match expression:
            case str(name):
                return self._defined[name] if name in self._defined else self._slot(str, name)
            case ("^", base, float(power)) if power.is_integer() and abs(power) <= LARGEST_WHOLE_POWER:
                # Repeated multiplication is faster, and has finite derivatives at 0.
                return self._slot("whole power", self._slot_of(base), self._slot(int, int(power)))
            case (operation, *operands) if operation in _JOINING:
                return reduce(lambda a, b: self._slot(operation, a, b), map(self._slot_of, operands))
            case (operation, *operands):
                return self._slot(operation, *map(self._slot_of, operands))
        return self._slot(float, float(expression))

    def _slot(self, *key: Any) -> int:
        return self._slots.setdefault(key, len(self._slots))


def evaluate(expression: Expression, values: Mapping[str, Any], operations: Operations) -> Any:
    """Return the value of one expression, given the `values` of the names in it."""
    return Program([expression]).run(values, operations)[0]
