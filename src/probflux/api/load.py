"""The public call `load`, which opens a saved result."""

from pathlib import Path
from typing import Any

from probflux.arguments import as_path
from probflux.errors import ModelError
from probflux.inference.fit import Fit
from probflux.io import storage
from probflux.io.user_code import UserCode
from probflux.numerics.calls import float64
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.passage import Passage
from probflux.results.sweep import Sweep
from probflux.results.time_scales import Correlation, Relaxation, Transition
from probflux.sde import SDE

RESULTS = (Density, Evolution, Passage, Sweep, Relaxation, Correlation, Transition, Fit)


@float64
def load(path: str | Path, sde: SDE | None = None, network: Any = None, initial: Any = None) -> Any:
    """Return the result, of any kind, that was saved in a `.pflux` file.

    A result made from text needs nothing else. Python functions are never stored, so pass them again: `sde`
    for currents and velocities, `network` if it was your own module, and `initial` if it held a `Law`. An
    `sde` that is not the one solved is refused.
    """
    if not isinstance(sde, SDE | None):
        raise ModelError(f"sde= takes the SDE that was solved, not {sde!r:.80}")
    if not (network is None or callable(network)):
        raise ModelError(f"network= takes the module that was fitted, not {network!r:.80}")
    codecs = [codec for kind in RESULTS for codec in kind.codecs()]
    return storage.read(as_path(path), codecs, UserCode(sde, network, initial))
