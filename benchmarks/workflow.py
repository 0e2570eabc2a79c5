"""Time each test, summary and figure beside the fit, and fit a year of hours.

MLNET_DATA=folder python benchmarks/workflow.py [hourly]
"""

import os
import resource
import sys
import time
import warnings
from copy import copy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from measure import header, row

import mlnet
from mlnet.families import Poisson

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}


def bikes(cls, name):
    folder = Path(os.environ["MLNET_DATA"], name)
    trips, calendar = (pd.read_csv(folder / file) for file in ("edges.csv.gz", "layers.csv"))
    options = {"layers": calendar.layer, "rank": 2, "family": Poisson()}
    return cls.from_formula("value ~ 1", trips, **KEYS, **options), calendar


def seconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def drawn(ax):
    np.ravel(ax)[0].figure.draw_without_rendering()
    plt.close("all")


def timings(model):
    """Each call gets results that have answered nothing yet."""
    labels, fits = model.layers, []
    marked = np.arange(len(labels)) % 7 >= 5
    calls = {
        "summary": lambda r: str(r.summary()),
        "compare_layers": lambda r: str(r.compare_layers(labels[3], labels[9])),
        "compare_nodes": lambda r: r.compare_nodes(*model.nodes[:2]),
        "adjacent_tests": lambda r: r.adjacent_tests(),
        "pairwise_tests": lambda r: r.pairwise_tests(),
        "compare_groups": lambda r: str(r.compare_groups(labels[marked], labels[~marked])),
        "regress_layers": lambda r: str(r.regress_layers("~ x", pd.DataFrame({"x": marked}))),
        "break_test, printed with all three nulls": lambda r: str(r.break_test()),
        "its contributions": lambda r: r.break_test().node_contributions(),
        "find_breaks": lambda r: r.find_breaks(),
        "find_breaks, constant": lambda r: r.find_breaks("constant"),
    }
    for kind in ("connection", "differences", "positions", "distances", "scree"):
        calls[f"plot_{kind}"] = lambda r, kind=kind: drawn(getattr(r, f"plot_{kind}")())
    times = {"fit": seconds(lambda: fits.append(model.fit()))}
    return times | {name: seconds(call, copy(fits[0])) for name, call in calls.items()}


def hourly():
    warnings.filterwarnings("ignore", "NaN for lack of usable cells")
    started = time.perf_counter()
    model, calendar = bikes(mlnet.Mode3LSM, "bikeshare_sf_hourly")
    results = model.fit()
    fitted = np.isfinite(results.connection_bse).all(axis=(1, 2))
    eight = calendar[fitted & calendar.layer.str.endswith("T08")]
    print(results.compare_groups(*(eight.layer[eight.weekend == each] for each in (0, 1))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.perf_counter() - started:.0f} s, {peak:.2f} GiB, {fitted.mean():.1%} with errors")


def table():
    data = mlnet.simulate(400, 50, rank=3, family=Poisson(), rng=0)
    models = {
        "bikes, joint": bikes(mlnet.MultilayerLSM, "bikeshare_sf_daily")[0],
        "bikes, mode 3": bikes(mlnet.Mode3LSM, "bikeshare_sf_daily")[0],
        "400 nodes, 50 layers": mlnet.MultilayerLSM(data.endog, rank=3, family=Poisson()),
    }
    drawn(plt.subplots()[1])
    header("seconds", *models)
    for name, times in pd.DataFrame({name: timings(m) for name, m in models.items()}).iterrows():
        row(name, *(f"{value:.2f}" for value in times))


if __name__ == "__main__":
    hourly() if sys.argv[1:] == ["hourly"] else table()
