"""From a formula and the rows of a table to the response and the covariates.

patsy parses the formula, and decides how each term is coded. That coding is then kept as plain
arrays, from which the covariates of the fit and of every later prediction are built.
"""

import ast
from collections.abc import Iterable, Mapping
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from pandas.api import types

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.expressions import Expression, numbers_as_text, plain
from mlnet.data.fixest import refuse_fixest_syntax
from mlnet.data.limits import check_design_size
from mlnet.errors import Refusal


class Term(NamedTuple):
    """A term of a formula: the names of its covariates, and the factors that it multiplies."""

    columns: tuple[str, ...]
    factors: frozenset[str]


def single_terms(names: Iterable[str]) -> dict[str, Term]:
    """The terms of covariates that come without a formula: one for each."""
    return {name: Term((name,), frozenset([name])) for name in names}


class Coding(NamedTuple):
    """How the variables of a table become covariates. It holds data only, and no code.

    Attributes
    ----------
    variables, used
        The variables that the factors read, and which of their rows were fitted.
    external, constants
        What came from the caller's names: the variables among them, and the other plain values.
    inputs
        For each factor, the variables that it reads.
    levels
        For each categorical factor, its levels.
    columns
        For each covariate, what it takes from each factor that it multiplies: a column's number
        from a numerical factor, and a value for each level from a categorical one.
    """

    variables: pd.DataFrame
    used: Array
    external: tuple[str, ...]
    constants: dict[str, Any]
    inputs: dict[str, tuple[str, ...]]
    levels: dict[str, pd.Index]
    columns: dict[str, dict[str, Any]]


class Design(NamedTuple):
    """Covariates with one value for each row of the table; NaN where it is missing.

    They are ``learnt`` if a transform, such as ``center``, depends on all the rows.
    """

    covariates: dict[str, Array]
    terms: dict[str, Term]
    coding: Coding
    learnt: bool


def parse(formula: str, data: pd.DataFrame, keys: Mapping[str, Any]) -> patsy.ModelDesc:
    """The terms on both sides of a formula. ``keys`` names the table's columns of labels."""
    if not isinstance(formula, str):
        raise TypeError(f"the formula must be text, such as 'y ~ x'; got {formula!r}")
    refuse_fixest_syntax(formula, data, keys)
    try:
        return patsy.ModelDesc.from_formula(formula)
    except (patsy.PatsyError, SyntaxError, TokenError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(f"cannot evaluate the formula: {cause}") from error


def term_columns(names: Iterable[str], terms: Mapping[str, Term], argument: str) -> list[str]:
    """The covariates of the terms that are named, however they are spaced, or single covariates."""
    by_factors = {term.factors: term.columns for term in terms.values()}
    found: list[str] = []
    for name in names:
        if any(name in term.columns for term in terms.values()):
            found.append(name)
            continue
        try:
            parsed = [t for t in patsy.ModelDesc.from_formula(name).rhs_termlist if t.factors]
        except (patsy.PatsyError, SyntaxError, TokenError):
            parsed = []
        keys = [frozenset(factor.name() for factor in term.factors) for term in parsed]
        if not keys or not by_factors.keys() >= set(keys):
            raise ValueError(
                f"{argument} names {name!r}, which is not a term of the formula; "
                + (near_matches(name, terms) if terms else "add it there")
            )
        found += [column for key in keys for column in by_factors[key]]
    return found


def response_values(
    code: str, data: pd.DataFrame, used: Array, scope: patsy.EvalEnvironment
) -> Array:
    """The left side of a formula. A column keeps its dtype, which may save much memory."""
    if code in data.columns:
        values = data[code] if isinstance(data[code].dtype, np.dtype) else plain(data[code])
        values = plain(values) if values.dtype == object else values
    else:
        found = Expression(code, data, used, scope).values
        if np.shape(found)[1:] > (1,):
            raise ValueError(f"the response {code} must have one value for each row")
        values = found[:, 0] if found.ndim == 2 else found
    array = np.asarray(values)
    if array.dtype == object and types.infer_dtype(array) == "boolean":
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the response must be numeric; {numbers_as_text(array, code, 0)}")
    return array


def build_design(
    terms: list[patsy.Term], data: pd.DataFrame, used: Array, scope: patsy.EvalEnvironment
) -> Design:
    """Evaluate terms on every row, with the levels and the transforms of the ``used`` rows."""
    codes = list(dict.fromkeys(factor.code for term in terms for factor in term.factors))
    external, constants = _callers_values(codes, data, scope)
    data = data.assign(**external) if external else data
    factors = {code: Expression(code, data, used, scope) for code in codes}
    levels = {
        code: _levels(factor, used)
        for code, factor in factors.items()
        if isinstance(factor.values, pd.Categorical)
    }
    info = _design_info(terms, factors, levels)
    check_design_size(len(data), len(info.column_names))
    columns = dict(zip(info.column_names, _column_codings(info), strict=True))
    inputs = {code: tuple(factor.variables) for code, factor in factors.items()}
    variables = data[list(dict.fromkeys(name for own in inputs.values() for name in own))]
    values = {code: coded(factor.values, levels.get(code)) for code, factor in factors.items()}
    return Design(
        {name: product(parts, values, len(data)) for name, parts in columns.items()},
        {
            term.name(): Term(
                tuple(info.column_names[span]), frozenset(each.name() for each in term.factors)
            )
            for term, span in info.term_slices.items()
        },
        Coding(variables, used, tuple(external), constants, inputs, levels, columns),
        any(factor.learnt for factor in factors.values()),
    )


def covariate_design(
    terms: list[patsy.Term], data: pd.DataFrame, used: Array, scope: patsy.EvalEnvironment
) -> Design:
    """`build_design` for a model whose effects hold the intercept: it is coded, and left out."""
    design = build_design([patsy.INTERCEPT, *(t for t in terms if t.factors)], data, used, scope)
    for named in (design.covariates, design.terms, design.coding.columns):
        del named["Intercept"]
    return design


def refuse_empty_terms(design: Design, has_ignored_rows: bool) -> None:
    """A category with one level has no column, and its term would vanish from the results."""
    for name, term in design.terms.items():
        if not term.columns:
            levels = design.coding.levels
            single = min(sorted(term.factors & levels.keys()), key=lambda code: len(levels[code]))
            hint = ", or pass self_loops=True if it marks the diagonal" * has_ignored_rows
            raise Refusal(
                f"{name} cannot be estimated, as {single} has only the level "
                f"{levels[single].tolist()[0]!r} in the rows that are fitted; drop it{hint}"
            )


def coded(values: Any, levels: pd.Index | None) -> Array:
    """A numerical factor as it is; a categorical one as positions among the levels, or -1."""
    if levels is None:
        return values
    places = levels.astype(object).get_indexer(values.categories.astype(object))
    return np.append(places, -1)[values.codes]


def product(parts: Mapping[str, Any], factors: Mapping[str, Array], n_rows: int) -> Array:
    """One covariate, from its entry in `Coding.columns` and the `coded` factors."""
    column = np.ones(n_rows)
    with np.errstate(invalid="ignore"):
        for code, part in parts.items():
            values = factors[code]
            column *= values[:, part] if values.ndim == 2 else np.append(part, np.nan)[values]
    return column


def _callers_values(
    codes: list[str], data: pd.DataFrame, scope: patsy.EvalEnvironment
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The caller's variables, with a value for each row, and constants that the factors name."""
    external, constants = {}, {}
    for name in (name for code in codes for name in _names(code) if name not in data.columns):
        value = scope.namespace.get(name)
        if isinstance(value, np.ndarray | pd.Series) and value.shape == (len(data),):
            if isinstance(value, np.ndarray) or value.index.equals(data.index):
                external[name] = value.copy()
        elif _is_plain(value):
            constants[name] = value.copy() if hasattr(value, "copy") else value
    return external, constants


def _names(code: str) -> list[str]:
    try:
        return [node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]
    except SyntaxError as error:
        raise ValueError(f"cannot evaluate the formula at {code}: {error.msg}") from error


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return isinstance(value, int | float | str)


def _levels(factor: Expression, used: Array) -> pd.Index:
    """The levels that occur in the used rows, in their declared order."""
    values = factor.values
    levels, codes = values.categories, values.codes[used]
    # A condition keeps both levels, so that its covariate is always named after the true one.
    if levels.dtype == bool and factor.levels is None:
        return pd.Index([False, True])
    levels = levels[np.bincount(codes[codes >= 0], minlength=len(levels)) > 0]
    if factor.levels is not None:
        declared = pd.Index(list(factor.levels), tupleize_cols=False)
        for level in levels[~levels.isin(declared)].tolist():
            raise ValueError(f"the levels of {factor.code} lack {level!r}, which is in the table")
        levels = declared[declared.isin(levels)]
    if levels.empty:
        raise ValueError(f"{factor.code} has no value in the rows that are fitted")
    # Its contrast matrix is square, and is built before the size of the design is known.
    check_design_size(len(used), len(levels))
    return levels


def _design_info(
    terms: list[patsy.Term], factors: Mapping[str, Expression], levels: Mapping[str, pd.Index]
) -> patsy.DesignInfo:
    """patsy's coding of the terms, which depends only on each factor's levels or width."""
    row = {
        code: patsy.builtins.C(levels[code].tolist()[:1], factor.contrast, levels[code].tolist())
        if code in levels
        else np.zeros((1, factor.values.shape[1]))
        for code, factor in factors.items()
    }
    looked_up = [patsy.Term([patsy.LookupFactor(f.code) for f in term.factors]) for term in terms]
    try:
        return patsy.design_matrix_builders([looked_up], lambda: iter([row]), 0)[0]
    except patsy.PatsyError as error:
        raise ValueError(f"cannot evaluate the formula: {error.message}") from error


def _column_codings(info: patsy.DesignInfo) -> list[dict[str, Any]]:
    codings = []
    for subterm in (subterm for own in info.term_codings.values() for subterm in own):
        columns: list[dict[str, Any]] = [{}]
        for factor in subterm.factors:
            contrast = subterm.contrast_matrices.get(factor)
            width = info.factor_infos[factor].num_columns
            parts: Any = range(width) if contrast is None else contrast.matrix.T
            # In patsy's order of columns the first factor varies fastest.
            columns = [column | {factor.name(): part} for part in parts for column in columns]
        codings += columns
    return codings
