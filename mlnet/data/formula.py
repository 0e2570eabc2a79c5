"""Evaluate a formula on the rows of a table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from pandas.api import types

from mlnet._typing import Array


class Design(NamedTuple):
    """One value for each row of the table; NaN where it is missing.

    The covariates are ``learnt`` if a transform, such as ``center``, depends on all the rows.
    """

    name: str
    response: Array
    covariates: dict[str, Array]
    learnt: bool


def evaluate(
    formula: str, data: pd.DataFrame, scope: patsy.EvalEnvironment, with_response: bool = True
) -> Design:
    """Build the response and the covariates, keeping every row.

    The effects hold the intercept, so it is always coded and always left out.
    """
    try:
        description = patsy.ModelDesc.from_formula(formula)
        if len(description.lhs_termlist) != 1 or len(description.lhs_termlist[0].factors) != 1:
            raise ValueError(f"the formula needs one response, as in 'y ~ x'; got {formula!r}")
        columns, scope = PlainColumns(data), scope.with_outer_namespace({"np": np})
        response = description.lhs_termlist[0]
        terms = [term for term in description.rhs_termlist if term.factors]
        with np.errstate(divide="ignore", invalid="ignore"):
            values = (
                _response_values(response, columns, scope) if with_response else np.zeros(len(data))
            )
            covariates, learnt = _covariates(terms, columns, scope) if terms else ({}, False)
    except patsy.PatsyError as error:
        raise ValueError(f"cannot evaluate the formula: {error}") from error
    if values.shape != (len(data),):
        raise ValueError(f"the response {response.name()} must have one value for each row")
    return Design(response.name(), values, covariates, learnt)


def _response_values(term: patsy.Term, columns: Any, scope: patsy.EvalEnvironment) -> Array:
    (factor,) = term.factors
    state: dict[str, Any] = {}
    for number in range(factor.memorize_passes_needed(state, scope)):
        factor.memorize_chunk(state, number, columns)
        factor.memorize_finish(state, number)
    values = np.asarray(factor.eval(state, columns))
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the response {term.name()} must be numeric, but it holds text or objects")
    return values


class _MarkMissing(patsy.NAAction):
    """Keep the rows with a missing value, and remember which they are."""

    def handle_NA(self, values: list[Any], is_NAs: list[Array], origins: Any) -> list[Any]:
        self.missing = np.any(is_NAs, axis=0)
        # patsy codes a missing category as -1, and refuses to build a row from that.
        return [np.maximum(v, 0) if v.ndim == 1 else v for v in values]


def _covariates(terms: list[patsy.Term], columns: Any, scope: Any) -> tuple[dict[str, Array], bool]:
    action = _MarkMissing()
    description = patsy.ModelDesc([], [patsy.INTERCEPT, *terms])
    matrix = patsy.dmatrix(description, columns, eval_env=scope, NA_action=action)
    values = np.asarray(matrix)
    # A missing number leaves its own NaN; a missing category has left nothing yet.
    unmarked = np.flatnonzero(action.missing & ~np.isnan(values).any(axis=1))
    info = matrix.design_info
    for term, span in info.term_slices.items():
        if any(info.factor_infos[factor].type == "categorical" for factor in term.factors):
            values[unmarked, span] = np.nan
    learnt = any(factor.state["transforms"] for factor in info.factor_infos.values())
    return dict(zip(info.column_names[1:], values.T[1:], strict=True)), learnt


class PlainColumns:
    """A table's columns in the dtypes that patsy knows, converted when they are used."""

    def __init__(self, data: pd.DataFrame) -> None:
        self._data = data

    def __getitem__(self, name: str) -> pd.Series:
        values = self._data[name]
        if isinstance(values.dtype, np.dtype | pd.CategoricalDtype):
            return values
        if not types.is_numeric_dtype(values):
            return values.astype(object).where(values.notna(), None)
        return values.astype(float if values.hasnans else values.dtype.numpy_dtype)
