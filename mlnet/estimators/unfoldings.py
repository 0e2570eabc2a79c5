"""Maximise the likelihood (13) of the paper for each of the two node-mode unfoldings."""

from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.design.shape import ModelShape
from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells
from mlnet.engine.sweep import run_together
from mlnet.errors import USE_JOINT, Refusal
from mlnet.estimators.joint import search_joint
from mlnet.estimators.pilot import refitted
from mlnet.estimators.search import Search, search
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start
from mlnet.families import Likelihood
from mlnet.optimize.maximum import Maximum
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Problem
from mlnet.optimize.settings import Settings
from mlnet.predictor.blocks import stack, with_ones
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.structure import Structure, effect_loadings
from mlnet.predictor.unfolding import Unfolded, Unfolding


def fit_unfoldings(
    sample: Sample,
    likelihood: Likelihood,
    form: ModelShape,
    settings: Settings,
    start: Structure | None,
    published: bool = False,
) -> Maximum:
    """Fit the senders' unfolding and, if the network is directed, the receivers'.

    Fusion holds the constant column of ``U`` fixed. The ``published`` method estimates it like the
    others, and does not check that the data are dense enough.
    """
    source, nodes, degree_rank = sample.source, sample.nodes, form.degree_rank
    assert degree_rank is not None
    if not published:
        _check_dense_enough(sample, likelihood, form, settings.policy.min_events)
    baseline = fit_baseline(sample, likelihood, ModelShape(form.rank))
    shortfalls: tuple[float, ...] = (0.0,)
    if start is None or baseline.likelihood.nuisance.size:
        start, baseline, shortfalls = _rough_joint_fit(sample, baseline, start, settings)
    if form.centred:
        start = low_rank_effects(start.standardized(*nodes), sample.active, degree_rank)
    else:
        start = start.without_effects(*nodes)

    def fit(side: int, n_jobs: int) -> Search:
        oriented, columns = start.transposed if side else start, sample.active[1 - side]
        initial = _unfold(oriented, degree_rank[side], nodes[side], columns)
        if form.centred and published:
            initial = Unfolded(with_ones(initial.loadings), with_ones(initial.scores, False))
        centred = form.centred and not published
        predictor = Unfolding(initial, nodes[side], bool(side), baseline.dispersion, centred)
        threaded = replace(baseline.point.problem.source, n_jobs=n_jobs)
        problem = Problem(threaded, baseline.likelihood, predictor)
        return search(problem, predictor.join(initial), baseline, settings)

    sides = range(1 if source.symmetric else 2)
    found = run_together(source, [partial(fit, side) for side in sides])
    return Maximum(
        tuple(each.best.point for each in found),
        all(each.best.converged for each in found),
        max(each.best.iterations for each in found),
        max(each.penalty for each in found),
        shortfalls,
    )


def _check_dense_enough(
    sample: Sample, likelihood: Likelihood, form: ModelShape, min_events: float
) -> None:
    """Refuse data in which a node has too few informative cells for its parameters in a layer.

    A cell is informative if it is not on a bound of the mean, as a count of zero is.
    """

    def informative(cells: Cells) -> Terms:
        y, limits = cells.y, likelihood.select(cells.tile.layers).limits
        return [cells.blank((y != limits[end]).astype(y.dtype)) for end in ends], ()

    ends = [end for end, limit in enumerate(likelihood.limits) if np.isfinite(limit).any()]
    off_limit = margins(sample.source, informative, [unit_probe(sample.source)] * len(ends))[0]
    # The columns of the senders' unfolding are the receivers in each layer, and the reverse.
    for side, role in ((1, "receiver"), (0, "sender")):
        width, active, counts = (
            form.unfolding_widths[side],
            sample.active[side],
            sample.counts[side],
        )
        events = np.minimum.reduce([counts, *(sums.first()[side] for sums in off_limit)])[active]
        cause = f"the data are too sparse for fusion, which fits {width} parameters to each {role}"
        if (typical := np.median(events)) < min_events * width:
            raise Refusal(
                f"{cause} in each layer: the typical one has {typical:g} informative cells and "
                f"needs {min_events * width:g}; {USE_JOINT}"
            )
        if (fewest := counts[active].min()) < 2 * width:
            raise Refusal(
                f"{cause} in each layer: one has only {fewest:g} observed cells; {USE_JOINT}"
            )


def _rough_joint_fit(
    sample: Sample, baseline: Baseline, start: Structure | None, settings: Settings
) -> tuple[Structure, Baseline, tuple[float, ...]]:
    """Start from a rough fit of the joint likelihood, which also estimates nuisance parameters.

    Degree effects fitted without the latent term absorb part of it, and so give poor starting
    values for the weaker factors.
    """
    if (settings.n_starts or 1) > 1 or baseline.likelihood.nuisance.size:
        rough = replace(settings.stopping, tol=0.1)
        settings = settings._replace(stopping=rough, n_starts=settings.n_starts or 1)
        (point,), *_, shortfalls = search_joint(sample, baseline, start, settings)
    else:
        start = spectral_start(sample, baseline, baseline.form.rank, settings.seed)
        baseline.point.release()
        problem, params = baseline.form.problem(sample, baseline.likelihood, start)
        point, shortfalls = maximize(problem, params, Stopping(3, tol=params.size)).point, (0.0,)
    problem = point.problem
    fitted = Structure(*problem.predictor.split(point.params))
    return fitted, refitted(baseline, problem.likelihood), shortfalls


def _unfold(start: Structure, degree_rank: int, nodes: Array, active: Array) -> Unfolded:
    """Equation (7) for the senders' side of a structure whose effects have low rank."""
    count = nodes.sum()
    level = start.sender_effects @ nodes / count
    loadings = stack(
        start.sender, effect_loadings(start.sender_effects, start.sender, nodes, degree_rank)
    )
    slopes = (start.sender_effects @ loadings.T / count)[..., None] * np.ones(active.shape[1])
    slopes[:, : len(start.sender)] += start.connection @ start.receiver
    scores = stack(slopes, (start.receiver_effects + level[:, None])[:, None])
    return Unfolded(loadings, scores * active[:, None])
