"""The degree and pair effects as labelled tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.predictor.effects import effect_factors
from mlnet.results.fit import FittedModel
from mlnet.results.names import dimensions
from mlnet.results.positions import by_node


class EffectFactors(NamedTuple):
    """Degree effects of low rank: ``effects = level + scores @ loadings.T``.

    Attributes
    ----------
    level : Series
        By layer.
    scores : DataFrame
        Layers by factor.
    loadings : DataFrame
        Nodes by factor.
    """

    level: pd.Series
    scores: pd.DataFrame
    loadings: pd.DataFrame


def degree_effects(fitted: FittedModel, side: int) -> pd.DataFrame:
    """Layers by nodes, for the senders (0) or the receivers (1)."""
    model, sample = fitted.model, fitted.sample
    known = sample.active if model.form.degree_rank is None else sample.grid
    values = _with_limits(fitted.structure.effects[side], known[side], fitted.limits[side])
    return pd.DataFrame(values, model.layers, model.network.nodes[side])


def degree_effect_factors(fitted: FittedModel, side: int) -> EffectFactors:
    """The factors of `degree_effects`."""
    if fitted.model.form.degree_rank is None:
        raise AttributeError("free degree effects have no factors; give the model a degree_rank")
    level, scores, loadings = effect_factors(
        fitted.structure.effects[side], fitted.sample.grid[side], fitted.n_effect_factors[side]
    )
    layers, active = fitted.model.layers, fitted.sample.layers[:, None]
    return EffectFactors(
        pd.Series(np.where(active, level, np.nan)[:, 0], layers),
        pd.DataFrame(np.where(active, scores, np.nan), layers, dimensions(len(loadings))),
        by_node(fitted, loadings, side),
    )


def pair_effects(fitted: FittedModel) -> pd.DataFrame:
    """Senders by receivers."""
    if fitted.pair_effects is None:
        raise AttributeError("the model has no pair effects; give it pair_effects=True")
    sample = fitted.sample
    values = sample.source.absorbed.tied(fitted.pair_effects.ravel())
    values = _with_limits(values, sample.absorbed_counts > 0, sample.absorbed_limits)
    return pd.DataFrame(values.reshape(fitted.pair_effects.shape), *fitted.model.network.nodes)


def pair_asymmetry(fitted: FittedModel) -> pd.DataFrame:
    """The part of the mean latent term that symmetric pair effects leave."""
    if fitted.pair_effects is None or fitted.model.pair_effects != "symmetric":
        raise AttributeError("only a model with pair_effects='symmetric' has this term")
    values = (fitted.pair_effects - fitted.pair_effects.T) / 2
    return pd.DataFrame(values, *fitted.model.network.nodes)


def _with_limits(values: Array, known: Array, limits: Array) -> Array:
    """NaN where an effect has no data, and an infinity where the estimate diverges."""
    return np.where(limits == 0, np.where(known, values, np.nan), np.copysign(np.inf, limits))
