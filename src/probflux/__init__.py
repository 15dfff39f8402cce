"""Probability densities of stochastic differential equations, without a mesh."""

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.estimation.averages import Estimate
from probflux.fitting.adam import Adam
from probflux.methods.evolve import evolve
from probflux.methods.passage import first_passage
from probflux.methods.steady import steady
from probflux.methods.sweep import sweep
from probflux.model.initial import Gaussian, Law, Mixture, Point
from probflux.model.sde import SDE
from probflux.networks.paper import SoftplusNetwork, TensorNetwork
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.loading import load
from probflux.results.passage import Passage
from probflux.results.report import Report
from probflux.results.sweep import Sweep

__all__ = [
    "Adam",
    "Density",
    "Estimate",
    "Evolution",
    "Gaussian",
    "Law",
    "Mixture",
    "ModelError",
    "NoSteadyState",
    "NotConverged",
    "Passage",
    "Point",
    "Report",
    "SDE",
    "SoftplusNetwork",
    "Sweep",
    "TensorNetwork",
    "evolve",
    "first_passage",
    "load",
    "steady",
    "sweep",
]
