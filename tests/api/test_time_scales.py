"""Relaxation, correlation and transition, against formulas, quadrature and each other."""

import json
from importlib.resources import files

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import erfi
from typer.testing import CliRunner

import probflux as pf
from benchmarks.time_scales import double_well, oscillator, slanted_well
from probflux.cli import app

OU = pf.SDE.parse("dx = -x dt + dW")


def example(name):
    return pf.SDE.from_file(files("probflux") / f"examples/{name}.toml")


@pytest.mark.parametrize(
    ("sde", "exact"),
    [
        (double_well(0.1), [-0.0335453, -0.927372, -1.680263]),
        (double_well(1 / 160), [-2 / 1.05590e18]),
        (example("washboard"), [-0.573443 + 0.518031j, -0.573443 - 0.518031j, -1.503807 + 1.382601j]),
        # These modes lie where a second well has just vanished, 100 kT up.
        (pf.SDE.parse("dx = (x - x^3 + 0.5) dt + 0.15 dW"), [-0.603017, -1.409208]),
        (example("cir"), [-1.5, -3, -4.5, -6]),
        (pf.SDE.parse("dx = -x dt + sqrt(0.2*(1 + x^2)) dW"), [-1, -1.8]),  # a power tail, and yet a gap
        (pf.SDE.parse("da = dW", domain={"a": {"periodic": True}}), [-0.5, -0.5, -2, -2]),
        (pf.SDE.parse("dx = -2e4*(x - 1) dt + 1e-3 dW"), [-2e4, -4e4]),
        (pf.SDE.parse("dx = -x dt + dW1; dy = -y dt + dW2"), [-1, -1, -2]),
        # Real eigenvalues lie nearer to zero than the slowest ones do.
        (oscillator(0.2), [-0.1 + 3.99**0.5 * 1j, -0.1 - 3.99**0.5 * 1j, -0.2]),
    ],
)
def test_eigenvalues(sde, exact):
    found = pf.relaxation(sde, len(exact), 1e-3 if sde.dim == 1 else 0.01)
    assert found.eigenvalues == pytest.approx(exact, rel=max(found.error, 1e-5), abs=0)
    assert found.timescales == pytest.approx(-1 / np.real(exact), rel=max(found.error, 1e-5))


def test_modes_are_hermite_functions():
    found, x = pf.relaxation(OU, 2), np.linspace(-3, 3, 13)
    first = found.mode(0, x)
    assert first * np.sign(first[-3]) == pytest.approx(x * np.exp(-(x**2)), abs=1e-3)
    assert found.mode(1, x) / found.mode(1, 0) == pytest.approx((1 - 2 * x**2) * np.exp(-(x**2)), abs=1e-4)
    assert found.mode(0, 1e3) == 0


def test_a_double_wells_correlation():
    found = pf.correlation(double_well(0.1), "x", tol=1e-3)
    numbers = *found.at([0, 10, -10]), found.spectrum(1), found.time
    assert numbers == pytest.approx([0.871363, 0.596350, 0.596350, 0.087083, 28.5575], rel=1e-5)
    assert isinstance(found.spectrum(1), float)


def test_a_deep_wells_correlation_is_a_telegraph_signals():
    found = pf.correlation(double_well(1 / 160), lambda x: x[0] > 0)
    assert (found.at(0), found.time) == pytest.approx((0.25, 1.05590e18 / 2), rel=1e-3)


def test_a_jump_in_the_quantity():
    t = np.array([0, 0.1, 1, 3])
    found = pf.correlation(OU, "sign(x)")
    assert found.at(t) == pytest.approx(2 / np.pi * np.arcsin(np.exp(-t)), abs=max(found.error, 1e-3))


def test_a_sharp_peak_has_its_height_and_a_cross_spectrum_its_phase():
    omega = np.array([0.5, 1.9, 2, 2.1, 3])
    exact = 1 / ((4 - omega**2) ** 2 + (0.1 * omega) ** 2)
    found = pf.correlation(oscillator(0.1), "x")
    assert found.spectrum(omega) == pytest.approx(exact, rel=found.error)
    cross = pf.correlation(oscillator(0.5), "x", "v")
    assert cross.spectrum(2) == pytest.approx(2j, rel=cross.error)
    assert cross.at(0.5) < 0 < cross.at(-0.5) and np.isnan(cross.time)


def test_a_transition_in_one_variable():
    found = pf.transition(double_well(0.025), "x < -0.8", "x > 0.8", 1e-3)
    assert (found.rate, found.committor(0.1)) == pytest.approx((9.79427e-6, 0.731546), rel=1e-4)
    assert found.current([-0.3, 0, 0.5]) == pytest.approx(found.rate / 2, rel=1e-2)
    assert list(found.committor([-1, 1])) == pytest.approx([0, 1], abs=1e-6) and np.isnan(found.committor(99))


def test_a_target_far_beyond_the_densitys_range():
    found = pf.transition(OU, "x < 0", "x > 7")
    resistance = np.sqrt(np.pi) / 2 * erfi(7)
    assert found.rate == pytest.approx(0.5 / np.sqrt(np.pi) / resistance, rel=found.error, abs=0)


def test_a_thin_piece_of_a_region_counts():
    whole, thin = (pf.transition(OU, "x < -1", target) for target in ("x > 1", "1 < x < 1.001 or x > 3"))
    assert thin.rate == pytest.approx(whole.rate, rel=whole.error + thin.error)


def test_a_current_round_a_circle_breaks_detailed_balance():
    """With a constant drift each arc has a formula, and the way against the drift carries less."""
    sde = pf.SDE.parse("da = dt + dW", domain={"a": {"lower": 0, "upper": 4, "periodic": True}})
    found = pf.transition(sde, "a < 1", "2 < a < 3")
    with_it, against_it = 0.25 / -np.expm1(-2), 0.25 / np.expm1(2)
    assert found.frequency == pytest.approx(with_it + against_it, rel=found.error)
    assert found.current([1.5, 3.5]) == pytest.approx([with_it, -against_it], abs=0.02 * with_it)
    chance = quad(lambda y: np.exp(-2 * y), 0, 0.5)[0] / quad(lambda y: np.exp(-2 * y), 0, 1)[0]
    assert found.committor(1.5) == pytest.approx(chance, abs=found.error)


def test_a_transition_off_the_axes_with_a_current():
    found = pf.transition(slanted_well(0.025), "u < -0.8", "u > 0.8")
    assert found.rate == pytest.approx(9.79427e-6, rel=found.error)
    assert found.committor([0.1 * np.cos(0.5), 0.1 * np.sin(0.5)]) == pytest.approx(0.731546, abs=found.error)
    assert len(found.plot().axes) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.transition(OU, "x < 1", "x > 0"), "overlap"),
        (lambda: pf.transition(OU, "x < 0", "x^2 < -1"), "target is empty"),
        (lambda: pf.transition(OU, "x < 0", "x >= 0"), "touch"),
        (lambda: pf.transition(OU, "x", "x > 1"), "needs a condition"),
        (lambda: pf.relaxation(pf.SDE.parse("dx = (sin(t) - x) dt + dW")), "depends on t"),
        (lambda: pf.relaxation(example("sisyphus")), "no gap"),
        (lambda: pf.relaxation(OU, 0), "from 1 to 20"),
        (lambda: pf.transition(example("ring"), lambda x: x[0] < -1, "x1 > 1"), "regions as text"),
        (lambda: pf.relaxation(example("desai-zwanzig")), "a mean over the population"),
        (lambda: pf.correlation(OU, "2"), "same everywhere"),
        (lambda: pf.correlation(OU, "log(x)"), "not finite"),
        (lambda: pf.correlation(pf.SDE.parse("dx = -0.3x dt + sqrt(1 + x^2) dW"), "x"), "no finite variance"),
    ],
)
def test_a_question_without_an_answer_is_refused(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()


@pytest.mark.parametrize(
    ("command", "key", "exact", "column"),
    [
        (["relaxation", "--modes", 1], "timescales", [1 / 0.0335453], "mode_0_real"),
        (["correlation", "--of", "x"], "time", 28.5575, "spectrum_real"),
        (["transition", "--from", "x < -1", "--to", "x > 1"], "rate", None, "committor"),
    ],
)
def test_each_command_saves_what_can_be_shown_drawn_and_exported(command, key, exact, column, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    (model := tmp_path / "m.toml").write_text('equations = "dx = (x - x^3) dt + sqrt(0.2) dW"')
    exact = exact or 1 / pf.first_passage(double_well(0.1), {"x": -1}, "x > 1").mean_time
    saved = tmp_path / "r.pflux"
    assert json.loads(run(command[0], model, *command[1:], "-o", saved, "--json"))[key] == pytest.approx(
        exact, rel=1e-2
    )
    assert "converged" in run("show", saved, "-o", tmp_path / "r.html")
    run("plot", saved, "-o", tmp_path / "r.png")
    run("export", saved, "-o", tmp_path / "r.csv")
    run("export", saved, "-o", tmp_path / "r.nc")
    assert column in (tmp_path / "r.csv").read_text().splitlines()[0].split(",")


def test_the_rate_of_a_particle_with_inertia_whose_committor_jumps():
    sde = pf.SDE.parse("dx = v dt; dv = (x - x^3 - v) dt + 0.3 dW")
    found = pf.transition(sde, "x < -0.8", "x > 0.8")
    assert found.rate == pytest.approx(0.5 / pf.relaxation(sde, 1, 0.03).timescales[0], rel=0.02)
