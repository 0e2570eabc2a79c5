"""What a coefficient in each layer costs, beside one for all layers. It needs MLNET_DATA.

python benchmarks/varying.py
"""

import os
import time
import tracemalloc
from pathlib import Path

import pandas as pd

import mlnet

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
CONTROLS = "cntg + lang + clny"
#: The network, the formula with one coefficient and with many, and the model.
JOBS = [
    ("agtpa_gravity", f"np.log(dist) + {CONTROLS}", f"np.log(dist) + {CONTROLS}", {}),
    ("agtpa_gravity", "rta", "np.log(dist) + rta", {"pair_effects": True}),
    ("us_travel_weekly", "np.log(dist)", "np.log(dist)", {}),
    ("us_travel_weekly", "1", "np.log(dist)", {"pair_effects": True}),
]


def cost(table, terms, options):
    """The least processor time of three runs on one thread, and the peak memory of a fourth."""

    def run():
        started = time.process_time()
        model = mlnet.MultilayerLSM.from_formula(
            f"value ~ {terms}", table, **KEYS, rank=0, family=mlnet.families.Poisson(), **options
        )
        model.fit(n_jobs=1)
        return time.process_time() - started

    seconds = min(run() for _ in range(3))
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


if __name__ == "__main__":
    print("| network | layers | pair effects | without `varying` | with it |\n" + "|---" * 5 + "|")
    for name, plain, varying, options in JOBS:
        table = pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))
        costs = (
            cost(table, plain, options),
            cost(table, varying, options | {"varying": "np.log(dist)"}),
        )
        cells = [name, table.layer.nunique(), "yes" if options else "no", *costs]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
