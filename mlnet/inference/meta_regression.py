"""The regression of estimates with known sampling variances on traits of their units."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from mlnet._typing import Array
from mlnet.predictor.blocks import reciprocal


class MetaRegression(NamedTuple):
    """A weighted least-squares fit.

    Attributes
    ----------
    influence : (p, n)
        Takes the estimates to the coefficients.
    variance, df : (p,)
        HC2, with Bell and McCaffrey's (2002) degrees of freedom.
    between
        The variance that the traits leave among the true values.
    """

    influence: Array
    variance: Array
    df: Array
    between: float


def meta_regression(values: Array, variances: Array, design: Array) -> MetaRegression:
    """Weigh each unit by one over its sampling variance plus the variance between units."""
    between = _between_variance(values, variances, design)
    root = (variances + between) ** -0.5
    basis, weights = np.linalg.qr(design * root[:, None])[0], np.linalg.pinv(design * root[:, None])
    hat, residuals = np.sum(basis**2, axis=1), _residuals(values, root, design)
    # A unit that is alone in its category has no residual, so it gets the variance of the model.
    inflation = reciprocal(np.where(hat < 1 - 1e-9, 1 - hat, 0))
    variance = weights**2 @ np.where(inflation > 0, inflation * residuals**2, 1)
    shares = weights**2 * inflation / np.sum(weights**2, axis=1, keepdims=True)
    across = np.einsum("pn,na,nb->pab", shares, basis, basis, optimize=True)
    df = 1 / np.maximum(shares**2 @ (1 - 2 * hat) + np.sum(across**2, axis=(1, 2)), 1e-300)
    return MetaRegression(
        weights * root, variance, df.clip(max=np.subtract(*design.shape)), between
    )


def _between_variance(values: Array, variances: Array, design: Array) -> float:
    """Paule and Mandel's (1982) estimate, at which the weighted residuals have variance one."""

    def excess(between: float) -> float:
        residuals = _residuals(values, (variances + between) ** -0.5, design)
        return float(residuals @ residuals - np.subtract(*design.shape))

    # Without any sampling error the estimate would be at most half of this.
    most = 2 * values @ values / np.subtract(*design.shape)
    least = 1e-12 * most
    return optimize.brentq(excess, least, most) if excess(least) > 0 else least


def _residuals(values: Array, root: Array, design: Array) -> Array:
    basis = np.linalg.qr(design * root[:, None])[0]
    return values * root - basis @ (basis.T @ (values * root))
