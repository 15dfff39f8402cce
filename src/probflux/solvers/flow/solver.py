"""The flow method's line in the table of solvers: what it serves, and how its solutions are saved."""

from probflux.model.terms.walls import PeriodicWall
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.flow import evolve
from probflux.solvers.flow.evolution import FlowDensity, FlowEvolution, Pushforward
from probflux.solvers.flow.flow_map import FlowMap
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.solver import OPEN_SPACE, Method, Solver

MOST_VARIABLES = 10  # each particle carries derivatives whose number grows as a power of this

# method="auto" never tries it, since it is less accurate than the score method and slow to evaluate.
_EVOLVE = Method(evolve.solve, MOST_VARIABLES, OPEN_SPACE | {PeriodicWall}, automatic=lambda _: False)

FLOW = Solver(
    "flow",
    "parameters",
    {InitialValueProblem: _EVOLVE},
    (
        Codec("flow_evolution", FlowEvolution, "law", maps="flow_maps"),
        Codec("flow_density", FlowDensity, "proposal", pushforward="fit"),
        Codec("pushforward", Pushforward, "chart", "frame", "law", "s", maps="flow_maps"),
        Codec("flow_map", FlowMap, "window", "chart", velocity="network"),
        Codec("velocity", VelocityNetwork, "affine", "layers", "heights"),
    ),
)
