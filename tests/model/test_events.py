import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import erf, erfcx, softmax

import probflux as pf
from benchmarks import events
from benchmarks.events import ADAPTIVE, BURSTS, DIMERS, KILLED, MERTON, NEURON, SEARCHER

RESTART = {"rate": 1, "set": {"x": 0}}


def test_a_neuron_fires_at_siegerts_rate(tmp_path):
    pf.steady(NEURON).save(tmp_path / "p.pflux")
    p = pf.load(tmp_path / "p.pflux")
    assert (p.event_rates[0], p.mass) == pytest.approx((0.250231, 1 - 0.0250231), rel=1e-4)
    late = pf.evolve(NEURON, 12).at(12)
    assert (late.event_rates[0], late.mass) == pytest.approx((p.event_rates[0], p.mass), rel=1e-3)
    with pytest.raises(pf.ModelError, match="another model"):
        pf.load(
            tmp_path / "p.pflux",
            pf.SDE.parse(
                NEURON.text, domain={"v": {"upper": 1}}, events=[{"at": "v.upper", "set": {"v": 0.5}}]
            ),
        )


@pytest.mark.parametrize(
    ("sde", "law"), [(SEARCHER, stats.laplace(0, 0.5**0.5)), (BURSTS, stats.gamma(2.5, scale=10))]
)
def test_a_steady_state_with_jumps_is_within_its_error(sde, law):
    p, x = pf.steady(sde), law.ppf((np.arange(4000) + 0.5) / 4000)
    assert np.abs(p.pdf(x) / law.pdf(x) - 1).mean() < p.error < 0.002


@pytest.mark.parametrize(("rate", "size"), [(1, 1), (20, 0.05)])
def test_a_jump_that_a_coin_decides_has_campbells_moments(rate, size):
    toss = {"rate": rate, "set": {"x": f"x + {size}*if(uniform(0, 1) < 0.3, 2, -1)"}}
    p = pf.steady(pf.SDE.parse("dx = -x dt + 0.2 dW", events=[toss]))
    assert p.mean()[0] == pytest.approx(-0.1 * rate * size, abs=3e-4)
    assert p.cov().item() == pytest.approx((0.04 + 1.9 * rate * size**2) / 2, rel=3e-3)


def test_refining_takes_jumps_to_a_small_error():
    p, x = pf.steady(BURSTS, 1e-4), (law := stats.gamma(2.5, scale=10)).ppf((np.arange(4000) + 0.5) / 4000)
    assert np.abs(p.pdf(x) / law.pdf(x) - 1).mean() < p.error


def test_an_insurer_is_ruined_with_lundbergs_chance():
    found, _ = events.ruin()
    assert found.probability() == pytest.approx(np.exp(-2 / 3 + 0.01 / 18) / 1.5, abs=found.error)
    assert found.mean_time == np.inf


def test_noiseless_growth_with_resets_has_a_density():
    ages = pf.steady(pf.SDE.parse("dx = 1 dt", domain={"x": {"lower": 0}}, events=[RESTART]))
    assert ages.pdf([0.5, 3]) == pytest.approx(np.exp([-0.5, -3]), rel=1e-3)
    with pytest.raises(pf.NoSteadyState, match="collapses"):  # here paths stay where they are put
        pf.steady(pf.SDE.parse("dx = -x dt", events=[RESTART]))


def test_doublings_make_a_power_law_with_no_variance():
    p = pf.steady(pf.SDE.parse("dx = (1 - x) dt + 0.3 dW", events=[{"rate": 0.9, "set": {"x": "2x"}}]))
    assert (mean := p.expect("x")) == pytest.approx(10, abs=mean.error) and mean.error < 0.1
    with pytest.raises(pf.ModelError, match="may be infinite"):
        p.expect("x^2")


def test_a_halving_windows_moments_relax_at_known_rates():
    sde = pf.SDE.parse("dx = 1 dt", domain={"x": {"lower": 0}}, events=[{"rate": 1, "set": {"x": "x/2"}}])
    assert pf.relaxation(sde, 2).eigenvalues == pytest.approx([-0.5, -0.75], rel=3e-4)


def test_a_far_well_is_found_under_jumps():
    sde = pf.SDE.parse(
        "dx = -x*(x - 5)*(x - 12)/30 dt + 0.4 dW", events=[{"rate": 1e-3, "set": {"x": "x + 0.01"}}]
    )
    assert pf.steady(sde).mean() == pytest.approx(pf.steady(pf.SDE.parse(sde.text)).mean(), rel=1e-4)


def test_a_gene_that_activates_itself_has_the_far_mode_that_its_bursts_make():
    burst = {"rate": "40 + 360*x^4/(40^4 + x^4)", "set": {"x": "x + exponential(0.25)"}}
    p = pf.steady(pf.SDE.parse("dx = -x dt", domain={"x": {"lower": 0}}, events=[burst]), 0.03)
    x = np.linspace(1e-3, 300, 30_001)  # Friedman, Cai and Xie's (2006) density
    assert p.mean()[0] == pytest.approx(
        softmax(39 * np.log(x) + 90 * np.log(40**4 + x**4) - 4 * x) @ x, rel=2e-3
    )


def test_slight_killing_shortens_a_rare_escape():
    text, question = "dx = (x - x^3) dt + 0.2 dW", ({"x": -1}, "x > 0.5")
    alone = pf.first_passage(pf.SDE.parse(text), *question).mean_time
    found = pf.first_passage(pf.SDE.parse(text, events=[{"rate": 1e-6, "end": True}]), *question)
    assert found.mean_time == pytest.approx(1 / (1 / alone + 1e-6), rel=1e-3)


def jumping(text, rate, value, bounds=None):
    return pf.SDE.parse(text, domain=bounds and {"x": bounds}, events=[{"rate": rate, "set": {"x": value}}])


def test_a_long_jump_goes_round_the_circle():
    far, near = (
        pf.steady(jumping("dx = (0.2 - sin(x)) dt + 0.3 dW", 1, value, {"periodic": True}))
        for value in ("x + 30", "x + 30 - 8pi")
    )
    assert far.distribution.distance(near.distribution) < near.error
    even = pf.steady(jumping("dx = 0.3 dW", 1, "x + exponential(10)", {"periodic": True}))
    assert even.pdf([1, 3, 5]) == pytest.approx(0.5 / np.pi, rel=1e-4)


@pytest.mark.parametrize(
    ("rate", "size"), [(50, "if(abs(uniform(0, 1) - 0.4) < 0.001, 3, 0)"), (300, "0.001")]
)
def test_rare_outcomes_and_tiny_jumps_add_their_mean(rate, size):
    mean = pf.steady(jumping("dx = -x dt + 0.3 dW", rate, f"x + {size}")).expect("x")
    assert mean == pytest.approx(0.3, abs=mean.error) and mean.error < 1e-3


def test_a_landing_on_an_absorbing_wall_ends_the_path():
    wall = {"lower": 0, "lower_wall": "absorbing"}
    clipped, past = (
        pf.evolve(jumping("dx = (1 - x) dt + 0.3 dW", 1, value, wall), 2, {"x": 1})
        for value in ("max(x - exponential(0.5), 0)", "x - exponential(0.5)")
    )
    assert clipped.at(2).mass == pytest.approx(past.at(2).mass, abs=past.error)


def test_a_reset_whose_rate_sets_in_at_a_threshold():
    # A cycle is the unit of time to reach 1, and then the wait for the event, which Feynman and Kac give.
    rate = pf.steady(jumping("dx = 1 dt + 0.5 dW", "10*(x > 1)", 0)).event_rates[0]
    assert rate == pytest.approx(1 / (1 + 1 / 10 + 1 / (4 + 96**0.5)), rel=1e-3)


@pytest.mark.parametrize("rate", ["2e5*(abs(x - 1) < 5e-6)", "2e5/sqrt(2pi)*exp(-(x - 1)^2/2e-10)"])
def test_a_narrow_sink_is_not_missed(rate):
    found = pf.evolve(pf.SDE.parse("dx = dW", events=[{"rate": rate, "end": True}]), 1, {"x": 0})
    z = 0.5**0.5  # the survival beside a point sink of strength 2
    assert found.at(1).mass == pytest.approx(erf(z) + np.exp(-0.5) * erfcx(3 * z), abs=3e-4)


def test_jumps_and_killing_over_time():
    assert pf.evolve(MERTON, 1).at(1).probability("x < -0.6") == pytest.approx(0.0451408, rel=0.01)
    left = pf.evolve(KILLED, 1).at(1)  # Cameron and Martin's formula gives the mass, 1/√cosh t
    assert (left.mass, left.event_rates[0]) == pytest.approx((0.805018, 0.805018 * np.tanh(1) / 2), rel=1e-3)


def test_paths_feel_each_kind_of_event():
    assert np.mean(NEURON.simulate(8, 600, times=33).x[:, 12:] == 0) == pytest.approx(0.025, abs=0.005)
    assert np.mean(MERTON.simulate(1, 8000, times=2).x[:, 1] < -0.6) == pytest.approx(0.0451, abs=0.007)
    assert np.isfinite(KILLED.simulate(1, 8000, times=2).x[:, 1]).mean() == pytest.approx(0.805, abs=0.014)


@pytest.mark.parametrize("method", ["grid", "paths"])
def test_a_passage_that_killing_ends(method):
    found = pf.first_passage(KILLED, method=method, tol=0.03)
    assert found.walls == ("event1",) and found.survival(1) == pytest.approx(0.805018, abs=found.error)


def test_a_searcher_that_restarts_takes_evans_and_majumdars_time():
    assert pf.first_passage(SEARCHER, until="x > 1").mean_time == pytest.approx(np.expm1(2**0.5), rel=1e-3)


def test_a_passage_by_jumps_alone_from_a_point():
    counter = pf.SDE.parse("dn = 0 dt", events=[{"rate": 2, "set": {"n": "n + 1"}}])
    found = pf.first_passage(counter, {"n": 0}, "n > 2.5", tol=0.03)
    assert found.survival(1) == pytest.approx(stats.gamma(3, scale=0.5).sf(1), abs=found.error)
    insurer = pf.SDE.parse("dx = 1.5 dt", events=[{"rate": 1, "set": {"x": "x - exponential(1)"}}])
    with pytest.raises(pf.ModelError, match="Give each one an sd"):
        pf.first_passage(insurer, {"x": 2}, "x < 0")


def test_a_pulse_in_a_rate_is_not_missed():
    sde = pf.SDE.parse("dx = -x dt + dW", events=[{"rate": "50*(20 < t < 20.01)", "end": True}])
    assert pf.evolve(sde, 50, pf.Gaussian([0], 0.5)).at(50).mass == pytest.approx(np.exp(-0.5), rel=0.01)


def test_bursts_relax_as_their_decay_does():
    assert pf.relaxation(BURSTS, 2).eigenvalues == pytest.approx([-1, -2], rel=2e-3)
    assert pf.correlation(BURSTS, "x").at([0, 1]) == pytest.approx(250 * np.exp([0, -1]), rel=5e-3)


def test_the_grid_and_paths_agree_on_an_adaptive_neuron():
    grid, paths = pf.steady(ADAPTIVE, 0.03), pf.steady(ADAPTIVE, 0.1, "paths")
    assert paths.event_rates[0] == pytest.approx(grid.event_rates[0], rel=0.02)
    assert paths.distribution.distance(grid.distribution) < paths.error + grid.error
    # What spikes add to w, its decay takes away. Just after a spike it is higher, by up to 0.15.
    assert 0 < 0.15 * grid.event_rates[0] / 0.2 - grid.mean()[1] < 0.15 * (1 - grid.mass)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"at": "v.upper", "set": {"v": 2}}, "lands outside the domain"),
        ({"at": "v.upper", "set": {"v": 1}}, "without end"),
        ({"at": "v.upper", "set": {"v": "v"}}, "without end"),
        ({"at": "v.lower", "set": {"v": 0}}, "is no wall"),
        ({"rate": -1, "set": {"v": 0}}, "rate is negative"),
        ({"rate": "v", "set": {"v": 0}}, "rate is negative"),
        ({"rate": 1, "set": {"v": "v + 0.5"}}, "lands outside the domain"),
        ({"rate": 1, "set": {"v": 0}, "delay": 1}, "a delay holds"),
        ({"rate": "normal(1, 1)", "end": True}, "only an event's set"),
        ({"rate": 1}, "either what it sets"),
        ({"rate": 1, "sets": {}}, "did you mean 'set'"),
    ],
)
def test_an_event_that_makes_no_sense_is_refused(event, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.steady(pf.SDE.parse("dv = -v dt + dW", domain=events.THRESHOLD, events=[event]))


def test_what_is_not_served_is_named():
    with pytest.raises(pf.ModelError, match="events with a delay"):
        pf.relaxation(NEURON)
    with pytest.raises(pf.ModelError, match="does not serve events at a rate"):
        pf.steady(SEARCHER, method="score")
    with pytest.raises(pf.NoSteadyState, match="event 1 ends paths"):
        pf.steady(KILLED)


def test_a_conserved_total_is_removed_and_follows_its_parameter(tmp_path):
    pf.steady(DIMERS).save(tmp_path / "p.pflux")
    p = pf.load(tmp_path / "p.pflux")
    assert (p.expect("Q"), p.cov().item() ** 0.5, p.expect("P + 2Q")) == pytest.approx(
        (36.459, 2.391, 100), rel=1e-3
    )
    assert not p.report.caution
    flips = pf.SDE.parse("A -> B @ A; B -> A @ 3B", {"N": 100}, initial={"A": "N", "B": 0})
    assert pf.steady(flips.with_parameters(N=400)).expect("A") == pytest.approx(300, rel=1e-4)
    with pytest.raises(pf.ModelError, match="conserved totals"):
        flips.start({"A": 5, "B": 0})
    with pytest.raises(pf.ModelError, match="conserved, so it must be known"):
        pf.SDE.parse("A -> B @ A")


def test_small_counts_are_told_of():
    assert "counts are small: M" in str(pf.steady(pf.SDE.parse("-> M @ 3; M -> @ M")).report)


def test_a_passage_of_a_species_that_starts_at_none():
    found = pf.first_passage(pf.SDE.parse("-> X @ 20; X -> @ X"), {"X": 0}, "X > 15", method="grid")

    def density(x):
        return (20 + x) ** 79 * np.exp(-2 * x)

    exact = integrate.dblquad(lambda y, x: 2 * density(y) / density(x) / (20 + x), 0, 15, 0, lambda x: x)[0]
    assert found.mean_time == pytest.approx(exact, rel=1e-3)


def test_the_grid_and_paths_agree_on_resets_jumps_and_killing_together():
    kinds = [
        {"at": "v.upper", "set": {"v": "normal(0, 0.2)"}},
        {"rate": 1, "set": {"v": "v - 0.5"}},
        {"rate": 0.3, "end": True},
    ]
    start = {"v": {"mean": 0, "sd": 0.2}}
    sde = pf.SDE.parse("dv = (1.5 - v) dt + 0.5 dW", domain={"v": {"upper": 1}}, events=kinds, initial=start)
    grid, paths = pf.evolve(sde, 1.5), pf.evolve(sde, 1.5, tol=0.08, method="paths")
    v = np.linspace(-3, 1, 401)
    assert grid.at(1.5).mass == pytest.approx(np.exp(-0.45), rel=1e-3)
    assert np.abs(grid.at(1.5).pdf(v) - paths.at(1.5).pdf(v)).sum() / 100 < paths.error + grid.error
    grid, paths = (pf.first_passage(sde, until="v < -0.6", tol=0.05, method=own) for own in ("grid", "paths"))
    assert paths.mean_time == pytest.approx(grid.mean_time, rel=paths.error + grid.error)


@pytest.mark.parametrize("rate", ["5*(x > 9.8)", "100*(7 < x < 7.01)"])
def test_paths_do_not_step_over_a_sink(rate):
    sde = pf.SDE.parse("dx = 1 dt + 0.001 dW", events=[{"rate": rate, "end": True}], initial={"x": 0})
    assert np.isfinite(sde.simulate(10, 4000, times=2).x[:, 1]).mean() == pytest.approx(1 / np.e, abs=0.025)


def test_a_neuron_without_noise_is_simulated_from_a_point():
    sde = pf.SDE.parse("dv = 1 dt", domain=events.THRESHOLD, events=[{"at": "v.upper", "set": {"v": 0}}])
    assert sde.simulate(2.5, 2, {"v": 0}, times=2).x[:, 1] == pytest.approx(0.5, abs=0.01)


def test_a_firing_rate_follows_a_sudden_change_of_pace():
    text, spike = "k = 1 + 3*(t > 1); dv = k dt + 0.3*sqrt(k) dW", {"at": "v.upper", "set": {"v": 0}}
    found = pf.evolve(pf.SDE.parse(text, domain=events.THRESHOLD, events=[spike]), 1.1, {"v": 0})
    assert found.at(1.0001).event_rates[0] == pytest.approx(4 * found.at(0.9999).event_rates[0], rel=0.01)


def test_paths_come_back_from_a_long_delay():
    spike = {"at": "v.upper", "set": {"v": 0}, "delay": 10}
    found = pf.evolve(
        pf.SDE.parse("dv = (2 - v) dt + 0.3 dW", domain=events.THRESHOLD, events=[spike]), 11, {"v": 0}
    )
    # Those that fired by 0.6 are back by 10.6, and have hardly had time to fire again.
    assert found.at(10.6).mass == pytest.approx(1 - found.at(0.6).mass, abs=0.01)
