"""Nested dissection, against a dense solve."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_info

from probflux.numerics.arrays import lattice
from probflux.numerics.blas import one_blas_thread
from probflux.numerics.multifrontal import Multifrontal


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(4, 30), st.integers(1, 3), st.floats(0, 0.5), st.integers(0, 5))
def test_a_lattice_with_holes_and_far_entries_is_solved(rows, columns, reach, holes, far):
    rng = np.random.default_rng(rows)
    places = lattice([np.arange(rows), np.arange(columns)])
    places = places[np.argsort(rng.random(len(places)))[int(holes * len(places)) :]]
    last = np.arange(len(places)) < far
    joined = (np.abs(places[:, None] - places).max(2) <= reach) | last | last[:, None]
    matrix = joined * rng.standard_normal(joined.shape) + 20 * np.eye(len(places))
    factors, b = Multifrontal(sparse.coo_array(matrix), places, reach, last), rng.random((len(places), 2))
    np.testing.assert_allclose(matrix @ factors.solve(b), b, atol=1e-10)
    np.testing.assert_allclose(matrix.T @ factors.solve(b[:, 0], "T"), b[:, 0], atol=1e-10)


def test_blas_gets_its_threads_back_when_overlapping_limits_end():
    before, first, second = threadpool_info(), one_blas_thread(), one_blas_thread()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert all(own["num_threads"] == 1 for own in threadpool_info() if own["user_api"] == "blas")
    second.__exit__(None, None, None)
    assert threadpool_info() == before
