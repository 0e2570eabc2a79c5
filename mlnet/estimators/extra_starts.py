"""Further starts, for a likelihood that may have several maxima."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.estimators.search import divergence_bound, penalised
from mlnet.estimators.starts import (
    Baseline,
    random_start,
    residual_strength,
    shrunk_start,
    spectral_start,
    without_covariates,
)
from mlnet.optimize.newton import maximize
from mlnet.optimize.point import Point
from mlnet.optimize.settings import Settings
from mlnet.predictor.node_blocks import PositionedBlocks
from mlnet.predictor.normalize import normalize
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import Tucker


def extra_starts(
    sample: Sample,
    baseline: Baseline,
    settings: Settings,
    first: Point,
    penalty: float,
) -> Iterator[Array]:
    """Yield the starting values after the first.

    A covariate that is fitted first can take up a latent term that resembles it, so one start has
    the coefficients at zero. The next come from a fit of the next higher rank, with one dimension
    dropped in turn. The rest are random.
    """
    n_starts, rank, predictor = settings.n_starts, baseline.form.rank, first.problem.predictor
    assert isinstance(predictor, Tucker)
    if n_starts == 1:
        return
    count = len(sample.source.covariates)
    if n_starts is None:
        if not penalty and not _has_competing_dimension(sample, first, rank, settings):
            return
        n_starts = settings.policy.max_starts
    bare = without_covariates(baseline) if count else baseline
    starts = chain(
        [spectral_start(sample, bare, rank, settings.seed)] if count else [],
        _truncations(sample, baseline, rank, settings, penalty),
        (
            random_start(sample, baseline, rank, (settings.seed, number))
            for number in range(n_starts)
        ),
    )
    yield from map(predictor.packed, islice(starts, n_starts - 1))


def _has_competing_dimension(
    sample: Sample, point: Point, rank: tuple[int, int], settings: Settings
) -> bool:
    """Whether the residuals or covariates hold a dimension to replace the weakest fitted one."""
    blocks = point.blocks
    assert isinstance(blocks, PositionedBlocks)
    informations = (side.positions.information for side in (blocks.senders, blocks.receivers))
    weakest = min(
        np.linalg.eigvalsh(each[:k, :k].sum(axis=-1))[0]
        for each, k in zip(informations, rank, strict=True)
    )
    points, source = [point], sample.source
    if source.covariates:
        params, first = point.params.copy(), -source.absorbed.size - source.n_coef
        params[first : len(params) - source.absorbed.size] = 0
        points.append(Point(point.problem, params))
    policy = settings.policy
    for strength, noise in (residual_strength(sample, each, settings.seed) for each in points):
        # Twice the strength expected of pure noise is taken as evidence of real structure.
        share = policy.competing_structure if strength > 2 * noise else policy.competing_noise
        if strength > share * weakest:
            return True
    return False


def _truncations(
    sample: Sample, baseline: Baseline, rank: tuple[int, int], settings: Settings, penalty: float
) -> list[Structure]:
    """Fit one more dimension, and drop each of the three weakest in turn."""
    larger = (rank[0] + 1, rank[1] + 1)
    form, likelihood = baseline.form, baseline.likelihood
    if any(np.add(larger, form.degree_rank or 0) > [active.sum() - 2 for active in sample.nodes]):
        return []
    problem, params = form.problem(
        sample, likelihood, spectral_start(sample, baseline, larger, settings.seed)
    )
    # The extra dimension may be pure noise, so it needs a penalty. A rough fit will do for a start.
    problem = penalised(problem, baseline, max(penalty, 0.1))
    rough = replace(settings.stopping, maxiter=min(settings.stopping.maxiter, 10), tol=1.0)
    params = maximize(
        problem, params, rough, divergence_bound(problem, params, baseline, settings.policy)
    ).point.params
    assert isinstance(problem.predictor, Tucker)
    fitted = normalize(problem.predictor.plain(params), sample.nodes, form.centred)
    return [
        shrunk_start(
            fitted.rotated(*(np.delete(np.eye(k), k - back, axis=0) for k in larger)), likelihood
        )
        for back in range(1, min(min(larger), 3) + 1)
    ]
