"""Compilation by JAX that frees the compiled code of models which are no longer used."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, Self

from probflux.numerics.arrays import AnyArray, is_array
from probflux.numerics.calls import P, R, earliest_start, tick
from probflux.numerics.deadline import check_deadline
from probflux.numerics.lazy_jax import jax, once_imported

# Executables kept for each compiled function once the calls that used them have ended. Each takes megabytes,
# and every new model brings its own. This many let a program go to and fro between four models.
KEPT_EXECUTABLES = 12
# On a CPU, XLA's reduction fusions slow small per-point arrays up to sixfold, and its newer emitters take
# twice as long to compile. Fusing anything into a product can give wrong numbers, as in JAX 0.10.2.
_COMPILER_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_use_fusion_emitters": False,
}
# For loops of arithmetic on long rows, those emitters are several times faster, and so are wide vectors.
_ROW_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # our own threads fill the cores
}
_LOOKUP = threading.Lock()  # so that threads which want the same kernel get the same one


@cache
def _compiler_options(long_rows: bool = False) -> dict[str, Any]:
    """Return those of our compiler options that the installed XLA knows."""
    known = {}
    for name, value in (_ROW_OPTIONS if long_rows else _COMPILER_OPTIONS).items():
        with suppress(jax.errors.JaxRuntimeError), jax.disable_jit(False):
            jax.jit(lambda: 0).lower().compile({name: value})  # type: ignore[dict-item]
            known[name] = value
    return known


@dataclass(frozen=True)
class _Signature:
    """A pytree without the values in its arrays. Each such signature needs its own executable."""

    structure: Any
    others: tuple[Any, ...]  # the leaves that are not arrays, with None in the place of each array
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def split(cls, tree: Any) -> tuple[Self, list[AnyArray]]:
        """Return a pytree's signature and its arrays."""
        leaves, structure = jax.tree.flatten(tree)
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        others = tuple(None if is_array(leaf) else leaf for leaf in leaves)
        return cls(structure, others, tuple(array.shape for array in arrays)), arrays

    def filled(self, arrays: Sequence[AnyArray]) -> Any:
        """Return the pytree that has this signature and these arrays."""
        rest = iter(arrays)
        return self.structure.unflatten([next(rest) if leaf is None else leaf for leaf in self.others])


once_imported(lambda: jax.tree_util.register_static(_Signature))
_Kernel = Callable[[list[AnyArray]], tuple[_Signature, list[AnyArray]]]


def compiled(function: Callable[P, R], long_rows: bool = False) -> Callable[P, R]:
    """Compile a function of pytrees: arrays are traced, and all else is static, as in `equinox.filter_jit`.

    JAX keeps an executable for as long as the jitted function lives. So each signature gets a function of
    its own, and the least recently used are dropped. One that a call under way has used is never dropped,
    so a solve compiles nothing twice. Don't call the result from compiled code.
    """
    kept: dict[_Signature, tuple[int, _Kernel]] = {}  # each with the time of its last use, the oldest first

    def drop_old() -> None:
        in_use = earliest_start()
        for signature, (used, _) in list(kept.items())[:-KEPT_EXECUTABLES]:
            if used < in_use:
                del kept[signature]

    def new_kernel(signature: _Signature) -> _Kernel:
        def kernel(arrays: list[AnyArray]) -> tuple[_Signature, list[AnyArray]]:
            args, kwargs = signature.filled(arrays)
            # Left to itself, a GPU would round the operands of a float32 product to ten bits.
            with jax.default_matmul_precision("highest"):
                return _Signature.split(function(*args, **kwargs))

        kernel.__name__ = function.__name__  # for profiles, and for the files of the compilation cache
        return jax.jit(kernel, compiler_options=_compiler_options(long_rows))

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        check_deadline()
        signature, arrays = _Signature.split((args, kwargs))
        with _LOOKUP:
            known = kept.pop(signature, None)
            kernel = known[1] if known else new_kernel(signature)
            kept[signature] = tick(), kernel
            if not known:
                drop_old()
        signature, arrays = kernel(arrays)
        return signature.filled(jax.block_until_ready(arrays))

    return wrapped


def compiled_for_rows(function: Callable[P, R]) -> Callable[P, R]:
    """Compile as `compiled` does, for a function whose arrays have their many points on the last axis."""
    return compiled(function, long_rows=True)
