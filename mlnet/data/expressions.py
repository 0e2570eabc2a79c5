"""Evaluate one factor of a formula, such as ``np.log(dist)``, on the columns of a table."""

import ast
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
import patsy
from pandas.api import types

from mlnet._typing import Array
from mlnet.arguments import near_matches

#: Whole numbers are exact in double precision up to here.
MAX_EXACT_INTEGER = 2**53
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}


class Expression:
    """A factor whose transforms, such as ``center``, have been fitted to the ``used`` rows.

    Attributes
    ----------
    variables : list of str
        The columns that it reads.
    learnt : bool
        Whether it has such a transform.
    """

    def __init__(
        self, code: str, data: pd.DataFrame, used: Array, scope: patsy.EvalEnvironment
    ) -> None:
        self.code, self._state = code, dict[str, Any]()
        scope = patsy.EvalEnvironment([scope.namespace, _BUILTINS], scope.flags)
        columns = _Columns(data)
        with self._explaining(columns):
            tree = _ExactArithmetic().visit(ast.parse(code))
            for name in shift_calls(tree, scope):
                name.id = f"_{name.id}"
            self._factor = patsy.EvalFactor(ast.unparse(tree))
            n_passes = self._factor.memorize_passes_needed(self._state, scope)
            transforms = self._state["transforms"]
            transforms |= {name: _Transform(each, used) for name, each in transforms.items()}
            for number in range(n_passes):
                self._factor.memorize_chunk(self._state, number, columns)
                self._factor.memorize_finish(self._state, number)
        self.values, self.contrast, self.levels = self._evaluate(columns)
        self.variables, self.learnt = list(columns.read), bool(transforms)

    def on(self, data: pd.DataFrame) -> Any:
        """Its values on other rows, with the transforms as they were fitted."""
        return self._evaluate(_Columns(data))[0]

    def _evaluate(self, columns: "_Columns") -> tuple[Any, Any, Any]:
        """A matrix of numbers or a Categorical, and the contrast and levels given to ``C``."""
        with self._explaining(columns):
            values = self._factor.eval(self._state, columns)
        contrast = levels = None
        if declared := isinstance(values, type(patsy.builtins.C(()))):
            values, contrast, levels = values.data, values.contrast, values.levels
        if np.shape(values)[:1] != (len(columns.data),) or np.ndim(values) > 2:
            raise ValueError(f"{self.code} must have one value for each row of the table")
        if isinstance(values, pd.Series) and not values.index.equals(columns.data.index):
            raise ValueError(f"{self.code} must have the index of the table; make it a column")
        if np.ndim(values) == 2 and not declared:
            return np.asarray(values, dtype=float), None, None
        values = plain(pd.Series(values))
        if values.dtype.kind in "iuf" and not declared:
            return values.to_numpy(float)[:, None], None, None
        if values.dtype == bool:
            return (
                pd.Categorical.from_codes(values.astype(np.int8), [False, True]),
                contrast,
                levels,
            )
        coded = pd.Categorical(values)
        if values.dtype == object and not declared and (text := numbers_as_text(coded, self.code)):
            raise ValueError(f"{text}; correct it, or write C({self.code}) for categories")
        return coded, contrast, levels

    @contextmanager
    def _explaining(self, columns: "_Columns") -> Iterator[None]:
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                yield
        except (patsy.PatsyError, SyntaxError, TokenError) as error:
            cause = error.__cause__ or error
            hints = [f"{type(cause).__name__}: {cause}".rstrip(".")]
            called = [] if isinstance(error, SyntaxError) else _called_names(self.code)
            if isinstance(cause, NameError) and cause.name in called:
                hints = [f"there is no function {cause.name!r}"]
            elif isinstance(cause, NameError):
                matches = near_matches(cause.name, columns.data.columns)
                hints = [f"the table has no column {cause.name!r}; {matches}"]
            hints += [
                f"for {name}(...) write {to}(...)" for name in called if (to := spelling(name))
            ]
            hints += [numbers_as_text(values, name) for name, values in columns.read.items()]
            raise ValueError(
                f"cannot evaluate the formula at {self.code}: {'; '.join(filter(None, hints))}"
            ) from error


def shift_calls(tree: ast.AST, scope: patsy.EvalEnvironment) -> list[ast.Name]:
    """The calls of ``lag`` and ``lead``, if the scope offers those as ``_lag`` and ``_lead``.

    A column or a number of such a name does not hide them, but the caller's own function does.
    """
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [
        name
        for name in called
        if isinstance(name, ast.Name)
        and name.id in ("lag", "lead")
        and f"_{name.id}" in scope.namespace
        and not callable(scope.namespace.get(name.id))
    ]


def spelling(function: str) -> str | None:
    """What a formula calls a function that R or Stata knows by this name."""
    if isinstance(vars(np).get(function), np.ufunc):
        return f"np.{function}"
    return {"ln": "np.log", "factor": "C", "ifelse": "np.where"}.get(function)


def _called_names(code: str) -> list[str]:
    calls = (node.func for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    return list(dict.fromkeys(call.id for call in calls if isinstance(call, ast.Name)))


def numbers_as_text(values: Any, name: str, min_share: float = 0.5) -> str:
    """The complaint about text that is mostly meant as numbers, or else nothing."""
    distinct = pd.Series(pd.unique(values)).dropna()
    if types.is_numeric_dtype(values) or distinct.empty:
        return ""
    text = distinct.astype(str)
    if text.str.fullmatch(r"[^\w.]*[0-9][0-9.,\s]*([eE][-+]?[0-9]+)?\W*").mean() < min_share:
        return ""
    odd = text[pd.to_numeric(text, errors="coerce").isna() | text.str.match("0[0-9]")]
    return (
        f"{name} holds text such as {[*odd[:1], text.iloc[0]][0]!r}, which is not read as a number"
    )


def plain(values: pd.Series) -> pd.Series:
    """A column in a dtype of NumPy's, with numbers in 64 bits, or as a category."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if types.is_numeric_dtype(values):
        kind = "f" if values.hasnans else values.dtype.kind
        if kind == "u" and values.max() > np.iinfo(np.int64).max:
            kind = "f"
        return values.astype({"b": bool, "i": np.int64, "u": np.int64}.get(kind, float))
    if not isinstance(values.dtype, np.dtype):
        codes, distinct = values.factorize()
        values = pd.Series(
            np.append(distinct.to_numpy(object), [None])[codes], values.index, object
        )
    return values.astype(float) if types.infer_dtype(values) == "decimal" else values


class _Columns:
    """A table's columns, converted when they are first read."""

    def __init__(self, data: pd.DataFrame) -> None:
        self.data = data
        self.read: dict[str, pd.Series] = {}

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.read:
            self.read[name] = plain(self.data[name])
        return self.read[name]


class _ExactArithmetic(ast.NodeTransformer):
    """Send a factor's arithmetic, and its calls of NumPy's functions, through `_exactly`.

    Widening the columns is not enough: the product of two GDPs overflows 64 bits, and NumPy takes
    the sum of two conditions for their union.
    """

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.op))
        return node if name is None else self._call(ast.Constant(name), node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        negative = isinstance(node.op, ast.USub)
        return self._call(ast.Constant("neg"), node.operand) if negative else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func).startswith(("np.", "numpy.")) and not node.keywords:
            return self._call(node.func, *node.args)
        return node

    @staticmethod
    def _call(*arguments: ast.expr) -> ast.Call:
        return ast.Call(ast.Name("_exactly"), list(arguments), [])


def _exactly(function: Any, *operands: Any) -> Any:
    """Compute in double precision. Whole numbers stay whole, so that they can name levels."""
    if isinstance(function, str):
        function = getattr(operator, function)
    elif not any(loop.endswith("d->d") for loop in getattr(function, "types", ())):
        return function(*operands)
    kinds = {_kind(each) for each in operands}
    # The product of two conditions is a condition.
    logical = kinds == {"b"} and function in (operator.mul, np.multiply, np.minimum, np.maximum)
    if logical or not kinds <= set("biuf") or not any(map(np.ndim, operands)):
        return function(*operands)
    result = function(*(x.astype(float) if hasattr(x, "astype") else x for x in operands))
    if "f" not in kinds and function is not operator.truediv:
        values = np.asarray(result)
        if np.all((np.abs(values) < MAX_EXACT_INTEGER) & (values == np.rint(values))):
            return result.astype(np.int64)
    return result


def _kind(values: Any) -> str:
    if isinstance(values, bool | int | float):
        return np.dtype(type(values)).kind
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    # Booleans with a missing value come as objects.
    objects = getattr(values, "dtype", None) == np.dtype(object)
    return "f" if objects and types.infer_dtype(values) == "boolean" else kind


class _Transform:
    """A stateful transform of patsy's that learns from the used rows, and passes over NaN."""

    def __init__(self, transform: Any, used: Array) -> None:
        self._transform, self._used = transform, used
        self.memorize_finish = transform.memorize_finish

    def memorize_chunk(self, *arguments: Any, **keywords: Any) -> None:
        rows = self._used & _complete_rows(arguments, len(self._used))
        if not rows.any():
            raise ValueError("it has no value in the rows that are fitted")
        self._learnt_from = _select(arguments, rows)[0]
        self._transform.memorize_chunk(*_select(arguments, rows), **keywords)

    def transform(self, *arguments: Any, **keywords: Any) -> Any:
        first = arguments[0]
        rows = _complete_rows(arguments, len(first))
        if isinstance(self._transform, patsy.splines.BS):
            # A B-spline has no value beyond its outermost knots.
            lower, upper = keywords.get("lower_bound"), keywords.get("upper_bound")
            rows &= np.ravel(first) >= (self._learnt_from.min() if lower is None else lower)
            rows &= np.ravel(first) <= (self._learnt_from.max() if upper is None else upper)
        found = np.asarray(self._transform.transform(*_select(arguments, rows), **keywords))
        dtype = float if found.dtype.kind in "biuf" else object
        values = np.full((len(rows), *found.shape[1:]), np.nan, dtype)
        values[rows] = found
        if not isinstance(first, pd.Series):
            return values
        return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, first.index)


def _complete_rows(arguments: tuple[Any, ...], n_rows: int) -> Array:
    complete = np.ones(n_rows, dtype=bool)
    for values in arguments:
        if np.shape(values)[:1] == (n_rows,):
            frame = pd.DataFrame(values)
            lacking = frame.isna() | frame.isin([np.inf, -np.inf])
            complete &= ~lacking.to_numpy().any(axis=1)
    return complete


def _select(arguments: tuple[Any, ...], rows: Array) -> list[Any]:
    return [x[rows] if np.shape(x)[:1] == rows.shape else x for x in arguments]


class _Standardize:
    """patsy's ``standardize``, which would visit each row in Python."""

    def memorize_chunk(
        self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        x = np.asarray(x, dtype=float)
        self._mean = x.mean(axis=0) if center else 0.0
        self._deviation = x.std(axis=0, ddof=ddof) if rescale else 1.0

    def memorize_finish(self) -> None:
        """There is one chunk only."""

    def transform(self, x: Any, *options: Any, **keywords: Any) -> Array:
        return (np.asarray(x, dtype=float) - self._mean) / self._deviation


class _Center(_Standardize):
    """patsy's ``center``, which would round the mean of a condition to true."""

    def memorize_chunk(self, x: Any) -> None:  # type: ignore[override]
        super().memorize_chunk(x, rescale=False)


_BUILTINS = {
    "np": np,
    "_exactly": _exactly,
    "center": patsy.stateful_transform(_Center),
    "standardize": patsy.stateful_transform(_Standardize),
    "scale": patsy.stateful_transform(_Standardize),
}
