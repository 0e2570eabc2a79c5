"""Inference for multilayer networks, in the manner of statsmodels."""

from mlnet import datasets, families
from mlnet.datasets.simulation import simulate
from mlnet.models.multilayer import MultilayerLSM
from mlnet.results.lsm import LSMResults

__version__ = "0.1.0"
__all__ = ["LSMResults", "MultilayerLSM", "datasets", "families", "simulate"]
