"""Unfolding and fusion: fit each node-mode unfolding, remove its bias, and fuse the two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins, run_together, unit_probe
from mlnet.errors import Refusal
from mlnet.estimators.counting import count_parameters
from mlnet.estimators.penalty import Settings, maximize_bounded
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start, tucker_problem
from mlnet.families import Likelihood
from mlnet.inference.bias import (
    deflated,
    effective_dispersion,
    leverage,
    predictor_variance,
    second_order_bias,
)
from mlnet.inference.estimate import Estimate
from mlnet.inference.influence import Directions, Influence
from mlnet.inference.normalize import normalize, with_signs_of
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Point, Problem, Surface
from mlnet.predictor.blocks import invert, invert_stack, squares, stack, unpack, with_ones
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure, leading_directions, side_by_side
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.unfolding import Unfolded, Unfolding, UnfoldingBlocks

#: Each column of an unfolding needs this many events for each of its parameters, typically.
EVENTS_PER_PARAMETER = 4
WAY_OUT = "use degree_rank=None, the joint likelihood"


class Mode(NamedTuple):
    """One fitted unfolding.

    Attributes
    ----------
    live : (T, n) bool
        Its columns that have cells.
    loading_variance : (d - 1, d - 1, n)
    score_variance : (T, d, d, n)
        Inverse informations.
    """

    raw: Unfolded
    corrected: Unfolded
    live: Array
    loading_variance: Array
    score_variance: Array
    dispersion: float
    dtype: type
    converged: bool
    iterations: int
    penalty: float


def fit_fusion(
    sample: Sample,
    likelihood: Likelihood,
    rank: tuple[int, int],
    degree_rank: tuple[int, int],
    settings: Settings,
    start: Structure | None = None,
) -> Estimate:
    """Estimate the model whose degree effects have the given ranks."""
    source, nodes = sample.source, sample.nodes
    _check_dense_enough(sample, likelihood, rank, degree_rank)
    baseline = fit_baseline(sample, likelihood)
    if start is None:
        start = _rough_joint_fit(sample, likelihood, baseline, rank, settings)
    start = low_rank_effects(start.standardized(*nodes), sample.live, degree_rank)

    jobs = [
        partial(_fit_mode, sample, baseline, start, degree_rank[side], bool(side), settings)
        for side in range(1 if source.symmetric else 2)
    ]
    fitted = run_together(source, jobs)
    modes = [fitted[0], fitted[-1]]

    def fused(fits: Sequence[Unfolded]) -> Structure:
        structure = _fuse(fits, [mode.live for mode in modes], rank, nodes)
        structure = low_rank_effects(structure, sample.grid, degree_rank)
        return normalize(structure.symmetrized() if source.symmetric else structure, nodes)

    structure = uncorrected = fused([mode.raw for mode in modes])
    if settings.bias_correction:
        structure = fused([mode.corrected for mode in modes])
        noise = (
            mode.dispersion * np.einsum("ac,cdn,bd->abn", axes, mode.loading_variance, axes)
            for mode, axes in zip(modes, _axes(structure, modes, nodes), strict=True)
        )
        structure = normalize(deflated(structure, Sides(*noise), nodes), nodes)
        uncorrected = with_signs_of(uncorrected, structure)

    source = replace(source, dtype=np.result_type(*(mode.dtype for mode in modes)).type)
    share = count_parameters(sample, rank, degree_rank) / sample.nobs
    return Estimate(
        structure,
        uncorrected,
        _influence(
            Surface.at(source, likelihood, structure.factors), structure, modes, nodes, share
        ),
        converged=all(mode.converged for mode in modes),
        iterations=max(mode.iterations for mode in modes),
        penalty=max(mode.penalty for mode in modes),
        corrected=settings.bias_correction,
    )


def _check_dense_enough(
    sample: Sample, likelihood: Likelihood, rank: tuple[int, int], degree_rank: tuple[int, int]
) -> None:
    def informative(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        y = cells.y
        return [cells.blank((y != limit).astype(y.dtype)) for limit in limits], ()

    limits = [limit for limit in likelihood.limits if np.isfinite(limit)]
    off_limit = margins(sample.source, informative, [unit_probe(sample.source)] * len(limits))[0]
    # The columns of the senders' unfolding are the receivers in each layer, and the reverse.
    for side, role in ((1, "receiver"), (0, "sender")):
        width = rank[1 - side] + degree_rank[1 - side] + 1
        live, counts = sample.live[side], sample.counts[side]
        events = np.minimum.reduce([counts, *(sums.first()[side] for sums in off_limit)])[live]
        if (typical := np.median(events)) < EVENTS_PER_PARAMETER * width:
            raise Refusal(
                f"the data are too sparse for fusion, which fits {width} parameters to each "
                f"{role} in each layer: the typical one has {typical:g} informative cells and "
                f"needs {EVENTS_PER_PARAMETER * width}; {WAY_OUT}"
            )
        if (fewest := counts[live].min()) < 2 * width:
            raise Refusal(
                f"the data are too sparse for fusion, which fits {width} parameters to each "
                f"{role} in each layer: one has only {fewest:g} observed cells; {WAY_OUT}"
            )


def _rough_joint_fit(
    sample: Sample,
    likelihood: Likelihood,
    baseline: Baseline,
    rank: tuple[int, int],
    settings: Settings,
) -> Structure:
    """Degree effects fitted without the interaction mimic it, and would mislead weak factors."""
    start = spectral_start(sample, baseline, rank, settings.rng)
    baseline.point.release()
    problem = tucker_problem(sample, likelihood, start)
    params = problem.predictor.join(start)
    rough = maximize(problem, params, Stopping(maxiter=3, tol=params.size))
    return Structure(*problem.predictor.split(rough.point.params))


def _fit_mode(
    sample: Sample,
    baseline: Baseline,
    start: Structure,
    degree_rank: int,
    transposed: bool,
    settings: Settings,
    n_jobs: int,
) -> Mode:
    nodes, live = sample.nodes[transposed], sample.live[not transposed]
    initial = _unfold(start.transposed if transposed else start, degree_rank, nodes, live)
    predictor = Unfolding(initial, nodes, transposed, baseline.dispersion)
    source = replace(baseline.point.problem.source, n_jobs=n_jobs)
    problem = Problem(source, baseline.point.problem.likelihood, predictor)
    maximum, penalty = maximize_bounded(problem, predictor.join(initial), baseline, settings, True)
    point = maximum.point
    blocks = point.blocks
    assert isinstance(blocks, UnfoldingBlocks)

    variance = predictor_variance(point, blocks.factor_variances())
    dispersion, params = point.dispersion, point.params
    if settings.bias_correction:
        dispersion = effective_dispersion(point, variance)
        params = predictor.retract(
            params - second_order_bias(point, variance, dispersion, settings.stopping.tol)
        )
    return Mode(
        predictor.unfolded(point.params),
        predictor.unfolded(params),
        live,
        _loading_variance(point, predictor, blocks, variance),
        blocks.score_variance,
        dispersion,
        point.problem.source.dtype,
        maximum.converged,
        maximum.iterations,
        penalty,
    )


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


def _loading_variance(
    point: Point, predictor: Unfolding, blocks: UnfoldingBlocks, variance: Sides
) -> Array:
    """The inverse curvature of the profile likelihood in each node's loadings.

    The scores are noisy regressors, so the plain information overstates it by their variance.
    """

    def kernel(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        score, weight = point.residuals(cells)
        return [weight * (1 - leverage(variance, weight, cells)), score * score], ()

    loadings, scores = predictor.unfolded(point.params)
    first, second = np.triu_indices(len(loadings))
    nothing = np.zeros((1, 0, loadings.shape[1]))
    probes = [
        Sides(*predictor.orient(nothing, thin))
        for thin in (squares(scores[:, :-1]), blocks.score_variance[:, first, second])
    ]
    signal, noise = (
        unpack(predictor.orient(*sums)[0].sum(axis=0))
        for sums in margins(point.problem.source, kernel, probes)[0]
    )
    # A factor that is all noise has no curvature left, and keeps a little so as to stay finite.
    root = np.linalg.cholesky(np.moveaxis(invert(signal), -1, 0) + 1e-300 * np.eye(len(signal)))
    shares, axes = np.linalg.eigh(root.swapaxes(1, 2) @ np.moveaxis(noise, -1, 0) @ root)
    factor = root @ axes / np.sqrt(np.maximum(1 - shares, 0.05))[:, None]
    return np.moveaxis(gram(factor), 0, -1)


def _regression(positions: Array, live: Array) -> Array:
    """``(T, k + 1, n)``: takes a row over the live nodes to its fit on positions and a constant."""
    design = with_ones(positions) * live[:, None]
    return invert_stack(gram(design)) @ design


def _fuse(
    fits: Sequence[Unfolded], live: Sequence[Array], rank: tuple[int, int], nodes: Sides
) -> Structure:
    """Positions from the singular vectors of the centred fits, sharpened on each other."""
    positions = []
    for (loadings, scores), used, k in zip(fits, live, rank, strict=True):
        slopes = scores[:, :-1]
        mean = gram(slopes, _regression(np.zeros((0, used.shape[1])), used))
        positions.append(
            leading_directions(side_by_side((slopes - mean) * used[:, None]), k) @ loadings
        )

    def cores() -> list[Array]:
        return [
            gram(fit.scores, _regression(other, used))
            for fit, other, used in zip(fits, positions[::-1], live, strict=True)
        ]

    axes = [
        leading_directions(side_by_side(core[:, :-1, :-1]), k)
        for core, k in zip(cores(), rank, strict=True)
    ]
    positions = [axis @ fit.loadings for axis, fit in zip(axes, fits, strict=True)]
    first, second = cores()
    level = (first[:, -1, -1:] + second[:, -1, -1:]) / 4
    return Structure(
        positions[0],
        positions[1],
        (axes[0] @ first[:, :-1, :-1] + (axes[1] @ second[:, :-1, :-1]).swapaxes(1, 2)) / 2,
        first[:, :-1, -1] @ fits[0].loadings + level,
        second[:, :-1, -1] @ fits[1].loadings + level,
        np.zeros(0),
    )


def _axes(structure: Structure, modes: Sequence[Mode], nodes: Sides) -> list[Array]:
    """Each side's positions in the coordinates of its loadings, ``(k, d - 1)``."""
    return [
        positions @ mode.raw.loadings.T / live.sum()
        for positions, mode, live in zip(structure.positions, modes, nodes, strict=True)
    ]


def _influence(
    surface: Surface, structure: Structure, modes: Sequence[Mode], nodes: Sides, share: float
) -> Influence:
    """A cell moves the scores of its column in each unfolding, and the loadings of its row."""
    dtype = surface.source.dtype
    n_layers, k1, k2 = structure.connection.shape
    loadings, steps, own = [], [], []
    for mode, axes, other, subscripts in zip(
        modes,
        _axes(structure, modes, nodes),
        structure.positions[::-1],
        ("tadn,tbn->tabdn", "tbdn,tan->tabdn"),
        strict=True,
    ):
        response = np.einsum("ac,tcdn->tadn", axes, mode.score_variance[:, :-1]).astype(dtype)
        weights = _regression(other, mode.live)[:, :-1].astype(dtype) / 2
        step = np.einsum(subscripts, response, weights)
        steps.append(step.reshape(n_layers, k1 * k2, *step.shape[-2:]))
        loadings.append(with_ones(mode.raw.loadings).astype(dtype))
        slopes = np.einsum("ac,cdn->adn", axes, mode.loading_variance)
        own.append(Sides(slopes[None], mode.raw.scores[:, None, :-1]).astype(dtype))
    return Influence(
        surface,
        Directions(Sides(stack(loadings[0], steps[1]), stack(steps[0], loadings[1]))),
        Directions(own[0]),
        Directions(Sides(own[1].columns, own[1].rows)),
        float(share),
    )
