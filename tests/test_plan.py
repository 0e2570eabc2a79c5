"""The diagnostics, and what they make a fit do."""

import numpy as np
import pytest
from conftest import fit

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gaussian, Poisson


def test_large_even_data_take_the_fast_path(family):
    plan = fit(mlnet.simulate(200, 20, family=family, rng=0)).plan
    assert plan[:4] == ("analytic", "blockwise", 0.0, (0.0,))
    assert plan.diagnostics.dispersion == pytest.approx(1, abs=0.02)
    assert plan.diagnostics.persistence == pytest.approx(1, abs=0.1)


def test_persistent_pairs_take_sign_flips_and_the_exact_covariance():
    def noise(mean, rng):
        return mean + rng.normal(size=mean.shape[1:]) + rng.normal(size=mean.shape)

    plan = fit(mlnet.simulate(60, 9, noise=noise, rng=0), n_starts=1).plan
    assert plan[:2] == ("sign flips", "exact")
    assert plan.diagnostics.persistence == pytest.approx(5, rel=0.1)


def test_a_penalty_only_where_the_maximum_does_not_exist():
    y = mlnet.simulate(40, 3, rank=1, family=Binomial(), strength=1, rng=0).endog
    assert MultilayerLSM(y, rank=1, family=Binomial()).fit().penalty == 0
    y[:, :20, 20:] = y[:, 20:, :20] = 0
    results = MultilayerLSM(y, rank=1, family=Binomial()).fit()
    assert results.converged and results.penalty > 0 and np.isfinite(results.bse).all()
    assert f"penalty of {results.penalty}" in str(results.summary())


@pytest.mark.parametrize("degree_rank", [None, 1])
def test_a_spare_dimension_is_left_out_of_the_tests(degree_rank):
    data = mlnet.simulate(50, 6, rank=1, degree_rank=1, rng=1)
    results = fit(data, 2, {"degree_rank": degree_rank})
    test = results.wald_test("L[0] = L[1]")
    assert test.df == 1 and "stand clear of the noise are: 1." in test.note
    assert list(results.pvalues[:4].notna()) == [True, False, False, False]
    with pytest.raises(mlnet.Refusal, match=r"L1_2\[0\] belongs to a dimension"):
        results.t_test("L1_2[0] = 0")


def test_pure_noise():
    results = MultilayerLSM(np.random.default_rng(0).normal(size=(5, 30, 30)), rank=5).fit()
    assert np.isfinite(results.params).all() and results.pvalues.isna().all()
    assert np.isnan(results.wald_test("L[0] = L[1]").pvalue)
    text = " ".join(results.summary().notes)
    assert "No dimension stands clear of the noise" in text and "The starts disagree" in text


def test_nearly_equal_dimensions_are_pointed_out():
    results = fit(mlnet.simulate(40, 4, connection=np.tile(np.eye(2), (4, 1, 1)), rng=0))
    assert "nearly equal in strength" in " ".join(results.summary().notes)


def test_fusion_refuses_sparse_data():
    data = mlnet.simulate(100, 6, family=Binomial(), degree_rank=2, level=-2.5, rng=0)
    with pytest.raises(mlnet.Refusal, match=r"too sparse.*degree_rank=None"):
        fit(data, model={"degree_rank": 2})


def test_fusion_refuses_a_degree_rank_that_would_distort_its_tests():
    data = mlnet.simulate(120, 12, family=Poisson(), level=1, rng=0)
    with pytest.raises(mlnet.Refusal, match=r"do not have the given degree_rank.*degree_rank=None"):
        fit(data, model={"degree_rank": 2})


def test_a_wrong_degree_rank_that_does_no_harm_is_reported():
    data = mlnet.simulate(80, 12, family=Gaussian(), rng=0)
    results = fit(data, model={"degree_rank": 2})
    assert results.degree_test.pvalue < 1e-6 and "Score test" in str(results.summary())
    assert results.bse.mean() == pytest.approx(fit(data).bse.mean(), rel=0.05)


def test_heavy_persistent_pairs_are_refused_the_blockwise_covariance(blockwise):
    rng = np.random.default_rng(0)
    distance = np.exp(2 * rng.normal(size=(30, 30)))
    flows = rng.gamma(5, distance * rng.gamma(2, size=(30, 30)), (6, 30, 30))
    model = MultilayerLSM(flows, {"x": np.log(distance)}, rank=0, family=Poisson())
    with pytest.raises(mlnet.Refusal, match="a few heavy pairs"):
        model.fit()
    assert model.fit(cov_kwds={"use_correction": False}).converged


def test_a_layer_that_is_almost_empty_gets_a_large_error():
    y = mlnet.simulate(30, 4, rank=1, rng=0).endog
    y[3, 1:] = np.nan
    model = MultilayerLSM(y, rank=1)
    results = model.fit()
    assert results.penalty > 0 and results.bse.iloc[3] > 0.5 * results.params.abs().max()
    assert results.wald_test("L[2] = L[3]").pvalue > 0.05
    with pytest.raises(mlnet.Refusal, match="too few usable cells"):
        model.fit(penalty=0)
