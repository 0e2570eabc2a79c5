"""The data as the kernels see them: one tile at a time, with zeros in the unused cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.coefficients import layer_slopes
from mlnet.engine.packing import packed_tiles
from mlnet.engine.tiles import Tile, by_layer


@dataclass(frozen=True, eq=False)
class Source:
    """A ``(T, n1, n2)`` response in its original dtype, with its covariates and cell weights.

    Attributes
    ----------
    covariates, offset
        Three-dimensional arrays that broadcast to ``y``, finite everywhere.
    varying : (q, T) bool
        The last ``q`` covariates have a coefficient in each layer that is marked here; see
        `mlnet.engine.coefficients`.
    trials
        Likewise, and at least one. The kernels see the response divided by them.
    weights, weight_unit
        Prior weights, positive and of mean one, and what the user's weights are as a multiple.
    mask, has_nan
        The missing cells are those that ``mask`` marks and, if ``has_nan``, those that are NaN.
    symmetric
        The network is undirected, and each pair appears in both triangles.
    bipartite
        Rows and columns are different nodes: there is no diagonal and no reverse cell.
    absorbed
        Any fixed effects beside the degree effects.
    pairs
        ``(1, n1, n2)``: false for the pairs that are held out or set aside.
    senders, receivers
        ``(T, n)``: false for the rows and columns that are set aside.
    dropped
        The data were left out of a saved file, and only their shape is known.
    dtype
        The precision in which tiles are worked on.
    narrow
        A copy of ``y`` in a smaller dtype, equal to ``y`` when both are read in single precision.
    """

    y: Array
    covariates: tuple[Array, ...] = ()
    offset: Array | None = None
    trials: Array | None = None
    mask: Array | None = None
    has_nan: bool = False
    self_loops: bool = False
    symmetric: bool = False
    bipartite: bool = False
    absorbed: AbsorbedEffects = field(default_factory=AbsorbedEffects)
    pairs: Array | None = None
    senders: Array | None = None
    receivers: Array | None = None
    dropped: bool = False
    dtype: type[np.floating[Any]] = np.float64
    n_jobs: int = 1
    narrow: Array | None = None
    varying: Array | None = None
    weights: Array | None = None
    weight_unit: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.y.shape

    @property
    def n_pairs(self) -> int:
        """The number of cells in one layer."""
        return self.shape[1] * self.shape[2]

    @property
    def cells_per_observation(self) -> int:
        """Two if the network is undirected, since each observation then fills two cells."""
        return 2 if self.symmetric else 1

    @property
    def has_diagonal(self) -> bool:
        """Whether the cells ``(i, i)`` are observations."""
        return self.self_loops or self.bipartite

    @property
    def is_complete(self) -> bool:
        """Whether every cell has weight one, apart from an excluded diagonal."""
        lacking = (self.mask, self.pairs, self.senders, self.trials, self.weights)
        doubled = self.self_loops and self.symmetric
        return not (self.has_nan or doubled) and all(each is None for each in lacking)

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.weight_unit != 1

    @property
    def side(self) -> float:
        """The number of nodes, or the geometric mean of the two numbers."""
        return float(np.sqrt(self.n_pairs))

    @property
    def n_common(self) -> int:
        """The number of covariates that have one coefficient for all layers."""
        return len(self.covariates) - (0 if self.varying is None else len(self.varying))

    @cached_property
    def n_coef(self) -> int:
        """The number of the covariates' coefficients."""
        return self.n_common + (0 if self.varying is None else int(self.varying.sum()))

    def slopes(self, coef: Array) -> Array:
        """``(T or 1, ..., covariates)``: each covariate's coefficient in each layer, or zero."""
        return layer_slopes(coef, len(self.covariates), self.varying)

    def coefficients(self, slopes: Array) -> Array:
        """The inverse of `slopes`, from ``(T or 1, covariates)``."""
        if self.varying is None:
            return slopes[0]
        by_layer = np.broadcast_to(slopes[:, self.n_common :].T, self.varying.shape)
        return np.append(slopes[0, : self.n_common], by_layer[self.varying])

    @cached_property
    def covariate_sizes(self) -> Array:
        """For each coefficient, the root mean square of its covariate."""
        return self.coefficients(np.array([[_root_mean_square(x) for x in self.covariates]]))

    @cached_property
    def offset_size(self) -> float:
        return 0.0 if self.offset is None else _root_mean_square(self.offset)

    @cached_property
    def tiles_in_use(self) -> Sequence[Tile]:
        """Tiles that cover the cells in use. They may skip the others, so they suit only sums."""
        if self.senders is None or self.receivers is None or self.absorbed:
            return by_layer(self.shape)
        packed: Any = isinstance(self.y, np.ndarray) and packed_tiles(self.senders, self.receivers)
        return packed or by_layer(self.shape)

    def cells(self, tile: Tile) -> "Cells":
        """The data on a tile. Those of a packed tile are gathered once and cached."""
        if isinstance(tile, Tile):
            return Cells(self, tile)
        return self._packed.get(tile) or self._packed.setdefault(tile, PackedCells(self, tile))

    @cached_property
    def _packed(self) -> dict[Tile, "Cells"]:
        return {}

    def select(self, layers: Array) -> "Source":
        """The same data in the given layers only."""

        def take(values: Array | None) -> Any:
            return values if values is None or len(values) == 1 else values[layers]

        per_layer = ("y", "narrow", "offset", "trials", "weights", "mask", "senders", "receivers")
        return replace(
            self,
            covariates=tuple(take(x) for x in self.covariates),
            varying=None if self.varying is None else self.varying[:, layers],
            **{name: take(getattr(self, name)) for name in per_layer},
        )


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.einsum("tij,tij->", values, values, dtype=float) / values.size))


class Cells:
    """One tile of a source. Nothing is read before it is asked for."""

    def __init__(self, source: Source, tile: Tile) -> None:
        self.source = source
        self.tile = tile

    @property
    def y(self) -> Array:
        """The response in working precision, zero in the cells that do not count."""
        narrow = self.source.narrow if self.source.dtype is np.float32 else None
        values = self.tile.cut(self.source.y if narrow is None else narrow)
        if self._counted is not None and values.dtype.kind == "f":
            values = np.where(self._counted, values, 0)
        values = values.astype(self.source.dtype, order="C")
        if (trials := self.trials) is not None:
            values /= trials
        return self.blank(values)

    @property
    def trials(self) -> Array | None:
        return None if self.source.trials is None else self._working(self.source.trials)

    @property
    def prior_weights(self) -> Array | None:
        return None if self.source.weights is None else self._working(self.source.weights)

    @property
    def multipliers(self) -> list[Array]:
        """Any trials and any prior weights, both of which scale a cell's loss."""
        return [each for each in (self.trials, self.prior_weights) if each is not None]

    @cached_property
    def covariates(self) -> list[Array]:
        return [self._working(x) for x in self.source.covariates]

    @property
    def offset(self) -> Array | None:
        return None if self.source.offset is None else self._working(self.source.offset)

    def against_covariates(self, values: Array) -> Array:
        """``X' values`` on this tile, where ``X`` holds the covariates and the absorbed dummies."""
        source = self.source
        sums = [np.array([np.vdot(values, x) for x in self.covariates[: source.n_common]])]
        if source.varying is not None:
            sums.append(self.against_varying(values).T[source.varying])
        return np.concatenate([*sums, source.absorbed.sums(values, self.tile)])

    def against_varying(self, values: Array) -> Array:
        """``(T, q)``: the values times each varying covariate, summed within the tile's layers."""
        varying = self.covariates[self.source.n_common :]
        sums = np.zeros((self.source.shape[0], len(varying)))
        for column, x in zip(sums.T, varying, strict=True):
            column[self.tile.layers] = np.vecdot(*(a.reshape(len(x), -1) for a in (values, x)))
        return sums

    def add_linear(self, values: Array, coef: Array) -> Array:
        """Add the covariates and the absorbed dummies times their coefficients, in place."""
        source = self.source
        slopes = source.slopes(coef).T.astype(values.dtype)[..., None, None]
        for slope, covariate in zip(slopes, self.covariates, strict=True):
            values += self.tile.cut(slope) * covariate
        if source.absorbed:
            effects = source.absorbed.on_cells(coef[source.n_coef :])
            values += self.tile.cut(effects).astype(values.dtype)
        return values

    def blank(self, values: Array) -> Array:
        """Zero the finite ``values`` in the cells that do not count, in place."""
        if self._counted is not None:
            values *= self._counted
        if not self.source.has_diagonal:
            values[self.tile.diagonal] = 0
        return values

    def weigh(self, values: Array) -> Array:
        """Multiply ``values`` by the weight of their cells in the likelihood, in place."""
        if self.source.self_loops and self.source.symmetric:
            # An off-diagonal pair appears twice in the array, and a self-loop only once.
            values[self.tile.diagonal] *= 2
        return self.blank(values)

    def observed(self) -> Array:
        """A mask of the cells that enter the likelihood."""
        return self.blank(np.ones(self.tile.shape, bool))

    def weights(self) -> Array:
        """How often each cell counts in the likelihood, apart from its `multipliers`."""
        return self.weigh(np.ones(self.tile.shape, self.source.dtype))

    def _working(self, values: Array) -> Array:
        part = self.tile.cut(values).astype(self.source.dtype, copy=False)
        return part if part.shape == self.tile.shape else np.broadcast_to(part, self.tile.shape)

    @cached_property
    def _counted(self) -> Array | None:
        source, tile = self.source, self.tile
        parts = []
        if source.has_nan:
            parts.append(~np.isnan(tile.cut(source.y)))
        if source.mask is not None:
            parts.append(~tile.cut(source.mask))
        if source.pairs is not None:
            parts.append(np.broadcast_to(tile.cut(source.pairs), tile.shape))
        if source.senders is not None and source.receivers is not None:
            rows, columns = tile.senders(source.senders), tile.receivers(source.receivers)
            if not (rows.all() and columns.all()):
                parts.append(rows[:, :, None] & columns[:, None, :])
        for part in parts[1:]:
            parts[0] = parts[0] & part
        return parts[0] if parts else None


class PackedCells(Cells):
    """The cells of a packed tile, cached because gathering them costs more than using them."""

    def __init__(self, source: Source, tile: Tile) -> None:
        # The source caches this object, so holding a copy of it avoids a reference cycle.
        super().__init__(replace(source), tile)
        plain = Cells(source, tile)
        self._y, self._observed = plain.y, plain.observed().astype(source.dtype)

    @property
    def y(self) -> Array:
        return self._y.copy()

    def blank(self, values: Array) -> Array:
        values *= self._observed if values.dtype.kind == "f" else self._observed > 0
        return values
