"""A known truth, and networks drawn from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.engine.tiles import mirrored
from mlnet.families import Family, likelihood_for
from mlnet.predictor.structure import Structure
from mlnet.results.names import Layout, dimensions

#: Draws a ``(T, n, n)`` response with the given means.
Noise = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True, eq=False)
class Truth:
    """All that it takes to draw a network.

    Attributes
    ----------
    structure
        Normalised.
    missing
        The share of cells that are missing at random, or a mask of them.
    noise
        Replaces the family's own distribution.
    """

    structure: Structure
    family: Family | list[Family]
    degree_rank: tuple[int, int] | None = None
    directed: bool = True
    self_loops: bool = False
    exog: dict[str, Array] = field(default_factory=dict)
    offset: Array | None = None
    missing: float | Array = 0.0
    scale: float | Array = 1.0
    noise: Noise | None = None
    bipartite: bool = False
    trials: Array | None = None
    common_connection: bool = False
    pair_effects: Array | None = None

    @property
    def model_kwds(self) -> dict[str, Any]:
        """The keywords of the true model."""
        names = (
            "family",
            "degree_rank",
            "directed",
            "bipartite",
            "self_loops",
            "common_connection",
            "offset",
            "trials",
        )
        own = {
            "rank": self.structure.connection.shape[1:],
            "pair_effects": self.pair_effects is not None,
        }
        return own | {name: getattr(self, name) for name in names}

    def draw(self, rng: np.random.Generator) -> "Simulation":
        """Draw layer by layer, so that only the result is as large as the network."""
        shape = (*self.structure.sender_effects.shape, self.structure.receiver.shape[1])
        n_layers = shape[0]
        likelihoods = [
            likelihood_for(each)
            for each in np.broadcast_to(np.array(self.family, object), n_layers)
        ]
        scales = np.broadcast_to(np.ravel(self.scale), n_layers)
        terms = list(zip(self.structure.coef, self.exog.values(), strict=True))
        terms += [(1.0, shift) for shift in (self.offset, self.pair_effects) if shift is not None]
        left, right = self.structure.factors.low_rank

        def mean(t: int) -> Array:
            eta = sum((c * np.broadcast_to(x, shape)[t] for c, x in terms), left[t].T @ right[t])
            likelihood = likelihoods[t]
            values = likelihood.mean(np.where(known := np.isfinite(eta), eta, eta[known][:1].sum()))
            if not np.all((likelihood.limits[0] <= values) & (values <= likelihood.limits[1])):
                raise ValueError(
                    f"the link gives impossible means in layer {t}; change level or strength"
                )
            return values

        def sample(t: int, values: Array) -> Array:
            trials = (
                None
                if self.trials is None
                else np.nan_to_num(np.broadcast_to(self.trials, shape)[t])
            )
            drawn = likelihoods[t].sample(values, scales[t], trials, rng)
            return drawn.astype(float) if isinstance(self.family, list) else drawn

        means = map(mean, range(n_layers))
        if self.noise is None:
            layers = (sample(t, values) for t, values in enumerate(means))
        else:
            layers = (layer for layer in self.noise(np.array(list(means)), rng))
        endog = np.empty(0)
        for t, layer in enumerate(layers):
            if np.ndim(self.missing):
                layer = np.where(np.broadcast_to(self.missing, shape)[t], np.nan, layer)
            elif self.missing:
                layer = np.where(rng.random(layer.shape) < self.missing, np.nan, layer)
            if not (self.self_loops or self.bipartite):
                np.fill_diagonal(layer, 0)
            if t == 0:
                endog = np.empty(shape, layer.dtype)
            endog[t] = layer if self.directed else mirrored(layer)
        return Simulation(endog, self)


class Simulation:
    """A simulated network. The truth has the names and the normalisation of the results.

    Attributes
    ----------
    endog : (T, n, n) array
        Integers for counts and binary data, unless cells are missing. The diagonal is zero.
    exog : dict of name to array
        The covariates ``x1, x2, ...``, each of the shape of ``endog``.
    family : statsmodels family, or a list with one for each layer
    trials : array or None
        The numbers of binomial trials.
    connection : (T, k1, k2) array
        The true connection matrices.
    sender_positions, receiver_positions : DataFrame
        The true positions, with a row for each node.
    sender_effects, receiver_effects : DataFrame
        The true degree effects, with a row for each layer and a column for each node.
    """

    def __init__(self, endog: Array, truth: Truth) -> None:
        structure = truth.structure
        self.endog, self.exog, self.family, self.truth = endog, truth.exog, truth.family, truth
        self.connection, self.trials = structure.connection, truth.trials
        self.sender_positions, self.receiver_positions = (
            pd.DataFrame(side.T, columns=dimensions(len(side))) for side in structure.positions
        )
        self.sender_effects, self.receiver_effects = map(pd.DataFrame, structure.effects)

    @cached_property
    def params(self) -> pd.Series:
        """The true coefficients and entries."""
        n_layers, k1, k2 = self.connection.shape
        truth = self.truth
        layout = Layout(
            list(self.exog),
            pd.RangeIndex(n_layers),
            (k1, k2),
            not truth.directed,
            truth.common_connection,
        )
        return layout.series(self.truth.structure.coef, self.connection)

    def to_frame(self) -> pd.DataFrame:
        """The network as a long table, for `MultilayerLSM.from_formula`.

        Returns
        -------
        DataFrame
            A row for each cell other than self-loops, with ``sender``, ``receiver``, ``layer``,
            ``y``, the covariates and any ``trials``.
        """
        shape = self.endog.shape
        cells = np.nonzero(
            np.broadcast_to((np.eye(shape[1], shape[2]) == 0) | self.truth.bipartite, shape)
        )
        columns = {"sender": cells[1], "receiver": cells[2], "layer": cells[0]}
        values = (
            {"y": self.endog} | self.exog | ({} if self.trials is None else {"trials": self.trials})
        )
        return pd.DataFrame(
            columns | {k: np.broadcast_to(v, shape)[cells] for k, v in values.items()}
        )
