"""Which options go together, and which estimator they call for."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mlnet.arguments import flag, one_of, whole_number
from mlnet.data.network import Network
from mlnet.design.sample import Sample
from mlnet.design.shape import ModelShape, Ranks
from mlnet.engine.source import Source
from mlnet.engine.sweep import available_cores
from mlnet.errors import Refusal
from mlnet.results.lsm import LSMResults

#: From this many cells on, sweeps run in single precision for as long as that is enough.
LARGE = 1_000_000


def rank_pair(value: Any, argument: str, least: int = 0) -> Ranks:
    """``(sender, receiver)`` from one integer or two."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{argument} must be an integer or a pair of them; got {value!r}")
    return whole_number(pair[0], argument, least), whole_number(pair[1], argument, least)


def pair_effects(value: Any) -> bool | str:
    """``True``, ``False`` or ``"symmetric"``."""
    if isinstance(value, str):
        return one_of(value, ("symmetric", True, False), "pair_effects")
    return flag(value, "pair_effects")


def check_ranks(form: ModelShape, n_layers: int, n_nodes: Sequence[int], symmetric: bool) -> None:
    """Refuse ranks that no data with this many layers and nodes could identify."""
    rank, degree_rank = form.rank, form.degree_rank
    for argument, pair in (("rank", rank), ("degree_rank", degree_rank)):
        if symmetric and pair and pair[0] != pair[1]:
            raise ValueError(
                f"an undirected network has one {argument}, not {pair}; give one number, or pass "
                "directed=True"
            )
    if form.common and rank[0] != rank[1]:
        raise ValueError(f"a common connection matrix has one rank, not {rank}; give one number")
    if max(rank) > n_layers * min(rank):
        raise ValueError(
            f"rank={rank} is impossible with {n_layers} layers: neither side's rank can exceed "
            "the number of layers times the other's"
        )
    if degree_rank and max(degree_rank) > n_layers:
        raise ValueError(f"degree_rank={max(degree_rank)} exceeds the {n_layers} layers")
    for k, extra, count in zip(rank, degree_rank or (0, 0), n_nodes, strict=True):
        if k + extra > max(count - 2, 0):
            both = f" with degree_rank={extra}" * bool(extra)
            raise ValueError(
                f"rank={k}{both} is too large for {count} nodes, which allow {max(count - 2, 0)} "
                "dimensions at most"
            )


def check_layer_rank(layer_rank: int, n_entries: int, n_layers: int) -> None:
    """Refuse a rank that matrices of this size cannot have across this many layers."""
    if layer_rank > min(n_entries, n_layers):
        raise ValueError(
            f"layer_rank={layer_rank} is impossible for {n_layers} matrices of {n_entries} free "
            "entries"
        )


def check_structure(form: ModelShape, unknown: Collection[str], source: Source) -> None:
    """Refuse a model that no estimator fits. The ``unknown`` ranks are still to be chosen."""
    restricted = form.degree_rank is not None or "degree_rank" in unknown
    way_out = "MultilayerLSM with degree_rank=None" if form.mode3 else "degree_rank=None"
    if restricted and source.absorbed:
        raise ValueError(f"pair_effects need free degree effects; use {way_out}")
    if source.absorbed and (form.common or source.shape[0] < 2):
        absorbed = "a common connection matrix" if form.common else "a single layer"
        raise ValueError(f"pair effects absorb {absorbed}; use pair_effects=False")
    if restricted and source.covariates:
        raise ValueError(f"covariates need free degree effects; use {way_out}")
    if restricted and form.common:
        raise ValueError(f"common_connection needs free degree effects; use {way_out}")
    if restricted and "rank" not in unknown and not any(form.rank):
        raise ValueError(
            f"rank=0 leaves nothing to {'estimate' if form.mode3 else 'fuse'}; use {way_out}"
        )


def forms_to_try(
    chosen: ModelShape, unknown: Collection[str], method: str | None
) -> list[ModelShape]:
    """The chosen ranks, then free degree effects if those may stand in where fusion refuses."""
    free = chosen._replace(degree_rank=None)
    if chosen.mode3 or chosen == free:
        return [chosen]
    if not any(chosen.rank) or method == "joint":
        return [free]
    return [chosen, free] if "degree_rank" in unknown and method is None else [chosen]


def choose_method(method: str | None, form: ModelShape, network: Network) -> str:
    """The estimator that goes with the class and the degree effects."""
    one_of(method, (None, "joint", "fusion", "published", "mode3"), "method")
    if form.mode3 != (method == "mode3") and method is not None:
        raise ValueError(
            f"method={method!r} belongs to {'MultilayerLSM' if form.mode3 else 'Mode3LSM'}"
        )
    if form.mode3:
        return "mode3"
    if form.degree_rank is None and method not in (None, "joint"):
        raise ValueError(
            f"method={method!r} needs a degree_rank; give the model one, or use method='joint'"
        )
    if form.degree_rank is not None and method == "joint":
        raise ValueError(
            "method='joint' needs free degree effects; use degree_rank=None, or method='fusion'"
        )
    if method == "published" and not network.likelihood.canonical:
        raise ValueError(
            "method='published' keeps to the paper's canonical links: Gaussian, Poisson and logit; "
            "use method='fusion'"
        )
    if method == "published" and network.source.is_weighted:
        raise ValueError("method='published' has no weights, as in the paper; use method='fusion'")
    return method or ("joint" if form.degree_rank is None else "fusion")


def check_enough_layers(results: LSMResults) -> None:
    """Refuse pair effects whose bias, of order ``1 / T``, leaves too much of the next order.

    Under a log or identity link they cause none.
    """
    in_errors, likelihood = np.abs(results.bias / results.bse), results.model.likelihood
    if not results.model.pair_effects or likelihood.linear or likelihood.log_link:
        return
    counts = results.sample.absorbed_counts * results.sample.source.absorbed.multiplicity
    n_cells = counts[counts > 0].mean()
    if (
        left := np.nanmax(in_errors.to_numpy(), initial=0) / n_cells
    ) > results.plan.policy.max_bias_left:
        raise Refusal(
            f"with {n_cells:.0f} observations for each, pair effects bias the estimates under this "
            f"link so much that about {left:.1f} standard errors would be left after the "
            "correction; use pair_effects=False, or the Poisson or Gaussian family"
        )


def choose_threads(n_jobs: int | None) -> int:
    """The number of threads; ``None`` and ``-1`` mean one for each core."""
    return available_cores() if n_jobs in (None, -1) else whole_number(n_jobs, "n_jobs", 1)


def default_tolerance(source: Source, method: str | None) -> float:
    """On large data the decrement is spread over so many parameters that each holds almost none."""
    if source.y.size >= LARGE:
        return 1e-3
    # No later solve takes the published estimator the rest of the way.
    return 1e-13 if method == "published" else 1e-9


def working_precision(sample: Sample) -> type[np.floating[Any]]:
    """Single precision for large data whose squares it can hold."""
    source = sample.source
    means = np.abs(sample.totals.rows) / np.maximum(sample.counts.rows, 1)
    fits = 1e-8 < means.max() < 1e8
    return np.float32 if source.y.size >= LARGE and fits else np.float64
