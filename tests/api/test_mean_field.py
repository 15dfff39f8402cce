"""Models with a mean over their own population, through every call that serves or refuses them."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import probflux as pf
from benchmarks import populations
from benchmarks.populations import CRITICAL_NOISE, DESAI_ZWANZIG, KURAMOTO, coherence
from probflux.cli import app

# The mean falls at the rate 0.5, and the variance settles at the rate 8.
LINEAR = pf.SDE.parse("dx = (-x + 3 mean(x' - x) + 0.5 mean(x)) dt + dW")


@pytest.mark.parametrize(
    "model",
    [
        populations.desai_zwanzig,
        populations.kuramoto,
        populations.active_rotators,
        populations.granular_medium,
        populations.wealth,
    ],
)
def test_known_answers_lie_within_the_claimed_error(model):
    result, true = model()
    assert true < max(result.error, 1e-5) < 0.01


def test_the_mean_that_is_felt_changes_even_in_the_first_moment_of_a_point_start():
    evolution = pf.evolve(LINEAR, 1, {"x": 50})
    for t in (0.01, 0.3, 1):
        law = stats.norm(mean := 50 * np.exp(-t / 2), np.sqrt((1 - np.exp(-8 * t)) / 8))
        x = np.linspace(*law.interval(1 - 1e-9), 1001)
        assert populations.distance(evolution.at(t), x, law.pdf(x)) < evolution.error
    assert evolution.velocity(1, mean) == pytest.approx(-mean / 2, rel=1e-3)


def test_the_noise_may_depend_on_the_population_and_a_mean_may_hold_another():
    sde = pf.SDE.parse("variance = mean((x - mean(x))^2); dx = -x dt + sqrt(1 + variance) dW")
    assert pf.evolve(sde, 1, pf.Gaussian(3, 2)).at(1).cov() == pytest.approx(1 + np.exp(-1), rel=1e-3)
    assert pf.steady(sde).cov() == pytest.approx(1, rel=1e-4)


def test_a_force_by_rank_gives_the_logistic_law():
    density = pf.evolve(pf.SDE.parse("dx = mean(sign(x' - x)) dt + dW"), 20, pf.Gaussian(0, 1)).at(20)
    x = np.linspace(-10, 10, 2001)
    assert populations.distance(density, x, stats.logistic(0, 0.5).pdf(x)) < 1.5 * density.error < 0.01


def test_one_of_several_states_is_never_given_as_the_only_one():
    with pytest.raises(pf.NoSteadyState, match="more than one(.|\n)*-0.6661(.|\n)*unstable") as refusal:
        pf.steady(DESAI_ZWANZIG)
    assert [state.mean()[0] for state in refusal.value.states] == pytest.approx(
        [-0.666138, 0, 0.666138], abs=1e-5
    )
    assert np.abs(refusal.value.states[0].current([-1, 0, 1])).max() < 1e-4
    with pytest.raises(pf.NoSteadyState, match="continuous family"):
        pf.steady(KURAMOTO)
    assert pf.steady(DESAI_ZWANZIG.with_parameters(s=1)).report.stability == "stable"


@pytest.mark.parametrize(
    "text",
    [
        "dx = (x - x^3 + 100*(mean(x) - x)) dt + 0.3 dW",  # fifty standard deviations apart
        "dx = (x - x^3 + 0.05*(mean(x) - x) + 0.01) dt + 0.18 dW",  # told apart by the weights of deep wells
        "u = (x - 1e-4)/1e-7; dx = 1e-4*(u - u^3 + mean(u) - u) dt + 2.5e-6 dW",
    ],
)
def test_states_that_are_hard_to_find(text):
    assert [state.stable for state in pf.steady_states(pf.SDE.parse(text))] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "mean", "stability"),
    [
        ("dx = (1.001 mean(x) - x) dt + dW", 0, "unstable"),  # a slow mode is no symmetry
        ("dx = (2 mean(x) - x + 1) dt + dW", -1, "unstable"),
        ("dx = -x dt + sqrt(0.4 + 0.4 mean(x^2)^2) dW", 0, "stable"),
    ],
)
def test_the_stability_of_a_linear_population(text, mean, stability):
    state = min(pf.steady_states(pf.SDE.parse(text)), key=lambda state: state.cov().item())
    assert (state.mean()[0], state.report.stability) == (pytest.approx(mean, abs=1e-3), stability)


def test_a_start_picks_the_state_that_it_reaches():
    assert pf.steady(DESAI_ZWANZIG, initial={"x": -0.01}).mean() == pytest.approx(-0.666138, abs=1e-5)
    assert coherence(pf.steady(KURAMOTO, initial={"a": 1})) == pytest.approx(0.831462, abs=1e-5)
    with pytest.raises(pf.NoSteadyState, match="balanced on an unstable"):
        pf.steady(DESAI_ZWANZIG, initial={"x": 0})


def test_a_population_that_oscillates_or_drifts_has_no_steady_state():
    rotating = pf.SDE.parse("da = (1 + 2 mean(sin(a' - a))) dt + dW", domain=populations.CIRCLE)
    with pytest.raises(pf.NoSteadyState, match="no steady state is stable"):
        pf.steady(rotating)
    with pytest.raises(pf.NoSteadyState, match="no self-consistent"):
        pf.steady(pf.SDE.parse("dx = (1 + mean(x) - x) dt + dW"))


def test_states_in_two_variables():
    """With friction 1, the place of a particle with inertia has the same steady law as one without."""
    states = pf.steady_states(pf.SDE.parse("dx = v dt; dv = (mean(x) - x^3 - v) dt + 0.8 dW"))
    assert [state.stable for state in states] == [True, False, True]
    assert states[2].mean() == pytest.approx([0.666138, 0], abs=2e-3)


def test_a_sweep_finds_the_transition_and_keeps_its_branches(tmp_path):
    pf.sweep(DESAI_ZWANZIG, "s", [1.1, 0.8]).save(tmp_path / "branches.pflux")
    found = pf.load(tmp_path / "branches.pflux")
    assert found.transitions == pytest.approx([CRITICAL_NOISE], rel=2e-3)
    assert list(found.stable[:3]) == [True, False, True] and list(found.values[:3]) == [0.8] * 3
    assert len(set(found.branches)) == 3 and found.branches[1] == found.branches[-1]
    assert found.to_xarray()["order_x"].values[2] == pytest.approx(0.666138, abs=1e-5)
    assert "transition at s = 0.95" in str(found)
    legend = found.plot().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["stable", "unstable", "transition"]


def test_simulated_particles_interact():
    x = LINEAR.simulate(1, 4000, {"x": 5}, times=3).x[:, -1, 0]
    assert (x.mean(), x.var()) == pytest.approx((5 * np.exp(-0.5), 1 / 8), abs=0.04)
    sde = pf.SDE.parse("dx[i] = mean(tanh(x[i]' - x[i])) dt + 0.3 dW[i] for i in 1..3")
    assert sde.simulate(4, 500, pf.Gaussian([0] * 3, 0.01), times=3).x[:, -1].var(0) == pytest.approx(
        0.05, rel=0.25
    )


@pytest.mark.parametrize(("method", "tol"), [("flow", 0.01), ("paths", 0.05)])
def test_mesh_free_methods_follow_the_population(method, tol):
    evolution, true = populations.linear_pairs(3, method=method, tol=tol)
    assert true < min(tol, 2 * evolution.error)


def test_the_flow_takes_a_mean_over_pairs_from_its_own_particles():
    sde = pf.SDE.parse("dx = (-x + 2 mean(tanh(x' - x))) dt + dW", initial=pf.Gaussian(1, 1))
    flow, grid = pf.evolve(sde, 0.5, method="flow"), pf.evolve(sde, 0.5, tol=1e-3)
    x = np.linspace(-5, 6, 1001)
    assert populations.distance(flow.at(0.5), x, grid.at(0.5).pdf(x)) < 2 * flow.error < 0.02


PAIRS = "dx = -x dt + dW1; dy = (mean(tanh(y' - y)) - y) dt + dW2"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.first_passage(LINEAR, {"x": 0}, "x > 1"), "grid method does not serve a mean"),
        (lambda: pf.evolve(LINEAR, 1, {"x": 0}, method="score"), "score method does not serve a mean"),
        (lambda: pf.steady(LINEAR, method="paths"), "paths method does not serve a mean"),
        (lambda: pf.steady(pf.SDE.parse(PAIRS)), "pairs that does not separate in only one variable"),
        (lambda: pf.evolve(pf.SDE.parse(PAIRS), 1, pf.Point([0, 0]), method="paths"), "does not separate"),
        (lambda: pf.steady(pf.SDE.parse("dx = -x dt + dW"), initial={"x": 0}), "this has none"),
        (
            lambda: pf.SDE.parse(LINEAR.text, domain={"x": {"lower": 0, "lower_wall": "absorbing"}}),
            "can't lose",
        ),
        (
            lambda: pf.evolve(pf.SDE.parse("dx = mean(1/x) dt + dW"), 1, pf.Gaussian(1, 1)),
            r"mean\(1/x\) is infinite",
        ),
        (
            lambda: pf.evolve(pf.SDE.parse("dx = mean(1/(x - x')) dt + dW"), 1, pf.Gaussian(1, 1)),
            "is infinite",
        ),
        (lambda: pf.SDE.parse("dx = mean(log(x)) dt + dW").simulate(1, 9, pf.Gaussian(0, 1)), "has no value"),
        (lambda: pf.steady(pf.SDE.parse("dx = -x/(1 + x^2) dt + (1 + atan(mean(x^2))/9) dW")), "infinite"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()


def test_the_command_line_lists_the_states_or_picks_one(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    assert run("example", "desai-zwanzig", "-o", path := tmp_path / "model.toml").exit_code == 0
    assert "No fault" in run("check", path).output
    assert (listed := run("steady", path)).exit_code and "unstable" in listed.output
    picked = json.loads(run("steady", path, "--from-initial", "--json").stdout)
    assert picked["mean"] == pytest.approx([0.666138], abs=1e-5) and picked["stability"] == "stable"
