"""No way of writing the covariates changes a fit, and redundant columns are omitted by name."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS
from numpy.testing import assert_allclose
from scipy import linalg

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gaussian, Poisson

PLAIN = {"bias_correction": False, "cov_kwds": {"use_correction": False}}


@pytest.fixture(scope="module")
def flows():
    rng = np.random.default_rng(0)
    table = mlnet.simulate(14, 5, rank=0, family=Poisson(), level=2, coef=[0.2], rng=rng).to_frame()
    table = table.query("sender != receiver").assign(layer=lambda rows: rows.layer + 1990)
    joined = rng.integers(1992, 2000, (14, 14))[table.sender, table.receiver]
    return table.assign(
        dist=rng.uniform(5, 9, (14, 14))[table.sender, table.receiver],
        rta=1 * (table.layer >= joined),
        post=1 * (table.layer >= 1993),
    )


def gravity(formula, table, **options):
    return MultilayerLSM.from_formula(formula, table, **KEYS, rank=0, family=Poisson(), **options)


def dummies_glm(table, columns, pair_effects=False):
    keys = [["sender", "layer"], ["receiver", "layer"]] + [["sender", "receiver"]] * pair_effects
    dummies = [pd.get_dummies(table.groupby(key).ngroup(), dtype=float) for key in keys]
    design = np.column_stack([*columns, linalg.orth(np.hstack(dummies))])
    groups = np.minimum(table.sender, table.receiver) * 14 + np.maximum(
        table.sender, table.receiver
    )
    cluster = {"groups": pd.factorize(groups)[0], "use_correction": False}
    return sm.GLM(table.y.to_numpy(), design, Poisson()).fit(cov_type="cluster", cov_kwds=cluster)


@pytest.mark.parametrize(
    ("rank", "family", "options"),
    [
        (0, Poisson(), {}),
        (0, Gaussian(), {"pair_effects": True}),
        (1, Binomial(), {"directed": False}),
        (2, Poisson(), {"missing": 0.1}),
        (1, Gaussian(), {"pair_effects": True}),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_shifting_scaling_and_mixing_covariates_changes_no_fit(rank, family, options, seed):
    rng = np.random.default_rng(seed)
    path = {"connection": rng.normal(size=(5, 1, 1))} if rank and "pair_effects" in options else {}
    data = mlnet.simulate(
        36, 5, rank=rank, family=family, coef=[0.3, -0.2, 0.1], rng=rng, **options | path
    )
    mixing = rng.normal(size=(3, 3)) * [[1e-5], [1], [1e6]]
    by_node = rng.normal(size=(3, 5, 36, 1))
    mixed = np.tensordot(mixing, list(data.exog.values()) + 1e3 * (by_node + by_node.mT) + 1e6, 1)
    arguments = {"rank": rank, "family": family, "pair_effects": "pair_effects" in options}
    first, second = (
        MultilayerLSM(data.endog, dict(zip("abc", exog, strict=True)), **arguments).fit()
        for exog in (data.exog.values(), mixed)
    )
    assert_allclose(mixing.T @ second.params[:3], first.params[:3], atol=1e-5)
    assert_allclose(second.params[3:], first.params[3:], atol=1e-5)
    assert_allclose(second.bse[3:], first.bse[3:], rtol=1e-4)
    one, other = first.get_prediction(), second.get_prediction()
    assert_allclose(other.predicted_mean, one.predicted_mean, rtol=1e-4, atol=1e-4)
    assert_allclose(other.se_linear, one.se_linear, rtol=1e-4)
    for null in ["a = 0, b = 0, c = 0"] + ["L[0] = L[1]"] * (rank > 0):
        assert_allclose(
            second.wald_test(null).statistic, first.wald_test(null).statistic, rtol=1e-3
        )


@pytest.mark.parametrize("pair_effects", [False, True])
def test_a_polynomial_in_raw_years_is_that_in_centred_ones(flows, pair_effects):
    formula = "y ~ dist:layer + dist:I(layer**2)" + " + dist" * (not pair_effects)
    results = gravity(formula, flows, pair_effects=pair_effects).fit(**PLAIN)
    years = flows.layer - 1992
    columns = [flows.dist * years**power for power in (2, 1, 0)[: 3 - pair_effects]]
    expected = dummies_glm(flows, columns, pair_effects)
    name = "dist:I(layer ** 2)"
    assert_allclose(results.params[name], expected.params[0], rtol=1e-5)
    assert_allclose(results.bse[name], expected.bse[0], rtol=1e-5)
    joint = expected.wald_test(np.eye(len(columns), len(expected.params)), scalar=True)
    assert_allclose(results.wald_test(np.eye(len(columns))).statistic, joint.statistic, rtol=1e-4)


def test_a_covariate_of_pairs_is_stored_once_for_all_layers():
    data = mlnet.simulate(30, 6, rank=1, coef=[0.3], missing=0.3, rng=1)
    distance = 1e4 + np.random.default_rng(1).random((30, 30))
    small, large = (
        MultilayerLSM(data.endog, data.exog | {"dist": x}, rank=1).fit()
        for x in (distance, np.tile(distance, (6, 1, 1)))
    )
    assert [len(x) for x in small.estimate.influence.surface.source.covariates] == [1, 6]
    assert_allclose([small.params, small.bse], [large.params, large.bse], atol=1e-5)


def test_levels_without_variation_are_omitted_and_named(flows):
    results = gravity("y ~ rta:C(layer)", flows).fit(**PLAIN)
    expected = dummies_glm(flows, [flows.rta * (flows.layer == t) for t in (1992, 1993, 1994)])
    assert_allclose(
        [results.params, results.bse], [expected.params[:3], expected.bse[:3]], atol=1e-5
    )
    assert "rta:C(layer)[1990], rta:C(layer)[1991]" in " ".join(results.summary().notes)
    assert results.wald_test_terms().table.df_constraint.tolist() == [3]
    assert_allclose(results.predict(flows), expected.fittedvalues, rtol=1e-4)
    assert results.predict(flows.assign(rta=0)).notna().all()
    with pytest.raises(mlnet.Refusal, match=r"coefficient of rta:C\(layer\)\[1990\]"):
        results.predict({"rta": 1})
    with pytest.raises(ValueError, match="omitted"):
        results.wald_test("rta:C(layer)[1990] = 0")


@pytest.mark.parametrize("pair_effects", [False, True])
def test_the_main_effects_of_an_interaction_may_be_absorbed(flows, pair_effects):
    results = gravity("y ~ dist * post", flows, pair_effects=pair_effects).fit(**PLAIN)
    columns = [flows.dist, flows.dist * flows.post][pair_effects:]
    assert list(results.params.index) == ["dist", "dist:post"][pair_effects:]
    expected = dummies_glm(flows, columns, pair_effects).params[: len(columns)]
    assert_allclose(results.params, expected, atol=1e-5)
    again = results.model.fit(start_params=results, **PLAIN)
    assert_allclose(again.params, results.params, atol=1e-6)


def test_the_first_level_is_the_reference(flows):
    results = gravity("y ~ dist:C(layer)", flows, pair_effects=True).fit()
    assert results.model.omitted == ["dist:C(layer)[1990]"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x1 + post", "effects absorb post"),
        ("y ~ x1 + C(layer)", r"effects absorb C\(layer\)"),
        ("y ~ x1 + sender * post", "effects absorb sender, post, sender:post"),
        ("y ~ x1 + single", "effects absorb single"),
        ("y ~ x1 + dist + I(3 * x1 + post)", r"covariates x1, I\(3 \* x1 \+ post\) are collinear"),
    ],
)
def test_a_whole_term_that_cannot_be_estimated_is_refused(flows, formula, message):
    single = (np.log1p(flows.sender) + np.sqrt(flows.receiver) + 40).astype(np.float32)
    with pytest.raises(mlnet.Refusal, match=message):
        gravity(formula, flows.assign(single=single)).fit()


def test_a_border_dummy_without_the_diagonal_names_self_loops():
    data = mlnet.simulate(12, 3, rank=0, rng=0)
    with pytest.raises(mlnet.Refusal, match="self_loops=True"):
        MultilayerLSM(data.endog, {"border": 1 - np.eye(12)}, rank=0).fit()
    with pytest.raises(mlnet.Refusal, match=r"drop it$"):
        MultilayerLSM(data.endog, {"size": np.add.outer(range(12), range(12))}, rank=0).fit()


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("family", [Poisson(), Binomial()], ids=["Poisson", "logit"])
def test_a_combination_that_separates_is_refused_with_its_members(rank, family):
    data = mlnet.simulate(30, 4, rank=1, family=family, coef=[0.3, 0.1], rng=2)
    closed = np.random.default_rng(2).random(data.endog.shape) < 0.15
    exog = data.exog | {"w": 1e3 * (data.exog["x1"] + closed) + 1e6}
    with pytest.raises(mlnet.Refusal, match=r"^x1, w together separate"):
        MultilayerLSM(data.endog * ~closed, exog, rank=rank, family=family).fit()
