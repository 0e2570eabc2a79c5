"""Prior weights, against statsmodels' ``var_weights``."""

import numpy as np
import pytest
from conftest import KEYS, assert_same_fit, family_id
from dummies import dummy_glm

import mlnet
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links

EFFECTS = "C(sender):C(layer) + C(receiver):C(layer)"
FAMILIES = [
    Gaussian(),
    Poisson(),
    Binomial(),
    Gamma(links.Log()),
    NegativeBinomial(alpha=0.5),
    Tweedie(links.Log(), 1.5),
]


def weights_for(shape, seed=0):
    return np.random.default_rng(seed).lognormal(1, 0.7, shape)


@pytest.mark.parametrize("family", FAMILIES, ids=family_id)
def test_rank_zero_is_the_glm_with_var_weights(family):
    level = 0 if isinstance(family, Binomial) else 1
    table = mlnet.simulate(18, 2, rank=0, family=family, level=level, coef=[0.3], rng=0).to_frame()
    table = table.assign(w=weights_for(len(table)) * (np.arange(len(table)) % 17 > 0))
    model = mlnet.MultilayerLSM.from_formula(
        "y ~ x1", table, **KEYS, rank=0, family=family, weights="w"
    )
    results = model.fit(bias_correction=False, cov_type="nonrobust")
    used = table[(table.w > 0) & np.isfinite(results.predict(table, which="linear"))]
    glm = dummy_glm(used, "x1", EFFECTS, None, family, var_weights=used.w)
    assert results.nobs == len(used)
    for name in ("params", "bse"):
        assert getattr(results, name)["x1"] == pytest.approx(getattr(glm, name)["x1"], rel=1e-4)
    for name in ("deviance", "scale", "llf"):
        assert getattr(results, name) == pytest.approx(getattr(glm, name), rel=1e-4)
    for name in ("resid_pearson", "resid_deviance"):
        own = getattr(results, name)[used.layer, used.sender, used.receiver]
        np.testing.assert_allclose(own, getattr(glm, name), atol=1e-3)


@pytest.mark.parametrize("family", [Gaussian(), Poisson(), Binomial()], ids=family_id)
def test_the_unit_of_the_weights_changes_no_estimate_or_error(family):
    data = mlnet.simulate(30, 3, rank=1, family=family, coef=[0.3], rng=0)

    def fit(weights):
        model = mlnet.MultilayerLSM(data.endog, data.exog, rank=1, family=family, weights=weights)
        return model.fit(n_starts=1, penalty=0.1)

    weights = weights_for(data.endog.shape)
    assert_same_fit(fit(weights), fit(1e12 * weights))
    assert_same_fit(fit(None), fit(7.0))


def test_rates_weighted_by_their_exposure_are_the_counts_with_that_exposure(tmp_path):
    exposure = weights_for((30, 30))
    data = mlnet.simulate(30, 3, rank=1, family=Poisson(), coef=[0.3], rng=0)
    means = np.nan_to_num(mlnet.MultilayerLSM(data.endog, rank=1, family=Poisson()).fit().predict())
    counts = np.random.default_rng(1).poisson(exposure * means)
    options = {"rank": 1, "family": Poisson()}
    rates = mlnet.MultilayerLSM(counts / exposure, data.exog, weights=exposure, **options).fit()
    plain = mlnet.MultilayerLSM(counts, data.exog, exposure=exposure, **options).fit()
    assert_same_fit(rates, plain, 1e-3)
    drawn = rates.simulate(0) * exposure
    np.testing.assert_allclose(drawn, drawn.round(), atol=1e-9)
    for include_data in (True, False):
        rates.save(tmp_path / "fit.mlnet", include_data)
        loaded = mlnet.load(tmp_path / "fit.mlnet")
        assert np.allclose(loaded.bse, rates.bse) and "weighted" in str(loaded.summary())


def test_the_variance_power_is_that_of_the_weighted_residuals():
    rng = np.random.default_rng(0)
    means = np.exp(2 + rng.normal(0, 1, (6, 40, 1)) + rng.normal(0, 1, (6, 1, 40)))
    # Weights that rise with the mean would pass for a power of 1.2 if they were ignored.
    weights = means**0.4
    size = 0.5 * means**0.6 / weights
    y = rng.gamma(means / size, size)
    results = mlnet.MultilayerLSM(y, rank=0, family=Tweedie(), weights=weights).fit()
    assert results.family.var_power == pytest.approx(1.6, abs=0.08)


@pytest.mark.parametrize(
    ("weights", "options", "words"),
    [
        (-1.0, {}, "weights must be finite and not negative"),
        (np.nan, {}, "weights must be finite and not negative"),
        (0.0, {}, "no observed cell"),
        (
            np.triu(np.ones((10, 10))) + 1,
            {"directed": False},
            "weights .* differs from the reverse",
        ),
    ],
)
def test_bad_weights_are_named(weights, options, words):
    endog = mlnet.simulate(10, 2, directed=False, rng=0).endog
    with pytest.raises(ValueError, match=words):
        mlnet.MultilayerLSM(endog, rank=0, weights=weights, **options)
