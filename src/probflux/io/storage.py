"""Saving and loading `.pflux` files, whose format `docs/format.md` defines.

A file holds arrays as safetensors, and a JSON tree of records that says how they fit together.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from probflux.errors import ModelError
from probflux.io import schema
from probflux.io.files import replacing
from probflux.io.migrations import migrated
from probflux.io.user_code import AnotherModel, UserCode
from probflux.model.initial import Gaussian, Law
from probflux.numerics.arrays import Array, is_array
from probflux.numerics.codec import Codec
from probflux.sde import SDE

VERSION = 6  # of the format. A change to any record takes a new one, and a migration
# What reading may raise if a file's header or tree is not as the format says.
_DAMAGE = (
    safetensors.SafetensorError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def write(path: Path, result: Any, codecs: Sequence[Codec]) -> None:
    """Save a result, whose own `codecs` join those of the schema."""
    arrays: dict[str, Array] = {}
    user_code = UserCode()

    def encode(item: Any) -> Any:
        if item is None or isinstance(item, str | int | float):
            return item
        if is_array(item):
            arrays[key := str(len(arrays))] = np.array(item, order="C")
            return {"kind": "array", "tensor": key}
        if isinstance(item, tuple | list):
            return list(map(encode, item))
        if isinstance(item, dict):
            return {"kind": "mapping", "entries": encode(list(item.items()))}
        holds = Gaussian if isinstance(item, Gaussian) else type(item)  # a `Point` is one too
        known = () if isinstance(item, SDE | Law) else chain(codecs, schema.codecs())
        codec = next((codec for codec in known if codec.holds is holds), None)
        kind, fields = (codec.kind, codec.write(item)) if codec else user_code.write(item)
        return {"kind": kind} | {name: encode(value) for name, value in fields.items()}

    content = json.dumps(encode(result))
    header = {"version": str(VERSION), "content": content, "checksum": _checksum(content, arrays)}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"probflux": json.dumps(header)}))


def read(path: Path, results: Sequence[Codec], user_code: UserCode) -> Any:
    """Return the result in a file, which must be of one of the kinds `results`.

    Only kinds that have a codec can be made, so no code from the file is run. `user_code` supplies the
    Python functions that the file could not store.
    """
    try:
        tree, arrays = _contents(path)
        result = _decoded(tree, arrays, results, user_code)
        is_result = type(result) in (codec.holds for codec in results)
        if not (is_result and all(map(str.isidentifier, result.names))):
            raise ValueError
        difference = user_code.difference(result.sde)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error}") from None
    except _DAMAGE as error:
        raise ModelError(f"{path}: is not a probflux result, or is damaged") from error
    if difference:
        message = f"{path}: was solved for another model than the one passed as sde=: {difference}"
        raise AnotherModel(message, difference)
    return result


def _contents(path: Path) -> tuple[Any, dict[str, Array]]:
    """Return a file's tree of records, in the latest format, and its arrays."""
    with safetensors.safe_open(path, "numpy") as file:
        header, names = json.loads(file.metadata()["probflux"]), file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
    if (version := int(header["version"])) > VERSION:
        raise ModelError(f"has format {version}, from a newer probflux. Upgrade to open it")
    if header["checksum"] != _checksum(header["content"], arrays):
        raise ModelError("is damaged: its checksum is wrong")
    return migrated(json.loads(header["content"]), version), arrays


def _decoded(tree: Any, arrays: dict[str, Array], results: Sequence[Codec], user_code: UserCode) -> Any:
    """Return the object that a tree of records stands for. Its lists become tuples."""
    readers: dict[str, Callable[..., Any]] = user_code.readers | {
        "array": lambda tensor: arrays[tensor],
        "mapping": lambda entries: dict(entries),
    }

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(decode, item))
        if not isinstance(item, dict):
            return item
        fields = {name: decode(value) for name, value in item.items()}
        kind = fields.pop("kind")
        if kind in readers:
            return readers[kind](**fields)
        for codec in chain(results, schema.codecs()):
            if codec.kind == kind:
                return codec.read(fields)
        raise KeyError(kind)

    return decode(tree)


def _checksum(content: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(content.encode())
    for name in sorted(arrays):
        digest.update(f"{arrays[name].shape}{arrays[name].dtype}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
