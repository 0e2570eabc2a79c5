"""The result of a test."""

from statsmodels.stats.contrast import ContrastResults


class WaldTest(ContrastResults):
    """A joint test that states its null.

    Attributes
    ----------
    statistic, pvalue : float
    df : int
        The number of restrictions. As in statsmodels, ``df_denom`` holds it too.
    null : str
    """

    def __init__(self, statistic: float, df: int, null: str) -> None:
        super().__init__(statistic=statistic, distribution="chi2", df_denom=df)
        self.pvalue: float = float(self.pvalue)
        self.df, self.null = df, null

    def summary(self, xname: object = None, alpha: float = 0.05, title: object = None) -> str:
        """The null, the statistic and the p-value."""
        return (
            f"Wald test of H0: {self.null}\n"
            f"statistic = {self.statistic:.2f}, df = {self.df}, {format_pvalue(self.pvalue)} (chi2)"
        )

    def __repr__(self) -> str:
        return self.summary()


def format_pvalue(pvalue: float) -> str:
    return "p-value < 1e-16" if pvalue < 1e-16 else f"p-value = {pvalue:.3g}"
