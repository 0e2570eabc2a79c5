"""The penalised likelihood and its derivatives at one value of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins, margins_of_ones, unit_probe
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, layer_sums, sweep
from mlnet.families import Likelihood
from mlnet.predictor.base import BlockInverse, Information, Predictor
from mlnet.predictor.blocks import squares, unpack
from mlnet.predictor.factors import Factors, gram, on_cells

#: The cells' scores and weights are cached if they fit in 128 MiB, and are recomputed otherwise.
CACHE_BYTES = 2**27
#: Constant weights are cached for this many ranges of rows, each as large as a tile.
MAX_BANDS_KEPT = 16


@dataclass(frozen=True, eq=False)
class FittedPredictor:
    """A fitted linear predictor, ready to be read on any tile."""

    source: Source
    likelihood: Likelihood
    low_rank: Sides
    coef: Array

    @classmethod
    def at(cls, source: Source, likelihood: Likelihood, factors: Factors) -> "FittedPredictor":
        return cls(source, likelihood, factors.low_rank.astype(source.dtype), factors.coef)

    def eta(self, cells: Cells) -> Array:
        """The linear predictor, zero in the cells that do not count."""
        eta = on_cells(self.low_rank, self.coef, cells)
        if (offset := cells.offset) is not None:
            eta += offset
        return cells.blank(eta)

    def on(self, cells: Cells) -> Likelihood:
        """The likelihood of a tile's layers."""
        return self.likelihood.select(cells.tile.layers)

    def residuals(self, cells: Cells) -> tuple[Array, Array]:
        """The score and the information of each cell."""
        score, weight = self.unweighted(cells)
        return cells.weigh(score), cells.weigh(weight)

    def unweighted(self, cells: Cells) -> tuple[Array, Array]:
        """`residuals` before the unused cells are set to zero. They are finite in those cells."""
        score, weight = self.on(cells).derivatives(cells.y, self.eta(cells))
        for multiplier in cells.multipliers:
            score *= multiplier
            weight *= multiplier
        return self._finite(score, cells), self._finite(weight, cells)

    def mean_curvature(self, cells: Cells) -> Any:
        """`Likelihood.mean_curvature` on a tile."""
        return self._finite(self.on(cells).mean_curvature(self.eta(cells)), cells)

    def score_slope(self, cells: Cells) -> Any:
        """`Likelihood.score_slope` on a tile."""
        return self._finite(self.on(cells).score_slope(self.eta(cells)), cells)

    def _finite(self, values: Any, cells: Cells) -> Any:
        # Cells that do not count have an eta of zero, which some links cannot take.
        return values if self.likelihood.interior is None else np.where(cells.observed(), values, 0)

    def counted(self, values: Array, cells: Cells) -> Array:
        """Multiply per-trial values by the trials and all weights; unused cells get zero."""
        return cells.weigh(np.where(cells.observed(), prod(cells.multipliers, start=values), 0))

    def terms(self, method: str, cells: Cells) -> Array:
        """The likelihood's ``"loss"`` or ``"deviance"`` in each cell of a tile."""
        return self.counted(getattr(self.on(cells), method)(cells.y, self.eta(cells)), cells)

    def total(self, method: str) -> float:
        """The sum of `terms` over all cells."""
        parts = sweep(
            self.source, lambda c: float(self.terms(method, c).sum()), self.source.tiles_in_use
        )
        return sum(part for _, part in parts)

    def scaled_deviance(self) -> float:
        """The deviance with each layer's part divided by its working scale."""
        (by_layer,) = layer_sums(self.source, lambda cells: [self.terms("deviance", cells)])
        total = np.sum(by_layer / np.ravel(self.likelihood.working_scale))
        return float(total) / self.source.cells_per_observation

    def select(self, layers: Array) -> "FittedPredictor":
        source, likelihood = self.source.select(layers), self.likelihood.select(layers)
        slopes, absorbed = self.source.slopes(self.coef), self.coef[self.source.n_coef :]
        coef = np.append(
            source.coefficients(slopes[layers] if len(slopes) > 1 else slopes), absorbed
        )
        return FittedPredictor(source, likelihood, self.low_rank.select(layers), coef)


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise minus the log-likelihood plus ``ridge / 2`` times the squared interaction.

    ``dispersion`` comes from a simpler model and caps the estimate at each point. Without the cap,
    the large residuals of a poor iterate would loosen the convergence criterion.
    """

    source: Source
    likelihood: Likelihood
    predictor: Predictor
    ridge: float = 0.0
    dispersion: float = np.inf

    @property
    def units(self) -> Array:
        """``(T or 1, 1, 1)``: the natural scale of each layer's linear predictor."""
        return np.reshape(self.likelihood.unit, (-1, 1, 1))

    @property
    def ridges(self) -> Array:
        """The ridge penalty of each layer, adjusted for that scale."""
        return self.ridge / self.units**2


class Point:
    """The likelihood at one value of the parameters.

    Constructing it takes one sweep, which gives the score and the information's diagonal blocks.

    Attributes
    ----------
    finite : bool
        False if the predictor overflowed; nothing else is then defined.
    score : array
        Minus the gradient of the loss.
    factor_score : Factors
        The score for the factors, with the ridge penalty but without the predictor's own.
    dispersion : float
        The sum of squared cell scores over the sum of their information.
    """

    def __init__(self, problem: Problem, params: Array) -> None:
        source, predictor = problem.source, problem.predictor
        self.problem, self.params = problem, params
        self.factors = factors = predictor.factors(params)
        self.surface = FittedPredictor.at(source, problem.likelihood, factors)
        self.regressors = regressors = factors.regressors.astype(source.dtype)
        self._cache: dict[object, tuple[Array, Array]] = {}
        self._caching = 2 * source.y.size * np.dtype(source.dtype).itemsize <= CACHE_BYTES

        n_common, n_varying = source.n_common, len(source.covariates) - source.n_common
        ones = unit_probe(source)
        squared = Sides(*map(squares, regressors))
        self._even: dict[object, Array] | None = None
        if problem.likelihood.even and source.is_complete:
            self._even = {}
        probes = [regressors, squared if self._even is None else Sides(*(s[:, :0] for s in ones))]
        probes += [ones._replace(rows=ones.rows[:, :0])] * len(source.covariates)
        (scores, self._weights, *self._coef_rows), sums = margins(source, self._evaluate, probes)
        if self._even is not None:
            self._weights = margins_of_ones(source, squared)
        edges = np.cumsum([1, len(factors.coef), n_common**2, source.shape[0] * n_varying**2])
        squared_scores, coef_score, common, varying, self._absorbed_weights = np.split(sums, edges)
        self._coef_information = common.reshape(n_common, n_common)
        self._varying_information = varying.reshape(n_varying, source.shape[0], n_varying)
        self.finite = bool(np.isfinite(sums).all() and np.isfinite(self._weights.rows).all())
        if self.finite:
            self.total_weight = float(self._weights.rows[:, -1].sum())
            self.squared_scores = float(squared_scores[0])
            self.dispersion = min(self.squared_scores / self.total_weight, problem.dispersion)
            self.factor_score = self._plus_ridge_score(Factors.from_margins(scores, coef_score))
            self.score = predictor.vjp(params, self.factor_score) - predictor.own_penalty(params)[1]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only what a kernel on a Dask worker needs, which leaves out the caches."""
        empty = {"_cache": {}, "_caching": False, "_even": None}
        return {"problem": self.problem, "surface": self.surface} | empty

    @property
    def layer_weights(self) -> Array:
        """``(T, 1, 1)``: the information of each layer's cells, summed."""
        return self._weights.rows[:, -1:].sum(axis=2, keepdims=True)

    def _evaluate(self, cells: Cells) -> Terms:
        score, weight = self._fresh_residuals(cells)
        if self._caching:
            self._cache[cells.tile.key] = score, weight
        count, weighted = cells.source.n_common, [weight * x for x in cells.covariates]
        products = [np.vdot(a, b) for a in weighted[:count] for b in cells.covariates[:count]]
        sums: list[Any] = [[np.vdot(score, score)], cells.against_covariates(score), products]
        sums += [cells.against_varying(each).ravel() for each in weighted[count:]]
        sums.append(cells.source.absorbed.sums(weight, cells.tile))
        return [score, weight, *weighted], np.concatenate(sums)

    @cached_property
    def loss(self) -> float:
        """The penalised negative log-likelihood. It takes a sweep, which most steps can skip."""
        problem = self.problem
        energy = np.sum(problem.ridges * gram(self.factors.left) * gram(self.factors.right))
        return self.surface.total("loss") + float(
            energy / 2 + problem.predictor.own_penalty(self.params)[0]
        )

    def residuals(self, cells: Cells) -> tuple[Array, Array]:
        """The score and information of each cell of a by-layer tile. Do not modify them."""
        return self._cache.get(cells.tile.key) or self._fresh_residuals(cells)

    def _fresh_residuals(self, cells: Cells) -> tuple[Array, Array]:
        """Compute `residuals`. If the weights are constant, tiles of the same rows share them."""
        if self._even is None:
            return self.surface.residuals(cells)
        if (weight := self._even.get(band := (cells.tile.corner[1], *cells.tile.shape))) is None:
            weight = cells.weights()
            if len(self._even) < MAX_BANDS_KEPT:
                self._even[band] = weight
        score = self.surface.eta(cells)
        return np.subtract(cells.y, score, out=score), weight

    def pearson(self, cells: Cells) -> Array:
        """The Pearson residuals on a by-layer tile."""
        score, weight = self.residuals(cells)
        root = weight + np.finfo(weight.dtype).tiny
        return np.divide(score, np.sqrt(root, out=root), out=root)

    def pearson_dispersion(self) -> float:
        """The mean square of the Pearson residuals."""

        def kernel(cells: Cells) -> Terms:
            residual = self.pearson(cells)
            return (), [np.vdot(residual, residual), np.count_nonzero(cells.observed())]

        total, count = margins(self.problem.source, kernel)[1]
        return float(total / count)

    def curvatures(self, cells: Cells, share: float) -> tuple[Array, Array]:
        """`residuals`, with the observed information given the weight ``share``.

        The expected information has the weight ``1 - share``.
        """
        score, weight = self.residuals(cells)
        if share and not self.problem.likelihood.canonical:
            weight = weight - share * self.surface.score_slope(cells) * score
        return score, weight

    def largest_interaction(self, params: Array | None = None) -> float:
        """`Factors.largest_interaction` at this point or at ``params``, on the link's scale."""
        factors = self.factors if params is None else self.problem.predictor.factors(params)
        return factors.largest_interaction(self.problem.likelihood.unit)

    def release(self) -> None:
        """Free the memory of the cached cells and blocks."""
        self._cache = {}
        for name in ("information", "blocks"):
            vars(self).pop(name, None)

    @cached_property
    def information(self) -> Information:
        rows, columns = map(unpack, self._weights)
        if self.problem.ridge:
            rows[:, :-1, :-1] += (self.problem.ridges * gram(self.factors.right))[..., None]
            columns[:, :-1, :-1] += (self.problem.ridges * gram(self.factors.left))[..., None]
        coef_rows = np.array([sums.rows[:, 0] for sums in self._coef_rows])
        shape, varying = (len(coef_rows), *self.factors.row.shape), self.problem.source.varying
        return Information(
            rows,
            columns,
            self._coef_information,
            coef_rows.reshape(shape),
            self._absorbed_weights,
            self._varying_information.swapaxes(0, 1),
            np.zeros((0, 0), bool) if varying is None else varying,
        )

    @cached_property
    def blocks(self) -> BlockInverse:
        return self.problem.predictor.block_inverse(self.params, self.information)

    def vjp(self, sums: Sides, coef: Array) -> Array:
        """The score for the parameters, from the `margins` of cell scores with `regressors`."""
        return self.problem.predictor.vjp(self.params, Factors.from_margins(sums, coef))

    def parameter_score(self, scores: Callable[[Cells], Array]) -> Array:
        """``J' r``: the score in the parameters that other scores ``r`` of the cells would give."""

        def kernel(cells: Cells) -> Terms:
            values = scores(cells)
            return [values], cells.against_covariates(values)

        (sums,), coef = margins(self.problem.source, kernel, [self.regressors])
        return self.vjp(sums, coef)

    @property
    def ridge_score(self) -> Array:
        """The ridge's part of `score`."""
        nothing = Factors(*map(np.zeros_like, self.factor_score))
        return self.problem.predictor.vjp(self.params, self._plus_ridge_score(nothing))

    def _plus_ridge_score(self, score: Factors) -> Factors:
        if not self.problem.ridge:
            return score
        left, right, ridge = self.factors.left, self.factors.right, self.problem.ridges
        return score._replace(
            left=score.left - ridge * gram(right) @ left,
            right=score.right - ridge * gram(left) @ right,
        )
