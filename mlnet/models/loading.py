"""Results from a file."""

import os
from dataclasses import replace

from mlnet.models.mode3 import Mode3LSM
from mlnet.models.multilayer import MultilayerLSM
from mlnet.results import storage
from mlnet.results.lsm import LSMResults


def load(path: str | os.PathLike[str]) -> LSMResults:
    """Read what `LSMResults.save` wrote. No code in the file is run, and no formula evaluated."""
    saved = storage.read(path)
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
