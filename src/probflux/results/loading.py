"""Opening saved results."""

from pathlib import Path
from typing import Any

from probflux.arrays import float64
from probflux.model.sde import SDE
from probflux.results import storage
from probflux.results.density import Density
from probflux.results.evolution import Evolution


@float64
def load(
    path: str | Path, sde: SDE | None = None, network: Any = None, initial: Any = None
) -> Density | Evolution:
    """Open a `.pflux` file. Python functions are never stored: pass them again for what needs them."""
    kind, content = storage.read(Path(path), sde, network, initial)
    return Evolution(**content) if kind == "evolution" else Density(**content)
