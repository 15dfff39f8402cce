"""The solvers: short compositions of the other packages."""
