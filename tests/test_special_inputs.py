"""Trials, a family for each layer, and bipartite networks, from arrays and from tables."""

import numpy as np
import pytest
from conftest import KEYS, assert_same_fit, fit
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import ValueWarning

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gamma, Gaussian, Poisson, Tweedie, links


def test_trials_from_a_table_whose_rows_are_single_trials():
    data = mlnet.simulate(25, 3, rank=1, family=Binomial(), trials=2, rng=0)
    table = data.to_frame()
    singles = table.loc[table.index.repeat(2)].assign(trials=1)
    singles["y"] = (singles.y > np.arange(len(singles)) % 2).astype(int)
    options = {**KEYS, "rank": 1, "family": Binomial()}
    assert_same_fit(
        MultilayerLSM.from_formula("y ~ 1", table, trials=2, **options).fit(), fit(data, 1)
    )
    summed = MultilayerLSM.from_formula(
        "y ~ 1", singles, trials="trials", duplicates="sum", **options
    )
    assert_same_fit(summed.fit(), fit(data, 1))


def test_a_cell_without_a_trial_is_missing():
    trials = np.random.default_rng(1).integers(0, 6, (3, 25, 25))
    data = mlnet.simulate(25, 3, rank=1, family=Binomial(), trials=trials, rng=1)
    masked = MultilayerLSM(
        np.where(trials, data.endog, np.nan),
        rank=1,
        family=Binomial(),
        trials=np.maximum(trials, 1),
    )
    assert_same_fit(fit(data, 1), masked.fit())
    assert fit(data, 1).nobs == masked.fit().nobs


@pytest.mark.parametrize(
    ("value", "keywords", "message"),
    [
        (4, {"family": Binomial(), "trials": 3}, "at most trials.*from 0 to 1 in layer 1"),
        (0.5, {"family": Binomial(), "trials": 3}, "whole number of successes"),
        (1, {"family": Binomial(), "trials": 2.5}, "trials must be whole"),
        (1, {"family": Poisson(), "trials": 3}, "trials need the Binomial"),
        (0, {"family": Gamma(links.Log())}, "positive.*Tweedie take zeros"),
        (2, {"family": [Poisson(), Binomial()]}, "0 or 1.*in layer 1"),
        (1, {"family": [Poisson()]}, "1 families for 2 layers"),
        (1, {"family": {0: Poisson()}}, "no entry for layer 1"),
        (1, {"family": {0: Poisson(), 11: Poisson()}}, "unknown layer 11"),
        (1, {"bipartite": True, "directed": False}, "no reverse edges"),
        (1, {"bipartite": True, "nodes": range(5)}, "sender labels, receiver labels"),
        (1, {"common_connection": True, "degree_rank": 1}, "needs free degree effects"),
    ],
)
def test_mistakes(value, keywords, message):
    y = np.ones((2, 5, 5))
    y[1, 0, 1] = value
    with pytest.raises(ValueError, match=message):
        MultilayerLSM(y, rank=1, **keywords)


@pytest.mark.parametrize("family", [Poisson(), Binomial()], ids=["Poisson", "logit"])
def test_one_family_listed_for_every_layer_is_that_family(family):
    data = mlnet.simulate(50, 4, family=family, rng=2)
    listed = fit(data, model={"family": [type(family)() for _ in range(4)]})
    assert_same_fit(listed, fit(data), 1e-4)
    assert_allclose([listed.llf, *listed.scale], [fit(data).llf, 1, 1, 1, 1])


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_one_layer_changes_only_its_own_matrix(unit):
    families = {"a": Gaussian(), "b": Binomial(), "c": Tweedie(links.Log(), 1.5), "d": Poisson()}
    data = mlnet.simulate(50, 4, rank=1, family=list(families.values()), strength=0.6, rng=3)
    first, second = (
        MultilayerLSM(
            data.endog * np.reshape([u, 1, u, u], (4, 1, 1)),
            rank=1,
            family=families,
            layers=list("abcd"),
        ).fit()
        for u in (1, unit)
    )
    assert_allclose(second.params, first.params * [unit, 1, 1, 1], rtol=1e-4)
    assert_allclose(second.bse, first.bse * [unit, 1, 1, 1], rtol=1e-3)
    assert_allclose(second.scale, first.scale * [unit**2, 1, unit**0.5, 1], rtol=1e-4)


@pytest.mark.parametrize(
    ("cls", "degree_rank"), [(MultilayerLSM, None), (MultilayerLSM, 1), (mlnet.Mode3LSM, 1)]
)
def test_bipartite_is_the_corner_of_a_larger_network(cls, degree_rank, influence):
    data = mlnet.simulate((45, 30), 6, degree_rank=1, family=Poisson(), level=1, rng=4)
    whole = np.full((6, 75, 75), np.nan)
    whole[:, :45, 45:] = data.endog
    plain = {"cov_kwds": {"use_correction": False}, "n_starts": 1}
    results = fit(data, 2, {"degree_rank": degree_rank}, cls, **plain)
    with pytest.warns(ValueWarning):
        expected = cls(whole, rank=2, family=Poisson(), degree_rank=degree_rank).fit(**plain)
    assert (results.nobs, results.df_model) == (expected.nobs, expected.df_model)
    assert_allclose(results.params, expected.params, atol=1e-5)
    # The mode-3 errors include an allowance that is read from random sign flips.
    assert_allclose(results.bse, expected.bse, rtol=1e-4 if cls is MultilayerLSM else 1e-2)
    assert_allclose(results.receiver_positions_bse, expected.receiver_positions_bse[45:], rtol=1e-4)


def test_bipartite_tables_keep_the_two_sets_of_labels_apart(influence):
    data = mlnet.simulate((30, 22), 4, coef=[0.4], rng=5)
    table = data.to_frame().sample(frac=1, random_state=0)
    results = MultilayerLSM.from_formula("y ~ x1", table, **KEYS, rank=2, bipartite=True).fit()
    assert_same_fit(results, fit(data))
    assert results.sender_effects.shape == (4, 30) and results.predict().shape == (4, 30, 22)
    assert "30 x 22" in str(results.summary())
    flipped = MultilayerLSM(data.endog.mT, {"x1": data.exog["x1"].mT}, rank=2, bipartite=True).fit()
    assert_allclose(flipped.connection_bse, results.connection_bse.mT, rtol=1e-4)
