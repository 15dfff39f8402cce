"""The grid method: finite volumes in one and two variables, on cells that adapt to the density."""
