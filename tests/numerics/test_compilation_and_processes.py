"""Where probflux meets JAX and other processes."""

import gc
import multiprocessing
import os
import pickle
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import probflux as pf
from probflux.model.terms.fields import field_at
from probflux.numerics import compilation
from probflux.numerics.calls import float64
from probflux.numerics.chunks import on_all_cores

SAVED = Path(__file__).parents[1] / "saved"
RATE = 1.0


def test_the_code_of_old_models_is_freed(x64):
    def used(rate):
        field = pf.SDE(lambda t, x: -rate * x, 1, 1).generator.drift.field
        field_at(field, np.ones((1, 1)))
        return weakref.ref(field.jaxpr)

    def executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    first, *_ = map(used, range(compilation.KEPT_EXECUTABLES))
    before = executables()
    list(map(used, range(4)))
    assert executables() <= before and first() is None


def test_one_call_compiles_nothing_twice():
    traces = []
    kernel = compilation.compiled(traces.append)
    sizes = list(range(compilation.KEPT_EXECUTABLES + 3))
    float64(lambda: [kernel(size) for size in sizes * 2])()
    assert traces == sizes


def test_new_values_compile_nothing_and_products_are_in_full_precision():
    traces = []

    @compilation.compiled
    def product(matrix, note):
        traces.append(str(jax.make_jaxpr(jnp.matmul)(matrix, matrix)))
        return matrix @ matrix, note

    for size in (1, 2):
        square, note = product(size * np.eye(2, dtype=np.float32), "static")
        assert (square[0, 0], note) == (size**2, "static")
    assert len(traces) == 1 and "HIGHEST" in traces[0]


def test_an_unknown_compiler_option_costs_no_other(monkeypatch):
    monkeypatch.setattr(
        compilation, "_COMPILER_OPTIONS", {"xla_gone": True, "xla_cpu_enable_fast_math": False}
    )
    assert compilation._compiler_options.__wrapped__() == {"xla_cpu_enable_fast_math": False}


def test_worker_threads_have_the_callers_settings():
    def settings():
        return jax.config.jax_default_device, jax.config.jax_default_prng_impl, jax.config.jax_enable_x64

    with jax.default_device(device := jax.devices()[0]), jax.default_prng_impl("rbg"):
        assert on_all_cores(settings, iter([[]]), lambda value: value) == [(device, "rbg", True)]


def test_a_users_strict_settings_do_not_reach_our_code():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.debug_nans(True):
        density = pf.steady(pf.SDE.parse("dx = (1 - x) dt + sqrt(x) dW", domain={"x": {"lower": 0}}))
        assert density.mean() == pytest.approx(1, rel=0.01)
        assert pf.load(SAVED / "density-score-1.pflux").sample(1000).mean() == pytest.approx(1, abs=0.15)
        assert jax.config.jax_debug_nans


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_works_or_is_refused(python):
    run = python(
        "-c",
        """
import multiprocessing, probflux as pf
sde = pf.SDE.parse("dx = -x dt + dW")
for method in "auto", "auto", "score":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(pf.steady, [sde, 0.01, method]).get(60).report.converged)
        except pf.ModelError as error:
            print(error)
    import jax; jax.devices()
""",
    )
    before, without_jax, after = run.stdout.splitlines()
    assert before == without_jax == "True" and "spawn" in after


def test_a_truncated_file_in_the_compilation_cache_is_replaced(python, tmp_path):
    program = f"""
import os, jax, pathlib, warnings
from probflux.cli.cache import use_compilation_cache
os.environ["XDG_CACHE_HOME"] = {str(tmp_path)!r}
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for _ in range(3):
    jax.jit(lambda x: 2 * x)(1.0)
    [entry] = pathlib.Path({str(tmp_path)!r}).glob("probflux/*lambda*")
    print(entry.stat().st_size)
    os.truncate(entry, 10)
    jax.clear_caches()
warnings.warn("another warning")
"""
    run = python("-c", program)
    assert [int(size) > 10 for size in run.stdout.split()] == [True] * 3
    assert "Error reading" not in run.stderr and "another warning" in run.stderr


def answers(models, evolution, density, estimate, errors):
    with jax.enable_x64(True):
        drifts = [float(sde.generator.drift(0.0, np.ones(1))[0]) for sde in models]
    return {
        "drifts": drifts,
        "start": models[0].initial.draw(1, np.random.default_rng(0)).tolist(),
        "densities": [evolution.at(evolution.t_end).pdf(0.3), density.pdf(0.3)],
        "estimate": (estimate.value, estimate.error),
        "errors": [(type(error), str(error)) for error in errors],
        "solution": (errors[0].solution.pdf(0.3), errors[0].interrupted),
    }


def test_models_and_results_work_in_a_spawned_process():
    law = pf.Law(lambda x: jax.scipy.stats.norm.logpdf(x[0], 1.0), lambda n, seed: norm(1.0).rvs(n, seed))
    # Each model keeps the rate that it was made with, though the lambdas share one variable.
    models = [pf.SDE(lambda t, x: -rate * x, 1, 1, initial=law) for rate in (0.1, 0.2)]  # noqa: B023
    evolution, density = pf.load(SAVED / "evolution-law-2.pflux", initial=law), pf.steady(models[0])
    errors = [pf.NotConverged("late", density, True), pf.ModelError("bad"), pf.NoSteadyState("free")]
    things = models, evolution, density, density.expect("x1^2"), errors
    here = answers(*things)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(answers, *things).result() == here and here["drifts"] == [-0.1, -0.2]
        assert pool.submit(pf.steady, models[1]).result().cov()[0, 0] == pytest.approx(2.5, rel=0.01)
    assert len(pickle.dumps(density)) < 1e6  # without its pool


def global_decay(t, x):
    return -RATE * x


def test_a_model_that_cannot_cross_as_it_is_is_refused(monkeypatch):
    lock, sde = threading.Lock(), pf.SDE(global_decay, 1, 1)
    with pytest.raises(pf.ModelError, match="can't be pickled"):
        pickle.dumps(pf.SDE(lambda t, x: lock and -x, 1, 1))
    monkeypatch.setitem(globals(), "RATE", 2.0)
    with pytest.raises(pf.ModelError, match="global variable"):
        pickle.loads(pickle.dumps(sde))


@pytest.mark.parametrize("long_rows", [False, True])
def test_a_product_with_a_repeated_column_is_compiled_right(long_rows):
    # With XLA's library fusions for products, this gave wrong numbers.
    matrix, column = np.random.default_rng(0).random((2, 16, 16), np.float32)
    product = compilation.compiled(lambda a, b: a @ jnp.broadcast_to(b[:, None], (16, 80)), long_rows)
    np.testing.assert_allclose(product(matrix, column[0])[:, -1], matrix @ column[0], rtol=1e-5)
