"""The keys under which the results of a latent space model are saved.

In each record the key in the file is on the left, and must never change. The attribute is on the
right, and follows any renaming. A new attribute that has a default needs one new line here.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.data.formula import Coding, Term
from mlnet.data.frame import FormulaData, Origin
from mlnet.data.network import Network
from mlnet.design.covariates import Conditioning
from mlnet.design.redundancy import Redundancy
from mlnet.design.sample import Sample
from mlnet.design.shape import ModelShape
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Source
from mlnet.engine.storage import SparseLayers
from mlnet.engine.sweep import Sides, available_cores
from mlnet.estimators.scree import Scree
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Estimate
from mlnet.inference.expansions.base import Orthogonality
from mlnet.inference.influence.base import Blocks, Directions, Influence, SharedInfluence
from mlnet.inference.influence.jacobian import Jacobian, PartialledJacobian
from mlnet.inference.influence.pair_shifts import PairShifts
from mlnet.inference.influence.varying_scores import VaryingScores
from mlnet.inference.leverage import Leverage
from mlnet.inference.plan import Plan
from mlnet.optimize.point import FittedPredictor
from mlnet.policy import Policy
from mlnet.predictor.pair_effects import PairEffects, SymmetricPairEffects
from mlnet.predictor.structure import Structure
from mlnet.results.changes import Change
from mlnet.results.layers.comparisons import Differences
from mlnet.results.stored_covariance import CovarianceParts
from mlnet.storage.families import likelihood_from_dict, likelihood_to_dict
from mlnet.storage.labels import frame_from_dict, frame_to_dict, index_from_dict, index_to_dict
from mlnet.storage.records import PLAIN, Codec, by_name, one_of, parts, record, sequence
from mlnet.storage.scalars import scalar_from_json, scalar_to_json


class Saved(NamedTuple):
    """All that a file holds, under the names that the model and the results give it.

    Attributes
    ----------
    covariance, largest_changes, scree, adjacent, residual_power
        They are stored only where they could not be computed again.
    unlimited_df
        The degrees of freedom may pass the number of clusters, as in format version 1.
    """

    network: Network
    form: ModelShape
    layer_rank: int | None
    terms: dict[str, Term]
    omitted: list[str]
    origin: Origin | None
    formula_data: FormulaData | None
    sample: Sample
    estimate: Estimate
    method: str
    grouping: Grouping
    ranks_chosen: bool
    reported: tuple[Structure, Array | None]
    deviance: float
    llf: float
    layer_scales: Array
    covariance: CovarianceParts | None = None
    unlimited_df: bool = False
    largest_changes: tuple[list[Change], int] | None = None
    scree: Scree | None = None
    adjacent: dict[str, Differences] | None = None
    residual_power: tuple[float, float] | None = None
    references: Mapping[str, int] = MappingProxyType({})


def _read_policy(saved: dict[str, Any]) -> Policy:
    """Its keys are its public keywords. Those that this version lacks are passed over."""
    known = {field.name: saved[field.name] for field in fields(Policy) if field.name in saved}
    known |= {name: tuple(value) for name, value in known.items() if isinstance(value, list)}
    return Policy(**known)


def _write_constant(value: Any) -> dict[str, Any]:
    if type(value) in (list, tuple):
        return {"list" if isinstance(value, list) else "tuple": list(map(_write_constant, value))}
    return {"array": value} if type(value) is np.ndarray else {"scalar": scalar_to_json(value)}


def _read_constant(saved: dict[str, Any]) -> Any:
    ((key, value),) = saved.items()
    if key in ("list", "tuple"):
        return (list if key == "list" else tuple)(map(_read_constant, value))
    return value if key == "array" else scalar_from_json(value)


def _read_constants(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: _read_constant(each) for name, each in saved.items()}


def _write_constants(constants: dict[str, Any]) -> dict[str, Any]:
    """One that cannot be stored is left out, and is looked up among the caller's names."""
    saved = {}
    for name, value in constants.items():
        with suppress(TypeError):
            saved[name] = _write_constant(value)
    return saved


TUPLE = sequence()
INDEX = Codec(index_to_dict, index_from_dict)
LIKELIHOOD = Codec(likelihood_to_dict, likelihood_from_dict)
SIDES = record(Sides, senders="rows", receivers="columns")

# The data.

SPARSE_LAYERS = record(
    SparseLayers,
    values="values",
    columns="columns",
    row_starts="starts",
    shape=("shape", TUPLE),
    senders="senders",
    receivers="receivers",
)
ABSORBED = one_of(
    none=record(AbsorbedEffects),
    pairs=Codec(lambda effects: effects.shape, lambda shape: PairEffects(*shape), PairEffects),
    symmetric_pairs=Codec(
        lambda effects: effects.shape[0], SymmetricPairEffects, SymmetricPairEffects
    ),
)
PRECISION = Codec(
    lambda dtype: np.dtype(dtype).name, {"float32": np.float32, "float64": np.float64}.__getitem__
)
SOURCE = record(
    Source,
    response=("y", one_of(sparse=SPARSE_LAYERS)),
    covariates=("covariates", TUPLE),
    varying="varying",
    offset="offset",
    trials="trials",
    weights="weights",
    weight_unit="weight_unit",
    missing="mask",
    has_nan="has_nan",
    self_loops="self_loops",
    undirected="symmetric",
    bipartite="bipartite",
    absorbed=("absorbed", ABSORBED),
    pairs_used="pairs",
    senders_used="senders",
    receivers_used="receivers",
    without_data="dropped",
    precision=("dtype", PRECISION),
    # A loaded result uses the cores of the machine that it is on.
    threads=("n_jobs", Codec(int, lambda _: available_cores())),
)
NETWORK = record(
    Network,
    cells=("source", SOURCE),
    likelihood=("likelihood", LIKELIHOOD),
    nodes=("nodes", parts(senders=INDEX, receivers=INDEX)),
    layers=("layers", INDEX),
    layer_order="sequence",
    covariates="exog",
    offset="offset",
    n_observed="n_observed",
    n_missing="n_missing",
    axes=("axes", TUPLE),
)
SAMPLE = record(
    Sample,
    cells=("source", SOURCE),
    counts=("counts", SIDES),
    totals=("totals", SIDES),
    limits=("limits", SIDES),
    absorbed_counts="absorbed_counts",
    absorbed_limits="absorbed_limits",
)

# The model.

SHAPE = record(
    ModelShape,
    rank=("rank", TUPLE),
    degree_rank=("degree_rank", TUPLE),
    common_connection="common",
    mode3="mode3",
)
TERM = record(Term, columns=("columns", TUPLE), factors=("factors", Codec(sorted, frozenset)))
ORIGIN = record(
    Origin,
    formula="formula",
    response="response",
    label_columns=("keys", by_name(Codec(scalar_to_json, scalar_from_json))),
    n_absent="n_absent",
    absent="absent",
    stateful="learnt",
    n_unshifted="n_unshifted",
)
CODING = record(
    Coding,
    variables=("variables", Codec(frame_to_dict, frame_from_dict)),
    rows_used="used",
    external=("external", TUPLE),
    constants=("constants", Codec(_write_constants, _read_constants)),
    inputs=("inputs", by_name(TUPLE)),
    levels=("levels", by_name(INDEX)),
    columns="columns",
)
FORMULA_DATA = record(
    FormulaData, coding=("coding", CODING), row_cells="cells", offsets="offsets", derived="derived"
)

# The influence of each cell.

PREDICTOR = record(
    FittedPredictor,
    cells=("source", SOURCE),
    likelihood=("likelihood", LIKELIHOOD),
    factors=("low_rank", SIDES),
    coef="coef",
)
DIRECTIONS = record(Directions, factors=("low_rank", SIDES), coef="coef")
BLOCKS = record(Blocks, connection="connection", senders="sender", receivers="receiver")
JACOBIAN = record(
    Jacobian,
    senders="sender",
    receivers="receiver",
    matrices="matrices",
    free_entries="free_entries",
    free_rows=("movable", TUPLE),
    free_effects="free_effects",
    n_coef="n_coef",
)
PARTIALLED = record(
    PartialledJacobian, jacobian=("jacobian", JACOBIAN), slopes="slopes", shifts="shifts"
)
PAIR_SHIFTS = record(PairShifts, jacobian=("jacobian", JACOBIAN), shifts="shifts", slopes="slopes")
VARYING_SCORES = record(
    VaryingScores,
    residuals=("residuals", DIRECTIONS),
    layers_used="kept",
    pairs=("pairs", PAIR_SHIFTS),
    before=("before", one_of(linear=DIRECTIONS, partialled=PARTIALLED)),
)
SHARED = record(
    SharedInfluence,
    directions=(
        "directions",
        one_of(linear=DIRECTIONS, partialled=PARTIALLED, varying=VARYING_SCORES),
    ),
    coef="coef",
    loadings=("response", BLOCKS),
)
LEVERAGE = record(Leverage, variance=("variance", one_of(factors=SIDES)), limit="limit")
CONDITIONING = record(
    Conditioning,
    basis="basis",
    senders="sender",
    receivers="receiver",
    absorbed="absorbed",
    varying="varying",
)
INFLUENCE = record(
    Influence,
    predictor=("surface", PREDICTOR),
    connection=("connection", DIRECTIONS),
    senders=("sender", DIRECTIONS),
    receivers=("receiver", DIRECTIONS),
    leverage=("leverage", LEVERAGE),
    information=("information", BLOCKS),
    conditioning=("conditioning", CONDITIONING),
    blockwise=("blockwise", SHARED),
    exact=("exact", SHARED),
    extra_variance=("extra_variance", BLOCKS),
    jackknife_scores="jackknife_scores",
    jackknife_share="jackknife_share",
    centred="centred",
    normalised="normalised",
    receiver_predictor=("receiver_surface", PREDICTOR),
    centred_layers="centred_layers",
    hidden_bias="hidden_bias",
    free_combinations="free_combinations",
)

# The estimates.

STRUCTURE = record(
    Structure,
    senders="sender",
    receivers="receiver",
    connection="connection",
    sender_effects="sender_effects",
    receiver_effects="receiver_effects",
    coef="coef",
)
DIAGNOSTICS = record(
    Diagnostics,
    dispersion="dispersion",
    leverage="leverage",
    persistence="persistence",
    unevenness="unevenness",
)
PLAN = record(
    Plan,
    bias="bias",
    influence="influence",
    penalty="penalty",
    shortfalls=("shortfalls", TUPLE),
    diagnostics=("diagnostics", DIAGNOSTICS),
    dominated="dominated",
    policy=("policy", Codec(asdict, _read_policy)),
)
REDUNDANCY = record(Redundancy, omitted="omitted", aliases="aliases")
SCORE_TEST = record(ScoreTest, statistic="statistic", df="df", pvalue="pvalue", ratio="ratio")
ORTHOGONALITY = record(Orthogonality, correlation="correlation", share="share")
ESTIMATE = record(
    Estimate,
    corrected=("structure", STRUCTURE),
    uncorrected=("uncorrected", STRUCTURE),
    absorbed="absorbed",
    redundancy=("redundancy", REDUNDANCY),
    influence=("influence", INFLUENCE),
    signal_to_noise=("clarity", SIDES),
    converged="converged",
    iterations="iterations",
    plan=("plan", PLAN),
    degree_test=("degree_test", SCORE_TEST),
    orthogonality=("orthogonality", ORTHOGONALITY),
    scale="scale",
    node_weights=("node_weights", SIDES),
)

# The covariance, and what else needs the cells.

GROUPING = record(
    Grouping,
    cov_type="cov_type",
    corrected="corrected",
    scale="scale",
    clusters=("groups", TUPLE),
    cluster_names=("names", TUPLE),
)
VARIANCES = record(VarianceBlocks, blocks="blocks", fourth_powers="fourth", max_df="max_df")
COVARIANCE = record(
    CovarianceParts,
    coef=("coef", VARIANCES),
    connection=("connection", VARIANCES),
    senders=("sender", VARIANCES),
    receivers=("receiver", VARIANCES),
    angle_bse="angle_bse",
    max_df="max_df",
    pair_errors=("pair_errors", sequence(parts(coef=PLAIN, connection=PLAIN, compared=PLAIN))),
    between_nodes=("between_nodes", TUPLE),
)
CHANGE = record(
    Change,
    first="first",
    second="second",
    statistic="statistic",
    df="df",
    pvalue="pvalue",
    size="size",
)
SCREE = record(
    Scree,
    senders="senders",
    receivers="receivers",
    layers="layers",
    sender_effects="sender_effects",
    receiver_effects="receiver_effects",
)
DIFFERENCES = record(Differences, values="values", variance=("spread", VARIANCES), df="df")

RESULTS = record(
    Saved,
    network=("network", NETWORK),
    shape=("form", SHAPE),
    layer_rank="layer_rank",
    terms=("terms", by_name(TERM)),
    omitted="omitted",
    reference_layers=("references", by_name(PLAIN)),
    origin=("origin", ORIGIN),
    formula_data=("formula_data", FORMULA_DATA),
    sample=("sample", SAMPLE),
    estimate=("estimate", ESTIMATE),
    method="method",
    grouping=("grouping", GROUPING),
    ranks_chosen="ranks_chosen",
    reported=("reported", parts(estimates=STRUCTURE, pair_effects=PLAIN)),
    deviance="deviance",
    llf="llf",
    layer_scales="layer_scales",
    covariance=("covariance", COVARIANCE),
    unlimited_df="unlimited_df",
    largest_changes=("largest_changes", parts(changes=sequence(CHANGE, list), n_pairs=PLAIN)),
    scree=("scree", SCREE),
    adjacent=("adjacent", by_name(DIFFERENCES)),
    residual_power=("residual_power", parts(power=PLAIN, error_ratio=PLAIN)),
)
