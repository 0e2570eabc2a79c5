import numpy as np
import pandas as pd
import pytest
from conftest import fit, with_path
from numpy.testing import assert_allclose

import mlnet
from mlnet.inference.changes import series
from mlnet.inference.changes.series import Series, simulated_pvalue
from mlnet.inference.changes.steps import StepModel

YEARS = {"layers": range(1990, 2020)}


def stepped(*steps, n_layers=30, size=0.03, rng=0):
    path = size * np.random.default_rng(rng).normal(size=(n_layers, 2, 2))
    for start, height in steps:
        path[start:, 0, 0] += height
    return with_path(path, rng=rng)


@pytest.fixture(scope="module")
def broken():
    return fit(stepped((12, 0.4)), model=YEARS)


def plain_series(values, controls=None):
    count = len(values)
    return Series(
        values,
        np.arange(count, dtype=float),
        np.ones(count),
        np.zeros((count, 0)) if controls is None else controls,
    )


def test_the_ratio_is_that_of_generalised_least_squares():
    rng, times = np.random.default_rng(0), np.delete(np.arange(26.0), [4, 5])
    values, control = (
        rng.normal(size=(24, 1)).cumsum(axis=0) + rng.normal(size=(24, 1)),
        rng.normal(size=(24, 1)),
    )
    walk, fixed = np.minimum.outer(times, times) + 1, np.column_stack([np.ones(24), times, control])
    ratios = np.geomspace(10 / 24**2, 3, 7)
    covariances = [np.eye(24), *(np.eye(24) + ratio * walk for ratio in ratios), walk]

    def deviance(covariance, steps):
        precision, design = np.linalg.inv(covariance), np.column_stack([fixed, *steps])
        left = values - design @ np.linalg.solve(
            design.T @ precision @ design, design.T @ precision @ values
        )
        restricted = (
            np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(fixed.T @ precision @ fixed)[1]
        )
        return 21 * np.log((left.T @ precision @ left).item()) + restricted

    model = StepModel(Series(values, times, np.ones(24), control), True, np.arange(3, 22))
    # Without the two autoregressions, whose spectra are approximate.
    kept = [0, *range(3, 11)]
    model._weights, model._weighted, model._gram = (
        each[kept] for each in (model._weights, model._weighted, model._gram)
    )
    for others in ([], [7]):
        steps = [np.arange(24) >= date for date in (15, *others)]
        expected = min(deviance(c, []) for c in covariances) - min(
            deviance(c, steps) for c in covariances
        )
        assert_allclose(model.path(values, others)[12], expected, rtol=1e-6)


def test_the_constant_null_at_a_known_date_is_the_wald_test_of_the_means(broken):
    contrast = np.where(np.arange(30) >= 20, 1 / 10, -1 / 20)
    expected = broken.wald_test(np.kron(contrast, np.eye(4)))
    test = broken.break_test(2010, "constant")
    assert_allclose(test.statistic, expected.statistic, rtol=1e-6)
    assert_allclose(np.log(test.pvalue), np.log(expected.pvalue), rtol=0.05)


@pytest.mark.parametrize("null", ["drift", "stationary", "constant"])
def test_one_break_is_found_and_dated(broken, null):
    test = broken.break_test(null=null)
    assert (test.date, test.date_interval, test.path.idxmax()) == (2002, (2002, 2002), 2002)
    assert test.pvalue < 0.01 and list(test.nulls.date) == [2002] * 3
    assert (
        test.effect_size_interval[0] < 0.4 / np.hypot(1.2, 0.7) < 1.1 * test.effect_size_interval[1]
    )
    assert all(word in repr(test) for word in ("H0:", "drift", "stationary", "constant"))


def test_before_and_after_are_a_break_at_a_known_date(broken):
    test = broken.compare_groups(range(1990, 2002), range(2002, 2020))
    assert (test.date, test.statistic) == (2002, broken.break_test(at=2002).statistic)
    assert broken.compare_groups(range(1990, 2020, 2), range(1991, 2020, 2)).reference == "cosine"


def test_placebos_and_other_ranks(broken):
    assert np.mean(broken.break_test().placebo(100) < 0.05) <= 0.1
    table = mlnet.break_test_by_rank(broken, (1, 2))
    assert list(table.date) == [2002, 2002] and list(table.entries) == [1, 4]


@pytest.mark.parametrize(("null", "size"), [("drift", 0.03), ("stationary", 0.03), ("constant", 0)])
def test_several_breaks(null, size):
    results = fit(stepped((8, 0.4), (21, -0.4), size=size), model=YEARS)
    found = results.find_breaks(null)
    assert found.breaks == [1998, 2011] and found.intervals == [(1998, 1998), (2011, 2011)]
    assert_allclose(found.regimes[1], results.connection[8:21].mean(axis=0))
    assert len(results.find_breaks(null, max_breaks=1).breaks) <= 1 and "2011" in repr(found)


def test_no_break_in_a_constant_matrix_or_at_a_passing_shock():
    assert fit(stepped(size=0)).find_breaks().breaks == []
    results = fit(stepped((40, 1.0), (41, -1.0), n_layers=80, size=0))
    adjacent = results.adjacent_tests()
    assert (
        list(adjacent.index[adjacent.reject]) == list(adjacent.index[adjacent.unusual]) == [40, 41]
    )
    assert results.find_breaks().breaks == [] and results.break_test().pvalue > 0.05


def test_controls_take_out_a_pattern_that_hides_a_break():
    days = pd.date_range("2020-01-06", periods=42)
    path = 0.02 * np.random.default_rng(1).normal(size=(42, 2, 2))
    path[:, 0, 0] += 0.25 * (np.arange(42) >= 17) + 0.8 * (days.day_of_week >= 5)
    results = fit(with_path(path), model={"layers": days})
    table = pd.DataFrame({"day": days, "kind": np.where(days.day_of_week >= 5, "rest", "work")})[
        ::-1
    ]
    assert results.find_breaks(controls=table).breaks == [days[17]]
    assert (
        results.break_test(controls=days.day_of_week >= 5).statistic
        > 2 * results.break_test().statistic
    )
    with pytest.raises(mlnet.Refusal, match="the very step"):
        results.break_test("2020-01-23", controls=np.arange(42) >= 17)


def test_layer_order_and_unit_change_nothing(broken):
    order = np.random.default_rng(2).permutation(30)
    other = mlnet.MultilayerLSM(1e3 * broken.model.endog[order], rank=2, layers=1990 + order).fit()
    assert_allclose(other.break_test().path, broken.break_test().path, rtol=1e-4)


def test_long_series_are_averaged_over_runs(broken, monkeypatch):
    monkeypatch.setattr(series, "MAX_POINTS", 15)
    assert broken.break_test().date == 2002 and broken.break_test(at=2003).date == 2003
    assert broken.break_test(null="constant").date_interval == (2002, 2003)


@pytest.mark.monte_carlo
@pytest.mark.parametrize("walking", [0, 1, 4])
def test_drift_keeps_its_size_however_many_entries_walk(walking):
    rng, dates = np.random.default_rng(3), np.arange(3, 19)
    draws = rng.normal(size=(500, 21, 4))
    draws[..., :walking] = draws[..., :walking].cumsum(axis=1)
    null = StepModel(plain_series(draws[0] * 0), True, dates).null_ratios(0)[..., 0]
    pvalues = [
        simulated_pvalue(StepModel(plain_series(each), True, dates).path(each).max(), null)
        for each in draws @ rng.normal(size=(4, 4))
    ]
    assert np.mean(np.less(pvalues, 0.05)) < 0.07


def test_mistakes(broken):
    for call, message in [
        (lambda: broken.break_test(null="drfit"), "did you mean drift"),
        (lambda: broken.break_test(at=1990), "no layer before"),
        (lambda: broken.break_test(at=1890), "unknown layer"),
        (lambda: broken.break_test(trim=0.6), "trim must"),
        (lambda: broken.find_breaks(min_size=16), "no room"),
        (lambda: broken.break_test(controls=[1, 2]), "a row for each layer"),
        (fit(stepped(n_layers=6)).break_test, "too few.*null='constant'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
