"""Further starts, for a likelihood that may have several maxima."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlnet._typing import Array
from mlnet.estimators import plan
from mlnet.estimators.search import RUNAWAY, Settings, penalised
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import (
    Baseline,
    random_start,
    residual_strength,
    spectral_start,
    tamed,
    tucker_problem,
)
from mlnet.inference.normalize import normalize
from mlnet.optimize.newton import maximize
from mlnet.optimize.point import Point
from mlnet.predictor.base import Predictor
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import TuckerBlocks

MOST_STARTS = 21


def rival_starts(
    sample: Sample,
    baseline: Baseline,
    rank: tuple[int, int],
    settings: Settings,
    first: Point,
    penalty: float,
) -> Iterator[Array]:
    """All starts but the first: a larger fit without one dimension or another, then random ones."""
    n_starts = settings.n_starts
    if n_starts is None:
        doubtful = penalty or _has_rival_structure(sample, first, settings.seed)
        n_starts = MOST_STARTS if doubtful else 1
    if n_starts == 1:
        return
    truncations = _truncations(sample, baseline, rank, settings, penalty)[: n_starts - 1]
    yield from map(Predictor.join, truncations)
    for number in range(n_starts - 1 - len(truncations)):
        yield Predictor.join(random_start(sample, baseline, rank, (settings.seed, number)))


def _has_rival_structure(sample: Sample, point: Point, seed: int) -> bool:
    """Whether the residuals hold a dimension that might replace the weakest fitted one."""
    blocks = point.blocks
    assert isinstance(blocks, TuckerBlocks)
    informations = (side.positions.information for side in (blocks.senders, blocks.receivers))
    weakest = min(np.linalg.eigvalsh(each.sum(axis=-1))[0] for each in informations)
    strength, noise = residual_strength(sample, point, seed)
    return plan.needs_more_starts(strength, noise, float(weakest))


def _truncations(
    sample: Sample, baseline: Baseline, rank: tuple[int, int], settings: Settings, penalty: float
) -> list[Structure]:
    larger = (rank[0] + 1, rank[1] + 1)
    if any(k > live.sum() - 2 for k, live in zip(larger, sample.nodes, strict=True)):
        return []
    start = spectral_start(sample, baseline, larger, settings.seed)
    likelihood = baseline.point.problem.likelihood
    problem = penalised(tucker_problem(sample, likelihood, start), baseline, max(penalty, 0.1))
    rough = replace(settings.stopping, maxiter=min(settings.stopping.maxiter, 10), tol=1.0)
    bound = np.inf if likelihood.has_scale else RUNAWAY
    params = maximize(problem, problem.predictor.join(start), rough, bound).point.params
    fitted = normalize(Structure(*problem.predictor.split(params)), sample.nodes)
    return [
        tamed(fitted.rotated(*(np.delete(np.eye(k), k - back, axis=0) for k in larger)), likelihood)
        for back in range(1, min(min(larger), 3) + 1)
    ]
