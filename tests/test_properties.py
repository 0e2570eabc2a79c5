"""What must not change the results, and what must change them in one known way."""

import numpy as np
import pytest
from conftest import assert_same_fit, fit
from numpy.testing import assert_allclose, assert_array_equal

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gaussian, Poisson


def persistent(mean, rng):
    return rng.poisson(mean * rng.gamma(4, 1 / 4, mean.shape[1:]))


@pytest.fixture(scope="module", params=[None, persistent], ids=["independent", "persistent"])
def counts(request):
    options = {"degree_rank": 1, "level": 1.5, "strength": 0.5, "noise": request.param}
    return mlnet.simulate(72, 5, family=Poisson(), rng=0, **options).endog


@pytest.fixture(scope="module", params=[None, 1], ids=["joint", "fusion"])
def run(request):
    def run(y, family=Poisson, **model):
        return MultilayerLSM(y, rank=2, family=family(), degree_rank=request.param, **model).fit()

    return run


@pytest.fixture(scope="module")
def original(counts, run):
    return run(counts)


def test_relabelling_the_nodes(counts, run, original):
    order = np.random.default_rng(1).permutation(72)
    moved = run(counts[:, order][:, :, order], nodes=order)
    assert_allclose(moved.params, original.params, atol=1e-5)
    assert_allclose(moved.bse, original.bse, rtol=1e-4)
    assert_allclose(moved.sender_positions.sort_index(), original.sender_positions, atol=1e-4)


def test_reordering_the_layers(counts, run, original):
    order = [3, 0, 4, 1, 2]
    moved = run(counts[order], layers=order)
    assert_allclose(moved.params[original.params.index], original.params, atol=1e-5)
    assert_allclose(moved.bse[original.params.index], original.bse, rtol=1e-4)


def test_reversing_every_edge(counts, run, original):
    reverse = run(counts.swapaxes(1, 2))
    assert_allclose(reverse.connection, original.connection.swapaxes(1, 2), atol=1e-5)
    assert_allclose(reverse.connection_bse, original.connection_bse.swapaxes(1, 2), rtol=1e-4)
    assert_allclose(reverse.sender_positions, original.receiver_positions, atol=1e-4)
    assert_allclose(reverse.sender_effects, original.receiver_effects, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_a_flow(counts, run, original, unit):
    scaled = run(counts * unit)
    assert_same_fit(original, scaled, 1e-4)
    assert_allclose(scaled.predict(), unit * original.predict(), rtol=1e-4)


def test_the_unit_of_a_flow_under_a_penalty(counts):
    fits = [MultilayerLSM(counts * u, rank=2, family=Poisson()).fit(penalty=0.5) for u in (1, 1e6)]
    assert_same_fit(*fits, 1e-4)


def test_the_unit_and_level_of_a_gaussian_response(counts, run):
    original, scaled = run(np.log1p(counts), Gaussian), run(1e5 * np.log1p(counts) - 3, Gaussian)
    assert_allclose(scaled.params / 1e5, original.params, atol=1e-5)
    assert_allclose(scaled.pvalues, original.pvalues, atol=1e-4)


def test_the_unit_of_a_covariate():
    data = mlnet.simulate(30, 3, family=Poisson(), level=1, coef=[0.3], rng=1)
    scaled = MultilayerLSM(
        data.endog, {"x1": 1e6 * data.exog["x1"]}, rank=2, family=Poisson()
    ).fit()
    assert_allclose(scaled.tvalues, fit(data).tvalues, rtol=1e-3, atol=1e-3)


def test_values_that_do_not_count(counts, run):
    mask = np.random.default_rng(2).random(counts.shape) < 0.1
    garbage = np.where(mask | np.eye(72, dtype=bool), -np.inf, counts)
    masked, with_nan = run(np.ma.masked_array(garbage, mask)), run(np.where(mask, np.nan, counts))
    assert_array_equal(masked.params, with_nan.params)
    assert_array_equal(masked.bse, with_nan.bse)
    assert masked.llf == with_nan.llf


def test_dtypes_and_memory_layouts():
    data = mlnet.simulate(40, 3, family=Binomial(), strength=1.2, rng=2)
    expected = fit(data, n_starts=1)
    for y in (data.endog.astype(bool), np.asfortranarray(data.endog, np.float32), list(data.endog)):
        before = np.array(y)
        results = MultilayerLSM(y, rank=2, family=Binomial()).fit(n_starts=1)
        assert_array_equal(results.params, expected.params)
        assert_array_equal(y, before)


def test_a_warm_start_ends_at_once_in_the_same_place(counts):
    model = MultilayerLSM(counts, rank=2, family=Poisson())
    cold = model.fit()
    warm = model.fit(start_params=cold)
    assert warm.iterations <= 1
    assert_same_fit(cold, warm, 1e-4)
