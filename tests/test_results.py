import csv
import io

import numpy as np
import pandas as pd
import pytest
from conftest import fit
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Poisson

YEARS = [1990, 1991, 1992, 1993]


@pytest.fixture(scope="module")
def data():
    return mlnet.simulate(40, 4, family=Poisson(), level=1, coef=[0.3], rng=0)


@pytest.fixture(scope="module")
def results(data):
    return fit(data, model={"layers": YEARS})


def test_names_and_shapes(results):
    assert list(results.params.index[:6]) == [
        "x1", "L1_1[1990]", "L1_2[1990]", "L2_1[1990]", "L2_2[1990]", "L1_1[1991]",
    ]  # fmt: skip
    assert results.params["L1_2[1992]"] == results.connection[2, 0, 1]
    assert results.bse["L2_1[1993]"] == results.connection_bse[3, 1, 0]
    assert results.sender_effects.shape == (4, 40) and list(results.sender_effects.index) == YEARS
    assert "x1" in str(summary_col([results]))


@pytest.mark.parametrize("degree_rank", [None, 1])
@pytest.mark.parametrize("directed", [True, False])
def test_estimates_are_normalised_and_make_up_the_prediction(family, degree_rank, directed):
    data = mlnet.simulate(70, 4, family=family, degree_rank=1, directed=directed, rng=1)
    results = fit(data, model={"degree_rank": degree_rank}, n_starts=1)
    theta, phi = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()
    sides = ((theta, results.connection), (phi, results.connection.mT))
    for (side, matrices), weights in zip(sides, results.estimate.node_weights, strict=True):
        assert np.mean(weights == 1) > 0.9
        assert_allclose(weights @ side, 0, atol=1e-8)
        assert_allclose(weights * side.T @ side, weights.sum() * np.eye(2), atol=1e-8)
        energy = np.sum(matrices @ matrices.swapaxes(1, 2), axis=0)
        assert abs(energy[0, 1]) < 1e-9 and energy[0, 0] > energy[1, 1]
        assert (weights @ side**3 > 0).all()
    beta, alpha = results.sender_effects.to_numpy(), results.receiver_effects.to_numpy()
    eta = theta @ results.connection @ phi.T + beta[:, :, None] + alpha[:, None]
    eta = np.where(np.eye(70), np.nan, eta)
    assert_allclose(results.predict(which="linear"), eta, atol=1e-9)
    assert_allclose(beta.mean(axis=1), alpha.mean(axis=1), atol=1e-9)
    if not directed:
        assert_allclose(eta, eta.swapaxes(1, 2), atol=1e-6)
        assert results.nobs == 4 * 70 * 69 // 2 and len(results.params) == 4 * 3
        assert results.wald_test("L[0] = L[2]").df == 3
    if degree_rank:
        level, scores, loadings = results.sender_effect_factors
        assert_allclose((scores @ loadings.T).add(level, axis=0), beta, atol=1e-9)


def test_bias_is_what_was_subtracted(data, results):
    raw = fit(data, model={"layers": YEARS}, bias_correction=False)
    assert_allclose(results.params + results.bias, raw.params, atol=1e-5)
    assert (raw.bias == 0).all() and results.bias.abs().max() > 1e-3


def test_fitted_totals_are_the_observed_ones(data, results):
    assert_allclose(np.nansum(results.predict(), axis=2), data.endog.sum(axis=2), rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["dyadic", "pair", "HC0", "nonrobust"])
def test_tests_agree_with_the_full_covariance(data, cov_type, influence):
    results = fit(data, cov_type=cov_type)
    covariance, params = results.cov_params().to_numpy(), results.params.to_numpy()
    assert_allclose(np.sqrt(np.diag(covariance)), results.bse)
    matrix = np.random.default_rng(0).normal(size=(3, 17)) * (np.arange(17) % 8 < 3)
    excess, spread = matrix @ params - 0.1, matrix @ covariance @ matrix.T
    restriction = (matrix, np.full(3, 0.1))
    assert_allclose(
        results.wald_test(restriction).statistic, excess @ np.linalg.solve(spread, excess)
    )
    assert_allclose(results.t_test(restriction).tvalue, excess / np.sqrt(np.diag(spread)))
    single = results.t_test("x1, L2_2[3]")
    assert_allclose(single.conf_int(), results.conf_int().iloc[[0, -1]], rtol=1e-3)


def test_forms_of_one_restriction_agree(results):
    matrix = np.hstack(
        [np.zeros((4, 1)), np.eye(4), np.zeros((4, 4)), -np.eye(4), np.zeros((4, 4))]
    )
    entries = [f"L{e}[1990] = L{e}[1992]" for e in ("1_1", "1_2", "2_1", "2_2")]
    expected = results.wald_test("L[1990] = L[1992]")
    assert expected.df == 4 and expected.pvalue < 1e-3 and "L[1990] = L[1992]" in str(expected)
    for form in (matrix, entries, "2*L[1992] - 2*L[1990]", "L[1990]=L[1992], L[1992]=L[1990]"):
        assert_allclose(results.wald_test(form).statistic, expected.statistic)
    chain = results.wald_test("L[1990] = L[1991] = L[1992]")
    assert chain.df == 8
    assert_allclose(chain.pvalue, results.wald_test("L[1990] = L[1992], L[1991] = L[1992]").pvalue)


@pytest.mark.parametrize(
    ("restriction", "message"),
    [
        ("L[1990] = L[1899]", r"unknown name L\[1899\]; did you mean L\[199"),
        ("x2 = 0", "unknown name x2; did you mean x1"),
        ("L[1990] = L1_1[1991]", "whole matrix"),
        ("L[1990] = L[1990]", "restricts nothing|cannot read"),
        ("x1 = 0, x1 = 1", "contradict"),
        ("x1 * x1 = 0", "cannot read"),
        ("", "names no parameter"),
        (np.ones((1, 3)), "one column for each of the 17"),
    ],
)
def test_bad_restrictions(results, restriction, message):
    with pytest.raises(ValueError, match=message):
        results.wald_test(restriction)


def test_summary_finds_the_planted_break():
    keys = {"sender": "exporter", "receiver": "importer", "layer": "year"}
    panel = mlnet.datasets.trade.load_pandas().data
    results = MultilayerLSM.from_formula(
        "trade ~ np.log(dist) + rta", panel, **keys, rank=2, family=Poisson()
    ).fit()
    lines = str(results.summary()).splitlines()
    heading = next(number for number, line in enumerate(lines) if "Largest changes" in line)
    assert lines[heading + 2].startswith("1994 to 1995") and lines[heading + 2].endswith("0.000")
    assert max(map(len, lines)) <= 80
    assert (np.abs(results.params[:2] - [-0.8, 0.3]) < 4 * results.bse[:2]).all()


def test_summary_stays_short_and_chains_stay_possible_with_many_layers():
    days = pd.date_range("2014-01-01", periods=365)
    results = fit(mlnet.simulate(40, 365, rank=1, rng=2), 1, {"layers": days})
    text = str(results.summary())
    assert len(text.splitlines()) < 50 and "2014-12-31" in text and "joint" in text
    assert results.wald_test(" = ".join(f"L[{day:%Y-%m-%d}]" for day in days)).df == 364


def test_labels_stay_text(data):
    labels = ["<b>a</b>", "50% & x_1", "=1+1", "a, [b] = c"]
    results = fit(data, model={"layers": labels})
    assert results.wald_test("L[=1+1] = L[a, [b] = c]").df == 4
    summary = results.summary()
    assert "<b>" not in summary.as_html() and "&lt;b&gt;a" in summary._repr_html_()
    assert r"50\% \& x\_1" in summary.as_latex()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert "L1_1[a, [b] = c]" in cells and not any(cell.startswith("=") for cell in cells)
