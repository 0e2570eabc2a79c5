"""Layers with hardly more events than parameters.

Their events are fitted away, so their residuals show no variance, and no expansion gives their
bias. In the share that a layer is thin, it keeps the plain estimate and adds the model's variance.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, layer_sums
from mlnet.inference.layer_elimination import Design
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import squares, unpack

#: A smaller share of a variance than this is left out.
NEGLIGIBLE = 0.002


def thinness(point: Point, design: Design) -> Array:
    """``(T, 1, 1)``: the square of a matrix's entries over the events that are left for them."""
    predictor, source = design.predictor, point.problem.source

    def off_limits(cells: Cells) -> list[Array]:
        y = cells.y
        return [cells.blank(y != limit) for limit in point.surface.on(cells).limits]

    entries = predictor.interaction(design.params).connection[0].size * (not predictor.common)
    if not entries:
        return np.zeros((source.shape[0], 1, 1))
    others = design.n_entries - entries
    if predictor.free_effects:
        others = sum(np.count_nonzero(side[:, -1, -1], axis=1) for side in point.information[:2])
    spare = layer_sums(source, off_limits).min(axis=0) - others
    share = (entries / np.maximum(spare, entries)) ** 2
    return np.where(share > NEGLIGIBLE, share, 0)[:, None, None]


def regressor_noise(point: Point, design: Design, variance: Array) -> list[Array]:
    """``(n, k, k)`` on each side: the part of a node's information that is only layers' noise.

    A position multiplies the estimated matrices, whose own entries have the ``(T, m, m)`` variance.
    """
    at, source, entries = design.at, point.problem.source, design.pattern.entries
    if np.einsum("taa->", variance) <= NEGLIGIBLE * np.sum(design.matrices**2, axis=0).max(
        initial=0
    ):
        return [
            np.zeros((n, k, k)) for n, k in zip(design.n_nodes, design.pattern.movable, strict=True)
        ]
    probe = Sides(*(squares(rows[None]) for rows in at.positions))
    (sums,), _ = margins(source, lambda cells: ([point.residuals(cells)[1]], ()), [probe])
    full = np.zeros((len(variance), *(at.connection[0].size,) * 2))
    full[:, entries[:, None], entries] = variance
    full = full.reshape(*at.connection.shape, *at.connection.shape[1:])
    return [
        np.einsum("tabcd,tbdn->nac", each[:, :k, :, :k], unpack(packed), optimize=True)
        for each, packed, k in zip(
            (full, full.transpose(0, 2, 1, 4, 3)), sums, design.pattern.movable, strict=True
        )
    ]
