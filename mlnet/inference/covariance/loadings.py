"""How the reported estimates move with the few quantities that all layers share."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.inference.influence.base import CellFunctions, Influence
from mlnet.predictor.blocks import invert_stack, with_ones
from mlnet.predictor.factors import gram
from mlnet.predictor.normalize import linear_moves, rotation_derivative
from mlnet.predictor.structure import Structure


class Loadings(NamedTuple):
    """The delta method, from ``S`` shared quantities to everything that is reported.

    The shared quantities are those of a `SharedInfluence`. They are followed by what the direct
    errors of the matrices do to the normalisation: to its angles, and to any mean it subtracts.

    Attributes
    ----------
    directions
        A cell's influence on the first of those.
    normalisation : (T, r, k1 k2)
        Takes the direct errors to the others.
    coef, conditioned, angles : (p, S), (p, S) and (angles, S)
        For the user's coefficients, the conditioned ones, and the angles of the normalisation.
    connection : (T, k1 k2, S)
    compared : (T, k1 k2, S)
        ``connection`` without the error in the axes, on which a comparison of whole matrices does
        not depend.
    nodes : (n, k, S) each
    exact
        Whether they hold all of the positions' errors, so that nodes have no direct part.
    first_order
        Whether the shared part of the matrices' errors is as large as the direct one.
    """

    directions: CellFunctions | None
    normalisation: Array
    coef: Array
    conditioned: Array
    angles: Array
    connection: Array
    compared: Array
    nodes: list[Array]
    exact: bool
    first_order: bool

    @classmethod
    def of(cls, influence: Influence, structure: Structure, exact: bool) -> "Loadings":
        shared = influence.exact if exact else influence.blockwise
        rotation = rotation_derivative(structure, influence.normalised)
        n_angles, basis = rotation.angles.shape[1], influence.conditioning.basis
        if influence.centred_layers is not None:
            rotation = rotation.with_centring(influence.centred_layers)
        turns = rotation[1:]
        response = shared.response if shared else [np.zeros((*t.shape[:-1], 0)) for t in turns]
        through_shared = np.tensordot(rotation.angles, response[0], axes=((0, 2), (0, 1)))
        angles = np.hstack([through_shared, np.eye(len(through_shared))])

        def with_rotation(own: Array, turn: Array) -> Array:
            return np.pad(own, ((0, 0), (0, 0), (0, len(angles)))) + turn @ angles

        connection, *nodes = map(with_rotation, response, turns)
        if exact:
            compared = connection + _axes_error(influence, structure, nodes)
        else:
            compared = with_rotation(response[0], turns[0] * (np.arange(len(angles)) >= n_angles))
        coef = shared.coef if shared else basis
        conditioned = np.pad(coef, ((0, 0), (0, len(angles))))
        return cls(
            shared.directions if shared else None,
            rotation.angles,
            basis @ conditioned,
            conditioned,
            angles[:n_angles],
            connection,
            compared,
            nodes,
            exact,
            exact or coef.shape[1] > _count_for_coefficients(influence),
        )

    def normalisation_errors(self, direct: Array, summed: bool) -> Array:
        """From the direct errors ``(T, k1 k2, groups)``, by layer or ``summed`` over the layers."""
        weights = self.normalisation.astype(direct.dtype)
        return np.tensordot(weights, direct, ((0, 2), (0, 1)))[None] if summed else weights @ direct


def _count_for_coefficients(influence: Influence) -> int:
    """How many quantities of a blockwise influence belong to coefficients, and to no matrix."""
    source, free = influence.surface.source, influence.free_combinations
    if free is None:
        return len(influence.conditioning.basis)
    return len(free) + source.n_coef - source.n_common


def _axes_error(influence: Influence, structure: Structure, nodes: list[Array]) -> Array:
    """What it does to the matrices to undo the linear map that best explains the positions' error.

    Each node counts by its information. The map is large where poorly measured nodes sway the
    normalisation, and it is the same for all layers.
    """
    maps = []
    for positions, information, errors in zip(
        structure.positions, influence.information[1:], nodes, strict=True
    ):
        design = with_ones(positions, influence.centred)
        weighted = design * information.T[:, None]
        regression = (invert_stack(gram(weighted, design)) @ weighted)[:, :-1]
        slopes = regression @ errors.swapaxes(0, 1)
        maps.append(slopes.reshape(len(positions) ** 2, errors.shape[-1]))
    return linear_moves(structure.connection) @ np.concatenate(maps)
