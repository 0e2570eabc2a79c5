"""The likelihood of the mode-3 unfolding, for many more layers than nodes."""

from dataclasses import replace

import numpy as np

from mlnet.errors import Refusal
from mlnet.estimators.form import Form
from mlnet.estimators.joint import conclude, search_joint
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample, telling_layers, usable_sample
from mlnet.estimators.starts import fit_baseline, fitted_to_residuals
from mlnet.families import Likelihood
from mlnet.inference.degree_test import degree_scores, degree_test, omitted_variance
from mlnet.inference.estimate import Estimate
from mlnet.inference.layer_elimination import Design
from mlnet.inference.thin_layers import thinness
from mlnet.optimize.point import Point
from mlnet.predictor.mode3 import Mode3, Mode3Blocks
from mlnet.predictor.structure import Structure

#: The layers, each counting by its information, may be this thin on average.
MOST_THINNESS = 0.5


def fit_mode3(
    sample: Sample, likelihood: Likelihood, form: Form, settings: Settings, start: Structure | None
) -> Estimate:
    """Fit each layer's few scores together with the positions and loadings that all share."""
    baseline = fit_baseline(sample, likelihood, form)
    layers, shortfalls = telling_layers(sample), None
    if start is None and any(form.rank) and 2 * len(layers) < len(sample.layers):
        # Some of the layers are enough to tell the maxima apart.
        part = usable_sample(
            sample.source.select(layers), likelihood.select(layers), by_layer=False
        )
        rough = settings._replace(stopping=replace(settings.stopping, tol=0.1))
        pilot = search_joint(part, fit_baseline(part, likelihood.select(layers), form), None, rough)
        point, shortfalls = pilot.maximum.point, pilot.shortfalls
        assert isinstance(point.problem.predictor, Mode3)
        start = fitted_to_residuals(
            sample, baseline, point.problem.predictor.plain(point.params).positions, form.rank
        )
        settings = settings._replace(n_starts=1)
    found = search_joint(sample, baseline, start, settings)
    del baseline
    _check_thick_enough(found.maximum.point)
    estimate = conclude(sample, found._replace(shortfalls=shortfalls or found.shortfalls), settings)
    return _with_omitted_effects(estimate, found.maximum.point, sample, settings.seed)


def _check_thick_enough(point: Point) -> None:
    predictor = point.problem.predictor
    assert isinstance(predictor, Mode3)
    design = Design(predictor, point.params)
    if np.average(thinness(point, design), weights=point.layer_weights) > MOST_THINNESS:
        raise Refusal(
            f"the typical layer has hardly more edges than its {design.n_own} parameters, so the "
            "positions would have no valid errors; pool the layers into fewer, or lower rank or "
            "degree_rank"
        )


def _with_omitted_effects(estimate: Estimate, point: Point, sample: Sample, seed: int) -> Estimate:
    """Test the degree rank, and add what it leaves out to the error in the matrices."""
    predictor, blocks, influence = point.problem.predictor, point.blocks, estimate.influence
    assert isinstance(predictor, Mode3) and isinstance(blocks, Mode3Blocks)
    each_side = [
        degree_scores(
            point, side, nodes.chain @ point.information[side][:, :-1, -1], sample.order, seed, rows
        )
        for side, (nodes, rows) in enumerate(
            zip(
                (blocks.senders, blocks.receivers),
                predictor.effect_patterns(point.params),
                strict=True,
            )
        )
    ]
    extra = omitted_variance(influence, point, each_side)
    assert influence.unseen is not None
    influence.unseen.connection[:] += extra
    test = degree_test(each_side[:1] if sample.source.symmetric else each_side)
    return replace(estimate, degree_test=test)
