"""Draw independent edges in a time that grows with their number, and not with that of the pairs."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.spectral.graphs import Matrix

#: The probabilities of the edges from some nodes to as many others.
EdgeProbability = Callable[[Array, Array], Array]
MAX_CANDIDATES = 2_000_000
#: A graph is refused if more pairs than this would have to be looked at.
MAX_PAIRS = 2_000_000_000


def draw_edges(
    probability: EdgeProbability,
    blocks: Array,
    weights: Array,
    ceiling: Array,
    symmetric: bool,
    hollow: bool,
    rng: np.random.Generator,
) -> Matrix:
    """A graph with ``probability(i, j) <= weights[i] weights[j] ceiling[k, l]``.

    ``k`` and ``l`` are the nodes' ``blocks``. Nodes of one block and like weight form a group.
    Between two groups, pairs are proposed at the highest probability, and accepted by thinning.
    """
    size = len(blocks)
    octaves = np.log2((weights / weights.max(initial=1e-300)).clip(2.0**-12)).astype(int)
    codes = np.unique(blocks * 13 - octaves, return_inverse=True)[1]
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    pairs = combinations_with_replacement(groups, 2) if symmetric else product(groups, repeat=2)
    plans = [
        (a, b, min(1.0, weights[a].max() * weights[b].max() * ceiling[blocks[a[0]], blocks[b[0]]]))
        for a, b in pairs
    ]
    if (work := sum(len(a) * len(b) * top for a, b, top in plans)) > MAX_PAIRS:
        raise ValueError(
            f"this graph has about {work:,.0f} possible edges to draw from, and the limit is "
            f"{MAX_PAIRS:,}; use fewer nodes or smaller probabilities"
        )
    edges = [np.zeros((2, 0), dtype=np.int32)]
    for first, second, top in plans:
        for senders, receivers in _candidates(first, second, top, rng):
            wanted = (senders != receivers) | (not hollow)
            if symmetric and first is second:
                wanted &= senders <= receivers
            senders, receivers = senders[wanted], receivers[wanted]
            kept = rng.random(len(senders)) * top < probability(senders, receivers)
            edges.append(np.array([senders[kept], receivers[kept]], dtype=np.int32))
    ends = np.hstack(edges)
    if symmetric:
        ends = np.hstack([ends, ends[::-1, ends[0] != ends[1]]])
    return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(size, size))


def _candidates(
    senders: Array, receivers: Array, top: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Each pair independently with probability ``top``, by drawing geometric gaps."""
    n_pairs, last = len(senders) * len(receivers), -1
    while top > 0 and last < n_pairs - 1:
        expected = (n_pairs - last) * top
        count = int(min(expected + 4 * np.sqrt(expected) + 4, MAX_CANDIDATES))
        picked = last + np.cumsum(rng.geometric(top, count).clip(max=n_pairs + 1))
        last = picked[-1]
        rows, columns = np.divmod(picked[picked < n_pairs], len(receivers))
        yield senders[rows], receivers[columns]


def draw_blocks(
    labels: Array,
    matrix: Array,
    weights: Array,
    symmetric: bool,
    hollow: bool,
    rng: np.random.Generator,
) -> Matrix:
    """A blockmodel graph. ``weights`` is ``(2, n)``: the nodes' as senders and as receivers."""
    probability = block_probability(labels, matrix, weights)
    return draw_edges(probability, labels, weights.max(axis=0), matrix, symmetric, hollow, rng)


def draw_products(
    left: Array, right: Array, symmetric: bool, hollow: bool, rng: np.random.Generator
) -> Matrix:
    """A graph whose probabilities are ``left @ right.T``, cut off at 0 and 1."""
    lengths = np.maximum(*(np.linalg.norm(side, axis=1) for side in (left, right)))
    one_block = np.zeros(len(left), dtype=int)
    probability = inner_products(left, right)
    return draw_edges(probability, one_block, lengths, np.ones((1, 1)), symmetric, hollow, rng)


def inner_products(left: Array, right: Array) -> EdgeProbability:
    """The entries of ``left @ right.T``."""
    return lambda i, j: np.sum([a[i] * b[j] for a, b in zip(left.T, right.T, strict=True)], axis=0)


def block_probability(labels: Array, matrix: Array, weights: Array) -> EdgeProbability:
    """The probabilities of `draw_blocks`."""
    return lambda i, j: weights[0, i] * weights[1, j] * matrix[labels[i], labels[j]]
