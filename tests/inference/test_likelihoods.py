import pickle

import numpy as np
import pytest
from scipy import linalg, stats

import probflux as pf
from benchmarks.fitting import (
    CIR,
    DECISION,
    GAMMA,
    WALLS,
    between,
    cir_loglikelihood,
    cir_series,
    decision_density,
    gamma_loglikelihood,
    trials,
)


def close(found, exact):
    return found.error < 0.1 and abs(found - exact) < 2 * found.error + 1e-3


def exact_logs(table, v=1, a=0.8, t0=0.3):
    return np.log(decision_density(table["rt"] - t0, v, a)) - 2 * v * a * (1 - table["upper"])


@pytest.mark.parametrize("count", [500, 20_000])
def test_exit_times_against_the_method_of_images(count, rng):
    data = pf.ExitTimes(table := trials(count, rng), "rt", "upper", WALLS, delay="t0")
    assert close(pf.loglikelihood(DECISION, data), exact_logs(table).sum())
    assert pf.loglikelihood(DECISION.with_parameters(t0=0.4), data) == -np.inf


def test_conditions_lapses_and_the_gradient(rng):
    table = trials(300, rng) | {"V": np.repeat([0.5, 2], 150)}
    data = pickle.loads(pickle.dumps(pf.ExitTimes(table, "rt", "upper", WALLS, "t0", lapse=0.1, horizon=2)))

    def exact(a):
        logs = [
            exact_logs({key: own[k : k + 150] for key, own in table.items()}, v, a)
            for k, v in ((0, 0.5), (150, 2))
        ]
        return np.log(0.9 * np.exp(np.concatenate(logs)) + 0.025 * (table["rt"] < 2)).sum()

    found = pf.loglikelihood(DECISION, data, gradient=True)
    assert close(found, exact(0.8)) and found.gradient.keys() == {"a", "t0"}
    assert found.gradient["a"] == pytest.approx((exact(0.8001) - exact(0.7999)) / 2e-4, rel=0.01)


def test_the_likelihood_is_smooth_where_levels_change(rng):
    data, values = pf.ExitTimes(trials(300, rng), "rt", "upper", WALLS, "t0"), np.linspace(0.7, 1.6, 40)
    logs = [pf.loglikelihood(DECISION.with_parameters(a=a), data, 0.01) for a in values]
    assert np.abs(np.diff(logs, 6)).max() < 0.1


@pytest.mark.parametrize(
    ("text", "domain", "start"),
    [
        (
            "dx = (0.7 - 2x) dt + dW",
            between("-1.2*exp(-t/2)", "1.2*exp(-t/2)"),
            {"x": {"lower": -0.2, "upper": 0.3}},
        ),
        ("dx = (0.8 - x) dt + 0.5 dW", {"x": {"upper": 1, "upper_wall": "absorbing"}}, {"x": 0}),
        ("dx = (1 + 8*(0.3 < t < 0.35)) dt + dW", between(-1, 1), {"x": 0}),
        ("dx = (1 + 300*(0.3 < t < 0.301)) dt + dW", between(-1, 1), {"x": 0}),
        ("dx = (0.5 + sign(x)) dt + dW", between(-1, 1), {"x": 0.2}),
        ("dx = (1 - y) dt + dW1; dy = (x - y) dt + 0.5 dW2", between(-1, 1), {"x": 0, "y": 0}),
    ],
)
def test_exit_times_against_a_passage(text, domain, start):
    sde = pf.SDE.parse(text, domain=domain, initial=start)
    passage = pf.first_passage(sde, tol=1e-3 if sde.dim == 1 else 0.03)
    t = passage.ppf(np.linspace(0.03, 0.97, 30))
    found = pf.loglikelihood(sde, pf.ExitTimes({"rt": t, "end": ["x.upper"] * 30}, wall="end"))
    assert found == pytest.approx(np.log(passage.density(t, "x.upper")).sum(), abs=0.1)
    assert found.error < 0.1


@pytest.mark.parametrize(("gap", "s"), [(1e-5, 0.25), (0.02, 0.25), (1, 0.25), (0.1, 0.5)])
def test_a_series_against_the_cir_formula(gap, s, rng):
    series = cir_series(400, gap, rng, s)
    assert close(
        pf.loglikelihood(CIR.with_parameters(s=s), pf.TimeSeries(series)),
        cir_loglikelihood(series, 1.5, 0.04, s),
    )


def test_an_outlier_and_a_drift_that_depends_on_time():
    sde, t, x = (
        pf.SDE.parse("dx = (sin(t) - x) dt + dW"),
        np.array([1, 1.01, 1.02, 4, 4.5]),
        np.array([0, 2, 2.1, 0, 1]),
    )
    forced, left = (np.sin(t) - np.cos(t)) / 2, np.exp(-np.diff(t))
    exact = stats.norm(forced[1:] + left * (x - forced)[:-1], np.sqrt((1 - left**2) / 2)).logpdf(x[1:]).sum()
    assert exact < -190 and close(pf.loglikelihood(sde, pf.TimeSeries({"t": t, "x": x})), exact)


def test_a_series_in_two_variables_with_noise_on_one(rng):
    jacobian, t = np.array([[0, 1], [-2, -0.7]]), np.cumsum(rng.choice([0.01, 0.5, 2.5], 60))
    steady, x, exact = linalg.solve_continuous_lyapunov(jacobian, -np.diag([0, 1])), [np.zeros(2)], 0
    for gap in np.diff(t):
        flow = linalg.expm(gap * jacobian)
        law = stats.multivariate_normal(flow @ x[-1], steady - flow @ steady @ flow.T)
        x.append(law.rvs(random_state=rng))
        exact += law.logpdf(x[-1])
    data = pf.TimeSeries(dict(zip("txv", (t, *np.transpose(x)), strict=True)))
    assert close(pf.loglikelihood(pf.SDE.parse("dx = v dt; dv = (-2x - 0.7v) dt + dW"), data), exact)


def test_a_series_with_mertons_jumps(rng):
    sde = pf.SDE.parse("dx = 0.3 dW", events=[{"rate": 1, "set": {"x": "x + normal(-0.1, 0.3)"}}])
    steps, counts = 0.3 * rng.standard_normal(20), np.arange(12)[:, None]
    exact = np.log(
        stats.poisson(0.5).pmf(counts.T) @ stats.norm(-0.1 * counts, 0.3 * np.sqrt(0.5 + counts)).pdf(steps)
    ).sum()
    assert close(
        pf.loglikelihood(sde, pf.TimeSeries({"t": np.arange(21) / 2, "x": np.r_[0, steps.cumsum()]})), exact
    )


def test_snapshots_steady_and_over_time(rng):
    x = rng.gamma(3, 0.5, 500)
    assert close(pf.loglikelihood(GAMMA, pf.Snapshots({"x": x})), gamma_loglikelihood(x, 1.5, 1))
    t = np.repeat([0.002, 0.5, 2], 50)
    law = stats.norm(np.exp(-t), np.sqrt(-np.expm1(-2 * t) / 2))
    data = pf.Snapshots({"day": t, "x": (x := law.rvs(random_state=rng))}, time="day")
    assert close(
        pf.loglikelihood(pf.SDE.parse("dx = -x dt + dW", initial={"x": 1}), data), law.logpdf(x).sum()
    )


def test_snapshots_of_one_variable_of_two(rng):
    sde, x = pf.SDE.parse("dx = v dt; dv = (-x - v) dt + sqrt(2) dW"), rng.standard_normal(100)
    assert pf.loglikelihood(sde, pf.Snapshots({"x": x})) == pytest.approx(stats.norm.logpdf(x).sum(), abs=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dx = v dt; dv = dW", "no column for v"),
        ("dx[i] = dW[i] for i in 1..3", "up to 2 variables"),
        ("x -> @ x", "row 1: x = '-1.0' lies beyond"),
    ],
)
def test_a_model_that_does_not_suit_a_series_is_refused(text, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.loglikelihood(pf.SDE.parse(text), pf.TimeSeries({"t": [0, 1], "x": [1, -1.0]}))


@pytest.mark.parametrize(
    ("drift", "integral"),
    [
        ("5*cos(2*pi*t)", lambda t: 5 * np.sin(2 * np.pi * t) / (2 * np.pi)),
        ("100*(0.37 < t < 0.38)", lambda t: np.clip(100 * (t - 0.37), 0, 1)),
        ("3*(t > -1.3)", lambda t: 3 * np.maximum(t + 1.3, 0)),
    ],
)
def test_a_series_feels_what_happens_within_a_gap(drift, integral, rng):
    t = np.r_[-2, -1.1, -1.09, -1, 0, 0.8, 0.9, 3, 9]
    kicks = rng.normal(0, np.diff(t) ** 0.5)
    data = pf.TimeSeries({"t": t, "x": integral(t) + np.r_[0, kicks.cumsum()]})
    found = pf.loglikelihood(pf.SDE.parse(f"dx = {drift} dt + dW"), data)
    exact = -(kicks**2 / np.diff(t) + np.log(2 * np.pi * np.diff(t))).sum() / 2
    assert found == pytest.approx(exact, abs=0.1) and found.error < 0.1


@pytest.mark.parametrize("late", [8, 20, 300])
def test_a_very_late_exit_has_its_true_density(late):
    data = pf.ExitTimes({"rt": [0.5, late], "upper": [1, 1]}, "rt", "upper", WALLS)
    found = pf.loglikelihood(DECISION.with_parameters(a=1), data)
    slowest_mode = np.log(np.pi / 4) + 1 - (0.5 + np.pi**2 / 8) * late
    assert found == pytest.approx(np.log(decision_density(0.5, 1, 1)) + slowest_mode, abs=0.1)


def test_data_that_would_be_misread_are_refused():
    pair, walk = pf.SDE.parse("A -> B @ A; B -> A @ 3B", initial={"A": 100, "B": 0}), pf.SDE.parse("dx = dW")
    assert np.isfinite(pf.loglikelihood(pair, pf.Snapshots({"A": [75, 74], "B": [25, 26]})))
    for sde, data, message in [
        (pair, pf.Snapshots({"A": [75, 64], "B": [25, 26]}), "row 1.*breaks a total"),
        (pair, pf.Snapshots({"B": [25, 26], "t": [1, 2]}), 'time="t"'),
        (walk, pf.TimeSeries({"t": [0, 1], "x": np.ma.masked_equal([0.1, -9], -9)}), "row 1.*missing"),
    ]:
        with pytest.raises(pf.ModelError, match=message):
            pf.loglikelihood(sde, data)
    with pytest.raises(pf.ModelError, match="sets A, which shares a conserved total"):
        pf.SDE.parse("A -> B @ A", initial={"A": 9, "B": 1}, events=[{"rate": 1, "set": {"A": "A/2"}}])


def test_names_that_are_equal_as_numbers_stay_apart():
    data = pf.Snapshots({"x": [1, 2, 3], "who": ["1.1", "1.10", "1.1"]})
    assert list(data.split("who", 9)) == ["1.1", "1.10"]


def steps_of(x, text, event):
    return pf.loglikelihood(
        pf.SDE.parse(text, events=[event]), pf.TimeSeries({"t": np.arange(len(x)), "x": x})
    )


def test_a_series_with_many_jumps_in_each_gap():
    x, counts = [0, 0.5, -0.5, 0.3, 0], np.arange(80)[:, None]
    exact = np.log(
        (stats.poisson.pmf(counts, 30) * stats.norm.pdf(np.diff(x), counts / 2 - 15, 0.3)).sum(0)
    ).sum()
    assert steps_of(x, "dx = -15 dt + 0.3 dW", {"rate": 30, "set": {"x": "x + 0.5"}}) == pytest.approx(
        exact, abs=0.05
    )


def test_a_coin_in_a_series_counts_as_two_events():
    x, ups, downs = [0, 1, 0.2, -1], np.arange(12)[:, None, None], np.arange(12)[:, None]
    chances = stats.poisson.pmf(ups, 0.1) * stats.poisson.pmf(downs, 0.9)
    exact = np.log((chances * stats.norm.pdf(np.diff(x), ups - downs, 0.5)).sum((0, 1))).sum()
    toss = {"rate": 1, "set": {"x": "x + if(uniform(0, 1) < 0.1, 1, -1)"}}
    assert steps_of(x, "dx = 0.5 dW", toss) == pytest.approx(exact, abs=0.01)
    with pytest.raises(pf.ModelError, match="several events"):
        steps_of(x, "dx = dW", {"rate": 1, "set": {"x": "x + if(uniform(0, 1) < 0.3, exponential(1), -1)"}})


@pytest.mark.parametrize("rate", ["20*(0.501 < x < 0.551)", "20*exp(-(x - 0.5)^2/0.0008)"])
def test_a_sink_that_the_nodes_miss_shows_in_the_error(rate):
    assert steps_of([0, 1, 2, 0.1, -1, 0.02, 0.5], "dx = dW", {"rate": rate, "end": True}).error > 2
