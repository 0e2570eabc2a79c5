"""An estimator as a smooth function of the maxima that it has found."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import Design
from mlnet.design.shape import ModelShape
from mlnet.engine.sweep import Sides
from mlnet.inference.bias.correction import correct_bias
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnosed, Diagnostics
from mlnet.inference.influence.base import Influence
from mlnet.inference.plan import BiasMethod, choose_bias_method
from mlnet.optimize.maximum import Maximum
from mlnet.optimize.settings import Settings
from mlnet.predictor.normalize import normalize
from mlnet.predictor.structure import Structure


class Orthogonality(NamedTuple):
    """How far the data are from the paper's Assumption 1.1, on the worse side.

    Attributes
    ----------
    correlation
        The largest canonical correlation of the positions with the degree loadings; assumed 0.
    share
        The least share of a chosen column that lies in the span of the positions; assumed 1.
    """

    correlation: float
    share: float


class Expansion(ABC):
    """The stochastic expansion of an estimator: its second-order bias and first-order influence.

    A subclass diagnoses the maxima and says how the estimates are read off them.

    Attributes
    ----------
    fits
        One for each point of the maximum.
    node_weights
        How much each sender and each receiver counts in the normalisation.
    dominated
        Set by `influence`; see `Plan`.
    """

    fits: list[Diagnosed]
    dominated = False
    degree_test: ScoreTest | None = None
    orthogonality: Orthogonality | None = None
    scale: float | None = None

    def __init__(
        self, maximum: Maximum, design: Design, form: ModelShape, settings: Settings
    ) -> None:
        self.maximum, self.design, self.form, self.settings = maximum, design, form, settings
        self.sample, self.policy = design.sample, settings.policy
        self.node_weights = self.sample.nodes
        self._diagnose()

    @abstractmethod
    def _diagnose(self) -> None:
        """Fill in ``fits``, and refuse data for which the expansion does not hold."""

    @abstractmethod
    def read(self, params: Sequence[Array]) -> Structure:
        """The estimates, with standardised positions, that given parameters of the fits make."""

    @abstractmethod
    def position_variances(self, structure: Structure) -> Sides:
        """The model's covariance of each position that was `read`, ``(k, k, n)`` on each side."""

    @abstractmethod
    def influence(self, reported: Structure) -> Influence:
        """Each cell's first-order effect on the reported estimates."""

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(*np.mean([fit.diagnostics for fit in self.fits], axis=0).tolist())

    @cached_property
    def bias_method(self) -> BiasMethod:
        if not self.settings.bias_correction:
            return "none"
        has_positions = any(self.form.widths)
        return choose_bias_method(self.diagnostics, has_positions, self.sample.source, self.policy)

    def bias_corrected(self) -> Structure:
        """What is `read`, less its bias."""
        flips = self.bias_method == "sign flips"
        return correct_bias(
            self.fits,
            self.read,
            self.position_variances,
            self.sample,
            self.node_weights,
            flips,
            self.settings,
        )

    def reported(self, structure: Structure) -> Structure:
        """The same estimates on the axes on which they are reported."""
        return normalize(structure, self.node_weights, self.form.centred)
