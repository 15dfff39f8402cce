"""The results that users hold: a `Density`, an `Evolution`, a `Passage` or a `Sweep`."""
