"""Other values for the covariates of a model, and the clusters of its cells."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.columns import as_frame, is_table
from mlnet.data.formula import evaluate
from mlnet.data.labels import near_matches
from mlnet.data.response import broadcastable, regressor_cells
from mlnet.data.table import Placement

if TYPE_CHECKING:
    from mlnet.models.multilayer import MultilayerLSM


def changed_covariates(
    model: "MultilayerLSM", exog: Any, scope: patsy.EvalEnvironment
) -> tuple[Array, ...]:
    """The model's covariates, with the changes that a dict or a table gives."""
    if is_table(exog):
        exog = _from_table(model, as_frame(exog), scope)
    if not isinstance(exog, Mapping | None):
        raise TypeError("exog must be a dict of covariate name to values, or a table")
    changes = {
        name: regressor_cells(x, model.network.nodes, model.layers, name)
        for name, x in (exog or {}).items()
    }
    for name in changes.keys() - model.exog.keys():
        raise ValueError(f"unknown covariate {name!r}; {near_matches(name, model.exog)}")
    return tuple((model.exog | changes).values())


def _from_table(
    model: "MultilayerLSM", table: pd.DataFrame, scope: patsy.EvalEnvironment
) -> dict[str, Array]:
    way_out = "pass a dict of covariate name to values"
    if model.origin is None:
        raise ValueError(f"a table needs a model that was built from a formula; {way_out}")
    if model.origin.learnt:
        raise ValueError(
            f"the formula has a transform that was fitted to the first table; {way_out}"
        )
    covariates = evaluate(model.origin.formula, table, scope, with_response=False).covariates
    if list(covariates) != list(model.exog):
        raise ValueError(
            f"this table gives other covariates than the model has ({', '.join(covariates)}); keep "
            f"rows for every level of each category, or {way_out}"
        )
    placement = _placement(model, table)
    return {
        name: placement.over(model.exog[name], values, name) for name, values in covariates.items()
    }


def _placement(model: "MultilayerLSM", table: pd.DataFrame) -> Placement:
    assert model.origin is not None
    return Placement(
        table,
        model.origin.keys,
        nodes=model.nodes,
        layers=model.layers,
        directed=model.directed,
        bipartite=model.bipartite,
        self_loops=True,
        n_arrays=1,
    )


def cluster_codes(model: "MultilayerLSM", groups: Any) -> tuple[Array, ...]:
    """Number the clusters of one way, or of each of a tuple or list of two."""
    ways = list(groups) if isinstance(groups, tuple | list) and len(groups) <= 2 else [groups]
    if isinstance(groups, pd.DataFrame):
        ways = [column for _, column in groups.items()]
    if not 1 <= len(ways) <= 2:
        raise ValueError("clustering is one-way or two-way")
    return tuple(_codes(model, way) for way in ways)


def _codes(model: "MultilayerLSM", groups: Any) -> Array:
    shape = model.endog.shape
    layer, sender, receiver = np.ix_(*map(np.arange, shape))
    ordered = sender * shape[2] + receiver
    named = {"sender": sender, "receiver": receiver, "layer": layer, "ordered pair": ordered}
    named["pair"] = ordered if model.bipartite else np.minimum(ordered, ordered.mT)
    if model.origin is not None:
        named = {str(name): named[role] for role, name in model.origin.keys.items()} | named
    if isinstance(groups, str):
        if groups not in named:
            raise ValueError(
                f"unknown groups {groups!r}; {near_matches(groups, named)}, or pass their labels"
            )
        groups = named[groups]
    elif np.ndim(groups) == 1:
        groups = _by_row(model, groups)
    codes = pd.factorize(np.ravel(groups))[0].reshape(np.shape(groups))
    if (codes < 0).any():
        raise ValueError("groups has a missing label")
    codes = broadcastable(codes, shape, "groups").astype(np.intp)
    if not model.directed and np.any(codes != codes.mT):
        raise ValueError(
            "in an undirected network both directions of a pair must be in one cluster"
        )
    return codes


def _by_row(model: "MultilayerLSM", labels: Any) -> Array:
    """The labels of a table's rows, in their cells."""
    if model.row_cells is None or len(labels) != len(model.row_cells):
        raise ValueError(
            "groups must be 'sender', 'receiver', 'layer' or 'pair', an array that broadcasts to "
            "the cells (labels[:, None] for the senders), or one label for each row of the table"
        )
    codes = pd.factorize(np.asarray(labels))[0]
    if (codes < 0).any():
        raise ValueError("groups has a missing label")
    if model.origin is not None and model.origin.n_absent and model.origin.absent == "zero":
        raise ValueError(
            "the cells without a row have no cluster; pass groups as a name or an array"
        )
    dense = np.full(model.endog.shape, -1)
    dense.ravel()[model.row_cells] = codes
    return (dense if model.directed else np.where(dense < 0, dense.mT, dense)).clip(0)
