import csv
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image
from scipy.stats import norm

import probflux as pf
from probflux.io import page
from probflux.io.exports import Tables

OU = pf.SDE.parse("dx = -k*(x - 1) dt + sqrt(2) dW", {"k": 1}, initial={"x": {"mean": 3, "sd": 1}})


@pytest.fixture(scope="module")
def evolution():
    return pf.evolve(OU, 1)


def test_every_export_holds_the_same_marginals(solved, tmp_path):
    for suffix in ("csv", "npz", "nc"):
        solved("duffing", "grid").tables(21).write(tmp_path / f"p.{suffix}")
    rows = [
        row for row in csv.DictReader((tmp_path / "p.csv").read_text().splitlines()) if row["variable"] == "v"
    ]
    arrays, dataset = np.load(tmp_path / "p.npz"), xarray.load_dataset(tmp_path / "p.nc")
    np.testing.assert_allclose(arrays["p_v"], norm.pdf(arrays["v"]), atol=1e-3)
    assert [float(row["density"]) for row in rows] == arrays["p_v"].tolist() == dataset.p_v.values.tolist()
    assert dataset.p_x_v.dims == ("x", "v") and dataset.attrs["converged"]


def test_greek_names_in_netcdf(tmp_path):
    pf.steady(pf.SDE.parse("dθ = -θ dt + dW")).tables(5).write(tmp_path / "p.nc")
    assert xarray.load_dataset(tmp_path / "p.nc").p_theta.dims == ("theta",)


def test_an_evolution_as_a_dataset(evolution):
    dataset = evolution.to_xarray(times=[0, 1])
    np.testing.assert_allclose(dataset.p_x.sel(t=1), norm.pdf(dataset.x, 1 + 2 / np.e), atol=1e-3)


def test_a_sweep_with_a_gap_as_a_table(tmp_path):
    pf.sweep(OU, "k", [4, -1]).tables(9).write(tmp_path / "s.csv")
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    k, x, p = (np.array([float(row[key]) for row in rows]).reshape(2, 9) for key in ("k", "value", "density"))
    np.testing.assert_allclose(p[0], norm.pdf(x[0], 1, 0.5), atol=1e-3)
    assert k[:, 0].tolist() == [4, -1] and np.isnan(p[1]).all()


def test_a_passage_as_a_table(tmp_path):
    passage = pf.load(Path(__file__).parents[1] / "saved/passage-1.pflux")
    passage.tables(1001).write(tmp_path / "p.csv")
    table = np.genfromtxt(tmp_path / "p.csv", delimiter=",", names=True)
    assert np.interp(0.3, table["t"], table["density_x_lower"]) == pytest.approx(0.377457, rel=1e-3)
    assert passage.to_xarray().survival[0] == 1


def test_a_missing_library_is_named_with_its_install_command(evolution, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(pf.ModelError, match="pip install"):
        evolution.to_xarray()


def test_panels_and_a_film(evolution, tmp_path):
    assert [axes.get_title() for axes in evolution.plot_panels(times=[0, 1]).axes] == ["t = 0", "t = 1"]
    evolution.animate(tmp_path / "e.gif", frames=3)
    with Image.open(tmp_path / "e.gif") as film:
        assert film.n_frames == 3


def test_the_users_text_stays_text_in_a_page():
    text = "<script>alert(1)</script> $\\oops$"
    density = pf.steady(sde := pf.SDE.parse("dx = -x dt + dW", title=text, labels={"x": text}))
    assert density.plot().axes[0].get_xlabel() == text
    for html in (page.whole_page(density), density._repr_html_(), sde._repr_html_()):
        assert "<script" not in html and "&lt;script" in html
    assert "agrees with the equation" in page.whole_page(density)


def test_a_sweep_finds_a_noise_induced_transition_and_resumes(example, tmp_path):
    sde, path = example("genetic-model"), tmp_path / "s.pflux"
    first = pf.sweep(sde, "s", [1.5, 3], checkpoint=path)
    assert [len(density.modes()) for density in first] == [1, 2] and (first.errors < 0.01).all()
    again = pf.sweep(sde, "s", [1, 1.5, 3], checkpoint=path)
    assert again[2].report == first[1].report and again.plot().axes[0].get_xlabel() == "s"


def test_paths(example):
    t, x = OU.simulate(2.0, paths=3000, times=5)
    np.testing.assert_allclose(x[..., 0].mean(0), 1 + 2 * np.exp(-t), atol=0.06)
    np.testing.assert_allclose(x[..., 0].std(0), 1, atol=0.05)
    left = np.isfinite(example("decision").simulate(0.3, paths=3000, times=4).x[:, -1]).mean()
    assert left == pytest.approx(0.6394, abs=0.03)


def test_every_name_has_its_own_array_in_an_export(tmp_path):
    names = ["ẋ", "ẏ", "λ", "θ", "theta", "file", "allow_pickle"]
    tables = Tables({name: ((name,), np.array([float(k)])) for k, name in enumerate(names)}, {})
    for suffix in ("nc", "npz"):
        tables.write(tmp_path / f"p.{suffix}")
    dataset, arrays = xarray.load_dataset(tmp_path / "p.nc"), np.load(tmp_path / "p.npz")
    assert [dataset[name].item() for name in ("xdot", "ydot", "lambda", "theta_", "theta")] == [0, 1, 2, 3, 4]
    assert [arrays[name].item() for name in names] == list(range(7))


@pytest.mark.parametrize("ask", [pf.Sweep.mean, pf.Sweep.sd, pf.Sweep.plot, lambda sweep: sweep.tables(5)])
def test_a_sweep_keeps_no_pool_for_each_point(ask):
    sweep = pf.load(Path(__file__).parents[1] / "saved/sweep-1.pflux")
    ask(sweep)  # compiles and imports

    def peak(count):
        densities = tuple(replace(sweep[0]) for _ in range(count))
        longer = replace(sweep, values=np.arange(count * 1.0), results=densities, failures=(None,) * count)
        tracemalloc.start()
        try:
            ask(longer)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5) - peak(2) < 4e6  # bytes: less than one pool


@pytest.mark.parametrize("t", ["soon", None, [0.1, 0.2], np.complex128(0.5 + 1j)])
def test_a_time_that_is_no_number_is_refused(evolution, t):
    with pytest.raises(pf.ModelError):
        evolution.at(t)
