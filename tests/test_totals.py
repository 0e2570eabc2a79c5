"""Changes in totals, against a literal delta method, a GLM and Monte Carlo runs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import KEYS, OTHER_FAMILIES, family_id, fit
from dense import Dense, derivative
from numpy.testing import assert_allclose

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

N, PARTS = 14, ["degrees", "covariates", "connection"]
GROUPS = np.array(list("abb") * 5)[:N]
PLAIN = {"bias_correction": False, "cov_kwds": {"use_correction": False}}


def counts(n=N, n_layers=4, rank=1, **options):
    options = {"family": Poisson(), "level": 2, "coef": [0.3], "rng": 0} | options
    return mlnet.simulate(n, n_layers, rank=rank, **options)


@pytest.fixture(scope="module")
def results():
    return fit(counts(), 1)


@pytest.mark.parametrize(
    "case", [{"missing": 0.1}, {"family": Binomial(), "level": 0, "n": 24}], ids=["log", "logit"]
)
def test_against_a_literal_delta_method(case):
    data = counts(**case, n_layers=3)
    results, n = fit(data, 1, penalty=0, **PLAIN), data.endog.shape[1]
    dense, link = Dense(results.model, results.fitted.structure), data.family.link
    groups = np.resize(GROUPS, n)
    observed = ~np.isnan(data.endog) & ~np.eye(n, dtype=bool)
    block = np.outer(groups == "a", groups == "b") & observed[0] & observed[1:].any(axis=0)

    def periods(values):
        cells = np.where(observed, values, np.nan)[:, block]
        return cells[0], np.nanmean(cells[1:], axis=0)

    def quantities(params):
        theta, phi, connection, beta, alpha, coef = dense.split(params)
        covariates = coef * data.exog["x1"]
        eta = theta.T @ connection @ phi + beta[:, :, None] + alpha[:, None] + covariates
        weights = results.estimate.node_weights or np.ones((2, n))
        theta, phi = (
            z - np.average(z, 1, 1.0 * w)[:, None]
            for z, w in zip((theta, phi), weights, strict=True)
        )
        before, after = periods(link.inverse(eta))
        slope = (after - before) / (link(after) - link(before))
        terms = map(periods, (covariates, theta.T @ connection @ phi))
        whole, *parts = after - before, *(slope * (b - a) for a, b in terms)
        return 100 * np.sum([whole, whole - sum(parts), *parts], axis=1) / before.sum()

    found = results.group_change(0, [1, 2], groups).loc["a", "b"]
    assert_allclose(found[["percent", *PARTS]].astype(float), quantities(dense.params), rtol=1e-6)
    sums = np.zeros((dense.pairs.max() + 1, len(dense.params)))
    np.add.at(sums, dense.pairs, dense.jacobian * dense.score[:, None])
    errors = derivative(quantities, dense.params) @ dense.inverse(dense.information) @ sums.T
    bse = found[["bse", *(f"{part}_bse" for part in PARTS)]].astype(float)
    assert_allclose(bse, np.linalg.norm(errors, axis=1), rtol=2e-3)
    assert found.pairs == block.sum()
    earlier, later = np.sum(periods(data.endog), axis=1)
    assert_allclose(found.observed, 100 * (later / earlier - 1))


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("covariance", ["pair", "HC0", "nonrobust", "cluster"])
@pytest.mark.parametrize("pair_effects", [False, "symmetric"])
def test_against_a_glm(covariance, pair_effects):
    table = counts(8, 3, 0, pair_effects=bool(pair_effects)).to_frame()
    table["pair"] = table[["sender", "receiver"]].apply(
        lambda ends: 8 * min(ends) + max(ends), axis=1
    )
    table["w"] = 1 + table.index % 3
    model = mlnet.MultilayerLSM.from_formula(
        "y ~ x1", table, **KEYS, rank=0, family=Poisson(), pair_effects=pair_effects, weights="w"
    )
    keywords = {"pair": {}, "cluster": {"groups": "sender"}}.get(covariance)
    keywords = keywords if keywords is None else keywords | {"use_correction": False}
    results = model.fit(bias_correction=False, cov_type=covariance, cov_kwds=keywords)
    formula = "y ~ x1 + C(sender):C(layer) + C(receiver):C(layer)"
    formula += " + C(pair)" * bool(pair_effects)
    options = {"cov_type": covariance}
    if keywords is not None:
        clusters = table[keywords.get("groups", "pair")]
        options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters, "use_correction": False}}
    design = smf.glm(formula, table).exog
    x1 = design[:, -1]
    axes, sizes, _ = np.linalg.svd(design[:, :-1], full_matrices=False)
    design = np.column_stack([axes[:, sizes > 1e-8], x1])
    glm = sm.GLM(table.y.to_numpy(), design, family=Poisson(), var_weights=table.w.to_numpy()).fit(
        **options
    )
    block = ((table.sender < 4) & (table.receiver >= 4)).to_numpy()

    def percents(params):
        mean = np.exp(design @ params)
        without = mean * np.exp(-params[-1] * x1)
        first, last = (mean[block & (table.layer == t)].sum() for t in (0, 2))
        return 100 * np.array([last / first - 1, without[block].sum() / mean[block].sum() - 1])

    gradient, groups = derivative(percents, glm.params), np.arange(8) // 4
    tables = results.group_change(0, 2, groups), results.counterfactual({"x1": 0}, groups).table
    assert_allclose([each.percent[0, 1] for each in tables], percents(glm.params), rtol=1e-5)
    expected = np.sqrt(np.diag(gradient @ glm.cov_params() @ gradient.T))
    assert_allclose([each.bse[0, 1] for each in tables], expected, rtol=2e-3)


def test_one_more_everywhere_is_the_percent_effect(results):
    found = results.counterfactual({"x1": results.model.exog["x1"] + 1})
    expected = results.percent_effects().drop(columns="change")
    assert_allclose(found.table[expected.columns], expected, rtol=0.03, atol=1e-8)
    assert "held at their estimates" in str(found)


def test_a_table_is_a_scenario_for_its_rows():
    table = counts(directed=False).to_frame().query("sender < receiver")
    model = mlnet.MultilayerLSM.from_formula(
        "y ~ x1", table, **KEYS, rank=1, family=Poisson(), directed=False
    )
    results, rows = model.fit(), table[table.layer == 2]
    by_rows = results.counterfactual(rows.assign(x1=0), GROUPS).table
    pd.testing.assert_frame_equal(by_rows, results.counterfactual({"x1": 0}, GROUPS, 2).table)
    whole = results.counterfactual(rows.assign(x1=0)).table.iloc[0]
    totals = [results.predict(each).sum() for each in (rows, rows.assign(x1=0))]
    assert_allclose(whole[["fitted", "scenario", "cells"]], [*totals, len(rows)])
    with pytest.raises(ValueError, match="several rows for one cell"):
        results.counterfactual(pd.concat([rows, rows]))
    with pytest.raises(ValueError, match="no finite value of x1 in 182 observed cells"):
        results.counterfactual(rows.assign(x1=np.nan))


def test_relabelling_transposing_and_the_unit_change_nothing(results):
    data, order = counts(), np.random.default_rng(0).permutation(N)
    endog, x = (each[:, order][:, :, order].mT for each in (data.endog, data.exog["x1"]))
    other = mlnet.MultilayerLSM(1e3 * endog, {"x1": 5 * x + 2}, rank=1, family=Poisson()).fit()
    found = other.group_change(0, 3, GROUPS[order]).swaplevel().sort_index()
    expected = results.group_change(0, 3, GROUPS)
    assert_allclose(found.iloc[:, :-3], expected.iloc[:, :-3], rtol=0.02, atol=1e-3)


def test_the_reverse_change_is_the_reciprocal(results):
    there, back = results.group_change(0, 3, GROUPS), results.group_change(3, 0, GROUPS)
    assert_allclose((1 + there.lower / 100) * (1 + back.upper / 100), 1, rtol=1e-4)
    assert_allclose(there[PARTS].sum(axis=1), there.percent)


MODELS = {
    "fusion": ({"degree_rank": 1, "coef": [], "n": 30}, {"degree_rank": 1}, mlnet.MultilayerLSM),
    "mode3": ({"degree_rank": 1, "coef": [], "n_layers": 12}, {"degree_rank": 1}, mlnet.Mode3LSM),
    "no effects": ({"degree_rank": 0, "coef": [], "n": 30}, {"degree_rank": 0}, mlnet.Mode3LSM),
    "bipartite": ({"n": (12, 16)}, {}, mlnet.MultilayerLSM),
    "common": ({"common_connection": True}, {"common_connection": True}, mlnet.MultilayerLSM),
    "symmetric": ({"n": 20, "strength": 0.6}, {"pair_effects": "symmetric"}, mlnet.MultilayerLSM),
    "pair effects": ({"pair_effects": True, "n": 20}, {}, mlnet.MultilayerLSM),
} | {
    family_id(case): ({"level": 0} | case | {"n": 24}, {}, mlnet.MultilayerLSM)
    for case in OTHER_FAMILIES[::2]
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_adds_up_its_predictions(name):
    design, model, cls = MODELS[name]
    results = fit(counts(**design), 1, model, cls, n_starts=1)
    found, totals = results.group_change(0, 3).iloc[0], np.nansum(results.predict(), axis=(1, 2))
    assert_allclose([found.before, found.after], totals[[0, 3]])
    # The change in a whole layer's total is known about as well as from the raw sums.
    squares = np.nansum(results.resid_response**2, axis=(1, 2)) / totals**2
    assert 0.6 < found.bse / (100 * totals[3] / totals[0] * np.sqrt(squares[[0, 3]].sum())) < 1.8
    assert (found.connection == 0) == (name == "common")


def test_nodes_that_enter_and_nodes_without_edges():
    data = counts()
    endog = data.endog.astype(float)
    endog[0, 0] = endog[0, :, 0] = np.nan
    endog[0, 1] = 0
    results = mlnet.MultilayerLSM(endog, data.exog, rank=1, family=Poisson()).fit()
    found = results.group_change(0, 3, ["new", "idle"] + ["old"] * (N - 2)).xs("old", level=1)
    assert found.pairs.to_dict() == {"idle": 12, "new": 0, "old": 132}
    assert found.pvalue.isna().tolist() == [True, True, False]
    assert "positive" in found.reason["idle"] and "observed" in found.reason["new"]
    assert results.group_change(3, 0, np.arange(N) == 1).percent[True, False] == -100
    together = results.group_change(0, 3).iloc[0]
    assert_allclose(together.before, np.nansum(endog[0] * (1 - np.eye(N))), rtol=1e-6)


def test_a_saved_fit_gives_the_same_change(results, tmp_path):
    results.save(path := tmp_path / "fit")
    assert_allclose(mlnet.load(path).group_change(0, 3, GROUPS), results.group_change(0, 3, GROUPS))
    results.save(path, include_data=False)
    with pytest.raises(mlnet.Refusal, match="needs the data"):
        mlnet.load(path).group_change(0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 9), "unknown layer 9"),
        (([0, 1], [1, 2]), "layer 1 is in both"),
        (([], 1), "at least one layer"),
        ((0, 1, {0: "a"}), "no entry for node 1"),
        ((0, 1, GROUPS, 2), "alpha"),
    ],
)
def test_bad_input_is_named(results, arguments, message):
    with pytest.raises(ValueError, match=message):
        results.group_change(*arguments)


def test_layers_with_different_links_are_refused():
    data = counts(family=[Poisson(), Gaussian(), Poisson()], n_layers=3, level=1)
    results = fit(data, 1)
    assert results.group_change(0, 2).pvalue.notna().all()
    with pytest.raises(mlnet.Refusal, match="different links"):
        results.group_change(0, 1)


@pytest.mark.monte_carlo
def test_the_intervals_cover():
    covered = []
    for seed in range(20):
        data, groups = counts(24, rng=seed), np.arange(24) % 2
        at = data.truth.structure
        eta = at.sender.T @ at.connection @ at.receiver + 0.3 * data.exog["x1"]
        mean = np.exp(eta + at.sender_effects[:, :, None] + at.receiver_effects[:, None])
        totals = np.eye(2)[groups].T @ (mean * (1 - np.eye(24))) @ np.eye(2)[groups]
        truth = 100 * (totals[3] / totals[0] - 1).ravel()
        found = fit(data, 1, n_starts=1).group_change(0, 3, groups)
        covered += list((found.lower < truth) & (truth < found.upper))
    assert 0.9 <= np.mean(covered) < 1


def test_the_error_in_the_pair_effects_counts():
    """The share of the flow that a scenario touches is known only as well as the pair effects."""
    data = counts(20, 3, 0, pair_effects=True, coef=[1.0], level=3)
    results = fit(data, 0)
    touched = {"x1": data.exog["x1"] + np.random.default_rng(0).choice([-0.01, 0.01], (1, 20, 20))}
    by_pair, by_cell = (
        each.counterfactual(touched).table.bse.item()
        for each in (results, results.get_robustcov_results("nonrobust"))
    )
    assert 0.8 < by_pair / by_cell < 1.5


def test_the_origin_of_a_varying_covariate_changes_nothing():
    data = counts(rank=0)
    tables = [
        mlnet.MultilayerLSM(
            data.endog, {"x": data.exog["x1"] + origin}, rank=0, family=Poisson(), varying=["x"]
        )
        .fit()
        .group_change(0, 3, GROUPS)
        for origin in (0, 8)
    ]
    assert_allclose(*tables, rtol=2e-3)


def test_clusters_of_whole_layers_do_not_count_for_one_layers_total():
    results = fit(counts(rank=0, n_layers=6), 0)

    def clustered(groups):
        return results.get_robustcov_results("cluster", groups=groups)

    assert_allclose(*(clustered(g).group_change(0, 3, GROUPS) for g in ("pair", ("pair", "layer"))))
    with pytest.raises(mlnet.Refusal, match="whole layers"):
        clustered("layer").group_change(0, 3)
