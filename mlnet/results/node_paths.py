"""Where the nodes of a latent space model are in each layer."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.data.labels import label_number
from mlnet.engine.margins import margins_and_pairs
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.inference.changes.node_regressions import NodeRegressions, regress_nodes
from mlnet.inference.changes.node_series import NodeSeries, drawn_in
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.structure import Structure
from mlnet.results import movers
from mlnet.results.base import critical_value
from mlnet.results.fit import FittedModel
from mlnet.results.names import dimensions
from mlnet.results.regions import SIDES

Kept = TypeVar("Kept")

#: The prior standard deviation of a position in one layer about the common one, in standard
#: deviations of the nodes. It matters only in the directions that the layer's matrix does not show.
PRIOR_DISTANCE = 5.0
#: The test needs only roughly the size of a large departure, and saves sweeps by stopping early.
LAST_STEP = 0.5
NO_POSITIONS = "A model with rank=0 has no positions."


def once(function: Callable[..., Kept]) -> Callable[..., Kept]:
    """Keep what a function of a fit and further arguments returns, for as long as the fit lives."""
    kept: WeakKeyDictionary[FittedModel, dict[Any, Kept]] = WeakKeyDictionary()

    @wraps(function)
    def cached(fitted: FittedModel, *arguments: Any) -> Kept:
        if arguments not in (known := kept.setdefault(fitted, {})):
            with serial_blas():
                known[arguments] = function(fitted, *arguments)
        return known[arguments]

    return cached


def layers_of(fitted: FittedModel) -> movers.Layers:
    model = fitted.model
    return movers.Layers(model.layers, model.network.sequence, fitted.sample.layers)


def working_surface(fitted: FittedModel) -> FittedPredictor:
    """The fit in the precision that it was found in, unless that is an unfolding."""
    influence = fitted.estimate.influence
    return influence.surface if influence.normalised else fitted.surface


def _seen_from(fitted: FittedModel, side: int) -> Structure:
    """The estimates, with the given side as the senders."""
    structure = fitted.estimate.structure
    return structure.transposed if side else structure


@once
def paths(fitted: FittedModel, side: int) -> NodeRegressions:
    """Every node's position in every layer; with pair effects, its slopes in their place."""
    structure, centred = _seen_from(fitted, side), fitted.model.form.centred
    counts = fitted.sample.counts[side]
    if fitted.model.pair_effects:
        slopes = regress_nodes(fitted.surface, side, structure.receiver[None], centred, counts)
        return slopes._replace(coef=slopes.coef + structure.factors.left)
    regressors = structure.connection @ structure.receiver
    found = regress_nodes(fitted.surface, side, regressors, centred, counts, PRIOR_DISTANCE**-2)
    return found._replace(coef=found.coef + structure.sender)


def node_path(fitted: FittedModel, node: Any, side: int, alpha: float) -> pd.DataFrame:
    """See `LSMResults.node_path`."""
    if not all(fitted.rank):
        raise ValueError("a model with rank=0 has no positions")
    model, side = fitted.model, side * fitted.model.directed
    index = label_number(model.network.nodes[side], node, "node")
    if not fitted.sample.nodes[side][index]:
        raise Refusal(f"node {node!r} has no usable cell as a {SIDES[side]}, so no position")
    found = paths(fitted, side)
    known = np.where(found.estimated[:, index, None], 1, np.nan)
    errors = np.sqrt(np.einsum("taa->ta", found.covariance[..., index]))
    positions, df = known * found.coef[..., index], found.df[:, index, None]
    return path_table(layers_of(fitted), positions, known * errors, df, alpha)


def path_table(
    layers: movers.Layers, positions: Array, errors: Array, df: Array | float, alpha: float
) -> pd.DataFrame:
    """From ``(T, k)`` positions and their standard errors."""
    margin = critical_value(checked_alpha(alpha), df) * errors
    parts = [positions, errors, positions - margin, positions + margin]
    columns = pd.MultiIndex.from_product(
        [["position", "bse", "lower", "upper"], dimensions(positions.shape[1])]
    )
    table = pd.DataFrame(np.hstack(parts), layers.labels.rename("layer"), columns)
    return table if layers.sequence is None else table.iloc[layers.sequence]


@once
def departures(fitted: FittedModel, side: int) -> tuple[NodeSeries, Array, Array]:
    """In each layer of the model, each node's slopes on its partners' positions, less the fit's.

    Also those positions, and which dimensions of them the precisions are for: those that are clear
    of the noise. If none is, all count, as one node's move does not make a dimension clear.
    """
    structure, clear = _seen_from(fitted, side), fitted.clear_dimensions[1 - side]
    regressors, used = structure.receiver.copy(), fitted.sample.nodes[1 - side]
    counts, clear = fitted.sample.counts[side], clear | ~clear.any()
    if not all(fitted.rank):
        return (
            NodeSeries(np.zeros((len(counts), 0, counts.shape[1])), 0 * counts),
            regressors,
            clear,
        )
    # A far partner would decide every node's slope, and pass its own move on to all of them.
    matrices = structure.connection[fitted.sample.layers]
    regressors[:, used] = drawn_in(regressors[:, used], matrices.mT)
    surface, centred = working_surface(fitted), fitted.model.form.centred
    slopes = regress_nodes(surface, side, regressors[None], centred, counts, last_step=LAST_STEP)
    # The sandwich alone is too noisy to weight by, and the model's variance misses odd cells.
    variances = np.einsum("taan->tan", slopes.covariance + slopes.model_covariance) / 2
    precisions = slopes.estimated * reciprocal(variances[:, clear].mean(axis=1))
    return NodeSeries(slopes.coef, precisions), regressors, clear


@once
def moving_side(fitted: FittedModel, side: int) -> movers.Side:
    """What the test of moves needs."""
    structure, order = _seen_from(fitted, side), layers_of(fitted).order
    (series, regressors, clear), labels = departures(fitted, side), fitted.model.network.nodes
    series = series._replace(values=series.values[:, clear]).take(order)
    series = series.own_moves(structure.sender, structure.connection[order][..., clear])
    information = _pair_information(working_surface(fitted))
    partners = movers.Partners(
        labels[1 - side],
        regressors[clear],
        fitted.sample.active[1 - side][order],
        lambda nodes: (information().T if side else information())[nodes],
        fitted.model.form.centred,
    )
    return movers.Side(labels[side], series, partners)


def _pair_information(surface: FittedPredictor) -> Callable[[], Array]:
    """Gives each pair's information, summed over the layers, when it is first needed."""

    @cache
    def information() -> Array:
        return margins_and_pairs(surface.source, lambda c: ([surface.residuals(c)[1]], ()), [])[2][
            0
        ]

    return information


def find_movers(fitted: FittedModel, side: str, between: Any, alpha: float) -> pd.DataFrame:
    """See `LSMResults.find_movers`."""
    model, numbers = fitted.model, movers.chosen_sides(side, fitted.model.directed)
    sides = {name: moving_side(fitted, number) for name, number in numbers.items()}
    untestable = None if all(fitted.rank) else NO_POSITIONS
    with serial_blas():
        return movers.find_movers(
            sides,
            layers_of(fitted),
            between,
            alpha,
            bipartite=model.bipartite,
            untestable=untestable,
        )


@once
def dated_moves(fitted: FittedModel, side: str) -> pd.DataFrame | None:
    """`find_movers` at its default level, if the layers are a sequence and the data are at hand."""
    can_tell = fitted.model.ordered and not fitted.sample.source.dropped
    return find_movers(fitted, side, None, 0.05) if can_tell else None
