"""Power-law tails, against their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probflux as pf
from probflux.model.tails import PowerTail, is_heavy, unnormalisable_sides


@given(st.floats(0.05, 5), st.booleans())
def test_the_mass_beyond_the_end_of_a_power_law(power, at_wall):
    sign, distances = (1, np.array([0.01, 0.04])) if at_wall else (-1, np.array([50.0, 20.0]))
    tail = PowerTail.through(distances, (sign * power - 1) * np.log(distances), at_wall)
    assert tail.beyond == pytest.approx(distances[0] ** (sign * power) / power) and not tail.diverges


@pytest.mark.parametrize(
    ("drift", "heavy", "unheld"),
    [("-x", False, []), ("-x/(1 + x^2)", True, []), ("-0.4x/(1 + x^2)", True, [0, 1])],
)
def test_tails_from_the_coefficients(drift, heavy, unheld):
    generator = pf.SDE.parse(f"dx = {drift} dt + dW").generator  # p falls as |x| to twice the drift's factor
    assert is_heavy(generator, (0, 1), np.zeros((1, 1)), 1.0) == heavy
    assert unnormalisable_sides(generator, 0.0, 1.0) == unheld
