"""From a formula and a long table to the arguments of a model."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.columns import as_frame, column
from mlnet.data.formula import Term, evaluate
from mlnet.data.network import layer_likelihood
from mlnet.data.table import Placement


class Origin(NamedTuple):
    """How a table became a model.

    Attributes
    ----------
    keys
        The columns of the sender, the receiver and the layer.
    n_absent, absent
        How many cells had no row, and what they were taken to be.
    learnt
        Whether a transform in the formula depends on all the rows.
    """

    formula: str
    response: str
    keys: dict[str, Any]
    n_absent: int
    absent: str
    learnt: bool


def model_arguments(
    formula: str,
    data: pd.DataFrame,
    keys: dict[str, Any],
    absent: str | None,
    duplicates: str,
    given: Mapping[str, Any],
    scope: patsy.EvalEnvironment,
) -> tuple[dict[str, Any], Origin, Array, dict[str, Term]]:
    """The ``given`` keywords of the constructor, with what the table adds; and each row's cell."""
    data = as_frame(data)
    design, bipartite = evaluate(formula, data, scope), bool(given.get("bipartite"))
    shifts = {
        name: _per_row(data, given[name], name)
        for name in ("offset", "exposure", "trials")
        if not isinstance(given.get(name), Real | None)
    }
    n_regressors = len(design.covariates) + len(shifts)
    placement = Placement(
        data,
        keys,
        nodes=given.get("nodes"),
        layers=given.get("layers"),
        directed=given.get("directed"),
        bipartite=bipartite,
        self_loops=bool(given.get("self_loops")),
        n_arrays=1 + 2 * n_regressors,
        ordered=given.get("ordered"),
    )
    likelihood = layer_likelihood(
        given.get("family"), placement.layers, given.get("trials") is not None
    )
    meaning = placement.meaning_of_absent(absent, design.response, likelihood, n_regressors > 0)
    arguments = {
        **given,
        "endog": placement.response(design.response, meaning, duplicates),
        "exog": {name: placement.regressor(x, name) for name, x in design.covariates.items()},
        "nodes": placement.nodes if bipartite else placement.nodes[0],
        "layers": placement.layers,
    }
    for name, values in shifts.items():
        arguments[name] = (
            placement.regressor(values, "the offset")
            if name == "offset"
            else placement.total(values)
        )
    return (
        arguments,
        Origin(formula, design.name, keys, placement.n_absent, meaning, design.learnt),
        placement.cells,
        design.terms,
    )


def in_row_order(values: Any, table: pd.DataFrame, argument: str) -> pd.Series:
    """One value for each row of the table. A Series is aligned by its index."""
    if not isinstance(values, pd.Series):
        if np.shape(values) != (len(table),):
            raise ValueError(f"{argument} must be a column name or have one value for each row")
        return pd.Series(values)
    if values.index.equals(table.index):
        return values
    if not (values.index.is_unique and table.index.is_unique):
        raise ValueError(
            f"{argument} cannot be aligned with the table, as an index has repeated labels; make "
            "it a column of the table and pass its name"
        )
    if ((places := values.index.get_indexer(table.index)) < 0).any():
        raise ValueError(
            f"{argument} is aligned by its index, which lacks the table's row "
            f"{table.index[places.argmin()]}; make it a column of the table and pass its name"
        )
    return values.iloc[places]


def _per_row(data: pd.DataFrame, value: Any, argument: str) -> Array:
    named = isinstance(value, str)
    values = column(data, value, argument) if named else in_row_order(value, data, argument)
    if not pd.api.types.is_numeric_dtype(values):
        raise TypeError(f"{argument} must be numeric; it is {values.dtype}")
    return values.to_numpy(dtype=np.float64, na_value=np.nan)
