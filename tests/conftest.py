import gc
import os
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import mlnet
from mlnet.engine.sweep import serial_blas
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links
from mlnet.inference import plan
from mlnet.models import options as fit_options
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
def one_core():
    """On data this small, threads and processes only cost time. Tests of them set ``n_jobs``."""
    # Later collections then skip the objects of all the imported packages.
    gc.freeze()
    with serial_blas(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit_options, "available_cores", lambda: 1)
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
        jackknife_share=1,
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


def counts(rng, entries=(0.5, 0.35), n=40, n_layers=8, **options):
    """Poisson data whose layers all have the same diagonal matrix."""
    connection = np.tile(np.diag(entries), (n_layers, 1, 1))
    options = {"family": Poisson(), "level": 2, "connection": connection} | options
    return mlnet.simulate(n, n_layers, rng=rng, **options)


def with_node_shocks(rng, wobble=0.3, slopes=0.15, **options):
    """Positions wobble from layer to layer, and each sender has its own slope around 0.3."""
    rng = np.random.default_rng(rng)
    data = counts(rng, coef=[0.3], **options)
    truth = data.truth.structure

    def noise(mean, rng):
        sender, receiver = (rng.normal(z, wobble, (len(mean), *z.shape)) for z in truth.positions)
        shift = sender.mT @ truth.connection @ receiver
        shift -= truth.sender.T @ truth.connection @ truth.receiver
        shift += rng.normal(0, slopes, (mean.shape[1], 1)) * data.exog["x1"]
        return rng.poisson(mean * np.exp(shift))

    return replace(data.truth, noise=noise).draw(rng)


def with_latent_covariate(rng, entry, deviation):
    """The covariate, whose coefficient is 0.3, is the latent term's pattern plus some noise."""
    rng = np.random.default_rng(rng)
    truth = counts(rng, (entry, entry), coef=[0.3]).truth
    x = rng.normal(truth.structure.sender.T @ truth.structure.receiver, deviation, (8, 40, 40))
    return replace(truth, exog={"x1": x}).draw(rng)
