"""Which options go together, and which estimator they call for."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from mlnet.data.labels import near_matches
from mlnet.engine.source import Source
from mlnet.engine.sweep import available_cores
from mlnet.errors import Refusal
from mlnet.estimators import plan
from mlnet.estimators.fusion import fit_fusion
from mlnet.estimators.joint import fit_joint
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample
from mlnet.families import Likelihood
from mlnet.inference.estimate import Estimate, Plan
from mlnet.inference.pair_block import CovType
from mlnet.predictor.structure import Structure

Ranks = tuple[int, int]

#: From this many cells on, sweeps run in single precision for as long as that is enough.
LARGE = 1_000_000


def one_of(value: Any, choices: Collection[Any], argument: str) -> Any:
    """The value, if it is among the choices."""
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        raise ValueError(f"unknown {argument} {value!r}; {near_matches(value, choices)}")
    return value


def flag(value: Any, argument: str, optional: bool = False) -> Any:
    """A truth value, or ``None`` if that is allowed."""
    if value is None and optional:
        return None
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False{' or None' * optional}; got {value!r}")
    return bool(value)


def whole_number(value: Any, argument: str, least: int) -> int:
    """An integer of at least the given size."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} must be an integer; got {value!r}")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}; got {value}")
    return int(value)


def not_negative(value: Any, argument: str) -> float | None:
    """A finite number that is zero or more, or ``None``."""
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise ValueError(f"{argument} must be a number that is not negative; got {value!r}")
    return None if value is None else float(value)


def rank_pair(value: Any, argument: str, least: int) -> Ranks:
    """``(sender, receiver)`` from one integer or two."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{argument} must be an integer or a pair of them; got {value!r}")
    return whole_number(pair[0], argument, least), whole_number(pair[1], argument, least)


def check_ranks(
    rank: Ranks, degree_rank: Ranks | None, n_layers: int, n_nodes: Ranks, symmetric: bool
) -> None:
    """Refuse ranks that no data with this many layers and nodes could identify."""
    for argument, pair in (("rank", rank), ("degree_rank", degree_rank)):
        if symmetric and pair and pair[0] != pair[1]:
            raise ValueError(
                f"an undirected network has one {argument}, not {pair}; give one number, or pass "
                "directed=True"
            )
    if max(rank) > n_layers * min(rank):
        raise ValueError(
            f"rank={rank} is impossible with {n_layers} layers: neither side's rank can exceed "
            "the number of layers times the other's"
        )
    if degree_rank and not any(rank):
        raise ValueError("rank=0 leaves nothing to fuse; use degree_rank=None")
    if degree_rank and max(degree_rank) > n_layers:
        raise ValueError(f"degree_rank={max(degree_rank)} exceeds the {n_layers} layers")
    for k, extra, count in zip(rank, degree_rank or (0, 0), n_nodes, strict=True):
        if k and k + extra > count - 2:
            both = f" with degree_rank={extra}" * bool(extra)
            raise ValueError(
                f"rank={k}{both} is too large for {count} nodes, which allow {max(count - 2, 0)} "
                "dimensions at most"
            )


def check_structure(degree_rank: Ranks | None, has_covariates: bool) -> None:
    """Refuse a model that no estimator fits."""
    if degree_rank and has_covariates:
        raise ValueError("covariates need free degree effects; use degree_rank=None")


def choose_method(method: str | None, degree_rank: Ranks | None) -> str:
    """The estimator that goes with the degree effects."""
    fitting = "fusion" if degree_rank else "joint"
    if one_of(method, (None, "joint", "fusion"), "method") not in (None, fitting):
        raise ValueError(
            "method='joint' needs free degree effects; use degree_rank=None, or method='fusion'"
            if degree_rank
            else "method='fusion' needs a degree_rank; give the model one, or use method='joint'"
        )
    return fitting


def choose_covariance(cov_type: str | None, cov_kwds: Any) -> tuple[CovType, bool]:
    """The covariance type, and whether it takes the small-sample correction."""
    chosen = one_of("pair" if cov_type is None else cov_type, get_args(CovType), "cov_type")
    options = dict(cov_kwds or {})
    if options and chosen != "pair":
        raise ValueError(f"cov_type={chosen!r} takes no cov_kwds")
    for key in options:
        one_of(key, ["use_correction"], "key of cov_kwds")
    return chosen, chosen == "pair" and flag(options.get("use_correction", True), "use_correction")


def check_covariance_holds(record: Plan, use_correction: bool) -> None:
    """Refuse the default covariance where only its exact form would hold, and that is too big."""
    if use_correction and record.influence == "blockwise" and plan.is_dominated(record.diagnostics):
        raise Refusal(
            "a few heavy pairs that persist across layers carry this fit, and only the joint "
            "likelihood's exact covariance gives valid intervals then; it needs degree_rank=None "
            f"and at most {plan.MOST_BYTES / 1e9:g} GB, which grows as T n^2. Keep fewer nodes or "
            "layers, or pass cov_kwds={'use_correction': False} for the plain sandwich, which "
            "undercovers"
        )


def choose_threads(n_jobs: int | None) -> int:
    """The number of threads; ``None`` and ``-1`` mean one for each core."""
    return available_cores() if n_jobs in (None, -1) else whole_number(n_jobs, "n_jobs", 1)


def default_tolerance(source: Source) -> float:
    """On large data the decrement is spread over so many parameters that each holds almost none."""
    return 1e-3 if source.y.size >= LARGE else 1e-9


def working_precision(sample: Sample) -> type[np.floating[Any]]:
    """Single precision for large data whose squares it can hold."""
    source = sample.source
    means = np.abs(sample.totals.rows) / np.maximum(sample.counts.rows, 1)
    sizes = [means.max(), *source.covariate_sizes]
    fits = all(1e-8 < size < 1e8 for size in sizes)
    return np.float32 if source.y.size >= LARGE and fits else np.float64


def estimate(
    sample: Sample,
    likelihood: Likelihood,
    rank: Ranks,
    degree_rank: Ranks | None,
    settings: Settings,
    start: Structure | None,
) -> Estimate:
    """Run the estimator that goes with the degree effects."""
    if degree_rank is None:
        return fit_joint(sample, likelihood, rank, settings, start)
    return fit_fusion(sample, likelihood, rank, degree_rank, settings, start)
