"""Layers that have few events for the size of their matrix.

Such a layer is nearly saturated. Its events are fitted away, so its residuals show too little
variance, and no expansion gives its bias. Its matrix is also a noisy regressor for the positions.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, layer_sums
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import squares, unpack

#: A smaller share of a variance than this is not worth a sweep.
NEGLIGIBLE = 0.002


def saturation(point: Point, jacobian: Jacobian, entries: int) -> Array:
    """``(T, 1, 1)``, from 0 to 1: the squared ratio of a matrix's ``entries`` to its events.

    Events are the cells off the limits of the mean, less one for each other parameter of the layer.
    """
    source = point.problem.source

    def off_limits(cells: Cells) -> list[Array]:
        y = cells.y
        return [cells.blank(y != limit) for limit in point.surface.on(cells).limits]

    if not entries:
        return np.zeros((source.shape[0], 1, 1))
    others = jacobian.n_entries - entries
    if jacobian.free_effects:
        others = sum(np.count_nonzero(side[:, -1, -1], axis=1) for side in point.information[:2])
    spare = layer_sums(source, off_limits).min(axis=0) - others
    share = (entries / np.maximum(spare, entries)) ** 2
    return np.where(share > NEGLIGIBLE, share, 0)[:, None, None]


def regressor_noise(point: Point, jacobian: Jacobian, variance: Array) -> list[Array]:
    """``(n, k, k)`` on each side: what noise in the matrices adds to a node's information.

    A position multiplies the estimated matrices, whose free entries have the ``(T, m, m)``
    variance. As with any regressor that is measured with error, that overstates the information.
    """
    source, entries, shape = point.problem.source, jacobian.free_entries, jacobian.matrices.shape
    if np.einsum("taa->", variance) <= NEGLIGIBLE * np.sum(jacobian.matrices**2, axis=0).max(
        initial=0
    ):
        return [
            np.zeros((n, k, k)) for n, k in zip(jacobian.n_nodes, jacobian.movable, strict=True)
        ]
    probe = Sides(*(squares(rows[None]) for rows in (jacobian.sender, jacobian.receiver)))
    (sums,), _ = margins(source, lambda cells: ([point.residuals(cells)[1]], ()), [probe])
    full = np.zeros((len(variance), *(shape[1] * shape[2],) * 2))
    full[:, entries[:, None], entries] = variance
    full = full.reshape(*shape, *shape[1:])
    return [
        np.einsum("tabcd,tbdn->nac", each[:, :k, :, :k], unpack(packed), optimize=True)
        for each, packed, k in zip(
            (full, full.transpose(0, 2, 1, 4, 3)), sums, jacobian.movable, strict=True
        )
    ]
