"""The sources of a result's error, and the rule by which they are combined."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

WORST = 2.0  # the largest L1 distance between two densities


class ErrorBudget(Mapping[str, float]):
    """A mapping from the name of each source of a result's error to its size.

    The sources are taken to be independent, so they add in squares. Each part and the total are capped at
    `WORST`, and a part that is NaN counts as `WORST`.
    """

    def __init__(self, **parts: float) -> None:
        self._parts = {name: float(np.fmin(size, WORST)) for name, size in parts.items()}

    @property
    def total(self) -> float:
        return min(math.hypot(*self.values()), WORST)

    @property
    def largest(self) -> str:
        """The name of the largest part."""
        return max(self, key=self.__getitem__)

    def plus(self, **more: float) -> "ErrorBudget":
        """Return the budget with more sources. One whose name is already there adds to it in squares."""
        return self.replacing(**{name: math.hypot(self.get(name, 0), size) for name, size in more.items()})

    def replacing(self, **parts: float) -> "ErrorBudget":
        """Return the budget with these parts set, whatever they were."""
        return ErrorBudget(**(self._parts | parts))

    def __getitem__(self, name: str) -> float:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
