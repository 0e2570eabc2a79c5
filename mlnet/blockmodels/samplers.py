"""Seeded random graphs. A seed gives the same graph whether it is asked for dense or sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.arguments import flag
from mlnet.data.limits import check_dense_size
from mlnet.spectral.sampling import EdgeProbability, block_probability, draw_edges, inner_products

#: Up to this many nodes every probability is checked; beyond, those of the pairs that are tried.
MAX_CHECKED = 2_000


def sample_blockmodel(
    labels: Any,
    block_matrix: Any,
    degrees: Any = None,
    *,
    directed: bool = False,
    self_loops: bool = False,
    sparse: bool = False,
    rng: Any = None,
) -> Any:
    """Edges with probability ``degrees[i] degrees[j] block_matrix[labels[i], labels[j]]``.

    Parameters
    ----------
    labels : (n,) integers
        Each node's block, from 0.
    block_matrix : (K, K) or (L, K, K) array
        Several matrices give a list of graphs, the multilayer blockmodel.
    degrees : (n,) array, optional
        The degree parameters of the degree-corrected blockmodel.
    directed, self_loops : bool
    sparse : bool
        Return CSR arrays, at a cost that grows with the edges alone.
    rng : seed or Generator

    Returns
    -------
    (n, n) array or CSR array
        A list of them for several block matrices.

    Examples
    --------
    >>> sample_blockmodel([0, 0, 1], [[1, 0], [0, 1]])
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    labels, matrices = np.asarray(labels), _block_matrices(block_matrix, directed)
    if (
        labels.ndim != 1
        or labels.dtype.kind not in "iu"
        or not np.isin(labels, range(matrices.shape[1])).all()
    ):
        raise ValueError(f"labels must be a sequence of integers from 0 to {matrices.shape[1] - 1}")
    weights = np.ones(len(labels)) if degrees is None else _finite(degrees, "degrees", 1)
    if weights.shape != labels.shape or np.any(weights < 0):
        raise ValueError("degrees needs one number for each node, and none may be negative")
    draw = _Sampler(labels.astype(int), weights, directed, self_loops, sparse, rng)
    graphs = [draw(block_probability(labels, b, np.array([weights] * 2)), b) for b in matrices]
    return graphs if np.ndim(block_matrix) == 3 else graphs[0]


def sample_mixed_membership(
    memberships: Any,
    block_matrix: Any,
    *,
    directed: bool = False,
    self_loops: bool = False,
    sparse: bool = False,
    rng: Any = None,
) -> Any:
    """Edges with probability ``memberships[i] @ block_matrix @ memberships[j]``.

    Parameters
    ----------
    memberships : (n, K) array
        Each row adds up to 1.
    block_matrix, directed, self_loops, sparse, rng
        As in `sample_blockmodel`.

    Returns
    -------
    (n, n) array or CSR array
        A list of them for several block matrices.

    References
    ----------
    Airoldi, E. M., Blei, D. M., Fienberg, S. E. and Xing, E. P. (2008). Mixed membership stochastic
    blockmodels. *Journal of Machine Learning Research* 9, 1981-2014.
    """
    shares, matrices = (
        _finite(memberships, "memberships", 2),
        _block_matrices(block_matrix, directed),
    )
    if (
        shares.shape[1] != matrices.shape[1]
        or np.any(shares < 0)
        or not np.allclose(shares.sum(axis=1), 1)
    ):
        raise ValueError(
            f"each row of memberships must be {matrices.shape[1]} shares that add up to 1"
        )
    draw = _Sampler(
        np.zeros(len(shares), int), np.ones(len(shares)), directed, self_loops, sparse, rng
    )
    graphs = [draw(inner_products(shares @ b, shares), b.max(keepdims=True)) for b in matrices]
    return graphs if np.ndim(block_matrix) == 3 else graphs[0]


def sample_dot_product(
    positions: Any,
    signature: tuple[int, int] | None = None,
    *,
    receivers: Any = None,
    self_loops: bool = False,
    sparse: bool = False,
    rng: Any = None,
) -> Any:
    """Edges with probability ``positions[i] @ J @ positions[j]``, a random dot product graph.

    Parameters
    ----------
    positions : (n, d) array
    signature : (int, int), optional
        ``J`` is diagonal, with this many ones and then minus ones; by default all ones.
    receivers : (n, d) array, optional
        Separate positions for the receivers, which make the graph directed.
    self_loops, sparse, rng
        As in `sample_blockmodel`.

    Returns
    -------
    (n, n) array or CSR array
    """
    left = _finite(positions, "positions", 2)
    right = left if receivers is None else _finite(receivers, "receivers", 2)
    counts = (left.shape[1], 0) if signature is None else signature
    if right.shape != left.shape:
        raise ValueError(f"receivers must have the shape of positions, {left.shape}")
    if np.shape(counts) != (2,) or min(counts) < 0 or sum(counts) != left.shape[1]:
        raise ValueError(f"signature must be two counts that add up to {left.shape[1]}")
    lengths = np.linalg.norm([left, right], axis=2).max(axis=0)
    draw = _Sampler(
        np.zeros(len(left), int), lengths, receivers is not None, self_loops, sparse, rng
    )
    return draw(inner_products(left * np.repeat([1, -1], counts), right), np.ones((1, 1)))


def sample_latent_position(
    positions: Any,
    kernel: Callable[[Array, Array], Array],
    density: float = 1.0,
    *,
    directed: bool = False,
    self_loops: bool = False,
    sparse: bool = False,
    rng: Any = None,
) -> Any:
    """Edges with probability ``density * kernel(positions[i], positions[j])``.

    Parameters
    ----------
    positions : (n,) or (n, d) array
    kernel : function
        Takes the positions of many pairs at once, and returns one value from 0 to 1 for each. It is
        called on about ``density`` of the pairs.
    density : float
    directed, self_loops, sparse, rng
        As in `sample_blockmodel`.

    Returns
    -------
    (n, n) array or CSR array
    """
    points = _finite(positions, "positions", min(max(np.ndim(positions), 1), 2))
    if not 0 < density <= 1:
        raise ValueError(f"density must be above 0 and at most 1; got {density}")

    def probability(i: Array, j: Array) -> Array:
        values = np.asarray(kernel(points[i], points[j]), dtype=float)
        if values.size != len(i):
            raise ValueError(f"kernel must return one value for each pair; got {values.shape}")
        if not (directed or np.allclose(values, kernel(points[j], points[i]), equal_nan=True)):
            raise ValueError("kernel is not symmetric; pass directed=True")
        return density * _in_range(values.ravel(), i, j, "the kernel")

    draw = _Sampler(
        np.zeros(len(points), int), np.ones(len(points)), directed, self_loops, sparse, rng
    )
    return draw(probability, np.full((1, 1), density))


class _Sampler:
    """Draws graphs from one stream, and refuses what is no probability."""

    def __init__(
        self,
        blocks: Array,
        weights: Array,
        directed: bool,
        self_loops: bool,
        sparse: bool,
        rng: Any,
    ) -> None:
        if len(blocks) < 2:
            raise ValueError("a graph needs two nodes or more")
        self._nodes, self._sparse = (blocks, weights), flag(sparse, "sparse")
        self._symmetric, self._hollow = (
            not flag(directed, "directed"),
            not flag(self_loops, "self_loops"),
        )
        self._rng, self._n_drawn = np.random.default_rng(rng), 0

    def __call__(self, probability: EdgeProbability, ceiling: Array) -> Any:
        def checked(i: Array, j: Array) -> Array:
            return _in_range(probability(i, j), i, j, "the probability")

        size, self._n_drawn = len(self._nodes[0]), self._n_drawn + 1
        if not self._sparse:
            check_dense_size((self._n_drawn, size, size), False)
        if size <= MAX_CHECKED:
            checked(*np.nonzero(~np.eye(size, dtype=bool) | (not self._hollow)))
        graph = draw_edges(checked, *self._nodes, ceiling, self._symmetric, self._hollow, self._rng)
        return graph if self._sparse else graph.toarray()


def _in_range(values: Array, senders: Array, receivers: Array, name: str) -> Array:
    if (bad := ~(np.abs(values - 0.5) <= 0.5 + 1e-9)).any():
        first = bad.argmax()
        raise ValueError(
            f"{name} must lie between 0 and 1, and is {values[first]:.4g} from node "
            f"{senders[first]} to {receivers[first]}"
        )
    return values


def _finite(values: Any, name: str, ndim: int) -> Array:
    array = np.asarray(values, dtype=float)
    if array.ndim != ndim or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a {ndim}-dimensional array of finite numbers")
    return array


def _block_matrices(block_matrix: Any, directed: bool) -> Array:
    """``(L, K, K)``."""
    matrices = _finite(block_matrix, "block_matrix", 3 if np.ndim(block_matrix) == 3 else 2)
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    if matrices.shape[1] != matrices.shape[2] or np.any(matrices < 0):
        raise ValueError("block_matrix must be square, with no negative entry")
    if not (directed or np.allclose(matrices, matrices.mT, atol=0)):
        raise ValueError("block_matrix is not symmetric; pass directed=True")
    return matrices
