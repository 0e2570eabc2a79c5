"""The influence of each cell on the coefficients that vary by layer.

The rest of the influence is found with these coefficients held fixed, and they are then added by
the partitioned inverse. A varying covariate is first regressed on its own layer's parameters, which
leaves ``x`` with the information ``I`` and the score ``s``. If the shared quantities ``q`` have the
inverse information ``A`` and the cross-information ``B`` with it, the coefficients' error is

    g = (I - B' A B)^-1 (s - B' A q),

and every other estimate moves as if the cells' scores were lower by their weight times ``x g``.
All layers are done in the same sweeps, so their number does not multiply the cost.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.design.covariates import MIN_INFORMATION_SHARE, Separation
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.coefficients import block_diagonal, coefficient_places
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import flat_cells, whole_tile
from mlnet.errors import Refusal
from mlnet.inference.influence.base import (
    Blocks,
    Directions,
    Influence,
    SharedInfluence,
)
from mlnet.inference.influence.block_arrow import BlockArrowInverse
from mlnet.inference.influence.jacobian import Jacobian, PartialledJacobian
from mlnet.inference.influence.layers import layer_directions, layer_inverse
from mlnet.inference.influence.varying_scores import VaryingScores
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, reciprocal, with_ones
from mlnet.predictor.node_blocks import PositionedBlocks

#: The blockwise influence leaves out the positions' part in the error of a combination of varying
#: coefficients if it is below this share of the variance.
NEGLIGIBLE_SHARE = 0.005
#: The error allowed in a coefficient's information when pair effects are partialled out, as a
#: share. It is far below the share at which a coefficient counts as collinear.
PAIR_TOLERANCE = 1e-10


class WithinLayers:
    """The varying covariates, regressed on the parameters of their own layer.

    Attributes
    ----------
    residuals
        ``x``, one function of the cells for each covariate.
    information : (T, q, q)
    own_sums : (T, q, m)
        The covariates' cross-information with the layer's parameters.
    """

    def __init__(
        self, point: Point, jacobian: Jacobian, factored: BlockArrowInverse | None
    ) -> None:
        self.point, self.jacobian, source = point, jacobian, point.problem.source
        assert source.varying is not None
        self.kept, self._count = source.varying, len(source.varying)
        self.own_sums = self._own_sums(self.covariates)
        if factored is None:
            slopes = self._regress(jacobian)
        else:
            slopes = self.own_sums @ factored.own_inverse
        terms = coefficient_places(len(source.covariates), self.kept)[0] - source.n_common
        self.residuals = layer_directions(
            point, jacobian, *jacobian.split_own(-slopes, axis=2)
        )._replace(coef=1.0 * (terms == np.arange(self._count)[:, None]))
        information = self.cross_information(self.residuals.on)
        self.information = (information + information.mT) / 2
        self._check_not_separated()

    def covariates(self, cells: Cells) -> Array:
        """``(T, q, rows, columns)``: the varying covariates on a tile."""
        return np.stack(cells.covariates[-self._count :], axis=1)

    def cross_information(self, functions: Callable[[Cells], Array]) -> Array:
        """``(T, q, S)``: the weighted products of the covariates with some functions, by layer."""
        source = self.point.problem.source

        def kernel(cells: Cells) -> Array:
            weighted = self.covariates(cells) * self.point.residuals(cells)[1][:, None]
            return flat_cells(weighted).astype(float) @ flat_cells(functions(cells)).mT

        total = np.zeros(0)
        for tile, sums in sweep(source, kernel):
            total = total if total.ndim == 3 else np.zeros((source.shape[0], *sums.shape[1:]))
            total[tile.layers] += sums
        return total

    def listed(self, by_layer: Array) -> Array:
        """From ``(T, q, ...)`` to one row for each varying coefficient."""
        return by_layer.swapaxes(0, 1)[self.kept]

    def with_positions(self, values: Callable[[Cells], Array]) -> list[Array]:
        """``(T, q, n, k)`` on each side: the cross-information of ``q`` functions and positions."""
        factors, matrices = self.point.factors, self.jacobian.matrices
        rows, columns = self._margins(values, Sides(factors.left, factors.right))
        return [(matrices[:, None] @ rows).mT, columns.mT]

    def entangled(self, share: float) -> Array:
        """Orthonormal rows: combinations that lose more than this share to the positions.

        The loss of information is judged from the nodes' diagonal blocks.
        """
        blocks, information = self.point.blocks, block_diagonal(self.information, self.kept)
        assert isinstance(blocks, PositionedBlocks)
        if not any(self.jacobian.movable):
            return information[:0]
        lost = np.zeros_like(information)
        sides = map(self.listed, self.with_positions(self.residuals.on))
        for side, scores in zip((blocks.senders, blocks.receivers), sides, strict=True):
            steps = np.array([side.positions.solve(score.T).T for score in scores])
            lost += np.tensordot(scores, steps, ((1, 2), (1, 2)))
        shares, combinations = linalg.eigh(lost, information)
        return np.linalg.qr(combinations[:, shares > share])[0].T

    def _margins(self, values: Callable[[Cells], Array], probe: Sides) -> Sides:
        def kernel(cells: Cells) -> Terms:
            return list(values(cells).swapaxes(0, 1) * self.point.residuals(cells)[1]), ()

        sums = margins(self.point.problem.source, kernel, [probe] * self._count)[0]
        return Sides(*(np.stack(side, axis=1) for side in zip(*sums, strict=True)))

    def _own_sums(self, values: Callable[[Cells], Array]) -> Array:
        sender, receiver = self.jacobian.sender, self.jacobian.receiver
        rows, columns = self._margins(
            values, Sides(*(with_ones(s[None]) for s in (sender, receiver)))
        )
        entries = flat_cells(sender @ rows[:, :, :-1].mT)[..., self.jacobian.free_entries]
        return np.concatenate([entries, rows[:, :, -1], columns[:, :, -1]], axis=2)

    def _regress(self, jacobian: Jacobian) -> Array:
        """``(T, q, m)``, without the layers' inverses: the matrix first, then the effects."""
        point, source = self.point, self.point.problem.source
        entries = self.own_sums @ np.concatenate(layer_inverse(point, jacobian, None), axis=2).mT
        zeros = jacobian.split_own(0 * self.own_sums, axis=2)[1:]
        latent = layer_directions(point, jacobian, entries, *zeros)
        sums = Sides(*jacobian.split_own(self.own_sums - self._own_sums(latent.on), axis=2)[1:])
        totals = Sides(*(side[:, -1:, -1] for side in point.information[:2]))
        share = 1e-8 if source.dtype is np.float32 else 1e-13
        tolerance = share * np.einsum("taa->ta", point.information.varying)
        effects = fit_effects(source, lambda c: point.residuals(c)[1], totals, sums, tolerance)
        return np.concatenate([entries, *effects], axis=2)

    def _check_not_separated(self) -> None:
        """With equal weights, a covariate's information would be the total weight of its layer."""
        variances = np.einsum("taa->ta", invert_stack(self.information))
        shares = self.listed(reciprocal(variances * self.point.layer_weights[:, 0]))
        if (separating := shares < MIN_INFORMATION_SHARE).any():
            first = self.point.problem.source.n_common
            raise Separation((first + np.flatnonzero(separating)).tolist())


class VaryingFit:
    """What is needed to add the varying coefficients to an influence.

    Parameters
    ----------
    absorbed
        The effects that the point holds as an offset. They need the ``factored`` information.
    """

    def __init__(
        self, within: WithinLayers, factored: BlockArrowInverse | None, absorbed: AbsorbedEffects
    ) -> None:
        self.within, self._factored = within, factored
        self._information = block_diagonal(within.information, within.kept)
        self._scores = VaryingScores(within.residuals, within.kept)
        if factored is None:
            return
        self._plain_cross = self._shared_cross(factored, factored.slopes)
        if absorbed:
            self._partial_out(factored, absorbed)
        self._cross = self._shared_cross(factored, factored.slopes)
        left = self._information - self._cross @ factored.shared_inverse @ self._cross.T
        _check_identified(left, within)
        self._use_observed_hessian(factored)

    def _partial_out(self, factored: BlockArrowInverse, absorbed: AbsorbedEffects) -> None:
        """Add to each coefficient's covariate the effects that make it orthogonal to them."""
        regression = factored.pair_regression(absorbed)
        own = regression.sums(self._scores)
        shared = regression.sums(
            PartialledJacobian(factored.jacobian, factored.slopes, factored.shifts)
        )
        steps = factored.shared_inverse @ shared
        shifts = regression.solve(
            own - self._plain_cross @ steps,
            PAIR_TOLERANCE * np.diag(self._information),
            lambda shifts: shifts @ shared.T @ steps,
        )
        moved = regression.functions(shifts)
        half = (own + regression.sums(moved) / 2) @ shifts.T
        self._information = self._information + half + half.T
        self._scores = self._scores._replace(pairs=moved)

    def _shared_cross(self, factored: BlockArrowInverse, slopes: Array) -> Array:
        """``(coefficients, G)``: ``B'`` for the shared parameters."""
        within, count = self.within, self.within.jacobian.n_coef
        parts = list(map(flat_cells, within.with_positions(within.covariates)))
        parts.append(
            within.cross_information(lambda cells: np.stack(cells.covariates, axis=1)[:, :count])
        )
        cross = np.concatenate(parts, axis=2) - within.own_sums @ slopes
        if factored.shifts is not None:
            weighted = within.covariates(self._all_cells) * factored.weight[:, None]
            cross += np.tensordot(weighted, factored.shifts, 2)
        if (pairs := self._scores.pairs) is None:
            return within.listed(cross)
        shared = PartialledJacobian(factored.jacobian, slopes, factored.shifts)
        by_pair = shared.through_layers(self._all_cells, factored.weight)
        return within.listed(cross) + np.tensordot(by_pair, pairs.shifts, 2).T

    @property
    def _all_cells(self) -> Cells:
        source = self.within.point.problem.source
        return Cells(source, whole_tile(source.shape))

    def _use_observed_hessian(self, factored: BlockArrowInverse) -> None:
        """As `BlockArrowInverse` does, keep to the expected one if the other is not definite."""
        if not factored.curvature.any():
            return
        cross = self._shared_cross(factored, factored.observed_slopes)
        left = self._information - cross @ factored.observed_inverse @ cross.T
        if np.linalg.eigvalsh(left)[0] > 0:
            self._cross = cross
        else:
            factored.curvature[:], factored.observed_inverse = 0, factored.shared_inverse

    def as_own_parameters(self) -> tuple[Array, Array]:
        """``x`` made orthonormal, ``(T, q, n1, n2)``, and its ``B'``, ``(T, q, G)``."""
        within = self.within
        unused = np.eye(len(within.kept)) * ~within.kept.T[:, None]
        root = np.linalg.inv(np.linalg.cholesky(within.information + unused))
        cross = np.zeros((*within.kept.shape, self._plain_cross.shape[1]))
        cross[within.kept] = self._plain_cross
        values = within.residuals.on(self._all_cells)
        return np.einsum("tab,tbij->taij", root, values), root @ cross.swapaxes(0, 1)

    def added_to(self, influence: Influence, free: Array) -> Influence:
        """The influence with the varying coefficients estimated too.

        ``free`` holds the combinations of all coefficients that its blockwise part covers already.
        """
        direct, exact = self._by_coefficient(influence.connection), influence.exact
        if exact is not None and self._factored is not None:
            inverse, everything = self._factored.observed_inverse, np.eye(len(self._cross))
            exact = exact._replace(coef=np.pad(exact.coef, ((0, len(everything)), (0, 0))))
            exact = self._extended(exact, self._cross, inverse, everything, direct)
        blockwise = self._blockwise(influence, free, direct)
        return replace(influence, blockwise=blockwise, exact=exact, free_combinations=free)

    def _blockwise(self, influence: Influence, free: Array, direct: Array) -> SharedInfluence:
        count, size = self.within.point.problem.source.n_common, len(self._information)
        shared, remaining = influence.blockwise, np.eye(size)
        if shared is None:
            response = Blocks(*(np.zeros((*part.shape, 0)) for part in influence.information))
            nothing = Sides(*(side[:, :0] for side in self.within.residuals.low_rank))
            directions = Directions(nothing, np.zeros((0, size)))
            shared = SharedInfluence(directions, np.zeros((size, 0)), response)
        assert isinstance(shared.directions, Directions) and shared.directions.coef is not None
        cross = self._by_coefficient(shared.directions).sum(axis=0).T
        precision = np.linalg.inv(shared.directions.coef[: len(free)] @ free.T)
        precision = np.pad(precision, (0, cross.shape[1] - len(free)))
        if len(free) > count:
            remaining = linalg.null_space(free[count:, count:] @ self._information)
        if self._factored is None:
            left = self._information - cross @ precision @ cross.T
            _check_identified(left, self.within, remaining)
        return self._extended(shared, cross, precision, remaining, direct)

    def _by_coefficient(self, functions: Directions) -> Array:
        """``(T, S, coefficients)``: the functions' cross-information with each, layer by layer."""
        within = self.within
        listed = within.listed(within.cross_information(functions.on))
        result = np.zeros((within.kept.shape[1], *listed.shape[::-1]))
        result[np.nonzero(within.kept)[1], :, np.arange(len(listed))] = listed
        if (pairs := self._scores.pairs) is not None and self._factored is not None:
            weighted = functions.on(self._all_cells) * self._factored.weight[:, None]
            result += np.tensordot(weighted, pairs.shifts, 2)
        return result

    def _extended(
        self, shared: SharedInfluence, cross: Array, inverse: Array, remaining: Array, direct: Array
    ) -> SharedInfluence:
        """The partitioned inverse, for the combinations that are the columns of ``remaining``."""
        information = remaining.T @ (self._information - cross @ inverse @ cross.T) @ remaining
        variance = remaining @ np.linalg.solve(information, remaining.T)
        errors = np.hstack([-variance @ cross @ inverse, variance])
        moved = np.eye(len(inverse), errors.shape[1]) - cross.T @ errors
        coef = shared.coef @ moved
        coef[-len(errors) :] += errors
        connection, *nodes = (np.tensordot(part, moved, 1) for part in shared.response)
        response = Blocks(connection - np.tensordot(direct, errors, 1), *nodes)
        return SharedInfluence(self._scores._replace(before=shared.directions), coef, response)


def _check_identified(left: Array, within: WithinLayers, remaining: Array | None = None) -> None:
    """Refuse if some combination has none of its information ``left`` by the shared parameters."""
    whole = block_diagonal(within.information, within.kept)
    if remaining is not None:
        left, whole = (remaining.T @ each @ remaining for each in (left, whole))
    if len(left) and linalg.eigvalsh(left, whole, subset_by_index=(0, 0)) < MIN_INFORMATION_SHARE:
        raise Refusal(
            "the coefficients of the varying terms cannot all be estimated: together with the "
            "effects and the other covariates they are collinear, or predict some cells "
            "perfectly. A varying term need not be multiplied by a function of the layer"
        )
