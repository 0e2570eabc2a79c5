"""A checked network: the cells that the estimators see, and their labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.align import align
from mlnet.data.axes import UNNAMED, AxisNames, response_axes
from mlnet.data.labels import as_text
from mlnet.data.response import regressor_cells, response_cells
from mlnet.data.symmetry import rounding_tolerance
from mlnet.data.times import layer_sequence
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import available_cores, sweep
from mlnet.engine.tiles import Tile, by_layer
from mlnet.families import Binomial, Gaussian, Likelihood, likelihood_for
from mlnet.predictor.pair_effects import PairEffects, SymmetricPairEffects


@dataclass(frozen=True, eq=False)
class Network:
    """The data of one model.

    Attributes
    ----------
    nodes
        The labels of the senders and of the receivers.
    exog, offset
        As given, for prediction. In ``source`` they are zero wherever no cell is observed. The
        covariates whose coefficients vary by layer come last.
    sequence
        The positions of the layers in their natural order; ``None`` if they are unordered.
    n_observed, n_missing
        An undirected pair counts once.
    axes
        The response's names for its axes, by which labelled values are aligned with it.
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
    axes: AxisNames = UNNAMED

    @property
    def varying(self) -> list[str]:
        """The covariates that have a coefficient in each layer."""
        return list(self.exog)[self.source.n_common :]

    @cached_property
    def coef_names(self) -> dict[str, list[str]]:
        """The names of each covariate's coefficients, such as ``x`` or ``x[1992]``."""
        layers, varying = as_text(self.layers), self.varying
        return {
            name: [f"{name}[{layer}]" for layer in layers] if name in varying else [name]
            for name in self.exog
        }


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
    varying: Sequence[str],
    pair_effects: bool | str,
    directed: bool | None,
    bipartite: bool,
    self_loops: bool,
    offset: Any,
    exposure: Any,
    trials: Any,
    weights: Any,
    nodes: Any,
    layers: Any,
    ordered: bool | None,
) -> Network:
    """Check the arguments of a model."""
    if bipartite and directed is False:
        raise ValueError("a bipartite network has no reverse edges; leave directed at its default")
    if bipartite and pair_effects == "symmetric":
        raise ValueError("a bipartite network has no reverse edges; use pair_effects=True")
    aligned = align(endog, nodes, layers, bipartite, "endog")
    (y, mask), (senders, receivers) = response_cells(aligned, bipartite), aligned.nodes
    layer_labels, axes = aligned.layers, response_axes(endog)

    def on_cells(values: Any, name: str) -> Array:
        return regressor_cells(
            values, aligned.nodes, layer_labels, name, axes, aligned.nodes_sorted
        )

    likelihood = layer_likelihood(family, layer_labels, trials is not None)
    source = Source(
        y, mask=mask, self_loops=self_loops, bipartite=bipartite, n_jobs=available_cores()
    )
    if y.dtype.kind == "f":
        # A minimum is NaN if any value is, and needs no temporary array.
        minima = sweep(source, lambda cells: cells.source.y[cells.tile].min())
        source = replace(source, has_nan=any(np.isnan(least) for _, least in minima))
    checks = _Checks(source, (senders, receivers), layer_labels)
    for member, where in likelihood.members:
        checks.require(
            y, member.support.holds, f"the response must be {member.support.words}", where
        )
    if trials is not None:
        trials = _checked_trials(on_cells(trials, "trials"), y, likelihood, checks)
    if weights is not None:
        weights = on_cells(weights, "weights")
        rule = "weights must be finite and not negative"
        checks.require(weights, lambda w: np.isfinite(w) & (w >= 0), rule)
    for counts in (trials, weights):
        if counts is not None and (counts == 0).any():
            # A cell with no trials, or no weight, is missing.
            mask = np.broadcast_to((counts == 0) | (mask is not None and mask), y.shape)
            source = replace(source, mask=mask)
            checks = _Checks(source, (senders, receivers), layer_labels)

    if exog is not None and not isinstance(exog, Mapping):
        raise TypeError("exog must be a dict of name to array, such as {'distance': distance}")
    given = {str(name): on_cells(x, name) for name, x in (exog or {}).items()}
    for name in (name for name in varying if name not in given):
        raise ValueError(
            f"varying names the unknown covariate {name!r}; {near_matches(name, given)}"
        )
    given = dict(sorted(given.items(), key=lambda item: item[0] in varying))
    regressors = {f"covariate {name}": x for name, x in given.items()}
    if offset is not None:
        regressors["offset"] = offset = on_cells(offset, "offset")
    for name, values in regressors.items():
        checks.require(values, np.isfinite, f"{name} must be finite")
    if exposure is not None:
        if not likelihood.log_link:
            raise ValueError("exposure needs a log link; use offset instead")
        exposure = on_cells(exposure, "exposure")
        checks.require(exposure, lambda x: np.isfinite(x) & (x > 0), "exposure must be positive")
        with np.errstate(divide="ignore", invalid="ignore"):
            regressors["offset"] = offset = np.log(exposure) + (0 if offset is None else offset)

    given_counts = {"trials": trials, "weights": weights}
    regressors |= {name: values for name, values in given_counts.items() if values is not None}
    symmetric = not (directed or bipartite) and checks.is_symmetric(
        regressors, required=directed is not None
    )
    n_observed, n_possible = checks.count(symmetric)
    if not n_observed:
        raise ValueError("endog has no observed cell")
    source = replace(
        source,
        covariates=tuple(checks.zero_where_unused(x) for x in given.values()),
        offset=None if offset is None else checks.zero_where_unused(offset),
        trials=None if trials is None else np.maximum(checks.zero_where_unused(trials), 1),
        varying=np.ones((len(varying), len(y)), dtype=bool) if varying else None,
        symmetric=symmetric,
        absorbed=_absorbed_effects(pair_effects, y.shape, symmetric),
        n_jobs=1,
    )
    if weights is not None:
        source = _weighted(source, checks.zero_where_unused(weights))
    sequence = layer_sequence(layer_labels, ordered)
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
        axes,
    )


def _absorbed_effects(
    kind: bool | str, shape: tuple[int, ...], undirected: bool
) -> AbsorbedEffects:
    """The pairs of an undirected network have no order, so both kinds of effect are the same."""
    if kind == "symmetric" and not undirected:
        return SymmetricPairEffects(shape[1])
    return PairEffects(*shape[1:]) if kind else AbsorbedEffects()


def _weighted(source: Source, weights: Array) -> Source:
    """The weights are scaled to a mean of one, so that no choice of a fit depends on their unit."""
    used = weights[weights > 0]
    if used.min() == used.max():
        return replace(source, weight_unit=float(used[0]))
    unit = float(used.mean())
    return replace(source, weights=np.where(weights > 0, weights / unit, 1.0), weight_unit=unit)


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

        def failures(cells: Cells) -> tuple[int, tuple[int, ...]]:
            good = holds(*map(cells.tile.cut, (values, *beside)))
            if good.all():
                return 0, ()
            bad = ~good & cells.observed() & cells.tile.cut(within)
            first = np.add(np.unravel_index(bad.argmax(), bad.shape), cells.tile.corner)
            return int(np.count_nonzero(bad)), tuple(first)

        found = [result for _, result in sweep(self._source, failures) if result[0]]
        count, example = sum(own for own, _ in found), found[0][1] if found else ()
        if example:
            value = Tile(*(slice(place, place + 1) for place in example)).cut(values).item()
            raise ValueError(
                f"{rule}, and is not in {count:,} observed cell{'s' * (count > 1)}, such as "
                f"{value} {self._name(example)}; correct them, or mark their response as missing "
                "(NaN)"
            )

    def is_symmetric(self, regressors: Mapping[str, Array], required: bool) -> bool:
        """Whether the response is symmetric up to rounding. If it is, the regressors must be."""
        source = self._source

        def differences(values: Array, cells: Cells) -> Array:
            tile, observed = cells.tile, cells.observed()
            forward, reverse = tile.cut(values), tile.mirror.cut(values).swapaxes(1, 2)
            differs = observed & (forward != reverse)
            if forward.dtype.kind == "f" and differs.any():
                used = np.where(observed, forward, np.nan)
                least, most = (
                    f.reduce(used, axis=(1, 2), keepdims=True) for f in (np.fmin, np.fmax)
                )
                with np.errstate(invalid="ignore"):
                    differs &= ~(
                        np.abs(forward - reverse) <= rounding_tolerance(least, most, used.dtype)
                    )
            differs |= observed != Cells(cells.source, tile.mirror).observed().swapaxes(1, 2)
            return np.argwhere(differs)[:1] + tile.corner if differs.any() else np.zeros(0)

        tiles = by_layer(source.shape)
        for name, values in {"the response": source.y, **regressors}.items():
            # Most directed networks are found out in the first tile, so it goes alone.
            for some in filter(None, (tiles[:1], tiles[1:])):
                for cell in (
                    c for _, c in sweep(source, partial(differences, values), some) if c.size
                ):
                    if values is source.y and not required:
                        return False
                    raise ValueError(
                        f"the network is undirected, but {name} {self._name(cell[0])} differs from "
                        "the reverse direction; make it symmetric, or pass directed=True"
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

    def zero_where_unused(self, values: Array) -> Array:
        """A copy with zero in the entries that apply to no observed cell, which may be NaN."""
        used = np.zeros(values.shape, dtype=bool)
        axes = tuple(axis for axis, size in enumerate(values.shape) if size == 1)
        for tile, met in sweep(self._source, lambda c: c.observed().any(axis=axes, keepdims=True)):
            tile.cut(used)[:] |= met
        return np.where(used, values, 0.0)

    def _name(self, cell: tuple[int, ...]) -> str:
        layer, sender, receiver = cell
        senders, receivers = self._nodes
        return f"from {senders[sender]} to {receivers[receiver]} in layer {self._layers[layer]}"
