"""Which latent dimensions stand clear of the noise in the data at hand.

Put a dimension back into the residuals, and sum each pair's residuals along the dimension's path
over the layers. That gives one matrix of evidence for it. If the dimension is noise, the entries of
that matrix are independent with random signs, whatever their tails and whatever the dependence
within a pair. Once its rows and columns are scaled to unit variance (Landa, Zhang and Kluger 2022),
such a matrix has a spectral norm of about ``sqrt(n1) + sqrt(n2)`` at most (Bandeira and van Handel
2016), which is what flipping the signs of whole pairs would simulate. The free choice of a path
adds ``sqrt(T)`` times the noise of a single layer. A dimension's clarity is the squared ratio of
its own size in the scaled matrix to that edge.

With many layers that price is high, and a dimension that lasts need not pay it. So the mean layer
is judged too, as a single network, and the clarity is the larger of the two.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins, unit_probe
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import reciprocal, stack, with_ones
from mlnet.predictor.structure import Structure

#: The scaling of rows and columns has settled to a percent by then.
SINKHORN_STEPS = 12
#: Putting a dimension back to first order overstates it under skewed noise. Below
#: this clarity it is worth another sweep to take it out of the predictor instead.
NEAR_EDGE = 2.0
#: As many dimensions share a sweep as have no more pairs than this together.
MAX_PAIRS_PER_SWEEP = 2**23


class _Component(NamedTuple):
    """The term ``path[t] sender[i] receiver[j]``."""

    path: Array
    sender: Array
    receiver: Array
    #: Whether the path is the constant one, which noise had no part in choosing.
    lasting: bool = False


def clarity(
    fitted: FittedPredictor,
    structure: Structure,
    centred: bool,
    common: bool,
    absorbed: bool,
    strict: bool = False,
) -> Sides:
    """Each side's dimensions, as multiples of the most that noise would reach.

    Parameters
    ----------
    fitted, structure
        The fit, and its estimates on their normalised axes.
    centred, common, absorbed
        Whether the model has degree effects, one matrix for all layers, and effects that take up
        the mean matrix.
    strict
        For a search that goes on until it meets noise. A dimension near the edge is judged by the
        scores of the fit without it, and the mean layer speaks only for a single dimension.
    """
    source, k1 = fitted.source, len(structure.sender)
    if not k1:
        return Sides(np.zeros(0), np.zeros(0))
    (sums,), _ = margins(
        source, lambda cells: ([fitted.residuals(cells)[1]], ()), [unit_probe(source)]
    )
    weights = sums.first()
    components = list(_components(structure, weights, centred, absorbed))
    if not source.symmetric:
        reverse = _components(structure.transposed, Sides(*weights[::-1]), centred, absorbed)
        components += [_Component(own.path, own.receiver, own.sender) for own in reverse]
    count, by_layer = len(components), weights.rows.sum(axis=1)
    n_paths = 0 if common else int(np.count_nonzero(by_layer))
    if n_paths > 1 and not absorbed and not (strict and k1 > 1):
        components += [_in_mean_layer(component, by_layer) for component in components]
    n_free = n_paths * source.cells_per_observation
    ratios, size = [], max(1, MAX_PAIRS_PER_SWEEP // source.n_pairs)
    for start in range(0, len(components), size):
        batch = components[start : start + size]
        for component, by_pair in zip(batch, _sum_along_paths(fitted, batch), strict=True):
            ratios.append(_over_edge(component, by_pair, n_free))
    for number, component in enumerate(components):
        if strict and 1 < ratios[number] < NEAR_EDGE:
            (by_pair,) = _sum_along_paths(_without(fitted, component), [component])
            ratios[number] = _over_edge(component, by_pair, n_free, included=True)
    best = np.reshape(ratios, (-1, count)).max(axis=0)
    return Sides(best[:k1], best if source.symmetric else best[k1:])


def _components(
    structure: Structure, weights: Sides, centred: bool, absorbed: bool
) -> Iterator[_Component]:
    """The leading part of each sender dimension that the rest of the model cannot stand in for."""
    by_layer, by_sender, by_receiver = weights.rows.sum(axis=1), *(w.sum(axis=0) for w in weights)
    for number, matrices in enumerate(structure.connection.swapaxes(0, 1)):
        if absorbed:
            matrices = matrices - np.average(matrices, axis=0, weights=by_layer)
        axis = np.linalg.svd(matrices * np.sqrt(by_layer)[:, None], full_matrices=False)[2][0]
        others = with_ones(np.delete(structure.sender, number, axis=0), centred)
        root, sender = np.sqrt(by_sender), structure.sender[number]
        sender = sender - np.linalg.lstsq((others * root).T, sender * root)[0] @ others
        receiver = axis @ structure.receiver
        receiver = receiver - centred * np.average(receiver, weights=by_receiver)
        yield _Component(matrices @ axis, sender, receiver)


def _in_mean_layer(component: _Component, weights: Array) -> _Component:
    path = np.full(len(weights), np.average(component.path, weights=weights))
    return component._replace(path=path, lasting=True)


def _without(fitted: FittedPredictor, component: _Component) -> FittedPredictor:
    path, sender, receiver, _ = component
    rows = stack(fitted.low_rank.rows, -path[:, None, None] * sender)
    low_rank = Sides(rows, stack(fitted.low_rank.columns, receiver[None]))
    return replace(fitted, low_rank=low_rank.astype(fitted.source.dtype))


def _sum_along_paths(fitted: FittedPredictor, components: list[_Component]) -> Array:
    """``(components, 3, n1, n2)``: each pair's score, its information, and its squared scores."""
    source = fitted.source
    paths = np.array([component.path for component in components], source.dtype)

    def kernel(cells: Cells) -> list[Array]:
        score, weight = fitted.residuals(cells)
        pairs = [(paths, score), (paths**2, weight), (paths**2, score**2)]
        return [np.tensordot(along, values, 1) for along, values in pairs]

    sums = np.empty((len(paths), 3, *source.shape[1:]), source.dtype)
    for tile, parts in sweep(source, kernel, by_pair_block(source.shape, 8, bipartite=True)):
        sums[..., tile.rows, tile.columns] = np.stack(parts, axis=1)
    return sums


def _over_edge(
    component: _Component, by_pair: Array, n_paths: int, included: bool = False
) -> float:
    """``included`` says that the scores are those of a fit without the component."""
    score, information, independent = by_pair
    root = np.sqrt(information, dtype=float)
    signal = np.outer(component.sender, component.receiver) * root
    evidence = (not included) * signal + score * reciprocal(root)
    squares, used = evidence**2, information > 0
    counts, columns = (used.sum(axis=1), used.sum(axis=0)), np.ones(used.shape[1])
    for _ in range(SINKHORN_STEPS):
        rows = counts[0] * reciprocal(squares @ columns)
        columns = counts[1] * reciprocal(rows @ squares)
    if not (size := rows @ signal**2 @ columns) > 0:
        return 0.0
    layer_noise = rows**2 @ (signal**2 * independent * reciprocal(information)) @ columns**2 / size
    choice = 1.0 if component.lasting else n_paths * layer_noise
    edge = sum(np.sqrt([counts[0].max(), counts[1].max(), choice]))
    return float((rows @ (signal * evidence) @ columns) ** 2 / size / edge**2)
