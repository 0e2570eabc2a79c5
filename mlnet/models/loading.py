"""Results from a file."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mlnet.blockmodels import BlockModelResults, MultilayerEmbeddingResults, SpectralResults
from mlnet.models.mode3 import Mode3LSM
from mlnet.models.multilayer import MultilayerLSM
from mlnet.results import storage
from mlnet.results.lsm import LSMResults
from mlnet.storage import archive

#: How to rebuild each kind of results from the contents of its file.
READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    cls.file_kind: cls._from_saved
    for cls in (BlockModelResults, SpectralResults, MultilayerEmbeddingResults)
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read the results that ``save`` wrote. No code in the file is run, and no formula evaluated.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    LSMResults, BlockModelResults, SpectralResults or MultilayerEmbeddingResults

    Raises
    ------
    ValueError
        If the file is damaged, or comes from a newer mlnet.
    """
    saved = archive.read(path)
    if saved.version > 1 and saved.kind not in READERS:
        raise ValueError(f"{path} holds results of the unknown kind {saved.kind!r}; upgrade mlnet")
    with archive.reporting_damage(path):
        if saved.version == 1:
            return _from_version_1(storage.decode(saved))
        return READERS[saved.kind](saved.contents)


def _from_version_1(saved: dict[str, Any]) -> LSMResults:
    cls = Mode3LSM if saved["model"]["form"].mode3 else MultilayerLSM
    sample, estimate = saved["sample"], saved["estimate"]
    surface = estimate.influence.surface
    surface = replace(surface, source=storage.with_own_threads(surface.source))
    results = LSMResults(
        cls.from_network(**saved["model"]),
        sample._replace(source=storage.with_own_threads(sample.source)),
        replace(estimate, influence=replace(estimate.influence, surface=surface)),
        saved["method"],
        saved["grouping"],
        saved["ranks_chosen"],
    )
    for name, value in saved["computed"].items():
        owner = results if name in ("largest_changes", "_adjacent") else results.fitted
        setattr(owner, {"fitted": "reported", "scree_values": "scree"}.get(name, name), value)
    if saved["covariance"] is not None:
        results.covariance = storage.SavedCovariance(
            results.estimate, results.grouping, saved["covariance"]
        )
    return results
