"""One solve by the spectral method on a given box, unless it would take too much memory or time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len
from scipy.ndimage import distance_transform_edt

from probflux.errors import NotConverged
from probflux.numerics.arrays import Array
from probflux.solvers.solver import Context, NotApplicable
from probflux.solvers.spectral.box import Box
from probflux.solvers.spectral.collocation import WRAPPED, Collocation
from probflux.solvers.spectral.operator import Operator
from probflux.solvers.spectral.question import Question, Run
from probflux.solvers.spectral.transport import Transport


@dataclass(frozen=True)
class WorkLimits:
    """The sizes beyond which a density from paths does better."""

    most_along: int = 640  # nodes on an axis
    most_nodes: int = 16_000_000  # in all. This and the next bound memory
    most_carried: int = 2_700_000
    rounding: float = 1.15  # by which later solves may have more nodes than is foreseen, to suit the FFT
    most_work: float = 5e9  # nodes times steps, in one solve. A `tol` under 0.01 allows more
    patient_work: float = 20  # times that, if no other method is waiting
    collocation_cost: float = 3  # of a step, in semi-Lagrangian ones
    trials: float = 1.5  # solves before the last, in the work that is foreseen: the second has half the steps
    timed_seconds: float = 0.5  # a solve that takes this long shows how long others will take


LIMITS = WorkLimits()
TOO_FINE = "the density is too narrow or too fast for the spectral method's box. Try paths"
TOO_SLOW = "the spectral method's nodes need more time than there is. Allow more"
RIM = 0.3  # of the margin, at each open end, whose mass shows that the box is too small
MAP_CELLS = 48  # along each axis, on which the distance from the paths is found


class Plan(NamedTuple):
    """The choices for one solve."""

    margin: float
    nodes: Array  # along each axis, across the paths' range
    pieces: int  # the semi-Lagrangian steps in a stride


class Runner:
    """Solves one question by one plan after another. `latest` is the run from which the next may start."""

    def __init__(self, question: Question, context: Context) -> None:
        self._question, self._budget, self._domain = question, context.budget, question.generator.domain
        self.points = np.concatenate(question.clouds)
        self.range = np.column_stack([self.points.min(0), self.points.max(0)])
        self.range[self._domain.periodic] = self._domain.bounds[self._domain.periodic]
        self._most_work = LIMITS.most_work * max(0.01 / context.tol, 1)
        self._most_work *= 1 if context.impatient else LIMITS.patient_work
        self._pace = 0.0  # seconds for each unit of work
        self.latest: Run | None = None

    def run(self, plan: Plan, further: float = 1, rough: bool = False) -> Run:
        """Solve by a plan, unless it is out of reach once its nodes have grown by a `further` factor."""
        question, budget = self._question, self._budget
        generator, growth = question.generator, further**question.generator.dim
        margins, room = self.margins(plan), growth * LIMITS.rounding ** (further > 1)
        nodes = plan.nodes * (1 + 2 * margins)
        if not (further * nodes.max() < LIMITS.most_along and room * nodes.prod() < LIMITS.most_nodes):
            raise NotApplicable(TOO_FINE)
        bounds = self.range + np.outer(margins * np.ptp(self.range, axis=1), [-1, 1])
        shape = (next_fast_len(int(np.ceil(n)), real=i == len(nodes) - 1) for i, n in enumerate(nodes))
        box = Box(bounds, tuple(shape))
        operator: Operator
        if generator.diffusion.additive:
            near = self._near(box, plan.margin)
            if room * len(near) > LIMITS.most_carried:
                raise NotApplicable(TOO_FINE)
            operator, cost, wrapped = (
                Transport.of(generator, box, near, question.stride / plan.pieces),
                1.0,
                1,
            )
        else:
            operator = Collocation.of(generator, box, self.points)
            cost, wrapped = LIMITS.collocation_cost, WRAPPED
        work = cost * np.prod(box.shape) * question.stride / operator.step  # in a stride
        needed = work * question.usual_strides * (growth + LIMITS.trials * (further > 1))
        if needed > self._most_work:
            raise NotApplicable(TOO_FINE)
        if not budget.on_time(self._pace * needed):
            raise NotApplicable(TOO_SLOW)
        budget.stage(f"stepping on {' × '.join(map(str, box.shape))} nodes")
        began, stepper, strides = budget.elapsed, operator.stepper(), 0

        def later(masses: Array) -> Array:
            nonlocal strides
            if not budget.on_time():
                raise NotConverged(TOO_SLOW)
            strides += 1
            return stepper(masses.astype(np.float32), question.stride)

        masses, errors = question.run(operator, later, self.latest, rough)
        if (seconds := budget.elapsed - began) > LIMITS.timed_seconds:
            self._pace = seconds / (work * strides)
        errors = errors.plus(range=_at_rim(operator, masses, RIM * margins, wrapped))
        self.latest = Run(operator, masses, errors, round(strides * question.stride / operator.step))
        return self.latest

    def margins(self, plan: Plan) -> Array:
        """Return the share of the paths' range that is added at each end of each axis."""
        return plan.margin * ~self._domain.periodic

    def _near(self, box: Box, margin: float) -> Array:
        """Return the nodes that lie within the margin of some path."""
        cells, periodic = MAP_CELLS, self._domain.periodic
        empty = np.histogramdd(self.points, cells, box.bounds.tolist())[0] == 0
        pads = periodic * cells // 2  # so that an angle's distances go round its circle
        widths = np.ptp(box.bounds, axis=1) / np.ptp(self.range, axis=1) / cells
        distances = distance_transform_edt(np.pad(empty, np.c_[pads, pads], "wrap"), widths)
        lines = (pad + (np.arange(n) + 0.5) * cells // n for pad, n in zip(pads, box.shape, strict=True))
        return np.flatnonzero((distances < margin)[np.ix_(*(line.astype(int) for line in lines))])


def _at_rim(operator: Operator, masses: Array, shares: Array, wrapped: float) -> float:
    """Return the L1 error from mass that is lost, and from the mass at the ends, times `wrapped`."""
    shape = np.array(operator.box.shape)
    rims = np.ceil(shares * shape).astype(int)
    rim = np.pad(np.zeros(shape - 2 * rims, bool), np.c_[rims, rims], constant_values=True).take(
        operator.nodes
    )
    lost, near = (np.abs(own) for own in (1 - masses.sum(1, float), masses[:, rim].sum(1, float)))
    return float(2 * (lost + wrapped * near).max())
