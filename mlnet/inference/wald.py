"""Tests of linear restrictions on the coefficients and the connection matrices."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from mlnet._typing import Array
from mlnet.inference.covariance.blocks import Contrasts
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.predictor.normalize import linear_moves
from mlnet.predictor.structure import Structure


class Wald(NamedTuple):
    """A Wald statistic. ``rank`` is that of its covariance; ``df`` is Hotelling's, or infinite."""

    statistic: float
    rank: int
    df: float


def wald_pvalue(statistic: Any, size: int, df: Any) -> Any:
    """By Hotelling's distribution, which is chi-square where ``df`` is infinite."""
    finite = np.where(np.isfinite(df), df, size + 1.0)
    spare = finite - size + 1
    by_f = special.fdtrc(size, spare, statistic * spare / (finite * size))
    return np.where(np.isfinite(df), by_f, special.chdtrc(size, statistic))


def wald_radius(alpha: float, size: int, df: float) -> float:
    """The root of the statistic whose `wald_pvalue` is ``alpha``."""
    if not np.isfinite(df):
        return float(np.sqrt(special.chdtri(size, alpha)))
    spare = df - size + 1
    return float(np.sqrt(special.fdtri(size, spare, 1 - alpha) * df * size / spare))


def wald_statistic(excess: Array, matrix: Array) -> tuple[float, int]:
    """``excess' matrix^+ excess``, and the rank of that covariance matrix in any units."""
    spread = np.sqrt(np.diag(matrix))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    sizes, axes = np.linalg.eigh(matrix * np.outer(scale, scale))
    kept = sizes > 1e-10 * sizes.max()
    return float(np.sum((excess * scale @ axes[:, kept]) ** 2 / sizes[kept])), int(kept.sum())


def joint_test(
    contrasts: Contrasts, values: Array, structure: Structure, covariance: Sandwich
) -> Wald:
    """Test that the contrasts all equal the values."""
    contrasts, values = _orthonormal(contrasts, values, covariance.influence.conditioning.basis)
    rotation_error = _depends_on_axes(
        contrasts, values, structure, covariance.influence.surface.source.symmetric
    )
    matrix = covariance.of_contrasts(contrasts, rotation_error)
    statistic, rank = wald_statistic(contrasts.of(structure) - values, matrix)
    if not covariance.grouping.corrected:
        return Wald(statistic, rank, np.inf)
    df = covariance.joint_df(contrasts, rotation_error, matrix)
    return Wald(statistic, int(min(rank, covariance.max_df)), df)


def separate_tests(
    contrasts: Contrasts, structure: Structure, covariance: Sandwich
) -> tuple[Array, Array, Array | None]:
    """Each contrast's estimate, its standard error and any degrees of freedom."""
    matrix = covariance.of_contrasts(contrasts)
    df = covariance.separate_df(contrasts, True, matrix) if covariance.grouping.corrected else None
    return contrasts.of(structure), np.sqrt(np.diag(matrix)), df


def _orthonormal(contrasts: Contrasts, values: Array, basis: Array) -> tuple[Contrasts, Array]:
    """The same hypothesis, with the rows on coefficients orthonormal in the conditioned ones.

    The user's coefficients can be so highly correlated that their covariance matrix is singular to
    rounding, as for a polynomial in raw years.
    """
    rows = np.flatnonzero(contrasts.coef.any(axis=1))
    if len(rows) < 2:
        return contrasts, values
    dense = np.hstack([contrasts.coef[rows] @ basis, contrasts.weights[rows].toarray()])
    mix = sparse.eye_array(len(values), format="lil")
    mix[np.ix_(rows, rows)] = np.linalg.inv(np.linalg.qr(dense.T, "r")).T
    mixed = Contrasts(mix @ contrasts.coef, contrasts.layers, (mix @ contrasts.weights).tocsr())
    return mixed, mix @ values


def _depends_on_axes(
    contrasts: Contrasts, values: Array, structure: Structure, symmetric: bool
) -> bool:
    """Whether a change of axes moves a point that satisfies the restrictions out of them.

    If not, as for ``L[a] = L[b]``, the error in the axes has no effect under the null.
    """
    weights = contrasts.weights
    if not weights.shape[1] or contrasts.coef.any():
        return True
    involved = structure.connection[contrasts.layers]
    excess = weights.T @ np.linalg.solve(
        (weights @ weights.T).toarray(), contrasts.of(structure) - values
    )
    excess = excess.reshape(involved.shape)
    if symmetric:
        excess = excess + np.triu(excess, 1).mT
    moves = contrasts.on_layers(linear_moves(involved - excess))
    return bool(np.any(np.abs(moves) > 1e-9 * abs(weights).max() * np.abs(involved).max()))
