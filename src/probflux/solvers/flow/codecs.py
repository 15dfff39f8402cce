"""The records in which the flow method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.flow.evolution import FlowDensity, FlowEvolution, Pushforward
from probflux.solvers.flow.flow_map import FlowMap
from probflux.solvers.flow.velocity import VelocityNetwork

CODECS = (
    Codec("flow_evolution", FlowEvolution, "law", maps="flow_maps"),
    Codec("flow_density", FlowDensity, "proposal", pushforward="fit"),
    Codec("pushforward", Pushforward, "chart", "frame", "law", "s", maps="flow_maps"),
    Codec("flow_map", FlowMap, "window", "chart", velocity="network"),
    Codec("velocity", VelocityNetwork, "affine", "layers", "heights"),
)
