"""Reading a user's events, and checking what they do at typical points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from probflux.errors import ModelError, unknown
from probflux.language.equations import Equations
from probflux.language.expression import Expression, substituted
from probflux.language.formulas import Formulas, product, total
from probflux.language.parser import Scope, as_number, parse, plain
from probflux.model.domain import ABSORBING, OPEN, PERIODIC, REFLECTING, RESETTING, SIDES, Domain, Face
from probflux.model.generator import Generator
from probflux.model.terms.diffusion import Diffusion
from probflux.model.terms.drift import Drift
from probflux.model.terms.events import DelayedReset, Event, Jump, Killing, Reset
from probflux.model.terms.fields import TextField
from probflux.numerics.arrays import Array, Points

KEYS = ("at", "rate", "set", "delay", "end")
MOST_EVENTS = 200
MOST_FAULTY = 1e-3  # of typical points, at which a rate may be negative or a jump leave the domain
QUANTILES = 16  # of a draw, whose mean places the wells that jumps make
SLOW_SHARE = 0.25  # of the places, by whose pace it is judged whether a narrow peak of a rate matters
FARTHEST = 5.0  # in standard normals: the draws that show how far an event may throw a path


def with_events(generator: Generator, events: Any) -> Generator:
    """Return the generator with a user's events as terms, and the walls at which they fire."""
    if not (isinstance(events, Sequence) and all(isinstance(own, Mapping) for own in events)):
        raise ModelError("the events are a list of mappings, such as [{'rate': 1, 'set': {'x': 0}}]")
    if len(events) > MOST_EVENTS:
        raise ModelError(f"a model has up to {MOST_EVENTS} events, not {len(events):,}")
    for number, entry in enumerate(events, 1):
        try:
            event = _read(generator, number, entry)
        except ModelError as error:
            raise ModelError(f"in event {number}: {error}") from None
        domain = generator.domain
        if isinstance(event, Reset):
            domain = domain.with_ends(RESETTING if event.axes else ABSORBING, [event.face])
        changes = "t" in (event.rate.names | event.values.names) - generator.parameters.keys()
        generator = replace(
            generator.plus(event), domain=domain, time_dependent=generator.time_dependent or changes
        )
    # What is the same from every place can be checked at once.
    anywhere = generator.domain.fold(np.full((64, generator.dim), 0.5))
    fixed = [
        own
        for own in generator.terms(Event)
        if not (own.rate.names | own.values.names) & {"t", *generator.names}
    ]
    require_sound(generator, anywhere, events=fixed)
    return generator


def _read(generator: Generator, number: int, entry: Mapping[str, Any]) -> Event:
    for key in entry.keys() - set(KEYS):
        raise ModelError(unknown("key", key, KEYS))
    ends, changes = entry.get("end", False), entry.get("set", {})
    if ("at" in entry) == ("rate" in entry):
        raise ModelError('give either a wall, as in at = "v.upper", or a rate')
    if not (isinstance(ends, bool) and isinstance(changes, Mapping)) or ends == bool(changes):
        raise ModelError("give either what it sets, as in set = { v = 0 }, or end = true")
    if "delay" in entry and (ends or "rate" in entry):
        raise ModelError(
            "a delay holds the variable at a wall, so only an event that sets variables at one may have it"
        )
    parameters, names = generator.parameters, generator.names
    definitions = generator.equations.definitions if generator.equations else ()
    defined, draws = [name for name, _ in definitions], list[str]()

    def expression(value: Any, scope: Scope) -> Expression:
        if isinstance(value, str):
            return as_number(parse(value, scope))
        if isinstance(value, bool) or not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ModelError(f"expected a number, or an expression in quotes, not {value!r:.80}")
        return float(value)

    scope, changes = (
        Scope([*names, *parameters, *defined, "t"], names, defined),
        {plain(str(k)): v for k, v in changes.items()},
    )
    for name in changes.keys() - set(names):
        raise ModelError(unknown("variable", name, names))
    values = Formulas(
        definitions, tuple(expression(own, replace(scope, draws=draws)) for own in changes.values())
    )
    rate = (
        expression(entry["rate"], scope)
        if "rate" in entry
        else expression(entry.get("delay", 0), Scope(parameters))
    )
    axes = tuple(map(names.index, changes))
    common = (
        number,
        (*names, *parameters),
        np.array(list(parameters.values())),
        Formulas(definitions, (rate,)),
        axes,
        values,
        tuple(draws),
    )
    if "rate" in entry:
        return (Killing if ends else Jump)(*common)
    face = _face(generator, entry["at"])
    if not (ends or face[0] in axes):
        raise ModelError(
            f"it leaves {names[face[0]]} on the wall, so it would fire without end. Set that too"
        )
    if not 0 <= (event := DelayedReset(*common, face)).delay < np.inf:
        raise ModelError(f"the delay can't be {event.delay:g}")
    return event if event.delay else Reset(*common, face)


def _face(generator: Generator, at: Any) -> Face:
    walls = {
        f"{name}.{side}": (i, k) for i, name in enumerate(generator.names) for k, side in enumerate(SIDES)
    }
    if (face := walls.get(plain(str(at)).strip())) is None:
        raise ModelError(unknown("wall", at, walls))
    if (end := generator.domain.ends[face[0]][face[1]]) in (OPEN, PERIODIC):
        raise ModelError(
            f"{at} is no wall, as that end is {end}. "
            f"In the domain, give {generator.names[face[0]]} a bound there"
        )
    if any(own.face == face for own in generator.terms(Reset)):
        raise ModelError(f"another event fires at {at}")
    return face


def sources_of(event: Event, domain: Domain, x: Points) -> Points:
    """Return typical points as they are when an event fires: on its wall, if it has one."""
    if not isinstance(event, Reset):
        return x
    return np.where(np.arange(x.shape[1]) == event.face[0], domain.bounds[event.face], x)


def require_sound(
    generator: Generator, x: Points, t: float = 0.0, events: Sequence[Event] | None = None
) -> None:
    """Refuse negative rates, landings outside the domain, and a reset on to its wall, at typical points."""
    domain, rng = generator.domain, np.random.default_rng(0)
    for event in generator.terms(Event) if events is None else events:
        start = sources_of(event, domain, x)
        rates = np.ones(len(x)) if isinstance(event, Reset) else np.asarray(event.rate_at(t, x))
        y = np.asarray(event.landing(t, start, rng.standard_normal((len(x), len(event.draws)))))
        faults = {"its rate is negative, or not finite": ~((rates >= 0) & (rates < np.inf))}
        faults["what it sets is not finite"] = ~np.isfinite(y).all(1) & (rates > 0)
        for axis, side in domain.faces(REFLECTING, RESETTING, ABSORBING):
            depth, name = (1 - 2 * side) * (y[:, axis] - domain.bounds[axis, side]), generator.names[axis]
            if axis in event.axes and (isinstance(event, Reset) or domain.ends[axis][side] == REFLECTING):
                faults[f"it lands outside the domain, beyond the {SIDES[side]} wall of {name}"] = (
                    depth < 0
                ) & (rates > 0)
            if isinstance(event, Reset) and axis in event.axes and domain.ends[axis][side] == RESETTING:
                faults[f"it lands on the {SIDES[side]} wall of {name}, so events would fire without end"] = (
                    depth == 0
                )
        for fault, where in faults.items():
            if where.sum() > MOST_FAULTY * len(x):
                place = "" if events else f", as from {generator.format_point(start[where][0])}"
                raise ModelError(f"in event {event.number}: {fault}{place}")


def landings(generator: Generator, x: Points, t: float = 0.0) -> list[Points]:
    """Return, for each event that moves paths, points of the domain as far as it throws them from `x`."""
    found = []
    for event in generator.terms(Event):
        start = sources_of(event, generator.domain, x)
        if not (isinstance(event, Reset) or "t" in event.rate.names):  # or else it may fire in a moment
            start = start[np.asarray(event.rate_at(t, x)) > 0]
        if event.axes and len(start):
            normals = np.random.default_rng(0).uniform(-FARTHEST, FARTHEST, (len(start), len(event.draws)))
            y = generator.domain.wrap(np.asarray(event.landing(t, start, normals)))
            found.append(np.clip(y[np.isfinite(y).all(1)], *generator.domain.bounds.T))
    return [own for own in found if len(own)]


def fixed_landings(generator: Generator, axis: int) -> Array:
    """Return the values to which events set a variable from every place. The density has a kink at each."""
    x, found = np.zeros(generator.dim), []
    for event in generator.terms(Event):
        for own, value in zip(event.axes, event.values.expressions, strict=True):
            if own == axis and not Formulas(event.values.definitions, (value,)).names & {
                "t",
                *generator.names,
                *event.draws,
            }:
                found.append(event.landing(0.0, x, np.zeros(len(event.draws)))[axis])
    return np.unique(found)


def total_rate(generator: Generator, t: Any, x: Any) -> Any:
    """Return the rate at which any event fires at the points, but for those at walls."""
    return sum(abs(own.rate_at(t, x)) for own in generator.terms(Event) if not isinstance(own, Reset))


def with_varying_rates(generator: Generator) -> list[Event]:
    """Return the events whose rate depends on the place or the time."""
    varying = {"t", *generator.names} - generator.parameters.keys()
    return [own for own in generator.terms(Event) if own.rate.names & varying]


def moves_paths(generator: Generator) -> bool:
    """Say whether events set variables, so that the drift and the noise alone don't tell where paths go."""
    return any(event.axes for event in generator.terms(Event))


def with_mean_jumps(generator: Generator) -> Generator:
    """Return the model without events, whose drift has the jumps' mean motion. Walls that reset absorb."""
    bare = replace(
        generator,
        domain=generator.domain.with_ends(ABSORBING, generator.domain.faces(RESETTING)),
        others=tuple(term for term in generator.others if not isinstance(term, Event)),
    )
    if not (equations := generator.equations):
        return bare
    drift, levels = list(equations.drift), ndtri((np.arange(QUANTILES) + 0.5) / QUANTILES)
    for event in generator.terms(Jump):
        draws = [event.drawn(np.full(len(event.draws), z)) for z in levels[: None if event.draws else 1]]
        for axis, value in zip(event.axes, event.values.expressions, strict=True):
            places = (substituted(value, {name: float(z) for name, z in own.items()}) for own in draws)
            move = total(product(1 / len(draws), total(*places)), ("neg", generator.names[axis]))
            drift[axis] = total(drift[axis], product(event.rate.expressions[0], move))
    return bare.with_text_fields(equations=replace(equations, drift=tuple(drift)))


def rates_as_drift(generator: Generator, x: Points, t: float, scale: Array) -> Generator | None:
    """Return a model whose drift is the events' rates, in which to seek their narrow peaks and their jumps.

    Its noise is constant, and crosses the density's width `scale` as fast as paths do at the points `x`.
    """
    if not (events := with_varying_rates(generator)):
        return None
    rates, dim = Formulas.joined(own.rate for own in events), generator.dim
    paces = (
        np.abs(generator.drift_at(x, t)) / scale
        + np.diagonal(generator.diffusion_at(x, t), 0, 1, 2) / scale**2
    )
    pace = np.quantile(np.nan_to_num(paces.sum(1)), SLOW_SHARE) or np.median(total_rate(generator, t, x))
    drift = product(float(scale[0]), total(*rates.expressions)), *[0.0] * (dim - 1)
    noise = (float(scale[0] * np.sqrt(2 * pace)),), *[(0.0,)] * (dim - 1)
    equations = Equations(
        generator.names, events[0].names[dim:], rates.definitions, drift, noise, ("dW",), ()
    )
    fields = (TextField(equations, is_noise, events[0].parameters) for is_noise in (False, True))
    return Generator(
        generator.names, Drift(next(fields)), Diffusion(next(fields), False, True), generator.domain, True
    )
