"""Tests and intervals for whole graphs."""

from typing import Any

import numpy as np
import pandas as pd

from mlnet.arguments import flag, one_of, whole_number
from mlnet.blockmodels.base import GraphModel
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.results.base import critical_value
from mlnet.results.hypothesis import GraphTest
from mlnet.seeds import seed_from
from mlnet.spectral import bootstrap, motifs
from mlnet.spectral.memberships import find_blocks
from mlnet.spectral.spectrum import decompose

#: At mean degrees of 5 and 8, the 5% rank test rejects a true null up to a quarter of the time.
MIN_DEGREE = 15


def rank_test(
    graph: Any,
    rank: int,
    method: str = "bootstrap",
    *,
    draws: int = 50,
    directed: bool | None = None,
    self_loops: bool = False,
    rng: Any = 0,
) -> GraphTest:
    """Test that a graph's expected matrix has no more than a given rank.

    Parameters
    ----------
    graph
        As for `SpectralEmbedding`.
    rank : int
    method : {"bootstrap", "subsample"}
        The first compares the extreme eigenvalues of the residuals with those of graphs drawn from
        the fit, and needs binary edges and a mean degree of 15. The second sums a random subset of
        the residuals. It takes weights, but often has no power.
    draws : int
        The number of bootstrap samples, at least 19.
    directed, self_loops
        As for `SpectralEmbedding`.
    rng : seed or Generator

    Returns
    -------
    GraphTest
        The bootstrap gives a NaN p-value and a ``reason`` if fewer than ``rank`` dimensions stand
        clear of the noise.

    References
    ----------
    Lei, J. (2016). A goodness-of-fit test for stochastic block models. *Annals of Statistics* 44,
    401-424.

    *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and Inference*,
    Theorem 20.

    Examples
    --------
    >>> from mlnet.blockmodels import rank_test, sample_blockmodel
    >>> graph = sample_blockmodel([0] * 60 + [1] * 40, [[0.6, 0.1], [0.1, 0.5]], rng=0)
    >>> rank_test(graph, 1).pvalue < 0.001
    True
    """
    model = GraphModel(graph, "graph", directed, self_loops, None, None)
    by_draws = one_of(method, ("bootstrap", "subsample"), "method") == "bootstrap"
    model._require(f"rank_test with method={method!r}", one=True, binary=by_draws)
    rank, stream = model._checked_count(rank, "rank"), np.random.default_rng(rng)
    null = f"the expected matrix has rank {rank} at most"
    model._warn_of_left_out(3)
    with serial_blas():
        if not by_draws:
            return GraphTest(
                *bootstrap.rank_by_subsample(model.graphs, rank, stream), null, "normal"
            )
        if (degree := model.graphs.degrees.mean()) < MIN_DEGREE:
            raise Refusal(
                f"the mean degree is {degree:.1f}, and below {MIN_DEGREE} the bootstrap rejects "
                "too often; use SpectralEmbedding with rank='auto', or goodness_of_fit"
            )
        outcome = bootstrap.rank_by_bootstrap(
            model.graphs, rank, whole_number(draws, "draws", 19), stream
        )
    reason = (
        f"Fewer than {rank} dimensions stand clear of the noise, so graphs drawn from this fit "
        "would be unlike the data; test a lower rank."
    )
    reference = f"Tracy-Widom, scaled by {draws} draws"
    return GraphTest(*outcome, null, reference, reason if np.isnan(outcome.pvalue) else None)


def membership_test(
    first: Any,
    second: Any,
    n_blocks: int,
    degree_corrected: bool = False,
    *,
    draws: int = 50,
    directed: bool | None = None,
    self_loops: bool = False,
    rng: Any = 0,
) -> GraphTest:
    """Test that two binary graphs have the same blocks, whatever their block matrices.

    Parameters
    ----------
    first, second
        Graphs on the same nodes, as for `SpectralEmbedding`.
    n_blocks : int
    degree_corrected : bool
        Give each node a degree parameter, which the null holds equal in the two graphs.
    draws : int
        The number of bootstrap samples, at least 19.
    directed, self_loops
        As for `SpectralEmbedding`.
    rng : seed or Generator

    Returns
    -------
    GraphTest

    Notes
    -----
    The statistic is the Procrustes distance between the graphs' leading eigenvectors. It is
    standardised by pairs of graphs drawn from their joint blockmodel.

    References
    ----------
    *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and Inference*,
    Theorem 21.
    """
    model = GraphModel([first, second], "the pair of graphs", directed, self_loops, None, None)
    model._require("membership_test", binary=True)
    count, draws = model._checked_count(n_blocks, "n_blocks", 2), whole_number(draws, "draws", 19)
    if not model.layer_has_edges.all():
        raise Refusal("one of the graphs has no edge")
    pair, seed = model.graphs, seed_from(rng)
    with serial_blas():
        spectra = [decompose(a, count, pair.symmetric) for a in pair.layers]
        for which, spectrum in zip(("first", "second"), spectra, strict=True):
            if not spectrum.clear.all():
                raise Refusal(
                    f"the {which} graph has {spectrum.clear.sum()} dimensions that stand clear of "
                    f"the noise, and the test needs n_blocks={count}; use fewer blocks"
                )
        blocks, _ = find_blocks(pair, count, flag(degree_corrected, "degree_corrected"), 50, seed)
        outcome = bootstrap.same_memberships(blocks, spectra, draws, np.random.default_rng(seed))
    model._warn_of_left_out(3)
    return GraphTest(*outcome, f"the graphs have the same {count} blocks", f"{draws} draws")


def subgraph_frequencies(
    graph: Any, alpha: float = 0.05, per_density: bool = False
) -> pd.DataFrame:
    """The frequencies of edges, two-stars and triangles, with confidence intervals.

    A frequency is the chance that given nodes have a motif's edges, whatever other edges they have.
    The nodes are taken as a sample, and the intervals are conservative where they are much alike.

    Parameters
    ----------
    graph
        Binary and undirected.
    alpha : float
        The intervals cover with probability ``1 - alpha``.
    per_density : bool
        Divide each by the density to the power of its number of edges.

    Returns
    -------
    DataFrame
        By motif: ``estimate``, ``bse``, ``lower`` and ``upper``.

    References
    ----------
    Bickel, P. J., Chen, A. and Levina, E. (2011). The method of moments and degree distributions
    for network models. *Annals of Statistics* 39, 2280-2301.
    """
    model = GraphModel(graph, "graph", None, False, None, None)
    model._require("subgraph_frequencies", one=True, binary=True, undirected=True)
    if not model.all_graphs.degrees.any():
        raise Refusal("the graph has no edge")
    values, covariance = motifs.frequencies(model.all_graphs, flag(per_density, "per_density"))
    errors = np.sqrt(np.diag(covariance))
    margin = critical_value(alpha, np.inf) * errors
    columns = {
        "estimate": values,
        "bse": errors,
        "lower": values - margin,
        "upper": values + margin,
    }
    return pd.DataFrame(columns, pd.Index(list(motifs.MOTIFS), name="motif"))
