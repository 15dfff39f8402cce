"""Frozen dataclasses that JAX can pass into compiled code."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

import jax

T = TypeVar("T")

STATIC = {"static": True}  # the metadata of a field that is no array, and that compiled code depends on


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree.

    An `equinox.Module` is the same, but wraps a method each time that it is looked up. That takes longer than
    evaluating a small model, so the classes that NumPy loops call use this.
    """
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
