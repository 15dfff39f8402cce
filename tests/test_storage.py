import json
from dataclasses import fields
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.stats import norm

import probflux as pf
from benchmarks import problems
from probflux.results import files, storage

SAVED = Path(__file__).parent / "saved"
QUESTIONS = (
    "[p.logpdf([3, 0.5]), p.error, p.expect('b*x^2').value, *p.current([3, 0.5]), *p.sample(1)[0], *p.mean()]"
)


def test_a_new_process_gets_the_same_values(duffing, tmp_path, python):
    duffing.save(path := tmp_path / "a result.pflux")
    run = python(
        "-c", f"import json, probflux as pf; p = pf.load({str(path)!r}); print(json.dumps({QUESTIONS}))"
    )
    assert json.loads(run.stdout) == eval(QUESTIONS, {"p": duffing})
    assert pf.load(path).report == duffing.report


def test_a_marginal_is_saved_as_one(duffing, tmp_path):
    duffing.marginal("v").save(path := tmp_path / "v.pflux")
    assert pf.load(path).pdf(0.3) == duffing.marginal("v").pdf(0.3)


def test_functions_are_passed_again(ring, tmp_path):
    (problem, density), point = ring, [0.5, 0.5, 0.5, 0.4]
    density.save(path := tmp_path / "ring.pflux")
    assert pf.load(path).pdf(point) == density.pdf(point)
    assert (pf.load(path, sde=problem.sde()).current(point) == density.current(point)).all()
    with pytest.raises(pf.ModelError, match="sde="):
        pf.load(path).current(point)
    with pytest.raises(pf.ModelError, match="another model"):
        pf.load(path, sde=problems.ring().sde())


def test_a_density_from_paths_of_format_1_opens():
    density = pf.load(SAVED / "density-paths-1.pflux")
    assert density.pdf(1.5) == pytest.approx(norm.pdf(0.5), rel=0.05)


@pytest.mark.parametrize("method", ["score", "grid", "chains"])
def test_a_density_of_format_1_opens(method):
    density, line = pf.load(SAVED / f"density-{method}-1.pflux"), np.linspace(-1, 3, 9)
    np.testing.assert_allclose(density.pdf(line), norm.pdf(line, 1), rtol=0.01)
    assert density.expect("x - centre") == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("method", ["score", "flow", "grid", "moments"])
def test_an_evolution_of_format_1_opens(method):
    evolution, line = pf.load(SAVED / f"evolution-{method}-1.pflux"), np.linspace(-1, 2, 9)
    np.testing.assert_allclose(evolution.at(0.5).pdf(line), norm.pdf(line, np.exp(-0.5)), rtol=0.02)


def test_a_passage_and_a_sweep_of_format_1_open():
    assert pf.load(SAVED / "passage-1.pflux").density(0.3, "x.lower") == pytest.approx(0.377457, rel=1e-3)
    np.testing.assert_allclose(pf.load(SAVED / "sweep-1.pflux").mean(), [[0], [2]], atol=1e-3)


def test_labels_open_from_format_2_and_are_empty_before_it():
    old, new = (pf.load(SAVED / f"density-grid-{version}.pflux") for version in (1, 2))
    assert (old.label("x"), new.label("x")) == ("x", "position (µm)")
    assert new.pdf(1.5) == pytest.approx(norm.pdf(0.5), rel=0.01)


def test_a_flipped_bit_is_noticed(tmp_path):
    content = bytearray((SAVED / "density-grid-1.pflux").read_bytes())
    content[-20] ^= 1
    (tmp_path / "p.pflux").write_bytes(content)
    with pytest.raises(pf.ModelError, match="damaged"):
        pf.load(tmp_path / "p.pflux")


def test_bad_files_are_named(duffing, tmp_path, monkeypatch):
    duffing.save(path := tmp_path / "p.pflux")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(pf.ModelError, match="damaged"):
        pf.load(path)
    with pytest.raises(pf.ModelError, match="can't be read"):
        pf.load(tmp_path / "none.pflux")
    with monkeypatch.context() as future:
        future.setattr(storage, "VERSION", storage.VERSION + 1)
        duffing.save(path)
    with pytest.raises(pf.ModelError, match="newer"):
        pf.load(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "p.pflux").write_text("old")
    with pytest.raises(OSError, match="full"), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("the disk is full")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_the_stored_classes_keep_their_fields():
    records = (*storage._RECORDS, pf.Density, pf.Evolution, pf.Passage, pf.Sweep)
    found = {record.__name__: " ".join(field.name for field in fields(record)) for record in records}
    assert found == json.loads((SAVED / "fields-1.json").read_text())


def own_law():
    return pf.Law(lambda x: jax.scipy.stats.norm.logpdf(x[0], 1.0), lambda n, seed: norm(1.0).rvs(n, seed))


@pytest.mark.parametrize(("name", "kept"), json.loads((SAVED / "numbers.json").read_text()).items())
def test_a_saved_file_gives_the_numbers_that_it_gave_when_it_was_made(name, kept):
    network = eqx.nn.MLP(1, "scalar", 8, 2, jax.nn.silu, key=jax.random.key(1))
    result = pf.load(SAVED / f"{name}.pflux", network=network, initial=own_law())
    density = result.at(kept["t"]) if "t" in kept else result
    integrated = "t" in kept or name.startswith("marginal")  # on demand, so only within its error
    assert result.error == kept["error"]
    np.testing.assert_allclose(
        density.logpdf(kept["x"]), kept["logpdf"], 0, result.error if integrated else 1e-9
    )
    np.testing.assert_allclose(density.mean(), kept["mean"], 0, max(result.error, 1e-3))
