"""What the results of every model share: parameters, Wald tests, a summary and saving."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.contrast import ContrastResults

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, near_matches
from mlnet.errors import Refusal
from mlnet.inference.wald import Wald
from mlnet.report.summary import Summary
from mlnet.results import constraints
from mlnet.results.constraints import Restriction
from mlnet.results.hypothesis import FTest, TermTests, WaldTest
from mlnet.results.names import Layout
from mlnet.storage import archive

#: `cov_params` refuses to form a matrix with more rows than this (3.2 GB).
MAX_COV_PARAMS = 20_000
#: `wald_test_terms` tests all layers at once up to this many restrictions; the cost is cubic.
MAX_TERM_RESTRICTIONS = 1_000


class Results(ABC):
    """Labelled estimates with an asymptotically normal distribution, in statsmodels' terms.

    A subclass supplies ``params``, ``bse`` and the covariance of linear combinations of the
    parameters. Intervals and tests follow from those.

    Attributes
    ----------
    use_t : bool
        Whether intervals and tests use estimated degrees of freedom.
    """

    layout: Layout
    # The name of the class in a saved file, which must never change.
    file_kind: ClassVar[str]
    use_t = False

    @cached_property
    @abstractmethod
    def params(self) -> pd.Series:
        """The estimates, by name."""

    @cached_property
    @abstractmethod
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""

    @cached_property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each t-statistic; infinite for the normal distribution."""
        return pd.Series(np.inf, self.layout.names)

    @cached_property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return self.params / self.bse

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for being zero; NaN in a dimension that is not clear of the noise."""
        return (2 * special.stdtr(self.df_inference, -np.abs(self.tvalues))).where(self._testable)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for ``params``, from t with ``df_inference`` degrees of freedom.

        Parameters
        ----------
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By parameter: the lower limit in column 0, and the upper in column 1.
        """
        margin = critical_value(alpha, self.df_inference) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of ``params``, for up to 20,000 parameters.

        No other method forms this whole matrix.

        Returns
        -------
        DataFrame
            NaN in the row and the column of a parameter that has no estimate.
        """
        check_cov_size(len(names := self.layout.names))
        matrix, unestimated = self._cov_matrix(), self.params.isna().to_numpy()
        matrix[unestimated] = matrix[:, unestimated] = np.nan
        return pd.DataFrame(matrix, names, names, copy=False)

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear restrictions one at a time.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            As in `wald_test`.

        Returns
        -------
        ContrastResults
            statsmodels' table, with a row for each restriction. If there is nothing to test it has
            one row of NaN, and ``reason`` says why.
        """
        restriction = self._restriction(r_matrix)
        if len(restriction.values):
            effect, spread, df = self._separate_tests(restriction)
            statistic = (effect - restriction.values) / spread
        else:
            (effect, spread, statistic), df = np.full((3, 1), np.nan), None
        test = (
            ContrastResults(effect=effect, statistic=statistic, sd=spread, distribution="norm")
            if df is None
            else ContrastResults(effect=effect, t=statistic, sd=spread, df_denom=df)
        )
        test.reason = None if len(restriction.values) else self._unclear()
        return test

    def wald_test(self, r_matrix: Any, *, scalar: Literal[True] = True) -> WaldTest:
        """Test linear restrictions jointly.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            As in statsmodels: ``"rta = 0, L1_1[1994] = L1_1[1995]"``, a matrix ``R``, or
            ``(R, q)`` for ``R params = q``. A string may also name the whole matrices of layers,
            as in ``"L[1994] = L[1995] = L[1996]"``, or ``"B[1994] = B[1995]"`` in a blockmodel.
            These are compared in the dimensions that stand clear of the noise.
        scalar : True
            Accepted as in statsmodels; the statistic is always a scalar.

        Returns
        -------
        WaldTest
            With a NaN p-value and a ``reason`` if no dimension stands clear of the noise.

        Raises
        ------
        Refusal
            If a restriction names a parameter that cannot be tested, or the covariance of the
            restrictions is singular.

        Notes
        -----
        The statistic is ``(R b - q)' (R V R')^-1 (R b - q)`` for estimates ``b`` with covariance
        ``V``. Restrictions that follow from the others are dropped first.

        Examples
        --------
        >>> import mlnet
        >>> data = mlnet.simulate(40, 4, rank=2, rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, rank=2).fit()
        >>> test = results.wald_test("L[1] = L[2]")
        >>> test.df, test.pvalue < 0.05
        (4, True)
        """
        if not scalar:
            raise ValueError("scalar=False is not supported: the statistic is always a scalar")
        restriction = constraints.independent_rows(self._restriction(r_matrix))
        note = self._unclear() if restriction.whole_matrices else ""
        if not (count := len(restriction.values)):
            return WaldTest.impossible(restriction.text, note)
        wald = self._joint_test(restriction)
        if wald.rank < count:
            raise Refusal(
                f"the {count} restrictions cannot be tested jointly: their covariance has rank "
                f"{wald.rank}; test fewer at once"
            )
        return WaldTest(wald.statistic, count, wald.df, restriction.text, note)

    def f_test(self, r_matrix: Any) -> FTest:
        """`wald_test` with the statistic on the scale of F.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            As in `wald_test`.

        Returns
        -------
        FTest
            With ``fvalue``, ``pvalue``, ``df_num`` and ``df_denom``, as in statsmodels.

        Notes
        -----
        Under the small-sample correction this is the F statistic of `wald_test`, and has the same
        p-value. Otherwise it is the Wald statistic over the number of restrictions. ``df_denom`` is
        then ``df_resid`` if cells are taken to be independent, and infinite if they are clustered.
        """
        return FTest(self.wald_test(r_matrix), self._f_denominator)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        *,
        scalar: Literal[True] = True,
    ) -> TermTests:
        """Test each term of the model jointly over all its columns.

        A term of the formula is tested for being zero. The matrices of the layers make one more
        row, such as ``L[...] all equal``, which tests that they are the same in every layer. They
        are not tested against zero, since the positions would then be unidentified.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one column.
        extra_constraints : list of (str, restriction), optional
            Further rows, each a name and a restriction as in `wald_test`.
        combine_terms : list of str, optional
            Each string adds a row that tests all the terms whose names contain it, such as a
            variable with its interactions.
        scalar : True
            Accepted as in statsmodels.

        Returns
        -------
        TermTests
            Its ``table`` has a row for each term. The statistics are F if ``use_t``, and otherwise
            chi-square. A test that cannot be made has a NaN p-value and a ``reason``.

        Examples
        --------
        >>> import mlnet
        >>> data = mlnet.simulate(40, 4, rank=1, coef=[0.3], rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=1).fit()
        >>> results.wald_test_terms().table.df_constraint.to_dict()
        {'x1': 1, 'L[...] all equal': 3}
        """
        terms = {name: columns for name, columns in self._terms.items() if len(columns)}
        groups = {name: each for name, each in terms.items() if len(each) > 1 or not skip_single}
        tests = {name: self._zero_test(name, columns) for name, columns in groups.items()}
        tests |= self._matrix_tests()
        for text in [combine_terms] if isinstance(combine_terms, str) else combine_terms or ():
            if not (columns := [c for name, each in terms.items() if text in name for c in each]):
                raise ValueError(f"no term contains {text!r}; {near_matches(text, terms)}")
            tests[f"{text} (combined)" if text in tests else text] = self._zero_test(text, columns)
        for name, restriction in extra_constraints or ():
            tests[name] = self._attempt(constraints.parse(restriction, self.layout, self._tested))
        return TermTests(tests, self.use_t)

    @abstractmethod
    def summary(self, alpha: float = 0.05) -> Summary:
        """The report of the fit."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the results and their data to one file, which `mlnet.load` reads.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.
        """
        archive.write(path, self.file_kind, self._saved())

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    # What a subclass supplies.

    @abstractmethod
    def _cov_matrix(self) -> Array:
        """The covariance of all parameters, as a new array."""

    @abstractmethod
    def _joint_test(self, restriction: Restriction) -> Wald:
        """The Wald statistic of linearly independent restrictions."""

    @abstractmethod
    def _separate_tests(self, restriction: Restriction) -> tuple[Array, Array, Array | None]:
        """Each row's estimate, standard error and degrees of freedom, if those are finite."""

    def _saved(self) -> dict[str, Any]:
        """The contents of a saved file."""
        raise NotImplementedError

    def _unclear(self) -> str:
        """A sentence on the dimensions that tests leave out; empty if there are none."""
        return ""

    @property
    def _tested(self) -> Array:
        """Marks the entries of a matrix that lie in dimensions clear of the noise."""
        return np.ones(len(self.layout.entries), dtype=bool)

    @property
    def _testable(self) -> Array:
        """Marks the parameters that have a valid test."""
        entries = np.tile(self._tested, len(self.layout.matrices))
        return np.concatenate([np.ones(len(self.layout.covariates), dtype=bool), entries])

    @property
    def _terms(self) -> Mapping[str, Sequence[str]]:
        """The names of the parameters in each term, other than the matrices."""
        return {name: [name] for name in self.layout.covariates}

    @property
    def _f_denominator(self) -> float:
        """The denominator degrees of freedom of `f_test` without a small-sample correction."""
        return np.inf

    # Restrictions.

    def _restriction(self, r_matrix: Any) -> Restriction:
        restriction = constraints.parse(r_matrix, self.layout, self._tested)
        columns, names = restriction.columns, self.layout.names
        for column in columns[self.params.iloc[columns].isna()]:
            layer = self.layout.layer_of(column)
            cause = "" if layer is None else f": layer {layer} has no usable cell, or no edge"
            raise Refusal(f"{names[column]} has no estimate to test{cause}")
        for column in columns[self.bse.iloc[columns] == 0]:
            raise Refusal(f"{names[column]} has no sampling error to test against")
        for column in columns[~self._testable[columns]]:
            raise Refusal(
                f"{names[column]} belongs to a dimension that does not stand clear of the noise, "
                "so no test of it is valid; test whole matrices, or lower the rank"
            )
        return restriction

    def _attempt(self, restriction: Restriction) -> WaldTest:
        """`wald_test` for a table, in which one impossible test must not stop the others."""
        try:
            return self.wald_test(restriction)
        except Refusal as refusal:
            reason = f"{refusal}."
            return WaldTest.impossible(restriction.text, reason, len(restriction.values))

    def _zero_test(self, term: str, names: Sequence[str]) -> WaldTest:
        columns = np.unique(self.layout.names.get_indexer(names))
        count = len(columns)
        return self._attempt(Restriction(columns, np.eye(count), np.zeros(count), f"{term} = 0"))

    def _matrix_tests(self) -> dict[str, WaldTest]:
        layout = self.layout
        if len(layout.matrices) < 2 or not len(layout.entries):
            return {}
        entries = self.params.to_numpy()[len(layout.covariates) :].reshape(len(layout.matrices), -1)
        layers, name = np.flatnonzero(~np.isnan(entries[:, 0])), f"{layout.symbol}[...] all equal"
        if len(layers) < 2:
            return {}
        if (count := (len(layers) - 1) * int(self._tested.sum())) > MAX_TERM_RESTRICTIONS:
            reason = (
                f"{count:,} restrictions are too many to test at once, and the limit is "
                f"{MAX_TERM_RESTRICTIONS:,}; compare fewer layers."
            )
            return {name: WaldTest.impossible(name, reason, count)}
        return {name: self._attempt(constraints.equal_matrices(layout, layers, self._tested))}


def critical_value(alpha: float, df: Any) -> Any:
    """The critical value of a two-sided t-test."""
    return -special.stdtrit(df, checked_alpha(alpha) / 2)


def check_cov_size(size: int) -> None:
    """Refuse to form the covariance of too many parameters."""
    if size > MAX_COV_PARAMS:
        raise ValueError(
            f"the covariance of {size:,} parameters would take {8 * size**2 / 1e9:.1f} GB, and the "
            f"limit is {MAX_COV_PARAMS:,} parameters; use bse, t_test or wald_test"
        )
