"""PyDDM on its manual's example, in the peers' environment. Prints JSON.

python ddm_peer.py DATA.csv
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import pyddm

POINT = {"k": 9.649262, "leak": 0.253203, "B": 2.27, "c": 2.124669, "t0": 0.170556}
RANGES = {"k": (0, 20), "leak": (-5, 5), "B": (0.5, 10), "c": (0.1, 10), "t0": (0, 0.5)}


def model(parameters, step):
    return pyddm.gddm(
        drift=lambda k, leak, coh, x: k * coh - leak * x,
        noise=1,
        bound=lambda B, c, t: B * np.exp(-c * t),
        nondecision="t0",
        parameters=parameters,
        conditions=["coh"],
        dx=step,
        dt=step,
    )


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


if __name__ == "__main__":
    pyddm.set_log_level("ERROR")
    table = pd.read_csv(sys.argv[1]).query("monkey == 1 and 0.1 < rt < 1.65")
    sample = pyddm.Sample.from_pandas_dataframe(table, rt_column_name="rt", choice_column_name="correct")
    found = {}
    for step in (0.005, 0.0005):
        loss, seconds = timed(lambda step=step: pyddm.get_model_loss(model(POINT, step), sample))
        found[str(step)] = -loss, seconds
    free = model(RANGES, 0.005)
    np.random.seed(0)
    _, seconds = timed(lambda: free.fit(sample, verbose=False))
    values = dict(zip(free.get_model_parameter_names(), map(float, free.get_model_parameters()), strict=True))
    values["t0"] = values.pop("nondectime")
    found["fit"] = values, seconds
    print(json.dumps(found))
