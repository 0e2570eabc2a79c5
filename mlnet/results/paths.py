"""The coefficients of a varying term, layer by layer."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.formula import term_columns
from mlnet.data.recoding import at_cells
from mlnet.data.scenario import Scenario
from mlnet.errors import Refusal
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.results.base import critical_value
from mlnet.results.fit import FittedModel


class CoefPath(NamedTuple):
    """One varying covariate's coefficients, by the position of their layer.

    Attributes
    ----------
    values : (T,)
        Zero in a reference layer, and NaN in any other that has no coefficient.
    covariance, df : (T, T) and (T,)
        The rows of the layers without a coefficient are zero.
    columns : (T,)
        The coefficients' positions in ``params``, or -1.
    reference
        The layer to which the others are relative, if pair effects absorb their level.
    """

    values: Array
    covariance: Array
    df: Array
    columns: Array
    reference: int | None

    @classmethod
    def of(cls, fitted: FittedModel, covariance: Sandwich, term: str) -> "CoefPath":
        name = _varying_name(fitted, term)
        columns = pd.Index(fitted.layout.covariates).get_indexer(fitted.layout.varying[name])
        known, reference = columns >= 0, fitted.model.references.get(name)
        values = np.where(known, fitted.estimate.structure.coef[columns], np.nan)
        if reference is not None:
            values[reference] = 0.0
        matrix = covariance.coef.blocks[0][np.ix_(columns, columns)] * np.outer(known, known)
        df = np.where(known & covariance.grouping.corrected, covariance.coef.df[0, columns], np.inf)
        return cls(values, matrix, df, columns, reference)

    def table(self, layers: pd.Index, alpha: float) -> pd.DataFrame:
        """The estimates with their errors, tests and limits."""
        bse = np.where(np.isnan(self.values), np.nan, np.sqrt(np.diag(self.covariance)))
        tvalues = self.values / np.where(bse > 0, bse, np.nan)
        margin = critical_value(alpha, self.df) * bse
        columns = {
            "coef": self.values,
            "bse": bse,
            "tvalue": tvalues,
            "pvalue": 2 * special.stdtr(self.df, -np.abs(tvalues)),
            "lower": self.values - margin,
            "upper": self.values + margin,
        }
        return pd.DataFrame(columns, layers)


def _varying_name(fitted: FittedModel, term: str) -> str:
    known = fitted.layout.varying
    if not known:
        raise ValueError(f"no term of this model varies by layer; give it varying=[{term!r}]")
    if term in known:
        return term
    try:
        columns = [c for c in term_columns([term], fitted.model.terms, "term") if c in known]
    except ValueError:
        columns = []
    if len(columns) == 1:
        return columns[0]
    if columns:
        raise ValueError(f"{term} has several columns; name one of {', '.join(columns)}")
    raise ValueError(f"{term!r} is not a varying term; {near_matches(term, known)}")


def check_paths_known(fitted: FittedModel, scenario: Scenario) -> None:
    """Refuse to change a varying covariate in a layer where its coefficient is not known."""
    network, cells, kept = fitted.model.network, scenario.cells, fitted.sample.source.varying
    for name, known in zip(network.varying, () if kept is None else kept, strict=True):
        relative = name in fitted.model.references
        old, unknown = (
            network.exog[name],
            (fitted.sample.layers & (relative | ~known))[:, None, None],
        )
        if cells is not None:
            old, unknown = (at_cells(each, cells, network.source.shape) for each in (old, unknown))
        if np.any(unknown & (np.abs(scenario.covariates[name] - old) > 1e-6 * np.abs(old))):
            cause = "in a layer where the effects absorb it"
            raise Refusal(
                f"this scenario needs the coefficient of {name} "
                + ("itself, and the pair effects leave only its changes" if relative else cause)
            )
