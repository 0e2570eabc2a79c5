"""Covariates for new values of the variables, with the levels and the transforms of the fit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import patsy
from pandas.api import types

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.expressions import Expression, plain
from mlnet.data.formula import coded, product
from mlnet.data.frame import FormulaData
from mlnet.data.lags import Lags, has_shifts
from mlnet.data.network import Network


def rebuilt_covariates(
    network: Network,
    data: FormulaData,
    cells: Array,
    given: Mapping[str, pd.Series],
    set_factors: Mapping[str, pd.Series],
    scope: patsy.EvalEnvironment,
) -> dict[str, Array]:
    """The covariates that change in ``cells`` when variables, or whole factors, are given."""
    coding, shape = data.coding, network.source.shape
    scope = patsy.EvalEnvironment([coding.constants, scope.namespace], scope.flags)
    lags = Lags(
        network.layers, network.sequence, shape, data.cells, network.source.symmetric, cells
    )
    scope, rows = lags.added_to(scope), row_of_cell(network, data)[cells]
    counted = network.source.has_diagonal | (cells // shape[2] % shape[1] != cells % shape[2])
    stacked, differs = {}, {}
    for name in {name for own in coding.inputs.values() if given.keys() & own for name in own}:
        old = plain(coding.variables[name])
        new = old.iloc[rows] if name not in given else given[name]
        stacked[name] = both = stack_values(old, new, name)
        if name in given:
            differs[name] = counted & differing_rows(both, rows)
    changed = {}
    for code, inputs in coding.inputs.items():
        if own := [differs[name] for name in inputs if name in given]:
            # A cell that had no row lacks the variables that are not given now.
            changed[code] = np.any(own, axis=0) & ((rows >= 0) | (len(own) == len(inputs)))
            if has_shifts(code, scope) and changed[code].any():
                # A change in one row reaches the rows of other layers.
                changed[code][:] = True
    moved = {code for code, where in changed.items() if where.any()} | set_factors.keys()
    columns = {name: parts for name, parts in coding.columns.items() if moved & parts.keys()}

    fitted, values, n_rows = {}, {}, len(coding.variables)
    for code in dict.fromkeys(code for parts in columns.values() for code in parts):
        factor = Expression(code, coding.variables, coding.used, scope)
        fitted[code] = coded(factor.values, coding.levels.get(code))
        values[code] = fitted[code][rows]
        values[code][rows < 0] = -1 if code in coding.levels else np.nan
        if code in set_factors:
            values[code] = as_numbers(set_factors[code], code)[:, None]
        elif code in moved:
            kept = np.append(np.ones(n_rows, dtype=bool), changed[code])
            table = pd.DataFrame({name: stacked[name][kept] for name in coding.inputs[code]})
            values[code][changed[code]] = _on_new_rows(factor, table, coding.levels.get(code))
    for name, parts in columns.items():
        expected = at_cells(network.exog[name], data.cells, shape)[coding.used]
        if not all_close(product(parts, fitted, n_rows)[coding.used], expected):
            raise ValueError(
                f"the formula no longer gives the values of {name} that were fitted; a function or "
                "an object that it names has changed since"
            )
    return {name: product(parts, values, len(cells)) for name, parts in columns.items()}


def _on_new_rows(factor: Expression, table: pd.DataFrame, levels: pd.Index | None) -> Array:
    """A factor's values on the rows that follow the fitted ones in the table.

    The fitted rows come along because their values show whether it depends on other rows.
    """
    found, n_fitted = factor.on(table), len(factor.values)
    values = coded(found, levels)
    if not all_close(values[:n_fitted], coded(factor.values, levels)):
        raise ValueError(
            f"{factor.code} depends on all the rows at once, so it has no value for new ones; use "
            "center or standardize, or compute it as a column of the table before fitting"
        )
    found, values, table = found[n_fitted:], values[n_fitted:], table.iloc[n_fitted:]
    if levels is not None:
        for level in found[(values < 0) & (found.codes >= 0)][:1].tolist():
            raise ValueError(
                f"the level {level!r} of {factor.code} was not in the rows that were fitted; "
                f"{near_matches(level, levels)}"
            )
    elif factor.learnt:
        lost = np.isnan(values).any(axis=1) & table.notna().all(axis=1).to_numpy()
        for example in table[lost][:1].to_dict("records"):
            raise ValueError(
                f"{factor.code} has no value at {example}; a spline needs a lower_bound and an "
                "upper_bound that take in the values at which it is to predict"
            )
    return values


def differing_rows(stacked: pd.Series, rows: Array) -> Array:
    """Which of the new values, at the end of ``stacked``, are not those of their fitted rows."""
    labels = stacked.factorize()[0]
    return (rows < 0) | (labels[-len(rows) :] != labels[rows])


def all_close(first: Array, second: Array) -> bool:
    """Whether two arrays are equal up to rounding."""
    size = np.abs(second[np.isfinite(second)]).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, 0, 1e-12 * size, True)


def stack_values(old: pd.Series, new: pd.Series, name: str) -> pd.Series:
    """A variable's fitted values and then its new ones, in the type that the formula met."""
    new = plain(new)
    if isinstance(old.dtype, pd.CategoricalDtype):
        seen = pd.Index(new.dropna().unique().tolist())
        if len(unseen := seen[~seen.isin(old.cat.categories)]):
            old = old.cat.add_categories(unseen)
        new = new.astype(object).astype(old.dtype)
    elif old.dtype == bool or types.infer_dtype(old) == "boolean":
        for value in new[~(new.isna() | new.astype(object).isin([0, 1]))][:1].tolist():
            raise ValueError(f"{name} was fitted as true or false, and cannot be {value!r}")
        truth = new.astype(float) == 1
        new = truth.astype(object).where(new.notna()) if new.hasnans else truth
    elif old.dtype.kind in "if":
        new = new if new.dtype.kind in "if" else pd.Series(as_numbers(new, name))
    elif old.dtype.kind == "M":
        new = pd.to_datetime(new)
    else:
        new = new.astype(object)
    return pd.concat([old, new], ignore_index=True)


def as_numbers(values: pd.Series, name: str) -> Array:
    """The new values of a numerical variable."""
    if not types.is_numeric_dtype(values):
        values = plain(values).astype(object)
        if types.infer_dtype(values) in ("string", "mixed", "mixed-integer"):
            raise ValueError(f"{name} must be numeric, as it was in the fit; it holds text")
    return values.to_numpy(dtype=float, na_value=np.nan)


def row_of_cell(network: Network, data: FormulaData) -> Array:
    """For each of the flattened cells a row of the fitted table, or -1."""
    rows = np.full(network.source.shape, -1)
    rows.ravel()[data.cells] = np.arange(len(data.cells))
    return (np.where(rows < 0, rows.mT, rows) if network.source.symmetric else rows).ravel()


def at_cells(values: Array, cells: Array, shape: tuple[int, ...]) -> Array:
    """The entries of an array that broadcasts to ``shape``, at positions in the flattened cells."""
    return np.broadcast_to(values, shape).flat[cells]
