"""A score test of low-rank degree effects against free ones, and the cost of their failing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Influence
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, reciprocal
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import leading_directions, side_by_side

N_REFERENCES = 32


class ScoreTest(NamedTuple):
    """The test of a degree rank.

    Attributes
    ----------
    statistic, df, pvalue
        A one-sided t-test.
    ratio
        The squared scores of free degree effects over their mean under the null.
    """

    statistic: float
    df: int
    pvalue: float
    ratio: float


def degree_scores(
    point: Point, side: int, patterns: Array, sample: Sample, rows: Array | None = None
) -> Array:
    """The score statistic for free effects on one side, then its values under sign flips.

    An effect's score is its row's sum of residuals. Flipping whole pairs keeps the reference right
    under overdispersion and dependence within pairs.

    Parameters
    ----------
    patterns : (T, width, n)
        The information between each effect and the node's loadings, which have fitted them.
    rows : (width, n), optional
        The patterns over the nodes that each layer's own scores have fitted.
    """
    source, order = point.problem.source, sample.order
    # A pair's sign is one fixed draw times one for each of its nodes, so all flips take one sweep.
    fixed = sample.pair_signs((0, 0, 1)).astype(source.dtype)
    shape = (1, N_REFERENCES, len(order[1 - side]))
    varying = np.random.default_rng((0, 0, 2)).choice([-1.0, 1.0], shape)[..., order[1 - side]]

    def flipped(cells: Cells) -> Terms:
        return [point.residuals(cells)[0] * cells.tile.cut(fixed)], ()

    nothing = np.zeros((1, 0, len(order[side])))
    probe = Sides(varying, nothing) if side else Sides(nothing, varying)
    references = margins(source, flipped, [probe])[0][0][side]
    observed = (point.factor_score.row, point.factor_score.column)[side]
    root = np.sqrt(point.information[side][:, -1, -1:])
    scores = np.concatenate([observed[:, None], references], axis=1) * reciprocal(root)
    if rows is not None:
        design = rows * root
        scores -= gram(scores, design) @ invert_stack(gram(design)) @ design

    scores, patterns = scores.T, patterns * reciprocal(root)
    patterns = (leading_directions(side_by_side(patterns), len(patterns) - 1) @ patterns).T
    along = gram(patterns, scores)
    fitted = np.sum(along * (invert_stack(gram(patterns)) @ along), axis=(0, 1))
    return np.sum(scores**2, axis=(0, 2)) - fitted


def degree_test(each_mode: Sequence[Array | None]) -> ScoreTest | None:
    """Combine the unfoldings' `degree_scores`."""
    total = sum((scores for scores in each_mode if scores is not None), np.zeros(N_REFERENCES + 1))
    if not np.ptp(total[1:]) > 0:
        return None
    # The cube root of a sum of squares is close to normal.
    observed, *references = np.cbrt(total)
    spread = np.std(references, ddof=1) * np.sqrt(1 + 1 / N_REFERENCES)
    statistic, df = float((observed - np.mean(references)) / spread), N_REFERENCES - 1
    return ScoreTest(
        statistic, df, float(special.stdtr(df, -statistic)), float(total[0] / total[1:].mean())
    )


def excess_error(influence: Influence, excess: float, dispersion: float) -> float:
    """The squared error that omitted degree effects add to an entry, over its variance.

    ``excess`` is their variance over that of a free effect's estimate. They reach the matrices
    through the influence's row and column sums, and through the curvature of the link.
    """
    surface = influence.surface
    source = surface.source
    n_entries = influence.connection.low_rank.rows.shape[1]

    def kernel(cells: Cells) -> Terms:
        weight = surface.residuals(cells)[1]
        values = influence.connection.on(cells)
        weighted = (values * weight[:, None]).swapaxes(0, 1)
        curved = weighted * surface.mean_curvature(cells)
        return [weight, *weighted, *curved], np.einsum("etij,teij->e", weighted, values)

    (weights, *sums), variance = margins(source, kernel, [unit_probe(source)] * (2 * n_entries + 1))
    leaks = [
        sum(np.sum(part**2 * reciprocal(total)) for part, total in zip(entry, weights, strict=True))
        for entry in sums[:n_entries]
    ]
    omitted = excess * np.median(reciprocal(weights.rows[weights.rows > 0]))
    shifts = [np.sum(entry.rows.sum(axis=-1) ** 2) * omitted**2 / 4 for entry in sums[n_entries:]]
    return float(np.max((excess * np.array(leaks) + dispersion * np.array(shifts)) / variance))


def omitted_variance(influence: Influence, point: Point, each_side: Sequence[Array]) -> Array:
    """``(T, q, q)``: what the effects that a degree rank leaves out add to each matrix's error.

    They are taken to be independent, with the variance that each side's `degree_scores` show.
    """
    source, n_entries = point.problem.source, influence.connection.low_rank.rows.shape[1]

    def kernel(cells: Cells) -> Terms:
        values = influence.connection.on(cells) * point.residuals(cells)[1][:, None]
        return list(values.swapaxes(0, 1)), ()

    sums = margins(source, kernel, [unit_probe(source)] * n_entries)[0]
    total = np.zeros((source.shape[0], n_entries, n_entries))
    for scores, leaks in zip(each_side, zip(*sums, strict=True), strict=False):
        excess = max(scores[0] - scores[1:].mean(), 0) / point.total_weight
        total += excess * gram(np.concatenate(leaks, axis=1))
    return total
