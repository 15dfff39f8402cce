"""The loop that all solvers refine by, and the budget in which they report their errors."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probflux as pf
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine

sizes = st.dictionaries(st.sampled_from("abc"), st.floats(0, 0.5))


def refined(rounds, seconds=60):
    return refine(rounds, Budget(seconds, 0.01, False))


def test_the_best_round_wins_unless_a_later_one_supersedes_it():
    first = Round("first", 0.1, False)
    assert refined([first, Round("worse", 0.2, True)]) == "first"
    assert refined([first, Round("finer", 0.2, True, supersedes=True)]) == "finer"


def test_no_round_is_begun_after_a_final_one_or_without_the_time_for_it():
    later = Round("later", 0.0, True)
    assert refined([Round("final", 0.1, True), later]) == "final"
    assert refined([Round("slow", 0.1, False, next_seconds=100), later]) == "slow"


def test_a_round_that_fails_leaves_the_best_before_it():
    def rounds(*earlier):
        yield from earlier
        raise pf.NotConverged("out of cells")

    assert refined(rounds(Round("first", 0.1, False))) == "first"
    with pytest.raises(pf.NotConverged, match="out of cells"):
        refined(rounds())


@given(sizes, sizes)
def test_errors_add_in_squares(one, other):
    assert ErrorBudget(**one).plus(**other).total == pytest.approx(math.hypot(*one.values(), *other.values()))


def test_an_error_that_is_no_number_counts_as_the_worst():
    errors = ErrorBudget(cells=0.1, range=math.nan)
    assert (errors.total, errors.largest) == (2, "range")
