import tracemalloc

import numpy as np
import pytest
from conftest import assert_same_fit, fit
from numpy.testing import assert_allclose, assert_array_equal

import mlnet
from mlnet.engine import packing, tiles
from mlnet.engine.margins import margins
from mlnet.engine.source import Source
from mlnet.engine.sweep import Sides, narrowed
from mlnet.families import Binomial, Poisson
from mlnet.models import options
from mlnet.optimize import point


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "LAYER_TILE_CELLS", 700)
    monkeypatch.setattr(tiles, "PAIR_TILE_VALUES", 3000)


@pytest.mark.parametrize("shape", [(1, 7, 7), (40, 9, 9), (3, 61, 61)])
def test_each_order_visits_each_cell_once(shape, small_tiles):
    blocks = tiles.by_pair_block(shape, 4, bipartite=False)
    mirrors = [tile.mirror for tile in blocks if tile.rows != tile.columns]
    one_sided = tiles.by_pair_block(shape, 4, bipartite=True)
    for order in (tiles.by_layer(shape), tiles.whole_layers(shape, 4), blocks + mirrors, one_sided):
        visits = np.zeros(shape, dtype=int)
        for tile in order:
            visits[tile] += 1
        assert (visits == 1).all()


def test_margins_leave_out_missing_cells_the_diagonal_and_rows_set_aside(small_tiles):
    rng = np.random.default_rng(0)
    y, mask = rng.normal(size=(3, 40, 40)), rng.random((3, 40, 40)) < 0.2
    senders, receivers = rng.random((2, 3, 40)) < 0.9
    kept = y * ~mask * ~np.eye(40, dtype=bool) * senders[:, :, None] * receivers[:, None]
    y[mask] = np.inf
    source = Source(y, mask=mask, senders=senders, receivers=receivers, n_jobs=2)
    probe = Sides(rng.normal(size=(3, 5, 40)), rng.normal(size=(1, 2, 40)))
    (sums,), total = margins(source, lambda cells: ([cells.y], [cells.y.sum()]), [probe])
    assert_allclose(sums.rows, np.einsum("tij,aj->tai", kept, probe.columns[0]))
    assert_allclose(sums.columns, np.einsum("tij,tai->taj", kept, probe.rows))
    assert_allclose(total, kept.sum())


@pytest.mark.parametrize("degree_rank", [None, 1])
def test_tiles_and_threads_do_not_change_the_results(degree_rank, influence, request):
    data = mlnet.simulate(50, 4, family=Poisson(), degree_rank=1, level=1, missing=0.1, rng=0)
    model = {"degree_rank": degree_rank}
    whole = fit(data, model=model, n_starts=2)
    request.getfixturevalue("small_tiles")
    one, two = (fit(data, model=model, n_starts=2, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_same_fit(whole, one)
    assert_array_equal(one.params, two.params)
    assert_array_equal(one.bse, two.bse)
    assert_allclose(whole.cov_params(), two.cov_params(), atol=1e-9)


@pytest.mark.parametrize("degree_rank", [None, 2])
def test_single_precision_is_within_a_hundredth_of_a_standard_error(family, degree_rank):
    data = mlnet.simulate(230, 20, family=family, degree_rank=2, rng=0)
    single, double = (
        fit(data, model={"degree_rank": degree_rank}, tol=tol) for tol in (None, 1e-10)
    )
    precisions = [each.estimate.influence.surface.source.dtype for each in (single, double)]
    assert precisions == [np.float32, np.float64]
    assert ((single.params - double.params).abs() / double.bse).max() < 0.01
    assert_allclose(single.bse, double.bse, rtol=0.005)


def test_a_large_level_brings_back_double_precision(monkeypatch):
    monkeypatch.setattr(options, "LARGE", 0)
    data = mlnet.simulate(40, 4, rng=0)
    shifted = mlnet.MultilayerLSM(data.endog + 1e6, rank=2).fit()
    assert ((shifted.params - fit(data).params).abs() / shifted.bse).max() < 0.01


def test_integer_input_is_never_converted_whole(monkeypatch):
    # The cache and a tile's temporaries have a fixed size, which would hide a copy of these data.
    monkeypatch.setattr(point, "CACHE_BYTES", 0)
    monkeypatch.setattr(tiles, "PAIR_TILE_VALUES", tiles.PAIR_TILE_VALUES // 4)
    data = mlnet.simulate(800, 30, rank=1, family=Binomial(), rng=0)
    tracemalloc.start()
    results = fit(data, rank=1, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.model.endog is data.endog and data.endog.dtype == np.uint8
    assert peak < 4 * data.endog.size


@pytest.mark.parametrize("directed", [True, False])
def test_packing_the_rows_in_use_changes_nothing(monkeypatch, directed):
    options = {"family": Poisson(), "level": 1, "coef": [0.3], "directed": directed}
    data, awake = mlnet.simulate(60, 8, **options, rng=0), np.random.default_rng(0).random((8, 60))
    awake = (awake < np.linspace(0.3, 0.7, 8)[:, None]) | (np.arange(8) == 7)[:, None]
    y = data.endog * (awake[:, :, None] & awake[:, None])
    model = mlnet.MultilayerLSM(y, data.exog, rank=2, family=Poisson(), self_loops=True)

    def fitted(kind):
        # Tiles are chosen at their first use, so all is read under the limits of the fit.
        results = model.fit(n_starts=1)
        sources = results.estimate.influence.surface.source, results.sample.source
        assert {type(tile) for source in sources for tile in source.tiles_in_use} == {kind}
        return results, str(results.summary())

    plain, plain_summary = fitted(tiles.Tile)
    monkeypatch.setattr(packing, "TILE_OVERHEAD", 8000)
    monkeypatch.setattr(packing, "MAX_RELATIVE_COST", 10)
    packed, packed_summary = fitted(packing.PackedTile)
    assert_same_fit(packed, plain)
    assert packed_summary == plain_summary


@pytest.mark.parametrize("value", [3.0, 0.5, 300.0, np.nan])
def test_the_narrow_copy_is_the_response_in_single_precision(small_tiles, value):
    y = np.random.default_rng(0).poisson(3.0, (4, 50, 50)).astype(float)
    y[3, 40, 2] = value
    narrow = narrowed(Source(y)).narrow
    assert narrow.itemsize == (1 if value == 3 else 4)
    assert_array_equal(narrow, y.astype(np.float32))
