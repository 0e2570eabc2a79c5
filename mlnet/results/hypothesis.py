"""The result of a test. One that cannot be made has a NaN p-value and a ``reason``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults


class WaldTest(ContrastResults):
    """A joint test of linear restrictions, which states its null.

    Attributes
    ----------
    statistic : float
        The Wald statistic ``W``.
    pvalue : float
        NaN if the test cannot be made.
    df : int
        The number of restrictions, ``q``.
    null : str
        The null hypothesis in words.
    note : str
        Anything that the test leaves out.
    reason : str or None
        Why the test cannot be made; ``None`` if it can.

    Notes
    -----
    Under the small-sample correction the covariance has ``v`` estimated degrees of freedom, and
    ``W`` is treated as Hotelling's T-squared: ``fvalue = W (v - q + 1) / (v q)`` is referred to F
    with ``df_num = q`` and ``df_denom = v - q + 1``. Otherwise ``W`` is referred to chi-square and,
    as in statsmodels, ``df_denom`` holds ``q``.

    References
    ----------
    Hotelling, H. (1931). The generalization of Student's ratio. *Annals of Mathematical Statistics*
    2, 360-378.
    """

    _name = "Wald"

    def __init__(
        self,
        statistic: float,
        df: int,
        hotelling_df: float,
        null: str,
        note: str = "",
        reason: str | None = None,
    ) -> None:
        reason = reason or why_untestable(statistic, df, hotelling_df)
        statistic = np.nan if reason else statistic
        if np.isfinite(hotelling_df) and not reason:
            denominator = hotelling_df - df + 1
            fvalue = statistic * denominator / (hotelling_df * df)
            super().__init__(F=fvalue, df_num=df, df_denom=denominator)
        else:
            super().__init__(statistic=statistic, distribution="chi2", df_denom=df)
        self.statistic, self.df, self.null, self.note = statistic, df, null, note
        self.reason = reason
        self.pvalue: float = float(self.pvalue)

    @classmethod
    def impossible(cls, null: str, reason: str, df: int = 0) -> Self:
        """A test that cannot be made, whose statistic and p-value are NaN.

        Parameters
        ----------
        null, reason : str
            The hypothesis, and why it cannot be tested, in words.
        df : int
            The number of restrictions.

        Returns
        -------
        WaldTest
        """
        return cls(np.nan, df, np.inf, null, reason=reason)

    def summary(self, xname: object = None, alpha: float = 0.05, title: object = None) -> str:
        """The null, the statistic and the p-value, as text.

        Parameters
        ----------
        xname, alpha, title
            Accepted as in statsmodels, and without effect on a joint test.

        Returns
        -------
        str
        """
        figures = f"statistic = {self.statistic:.2f}, df = {self.df}, {format_pvalue(self.pvalue)}"
        reference = f"F, {self.df_denom:.0f} denominator df" if self.distribution == "F" else "chi2"
        outcome = not_tested(self.reason) or f"{figures} ({reference})\n{self.note}"
        return f"{self._name} test of H0: {self.null}\n{outcome}".rstrip()

    def __repr__(self) -> str:
        return self.summary()


class FTest(WaldTest):
    """A `WaldTest` on the scale of F.

    Attributes
    ----------
    statistic, fvalue : float
        The F statistic.
    df_num : int
        The number of restrictions.
    df_denom : float
        The denominator degrees of freedom.
    """

    _name = "F"

    def __init__(self, wald: WaldTest, df_resid: float) -> None:
        self.__dict__.update(vars(wald))
        if wald.distribution != "F":
            fvalue = wald.statistic / max(wald.df, 1)
            ContrastResults.__init__(self, F=fvalue, df_num=wald.df, df_denom=df_resid)
            # SciPy's F distribution takes no infinite degrees of freedom; that limit is chi-square.
            self.pvalue = wald.pvalue if np.isinf(df_resid) else float(self.pvalue)
        self.statistic = self.fvalue


class TermTests(WaldTestResults):
    """A joint test for each term of a model, as statsmodels' ``WaldTestResults``.

    Attributes
    ----------
    table : DataFrame
        By term: ``statistic``, ``pvalue`` and ``df_constraint``, and ``df_denom`` if the statistics
        are F. If a test cannot be made, a further column gives the ``reason``.
    """

    def __init__(self, tests: Mapping[str, WaldTest], use_f: bool) -> None:
        shown = [FTest(test, np.inf) if use_f else test for test in tests.values()]
        table = pd.DataFrame(
            [(test.statistic, test.pvalue, test.df, test.df_denom) for test in shown],
            list(tests),
            ["statistic", "pvalue", "df_constraint", "df_denom"],
        ).iloc[:, : 4 if use_f else 3]
        table = with_reasons(table, [test.reason for test in shown])
        super().__init__(None, "F" if use_f else "chi2", None, table=table)
        self.dframe = table.rename(columns=dict(zip(table, self.col_names, strict=False)))

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class GraphTest:
    """A test of a whole graph.

    Attributes
    ----------
    statistic : float
    pvalue : float
        NaN if the test cannot be made.
    null : str
        The null hypothesis in words.
    reference : str
        The distribution that the p-value comes from.
    reason : str or None
        Why the test cannot be made; ``None`` if it can.
    """

    statistic: float
    pvalue: float
    null: str
    reference: str
    reason: str | None = None

    def summary(self) -> str:
        """The null, the statistic and the p-value, as text.

        Returns
        -------
        str
        """
        figures = f"statistic = {self.statistic:.2f}, {format_pvalue(self.pvalue)}"
        outcome = not_tested(self.reason) or f"{figures} ({self.reference})"
        return f"Test of H0: {self.null}\n{outcome}"

    def __repr__(self) -> str:
        return self.summary()


def why_untestable(statistic: float, n_restrictions: int, hotelling_df: float) -> str | None:
    """Why a Wald statistic has no p-value, or ``None`` if it has one."""
    if not n_restrictions:
        return "There is no restriction to test."
    if not np.isfinite(statistic):
        return "The covariance of the tested estimates is singular."
    if not hotelling_df > n_restrictions - 1:
        return (
            f"The covariance has {hotelling_df:.0f} degrees of freedom, too few for "
            f"{n_restrictions} restrictions."
        )
    return None


def with_reasons(table: pd.DataFrame, reasons: list[str | None]) -> pd.DataFrame:
    """A table of tests, with a column ``reason`` if any of them cannot be made."""
    if not any(reasons):
        return table
    return table.assign(reason=[reason or "" for reason in reasons])


def not_tested(reason: str | None) -> str:
    """What is printed in place of a p-value."""
    return f"The test cannot be made. {reason}" if reason else ""


def format_pvalue(pvalue: float) -> str:
    return "p-value < 1e-16" if pvalue < 1e-16 else f"p-value = {pvalue:.3g}"
