"""Networks drawn from the model, with the truth beside them."""

from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.datasets.truth import Noise, Simulation, Truth, mirrored
from mlnet.engine.sweep import Sides
from mlnet.families import Binomial, Family, Gaussian, Poisson, likelihood_for
from mlnet.inference.normalize import normalize
from mlnet.models.options import check_ranks, rank_pair, whole_number
from mlnet.predictor.effects import share_levels
from mlnet.predictor.structure import Structure

_STRENGTH = {Gaussian: 1.0, Poisson: 0.35, Binomial: 0.7}


def simulate(
    n: int,
    T: int,
    *,
    rank: int | tuple[int, int] = 2,
    family: Family | None = None,
    degree_rank: int | tuple[int, int] | None = None,
    degree_correlation: float = 0.0,
    connection: Any = None,
    strength: float | None = None,
    level: float = 0.0,
    coef: Any = (),
    directed: bool = True,
    missing: float | Array = 0.0,
    noise: Noise | None = None,
    rng: Any = None,
) -> Simulation:
    """Draw a network of ``n`` nodes and ``T`` layers from the model.

    Parameters
    ----------
    rank, family, degree_rank, directed
        As in `MultilayerLSM`. Gaussian noise has unit variance.
    degree_correlation : float
        The correlation of the degree loadings with the positions, given a ``degree_rank``.
    connection : (T, k1, k2) array, optional
        The matrices, before normalisation; they override ``rank``. By default each is ``strength``
        times ``diag(1, 0.7, 0.45, ...)`` plus noise, and layers 0 and 1, 2 and 3, ... are equal.
    strength : float, optional
        1 for Gaussian, 0.35 for Poisson and 0.7 for binary data by default. The degree effects
        have half this standard deviation.
    level : float
        The mean of the linear predictor, which sets the density.
    coef : sequence of float
        One coefficient for each covariate ``x1, x2, ...``. The covariates correlate with the
        positions and persist across layers.
    missing : float or boolean array
        The share of cells that are missing at random, or a mask that broadcasts to ``(T, n, n)``.
    noise : function, optional
        ``noise(mean, rng)`` draws the response from its ``(T, n, n)`` means, in the family's place.
    rng : seed or Generator

    Examples
    --------
    >>> data = simulate(50, 4, rank=2, coef=[0.5], rng=0)
    >>> data.endog.shape, list(data.to_frame())
    ((4, 50, 50), ['sender', 'receiver', 'layer', 'y', 'x1'])
    """
    rng = np.random.default_rng(rng)
    family = Gaussian() if family is None else family
    likelihood_for(family)
    n, T = whole_number(n, "n", 3), whole_number(T, "T", 1)
    if not ((np.ndim(missing) or 0 <= missing < 1) and abs(degree_correlation) < 1):
        raise ValueError("missing must lie in [0, 1), and degree_correlation in (-1, 1)")
    size = _STRENGTH[type(family)] if strength is None else strength
    if connection is None:
        connection = size * _default_connection(T, rank_pair(rank, "rank", 0), rng)
    connection = np.array(connection, dtype=float)
    if connection.ndim != 3 or len(connection) != T:
        raise ValueError(f"connection must have the shape ({T}, k1, k2); got {connection.shape}")
    ranks = (connection.shape[1], connection.shape[2])
    degree_ranks = None if degree_rank is None else rank_pair(degree_rank, "degree_rank", 1)
    check_ranks(ranks, degree_ranks, T, (n, n), not directed)

    sides = [
        _side(n, T, k, extra, degree_correlation, rng)
        for k, extra in zip(ranks, degree_ranks or (None, None), strict=True)
    ]
    (sender, row), (receiver, column) = sides if directed else [sides[0]] * 2
    row, column = (size * row + level) / 2, (size * column + level) / 2
    truth = Structure(sender, receiver, connection, row, column, np.atleast_1d(coef).astype(float))
    everyone = Sides(*np.ones((2, n), dtype=bool))
    truth = normalize(truth if directed else truth.symmetrized(), everyone)
    truth = share_levels(truth, Sides(*np.ones((2, T, n), dtype=bool)))

    exog = {f"x{p + 1}": _covariate(truth, directed, rng) for p in range(len(truth.coef))}
    return Truth(
        truth, family, degree_ranks, directed, exog=exog, missing=missing, noise=noise
    ).draw(rng)


def _default_connection(n_layers: int, rank: tuple[int, int], rng: np.random.Generator) -> Array:
    distinct, k = (n_layers + 1) // 2, min(rank)
    matrices = 0.12 * rng.standard_normal((distinct, *rank))
    strengths = np.concatenate([[1.0, 0.7], 0.45 * 0.7 ** np.arange(k)])[:k]
    matrices[:, np.arange(k), np.arange(k)] += strengths + 0.1 * rng.standard_normal((distinct, k))
    return matrices.repeat(2, axis=0)[:n_layers]


def _side(
    n: int, T: int, k: int, degree_rank: int | None, correlation: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Positions, and degree effects of unit variance."""
    draws = np.column_stack([np.ones(n), rng.standard_normal((n, k + (degree_rank or 0)))])
    basis = np.linalg.qr(draws)[0].T[1:] * np.sqrt(n)
    positions, loadings = basis[:k], basis[k:]
    if degree_rank is None:
        return positions, rng.standard_normal((T, n))
    shared = min(k, degree_rank)
    loadings[:shared] *= np.sqrt(1 - correlation**2)
    loadings[:shared] += correlation * positions[:shared]
    scores = np.linalg.qr(rng.standard_normal((T, degree_rank)))[0] * np.sqrt(T / degree_rank)
    return positions, scores @ loadings


def _covariate(truth: Structure, directed: bool, rng: np.random.Generator) -> Array:
    n_layers, n_nodes = truth.sender_effects.shape
    lasting = rng.standard_normal((n_nodes, n_nodes)) + truth.sender[:1].T @ truth.receiver[:1]
    values = (lasting + rng.standard_normal((n_layers, n_nodes, n_nodes))) / np.sqrt(3)
    return values if directed else mirrored(values)
