"""Networks drawn from the model, with the truth beside them."""

from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.arguments import whole_number
from mlnet.datasets.truth import Noise, Simulation, Truth
from mlnet.design.shape import ModelShape
from mlnet.engine.sweep import Sides
from mlnet.engine.tiles import mirrored
from mlnet.families import Family, Gaussian, Likelihood, likelihood_for
from mlnet.families.binomial import Logit, Probit
from mlnet.models.options import check_ranks, rank_pair
from mlnet.predictor.effects import share_levels
from mlnet.predictor.normalize import normalize
from mlnet.predictor.structure import Structure


def simulate(
    n: int | tuple[int, int],
    T: int,
    *,
    rank: int | tuple[int, int] = 2,
    family: Family | list[Family] | None = None,
    scale: Any = 1.0,
    trials: Any = None,
    degree_rank: int | tuple[int, int] | None = None,
    degree_correlation: float = 0.0,
    connection: Any = None,
    strength: float | None = None,
    level: float = 0.0,
    coef: Any = (),
    pair_effects: bool = False,
    directed: bool = True,
    common_connection: bool = False,
    missing: float | Array = 0.0,
    noise: Noise | None = None,
    rng: Any = None,
) -> Simulation:
    """Draw a network of ``n`` nodes and ``T`` layers from the model.

    Parameters
    ----------
    n : int or (int, int)
        The number of nodes. Two numbers give a bipartite network.
    T : int
        The number of layers.
    rank, family, trials, degree_rank, pair_effects, directed, common_connection
        As in `MultilayerLSM`.
    scale : float, or one for each layer
        The dispersion, for the families that have one; for Gaussian data, the variance.
    degree_correlation : float
        The correlation of the degree loadings with the positions, given a ``degree_rank``.
    connection : (T, k1, k2) array, optional
        The matrices, before normalisation; they override ``rank``. By default each is ``strength``
        times ``diag(1, 0.7, 0.45, ...)`` plus noise, and layers 0 and 1, 2 and 3, ... are equal.
    strength : float, optional
        By default 1 for Gaussian data, 0.7 under the logit link, 0.39 under the probit and 0.35
        under any other. Degree and pair effects have half this standard deviation.
    level : float
        The mean of the linear predictor, which sets the density. Without degree effects it takes
        the place of the weakest dimension, if it is stronger.
    coef : sequence of float
        One coefficient for each covariate ``x1, x2, ...``. The covariates correlate with the
        positions and persist across layers.
    missing : float or boolean array
        The share of cells that are missing at random, or a mask that broadcasts to ``(T, n, n)``.
    noise : function, optional
        ``noise(mean, rng)`` draws the response from its ``(T, n, n)`` means, in the family's place.
    rng : seed or Generator, optional
        By default every call gives a new network.

    Returns
    -------
    Simulation
        The response ``endog``, the covariates ``exog``, and the true parameters.

    Examples
    --------
    >>> data = simulate(50, 4, rank=2, coef=[0.5], rng=0)
    >>> data.endog.shape, list(data.to_frame())
    ((4, 50, 50), ['sender', 'receiver', 'layer', 'y', 'x1'])
    """
    rng = np.random.default_rng(rng)
    family = Gaussian() if family is None else family
    likelihood = likelihood_for(family, trials is not None)
    bipartite, counts, T = (
        isinstance(n, tuple | list),
        rank_pair(n, "n", 3),
        whole_number(T, "T", 1),
    )
    if bipartite and not directed:
        raise ValueError("a bipartite network has no reverse edges; leave directed at its default")
    if isinstance(family, list) and len(family) != T:
        raise ValueError(f"family lists {len(family)} families for {T} layers")
    if not ((np.ndim(missing) or 0 <= missing < 1) and abs(degree_correlation) < 1):
        raise ValueError("missing must lie in [0, 1), and degree_correlation in (-1, 1)")
    size = (
        min(_strength(member) for member, _ in likelihood.members) if strength is None else strength
    )
    if connection is None:
        connection = size * _default_connection(T, rank_pair(rank, "rank"), rng)
        connection = connection[[0] * T] if common_connection else connection
    connection = np.array(connection, dtype=float)
    if connection.ndim != 3 or len(connection) != T:
        raise ValueError(f"connection must have the shape ({T}, k1, k2); got {connection.shape}")
    ranks = (connection.shape[1], connection.shape[2])
    form = ModelShape(
        ranks,
        None if degree_rank is None else rank_pair(degree_rank, "degree_rank"),
        common_connection,
    )
    check_ranks(form, T, counts, not directed)

    sides = [
        _side(count, T, k, extra, degree_correlation, rng)
        for count, k, extra in zip(counts, ranks, form.degree_rank or (None, None), strict=True)
    ]
    (sender, row), (receiver, column) = sides if directed else [sides[0]] * 2
    row, column = (size * row + level) / 2, (size * column + level) / 2
    truth = Structure(sender, receiver, connection, row, column, np.atleast_1d(coef).astype(float))
    everyone = Sides(*(np.ones(count, dtype=bool) for count in counts))
    truth = truth if directed else truth.symmetrized()
    if not form.centred:
        truth = truth.without_effects(*everyone)
    pairs = None
    if pair_effects:
        mean, pairs = truth.connection.mean(axis=0), size / 2 * rng.standard_normal(counts)
        pairs = (pairs if directed else mirrored(pairs)) + truth.sender.T @ mean @ truth.receiver
        truth = truth._replace(connection=truth.connection - mean)
    truth = normalize(truth, everyone, form.centred)
    truth = share_levels(truth, Sides(*(np.ones(side.shape, dtype=bool) for side in truth.effects)))

    exog = {f"x{p + 1}": _covariate(truth, directed, rng) for p in range(len(truth.coef))}
    return Truth(
        truth,
        family,
        form.degree_rank,
        directed,
        exog=exog,
        missing=missing,
        scale=scale,
        noise=noise,
        bipartite=bipartite,
        trials=None if trials is None else np.asarray(trials),
        common_connection=common_connection,
        pair_effects=pairs,
    ).draw(rng)


def _strength(likelihood: Likelihood) -> float:
    if isinstance(likelihood, Logit | Probit):
        return 0.7 * float(likelihood.unit)
    return 1.0 if likelihood.linear else 0.35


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
    scores = np.linalg.qr(rng.standard_normal((T, degree_rank)))[0] * np.sqrt(
        T / max(degree_rank, 1)
    )
    return positions, scores @ loadings


def _covariate(truth: Structure, directed: bool, rng: np.random.Generator) -> Array:
    n_layers, pairs = len(truth.connection), [side.shape[1] for side in truth.positions]
    lasting = rng.standard_normal(pairs) + truth.sender[:1].T @ truth.receiver[:1]
    values = (lasting + rng.standard_normal((n_layers, *pairs))) / np.sqrt(3)
    return values if directed else mirrored(values)
