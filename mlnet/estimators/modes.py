"""The fits of the two node-mode unfoldings, and their correction for bias."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides, run_together
from mlnet.estimators.form import Form
from mlnet.estimators.joint import search_joint
from mlnet.estimators.pilot import refitted
from mlnet.estimators.search import Search, Settings, search
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start
from mlnet.families import Likelihood
from mlnet.inference import bias
from mlnet.inference.degree_test import degree_scores
from mlnet.inference.diagnostics import Diagnostics, diagnose
from mlnet.inference.fusing import Mode, loading_variance
from mlnet.inference.leverage import predictor_variance
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Problem
from mlnet.predictor.blocks import stack, with_ones
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.structure import Structure, effect_loadings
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


class FittedModes(NamedTuple):
    """The senders' unfolding and, if the network is directed, the receivers'."""

    fitted: list[FittedMode]
    shortfalls: tuple[float, ...]

    @property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(*np.mean([each.diagnostics for each in self.fitted], axis=0).tolist())

    @property
    def choices(self) -> tuple[float, tuple[float, ...], Diagnostics]:
        """The penalty, shortfalls and diagnostics of a `Plan`."""
        return max(each.found.penalty for each in self.fitted), self.shortfalls, self.diagnostics

    @property
    def progress(self) -> tuple[bool, int]:
        """Whether both converged, and the most steps that one took."""
        maxima = [each.found.maximum for each in self.fitted]
        return all(each.converged for each in maxima), max(each.iterations for each in maxima)


class CorrectedMode(NamedTuple):
    """An unfolding without its bias, and the first-order error of each sign flip, if any."""

    fit: Unfolded
    errors: list[Unfolded]


def fit_modes(
    sample: Sample,
    likelihood: Likelihood,
    form: Form,
    settings: Settings,
    start: Structure | None,
    free_constant: bool = False,
) -> FittedModes:
    """Maximise the likelihood (13) of each unfolding.

    With ``free_constant`` the constant column of ``U`` is estimated like the others.
    """
    source, nodes, degree_rank = sample.source, sample.nodes, form.degree_rank
    assert degree_rank is not None
    baseline = fit_baseline(sample, likelihood, Form(form.rank))
    shortfalls: tuple[float, ...] = (0.0,)
    if start is None or baseline.likelihood.nuisance.size:
        start, baseline, shortfalls = _rough_joint_fit(sample, baseline, start, settings)
    if form.centred:
        start = low_rank_effects(start.standardized(*nodes), sample.live, degree_rank)
    else:
        start = start.without_effects(*nodes)

    def fit(side: int, n_jobs: int) -> FittedMode:
        live, centred = sample.live[1 - side], form.centred and not free_constant
        initial = _unfold(start.transposed if side else start, degree_rank[side], nodes[side], live)
        if form.centred and free_constant:
            initial = Unfolded(with_ones(initial.loadings), with_ones(initial.scores, False))
        predictor = Unfolding(initial, nodes[side], bool(side), baseline.dispersion, centred)
        problem = Problem(
            replace(baseline.point.problem.source, n_jobs=n_jobs), baseline.likelihood, predictor
        )
        found = search(problem, predictor.join(initial), baseline, settings)
        return _examined(found, sample, degree_rank[side] < len(live), settings.seed)

    # The two unfoldings of an undirected network are the same.
    jobs = [partial(fit, side) for side in range(1 if source.symmetric else 2)]
    return FittedModes(run_together(source, jobs), shortfalls)


def _examined(found: Search, sample: Sample, restricted: bool, seed: int) -> FittedMode:
    point = found.maximum.point
    blocks = point.blocks
    assert isinstance(blocks, UnfoldingBlocks)
    predictor, side = blocks.predictor, int(blocks.predictor.transposed)
    variance = predictor_variance(point, blocks.factor_variances())
    diagnostics, bias_score = diagnose(point, variance)
    mode = Mode(
        predictor.unfolded(point.params),
        sample.live[1 - side],
        loading_variance(point, blocks, diagnostics.leverage),
        predictor.centred,
    )
    patterns = point.information[side][:, -1, :-1]
    scores = degree_scores(point, side, patterns, sample.order, seed) if restricted else None
    return FittedMode(found, mode, variance, diagnostics, bias_score, scores)


def correct_mode(
    fitted: FittedMode, order: Sides, settings: Settings, flips: bool, n_jobs: int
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


def _rough_joint_fit(
    sample: Sample, baseline: Baseline, start: Structure | None, settings: Settings
) -> tuple[Structure, Baseline, tuple[float, ...]]:
    """Degree effects fitted without the interaction mimic it, and would mislead weak factors.

    This fit also settles any nuisance parameters.
    """
    if (settings.n_starts or 1) > 1 or baseline.likelihood.nuisance.size:
        rough = replace(settings.stopping, tol=0.1)
        maximum, _, shortfalls = search_joint(
            sample,
            baseline,
            start,
            settings._replace(stopping=rough, n_starts=settings.n_starts or 1),
        )
    else:
        start = spectral_start(sample, baseline, baseline.form.rank, settings.seed)
        baseline.point.release()
        problem, params = baseline.form.problem(sample, baseline.likelihood, start)
        maximum, shortfalls = maximize(problem, params, Stopping(3, tol=params.size)), (0.0,)
    problem = maximum.point.problem
    fitted = Structure(*problem.predictor.split(maximum.point.params))
    return fitted, refitted(baseline, problem.likelihood), shortfalls


def _unfold(start: Structure, degree_rank: int, nodes: Array, live: Array) -> Unfolded:
    """Equation (7) for the senders' side of a structure whose effects have low rank."""
    count = nodes.sum()
    level = start.sender_effects @ nodes / count
    loadings = stack(
        start.sender, effect_loadings(start.sender_effects, start.sender, nodes, degree_rank)
    )
    slopes = (start.sender_effects @ loadings.T / count)[..., None] * np.ones(live.shape[1])
    slopes[:, : len(start.sender)] += start.connection @ start.receiver
    scores = stack(slopes, (start.receiver_effects + level[:, None])[:, None])
    return Unfolded(loadings, scores * live[:, None])
