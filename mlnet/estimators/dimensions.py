"""Count the latent dimensions that stand clear of the noise."""

import numpy as np

from mlnet.design.sample import Sample, representative_layers, usable_sample
from mlnet.design.shape import ModelShape, Ranks
from mlnet.estimators.search import penalised
from mlnet.estimators.starts import Baseline, fit_baseline, with_dimension
from mlnet.families import Likelihood
from mlnet.optimize.newton import Stopping, maximize
from mlnet.policy import Policy
from mlnet.predictor.normalize import normalize
from mlnet.residuals.clarity import clarity

#: A small ridge penalty keeps the estimates finite when a candidate's rank is too high.
PENALTY = 0.02
#: A dimension's strength settles in fewer Newton steps than its estimates do.
MAX_STEPS = 20


def clear_rank(
    sample: Sample, likelihood: Likelihood, form: ModelShape, seed: int, policy: Policy, most: int
) -> tuple[Ranks, dict[int, float]]:
    """Add one dimension at a time, for as long as more of them are then clear.

    Returns the clear dimensions on each side, and the clarity of the last one at each rank tried.
    """
    if len(layers := representative_layers(sample)) < len(sample.layers):
        likelihood = likelihood.select(layers)
        sample = usable_sample(sample.source.select(layers), likelihood)
    form, absorbed = ModelShape((0, 0), common=form.common), bool(sample.source.absorbed)
    root = last = fit_baseline(sample, likelihood, form)
    rank, weakest = (0, 0), {}
    for k in range(1, most + 1):
        form = form._replace(rank=(k, k))
        if not form.is_estimable(sample):
            break
        problem, params = form.problem(sample, root.likelihood, with_dimension(sample, last, seed))
        last.point.release()
        stopping = Stopping(MAX_STEPS, tol=0.02 * problem.source.side)
        point = maximize(penalised(problem, root, PENALTY), params, stopping).point
        last = Baseline.at(point, form)
        structure = normalize(last.structure, sample.nodes)
        sides = clarity(point.surface, structure, True, form.common, absorbed, strict=True)
        weakest[k] = float(max(side[-1] for side in sides))
        k1, k2 = (int(np.count_nonzero(side > policy.min_clarity)) for side in sides)
        if max(k1, k2) <= max(rank):
            break
        # Each side needs a dimension, and cannot have more than all the other side's layers hold.
        least = max(k1, k2) if form.common else -(-max(k1, k2) // int(sample.layers.sum()))
        rank = max(k1, least), max(k2, least)
    return rank, weakest
