"""Predictions and their totals, residuals and simulations."""

from typing import Any

import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.report.tables import TableReport
from mlnet.results import prediction, totals
from mlnet.results.interface.estimates import Estimates
from mlnet.results.prediction import Prediction


class CellMethods(Estimates):
    """Predictions and their totals, residuals and simulations."""

    def predict(self, exog: Any = None, which: str = "mean") -> Any:
        """Predict each row of a table, or every cell, with all effects held fixed.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            A pandas, Polars or Arrow table is read as the fitted one was, with its own offset and
            exposure. A dict gives new values for variables or covariates, by name: one value, an
            array that broadcasts to the cells, or a Series indexed like the fitted table.
        which : {"mean", "linear"}
            A binomial mean is that of one trial.

        Returns
        -------
        Series or array
            Indexed like the table, or else ``(T, n1, n2)``. Missing cells are predicted too, and a
            cell that was set aside gets its limit. NaN marks an ignored diagonal, and the cells
            whose covariate or effect is unknown.
        """
        scenario = prediction.scenario_for(self.fitted, exog, patsy.EvalEnvironment.capture(1))
        return prediction.labelled(
            prediction.predict(self.fitted, scenario, which), scenario.labels
        )

    @property
    def fittedvalues(self) -> Array:
        """``predict()``."""
        return self.predict()

    def get_prediction(self, exog: Any = None) -> Prediction:
        """`predict` with standard errors and intervals for the means.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            As in `predict`.

        Returns
        -------
        Prediction
        """
        scenario = prediction.scenario_for(self.fitted, exog, patsy.EvalEnvironment.capture(1))
        return Prediction(self.fitted, self.covariance, scenario)

    def group_change(self, a: Any, b: Any, groups: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """By how many percent the flows between groups of nodes changed, and through which term.

        Parameters
        ----------
        a, b : label or list of labels
            The layers to compare, from ``a`` to ``b``. Several layers stand for their mean.
        groups : Series, dict or sequence, optional
            The group of each node, by label or in the model's order. A tuple of two gives the
            senders' groups and the receivers'. By default all nodes form one group.
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By ``sender`` group and ``receiver`` group: the change in the fitted total as
            ``percent``, with ``bse``, ``lower``, ``upper`` and ``pvalue``. Then its split into
            ``degrees``, ``covariates`` and ``connection``, in percentage points that add up to
            ``percent``, each with its standard error as in ``degrees_bse``. Last, the ``observed``
            change in percent, the fitted totals ``before`` and ``after``, and the number of
            ``pairs`` in them. If a test cannot be made its p-value is NaN, and a further column
            gives the ``reason``.

        Notes
        -----
        A total adds up the fitted means of the pairs that are observed in both periods; a binomial
        mean is that of one trial. The errors follow the fit's covariance, and include those of the
        positions and the fixed effects. The null is that the two totals are exactly equal; whether
        a change is more than ordinary drift is a question for `find_changes`.

        The split is the logarithmic mean Divisia index, for any link: a pair's change in mean is
        shared among the terms of the predictor in proportion to their own changes. An offset counts
        as a covariate, and a ``varying`` covariate is measured from its mean.

        References
        ----------
        Ang, B. W. (2004). Decomposition analysis for policymaking in energy: which is the preferred
        method? *Energy Policy* 32, 1131-1139.

        Examples
        --------
        >>> import mlnet
        >>> data = mlnet.simulate(30, 4, rank=1, family=mlnet.families.Poisson(), level=2, rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, rank=1, family=data.family).fit()
        >>> change = results.group_change([0, 1], [2, 3], ["north"] * 15 + ["south"] * 15)
        >>> change.pairs["north"].to_dict()
        {'north': 210, 'south': 225}
        """
        return totals.group_change(self.fitted, self.covariance, a, b, groups, alpha)

    def counterfactual(
        self, exog: Any, groups: Any = None, layers: Any = None, alpha: float = 0.05
    ) -> TableReport:
        """By how many percent the total flow would differ under a scenario, all effects held fixed.

        Parameters
        ----------
        exog : DataFrame or dict
            The scenario, as in `predict`. The total is over the rows of a table, or else over all
            cells. Cells without a response do not count.
        groups : Series, dict or sequence, optional
            As in `group_change`.
        layers : label or list of labels, optional
            Add up only these layers.
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        TableReport
            Its ``table`` is by ``sender`` group and ``receiver`` group: ``percent``, ``bse``,
            ``lower``, ``upper`` and ``pvalue``; the ``fitted`` total, that of the ``scenario``, and
            the number of ``cells`` in them.

        Notes
        -----
        The degree effects, any pair effects and the latent term keep their estimates. In a gravity
        model this is the partial effect of a trade cost: output, expenditure and multilateral
        resistance do not respond. The errors follow the fit's covariance.

        Examples
        --------
        >>> import mlnet
        >>> poisson = mlnet.families.Poisson()
        >>> data = mlnet.simulate(30, 4, rank=0, family=poisson, level=3, coef=[0.1], rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=0, family=poisson).fit()
        >>> one_more = results.counterfactual({"x1": data.exog["x1"] + 1})
        >>> round(one_more.table.percent.item(), -1)
        10.0
        """
        scenario = prediction.scenario_for(self.fitted, exog, patsy.EvalEnvironment.capture(1))
        return totals.counterfactual(self.fitted, self.covariance, scenario, groups, layers, alpha)

    @property
    def resid_response(self) -> Array:
        """The response less its mean; NaN in the cells that the fit did not use."""
        return prediction.residuals(self.fitted, "response")

    @property
    def resid_pearson(self) -> Array:
        """`resid_response` over the root of the variance function."""
        return prediction.residuals(self.fitted, "pearson")

    @property
    def resid_deviance(self) -> Array:
        """The signed root of each cell's deviance."""
        return prediction.residuals(self.fitted, "deviance")

    def simulate(self, rng: Any = None) -> Array:
        """Draw a response from the fit, with independent cells.

        Parameters
        ----------
        rng : seed or Generator, optional

        Returns
        -------
        (T, n1, n2) array
            NaN where the data have no response.
        """
        return prediction.simulate(self.fitted, rng)
