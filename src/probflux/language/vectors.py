"""Evaluation in JAX of many expressions at once, with those of one form merged into vector operations.

The equations of a chain, say, differ only in their names and numbers. Written out as scalars, a hundred of
them take many times longer to compile and to run.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from probflux.language.expression import Expression, jax_operations, names_in
from probflux.language.program import evaluate
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.lazy_jax import jnp

SMALLEST_GROUP = 5  # of expressions of one form. For fewer, gathering their operands is not worth its cost


class Vectors:
    """A store of named values, held in vectors, on which expressions are evaluated.

    Add the parameters as a vector of their own, so that no derivative by the variables touches them.
    """

    def __init__(self) -> None:
        self._vectors: list[AnyArray] = []
        self._places: dict[str, tuple[int, int]] = {}  # each name's vector, and its index there

    def add(self, names: Sequence[str], vector: AnyArray) -> None:
        """Give each name its entry of `vector`, in place of any value that it had."""
        self._places |= {name: (len(self._vectors), i) for i, name in enumerate(names)}
        self._vectors.append(jnp.asarray(vector))

    def define(self, definitions: Mapping[str, Expression]) -> None:
        """Evaluate and add the definitions. Those that don't depend on each other are taken together."""
        depths: dict[str, int] = {}
        levels = defaultdict(list)
        for name, expression in definitions.items():
            depths[name] = 1 + max((depths.get(other, 0) for other in names_in(expression)), default=0)
            levels[depths[name]].append(name)
        for _, names in sorted(levels.items()):
            for rows, vector in self._groups([definitions[name] for name in names]):
                self.add([names[row] for row in rows], vector)

    def evaluate(self, expressions: Sequence[Expression]) -> AnyArray:
        """Return the values of the expressions as one vector."""
        rows, vectors = zip(*self._groups(expressions), strict=True)
        values, order = jnp.concatenate(vectors), np.argsort(np.concatenate(rows))
        return values if (np.diff(order) == 1).all() else values[order]

    def _groups(self, expressions: Sequence[Expression]) -> Iterator[tuple[list[int], AnyArray]]:
        """Yield the indices of each group of expressions that share a form, and a vector of their values."""
        alike = defaultdict(list)
        for row, expression in enumerate(expressions):
            leaves: list[float] = []
            alike[self._form(expression, leaves)].append((row, leaves))
        for form, members in alike.items():
            for group in [members] if len(members) >= SMALLEST_GROUP else [[member] for member in members]:
                rows = [row for row, _ in group]
                table = np.array([leaves for _, leaves in group], float)
                values = {slot: self._column(slot, table) for slot in names_in(form)}
                yield (
                    rows,
                    jnp.broadcast_to(evaluate(form, values, jax_operations()), len(rows)).astype(float),
                )

    def _form(self, expression: Expression, leaves: list[float]) -> Expression:
        """Return the expression with each leaf replaced by a slot, and append what was there to `leaves`.

        A slot is named "place in `leaves`:vector". For a name, `leaves` gets its index in that vector; for a
        number, it gets the number, and the vector is blank. Numeric exponents stay, so that whole powers are
        still done by multiplying.
        """
        match expression:
            case ("^", base, float(power)):
                return "^", self._form(base, leaves), power
            case (operation, *operands):
                return operation, *(self._form(operand, leaves) for operand in operands)
        vector, leaf = self._places[expression] if isinstance(expression, str) else ("", expression)
        leaves.append(leaf)
        return f"{len(leaves) - 1}:{vector}"

    def _column(self, slot: str, leaves: Array) -> AnyArray:
        """Return a slot's values, given a row of `leaves` for each expression, or one value if all agree."""
        place, vector = slot.split(":")
        column = leaves[:, int(place)]
        column = column[0] if (column == column[0]).all() else column
        return self._vectors[int(vector)][column.astype(int)] if vector else column
