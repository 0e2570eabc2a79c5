"""Evaluate a formula on the rows of a table."""

from collections.abc import Iterable
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from pandas.api import types

from mlnet._typing import Array
from mlnet.data.labels import near_matches
from mlnet.data.limits import check_design_size


class Term(NamedTuple):
    """A term of a formula: the names of its covariates, and the factors that it multiplies."""

    columns: tuple[str, ...]
    factors: frozenset[str]


def single_terms(names: Iterable[str]) -> dict[str, Term]:
    """The terms of covariates that come without a formula: one for each."""
    return {name: Term((name,), frozenset([name])) for name in names}


class Design(NamedTuple):
    """One value for each row of the table; NaN where it is missing.

    The covariates are ``learnt`` if a transform, such as ``center``, depends on all the rows.
    """

    name: str
    response: Array
    covariates: dict[str, Array]
    learnt: bool
    terms: dict[str, Term]


def evaluate(
    formula: str, data: pd.DataFrame, scope: patsy.EvalEnvironment, with_response: bool = True
) -> Design:
    """Build the response and the covariates, keeping every row.

    The effects hold the intercept, so it is always coded and always left out.
    """
    columns = PlainColumns(data)
    scope = patsy.EvalEnvironment([scope.namespace, {"C": _categorical, "np": np}], scope.flags)
    try:
        description = patsy.ModelDesc.from_formula(formula)
        if len(description.lhs_termlist) != 1 or len(description.lhs_termlist[0].factors) != 1:
            raise ValueError(f"the formula needs one response, as in 'y ~ x'; got {formula!r}")
        response = description.lhs_termlist[0]
        terms = [
            patsy.Term([_Factor(factor.code, factor.origin) for factor in term.factors])
            for term in description.rhs_termlist
            if term.factors
        ]
        with np.errstate(divide="ignore", invalid="ignore"):
            values = (
                _response_values(response, columns, scope) if with_response else np.zeros(len(data))
            )
            covariates, learnt, named = (
                _covariates(terms, columns, scope) if terms else ({}, False, {})
            )
    except (patsy.PatsyError, SyntaxError, TokenError) as error:
        cause = str(getattr(error, "message", error)).rstrip(".")
        if isinstance(unknown := error.__cause__, NameError):
            cause = f"the table has no column {unknown.name!r}; "
            cause += near_matches(unknown.name, data.columns)
        hints = (_numbers_as_text(data[name], name) for name in columns.used)
        raise ValueError(
            "; ".join([f"cannot evaluate the formula: {cause}", *filter(None, hints)])
        ) from error
    if values.shape != (len(data),):
        raise ValueError(f"the response {response.name()} must have one value for each row")
    return Design(response.name(), values, covariates, learnt, named)


def _response_values(term: patsy.Term, columns: Any, scope: patsy.EvalEnvironment) -> Array:
    (factor,) = term.factors
    state: dict[str, Any] = {}
    for number in range(factor.memorize_passes_needed(state, scope)):
        factor.memorize_chunk(state, number, columns)
        factor.memorize_finish(state, number)
    values = np.asarray(factor.eval(state, columns))
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the response must be numeric; {_numbers_as_text(values, term.name(), 0)}")
    return values


def _numbers_as_text(values: Any, name: str, least_share: float = 0.5) -> str:
    """The complaint about text that is mostly meant as numbers, or else nothing."""
    distinct = pd.Series(pd.unique(values)).dropna()
    if types.is_numeric_dtype(values) or distinct.empty:
        return ""
    text = distinct.astype(str)
    if text.str.fullmatch(r"[^\w.]*[0-9][0-9.,\s]*([eE][-+]?[0-9]+)?\W*").mean() < least_share:
        return ""
    odd = text[pd.to_numeric(text, errors="coerce").isna() | text.str.match("0[0-9]")]
    return (
        f"{name} holds text such as {[*odd[:1], text.iloc[0]][0]!r}, which is not read as a number"
    )


def _coded(values: Any) -> pd.Categorical:
    """patsy would visit each row in Python, and allocate for any number of levels."""
    coded = pd.Categorical(values)
    check_design_size(len(coded), len(coded.categories))
    return coded


def _categorical(data: Any, contrast: Any = None, levels: Any = None) -> Any:
    """patsy's ``C``."""
    plain = levels is None and isinstance(data, pd.Series) and data.dtype != bool
    return patsy.builtins.C(_coded(data) if plain else data, contrast, levels)


class _Factor(patsy.EvalFactor):
    """A factor whose text is coded at once, unless that text is numbers that were misread."""

    def eval(self, memorize_state: Any, data: Any) -> Any:
        values = super().eval(memorize_state, data)
        if not isinstance(values, pd.Series) or values.dtype != object:
            return values
        coded = _coded(values)
        if coded.categories.inferred_type != "boolean" and (
            complaint := _numbers_as_text(coded, self.code)
        ):
            raise ValueError(f"{complaint}; correct it, or write C({self.code}) for categories")
        return coded


class _MarkMissing(patsy.NAAction):
    """Keep the rows with a missing value, and remember which they are."""

    def handle_NA(self, values: list[Any], is_NAs: list[Array], origins: Any) -> list[Any]:
        self.missing = np.any(is_NAs, axis=0)
        # patsy codes a missing category as -1, and refuses to build a row from that.
        return [np.maximum(v, 0) if v.ndim == 1 else v for v in values]


def _covariates(
    terms: list[patsy.Term], columns: Any, scope: Any
) -> tuple[dict[str, Array], bool, dict[str, Term]]:
    action = _MarkMissing()
    (info,) = patsy.design_matrix_builders(
        [[patsy.INTERCEPT, *terms]], lambda: iter([columns]), scope, action
    )
    check_design_size(columns.n_rows, len(info.column_names))
    (matrix,) = patsy.build_design_matrices([info], columns, NA_action=action)
    values = np.asarray(matrix)
    # A missing number leaves its own NaN; a missing category has left nothing yet.
    unmarked = np.flatnonzero(action.missing & ~np.isnan(values).any(axis=1))
    for term, span in info.term_slices.items():
        if any(info.factor_infos[factor].type == "categorical" for factor in term.factors):
            values[unmarked, span] = np.nan
    learnt = any(factor.state["transforms"] for factor in info.factor_infos.values())
    named = {
        term.name(): Term(tuple(info.column_names[span]), frozenset(f.name() for f in term.factors))
        for term, span in info.term_slices.items()
        if term.factors
    }
    return dict(zip(info.column_names[1:], values.T[1:], strict=True)), learnt, named


class PlainColumns:
    """A table's columns in the dtypes that patsy knows, converted when they are used."""

    def __init__(self, data: pd.DataFrame) -> None:
        self._data, self.n_rows = data, len(data)
        self.used: dict[str, pd.Series] = {}

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.used:
            self.used[name] = self._plain(self._data[name])
        return self.used[name]

    @staticmethod
    def _plain(values: pd.Series) -> pd.Series:
        if isinstance(values.dtype, np.dtype | pd.CategoricalDtype):
            return values
        if not types.is_numeric_dtype(values):
            codes, distinct = values.factorize()
            return pd.Series(
                np.append(distinct.to_numpy(object), [None])[codes], values.index, object
            )
        return values.astype(float if values.hasnans else values.dtype.numpy_dtype)
