"""A checked network: the cells that the estimators see, and their labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import checked_labels, near_matches, sequence_key, side_labels
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import by_layer
from mlnet.families import Binomial, Gaussian, Likelihood, likelihood_for


@dataclass(frozen=True, eq=False)
class Network:
    """The data of one model.

    Attributes
    ----------
    nodes
        The labels of the senders and of the receivers.
    exog, offset
        As given, for prediction. In ``source`` they are zero wherever no cell is observed.
    sequence
        The positions of the layers in their natural order; ``None`` if they are unordered.
    n_observed, n_missing
        An undirected pair counts once.
    """

    source: Source
    likelihood: Likelihood
    nodes: tuple[pd.Index, pd.Index]
    layers: pd.Index
    sequence: Array | None
    exog: dict[str, Array]
    offset: Array | None
    n_observed: int
    n_missing: int


def layer_likelihood(family: Any, layers: pd.Index, has_trials: bool) -> Likelihood:
    """The likelihood of one family, of a list with one for each layer, or of a dict by layer."""
    if isinstance(family, pd.Series):
        family = family.to_dict()
    if isinstance(family, Mapping):
        for label in (label for label in family if label not in layers):
            raise ValueError(
                f"family names the unknown layer {label!r}; {near_matches(label, layers)}"
            )
        for label in (label for label in layers if label not in family):
            raise ValueError(f"family has no entry for layer {label!r}")
        family = [family[label] for label in layers]
    if isinstance(family, list | tuple) and len(family) != len(layers):
        raise ValueError(f"family lists {len(family)} families for {len(layers)} layers")
    return likelihood_for(Gaussian() if family is None else family, has_trials)


def build_network(
    endog: Any,
    exog: Mapping[str, Any] | None,
    family: Any,
    *,
    pair_effects: bool,
    directed: bool | None,
    bipartite: bool,
    self_loops: bool,
    offset: Any,
    exposure: Any,
    trials: Any,
    nodes: Any,
    layers: Any,
    ordered: bool | None,
) -> Network:
    """Check the arguments of a model. The response is neither copied nor converted."""
    if bipartite and directed is False:
        raise ValueError("a bipartite network has no reverse edges; leave directed at its default")
    y, mask = _response(endog, bipartite)
    senders, receivers = (
        checked_labels(labels, count, "nodes")
        for labels, count in zip(side_labels(nodes, bipartite), y.shape[1:], strict=True)
    )
    layer_labels = checked_labels(layers, y.shape[0], "layers")
    likelihood = layer_likelihood(family, layer_labels, trials is not None)
    has_nan = y.dtype.kind == "f" and any(np.isnan(y[tile]).any() for tile in by_layer(y.shape))
    source = Source(y, mask=mask, has_nan=has_nan, self_loops=self_loops, bipartite=bipartite)
    checks = _Checks(source, (senders, receivers), layer_labels)
    for member, where in likelihood.members:
        checks.require(
            y, member.support.holds, f"the response must be {member.support.words}", where
        )
    if trials is not None:
        trials = _checked_trials(broadcastable(trials, y.shape, "trials"), y, likelihood, checks)
        if (trials == 0).any():
            # A cell without a trial says nothing.
            source = replace(
                source, mask=np.broadcast_to((trials == 0) | (mask is not None and mask), y.shape)
            )
            checks = _Checks(source, (senders, receivers), layer_labels)

    if exog is not None and not isinstance(exog, Mapping):
        raise TypeError("exog must be a dict of name to array, such as {'distance': distance}")
    given = {str(name): broadcastable(x, y.shape, name) for name, x in (exog or {}).items()}
    regressors = {f"covariate {name}": x for name, x in given.items()}
    if offset is not None:
        regressors["offset"] = offset = broadcastable(offset, y.shape, "offset")
    for name, values in regressors.items():
        checks.require(values, np.isfinite, f"{name} must be finite")
    if exposure is not None:
        if not likelihood.log_link:
            raise ValueError("exposure needs a log link; use offset instead")
        exposure = broadcastable(exposure, y.shape, "exposure")
        checks.require(exposure, lambda x: np.isfinite(x) & (x > 0), "exposure must be positive")
        with np.errstate(divide="ignore", invalid="ignore"):
            regressors["offset"] = offset = np.log(exposure) + (0 if offset is None else offset)

    if trials is not None:
        regressors["trials"] = trials
    symmetric = not (directed or bipartite) and checks.is_symmetric(
        regressors, required=directed is not None
    )
    n_observed, n_possible = checks.count(symmetric)
    if not n_observed:
        raise ValueError("endog has no observed cell")
    source = replace(
        source,
        covariates=tuple(checks.blanked(x) for x in given.values()),
        offset=None if offset is None else checks.blanked(offset),
        trials=None if trials is None else np.maximum(checks.blanked(trials), 1),
        symmetric=symmetric,
        pair_effects=pair_effects,
    )
    sequence = _sequence(layer_labels, ordered)
    n_missing = n_possible - n_observed
    return Network(
        source,
        likelihood,
        (senders, receivers),
        layer_labels,
        sequence,
        given,
        offset,
        n_observed,
        n_missing,
    )


def _checked_trials(trials: Array, y: Array, likelihood: Likelihood, checks: "_Checks") -> Array:
    """The trials, with one in the layers that are not binomial."""
    binomial = np.zeros((len(y), 1, 1), dtype=bool)
    for member, layers in likelihood.members:
        binomial[layers] = isinstance(member.family, Binomial)
    if not binomial.any():
        raise ValueError("trials need the Binomial family; for counts over a period use exposure")
    trials = trials if binomial.all() else np.where(binomial, trials, 1.0)
    where = np.flatnonzero(binomial)
    checks.require(trials, lambda m: (m >= 0) & (m % 1 == 0), "trials must be whole numbers", where)
    checks.require(y, np.less_equal, "the response must be at most trials", where, trials)
    return trials


def _response(endog: Any, bipartite: bool) -> tuple[Array, Array | None]:
    if isinstance(endog, pd.DataFrame):
        raise TypeError("endog must be a (T, n, n) array; for a long table use from_formula")
    if isinstance(endog, list | tuple):
        if not all(isinstance(layer, np.ndarray | list | tuple) for layer in endog):
            raise TypeError("a list of layers must hold NumPy arrays with the nodes in one order")
        if len(shapes := {np.shape(layer) for layer in endog}) > 1:
            raise ValueError(f"the layers of endog differ in shape: {sorted(shapes)}")
        endog = np.ma.stack(endog) if any(map(np.ma.isMaskedArray, endog)) else np.array(endog)
    if not isinstance(endog, np.ndarray):
        raise TypeError(f"endog must be a (T, n, n) NumPy array; got {type(endog).__name__}")
    y = np.asarray(endog)
    if y.dtype.kind not in "biuf":
        raise TypeError(f"endog must hold real numbers; its dtype is {y.dtype}")
    if y.ndim != 3:
        hint = "; for one layer pass endog[None]" * (y.ndim == 2)
        raise ValueError(f"endog must have the shape (T, n, n); got {y.shape}{hint}")
    if y.shape[1] != y.shape[2] and not bipartite:
        hint = "; for layers last pass np.moveaxis(endog, -1, 0)" * (y.shape[0] == y.shape[1])
        hint += "; if senders and receivers are different nodes pass bipartite=True"
        raise ValueError(f"endog must have the shape (T, n, n), layers first; got {y.shape}{hint}")
    if y.shape[0] < 1 or min(y.shape[1:]) < 3:
        raise ValueError(f"endog needs at least one layer and three nodes; its shape is {y.shape}")
    return y, np.ma.getmaskarray(endog) if np.ma.is_masked(endog) else None


def broadcastable(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Numbers as a three-dimensional array that broadcasts to the cells."""
    if isinstance(values, pd.DataFrame | pd.Series):
        raise TypeError(f"{name} must be an array: the labels of a pandas object would be ignored")
    array = np.asanyarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers; its dtype is {array.dtype}")
    padded = (1,) * (3 - array.ndim) + array.shape
    if array.ndim > 3 or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise ValueError(f"{name} has the shape {array.shape}, which does not broadcast to {shape}")
    return np.ma.filled(array.astype(np.float64, copy=False), np.nan).reshape(padded)


def _sequence(layers: pd.Index, ordered: bool | None) -> Array | None:
    key = sequence_key(layers)
    if ordered is None:
        return None if key is None else key.argsort(kind="stable")
    return np.arange(len(layers)) if ordered else None


class _Checks:
    """Conditions on the observed cells, with errors that name a cell by its labels."""

    def __init__(self, source: Source, nodes: tuple[pd.Index, pd.Index], layers: pd.Index) -> None:
        self._source, self._nodes, self._layers = source, nodes, layers

    def require(
        self,
        values: Array,
        holds: Callable[..., Array],
        rule: str,
        layers: Any = slice(None),
        *beside: Array,
    ) -> None:
        """Raise unless ``holds(values, *beside)`` in the observed cells of the given layers."""
        within = np.zeros((len(self._layers), 1, 1), dtype=bool)
        within[layers] = True

        def failures(cells: Cells) -> Array:
            parts = map(cells.tile.cut, (values, *beside))
            return ~holds(*parts) & cells.observed() & cells.tile.cut(within)

        count, example = 0, None
        for tile, bad in sweep(self._source, failures):
            if bad.any():
                count += int(np.count_nonzero(bad))
                example = example or tuple(np.argwhere(bad)[0] + tile.corner)
        if example:
            value = np.broadcast_to(values, self._source.shape)[example]
            raise ValueError(
                f"{rule}, and is not in {count} observed cell{'s' * (count > 1)}, such as {value} "
                f"{self._name(example)}; correct them, or mark their response as missing (NaN)"
            )

    def is_symmetric(self, regressors: Mapping[str, Array], required: bool) -> bool:
        source = self._source
        for name, values in {"the response": source.y, **regressors}.items():
            for tile in by_layer(source.shape):
                observed = Cells(source, tile).observed()
                differs = observed & (tile.cut(values) != tile.mirror.cut(values).swapaxes(1, 2))
                differs |= observed != Cells(source, tile.mirror).observed().swapaxes(1, 2)
                if not differs.any():
                    continue
                if values is source.y and not required:
                    return False
                cell = tuple(np.argwhere(differs)[0] + tile.corner)
                raise ValueError(
                    f"the network is undirected, but {name} {self._name(cell)} differs from the "
                    "reverse direction; make it symmetric, or pass directed=True"
                )
        return True

    def count(self, symmetric: bool) -> tuple[int, int]:
        """How many cells are observed, and how many could be."""
        source = replace(self._source, symmetric=symmetric, dtype=np.float32)
        n_layers, n_rows, n_columns = source.shape
        possible = n_layers * n_rows * (n_columns - 1) // source.cells_per_observation
        possible += n_layers * n_rows * source.has_diagonal
        if source.mask is None and not source.has_nan:
            return possible, possible
        observed = sum(int(total) for _, total in sweep(source, lambda c: c.weights().sum()))
        return observed // source.cells_per_observation, possible

    def blanked(self, values: Array) -> Array:
        """A copy that is zero wherever it meets no observed cell."""
        used = np.zeros(values.shape, dtype=bool)
        axes = tuple(axis for axis, size in enumerate(values.shape) if size == 1)
        for tile, observed in sweep(self._source, Cells.observed):
            tile.cut(used)[:] |= observed.any(axis=axes, keepdims=True)
        return np.where(used, values, 0.0)

    def _name(self, cell: tuple[int, ...]) -> str:
        layer, sender, receiver = cell
        senders, receivers = self._nodes
        return f"from {senders[sender]} to {receivers[receiver]} in layer {self._layers[layer]}"
