"""Inference for multilayer networks, in the manner of statsmodels."""

from mlnet import datasets, families
from mlnet.datasets.simulation import simulate
from mlnet.errors import Refusal
from mlnet.models.multilayer import MultilayerLSM
from mlnet.results.lsm import LSMResults
from mlnet.studies.monte_carlo import monte_carlo

__version__ = "0.1.0"
__all__ = [
    "LSMResults",
    "MultilayerLSM",
    "Refusal",
    "datasets",
    "families",
    "monte_carlo",
    "simulate",
]
