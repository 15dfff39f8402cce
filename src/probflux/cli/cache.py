"""A cache of compiled code on disk, which makes later commands start sooner."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from probflux.numerics.lazy_jax import jax

SHORTEST_COMPILE = 0.1  # seconds, for a kernel to be kept. JAX's own limit, 1 s, would leave out most of ours
_UNREADABLE = r"Error reading persistent compilation cache entry for '(\w+)'"


def use_compilation_cache() -> None:
    """Have JAX keep compiled code in the user's cache folder, unless the user has given it a folder."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "probflux"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", SHORTEST_COMPILE)
    show_as_usual = warnings.showwarning

    # A killed run can leave half a file. JAX warns and compiles again, but writes only where no file is.
    def delete_unreadable(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (unreadable := re.match(_UNREADABLE, str(message))):
            show_as_usual(message, *details, **named)
            return
        with suppress(OSError):
            for entry in folder.glob(f"{unreadable[1]}-*"):
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = delete_unreadable
