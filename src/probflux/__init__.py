"""Probability densities of stochastic differential equations, without a mesh."""

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.estimation.averages import Estimate
from probflux.fitting.adam import Adam
from probflux.methods.steady import steady
from probflux.model.sde import SDE
from probflux.networks.paper import SoftplusNetwork, TensorNetwork
from probflux.results.density import Density
from probflux.results.loading import load
from probflux.results.report import Report

__all__ = [
    "SDE",
    "Adam",
    "Density",
    "Estimate",
    "ModelError",
    "NoSteadyState",
    "NotConverged",
    "Report",
    "SoftplusNetwork",
    "TensorNetwork",
    "load",
    "steady",
]
