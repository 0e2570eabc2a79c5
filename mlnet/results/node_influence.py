"""What leaving out a node would do to the coefficients and to a change in the matrix.

A first-order approximation ranks all nodes. It can be far off for the few that matter, whose
partners' positions would shift without them, so those get Newton steps from the present estimates.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import as_text
from mlnet.design.covariates import condition
from mlnet.design.sample import usable_sample
from mlnet.engine.sweep import Sides
from mlnet.inference.contributions import node_errors
from mlnet.inference.covariance.dyadic import incidence_matrix
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.optimize.newton import Stopping, maximize
from mlnet.predictor.blocks import reciprocal, with_ones
from mlnet.predictor.structure import Structure, standardize
from mlnet.predictor.tucker import Tucker
from mlnet.results.fit import FittedModel
from mlnet.results.node_paths import dated_moves, departures, once
from mlnet.results.regions import SIDES

#: At most this many nodes are refitted for the coefficients, and this many for each break.
MAX_REFITS, MAX_REFITS_FOR_BREAK = 12, 3
#: A node is not refitted if it moves no coefficient by this many standard errors.
MIN_SHIFT = 0.2
#: Nor for a break, unless its pairs hold this share of it.
MIN_SHARE = 0.2
#: A node carries a coefficient or a break that loses this share of its size without it.
CARRIED = 0.5
#: A break in the matrix must show without the nodes that moved, up to this share of all.
MAX_MOVERS = 1 / 3
#: To within a thirtieth of a standard error.
STOPPING = Stopping(maxiter=50, tol=1e-3)


class _Refit(NamedTuple):
    """The uncorrected estimates, and how much each node counts in their normalisation."""

    structure: Structure
    weights: Sides


def node_influence(
    fitted: FittedModel, covariance: Sandwich, contrasts: Mapping[str, Array]
) -> pd.DataFrame:
    """See `LSMResults.node_influence`. ``contrasts`` weight the layers, one for each break."""
    if not covariance.grouping.clustered:
        covariance = fitted.covariance(Grouping("pair", corrected=True))
    changes, shares, bse = _coefficient_changes(fitted, covariance)
    errors = np.sqrt(covariance.coef.variance[0])
    # A node with a large share of the variance has leverage, which the approximation leaves out.
    priority = np.max(np.abs(changes) * reciprocal(bse)[:, None] + shares, axis=0, initial=0)
    chosen = _leading(priority, MIN_SHIFT, MAX_REFITS)
    sizes = np.zeros((len(contrasts), len(priority)))
    for row, contrast in zip(sizes, contrasts.values(), strict=True):
        row[:] = _size_changes(fitted, contrast)
        chosen += _leading(_node_shares(fitted, contrast), MIN_SHARE, MAX_REFITS_FOR_BREAK)
        chosen += _leading(np.abs(row), MIN_SHARE / 4, MAX_REFITS_FOR_BREAK)
    for node in set(chosen):
        changes[:, node] = _refitted_change(fitted, node)
        sizes[:, node] = [_refitted_size(fitted, node, each) - 1 for each in contrasts.values()]

    columns = [*fitted.layout.covariates, *contrasts]
    table = pd.DataFrame(np.vstack([changes, sizes]).T, _labels(fitted).rename("node"), columns)
    table.insert(
        len(columns), "refitted", np.isin(range(len(table)), chosen), allow_duplicates=True
    )
    # Losing a whole break ranks with moving a coefficient by two standard errors.
    importance = np.abs(np.vstack([changes * reciprocal(errors)[:, None], 2 * sizes]))
    return table.iloc[
        np.argsort(-np.nan_to_num(importance, nan=np.inf).max(axis=0, initial=0), kind="stable")
    ]


def coefficient_note(fitted: FittedModel, covariance: Sandwich) -> str:
    """Names a node without which a significant coefficient loses half its size."""
    coef, names = fitted.estimate.structure.coef, fitted.layout.covariates
    if not len(coef) or fitted.sample.source.dropped or not covariance.grouping.clustered:
        return ""
    changes, shares, bse = _coefficient_changes(fitted, covariance)
    lost = -changes * np.sign(coef)[:, None]
    suspect = (lost > bse[:, None]) & (lost > CARRIED * (1 - shares) * np.abs(coef)[:, None])
    suspect &= (np.abs(coef) > 2 * bse)[:, None]
    sentences, evidence = [], np.max(suspect * lost * reciprocal(bse)[:, None], axis=0)
    for node in _leading(evidence, 1, 2):
        without, label = coef + _refitted_change(fitted, node), as_text(_labels(fitted))[node]
        sentences += [
            f"{label} carries {names[k]}: without that node it is {without[k]:.3g}."
            for k in np.flatnonzero(suspect[:, node] & (without * coef < CARRIED * coef**2))[
                :3
            ].tolist()
        ]
    return " ".join([*sentences, "See node_influence()."] if sentences else [])


def break_note(fitted: FittedModel, contrast: Array) -> str:
    """Names a node without which a contrast between the matrices loses half its size.

    Failing that, it names those whose pairs hold much of it. A refit need not shrink the contrast,
    as the dimension that such a node leaves is free to describe something else.
    """
    if fitted.sample.source.dropped:
        return ""
    shares, labels = _node_shares(fitted, contrast), as_text(_labels(fitted))
    # In a small network every node has a large share.
    suspects = _leading(shares, max(MIN_SHARE, 3 * shares.mean()), 2)
    for node in suspects:
        if (size := _refitted_size(fitted, node, contrast)) < CARRIED:
            return (
                f"{labels[node]} carries it: without that node, {size:.0%} of the change is left."
            )
    holders = [f"{labels[node]} ({shares[node]:.0%})" for node in suspects]
    if suspects and shares[suspects[0]] > CARRIED:
        return f"Most of it lies in the pairs of {' and '.join(holders)}; see node_influence()."
    return ""


def matrices_without_movers(fitted: FittedModel) -> tuple[Array, list[str]] | None:
    """``(T, k1 k2)``: the matrices without the cells of the clearest movers, and their names.

    ``None`` if no node is known to have moved.
    """
    table = dated_moves(fitted, "both")
    if table is None or not table.reject.any():
        return None
    moved = table[table.reject].head(max(round(MAX_MOVERS * len(table)), 1))
    model, changes = fitted.model, []
    for side, positions in enumerate(fitted.estimate.structure.positions):
        series, design = (
            departures(fitted, side * model.directed)[0],
            with_ones(positions, model.form.centred),
        )
        chosen = moved.index[moved.side == SIDES[side]] if model.bipartite else moved.index
        # A layer's matrix is the regression of the nodes' slopes on their positions.
        weights = series.present * series.precisions.mean(axis=0)
        stayers = weights * ~model.network.nodes[side].isin(chosen)
        changes.append(
            (series.regressed(design, stayers) - series.regressed(design, weights))[..., :-1]
        )
    matrices = fitted.connection + changes[0].mT + changes[1]
    return matrices.reshape(len(matrices), -1), as_text(moved.index)


def layer_contrast(fitted: FittedModel, before: Array, after: Array) -> Array:
    """``(T,)``: the mean of some layers less that of others."""
    contrast = np.zeros(len(fitted.model.layers))
    contrast[before], contrast[after] = -1 / len(before), 1 / len(after)
    return contrast


def _labels(fitted: FittedModel) -> pd.Index:
    """The nodes; a bipartite network's receivers come after its senders."""
    senders, receivers = fitted.model.network.nodes
    return senders.append(receivers) if fitted.model.bipartite else senders


def _by_node(fitted: FittedModel, rows: Array, columns: Array) -> Array:
    return np.concatenate([rows, columns], axis=-1) if fitted.model.bipartite else rows + columns


def _leading(values: Array, least: float, count: int) -> list[int]:
    return [node for node in np.argsort(-values)[:count].tolist() if values[node] >= least]


def _coefficient_changes(fitted: FittedModel, covariance: Sandwich) -> tuple[Array, Array, Array]:
    """``(p, nodes)``: the first-order changes, and each node's share of the variance by pair.

    Also the root of that variance.
    """
    incidence = incidence_matrix(fitted.sample.source)
    errors = covariance.coef_pair_errors()
    variance = np.sum(errors**2, axis=1)
    shares = (incidence @ errors.T**2 * reciprocal(variance)).T
    return -(incidence @ errors.T).T, shares, np.sqrt(variance)


def _node_shares(fitted: FittedModel, contrast: Array) -> Array:
    """The share of a contrast's squared size that each node's pairs hold."""
    shares = fitted.pair_shares(contrast)
    return _by_node(fitted, shares.sum(axis=1), shares.sum(axis=0))


@once
def _errors(fitted: FittedModel) -> Sides:
    return node_errors(fitted.estimate.influence)


def _weights(fitted: FittedModel, node: int | None) -> Sides:
    """How much each node counts in the normalisation, when one is left out."""
    weights = fitted.estimate.node_weights or fitted.sample.nodes
    first = (0, len(weights.rows) * fitted.model.bipartite)
    return Sides(
        *(
            1.0 * w * (start + np.arange(len(w)) != node)
            for w, start in zip(weights, first, strict=True)
        )
    )


def _size_changes(fitted: FittedModel, contrast: Array) -> Array:
    """The proportional change in a contrast's norm, with the other positions held fixed.

    The matrices lose the node's errors, and the positions are normalised without it.
    """
    structure, centred = fitted.estimate.structure, fitted.model.form.centred
    clear = np.outer(*fitted.clear_dimensions)
    change = np.tensordot(contrast, structure.connection, 1) * clear
    errors = np.tensordot(contrast, _by_node(fitted, *_errors(fitted)), 1)
    sizes = []
    for node, own in enumerate(errors.T):
        left, right = (
            standardize(positions, weights, centred)[2]
            for positions, weights in zip(structure.positions, _weights(fitted, node), strict=True)
        )
        sizes.append(np.linalg.norm(left @ (change - own.reshape(clear.shape) * clear) @ right))
    return np.divide(sizes, np.linalg.norm(change)) - 1


def _refitted_change(fitted: FittedModel, node: int) -> Array:
    whole, part = _refit(fitted, None), _refit(fitted, node)
    if whole is None or part is None:
        return np.full(len(fitted.layout.covariates), np.nan)
    return (part.structure.coef - whole.structure.coef)[: len(fitted.layout.covariates)]


def _refitted_size(fitted: FittedModel, node: int, contrast: Array) -> float:
    """The norm of a contrast between the matrices without the node, over that with it."""
    whole, part = _refit(fitted, None), _refit(fitted, node)
    if whole is None or part is None:
        return np.nan
    norms = [
        np.linalg.norm(
            np.tensordot(
                contrast,
                each.structure.standardized(*each.weights, fitted.model.form.centred).connection,
                1,
            )
        )
        for each in (part, whole)
    ]
    return float(norms[0] / norms[1])


@once
def _refit(fitted: FittedModel, node: int | None) -> _Refit | None:
    """The nearest maximum without the node; ``None`` if some parameter is then not identified."""
    source, form, estimate = fitted.sample.source, fitted.model.form, fitted.estimate
    weights = _weights(fitted, node)
    pairs = np.outer(weights.rows > 0, weights.columns > 0)[None]
    source = replace(source, pairs=pairs if source.pairs is None else pairs & source.pairs)
    sample = usable_sample(source, fitted.likelihood, not form.mode3)
    if not sample.layers.any() or not form.is_estimable(sample):
        return None
    design = condition(sample, range(len(source.covariates)))
    start = estimate.structure if estimate.absorbed.size else estimate.uncorrected
    if len(design.conditioning.basis) < len(start.coef):
        return None
    start = design.conditioning.from_user(
        start._replace(coef=np.append(start.coef, estimate.absorbed))
    )
    problem, params = form.problem(design.sample, fitted.likelihood, start)
    unit = 1.0 if fitted.likelihood.linear else fitted.plan.diagnostics.dispersion
    problem = replace(
        problem,
        predictor=problem.predictor.with_penalty(fitted.plan.penalty),
        ridge=fitted.plan.penalty * unit / source.side,
    )
    assert isinstance(problem.predictor, Tucker)
    params = maximize(problem, params, STOPPING).point.params
    structure = design.conditioning.to_user(problem.predictor.interaction(params))
    return _Refit(
        structure, Sides(*(w * used for w, used in zip(weights, sample.nodes, strict=True)))
    )
