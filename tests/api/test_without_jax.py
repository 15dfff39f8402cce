"""Small models in text need neither JAX nor the other libraries that are slow to import."""

PROGRAM = """
import pickle, sys
import probflux as pf
from probflux.cli import app

assert "matplotlib" not in sys.modules
line = pf.SDE.parse("dx = k*(1 - x) dt + sqrt(x) dW", {"k": "sqrt(2)"}, {"x": {"lower": 0}}, initial={"x": 1})
plane = pf.SDE.parse("dx = (y - x) dt + dW1; dy = -y dt + dW2", initial=pf.Gaussian([0, 0], 0.02))
driven = pf.SDE.parse("dx = (x - x^3 + 0.2sin(t)) dt + dW", initial={"x": -1})
results = [pf.sweep(line, "k", [1, 2]), pf.first_passage(driven, until="x > 0")]
for sde, until in ((line, "x > 2"), (plane, "x^2 + y^2 > 1")):
    p, e = pf.steady(sde), pf.evolve(sde, 0.3)
    results += [p, e, pf.evolve(sde, 0.1, p), pf.first_passage(sde, until=until, tol=0.05), p.marginal("x")]
    x = p.sample(10)
    p.pdf(x), p.current(x), p.probability(until), p.expect("x^2"), p.modes(), p.entropy(), e.velocity(0.2, x)
    sde.simulate(1)
results.append(p.conditional(y=0))
for result in results:
    result.save("result.pflux")
    str(pickle.loads(pickle.dumps(pf.load("result.pflux", result.sde)))), result.tables(5), result.plot()
app(["example", "duffing", "-o", "duffing.toml"], standalone_mode=False)
app(["check", "duffing.toml"], standalone_mode=False)
print("imported:", *{"jax", "equinox", "scipy.stats"} & set(sys.modules))
"""


def test_one_and_two_variables_do_without_jax(python):
    run = python("-c", PROGRAM)
    assert run.stdout.splitlines()[-1:] == ["imported:"], run.stderr


def test_jax_may_first_be_needed_in_the_middle_of_a_call(python):
    program = """
import probflux as pf
p = pf.steady(pf.SDE.parse("dx = -x dt + dW"))
print(p.expect(lambda x: (1 + 1e-10 * x[0] ** 2 - 1) * 1e10))
import jax
print(jax.config.jax_enable_x64)
"""
    mean, setting = python("-c", program).stdout.splitlines()
    assert abs(float(mean.split()[0]) - 0.5) < 1e-3 and setting == "False"
