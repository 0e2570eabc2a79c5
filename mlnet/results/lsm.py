"""One results class for every estimator."""

import os
from functools import cached_property

from mlnet.report.summary import Summary
from mlnet.results import storage
from mlnet.results.changes import Change, largest_changes
from mlnet.results.figures import FigureResults
from mlnet.results.overview import summarize
from mlnet.results.prediction import PredictionResults


class LSMResults(FigureResults, PredictionResults):
    """A fitted multilayer latent space model.

    ``params`` holds the covariates, then each layer's connection matrix row by row, with names
    such as ``L1_2[1992]``. Positions are centred with ``Theta'Theta = n I``; ``sum_t L_t L_t'``
    and ``sum_t L_t' L_t`` are diagonal and decreasing; and the sign of each dimension gives its
    positions a positive third moment.

    Attributes
    ----------
    method, cov_type : str
    rank, degree_rank
        Those of the fit, whether given or chosen.
    family
        The family, or the list of them, with any estimated ``alpha``.
    converged : bool
    iterations : int
    penalty : float
        The penalty that was used.
    plan : Plan
        Which corrections ran, how the starts ended, and the diagnostics behind those choices.
    clarity, clear_dimensions : (k1,) and (k2,) arrays
        Each dimension's strength over the most that noise would reach, and whether it passes 1.
    degree_test : ScoreTest or None
        The score test of ``degree_rank`` against free degree effects.
    orthogonality : Orthogonality or None
        How far the data are from what the published method assumes.
    use_t : bool
        Whether intervals and tests use estimated degrees of freedom.
    nobs : int
        The cells in the likelihood. An undirected pair counts once.
    n_set_aside : int
        The observed cells that were left out because a degree effect is infinite.
    df_model, df_resid : int
        As in statsmodels, ``df_model`` is the number of free parameters less one.
    """

    @cached_property
    def largest_changes(self) -> tuple[list[Change], int]:
        """The pairs of layers that differ most, and the number of pairs they were picked from."""
        return largest_changes(self)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the fit, the estimates, the largest changes and what was set aside."""
        return summarize(self, alpha)

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def save(self, path: str | os.PathLike[str], include_data: bool = True) -> None:
        """Write the results to one file, which `mlnet.load` reads.

        Without the data, tables, figures and the tests over layers still work, but for the
        ``"constant"`` null. What needs the cells then says so.
        """
        storage.write(self, path, include_data)
