"""Which latent dimensions stand clear of the noise.

A dimension that is fitted to pure noise reaches the size of a random tensor's norm, the sum of the
roots of the noise in its senders, its receivers and its layers. Its clarity is its own size over
that edge, both as sums of squares.

The noise is that of independent cells. What persists in a pair is the same in every layer, so a
dimension that fits it does no harm to a comparison of layers.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Influence
from mlnet.predictor.blocks import invert_stack, reciprocal, with_ones
from mlnet.predictor.structure import Structure


def clarity(structure: Structure, influence: Influence, noise: Sides) -> Sides:
    """Each side's dimensions, as multiples of the most that noise would reach.

    ``noise`` holds the dispersion that each dimension is measured against.
    """
    information = influence.information
    squares = structure.connection**2
    by_layer = information.connection.reshape(squares.shape)
    sides = zip(structure.positions, information[1:], strict=True)
    node_noise = [_node_noise(*side, influence.centred) for side in sides]
    ratios = []
    for side in (0, 1):
        energy, weights = (v.swapaxes(1, 2) if side else v for v in (squares, by_layer))
        layer_noise = np.count_nonzero(weights, axis=(0, 2)) * reciprocal(
            np.sum(weights * energy, axis=(0, 2))
        )
        shares = energy.sum(axis=0) * reciprocal(energy.sum(axis=(0, 2)))[:, None]
        noises = (node_noise[side], shares @ node_noise[1 - side], layer_noise)
        edge = noise[side] * sum(map(np.sqrt, noises)) ** 2
        ratios.append(energy.any(axis=(0, 2)) / np.maximum(edge, 1e-100))
    return Sides(*ratios)


def _node_noise(positions: Array, information: Array, centred: bool) -> Array:
    """The noise in each dimension over what the other dimensions cannot explain of it."""
    design = with_ones(positions, centred)
    moments = np.einsum("na,bn,cn->abc", information, design, design)
    dimensions = np.arange(len(positions))
    unexplained = invert_stack(moments)[dimensions, dimensions, dimensions]
    return np.count_nonzero(information, axis=0) * unexplained
