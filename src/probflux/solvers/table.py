"""The table of solvers. method="auto" tries them in this order."""

from probflux.solvers.flow.solver import FLOW
from probflux.solvers.grid.solver import GRID
from probflux.solvers.moments.solver import MOMENTS
from probflux.solvers.paths.solver import PATHS
from probflux.solvers.quadrature.solver import QUADRATURE
from probflux.solvers.score.solver import SCORE
from probflux.solvers.spectral.solver import SPECTRAL

SOLVERS = (QUADRATURE, GRID, MOMENTS, SPECTRAL, SCORE, FLOW, PATHS)
