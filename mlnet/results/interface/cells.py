"""Predictions, residuals and simulations."""

from typing import Any

import patsy

from mlnet._typing import Array
from mlnet.results import prediction
from mlnet.results.interface.estimates import Estimates
from mlnet.results.prediction import Prediction


class CellMethods(Estimates):
    """Predictions, residuals and simulations."""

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
