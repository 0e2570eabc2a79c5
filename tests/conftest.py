import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import mlnet
from mlnet.engine.sweep import serial_blas
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links
from mlnet.inference import plan
from mlnet.optimize.point import Point

matplotlib.use("Agg")
KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
#: For `mlnet.simulate`. The last two take the generic path.
OTHER_FAMILIES = [
    {"family": Binomial(links.Probit())},
    {"family": Binomial(links.CLogLog())},
    {"family": NegativeBinomial(alpha=0.5), "level": 1},
    {"family": Gamma(links.Log()), "scale": 0.5},
    {"family": Tweedie(links.Log(), 1.5), "level": 1},
    {"family": Poisson(links.Sqrt()), "level": 6, "strength": 0.3},
    {"family": Gamma(), "level": 6, "strength": 0.3, "scale": 0.05},
]


INDEFINITE = np.array([[0.5, 0.1, 0.2], [0.1, 0.15, 0.6], [0.2, 0.6, 0.2]])
POSITIVE = np.array([[0.7, 0.2], [0.2, 0.5]])


def blocks_of(*sizes):
    return np.repeat(range(len(sizes)), sizes)


def family_id(case):
    family = case["family"] if isinstance(case, dict) else case
    return f"{type(family).__name__}-{type(family.link).__name__}"


@pytest.fixture(scope="session", autouse=True)
def serial_references():
    """The reference computations are small, and threaded BLAS only slows them."""
    with serial_blas():
        yield


@pytest.fixture(params=[Gaussian, Poisson, Binomial], ids=lambda family: family.__name__)
def family(request):
    return request.param()


@pytest.fixture
def blockwise(monkeypatch):
    """Take the path of large data on small data."""
    monkeypatch.setattr(plan, "takes_exact_influence", lambda *_: False)


@pytest.fixture(params=["exact", "blockwise"])
def influence(request):
    if request.param == "blockwise":
        request.getfixturevalue("blockwise")
    return request.param


@pytest.fixture(scope="session")
def real_table():
    def read(name, file="edges.csv.gz"):
        folder = Path(os.environ.get("MLNET_DATA", ""), name)
        if not folder.is_dir():
            pytest.skip(f"no real networks: set MLNET_DATA to a folder that holds {name}")
        return pd.read_csv(folder / file)

    return read


def fit(data, rank=2, model=None, cls=mlnet.MultilayerLSM, **options):
    """Fit a simulation with its own family and covariates."""
    own = {"family": data.family, "trials": data.trials, "bipartite": data.truth.bipartite}
    own["pair_effects"] = data.truth.pair_effects is not None
    arguments = {"rank": rank} | own | (model or {})
    return cls(data.endog, data.exog, **arguments).fit(**options)


def maximum(results):
    """The likelihood at the estimates of a joint fit without the bias correction."""
    form, estimate = results.model.form, results.estimate
    return Point(*form.problem(results.sample, results.model.likelihood, estimate.uncorrected))


def plain_sandwich(observed):
    """The policy under which the exact covariance is the textbook one."""
    return mlnet.Policy(
        max_persistence=0 if observed else np.inf,
        negligible_leverage=0,
        sparse_layers=False,
        regressor_noise=False,
        omitted_effects=False,
    )


def assert_same_fit(first, second, tolerance=1e-5):
    for name in ("params", "bse", "pvalues", "sender_positions", "receiver_positions_bse"):
        values = (np.asarray(getattr(results, name)) for results in (first, second))
        np.testing.assert_allclose(*values, rtol=tolerance, atol=tolerance, err_msg=name)


def with_path(path, n=40, rng=0, **options):
    """Gaussian data whose matrices are diag(1, 0.7) plus a ``(T, 2, 2)`` path."""
    return mlnet.simulate(n, len(path), connection=np.diag([1, 0.7]) + path, rng=rng, **options)
