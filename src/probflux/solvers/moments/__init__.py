"""The moments method: each Gaussian part of the start is moved as a Gaussian."""
