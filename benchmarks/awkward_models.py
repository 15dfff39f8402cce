"""Seeded, awkward models in one and two variables, each with an exact answer that owes nothing to a solver.

Every model is drawn in plain units, as u (and w) over the time s, and then written in odd ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.integrate import cumulative_trapezoid, quad_vec
from scipy.linalg import expm
from scipy.special import erfc, ive, log_ndtr
from scipy.stats import multivariate_normal, norm

import probflux as pf


@dataclass
class Case:
    """A model in plain units. `exact` gives log p up to a constant; over time, p itself; or the passage."""

    kind: str  # steady, evolve or passage
    drifts: list[str]
    noises: list[str]
    exact: Callable
    lines: list = field(default_factory=list)  # along each axis, fine enough for the midpoint rule
    domain: dict = field(default_factory=dict)
    start: list = field(default_factory=list)  # parts of (weight, means, sds)
    times: list = field(default_factory=list)  # at which an evolution is judged. The last is its end
    until: str | None = None
    atom: Callable = lambda s: 0.0  # the share that has died out
    length: float = 1.0
    shift: float = 0.0
    period: float = 1.0

    def in_odd_units(self, rng):
        if rng.random() < 0.6:
            self.length, self.period = 10 ** rng.uniform(-9, 6), 10 ** rng.uniform(-9, 6)
            self.shift = self.length * rng.choice([0, 0, 300.0]) * rng.normal()
        return self

    def place(self, u):
        return self.shift + self.length * np.asarray(u, float)

    @property
    def sde(self):
        names = dict(zip("uw", "xy"[: len(self.drifts)], strict=False))
        lines = [f"{u} = ({x} - c)/L" for u, x in names.items()] + ["s = t/T"] * (self.kind == "evolve")
        for k, (x, drift, noise) in enumerate(zip(names.values(), self.drifts, self.noises, strict=True)):
            lines.append(f"d{x} = L/T*({drift}) dt + L/sqrt(T)*({noise}) dW{k}")
        domain = {
            names[u]: {
                key: float(self.place(v)) if key in ("lower", "upper") else v for key, v in entry.items()
            }
            for u, entry in self.domain.items()
        }
        parts = [
            pf.Gaussian(self.place(mean), (self.length * np.array(sd)) ** 2) for _, mean, sd in self.start
        ]
        initial = (
            pf.Mixture([part[0] for part in self.start], parts) if len(parts) > 1 else next(iter(parts), None)
        )
        parameters = {"c": self.shift, "L": self.length, "T": self.period}
        return pf.SDE.parse("\n".join(lines), parameters, domain, initial=initial)


def line(lower, upper, *spots, count=40_000):
    """Edges over a range, with as many again round each spot of (place, width)."""
    near = [place + width * np.linspace(-7, 7, count // 4 + 1) for place, width in spots]
    edges = np.unique(np.concatenate([np.linspace(lower, upper, count + 1), *near]))
    return edges[(lower <= edges) & (edges <= upper)]


def dimple(depth, place, width, u="u"):
    """A Gaussian well in a potential: its force as text, and the potential."""
    force = f"{-depth / width**2:.17g}*({u} - {place:.17g})*exp(-({u} - {place:.17g})^2/{2 * width**2:.17g})"
    return force, lambda u: -depth * np.exp(-((u - place) ** 2) / (2 * width**2))


def kinks(rng):
    """A confining potential with one to three kinks: its force as text, the potential, and the kinks."""
    places, sizes = rng.uniform(-1.5, 1.5, count := rng.integers(1, 4)), rng.uniform(-2.5, 2.5, count)
    places[0] *= rng.random() < 0.6
    force = "-u" + "".join(
        f" - {size:.17g}*sign(u - {place:.17g})" for size, place in zip(sizes, places, strict=True)
    )
    return (
        force,
        lambda u: u**2 / 2 + np.abs(u[..., None] - places) @ sizes,
        [(place, 0.2) for place in places],
    )


def far_well(rng, far=(5, 30), narrowest=1e-3):
    """A bowl with a second well far up its side, of a weight within a few e-folds of the first."""
    place, width = (
        rng.choice([-1, 1]) * rng.uniform(*far),
        np.exp(rng.uniform(np.log(narrowest), np.log(0.5))),
    )
    force, well = dimple(depth := place**2 / 2 + 4, place, width)
    u = place + width * np.linspace(-2, 2, 4001)
    depth += rng.uniform(-3, 3) - np.log(np.trapezoid(np.exp(-(u**2) / 2 - well(u)), u))
    force, well = dimple(depth, place, width)
    return f"-u + {force}", lambda u: u**2 / 2 + well(u), [(place, width), (place, width / np.sqrt(depth))]


def steady_far_well(rng):
    force, potential, spots = far_well(rng, (5, 60))
    return Case("steady", [force], ["sqrt(2)"], lambda u: -potential(u), [line(-70, 70, (0, 1), *spots)])


def steady_narrow_wall(rng):
    """A thin barrier or well within the bulk, under a noise that depends on the place."""
    depth, place, width = rng.uniform(-6, 9), rng.uniform(-2, 2), 10 ** rng.uniform(-5, -1.5)
    (force, well), k = dimple(depth, place, width), rng.uniform(0, 0.8)
    noise = f"(1 + {k:.17g}*sin(u))"
    return Case(
        "steady",
        [f"{noise}*(-u + {force})"],
        [f"sqrt(2{noise})"],
        lambda u: -(u**2) / 2 - well(u) - np.log1p(k * np.sin(u)),
        [line(-9, 9, (place, width))],
    )


def steady_jumps(rng):
    force, potential, spots = kinks(rng)
    return Case("steady", [force], ["sqrt(2)"], lambda u: -potential(u), [line(-16, 16, *spots)])


def steady_walls(rng):
    """A well in the middle of a long box, and a slope that may pile the mass against a far wall."""
    depth, half = rng.uniform(5, 50), rng.uniform(20, 90)
    (force, well), slope = dimple(depth, 0, 1), depth / half * rng.uniform(0.8, 1.2) * rng.choice([-1, 1])
    lines, domain = [line(-half, half, (0, 0.5))], {"u": {"lower": -half, "upper": half}}
    return Case(
        "steady", [f"{slope:.17g} + {force}"], ["sqrt(2)"], lambda u: slope * u - well(u), lines, domain
    )


def steady_sawtooth(rng):
    """A force that does not repeat, round a circle, with a current."""
    a, b, u = rng.uniform(-2, 2), rng.uniform(-0.8, 0.8), np.linspace(0, 2 * np.pi, 200_001)
    rise = a * u - b * u**2 / 2
    ahead = cumulative_trapezoid(np.exp(-rise)[::-1], -u[::-1], initial=0)[::-1]
    logs = rise + np.log(ahead + np.exp(-rise[-1]) * cumulative_trapezoid(np.exp(-rise), u, initial=0))
    domain = {"u": {"lower": 0, "upper": 2 * np.pi, "periodic": True}}
    return Case(
        "steady", [f"{a:.17g} - {b:.17g}*u"], ["sqrt(2)"], lambda x: np.interp(x, u, logs), [u], domain
    )


def steady_oscillator(rng):
    """An oscillator in a potential with kinks or a far well, whose density is Boltzmann's."""
    force, potential, spots = kinks(rng) if rng.random() < 0.5 else far_well(rng, (4, 7), 0.15)
    damping, lines = rng.uniform(0.5, 3), [line(-14, 14, *spots, count=1600), line(-7, 7, count=300)]
    drifts, noises = ["w", f"{force} - {damping:.17g}*w"], ["0", f"sqrt({2 * damping:.17g})"]
    return Case("steady", drifts, noises, lambda u, w: -potential(u) - w**2 / 2, lines)


def steady_far_pit(rng):
    """A round bowl with a small pit far up its side, and a current along the contours."""
    radius, angle, width, q = (
        rng.uniform(4, 12),
        rng.uniform(0, 2 * np.pi),
        10 ** rng.uniform(-1.7, -0.3),
        rng.uniform(-1, 1),
    )
    a, b = radius * np.cos(angle), radius * np.sin(angle)
    depth = radius**2 / 2 + np.log((radius**2 / 2 + 6) / width**2) + rng.uniform(-3, 2)
    pull = f"{depth / width**2:.17g}*exp(-((u - {a:.17g})^2 + (w - {b:.17g})^2)/{2 * width**2:.17g})"
    one, two = f"(-u - {pull}*(u - {a:.17g}))", f"(-w - {pull}*(w - {b:.17g}))"
    return Case(
        "steady",
        [f"{one} + {q:.17g}*{two}", f"{two} - {q:.17g}*{one}"],
        ["sqrt(2)"] * 2,
        lambda u, w: depth * np.exp(-((u - a) ** 2 + (w - b) ** 2) / (2 * width**2)) - (u**2 + w**2) / 2,
        [line(-14, 14, (at, width / 2), (at, width / depth**0.5), count=800) for at in (a, b)],
    )


def steady_nested_cycles(rng):
    """A stable point inside an unstable cycle inside a stable one."""
    outer, noise, turning = rng.uniform(2.3, 4), 10 ** rng.uniform(-1.8, -1.2), rng.uniform(0.5, 3)
    g = f"-(1 - u^2 - w^2)*(1 - (u^2 + w^2)/{outer:.17g})"

    def exact(u, w):
        s = u**2 + w**2
        return -(s - (1 + 1 / outer) * s**2 / 2 + s**3 / (3 * outer)) / (2 * noise)

    drifts = [f"{g}*u - {turning:.17g}*w", f"{g}*w + {turning:.17g}*u"]
    return Case("steady", drifts, [f"sqrt({2 * noise:.17g})"] * 2, exact, [line(-2.8, 2.8, count=1000)] * 2)


def steady_slanted_jump(rng):
    """A kink in the potential along a line that follows neither axis."""
    angle, size, place = (
        rng.choice([np.pi / 4, rng.uniform(0.2, 1.3)]),
        rng.uniform(-1.5, 2),
        rng.uniform(-1, 1),
    )
    a, b = np.cos(angle), np.sin(angle)
    kick = f"{size:.17g}*sign({a:.17g}*u + {b:.17g}*w - {place:.17g})"
    drifts, lines = (
        [f"-u - {a:.17g}*{kick}", f"-w - {b:.17g}*{kick}"],
        [line(-8, 8, count=1100), line(-8, 8, count=1001)],
    )
    return Case(
        "steady",
        drifts,
        ["sqrt(2)"] * 2,
        lambda u, w: -(u**2 + w**2) / 2 - size * np.abs(a * u + b * w - place),
        lines,
    )


def pulse(rng, end):
    """A pulse of area one, square or smooth: as text, as a function, its ends, and some times after it."""
    width, at = end * 10 ** rng.uniform(-6, -2), end * rng.uniform(0.1, 0.8)
    times = [at * 0.999, at + width / 2, at + width, at + 5 * width, at + 5 * width + 0.5, end]
    if rng.random() < 0.5:
        text = f"{0.5 / width:.17g}*(sign(s - {at:.17g}) - sign(s - {at + width:.17g}))"
        return text, lambda s: 1 / width, (at, at + width), times
    text = f"{1 / width / np.sqrt(np.pi):.17g}*exp(-((s - {at:.17g})/{width:.17g})^2)"
    return (
        text,
        lambda s: np.exp(-(((s - at) / width) ** 2)) / width / np.sqrt(np.pi),
        (at - 7 * width, at + 7 * width),
        times,
    )


def after(slope, shape, ends, s):
    """What a pulse has left by the time s, in a linear system."""
    if s <= ends[0]:
        return 0 * slope
    return quad_vec(lambda r: expm(slope * (s - r)) * shape(r), ends[0], min(s, ends[1]), epsrel=1e-10)[0]


def evolve_pulse(rng):
    """A relaxing particle, whose drift or whose noise has a pulse."""
    (text, shape, ends, times), size, noisy = (
        pulse(rng, 10 ** rng.uniform(0.5, 2)),
        rng.uniform(0.5, 4),
        rng.random() < 0.3,
    )

    def exact(s, u):
        left = size * after(np.full((1, 1), -1.0 - noisy), shape, ends, s).item()
        return norm.pdf(u, left * (not noisy), np.sqrt(-np.expm1(-2 * s) / 2 + left * noisy))

    drift, noise = ("-u", f"sqrt(1 + {size:.17g}*{text})") if noisy else (f"-u + {size:.17g}*{text}", "1")
    return Case("evolve", [drift], [noise], exact, [line(-14, 14)], start=[(1, [0], [0])], times=times)


def evolve_kicked_oscillator(rng):
    (text, shape, ends, times), size = pulse(rng, rng.uniform(3, 8)), rng.uniform(1, 3)
    slope = np.array([[0, 1], [-1, -(damping := rng.uniform(0.4, 2))]])

    def exact(s, u, w):
        return multivariate_normal(size * after(slope, shape, ends, s)[:, 1]).pdf(np.stack([u, w], -1))

    drifts, noises = ["w", f"-u - {damping:.17g}*w + {size:.17g}*{text}"], ["0", f"sqrt({2 * damping:.17g})"]
    return Case(
        "evolve",
        drifts,
        noises,
        exact,
        [line(-9, 9, count=300)] * 2,
        start=[(1, [0, 0], [1, 1])],
        times=times,
    )


def evolve_rare_start(rng):
    """A start with a light part far away, in one variable or two."""
    dim, share, rate = rng.integers(1, 3), 10 ** rng.uniform(-5, -1.5), rng.uniform(0.05, 0.5)
    far = np.array([rng.uniform(8, 60), rng.uniform(-10, 10)])[:dim]
    parts = [(1 - share, 0 * far, [0.5] * dim), (share, far, [10 ** rng.uniform(-1.3, 0)] * dim)]

    def exact(s, *u):
        fade = np.exp(-rate * s)
        sds = [np.sqrt((sd[0] * fade) ** 2 + (1 - fade**2) / (8 * rate)) for *_, sd in parts]
        return sum(
            weight * np.prod([norm.pdf(x, m * fade, sd) for x, m in zip(u, mean, strict=True)], 0)
            for (weight, mean, _), sd in zip(parts, sds, strict=True)
        )

    lines = [line(min(at, 0) - 8, max(at, 0) + 8, count=[20_000, 900][dim - 1]) for at in far]
    drifts = [f"{-rate:.17g}*{u}" for u in "uw"[:dim]]
    return Case("evolve", drifts, ["0.5"] * dim, exact, lines, start=parts, times=[0.1, 0.5, 1])


def evolve_extinction(rng):
    """Feller's branching diffusion, which dies out; perhaps beside a second variable."""
    rate, noise, first, end = (
        rng.uniform(-0.5, 0.2),
        rng.uniform(0.5, 3),
        rng.uniform(1, 40),
        rng.uniform(3, 15),
    )
    dim = 1 + (rng.random() < 0.25)

    def scales(s):
        size = noise * np.expm1(rate * s) / (2 * rate)
        return size, first * np.exp(rate * s) / size

    def exact(s, u, *w):
        size, count = scales(s)
        z = u / size
        own = (
            np.sqrt(count / z) * ive(1, 2 * np.sqrt(count * z)) * np.exp(-((count**0.5 - z**0.5) ** 2)) / size
        )
        return own * (norm.pdf(w[0]) if w else 1)

    top = max(size * (count**0.5 + 6) ** 2 for size, count in map(scales, np.linspace(0.1, 1, 10) * end))
    lines = [top * np.linspace(0, 1, [40_000, 2000][dim - 1]) ** 2, line(-6, 6, count=200)][:dim]
    return Case(
        "evolve",
        [f"{rate:.17g}*u", "-w"][:dim],
        [f"sqrt({noise:.17g}*u)", "sqrt(2)"][:dim],
        exact,
        lines,
        {"u": {"lower": 0}},
        [(1, [first, 0][:dim], [0, 1][:dim])],
        [0.1 * end, 0.5 * end, end],
        atom=lambda s: np.exp(-scales(s)[1]),
    )


def evolve_dry_friction(rng):
    """A drift of one size towards 0, whose density Karatzas and Shreve found."""
    a, first, end = rng.uniform(0.5, 4), rng.uniform(0.3, 2), rng.uniform(0.5, 5)

    def exact(s, u):
        direct = norm.logpdf(u, first - a * s, s**0.5)
        mirrored = 2 * a * first + norm.logpdf(u, first + a * s, s**0.5)
        rest = a * np.exp(-2 * a * np.abs(u)) * erfc((first + np.abs(u) - a * s) / np.sqrt(2 * s)) / 2
        return np.exp(np.where(u > 0, direct, mirrored)) + rest

    times = [0.05 * end, 0.3 * end, end]
    return Case(
        "evolve",
        [f"{-a:.17g}*sign(u)"],
        ["1"],
        exact,
        [line(-14, 14)],
        start=[(1, [first], [0])],
        times=times,
    )


def evolve_wall(rng):
    """A steady drift towards a reflecting wall, or towards or away from an absorbing one."""
    a, first, end, absorbing = (
        rng.uniform(-3, 1),
        rng.uniform(0.2, 3),
        rng.uniform(0.3, 3),
        rng.random() < 0.5,
    )

    def exact(s, u):
        own, image = (
            norm.pdf(u, first + a * s, s**0.5),
            np.exp(-2 * a * first + norm.logpdf(u, a * s - first, s**0.5)),
        )
        return (
            own - image
            if absorbing
            else own + image - 2 * a * np.exp(2 * a * u + log_ndtr(-(u + first + a * s) / s**0.5))
        )

    domain = {"u": {"lower": 0, "lower_wall": "absorbing" if absorbing else "reflecting"}}
    return Case(
        "evolve",
        [f"{a:.17g}"],
        ["1"],
        exact,
        [line(0, 20)],
        domain,
        [(1, [first], [0])],
        [0.05 * end, 0.4 * end, end],
    )


def exit_time(potential, noise, u, first, both=False):
    """The mean time to the last of the edges `u`, or to either end, and the chance that it is the last."""
    level = (potential(u) - potential(np.array(first))) / noise
    up, down = np.exp(level), np.exp(-level)
    below = cumulative_trapezoid(up, u, initial=0)
    above = cumulative_trapezoid(up[::-1], -u[::-1], initial=0)[::-1]
    own_below, own_above = np.interp(first, u, below), np.interp(first, u, above)
    green = np.minimum(above, own_above) * (np.minimum(below, own_below) / below[-1] if both else 1)
    return np.trapezoid(green * down, u) / noise, own_below / below[-1] if both else 1.0


def passage_slow_remainder(rng):
    """A start that drains at once, but for a few paths that climb back into a deep well."""
    noise, first = 10 ** rng.uniform(-2.4, -1.2), rng.uniform(-1.1, 0.85)
    exact = exit_time(lambda u: u**4 / 4 - u**2 / 2, noise, line(-1.9, 1, (first, 0.01)), first)
    return Case(
        "passage",
        ["u - u^3"],
        [f"sqrt({2 * noise:.17g})"],
        lambda: exact,
        start=[(1, [first], [0])],
        until="u > 1",
    )


def passage_narrow_trap(rng):
    """A drift towards the exit, and a small deep trap some way upstream."""
    place, width = -rng.uniform(1, 12), 10 ** rng.uniform(-3, -0.7)
    force, well = dimple(2 * -place + 4 + np.log(1 / width) + rng.uniform(-2, 6), place, width)
    exact = exit_time(
        lambda u: well(u) - 2 * u, 1, line(-40, 1, (0, 0.1), (place, width), count=200_000), 0.0
    )
    return Case("passage", [f"2 + {force}"], ["sqrt(2)"], lambda: exact, start=[(1, [0], [0])], until="u > 1")


def passage_jumps(rng):
    """Two absorbing walls, with kinks between them."""
    (force, potential, spots), (lower, upper), first = (
        kinks(rng),
        rng.uniform(1.8, 3.5, 2) * [-1, 1],
        rng.uniform(-1.6, 1.6),
    )
    exact = exit_time(potential, 1, line(lower, upper, *spots, (first, 0.01)), first, both=True)
    domain = {"u": {"lower": lower, "upper": upper, "lower_wall": "absorbing", "upper_wall": "absorbing"}}
    return Case("passage", [force], ["sqrt(2)"], lambda: exact, domain=domain, start=[(1, [first], [0])])


def passage_slanted(rng):
    """The slow remainder along one direction of a plane, which drives the other."""
    noise, first, angle = (
        10 ** rng.uniform(-1.85, -1.2),
        rng.uniform(-1, 0.7),
        rng.choice([0, rng.uniform(0.2, 1.3)]),
    )
    a, b = np.cos(angle), np.sin(angle)
    along, across = f"({a:.17g}*u + {b:.17g}*w)", f"({b:.17g}*u - {a:.17g}*w)"
    one, two = f"({along} - {along}^3)", f"({rng.uniform(-0.5, 0.5):.17g}*{along} - {across})"
    exact = exit_time(lambda u: u**4 / 4 - u**2 / 2, noise, line(-2, 1, (first, 0.01)), first)
    return Case(
        "passage",
        [f"{a:.17g}*{one} + {b:.17g}*{two}", f"{b:.17g}*{one} - {a:.17g}*{two}"],
        [f"sqrt({2 * noise:.17g})"] * 2,
        lambda: exact,
        start=[(1, [a * first, b * first], [0, 0])],
        until=f"{along} > 1",
    )


FAMILIES = [
    *(steady_far_well, steady_narrow_wall, steady_jumps, steady_walls, steady_sawtooth),
    *(steady_oscillator, steady_far_pit, steady_nested_cycles, steady_slanted_jump),
    *(
        evolve_pulse,
        evolve_kicked_oscillator,
        evolve_rare_start,
        evolve_extinction,
        evolve_dry_friction,
        evolve_wall,
    ),
    *(passage_slow_remainder, passage_narrow_trap, passage_jumps, passage_slanted),
]


def draw(seed):
    """Return the name of a family, and one of its models. The seeds go through the families in turn."""
    family, rng = FAMILIES[seed % len(FAMILIES)], np.random.default_rng(seed)
    return family.__name__, family(rng).in_odd_units(rng)
