"""The distribution of the largest likelihood ratio when there is no break.

It is simulated under the most persistent error model, where false alarms are most frequent. It
hardly depends on the spacing or the weights of the points, so one even series serves for all of its
length, and the result is cached.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from mlnet._typing import Array
from mlnet.inference.changes.likelihood import ErrorModel, ShiftLikelihood
from mlnet.inference.changes.series import Series
from mlnet.inference.changes.shapes import Candidates

N_DRAWS = 999
DRAWS_AT_ONCE = 9
#: A search in a longer series counts as several independent searches in series of this length.
MAX_SIMULATED_POINTS = 80


class Problem(NamedTuple):
    """What the distribution depends on, beside the dates that are tried."""

    length: int
    n_controls: int
    width: int
    drifting: bool
    seed: int


class NullDistribution(NamedTuple):
    """That of ``scale`` times the largest of ``tests`` independent chi-squares.

    Fitting these two parameters gives smaller p-values than counting draws could.
    """

    df: int
    scale: float
    tests: float

    @classmethod
    def fit(cls, draws: Array, df: int) -> "NullDistribution":
        """By maximum likelihood, with all but the upper quarter of the draws censored."""
        censored = 3 * len(draws) // 4
        tail = np.sort(draws)[censored:].astype(float)

        def best_tests(scale: float) -> float:
            logs = _log_cdf(tail / scale, df)
            return float(-len(tail) / (logs.sum() + censored * logs[0]))

        def profile_loss(scale: float) -> float:
            densities = stats.chi2.logpdf(tail, df, scale=scale) - _log_cdf(tail / scale, df)
            return float(-np.mean(densities) - np.log(best_tests(scale)))

        scale = float(optimize.minimize_scalar(profile_loss, bounds=(0.3, 10)).x)
        return cls(df, scale, best_tests(scale))

    def pvalue(self, statistic: float) -> float:
        return float(-np.expm1(self.tests * _log_cdf(statistic / self.scale, self.df)))

    def critical_value(self, alpha: float) -> float:
        each = -np.expm1(np.log1p(-alpha) / self.tests)
        return float(self.scale * special.chdtri(self.df, each))


@lru_cache(maxsize=256)
def at_unknown_date(problem: Problem, min_size: int) -> NullDistribution:
    """For the best break that leaves ``min_size`` points at each end."""
    count, share = MAX_SIMULATED_POINTS, MAX_SIMULATED_POINTS / problem.length
    if share < 1:
        shorter = problem._replace(length=count, n_controls=int(problem.n_controls * share))
        margin = max(int(min_size * share), min(min_size, 3))
        null = at_unknown_date(shorter, margin)
        searches = (problem.length - 2 * min_size + 1) / (count - 2 * margin + 1)
        return null._replace(tests=null.tests * max(searches, 1))
    candidates = Candidates.anywhere(problem.length, min_size)
    draws = _simulate(
        problem, candidates, lambda fit: np.max(fit.ratios() - candidates.penalties, 1)
    )
    return NullDistribution.fit(draws, problem.width)


@lru_cache(maxsize=256)
def at_known_dates(problem: Problem, dates: tuple[int, ...]) -> NullDistribution:
    """For breaks at all of these dates, with the shapes that `best_shapes` picks."""
    candidates = Candidates(problem.length, dates)
    draws = _simulate(problem, candidates, lambda fit: best_shapes(fit, candidates)[0])
    return NullDistribution.fit(draws, problem.width * len(dates))


def best_shapes(fit: ShiftLikelihood, candidates: Candidates) -> tuple[Array, Array]:
    """Pick a shape at each date in turn. Returns the penalised ratio, and the picks by date."""
    picks: list[Array] = []
    gains = []
    for date in np.unique(candidates.dates):
        ratios = (fit.given(np.transpose(picks)) if picks else fit).ratios()
        ratios = np.where(candidates.dates == date, ratios - candidates.penalties, -np.inf)
        picks.append(ratios.argmax(axis=1))
        gains.append(ratios.max(axis=1))
    return np.sum(gains, axis=0), np.array(picks)


def _simulate(
    problem: Problem, candidates: Candidates, statistic: Callable[[ShiftLikelihood], Array]
) -> Array:
    count, rng = problem.length, np.random.default_rng(problem.seed)
    # The controls matter only by the degrees of freedom that they take.
    controls, ones = rng.standard_normal((count, problem.n_controls)), np.ones(count)
    even = Series(ones[:, None], np.arange(count, dtype=float), ones, controls)
    model = ErrorModel(even, problem.drifting, ones)
    regressors = (model.projection @ candidates.profiles).astype(np.float32)
    shape = N_DRAWS // DRAWS_AT_ONCE, DRAWS_AT_ONCE, model.size, problem.width
    batches = rng.standard_normal(shape) / np.sqrt(model.weights[-1])[:, None]
    return np.hstack(
        [statistic(ShiftLikelihood(each, regressors, model.weights)) for each in batches]
    )


def _log_cdf(statistics: Array | float, df: int) -> Array:
    with np.errstate(divide="ignore"):
        return np.log1p(-special.chdtrc(df, np.maximum(statistics, 0)))
