"""The file that results are saved in: a NumPy archive of arrays, one of which holds JSON."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mlnet._typing import Array
from mlnet.data.frame import Origin
from mlnet.data.network import Network
from mlnet.engine.cluster import ClusterLayers
from mlnet.engine.source import Source
from mlnet.engine.storage import SparseLayers
from mlnet.engine.sweep import Sides, available_cores
from mlnet.errors import WITHOUT_DATA, Refusal
from mlnet.estimators.form import Form
from mlnet.estimators.scree import Scree
from mlnet.estimators.separation import Sample
from mlnet.inference.covariance import Spread
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Estimate, Orthogonality, Plan
from mlnet.inference.exact_covariance import KeptCovariance, PairErrors
from mlnet.inference.influence import Blocks, Directions, Influence
from mlnet.inference.pair_block import Grouping
from mlnet.optimize.point import Surface
from mlnet.predictor.structure import Structure
from mlnet.results.changes import Change
from mlnet.results.encoding import Decoder, Encoder
from mlnet.results.layers.comparisons import Differences
from mlnet.storage import archive

if TYPE_CHECKING:
    from mlnet.results.lsm import LSMResults

RECORDS = (
    *(Network, Source, SparseLayers, Origin, Form, Sample, Sides, Grouping),
    *(Estimate, Structure, Plan, Diagnostics, ScoreTest, Orthogonality),
    *(Influence, Surface, Directions, Blocks, Spread, PairErrors, Change, Differences, Scree),
)
SPREADS = ("coef", "connection", "sender", "receiver")


class SavedCovariance(KeptCovariance):
    """A covariance as it was saved, which can test only if its pairs' errors were saved too."""

    def __init__(self, estimate: Estimate, grouping: Grouping, saved: dict[str, Any]) -> None:
        self.influence, self.structure, self.grouping = (
            estimate.influence,
            estimate.structure,
            grouping,
        )
        self.coef, self.connection, self.sender, self.receiver = saved["spreads"]
        self.angle_bse, self._saved = saved["angle_bse"], saved

    def _sum_squares(self) -> None:
        """They were summed before saving."""

    @property
    def pair_errors(self) -> list[PairErrors]:  # type: ignore[override]
        return self._kept("pair_errors")

    def between_nodes(self, side: int) -> Array:
        return self._kept("between_nodes")[side]

    def _kept(self, name: str) -> Any:
        if name not in self._saved:
            raise Refusal(WITHOUT_DATA)
        return self._saved[name]


def write(results: "LSMResults", path: str | os.PathLike[str], include_data: bool) -> None:
    """Save in format version 1."""
    encoder = Encoder()
    contents = encoder.encode(_contents(results, include_data))
    archive.write_members(path, {"version": 1, "contents": contents}, encoder.arrays)


def decode(saved: archive.Archive) -> dict[str, Any]:
    """The contents of a file of version 1, as records."""
    return Decoder(saved.arrays, RECORDS).decode(saved.contents)


def with_own_threads(source: Source) -> Source:
    """A loaded source, for the machine that it is on now."""
    return replace(source, n_jobs=available_cores())


def _contents(results: "LSMResults", include_data: bool) -> dict[str, Any]:
    model, covariance, grouping = results.model, results.covariance, results.grouping
    network, sample = model.network, results.sample
    include_data = include_data and not network.source.dropped
    if include_data and isinstance(network.source.y, ClusterLayers):
        raise ValueError("the data lie on a cluster and cannot be saved; pass include_data=False")
    influence = replace(results.estimate.influence, exact=None)
    # Without the data these could not be computed again.
    kept = {name: getattr(results.fitted, name) for name in ("deviance", "llf", "layer_scales")}
    kept["residual_power"] = results.fitted.residual_power
    kept["fitted"] = results.fitted.reported
    saved: dict[str, Any] | None = {
        "spreads": [getattr(covariance, name) for name in SPREADS],
        "angle_bse": covariance.angle_bse,
    }
    if not include_data:
        kept |= {n: getattr(results, n) for n in ("largest_changes", "scree_values", "_adjacent")}
        if (
            model.ordered
            and any(results.rank)
            and not model.form.common
            and sample.layers.sum() > 1
        ):
            for entrywise in (False, True):
                results.adjacent_differences(entrywise)
        source, grouping = (
            _emptied(network.source),
            grouping._replace(groups=(np.zeros(1),) * len(grouping.groups)),
        )
        network = replace(
            network,
            source=source,
            exog=dict(zip(network.exog, source.covariates, strict=True)),
            offset=None,
        )
        sample = sample._replace(source=source)
        influence = replace(
            influence,
            surface=replace(influence.surface, source=source),
            jackknife_scores=None,
            receiver_surface=None,
        )
    elif saved is not None and isinstance(covariance, KeptCovariance):
        saved |= {
            "pair_errors": covariance.pair_errors,
            "between_nodes": [covariance.between_nodes(side) for side in (0, 1)],
        }
    else:
        saved = None
    return {
        "model": {
            "network": network,
            "form": model.form,
            "layer_rank": model.layer_rank,
            "origin": model.origin,
        },
        "sample": sample,
        "estimate": replace(results.estimate, influence=influence),
        "method": results.method,
        "grouping": grouping,
        "ranks_chosen": results.ranks_chosen,
        "covariance": saved,
        "computed": kept,
    }


def _emptied(source: Source) -> Source:
    nothing = np.broadcast_to(np.nan, source.shape)
    flags = {
        name: getattr(source, name)
        for name in ("self_loops", "symmetric", "bipartite", "pair_effects")
    }
    return Source(nothing, (nothing,) * len(source.covariates), dropped=True, **flags)
