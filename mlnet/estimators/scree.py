"""Singular values that show how many dimensions, and how many degree factors, the data hold."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample, representative_layers, usable_sample
from mlnet.design.shape import ModelShape
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import by_pair_block, whole_layers
from mlnet.estimators.starts import fit_baseline
from mlnet.families import Likelihood
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.effects import layer_means
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import side_by_side


class Scree(NamedTuple):
    """Singular values in decreasing order.

    The first three fields belong to the three unfoldings of the Pearson residuals from the model
    with only degree effects and covariates. For complete Gaussian data those residuals are the
    doubly centred layers. The last two belong to the degree effects, centred in each layer.
    """

    senders: Array
    receivers: Array
    layers: Array
    sender_effects: Array
    receiver_effects: Array


def scree(sample: Sample, likelihood: Likelihood) -> Scree:
    """Compute the singular values, from a sample of the layers if there are very many."""
    layers = representative_layers(sample)
    likelihood = likelihood.select(layers)
    sample = usable_sample(sample.source.select(layers), likelihood)
    baseline = fit_baseline(sample, likelihood, ModelShape((0, 0)))
    surface = baseline.point.surface
    source = surface.source

    def pearson(cells: Cells) -> Array:
        score, weight = surface.residuals(cells)
        return score * np.sqrt(reciprocal(weight))

    def over_nodes(cells: Cells) -> list[Array]:
        residuals = pearson(cells)
        return [gram(side_by_side(side)) for side in (residuals, residuals.mT)]

    def over_layers(cells: Cells) -> Array:
        return gram(pearson(cells).reshape(len(layers), -1))

    grams = [np.zeros((size, size)) for size in (*source.shape[1:], len(layers))]
    for _, parts in sweep(source, over_nodes, whole_layers(source.shape, 0)):
        grams[0] += parts[0]
        grams[1] += parts[1]
    for _, part in sweep(source, over_layers, by_pair_block(source.shape, 4, bipartite=True)):
        grams[2] += part
    effects = (
        np.linalg.svd((side - layer_means(side, active)) * active, compute_uv=False)
        for side, active in zip(baseline.structure.effects, sample.active, strict=True)
    )
    return Scree(*(np.sqrt(np.linalg.eigvalsh(each)[::-1].clip(0)) for each in grams), *effects)
