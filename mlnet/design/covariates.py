"""Condition the covariates: take out what the fixed effects absorb, and orthonormalise the rest.

The model is fitted on the conditioned covariates, which span the same predictors. Their unit,
their origin and any linear recombination of them therefore play no part in a fit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.design.partialling import Partialled, effects_only, partial_out
from mlnet.design.redundancy import Redundancy, find_redundant, qr_triangle, triangular_factor
from mlnet.design.sample import Sample, usable_sample
from mlnet.design.varying import condition_varying
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.coefficients import coefficient_places, layer_slopes
from mlnet.engine.margins import margins_and_pairs
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import sweep
from mlnet.errors import Refusal
from mlnet.families import Gaussian, likelihood_for
from mlnet.optimize.point import Point
from mlnet.predictor.structure import Structure

#: Under separation the information about a coefficient tends to zero. It is diagnosed below this
#: share of what equal weights would give, which is a standard error 3,000 times as large.
MIN_INFORMATION_SHARE = 1e-7


class Separation(Refusal):
    """Some covariates predict cells perfectly. The model replaces the indices by their names."""

    def __init__(self, indices: Sequence[int]) -> None:
        super().__init__(indices)
        self.indices = indices


class Conditioning(NamedTuple):
    """The map between the ``p`` covariates that are kept and the conditioned ones.

    With ``F`` the part of the covariates ``X`` that lies in the span of the fixed effects, the
    conditioned covariates are ``(X - F) basis``, and the user's coefficients are ``basis`` times
    theirs.

    Attributes
    ----------
    basis : (coefficients, coefficients)
    sender, receiver : (p, T or 1, n)
    absorbed : (p, size)
        The effects that make up ``F``.
    varying
        As in `Source`. These covariates are conditioned within each layer, apart from the others,
        and keep their part in the absorbed effects.
    """

    basis: Array
    sender: Array
    receiver: Array
    absorbed: Array
    varying: Array | None = None

    @classmethod
    def identity(cls, source: Source) -> "Conditioning":
        """The map that leaves the source's covariates as they are."""
        count = len(source.covariates)
        sender, receiver = (np.zeros((count, 1, n)) for n in source.shape[1:])
        absorbed = np.zeros((count, source.absorbed.size))
        return cls(np.eye(source.n_coef), sender, receiver, absorbed, source.varying)

    def to_user(self, structure: Structure) -> Structure:
        """The same predictor, written with the user's covariates."""
        coef = self.basis @ structure.coef[: len(self.basis)]
        return self._with_coef(structure, coef, -coef)

    def from_user(self, structure: Structure) -> Structure:
        """The same predictor, written with the conditioned covariates."""
        coef = structure.coef[: len(self.basis)]
        return self._with_coef(structure, np.linalg.solve(self.basis, coef), coef)

    def _with_coef(self, structure: Structure, coef: Array, moved: Array) -> Structure:
        if not len(coef):
            return structure
        slopes = self._slopes(moved)
        sender, receiver = (np.sum(slopes.T[..., None] * side, axis=0) for side in self[1:3])
        return structure._replace(
            sender_effects=structure.sender_effects + sender,
            receiver_effects=structure.receiver_effects + receiver,
            coef=np.append(coef, structure.coef[len(coef) :] + slopes[0] @ self.absorbed),
        )

    def _slopes(self, coef: Array) -> Array:
        return layer_slopes(coef, len(self.sender), self.varying)

    def shifted(self, shifts: Array) -> "Conditioning":
        """The map to the conditioned covariates, with absorbed effects added to the first few."""
        count, absorbed = len(shifts), self.absorbed.copy()
        absorbed[:count] -= np.linalg.solve(self.basis[:count, :count].T, shifts)
        return self._replace(absorbed=absorbed)

    def apply(
        self,
        covariates: Sequence[Array],
        absorbed: AbsorbedEffects,
        at: Callable[[Array], Array],
    ) -> tuple[Array, ...]:
        """Condition any values of the covariates. ``at`` picks their cells from an array of all."""
        rest = [
            x - at(sender[:, :, None]) - at(receiver[:, None]) - at(absorbed.on_cells(effects))
            for x, sender, receiver, effects in zip(covariates, *self[1:4], strict=True)
        ]
        # No layer's coefficients are mixed with another's, so a covariate's columns can be added.
        columns = coefficient_places(len(rest), self.varying)[0] == np.arange(len(rest))[:, None]
        weights = self._slopes(columns @ self.basis.T).transpose(1, 2, 0)[..., None, None]
        return tuple(
            sum((at(w) * x for w, x in zip(own, rest, strict=True) if w.any()), 0 * rest[0])
            for own in weights
        )


class Design(NamedTuple):
    """The sample with conditioned covariates, and their relation to the user's.

    Attributes
    ----------
    references
        For each varying covariate whose level the absorbed effects take up, by its position among
        the varying ones: the layer whose coefficient is set to zero.
    """

    sample: Sample
    conditioning: Conditioning
    redundancy: Redundancy
    references: Mapping[int, int] = MappingProxyType({})


def condition(sample: Sample, priority: Sequence[int], sequence: Array | None = None) -> Design:
    """Omit redundant covariates and condition the others.

    Of covariates that are collinear, the one that comes last in ``priority`` is omitted, and the
    varying ones come first. ``sequence`` is the order of the layers, of which the first is the
    reference.
    """
    source, count = sample.source, sample.source.n_common
    if source.varying is None:
        return _condition_common(sample, effects_only(sample), priority)
    varying = condition_varying(sample, sequence)
    common = _condition_common(
        sample._replace(source=replace(source, covariates=source.covariates[:count], varying=None)),
        varying.sample,
        [k for k in priority if k < count],
    )
    own, (omitted, aliases) = varying.sample.source, common.redundancy
    basis, sender, receiver, absorbed, _ = common.conditioning
    conditioning = Conditioning(
        linalg.block_diag(basis, varying.basis),
        np.concatenate([sender, varying.effects.rows]),
        np.concatenate([receiver, varying.effects.columns]),
        np.pad(absorbed, ((0, len(own.covariates)), (0, 0))),
        own.varying,
    )
    covariates = common.sample.source.covariates + own.covariates
    return Design(
        sample._replace(source=replace(source, covariates=covariates, varying=own.varying)),
        conditioning,
        Redundancy(omitted, np.pad(aliases, ((0, 0), (0, len(own.covariates))))),
        varying.references,
    )


def _condition_common(sample: Sample, others: Sample, priority: Sequence[int]) -> Design:
    """A covariate is also redundant if the covariates of ``others`` stand in for it."""
    bare = effects_only(sample)
    source, covariates = bare.source, sample.source.covariates
    if not covariates:
        sender, receiver = (np.zeros((0, source.shape[0], n)) for n in source.shape[1:])
        nothing = Redundancy(np.zeros(0, dtype=int), np.zeros((0, 0)))
        identity = Conditioning.identity(source)._replace(sender=sender, receiver=receiver)
        return Design(sample, identity, nothing)
    parts = partial_out(others, covariates)
    triangle = triangular_factor(others.source, parts)
    redundancy = find_redundant(triangle, np.array([part.error for part in parts]), priority)
    parts = [part.without_regressors(others.source.n_coef) for part in parts]

    # To save memory, a covariate that is the same in all layers must remain so. It is therefore
    # orthogonalised first, and only effects that are constant over the layers are removed.
    kept = redundancy.kept.tolist()
    static = [k for k in kept if len(parts[k].values) < source.shape[0] and not source.absorbed]
    order = static + [k for k in kept if k not in static]
    basis = np.zeros((len(parts), len(kept)))
    basis[order] = np.linalg.inv(qr_triangle(triangle[:, order]))
    basis *= np.sqrt(sample.counts.rows.sum())
    conditioned: list[Array] = []
    if static:
        pooled = _pool_layers(source)
        for k, part in zip(
            static, partial_out(pooled, [covariates[k] for k in static]), strict=True
        ):
            parts[k] = part
        weights = basis[static, : len(static)]
        conditioned += _combine(pooled.source, [parts[k] for k in static], weights)
    if len(static) < len(kept):
        conditioned += _combine(source, [parts[k] for k in order], basis[order, len(static) :])

    sender, receiver = (np.zeros((len(kept), source.shape[0], n)) for n in source.shape[1:])
    absorbed = np.zeros((len(kept), source.absorbed.size))
    for row, k in enumerate(kept):
        sender[row], receiver[row], absorbed[row] = parts[k].effects
    return Design(
        sample._replace(source=replace(sample.source, covariates=tuple(conditioned))),
        Conditioning(basis[kept], sender, receiver, absorbed),
        redundancy,
    )


def check_not_separated(point: Point, directions: Sequence[Array], design: Design) -> None:
    """Raise `Separation` if a linear combination of the coefficients is diverging.

    ``directions`` are the columns of the inverse Hessian that belong to the common coefficients.
    The covariates are orthonormal, so equal weights would give the variance ``1 / total_weight``.
    """
    source, count = design.sample.source, len(directions)
    if not count:
        return
    basis = design.conditioning.basis[:count, :count]
    variance = np.array(directions)[:, -source.n_coef - source.absorbed.size :][:, :count]
    sizes, combinations = np.linalg.eigh(variance * point.total_weight)
    if (separating := sizes > 1 / MIN_INFORMATION_SHARE).any():
        spreads = np.linalg.norm(np.linalg.inv(basis), axis=0)
        parts = np.abs(basis @ combinations[:, separating]).max(axis=1) * spreads
        # Name only the covariates that have more than a negligible part in the combination.
        raise Separation(np.flatnonzero(parts > 1e-3 * parts.max()).tolist())


def _pool_layers(source: Source) -> Sample:
    """A one-layer sample of the pairs that are observed in at least one layer."""
    (counts,) = margins_and_pairs(source, lambda cells: ([cells.observed()], ()), [])[2]
    pooled = Source(
        counts[None],
        mask=counts[None] == 0,
        self_loops=source.self_loops,
        symmetric=source.symmetric,
        bipartite=source.bipartite,
    )
    return usable_sample(pooled, likelihood_for(Gaussian()))


def _combine(source: Source, parts: Sequence[Partialled], weights: Array) -> list[Array]:
    """The partialled covariates times each column of the weights, zero in the unused cells."""
    combined = np.empty((weights.shape[1], *source.shape))

    def kernel(cells: Cells) -> Array:
        return np.tensordot(weights.T, [part.on(cells) for part in parts], 1)

    for tile, values in sweep(source, kernel):
        combined[:, *tile] = values
    return list(combined)
