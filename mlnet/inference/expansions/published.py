"""The paper's Algorithm 1, with its bias (22) and its variance (23), to the letter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import Conditioning
from mlnet.design.sample import Sample
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, layer_sums
from mlnet.inference.diagnostics import Diagnosed
from mlnet.inference.expansions.base import Orthogonality
from mlnet.inference.expansions.fusion import UnfoldingExpansion
from mlnet.inference.fusing import Mode
from mlnet.inference.influence.base import Blocks, Directions, Influence
from mlnet.inference.leverage import Leverage, predictor_variance
from mlnet.inference.plan import BiasMethod
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import FittedPredictor
from mlnet.optimize.refit import refit_effects
from mlnet.predictor.blocks import matrix_function, reciprocal, with_ones
from mlnet.predictor.effects import effect_factors, layer_means
from mlnet.predictor.factors import gram
from mlnet.predictor.normalize import skew_signs
from mlnet.predictor.structure import Structure, side_by_side
from mlnet.predictor.unfolding import Unfolded, UnfoldingBlocks


class _Chosen(NamedTuple):
    """An unfolding's singular vectors, and the columns that steps 4 to 6 choose from them.

    Attributes
    ----------
    rotation, strengths : (d, d) and (d,)
        Take the fit to ``U`` and ``V`` of (13); the diagonal of ``V'V / (n T)``.
    axes : (k, d)
        Take the fit to the chosen columns.
    effects : (T, n)
        The means of the fit's rows.
    """

    fit: Diagnosed
    mode: Mode
    rotation: Array
    strengths: Array
    axes: Array
    effects: Array
    orthogonality: Orthogonality

    @property
    def positions(self) -> Array:
        return self.axes @ self.mode.fit.loadings

    @property
    def blocks(self) -> UnfoldingBlocks:
        blocks = self.fit.point.blocks
        assert isinstance(blocks, UnfoldingBlocks)
        return blocks


class PublishedExpansion(UnfoldingExpansion):
    """Columns of the two unfoldings' factors, fused by (11). It keeps to the paper's own bias."""

    def _diagnose(self) -> None:
        super()._diagnose()
        form, sample = self.form, self.sample
        sides = zip(
            [self.fits[0], self.fits[-1]],
            self.modes,
            sample.nodes,
            form.rank,
            self.degree_rank,
            strict=True,
        )
        first, second = self._sides = [_choose_columns(*side, form.centred) for side in sides]
        self._weights = first.mode.regression(second.positions)[:, :-1]
        self._scores = first.axes @ first.mode.fit.scores[:, :-1]
        level = layer_means(first.effects, sample.grid.rows) / 2
        row, column = (form.centred * (side.effects - level) for side in self._sides)
        connection = gram(self._scores, self._weights)
        self._fused = self._restricted(
            Structure(first.positions, second.positions, connection, row, column, np.zeros(0))
        )
        both = np.array([first.orthogonality, second.orthogonality])
        self.orthogonality = Orthogonality(float(both[:, 0].max()), float(both[:, 1].min()))
        if (fitted := first.fit.point.surface).likelihood.linear:
            self.scale = _pooled_variance(fitted, self._fused, sample, form.centred)

    @cached_property
    def bias_method(self) -> BiasMethod:
        return "published" if self.settings.bias_correction else "none"

    def read(self, params: Sequence[Array]) -> Structure:
        """Only the maximum itself is ever read."""
        return self._fused

    def reported(self, structure: Structure) -> Structure:
        return structure

    def bias_corrected(self) -> Structure:
        first, second = self._sides
        moves = [_bias(side, 1.0 if self.scale is None else self.scale) for side in self._sides]
        n_columns = first.mode.active.sum(axis=1).clip(1)[:, None, None]
        bias = gram(first.axes @ moves[0].scores, self._weights)
        bias += gram(self._scores, second.axes @ moves[1].loadings) / n_columns
        bias = (bias + bias.mT) / 2 if self.sample.source.symmetric else bias
        return self._fused._replace(connection=self._fused.connection - bias)

    def influence(self, reported: Structure) -> Influence:
        leverage = Leverage(self.fits[0].diagnostics.leverage, self.policy.max_leverage)
        return _influence(self._sides[0], self._sides[1], self._weights, leverage)


def _choose_columns(
    fit: Diagnosed, mode: Mode, nodes: Array, k: int, degree_rank: int, centred: bool
) -> _Chosen:
    (loadings, scores), active = mode.fit, mode.active[:, None]
    scores = scores[:, :-1] * active
    strengths, vectors = np.linalg.eigh(gram(side_by_side(scores)) / active.sum())
    rotation, count = vectors.T[::-1], nodes.sum()

    means = scores.sum(axis=2, keepdims=True) * reciprocal(active.sum(axis=2, keepdims=True))
    root = matrix_function(
        gram(side_by_side((scores - centred * means) * active)), lambda v: np.sqrt(v.clip(0))
    )
    # The centred fit has rank d, so the projection is on its k leading singular vectors.
    rows = root @ (loadings - centred * (loadings @ nodes / count)[:, None] * nodes)
    span = np.linalg.svd(rows, full_matrices=False)[2][:k]
    shares = np.sum((rotation @ loadings @ span.T) ** 2, axis=1) / count
    columns = np.sort(np.argsort(-shares)[:k])
    axes = skew_signs(rotation[columns] @ loadings)[:, None] * rotation[columns]

    effects = means[..., 0] @ loadings
    degree_loadings = effect_factors(effects, nodes, degree_rank)[2] / np.sqrt(count)
    correlation = np.linalg.svd(span @ degree_loadings.T, compute_uv=False).max(initial=0.0)
    apart = Orthogonality(float(correlation), float(shares[columns].min()))
    return _Chosen(fit, mode, rotation, strengths[::-1], axes, effects, apart)


def _bias(side: _Chosen, scale: float) -> Unfolded:
    """The bias of an unfolding's factors, whose product with ``l`` is (22).

    (22) is linear in ``l``, so the system (20) is solved once, transposed. Its Hessian is singular
    exactly along the changes of basis, and its constraints pick one of those.
    """
    point, blocks, mode = side.fit.point, side.blocks, side.mode
    own = blocks.factor_variances()[blocks.predictor.transposed]
    variance = predictor_variance(
        point, Sides(*blocks.predictor.orient(0 * own, blocks.score_variance))
    )

    def scores(cells: Cells) -> Array:
        curvature = point.surface.mean_curvature(cells)
        return point.residuals(cells)[1] * curvature * variance.product(cells.tile)

    precision = 1e-6 if point.problem.source.dtype is np.float32 else 1e-18
    move = solve(point, -scale / 2 * point.parameter_score(scores), relative=precision)[0]

    # The balanced normalisation (19), in which both Gram matrices are diag(sizes).
    sizes = np.sqrt(side.strengths)
    up, down = side.rotation * np.sqrt(sizes)[:, None], side.rotation / np.sqrt(sizes)[:, None]
    (u, v), (du, dv) = (
        (up @ loadings, down @ (scores[:, :-1] * mode.active[:, None]))
        for loadings, scores in (mode.fit, blocks.predictor.unfolded(move))
    )
    n_columns = mode.active.sum()
    in_u, in_v = gram(du, u) / blocks.predictor.active.sum(), gram(dv, v).sum(axis=0) / n_columns
    noise = scale * down @ blocks.score_variance[:, :-1, :-1].sum(axis=(0, 3)) @ down.T / n_columns
    in_u, in_v = in_u + in_u.T, in_v + in_v.T + noise
    gaps = np.subtract.outer(side.strengths, side.strengths) + np.eye(len(sizes))
    change = (sizes[:, None] * in_v + sizes * in_u) / gaps
    np.fill_diagonal(change, np.diag(in_v - in_u) / (4 * sizes))
    return Unfolded(down.T @ (du + change @ u), up.T @ (dv - change.T @ v))


def _pooled_variance(
    surface: FittedPredictor, fused: Structure, sample: Sample, centred: bool
) -> float:
    """Section 4.2: the sample variance of the two-way centred data less the fused interaction."""
    interaction = fused.interaction_only
    if centred:
        # Where no cell is missing, these effects are the data's row and column means.
        means = refit_effects(
            surface.source,
            surface.likelihood,
            interaction.standardized(*sample.nodes),
            fused.effects,
        )
        interaction = interaction._replace(
            sender_effects=means.sender_effects, receiver_effects=means.receiver_effects
        )
    fit = FittedPredictor.at(surface.source, surface.likelihood, interaction.factors)

    def moments(cells: Cells) -> list[Array]:
        residual, weight = fit.residuals(cells)
        return [residual, residual**2 * reciprocal(weight)]

    total, squares = layer_sums(fit.source, moments).sum(axis=1) / fit.source.cells_per_observation
    return float((squares - total**2 / sample.nobs) / (sample.nobs - 1))


def _influence(first: _Chosen, second: _Chosen, weights: Array, leverage: Leverage) -> Influence:
    """Corollaries 1 and 2: a cell moves its column of ``V`` and its row of ``U``, and no more."""
    points = [side.fit.point for side in (first, second)]
    source = points[0].problem.source
    response = np.einsum("ac,tcdn->tadn", first.axes, first.blocks.score_variance[:, :-1])
    steps = np.einsum("tadn,tbn->tabdn", response, weights)
    steps = (steps + steps.swapaxes(1, 2)) / 2 if source.symmetric else steps
    loadings = with_ones(first.mode.fit.loadings, False)[None, None]
    variance = np.einsum("tadn,ad->tan", response[:, :, :-1], first.axes) @ (weights**2).mT
    own, informations = [], [reciprocal(variance.reshape(len(variance), -1))]
    for side in (first, second):
        slopes = np.einsum("ac,cdn->adn", side.axes, side.blocks.loadings.inverse)
        own.append(Sides(slopes[None], side.mode.fit.scores[:, None, :-1]).astype(source.dtype))
        informations.append(reciprocal(np.einsum("adn,ad->na", slopes, side.axes)))
    return Influence(
        points[0].surface,
        Directions(
            Sides(loadings, steps.reshape(len(steps), -1, *steps.shape[-2:])).astype(source.dtype)
        ),
        Directions(own[0]),
        Directions(Sides(own[1].columns, own[1].rows)),
        leverage,
        Blocks(*informations),
        Conditioning.identity(source),
        centred=False,
        normalised=False,
        receiver_surface=None if source.symmetric else replace(points[1].surface, source=source),
    )
