"""What the user gets back: a `Density`, an `Evolution`, a `Passage` or a `Sweep`."""
