"""Coefficients that vary by layer, against the same model with one dummy interaction for each."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS
from dummies import dummy_glm

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

PATH = np.array([0.9, -0.5, 0.6, -0.9])[:, None, None]
#: The interaction would otherwise leave out the leverage of light pairs on the coefficients.
WHOLE_LEVERAGE = mlnet.Policy(negligible_leverage=0.0)
PLAIN = {"use_correction": False}


def panel(n=16, family=None, path=PATH, **options):
    family = family or Poisson()
    level = 0 if isinstance(family, Binomial) else 1.5
    data = mlnet.simulate(
        n, 4, family=family, level=level, connection=path, coef=[0.3, -0.2], rng=1, **options
    )
    table, places = data.to_frame(), np.random.default_rng(0).normal(size=(n, 2))
    table["dist"] = np.linalg.norm(places[table.sender] - places[table.receiver], axis=1) + 1
    return table.assign(layer=table.layer + 1990)


def model(formula, table, **options):
    return mlnet.MultilayerLSM.from_formula(
        formula, table, **KEYS, **{"family": Poisson(), "rank": 0} | options
    )


def both(table, common, varying, policy=WHOLE_LEVERAGE, **options):
    own = model(f"y ~ {' + '.join(common + varying)}", table, varying=varying, **options)
    dummies = common + [f"{term}:C(layer)" for term in varying]
    other = model(f"y ~ {' + '.join(dummies)}", table, **options)
    return [each.fit(policy=policy, n_starts=2) for each in (own, other)]


def assert_same(own, other, tolerance):
    def aligned(values):
        return values.rename(lambda name: name.replace(":C(layer)", ""))[own.params.index]

    assert len(own.params) == len(other.params) and own.df_model == other.df_model
    assert np.abs((own.params - aligned(other.params)) / own.bse).max() < tolerance
    np.testing.assert_allclose(own.bse, aligned(other.bse), rtol=tolerance)


@pytest.mark.parametrize(
    ("common", "varying", "options"),
    [
        ([], ["np.log(dist)"], {}),
        (["x2"], ["np.log(dist)", "x1"], {"rank": 1}),
        (["x2"], ["x1"], {"rank": 1, "bipartite": True}),
        (["x2"], ["x1"], {"rank": 1, "family": Binomial()}),
        (["x2"], ["x1"], {"rank": 1, "family": Gaussian(), "directed": False}),
    ],
)
def test_it_equals_the_interaction_under_every_covariance(common, varying, options):
    table = panel(30, options.get("family"), directed=options.get("directed", True))
    missing = ((table.sender + table.receiver + table.layer) % 11 == 0).to_numpy()
    policy = mlnet.Policy(negligible_leverage=0.0, hidden_dimensions=False, bias="analytic")
    own, other = both(table.assign(y=table.y.mask(missing)), common, varying, policy, **options)
    assert_same(own, other, 1e-3)
    np.testing.assert_allclose(own.sender_positions_bse, other.sender_positions_bse, rtol=1e-3)
    np.testing.assert_allclose(own.predict(), other.predict(), rtol=1e-3, atol=1e-5)
    clusters = np.arange(4)[:, None, None] + np.add.outer(range(30), range(30))
    for cov_type, kwds in [("HC0", {}), ("nonrobust", {}), ("cluster", {"groups": clusters})]:
        assert_same(*(fit.get_robustcov_results(cov_type, **kwds) for fit in (own, other)), 1e-3)


@pytest.mark.parametrize(
    ("rank", "common", "tolerance"), [(0, 0, 1e-4), (1, 0, 0.01), (1, 1, 0.01)]
)
def test_the_blockwise_covariance_agrees_with_the_interaction(rank, common, tolerance):
    table = panel(80, path=0.4 + 0.3 * PATH * (1 - common))
    options = {"rank": rank, "common_connection": bool(common)}
    fits = both(table, ["x2"], ["dist", "x1"], mlnet.Policy(influence="blockwise"), **options)
    # The dyadic covariance thresholds the nodes' share, which magnifies any small difference.
    fits = [fit.get_robustcov_results("pair") for fit in fits]
    assert_same(*fits, tolerance)
    errors = [fit.get_prediction().se_linear for fit in fits]
    # The errors of predictions do not partial the positions out of a varying covariate.
    np.testing.assert_allclose(*errors, rtol=6 * tolerance)


def test_with_pair_effects_it_equals_a_glm_whose_first_layer_is_the_reference():
    table = panel(9, pair_effects=True).query("sender != receiver and y > 0")
    own = model(
        "y ~ x2 + dist + x1", table, varying=["dist", "x1"], pair_effects=True, absent="missing"
    )
    own = own.fit(bias_correction=False, cov_kwds=PLAIN)
    later = " + ".join(f"I(dist * (layer == {year}))" for year in (1991, 1992, 1993))
    effects = "C(sender):C(layer) + C(receiver):C(layer) + C(sender):C(receiver)"
    pairs = 9 * table[["sender", "receiver"]].min(axis=1) + table[["sender", "receiver"]].max(
        axis=1
    )
    glm = dummy_glm(table, f"x2 + {later} + x1:C(layer)", effects, pairs)
    for term, mark, first in [("dist", "I(dist", 1), ("x1", "x1:", 0)]:
        path, names = own.coef_path(term), glm.params.index.str.startswith(mark)
        np.testing.assert_allclose(path["coef"].iloc[first:], glm.params[names], atol=1e-6)
        np.testing.assert_allclose(path["bse"].iloc[first:], glm.bse[names], rtol=1e-4)
    assert own.coef_path("dist").loc[1990, ["coef", "bse"]].tolist() == [0, 0]
    with pytest.raises(mlnet.Refusal, match="leave only its changes"):
        own.predict({"dist": 1.0})
    with pytest.raises(mlnet.Refusal, match="need the exact covariance"):
        own.model.fit(policy=mlnet.Policy(influence="blockwise"))


def test_with_pair_effects_and_positions_it_agrees_with_the_interaction():
    fits = both(panel(24, pair_effects=True), [], ["dist"], rank=1, pair_effects=True)
    assert_same(*fits, 0.02)
    np.testing.assert_allclose(*(fit.get_prediction().se_linear for fit in fits), rtol=0.1)


def test_the_reference_is_the_earliest_layer_in_any_order_of_the_layers():
    options = {"varying": "dist", "pair_effects": True}
    paths = [
        model("y ~ dist", panel(), layers=layers, **options).fit().coef_path("dist").sort_index()
        for layers in ([1990, 1991, 1992, 1993], [1992, 1990, 1993, 1991])
    ]
    np.testing.assert_allclose(*paths, rtol=1e-3)


def test_hidden_dimensions_widen_a_varying_term_of_low_rank_as_they_do_the_interaction():
    own, other = both(panel(25), ["x1", "x2"], ["dist"], rank=2)
    bare = own.get_robustcov_results("pair", **PLAIN)
    wide, narrow, dummies = (fit.bse.filter(like="dist").mean() for fit in (own, bare, other))
    assert not own.clear_dimensions[0].all()
    assert wide > 2 * narrow and 2 / 3 < wide / dummies < 3 / 2


def test_tests_scenarios_tables_and_files(tmp_path):
    table = panel()
    own, other = both(table, ["x2"], ["x1"])
    test = other.wald_test("x1:C(layer)[1990] = x1:C(layer)[1993]")
    assert own.wald_test("x1[1990] = x1[1993]").pvalue == pytest.approx(test.pvalue, rel=1e-3)
    assert own.wald_test_terms().table.loc["x1", "df_constraint"] == 4
    assert own.to_frame().loc["x1[1992]", ["term", "layer"]].tolist() == ["x1", 1992]
    np.testing.assert_allclose(own.coef_path("x1")[["lower", "upper"]], own.conf_int().iloc[1:])
    rows = table.query("sender != receiver").sample(30, random_state=0).assign(x1=2.0)
    for scenario in (rows, {"x1": 2.0}):
        frames = [fit.get_prediction(scenario).summary_frame() for fit in (own, other)]
        np.testing.assert_allclose(*frames, rtol=1e-4)
    for include_data in (True, False):
        own.save(tmp_path / "fit.mlnet", include_data)
        pd.testing.assert_frame_equal(
            mlnet.load(tmp_path / "fit.mlnet").coef_path("x1"), own.coef_path("x1")
        )
    assert own.model.fit(start_params=own).iterations == 0


def test_a_layer_in_which_the_term_does_not_vary_has_no_coefficient():
    table = panel()
    table["treaty"] = (table.x1 > 0.5) * (table.layer > 1990) * 1.0
    results = model("y ~ treaty", table, varying=["treaty"]).fit()
    assert results.coef_path("treaty")["coef"].isna().tolist() == [True, False, False, False]
    results.predict({"treaty": 0.0})
    with pytest.raises(mlnet.Refusal, match="in a layer where the effects absorb it"):
        results.predict({"treaty": 1.0})


@pytest.mark.parametrize(
    ("formula", "varying", "options", "error", "words"),
    [
        ("y ~ x1", ["x3"], {}, ValueError, "not a term of the formula; did you mean x1"),
        ("y ~ x1", True, {}, TypeError, "list of names"),
        ("y ~ x1 + sender", ["sender"], {}, mlnet.Refusal, "absorb sender"),
        ("y ~ x1 + x1:layer", ["x1"], {}, mlnet.Refusal, "as a varying term does"),
        ("y ~ dist:layer", ["dist:layer"], {"pair_effects": True}, mlnet.Refusal, "collinear"),
        ("y ~ I(y == 0)", ["I(y == 0)"], {}, mlnet.Refusal, r"\[1990\].* separate"),
    ],
)
def test_bad_terms_are_refused(formula, varying, options, error, words):
    with pytest.raises(error, match=words):
        model(formula, panel(), varying=varying, **options).fit()


def test_memory_is_that_of_one_covariate():
    data, peaks = mlnet.simulate(20, 150, rank=0, coef=[0.3], rng=0), []
    for varying in (None, ["x1"]):
        tracemalloc.start()
        mlnet.MultilayerLSM(data.endog, data.exog, rank=0, varying=varying).fit()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.real_data
def test_distance_by_year_is_the_known_answer(real_table):
    table = real_table("agtpa_gravity").query("layer % 4 == 2")
    own = model("value ~ np.log(dist) + cntg + lang + clny", table, varying=["np.log( dist )"])
    path = own.fit(bias_correction=False, cov_kwds=PLAIN).coef_path("np.log(dist)")
    # From R's fixest 0.14.2, without its small-sample factors.
    expected = [[-0.85928, 0.03704], [-0.83565, 0.03124]]
    np.testing.assert_allclose(path.loc[[1986, 2006], ["coef", "bse"]], expected, atol=6e-6)
