import json
import os
import re
import stat
from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.stats import norm

import probflux as pf
from benchmarks import problems
from probflux.api.load import RESULTS
from probflux.io import files, schema, storage
from probflux.io.user_code import UserCode

SAVED = Path(__file__).parents[1] / "saved"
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


def test_an_autoregressive_density_of_format_3_opens():
    density = pf.load(SAVED / "density-autoregressive-3.pflux")
    assert density.pdf([0.5, -1]) == pytest.approx(norm.pdf(0.5) * norm.pdf(1), rel=0.05)


def test_an_evolution_in_stages_opens():
    evolution = pf.load(SAVED / "evolution-stages-6.pflux")
    for t in (0.003, 0.5):
        assert evolution.at(t).pdf(np.exp(-t)) == pytest.approx(
            norm.pdf(0, 0, (-np.expm1(-2 * t)) ** 0.5), 0.01
        )


def test_a_density_on_a_box_opens():
    assert pf.load(SAVED / "density-box-6.pflux").pdf(0.5) == pytest.approx(norm.pdf(0.5), rel=0.01)


@pytest.mark.parametrize("name", ["paths-3", "spectral-3", "transport-6"])
def test_a_saved_evolution_of_one_variable_opens(name):
    evolution, line = pf.load(SAVED / f"evolution-{name}.pflux"), np.linspace(-0.5, 2, 6)
    np.testing.assert_allclose(evolution.at(0.4).pdf(line), norm.pdf(line, np.exp(-0.4)), rtol=0.05)


def test_a_passage_of_format_3_opens():
    passage = pf.load(SAVED / "passage-3.pflux")  # Brownian motion from 0.3, between 0 and 1
    assert (passage.mean_time, passage.sd_time) == pytest.approx((0.21, 0.20149), rel=1e-3)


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


def test_the_manual_gives_every_kind_of_record_with_its_fields():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| ([^|]*) \|", (SAVED.parents[1] / "docs/format.md").read_text("utf-8")
    )
    documented = {kind: set(re.findall(r"`(\w+)`", fields)) for kind, fields in rows}
    codecs = [*schema.codecs(), *(codec for kind in RESULTS for codec in kind.codecs())]
    special = {"array", "mapping", *UserCode().readers}
    assert {kind: own for kind, own in documented.items() if kind not in special} == {
        codec.kind: set(codec.fields) for codec in codecs
    }
    assert special <= documented.keys()


def test_the_saved_files_hold_every_kind_of_record():
    trees = " ".join(json.dumps(storage._contents(path)[0]) for path in SAVED.glob("*.pflux"))
    assert (
        set(re.findall(r'"kind": "(\w+)"', trees))
        >= {codec.kind for codec in schema.codecs()} | UserCode().readers.keys()
    )


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.pflux")), ids=lambda path: path.stem)
def test_an_old_file_saved_again_is_the_same_result(path, tmp_path):
    def contents(result):
        """Every array and number, with where it lies. Models and solutions are trees of these."""
        if isinstance(result, pf.Sweep):
            return [result.values, result.failures, *map(contents, result)]
        return {**vars(result), "sde": str(result.sde)}

    (old := pf.load(path)).save(tmp_path / "new.pflux")
    assert eqx.tree_equal(contents(pf.load(tmp_path / "new.pflux")), contents(old))


def own_law():
    return pf.Law(lambda x: jax.scipy.stats.norm.logpdf(x[0], 1.0), lambda n, seed: norm(1.0).rvs(n, seed))


@pytest.mark.parametrize(("name", "kept"), json.loads((SAVED / "numbers.json").read_text()).items())
def test_a_saved_file_gives_the_numbers_that_it_gave_when_it_was_made(name, kept):
    network = eqx.nn.MLP(1, "scalar", 8, 2, jax.nn.silu, key=jax.random.key(1))
    result = pf.load(SAVED / f"{name}.pflux", network=network, initial=own_law())
    density = result.at(kept["t"]) if "t" in kept else result
    integrated = "t" in kept or name.startswith("marginal")  # on demand, so only to about its error
    assert result.error == kept["error"]
    np.testing.assert_allclose(
        density.logpdf(kept["x"]), kept["logpdf"], 0, 2 * result.error if integrated else 1e-9
    )
    np.testing.assert_allclose(density.mean(), kept["mean"], 0, max(result.error, 1e-3))


WALLED = {"text": "dx = -k*x dt + (2 + sin(x)) dW", "parameters": {"k": 1, "L": 2}}


def saved_with(sde, path):
    """Any density will do where only the model that is stored beside it matters."""
    replace(pf.load(SAVED / "density-grid-2.pflux"), sde=sde).save(path)
    return path


def functions(**options):
    return pf.SDE(lambda t, x: -x, lambda t, x: 2 + jax.numpy.sin(x)[None], names=["x"], **options)


@pytest.mark.parametrize("model", [functions, lambda **options: pf.SDE.parse(**WALLED, **options)])
def test_a_model_of_another_calculus_or_domain_is_refused(model, tmp_path):
    path = saved_with(model(domain={"x": (-5, 5)}), tmp_path / "p.pflux")
    assert pf.load(path, sde=model(domain={"x": ("-5", 5.0)})).sde
    for options, message in [
        ({"domain": {"x": (-5, 5)}, "calculus": "stratonovich"}, "Itô, not Stratonovich"),
        ({"domain": {"x": (-5, 6)}}, r"to 5 \(reflecting\), not .* to 6"),
        ({"domain": {"x": {"lower": -5, "upper": 5, "upper_wall": "absorbing"}}}, "absorbing"),
    ]:
        with pytest.raises(pf.ModelError, match=f"another model.*{message}"):
            pf.load(path, sde=model(**options))


def test_the_calculus_and_domain_of_functions_are_checked_in_format_2():
    path = SAVED / "density-functions-2.pflux"
    assert pf.load(path, sde=functions()).sde
    for other in (functions(calculus="stratonovich"), functions(domain={"x": (-5, 5)})):
        with pytest.raises(pf.ModelError, match="another model"):
            pf.load(path, sde=other)


def test_a_flow_of_format_2_takes_its_functions_again():
    sde = pf.SDE(lambda t, x: -x, 1.0, names=["x"])
    assert pf.load(SAVED / "evolution-flow-functions-2.pflux", sde).sde is sde


def test_a_subclass_of_gaussian_and_a_numpy_name_are_saved(tmp_path):
    class Narrow(pf.Gaussian):
        pass

    sde = pf.SDE.parse("dx = -x dt + dW", initial=Narrow(3, 0.1))
    pf.load(saved_with(sde, path := tmp_path / "p.pflux")).marginal(np.str_("x")).save(path)
    assert pf.load(path).sde.initial.mean.tolist() == [3]


@pytest.mark.parametrize("content", ['{"Density": null}', '{"dict": null}', "[]", '{"array": "0"}'])
def test_a_tree_that_is_no_result_is_called_damaged(content, tmp_path):
    header = {"version": "2", "content": content, "checksum": storage._checksum(content, {})}
    safetensors.numpy.save_file({}, tmp_path / "p.pflux", {"probflux": json.dumps(header)})
    with pytest.raises(pf.ModelError, match="damaged"):
        pf.load(tmp_path / "p.pflux")


def test_a_sweep_takes_its_own_model():
    sweep = pf.load(SAVED / "sweep-1.pflux")
    assert pf.load(SAVED / "sweep-1.pflux", sde=sweep.sde).values.tolist() == sweep.values.tolist()


def test_walls_and_starts_of_format_3_follow_their_parameters(tmp_path):
    sde = pf.SDE.parse(
        **WALLED, domain={"x": (-np.inf, "2*L")}, initial={"x": {"mean": "L", "sd": np.int8(1)}}
    )
    for path in (saved_with(sde, tmp_path / "p.pflux"), SAVED / "density-grid-3.pflux"):
        changed = pf.load(path).sde.with_parameters(L=3)
        assert (changed.domain.bounds.tolist(), changed.initial.mean.tolist()) == ([[-np.inf, 6]], [3])


def test_text_that_is_now_refused_opens_from_format_2_as_it_was_read(x64):
    sde = pf.load(
        SAVED / "evolution-ambiguous-2.pflux"
    ).sde  # 3E-2E + 2E1 - x(t - 1) + cos(t - 5), with E = 2
    assert sde.generator.drift(5.0, np.ones(1)) == pytest.approx(0.06 + 20 - 4 + 1)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "p.pflux").touch()
    path.chmod(mode)
    with files.replacing(path) as scratch:
        scratch.write_text("new")
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o600
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "new")


@pytest.mark.parametrize(
    ("stored", "given", "message"),
    [
        (WALLED, WALLED | {"parameters": {"k": 1.0000001, "L": 2}}, "its k is 1, not 1.0000001"),
        (WALLED, WALLED | {"text": WALLED["text"] + " + exp(-(x - 30)^2) dt"}, "the equations differ"),
        (WALLED, WALLED | {"domain": {"x": (0, 1)}}, "x runs from"),
        (None, WALLED | {"calculus": "stratonovich"}, "calculus"),
    ],
)
def test_a_checkpoint_of_another_model_is_kept(stored, given, message, tmp_path):
    path = saved_with(pf.SDE.parse(**stored) if stored else functions(), tmp_path / "c.pflux")
    before = path.read_bytes()
    with pytest.raises(pf.ModelError, match=f"another model.*{message}.*Move or delete"):
        pf.steady(pf.SDE.parse(**given), checkpoint=path)
    assert path.read_bytes() == before


def test_an_evolution_resumes_only_from_the_same_start(tmp_path):
    def model(centre, title=""):
        return pf.SDE.parse("dx = -x dt + dW", initial=pf.Mixture([1], [pf.Gaussian(centre, 1)]), title=title)

    pf.evolve(model(1), 0.1, checkpoint=(path := tmp_path / "c.pflux"))
    assert pf.evolve(model(1, "renamed"), 0.1, checkpoint=path).trusted
    with pytest.raises(pf.ModelError, match="the start differs"):
        pf.evolve(model(2), 0.1, checkpoint=path)


def test_a_sweep_loses_nothing_from_its_checkpoint(tmp_path):
    sde, path = pf.SDE.parse("dx = -k*x dt + s dW", {"k": 1, "s": 1}), tmp_path / "c.pflux"
    pf.sweep(sde, "k", [1], checkpoint=path)
    assert len(pf.sweep(sde.with_parameters(k=9), "k", [2], checkpoint=path)) == 1
    for other, name in ((sde, "s"), (sde.with_parameters(s=2), "k")):
        with pytest.raises(pf.ModelError, match="another model"):
            pf.sweep(other, name, [1], checkpoint=path)
    assert pf.load(path).sd()[:, 0] == pytest.approx([0.5, 0.5**0.5], rel=0.01)
