"""Probability densities of stochastic differential equations, each with an estimate of its error.

State a model as an `SDE`, and pass it to `steady`, `evolve`, `first_passage` or `fit`:

    import probflux as pf

    p = pf.steady(pf.SDE.parse("dx = (x - x^3) dt + dW"))
    print(p.probability("x > 1"), p.error)

A result's `save` writes a file that `load` reads.
"""

from probflux.api.evolve import evolve
from probflux.api.first_passage import first_passage
from probflux.api.fit import fit, loglikelihood
from probflux.api.load import load
from probflux.api.steady import steady
from probflux.api.steady_states import steady_states
from probflux.api.sweep import sweep
from probflux.api.time_scales import correlation, relaxation, transition
from probflux.distributions.averages import Estimate
from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.inference.exit_times import ExitTimes
from probflux.inference.fit import Fit
from probflux.inference.snapshots import Snapshots
from probflux.inference.time_series import TimeSeries
from probflux.model.initial import Gaussian, Law, Mixture, Point
from probflux.numerics.adam import Adam
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.passage import Passage
from probflux.results.sweep import Sweep
from probflux.results.time_scales import Correlation, Relaxation, Transition
from probflux.sde import SDE
from probflux.solvers.report import Report
from probflux.solvers.score.options import SoftplusNetwork, TensorNetwork

__all__ = [
    "Adam",
    "Correlation",
    "Density",
    "Estimate",
    "Evolution",
    "ExitTimes",
    "Fit",
    "Gaussian",
    "Law",
    "Mixture",
    "ModelError",
    "NoSteadyState",
    "NotConverged",
    "Passage",
    "Point",
    "Relaxation",
    "Report",
    "SDE",
    "Snapshots",
    "SoftplusNetwork",
    "Sweep",
    "TensorNetwork",
    "TimeSeries",
    "Transition",
    "correlation",
    "evolve",
    "first_passage",
    "fit",
    "load",
    "loglikelihood",
    "relaxation",
    "steady",
    "steady_states",
    "sweep",
    "transition",
]
