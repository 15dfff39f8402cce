import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from probflux.numerics.jacobian import Jacobian

PROGRAM = """
import json, sys, jax
if len(sys.argv) > 1:
    jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
import probflux as pf
p = pf.steady(pf.SDE.parse("dx = (1 - 2tanh(x) - x/4) dt + dW"), 0.03, "score")
print(json.dumps([jax.device_count(), p.error, p.pdf([k / 10 for k in range(-40, 80)]).tolist()]))
"""


def test_two_processes_give_the_answer_of_one(python):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda rank: python("-c", PROGRAM, address, rank), (0, 1)))
    runs.append(python("-c", PROGRAM))
    assert [run.returncode for run in runs] == [0, 0, 0], runs[0].stderr
    first, second, alone = (json.loads(run.stdout.splitlines()[-1]) for run in runs)
    assert first == second and (first[0], alone[0]) == (2, 1)
    assert np.abs(np.subtract(first[2], alone[2])).sum() / 10 < alone[1]


@pytest.mark.parametrize("counts", [(3,), (700, 512)])
def test_products_with_a_jacobian(x64, rng, counts):
    parts = [rng.standard_normal((count, 5)) for count in counts]
    jacobian, rows = Jacobian.stack([Jacobian.of(lambda a: a, part) for part in parts]), np.concatenate(parts)
    weights = rng.random(len(rows))
    np.testing.assert_allclose(jacobian.gram(weights), rows.T * weights**2 @ rows, atol=1e-3)
    np.testing.assert_allclose(jacobian.transposed_times(weights), weights @ rows, atol=1e-3)
    np.testing.assert_allclose(jacobian.times(rows[0]), rows @ rows[0], atol=1e-4)
