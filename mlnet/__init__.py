"""Inference for multilayer networks, in the manner of statsmodels."""

from mlnet import blockmodels, datasets, families
from mlnet.data.cow import read_cow
from mlnet.data.readers import read_edges
from mlnet.datasets.simulation import simulate
from mlnet.errors import Refusal
from mlnet.models.loading import load
from mlnet.models.mode3 import Mode3LSM
from mlnet.models.multilayer import MultilayerLSM
from mlnet.policy import Policy
from mlnet.results.etable import etable
from mlnet.results.lsm import LSMResults
from mlnet.studies.monte_carlo import monte_carlo
from mlnet.studies.selection import select_rank
from mlnet.studies.sensitivity import break_test_by_rank, changes_by_specification

__version__ = "0.1.0"
__all__ = [
    "LSMResults",
    "Mode3LSM",
    "MultilayerLSM",
    "Policy",
    "Refusal",
    "blockmodels",
    "break_test_by_rank",
    "changes_by_specification",
    "datasets",
    "etable",
    "families",
    "load",
    "monte_carlo",
    "read_cow",
    "read_edges",
    "select_rank",
    "simulate",
]
