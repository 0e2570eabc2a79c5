"""The steps of a fit: design, ranks, maximum, inference, results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnet.design.covariates import Design, Separation, condition
from mlnet.design.sample import Sample, usable_sample
from mlnet.design.shape import ModelShape
from mlnet.engine.sweep import narrowed
from mlnet.errors import Refusal
from mlnet.estimators.joint import fit_joint, fit_mode3
from mlnet.estimators.unfoldings import fit_unfoldings
from mlnet.inference.estimate import Estimate, infer
from mlnet.inference.expansions.base import Expansion
from mlnet.inference.expansions.fusion import FusionExpansion
from mlnet.inference.expansions.joint import JointExpansion, Mode3Expansion
from mlnet.inference.expansions.published import PublishedExpansion
from mlnet.models import options, terms
from mlnet.optimize.maximum import Maximum
from mlnet.optimize.settings import Settings
from mlnet.predictor.structure import Structure
from mlnet.results.lsm import LSMResults
from mlnet.results.protocol import Model


class Method(NamedTuple):
    """An estimator: how its maximum is found, and how inference expands it."""

    maximize: Callable[..., Maximum]
    expansion: type[Expansion]


METHODS = {
    "joint": Method(fit_joint, JointExpansion),
    "fusion": Method(fit_unfoldings, FusionExpansion),
    "published": Method(partial(fit_unfoldings, published=True), PublishedExpansion),
    "mode3": Method(fit_mode3, Mode3Expansion),
}


def build_design(model: Model, n_jobs: int | None, min_cells: Sequence[int] = (0, 0)) -> Design:
    """The cells that enter the likelihood, with conditioned covariates, in working precision."""
    network = model.network
    source = replace(network.source, n_jobs=options.choose_threads(n_jobs))
    sample = usable_sample(source, model.likelihood, not model.form.mode3, min_cells)
    if not sample.layers.any():
        raise Refusal(
            "nothing is left to fit: every sender or receiver has the same extreme response "
            "(all 0, or all 1) throughout each layer" + ", or too few cells" * any(min_cells)
        )
    design = condition(sample, terms.priority(network, model.terms), network.sequence)
    terms.check_omissions(network, model.terms, design)
    source = replace(design.sample.source, dtype=options.working_precision(sample))
    source = narrowed(source) if source.dtype is np.float32 else source
    return design._replace(sample=sample._replace(source=source))


def estimate(
    model: Model,
    design: Design,
    method: str,
    settings: Settings,
    earlier: LSMResults | Structure | None,
) -> tuple[Sample, Estimate]:
    """Fit a model whose ranks are known. The sample comes back with the user's covariates."""
    form, estimator = model.form, METHODS[method]
    if method == "published":
        # A column of an unfolding with no more cells than parameters says nothing of the others.
        design = build_design(model, design.sample.source.n_jobs, list(form.unfolding_widths + 1))
    sample, kept = design.sample, design.redundancy.kept
    _check_size(form, sample)
    start = None if earlier is None else _starting_values(model, earlier, design)
    maximum = estimator.maximize(sample, model.likelihood, form, settings, start)
    try:
        result = infer(estimator.expansion(maximum, design, form, settings))
    except Separation as error:
        names = np.array(model.layout.covariates)[error.indices]
        subject = (
            f"{names[0]} separates" if len(names) == 1 else f"{', '.join(names)} together separate"
        )
        raise Refusal(
            f"{subject} the data: some cells are predicted perfectly, so a coefficient is "
            "infinite; mark those cells as missing, and drop the covariate if it is then redundant"
        ) from None
    covariates = tuple(model.network.source.covariates[k] for k in kept)
    return sample._replace(source=replace(sample.source, covariates=covariates)), result


def _check_size(form: ModelShape, sample: Sample) -> None:
    n_nodes = [int(active.sum()) for active in sample.nodes]
    options.check_ranks(form, sample.layers.sum(), n_nodes, sample.source.symmetric)
    if (n_params := form.count_parameters(sample)) >= sample.nobs:
        raise Refusal(
            f"rank={form.rank} is more than the data allow: the model has {n_params:,} "
            f"parameters and only {sample.nobs:,} usable cells"
        )


def _starting_values(model: Model, earlier: LSMResults | Structure, design: Design) -> Structure:
    """A structure has a coefficient for every covariate, and then any pair effects."""
    names = list(model.network.exog)
    if isinstance(earlier, Structure):
        start, slopes, absorbed = earlier, *np.split(earlier.coef, [len(names)])
        coef = design.sample.source.coefficients(slopes[None, design.redundancy.kept])
    elif isinstance(earlier, LSMResults):
        other, fit = earlier.model, earlier.estimate
        if not (
            all(a.equals(b) for a, b in zip(other.network.nodes, model.network.nodes, strict=True))
            and other.layers.equals(model.layers)
            and other.rank == model.form.rank
            and other.network.coef_names == model.network.coef_names
        ):
            raise ValueError("start_params must have the same nodes, layers, covariates and rank")
        if other.pair_effects != model.pair_effects:
            raise ValueError(
                "start_params must have pair effects if, and only if, the model has, and of the "
                "same kind"
            )
        start, absorbed = fit.structure if fit.absorbed.size else fit.uncorrected, fit.absorbed
        known = dict(zip(earlier.layout.covariates, start.coef, strict=True))
        coef = np.array([known.get(name, 0.0) for name in model.layout.covariates])
    else:
        raise TypeError("start_params must be the results of an earlier fit")
    start = start._replace(coef=np.append(coef, absorbed))
    return design.conditioning.from_user(start)
