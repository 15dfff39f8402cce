"""The model, as users state it."""

import copy
import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import equinox as eqx
import numpy as np

from probflux.arrays import Array, float64, require_real
from probflux.errors import ModelError, as_path, unknown
from probflux.model.description import describe, printable
from probflux.model.domain import Domain
from probflux.model.dynamics import Dynamics
from probflux.model.equations import Equations, TextField, checked_dimension
from probflux.model.file import read_model
from probflux.model.functions import ConstantField, TracedField, require_range
from probflux.model.initial import as_law
from probflux.model.parser import constant, is_differential, plain, tokens
from probflux.model.pickling import Picklable


class SDE(Picklable):
    """dX = drift(t, X) dt + noise(t, X) dW, in Itô's calculus unless `calculus="stratonovich"`.

    `drift(t, x)` is a JAX function of one point, of shape (d,). `noise` is σ: a number (times the identity),
    a (d, m) matrix, or a function `noise(t, x)` that returns such a matrix. The diffusion is D = σσᵀ/2.
    """

    names: tuple[str, ...]
    dynamics: Dynamics
    domain: Domain
    time_dependent: bool
    title: str
    labels: Mapping[str, str]  # for the axes of pictures
    text: str | None = None  # None for a model made of functions
    equations: Equations | None = None
    parameters: Mapping[str, float] = {}
    # As the user gave them, so that they follow the parameters which they name.
    stated_domain: Mapping[str, Any]
    stated_initial: Any

    @float64
    def __init__(
        self,
        drift: Callable[[Array, Array], Array],
        noise: Any,
        dim: int | None = None,
        names: Sequence[str] | None = None,
        domain: Mapping[str, Any] | None = None,
        calculus: str = "ito",
        initial: Any = None,
        *,
        title: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        matrix = None if callable(noise) else _noise_matrix(noise)
        if dim is None and names is None and matrix is not None and matrix.ndim == 2:
            dim = len(matrix)
        self.names = _names(dim, names)
        mu = TracedField.picklable(drift, self.dim, "drift")
        if mu.shape != (self.dim,):
            raise ModelError(f"drift(t, x) must return shape ({self.dim},), not {mu.shape}")
        sigma: ConstantField | TracedField
        if matrix is None:
            sigma = TracedField.picklable(noise, self.dim, "noise")
            shape, additive, varies = sigma.shape, not sigma.depends_on(1), sigma.depends_on(0)
        else:
            sigma = ConstantField(matrix * np.eye(self.dim) if matrix.ndim == 0 else matrix)
            shape, additive, varies = sigma.value.shape, True, False
        if len(shape) != 2 or shape[0] != self.dim or shape[1] == 0:
            raise ModelError(
                f"the noise must be a matrix of shape ({self.dim}, m), not {shape}. A vector is ambiguous: "
                "use diag(v) for independent noises, or v[:, None] for a shared one"
            )
        self.time_dependent = varies or mu.depends_on(0)
        self._finish(Dynamics(mu, sigma, _is_stratonovich(calculus), additive), domain, initial)
        self._entitle(title, labels)

    @classmethod
    def parse(
        cls,
        text: str,
        parameters: Mapping[str, float] | None = None,
        domain: Mapping[str, Any] | None = None,
        calculus: str = "ito",
        initial: Any = None,
        *,
        title: str = "",
        labels: Mapping[str, str] | None = None,
        first_line: int = 1,
    ) -> Self:
        """Read equations such as `dx = -k*x dt + s dW`. Messages count lines from `first_line`."""
        if not isinstance(text, str):
            raise ModelError(f"the equations must be text, not {type(text).__name__}")
        if not isinstance(first_line, int):
            raise ModelError(f"first_line must be a whole number, not {first_line!r:.80}")
        self = cls.__new__(cls)
        self.text, self.parameters = text, numbers_in(parameters)
        self.equations = equations = Equations.parse(text, self.parameters, first_line)
        self.names = _names(None, equations.variables)
        in_noise = equations.needs(*equations.noise_entries)
        self.time_dependent = "t" in (in_noise | equations.needs(*equations.drift)) - set(self.parameters)
        values = np.array(list(self.parameters.values()))
        fields = TextField(equations, False, values), TextField(equations, True, values)
        self._finish(
            Dynamics(*fields, _is_stratonovich(calculus), in_noise.isdisjoint(self.names)), domain, initial
        )
        self._entitle(title, labels)
        return self

    @classmethod
    def from_file(cls, path: str | Path, parameters: Mapping[str, float] | None = None) -> Self:
        """Read a TOML model file. `parameters` replace the values that it gives."""
        path = as_path(path)
        try:
            entries, first_line = read_model(path)
            text = entries.pop("equations")
            changes = numbers_in(parameters)
            # The file may leave a parameter for the caller to give.
            stated = numbers_in(entries.pop("parameters", {}))
            self = cls.parse(text, stated | changes, **entries, first_line=first_line)
            assert self.equations is not None
            used = self.equations.needs(*self.equations.drift, *self.equations.noise_entries)
            used.update(tokens(plain(str([entries.get("domain"), entries.get("initial")]))))
            for name in changes.keys() - stated.keys() - used:
                raise ModelError(unknown("parameter", name, stated))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        return self

    def with_parameters(self, /, **changes: float) -> Self:
        """A copy with some parameters changed. Solving it compiles nothing again."""
        changed = copy.copy(self)
        changed.parameters = {**self.parameters, **numbers_in(changes)}
        for name in changed.parameters.keys() - self.parameters.keys():
            raise ModelError(unknown("parameter", name, self.parameters))
        if changes:
            values = np.array(list(changed.parameters.values()))
            changed.dynamics = eqx.tree_at(
                lambda d: (d.drift.parameters, d.noise.parameters), self.dynamics, (values, values)
            )
            changed._place()
        return changed

    def starting_from(self, initial: Any) -> Self:
        """A copy with another start."""
        changed = copy.copy(self)
        changed._finish(self.dynamics, self.stated_domain, initial)
        return changed

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def calculus(self) -> str:
        return "stratonovich" if self.dynamics.stratonovich else "ito"

    def describe(self, point: Array) -> str:
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.names, point, strict=True))

    def __repr__(self) -> str:
        return (
            f"SDE({', '.join(self.names)}; {self.calculus}"
            + "".join(f"; {k} = {v:g}" for k, v in self.parameters.items())
            + ")"
        )

    def __str__(self) -> str:
        """The model, as it was understood."""
        return "\n".join(filter(None, [printable(self.title), describe(self)]))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def simulate(
        self, t_end: float, paths: int = 100, initial: Any = None, times: int = 201, seed: int = 0
    ) -> Any:
        """Sample paths: `t` of shape (times,), and `x` of shape (paths, times, d). NaN once absorbed."""
        return import_module("probflux.methods.simulate").simulate(self, t_end, paths, initial, times, seed)

    def _finish(self, dynamics: Dynamics, domain: Mapping[str, Any] | None, initial: Any) -> None:
        self.dynamics = dynamics
        self.stated_domain, self.stated_initial = {} if domain is None else domain, initial
        self._place()
        self.stated_domain = _copied(self.stated_domain)
        self.stated_initial = _copied(initial) if isinstance(initial, Mapping) else initial

    def _entitle(self, title: str, labels: Mapping[str, str] | None) -> None:
        labels = {} if labels is None else labels
        if not (
            isinstance(labels, Mapping) and all(isinstance(text, str) for text in (title, *labels.values()))
        ):
            raise ModelError('the title is text, and so is each label, as in x = "position (m)"')
        self.title, self.labels = title, {plain(str(name)): text for name, text in labels.items()}
        for name in self.labels.keys() - set(known := [*self.names, *self.parameters, "t"]):
            raise ModelError("in the labels: " + unknown("name", name, known))

    @float64
    def _place(self) -> None:
        """Work out the domain and the start, which may name parameters."""
        self.domain, start = Domain.read(self.stated_domain, self.names, self.parameters), self.stated_initial
        self.initial = None if start is None else as_law(start, self.names, self.parameters)


def _copied(entry: Any) -> Any:
    """Copy a domain or a start that has been checked, in the plain types that a saved file holds."""
    if isinstance(entry, Mapping):
        return {str(key): _copied(value) for key, value in entry.items()}
    if isinstance(entry, tuple | list):
        return tuple(map(_copied, entry))
    if entry is None or isinstance(entry, str | bool):
        return entry
    return None if math.isinf(entry := float(entry)) else entry  # an infinite bound is no bound


def _names(dim: int | None, names: Sequence[str] | None) -> tuple[str, ...]:
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    if not isinstance(names, Iterable | None) or isinstance(names, set | frozenset):
        raise ModelError(f'names must be a list such as ["x", "v"], not {names!r:.80}')
    names = None if names is None else list(names)
    if dim is None and names is None:
        raise ModelError("give the number of variables as dim=, or their names as names=")
    count = checked_dimension(len(names) if dim is None and names is not None else dim)
    names = tuple(f"x{i + 1}" for i in range(count)) if names is None else tuple(plain(str(n)) for n in names)
    if len(set(names)) != len(names) or len(names) != count or not all(name.isidentifier() for name in names):
        raise ModelError(f"names must be {count} different words such as x or theta_1, not {names}")
    return names


def _noise_matrix(noise: Any) -> Array:
    require_real(noise, "the noise")
    try:
        matrix = np.array(noise, float)
    except (TypeError, ValueError, OverflowError):
        matrix = np.array(np.nan)
    if np.isnan(matrix).any():
        raise ModelError("the noise must be a number, a (d, m) matrix or a function noise(t, x)")
    require_range(np.asarray(noise), "noise")
    return matrix


def _is_stratonovich(calculus: str) -> bool:
    name = str(calculus).lower().replace("ô", "o").replace("ō", "o")
    if name not in ("ito", "stratonovich"):
        raise ModelError(unknown("calculus", calculus, ["ito", "stratonovich"]))
    return name == "stratonovich"


def numbers_in(parameters: Mapping[str, Any] | None) -> dict[str, float]:
    """Return parameters as finite floats under plain names, or refuse them. A value may be text."""
    if parameters is None:
        return {}
    if not hasattr(parameters, "items"):
        raise ModelError(f"the parameters are a mapping such as {{'k': 1}}, not {parameters!r:.80}")
    numbers = {}
    for key, value in parameters.items():
        name = plain(str(key))
        if not name.isidentifier() or is_differential(name):
            raise ModelError(f"{key!r} can't name a parameter")
        require_real(value, name)
        try:
            number = constant(value, {}) if isinstance(value, str) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if isinstance(value, bool | np.bool_) or not math.isfinite(number):
            hint = ". Define one that depends on others among the equations" * any(
                word.isidentifier() for word in tokens(value if isinstance(value, str) else "")
            )
            raise ModelError(f"{name} must be a finite number such as 0.5, 1e-3 or 2*pi, not {value!r}{hint}")
        numbers[name] = number
    return numbers
