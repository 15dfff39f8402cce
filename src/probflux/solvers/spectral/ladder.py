"""The spectral method's search for a box, nodes and a step that meet `tol`, and the errors that are left.

Cheap solves come first. Their short waves show which axes need nodes, their lost mass whether the box must
grow, and one with a longer step whether that must shrink. A last solve has more nodes on every axis, and its
change is the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.model.checks import features_among
from probflux.numerics.arrays import Array
from probflux.numerics.refinement import Round, refine
from probflux.solvers.solver import HOPELESS, Context, NotApplicable, Solution
from probflux.solvers.spectral.box import resampled, short_waves, summed_to
from probflux.solvers.spectral.density import density_of
from probflux.solvers.spectral.question import Question, Run, least_sds
from probflux.solvers.spectral.runner import TOO_FINE, Plan, Runner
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
    nodes_per_sd: float = 0.8  # at first, across the cloud where it is narrowest
    feature_spacings: float = 3  # of those that would resolve a feature, between two nodes at most
    fewest_nodes: int = 24  # along an axis
    short_share: float = 2.0  # for the short waves of one axis. The error is about a fifth of them all
    marginal_ease: float = 4  # times that, if only some variables are wanted, whose density is smoother
    most_short: float = 0.15
    enough_growth: float = 1.1  # less than this is left to the refinement
    most_growth: float = 1.5  # of the nodes along an axis at once, since few nodes say little of many
    refinement: float = 1.25  # of the nodes along each axis, for the last solve
    # Of that solve's change is its own error. It is of the fourth order for semi-Lagrangian steps, whose
    # length stays the same. Collocation's shrink with the cells, and are of the second.
    change_shares: tuple[float, float] = (1.8, 0.7)
    best_gain: float = 4  # by which the error may fall in one refinement
    progress: float = 0.8  # of its error, that a further refinement may leave, or else it is the last
    step_share: float = 0.65
    step_target: float = 0.4  # the share at which a step that is too long is aimed


LADDER = LadderSettings()


def climb(question: Question, context: Context) -> Solution:
    """Return the solution with its error, or raise `NotApplicable` if it needs too many nodes."""
    return refine(_Ladder(question, context).rounds(), context.budget)


class _Ladder:
    """The solves of one question, from the cheapest up."""

    def __init__(self, question: Question, context: Context) -> None:
        self._question, self._runner = question, Runner(question, context)
        self._domain, self._aim = question.generator.domain, LADDER.aim * context.tol
        self._impatient = context.impatient

    def rounds(self) -> Iterator[Round[Solution]]:
        plan, coarse, steps = self._with_short_steps(*self._first_plan())
        before, further = np.inf, 1.0
        while True:
            nodes = np.array(coarse.operator.box.shape) / (1 + 2 * self._runner.margins(plan))
            fine = self._runner.run(plan._replace(nodes=LADDER.refinement * nodes), further)
            errors = fine.errors.plus(steps=steps, **self._errors(fine, coarse))
            solution = Solution(self._question.value(fine), errors, len(fine.operator.nodes), fine.steps)
            yield Round(solution, errors.total, not self._aim < errors.total < LADDER.progress * before)
            coarse, before, further = fine, errors.total, self._further(errors.total) / LADDER.refinement

    def _first_plan(self) -> tuple[Plan, Run]:
        """Return a plan whose box and nodes one refinement should bring within the aim, and its run."""
        plan = Plan(LADDER.margin, self._first_nodes(), self._question.count)
        rough = self._question.can_be_rough
        while True:
            run = self._runner.run(plan, LADDER.refinement, rough)
            growth = self._growth_for(run)
            coarse, far = growth.max() > LADDER.enough_growth, growth.max() > LADDER.most_growth
            cheapness = plan.nodes.prod() / LADDER.ample_nodes if isinstance(run.operator, Transport) else 1
            allowed = LADDER.range_share * self._aim * min(cheapness, 1)
            narrow = not far and run.errors["range"] > allowed and plan.margin < LADDER.most_margin
            if not (coarse or narrow or rough):
                return plan, run
            nodes = plan.nodes * np.minimum(growth, LADDER.most_growth) ** coarse
            plan = Plan(plan.margin * LADDER.widening**narrow, nodes, plan.pieces)
            rough, self._runner.latest = rough and bool(far or narrow), None if far else run

    def _first_nodes(self) -> Array:
        """Return the fewest nodes that could resolve each cloud, and that can't all miss a narrow feature."""
        spacings = least_sds(self._domain, self._question.clouds).min(0) / LADDER.nodes_per_sd
        for axis, found in features_among(self._question.generator, self._runner.points):
            finest = found.details[axis][:, 2].min(initial=np.inf)
            spacings[axis] = min(spacings[axis], LADDER.feature_spacings * finest)
        return np.maximum(np.ptp(self._runner.range, axis=1) / spacings, LADDER.fewest_nodes)

    def _with_short_steps(self, plan: Plan, run: Run) -> tuple[Plan, Run, float]:
        """Return the plan with a step that is short enough, its run, and Richardson's error of that step."""
        if not isinstance(run.operator, Transport):  # collocation's shrink with the cells
            return plan, run, 0.0
        longer = self._runner.run(plan._replace(pieces=plan.pieces // 2), self._further(run.errors.total))
        error = max(self._gaps(run, longer)) / ((plan.pieces / (plan.pieces // 2)) ** 2 - 1)
        self._runner.latest = run
        if error < LADDER.step_share * self._aim:
            return plan, run, error
        ratio = np.sqrt(error / (LADDER.step_target * self._aim))
        shorter = plan._replace(pieces=int(np.ceil(ratio * plan.pieces)))
        run = self._runner.run(shorter, LADDER.refinement)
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

    def _gaps(self, run: Run, other: Run) -> list[float]:
        """Return the L1 distance between two runs at each time."""
        pairs = zip(run.marginals(self._question.axes), other.marginals(self._question.axes), strict=True)
        return [float(np.fmin(np.abs(own - resampled(theirs, own.shape)).sum(), 2)) for own, theirs in pairs]

    def _errors(self, fine: Run, coarse: Run) -> dict[str, float]:
        """Return the errors of the waves and of the spline, at the worst time."""
        axes, gaps = self._question.axes, self._gaps(fine, coarse)
        errors = {"waves": LADDER.change_shares[isinstance(fine.operator, Transport)] * max(gaps)}
        if not max(gaps) < HOPELESS:
            return errors
        # The spline passes through the nodes, so it is tested on those of the other box.
        box, other = (run.operator.box.part(axes) for run in (fine, coarse))
        masses = summed_to(axes, fine.operator.filled(fine.masses[np.argmax(gaps)]))
        between = density_of(self._domain.part(axes), box, masses).on_lattice(other.lines)
        misfit = between * other.spacings.prod() - resampled(masses, other.shape)
        return errors | {"spline": np.abs(misfit).sum()}
