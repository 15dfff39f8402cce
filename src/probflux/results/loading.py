"""Opening saved results."""

from pathlib import Path
from typing import Any

from probflux.arrays import float64
from probflux.errors import ModelError, as_path
from probflux.model.sde import SDE
from probflux.results import storage
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.passage import Passage
from probflux.results.sweep import Sweep


@float64
def load(path: str | Path, sde: SDE | None = None, network: Any = None, initial: Any = None) -> Any:
    """Open a `.pflux` file. Python functions are never stored: pass them again for what needs them."""
    if not isinstance(sde, SDE | None):
        raise ModelError(f"sde= takes the SDE that was solved, not {sde!r:.80}")
    if not (network is None or callable(network)):
        raise ModelError(f"network= takes the module that was fitted, not {network!r:.80}")
    return storage.read(as_path(path), (Density, Evolution, Passage, Sweep), sde, network, initial)
