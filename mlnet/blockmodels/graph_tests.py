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

#: At mean degrees of 5 and 8, the 5% rank test was measured to reject up to a quarter of the time.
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
    """Test that a graph's expected matrix has no more than this rank.

    Parameters
    ----------
    graph
        As for `SpectralEmbedding`.
    method : {"bootstrap", "subsample"}
        The first sets the residuals' largest values against those of ``draws`` graphs from the fit,
        and needs binary edges and a mean degree of 15. The second is Theorem 20. It takes weights,
        but sees a further dimension only through the sum of its entries, so it often has no power.
    """
    model = GraphModel(graph, "graph", directed, self_loops, None, None)
    by_draws = one_of(method, ("bootstrap", "subsample"), "method") == "bootstrap"
    model.require(f"rank_test with method={method!r}", one=True, binary=by_draws)
    rank, stream = model.checked_count(rank, "rank"), np.random.default_rng(rng)
    null = f"the expected matrix has rank {rank} at most"
    model.warn_of_left_out(3)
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
        verdict = bootstrap.rank_by_bootstrap(
            model.graphs, rank, whole_number(draws, "draws", 19), stream
        )
    reason = (
        f"Fewer than {rank} dimensions stand clear of the noise, so graphs drawn from this fit "
        "would be unlike the data; test a lower rank."
    )
    reference = f"Tracy-Widom, scaled by {draws} draws"
    return GraphTest(*verdict, null, reference, reason if np.isnan(verdict.pvalue) else None)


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
    """Test that two binary graphs have the same blocks, whatever their block matrices: Theorem 21.

    With ``degree_corrected`` the null also holds each node's degree parameter fixed. The distance
    between the graphs' leading vectors is set against ``draws`` pairs from their joint fit.
    """
    model = GraphModel([first, second], "the pair of graphs", directed, self_loops, None, None)
    model.require("membership_test", binary=True)
    count, draws = model.checked_count(n_blocks, "n_blocks", 2), whole_number(draws, "draws", 19)
    if not model.filled.all():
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
        verdict = bootstrap.same_memberships(blocks, spectra, draws, np.random.default_rng(seed))
    model.warn_of_left_out(3)
    return GraphTest(*verdict, f"the graphs have the same {count} blocks", f"{draws} draws")


def subgraph_frequencies(
    graph: Any, alpha: float = 0.05, per_density: bool = False
) -> pd.DataFrame:
    """The frequencies of edges, two-stars and triangles, with intervals: Theorem 17.

    A frequency is the chance that given nodes have a motif's edges, whatever other edges they have.
    The nodes are taken as a sample, and the intervals are conservative where they are much alike.

    Parameters
    ----------
    graph
        Binary and undirected.
    per_density : bool
        Divide each by the density to the power of its number of edges.
    """
    model = GraphModel(graph, "graph", None, False, None, None)
    model.require("subgraph_frequencies", one=True, binary=True, undirected=True)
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
