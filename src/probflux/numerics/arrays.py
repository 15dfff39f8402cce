"""Array types, and small operations on arrays that many parts use."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from probflux.numerics.lazy_jax import JaxArray, eqx, jax

Array: TypeAlias = NDArray[Any]  # a NumPy array, on the host
AnyArray: TypeAlias = Array | JaxArray  # in code that JAX may compile, which is handed both kinds
Numbers: TypeAlias = float | Array  # one number, or an array of them
Points: TypeAlias = Annotated[np.ndarray, "of shape (points, variables)"]
Mask: TypeAlias = Annotated[np.ndarray, "of booleans, one for each point"]
# For a function that works on both kinds of array, and returns the kind that it is given.
ArrayT = TypeVar("ArrayT", Array, JaxArray, AnyArray)

TINY = 1e-300  # is added where a zero would be divided by, or have its logarithm taken


def cast(tree: Any, dtype: type) -> Any:
    """Return a pytree with all its floating-point arrays as NumPy arrays of another precision."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


def take(array: ArrayT, rows: AnyArray) -> ArrayT:
    """Return the given rows of an array, or all of it if it has a single row that every point shares."""
    return array if len(array) == 1 else array[rows]


def dot(a: ArrayT, b: AnyArray) -> ArrayT:
    """Return the scalar product along the last axis."""
    return (a * b).sum(-1)


def apply(matrices: AnyArray, vectors: ArrayT) -> ArrayT:
    """Return each of the matrices (n, d, m) times its vector (n, m). A single matrix serves all vectors."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices @ vectors[..., None])[..., 0]  # type: ignore[return-value]


def lattice(lines: Sequence[Array]) -> Points:
    """Return the points of the product grid of some `lines`, with the last variable changing fastest."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines))


def valley_levels(heights: Array) -> Array:
    """Return the heights with each valley filled to the lower of the highest peaks on its two sides."""
    return np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])


def is_array(item: object) -> bool:
    """Say whether something is an array or an array's scalar, of NumPy or of JAX."""
    return hasattr(item, "__array_namespace__") or isinstance(item, np.generic)


def namespace(array: AnyArray) -> Any:
    """Return `numpy` or `jax.numpy`, whichever the array belongs to, for code that runs on both."""
    return array.__array_namespace__()
