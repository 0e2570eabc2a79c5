"""The paper's Algorithm 1, with its bias (22) and its variance (23), to the letter."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, layer_sums
from mlnet.errors import Refusal
from mlnet.estimators.form import Form
from mlnet.estimators.fusion_limits import WAY_OUT
from mlnet.estimators.joint import refit_effects
from mlnet.estimators.modes import FittedMode, fit_modes
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample
from mlnet.families import Likelihood
from mlnet.inference.degree_test import degree_test
from mlnet.inference.estimate import Estimate, Orthogonality, Plan
from mlnet.inference.influence import Blocks, Directions, Influence
from mlnet.inference.leverage import predictor_variance
from mlnet.inference.normalize import skew_signs
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Surface
from mlnet.predictor.blocks import matrix_function, reciprocal, with_ones
from mlnet.predictor.effects import effect_factors, layer_means, low_rank_effects
from mlnet.predictor.factors import gram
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

    fitted: FittedMode
    rotation: Array
    strengths: Array
    axes: Array
    effects: Array
    orthogonality: Orthogonality

    @property
    def positions(self) -> Array:
        return self.axes @ self.fitted.mode.fit.loadings

    @property
    def blocks(self) -> UnfoldingBlocks:
        blocks = self.fitted.found.maximum.point.blocks
        assert isinstance(blocks, UnfoldingBlocks)
        return blocks


def fit_published(
    sample: Sample, likelihood: Likelihood, form: Form, settings: Settings, start: Structure | None
) -> Estimate:
    """Choose columns of the two unfoldings' factors, and fuse them by (11)."""
    assert form.degree_rank is not None
    widths = form.widths[::-1] + form.centred
    for counts, width in zip(sample.counts, widths, strict=True):
        if (fewest := counts[counts > 0].min()) <= width:
            raise Refusal(
                f"the published method fits {width} parameters to each node in each layer, and one "
                f"has only {fewest:g} observed cells; {WAY_OUT}"
            )
    modes = fit_modes(sample, likelihood, form, settings, start, free_constant=True)
    first, second = (
        _choose_columns(
            modes.fitted[-side],
            sample.nodes[side],
            form.rank[side],
            form.degree_rank[side],
            form.centred,
        )
        for side in (0, 1)
    )
    weights = first.fitted.mode.regression(second.positions)[:, :-1]
    chosen_scores = first.axes @ first.fitted.mode.fit.scores[:, :-1]
    level = layer_means(first.effects, sample.grid.rows) / 2
    row, column = (form.centred * (side.effects - level) for side in (first, second))
    raw = Structure(
        first.positions, second.positions, gram(chosen_scores, weights), row, column, np.zeros(0)
    )
    raw = low_rank_effects(
        raw.symmetrized() if sample.source.symmetric else raw, sample.grid, form.degree_rank
    )

    surface = first.fitted.found.maximum.point.surface
    scale = _pooled_variance(surface, raw, sample, form.centred) if likelihood.linear else None
    structure = raw
    if settings.bias_correction:
        moves = [_bias(side, 1.0 if scale is None else scale) for side in (first, second)]
        excess = gram(first.axes @ moves[0].scores, weights)
        excess += (
            gram(chosen_scores, second.axes @ moves[1].loadings)
            / first.fitted.mode.live.sum(axis=1).clip(1)[:, None, None]
        )
        excess = (excess + excess.mT) / 2 if sample.source.symmetric else excess
        structure = raw._replace(connection=raw.connection - excess)

    record = Plan("published" if settings.bias_correction else "none", "blockwise", *modes.choices)
    apart = np.array([first.orthogonality, second.orthogonality])
    return Estimate(
        structure,
        raw,
        _influence(first, second, weights),
        *modes.progress,
        record,
        degree_test([each.degree_scores for each in modes.fitted]),
        Orthogonality(float(apart[:, 0].max()), float(apart[:, 1].min())),
        scale,
    )


def _choose_columns(
    fitted: FittedMode, nodes: Array, k: int, degree_rank: int, centred: bool
) -> _Chosen:
    (loadings, scores), live = fitted.mode.fit, fitted.mode.live[:, None]
    scores = scores[:, :-1] * live
    strengths, vectors = np.linalg.eigh(gram(side_by_side(scores)) / live.sum())
    rotation, count = vectors.T[::-1], nodes.sum()

    means = scores.sum(axis=2, keepdims=True) * reciprocal(live.sum(axis=2, keepdims=True))
    root = matrix_function(
        gram(side_by_side((scores - centred * means) * live)), lambda v: np.sqrt(v.clip(0))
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
    return _Chosen(fitted, rotation, strengths[::-1], axes, effects, apart)


def _bias(side: _Chosen, scale: float) -> Unfolded:
    """The bias of an unfolding's factors, whose product with ``l`` is (22).

    (22) is linear in ``l``, so the system (20) is solved once, transposed. Its Hessian is singular
    exactly along the changes of basis, and its constraints pick one of those.
    """
    point, blocks, mode = side.fitted.found.maximum.point, side.blocks, side.fitted.mode
    own = blocks.factor_variances()[blocks.predictor.transposed]
    variance = predictor_variance(
        point, Sides(*blocks.predictor.orient(0 * own, blocks.score_variance))
    )

    def pull(cells: Cells) -> Terms:
        return [
            point.residuals(cells)[1] * point.surface.bend(cells) * variance.product(cells.tile)
        ], ()

    (sums,), coef = margins(point.problem.source, pull, [point.regressors])
    precision = 1e-6 if point.problem.source.dtype is np.float32 else 1e-18
    move = solve(point, -scale / 2 * point.pull(sums, coef), relative=precision)[0]

    # The balanced normalisation (19), in which both Gram matrices are diag(sizes).
    sizes = np.sqrt(side.strengths)
    up, down = side.rotation * np.sqrt(sizes)[:, None], side.rotation / np.sqrt(sizes)[:, None]
    (u, v), (du, dv) = (
        (up @ loadings, down @ (scores[:, :-1] * mode.live[:, None]))
        for loadings, scores in (mode.fit, blocks.predictor.unfolded(move))
    )
    n_columns = mode.live.sum()
    in_u, in_v = gram(du, u) / blocks.predictor.live.sum(), gram(dv, v).sum(axis=0) / n_columns
    noise = scale * down @ blocks.score_variance[:, :-1, :-1].sum(axis=(0, 3)) @ down.T / n_columns
    in_u, in_v = in_u + in_u.T, in_v + in_v.T + noise
    gaps = np.subtract.outer(side.strengths, side.strengths) + np.eye(len(sizes))
    change = (sizes[:, None] * in_v + sizes * in_u) / gaps
    np.fill_diagonal(change, np.diag(in_v - in_u) / (4 * sizes))
    return Unfolded(down.T @ (du + change @ u), up.T @ (dv - change.T @ v))


def _pooled_variance(surface: Surface, fused: Structure, sample: Sample, centred: bool) -> float:
    """Section 4.2: the sample variance of the two-way centred data less the fused interaction."""
    interaction = fused.interaction_only
    if centred:
        # Where no cell is missing, these effects are the data's row and column means.
        means = refit_effects(surface, interaction.standardized(*sample.nodes), fused.effects)
        interaction = interaction._replace(
            sender_effects=means.sender_effects, receiver_effects=means.receiver_effects
        )
    fit = Surface.at(surface.source, surface.likelihood, interaction.factors)

    def moments(cells: Cells) -> list[Array]:
        residual, weight = fit.residuals(cells)
        return [residual, residual**2 * reciprocal(weight)]

    total, squares = layer_sums(fit.source, moments).sum(axis=1) / fit.source.cells_per_observation
    return float((squares - total**2 / sample.nobs) / (sample.nobs - 1))


def _influence(first: _Chosen, second: _Chosen, weights: Array) -> Influence:
    """Corollaries 1 and 2: a cell moves its column of ``V`` and its row of ``U``, and no more."""
    points = [side.fitted.found.maximum.point for side in (first, second)]
    source = points[0].problem.source
    response = np.einsum("ac,tcdn->tadn", first.axes, first.blocks.score_variance[:, :-1])
    steps = np.einsum("tadn,tbn->tabdn", response, weights)
    steps = (steps + steps.swapaxes(1, 2)) / 2 if source.symmetric else steps
    loadings = with_ones(first.fitted.mode.fit.loadings, False)[None, None]
    variance = np.einsum("tadn,ad->tan", response[:, :, :-1], first.axes) @ (weights**2).mT
    own, informations = [], [reciprocal(variance.reshape(len(variance), -1))]
    for side in (first, second):
        slopes = np.einsum("ac,cdn->adn", side.axes, side.blocks.loadings.inverse)
        own.append(
            Sides(slopes[None], side.fitted.mode.fit.scores[:, None, :-1]).astype(source.dtype)
        )
        informations.append(reciprocal(np.einsum("adn,ad->na", slopes, side.axes)))
    return Influence(
        points[0].surface,
        Directions(
            Sides(loadings, steps.reshape(len(steps), -1, *steps.shape[-2:])).astype(source.dtype)
        ),
        Directions(own[0]),
        Directions(Sides(own[1].columns, own[1].rows)),
        first.fitted.diagnostics.leverage,
        Blocks(*informations),
        centred=False,
        normalised=False,
        receiver_surface=None if source.symmetric else replace(points[1].surface, source=source),
    )
