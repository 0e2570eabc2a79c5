"""Other values for the covariates of a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.columns import as_frame, is_table
from mlnet.data.formula import evaluate
from mlnet.data.labels import near_matches
from mlnet.data.response import regressor_cells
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
