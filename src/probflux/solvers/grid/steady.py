"""The grid's answer to a steady problem."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from probflux.errors import NotConverged
from probflux.model.attractors import find_attractors
from probflux.model.checks import require_precision
from probflux.model.domain import REFLECTING
from probflux.model.generator import Generator
from probflux.model.population import seeing_law
from probflux.model.recurrence import entropy_imbalance, is_boundless
from probflux.model.tails import require_normalisable
from probflux.model.terms.events import DelayedReset, Reset
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.numerics.frame import Frame
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import Unsettled, burn_in
from probflux.solvers.grid.events import EventOperator, operator_for
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.mesh_plan import MOST_CELLS, MeshPlan
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.grid.richardson import REFINEMENT, STOPPING, error_share, refine_mesh
from probflux.solvers.grid.self_consistency import SelfConsistency
from probflux.solvers.grid.spacing import (
    COARSENING,
    FINEST_WITH_KINKS,
    SLIGHT_NARROWING,
    STEADY_FLOORS,
    MeshSettings,
)
from probflux.solvers.grid.truncation import truncation
from probflux.solvers.grid.wells import MOST_SEPARATE_WELLS, UNLINKED, MarkovChain, WellReduction
from probflux.solvers.mesh.axis import Axis, Mesh, volumes
from probflux.solvers.mesh.balance import check_balance, unless_rough
from probflux.solvers.mesh.spline import ERROR_SHARE, SplineDensity
from probflux.solvers.report import Balance
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class AdaptationSettings:
    """How the mesh is fitted to a steady density."""

    most_rounds: int = 14  # for the first mesh
    slack: float = 1.35  # the factor by which cells may be wider than wanted
    floor_slack: int = 30  # the factor by which the floor may be higher than wanted
    room: float = 0.9  # the share of MOST_CELLS that the first refinement may fill
    coarsest: float = 0.4  # the resolution that may stand for 1, if a density needs more cells than there are
    easy_resolution: float = 0.7  # stands for 1 if the model is smooth and has no deep wells, to save time
    easy_coarsening: float = 40  # keeps the tails of so coarse a mesh free of ripples
    easy_floor: float = 1e-6  # times `tol`: the mass that may then lie beyond the range
    easy_cut: float = 1e3  # times that: it will do for a first mesh, since the next is fitted again
    easy_margin: float = 1.1  # on the range, since the tails of a coarse solve end early
    easy_share: float = (
        0.33  # of the change on refining is then the error. At fourth order a quarter would be
    )
    easy_rounds: int = 8  # after which the model is not taken to be easy
    guiding_resolution: float = 0.9  # a coarser solve is no guide to the cells
    # Ripples in a steep tail can ask for far more cells than they deserve. So their number may grow by only:
    settled_growth: float = 2  # this factor, once the answer has stopped changing
    refining_growth: float = 1.5  # and this one, between refinements
    farthest_state: float = 0.3  # in L1 from a mean-field model's first guess. A farther state is another one
    most_imbalance: float = 0.2  # of the entropy, that the errors of the spline's slope can explain
    settled_divisor: int = 5  # of `tol`: answers that are nearer than that have stopped changing


@dataclass(frozen=True)
class LinkSettings:
    """How wells are pinned, and how well the fluxes that link them must be known. See `wells.py`.

    A pin is the one cell that stands for a well, and a pass is the lowest point of the barrier between two
    wells. A stay is the time that paths spend in a well on their way to the heaviest one.
    """

    neighbours: int = 16  # the densest of the paths is the one with this many nearest to it
    pin_distance: float = 3.0  # standard deviations from every attractor, beyond which that path gets a pin
    deep_pass: float = 1e-3  # the level of a pass, as a share of the peaks, from which on it needs care
    depth: float = 1e-5  # how far under the lowest pass the range must reach
    diverted: float = 0.1  # of the mass at the range's ends. The rest is ripples, or returns to its own well
    lightest: float = 1e-3  # the weight of the lightest well that matters
    brief_stay: float = 1e3  # stays under this multiple of the shortest escape time are not compared
    stay_factor: float = 2  # within which two meshes must agree on a stay
    broken: float = 0.5  # the error from which the wells count as not linked
    patience: float = 3.0  # the resolution up to which finer cells may yet link them


ADAPTATION = AdaptationSettings()
LINKS = LinkSettings()
QUARTILES = np.array([0.25, 0.75])


class Run(NamedTuple):
    """The steady density on one mesh, with what is needed to estimate its error."""

    spline: SplineDensity
    cut: float  # the mass beyond the range
    link_error: float  # of the fluxes between the wells
    wells: WellReduction
    resolution: float
    mesh: Mesh


def solve(problem: SteadyProblem, context: Context, floor: float | None = None) -> Solution:
    """Fit a mesh to the density, refine it until two answers agree, and check the last.

    The tails are followed to the mass `floor`. Left out, an easy model's go only as far as `tol` calls for.
    A mean-field model may have several states, so it is solved near the context's `earlier` density.
    """
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    least = floor or max(ADAPTATION.easy_floor * min(tol, 0.01), 2 * STEADY_FLOORS[1])
    grid = (
        SelfConsistentGrid(generator, context.earlier, rng, budget, least)
        if generator.interacts
        else SteadyGrid(generator, rng, budget, least)
    )
    grid.adapt(tol, context.earlier)
    solution = refine_mesh(
        grid.run, grid.compare, REFINEMENT ** (1 - generator.dim), tol, budget, lambda: 2 if grid.easy else 3
    )
    if grid.easy and solution.error > STOPPING.enough * tol and budget.on_time(budget.elapsed):
        with suppress(NotConverged):  # the short range may be what holds the error up
            return solve(problem, context, STEADY_FLOORS[1])
    if solution.errors["links"] > LINKS.broken:
        raise NotConverged(UNLINKED)
    seeing_law(generator, solution.value)

    def check() -> Balance | None:
        found = check_balance(generator, lambda _: (solution.value, 1.0), solution.error)
        return unless_rough(found, not grid.plan.featureless, generator)

    return solution.checked(check, budget)


class SteadyGrid:
    """Solves one steady problem on ever better meshes. Simulated paths give the first range and the wells."""

    def __init__(self, generator: Generator, rng: np.random.Generator, budget: Budget, floor: float) -> None:
        budget.stage("simulating")
        try:
            ensemble, frame, found = burn_in(generator, rng, on_time=lambda: False, thorough=False)
        except Unsettled as slow:  # paths only give a first range, which the grid will widen
            ensemble, frame = slow.ensemble, Frame.whiten(slow.ensemble.x)
            found = find_attractors(generator, frame.centre, frame.scale, rng)
        require_precision(generator, ensemble.x)
        require_normalisable(generator, frame.centre[0], frame.scale[0])
        z, pins = frame.to_frame(ensemble.x), found.points
        densest = KDTree(z).query(z, [LINKS.neighbours])[0].argmin()
        distances = np.linalg.norm(frame.to_frame(found.orbits) - z[densest], axis=1)
        if distances.min(initial=np.inf) > LINKS.pin_distance:
            pins = np.vstack([pins, ensemble.x[densest]])
        # Without noise in every direction, what flows from a pin is a thin streak, and no guide to the cells.
        noises = np.linalg.eigvalsh(generator.diffusion_at(pins) / frame.scale / frame.scale[:, None])
        self._diffusive = (noises[:, 0] > 0).all()
        self._generator, self._budget, self._scale = generator, budget, frame.scale
        self._pins, self._held = pins, list(np.vstack([found.orbits, pins]).T)
        self._solves, self._quartiles = 0, np.quantile(ensemble.x, QUARTILES, 0)
        self._scaling = 1.0  # the factor on every resolution, which is under 1 if cells are short
        usual = STEADY_FLOORS[generator.dim - 1]
        settings = MeshSettings(min(floor, usual), COARSENING, margin=1.0, cut_end=REFLECTING)
        settings = settings._replace(narrowing=SLIGHT_NARROWING) if generator.dim > 1 else settings
        settings = settings._replace(finest=FINEST_WITH_KINKS) if generator.terms(Reset) else settings
        self.plan = MeshPlan.around(generator, np.vstack([ensemble.x, found.orbits]), settings).searching()
        self._deepest_cut = (
            ADAPTATION.easy_cut * floor if floor < usual else np.inf
        )  # if the tails are wanted
        # An easy model is smooth and has no deep wells, as far as is known.
        self.easy = generator.dim > 1 and floor > usual and self.plan.featureless
        self._easy_settings = MeshSettings(
            floor, ADAPTATION.easy_coarsening, ADAPTATION.easy_margin, REFLECTING
        )

    def adapt(self, tol: float, earlier: object = None) -> None:
        """Solve and fit the plan to the answer in turn, until the mesh suits the density on it.

        `earlier` may be the density of a like model, whose cells are then tried first.
        """
        first, before = self.plan, None
        self.easy = self.easy and self._adapts_easily(earlier)
        if self.easy:
            return
        self.plan = first
        for _ in range(ADAPTATION.most_rounds):
            # Leave room for one refinement.
            room = ADAPTATION.room * MOST_CELLS / self.plan.cells(REFINEMENT)
            self._scaling = np.clip(room ** (1 / self._generator.dim), ADAPTATION.coarsest, 1)
            self._adapted = found, fitted = self._solved(1.0)
            deep_enough = fitted.settings.floor > self.plan.settings.floor / ADAPTATION.floor_slack
            if deep_enough and fitted.suits(found.mesh, self._scaling, ADAPTATION.slack):
                break
            greedy = fitted.cells(1) > ADAPTATION.settled_growth * self.plan.cells(1)
            if (
                before
                and greedy
                and found.cut < self._deepest_cut
                and _agree(found, before, tol / ADAPTATION.settled_divisor)
            ):
                break
            self.plan, before = fitted, found

    def _adapts_easily(self, earlier: object) -> bool:
        """Fit the plan on coarse cells, which is enough if the model proves easy, and say whether it does."""
        self._scaling, self.plan = (
            ADAPTATION.easy_resolution,
            replace(self.plan, settings=self._easy_settings),
        )
        if warm := self._is_like(earlier):
            mesh = tuple(Axis(faces, (REFLECTING, REFLECTING)) for faces in warm.faces)
            guide = warm.on_lattice([axis.centres for axis in mesh])
            self.plan = self.plan.adapted(mesh, [guide], self._held).searching()
        for count in range(bool(warm), ADAPTATION.easy_rounds):
            self._adapted = found, self.plan = self._solved(1 / REFINEMENT)
            if not (
                self.plan.featureless and self.plan.settings == self._easy_settings and found.link_error < 1
            ):
                return False
            if count and found.cut < ADAPTATION.easy_cut * self._easy_settings.floor:
                return True
        return False

    def _is_like(self, earlier: object) -> SplineDensity | None:
        """Return an earlier density if it has this domain, and about the place and width of the paths."""
        domain = self._generator.domain
        if not (isinstance(earlier, SplineDensity) and np.array_equal(earlier.domain.bounds, domain.bounds)):
            return None
        own, theirs = (
            self._quartiles,
            np.transpose([earlier.quantiles(i, QUARTILES) for i in range(len(domain.ends))]),
        )
        covers = all(
            faces[0] <= x.min() and x.max() <= faces[-1]
            for faces, x in zip(earlier.faces, self._held, strict=True)
        )
        return earlier if covers and (np.abs(own - theirs) < np.diff(own, axis=0) / 2).all() else None

    def pin(self, places: Points) -> None:
        """Treat some more places as wells, so that the mesh reaches them."""
        self._pins = np.vstack([self._pins, places])
        self._held = [np.r_[own] for own in zip(self._held, places.T, strict=True)]
        if len(places):
            corners = np.array([spacing.x[[0, -1]] for spacing in self.plan.own]).T
            both = np.vstack([corners, places])
            x = np.linspace(both.min(0), both.max(0), LINKS.neighbours**2)
            self.plan = MeshPlan.around(self._generator, x, self.plan.settings).searching()

    def resolve(self, targets: Array) -> None:
        """Give later meshes finer cells in some boxes, as in `MeshPlan.targets`."""
        self.plan = replace(self.plan, targets=targets)
        self._adapted = self._adapted[0]._replace(resolution=np.nan), self.plan

    def run(self, resolution: float) -> Run:
        """Solve at one resolution, and fit the plan to the answer if that is affordable."""
        known = np.isclose(resolution, self._adapted[0].resolution)
        found, fitted = self._adapted if known else self._solved(resolution)
        finer = self._scaling * resolution * REFINEMENT
        affordable = min(MOST_CELLS, ADAPTATION.refining_growth * self.plan.cells(finer))
        if resolution > ADAPTATION.guiding_resolution and fitted.cells(finer) < affordable:
            self.plan = fitted
        return found

    def compare(self, fine: Run, coarse: Run) -> Solution:
        """Estimate the error of an answer, from the one before it."""
        change = error_share(
            self.plan.order, ADAPTATION.easy_share if self.easy else ERROR_SHARE
        ) * fine.spline.distance(coarse.spline)
        change = max(change, self._false_friction(fine))
        link_error = fine.link_error if _stays_agree(fine.wells.chain, coarse.wells.chain) else WORST
        # While finer cells may yet link the wells, a large error in the cells keeps the refinement going.
        hopeful = link_error > LINKS.broken and fine.resolution < LINKS.patience
        errors = ErrorBudget(cells=WORST if hopeful else change, range=fine.cut, links=link_error)
        spline = replace(fine.spline, coarse=coarse.spline)
        if not (resets := self._generator.terms(Reset)):
            return Solution(spline, errors, spline.cells, self._solves)
        rates, earlier = _wall_rates(fine.wells), _wall_rates(coarse.wells)
        change = (
            error_share(self.plan.order, ERROR_SHARE)
            * np.abs(earlier - rates).max()
            / (np.abs(rates).max() + TINY)
        )
        mass = 1 / (1 + rates @ [own.delay if isinstance(own, DelayedReset) else 0 for own in resets])
        errors = errors.replacing(cells=max(errors["cells"], change))
        return Solution(spline, errors, spline.cells, self._solves, mass=mass, wall_rates=mass * rates)

    def _false_friction(self, run: Run) -> float:
        """Return the error if the scheme's own dissipation holds the density, as it may with weak damping."""
        generator, lines = self._generator, [axis.centres for axis in run.mesh]
        if not (generator.dim > 1 and self.plan.featureless and is_boundless(generator)):
            return 0.0
        x, masses = lattice(lines), run.spline.on_lattice(lines) * volumes(run.mesh)
        imbalance = entropy_imbalance(generator, x, masses.ravel(), run.spline.score(x))
        return imbalance * (imbalance > ADAPTATION.most_imbalance)

    def _solved(self, resolution: float) -> tuple[Run, MeshPlan]:
        """Solve on the present plan, and return with the answer a plan that is fitted to it."""
        self._solves += 1
        self._budget.stage(f"grid {self._solves}")
        plan, pins = self.plan, self._pins
        mesh = plan.mesh(self._scaling * resolution)
        generator = (operator := self._operator_on(mesh)).generator
        wells = WellReduction(operator, pins)
        density = wells.steady().reshape(operator.shape)
        # With equal mass in each well, the lightest gets cells as fine as the heaviest.
        even = wells.parts.sum(1).reshape(operator.shape)
        cut = truncation(generator, mesh, density, self._scale, np.isfinite(plan.singular))
        linked = all(AxisProfile(mesh, even, i).resolves(x.min(), x.max()) for i, x in enumerate(pins.T))
        link = _weakest_link(wells)
        # Where the range cuts a current, mass is turned aside. That must be less than passes between wells.
        diverted = max(plan.settings.floor, LINKS.diverted * cut.beyond * (link < LINKS.deep_pass))
        link_error = wells.link_error + (generator.dim > 1) * diverted / link if linked else WORST
        spline = SplineDensity.of(generator.domain, mesh, density)
        found = Run(spline, sum(cut), link_error, wells, resolution, mesh)
        return found, self._fitted(mesh, wells, even, link)

    def _operator_on(self, mesh: Mesh) -> FiniteVolumeOperator:
        return operator_for(self._generator, mesh, rough=self.plan.rough)

    def _fitted(self, mesh: Mesh, wells: WellReduction, even: Array, link: float) -> MeshPlan:
        """Return the plan fitted to `even`, the sum of the wells' densities, and to the weakest `link`."""
        dim, guides, pass_level = self._generator.dim, [even], 1.0
        if self._diffusive and link < LINKS.deep_pass and len(wells.parts.T) <= MOST_SEPARATE_WELLS[dim - 1]:
            # Each well's rim must be resolved even under another's tail, or it would leak and seem light.
            guides = [part.reshape(even.shape) + LINKS.depth * link * even for part in wells.parts.T]
            pass_level = link / LINKS.deep_pass
        plan = self.plan.reaching(LINKS.depth * link if dim > 1 else 1.0, pass_level)
        return plan.adapted(mesh, guides, self._held).searching()


class SelfConsistentGrid(SteadyGrid):
    """Solves for the steady state of a mean-field model that lies `near` a density.

    It is made self-consistent anew on each mesh, so the change on refining includes that of the field.
    """

    def __init__(
        self,
        generator: Generator,
        near: SplineDensity,
        rng: np.random.Generator,
        budget: Budget,
        floor: float,
    ) -> None:
        self._interacting, self._near = generator, near
        sample = next(near.weighted_samples(rng))
        super().__init__(generator.frozen(generator.field_of(sample.x, sample.weights)), rng, budget, floor)

    def compare(self, fine: Run, coarse: Run) -> Solution:
        return super().compare(fine, coarse).with_errors(consistency=WORST * (not self._consistent))

    def _operator_on(self, mesh: Mesh) -> FiniteVolumeOperator:
        system = SelfConsistency(self._interacting, mesh, self.plan.rough)
        p = self._near.on_lattice([axis.centres for axis in mesh]).ravel()
        state = system.settled(p)
        self._consistent = state is not None and system.distance(p, state.p) < ADAPTATION.farthest_state
        if state and self._consistent:
            p = state.p
        system.hold(p)
        return system.operator


def _wall_rates(wells: WellReduction) -> Array:
    """Return how often each event at a wall fires, for each path that is not waiting."""
    assert isinstance(wells.operator, EventOperator)
    return np.array([own.rates.sum() for own in wells.operator.firings(0.0, wells.steady())])


def _weakest_link(wells: WellReduction) -> float:
    """Return about the density, beside its peak, of the lowest pass over which a well's weight is decided.

    A well that is far too light to matter counts as if it only just did.
    """
    weights = wells.chain.weights[wells.chain.states]
    stays = wells.chain.stays(weights.argmax()) / (wells.settling_time(0 * wells.volumes) + TINY)
    return float(np.fmin(np.maximum(weights, LINKS.lightest) / (np.abs(stays) + TINY), 1).min())


def _agree(one: Run, other: Run, within: float) -> bool:
    """Say whether two answers are `within` an L1 distance, errors included, and agree on the wells."""
    gap = one.spline.distance(other.spline) + one.link_error + one.cut
    return gap < within and _stays_agree(one.wells.chain, other.wells.chain)


def _stays_agree(fine: MarkovChain, coarse: MarkovChain) -> bool:
    """Say whether two meshes agree on how long each well holds paths, even one that both take to be empty."""
    heaviest = fine.weights[fine.states].argmax()
    with np.errstate(all="ignore"):
        own, other = (chain.stays(heaviest) for chain in (fine, coarse))
        # A pin in the heaviest well itself is left at once, after a time that depends on the cells.
        brief = np.maximum(np.abs(own), np.abs(other)) * np.abs(fine.rates).max() < LINKS.brief_stay
        return bool((brief | (np.abs(np.log(own / other)) < np.log(LINKS.stay_factor))).all())
