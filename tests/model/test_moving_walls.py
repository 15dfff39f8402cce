import numpy as np
import pytest

import probflux as pf
from benchmarks.fitting import between

CLOSING = pf.SDE.parse(
    "dx = (0.7 - 2x) dt + dW", {"B": 1.2}, between("-B*exp(-t/2)", "B*exp(-t/2)"), initial={"x": 0}
)


def test_a_passage_between_walls_that_close_in():
    found = pf.first_passage(CLOSING, tol=1e-4)
    own = found.mean_time, found.probability("x.upper"), found.survival(1)
    assert own == pytest.approx((0.924307, 0.790756, 0.403343), abs=1e-4)


def test_an_evolution_and_paths_are_in_the_models_own_variable(tmp_path):
    pf.evolve(CLOSING, 20).save(tmp_path / "e.pflux")
    evolution, x = pf.load(tmp_path / "e.pflux"), CLOSING.simulate(20, 3000, times=21).x[..., 0]
    p = evolution.at(1)
    assert (p.mass, p.domain.bounds[0, 1]) == pytest.approx((0.403343, 1.2 * np.exp(-0.5)), rel=1e-3)
    assert (np.isfinite(x[:, 1]).mean(), np.nanstd(x[:, 1])) == pytest.approx(
        (p.mass, p.cov().item() ** 0.5), abs=0.025
    )
    assert evolution.at(19).mass == 0 and np.isnan(x[:, -1]).all()


def test_a_wall_that_moves_steadily_is_a_drift():
    line = pf.SDE(
        lambda t, x: 0 * x, 1.0, names=["x"], domain={"x": {"upper": "1 - 2t", "upper_wall": "absorbing"}}
    )
    assert pf.first_passage(line, {"x": 0}).mean_time == pytest.approx(0.5, rel=1e-3)
    # A piston at the speed 1 gathers the paths in a layer, whose density falls as exp(−2d).
    piston = pf.SDE.parse("dx = dW", domain={"x": {"lower": "t"}})
    assert pf.evolve(piston, 15, {"x": 0.5}).at(15).mean() == pytest.approx(15.5, abs=2e-3)


def test_walls_that_meet_end_every_path():
    sde = pf.SDE.parse("dx = 0.3 dt + dW", domain=between("t - 1", "1 - t"), initial={"x": 0})
    found = pf.first_passage(sde)
    assert found.survival(1) < 1e-4 and pf.evolve(sde, 2).at(0.5).mass == pytest.approx(
        found.survival(0.5), rel=0.01
    )


@pytest.mark.parametrize(("method", "tol"), [("quadrature", 1e-5), ("grid", 1e-3)])
def test_a_uniform_start(method, tol):
    """Brownian motion from x takes 1 − x² to leave (−1, 1)."""
    sde = pf.SDE.parse("dx = dW", domain=between(-1, 1), initial={"x": {"lower": -0.4, "upper": 0.2}})
    assert pf.first_passage(sde, method=method, tol=tol).mean_time == pytest.approx(0.96, rel=tol)


def test_a_uniform_start_may_fill_its_range():
    whole = {"x": {"lower": -1, "upper": 1}}
    assert pf.first_passage(pf.SDE.parse("dx = dW", domain=between(-1, 1)), whole).mean_time == pytest.approx(
        2 / 3, rel=1e-3
    )
    for domain in ((-1, 1), {"lower": -1, "upper": 1, "periodic": True}):
        level = pf.evolve(pf.SDE.parse("dx = dW", domain={"x": domain}), 1, whole).at(0.01)
        assert level.pdf([-0.99, 0, 0.9]) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.steady(CLOSING), "depends on t"),
        (lambda: pf.first_passage(CLOSING, until="x > 0.5"), "whose walls move"),
        (lambda: pf.SDE.parse("dx = dW", domain=between(-1, "2 - (t > 1)")), "can't jump"),
        (
            lambda: pf.evolve(pf.SDE.parse("dx = dW", domain={"x": (-1, "1 - t")}), 3, {"x": 0}),
            "meet near t = 2",
        ),
        (lambda: CLOSING.start({"x": {"lower": 0.2, "upper": 0.1}}), "lower ≤ upper"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()
