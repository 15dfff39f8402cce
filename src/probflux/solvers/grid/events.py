"""The finite-volume scheme with events, which take mass from some cells and put it in others."""

from bisect import bisect
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import expm

from probflux.errors import NotConverged
from probflux.model.domain import ABSORBING, REFLECTING, RESETTING, Face
from probflux.model.events import sources_of, total_rate
from probflux.model.generator import Generator
from probflux.model.terms.events import DelayedReset, Event, Jump, Killing, Reset
from probflux.numerics.arrays import TINY, Array, lattice
from probflux.numerics.deadline import check_deadline
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.landing import landing_chances
from probflux.solvers.mesh.axis import Mesh, Region, lagrange

MOST_WAITING_CELLS = 1000  # along a wall with a delay. Their dense exponential takes seconds
HISTORY_NODES = 4  # steps, through which a polynomial gives the flux that met a wall one delay ago


class Firing(NamedTuple):
    """The rate at which mass met a wall at one time, in each cell along it. `faces` are those cells' own."""

    t: float
    faces: Array
    rates: Array


class _Parts(NamedTuple):
    local: sparse.sparray  # all but where jumps land
    exits: Array
    jumps: list[
        tuple[sparse.sparray, sparse.sparray]
    ]  # where each lands, and how much of it leaves each cell
    at_walls: list[sparse.sparray]  # for each event at a wall, the rate of firing in each cell along that
    returns: dict[int, tuple[sparse.sparray, Array]]  # the gains and exits from each one that is pending


def operator_for(
    generator: Generator,
    mesh: Mesh,
    region: Region | None = None,
    rough: bool = False,
    history: list[list[Firing]] | None = None,
) -> FiniteVolumeOperator:
    """Return the discrete generator of a model, events and all. `history` is as for `EventOperator`."""
    if generator.terms(Event):
        return EventOperator(generator, mesh, region, rough, history)
    return FiniteVolumeOperator(generator, mesh, region, rough)


class EventOperator(FiniteVolumeOperator):
    """Its exits are the ends of the axes, then the events that end paths, and then the region.

    Given a `history`, which has the firings at each past step, an event's delay is waited out, and the paths
    that are waiting count as having left by its wall. Without one they return at once, as suits a steady
    state.
    """

    def __init__(
        self,
        generator: Generator,
        mesh: Mesh,
        region: Region | None,
        rough: bool,
        history: list[list[Firing]] | None,
    ) -> None:
        super().__init__(generator, mesh, region, rough)
        self._resets, self._history = generator.terms(Reset), history
        self._pending = [
            k for k, own in enumerate(self._resets) if history is not None and isinstance(own, DelayedReset)
        ]
        self.time_dependent |= bool(self._pending)
        self._tilts = cache(self.tilts_along)
        self._parts, self._landing = (
            lru_cache(2)(self._parts_at),
            lru_cache(len(generator.others))(self._landing_at),
        )

    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        parts = self._at(t)
        gains, exits = parts.local @ p + sum(back @ (own @ p) for back, own in parts.jumps), parts.exits @ p
        for k, (back, out) in parts.returns.items():
            rates = self._fired(k, t - self._resets[k].delay)  # type: ignore[attr-defined]
            gains, exits = gains + back @ rates, exits + out @ rates
        return gains, exits

    def matrices(self, t: float) -> tuple[sparse.sparray, Array]:
        parts = self._at(t)
        return sum((back @ own for back, own in parts.jumps), parts.local), parts.exits

    def firings(self, t: float, p: Array) -> list[Firing]:
        """Return how each event at a wall fires."""
        pairs = zip(self._resets, self._at(t).at_walls if self._resets else [], strict=True)
        return [Firing(t, self._faces_along(event.face), own @ p) for event, own in pairs]

    def pace(self, p: Array) -> float:
        shares = np.abs(p * self.mass.sum(0))
        return super().pace(p) + float(
            np.sum(shares * total_rate(self.generator, 0.0, self.centres)) / shares.sum()
        )

    def _at(self, t: float) -> _Parts:
        return self._parts(t if self.generator.time_dependent else 0.0)

    def _parts_at(self, t: float) -> _Parts:
        generator, dim = self.generator, len(self.mesh)
        whole, plain = super().matrices(t)
        exits = np.insert(plain, [2 * dim] * len(generator.terms(Killing)), 0, 0)
        at_walls = {event.face: self.outflow(t, event.face) for event in self._resets}

        for k, event in enumerate(generator.terms(Killing)):
            own = self._weighed(self.mass, self._rates(event, t))
            whole, exits[2 * dim + k] = whole - own, own.sum(0)
        moves = []
        for jump, leaving, own in self._leaving(t):
            back, out, beyond = self._landing(jump, t * ("t" in jump.values.names))
            whole, exits = whole - leaving, exits + out @ own
            moves.append((back, own))
            at_walls |= {
                face: at_walls[face] + more @ own for face, more in beyond.items() if face in at_walls
            }
        returns = {}
        for k, reset in enumerate(self._resets):
            if generator.domain.ends[reset.face[0]][reset.face[1]] == RESETTING:
                back, out, _ = self._landing(reset, t * ("t" in reset.values.names))
                back, out = (
                    self._waited(reset, t, back) if isinstance(reset, DelayedReset) else back,
                    out.copy(),
                )
                out[2 * reset.face[0] + reset.face[1]] -= 1
                if k in self._pending:
                    returns[k] = back, out
                else:
                    whole, exits = whole + back @ at_walls[reset.face], exits + out @ at_walls[reset.face]
        return _Parts(sparse.csr_array(whole), exits, moves, list(at_walls.values()), returns)

    def _rates(self, event: Event, t: float) -> Array:
        rates = self.averaged(partial(event.rate_at, t))  # type: ignore[arg-type]
        return np.nan_to_num(rates, posinf=0).clip(0)

    def _weighed(self, stencil: sparse.sparray, rates: Array) -> sparse.sparray:
        """Apply a stencil to the rate times the density, or to the density alone if the rate may jump."""
        own = sparse.diags_array(rates)
        return own @ stencil if self.rough else stencil @ own

    def _leaving(self, t: float) -> Iterator[tuple[Jump, sparse.sparray, sparse.sparray]]:
        """Yield each jump, the rate at which it takes mass from each cell, and that with its tilts below."""
        jumps = self.generator.terms(Jump)
        rates = [self._rates(jump, t) for jump in jumps]
        total = sum(rates) + TINY**0.5
        for jump, own in zip(jumps, rates, strict=True):
            # Mass that drifts to a cut end would pile up there until it jumped. So it jumps at once.
            hurried = sparse.diags_array(self._drifting_out(t, jump.axes) / total)
            stencils = self.mass + hurried, *map(self._tilts, jump.axes)
            blocks = [self._weighed(stencil, own) for stencil in stencils]
            yield jump, blocks[0], sparse.vstack(blocks, "csr")

    def _drifting_out(self, t: float, axes: tuple[int, ...]) -> Array:
        """Return the volume that the drift would carry from each cell, through ends that cut and reflect."""
        found, widths = np.zeros(len(self.centres)), lattice([axis.widths for axis in self.mesh])
        for i, side in product(axes, (0, 1)):
            if self._is_cut((i, side)) and self.mesh[i].ends[side] == REFLECTING:
                cells = self.line_of((i, side))
                speeds = (2 * side - 1) * self.generator.drift_at(self.centres[cells], t)[:, i]
                found[cells] += np.fmax(speeds, 0) * widths[cells].prod(1) / widths[cells, i]
        return found * ~self.absorbed

    def _is_cut(self, face: Face) -> bool:
        return bool(self.mesh[face[0]].faces[-face[1]] != self.generator.domain.bounds[face])

    def _landing_at(self, event: Event, t: float) -> tuple[sparse.sparray, Array, dict[Face, sparse.sparray]]:
        """Return the shares of an event that land in each cell, at each exit, and along each wall."""
        domain, dim = self.generator.domain, len(self.mesh)
        sources, widths = np.arange(len(self.centres)), lattice([axis.widths for axis in self.mesh])
        if isinstance(event, Reset):
            sources, widths[:, event.face[0]] = self.line_of(event.face), 0
        x = sources_of(event, domain, self.centres[sources])
        chances = landing_chances(
            event,
            t,
            self.mesh,
            x,
            widths[sources],
            self.places.T[:, sources],
            event.axes * isinstance(event, Jump),
        )
        padded = np.arange(chances.shape[0]).reshape([size + 2 for size in self.shape])
        back, beyond = chances[padded[(slice(1, -1),) * dim].ravel()], dict[Face, sparse.sparray]()
        out = np.zeros((2 * dim + len(self.generator.terms(Killing)) + 1, chances.shape[1]))
        for i, side in np.ndindex(dim, 2):
            own = chances[padded.take(-side, i).ravel()[slice(1, -1) if dim > 1 else slice(None)]]
            is_cut = self._is_cut((i, side))
            if self.mesh[i].ends[side] == ABSORBING and (
                is_cut or isinstance(event, Jump) or domain.ends[i][side] == ABSORBING
            ):
                out[2 * i + side] = own.sum(0)
                beyond |= {} if is_cut else {(i, side): own}
            else:  # they landed on a wall, or will come back through a cut end and so make the tail there
                back = back + sparse.eye_array(back.shape[0], format="csc")[:, self.line_of((i, side))] @ own
        # What has nowhere to go stays. That is next to none, once the range reaches far enough.
        columns = np.arange(back.shape[1])
        rest = (columns < len(sources)) - back.sum(0) - out.sum(0)
        back = back + sparse.csr_array((rest, (sources[columns % len(sources)], columns)), back.shape)
        out[-1] = self.absorbed @ back
        return sparse.diags_array(1.0 - self.absorbed) @ back, out, beyond

    def _waited(self, event: DelayedReset, t: float, masses: sparse.sparray) -> sparse.sparray:
        """Return some columns of masses after a delay, in which only the other variable moves."""
        if len(self.mesh) == 1:
            return masses
        if self.shape[1 - event.face[0]] > MOST_WAITING_CELLS:
            raise NotConverged(f"the delay of event {event.number} needs more cells than the grid can follow")
        held, found = event.face[0], masses.toarray()
        for row in np.unique(self.places.T[held][masses.sum(1) > 1e-12]):
            check_deadline()
            cells = np.flatnonzero(self.places.T[held] == row)
            found[cells] = (
                expm(event.delay * self.along_line(max(t - event.delay / 2, 0), 1 - held, row)) @ found[cells]
            )
        return sparse.csr_array(found * (np.abs(found) > 1e-14))

    def _faces_along(self, face: Face) -> Array:
        return self.mesh[1 - face[0]].faces if len(self.mesh) > 1 else np.arange(2.0)

    def _fired(self, k: int, t: float) -> Array:
        """Return the rates at which an event fired at an earlier time, on this mesh."""
        history, faces = self._history or [], self._faces_along(self._resets[k].face)
        if not history or t <= history[0][k].t:
            return np.zeros(len(faces) - 1)
        after = bisect(history, t, key=lambda own: own[k].t)
        first = max(min(after - HISTORY_NODES // 2, len(history) - HISTORY_NODES), 0)
        near = [own[k] for own in history[first : first + HISTORY_NODES]]
        weights = lagrange(np.array([[own.t - t] for own in near])).ravel()
        totals = [np.interp(faces[1:-1], own.faces, np.r_[0, own.rates.cumsum()]) for own in near]
        return np.diff(np.r_[0, weights @ totals, weights @ [own.rates.sum() for own in near]])
