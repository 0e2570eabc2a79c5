"""The results of a latent space model. Most methods are in `interface`, by subject."""

import os
from typing import Any

import pandas as pd

from mlnet.report.summary import Summary
from mlnet.results import storage
from mlnet.results.covariance_types import choose_grouping
from mlnet.results.interface.cells import CellMethods
from mlnet.results.interface.layers import LayerMethods
from mlnet.results.interface.nodes import NodeMethods
from mlnet.results.interface.reporting import ReportingMethods
from mlnet.results.overview import summarize


class LSMResults(NodeMethods, LayerMethods, CellMethods, ReportingMethods):
    """A fitted multilayer latent space model, as `MultilayerLSM.fit` returns it.

    ``params`` holds the covariates, then each layer's connection matrix row by row, with names
    such as ``L1_2[1992]``.

    Attributes
    ----------
    model : MultilayerLSM or Mode3LSM
        With any ranks that were chosen.
    method, cov_type : str
    rank, degree_rank : (int, int)
        The ranks of the fit, whether given or chosen. ``degree_rank`` is ``None`` for free effects.
    family : Family or list of Family
        With any estimated ``var_power`` or ``alpha``.
    converged : bool
    iterations : int
    penalty : float
        The penalty that was used.
    plan : Plan
        Which corrections ran, how the starts ended, and the diagnostics behind those choices.
    clarity, clear_dimensions : (k1,) and (k2,) arrays
        Each dimension's strength over the most that noise alone would reach, and whether that ratio
        passes 1. Tests of matrices and of nodes use only the dimensions that do.
    degree_test : ScoreTest or None
        The score test of ``degree_rank`` against free degree effects.
    orthogonality : Orthogonality or None
        How far the data are from what the published method assumes.
    use_t : bool
        Whether intervals and tests use estimated degrees of freedom.
    nobs : int
        The cells in the likelihood. An undirected pair counts once.
    n_set_aside : int
        The observed cells that were left out because a degree or pair effect is infinite.
    df_model, df_resid : int
        As in statsmodels, ``df_model`` is the number of free parameters less one.

    Notes
    -----
    The term ``Theta L_t Phi'`` fixes its factors only up to a change of axes, so they are
    normalised. Positions are centred, with ``Theta'Theta = n I``; ``sum_t L_t L_t'`` and
    ``sum_t L_t' L_t`` are diagonal and decreasing; and the sign of each dimension gives its
    positions a positive third moment.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(40, 4, rank=2, coef=[0.3], rng=0)
    >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=2).fit()
    >>> list(results.params.index[:3])
    ['x1', 'L1_1[0]', 'L1_2[0]']
    >>> results.connection.shape, results.sender_positions.shape
    ((4, 2, 2), (40, 2))
    >>> results.compare_layers(1, 2).pvalue < 0.05
    True
    """

    def get_robustcov_results(self, cov_type: str, **cov_kwds: Any) -> "LSMResults":
        """The same estimates under another covariance, without a refit.

        Parameters
        ----------
        cov_type : str
        **cov_kwds
            As in `MultilayerLSM.fit`.

        Returns
        -------
        LSMResults
            What ``fit`` would have returned with these options. This object is unchanged.

        Examples
        --------
        >>> import mlnet
        >>> results = mlnet.MultilayerLSM(mlnet.simulate(40, 4, rng=0).endog, rank=2).fit()
        >>> two_way = results.get_robustcov_results("cluster", groups=("sender", "receiver"))
        >>> two_way.params.equals(results.params)
        True
        """
        grouping = choose_grouping(self.model, cov_type, cov_kwds, self.method)
        other = LSMResults(
            self.model, self.sample, self.estimate, self.method, grouping, self.ranks_chosen
        )
        other.fitted, other.covariance = self.fitted, self.fitted.covariance(grouping)
        return other

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the fit, the estimates, the largest changes and what was set aside.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html()``, ``as_latex()`` and ``as_csv()``.
        """
        return summarize(self, alpha)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table of ``params``.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By parameter: ``term``, ``layer``, ``coef``, ``bse``, ``tvalue``, ``pvalue``, ``lower``
            and ``upper``.
        """
        layout, interval = self.layout, self.conf_int(alpha)
        labels = [None] if layout.common else list(self.model.layers)
        varying = {
            name: (term, layer)
            for term, names in layout.varying.items()
            for name, layer in zip(names, self.model.layers, strict=True)
        }
        rows = [varying.get(name, (name, None)) for name in layout.covariates]
        rows += [(stem, layer) for layer in labels for stem in layout.stems]
        columns = {
            "term": [term for term, _ in rows],
            "layer": pd.array([layer for _, layer in rows], object),
            "coef": self.params,
            "bse": self.bse,
            "tvalue": self.tvalues,
            "pvalue": self.pvalues,
        }
        return pd.DataFrame(columns | {"lower": interval[0], "upper": interval[1]})

    def save(self, path: str | os.PathLike[str], include_data: bool = True) -> None:
        """Write the results to one file, which `mlnet.load` reads.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.
        include_data : bool
            Without the data, tables, figures and the tests over layers still work, but for the
            ``"constant"`` null. Whatever needs the cells then says so.
        """
        storage.write(self, path, include_data)
