"""Many expressions at once. Those of one form, such as a chain's equations, become one vector operation.

Written out as scalars, a hundred equations take many times longer to compile and to run.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from probflux.language.expression import Expression, evaluate, names_in
from probflux.numerics.arrays import AnyArray, Array

FEWEST = 5  # expressions that are worth gathering


class Vectors:
    """Named values, held in vectors. Parameters have their own, so that no derivative touches them."""

    def __init__(self) -> None:
        self._vectors: list[AnyArray] = []
        self._places: dict[str, tuple[int, int]] = {}

    def add(self, names: Sequence[str], vector: AnyArray) -> None:
        self._places |= {name: (len(self._vectors), i) for i, name in enumerate(names)}
        self._vectors.append(jnp.asarray(vector))

    def define(self, definitions: Mapping[str, Expression]) -> None:
        """Those that don't need each other are taken together."""
        depths: dict[str, int] = {}
        levels = defaultdict(list)
        for name, expression in definitions.items():
            depths[name] = 1 + max((depths.get(other, 0) for other in names_in(expression)), default=0)
            levels[depths[name]].append(name)
        for _, names in sorted(levels.items()):
            for rows, vector in self._groups([definitions[name] for name in names]):
                self.add([names[row] for row in rows], vector)

    def evaluate(self, expressions: Sequence[Expression]) -> AnyArray:
        rows, vectors = zip(*self._groups(expressions), strict=True)
        values, order = jnp.concatenate(vectors), np.argsort(np.concatenate(rows))
        return values if (np.diff(order) == 1).all() else values[order]

    def _groups(self, expressions: Sequence[Expression]) -> Iterator[tuple[list[int], AnyArray]]:
        alike = defaultdict(list)
        for row, expression in enumerate(expressions):
            leaves: list[float] = []
            alike[self._form(expression, leaves)].append((row, leaves))
        for form, members in alike.items():
            for group in [members] if len(members) >= FEWEST else [[member] for member in members]:
                rows, table = [row for row, _ in group], np.array([leaves for _, leaves in group], float)
                values = {slot: self._column(slot, table) for slot in names_in(form)}
                yield rows, jnp.broadcast_to(evaluate(form, values), len(rows)).astype(float)

    def _form(self, expression: Expression, leaves: list[float]) -> Expression:
        """The expression with a slot for each leaf, named by its number and its vector. Powers stay."""
        match expression:
            case ("^", base, float(power)):
                return "^", self._form(base, leaves), power
            case (operation, *operands):
                return operation, *(self._form(operand, leaves) for operand in operands)
        vector, leaf = self._places[expression] if isinstance(expression, str) else ("", expression)
        leaves.append(leaf)
        return f"{len(leaves) - 1}:{vector}"

    def _column(self, slot: str, leaves: Array) -> AnyArray:
        place, vector = slot.split(":")
        column = leaves[:, int(place)]
        column = column[0] if (column == column[0]).all() else column
        return self._vectors[int(vector)][column.astype(int)] if vector else column
