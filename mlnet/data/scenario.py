"""The covariates and the offset at which to predict, from a table or a dict of changes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from pandas.api import types

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.columns import as_frame, is_table
from mlnet.data.edges import RowCodes
from mlnet.data.expressions import plain
from mlnet.data.formula import Coding, covariate_design, parse
from mlnet.data.frame import FormulaData, Origin, in_row_order
from mlnet.data.network import Network
from mlnet.data.recoding import (
    all_close,
    as_numbers,
    at_cells,
    differing_rows,
    rebuilt_covariates,
    row_of_cell,
    stack_values,
)
from mlnet.data.response import regressor_cells
from mlnet.errors import WITHOUT_DATA, Refusal

_NOT_SAVED = "these results come from a file that does not hold the formula's variables"


class Scenario(NamedTuple):
    """Where to predict.

    Attributes
    ----------
    covariates, offset
        All the model's covariates, in its order, and the offset with the logarithm of the
        exposure. They broadcast to the cells or, for a table, have one value for each row.
    cells, labels
        For a table, each row's position in the flattened cells, and the rows' labels.
    """

    covariates: dict[str, Array]
    offset: Array | None
    cells: Array | None = None
    labels: pd.Index | None = None


def build_scenario(
    exog: Any,
    network: Network,
    origin: Origin | None,
    data: FormulaData | None,
    scope: patsy.EvalEnvironment,
) -> Scenario:
    """The model's own values, those of a table's rows, or its own with a dict's changes."""
    if network.source.dropped:
        raise Refusal(WITHOUT_DATA)
    if is_table(exog):
        return _from_table(as_frame(exog), network, origin, data, scope)
    if not isinstance(exog, Mapping | None):
        raise TypeError("exog must be a table, or a dict of variable or covariate name to values")
    if not exog:
        return Scenario(network.exog, network.offset)
    return _from_dict(exog, network, origin, data, scope)


def _from_table(
    table: pd.DataFrame,
    network: Network,
    origin: Origin | None,
    data: FormulaData | None,
    scope: patsy.EvalEnvironment,
) -> Scenario:
    if origin is None:
        raise ValueError(
            "a table needs a model that was built from a formula; pass a dict of covariate name "
            "to values"
        )
    source = network.source
    nodes = network.nodes if source.bipartite else network.nodes[0]
    try:
        cells = RowCodes(table, origin.keys, nodes, network.layers, source.bipartite).flat()
    except ValueError as error:
        raise ValueError(f"cannot place the table among the fitted cells: {error}") from error
    if data is None:
        return _from_table_alone(table, cells, network, origin, scope)
    needed = [
        *(name for own in data.coding.inputs.values() for name in own),
        *_offset_columns(data),
    ]
    for role, name in data.derived.items():
        rows, fitted = row_of_cell(network, data)[cells], data.coding.variables[name]
        if (
            name in table
            and differing_rows(stack_values(plain(fitted), table[name], name), rows).any()
        ):
            raise _derived_error(role, name)
    for name in (name for name in needed if name not in [*table, *data.coding.external]):
        raise ValueError(f"the table has no column {name!r}, which the model uses")
    given = {name: table[name] for name in needed if name in table}
    if isinstance(data.offsets.get("exposure"), np.ndarray) and not pd.Index(data.cells).is_unique:
        raise ValueError(
            "rows were added up, and their own exposures are unknown; give the model its exposure "
            "as the name of a column"
        )
    covariates = {name: at_cells(x, cells, source.shape) for name, x in network.exog.items()}
    covariates |= rebuilt_covariates(network, data, cells, given, {}, scope)
    offsets = {
        role: as_numbers(given[own], own)
        if isinstance(own, str)
        else at_cells(own, cells, source.shape)
        for role, own in data.offsets.items()
    }
    return Scenario(covariates, _total_offset(offsets), cells, table.index)


def _from_dict(
    changes: Mapping[str, Any],
    network: Network,
    origin: Origin | None,
    data: FormulaData | None,
    scope: patsy.EvalEnvironment,
) -> Scenario:
    variables, factors = [], []
    if data is not None and origin is not None:
        variables = list(data.coding.variables)
        for name in (name for name in changes if name in origin.keys.values()):
            raise ValueError(f"{name} labels the cells; to predict for some of them, pass a table")
        for role in (role for role, name in data.derived.items() if name in changes):
            raise _derived_error(role, data.derived[role])
        factors = _single_column_factors(data.coding)
    for name in (name for name in changes if name not in [*variables, *factors, *network.exog]):
        choices = near_matches(name, dict.fromkeys([*variables, *network.exog]))
        why = f" ({_NOT_SAVED})" * (origin is not None and data is None)
        raise ValueError(f"unknown covariate {name!r}{why}; {choices}")
    if origin is not None:
        _refuse_stale_columns(list(changes), list(network.exog), variables, factors)
    direct = {
        name: _on_cells(values, name, network, data)
        for name, values in changes.items()
        if name not in variables and name not in factors
    }
    if data is None or len(direct) == len(changes):
        return Scenario(network.exog | direct, network.offset)

    shape = network.source.shape
    given, set_factors = (
        {name: _in_every_cell(changes[name], name, network, data) for name in names}
        for names in (changes.keys() & variables, (changes.keys() & factors) - set(variables))
    )
    rebuilt = rebuilt_covariates(
        network, data, np.arange(np.prod(shape)), given, set_factors, scope
    )
    covariates = network.exog | {name: x.reshape(shape) for name, x in rebuilt.items()} | direct
    if not changes.keys() & _offset_columns(data):
        return Scenario(covariates, network.offset)
    offsets = {
        role: _offset_cells(role, own, changes, network, data) if isinstance(own, str) else own
        for role, own in data.offsets.items()
    }
    return Scenario(covariates, _total_offset(offsets))


def _is_by_row(values: Any, network: Network, data: FormulaData | None) -> bool:
    if data is None or not isinstance(values, np.ndarray | pd.Series | pd.Categorical):
        return False
    fits = np.shape(values) == (len(data.cells),) != network.source.shape[2:]
    return isinstance(values, pd.Series) or fits


def _in_every_cell(values: Any, name: str, network: Network, data: FormulaData) -> pd.Series:
    """A dict's entry for each of the flattened cells. It may hold levels as well as numbers."""
    shape = network.source.shape
    if _is_by_row(values, network, data):
        by_row, rows = (
            in_row_order(values, data.coding.variables, name),
            row_of_cell(network, data),
        )
        return plain(by_row).reset_index(drop=True).reindex(rows).reset_index(drop=True)
    if types.is_scalar(values) or (isinstance(values, np.ndarray) and values.dtype.kind in "OUM"):
        codes, labels = pd.factorize(np.ravel(values), use_na_sentinel=False)
        codes = _on_cells(codes.reshape(np.shape(values)), name, network, None).astype(int)
        return pd.Series(labels).take(np.broadcast_to(codes, shape).ravel()).reset_index(drop=True)
    return pd.Series(np.broadcast_to(_on_cells(values, name, network, None), shape).ravel())


def _on_cells(values: Any, name: str, network: Network, data: FormulaData | None) -> Array:
    """A dict's entry as numbers that broadcast to the cells."""
    if data is not None and _is_by_row(values, network, data):
        values = as_numbers(_in_every_cell(values, name, network, data), name)
        return values.reshape(network.source.shape)
    return regressor_cells(values, network.nodes, network.layers, name, network.axes)


def _single_column_factors(coding: Coding) -> list[str]:
    """The numerical factors with one column, such as ``np.log(dist)``, which a dict can set."""
    numerical = [code for code in coding.inputs if code not in coding.levels]
    return [c for c in numerical if not any(parts.get(c) for parts in coding.columns.values())]


def _refuse_stale_columns(
    changed: list[str], columns: list[str], variables: list[str], factors: list[str]
) -> None:
    """Refuse to change a covariate without the others that are written in terms of it."""

    def depends(column: str, name: str) -> bool:
        own, others = _factors_in(name), _factors_in(column)
        if name in factors:
            # The products of a factor are rebuilt, but not the expressions that contain it.
            others = {code for code in others if code not in changed}
        found = (rf"(?<![\w.]){re.escape(code)}(?![\w(])" for code in own)
        return own != others and all(re.search(each, " ".join(others)) for each in found)

    for name in (name for name in changed if name not in variables):
        if stale := [each for each in columns if each not in changed and depends(each, name)]:
            way_out = "change the variable itself" if variables else f"fit again ({_NOT_SAVED})"
            raise ValueError(
                f"changing {name} alone would leave {', '.join(stale[:4])}"
                f"{', ...' * (len(stale) > 4)} as fitted; give that too, pass a table, or {way_out}"
            )


def _factors_in(column: str) -> set[str]:
    """The factors in a covariate's name, without their levels."""
    factors, depth = [""], 0
    for character in column:
        depth += (character in "([") - (character in ")]")
        if character == ":" and not depth:
            factors.append("")
        else:
            factors[-1] += character
    return {re.sub(r"\[[^\[]*\]$", "", code) for code in factors}


def _offset_columns(data: FormulaData) -> list[str]:
    return [own for own in data.offsets.values() if isinstance(own, str)]


def _derived_error(role: str, name: str) -> ValueError:
    return ValueError(
        f"the {role} was given as values computed from {name}, and cannot follow a change in it; "
        f"give the model its {role} as the name of a column"
    )


def _offset_cells(
    role: str, name: str, changes: Mapping[str, Any], network: Network, data: FormulaData
) -> Array:
    values = changes.get(name, data.coding.variables[name])
    cells = _on_cells(values, name, network, data)
    if role == "exposure" and _is_by_row(values, network, data):
        # Rows that were added up add their exposures.
        rows = row_of_cell(network, data)
        by_row = as_numbers(in_row_order(values, data.coding.variables, name), name)
        totals = np.bincount(data.cells, by_row)[data.cells]
        return np.where(rows < 0, np.nan, totals[rows]).reshape(cells.shape)
    return cells


def _total_offset(offsets: Mapping[str, Array]) -> Array | None:
    if "exposure" not in offsets:
        return offsets.get("offset")
    if np.any(offsets["exposure"] < 0):
        raise ValueError("the exposure must not be negative")
    with np.errstate(divide="ignore"):
        return np.log(offsets["exposure"]) + offsets.get("offset", 0)


def _from_table_alone(
    table: pd.DataFrame,
    cells: Array,
    network: Network,
    origin: Origin,
    scope: patsy.EvalEnvironment,
) -> Scenario:
    """Without the fitted variables, the table itself has to give the model's levels."""
    way_out = f"{_NOT_SAVED}; pass a dict of covariate name to values, or fit again"
    if origin.learnt:
        raise ValueError(f"the formula has a transform that was fitted to its table, and {way_out}")
    terms = parse(origin.formula, table, origin.keys).rhs_termlist
    covariates = covariate_design(terms, table, np.ones(len(table), dtype=bool), scope).covariates
    if list(covariates) != list(network.exog):
        raise ValueError(
            f"the table must have every level of each category, and no other, as {way_out}"
        )
    if network.offset is None:
        return Scenario(covariates, None, cells, table.index)
    offset = at_cells(network.offset, cells, network.source.shape)
    known = np.isfinite(offset)
    columns = (as_numbers(x, "")[known] for _, x in table.items() if types.is_numeric_dtype(x))
    if network.offset.size > 1 and not any(
        all_close(x, offset[known]) or all_close(x, np.exp(offset[known].clip(max=700)))
        for x in columns
    ):
        raise ValueError(
            "no column of the table is the fitted offset or exposure, and a changed one cannot be "
            f"used, as {way_out}"
        )
    return Scenario(covariates, offset, cells, table.index)
