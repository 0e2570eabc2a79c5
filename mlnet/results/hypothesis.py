"""The result of a test."""

from dataclasses import dataclass

import numpy as np
from statsmodels.stats.contrast import ContrastResults


class WaldTest(ContrastResults):
    """A joint test that states its null.

    Under the small-sample correction the statistic is Hotelling's, and is referred to F with
    ``df_num`` and ``df_denom`` degrees of freedom. Otherwise it is referred to chi-square and, as
    in statsmodels, ``df_denom`` holds the number of restrictions.

    Attributes
    ----------
    statistic : float
        The Wald statistic.
    pvalue : float
    df : int
        The number of restrictions.
    null, note : str
    """

    def __init__(
        self, statistic: float, df: int, hotelling_df: float, null: str, note: str
    ) -> None:
        if np.isfinite(hotelling_df):
            denominator = hotelling_df - df + 1
            fvalue = statistic * denominator / (hotelling_df * df)
            super().__init__(F=fvalue, df_num=df, df_denom=denominator)
        else:
            super().__init__(statistic=statistic, distribution="chi2", df_denom=df)
        self.statistic, self.df, self.null, self.note = statistic, df, null, note
        # With nothing to test, nothing is rejected.
        self.pvalue: float = float(self.pvalue) if df else 1.0

    def summary(self, xname: object = None, alpha: float = 0.05, title: object = None) -> str:
        """The null, the statistic and the p-value."""
        figures = f"statistic = {self.statistic:.2f}, df = {self.df}, {format_pvalue(self.pvalue)}"
        reference = f"F, {self.df_denom:.0f} denominator df" if self.distribution == "F" else "chi2"
        return f"Wald test of H0: {self.null}\n{figures} ({reference})\n{self.note}".rstrip()

    def __repr__(self) -> str:
        return self.summary()


@dataclass(frozen=True)
class GraphTest:
    """A test that is not Wald's. ``reference`` says where its p-value comes from."""

    statistic: float
    pvalue: float
    null: str
    reference: str

    def summary(self) -> str:
        """The null, the statistic and the p-value."""
        figures = f"statistic = {self.statistic:.2f}, {format_pvalue(self.pvalue)}"
        return f"Test of H0: {self.null}\n{figures} ({self.reference})"

    def __repr__(self) -> str:
        return self.summary()


def format_pvalue(pvalue: float) -> str:
    return "p-value < 1e-16" if pvalue < 1e-16 else f"p-value = {pvalue:.3g}"
