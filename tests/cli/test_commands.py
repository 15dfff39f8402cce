import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import probflux as pf
from probflux.cli import app

MODEL = 'title = "Decay $\\\\x$"\nequations = """\ndx = -k*(x - 1) dt + dW\n"""\n[parameters]\nk = 1\n'


@pytest.fixture
def probflux():
    """In this process, which saves its import. An empty cache folder keeps the command from setting one."""
    jax.config.update("jax_compilation_cache_dir", "")
    yield lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    jax.config.update("jax_compilation_cache_dir", None)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "my model.toml").write_text(MODEL)
    return tmp_path / "my model.toml"


def test_solve_show_and_plot(python, probflux, model, tmp_path):
    result, picture = tmp_path / "r.pflux", tmp_path / "r.png"
    run = python("-m", "probflux", "steady", model, "--set", "k=2", "--json", "-o", result)
    summary = json.loads(run.stdout)
    assert (run.returncode, run.stderr, summary["names"], summary["converged"]) == (0, "", ["x"], True)
    assert summary["mean"] + summary["sd"] == pytest.approx([1, 0.5], rel=0.01) and summary["error"] < 0.01
    assert "Itô" in probflux("show", result, "-o", tmp_path / "r.html").stdout
    assert probflux("sample", result, "-o", tmp_path / "r.csv").exit_code == 0
    header, *rows = (tmp_path / "r.csv").read_text().splitlines()
    assert header == "x" and np.mean(list(map(float, rows))) == pytest.approx(1, abs=0.02)
    assert probflux("plot", result, "-o", picture).exit_code == 0 and picture.read_bytes()[1:4] == b"PNG"


def test_a_missed_tol_is_saved_and_marked(probflux, model, tmp_path):
    run = probflux("steady", model, "--tol", "1e-9", "--max-seconds", "0.01", "-o", tmp_path / "r.pflux")
    assert run.exit_code == 3 and "NOT CONVERGED" in run.stdout
    assert not pf.load(tmp_path / "r.pflux").report.converged


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        (MODEL.replace("k*", "kk*"), [], 2, "line 3: unknown name 'kk'"),
        (MODEL, ["--set", "kk=2"], 2, "did you mean 'k'"),
        (MODEL, ["-o", "nowhere/r.pflux"], 2, "can't be written"),
        (MODEL, ["--set", "k=-1"], 4, "x escapes"),
    ],
)
def test_a_refusal_is_one_message_and_loses_nothing(
    probflux, model, tmp_path, text, options, status, message
):
    model.write_text(text)
    (old := tmp_path / "old.pflux").write_text("old")
    run = probflux("steady", model, "-o", old, *options)
    assert (run.exit_code, run.stdout, old.read_text()) == (status, "", "old")
    assert message in run.stderr and "Traceback" not in run.stderr


def test_evolve(probflux, model, tmp_path):
    assert probflux("evolve", model, "--until", "1").exit_code == 2
    model.write_text(MODEL + "[initial]\nx = { mean = 3, sd = 0.5 }\n")
    run = probflux("evolve", model, "--until", "0.5", "--json", "-o", tmp_path / "r.pflux")
    summary = json.loads(run.stdout)
    exact = [1 + 2 * math.exp(-0.5), math.sqrt(0.5 - 0.25 / math.e)]
    assert summary["t"] == 0.5 and summary["mean"] + summary["sd"] == pytest.approx(exact, rel=0.005)
    assert pf.load(tmp_path / "r.pflux").t_end == 0.5
    assert (
        probflux("plot", tmp_path / "r.pflux", "--times", "0.1,0.2", "-o", tmp_path / "r.svg").exit_code == 0
    )
    assert "t = 0.2" in (tmp_path / "r.svg").read_text("utf-8")


def test_examples(probflux, tmp_path):
    assert "Duffing oscillator" in probflux("example").stdout
    (tmp_path / "m.toml").write_text(probflux("example", "duffing").stdout)
    assert pf.SDE.from_file(tmp_path / "m.toml").names == ("x", "v")


def test_check_prints_the_model_as_understood(probflux, model):
    assert "dx = -k*(x - 1) dt + dW" in probflux("check", model).stdout
    model.write_text(MODEL.replace("+ dW", "+ sqrt(x) dW"))
    run = probflux("check", model)
    assert run.exit_code == 2 and "line 3: the noise of x is not finite" in run.stderr


def test_passage(probflux, model):
    model.write_text(probflux("example", "decision").stdout)
    summary = json.loads(probflux("passage", model, "--json").stdout)
    assert summary["mean_time"] == pytest.approx(0.5031303, rel=1e-3) and summary["converged"]


def test_a_sweep_keeps_the_points_that_worked(probflux, model, tmp_path):
    run = probflux("sweep", model, "--over", "k=-1,2", "--json", "-o", tmp_path / "s.pflux")
    assert run.exit_code == 3 and json.loads(run.stdout)["sd"] == [[None], [pytest.approx(0.5, rel=0.01)]]
    assert pf.load(tmp_path / "s.pflux")[0] is None


@pytest.mark.parametrize(
    ("sign", "in_a_save"), [(signal.SIGINT, False), (signal.SIGKILL, False), (signal.SIGKILL, True)]
)
def test_a_solve_that_is_stopped_loses_nothing(probflux, model, home, tmp_path, sign, in_a_save):
    (output := tmp_path / "r.pflux").write_text("old")
    checkpoint = tmp_path / "r.checkpoint.pflux"
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from probflux.api import checkpoint; from probflux.solvers.meshfree import training;"
        "checkpoint.INTERVAL = 0; training.TRAINING = training.TrainingSettings(round_steps=5);"
        "from probflux.cli import app; app()"
    )
    if in_a_save:  # the second save dies half written
        program = (
            "import os; sync = os.fsync;"
            "die = lambda file: (os.ftruncate(file, 999), os.kill(os.getpid(), 9));"
            "os.fsync = lambda file: (sync(file), setattr(os, 'fsync', die));"
        ) + program
    options = ["steady", str(model), "--method", "score", "-o", str(output)]
    environment = {**os.environ, "XDG_CACHE_HOME": str(home)}
    with subprocess.Popen(
        [sys.executable, "-c", program, *options, "--tol", "1e-12"], env=environment
    ) as solve:
        while solve.poll() is None and (in_a_save or not checkpoint.exists()):
            time.sleep(0.05)
        solve.send_signal(sign)
    assert not pf.load(checkpoint).report.converged
    if sign == signal.SIGINT:
        assert solve.returncode == 3 and not pf.load(output).report.converged
    else:
        assert output.read_text() == "old"
        assert probflux(*options).exit_code == 0 and not checkpoint.exists()
        assert pf.load(output).report.steps <= 5


def test_an_example_is_written_to_a_file_and_utf_16_is_explained(probflux, tmp_path):
    assert probflux("example", "duffing", "-o", path := tmp_path / "m.toml").exit_code == 0
    assert pf.SDE.from_file(path).names == ("x", "v")
    path.write_text(path.read_text("utf-8"), "utf-16")
    run = probflux("check", path)
    assert run.exit_code == 2 and "PowerShell's > writes UTF-16" in run.stderr


def test_another_solve_with_the_same_output_leaves_the_checkpoint(probflux, model, tmp_path):
    output, checkpoint = tmp_path / "r.pflux", tmp_path / "r.checkpoint.pflux"
    assert probflux("sweep", model, "--over", "k=-1,2", "-o", output).exit_code == 3
    before = checkpoint.read_bytes()
    model.write_text(MODEL.replace("x - 1", "x - 2"))
    run = probflux("sweep", model, "--over", "k=2", "-o", output)
    assert run.exit_code == 2 and "r.checkpoint.pflux: holds the work on another model" in run.stderr
    model.write_text(probflux("example", "decision").stdout)
    assert probflux("passage", model, "-o", output).exit_code == 0
    assert checkpoint.read_bytes() == before


@pytest.mark.parametrize(
    "options", [["--kind", "corner", "--times", "0.1", "-o", "r.png"], ["--times", "0.1", "-o", "r.gif"]]
)
def test_a_plot_option_that_can_have_no_effect_is_refused(probflux, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = probflux("plot", Path(__file__).parents[1] / "saved/evolution-grid-1.pflux", *options)
    assert run.exit_code == 2 and "--times" in run.stderr
