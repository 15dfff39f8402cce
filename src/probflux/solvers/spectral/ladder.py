"""The spectral method's search for a box, nodes and a step that meet `tol`, and the errors that are left.

Cheap solves come first. Their short waves show which axes need nodes, their lost mass whether the box must
grow, and one with a longer step whether that must shrink. A last solve has more nodes on every axis, and its
change is the error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.fft import next_fast_len
from scipy.ndimage import distance_transform_edt

from probflux.errors import NotConverged
from probflux.model.checks import features_among
from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.solvers.solver import HOPELESS, Context, NotApplicable, Solution
from probflux.solvers.spectral.box import Box, resampled, short_waves, summed_to
from probflux.solvers.spectral.collocation import Collocation
from probflux.solvers.spectral.density import density_of
from probflux.solvers.spectral.operator import Operator
from probflux.solvers.spectral.transport import Transport


@dataclass(frozen=True)
class LadderSettings:
    """How the box, the nodes and the step are chosen. Shares are of the aim."""

    aim: float = 0.75  # of `tol`
    margin: float = 0.05  # of the range that the paths cover: nodes within this of a path are carried
    widening: float = 1.6  # of the margin, if mass is lost
    most_margin: float = 0.3
    range_share: float = 0.35
    ample_nodes: int = 300_000  # with fewer, that share shrinks: a wider box costs little, and helps moments
    rim: float = 0.3  # of the margin, at each open end, whose mass shows that the box is too small
    map_cells: int = 48  # along each axis, on which the distance from the paths is found
    nodes_per_sd: float = 0.8  # at first, across the cloud where it is narrowest
    feature_spacings: float = 3  # of those that would resolve a feature, between two nodes at most
    fewest_nodes: int = 24  # along an axis
    short_share: float = 2.0  # for the short waves of one axis. The error is about a fifth of them all
    marginal_ease: float = 4  # times that, if only some variables are wanted, whose density is smoother
    most_short: float = 0.15
    enough_growth: float = 1.1  # less than this is left to the refinement
    most_growth: float = 1.5  # of the nodes along an axis at once, since few nodes say little of many
    refinement: float = 1.25  # of the nodes along each axis, for the last solve
    change_share: float = 0.7  # of that solve's change is its own error, if it is of the fourth order
    best_gain: float = 4  # by which the error may fall in one refinement
    progress: float = 0.8  # of its error, that a further refinement may leave, or else it is the last
    step_share: float = 0.65
    step_target: float = 0.4  # the share at which a step that is too long is aimed


@dataclass(frozen=True)
class WorkLimits:
    """The sizes beyond which a density from paths does better."""

    most_along: int = 640  # nodes on an axis
    most_nodes: int = 14_000_000  # in all. This and the next bound memory
    most_carried: int = 2_400_000
    most_work: float = 5e9  # nodes times steps, in one solve. A `tol` under 0.01 allows more
    patient_work: float = 20  # times that, if no other method is waiting
    collocation_cost: float = 3  # of a step, in semi-Lagrangian ones
    trials: float = 1.5  # solves before the last, in the work that is foreseen: the second has half the steps
    timed_seconds: float = 0.5  # a solve that takes this long shows how long others will take


LADDER, LIMITS = LadderSettings(), WorkLimits()
TOO_FINE = "the density is too narrow or too fast for the spectral method's box. Try paths"

Stride = Callable[[Array], Array]  # returns the masses a stride of time later
Masses = tuple[Array, ErrorBudget]  # as in a `Run`


class Plan(NamedTuple):
    """The choices for one solve."""

    margin: float
    nodes: Array  # along each axis, across the paths' range
    pieces: int  # the semi-Lagrangian steps in a stride


class Run(NamedTuple):
    """The masses that one solve found, at one time or several."""

    operator: Operator
    masses: Array  # (times, nodes)
    errors: ErrorBudget  # that the solve itself knows of
    steps: int

    def marginals(self, axes: list[int]) -> Iterator[Array]:
        return (summed_to(axes, self.operator.filled(own)) for own in self.masses)


class Question(ABC):
    """What is solved for, in strides of time that have whole numbers of steps."""

    can_be_rough: ClassVar[bool]  # whether a rough run is cheaper
    generator: Generator
    axes: list[int]  # the variables whose density is wanted
    clouds: Array  # (times, paths, d): simulated points, which show where the mass goes
    stride: float
    usual_strides: float  # in one run
    count: int  # a first guess at the steps in a stride

    @abstractmethod
    def run(self, operator: Operator, later: Stride, earlier: Run | None, rough: bool) -> Masses:
        """Solve at the operator's nodes, from an `earlier` run if that helps. A `rough` run only guides."""

    @abstractmethod
    def value(self, run: Run) -> Any:
        """Return the solution that a run stands for."""


def climb(question: Question, context: Context) -> Solution:
    """Return the solution with its error, or raise `NotApplicable` if it needs too many nodes."""
    return refine(_Ladder(question, context).rounds(), context.budget)


def least_sds(domain: Domain, clouds: Array) -> Array:
    """Return the sd of each variable given the others, in each cloud. Nodes must be about that close."""
    offsets = domain.nearest_image(clouds - clouds[:, :1])
    offsets -= offsets.mean(1, keepdims=True)
    sds = offsets.std(1, keepdims=True)
    precisions = np.linalg.pinv((offsets / sds).mT @ (offsets / sds) / clouds.shape[1], 1e-30)
    return sds[:, 0] / np.sqrt(np.abs(np.diagonal(precisions, 0, 1, 2)))


class _Ladder:
    def __init__(self, question: Question, context: Context) -> None:
        self._question, self._budget, self._aim = question, context.budget, LADDER.aim * context.tol
        self._domain, self._points = question.generator.domain, np.concatenate(question.clouds)
        self._range = np.column_stack([self._points.min(0), self._points.max(0)])
        self._range[self._domain.periodic] = self._domain.bounds[self._domain.periodic]
        self._most_work = LIMITS.most_work * max(0.01 / context.tol, 1)
        self._most_work *= 1 if context.impatient else LIMITS.patient_work
        self._impatient = context.impatient
        self._pace = 0.0  # seconds for each unit of work
        self._latest: Run | None = None

    def rounds(self) -> Iterator[Round[Solution]]:
        plan, coarse, steps = self._with_short_steps(*self._first_plan())
        before, further = np.inf, 1.0
        while True:
            nodes = np.array(coarse.operator.box.shape) / (1 + 2 * self._margins(plan))
            fine = self._run(plan._replace(nodes=LADDER.refinement * nodes), further)
            errors = fine.errors.plus(steps=steps, **self._errors(fine, coarse))
            solution = Solution(self._question.value(fine), errors, len(fine.operator.nodes), fine.steps)
            yield Round(solution, errors.total, not self._aim < errors.total < LADDER.progress * before)
            coarse, before, further = fine, errors.total, self._further(errors.total) / LADDER.refinement

    def _first_plan(self) -> tuple[Plan, Run]:
        """Return a plan whose box and nodes one refinement should bring within the aim, and its run."""
        plan = Plan(LADDER.margin, self._first_nodes(), self._question.count)
        rough = self._question.can_be_rough
        while True:
            run = self._run(plan, LADDER.refinement, rough)
            growth = self._growth_for(run)
            coarse, far = growth.max() > LADDER.enough_growth, growth.max() > LADDER.most_growth
            allowed = LADDER.range_share * self._aim * min(plan.nodes.prod() / LADDER.ample_nodes, 1)
            narrow = not far and run.errors["range"] > allowed and plan.margin < LADDER.most_margin
            if not (coarse or narrow or rough):
                return plan, run
            nodes = plan.nodes * np.minimum(growth, LADDER.most_growth) ** coarse
            plan = Plan(plan.margin * LADDER.widening**narrow, nodes, plan.pieces)
            rough, self._latest = rough and bool(far or narrow), None if far else run

    def _first_nodes(self) -> Array:
        """Return the fewest nodes that could resolve each cloud, and that can't all miss a narrow feature."""
        spacings = least_sds(self._domain, self._question.clouds).min(0) / LADDER.nodes_per_sd
        for axis, found in features_among(self._question.generator, self._points):
            finest = found.details[axis][:, 2].min(initial=np.inf)
            spacings[axis] = min(spacings[axis], LADDER.feature_spacings * finest)
        return np.maximum(np.ptp(self._range, axis=1) / spacings, LADDER.fewest_nodes)

    def _with_short_steps(self, plan: Plan, run: Run) -> tuple[Plan, Run, float]:
        """Return the plan with a step that is short enough, its run, and Richardson's error of that step."""
        if not isinstance(run.operator, Transport):  # collocation's steps are too short to have one
            return plan, run, 0.0
        longer = self._run(plan._replace(pieces=plan.pieces // 2), self._further(run.errors.total))
        error = max(self._gaps(run, longer)) / ((plan.pieces / (plan.pieces // 2)) ** 2 - 1)
        self._latest = run
        if error < LADDER.step_share * self._aim:
            return plan, run, error
        ratio = np.sqrt(error / (LADDER.step_target * self._aim))
        shorter = plan._replace(pieces=int(np.ceil(ratio * plan.pieces)))
        run = self._run(shorter, LADDER.refinement)
        if ratio > 2:  # so far from its limit, the error may not fall as the step's square
            return self._with_short_steps(shorter, run)
        return shorter, run, error * (plan.pieces / shorter.pieces) ** 2

    def _further(self, error: float) -> float:
        """Return the least growth of the nodes that could bring an error within the aim, if others wait."""
        rungs = np.ceil(np.log(max(error / self._aim, 1)) / np.log(LADDER.best_gain))
        return float(LADDER.refinement ** max(rungs * self._impatient, 1))

    def _growth_for(self, run: Run) -> Array:
        """Return the factor by which the nodes of each axis must grow, if the spectrum is Gaussian."""
        short = np.max([short_waves(run.operator.filled(own)) for own in run.masses], 0)
        if not np.isfinite(short).all():
            raise NotApplicable(TOO_FINE)
        ease = LADDER.marginal_ease if len(self._question.axes) < len(short) else 1
        allowed = min(ease * LADDER.short_share * self._aim, LADDER.most_short)
        return np.sqrt(np.log(allowed) / np.log(np.clip(short, allowed, 1 - allowed)))

    def _run(self, plan: Plan, further: float = 1, rough: bool = False) -> Run:
        """Solve by a plan, unless it is out of reach once its nodes have grown by a `further` factor."""
        question, budget = self._question, self._budget
        generator, growth = question.generator, further**question.generator.dim
        margins = self._margins(plan)
        nodes = plan.nodes * (1 + 2 * margins)
        if not (further * nodes.max() < LIMITS.most_along and growth * nodes.prod() < LIMITS.most_nodes):
            raise NotApplicable(TOO_FINE)
        bounds = self._range + np.outer(margins * np.ptp(self._range, axis=1), [-1, 1])
        box = Box(
            bounds, tuple(next_fast_len(int(np.ceil(n)), i == len(nodes) - 1) for i, n in enumerate(nodes))
        )
        operator: Operator
        if generator.diffusion.additive:
            near = self._near(box, plan.margin)
            if growth * len(near) > LIMITS.most_carried:
                raise NotApplicable(TOO_FINE)
            operator, cost = Transport.of(generator, box, near, question.stride / plan.pieces), 1.0
        else:
            operator, cost = Collocation.of(generator, box, self._points), LIMITS.collocation_cost
        work = cost * np.prod(box.shape) * question.stride / operator.step  # in a stride
        needed = work * question.usual_strides * (growth + LIMITS.trials * (further > 1))
        if needed > self._most_work or not budget.on_time(self._pace * needed):
            raise NotApplicable(TOO_FINE)
        budget.stage(f"stepping on {' × '.join(map(str, box.shape))} nodes")
        began, stepper, strides = budget.elapsed, operator.stepper(), 0

        def later(masses: Array) -> Array:
            nonlocal strides
            if not budget.on_time():
                raise NotConverged("the spectral method's nodes need more time than there is. Allow more")
            strides += 1
            return stepper(masses.astype(np.float32), question.stride)

        masses, errors = question.run(operator, later, self._latest, rough)
        if (seconds := budget.elapsed - began) > LIMITS.timed_seconds:
            self._pace = seconds / (work * strides)
        errors = errors.plus(range=_at_rim(operator, masses, LADDER.rim * margins))
        self._latest = Run(operator, masses, errors, round(strides * question.stride / operator.step))
        return self._latest

    def _margins(self, plan: Plan) -> Array:
        return plan.margin * ~self._domain.periodic

    def _near(self, box: Box, margin: float) -> Array:
        """Return the nodes that lie within the margin of some path."""
        cells, periodic = LADDER.map_cells, self._domain.periodic
        empty = np.histogramdd(self._points, cells, box.bounds.tolist())[0] == 0
        pads = periodic * cells // 2  # so that an angle's distances go round its circle
        widths = np.ptp(box.bounds, axis=1) / np.ptp(self._range, axis=1) / cells
        distances = distance_transform_edt(np.pad(empty, np.c_[pads, pads], "wrap"), widths)
        lines = (pad + (np.arange(n) + 0.5) * cells // n for pad, n in zip(pads, box.shape, strict=True))
        return np.flatnonzero((distances < margin)[np.ix_(*(line.astype(int) for line in lines))])

    def _gaps(self, run: Run, other: Run) -> list[float]:
        """Return the L1 distance between two runs at each time."""
        pairs = zip(run.marginals(self._question.axes), other.marginals(self._question.axes), strict=True)
        return [float(np.fmin(np.abs(own - resampled(theirs, own.shape)).sum(), 2)) for own, theirs in pairs]

    def _errors(self, fine: Run, coarse: Run) -> dict[str, float]:
        """Return the errors of the waves and of the spline, at the worst time."""
        axes, gaps = self._question.axes, self._gaps(fine, coarse)
        errors = {"waves": LADDER.change_share * max(gaps)}
        if not max(gaps) < HOPELESS:
            return errors
        # The spline passes through the nodes, so it is tested on those of the other box.
        box, other = (run.operator.box.part(axes) for run in (fine, coarse))
        masses = summed_to(axes, fine.operator.filled(fine.masses[np.argmax(gaps)]))
        between = density_of(self._domain.part(axes), box, masses).on_lattice(other.lines)
        return errors | {
            "spline": np.abs(between * other.spacings.prod() - resampled(masses, other.shape)).sum()
        }


def _at_rim(operator: Operator, masses: Array, shares: Array) -> float:
    """Return the L1 error from mass that is lost, or is so near an end that it may wrap round."""
    shape = np.array(operator.box.shape)
    rims = np.ceil(shares * shape).astype(int)
    inner = np.pad(np.ones(shape - 2 * rims, np.float32), np.c_[rims, rims]).take(operator.nodes)
    return 2 * max(abs(1 - float((own * inner).sum(dtype=float))) for own in masses)
