"""The penalised likelihood and its derivatives at one value of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, Terms, margins, sweep, unit_probe
from mlnet.families import Likelihood
from mlnet.predictor.base import BlockInverse, Information, Predictor
from mlnet.predictor.blocks import squares, unpack
from mlnet.predictor.factors import Factors, gram, on_cells

#: A point keeps the scores and weights of its cells only while they take less than this.
CACHE_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Surface:
    """A fitted linear predictor, ready to be read on any tile."""

    source: Source
    likelihood: Likelihood
    thin: Sides
    coef: Array

    @classmethod
    def at(cls, source: Source, likelihood: Likelihood, factors: Factors) -> "Surface":
        return cls(source, likelihood, factors.thin.astype(source.dtype), factors.coef)

    def eta(self, cells: Cells) -> Array:
        """The linear predictor, zero in the cells that do not count."""
        eta = on_cells(self.thin, self.coef, cells)
        if (offset := cells.offset) is not None:
            eta += offset
        return cells.blank(eta)

    def residuals(self, cells: Cells) -> tuple[Array, Array]:
        """The score and the information of each cell."""
        score, weight = self.likelihood.derivatives(cells.y, self.eta(cells))
        return cells.weigh(score), cells.weigh(weight)

    def total(self, term: Callable[[Array, Array], Array]) -> float:
        """The weighted sum over cells of a function of the response and the predictor."""

        def kernel(cells: Cells) -> float:
            return float(cells.weigh(term(cells.y, self.eta(cells))).sum())

        return sum(part for _, part in sweep(self.source, kernel))

    def select(self, layers: Array) -> "Surface":
        source = self.source.select(layers)
        return Surface(source, self.likelihood, self.thin.select(layers), self.coef)


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise minus the log-likelihood plus ``ridge / 2`` times the squared interaction.

    ``dispersion`` is that of a cruder model: a point with more is bad, not noisy.
    """

    source: Source
    likelihood: Likelihood
    predictor: Predictor
    ridge: float = 0.0
    dispersion: float = np.inf


class Point:
    """One sweep gives the score and the diagonal blocks of the information.

    Attributes
    ----------
    finite : bool
        False if the predictor overflowed; nothing else is then defined.
    score : array
        Minus the gradient of the loss.
    factor_score : Factors
        The same in the factors, without any restraint.
    dispersion : float
        The sum of squared cell scores over the sum of their information.
    """

    def __init__(self, problem: Problem, params: Array) -> None:
        source, predictor = problem.source, problem.predictor
        self.problem, self.params = problem, params
        self.factors = factors = predictor.factors(params)
        self.surface = Surface.at(source, problem.likelihood, factors)
        self.regressors = regressors = factors.regressors.astype(source.dtype)
        self._cache: dict[tuple[int, ...], tuple[Array, Array]] = {}
        self._caching = 2 * source.y.size * np.dtype(source.dtype).itemsize <= CACHE_BYTES

        n_coef = len(factors.coef)
        ones = unit_probe(source)
        probes = [regressors, Sides(*map(squares, regressors))]
        probes += [ones._replace(rows=ones.rows[:, :0])] * n_coef
        (scores, self._weights, *self._coef_rows), sums = margins(source, self._evaluate, probes)
        squared_scores, coef_score, coef_information = np.split(sums, [1, 1 + n_coef])
        self._coef_information = coef_information.reshape(n_coef, n_coef)
        self.finite = bool(np.isfinite(sums).all() and np.isfinite(self._weights.rows).all())
        if self.finite:
            self.total_weight = float(self._weights.rows[:, -1].sum())
            self.squared_scores = float(squared_scores[0])
            self.dispersion = min(self.squared_scores / self.total_weight, problem.dispersion)
            self.factor_score = self._plus_ridge_score(Factors.from_margins(scores, coef_score))
            self.score = predictor.pull(params, self.factor_score) - predictor.restraint(params)[1]

    def _evaluate(self, cells: Cells) -> Terms:
        score, weight = self.surface.residuals(cells)
        if self._caching:
            self._cache[cells.tile.corner] = score, weight
        covariates = cells.covariates
        weighted = [weight * x for x in covariates]
        sums = [np.vdot(score, score), *(np.vdot(score, x) for x in covariates)]
        sums += [np.vdot(first, second) for first in weighted for second in covariates]
        return [score, weight, *weighted], sums

    @cached_property
    def loss(self) -> float:
        """What is minimised. It takes a sweep of its own, as most steps can do without it."""
        problem = self.problem
        energy = np.sum(gram(self.factors.left) * gram(self.factors.right))
        penalty = problem.ridge * energy / 2 + problem.predictor.restraint(self.params)[0]
        return self.surface.total(problem.likelihood.loss) + float(penalty)

    def residuals(self, cells: Cells) -> tuple[Array, Array]:
        """The score and information of each cell of a by-layer tile. Callers only read them."""
        return self._cache.get(cells.tile.corner) or self.surface.residuals(cells)

    def pearson(self, cells: Cells) -> Array:
        """The Pearson residuals on a by-layer tile."""
        score, weight = self.residuals(cells)
        root = weight + np.finfo(weight.dtype).tiny
        return np.divide(score, np.sqrt(root, out=root), out=root)

    def pearson_dispersion(self) -> float:
        """Their mean square."""

        def kernel(cells: Cells) -> Terms:
            residual = self.pearson(cells)
            return (), [np.vdot(residual, residual), np.count_nonzero(cells.observed())]

        total, count = margins(self.problem.source, kernel)[1]
        return float(total / count)

    def weight_slope(self, cells: Cells) -> Array | float:
        """The derivative of the log of each cell's information."""
        return self.problem.likelihood.weight_slope(self.surface.eta(cells))

    def release(self) -> None:
        """Give up the cached cells."""
        self._cache = {}

    @cached_property
    def information(self) -> Information:
        rows, columns = map(unpack, self._weights)
        if ridge := self.problem.ridge:
            rows[:, :-1, :-1] += ridge * gram(self.factors.right)[..., None]
            columns[:, :-1, :-1] += ridge * gram(self.factors.left)[..., None]
        coef_rows = np.array([sums.rows[:, 0] for sums in self._coef_rows])
        shape = (len(coef_rows), *self.factors.row.shape)
        return Information(rows, columns, self._coef_information, coef_rows.reshape(shape))

    @cached_property
    def blocks(self) -> BlockInverse:
        return self.problem.predictor.block_inverse(self.params, self.information)

    def pull(self, sums: Sides, coef: Array) -> Array:
        """The score in the parameters, from a cell matrix's margins against `regressors`."""
        return self.problem.predictor.pull(self.params, Factors.from_margins(sums, coef))

    @property
    def ridge_score(self) -> Array:
        """The ridge's part of `score`."""
        nothing = Factors(*map(np.zeros_like, self.factor_score))
        return self.problem.predictor.pull(self.params, self._plus_ridge_score(nothing))

    def _plus_ridge_score(self, score: Factors) -> Factors:
        if not (ridge := self.problem.ridge):
            return score
        left, right = self.factors.left, self.factors.right
        return score._replace(
            left=score.left - ridge * gram(right) @ left,
            right=score.right - ridge * gram(left) @ right,
        )
