"""Real connectomes of 32 mice of four genotypes (Wang et al. 2020)."""

from importlib.resources import files

import numpy as np
import pandas as pd
from statsmodels.datasets.utils import Dataset

TITLE = "Mouse connectomes"
SOURCE = """Wang, N., Anderson, R. J., Ashbrook, D. G., Gopalakrishnan, V., Park, Y., Priebe, C. E.,
et al. (2020). Variability and heritability of mouse brain structure: Microscopic MRI atlases and
connectomes for diverse strains. NeuroImage. https://doi.org/10.1016/j.neuroimage.2020.117274

The values are those distributed with graspologic 3.4.4."""
COPYRIGHT = "Copyright (c) Microsoft Corporation. MIT License; see LICENSE beside the data."
NOTE = """One undirected network for each mouse, between 332 brain regions, from diffusion MRI.

The weights count fibres. There are eight mice, four of each sex, of each of the genotypes B6,
BTBR, CAST and DBA2.
"""


def load_pandas() -> Dataset:
    """The networks and their labels.

    Returns
    -------
    Dataset
        ``endog`` is the symmetric ``(32, 332, 332)`` array of weights. ``layers`` has each mouse's
        genotype and sex, and ``nodes`` each region's structure, hemisphere and block.

    References
    ----------
    Wang, N., et al. (2020). Variability and heritability of mouse brain structure: Microscopic MRI
    atlases and connectomes for diverse strains. *NeuroImage*. doi:10.1016/j.neuroimage.2020.117274
    """
    folder = files(__name__)
    with (folder / "layers.csv").open("rb") as layers, (folder / "nodes.csv").open("rb") as nodes:
        mice, regions = pd.read_csv(layers, index_col=0), pd.read_csv(nodes, index_col=0)
    with (folder / "weights.npz").open("rb") as file, np.load(file) as archive:
        # Stored as bytes, least significant first, by pair and then by mouse: that packs best.
        weights = np.tensordot(256 ** np.arange(len(archive["bytes"])), archive["bytes"], 1).T
    endog = np.zeros((len(mice), len(regions), len(regions)), dtype=np.int32)
    rows, columns = np.triu_indices(len(regions), 1)
    endog[:, rows, columns] = endog[:, columns, rows] = weights
    return Dataset(endog=endog, layers=mice, nodes=regions, simulated=False)
