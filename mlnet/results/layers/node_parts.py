"""Parts of the model that have estimates for each node, such as the degree effects."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import as_text
from mlnet.engine.sweep import Sides
from mlnet.inference.changes.found import Shift
from mlnet.inference.changes.series import MAD_OF_NORMAL
from mlnet.predictor.blocks import reciprocal
from mlnet.results.effects import degree_effects
from mlnet.results.fit import FittedModel
from mlnet.results.layers.part import NEEDS_DATA, EffectSize, Part, Regimes

#: A node is left out if it is absent for more than one layer running, or this share of them.
MAX_GAP = 0.025
#: How many of the nodes that moved most are named.
N_NAMED = 3


class NodePart(Part):
    """Many columns, each of which belongs to a node. They are tested by their leading components.

    Each column is measured against its ordinary movement, or its sampling error if that is larger,
    so that small nodes do not drown the others. Only nodes that stay are used, since any value that
    stood in for an absent node would make a step where it enters.
    """

    max_components = 3

    def _set_columns(self, values: Array, variances: Array, stems: Sequence[str]) -> None:
        """From ``(T, m)`` estimates, NaN where a node is absent, and their sampling variances."""
        present = ~np.isnan(values[self.order])
        stays = _longest_gaps(present) <= max(1, MAX_GAP * len(self.order))
        stays &= present.sum(axis=0) > 1
        if not stays.any():
            self.untestable = "No node is present throughout."
            return
        if left_out := np.count_nonzero(present.any(axis=0) & ~stays):
            self.caveat = (
                f"The test of {self.noun} leaves out {left_out} of {present.any(axis=0).sum()} "
                "series, whose nodes enter or leave."
            )
        filled, spread = (
            pd.DataFrame(np.where(present, each[self.order], np.nan)[:, stays])
            .interpolate(limit_direction="both")
            .to_numpy()
            for each in (values, variances)
        )
        movement = np.median(np.abs(np.diff(filled, axis=0)), axis=0) / MAD_OF_NORMAL
        units = np.sqrt(np.maximum(movement**2 / 2, np.median(spread, axis=0))).clip(1e-100)
        self.units, self.stems = units, [stems[column] for column in np.flatnonzero(stays).tolist()]
        self.values = np.full((len(values), len(units)), np.nan)
        self.values[self.order] = filled
        self.variances[self.order] = np.sum(spread / units**2, axis=1)

    def size(self, shift: Shift, regimes: Regimes) -> EffectSize:
        weights = self.units**-2 / np.sum(self.units**-2)
        # Noise adds its variance to each square.
        size = np.sum(weights * (shift.values**2 - shift.bse**2)).clip(0) ** 0.5
        direction = weights * shift.values / np.sqrt(np.sum(weights * shift.values**2))
        bse = float(np.linalg.norm(shift.errors @ direction))
        result = EffectSize.with_error(size, bse, shift.df)
        return result._replace(interval=(max(result.interval[0], 0), result.interval[1]))

    def describe(self, shift: Shift, regimes: Regimes) -> str:
        return f"moved by {self.size(shift, regimes)} for a typical node"

    def _clearest(self, shift: Shift) -> Array:
        """The columns that moved most, for their units."""
        return np.argsort(-np.abs(shift.values / self.units), kind="stable")[:N_NAMED]


class Degrees(NodePart):
    """The degree effects, less what all nodes share in a layer."""

    name, noun = "degrees", "the pattern of the degree effects"
    measure = "the root mean square of the changes in the nodes' effects, weighted by precision"
    axis_label = "Degree effect"

    def __init__(self, fitted: FittedModel, information: Sides | None) -> None:
        """``information`` is ``(T, n)`` on each side, or ``None`` without the data."""
        super().__init__(fitted)
        if not fitted.model.form.centred:
            raise ValueError("a model with degree_rank=0 has no degree effects")
        if information is None:
            self.untestable = NEEDS_DATA
            return
        roles = [" as sender", " as receiver"] if fitted.model.directed else [""]
        effects = [degree_effects(fitted, side) for side in range(len(roles))]
        values = np.hstack([_relative(each.to_numpy()) for each in effects])
        variances = reciprocal(np.hstack(information[: len(roles)]))
        self._set_columns(
            values,
            # An infinite effect is as uncertain as any that its node has.
            np.where(variances > 0, variances, variances.max(axis=0)),
            [
                node + role
                for each, role in zip(effects, roles, strict=True)
                for node in as_text(each.columns)
            ],
        )

    def details(self, shift: Shift, regimes: Regimes) -> str:
        moves = [f"{self.stems[k]} ({shift.values[k]:+.3g})" for k in self._clearest(shift)]
        unit = " in logs" * self.fitted.likelihood.log_link
        return f"Against the median node, the clearest moves{unit} are {', '.join(moves)}."


def _relative(effects: Array) -> Array:
    """Remove each node's and each layer's level by Tukey's median polish.

    An infinite effect, of a node that has no flow in a layer, becomes its most extreme finite one.
    """
    values = np.where(np.isfinite(effects), effects, np.nan)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN", RuntimeWarning)
        for axis in (1, 0, 1, 0):
            values = values - np.nanmedian(values, axis, keepdims=True)
        extremes = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    return np.select([effects == -np.inf, effects == np.inf], extremes, values)


def _longest_gaps(present: Array) -> Array:
    """For each column, the most consecutive rows in which it is absent."""
    rows = np.arange(1, len(present) + 1)[:, None]
    return np.max(rows - np.maximum.accumulate(rows * present, axis=0), axis=0)
