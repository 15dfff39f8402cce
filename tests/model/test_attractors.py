"""Mass that lies where no path from the origin goes must be found and weighed."""

import jax.numpy as jnp
import numpy as np
import pytest

import probflux as pf
from benchmarks import domains
from probflux.model import attractors
from probflux.model.attractors import find_attractors

FAR = "-{0} - 240*({0} - 10)*exp(-2*({0} - 10)^2)"
CYCLES = "r2 = x^2 + y^2; g = -(1 - r2)*(1 - r2/4); dx = (g*x - 3y) dt + s dW1; dy = (g*y + 3x) dt + s dW2"


def along_a_diagonal(force, turning=0):
    lines = [f"u = (x1 + x2 + x3)/sqrt(3); f = ({force} + u)/sqrt(3)"]
    swirl = f"{turning}*(x[i+1] - x[i-1])"
    return pf.SDE.parse(
        "\n".join([*lines, f"dx[i] = (f - x[i] + {swirl}) dt + sqrt(2) dW[i] for i in ring 1..3"])
    )


@pytest.mark.parametrize("method", ["auto", "grid"])
@pytest.mark.parametrize(
    ("drift", "domain", "mean"),
    [
        (FAR.format("x"), None, 9.9516),
        ("-x - 1125*(x - 9)*exp(-(x - 9)^2/0.08)", None, 6.6307),
        ("1 - 40*x*exp(-x^2/2)", {"x": (-60, 60)}, 59.000),
    ],
)
def test_a_far_well_is_weighed(drift, domain, mean, method):
    density = pf.steady(pf.SDE.parse(f"dx = ({drift}) dt + sqrt(2) dW", domain=domain), method=method)
    assert density.mean() == pytest.approx(mean, rel=0.002)


def test_a_far_well_of_a_model_of_functions():
    sde = pf.SDE(lambda t, x: -x - 1125 * (x - 9) * jnp.exp(-((x - 9) ** 2) / 0.08), 2**0.5, dim=1)
    assert pf.steady(sde).mean() == pytest.approx(6.6307, rel=0.001)


def test_no_barrier_is_too_high_in_one_variable():
    density = pf.steady(pf.SDE.parse("dx = (x - x^3 + 1e-5) dt + 0.01 dW"))
    assert density.probability("x > 0") == pytest.approx(1 / (1 + np.exp(-0.4)), abs=1e-3)


def test_a_cycle_round_a_stable_point_is_weighed():
    assert pf.steady(pf.SDE.parse(CYCLES, {"s": 0.016**0.5})).expect("r2") == pytest.approx(3.9928, rel=0.002)


def test_a_far_well_in_three_variables(tmp_path):
    pf.steady(along_a_diagonal(FAR.format("u")), tol=0.03).save(tmp_path / "p.pflux")
    density = pf.load(tmp_path / "p.pflux")
    u = np.linspace(-8, 12, 200_001)
    exact = np.exp(60 * np.exp(-2 * (u - 10) ** 2) - u**2 / 2)
    for text, values in (("u", u), ("u < 5", u < 5)):
        found = (density.probability if "<" in text else density.expect)(text)
        assert abs(found - exact @ values / exact.sum()) < found.error < 1.5 * found


@pytest.mark.parametrize("method", ["score", "paths"])
def test_wells_that_cannot_be_weighed_are_refused(method, no_deadline):
    with pytest.raises(pf.NotConverged, match="cut off|forget|wells"):
        pf.steady(
            along_a_diagonal(FAR.format("u"), turning=1),
            0.1,
            method,
            max_seconds=25 if method == "score" else 12,
        )


@pytest.mark.parametrize(
    ("text", "radii"),
    [
        (CYCLES.replace("s dW", "dW"), [0, 2]),
        ("dx = v dt; dv = (x - x^3 - 0.05v) dt + dW", [1]),
        ("H = (x^2 + v^2)/2; dx = v dt; dv = (-x - (1 + H^2)v) dt + dW", [0]),  # and not on its slow manifold
        ("dx = -sign(x - 700) dt + dW", [700]),
        # Far out these oscillators lose very little in a turn, which makes no cycle.
        ("dx = v dt; dv = (-x + 2.5x^3 - x^5 - 0.2v - 0.3u) dt + 0.5 dW; du = (v - u) dt", [0, 1.4]),
        ("dx = v dt; dv = (x - x^3 - 0.02v + u) dt; du = -10u dt + dW", [1]),
        (CYCLES.replace("s dW", "dW") + "; dz = -5z dt + dW3", [0, 2]),
        ("g = 1e9exp(-((x - 300)^2 + (y - 400)^2)/1e-4)\n"
         "dx = (-x - g*(x - 300)) dt + dW1; dy = (-y - g*(y - 400)) dt + dW2", [0, 500]),
    ],
)  # fmt: skip
def test_the_search_finds_each_attractor_and_nothing_else(x64, rng, text, radii):
    sde = pf.SDE.parse(text)
    found = find_attractors(sde.generator, np.full(sde.dim, 0.1), np.full(sde.dim, 0.3), rng)
    assert np.unique(np.linalg.norm(found.orbits, axis=1).round(1)).tolist() == radii


def test_a_stiff_cycle_is_found_without_its_slow_manifold(x64, rng):
    sde = pf.SDE.parse("dx = v dt; dv = (5(1 - x^2)v - x) dt + dW")
    assert np.abs(
        find_attractors(sde.generator, np.zeros(2), np.ones(2), rng).orbits[:, 0]
    ).max() == pytest.approx(2, rel=0.05)


def test_a_wrinkle_in_a_far_valley_is_no_attractor(x64):
    scale = np.array([0.48698051, 0.95332724, 1.15833738])
    flow = attractors._Flow(domains.wall().sde().generator, np.zeros(3), scale, None)
    x = np.linspace(4e4, 6e4, 2000)
    with np.errstate(all="ignore"):
        assert not len(flow.stable_among(np.column_stack([x, 0.4 * x**2, 0 * x])))


@pytest.mark.parametrize("pull", ["(1e7 - x)", "sign(1e7 - x)"])
def test_a_very_far_well_is_found(x64, rng, pull):
    generator = pf.SDE.parse(f"dx = {pull} dt + dW1; dy = -y dt + dW2").generator
    np.testing.assert_allclose(
        find_attractors(generator, np.zeros(2), np.ones(2), rng).points[0], [1e7, 0], 1e-6, 5
    )
