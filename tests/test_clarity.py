"""Which dimensions stand clear of the noise, and the search for the maximum that holds them."""

import numpy as np
import pytest
from conftest import counts, fit, with_latent_covariate
from numpy.testing import assert_allclose

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Poisson


def lognormal(deviation):
    return lambda mean, rng: mean * rng.lognormal(-(deviation**2) / 2, deviation, mean.shape)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_make_no_dimension(seed):
    data = mlnet.simulate(40, 8, rank=0, family=Poisson(), noise=lognormal(1.5), rng=seed)
    results = fit(data, 2, n_starts=1)
    assert np.max(results.clarity) < 1 and np.isnan(results.compare_layers(0, 1).pvalue)
    assert fit(data, "auto").rank == (0, 0)


def test_a_true_dimension_is_clear_under_heavy_tails_in_any_unit_and_order():
    y, order = counts(0, [0.6], noise=lognormal(1)).endog, np.random.default_rng(0).permutation(40)

    def clarity(values):
        model = MultilayerLSM(values, rank=2, family=Poisson())
        return np.array(model.fit(n_starts=1, bias_correction=False).clarity)

    found = clarity(y)
    assert (found[:, 0] > 1).all() and (found[:, 1] < 1).all()
    assert_allclose(clarity(1e6 * y[:, order][..., order]), found, rtol=1e-2)
    assert_allclose(clarity(y.mT), found[::-1], rtol=1e-2)
    assert MultilayerLSM(y, rank="auto", family=Poisson()).fit().rank == (1, 1)


def test_on_even_gaussian_data_it_is_the_sum_of_squares_over_that_of_a_random_tensor():
    """Scaling rows and columns takes a little from a dimension, and more from a strong one."""
    results = fit(mlnet.simulate(100, 9, rank=1, strength=0.1, rng=0), 1, bias_correction=False)
    expected = 100 * 99 * np.sum(results.connection**2) / (10 + 10 + 3) ** 2
    assert 0.5 * expected < np.min(results.clarity) <= np.max(results.clarity) < expected


def test_a_lasting_dimension_is_clear_among_many_layers():
    """A free path would cost sqrt(T) = 14 in the edge, more than the 20 nodes do."""
    data = mlnet.simulate(20, 200, connection=np.full((200, 1, 1), 0.13), degree_rank=1, rng=0)
    results = mlnet.Mode3LSM(data.endog, rank=2, degree_rank=1).fit(n_starts=1)
    assert [list(side) for side in results.clear_dimensions] == [[True, False]] * 2


@pytest.mark.parametrize("seed", range(2))
def test_a_covariate_that_resembles_the_latent_term_does_not_absorb_it(seed):
    data = with_latent_covariate(seed, entry=0.5, deviation=0.3)
    found = fit(data, bias_correction=False)
    best = fit(data, bias_correction=False, start_params=data.truth.structure, n_starts=1)
    assert found.llf > best.llf - 0.01
    assert abs(found.params["x1"] - 0.3) < 4 * found.bse["x1"] < 0.15


def test_the_search_for_the_rank_stops_at_skewed_lasting_noise():
    """To first order, a third dimension of such noise stands just above the edge."""

    def noise(mean, rng):
        return rng.poisson(mean * rng.gamma(2, 0.5, mean.shape[1:]))

    data = mlnet.simulate(
        120, 20, family=mlnet.families.Poisson(), degree_rank=2, noise=noise, rng=1
    )
    model = mlnet.MultilayerLSM(data.endog, rank="auto", family=data.family)
    assert model.fit(n_starts=1, bias_correction=False).rank == (2, 2)
