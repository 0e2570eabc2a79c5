"""The errors of the two model classes, from dense layers to those with few edges.

python benchmarks/classes.py [--draws 10]
"""

import argparse
import time
import warnings

import numpy as np
from joblib import Parallel, delayed

import mlnet
from mlnet.families import Poisson

SETTINGS = [(100, 30, 0.0), (30, 400, 0.0), (30, 400, -2.5), (30, 400, -3.5)]


def one_draw(n, n_layers, level, seed):
    data = mlnet.simulate(
        n, n_layers, family=Poisson(), degree_rank=1, level=level, strength=0.6, rng=seed
    )
    figures = [data.endog.sum() / n_layers]
    for cls, degree_rank in ((mlnet.MultilayerLSM, None), (mlnet.Mode3LSM, 1)):
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            results = cls(data.endog, rank=2, family=Poisson(), degree_rank=degree_rank).fit(
                n_jobs=1
            )
        signs = [
            np.sign((getattr(results, name) * getattr(data, name)).sum()).to_numpy()
            for name in ("sender_positions", "receiver_positions")
        ]
        errors = (
            results.connection - data.connection * np.outer(*signs),
            results.sender_positions - data.sender_positions * signs[0],
        )
        figures += [
            *(np.sqrt(np.nanmean(np.square(e))) for e in errors),
            time.perf_counter() - started,
        ]
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    draws = parser.parse_args().draws
    columns = [
        f"{name}, {cls}" for name in ("L_t", "positions", "seconds") for cls in ("joint", "mode 3")
    ]
    print("| n | T | edges in a layer | " + " | ".join(columns) + " |\n" + "|---" * 9 + "|")
    for n, n_layers, level in SETTINGS:
        edges, *figures = np.mean(
            Parallel(-1)(delayed(one_draw)(n, n_layers, level, seed) for seed in range(draws)),
            axis=0,
        )
        cells = [
            f"{value:.{3 if i < 4 else 1}f}"
            for i, value in enumerate(np.reshape(figures, (2, 3)).T.ravel())
        ]
        print(f"| {n} | {n_layers} | {edges:.0f} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
