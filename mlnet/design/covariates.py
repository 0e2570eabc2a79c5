"""Condition the covariates: take out what the fixed effects absorb, and orthonormalise the rest.

The model is fitted on the conditioned covariates, which span the same predictors. Their unit,
their origin and any linear recombination of them therefore play no part in a fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.partialling import Partialled, partial_out
from mlnet.design.sample import Sample, usable_sample
from mlnet.engine.absorbed import AbsorbedEffects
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
    basis : (p, p)
    sender, receiver : (p, T or 1, n)
    absorbed : (p, size)
        The effects that make up ``F``.
    """

    basis: Array
    sender: Array
    receiver: Array
    absorbed: Array

    @classmethod
    def identity(cls, source: Source) -> "Conditioning":
        """The map that leaves the source's covariates as they are."""
        count = len(source.covariates)
        sender, receiver = (np.zeros((count, 1, n)) for n in source.shape[1:])
        return cls(np.eye(count), sender, receiver, np.zeros((count, source.absorbed.size)))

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
        return structure._replace(
            sender_effects=structure.sender_effects + np.tensordot(moved, self.sender, 1),
            receiver_effects=structure.receiver_effects + np.tensordot(moved, self.receiver, 1),
            coef=np.append(coef, structure.coef[len(coef) :] + moved @ self.absorbed),
        )

    def shifted(self, shifts: Array) -> "Conditioning":
        """The map to the conditioned covariates plus ``(p, size)`` absorbed effects."""
        return self._replace(absorbed=self.absorbed - np.linalg.solve(self.basis.T, shifts))

    def apply(
        self,
        covariates: Sequence[Array],
        absorbed: AbsorbedEffects,
        at: Callable[[Array], Array],
    ) -> tuple[Array, ...]:
        """Condition any values of the covariates. ``at`` picks their cells from an array of all."""
        rest = [
            x - at(sender[:, :, None]) - at(receiver[:, None]) - at(absorbed.on_cells(effects))
            for x, sender, receiver, effects in zip(covariates, *self[1:], strict=True)
        ]
        return tuple(
            sum((weight * x for weight, x in zip(column, rest, strict=True)), np.zeros(1))
            for column in self.basis.T
        )


class Redundancy(NamedTuple):
    """Which covariates add nothing to the fixed effects and to the other covariates.

    Attributes
    ----------
    omitted : (r,)
        Their positions among all the covariates.
    aliases : (r, all covariates)
        For each omitted covariate, a linear combination of the covariates that is collinear with
        the fixed effects. The omitted one has coefficient one in it.
    """

    omitted: Array
    aliases: Array

    @property
    def kept(self) -> Array:
        return np.delete(np.arange(self.aliases.shape[1]), self.omitted)


class Design(NamedTuple):
    """The sample with conditioned covariates, and their relation to the user's."""

    sample: Sample
    conditioning: Conditioning
    redundancy: Redundancy


def condition(sample: Sample, priority: Sequence[int]) -> Design:
    """Omit redundant covariates and condition the others.

    Of covariates that are collinear, the one that comes last in ``priority`` is omitted.
    """
    source = replace(sample.source, dtype=np.float64)
    if not source.covariates:
        nothing = Redundancy(np.zeros(0, dtype=int), np.zeros((0, 0)))
        return Design(sample, Conditioning.identity(source), nothing)
    parts = partial_out(sample._replace(source=source))
    triangle = _triangular_factor(source, parts)
    redundancy = _find_redundant(triangle, np.array([part.error for part in parts]), priority)

    # To save memory, a covariate that is the same in all layers must remain so. It is therefore
    # orthogonalised first, and only effects that are constant over the layers are removed.
    kept = redundancy.kept.tolist()
    static = [k for k in kept if len(parts[k].values) < source.shape[0] and not source.absorbed]
    order = static + [k for k in kept if k not in static]
    basis = np.zeros((len(parts), len(kept)))
    basis[order] = np.linalg.inv(_qr_triangle(triangle[:, order]))
    basis *= np.sqrt(sample.counts.rows.sum())
    conditioned: list[Array] = []
    if static:
        pooled = _pool_layers(source, [parts[k].values for k in static])
        for k, part in zip(static, partial_out(pooled), strict=True):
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

    ``directions`` are the columns of the inverse Hessian that belong to the coefficients. The
    covariates are orthonormal, so with equal weights each variance would be ``1 / total_weight``.
    """
    basis, source = design.conditioning.basis, design.sample.source
    if not len(basis):
        return
    variance = np.array(directions)[:, -len(basis) - source.absorbed.size :][:, : len(basis)]
    sizes, combinations = np.linalg.eigh(variance * point.total_weight)
    if (separating := sizes > 1 / MIN_INFORMATION_SHARE).any():
        spreads = np.linalg.norm(np.linalg.inv(basis), axis=0)
        parts = np.abs(basis @ combinations[:, separating]).max(axis=1) * spreads
        # Name only the covariates that have more than a negligible part in the combination.
        raise Separation(np.flatnonzero(parts > 1e-3 * parts.max()).tolist())


def _triangular_factor(source: Source, parts: Sequence[Partialled]) -> Array:
    """``R`` of the QR decomposition of the partialled covariates.

    Their Gram matrix would lose half the digits, and a quadratic in raw years needs those.
    """

    def kernel(cells: Cells) -> Array:
        root = np.sqrt(cells.weights())
        return _qr_triangle(np.array([(root * part.on(cells)).ravel() for part in parts]).T)

    return _qr_triangle(np.vstack([triangle for _, triangle in sweep(source, kernel)]))


def _qr_triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, "r"))


def _find_redundant(triangle: Array, errors: Array, priority: Sequence[int]) -> Redundancy:
    """Find collinear covariates by Gram-Schmidt, in the order of priority.

    A covariate is redundant if its residual is no larger than its rounding error.
    """
    count = len(errors)
    orthonormal, in_columns = np.zeros((0, len(triangle))), np.zeros((0, count))
    aliases = {}
    for k in priority:
        left, weights = triangle[:, k], np.eye(1, count, k)[0]
        # Orthogonalise twice for numerical stability, unless the fixed effects alone absorb it.
        for _ in range(2 * bool(np.linalg.norm(left) > errors[k])):
            along = orthonormal @ left
            left, weights = left - along @ orthonormal, weights - along @ in_columns
        if (size := np.linalg.norm(left)) > (error := np.abs(weights) @ errors):
            orthonormal = np.vstack([orthonormal, left / size])
            in_columns = np.vstack([in_columns, weights / size])
        else:
            aliases[k] = weights * (np.abs(weights) * np.linalg.norm(triangle, axis=0) > error)
            aliases[k][k] = 1
    omitted = sorted(aliases)
    return Redundancy(
        np.array(omitted, dtype=int), np.reshape([aliases[k] for k in omitted], (-1, count))
    )


def _pool_layers(source: Source, covariates: Sequence[Array]) -> Sample:
    """A one-layer sample of the pairs that are observed in at least one layer."""
    (counts,) = margins_and_pairs(source, lambda cells: ([cells.observed()], ()), [])[2]
    pooled = Source(
        counts[None],
        tuple(covariates),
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
