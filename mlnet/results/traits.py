"""What the dimensions mean: the positions regressed on traits of the nodes."""

from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import special

from mlnet._typing import Array
from mlnet.data.columns import as_frame
from mlnet.data.formula import build_design, parse, refuse_empty_terms
from mlnet.data.labels import as_text, listed
from mlnet.errors import Refusal
from mlnet.inference.meta_regression import meta_regression
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.normalize import rotation_derivative
from mlnet.report.tables import TableReport
from mlnet.results import notes
from mlnet.results.base import critical_value
from mlnet.results.interface.estimates import Estimates
from mlnet.results.positions import Positions
from mlnet.results.regions import side_number


def regress_positions(
    results: Estimates,
    positions: Positions,
    formula: str,
    data: Any,
    scope: patsy.EvalEnvironment,
    alpha: float,
) -> TableReport:
    """See `LSMResults.regress_positions`."""
    side, estimated = side_number(positions.side), positions.estimated
    if not (clear := results.clear_dimensions[side]).any():
        raise Refusal(notes.unclear(results.fitted) if len(clear) else "rank=0 has no positions")
    nodes = positions.table.index[estimated]
    names, design = _design(formula, rows_of_nodes(data, nodes), nodes, scope)
    rotation = rotation_derivative(
        results.estimate.structure, results.estimate.influence.normalised
    )
    turns = (rotation.sender, rotation.receiver)[side][estimated] * results.covariance.angle_bse
    information = results.estimate.influence.information[1 + side][estimated]
    model_based = results.plan.diagnostics.dispersion * reciprocal(information)

    tables, explained = {}, []
    for dimension in positions.table.columns[clear]:
        values = positions.table[dimension].to_numpy()[estimated]
        # The axes turn all nodes at once, so their error is no part of one node's own noise.
        turn, whole = turns[:, dimension - 1], positions.bse[dimension].to_numpy()[estimated] ** 2
        variances = np.maximum(
            whole - np.sum(turn**2, axis=1), model_based[:, dimension - 1].clip(max=whole)
        )
        fit = meta_regression(values, variances, design)
        variance = fit.variance + np.sum((fit.influence @ turn) ** 2, axis=1)
        coef, bse = fit.influence @ values, np.sqrt(variance)
        # Satterthwaite's rule, with the error in the axes taken as known.
        df = fit.df * (variance / fit.variance) ** 2
        margin = critical_value(alpha, df) * bse
        columns = {
            "coef": coef,
            "bse": bse,
            "pvalue": 2 * special.stdtr(df, -np.abs(coef / bse)),
        }
        limits = {"lower": coef - margin, "upper": coef + margin}
        tables[dimension] = pd.DataFrame(columns | limits, names)
        total = meta_regression(values, variances, np.ones((len(values), 1))).between
        explained.append(f"{max(1 - fit.between / total, 0):.0%} in dimension {dimension}")
    remarks = [
        f"Of the variance between the {len(nodes):,} nodes' positions, net of sampling error, the "
        f"traits explain {' and '.join(explained)}.",
        f"The limits are those of a {100 * (1 - alpha):g}% interval. The errors treat the nodes as "
        "a sample, and allow for their positions and the axes being estimated.",
        notes.unclear(results.fitted),
        notes.weakly_identified_axes(results.covariance),
    ]
    title = f"Regression of the {f'{positions.side} ' * results.model.directed}positions on traits"
    table = pd.concat(tables, names=["dimension", "term"])
    return TableReport(table, title, list(filter(None, remarks)))


def rows_of_nodes(data: Any, nodes: pd.Index) -> pd.DataFrame:
    """The nodes' rows. Labels in the index come first, then a column's, and row numbers last."""
    table = data.to_frame() if isinstance(data, pd.Series) else as_frame(data)
    keys = [pd.Index(table.iloc[:, k]) for k in range(table.shape[1])]
    numbered = table.index.equals(pd.RangeIndex(len(table))) and table.index.name is None
    keys.insert(len(keys) if numbered else 0, table.index)
    texts = [pd.Index(as_text(key)) for key in keys]
    found = [pd.Index(as_text(nodes)).isin(text) for text in texts]
    best = int(np.argmax(np.sum(found, axis=1)))
    if not found[best].all():
        raise ValueError(
            "data needs a row for each node, with its label in the index or in a column; there is "
            f"none for {listed(nodes, ~found[best])}"
        )
    rows = texts[best].isin(as_text(nodes))
    if (repeated := texts[best].duplicated() & rows).any():
        raise ValueError(f"data has several rows for {listed(texts[best], repeated)}")
    return table[rows].iloc[texts[best][rows].get_indexer(as_text(nodes))]


def _design(
    formula: str, table: pd.DataFrame, nodes: pd.Index, scope: patsy.EvalEnvironment
) -> tuple[list[str], Array]:
    sides = parse(formula, table, {})
    if sides.lhs_termlist or not sides.rhs_termlist:
        raise ValueError(f"the formula must have the form '~ x + z'; got {formula!r}")
    built = build_design(sides.rhs_termlist, table, np.ones(len(table), dtype=bool), scope)
    refuse_empty_terms(built, False)
    for name, values in built.covariates.items():
        if (lacking := ~np.isfinite(values)).any():
            raise ValueError(f"{name} is missing or infinite for {listed(nodes, lacking)}")
    design = np.column_stack(list(built.covariates.values()))
    scaled = design / np.abs(design).max(axis=0).clip(1e-300)
    if np.linalg.matrix_rank(scaled) < design.shape[1] or design.shape[1] >= len(design):
        raise Refusal(
            f"the terms of {formula!r} are collinear, or too many for {len(design)} nodes"
        )
    return list(built.covariates), design
