"""A quick, seeded part of the calibration grid. A figure passes within two Monte Carlo errors."""

from functools import partial

import numpy as np
import pytest
from conftest import fit

import mlnet
from mlnet.families import Binomial, Poisson

pytestmark = pytest.mark.monte_carlo
study = partial(mlnet.monte_carlo, disp=False)


def design(*shape, **options):
    return lambda rng: mlnet.simulate(*shape, rng=rng, **options)


def assert_within(table, quantities, low, high):
    for rate, error in table.loc[quantities, ["rate", "mc_error"]].to_numpy():
        assert low - 2 * error <= rate <= high + 2 * error, table


@pytest.mark.parametrize("degree_rank", [None, 2])
def test_even_data(family, degree_rank):
    draw = design(120, 12, family=family, degree_rank=2, degree_correlation=0.5)
    table = study(draw, 30, model_kwds={"degree_rank": degree_rank})
    assert_within(table, ["connection", "L1_1", "positions"], 0.93, 0.97)
    assert_within(table, ["size"], 0.03, 0.07)
    assert_within(table, ["power"], 0.85, 1)
    assert table.rate["unanswered"] == 0


@pytest.mark.parametrize("degree_rank", [None, 2])
def test_logit_undercovers_without_the_bias_correction(degree_rank):
    draw = design(150, 16, family=Binomial(), degree_rank=2)
    options = {"model_kwds": {"degree_rank": degree_rank}, "fit_kwds": {"bias_correction": False}}
    assert study(draw, 20, power_draws=0, **options).rate["L1_1"] < 0.9


def test_persistent_pairs():
    def noise(mean, rng):
        return rng.poisson(mean * rng.gamma(2, 0.5, mean.shape[1:]))

    draw = design(70, 10, family=Poisson(), level=1, noise=noise)
    table = study(draw, 30, power_draws=0, fit_kwds={"n_starts": 1})
    assert_within(table, ["connection", "positions"], 0.92, 0.98)
    assert_within(table, ["size"], 0, 0.09)


def test_one_dimension_too_many():
    options = {"model_kwds": {"rank": 2}, "fit_kwds": {"n_starts": 1}}
    table = study(design(50, 10, rank=1), 30, power_draws=0, **options)
    assert_within(table, ["size"], 0, 0.09)


def test_the_degree_rank_test_has_its_size():
    draws = (mlnet.simulate(60, 8, rank=1, degree_rank=1, rng=seed) for seed in range(200))
    pvalues = np.array([fit(data, 1, {"degree_rank": 1}).degree_test.pvalue for data in draws])
    assert np.mean(pvalues < 0.05) <= 0.08 and 0.4 < pvalues.mean() < 0.6


def test_a_fitted_model_as_the_truth_with_any_number_of_processes():
    results = fit(mlnet.simulate(30, 4, rank=1, coef=[0.5], missing=0.1, rng=0), 1)
    one, two = (study(results, 10, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert list(one.index) == [
        "connection", "L1_1", "positions", "regions", "covariates", "size", "power", "unanswered",
    ]  # fmt: skip
    np.testing.assert_allclose(one, two)
    assert one.rate["positions"] > 0.9


@pytest.mark.parametrize("options", [{"coef": [0.3]}, {"degree_rank": 1}, {"pair_effects": True}])
def test_a_warm_start_reaches_the_same_fits(options):
    path = np.linspace(-0.5, 0.5, 6)[:, None, None] * np.diag([1, 0.7]) + np.diag([0.2, 0.1])
    data = mlnet.simulate(
        40, 6, family=mlnet.families.Poisson(), level=2, connection=path, rng=0, **options
    )
    quick = {"draws": 3, "power_draws": 0, "n_jobs": 1, "disp": False}
    cold, warm = (mlnet.monte_carlo(data, warm_start=w, **quick).rate for w in (False, True))
    np.testing.assert_allclose(warm, cold, atol=0.01)
    with pytest.raises(ValueError, match="the truth's rank"):
        mlnet.monte_carlo(data, warm_start=True, model_kwds={"rank": 1}, **quick)
