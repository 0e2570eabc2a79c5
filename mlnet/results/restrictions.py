"""Tests of linear restrictions on ``params``."""

from typing import Any, Literal

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from mlnet.errors import Refusal
from mlnet.inference.covariance import Contrasts
from mlnet.inference.wald import joint_test, separate_tests
from mlnet.results import constraints, notes
from mlnet.results.hypothesis import WaldTest
from mlnet.results.parameters import ParameterResults


class RestrictionResults(ParameterResults):
    """The part of `LSMResults` that statsmodels' users know."""

    def wald_test(self, r_matrix: Any, *, scalar: Literal[True] = True) -> WaldTest:
        """Test linear restrictions jointly.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            As in statsmodels: ``"rta = 0, L1_1[1994] = L1_1[1995]"``, a matrix ``R``, or
            ``(R, q)`` for ``R params = q``. A string may also name whole matrices, as in
            ``"L[1994] = L[1995]"`` or ``"L[1994] = L[1995] = L[1996]"``.
        scalar : True
            Accepted as in statsmodels; the statistic is always a scalar.
        """
        if not scalar:
            raise ValueError("scalar=False is not supported: the statistic is always a scalar")
        restriction = constraints.independent_rows(self._restriction(r_matrix))
        note = notes.unclear(self) if restriction.whole_matrices else ""
        if not (count := len(restriction.values)):
            return WaldTest(0.0, 0, np.inf, restriction.text, note)
        wald = joint_test(
            self._contrasts(restriction),
            restriction.values,
            self.estimate.structure,
            self.covariance,
        )
        if wald.rank < count:
            raise Refusal(constraints.too_few_directions(count, wald.rank))
        return WaldTest(wald.statistic, count, wald.df, restriction.text, note)

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear restrictions one at a time; ``r_matrix`` is as in `wald_test`."""
        restriction = self._restriction(r_matrix)
        if not len(restriction.values):
            raise Refusal(notes.unclear(self))
        contrasts = self._contrasts(restriction)
        effect, spread, df = separate_tests(contrasts, self.estimate.structure, self.covariance)
        statistic = (effect - restriction.values) / spread
        if df is None:
            return ContrastResults(
                effect=effect, statistic=statistic, sd=spread, distribution="norm"
            )
        return ContrastResults(effect=effect, t=statistic, sd=spread, df_denom=df)

    def _restriction(self, r_matrix: Any) -> constraints.Restriction:
        restriction = constraints.parse(r_matrix, self.layout, self.clear_entries)
        for column in restriction.columns[self.bse.iloc[restriction.columns] == 0]:
            raise Refusal(f"{self.layout.names[column]} has no sampling error to test against")
        constraints.require_testable(restriction, self.layout, self._testable)
        return restriction

    def _contrasts(self, restriction: constraints.Restriction) -> Contrasts:
        contrasts = self.layout.contrasts(restriction.columns, restriction.matrix)
        for layer in contrasts.layers[np.isnan(self.connection[contrasts.layers]).any(axis=(1, 2))]:
            raise ValueError(f"layer {self.layout.layers[layer]} has no usable cell to test")
        return contrasts
