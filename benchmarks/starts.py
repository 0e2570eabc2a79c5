"""How far the default fit of each real network is from the best of 20 random starts.

MLNET_DATA=folder python benchmarks/starts.py [NETWORK ...]
"""

import os
import sys
import time
import warnings
from pathlib import Path

import pandas as pd

import mlnet
from mlnet.families import Binomial, Poisson

NETWORKS = {
    "agtpa_gravity": ("value ~ np.log(dist) + cntg + lang + clny + rta", Poisson),
    "lazega": ("value ~ 1", Binomial),
    "bikeshare_sf_daily": ("value ~ 1", Poisson),
    "enron_monthly": ("value ~ 1", Poisson),
}
KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
# The first start is the default fit, and the next three come from a fit of one rank more.
N_STARTS = 1 + 3 + 20


def main():
    warnings.filterwarnings("ignore", "NaN for lack of usable cells")
    print(
        "| network | rank | penalty | seconds | shortfall | starts within 10 |"
        + "\n"
        + "|---" * 6
        + "|"
    )
    for name in sys.argv[1:] or NETWORKS:
        formula, family = NETWORKS[name]
        table = pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))
        for rank in (2, 3):
            model = mlnet.MultilayerLSM.from_formula(
                formula, table, **KEYS, rank=rank, family=family()
            )
            started = time.perf_counter()
            default = model.fit()
            seconds = time.perf_counter() - started
            assert default.converged
            options = {"penalty": default.penalty, "bias_correction": False, "cov_type": "HC0"}
            search = model.fit(start_params=default, n_starts=N_STARTS, rng=1, **options)
            own, *others = search.plan.shortfalls
            close = sum(shortfall < 10 for shortfall in others)
            figures = f"{default.penalty:g} | {seconds:.0f} | {own:.1f} | {close} of {len(others)}"
            print(f"| {name} | {rank} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
