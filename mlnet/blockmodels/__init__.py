"""Blockmodels and spectral embeddings, with standard errors from the data alone.

"The survey" is *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and
Inference*.
"""

from mlnet.blockmodels.blocks import BlockModelResults, StochasticBlockModel
from mlnet.blockmodels.embedding import SpectralEmbedding, SpectralResults, limiting_covariance
from mlnet.blockmodels.graph_tests import membership_test, rank_test, subgraph_frequencies
from mlnet.blockmodels.multilayer import MultilayerEmbedding, MultilayerEmbeddingResults
from mlnet.blockmodels.samplers import (
    sample_blockmodel,
    sample_dot_product,
    sample_latent_position,
    sample_mixed_membership,
)

__all__ = [
    "BlockModelResults",
    "MultilayerEmbedding",
    "MultilayerEmbeddingResults",
    "SpectralEmbedding",
    "SpectralResults",
    "StochasticBlockModel",
    "limiting_covariance",
    "membership_test",
    "rank_test",
    "sample_blockmodel",
    "sample_dot_product",
    "sample_latent_position",
    "sample_mixed_membership",
    "subgraph_frequencies",
]
