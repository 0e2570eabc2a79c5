"""The entries of the matrices, regressed on what is known about their layers."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from mlnet._typing import Array
from mlnet.inference.changes.series import simulated_pvalue
from mlnet.inference.wald import wald_pvalue
from mlnet.predictor.blocks import invert_stack

Reference = Literal["Hotelling", "cosine", "permutation"]
N_PERMUTATIONS = 1999
#: With fewer denominator degrees of freedom than this, Hotelling's test has hardly any power.
MIN_DF = 4


class TermTest(NamedTuple):
    """The joint test that some columns of the design have no effect on any entry.

    ``covariance`` is that of their coefficients, column by column, with ``df`` degrees of freedom.
    """

    coef: Array
    covariance: Array
    statistic: float
    df: float
    pvalue: float
    reference: Reference


def term_test(values: Array, design: Array, columns: slice, ordered: bool, seed: int) -> TermTest:
    """A Wald test that is robust to heteroskedasticity and, if ``ordered``, serial correlation."""
    count, width = values.shape
    basis = np.linalg.qr(design)[0]
    weights, hat = np.linalg.pinv(design)[columns], np.sum(basis**2, axis=1)
    coef, residuals = weights @ values, values - basis @ (basis.T @ values)
    size, spare = coef.size, count - design.shape[1]
    if hat.max() < 1 - 1e-9:
        scaled = weights / np.sqrt(1 - hat)
        errors = (scaled.T[:, :, None] * residuals[:, None]).reshape(count, size)
        if ordered:
            # The equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018).
            df = max(round(0.4 * count ** (2 / 3)), size + MIN_DF - 1)
            errors = fft.dct(errors, norm="ortho", axis=0)[1 : 1 + df]
            errors *= np.sqrt(max(count / df, _random_walk_inflation(weights, scaled, basis, df)))
        else:
            df = _hotelling_df(weights, scaled, basis, hat, width)
        if size + MIN_DF - 1 - 1e-6 <= df <= (spare if ordered else np.inf):
            covariance = errors.T @ errors
            statistic = float(coef.ravel() @ invert_stack(covariance[None])[0] @ coef.ravel())
            pvalue = float(wald_pvalue(statistic, size, df))
            return TermTest(
                coef, covariance, statistic, df, pvalue, "cosine" if ordered else "Hotelling"
            )
    return _permuted(values, design, columns, weights, seed)


def _random_walk_inflation(weights: Array, scaled: Array, basis: Array, df: int) -> float:
    """The factor that would make the sum of squared cosines unbiased were the layers a random walk.

    A slowly changing regressor fits part of a random walk, so the residuals understate it.
    """
    count = weights.shape[1]
    cosines = np.cos(np.pi * np.outer(np.arange(1, 1 + df), np.arange(count) + 0.5) / count)
    probes = np.sqrt(2 / count) * cosines[:, None] * scaled
    probes -= probes @ basis @ basis.T
    true, expected = (np.sum(np.cumsum(each, axis=-1) ** 2, axis=-1) for each in (weights, probes))
    # Only contrasts count: an intercept has no finite variance under a random walk.
    contrasts = np.abs(weights.sum(axis=1)) < 1e-8 * np.abs(weights).sum(axis=1)
    return float(np.mean(contrasts * true / expected.sum(axis=0)))


def _hotelling_df(weights: Array, scaled: Array, basis: Array, hat: Array, width: int) -> float:
    """Satterthwaite's df: match a Wishart matrix to the HC2 covariance under homoskedasticity."""
    standard = np.linalg.solve(np.linalg.cholesky(weights @ weights.T), scaled).T
    both = (standard[:, :, None] * basis[:, None]).reshape(len(hat), -1)
    variation = (1 - 2 * hat) @ np.sum(standard**2, axis=1) ** 2 + np.sum((both.T @ both) ** 2)
    return float(len(weights) * (len(weights) * width + 1) / ((width + 1) * variation))


def _permuted(values: Array, design: Array, columns: slice, weights: Array, seed: int) -> TermTest:
    """Freedman and Lane's test, which permutes the residuals from the other columns."""
    others = np.delete(design, columns, axis=1)
    left = values - others @ np.linalg.lstsq(others, values)[0]
    orders = np.tile(np.arange(len(values)), (N_PERMUTATIONS, 1))
    draws = weights @ left[np.random.default_rng(seed).permuted(orders, axis=1)]
    coef, metric = weights @ values, np.linalg.inv(weights @ weights.T)
    observed, sizes = (np.sum(each * (metric @ each), axis=(-2, -1)) for each in (coef, draws))
    flat = draws.reshape(len(draws), -1)
    statistic = float(observed / sizes.mean() * coef.size)
    pvalue = simulated_pvalue(observed * (1 - 1e-9), sizes)
    if np.ptp(sizes) <= 1e-9 * sizes.max():
        # As with one layer in each group, no permutation can differ from the data.
        statistic = pvalue = np.nan
    return TermTest(coef, flat.T @ flat / len(flat), statistic, np.inf, pvalue, "permutation")
