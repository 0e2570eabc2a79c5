"""From a formula and a long table to the arguments of a model."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.arguments import names
from mlnet.data.columns import as_frame, column
from mlnet.data.formula import (
    Coding,
    Term,
    covariate_design,
    parse,
    refuse_empty_terms,
    response_values,
    term_columns,
)
from mlnet.data.lags import Lags
from mlnet.data.limits import check_dense_size
from mlnet.data.network import layer_likelihood
from mlnet.data.table import Placement
from mlnet.data.times import layer_sequence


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
    n_unshifted
        How many rows were taken as missing, because they lack a lead or a lag.
    """

    formula: str
    response: str
    keys: dict[str, Any]
    n_absent: int
    absent: str
    learnt: bool
    n_unshifted: int = 0


class FormulaData(NamedTuple):
    """What predictions need in order to treat other values as the fitted table was treated.

    Attributes
    ----------
    coding
        Its variables include the columns that the offsets come from.
    cells
        Each row's position in the flattened cells.
    offsets
        For ``"offset"`` and ``"exposure"``, if the model has them: the name of a column, or else
        an array that broadcasts to the cells.
    derived
        For those that were given as values computed from a column, its name.
    """

    coding: Coding
    cells: Array
    offsets: dict[str, str | Array]
    derived: dict[str, str]


def model_arguments(
    formula: str,
    data: pd.DataFrame,
    keys: dict[str, Any],
    absent: str | None,
    duplicates: str,
    given: Mapping[str, Any],
    scope: patsy.EvalEnvironment,
) -> tuple[dict[str, Any], Origin, FormulaData, dict[str, Term]]:
    """The ``given`` keywords of the constructor, with what the table adds, and its records."""
    data = as_frame(data)
    sides, bipartite = parse(formula, data, keys), bool(given.get("bipartite"))
    if [len(term.factors) for term in sides.lhs_termlist] != [1]:
        raise ValueError(f"the formula needs one response, as in 'y ~ x'; got {formula!r}")
    response_name = sides.lhs_termlist[0].name()
    shifts = {
        name: _per_row(data, given[name], name)
        for name in ("offset", "exposure", "trials", "weights")
        if not isinstance(given.get(name), Real | None)
    }
    placement = Placement(
        data,
        keys,
        nodes=given.get("nodes"),
        layers=given.get("layers"),
        directed=given.get("directed"),
        bipartite=bipartite,
        self_loops=bool(given.get("self_loops")),
        n_arrays=1,
        ordered=given.get("ordered"),
    )
    _, sender, receiver = np.unravel_index(placement.cells, placement.shape)
    counted = (sender != receiver) | bipartite | bool(given.get("self_loops"))
    sequence, undirected = (
        layer_sequence(placement.layers, given.get("ordered")),
        given.get("directed") is False,
    )
    lags = Lags(placement.layers, sequence, placement.shape, placement.cells, undirected)
    scope = lags.added_to(scope)
    response = response_values(response_name, data, counted, scope)
    used = counted & ~np.isnan(response)
    used &= (shifts.get("trials", 1) != 0) & (shifts.get("weights", 1) != 0)
    if (unshifted := used & lags.lacking(sides.rhs_termlist, data, used, scope)).any():
        response, used = np.where(unshifted, np.nan, response), used & ~unshifted
    if not used.any():
        raise ValueError(f"{response_name} has no value in any row that counts")
    design = covariate_design(sides.rhs_termlist, data, used, scope)
    refuse_empty_terms(design, not counted.all())
    n_regressors = len(design.covariates) + len(shifts)
    check_dense_size(placement.shape, bipartite, 1 + 2 * n_regressors)
    likelihood = layer_likelihood(
        given.get("family"), placement.layers, given.get("trials") is not None
    )
    meaning = placement.meaning_of_absent(absent, response, likelihood, n_regressors > 0)
    arguments = {
        **given,
        "endog": placement.response(response, meaning, duplicates),
        "exog": {name: placement.regressor(x, name) for name, x in design.covariates.items()},
        "varying": term_columns(names(given.get("varying"), "varying"), design.terms, "varying"),
        "nodes": placement.nodes if bipartite else placement.nodes[0],
        "layers": placement.layers,
    }
    for name, values in shifts.items():
        arguments[name] = (
            placement.regressor(values, f"the {name}")
            if name in ("offset", "weights")
            else placement.total(values, duplicates)
        )
    return (
        arguments,
        Origin(
            formula,
            response_name,
            keys,
            placement.n_absent,
            meaning,
            design.learnt,
            int(unshifted.sum()),
        ),
        _formula_data(design.coding, placement.cells, data, given, arguments),
        design.terms,
    )


def _formula_data(
    coding: Coding,
    cells: Array,
    data: pd.DataFrame,
    given: Mapping[str, Any],
    arguments: Mapping[str, Any],
) -> FormulaData:
    offsets: dict[str, str | Array] = {}
    derived, variables = {}, coding.variables.copy(deep=False)
    for role in ("offset", "exposure"):
        if (value := given.get(role)) is None:
            continue
        offsets[role] = np.asarray(arguments[role], dtype=float)
        # A Series keeps the name of its column through arithmetic, as in np.log(table.days).
        name = value if isinstance(value, str) else getattr(value, "name", None)
        if isinstance(name, str) and name in data and pd.api.types.is_numeric_dtype(data[name]):
            variables[name] = data[name]
            if np.array_equal(_per_row(data, value, role), _per_row(data, name, role), True):
                offsets[role] = name
            else:
                derived[role] = name
    return FormulaData(coding._replace(variables=variables), cells, offsets, derived)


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
