"""Fields that users give as Python functions, which are recorded by JAX's tracing and checked once."""

import contextlib
import dataclasses
import hashlib
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import cloudpickle
import numpy as np

from probflux.arguments import require_real
from probflux.errors import ModelError
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.lazy_jax import jax, jnp
from probflux.numerics.pytrees import STATIC, Pytree

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, Literal

FLOAT32_REMEDY = (
    "Make constants with Python or NumPy, not jax.numpy, whose arrays are float32 by default; "
    "or build them under jax.enable_x64(True)"
)
SMALLEST_FLOAT32 = 2e-38  # a little above the least normal float32, under which digits are lost
UNDERFLOWED = np.float32(1e-40)  # stands for a result that underflowed to zero, so that it is refused
PROBE_RANGE = (0.3, 0.7)  # a function is tried at coordinates in this range, clear of special values
_ARITHMETIC = ("mul", "div", "pow", "integer_pow", "square", "exp")  # what can overflow or underflow


class TracedField(Pytree):
    """A user's function of (t, x), recorded as a jaxpr, which is JAX's list of the operations that it does.

    The arrays that it captured are copied, so changing them afterwards does not change the model.
    """

    jaxpr: "Jaxpr" = dataclasses.field(metadata=STATIC)
    constants: list[Array]
    source: bytes | None = dataclasses.field(
        metadata=STATIC, default=None
    )  # the function, pickled when it was recorded

    @classmethod
    def of(cls, function: Callable[[Any, Any], Any], dim: int, what: str) -> Self:
        """Record `function`, and refuse one that can't be used. `what` names it in messages."""
        if not callable(function):
            raise ModelError(f"the {what} must be a function of (t, x), not {function!r:.80}")
        try:
            field = cls(*_recorded(function, dim, what))
            # JAX clamps an index that is out of range. NumPy says so.
            with (
                contextlib.suppress(AttributeError, TypeError, jax.errors.JAXIndexError),
                np.errstate(all="ignore"),
            ):
                jax.eval_shape(lambda: function(np.zeros(()), np.ones(dim)))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ModelError(
                f"the {what} can't be differentiated. Write it with jax.numpy, not NumPy or math, "
                "and with jnp.where in place of if"
            ) from error
        except ModelError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"the {what} failed for an x of shape ({dim},): {error}") from error
        for value in field._float32_values():
            require_range(value, what)
        return field

    @classmethod
    def picklable(cls, function: Callable[[Any, Any], Any], dim: int, what: str) -> Self:
        """Record `function` as `of` does, in a field that can be sent to another process.

        A recording can't be pickled, so the function is. That is done now, since what it captured may change.
        """
        field = cls.of(function, dim, what)
        try:
            return replace(field, source=cloudpickle.dumps(function))
        except Exception:  # any object may object, and it matters only if the field is pickled
            return field

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source is None:
            raise ModelError(
                "the model can't be pickled, since its functions hold something that can't, such as an open "
                "file or a lock. Make the model in the worker process"
            )
        return _recorded_again, (self.source, self._dim, self._digest())

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        return jax.core.eval_jaxpr(self.jaxpr, self.constants, t, x)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the function's result."""
        return _shape(self.jaxpr.outvars[0])

    @property
    def _dim(self) -> int:
        return _shape(self.jaxpr.invars[1])[0]

    @property
    def has_float32(self) -> bool:
        return bool(self._float32_values())

    def depends_on(self, argument: int) -> bool:
        """Say whether the result changes with t (0) or with x (1)."""
        arguments = [np.zeros(_shape(variable)) for variable in self.jaxpr.invars]
        arguments[argument] = arguments[argument][None]
        axes = tuple(0 if i == argument else None for i in range(2))
        try:
            jax.eval_shape(jax.vmap(lambda t, x: self(t, x), axes, None), *arguments)
        except ValueError:  # vmap refuses to drop an axis that the result has
            return True
        return False

    def nudged(self, rng: np.random.Generator) -> Self:
        """Return a copy whose float32 constants are each moved at random to a neighbouring float32."""

        def nudge(value: Array) -> Array:
            if value.dtype != np.float32:
                return value
            towards = rng.choice([-np.inf, np.inf], value.shape).astype(np.float32)
            return np.where(value == 0, value, np.nextafter(value, towards))

        def nudge_operand(operand: Any) -> Any:
            if not _is_float32_literal(operand):
                return operand
            return type(operand)(nudge(np.asarray(operand.val)), operand.aval)

        steps = [step.replace(invars=list(map(nudge_operand, step.invars))) for step in self.jaxpr.eqns]
        return type(self)(self.jaxpr.replace(eqns=steps), list(map(nudge, self.constants)))

    def _digest(self) -> str:
        """Return a hash of the recording's operations and numbers."""
        digest = hashlib.sha256(" ".join(step.primitive.name for step in self.jaxpr.eqns).encode())
        operands = [*(v for step in self.jaxpr.eqns for v in step.invars), *self.jaxpr.outvars]
        for value in (*(v.val for v in operands if _is_literal(v)), *self.constants):
            digest.update(np.asarray(value).tobytes())
        return digest.hexdigest()

    def _float32_values(self) -> list[Array]:
        """Return the float32 constants, and what the function computes from them in float32."""
        steps = self.jaxpr.eqns
        values = [np.asarray(v.val) for step in steps for v in step.invars if _is_float32_literal(v)]
        point = np.linspace(*PROBE_RANGE, self._dim)
        for step in steps:
            if step.primitive.name in _ARITHMETIC and _is_float32(step.outvars[0]):
                probe = self.jaxpr.replace(outvars=[*step.invars, step.outvars[0]])
                found = jax.core.eval_jaxpr(probe, self.constants, np.ones(()), point)
                *operands, result = map(np.asarray, found)
                # A zero made from numbers that are not zero is an underflow.
                lost = (result == 0) & np.all(np.broadcast_arrays(*operands), 0)
                values.append(np.where(lost, UNDERFLOWED, np.where(result == 0, np.float32(1), result)))
        return [np.asarray(v) for v in (*values, *self.constants) if v.dtype == np.float32]


def _recorded(function: Callable[[Any, Any], Any], dim: int, what: str) -> tuple["Jaxpr", list[Array]]:
    """Trace a function of (t, x), and return its jaxpr and copies of the arrays that it captured."""

    def in_floats(t: AnyArray, x: AnyArray) -> AnyArray:
        require_real(value := function(t, x), f"the {what}")
        return jnp.asarray(value, float)

    with jax.disable_jit():  # so that no constant hides in an inner jit
        closed = jax.make_jaxpr(in_floats)(np.zeros(()), np.zeros(dim))
    return closed.jaxpr, [np.array(constant) for constant in closed.consts]


def _recorded_again(source: bytes, dim: int, digest: str) -> TracedField:
    """Unpickle a field. A function of an imported module travels by name, so its globals may differ here."""
    with jax.enable_x64(True):
        field = TracedField(*_recorded(pickle.loads(source), dim, "function"), source)
    if field._digest() != digest:
        raise ModelError(
            "the model's functions give other values here than when the model was made: they read a global "
            "variable that has changed. Bind it, as with functools.partial"
        )
    return field


def require_range(value: Array, what: str) -> None:
    """Refuse a float32 value that overflowed or underflowed. A lone zero may have been either."""
    if value.dtype == np.float32:
        size = np.abs(value.astype(float))
        subnormal = (size > 0) & (size < SMALLEST_FLOAT32)
        if np.isinf(size).any() or subnormal.any() or (size.size == 1 and not size.any()):
            raise ModelError(
                f"the {what} has a float32 constant that is zero or out of range. {FLOAT32_REMEDY}"
            )


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _is_literal(variable: Any) -> TypeGuard["Literal"]:
    from jax.extend.core import Literal

    return isinstance(variable, Literal)


def _is_float32(variable: Any) -> bool:
    return getattr(variable.aval, "dtype", None) == np.float32


def _is_float32_literal(variable: Any) -> TypeGuard["Literal"]:
    return _is_literal(variable) and _is_float32(variable)
