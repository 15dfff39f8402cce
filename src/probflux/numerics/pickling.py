"""Pickling of models and results, so that they can be sent to another process."""

import pickle
from dataclasses import fields, is_dataclass
from typing import Any, Self

import cloudpickle

from probflux.numerics.calls import float64


class Picklable:
    """A base class that lets `pickle` take an object that holds lambdas, as a `Law` or a user's network may.

    Of a dataclass only the fields are sent: what it has cached is large, and can be worked out again.
    """

    def __getstate__(self) -> bytes:
        names = [field.name for field in fields(self)] if is_dataclass(self) else vars(self)
        return cloudpickle.dumps({name: getattr(self, name) for name in names})

    @float64  # or JAX would round its arrays to float32
    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def __copy__(self) -> Self:
        """Return a shallow copy, which `copy.copy` would otherwise make by pickling."""
        copied: Any = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied
