import csv
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import probflux as pf
from benchmarks.fitting import DECISION, FREE, WALLS, trials
from probflux.cli import app

STEPS = np.random.default_rng(0).normal(0.3 * 0.01, 0.5 * 0.1, 200)
WALK = pf.TimeSeries({"t": np.arange(201) / 100, "x": np.r_[0, STEPS.cumsum()]})
BROWNIAN = pf.SDE.parse("dx = a*b dt + s dW", {"a": 1, "b": 1, "s": 2})
DRIFT, NOISE = STEPS.mean() * 100, STEPS.std() * 10  # the exact maximum


def test_a_fit_has_the_exact_maximum_errors_and_profile(tmp_path):
    pf.fit(BROWNIAN, WALK, {"a": (-5, 5), "s": (0.01, 5)}).save(tmp_path / "fit.pflux")
    fit = pf.load(tmp_path / "fit.pflux")
    assert fit.parameters == pytest.approx({"a": DRIFT, "s": NOISE}, abs=0.01) and not fit.notes
    assert fit.standard_errors == pytest.approx({"a": NOISE / 2**0.5, "s": NOISE / 20}, rel=0.01)
    assert fit.bic - fit.aic == pytest.approx(2 * np.log(200) - 4) and abs(fit.correlations[0, 1]) < 0.02
    ratios = NOISE / np.array(fit.interval("s"))
    assert 200 * (ratios**2 - 1 - 2 * np.log(ratios)) == pytest.approx(3.84, abs=0.1)
    assert fit.plot().axes and "s_se" in next(fit.tables(2).rows())


def test_a_standard_error_that_means_nothing_is_not_a_number():
    fit = pf.fit(BROWNIAN, WALK, {"a": (-5, 5), "b": (0.5, 2), "s": (0.01, 5)}, starts=1)
    assert (
        "can't tell a and b apart" in str(fit)
        and np.isnan([fit.standard_errors[name] for name in "ab"]).all()
    )
    assert fit.standard_errors["s"] == pytest.approx(NOISE / 20, rel=0.02)
    fit = pf.fit(BROWNIAN, WALK, {"s": (1, 5)}, starts=1)
    assert "s is at its bound" in str(fit) and fit.summary().facts()["standard_errors"] == {"s": None}


def test_starts_that_disagree_are_told_of():
    fit = pf.fit(BROWNIAN, WALK, {"s": (-3, 3)}, starts=6)
    assert "starts disagree" in str(fit) and abs(fit.parameters["s"]) == pytest.approx(NOISE, rel=0.02)


def test_a_fit_that_runs_out_of_time_keeps_its_best():
    with pytest.raises(pf.NotConverged, match="ran out") as miss:
        pf.fit(BROWNIAN, WALK, {"s": (0.01, 5)}, max_seconds=1e-3)
    assert not miss.value.solution.trusted and np.isnan(miss.value.solution.standard_errors["s"])


@pytest.mark.parametrize(
    ("free", "message"),
    [
        ({"ss": (0, 1)}, "did you mean 's'"),
        ({"s": (1, 0)}, "a lower end"),
        ({"s": (0, np.inf)}, "finite"),
        ({}, "ranges of 1 to"),
    ],
)
def test_bad_ranges(free, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.fit(BROWNIAN, WALK, free)


def test_each_subject_gets_a_row_in_which_names_stay_text(tmp_path, rng):
    (model := tmp_path / "m.toml").write_text(
        'equations = "dx = v dt + dW"\n[parameters]\nv = 0\n[initial]\nx = 0\n[domain]\n'
        'x = { lower = -0.8, upper = 0.8, lower_wall = "absorbing", upper_wall = "absorbing" }\n'
        '[data]\ntime = "rt"\nwall = "upper"\nwalls = { 1 = "x.upper", 0 = "x.lower" }\ndelay = 0.3\n'
    )
    tables = {"=1+1": trials(200, rng), "b": trials(200, rng, v=-1)}
    pd.concat(pd.DataFrame(own | {"who": name}) for name, own in tables.items()).to_csv(
        data := tmp_path / "d.csv", index=False
    )
    command = ["fit", str(model), str(data), "--free", "v=-5:5"]
    assert CliRunner().invoke(app, [*command, "--by", "Who", "-o", str(tmp_path / "fits.csv")]).exit_code == 0
    rows = list(csv.DictReader((tmp_path / "fits.csv").read_text().splitlines()))
    # The exact maximum is the distance covered, over the time taken.
    exact = [0.8 * (2 * own["upper"] - 1).sum() / (own["rt"] - 0.3).sum() for own in tables.values()]
    assert [row["Who"] for row in rows] == ["'=1+1", "b"] and [
        float(row["v"]) for row in rows
    ] == pytest.approx(exact, abs=0.01)
    assert abs(json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["parameters"]["v"]) < 0.2


def test_each_subjects_series_has_a_clock_of_its_own(tmp_path):
    (model := tmp_path / "m.toml").write_text(
        'equations = "dx = s dW"\n[parameters]\ns = 1\n[data]\nkind = "time series"\n'
    )
    (data := tmp_path / "d.csv").write_text("who,t,x\na,0,0\na,1,2\na,2,0\nb,0,0\nb,1,1\nb,2,2\n")
    found = CliRunner().invoke(
        app, ["fit", str(model), str(data), "--free", "s=0.1:9", "--by", "who", "--json"]
    )
    assert [row["s"] for row in json.loads(found.stdout)] == pytest.approx([2, 1], abs=0.03)


def test_a_delay_is_found_from_a_start_at_which_the_data_are_impossible(rng):
    data = pf.ExitTimes(trials(400, rng), "rt", "upper", WALLS, "t0")
    fit = pf.fit(DECISION.with_parameters(t0=0.9, v=-3), data, FREE[DECISION])
    assert all(
        abs(own - DECISION.parameters[k]) < 3 * fit.standard_errors[k] for k, own in fit.parameters.items()
    )
