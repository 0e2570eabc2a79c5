"""Results from a file."""

import os
from collections.abc import Callable
from typing import Any

from mlnet.blockmodels import BlockModelResults, MultilayerEmbeddingResults, SpectralResults
from mlnet.models.mode3 import Mode3LSM
from mlnet.models.multilayer import MultilayerLSM
from mlnet.results import storage
from mlnet.results.lsm import LSMResults
from mlnet.results.schema import RESULTS
from mlnet.storage import archive, version1


def _latent_space_results(contents: dict[str, Any]) -> LSMResults:
    saved = RESULTS.read(contents)
    cls = Mode3LSM if saved.form.mode3 else MultilayerLSM
    model = cls.from_network(saved.network, saved.form, saved.layer_rank, saved.origin)
    model.terms, model.omitted, model.references = saved.terms, saved.omitted, saved.references
    if (data := saved.formula_data) is not None:
        # Of the table, a file holds the index and the columns that the formula reads.
        model.formula_data, model.row_cells, model.table = data, data.cells, data.coding.variables
    results = LSMResults(
        model, saved.sample, saved.estimate, saved.method, saved.grouping, saved.ranks_chosen
    )
    storage.restore(results, saved)
    return results


#: How to rebuild each kind of results from the contents of its file.
READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    cls.file_kind: cls._from_saved
    for cls in (BlockModelResults, SpectralResults, MultilayerEmbeddingResults)
} | {storage.FILE_KIND: _latent_space_results}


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
    if saved.kind not in READERS:
        raise ValueError(f"{path} holds results of the unknown kind {saved.kind!r}; upgrade mlnet")
    with archive.reporting_damage(path):
        if saved.version == 1:
            saved = saved._replace(contents=version1.migrate(saved.contents, saved.arrays))
        return READERS[saved.kind](saved.contents)
