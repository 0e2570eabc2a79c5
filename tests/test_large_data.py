import os
import signal
import tracemalloc

import dask.array
import numpy as np
import pytest
import zarr
from conftest import fit
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse

import mlnet
from mlnet.data import response
from mlnet.engine import cluster, storage, tiles
from mlnet.families import Binomial, Poisson
from mlnet.optimize import point

DATA = mlnet.simulate(50, 8, rank=2, degree_rank=1, family=Poisson(), level=1, rng=0)


@pytest.fixture
def small_tiles(monkeypatch, blockwise):
    """Make small data take the paths of large data."""
    monkeypatch.setattr(tiles, "LAYER_TILE_CELLS", 1500)
    monkeypatch.setattr(tiles, "PAIR_TILE_VALUES", 10_000)
    monkeypatch.setattr(cluster, "GATHERED_CELLS", 10_000)
    for module in (storage, response):
        monkeypatch.setattr(module, "MAX_CELLS_READ", 3000)


def assert_same(found, expected):
    """To a hundredth of a standard error, and far closer."""
    assert_allclose(found.params / expected.bse, expected.tvalues, atol=1e-4)
    assert_allclose(found.bse, expected.bse, rtol=1e-5)
    assert_allclose(found.sender_positions_bse, expected.sender_positions_bse, rtol=1e-5)
    for call in ("wald_test", "L[1] = L[6]"), ("compare_nodes", 0, 1):
        tests = (getattr(each, call[0])(*call[1:]) for each in (found, expected))
        assert_allclose(*(test.statistic for test in tests), rtol=1e-4)


def model_of(y, **options):
    return mlnet.MultilayerLSM(y, **{"rank": 2, "family": Poisson()} | options)


@pytest.mark.parametrize("degree_rank", [None, 1])
@pytest.mark.parametrize("kind", ["sparse", "zarr", "dask"])
def test_streamed_data_give_the_fit_in_memory(small_tiles, tmp_path, kind, degree_rank):
    y = {
        "sparse": lambda: list(map(sparse.csr_array, DATA.endog)),
        "zarr": lambda: zarr.array(DATA.endog, chunks=(3, 20, 50), store=tmp_path / "y"),
        "dask": lambda: dask.array.from_array(DATA.endog, chunks=(3, 20, 50)),
    }[kind]()
    results = model_of(y, degree_rank=degree_rank).fit()
    assert_same(results, model_of(DATA.endog, degree_rank=degree_rank).fit())
    results.save(tmp_path / "saved")
    assert_same(mlnet.load(tmp_path / "saved"), results)


def test_sparse_layers_lack_their_absent_nodes_in_every_tile(small_tiles):
    present = np.random.default_rng(0).random((8, 50)) > 0.1
    layers = storage.SparseLayers.of(list(DATA.endog), (present, present))
    expected = np.where(present[:, :, None] & present[:, None], DATA.endog, np.nan)
    for tile in tiles.by_layer(layers.shape) + tiles.by_pair_block(layers.shape, 4, False):
        assert_allclose(layers[tile], expected[tile])
    assert_allclose(layers[np.array([5, 2])][:, :, :], expected[[5, 2]])


def test_sparse_layers_are_never_dense_at_once(monkeypatch):
    monkeypatch.setattr(point, "CACHE_BYTES", 0)
    rng, (n_layers, n) = np.random.default_rng(0), (60, 700)
    layers = [
        sparse.random_array((n, n), density=0.02, rng=rng, format="csr") for _ in range(n_layers)
    ]
    tracemalloc.start()
    results = model_of(layers, rank=0).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.converged and peak < 8 * n_layers * n * n / 2


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(host="127.0.0.1", **options) as local,
        Client(local) as client,
    ):
        yield client


def on_cluster(y):
    return dask.array.from_array(y, chunks=(2, 30, -1))


@pytest.mark.parametrize("degree_rank", [None, 1])
def test_a_cluster_gives_the_fit_in_memory(client, small_tiles, tmp_path, degree_rank):
    y = np.where(np.random.default_rng(0).random(DATA.endog.shape) < 0.02, np.nan, DATA.endog)
    results = model_of(on_cluster(y), degree_rank=degree_rank).fit()
    expected = model_of(y, degree_rank=degree_rank).fit()
    assert isinstance(results.model.endog, cluster.ClusterLayers)
    assert_same(results, expected)
    assert str(results.summary()) == str(expected.summary())
    assert_allclose(results.predict(), expected.predict(), rtol=1e-5)
    with pytest.raises(ValueError, match="include_data=False"):
        results.save(tmp_path / "saved")
    results.save(tmp_path / "saved", include_data=False)
    assert_allclose(mlnet.load(tmp_path / "saved").bse, results.bse)


def test_a_cluster_takes_undirected_data_with_covariates(client, monkeypatch):
    monkeypatch.setattr(tiles, "LAYER_TILE_CELLS", 1600)
    data = mlnet.simulate(40, 8, family=Binomial(), directed=False, coef=[0.5], rng=0)
    model = model_of(on_cluster(data.endog), exog=data.exog, family=Binomial())
    assert not model.directed
    assert_same(model.fit(n_starts=1), fit(data, n_starts=1))


def test_a_bad_cell_on_a_cluster_is_named(client, small_tiles):
    y = DATA.endog.astype(float)
    y[6, 40, 3] = -9
    with pytest.raises(ValueError, match=r"such as -9\.0 from 40 to 3 in layer 6"):
        model_of(on_cluster(y))


def test_the_layers_never_come_to_the_client(client, small_tiles, monkeypatch):
    monkeypatch.setattr(cluster.ClusterLayers, "_fetch", None)
    model = model_of(on_cluster(DATA.endog))
    assert np.isfinite(model.fit().bse).all()
    assert len(set().union(*client.who_has(model.endog._chunks).values())) == 2


def test_a_fit_outlives_a_worker(client, small_tiles, monkeypatch):
    model, sweeps, run = model_of(on_cluster(DATA.endog)), [], cluster.ClusterLayers.run
    holder = client.who_has(model.endog._chunks[:1]).popitem()[1][0]
    victim = client.run(os.getpid)[holder]

    def run_and_kill(layers, *arguments, **options):
        sweeps.append(None)
        for number, result in enumerate(run(layers, *arguments, **options)):
            if (len(sweeps), number) == (8, 0):
                os.kill(victim, signal.SIGKILL)
            yield result

    monkeypatch.setattr(cluster.ClusterLayers, "run", run_and_kill)
    assert_same(model.fit(), model_of(DATA.endog).fit())
    assert len(sweeps) > 8 and victim not in client.run(os.getpid).values()
