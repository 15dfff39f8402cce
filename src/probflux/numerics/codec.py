"""The link between a class and its record in a saved file. `docs/format.md` lists every kind of record."""

from collections.abc import Callable, Mapping
from typing import Any


class Codec:
    """A codec ties a `kind` of record in a saved file to the class that `holds` it in memory.

    The kind and its fields are fixed by the format, while the class may change freely. Each field in `same`
    is an attribute of that name, and `renamed` maps the other fields to their attributes. `build` makes the
    object from its attributes, if the class itself can't.
    """

    def __init__(
        self, kind: str, holds: type, *same: str, build: Callable[..., Any] | None = None, **renamed: str
    ) -> None:
        self.kind, self.holds, self._build = kind, holds, build or holds
        self.fields = {name: name for name in same} | renamed

    def write(self, item: Any) -> dict[str, Any]:
        """Return the fields of an object's record."""
        return {name: getattr(item, attribute) for name, attribute in self.fields.items()}

    def read(self, record: Mapping[str, Any]) -> Any:
        """Return the object for the fields of a record."""
        return self._build(**{attribute: record[name] for name, attribute in self.fields.items()})
