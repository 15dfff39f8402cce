"""Saving what the user wrote: the model, a `Law` and a network.

Python functions are never stored. A record marks the place of each, and the user passes it again to `load`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probflux.errors import ModelError
from probflux.model.coefficients import NOISE
from probflux.model.domain import Domain
from probflux.model.initial import Law, Mixture, is_of_gaussians
from probflux.model.terms.diffusion import CALCULI
from probflux.model.terms.events import Event
from probflux.model.wall_frame import in_wall_frame
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.lazy_jax import eqx, jax
from probflux.numerics.pytrees import Pytree
from probflux.sde import SDE

FINGERPRINT_TOLERANCE = 1e-5  # relative: lets through the same model with float32 constants
FINGERPRINT_TIME = 0.7  # arbitrary, but not 0, where a term in t might vanish. Saved files depend on it


class AnotherModel(ModelError):
    """A file holds the result of another model than the one in hand. `difference` says how they differ."""

    def __init__(self, message: str, difference: str = "") -> None:
        super().__init__(message)
        self.difference = difference


@dataclass
class UserCode:
    """The writer or reader of the user's records in one file. Its fields are what was passed to `load`."""

    sde: SDE | None = None
    network: Any = None
    initial: Any = None

    def __post_init__(self) -> None:
        self._laws = _laws_in(self.initial)
        self._traits: dict[str, Any] = {}  # of the file's model, if it was made of functions
        self.readers: dict[str, Callable[..., Any]] = {
            "text_model": SDE.parse,
            "function_model": self._read_functions,
            "user_law": self._read_law,
            "user_network": self._read_network,
        }

    def write(self, item: Any) -> tuple[str, dict[str, Any]]:
        """Return the kind and the fields of an object's record."""
        match item:
            case SDE(text=None):
                return "function_model", _traits(item)
            case SDE():
                return "text_model", _statement(item)
            case Law():
                self._laws = _laws_in([*self._laws, item])
                return "user_law", {"index": [law.logpdf for law in self._laws].index(item.logpdf)}
        from probflux.solvers.score.networks.base import CustomNetwork

        if isinstance(item, CustomNetwork):
            return "user_network", {"leaves": jax.tree.leaves(eqx.filter(item.module, eqx.is_array))}
        raise TypeError(f"{type(item).__name__} has no codec")

    def difference(self, stored_model: SDE | None) -> str | None:
        """Say how the model that the user passed differs from that of the file just read, if it does."""
        if self.sde is None or stored_model is None:
            return None
        stored, given = self._traits or _traits(stored_model), _traits(self.sde)
        if stored["calculus"] != given["calculus"]:
            return f"the file's calculus is {CALCULI[stored['calculus']]}, not {CALCULI[given['calculus']]}"
        domain = stored["domain"] or given["domain"]  # a file of format 2 may not say
        if len(domain.ends) != self.sde.dim:
            return "the number of variables differs"
        for axis, name in enumerate(self.sde.names):
            if (old := _extent(domain, axis)) != (new := _extent(given["domain"], axis)):
                return f"in the file {name} runs {old}, not {new}"
        one, other = stored["fingerprint"], given["fingerprint"]
        if one.shape != other.shape or not np.allclose(other, one, FINGERPRINT_TOLERANCE, 0, equal_nan=True):
            return "the drift, the noise or an event differs"
        return None

    def _read_functions(self, **traits: Any) -> SDE | None:
        self._traits = traits
        return self.sde

    def _read_law(self, index: int) -> Law:
        """Return the `Law` that the user passed again, or else one that asks for it when it is used."""
        return self._laws[index] if index < len(self._laws) else Law(_absent_law, _absent_law)

    def _read_network(self, leaves: tuple[Array, ...]) -> Any:
        """Return the user's network, with the stored weights in place of its own."""
        from probflux.solvers.score.networks.base import CustomNetwork

        if self.network is None:
            return CustomNetwork(_Absent(leaves))
        own, rest = eqx.partition(self.network, eqx.is_array)
        if [a.shape for a in jax.tree.leaves(own)] != [a.shape for a in leaves]:
            raise ModelError("was made with a network of another shape")
        return CustomNetwork(eqx.combine(jax.tree.unflatten(jax.tree.structure(own), leaves), rest))


def _statement(sde: SDE) -> dict[str, Any]:
    """Return the arguments with which `SDE.parse` makes a model again, less any start that holds code."""
    start = sde.stated_initial
    if sde.initial and not isinstance(start, dict):
        start = sde.initial if is_of_gaussians(sde.initial) else None
    stated = {"text": sde.text, "parameters": sde.parameters, "domain": sde.stated_domain, "initial": start}
    return stated | {
        "calculus": sde.calculus,
        "title": sde.title,
        "labels": sde.labels,
        "events": sde.stated_events,
        "amounts": sde.amounts,
    }


def _traits(sde: SDE) -> dict[str, Any]:
    """Return what tells one model from another, even if they are made of functions."""
    return {"fingerprint": _fingerprint(sde), "calculus": sde.calculus, "domain": sde.domain}


class _Absent(Pytree):
    """A stand-in for a user's network that was not passed to `load`. It keeps the weights, but can't run."""

    leaves: tuple[Array, ...]

    def __call__(self, z: AnyArray) -> AnyArray:
        raise ModelError(
            "this result was fitted with your own network: pass it again, as load(path, network=...)"
        )


def _laws_in(initial: Any) -> list[Law]:
    """Return the distinct `Law`s within a start, in the order in which they first appear."""
    parts = initial.components if isinstance(initial, Mixture) else initial
    if not isinstance(parts, list | tuple):
        return [initial] if isinstance(initial, Law) else []
    return list({law.logpdf: law for part in parts for law in _laws_in(part)}.values())


def _absent_law(*_: Any) -> Array:
    raise ModelError("this evolution starts from your own Law: pass it again, as load(path, initial=...)")


def _extent(domain: Domain, axis: int) -> str:
    (lower, upper), ends = domain.bounds[axis], domain.ends[axis]
    return f"from {lower:.12g} ({ends[0]}) to {upper:.12g} ({ends[1]})"


def _fingerprint(sde: SDE) -> Array:
    """Return the drift and noise at three fixed points: enough to notice that another model was passed."""
    x = sde.domain.fold(np.sin(np.arange(1, 3 * sde.dim + 1)).reshape(3, -1))
    generator = in_wall_frame(sde.generator)
    parts = [generator.values(own, x, FINGERPRINT_TIME) for own in (generator.stated_drift, NOISE)]
    for event in generator.terms(Event):
        normals = np.ones((len(x), len(event.draws)))
        parts += [
            np.asarray(own)
            for own in (event.rate_at(FINGERPRINT_TIME, x), event.landing(FINGERPRINT_TIME, x, normals))
        ]
    return np.concatenate([part.ravel() for part in parts])
