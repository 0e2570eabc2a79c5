"""The file that results are saved in: a NumPy archive of arrays, one of which holds JSON."""

import json
import os
import uuid
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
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
from mlnet.design.shape import ModelShape
from mlnet.estimators.scree import Scree
from mlnet.design.sample import Sample
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Estimate, Orthogonality, Plan
from mlnet.inference.exact_covariance import KeptCovariance, PairErrors
from mlnet.inference.influence import Blocks, Directions, Influence
from mlnet.inference.covariance.groups import Grouping
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.structure import Structure
from mlnet.results.changes import Change
from mlnet.results.encoding import Decoder, Encoder
from mlnet.results.layers.comparisons import Differences

if TYPE_CHECKING:
    from mlnet.results.lsm import LSMResults

#: Raise this, and add a migration to `read`, whenever a saved record or field changes.
FORMAT_VERSION = 1
RECORDS = (
    *(Network, Source, SparseLayers, Origin, ModelShape, Sample, Sides, Grouping),
    *(Estimate, Structure, Plan, Diagnostics, ScoreTest, Orthogonality),
    *(Influence, FittedPredictor, Directions, Blocks, VarianceBlocks, PairErrors, Change, Differences, Scree),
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
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    encoder, path = Encoder(), Path(path)
    header = {"format": "mlnet results", "version": FORMAT_VERSION}
    text = json.dumps(header | {"contents": encoder.encode(_contents(results, include_data))})
    arrays: dict[str, Any] = encoder.arrays | {"json": np.frombuffer(text.encode(), np.uint8)}
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {path.parent}")
    try:
        with temporary.open("xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of a file, as records."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            saved = json.loads(archive["json"].tobytes())
            if (version := saved["version"]) <= FORMAT_VERSION:
                return Decoder(dict(archive), RECORDS).decode(saved["contents"])
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a file of mlnet results ({error})"
        ) from error
    raise ValueError(
        f"{path} has format version {version}, and this mlnet reads up to {FORMAT_VERSION}; "
        "upgrade mlnet"
    )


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
