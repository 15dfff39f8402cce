import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import gamma, norm

import probflux as pf
from probflux.numerics.calls import float64
from probflux.numerics.deadline import OutOfTime, deadline_at
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.stepper import SDIRKStepper
from probflux.solvers.grid.wells import WellReduction
from probflux.solvers.mesh.axis import Axis
from probflux.solvers.mesh.spline import SplineDensity

ENDS = st.sampled_from(["reflecting", "absorbing", "periodic"])
SWIRL = pf.SDE.parse("dx = sin(x + y) dt + (1 + cos(y)/3) dW1; dy = cos(x) dt + 0.4 dW1 + 0.6 dW2")
OU = pf.SDE.parse("dx = -x dt + sqrt(2) dW")


@settings(max_examples=15)
@given(ENDS, ENDS, st.integers(0, 99))
def test_mass_leaves_only_by_the_exits(one, other, seed):
    rng = np.random.default_rng(seed)
    mesh = tuple(Axis(np.r_[0, rng.uniform(1, 1.3, 12).cumsum()], (end, end)) for end in (one, other))
    gains, exits = float64(lambda: FiniteVolumeOperator(SWIRL.generator, mesh).apply(0.0, rng.random(144)))()
    assert abs(gains.sum() + exits.sum()) < 1e-11 * np.abs(gains).sum()


def test_the_order_in_space_is_at_least_four(x64):
    errors = []
    for cells in (40, 80):
        axis = Axis(3 * np.sinh(np.linspace(-1.6, 1.7, cells + 1)), ("reflecting",) * 2)
        found = WellReduction(FiniteVolumeOperator(OU.generator, (axis,)), np.zeros((1, 1))).steady()
        found /= (axis.integral @ found).sum()
        errors.append(np.abs(found - norm.pdf(axis.centres)) @ axis.widths)
    assert np.log2(errors[0] / errors[1]) > 3.7


def test_the_order_in_time_is_four(x64):
    axis = Axis(np.linspace(-8, 8, 81), ("reflecting",) * 2)
    stepper, ends = (
        SDIRKStepper(FiniteVolumeOperator(pf.SDE.parse("dx = (sin(3t) - x) dt + dW").generator, (axis,))),
        [],
    )
    for steps in (8, 16, 128):
        p = norm.pdf(axis.centres, 1)
        for k in range(steps):
            p = stepper.step(k / steps, p, 1 / steps).p
        ends.append(p)
    assert 3.5 < np.log2(np.abs(ends[0] - ends[2]).sum() / np.abs(ends[1] - ends[2]).sum()) < 4.5


def test_a_table_is_the_same_function_in_jax(x64, solved):
    table = solved("duffing", "grid").distribution
    assert isinstance(table, SplineDensity)
    x = np.array([[0.3, -1.0], [5.0, 2.0], [-40.0, 0.1]])
    np.testing.assert_allclose([table.log_density(point) for point in x], table.logpdf(x))


def test_a_weakly_damped_oscillator_is_not_widened():
    sde = pf.SDE.parse("dx = v dt; dv = (-x - 0.01v) dt + sqrt(0.02) dW")
    np.testing.assert_allclose(pf.steady(sde, 0.002).cov(), np.eye(2), atol=0.002)
    square = pf.steady(sde).expect("x^2")
    assert abs(square - 1) < square.error < 0.02


@pytest.mark.parametrize(
    ("text", "log_density"),
    [
        ("dx = (x - x^3 + 0.002) dt + 0.1 dW", lambda x: 200 * (x**2 / 2 - x**4 / 4 + 0.002 * x)),
        ("dx = -3 sign(x - 1) dt + dW", lambda x: -6 * np.abs(x - 1)),
    ],
    ids=["a barrier of 50 kT", "a drift that jumps"],
)
def test_hard_cases_keep_within_their_error(text, log_density):
    density, line = pf.steady(pf.SDE.parse(text)), np.linspace(-3, 4, 14001)
    exact = np.exp(log_density(line))
    assert (
        np.trapezoid(np.abs(density.pdf(line) - exact / np.trapezoid(exact, line)), line) < 2 * density.error
    )


def test_a_narrow_part_of_the_start_is_not_stepped_over():
    start = pf.Mixture([0.95, 0.05], [pf.Gaussian(0, 1), pf.Gaussian(3, 1e-6)])
    assert pf.evolve(OU, 1, start).at(1).mean() == pytest.approx(0.15 / np.e, abs=0.002)


def test_a_strongly_singular_wall():
    density = pf.steady(pf.SDE.parse("dx = (0.2 - x) dt + sqrt(2x) dW", domain={"x": {"lower": 0}}))
    np.testing.assert_allclose(density.pdf([1e-6, 0.1, 3]), gamma(0.2).pdf([1e-6, 0.1, 3]), rtol=0.01)


def test_a_moment_that_lies_far_out():
    found = (
        pf.evolve(pf.SDE.parse("dx = x/2 dt + x dW", domain={"x": {"lower": 0}}), 3, {"x": 1})
        .at(3)
        .expect("x^2")
    )
    assert abs(found - np.exp(6)) < found.error < 0.1 * found


def test_wells_with_no_path_between_them_are_refused():
    with pytest.raises(pf.NotConverged, match="not linked"):
        pf.steady(pf.SDE.parse("dx = (x - x^3) dt + 0.01 dW"), method="grid")


def test_running_out_of_time_is_not_blamed_on_the_wells():
    operator = FiniteVolumeOperator(OU.generator, (Axis(np.linspace(-5, 5, 21), ("reflecting",) * 2),))
    operator.matrices(0.0)  # so that only the factorisation is left to notice
    with deadline_at(0), pytest.raises(OutOfTime):
        WellReduction(operator, np.zeros((1, 1)))
