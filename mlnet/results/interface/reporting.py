"""The estimates in the terms in which a paper discusses them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import patsy

from mlnet.report.tables import TableReport
from mlnet.results.interface.estimates import Estimates
from mlnet.results.percent import percent_effects
from mlnet.results.traits import regress_positions


class ReportingMethods(Estimates):
    """The estimates in the terms in which a paper discusses them."""

    def percent_effects(
        self, changes: Mapping[str, float] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each coefficient as the percent by which a change in its covariate moves the mean flow.

        Parameters
        ----------
        changes : dict of covariate name to float, optional
            The change in some covariates, on the scale on which they enter the model. The default
            is 1; for a logarithm such as ``np.log(dist)`` it is a rise of 1% in its argument.
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By covariate: the ``change``, then ``percent``, ``bse``, ``lower``, ``upper`` and
            ``pvalue``.

        Raises
        ------
        Refusal
            Unless the link is the logarithm. Otherwise the percent differs from cell to cell, and
            `counterfactual` gives it for a total.

        Notes
        -----
        The effect is ``100 (exp(change * coef) - 1)``, with all else held fixed. Its limits are
        those of the coefficient, transformed.

        Examples
        --------
        >>> import mlnet
        >>> poisson = mlnet.families.Poisson()
        >>> data = mlnet.simulate(30, 4, rank=0, family=poisson, level=3, coef=[0.405], rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=0, family=poisson).fit()
        >>> round(results.percent_effects().percent.item(), -1)
        50.0
        """
        return percent_effects(self, changes or {}, alpha)

    def regress_positions(
        self, formula: str, data: Any, side: str = "sender", alpha: float = 0.05
    ) -> TableReport:
        """Regress each dimension of the positions on traits of the nodes, to see what it measures.

        Parameters
        ----------
        formula : str
            Such as ``"~ np.log(gdp) + region"``.
        data : DataFrame
            One row for each node, with its label in the index or in a column.
        side : {"sender", "receiver"}
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        TableReport
            Its ``table`` is by ``dimension`` and ``term``: ``coef``, ``bse``, ``pvalue``, ``lower``
            and ``upper``. It has the dimensions that stand clear of the noise.

        Raises
        ------
        Refusal
            If there is no such dimension, or the nodes are too few for the traits.

        Notes
        -----
        This is a random-effects meta-regression with the nodes as the sample. Each is weighted by
        one over its position's sampling variance plus the variance that the traits leave among the
        true positions. The errors are HC2, with Bell and McCaffrey's degrees of freedom. To them is
        added the error in the axes, which turns all positions at once.

        Examples
        --------
        >>> import mlnet
        >>> data = mlnet.simulate(40, 4, rank=1, rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, rank=1).fit()
        >>> traits = data.sender_positions.set_axis(["truth"], axis=1)
        >>> print(f"{results.regress_positions('~ truth', traits).table.coef[1, 'truth']:.1f}")
        1.0
        """
        scope = patsy.EvalEnvironment.capture(1)
        return regress_positions(self, self._positions(side), formula, data, scope, alpha)
