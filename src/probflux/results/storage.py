"""The `.pflux` format: arrays in safetensors, and a JSON tree that says how they fit together."""

import hashlib
import json
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.estimation.chains import Chains
from probflux.estimation.conditional import Conditional
from probflux.estimation.exits import Exits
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
from probflux.model.domain import Domain
from probflux.model.frame import Frame
from probflux.model.initial import Gaussian, Law, Mixture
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

VERSION = 2

# The only classes that a file can make. Their names and fields are part of the format.
_RECORDS = (
    *(Report, Check, Domain, Chart, Frame, Window, Gaussian, Mixture, Confined),
    *(Fitted, Fit, Proposal, GaussianMixture, Guarded, Region, Conditional, Stages, Stage),
    *(Sum, Adaptive, Quadratic, Perceptron, Pursuit, Products, SoftplusSum, TensorProduct),
    *(Anchored, Parted, Separable, Slice, InFrame, Flow, Stream, Velocity, Pushed, Pushforward),
    *(Table, Snapshots, Exits, Gaussians, MovingGaussians, Chains),
)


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
        decoder = _Decoder((*_RECORDS, *results), arrays, sde, network, _laws_in(initial))
        result = decoder.decode(json.loads(header["content"]))
        if not (isinstance(result, results) and all(map(str.isidentifier, result.names))):  # type: ignore[attr-defined]
            raise ValueError
        return result
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"{path}: is not a probflux result, or is damaged") from error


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
        return tagged("functions", {"fingerprint": _fingerprint(item)})
    if isinstance(item, SDE):
        return tagged(
            "equations",
            {
                "text": item.text,
                "parameters": item.parameters,
                "domain": item.domain.entries(item.names),
                "calculus": item.calculus,
                "initial": item.initial if isinstance(item.initial, Gaussian) else None,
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
    sde: SDE | None
    network: Any
    laws: list[Law]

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
            "custom": self._custom,
            "functions": self._functions,
            "equations": self._equations,
        }
        return makers[kind](**{name: self.decode(value) for name, value in content.items()})

    def _custom(self, leaves: tuple[Array, ...]) -> Custom:
        if self.network is None:
            return Custom(_Absent(leaves))
        own, rest = eqx.partition(self.network, eqx.is_array)
        if [a.shape for a in jax.tree.leaves(own)] != [a.shape for a in leaves]:
            raise ModelError("was made with a network of another shape")
        return Custom(eqx.combine(jax.tree.unflatten(jax.tree.structure(own), leaves), rest))

    def _functions(self, fingerprint: Array) -> SDE | None:
        if self.sde is not None:
            given = _fingerprint(self.sde)
            if given.shape != fingerprint.shape or not np.allclose(
                given, fingerprint, 1e-5, 0, equal_nan=True
            ):
                raise ModelError("was solved for another model than the one passed as sde=")
        return self.sde

    def _equations(self, **model: Any) -> SDE:
        sde = SDE.parse(**model)
        if self.sde is not None:
            self._functions(_fingerprint(sde))
        return sde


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


def _fingerprint(sde: SDE) -> Array:
    """Drift and noise at a few fixed points: enough to notice that another model was passed."""
    x = sde.domain.fold(np.sin(np.arange(1, 3 * sde.dim + 1)).reshape(3, -1))
    return np.concatenate(
        [field_at(part, x, 0.7).ravel() for part in (sde.dynamics.drift, sde.dynamics.noise)]
    )
