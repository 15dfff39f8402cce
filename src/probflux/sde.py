"""The model, as users state it."""

import copy
import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import equinox as eqx
import numpy as np

from probflux.arguments import as_path, require_real
from probflux.errors import ModelError, unknown
from probflux.language.equations import Equations, checked_dimension
from probflux.language.file import read_model
from probflux.language.parser import constant, is_differential, plain, tokens
from probflux.model.description import describe, printable
from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, as_law
from probflux.model.start import require_inside
from probflux.model.terms.diffusion import Diffusion
from probflux.model.terms.drift import Drift
from probflux.model.terms.fields import ConstantField, TextField
from probflux.model.terms.traced_field import TracedField, require_range
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.numerics.pickling import Picklable
from probflux.simulation.sample_paths import Paths, sample_paths


class SDE(Picklable):
    """dX = drift(t, X) dt + noise(t, X) dW, in Itô's calculus unless `calculus="stratonovich"`.

    `drift(t, x)` is a JAX function of one point, of shape (d,). `noise` is σ: a number (times the identity),
    a (d, m) matrix, or a function `noise(t, x)` that returns such a matrix. The diffusion is D = σσᵀ/2.
    """

    generator: Generator
    title: str
    labels: Mapping[str, str]  # for the axes of pictures
    text: str | None = None  # None for a model made of functions
    initial: InitialLaw | None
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
        dim = len(names := _names(dim, names))
        mu = TracedField.picklable(drift, dim, "drift")
        if mu.shape != (dim,):
            raise ModelError(f"drift(t, x) must return shape ({dim},), not {mu.shape}")
        sigma: ConstantField | TracedField
        if matrix is None:
            sigma = TracedField.picklable(noise, dim, "noise")
            shape, additive, varies = sigma.shape, not sigma.depends_on(1), sigma.depends_on(0)
        else:
            sigma = ConstantField(matrix * np.eye(dim) if matrix.ndim == 0 else matrix)
            shape, additive, varies = sigma.value.shape, True, False
        if len(shape) != 2 or shape[0] != dim or shape[1] == 0:
            raise ModelError(
                f"the noise must be a matrix of shape ({dim}, m), not {shape}. A vector is ambiguous: "
                "use diag(v) for independent noises, or v[:, None] for a shared one"
            )
        terms = Drift(mu), Diffusion(sigma, _is_stratonovich(calculus), additive)
        self._finish(
            Generator(names, *terms, Domain.unbounded(dim), varies or mu.depends_on(0)), domain, initial
        )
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
        self.text, parameters = text, numbers_in(parameters)
        equations = Equations.parse(text, parameters, first_line)
        names, in_noise = _names(None, equations.variables), equations.needs(*equations.noise_entries)
        time_dependent = "t" in (in_noise | equations.needs(*equations.drift)) - set(parameters)
        values = np.array(list(parameters.values()))
        drift = Drift(TextField(equations, False, values))
        diffusion = Diffusion(
            TextField(equations, True, values), _is_stratonovich(calculus), in_noise.isdisjoint(names)
        )
        self._finish(
            Generator(names, drift, diffusion, Domain.unbounded(len(names)), time_dependent), domain, initial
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
        changed, parameters = copy.copy(self), self.parameters | numbers_in(changes)
        for name in parameters.keys() - self.parameters.keys():
            raise ModelError(unknown("parameter", name, self.parameters))
        if changes:
            values = np.array(list(parameters.values()))
            generator = eqx.tree_at(
                lambda own: (own.drift.field.parameters, own.diffusion.noise.parameters),
                self.generator,
                (values, values),
            )
            changed._finish(generator, self.stated_domain, self.stated_initial)
        return changed

    def starting_from(self, initial: Any) -> Self:
        """A copy with another start."""
        changed = copy.copy(self)
        changed._finish(self.generator, self.stated_domain, initial)
        return changed

    def start(self, initial: Any = None) -> InitialLaw:
        """Return the law that a solve over time begins from: `initial`, or else the model's own."""
        if initial is None and self.initial is None:
            raise ModelError("this needs a start: pass initial=, or add [initial] to the model file")
        law = as_law(self.initial if initial is None else initial, self.names, self.parameters)
        require_inside(self.generator, law)
        return law

    @property
    def names(self) -> tuple[str, ...]:
        return self.generator.names

    @property
    def dim(self) -> int:
        return self.generator.dim

    @property
    def domain(self) -> Domain:
        return self.generator.domain

    @property
    def parameters(self) -> dict[str, float]:
        return self.generator.parameters

    @property
    def equations(self) -> Equations | None:
        return self.generator.equations

    @property
    def time_dependent(self) -> bool:
        return self.generator.time_dependent

    @property
    def calculus(self) -> str:
        return "stratonovich" if self.generator.diffusion.stratonovich else "ito"

    def __repr__(self) -> str:
        return (
            f"SDE({', '.join(self.names)}; {self.calculus}"
            + "".join(f"; {k} = {v:g}" for k, v in self.parameters.items())
            + ")"
        )

    def __str__(self) -> str:
        """The model, as it was understood."""
        return "\n".join(filter(None, [printable(self.title), describe(self.generator, self.initial)]))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    @float64
    def simulate(
        self, t_end: float, paths: int = 100, initial: Any = None, times: int = 201, seed: int = 0
    ) -> Paths:
        """Sample paths: `t` of shape (times,), and `x` of shape (paths, times, d). NaN once absorbed."""
        return sample_paths(self.generator, self.start(initial), t_end, paths, times, seed)

    @float64
    def _finish(self, generator: Generator, domain: Mapping[str, Any] | None, initial: Any) -> None:
        """Work out the domain and the start, which may name the generator's parameters."""
        names, parameters, domain = generator.names, generator.parameters, {} if domain is None else domain
        self.generator = replace(generator, domain=Domain.read(domain, names, parameters))
        self.initial = None if initial is None else as_law(initial, names, parameters)
        self.stated_domain = _copied(domain)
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
