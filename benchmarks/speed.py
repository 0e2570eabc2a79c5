"""Time mlnet's whole fit with standard errors beside its peers' point estimates.

pip install ".[benchmark]"
python benchmarks/speed.py [--n 400] [--layers 50] [--repeats 3]

The peers fit the two unfoldings at the paper's rank. Each time is the best of the repeats, which
are interleaved. The error is that of the fitted linear predictor, so stopping early shows.
"""

import argparse
import logging
import time
from functools import partial

import fastglmpca
import numpy as np
import pyttb
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import LBFGSB
from sklearn.utils.extmath import randomized_svd
from tensorly.decomposition import partial_tucker

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

RANK, DEGREE_RANK = 3, 2
UNFOLDING_RANK = RANK + DEGREE_RANK + 1


def ours(data, table=None, **options):
    options |= {"rank": RANK, "family": data.family}
    if table is None:
        model = mlnet.MultilayerLSM(data.endog, **options)
    else:
        keys = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
        model = mlnet.MultilayerLSM.from_formula("y ~ 1", table, **keys, **options)
    results = model.fit()
    assert results.converged and np.isfinite(results.bse).all()
    return lambda: results.predict(which="linear")


def both_unfoldings(fit, data):
    n_layers, n, _ = data.endog.shape
    fits = [fit(data.endog.transpose(axes).reshape(n, -1)) for axes in ((1, 0, 2), (2, 0, 1))]
    left, right = fits[0]
    return lambda: (left @ right.T).reshape(n, n_layers, n).swapaxes(0, 1)


def glmpca(matrix):
    model = fastglmpca.poisson(
        matrix.astype(np.float32),
        n_pcs=UNFOLDING_RANK,
        col_size_factor=False,
        row_intercept=False,
        progress_bar=False,
        return_model=True,
    )
    return model.U * model.d, model.V


def gcp(objective, linearize, matrix):
    matrix = matrix.astype(float)
    left, values, right = randomized_svd(linearize(matrix), UNFOLDING_RANK, random_state=0)
    start = pyttb.ktensor([left * np.sqrt(values), right.T * np.sqrt(values)])
    fit = pyttb.gcp_opt(
        pyttb.tensor(matrix), UNFOLDING_RANK, objective, LBFGSB(), init=start, printitn=0
    )[0]
    return fit.factor_matrices[0] * fit.weights, fit.factor_matrices[1]


def tucker(data):
    centred = data.endog - data.endog.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=2, keepdims=True)
    (core, (theta, phi)), _ = partial_tucker(centred, rank=[RANK, RANK], modes=[1, 2])
    return lambda: data.endog - centred + theta @ core @ phi.T


PEERS = {
    Poisson: {
        "fastglmpca": partial(both_unfoldings, glmpca),
        "pyttb": partial(
            both_unfoldings, partial(gcp, Objectives.POISSON_LOG, lambda y: np.log(y + 0.5))
        ),
    },
    Binomial: {
        "pyttb": partial(
            both_unfoldings, partial(gcp, Objectives.BERNOULLI_LOGIT, lambda y: 4 * y - 2)
        )
    },
    Gaussian: {"tensorly": tucker},
}


def error(data, eta):
    left, right = data.truth.structure.factors.thin
    off_diagonal = ~np.eye(eta.shape[1], dtype=bool)
    return np.sqrt(np.mean((eta - left.swapaxes(1, 2) @ right)[:, off_diagonal] ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=400)
    parser.add_argument("--layers", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| family | job | seconds | fastest peer / this | error |\n|---|---|---|---|---|")
    for family, peers in PEERS.items():
        shape = arguments.n, arguments.layers
        data = mlnet.simulate(*shape, rank=RANK, degree_rank=DEGREE_RANK, family=family(), rng=1)
        jobs = peers | {
            "mlnet, fusion": partial(ours, degree_rank=DEGREE_RANK),
            "mlnet, joint": ours,
            "mlnet, joint, from a table": partial(ours, table=data.to_frame()),
        }
        seconds, predictors = dict.fromkeys(jobs, np.inf), {}
        for _ in range(arguments.repeats):
            for name, job in jobs.items():
                started = time.perf_counter()
                predictors[name] = job(data)
                seconds[name] = min(seconds[name], time.perf_counter() - started)
        fastest = min(seconds[name] for name in peers)
        for name, taken in seconds.items():
            figures = f"{taken:.2f} | {fastest / taken:.1f} | {error(data, predictors[name]()):.3f}"
            print(f"| {family.__name__} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
