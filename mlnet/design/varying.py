"""Condition the covariates that have a coefficient in each layer.

Each layer is a regression of its own, so they are demeaned and orthonormalised layer by layer, and
each remains one array.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.partialling import Partialled, effects_only, partial_out
from mlnet.design.redundancy import find_redundant, qr_triangle, triangular_factor
from mlnet.design.sample import Sample
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.coefficients import block_diagonal
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, sweep


class ConditionedVarying(NamedTuple):
    """The ``q`` varying covariates, conditioned.

    Attributes
    ----------
    sample
        It has only these covariates, and marks the layers in which they can be estimated.
    basis, effects, references
        Their part of a `Conditioning` and of a `Design`. The effects are ``(q, T, n)``.
    """

    sample: Sample
    basis: Array
    effects: Sides
    references: dict[int, int]


def condition_varying(sample: Sample, sequence: Array | None) -> ConditionedVarying:
    """Leave out each coefficient that its layer cannot estimate, and those of reference layers."""
    covariates, bare = sample.source.covariates[sample.source.n_common :], effects_only(sample)
    within = replace(bare.source, absorbed=AbsorbedEffects())
    parts = partial_out(bare._replace(source=within), covariates)
    triangles, errors = _layer_triangles(within, parts), np.array([part.error for part in parts])
    kept = np.zeros((len(parts), len(triangles)), dtype=bool)
    for t in np.flatnonzero(sample.layers).tolist():
        kept[find_redundant(triangles[t], errors, range(len(parts))).kept, t] = True

    order, references = np.arange(len(triangles)) if sequence is None else sequence, {}
    for k in _absorbed_levels(bare, covariates):
        for first in order[kept[k, order]][:1].tolist():
            kept[k, first], references[k] = False, first

    blocks, counts = np.zeros_like(triangles), sample.counts.rows.sum(axis=1)
    for t, own in enumerate(kept.T):
        inverse = np.linalg.inv(qr_triangle(triangles[t][:, own]))
        blocks[t][np.ix_(own, own)] = np.sqrt(counts[t]) * inverse

    def combined(cells: Cells) -> Array:
        values = np.array([part.on(cells) for part in parts])
        return np.einsum("tab,atij->btij", blocks[cells.tile.layers], values)

    conditioned = np.empty((len(parts), *within.shape))
    for tile, values in sweep(within, combined):
        conditioned[:, *tile] = values
    return ConditionedVarying(
        bare._replace(source=replace(bare.source, covariates=tuple(conditioned), varying=kept)),
        block_diagonal(blocks, kept),
        Sides(*(np.array([part.effects[side] for part in parts]) for side in (0, 1))),
        references,
    )


def _layer_triangles(source: Source, parts: Sequence[Partialled]) -> Array:
    """``(T, q, q)``: the `triangular_factor` of each layer."""

    def kernel(cells: Cells) -> Array:
        values = np.stack([np.sqrt(cells.weights()) * part.on(cells) for part in parts], axis=-1)
        return qr_triangle(values.reshape(len(values), -1, len(parts)))

    triangles = np.zeros((source.shape[0], len(parts), len(parts)))
    for tile, own in sweep(source, kernel):
        triangles[tile.layers] = qr_triangle(np.concatenate([triangles[tile.layers], own], axis=1))
    return triangles


def _absorbed_levels(bare: Sample, covariates: Sequence[Array]) -> list[int]:
    """The covariates that could not have a coefficient common to all layers."""
    if not bare.source.absorbed:
        return []
    parts = partial_out(bare, covariates)
    triangle, errors = triangular_factor(bare.source, parts), np.array([p.error for p in parts])
    return find_redundant(triangle, errors, range(len(parts))).omitted.tolist()
