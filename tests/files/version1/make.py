"""Write a file of format version 1 for each kind of fit, and what mlnet reported for it.

It needs mlnet 0.1.0, the last version to write that format. The files must never be made again
with a later one.
"""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from reported import QUANTITIES, labels
from scipy import sparse

import mlnet
from mlnet.data import response
from mlnet.estimators import plan
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links
from mlnet.results import storage

HERE = Path(__file__).parent
KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
WITHOUT_DATA = ["joint_exact", "joint_blockwise", "rank0", "formula", "pair_effects", "fusion"]
WITHOUT_DATA += ["published", "mode3", "cluster_two_way", "family_by_layer"]


def draw(n=14, T=6, rank=1, size=0.7, **options):
    """The matrices wander, so that every dimension is strong and differs between layers."""
    path = np.random.default_rng(0).normal(np.diag([1, 0.7][:rank]), 0.3, (T, rank, rank))
    return mlnet.simulate(n, T, rng=1, **{"connection": size * path} | options)


def counts(**options):
    return draw(**{"family": Poisson(), "level": 1.5, "size": 0.5} | options)


def fit(data, rank=1, model=None, cls=mlnet.MultilayerLSM, **options):
    arguments = {"rank": rank, "family": data.family, "trials": data.trials} | (model or {})
    return cls(data.endog, data.exog, **arguments).fit(**options)


def blockwise(data, rank=1, model=None):
    budget, plan.MOST_BYTES = plan.MOST_BYTES, 0
    results = fit(data, rank, model)
    plan.MOST_BYTES = budget
    assert results.plan.influence == "blockwise"
    return results


def from_formula():
    table = counts(coef=[0.2]).to_frame()
    rng = np.random.default_rng(2)
    table = table.assign(
        sender="n" + table.sender.astype(str),
        receiver="n" + table.receiver.astype(str),
        layer=table.layer + 2001,
        dist=np.exp(table.x1.round(1)),
        kind=rng.choice(list("abc"), len(table)),
        weeks=rng.integers(1, 3, len(table)),
    ).iloc[5:]
    return mlnet.MultilayerLSM.from_formula(
        "y ~ np.log(dist) + C(kind)",
        table,
        **KEYS,
        rank=1,
        family=Poisson(),
        exposure="weeks",
        absent="missing",
    ).fit()


def sparse_layers():
    """Layers stay sparse only if they are too large to be made dense, so that limit is lowered."""
    layers = [sparse.csr_array(np.nan_to_num(each)) for each in counts(level=0.5).endog]
    limit, response.MOST_CELLS_READ = response.MOST_CELLS_READ, 0
    model = mlnet.MultilayerLSM(layers, rank=1, family=Poisson())
    response.MOST_CELLS_READ = limit
    assert type(model.endog).__name__ == "SparseLayers"
    return model.fit()


def dated(zone):
    return fit(counts(), model={"layers": pd.date_range("2020-01-27", periods=6, tz=zone)})


def clustered(groups):
    return fit(counts(coef=[0.2]), cov_type="cluster", cov_kwds={"groups": groups})


BY_LAYER = [Gaussian(), Poisson(), Gamma(links.Log()), Tweedie(links.Log(), 1.3)] * 2
FITS = {
    "joint_exact": lambda: fit(counts(T=9, rank=2), 2),
    "joint_blockwise": lambda: blockwise(counts(n=18, T=9, rank=2, coef=[0.2]), 2),
    "rank0": lambda: fit(counts(coef=[0.2, -0.1]), 0),
    "formula": from_formula,
    "pair_effects": lambda: fit(
        counts(connection=np.linspace(-1, 1, 6)[:, None, None], coef=[0.2], pair_effects=True),
        model={"pair_effects": True},
    ),
    "pair_effects_rank0": lambda: fit(
        counts(coef=[0.2, -0.1], pair_effects=True), 0, {"pair_effects": True}
    ),
    "undirected": lambda: fit(counts(n=16, rank=2, directed=False), 2),
    "bipartite": lambda: fit(counts(n=(12, 15)), model={"bipartite": True}),
    "common_connection": lambda: fit(counts(rank=2), 2, {"common_connection": True}),
    "missing_cells": lambda: fit(counts(missing=0.1, level=0.3), model={"self_loops": True}),
    "no_degree_effects": lambda: fit(draw(degree_rank=0), model={"degree_rank": 0}),
    "fusion": lambda: fit(draw(n=18, degree_rank=1), model={"degree_rank": 1}),
    "published": lambda: fit(
        draw(n=18, degree_rank=1), model={"degree_rank": 1}, method="published"
    ),
    "mode3": lambda: fit(counts(n=12, T=20, degree_rank=1), cls=mlnet.Mode3LSM),
    "family_by_layer": lambda: fit(draw(T=8, family=BY_LAYER, level=1, scale=0.3)),
    "negative_binomial": lambda: fit(
        counts(family=NegativeBinomial(alpha=0.2)), model={"family": NegativeBinomial()}
    ),
    "trials": lambda: fit(draw(family=Binomial(), trials=10)),
    "hc0": lambda: fit(counts(coef=[0.2]), cov_type="HC0"),
    "nonrobust": lambda: fit(draw(), cov_type="nonrobust"),
    "uncorrected": lambda: fit(counts(), bias_correction=False, cov_kwds={"use_correction": False}),
    "cluster_one_way": lambda: clustered("sender"),
    "cluster_two_way": lambda: clustered(("sender", "receiver")),
    "sparse_layers": sparse_layers,
    "time_zone": lambda: dated("Europe/Paris"),
    # Version 0.1.0 wrote this one, and could not load it.
    "dateutil_zone": lambda: dated("dateutil/Europe/Paris"),
}


def report(results):
    """Whatever this kind of fit can answer."""
    numbers = {}
    for name, compute in QUANTITIES.items():
        with suppress(ValueError, AttributeError):
            values = np.ravel(np.asarray(compute(results), dtype=float))
            numbers[name] = [float(f"{value:.10g}") for value in values]
    return {"labels": labels(results), "numbers": numbers}


if __name__ == "__main__":
    assert storage.FORMAT_VERSION == 1
    reports = {}
    for name, make in FITS.items():
        results = make()
        assert results.converged and results.clear_entries.all(), name
        results.save(HERE / f"{name}.mlnet")
        reports[name] = report(results)
        if name in WITHOUT_DATA:
            results.save(path := HERE / f"{name}_without_data.mlnet", include_data=False)
            reports[path.stem] = report(mlnet.load(path))
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in reports.items()]
    (HERE / "reported.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
