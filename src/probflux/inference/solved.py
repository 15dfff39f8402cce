"""Solves on a mesh, for the likelihoods that have no quicker way."""

import numpy as np

from probflux.language.expression import JUMPING, parts_of
from probflux.numerics.budget import Budget
from probflux.problems import Problem
from probflux.sde import SDE
from probflux.solvers.choice import choose, solve
from probflux.solvers.grid.solver import GRID
from probflux.solvers.quadrature.solver import QUADRATURE
from probflux.solvers.solver import Context, Solution

SECONDS = 600  # for one solve. A fit's own deadline comes first
TOLS = ((1e-2, 1e-3, 1e-4, 1e-5, 1e-6), (3e-2, 1e-2, 3e-3, 1e-3, 3e-4))  # at each level, by dimension


def solved(problem: Problem, tol: float) -> Solution:
    """Solve a problem. The seed is fixed, so that the answer is a function of the model."""
    budget, solvers = Budget(SECONDS, tol, progress=False), choose(problem, "auto", [QUADRATURE, GRID])
    return solve(problem, solvers, lambda _: Context(tol, np.random.default_rng(0), budget)).solution


def jumps_in_space(sde: SDE) -> bool:
    """Say whether a model's text lets a coefficient jump in space, which polynomials can't follow."""
    if (equations := sde.equations) is None:
        return False
    whole = (
        "+",
        *equations.drift,
        *equations.noise_entries,
        *(e for n, e in equations.definitions if n in equations.used),
    )
    return any(part[0] in JUMPING and equations.needs(part) & set(sde.names) for part in parts_of(whole))
