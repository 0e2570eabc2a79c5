"""Starting values: the degree effects alone, then the leading structure of their residuals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.design.shape import ModelShape
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, absorbed_sums
from mlnet.estimators import nuisance
from mlnet.families import Likelihood
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import FittedPredictor, Point
from mlnet.predictor.blocks import reciprocal, stack
from mlnet.predictor.structure import Structure, leading_directions, standardize
from mlnet.predictor.tucker import Tucker

#: Pearson residuals are winsorised at this many times their root mean square, so that a few
#: outliers cannot determine the leading singular vectors.
MAX_RESIDUAL = 4.0
#: Subspace iteration converges faster with a few more directions than are wanted (oversampling).
OVERSAMPLING = 5
#: Each step is a sweep. Directions that have not settled by then are left to Newton's method.
MAX_POWER_STEPS = 25
#: Under a nonlinear link, no cell's latent term starts above this. The start is a linear
#: approximation, and a larger value would make the fitted means extreme.
MAX_START_INTERACTION = 12.0
#: Above this variance of a node's latent term, the log-normal mean ``exp(v / 2)`` is a poor guide.
MAX_LOGNORMAL_VARIANCE = 6.0
#: A further dimension gets few power iterations, since Newton's method refines it.
NEW_DIMENSION_STEPS = 6


class Baseline(NamedTuple):
    """A rough fit of a model without its latent dimensions, and its Pearson dispersion."""

    point: Point
    structure: Structure
    dispersion: float
    likelihood: Likelihood
    form: ModelShape

    @classmethod
    def at(cls, point: Point, form: ModelShape) -> "Baseline":
        predictor = point.problem.predictor
        assert isinstance(predictor, Tucker)
        return cls(
            point,
            predictor.plain(point.params),
            point.pearson_dispersion(),
            point.problem.likelihood,
            form,
        )


def fit_baseline(sample: Sample, likelihood: Likelihood, form: ModelShape) -> Baseline:
    """Fit the degree effects and covariates roughly, to well within their sampling error."""
    likelihood = nuisance.started(sample, likelihood)
    # A model without effects starts from one with them.
    factors = int(np.clip(max(form.rank), 1, sample.layers.sum()))
    own = form if form.centred else form._replace(degree_rank=(factors, factors))
    start = _margin_start(sample, likelihood, shrinkage=0.25 * form.mode3)
    if sample.source.absorbed:
        start = _with_absorbed_effects(sample, likelihood, start)
    problem, params = own.problem(sample, likelihood, start)
    stopping = Stopping(maxiter=50, tol=0.1 * own._replace(rank=(0, 0)).count_parameters(sample))
    maximum = nuisance.settled(maximize(problem, params, stopping), sample, stopping, leverage=0.0)
    return Baseline.at(maximum.point, form)


def spectral_start(
    sample: Sample,
    baseline: Baseline,
    rank: tuple[int, int],
    seed: int,
    max_steps: int = MAX_POWER_STEPS,
) -> Structure:
    """A Tucker decomposition of the clipped Pearson residuals, by subspace iteration."""
    if not any(rank):
        return baseline.structure
    bases = sample.random_bases(max(rank) + OVERSAMPLING, (seed,))
    for _ in range(max_steps):
        previous = bases
        bases = _power_step(bases, _residual_products(baseline.point, baseline.dispersion, bases))
        overlaps = [
            np.sum((new[:k] @ old.T) ** 2) - k
            for new, old, k in zip(bases, previous, rank, strict=True)
        ]
        # Stop once the squared sines of the angles between successive subspaces sum to under 0.02.
        if min(overlaps) > -0.02:
            break
    return fitted_to_residuals(sample, baseline, bases, rank)


def with_dimension(sample: Sample, fit: Baseline, seed: int) -> Structure:
    """A fit's estimates with one more dimension, the leading one of its residuals."""
    old, new = fit.structure, spectral_start(sample, fit, (1, 1), seed, NEW_DIMENSION_STEPS)
    connection = np.pad(old.connection, ((0, 0), (0, 1), (0, 1)))
    connection[:, -1, -1] = new.connection[:, 0, 0]
    sender, receiver = map(stack, old.positions, new.positions)
    return old._replace(sender=sender, receiver=receiver, connection=connection)


def without_covariates(baseline: Baseline) -> Baseline:
    """The baseline with its coefficients at zero, so that its residuals hold all they explain."""
    point, coef = baseline.point, baseline.structure.coef.copy()
    coef[: point.problem.source.n_coef] = 0
    params = point.problem.predictor.join(baseline.structure._replace(coef=coef))
    return Baseline.at(Point(point.problem, params), baseline.form)


def residual_strength(sample: Sample, point: Point, seed: int) -> tuple[float, float]:
    """The approximate sum of squares that one more dimension would explain of the residuals.

    The second value is the same for pure noise: the squared largest singular value to be expected
    of a random matrix of this shape.
    """
    n_layers, n_nodes = sample.source.shape[0], max(sample.source.shape[1:])
    bases = sample.random_bases(OVERSAMPLING - 1, (seed,))
    dispersion = point.pearson_dispersion()
    noise = dispersion * (np.sqrt(n_nodes) + np.sqrt(n_layers * len(bases.rows))) ** 2
    for _ in range(2):
        products = _residual_products(point, dispersion, bases)
        bases = _power_step(bases, products)
    pairs = zip(products, bases, strict=True)
    return max(float(np.sum((side @ basis[0]) ** 2)) for side, basis in pairs), float(noise)


def random_start(
    sample: Sample, baseline: Baseline, rank: tuple[int, int], seed: Sequence[int]
) -> Structure:
    """Random positions, after one power step on the residuals."""
    bases = sample.random_bases(max(rank), seed)
    bases = _power_step(bases, _residual_products(baseline.point, baseline.dispersion, bases))
    return fitted_to_residuals(sample, baseline, bases, rank)


def shrunk_start(start: Structure, likelihood: Likelihood) -> Structure:
    """Shrink the connection matrices so that no latent term exceeds `MAX_START_INTERACTION`."""
    if likelihood.linear:
        return start
    spreads = [np.linalg.norm(side, axis=0).max() for side in start.positions]
    largest = (
        np.linalg.norm(start.connection, 2, axis=(1, 2))
        * np.prod(spreads)
        / np.ravel(likelihood.unit)
    )
    shrinkage = MAX_START_INTERACTION / np.maximum(largest, MAX_START_INTERACTION)
    return start._replace(connection=start.connection * shrinkage[:, None, None])


def _power_step(bases: Sides, products: Sides) -> Sides:
    return Sides(*map(_leading_rows, products, bases))


def _residual_products(point: Point, dispersion: float, bases: Sides) -> Sides:
    limit = MAX_RESIDUAL * float(np.sqrt(dispersion))

    def clipped(cells: Cells) -> Terms:
        residual = point.pearson(cells)
        return [np.clip(residual, -limit, limit, out=residual)], ()

    probe = Sides(bases.rows[None], bases.columns[None])
    return margins(point.problem.source, clipped, [probe])[0][0]


def fitted_to_residuals(
    sample: Sample, baseline: Baseline, bases: Sequence[Array], rank: tuple[int, int]
) -> Structure:
    """Add latent dimensions to the baseline, with the leading rows of the bases as positions.

    The connection matrices come from regressing the baseline's residuals on those positions.
    """
    sender, receiver = (
        standardize(basis[:k], active)[0]
        for basis, k, active in zip(bases, rank, sample.nodes, strict=True)
    )
    # A Pearson residual is the error in the predictor times the root of the cell's information.
    products = _residual_products(baseline.point, baseline.dispersion, Sides(sender, receiver))
    core = sender @ products.rows.swapaxes(1, 2)
    information = baseline.point.information.rows[:, -1, -1].sum(axis=1)
    scale = reciprocal(np.sqrt(information * sample.counts.rows.sum(axis=1)))
    start = baseline.structure._replace(
        sender=sender, receiver=receiver, connection=core * scale[:, None, None]
    )
    start = shrunk_start(start, baseline.likelihood)
    return (
        _with_same_margins(start)
        if baseline.likelihood.log_link and not len(baseline.structure.sender)
        else start
    )


def _with_same_margins(start: Structure) -> Structure:
    """Lower the degree effects so that adding the latent term keeps the fitted totals.

    Under a log link, a normal term of variance ``v`` multiplies the mean by ``exp(v / 2)``.
    """
    halves = [
        np.sum((side.connection.mT @ side.sender) ** 2, axis=1) / 2
        for side in (start, start.transposed)
    ]
    if max(half.max() for half in halves) > MAX_LOGNORMAL_VARIANCE / 2:
        return start
    sender, receiver = (half - half.mean(axis=1, keepdims=True) / 2 for half in halves)
    return start._replace(
        sender_effects=start.sender_effects - sender,
        receiver_effects=start.receiver_effects - receiver,
    )


def _leading_rows(products: Array, basis: Array) -> Array:
    """Four power iterations of a basis towards the leading row space of ``(T, width, n)``."""
    stacked = products.reshape(-1, products.shape[-1])
    for _ in range(4):
        basis = np.linalg.qr(stacked.T @ (stacked @ basis.T))[0].T
    return leading_directions(basis @ stacked.T, len(basis)) @ basis


def _margin_start(sample: Sample, likelihood: Likelihood, shrinkage: float) -> Structure:
    """Starting effects from the row and column means, shrunk towards the layer's mean."""
    source = sample.source
    offsets, cells = _offset_sums(source), sample.counts.rows.sum(axis=1, keepdims=True)
    mean, offset = (
        side.rows.sum(axis=1, keepdims=True) * reciprocal(cells)
        for side in (sample.totals, offsets)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        level = likelihood.link(mean) - offset
        effects = []
        for totals, shifts, counts in zip(sample.totals, offsets, sample.counts, strict=True):
            means = np.where(counts > 0, (1 - shrinkage) * totals / counts + shrinkage * mean, mean)
            own = likelihood.link(means) - np.where(counts > 0, shifts / counts, offset)
            effects.append(
                np.where(cells > 0, np.where(np.isfinite(own), own, level) - level / 2, 0)
            )
    return Structure.without_dimensions(effects[0], effects[1], np.zeros(source.n_coef))


def _with_absorbed_effects(sample: Sample, likelihood: Likelihood, start: Structure) -> Structure:
    """Start each absorbed effect at the gap between its observed and its fitted mean."""
    without = replace(sample.source, absorbed=AbsorbedEffects())
    fitted = FittedPredictor.at(without, likelihood, start.factors)
    (first, _), *others = likelihood.members

    def kernel(cells: Cells) -> list[Array]:
        eta = fitted.eta(without.cells(cells.tile))
        return [cells.y, cells.blank(fitted.on(cells).mean(eta))]

    with np.errstate(divide="ignore", invalid="ignore"):
        means = absorbed_sums(sample.source, kernel) / sample.absorbed_counts
        gaps = first.link(means[0]) - first.link(means[1])
    # Layers of different families have no common link.
    return start._replace(
        coef=np.append(start.coef, np.where(np.isfinite(gaps) & (not others), gaps, 0))
    )


def _offset_sums(source: Source) -> Sides:
    if source.offset is None:
        return Sides(*(np.zeros((source.shape[0], n)) for n in source.shape[1:]))
    sums, _ = margins(
        source, lambda cells: ([cells.weights() * cells.offset], ()), [unit_probe(source)]
    )
    return sums[0].first()
