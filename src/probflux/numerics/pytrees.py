"""The base class of objects that JAX can pass into compiled code."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, dataclass_transform

from probflux.numerics.lazy_jax import jax, once_imported

STATIC = {"static": True}  # the metadata of a field that is no array, and that compiled code depends on


@dataclass_transform(field_specifiers=(field,))
class Pytree:
    """A subclass is a frozen dataclass, and a JAX pytree whose children are its fields that are not STATIC.

    An `equinox.Module` is much the same, but needs JAX to be imported, and wraps a method each time that it
    is looked up, which takes longer than evaluating a small model.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A class that adds no fields keeps its parent's constructor, which may be a checking one.
        dataclass(init="__init__" not in vars(cls) and "__annotations__" in vars(cls), repr=False, eq=False)(
            cls
        )
        once_imported(partial(_register, cls))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} can't be changed")
        vars(self)[name] = value

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields, without what has been cached."""
        own: Any = self
        return {field.name: getattr(self, field.name) for field in fields(own)}

    def __repr__(self) -> str:
        own: Any = self
        return (
            f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in fields(own))})"
        )


def _register(cls: Any) -> None:
    static = [own.name for own in fields(cls) if own.metadata.get("static")]
    children = [own.name for own in fields(cls) if own.name not in static]

    def flatten(item: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(item, name) for name in children], tuple(getattr(item, name) for name in static)

    def unflatten(constants: tuple[Any, ...], values: Any) -> Any:
        item = object.__new__(cls)  # JAX may hand over placeholders, which a constructor would refuse
        vars(item).update(zip(static + children, (*constants, *values), strict=True))
        return item

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
