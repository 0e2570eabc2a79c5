"""Each correction gets something right that is wrong without it, and no option moves too much."""

import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import fit, with_latent_covariate
from dense import three_way_bias
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

import mlnet
from mlnet import Mode3LSM, MultilayerLSM, Policy
from mlnet.families import Binomial, Poisson
from mlnet.optimize import linear

FIELDS = [field.name for field in dataclasses.fields(Policy)]
MODE3 = {"model": {"degree_rank": 1}, "cls": Mode3LSM}


def constant(n, n_layers, entry, **options):
    """A network of rank 1 whose layers all have the same entry."""
    return mlnet.simulate(n, n_layers, connection=np.full((n_layers, 1, 1), entry), **options)


def both(data, rank=1, *, without, **options):
    """The fit with the default policy, and the one with a correction turned off."""
    policies = Policy(), Policy(**without)
    return [fit(data, rank, policy=policy, n_starts=1, **options) for policy in policies]


def relative_biases(draws, without):
    """Of the mean entry, with the correction and without it."""
    ratios = [
        [abs(results.connection.mean() / data.connection.mean()) for results in fits]
        for data in draws
        for fits in [both(data, without=without)]
    ]
    return np.mean(ratios, axis=0) - 1


def coverage(results, data, layers=slice(None)):
    """The share of the true entries that lie within 1.96 standard errors."""
    signs = np.sign(np.nansum(results.connection * data.connection, axis=0))
    scores = ((signs * results.connection - data.connection) / results.connection_bse)[layers]
    return np.mean(np.abs(scores[np.isfinite(scores)]) < 1.96)


def position_scores(results, data, side="sender"):
    """The errors of positions in one dimension, in standard errors."""
    found, true = (getattr(each, f"{side}_positions")[1] for each in (results, data))
    errors = found * np.sign(found @ true) - true
    return (errors / getattr(results, f"{side}_positions_bse")[1]).to_numpy()


def test_every_field_is_documented_and_read():
    headings = re.findall(r"^([\w, ]+) : ", inspect.getdoc(Policy), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(headings))) == sorted(FIELDS)
    modules = set(Path(mlnet.__file__).parent.rglob("*.py")) - {Path(inspect.getfile(Policy))}
    source = "".join(path.read_text(encoding="utf-8") for path in modules)
    assert not set(FIELDS) - set(re.findall(r"policy\.(\w+)", source))


def test_scaling_noisy_positions_inflates_the_matrices():
    draws = (constant(80, 2, 0.25, rng=seed) for seed in range(10))
    corrected, plain = relative_biases(draws, {"normalisation_bias": False})
    assert abs(corrected) < 0.03 and plain > 0.06


def test_persistent_pairs_have_more_bias_than_independent_cells():
    def noise(mean, rng):
        return mean + rng.normal(size=mean.shape[1:]) + 0.3 * rng.normal(size=mean.shape)

    draws = (constant(120, 4, 0.22, noise=noise, rng=seed) for seed in range(8))
    corrected, plain = relative_biases(draws, {"max_persistence": np.inf})
    assert abs(corrected) < 0.035 and plain > 0.07


def test_a_wrong_variance_function_gives_a_wrong_analytic_bias():
    """Errors come in opposite pairs, which leaves only their terms of second order."""

    def draw(seed, sign):
        def noise(mean, rng):
            return mean * (1 + 0.9 * sign * rng.choice([-1, 1], mean.shape))

        return constant(40, 2, 0.8, family=Poisson(), strength=0.5, noise=noise, rng=seed)

    draws = (draw(seed, sign) for seed in range(2) for sign in (1, -1))
    corrected, plain = relative_biases(draws, {"max_unevenness": np.inf})
    assert abs(corrected) < 0.015 and abs(plain) > 0.03


def test_three_way_bias_is_that_of_weidner_and_zylkin():
    """Their formula drops terms of relative order ``1 / n``, so the two are only close."""

    def noise(mean, rng):
        return rng.gamma(mean**2, 1 / mean)

    options = {"rank": 0, "coef": [0.8], "pair_effects": True, "noise": noise}
    data = mlnet.simulate(40, 4, family=Poisson(), rng=0, **options)
    mean = fit(data, 0, bias_correction=False).predict()
    expected = three_way_bias(data.endog, np.nan_to_num(mean), data.exog["x1"])
    corrected, plain = (r.bias["x1"] for r in both(data, 0, without={"absorbed_bias": False}))
    assert corrected == pytest.approx(expected, rel=0.1) and plain < 0.7 * expected


def test_the_bias_of_a_logit_with_pair_effects_is_that_of_cordeiro_and_mccullagh():
    data = mlnet.simulate(16, 24, rank=0, family=Binomial(), coef=[0.3], pair_effects=True, rng=0)
    t, i, j = cells = np.nonzero(np.broadcast_to(~np.eye(16, dtype=bool), data.endog.shape))
    dummies = [np.eye(code.max() + 1)[code] for code in (16 * t + i, 16 * t + j, 16 * i + j)]
    design = sparse.csr_array(np.column_stack([data.exog["x1"][cells], *dummies]))
    mean = fit(data, 0, bias_correction=False).predict()[cells]
    weight = mean * (1 - mean)
    information = (design.T * weight @ design).toarray()
    influence = design @ np.linalg.inv(information + 1e-7 * np.eye(len(information)))
    variance = (design * influence).sum(axis=1)
    expected = influence[:, 0] @ (-weight * (1 - 2 * mean) * variance / 2)
    corrected, plain = (r.bias["x1"] for r in both(data, 0, without={"absorbed_bias": False}))
    assert corrected == pytest.approx(expected, rel=0.1) and plain < 0.85 * expected


def test_a_node_that_is_mostly_noise_does_not_set_the_scale():
    """Node 0 sends only to two receivers, and those have nearly the same position."""
    data = mlnet.simulate(25, 4, rank=1, rng=2)
    positions = data.receiver_positions[1][1:].sort_values()
    closest = positions.index[np.argmin(np.diff(positions)) + np.arange(2)]
    data.endog[:, 0, np.setdiff1d(range(25), closest)] = np.nan
    weighted, plain = both(data, without={"max_node_variance_ratio": np.inf})
    data.endog[:, 0] = np.nan
    with pytest.warns(ValueWarning):
        rest = fit(data, 1)
    assert_allclose(abs(weighted.params), abs(rest.params), rtol=0.02)
    assert (weighted.bse < 1.3 * rest.bse).all() and (plain.bse > 3 * rest.bse).all()


def test_layers_with_a_handful_of_events_keep_their_coverage():
    data = mlnet.simulate(25, 100, degree_rank=1, family=Poisson(), rng=5)
    data.endog[:50] = np.random.default_rng(0).binomial(data.endog[:50].astype(int), 0.006)
    with pytest.warns(ValueWarning, match="lack of usable cells"):
        fits = both(data, 2, without={"sparse_layers": False}, **MODE3)
    corrected, plain = (coverage(results, data, slice(50)) for results in fits)
    assert corrected > 0.93 and plain < 0.9


def test_removing_the_bias_of_a_logit_shrinks_its_error():
    """All layers have one truth, so their estimates show the derivative of the correction."""
    data = constant(30, 60, 0.5, family=Binomial(), strength=0.2, rng=0)
    raw = fit(data, 1, bias_correction=False, n_starts=1)
    corrected, plain = both(data, without={"correction_derivative": False})
    slope = np.polyfit(raw.params, corrected.params, 1)[0]
    assert np.mean(corrected.bse / raw.bse) == pytest.approx(slope, abs=0.04)
    assert np.mean(plain.bse / raw.bse) > slope + 0.08


def test_noisy_matrices_say_less_about_the_positions():
    scores = []
    for seed in range(3):
        path = np.random.default_rng(seed).normal(0, 0.085, (300, 1, 1))
        data = mlnet.simulate(30, 300, connection=path, degree_rank=1, rng=seed)
        fits = both(data, without={"regressor_noise": False}, **MODE3)
        scores += [[position_scores(r, data, s) for r in fits] for s in ("sender", "receiver")]
    corrected, plain = np.mean(np.abs(scores) < 1.96, axis=(0, 2))
    least = 0.92 - 2 * np.sqrt(0.95 * 0.05 / 180)
    assert plain < least < corrected < 0.98


def test_a_position_that_only_the_penalty_fixes_has_a_large_error():
    """With one receiver, a sender's effects fit its cells whatever its position."""
    data = mlnet.simulate(30, 4, rank=1, rng=0)
    data.endog[:, :3, :-1] = np.nan
    fits = both(data, without={"penalty_error": False})
    corrected, plain = (abs(position_scores(results, data)[:3]) for results in fits)
    assert (corrected < 3).all() and (plain > 3).all()


def test_effects_beyond_the_degree_rank_count_as_error():
    data = mlnet.simulate(25, 150, rank=1, family=Poisson(), level=3, strength=0.5, rng=0)
    fits = both(data, without={"omitted_effects": False}, **MODE3)
    corrected, plain = (coverage(results, data) for results in fits)
    assert 0.92 < corrected < 0.98 and plain < 0.92 - 2 * np.sqrt(0.95 * 0.05 / 150)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("deviation", [0.05, 0.3])
def test_an_interval_allows_for_a_weak_term_that_hides_in_a_covariate(deviation, seed):
    first = fit(with_latent_covariate(seed, entry=0.1, deviation=deviation))
    second = first.model.fit(start_params=first, n_starts=1, policy=Policy(hidden_dimensions=False))
    allowing, plain = (results.t_test("x1 = 0.3").pvalue.item() for results in (first, second))
    assert allowing > 0.05 and plain < 0.001


def test_no_term_can_hide_in_a_covariate_of_full_rank():
    data = mlnet.simulate(40, 8, rank=0, coef=[0.3], rng=0)
    allowing, plain = both(data, 2, without={"hidden_dimensions": False})
    assert not allowing.clear_entries.any()
    assert allowing.bse["x1"] == pytest.approx(plain.bse["x1"], rel=0.02)


def test_leaving_pairs_out_by_blocks_is_close_to_the_exact_way():
    def noise(mean, rng):
        return mean + 0.5 * rng.normal(size=mean.shape[1:]) + 0.3 * rng.normal(size=mean.shape)

    data = mlnet.simulate(24, 6, coef=[0.3], noise=noise, rng=0)

    def errors(**fields):
        results = fit(data, cov_type="pair", policy=Policy(dominant_leverage=1, **fields))
        return np.array([results.bse.median(), np.median(results.sender_positions_bse)])

    exact = errors(influence="exact")
    assert_allclose(errors(influence="blockwise"), exact, rtol=0.08)
    assert (errors(influence="blockwise", high_leverage=1) < 0.9 * exact).all()


@pytest.fixture(scope="module")
def persistent():
    def noise(mean, rng):
        return rng.poisson(mean * rng.gamma(4, 1 / 4, mean.shape[1:]))

    data = mlnet.simulate(30, 12, family=Poisson(), level=2, coef=[0.3], noise=noise, rng=0)
    model = MultilayerLSM(data.endog, data.exog, rank=2, family=Poisson())
    return model.fit(n_jobs=2)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "pair"},
        {"cov_type": "nonrobust"},
        {"cov_type": "cluster", "cov_kwds": {"groups": ("sender", "receiver")}},
        {"cov_kwds": {"use_correction": False}},
        {"policy": Policy(max_bytes=1e4, dominant_leverage=1)},
        {"n_jobs": 1},
    ],
    ids=["pair", "nonrobust", "two-way", "plain", "memory", "threads"],
)
def test_the_covariance_the_memory_and_the_threads_move_no_estimate(persistent, options):
    other = persistent.model.fit(**options)
    assert other.plan.bias == "sign flips"
    assert other.plan.influence == ("blockwise" if "policy" in options else "exact")
    for name in ("params", "sender_positions", "receiver_positions", "sender_effects"):
        assert_array_equal(getattr(other, name), getattr(persistent, name), name)
    if "cov_type" in options:
        refitless = persistent.get_robustcov_results(
            options["cov_type"], **options.get("cov_kwds", {})
        )
        assert_allclose(refitless.bse, other.bse)


@pytest.mark.parametrize(
    ("groups", "count"), [("sender", 30), (("sender", "receiver"), 30), ("pair", 435)]
)
def test_degrees_of_freedom_stay_below_the_number_of_clusters(persistent, groups, count):
    results = persistent.get_robustcov_results("cluster", groups=groups)
    assert results.df_inference.between(1, count - 1).all()
    assert results.f_test("L[0] = L[3]").df_denom <= count - 1


def test_equal_clusters_do_not_give_more_degrees_of_freedom_than_there_are():
    """Layers of equal influence would give ``3 G - 2`` by their shares of the variance."""
    x, signs = np.random.default_rng(0).normal(size=(12, 12)), (-1.0) ** np.arange(8)
    model = MultilayerLSM(signs[:, None, None] * x, {"x": x}, rank=0)
    results = model.fit(cov_type="cluster", cov_kwds={"groups": "layer"})
    assert results.df_inference["x"] == results.f_test("x = 1").df_denom == 7


def test_the_limit_of_conjugate_gradients_is_a_warning(persistent, monkeypatch):
    monkeypatch.setattr(linear, "MAX_ITERATIONS", 2)
    with pytest.warns(ConvergenceWarning, match="conjugate gradients did not converge in 2"):
        persistent.model.fit(start_params=persistent, n_starts=1)
