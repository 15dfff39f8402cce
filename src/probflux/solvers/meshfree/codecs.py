"""The records that several mesh-free methods save."""

from probflux.numerics.codec import Codec
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import Window

CODECS = (
    Codec("chart", Chart, "domain", "warps", "centre", "width"),
    Codec("frame", Frame, "centre", "scale", "axes", "whitening"),
    Codec("window", Window, "start", "end", "age", "centre", "log_scale", "axes"),
    Codec("proposal", Proposal, "knots", "mixture"),
)
