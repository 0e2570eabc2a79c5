"""What every covariance offers: the blocks behind ``bse``, and the covariance of any contrast."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.inference.influence import Influence
from mlnet.inference.normalize import rotation_derivative
from mlnet.inference.pair_block import Grouping
from mlnet.predictor.blocks import invert_stack, matrix_function, reciprocal
from mlnet.predictor.factors import gram, long_gram
from mlnet.predictor.structure import Structure


def mixed(mix: sparse.csr_array, values: Array) -> Array:
    """Apply sparse weights along the first axis, in the precision of the values."""
    flat = values.reshape(len(values), prod(values.shape[1:]))
    return (mix.astype(values.dtype) @ flat).reshape(mix.shape[0], *values.shape[1:])


class Contrasts(NamedTuple):
    """``q`` linear combinations of the estimates, kept to the ``s`` layers that they involve.

    Attributes
    ----------
    coef : (q, p)
    layers : (s,)
    weights : (q, s k1 k2) sparse
    """

    coef: Array
    layers: Array
    weights: sparse.csr_array

    def of(self, structure: Structure) -> Array:
        return self.coef @ structure.coef + self.weights @ structure.connection[self.layers].ravel()

    def on_layers(self, values: Array) -> Array:
        """Apply the weights to ``(s, k1 k2, m)``."""
        return mixed(self.weights, values.reshape(self.weights.shape[1], values.shape[-1]))

    def within_layers(self, blocks: Array) -> Array:
        """Their covariance if the layers are independent, from all layers' blocks."""
        if not self.weights.shape[1]:
            return np.zeros((len(self.coef),) * 2)
        steps = np.arange(len(self.layers) + 1)
        diagonal = sparse.bsr_array((blocks[self.layers], steps[:-1], steps))
        return (self.weights @ diagonal @ self.weights.T).toarray()


class Spread(NamedTuple):
    """Covariance blocks ``(batch, d, d)``, and the groups' summed fourth powers ``(batch, d)``."""

    blocks: Array
    fourth: Array

    @classmethod
    def of(cls, errors: Array) -> "Spread":
        """From each group's error, ``(batch, d, groups)``."""
        squared = np.square(errors)
        return cls(long_gram(errors), np.vecdot(squared, squared))

    @classmethod
    def zeros(cls, batch: int, size: int) -> "Spread":
        return cls(np.zeros((batch, size, size)), np.zeros((batch, size)))

    def add(self, other: "Spread", where: slice = slice(None)) -> None:
        self.blocks[where] += other.blocks
        self.fourth[where] += other.fourth

    @property
    def variance(self) -> Array:
        return np.einsum("baa->ba", self.blocks)

    @property
    def df(self) -> Array:
        """The degrees of freedom of each variance."""
        return wishart_df(self.fourth * reciprocal(self.variance**2), 1)


class GroupErrors(NamedTuple):
    """What some groups, along the last axis, add to the errors; their squares count by ``sign``.

    Attributes
    ----------
    coef : (p, groups)
    entries : (layers, k1 k2, groups)
    """

    coef: Array
    entries: Array
    sign: int = 1


def wishart_df(squared_shares: Array | float, size: int) -> Array:
    """The number of equal, normal groups that would have these squared shares of a covariance."""
    return np.maximum(size * (size + 2) / np.maximum(squared_shares, 1e-9) - 2, size + 1)


class Covariance(ABC):
    """The covariance of the coefficients, the connection matrices and each node's position.

    Attributes
    ----------
    coef, connection, sender, receiver : Spread
        One block for the coefficients, one for each layer and one for each node.
    angle_bse : (r,)
        The standard errors of the angles of the normalising rotation.
    """

    angle_bse: Array

    def __init__(self, influence: Influence, structure: Structure, grouping: Grouping) -> None:
        self.influence, self.structure, self.grouping = influence, structure, grouping
        self.rotation = rotation_derivative(structure, influence.normalised)
        self.n_angles = self.rotation.angles.shape[1]
        if influence.balanced is not None:
            self.rotation = self.rotation.with_centring(influence.balanced)
        self.coef = Spread.zeros(1, len(structure.coef))
        self.connection = Spread.zeros(len(structure.connection), structure.connection[0].size)
        self.sender, self.receiver = (Spread.zeros(*side.T.shape) for side in structure.positions)
        self._sum_squares()
        if influence.unseen is not None:
            spreads = (self.connection, self.sender, self.receiver)
            for spread, pull in zip(spreads, influence.unseen, strict=True):
                spread.blocks[:] += pull

    @abstractmethod
    def _sum_squares(self) -> None:
        """Fill in the attributes."""

    @abstractmethod
    def group_errors(self, layers: Array, turned: bool) -> Iterator[GroupErrors]:
        """The errors in the coefficients and in the given layers, some groups at a time.

        ``turned`` counts the error in the axes that normalising picks.
        """

    @abstractmethod
    def node_difference(self, side: int, first: int, second: int) -> Array:
        """The covariance of the difference between two nodes' positions."""

    def _errors(self, contrasts: Contrasts, turned: bool) -> Iterator[tuple[Array, int]]:
        for coef, entries, sign in self.group_errors(contrasts.layers, turned):
            errors = contrasts.on_layers(entries)
            yield (errors + contrasts.coef @ coef if contrasts.coef.any() else errors), sign

    def _sandwich(self, contrasts: Contrasts, turned: bool) -> Array:
        totals = np.zeros((2, *(len(contrasts.coef),) * 2))
        for errors, sign in self._errors(contrasts, turned):
            totals[int(sign < 0)] += gram(errors)
        return self.net(*totals)

    def net(self, added: Array, subtracted: Array) -> Array:
        """Two-way clustering's difference, which must not turn negative by chance.

        With the correction it keeps half the sum in every direction, as it would in the population
        unless cells of one cluster correlate negatively.
        """
        if not subtracted.any():
            return added
        spread = np.sqrt(np.einsum("...aa->...a", added)).clip(1e-150)[..., None]
        sizes, axes = np.linalg.eigh(added / spread / spread.mT)
        roots = np.sqrt(sizes.clip(1e-12))[..., None, :]
        into, back = axes / roots / spread, axes * roots * spread
        least = 0.5 * self.grouping.corrected
        shares = matrix_function(into.mT @ subtracted @ into, lambda lost: (1 - lost).clip(least))
        return back @ shares @ back.mT

    def of_combinations(
        self, mix: sparse.csr_array, entries: Array, turned: bool
    ) -> tuple[Spread, Array]:
        """Each of many sums of layers on its own: its covariance, and Hotelling's df for that.

        ``mix`` is ``(sums, T)``, and ``entries`` are positions in a flattened matrix.
        """
        spread, shares = self._combined(mix, entries, turned), np.zeros(mix.shape[0])
        if self.influence.unseen is not None:
            spread.blocks[:] += mixed(
                mix**2, self.influence.unseen.connection[:, entries][..., entries]
            )
        if not self.grouping.corrected:
            return spread._replace(fourth=shares[:, None] * spread.fourth), np.full(
                len(shares), np.inf
            )
        precision = invert_stack(spread.blocks)
        for errors, sign in self._mixed_errors(mix, entries, turned):
            own = np.einsum("bag,bag->bg", errors, precision.astype(errors.dtype) @ errors)
            shares += (sign > 0) * np.vecdot(own, own)
        return spread, wishart_df(shares, len(entries))

    def _combined(self, mix: sparse.csr_array, entries: Array, turned: bool) -> Spread:
        parts = [Spread.zeros(mix.shape[0], len(entries)) for _ in range(2)]
        for errors, sign in self._mixed_errors(mix, entries, turned):
            parts[sign < 0].add(Spread.of(errors))
        return parts[0]._replace(blocks=self.net(parts[0].blocks, parts[1].blocks))

    def _mixed_errors(
        self, mix: sparse.csr_array, entries: Array, turned: bool
    ) -> Iterator[tuple[Array, int]]:
        layers = np.unique(mix.indices)
        for _, errors, sign in self.group_errors(layers, turned):
            chosen = errors if len(entries) == errors.shape[1] else errors[:, entries]
            yield mixed(mix[:, layers], chosen), sign

    def of_contrasts(self, contrasts: Contrasts, turned: bool = True) -> Array:
        """Their covariance; ``turned`` counts the error in the axes that normalising picks."""
        matrix = self._sandwich(contrasts, turned)
        if self.influence.unseen is not None:
            matrix += contrasts.within_layers(self.influence.unseen.connection)
        return matrix

    def separate_df(self, contrasts: Contrasts, turned: bool, matrix: Array) -> Array:
        """The degrees of freedom of each contrast, given their covariance."""
        fourth = sum(
            np.sum(e**4, axis=1) for e, sign in self._errors(contrasts, turned) if sign > 0
        )
        return Spread(matrix[None], np.asarray(fourth)[None]).df[0]

    def joint_df(self, contrasts: Contrasts, turned: bool, matrix: Array) -> float:
        """Those of the Wishart matrix that varies as much as their covariance does."""
        precision, q = invert_stack(matrix[None])[0], len(matrix)
        shares = (
            np.sum(e * (precision @ e), axis=0)
            for e, sign in self._errors(contrasts, turned)
            if sign > 0
        )
        return float(wishart_df(sum(share @ share for share in shares), q))
