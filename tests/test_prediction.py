"""Predictions, residuals and draws from a fit, and formulas as patsy's users write them."""

import numpy as np
import pytest
from conftest import KEYS, fit
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col
from test_against_glm import glm

import mlnet
from mlnet import Mode3LSM, MultilayerLSM
from mlnet.families import Binomial, Poisson
from mlnet.results.prediction import fitted_means


@pytest.fixture(scope="module")
def counts():
    return mlnet.simulate(
        30, 3, rank=0, family=Poisson(), level=1, coef=[0.3, 0.1], missing=0.1, rng=0
    )


def test_intervals_and_residuals_are_those_of_the_glm(counts):
    model, cells = glm(counts)
    expected = model.fit(tol=1e-12)
    results = fit(counts, 0, cov_type="nonrobust", bias_correction=False)
    for kind in ("response", "pearson", "deviance"):
        assert_allclose(
            getattr(results, f"resid_{kind}")[cells], getattr(expected, f"resid_{kind}"), atol=1e-4
        )
    assert np.isnan(results.resid_pearson).sum() == counts.endog.size - results.nobs
    design = model.exog.copy()
    design[:, 0] = 3
    reference, prediction = expected.get_prediction(design), results.get_prediction({"x1": 3})
    assert_allclose(prediction.predicted_mean[cells], reference.predicted_mean, rtol=1e-4)
    # The covariance between a sender's and a receiver's effect is of a lower order.
    assert_allclose(prediction.se_mean[cells], reference.se_mean, rtol=0.1)
    assert_allclose(np.median(prediction.se_mean[cells] / reference.se_mean), 1, atol=0.02)
    row = prediction.summary_frame().loc[tuple(axis[5] for axis in cells)]
    assert_allclose(row, reference.summary_frame().iloc[5], rtol=0.05)


@pytest.mark.monte_carlo
@pytest.mark.parametrize(
    ("cls", "shape", "options"),
    [
        (MultilayerLSM, (60, 6), {"coef": [0.3]}),
        (MultilayerLSM, (60, 6), {"directed": False}),
        (MultilayerLSM, (40, 12), {"pair_effects": True, "rank": 0, "coef": [0.3]}),
        (MultilayerLSM, (80, 8), {"degree_rank": 1}),
        (Mode3LSM, (25, 100), {"degree_rank": 1}),
    ],
)
def test_intervals_cover_the_means_of_missing_and_observed_cells(cls, shape, options):
    rates = []
    for seed in range(4):
        data = mlnet.simulate(*shape, family=Poisson(), level=1.5, missing=0.1, rng=seed, **options)
        truth = type(data.truth)(
            **vars(data.truth) | {"noise": lambda mean, rng: mean, "missing": 0}
        )
        means = truth.draw(np.random.default_rng(0)).endog
        lower, upper = (
            cls(data.endog, data.exog, **data.truth.model_kwds).fit().get_prediction().conf_int()
        )
        covered, missing = (lower <= means) & (means <= upper), np.isnan(data.endog)
        rates.append([covered[(means > 0) & cells].mean() for cells in (missing, ~missing)])
    assert np.all((np.mean(rates, axis=0) > 0.93) & (np.mean(rates, axis=0) < 0.98)), np.mean(
        rates, axis=0
    )


def test_draws_from_a_fit(counts):
    results = fit(counts, 0)
    draws = np.array([results.simulate(rng=seed) for seed in range(200)])
    observed = ~np.isnan(counts.endog) & ~np.eye(30, dtype=bool)
    assert np.array_equal(~np.isnan(draws[0]), observed)
    assert_allclose(draws[0], results.simulate(rng=0))
    scores = (draws.mean(axis=0) - results.predict())[observed] / np.sqrt(
        results.predict()[observed] / 200
    )
    assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.06)
    undirected = fit(
        mlnet.simulate(30, 2, rank=1, family=Binomial(), trials=4, directed=False, rng=1), 1
    ).simulate(0)
    assert_allclose(undirected, undirected.mT)
    assert np.nanmax(undirected) == 4


def test_formulas_with_categories_interactions_and_the_callers_names(counts):
    table = counts.to_frame().assign(
        kind=lambda d: np.array(list("abc"))[(d.sender * d.receiver) % 3],
        hours=lambda d: 1 + d.x2**2,
    )
    cut, options = 0.5, {**KEYS, "rank": 0, "family": Poisson(), "exposure": "hours"}  # noqa: F841
    results = MultilayerLSM.from_formula(
        "y ~ x1:C(layer) + kind + I(1.0 * (x2 > cut))", table, **options
    ).fit(bias_correction=False)
    seen = table.dropna()
    formula = (
        "y ~ x1:C(layer) + kind + I(1.0 * (x2 > cut)) + C(layer):C(sender) + C(layer):C(receiver)"
    )
    expected = (
        type(glm(counts)[0])
        .from_formula(formula, seen, family=Poisson(), exposure=seen.hours)
        .fit(tol=1e-12)
    )
    assert len(results.params) == 6
    assert_allclose(results.params, expected.params[results.params.index], atol=1e-6)
    assert results.wald_test("x1:C(layer)[0] = x1:C(layer)[1] = x1:C(layer)[2]").df == 2

    rows = seen.query("sender == 3 and layer == 1").drop(columns="y")
    ratio = results.predict(rows.assign(x1=rows.x1 + 1)) / results.predict(rows)
    assert_allclose(ratio, np.exp(results.params["x1:C(layer)[1]"]))


def test_tidy_tables_and_several_fits_side_by_side(counts):
    fits = [fit(counts, 0), fit(counts, 1, n_starts=1)]
    tidy = fits[1].to_frame()
    assert list(tidy.term) == ["x1", "x2", *["L1_1"] * 3] and list(tidy.layer[2:]) == [0, 1, 2]
    assert_allclose(tidy[["lower", "upper"]], fits[1].conf_int())
    positions = fits[1].positions_frame().set_index(["side", "node", "dimension"])
    assert positions.bse["receiver", 4, 1] == fits[1].receiver_positions_bse.loc[4, 1]
    text = summary_col(
        fits, stars=True, regressor_order=["x1"], info_dict={"N": lambda r: r.nobs}
    ).as_text()
    assert (
        f"{fits[0].params['x1']:.4f}***" in text and "L1_1[2]" in text and str(fits[0].nobs) in text
    )
    assert "<table" in fits[0]._repr_html_()


def test_the_means_of_some_layers_are_those_of_all():
    data = mlnet.simulate(12, 4, rank=1, family=Poisson(), coef=[0.3], pair_effects=True, rng=0)
    results, layers = fit(data, 0), np.array([3, 1])
    assert_allclose(fitted_means(results.fitted, layers), results.predict()[layers])
