"""The parts that the quadrature and grid solvers share: cells, and densities that are splines on them."""
