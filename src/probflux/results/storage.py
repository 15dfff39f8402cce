"""The `.pflux` format: arrays in safetensors, and a JSON tree that says how they fit together."""

import hashlib
import json
import re
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.estimation.blend import Blend
from probflux.estimation.chains import Chains
from probflux.estimation.conditional import Conditional
from probflux.estimation.exits import Exits
from probflux.estimation.extinction import Extinction
from probflux.estimation.fit import Fit, Fitted
from probflux.estimation.flow import Flow, Pushed, Pushforward
from probflux.estimation.gaussians import Gaussians, MovingGaussians
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.estimation.snapshots import Snapshots
from probflux.estimation.stages import Stage, Stages
from probflux.estimation.stream import Stream
from probflux.estimation.table import Table
from probflux.model.chart import Chart
from probflux.model.checks import field_at
from probflux.model.description import CALCULI
from probflux.model.domain import Domain
from probflux.model.expression import FUNCTIONS
from probflux.model.frame import Frame
from probflux.model.initial import Gaussian, Law, Mixture, is_of_gaussians
from probflux.model.sde import SDE
from probflux.model.start import Confined
from probflux.model.window import Window
from probflux.networks.adaptive import Adaptive, Quadratic
from probflux.networks.base import Custom, Sum
from probflux.networks.evolving import Anchored, InFrame, Separable, Slice
from probflux.networks.guard import Guarded, Region
from probflux.networks.layers import Perceptron
from probflux.networks.paper import SoftplusSum, TensorProduct
from probflux.networks.parted import Parted
from probflux.networks.products import Products
from probflux.networks.pursuit import Pursuit
from probflux.networks.velocity import Velocity
from probflux.results.files import replacing
from probflux.results.report import Check, Report

VERSION = 3
FINGERPRINT_TOLERANCE = 1e-5  # relative: lets through the same model with float32 constants

# The only classes that a file can make. Their names and fields are part of the format.
_RECORDS = (
    *(Report, Check, Domain, Chart, Frame, Window, Gaussian, Mixture, Confined),
    *(Fitted, Fit, Proposal, GaussianMixture, Guarded, Region, Conditional, Stages, Stage),
    *(Sum, Adaptive, Quadratic, Perceptron, Pursuit, Products, SoftplusSum, TensorProduct),
    *(Anchored, Parted, Separable, Slice, InFrame, Flow, Stream, Velocity, Pushed, Pushforward),
    *(Table, Snapshots, Exits, Gaussians, MovingGaussians, Chains, Extinction, Blend),
)


class AnotherModel(ModelError):
    """A file holds the result of another model than the one in hand. `difference` says how they differ."""

    def __init__(self, message: str, difference: str = "") -> None:
        super().__init__(message)
        self.difference = difference


def write(path: Path, result: Any) -> None:
    arrays: dict[str, Array] = {}
    content = json.dumps(_encode(result, arrays, []))
    header = {"version": str(VERSION), "content": content, "checksum": _checksum(content, arrays)}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"probflux": json.dumps(header)}))


def read(path: Path, results: tuple[type, ...], sde: SDE | None, network: Any, initial: Any) -> Any:
    """One of the `results`. The other arguments stand in for what isn't stored."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = json.loads(file.metadata()["probflux"]), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if int(header["version"]) > VERSION:
            raise ModelError(f"has format {header['version']}, from a newer probflux. Upgrade to open it")
        if header["checksum"] != _checksum(header["content"], arrays):
            raise ModelError("is damaged: its checksum is wrong")
        decoder = _Decoder(
            (*_RECORDS, *results), arrays, int(header["version"]), sde, network, _laws_in(initial)
        )
        result = decoder.decode(json.loads(header["content"]))
        if not (isinstance(result, results) and all(map(str.isidentifier, result.names))):  # type: ignore[attr-defined]
            raise ValueError
        difference = decoder.difference(result)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"{path}: is not a probflux result, or is damaged") from error
    if difference:
        message = f"{path}: was solved for another model than the one passed as sde=: {difference}"
        raise AnotherModel(message, difference)
    return result


def _checksum(content: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(content.encode())
    for name in sorted(arrays):
        digest.update(f"{arrays[name].shape}{arrays[name].dtype}".encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _encode(item: Any, arrays: dict[str, Array], laws: list[Any]) -> Any:
    def tagged(kind: str, content: dict[str, Any]) -> dict[str, Any]:
        return {kind: {name: _encode(value, arrays, laws) for name, value in content.items()}}

    if isinstance(item, np.generic):
        item = np.asarray(item)
    if eqx.is_array(item):
        arrays[key := str(len(arrays))] = np.array(item, order="C")
        return {"array": key}
    if isinstance(item, tuple | list):
        return [_encode(part, arrays, laws) for part in item]
    if isinstance(item, dict):
        return tagged("dict", item)
    if isinstance(item, Law):
        laws += [] if item.logpdf in laws else [item.logpdf]
        return tagged("law", {"index": laws.index(item.logpdf)})
    if isinstance(item, Custom):
        return tagged("custom", {"leaves": jax.tree.leaves(eqx.filter(item.module, eqx.is_array))})
    if isinstance(item, SDE) and item.text is None:
        return tagged("functions", _traits(item))
    if isinstance(item, SDE):
        start = item.stated_initial
        if item.initial and not isinstance(start, dict):
            start = item.initial if is_of_gaussians(item.initial) else None
        return tagged(
            "equations",
            {
                "text": item.text,
                "parameters": item.parameters,
                "domain": item.stated_domain,
                "calculus": item.calculus,
                "initial": start,
                "title": item.title,
                "labels": item.labels,
            },
        )
    if is_dataclass(item):
        return tagged(
            "Gaussian" if isinstance(item, Gaussian) else type(item).__name__,
            {part.name: getattr(item, part.name) for part in fields(item)},
        )
    return item


@dataclass
class _Decoder:
    records: tuple[type, ...]
    arrays: dict[str, Array]
    version: int
    sde: SDE | None
    network: Any
    laws: list[Law]
    traits: dict[str, Any] = field(default_factory=dict)  # of the file's model, if it was made of functions
    domains: list[Domain] = field(default_factory=list)  # all that the file holds

    def decode(self, item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(self.decode, item))
        if not isinstance(item, dict):
            return item
        [(kind, content)] = item.items()
        if kind == "array":
            return self.arrays[content]
        makers: dict[str, Any] = {record.__name__: record for record in self.records}
        makers |= {
            "dict": dict,
            "law": lambda index: (
                self.laws[index] if index < len(self.laws) else Law(_absent_law, _absent_law)
            ),
            "Domain": self._domain,
            "custom": self._custom,
            "functions": self._functions,
            "equations": self._equations,
        }
        return makers[kind](**{name: self.decode(value) for name, value in content.items()})

    def difference(self, result: Any) -> str | None:
        """Say how the model that was passed differs from that of the decoded `result`, if it does."""
        if self.sde is None or result.sde is None:
            return None
        stored, given = self.traits or _traits(result.sde), _traits(self.sde)
        if "calculus" not in stored:  # before format 3, only the result itself tells
            own = self.sde.domain
            held = [domain for domain in self.domains if domain.bounds.shape == own.bounds.shape]
            agrees = not held or any(eqx.tree_equal(domain, own) for domain in held)
            stored |= {"calculus": result.report.calculus, "domain": own if agrees else held[0]}
        if stored["calculus"] != given["calculus"]:
            return f"the file's calculus is {CALCULI[stored['calculus']]}, not {CALCULI[given['calculus']]}"
        if len(stored["domain"].ends) != self.sde.dim:
            return "the number of variables differs"
        for axis, name in enumerate(self.sde.names):
            old, new = (_extent(traits["domain"], axis) for traits in (stored, given))
            if old != new:
                return f"in the file {name} runs {old}, not {new}"
        old, new = stored["fingerprint"], given["fingerprint"]
        if old.shape != new.shape or not np.allclose(new, old, FINGERPRINT_TOLERANCE, 0, equal_nan=True):
            return "the drift or the noise differs"
        return None

    def _domain(self, **parts: Any) -> Domain:
        self.domains.append(Domain(**parts))
        return self.domains[-1]

    def _custom(self, leaves: tuple[Array, ...]) -> Custom:
        if self.network is None:
            return Custom(_Absent(leaves))
        own, rest = eqx.partition(self.network, eqx.is_array)
        if [a.shape for a in jax.tree.leaves(own)] != [a.shape for a in leaves]:
            raise ModelError("was made with a network of another shape")
        return Custom(eqx.combine(jax.tree.unflatten(jax.tree.structure(own), leaves), rest))

    def _functions(self, **traits: Any) -> SDE | None:
        self.traits = traits
        return self.sde

    def _equations(self, text: str, **model: Any) -> SDE:
        return SDE.parse(text if self.version >= 3 else _as_read_before_format_3(text), **model)


def _as_read_before_format_3(text: str) -> str:
    """Spell out what 3E-2E, 2E1 and x(t - 1) meant when the file was solved, since they are now refused."""

    def number(match: re.Match[str]) -> str:
        mantissa, sign, power, name = match.groups()
        return f"{mantissa}{sign or '+'}{power}{' ' * bool(name)}"

    def product(match: re.Match[str]) -> str:
        return match[0] if match[1] in FUNCTIONS else match[0] + "*"

    text = re.sub(r"(?<![\w.])([0-9.]+[eE])([-+−–]?)([0-9]+)(?=(\w)?)", number, text)
    return re.sub(r"([^\W\d]\w*|\])(?=\s*\(\s*t\s*[-+−–])", product, text)


class _Absent(eqx.Module):
    """Keeps the weights of a user's network that was not passed to `load`."""

    leaves: tuple[Array, ...]

    def __call__(self, z: Array) -> Array:
        raise ModelError(
            "this result was fitted with your own network: pass it again, as load(path, network=...)"
        )


def _laws_in(initial: Any) -> list[Law]:
    parts = jax.tree.leaves(initial, is_leaf=lambda part: isinstance(part, Law))
    return list({part.logpdf: part for part in parts if isinstance(part, Law)}.values())


def _absent_law(*_: Any) -> Array:
    raise ModelError("this evolution starts from your own Law: pass it again, as load(path, initial=...)")


def _traits(sde: SDE) -> dict[str, Any]:
    """Return what tells one model from another, even if they are made of functions."""
    return {"fingerprint": _fingerprint(sde), "calculus": sde.calculus, "domain": sde.domain}


def _extent(domain: Domain, axis: int) -> str:
    (lower, upper), ends = domain.bounds[axis], domain.ends[axis]
    return f"from {lower:.12g} ({ends[0]}) to {upper:.12g} ({ends[1]})"


def _fingerprint(sde: SDE) -> Array:
    """Drift and noise at a few fixed points: enough to notice that another model was passed."""
    x = sde.domain.fold(np.sin(np.arange(1, 3 * sde.dim + 1)).reshape(3, -1))
    return np.concatenate(
        [field_at(part, x, 0.7).ravel() for part in (sde.dynamics.drift, sde.dynamics.noise)]
    )
