"""Formulas give the covariates that their words say, whatever the dtypes and the unused rows."""

from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import KEYS, fit
from numpy.testing import assert_allclose

import mlnet
from mlnet.families import Poisson


def flows(seed=0):
    """Three complete layers of 12 nodes, without the diagonal."""
    rng = np.random.default_rng(seed)
    cells = pd.DataFrame(np.indices((3, 12, 12)).reshape(3, -1).T, columns=[*"tij"])
    table = cells.query("i != j").set_axis(["layer", "sender", "receiver"], axis=1)
    size = len(table)
    return table.assign(
        y=rng.poisson(9, size).astype(float),
        x=rng.normal(size=size),
        km=rng.integers(20, 120, size),
        rta=rng.random(size) < 0.4,
        wto=rng.random(size) < 0.5,
        kind=rng.choice(list("abc"), size),
        days=rng.uniform(1, 3, size),
    )


def build(formula, table, **options):
    options = {"rank": 0, "family": Poisson()} | options
    return mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, **options)


def on_rows(values, table):
    return values[table.layer, table.sender, table.receiver]


def covariates(model, table):
    return pd.DataFrame({name: on_rows(x, table) for name, x in model.exog.items()}, table.index)


@pytest.mark.parametrize(
    "terms",
    [
        "x * kind + rta",
        "kind:C(layer) + x:rta:kind",
        "C(kind, Sum) * C(layer, Poly) + C(km // 40, Treatment(1))",
        "C(kind, levels=['c', 'a', 'b']):np.log(km) + I(rta & ~wto) + I(rta | wto)",
        "bs(x, df=5):rta + cr(km, df=3) + standardize(days, ddof=1) + I(center(x) ** 2)",
        "te(cr(x, df=3), cc(days, df=3), constraints='center') + Q('km') + I(rta * wto)",
        "(x + km + days) ** 2 + I(-x) + np.where(kind == 'a', x, -1) + C(5 * (km // 50))",
    ],
)
def test_the_covariates_are_patsys(terms):
    table = flows().astype({"kind": object})
    expected = patsy.dmatrix(terms, table, return_type="dataframe")
    model = build(f"y ~ {terms}", table)
    pd.testing.assert_frame_equal(covariates(model, table), expected.iloc[:, 1:])
    assert list(model.terms) == expected.design_info.term_names[1:]
    assert [name for term in model.terms.values() for name in term.columns] == list(model.exog)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "int64", "float32", "Int8", "int8[pyarrow]", "decimal"]
)
def test_narrow_numbers_neither_overflow_nor_lose_digits(dtype):
    table = flows()
    km = table.km.to_numpy(float)
    narrow = table.assign(
        km=table.km.map(Decimal) if dtype == "decimal" else table.km.astype(dtype)
    )
    terms = "I(km**12) + I(60 - km) + np.log(km) + np.power(km, 11) + I(-km)"
    model = build(f"I(km * km) ~ {terms}", narrow, exposure=None if dtype == "decimal" else "km")
    expected = np.c_[km**12, 60 - km, np.log(km), km**11, -km]
    assert_allclose(covariates(model, table), expected, rtol=1e-14)
    assert_allclose(on_rows(model.endog, table), km**2, rtol=1e-14)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_conditions_count_as_zero_and_one(dtype):
    table = flows()
    rta, wto = table.rta * 1.0, table.wto * 1.0
    terms = "I(rta + wto) + I(rta - wto) + np.log1p(rta) + center(wto) + I((x > 0) + (x > 1))"
    model = build(f"y ~ {terms}", table.astype({"rta": dtype, "wto": dtype}))
    expected = [rta + wto, rta - wto, np.log1p(rta), wto - wto.mean(), np.digitize(table.x, [0, 1])]
    assert_allclose(covariates(model, table).T, expected, rtol=1e-14)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "terms", ["kind * center(x)", "C(kind):standardize(x)", "bs(x, df=4) + cr(np.log(km), df=3)"]
)
def test_rows_that_are_not_fitted_change_no_covariate(terms, seed):
    table = flows(seed)
    lost = table.sample(30, random_state=seed).assign(y=np.nan, kind="A", x=[np.nan, 50] * 15)
    home = table.drop_duplicates(["layer", "sender"]).assign(kind="home", x=-9, km=0)
    kept = table.drop(lost.index)
    whole = pd.concat([home.assign(receiver=home.sender), lost, kept])
    expected = covariates(build(f"y ~ {terms}", kept, absent="missing"), kept)
    for kind in (whole.kind, pd.Categorical(whole.kind, ["never", "A", *"abc", "home"])):
        found = covariates(build(f"y ~ {terms}", whole.assign(kind=kind)), kept)
        pd.testing.assert_frame_equal(found, expected)


def test_a_category_with_one_level_does_not_vanish():
    with pytest.raises(mlnet.Refusal, match="only the level 'a'"):
        build(
            "y ~ x + kind", flows().assign(kind=lambda d: pd.Categorical(["a"] * len(d), [*"ab"]))
        )


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x + rta | sender", "from_formula('y ~ x + rta', data, sender='sender'"),
        ("y ~ log(km) | sender^layer + receiver^layer", "('y ~ np.log(km)', data"),
        ("y ~ x | sender^layer + sender^receiver", "rank=0, pair_effects=True)"),
        ("y ~ (x + km) | pair", "pair_effects=True)"),
        ("y ~ 1 | kind^layer", "'y ~ 1 + C(kind):C(layer)'"),
        ("y ~ x + (1 | sender)", "pair_effects"),
        ("y ~ x | sender | km ~ days", "instruments"),
        ("y ~ i(layer, rta)", "'y ~ rta:C(layer)'"),
        ("y ~ i(kind, ref='b')", "C(kind, Treatment('b'))"),
        ("y ~ I(km^2)", "'y ~ I(km**2)'"),
        ("y ~ x + kind^layer", "'y ~ x + C(kind):C(layer)'"),
        ("y ~ log(km)", "write np.log(...)"),
        ("sqrt(y) ~ x", "write np.sqrt(...)"),
        ("y ~ factor(kind)", "write C(...)"),
        ("y ~ dais", "did you mean days"),
    ],
)
def test_the_syntax_of_r_gets_its_translation(formula, advice):
    with pytest.raises(ValueError) as caught:
        build(formula, flows().assign(pair=lambda d: 100 * d.sender + d.receiver))
    assert advice in str(caught.value)


def test_a_regression_over_layers_reads_its_formula_in_the_same_way():
    results = fit(mlnet.simulate(20, 12, rank=1, rng=0), 1)
    wide = pd.DataFrame({"heat": np.arange(12.0) * 9, "kind": list("bc") * 6})
    narrow = wide.assign(heat=wide.heat.astype("int8"), kind=pd.Categorical(wide.kind, [*"abc"]))
    found, expected = (results.regress_layers("~ I(heat**2) + kind", t) for t in (narrow, wide))
    pd.testing.assert_frame_equal(found.params, expected.params)
    with pytest.raises(ValueError, match=r"np\.log"):
        results.regress_layers("~ log(heat)", wide)
