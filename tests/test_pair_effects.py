"""Three-way gravity, and clusters of the user's choosing."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS, assert_same_fit, fit, with_path
from numpy.testing import assert_allclose
from scipy import linalg
from test_against_glm import glm

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gaussian, Poisson

PLAIN = {"bias_correction": False, "cov_kwds": {"use_correction": False}}


def three_way(data, directed=True, extra=None):
    """The GLM with a dummy for each pair, on a basis of the dummies, less infinite effects."""
    model, (t, i, j) = glm(data, directed, extra=extra)
    count = len(data.exog) + (0 if extra is None else len(extra(t, i, j)))
    used = pd.Series(model.endog).groupby(100 * i + j).transform("any").to_numpy()
    dummies = np.hstack([model.exog[:, count:], pd.get_dummies(100 * i + j)])[used]
    design = np.hstack([model.exog[used, :count], linalg.orth(dummies.astype(float))])
    pairs = pd.factorize((np.minimum(i, j) * 100 + np.maximum(i, j))[used])[0]
    clustered = {"groups": pairs, "use_correction": False}
    fitted = sm.GLM(model.endog[used], design, data.family).fit(
        cov_type="cluster", cov_kwds=clustered, tol=1e-12
    )
    return fitted, (t[used], i[used], j[used])


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("family", [Gaussian(), Poisson()], ids=["Gaussian", "Poisson"])
def test_rank_zero_is_the_glm_with_pair_dummies(family, directed):
    options = {"family": family, "coef": [0.3, -0.1], "directed": directed, "missing": 0.1}
    data = mlnet.simulate(16, 4, rank=0, pair_effects=True, rng=0, **options)
    expected, cells = three_way(data, directed)
    results = fit(data, 0, **PLAIN)
    assert_allclose(results.params, expected.params[:2], atol=1e-6)
    assert_allclose(results.cov_params(), expected.cov_params()[:2, :2], rtol=1e-4)
    assert_allclose(results.predict()[cells], expected.fittedvalues, atol=1e-4)
    for name in ("nobs", "df_model", "llf", "deviance", "scale"):
        assert_allclose(getattr(results, name), getattr(expected, name), rtol=1e-6, err_msg=name)
    if isinstance(family, Poisson):
        silent = np.isneginf(results.pair_effects.to_numpy())
        assert silent.any() and not np.nan_to_num(data.endog)[:, silent].any()
        assert not results.predict()[:, silent].any()


def test_matrices_are_those_of_the_glm_given_the_positions(influence):
    connection = np.diag([0.5, 0.3]) * np.array([1, -1, 0.5, -0.2])[:, None, None]
    data = mlnet.simulate(
        20,
        4,
        connection=connection,
        family=Poisson(),
        level=3,
        coef=[0.2],
        pair_effects=True,
        rng=1,
    )
    results = fit(data, penalty=0, **PLAIN)
    theta, phi = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()

    def interactions(t, i, j):
        return [
            ((t == s) - 1.0 * (t == 3)) * theta[i, a] * phi[j, b] for s, a, b in np.ndindex(3, 2, 2)
        ]

    expected = three_way(data, extra=interactions)[0]
    assert_allclose(results.connection.sum(axis=0), 0, atol=1e-12)
    assert_allclose(results.params[:13], expected.params[:13], atol=1e-5)
    assert_allclose(results.cov_params().iloc[1::4].sum(), 0, atol=1e-10)
    # The GLM takes the positions to be known, which matters little for the coefficient.
    assert_allclose(results.bse["x1"], expected.bse[0], rtol=0.1)


def test_what_is_constant_in_a_pair_changes_nothing():
    data = mlnet.simulate(
        40,
        6,
        connection=np.random.default_rng(2).normal(size=(6, 2, 2)),
        coef=[0.3],
        pair_effects=True,
        rng=2,
    )
    results, shift = (
        fit(data, bias_correction=False),
        np.random.default_rng(3).normal(size=(40, 40)),
    )
    moved = MultilayerLSM(
        data.endog + shift, {"x1": data.exog["x1"] + shift**2}, rank=2, pair_effects=True
    ).fit(start_params=results, bias_correction=False)
    assert_allclose([moved.params, moved.bse], [results.params, results.bse], atol=1e-5)
    assert "less that mean" in " ".join(results.summary().notes)
    difference = np.linalg.norm(results.connection[0] - results.connection[1])
    assert_allclose(results.compare_layers(0, 1).effect_size, difference)


def test_a_constant_matrix_leaves_no_change_to_detect():
    data = mlnet.simulate(50, 8, connection=np.tile(np.eye(2), (8, 1, 1)), rng=4)
    results = MultilayerLSM(data.endog, rank=1, pair_effects=True).fit(n_starts=1)
    assert np.isnan([results.wald_test("L[0] = L[1]").pvalue, results.break_test().pvalue]).all()
    assert results.find_breaks().breaks == [] and not results.adjacent_tests().reject.any()
    assert "no change is detectable" in " ".join(
        results.compare_groups([0, 2, 4], [1, 3, 5]).summary().notes
    )


def test_what_pair_effects_cannot_do():
    data = mlnet.simulate(60, 4, rank=0, family=Binomial(), coef=[0.8], rng=5)
    distance = np.random.default_rng(0).random((60, 60))
    for keywords, message in [
        ({"exog": {"dist": distance}, "rank": 0}, "pair effects absorb dist"),
        ({"rank": 1, "degree_rank": 1}, "need free degree effects"),
        ({"rank": 1, "common_connection": True}, "absorb a common"),
        ({"exog": data.exog, "rank": 0}, "standard errors would be left"),
    ]:
        with pytest.raises(ValueError, match=message):
            MultilayerLSM(data.endog, family=Binomial(), pair_effects=True, **keywords).fit()


def test_the_rank_is_that_of_what_changes():
    """The second dimension is the same in all layers, so the pair effects take it up."""
    path = np.linspace(-0.5, 0.5, 6)[:, None, None] * np.diag([1, 0])
    model = MultilayerLSM(with_path(path).endog, rank="auto", pair_effects=True)
    assert model.fit().rank == (1, 1)
    with pytest.raises(mlnet.Refusal, match="criterion='clarity' only"):
        mlnet.select_rank(model, criterion="held-out")


def test_a_dummy_that_separates_is_named_beside_pair_effects():
    data = mlnet.simulate(20, 5, rank=0, family=Poisson(), level=1, rng=6)
    embargo = (data.endog == 0) & (np.random.default_rng(0).random(data.endog.shape) < 0.2)
    with pytest.raises(mlnet.Refusal, match="embargo separates"):
        MultilayerLSM(
            data.endog, {"embargo": embargo}, rank=0, family=Poisson(), pair_effects=True
        ).fit()


@pytest.mark.parametrize(
    "ways", [("sender",), ("layer",), ("sender", "receiver"), ("pair", "layer")]
)
def test_clusters_are_those_of_statsmodels(ways):
    data = mlnet.simulate(14, 12, rank=0, family=Poisson(), level=1, coef=[0.3, 0.1], rng=7)
    model, (t, i, j) = glm(data)
    labels = {
        "sender": i,
        "receiver": j,
        "layer": t,
        "pair": np.minimum(i, j) * 14 + np.maximum(i, j),
    }
    groups = np.column_stack([labels[way] for way in ways]).squeeze()
    expected = model.fit(
        cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}, tol=1e-12
    )
    results = fit(
        data,
        0,
        cov_type="cluster",
        cov_kwds={"groups": ways, "use_correction": False},
        bias_correction=False,
    )
    assert_allclose(results.cov_params(), expected.cov_params()[:2, :2], rtol=1e-5)
    assert_allclose(results.bse, expected.bse[:2], rtol=1e-5)


def test_clusters_by_name_array_or_row_agree(blockwise):
    data = mlnet.simulate(80, 4, coef=[0.3], rng=8)
    table = data.to_frame().rename(columns={"sender": "exporter"}).sample(frac=1, random_state=0)
    model = MultilayerLSM.from_formula("y ~ x1", table, **KEYS | {"sender": "exporter"}, rank=2)

    def clustered(groups):
        return model.fit(cov_type="cluster", cov_kwds={"groups": groups})

    by_name = clustered("exporter")
    assert_same_fit(by_name, clustered(np.arange(80)[:, None]))
    assert_same_fit(by_name, clustered(table.exporter.astype(str)))
    assert 20 < by_name.df_inference["x1"] < 160
    by_pair, expected = clustered("pair"), model.fit(cov_type="pair")
    assert_allclose(by_pair.bse, expected.bse, rtol=1e-6)
    assert_allclose(by_pair.adjacent_tests().pvalue, expected.adjacent_tests().pvalue, rtol=1e-6)
    for groups, message in [
        ("layer", "too few clusters"),
        ("exportr", "did you mean exporter"),
        (None, "needs cov_kwds"),
        (np.arange(80), "broadcasts"),
    ]:
        with pytest.raises(ValueError, match=message):
            clustered(groups)
