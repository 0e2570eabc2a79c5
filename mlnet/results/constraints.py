"""From the forms in which statsmodels takes a restriction to rows of numbers."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import patsy
from scipy.linalg import qr

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.errors import Refusal
from mlnet.results.names import Layout

# Known names are replaced by these, so that no character of a label is read as syntax.
_TOKEN = re.compile("\0(\\d+)\0")
_UNKNOWN = re.compile(r"(?<![\d.])[^\W\d][\w.]*(\[[^\]]*\]|\([^)]*\))?")


class Restriction(NamedTuple):
    """``matrix @ params[columns] = values``, and the same in words."""

    columns: Array
    matrix: Array
    values: Array
    text: str
    whole_matrices: bool = False


def parse(constraint: Any, layout: Layout, tested: Array) -> Restriction:
    """Read a string, a list of strings, a matrix, or a tuple of a matrix and its values.

    A whole matrix stands for those of its entries that are marked as ``tested``.
    """
    if isinstance(constraint, Restriction):
        return constraint
    if isinstance(constraint, str):
        return _from_text(constraint, layout, tested)
    if isinstance(constraint, list | tuple) and all(isinstance(c, str) for c in constraint):
        return _from_text(", ".join(constraint), layout, tested)
    matrix, values = constraint if isinstance(constraint, tuple) else (constraint, 0.0)
    matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
    if matrix.ndim != 2 or matrix.shape[1] != len(layout.names):
        raise ValueError(
            f"a restriction matrix needs one column for each of the {len(layout.names)} "
            f"parameters; its shape is {matrix.shape}"
        )
    values = np.ravel(values).astype(float)
    if len(values) not in (1, len(matrix)):
        raise ValueError(f"{len(matrix)} restrictions need as many values; got {len(values)}")
    values = np.broadcast_to(values, len(matrix))
    return _checked(np.arange(matrix.shape[1]), matrix, values, "R params = q")


def equal_matrices(layout: Layout, layers: Iterable[int], tested: Array) -> Restriction:
    """That some layers, given by position, have the same ``tested`` entries."""
    layers = sorted(layers)
    columns = np.concatenate([layout.of_layer(layer)[tested] for layer in layers])
    matrix = np.kron(-np.diff(np.eye(len(layers)), axis=0), np.eye(int(tested.sum())))
    text = " = ".join(layout.symbol + layout.matrices[layer] for layer in layers)
    return Restriction(columns, matrix, np.zeros(len(matrix)), text, whole_matrices=True)


def _from_text(text: str, layout: Layout, tested: Array) -> Restriction:
    opening = f"{layout.symbol}["
    if layout.common and opening in text:
        raise ValueError(
            "with common_connection=True all layers have one matrix; fit without it to compare them"
        )
    known: dict[str, Array] = {}
    if len(layout.entries):
        known |= {
            f"{opening}{layer}]": layout.of_layer(t)[tested]
            for t, layer in enumerate(layout.layers)
            if f"{opening}{layer}]" in text
        }
    n_matrices = len(known)
    known |= {name: np.array([i]) for i, name in enumerate(layout.names) if name in text}
    numbers = {name: number for number, name in enumerate(known)}
    pattern = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
    marked = re.sub(rf"(?<![\w.])({pattern})(?!\w)", lambda m: f"\0{numbers[m[0]]}\0", text)
    if unknown := _UNKNOWN.search(marked):
        for name in (name for name in layout.omitted if name in text and unknown[0] in name):
            raise Refusal(f"{name} was omitted as collinear, so it has no estimate to test")
        choices = list(layout.names)
        if unknown[0].startswith(opening) and len(layout.entries):
            choices = [f"{opening}{layer}]" for layer in layout.layers]
        raise ValueError(f"unknown name {unknown[0]}; {near_matches(unknown[0], choices)}")

    positions = list(known.values())
    columns = np.unique(np.concatenate(positions or [np.zeros(0, dtype=int)]))
    matrices, values = [], []
    for chain in marked.split(","):
        sides = chain.split("=") if "=" in chain else [chain, "0"]
        for left, right in pairwise(sides):
            weights, constant = _linear_form(f"{left} = {right}", text)
            kinds = {number < n_matrices for number in weights}
            if len(kinds) > 1 or (kinds == {True} and constant):
                raise ValueError(
                    f"in {text!r}, a whole matrix can only be set against other matrices or 0"
                )
            rows = np.zeros((len(positions[next(iter(weights))]), len(columns)))
            for number, weight in weights.items():
                rows[np.arange(len(rows)), np.searchsorted(columns, positions[number])] = weight
            matrices.append(rows)
            values += [constant] * len(rows)
    restriction = _checked(columns, np.vstack(matrices), np.array(values), text)
    return restriction._replace(whole_matrices=n_matrices > 0)


def _linear_form(equation: str, text: str) -> tuple[dict[int, float], float]:
    numbers = sorted({int(number) for number in _TOKEN.findall(equation)})
    if not numbers:
        raise ValueError(f"the restriction {text!r} has a part that names no parameter")
    design = patsy.DesignInfo([f"p{number}_" for number in numbers])
    try:
        parsed = design.linear_constraint(_TOKEN.sub(r"p\1_", equation))
    except patsy.PatsyError as error:
        raise ValueError(f"cannot read the restriction {text!r}: {error.message}") from None
    return dict(zip(numbers, parsed.coefs[0], strict=True)), float(parsed.constants[0, 0])


def _checked(columns: Array, matrix: Array, values: Array, text: str) -> Restriction:
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise ValueError("a restriction must be finite")
    if not matrix.any(axis=1).all():
        raise ValueError(f"the restriction {text!r} has a row that restricts nothing")
    used = matrix.any(axis=0)
    return Restriction(columns[used], matrix[:, used], values, text)


def independent_rows(restriction: Restriction) -> Restriction:
    """Drop the restrictions that follow from the others."""
    if len(restriction.matrix) < 2:
        return restriction
    norms = np.linalg.norm(restriction.matrix, axis=1)
    matrix, values = restriction.matrix / norms[:, None], restriction.values / norms
    triangle, order = qr(matrix.T, mode="r", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(np.abs(np.diag(triangle)) > 1e-10)])
    if len(kept) < len(matrix):
        solution = np.linalg.lstsq(matrix[kept], values[kept])[0]
        if not np.allclose(matrix @ solution, values):
            raise ValueError(f"the restrictions {restriction.text!r} contradict each other")
    return restriction._replace(matrix=matrix[kept], values=values[kept])
