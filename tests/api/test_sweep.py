import numpy as np
import pytest

import probflux as pf

OU = pf.SDE.parse("dx = -k*x dt + dW", {"k": 1}, initial={"x": 1})
WALLS = {"x": {"lower": 0, "upper": 2, "lower_wall": "absorbing", "upper_wall": "absorbing"}}


def test_evolutions(tmp_path):
    k, path = np.array([0.5, 1, 2]), tmp_path / "s.pflux"
    pf.sweep(OU, "k", k, t_end=0.7, checkpoint=path)
    found = pf.load(path)
    np.testing.assert_allclose(found.mean()[:, 0], np.exp(-0.7 * k), atol=1e-3)
    assert found[2].at(0.1).mean() == pytest.approx(np.exp(-0.2), abs=1e-3)
    assert "t = 0.7" in str(found) and found.plot().axes
    for other in ({"t_end": 1}, {}, {"t_end": 0.7, "initial": {"x": 2}}, {"until": "x < 0"}):
        with pytest.raises(pf.ModelError, match="Move or delete"):
            pf.sweep(OU, "k", k, checkpoint=path, **other)


def test_passages(tmp_path):
    v = np.array([-1, 0.5, 2])
    pf.sweep(
        pf.SDE.parse("dx = v dt + dW", {"v": 0}, WALLS), "v", v, question="passage", initial={"x": 1}
    ).save(tmp_path / "s.pflux")
    found = pf.load(tmp_path / "s.pflux")
    np.testing.assert_allclose(found.mean()[:, 0], np.tanh(v) / v, rtol=1e-3)
    np.testing.assert_allclose(found.to_xarray().probability_x_upper, 1 / (1 + np.exp(-2 * v)), atol=1e-3)
    assert len(found.plot().axes) == 2 and "mean time" in str(found)


def test_workers_give_what_one_process_gives(monkeypatch):
    sde = pf.SDE.parse("dx = (y - k*x) dt + dW1; dy = (-x - y) dt + dW2", {"k": 1})
    values, found = np.linspace(1, 1.3, 10), []
    for seconds in (0, np.inf):
        monkeypatch.setattr("probflux.api.runs.WORKERS_SECONDS", seconds)
        found.append(pf.sweep(sde, "k", values))
    np.testing.assert_allclose(*([p.pdf([0.3, 0.1]) for p in each] for each in found), rtol=1e-9)
    assert found[0][1].report.steps < found[0][0].report.steps  # it began on its neighbour's mesh


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"question": "evolve"}, "needs t_end"),
        ({"until": "y > 1"}, "y"),
        ({"t_end": -1}, "positive"),
        ({"question": "stedy"}, "steady"),
    ],
)
def test_a_bad_question_is_refused_at_once(options, cause):
    with pytest.raises(pf.ModelError, match=cause):
        pf.sweep(OU, "k", [1, 2], **options)
