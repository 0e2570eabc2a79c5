"""The fit of one node-mode unfolding, and its correction for bias."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.estimators.search import Search, Settings, search
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline
from mlnet.inference import bias
from mlnet.inference.degree_test import degree_scores
from mlnet.inference.diagnostics import Diagnostics, diagnose
from mlnet.inference.fusing import Mode, loading_variance
from mlnet.inference.leverage import predictor_variance
from mlnet.optimize.point import Problem
from mlnet.predictor.blocks import stack
from mlnet.predictor.structure import Structure
from mlnet.predictor.unfolding import Unfolded, Unfolding, UnfoldingBlocks


class FittedMode(NamedTuple):
    """An unfolding at its maximum.

    ``degree_scores`` are those of the test of its degree rank, and ``bias_score`` is the
    second-order score of independent cells.
    """

    found: Search
    mode: Mode
    variance: Sides
    diagnostics: Diagnostics
    bias_score: Array
    degree_scores: Array | None


class CorrectedMode(NamedTuple):
    """An unfolding without its bias, and the first-order error of each sign flip, if any."""

    fit: Unfolded
    errors: list[Unfolded]


def fit_mode(
    sample: Sample,
    baseline: Baseline,
    start: Structure,
    degree_rank: int,
    transposed: bool,
    settings: Settings,
    n_jobs: int,
) -> FittedMode:
    """Maximise the likelihood (13) of the senders' unfolding, or the receivers' if transposed."""
    nodes, live = sample.nodes[transposed], sample.live[not transposed]
    initial = _unfold(start.transposed if transposed else start, degree_rank, nodes, live)
    predictor = Unfolding(initial, nodes, transposed, baseline.dispersion)
    source = replace(baseline.point.problem.source, n_jobs=n_jobs)
    problem = Problem(source, baseline.point.problem.likelihood, predictor)
    found = search(problem, predictor.join(initial), baseline, settings)
    point = found.maximum.point
    blocks = point.blocks
    assert isinstance(blocks, UnfoldingBlocks)

    variance = predictor_variance(point, blocks.factor_variances())
    diagnostics, bias_score = diagnose(point, variance)
    mode = Mode(
        predictor.unfolded(point.params),
        live,
        loading_variance(point, blocks, diagnostics.leverage),
    )
    scores = degree_scores(point, predictor, degree_rank, sample.order, settings.seed)
    return FittedMode(found, mode, variance, diagnostics, bias_score, scores)


def correct_mode(
    fitted: FittedMode, order: Array, settings: Settings, flips: bool, n_jobs: int
) -> CorrectedMode:
    """Remove the bias of a fitted unfolding. Both unfoldings flip the same pairs."""
    point, score = fitted.found.maximum.point, fitted.bias_score
    errors: list[Array] = []
    if flips:
        score, errors = bias.flip_residuals(point, fitted.variance, order, settings.seed)
    params = bias.remove_bias(point, score, settings.stopping.tol * fitted.diagnostics.dispersion)
    point.release()
    fit, *moves = (Unfolded(*point.problem.predictor.split(flat)) for flat in (params, *errors))
    return CorrectedMode(fit, moves)


def _unfold(start: Structure, degree_rank: int, nodes: Array, live: Array) -> Unfolded:
    """Equation (7) for the senders' side of a structure whose effects have low rank."""
    count = nodes.sum()
    level = start.sender_effects @ nodes / count
    centred = (start.sender_effects - level[:, None]) * nodes
    along = centred @ start.sender.T / count
    rest = centred - along @ start.sender
    loadings = np.linalg.svd(rest, full_matrices=False)[2][:degree_rank] * np.sqrt(count)
    scores = stack(
        start.connection @ start.receiver + along[..., None],
        (rest @ loadings.T / count)[..., None] * np.ones(live.shape[1]),
        (start.receiver_effects + level[:, None])[:, None],
    )
    return Unfolded(stack(start.sender, loadings * nodes), scores * live[:, None])
