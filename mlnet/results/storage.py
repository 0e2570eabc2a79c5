"""What is saved of the results of a latent space model, and how loaded results take it back."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mlnet.engine.cluster import ClusterLayers
from mlnet.engine.source import Source
from mlnet.errors import WITHOUT_DATA, Refusal
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.results.fit import FittedModel
from mlnet.results.protocol import Model
from mlnet.results.schema import RESULTS, Saved
from mlnet.results.stored_covariance import CovarianceParts, StoredCovariance, lift_df_limit
from mlnet.storage import archive

if TYPE_CHECKING:
    from mlnet.results.lsm import LSMResults

FILE_KIND = "lsm"


def write(results: "LSMResults", path: str | os.PathLike[str], include_data: bool) -> None:
    """Save the results. Those that were loaded without their data are saved so again."""
    source = results.model.network.source
    if include_data and isinstance(source.y, ClusterLayers):
        raise ValueError("the data lie on a cluster and cannot be saved; pass include_data=False")
    saved = _whole(results) if include_data and not source.dropped else _without_data(results)
    archive.write(path, FILE_KIND, RESULTS.write(saved))


def restore(results: "LSMResults", saved: Saved) -> None:
    """Give new results what had been computed before they were saved."""
    results.fitted = LoadedFit(results.model, saved)
    if saved.largest_changes is not None:
        results.largest_changes = saved.largest_changes
    results._adjacent.update(saved.adjacent or {})


class LoadedFit(FittedModel):
    """A fit from a file. Under the grouping that it was saved with, it has its old errors."""

    def __init__(self, model: Model, saved: Saved) -> None:
        super().__init__(model, saved.sample, saved.estimate)
        self._saved, self.reported, self.layer_scales = saved, saved.reported, saved.layer_scales
        self.deviance, self.llf = saved.deviance, saved.llf
        if saved.scree is not None:
            self.scree = saved.scree
        if saved.residual_power is not None:
            self.residual_power = saved.residual_power

    def covariance(self, grouping: Grouping) -> Sandwich:
        saved = self._saved
        if not _same_grouping(grouping, saved.grouping):
            self._check_can_regroup(grouping)
            return super().covariance(grouping)
        if saved.covariance is not None:
            return StoredCovariance(self.estimate, grouping, saved.covariance)
        covariance = super().covariance(grouping)
        if saved.unlimited_df:
            lift_df_limit(covariance)
        return covariance

    def _check_can_regroup(self, grouping: Grouping) -> None:
        if self.sample.source.dropped:
            raise Refusal(WITHOUT_DATA)
        lacks_exact = self.plan.influence == "exact" and self.estimate.influence.exact is None
        if lacks_exact and grouping.clustered:
            raise Refusal(
                "these results were first saved by mlnet 0.1.0, which did not store what clustered "
                "errors need of the positions' error; use results.model.fit(cov_type=...)"
            )


def _same_grouping(one: Grouping, other: Grouping) -> bool:
    first, second = (each._replace(groups=(), names=()) for each in (one, other))
    if first != second or len(one.groups) != len(other.groups):
        return False
    return all(map(np.array_equal, one.groups, other.groups))


def _whole(results: "LSMResults") -> Saved:
    model, fitted, covariance = results.model, results.fitted, results.covariance
    return Saved(
        network=model.network,
        form=model.form,
        layer_rank=model.layer_rank,
        terms=model.terms,
        omitted=list(model.omitted),
        references=model.references,
        origin=model.origin,
        formula_data=model.formula_data,
        sample=results.sample,
        estimate=results.estimate,
        method=results.method,
        grouping=results.grouping,
        ranks_chosen=results.ranks_chosen,
        reported=fitted.reported,
        deviance=fitted.deviance,
        llf=fitted.llf,
        layer_scales=fitted.layer_scales,
        covariance=covariance.parts if isinstance(covariance, StoredCovariance) else None,
        unlimited_df=results.grouping.clustered and covariance.max_df == np.inf,
    )


def _without_data(results: "LSMResults") -> Saved:
    """Leave out every array that describes single cells, and keep what tables need of them."""
    saved, influence = _whole(results), results.estimate.influence
    network, form = saved.network, saved.form
    adjacent = None
    if (
        results.model.ordered
        and any(form.rank)
        and not form.common
        and saved.sample.layers.sum() > 1
    ):
        adjacent = {
            "whole": results.adjacent_differences(False),
            "entrywise": results.adjacent_differences(True),
        }
    source, used = _emptied(network.source), _emptied(saved.sample.source)
    influence = replace(
        influence,
        surface=replace(influence.surface, source=_emptied(influence.surface.source)),
        # Its effects are the covariates' means by node and by pair.
        conditioning=influence.conditioning.identity(used)._replace(
            basis=influence.conditioning.basis
        ),
        blockwise=influence.blockwise if used.varying is None else None,
        exact=None,
        jackknife_scores=None,
        receiver_surface=None,
    )
    exog = dict(zip(network.exog, source.covariates, strict=True))
    return saved._replace(
        network=replace(network, source=source, exog=exog, offset=None),
        formula_data=None,
        sample=saved.sample._replace(source=used),
        estimate=replace(saved.estimate, influence=influence),
        grouping=saved.grouping._replace(groups=(np.zeros(1),) * len(saved.grouping.groups)),
        covariance=CovarianceParts.of(results.covariance),
        largest_changes=results.largest_changes,
        scree=results.fitted.scree,
        adjacent=adjacent,
        residual_power=results.fitted.residual_power,
    )


def _emptied(source: Source) -> Source:
    nothing = np.broadcast_to(np.nan, source.shape)
    return Source(
        nothing,
        (nothing,) * len(source.covariates),
        self_loops=source.self_loops,
        symmetric=source.symmetric,
        bipartite=source.bipartite,
        absorbed=source.absorbed,
        varying=source.varying,
        weights=None if source.weights is None else nothing,
        weight_unit=source.weight_unit,
        dropped=True,
    )
