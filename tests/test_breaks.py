import numpy as np
import pandas as pd
import pytest
from conftest import fit, with_path
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.api import GLS

import mlnet
from mlnet.inference.changes import series
from mlnet.inference.changes.critical_values import NullDistribution
from mlnet.inference.changes.likelihood import ErrorModel, ShiftLikelihood
from mlnet.inference.changes.search import BreakSearch
from mlnet.inference.changes.series import Series
from mlnet.inference.changes.shapes import Shape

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


def ramp(count, date, width):
    return np.clip((np.arange(count) - date + 1) / width, 0, 1)


def test_the_ratio_and_the_size_are_those_of_generalised_least_squares():
    rng, times = np.random.default_rng(0), np.delete(np.arange(26.0), [4, 5])
    values = rng.normal(size=(24, 1)).cumsum(axis=0) + rng.normal(size=(24, 1))
    control = rng.normal(size=(24, 1))
    walk, fixed = np.minimum.outer(times, times) + 1, np.column_stack([np.ones(24), times, control])
    ratios = np.geomspace(10 / 24**2, 3, 7)
    covariances = [np.eye(24), *(np.eye(24) + ratio * walk for ratio in ratios), walk]
    shifts = np.column_stack([ramp(24, 15, 3), ramp(24, 7, 1)])

    def gls(covariance, columns):
        return GLS(values[:, 0], np.column_stack([shifts[:, columns], fixed]), covariance).fit()

    def deviance(covariance, columns, restricted=fixed):
        information = restricted.T @ np.linalg.solve(covariance, restricted)
        determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        return (24 - restricted.shape[1]) * np.log(gls(covariance, columns).ssr) + determinants

    def least(columns):
        return min(deviance(each, columns) for each in covariances)

    model = ErrorModel(Series(values, times, np.ones(24), control), True, np.ones(24))
    # Without the autoregressions and smooth trends, whose spectra are approximate.
    model.weights = model.with_smooth = model.weights[[0, *range(-8, 0)]]
    projected = model.projection @ values, model.projection @ shifts
    likelihood = ShiftLikelihood(projected[0][None], projected[1], model.weights)
    assert_allclose(likelihood.ratios()[0, 0], least([]) - least([0]), rtol=1e-6)
    beside = likelihood.given(np.array([[1]])).ratios()[0, 0]
    assert_allclose(beside, (least([1]) - least([0, 1])) * 20 / 21, rtol=1e-6)

    whole = np.column_stack([shifts, fixed])
    expected = gls(min(covariances, key=lambda each: deviance(each, [0, 1], whole)), [0, 1])
    found = model.regress(*projected)
    assert_allclose(found.coef[:, 0], expected.params[:2], rtol=1e-6)
    variances = found.unscaled_variances[:, 0] * np.sum(found.residuals**2) / 19
    assert_allclose(np.sqrt(variances), expected.bse[:2], rtol=1e-6)


def test_under_one_spectrum_the_ratio_is_wilks():
    values, step = np.random.default_rng(1).normal(size=(15, 3)), ramp(15, 6, 1)[:, None]
    left = values - step @ np.linalg.lstsq(step, values)[0]
    expected = 15 * np.log(np.linalg.det(values.T @ values) / np.linalg.det(left.T @ left))
    assert_allclose(ShiftLikelihood(values[None], step, np.ones((1, 15))).ratios(), expected)


def test_the_fitted_tail_is_that_of_a_known_maximum():
    draws = 1.2 * np.random.default_rng(2).chisquare(3, (20_000, 30)).max(axis=1)
    null = NullDistribution.fit(draws, 3)
    exact = 1.2 * stats.chi2.ppf(0.9999 ** (1 / 30), 3)
    assert_allclose(null.critical_value(1e-4), exact, rtol=0.02)
    assert_allclose(null.pvalue(null.critical_value(0.01)), 0.01)


@pytest.mark.parametrize("null", ["drift", "stationary"])
def test_a_break_that_phases_in_is_dated_by_its_start(null):
    path = np.zeros((21, 2, 2))
    path[:, 0, 0] = ramp(21, 9, 3)
    results = fit(with_path(path))
    found, test = results.find_breaks(null), results.break_test(null=null)
    assert (found.breaks, found.widths, test.date, test.width) == ([9], [3], 9, 3)
    assert results.break_test(9, null).width == 3


def test_geometric_adjustment_is_found_with_its_rate_and_its_full_size():
    walk = np.random.default_rng(3).normal(size=60).cumsum()
    values = walk + 100 * (1 - 0.8 ** np.maximum(np.arange(60) - 24, 0))
    search = BreakSearch(plain_series(values[:, None]), True, 0)
    (found,) = search.several(3, 5, 0.05).breaks
    (shift,) = search.shifts([found])
    assert (found.date, found.shape, found.shape.width) == (25, Shape(rate=0.8), 11)
    assert abs(shift.values[0] - 100) < 3 * shift.bse[0] < 15


def test_a_smooth_curve_is_not_cut_into_ramps():
    curve = 30 * np.sin(np.arange(60) / 8) + np.random.default_rng(5).normal(size=60)
    assert BreakSearch(plain_series(curve[:, None]), True, 0).several(3, 5, 0.05).breaks == []


def test_a_break_has_one_size(broken):
    sizes = [
        broken.break_test().effect_size,
        broken.break_test(at=2002).effect_size,
        broken.find_breaks().table.effect_size[2002],
        broken.find_changes().table.set_index("part")["size"]["connection"],
    ]
    assert_allclose(sizes, sizes[0])


def test_several_known_dates():
    results = fit(stepped((8, 0.4), (21, -0.4), size=0), model=YEARS)
    test = results.break_test([2011, 1998, 2004])
    assert list(test.table.index) == [1998, 2004, 2011] and test.pvalue < 1e-4
    assert list(test.table.pvalue < 0.01) == [True, False, True] and "known dates" in repr(test)
    regimes = np.eye(3)[np.searchsorted([5, 15], np.arange(30), side="right")].T
    contrasts = np.diff(regimes / regimes.sum(axis=1, keepdims=True), axis=0)
    expected = results.wald_test(np.kron(contrasts, np.eye(4))).statistic
    assert_allclose(results.break_test([1995, 2005], "constant").statistic, expected, rtol=1e-6)


@pytest.mark.parametrize("count", [5, 8])
def test_a_short_series_is_tested_at_any_rank(count):
    path = np.tile(np.diag([1.0, 0.8, 0.6]), (count, 1, 1))
    path[3:, 1, 2] += 1.5
    results = fit(mlnet.simulate(40, count, connection=path, rng=0), 3)
    assert results.break_test().df == 9 and results.find_breaks().breaks == [3]


def test_three_layers_are_too_few_for_drift_but_not_for_equality():
    results = fit(stepped((2, 0.5), n_layers=3))
    test = results.break_test()
    assert np.isnan(test.pvalue) and "too few" in test.reason and test.date is None
    assert test.nulls.pvalue["constant"] < 0.01 and results.find_breaks().breaks == []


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
    plain = results.break_test(seasons=False)
    assert results.break_test(controls=days.day_of_week >= 5).statistic > 2 * plain.statistic
    by_default = results.find_breaks()
    assert by_default.breaks == [days[17]] and by_default.seasons == ["the day of the week"]
    assert "the day of the week" in repr(by_default) and plain.seasons == []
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
    rng = np.random.default_rng(3)
    draws = rng.normal(size=(300, 21, 4))
    draws[..., :walking] = draws[..., :walking].cumsum(axis=1)
    assert false_alarms(draws @ rng.normal(size=(4, 4))) < 0.075


@pytest.mark.monte_carlo
def test_the_leading_components_of_many_walks_keep_the_size():
    walks = np.random.default_rng(4).normal(size=(150, 21, 200)).cumsum(axis=1)
    assert false_alarms(walks, max_components=3) < 0.085


def false_alarms(draws, **options):
    """Each bound above is two Monte Carlo errors over 0.05."""
    tests = [BreakSearch(plain_series(each), True, 0, **options).one(3) for each in draws]
    return np.mean([test.pvalue < 0.05 for test in tests])


def test_mistakes(broken):
    for call, message in [
        (lambda: broken.break_test(null="drfit"), "did you mean drift"),
        (lambda: broken.break_test(at=1990), "no layer before"),
        (lambda: broken.break_test(at=1890), "unknown layer"),
        (lambda: broken.break_test(trim=0.6), "trim must"),
        (lambda: broken.find_breaks(min_size=16), "no room"),
        (lambda: broken.break_test(controls=[1, 2]), "a row for each layer"),
        (lambda: broken.break_test(at=[2000, 2000]), "each layer once"),
        (lambda: broken.break_test(on="volumn"), "did you mean volume"),
        (lambda: broken.break_test(on="volume").node_contributions(), "not the volume"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
