"""The moments method: Gaussian moment closure, for each Gaussian part of the start by itself."""
