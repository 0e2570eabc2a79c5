"""The parts of a fit that can be tested for a break."""

from functools import cached_property

import numpy as np

from mlnet.arguments import near_matches
from mlnet.engine.margins import margins, unit_probe
from mlnet.engine.sweep import Sides
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.results.fit import FittedModel
from mlnet.results.layers.coefficient import Coefficient
from mlnet.results.layers.moving_nodes import NodePositions
from mlnet.results.layers.node_parts import Degrees
from mlnet.results.layers.part import Part
from mlnet.results.layers.view import LayerView, without_matrices
from mlnet.results.layers.volume import Volume
from mlnet.results.paths import CoefPath

OWN_NAMES = ("volume", "degrees", "connection", "positions")


class Parts:
    """Builds each part when it is first asked for."""

    def __init__(self, fitted: FittedModel, covariance: Sandwich) -> None:
        self._fitted, self._covariance = fitted, covariance
        self._terms = {_part_name(term): term for term in fitted.layout.varying}
        self._built: dict[str, Part] = {}

    @property
    def names(self) -> list[str]:
        """Those that this model has."""
        fitted = self._fitted
        return [
            "volume",
            *["degrees"] * fitted.model.form.centred,
            *self._terms,
            *["connection"] * (not without_matrices(fitted)),
            *["positions"] * all(fitted.rank),
        ]

    def __getitem__(self, name: str) -> Part:
        if not isinstance(name, str):
            raise TypeError(f"on must name one part of the model, from {self.names}; got {name!r}")
        if name not in self._built:
            self._built[name] = self._build(name)
        return self._built[name]

    def _build(self, name: str) -> Part:
        fitted = self._fitted
        if name == "connection":
            return LayerView(fitted, self._covariance)
        if name == "positions":
            return NodePositions(fitted)
        if name == "volume":
            nodes = self._information
            return Volume(fitted, None if nodes is None else np.sum(nodes.rows, axis=1))
        if name == "degrees":
            return Degrees(fitted, self._information)
        if name in self._terms:
            return self.coefficient(self._terms[name])
        if name in fitted.model.terms or name in fitted.layout.covariates:
            return self.coefficient(name)
        raise ValueError(f"unknown part {name!r}; {near_matches(name, self.names)}")

    def coefficient(self, term: str) -> Coefficient:
        """The part of a varying term."""
        path = CoefPath.of(self._fitted, self._covariance, term)
        return Coefficient(self._fitted, _part_name(term), term, path)

    @cached_property
    def _information(self) -> Sides | None:
        """``(T, n)``: the information in each node's cells, if they were independent."""
        fitted = self._fitted
        if fitted.sample.source.dropped:
            return None
        surface = fitted.surface
        (sums,), _ = margins(
            surface.source,
            lambda cells: ([surface.residuals(cells)[1]], ()),
            [unit_probe(surface.source)],
        )
        return Sides(*(side / fitted.plan.diagnostics.dispersion for side in sums.first()))


def _part_name(term: str) -> str:
    """A covariate may be called "volume" too."""
    return f"{term} (coefficient)" if term in OWN_NAMES else term
