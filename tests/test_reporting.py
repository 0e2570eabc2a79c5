"""Percent effects, regressions of the positions, and tables of several fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS, fit
from numpy.testing import assert_allclose
from statsmodels.stats.meta_analysis import combine_effects

import mlnet
from mlnet.families import Binomial, Gamma, Poisson, Tweedie, links
from mlnet.inference.meta_regression import meta_regression

DATA = mlnet.simulate(30, 4, rank=2, family=Poisson(), level=2, coef=[0.3, -0.5], rng=0)
TABLE = DATA.to_frame().assign(dist=lambda table: np.exp(table.x2))
RNG = np.random.default_rng(0)
TRAITS = pd.DataFrame({"z": DATA.sender_positions[1] + RNG.normal(size=30), "g": list("ab") * 15})


def gravity(formula="y ~ x1 + np.log(dist)", family=DATA.family, **options):
    return mlnet.MultilayerLSM.from_formula(formula, TABLE, **KEYS, family=family, **options)


@pytest.fixture(scope="module")
def results():
    return gravity(rank=2).fit()


def test_percent_effects_are_what_predictions_change_by(results):
    effects, fitted = results.percent_effects(), results.predict(TABLE)
    changed = TABLE.assign(x1=TABLE.x1 + 1), TABLE.assign(dist=1.01 * TABLE.dist)
    expected = [100 * (results.predict(each) / fitted - 1).mean() for each in changed]
    assert_allclose(effects.percent, expected)
    halved = results.percent_effects({"np.log(dist)": np.log(0.5)}, 0.1).loc["np.log(dist)"]
    limits = 100 * (0.5 ** results.conf_int(0.1).loc["np.log(dist)"] - 1)
    assert_allclose([halved.upper, halved.lower], limits)


def test_percent_effects_need_the_log_link_and_known_names(results):
    with pytest.raises(ValueError, match="did you mean x1"):
        results.percent_effects({"X1": 2})
    with pytest.raises(mlnet.Refusal, match="log link"):
        fit(
            mlnet.simulate(20, 2, rank=0, family=Binomial(), coef=[0.3], rng=0), 0
        ).percent_effects()


def test_the_meta_regression_is_statsmodels():
    variances, design = RNG.gamma(2, 0.2, 25), sm.add_constant(RNG.normal(size=25))
    values = design[:, 1] + RNG.normal(size=25) * np.sqrt(1 + variances)
    mean = meta_regression(values, variances, design[:, :1])
    assert_allclose(mean.between, combine_effects(values, variances, "pm").tau2, rtol=1e-4)
    found = meta_regression(values, variances, design)
    wls = sm.WLS(values, design, 1 / (variances + found.between)).fit(cov_type="HC2")
    assert_allclose(
        [*found.influence @ values, *found.variance, 1], [*wls.params, *wls.bse**2, wls.scale]
    )
    # For two groups of equal variance, Imbens and Kolesar (2016) give Bell and McCaffrey's df.
    groups = meta_regression(values, np.ones(25), sm.add_constant(1.0 * (np.arange(25) < 5)))
    assert_allclose(groups.df[1], 25**2 * 4 * 19 / (5**2 * 4 + 20**2 * 19))


def test_traits_are_matched_by_label(results):
    expected = results.regress_positions("~ z + g", TRAITS).table
    assert expected.pvalue[1, "z"] < 0.01 < expected.pvalue[2, "z"]
    shuffled = TRAITS.rename_axis("node").sample(frac=1, random_state=0)
    for table in (shuffled, shuffled.reset_index(), shuffled.rename(index=str)):
        assert_allclose(results.regress_positions("~ z + g", table).table, expected)
    alone = results.regress_positions("~ g", TRAITS.assign(g=["c", *TRAITS.g[1:]])).table
    assert np.isfinite(alone).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        ("~ z", TRAITS.iloc[1:], "none for 0"),
        ("~ z", TRAITS.iloc[[*range(30), 3]], "several rows for 3"),
        ("~ z", TRAITS.assign(z=TRAITS.z.drop(4)), "z is missing or infinite for 4"),
        ("~ z + I(2 * z)", TRAITS, "collinear"),
        ("z ~ g", TRAITS, "must have the form"),
    ],
)
def test_bad_traits_are_named(results, formula, table, message):
    with pytest.raises(ValueError, match=message):
        results.regress_positions(formula, table)


def test_etable_shows_what_the_fits_hold(results):
    three_way = gravity("y ~ x1", Tweedie(var_power=1.5), rank=0, pair_effects=True).fit(
        cov_type="cluster", cov_kwds={"groups": "sender"}
    )
    table = mlnet.etable([results, three_way], labels={"np.log(dist)": "Log distance"}).table
    assert table.loc["x1"].tolist() == [f"{r.params['x1']:.3f}***" for r in (results, three_way)]
    assert table.iloc[2].tolist() == [f"({r.bse['x1']:.3f})" for r in (results, three_way)]
    assert table.loc["Log distance", "(2)"] == ""
    assert table.loc[
        ["Pair effects", "Family", "Rank", "Clusters", "Observations"]
    ].values.tolist() == [
        ["no", "yes"],
        ["Poisson", "Tweedie (1.5)"],
        ["2", "0"],
        ["435", "30"],
        ["3,480", f"{three_way.nobs:,}"],
    ]
    assert "L1_1[0]" in mlnet.etable(results, keep=["L1_1[0]"]).table.index
    with pytest.raises(ValueError, match="did you mean x1"):
        mlnet.etable(results, keep=["x2"])
    with pytest.raises(TypeError, match="MultilayerLSM"):
        mlnet.etable([results.model])


def test_etable_keeps_text_as_text(results):
    table = mlnet.etable({r"<b>50% & \input": results}, labels={"x1": "[a_b]"})
    latex = table.as_latex("R&D", "tab:main")
    assert r"50\% \& \textbackslash{}input" in latex and r"{[}a\_b{]} &" in latex
    assert rf"$-${-results.params['np.log(dist)']:.3f}$^{{***}}$" in latex
    assert r"\caption{R\&D}\label{tab:main}" in latex
    assert "&lt;b&gt;" in table.as_html() and "<b>" not in table.as_html()


def test_a_refused_specification_is_a_row_with_its_reason():
    path = [[[0.3]]] * 6 + [[[0.7]]] * 6
    data = mlnet.simulate(20, 12, connection=path, family=Poisson(), level=1, coef=[0.2], rng=0)
    exog, years = data.exog | {"fixed": RNG.normal(size=(20, 20))}, range(1990, 2002)

    def model(exog, **options):
        return mlnet.MultilayerLSM(
            data.endog, exog, rank=1, family=Poisson(), layers=years, **options
        )

    families = [Poisson(), Gamma(links.Log())]
    report = mlnet.changes_by_specification(model(exog), [1, 19], families)
    table = report.table.sort_index()
    for pairs, direct in {"no": model(exog), "yes": model(data.exog, pair_effects=True)}.items():
        row = table.loc["Poisson", pairs, 1]
        assert row.connection == "1996" and row.pvalue == direct.fit().find_changes().pvalue
    assert table.pvalue.isna().sum() == 6 and "too large" in table.reason["Poisson", "no", 19]
    assert "finite and positive" in table.reason["Gamma", "no", 1] and "[2]" in str(report)
