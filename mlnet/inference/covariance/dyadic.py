"""The dependence between pairs that share a node.

With ``e`` a pair's error and ``g`` the sum of the errors of a node's pairs, the dyadic-robust
covariance is ``sum e e' + X``, where ``X = sum g g' - 2 sum e e'`` holds the products of different
pairs at one node (Fafchamps and Gubert 2007; Aronow, Samii and Assenova 2015). From a few dozen
nodes ``X`` is as noisy as the covariance itself, and need not be positive. So only its share ``s``
of ``sum g g'`` is estimated, and that is shrunk towards zero by its own sampling variance. The
nodes then enter the sandwich as further groups, with the errors ``sqrt(s) g``.
"""

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.engine.source import Source
from mlnet.inference.covariance.groups import LOOP_WEIGHT
from mlnet.inference.influence.base import Influence
from mlnet.predictor.blocks import invert_stack, matrix_function, reciprocal, with_ones
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure


def layer_weights(information: Array) -> Array:
    """``(T, k1 k2)``: each layer's share of the information about each entry."""
    return information * reciprocal(information.sum(axis=0))


def node_leverage(influence: Influence, structure: Structure) -> Array:
    """``(nodes,)``: the share of a node's shock in one layer that the layer's fit takes up.

    The matrix and the partners' degree effects regress the nodes' shocks on their positions and a
    constant. A node that both sends and receives has the mean of its two leverages, weighted by
    themselves, as its part in the error grows with them.
    """
    sides = []
    for positions, information in zip(structure.positions, influence.information[1:], strict=True):
        design, weights = with_ones(positions, influence.centred), information.sum(axis=1)
        inverse = invert_stack(gram(design * weights, design)[None])[0]
        sides.append(weights * np.sum(design * (inverse @ design), axis=0))
    if influence.surface.source.bipartite:
        return np.concatenate(sides)
    return (sides[0] ** 2 + sides[1] ** 2) * reciprocal(sides[0] + sides[1])


def connection_shocks(
    by_node: Array, by_pair: Array, of_mean: Array, information: Array
) -> tuple[Array, float]:
    """``(T, k1 k2, nodes)``: the errors that the nodes add to the matrices; and ``sqrt(s)``.

    What a node does alike in all layers is its position, so only departures from the mean layer
    count. One share is pooled over all entries and layers.

    Parameters
    ----------
    by_node : (T, k1 k2, nodes)
    by_pair : (T, k1 k2)
    of_mean : (k1 k2,)
        The nodes' errors; the pairs' squared errors, summed; and those of the mean layer.
    """
    mean = np.einsum("te,ten->en", layer_weights(information), by_node)
    departures = (by_node - mean) * (information > 0)[..., None]
    squares = information[..., None] * departures**2
    pairs = np.sum(information * by_pair) - information.sum(axis=0) @ of_mean
    if not pairs > 1e-9 * np.sum(information * by_pair):
        return 0 * departures, 0.0
    # The variance of a squared normal variable is two thirds of its fourth moment.
    excess = _shrunk(squares.sum() / pairs - 2, 2 / 3 * np.sum(squares**2) / pairs**2)
    root = np.sqrt(excess / (excess + 2)).item()
    return departures * root, root


def coefficient_shocks(errors: Array, source: Source) -> Array:
    """``(p, nodes)``: what the nodes add to the coefficients, from their errors ``(p, pairs)``.

    Each principal direction of ``X`` has its own share, since slopes may vary in one covariate
    only. It is at least the share pooled over all directions, which many coefficients, such as one
    for each layer, determine far better than their own.
    """
    incidence, count = incidence_matrix(source), len(errors)
    covariance = errors @ errors.T
    if not covariance.any():
        return np.zeros((count, incidence.shape[0]))
    sizes, axes = np.linalg.eigh(covariance)
    roots = np.sqrt(sizes.clip(1e-14 * sizes.max()))
    whitened = (axes / roots).T @ errors
    by_node, shares = (incidence @ whitened.T).T, np.mean(whitened**2, axis=0)
    # Were the signs of the pairs random, this would be the variance of a diagonal entry of X.
    squared = incidence**2
    variance = 2 * (np.sum((squared @ shares) ** 2) - np.sum(squared**2 @ shares**2))

    # Its eigenvalues would then reach the Marchenko-Pastur edge, as from 8 / variance equal nodes.
    edge = np.sqrt((2 * count - 1) * variance.clip(0)) + (count - 1) * variance / 4

    def scaling(sums: Array) -> Array:
        pooled = _shrunk(sums.mean() - 2, variance / count)
        excess = np.maximum(_shrunk(sums - 2, edge**2), pooled)
        return np.sqrt(excess / (excess + 2))

    return axes * roots @ matrix_function(by_node @ by_node.T, scaling) @ by_node


def contrast_shocks(errors: Array, source: Source, least: Array) -> Array:
    """`coefficient_shocks` of one estimate, but no less than ``least`` times the nodes' sums."""
    candidates = coefficient_shocks(errors, source), least * (incidence_matrix(source) @ errors.T).T
    return max(candidates, key=lambda shocks: np.sum(shocks**2))


def _shrunk(estimate: Array, variance: float) -> Array:
    """The positive-part James-Stein estimate of a quantity that cannot be negative."""
    estimate = np.asarray(estimate).clip(0)
    return (estimate - variance * reciprocal(np.atleast_1d(estimate))).clip(0)


def incidence_matrix(source: Source) -> sparse.csr_array:
    """``(nodes, pairs)``, in the order of `PairBlock.pairs`."""
    n1, n2 = source.shape[1:]
    if source.bipartite:
        first, second = np.divmod(np.arange(n1 * n2), n2)
        second = second + n1
    else:
        first, second = np.tril_indices(n1)
    weights, pairs = np.where(first == second, LOOP_WEIGHT, 1.0), np.arange(len(first))
    places = np.append(first, second), np.tile(pairs, 2)
    return sparse.csr_array((np.tile(weights, 2), places), (n1 + source.bipartite * n2, len(pairs)))
