"""Saved blockmodels and embeddings answer as they did before saving."""

import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import POSITIVE, blocks_of
from numpy.testing import assert_allclose
from scipy import sparse

import mlnet
from mlnet import blockmodels as bm
from mlnet.blockmodels.multilayer import METHODS

LABELS = blocks_of(50, 30)
NODES = [f"n{i}" for i in range(80)]
DATES = pd.date_range("2020-01-01", periods=3, tz="dateutil/Europe/Paris")


def graphs(kind):
    """Three layers, the second of them empty, and an isolated node."""
    layers = bm.sample_blockmodel(LABELS, [POSITIVE] * 3, directed=kind == "directed", rng=0)
    layers = np.array(layers) * np.reshape([1, 0, 1], (3, 1, 1))
    layers[:, -1] = layers[:, :, -1] = 0
    if kind == "directed":
        return list(layers * np.random.default_rng(0).uniform(1, 2, layers.shape))
    return list(map(sparse.csr_array, layers) if kind == "sparse" else layers)


def answers(results):
    found = [results.params, results.bse, results.cov_params(), results.wald_test_terms().pvalues]
    if isinstance(results, bm.BlockModelResults):
        found += [results.labels, results.probabilities, results.degree_parameters]
        return found + ([] if results.model.weighted else [results.goodness_of_fit(0).pvalue])
    found += [results.positions, results.receiver_positions, results.position_cov("n3", "receiver")]
    found += [results.compare_nodes("n0", "n1").pvalue, results.position_region("n2").boundary(5)]
    if isinstance(results, bm.SpectralResults):
        return [*found, results.eigenvalues.astype(float)]
    if results.method in ("omnibus", "unfolded"):
        found.append(results.position_cov("n3", layer=DATES[2]))
    weights = 0 if results.weights is None else results.weights
    return [*found, weights, results.compare_layers(DATES[0], DATES[2]).pvalue]


def check(model, tmp_path, **options):
    with warnings.catch_warnings(action="ignore"):
        results = loaded = model.fit(**options)
    for _ in range(2):
        loaded.save(tmp_path / "fit.mlnet")
        loaded = mlnet.load(tmp_path / "fit.mlnet")
    assert type(loaded) is type(results) and str(loaded.summary()) == str(results.summary())
    assert loaded.model.layers.equals(model.layers) and list(loaded.model.nodes) == NODES
    assert sparse.issparse(loaded.model.graphs.layers[0]) == sparse.issparse(model.graphs.layers[0])
    for value, expected in zip(answers(loaded), answers(results), strict=True):
        assert_allclose(value, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", ["dense", "sparse", "directed"])
@pytest.mark.parametrize("method", METHODS)
def test_joint_embeddings(method, kind, tmp_path):
    if (method, kind) != ("omnibus", "directed"):
        check(bm.MultilayerEmbedding(graphs(kind), 2, method, nodes=NODES, layers=DATES), tmp_path)


@pytest.mark.parametrize(
    ("kind", "rank", "matrix", "one_step"),
    [
        ("dense", "auto", "adjacency", True),
        ("directed", 2, "adjacency", False),
        ("sparse", 2, "laplacian", False),
        ("dense", 3, "random_walk", False),
    ],
)
def test_embeddings(kind, rank, matrix, one_step, tmp_path):
    model = bm.SpectralEmbedding(graphs(kind)[0], rank, matrix, nodes=NODES)
    check(model, tmp_path, one_step=one_step)


@pytest.mark.parametrize("kind", ["dense", "sparse", "directed"])
def test_blockmodels(kind, tmp_path):
    layers, known = graphs(kind), np.array(["z", "a"])[LABELS]
    check(bm.StochasticBlockModel(layers, 2, True, nodes=NODES, layers=DATES), tmp_path)
    model = bm.StochasticBlockModel(layers[0], 2, labels=known, nodes=NODES, self_loops=True)
    check(model, tmp_path, rank=1)
