"""The public `SDE`, which checks a model given as text, a file or functions, and builds its generator."""

import copy
import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from probflux.arguments import as_path, require_real
from probflux.errors import ModelError, unknown
from probflux.language.equations import Equations, checked_dimension
from probflux.language.expression import NUMPY
from probflux.language.file import read_model
from probflux.language.parser import constant, is_differential, plain, tokens
from probflux.model.description import describe, printable
from probflux.model.domain import Domain
from probflux.model.events import with_events
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, as_law
from probflux.model.species import amounts_in, require_kept_totals, with_species_walls, without_removed
from probflux.model.start import require_inside
from probflux.model.terms.diffusion import Diffusion
from probflux.model.terms.drift import Drift
from probflux.model.terms.events import Event
from probflux.model.terms.fields import ConstantField, TextField
from probflux.model.terms.mean_field import Interaction, PairInteraction
from probflux.model.terms.moving_walls import MovingWalls
from probflux.model.terms.traced_field import TracedField, require_range
from probflux.model.terms.walls import AbsorbingWall
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.calls import float64
from probflux.numerics.pickling import Picklable
from probflux.simulation.sample_paths import Paths, sample_paths


class SDE(Picklable):
    """A stochastic differential equation, dX = drift(t, X) dt + noise(t, X) dW, which is the model to solve.

    Prefer `SDE.parse` or `SDE.from_file`, since text can be searched for narrow features and saved with a
    result. This constructor takes functions, for a model that text can't express.

    `drift(t, x)` is a JAX function of one point, of shape (d,). `noise` is σ: a number (times the identity),
    a (d, m) matrix, or a function `noise(t, x)` that returns such a matrix. The diffusion is D = σσᵀ/2, and
    the calculus is Itô's unless `calculus="stratonovich"`. Give the number of variables as `dim`, or their
    `names`, which default to x1, x2, …

    `domain` bounds variables, as in `{"x": {"lower": 0}}`. `initial` is the distribution at t = 0: a mapping
    such as `{"x": 0.6}`, or a `Point`, `Gaussian`, `Mixture`, `Law` or `Density`. `events` make paths jump
    or end, as in `[{"rate": 1, "set": {"x": 0}}]`. `title` and `labels` are for summaries and pictures.
    """

    generator: Generator
    title: str
    labels: Mapping[str, str]  # for the axes of pictures
    text: str | None = None  # None for a model made of functions
    initial: InitialLaw | None
    # As the user gave them, so that they follow the parameters which they name.
    stated_domain: Mapping[str, Any]
    stated_initial: Any
    stated_events: tuple[Any, ...] = ()
    amounts: Mapping[str, str] = {}  # of the species, which fix the totals that reactions conserve

    @float64
    def __init__(
        self,
        drift: Callable[[AnyArray, AnyArray], AnyArray],
        noise: Any,
        dim: int | None = None,
        names: Sequence[str] | None = None,
        domain: Mapping[str, Any] | None = None,
        calculus: str = "ito",
        initial: Any = None,
        *,
        title: str = "",
        labels: Mapping[str, str] | None = None,
        events: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        matrix = None if callable(noise) else _noise_matrix(noise)
        if dim is None and names is None and matrix is not None and matrix.ndim == 2:
            dim = len(matrix)
        names = _names(dim, names)
        dim = len(names)
        mu = TracedField.picklable(drift, dim, "drift")
        if mu.shape != (dim,):
            raise ModelError(f"drift(t, x) must return shape ({dim},), not {mu.shape}")
        sigma: ConstantField | TracedField
        if matrix is None:
            sigma = TracedField.picklable(noise, dim, "noise")
            shape = sigma.shape
            additive, time_dependent = not sigma.depends_on(1), sigma.depends_on(0)
        else:
            sigma = ConstantField(matrix * np.eye(dim) if matrix.ndim == 0 else matrix)
            shape = sigma.value.shape
            additive, time_dependent = True, False
        if len(shape) != 2 or shape[0] != dim or shape[1] == 0:
            raise ModelError(
                f"the noise must be a matrix of shape ({dim}, m), not {shape}. A vector is ambiguous: "
                "use diag(v) for independent noises, or v[:, None] for a shared one"
            )
        terms = Drift(mu), Diffusion(sigma, _is_stratonovich(calculus), additive)
        generator = Generator(names, *terms, Domain.unbounded(dim), time_dependent or mu.depends_on(0))
        self._finish(generator, domain, initial, events)
        self._set_captions(title, labels)

    @classmethod
    def parse(
        cls,
        text: str,
        parameters: Mapping[str, float] | None = None,
        domain: Mapping[str, Any] | None = None,
        calculus: str | None = None,
        initial: Any = None,
        *,
        title: str = "",
        labels: Mapping[str, str] | None = None,
        events: Sequence[Mapping[str, Any]] | None = None,
        amounts: Mapping[str, Any] | None = None,
        first_line: int = 1,
    ) -> Self:
        """Return the model that equations such as `dx = -k*x dt + s dW` state. Text is never run as Python.

        `parameters` gives values to the names that the equations leave open. `amounts` of species fix the
        totals that reactions conserve; left out, `initial` does. Messages count lines from `first_line`. The
        other arguments are as for `SDE`.
        """
        if not isinstance(text, str):
            raise ModelError(f"the equations must be text, not {type(text).__name__}")
        if not isinstance(first_line, int):
            raise ModelError(f"first_line must be a whole number, not {first_line!r:.80}")
        self = cls.__new__(cls)
        self.text = text
        parameters = numbers_in(parameters)
        self.amounts = amounts_in(amounts or initial)
        equations = Equations.parse(text, parameters, first_line, self.amounts)
        stratonovich = equations.stratonovich if calculus is None else _is_stratonovich(calculus)
        if (equations.stratonovich and not stratonovich) or (stratonovich and equations.rates):
            raise ModelError(f"the calculus is given as {calculus}, but the equations are in the other")
        self.amounts = {name: own for name, own in self.amounts.items() if name in equations.species}
        names = _names(None, equations.variables)
        in_noise = equations.needs(*equations.noise_entries)
        time_dependent = "t" in equations.used - set(parameters)
        values = np.array(list(parameters.values()))
        drift = Drift(TextField(equations, False, values))
        additive = in_noise.isdisjoint(names)
        diffusion = Diffusion(TextField(equations, True, values), stratonovich, additive)
        generator = Generator(names, drift, diffusion, Domain.unbounded(len(names)), time_dependent)
        if equations.integrands or equations.pairs:
            generator = generator.plus(PairInteraction() if equations.pairs else Interaction())
        self._finish(generator, domain, initial, events)
        self._set_captions(title, labels)
        return self

    @classmethod
    def from_file(cls, path: str | Path, parameters: Mapping[str, float] | None = None) -> Self:
        """Return the model in a TOML or SBML file. `parameters` replace its values, or give missing ones."""
        path = as_path(path)
        try:
            entries, first_line = read_model(path)
            text, described = entries.pop("equations"), entries.pop("data", None)
            changes = numbers_in(parameters)
            # The file may leave a parameter for the caller to give.
            stated = numbers_in(entries.pop("parameters", {}))
            self = cls.parse(text, stated | changes, **entries, first_line=first_line)
            assert self.equations is not None
            used = {
                *self.equations.used,
                *tokens(
                    plain(
                        str([entries.get("domain"), entries.get("initial"), entries.get("events"), described])
                    )
                ),
            }
            for name in changes.keys() - stated.keys() - used:
                raise ModelError(unknown("parameter", name, stated))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        return self

    def with_parameters(self, /, **changes: float) -> Self:
        """Return a copy of a text model with some parameters changed. Solving it compiles nothing again."""
        changed = copy.copy(self)
        parameters = self.parameters | numbers_in(changes)
        for name in parameters.keys() - self.parameters.keys():
            raise ModelError(unknown("parameter", name, self.parameters))
        if changes:
            generator = self.generator.with_text_fields(parameters=np.array(list(parameters.values())))
            changed._finish(generator, self.stated_domain, self.stated_initial, self.stated_events)
        return changed

    def starting_from(self, initial: Any) -> Self:
        """Return a copy whose distribution at t = 0 is `initial`."""
        changed = copy.copy(self)
        changed._finish(self.generator, self.stated_domain, initial, self.stated_events)
        return changed

    def start(self, initial: Any = None) -> InitialLaw:
        """Return the law that a solve over time begins from: `initial`, or else the model's own."""
        if initial is None and self.initial is None:
            raise ModelError("this needs a start: pass initial=, or add [initial] to the model file")
        law = as_law(
            self.initial if initial is None else without_removed(initial, self.generator),
            self.names,
            self.parameters,
        )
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
        """The parsed text, or None for a model made of functions."""
        return self.generator.equations

    @property
    def time_dependent(self) -> bool:
        return self.generator.time_dependent

    @property
    def calculus(self) -> str:
        return "stratonovich" if self.generator.diffusion.stratonovich else "ito"

    def __repr__(self) -> str:
        values = "".join(f"; {k} = {v:g}" for k, v in self.parameters.items())
        return f"SDE({', '.join(self.names)}; {self.calculus}{values})"

    def __str__(self) -> str:
        """Return the model as it was understood."""
        return "\n".join(filter(None, [printable(self.title), describe(self.generator, self.initial)]))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    @float64
    def simulate(
        self, t_end: float, paths: int = 100, initial: Any = None, times: int = 201, seed: int = 0
    ) -> Paths:
        """Return sample paths, at `times` evenly spaced times from 0 to `t_end`.

        The result has `t`, of shape (times,), and `x`, of shape (paths, times, d). A path is NaN once it has
        been absorbed. `initial` replaces the model's own start. The time step is chosen for you. In a model
        with a `mean`, the paths are interacting particles, from a population of at least 512.
        """
        return sample_paths(self.generator, self.start(initial), t_end, paths, times, seed)

    @float64
    def _finish(
        self, generator: Generator, domain: Mapping[str, Any] | None, initial: Any, events: Any
    ) -> None:
        """Set the generator, with the domain, the start and the events, which may name its parameters."""
        names, parameters = generator.names, generator.parameters
        domain = {} if domain is None else domain
        others = tuple(term for term in generator.others if not isinstance(term, MovingWalls | Event))
        self.generator = replace(
            generator,
            domain=Domain.read(with_species_walls(domain, generator.equations), names, parameters),
            others=others,
        )
        if walls := MovingWalls.read(domain, names, parameters, self.domain):
            if generator.interacts:
                raise ModelError("a model with a mean over the population can't have walls that move")
            self.generator = replace(self.generator.plus(walls), time_dependent=True)
        if events:
            if walls or generator.interacts:
                raise ModelError(
                    "events are not served together with walls that move, or a mean over the population"
                )
            self.generator = with_events(self.generator, events)
            require_kept_totals(self.generator)
        _require_correlations(generator)
        for wall in self.generator.terms(AbsorbingWall) if generator.interacts else ():
            raise ModelError(
                f"a model with a mean over the population can't lose paths, as it would at {wall}"
            )
        self.initial = (
            None if initial is None else as_law(without_removed(initial, generator), names, parameters)
        )
        self.stated_events = _copied(events or ())
        self.stated_domain = _copied(domain)
        self.stated_initial = _copied(initial) if isinstance(initial, Mapping) else initial

    def _set_captions(self, title: str, labels: Mapping[str, str] | None) -> None:
        labels = {} if labels is None else labels
        if not (
            isinstance(labels, Mapping) and all(isinstance(text, str) for text in (title, *labels.values()))
        ):
            raise ModelError('the title is text, and so is each label, as in x = "position (m)"')
        self.title, self.labels = title, {plain(str(name)): text for name, text in labels.items()}
        for name in self.labels.keys() - set(known := [*self.names, *self.parameters, "t"]):
            raise ModelError("in the labels: " + unknown("name", name, known))


def _require_correlations(generator: Generator) -> None:
    """Refuse correlations between noises that no noises can have, if the parameters alone decide that."""
    equations, parameters = generator.equations, generator.parameters
    for name, _ in equations.definitions if equations else ():
        if equations and name.startswith("own share") and not equations.needs(name) & {"t", *generator.names}:
            with np.errstate(all="ignore"):
                if not equations.formulas(name).evaluate(parameters, NUMPY)[0] > -1e-9:
                    raise ModelError(
                        f"no noise can have the correlations of {name.split()[-1]}. Each is from −1 to 1"
                    )


def _copied(entry: Any) -> Any:
    """Copy a domain, a start or events that has been checked, in the plain types that a saved file holds."""
    if isinstance(entry, Mapping):
        return {str(key): _copied(value) for key, value in entry.items()}
    if isinstance(entry, tuple | list):
        return tuple(map(_copied, entry))
    if entry is None or isinstance(entry, str | bool):
        return entry
    return None if math.isinf(entry := float(entry)) else entry  # an infinite bound is no bound


def _names(dim: int | None, names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the variables' checked names from the user's `dim` or `names`, or both."""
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
    """Return a constant noise as an array of floats, or refuse it. Its shape is not checked here."""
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
