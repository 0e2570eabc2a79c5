"""The expansion of the joint likelihood's maximum, with free degree effects or mode-3 ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.design.covariates import check_not_separated
from mlnet.engine.sweep import Sides
from mlnet.errors import Refusal
from mlnet.inference import plan
from mlnet.inference.absorbed import partial_out_absorbed
from mlnet.inference.bias.derivative import correction_derivative
from mlnet.inference.degree_test import degree_scores, degree_test, omitted_variance
from mlnet.inference.diagnostics import diagnose
from mlnet.inference.expansions.base import Expansion
from mlnet.inference.influence.base import Influence
from mlnet.inference.influence.block_arrow import BlockArrowInverse, exact_cost
from mlnet.inference.influence.blockwise_jackknife import blockwise_jackknife_scores
from mlnet.inference.influence.coefficients import coefficient_directions, common_coefficients
from mlnet.inference.influence.jackknife import jackknife_scores
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.inference.influence.joint import JointFit, joint_influence, node_regressors
from mlnet.inference.influence.sparse_layers import saturation
from mlnet.inference.influence.varying import NEGLIGIBLE_SHARE, VaryingFit, WithinLayers
from mlnet.inference.leverage import Leverage, predictor_variance
from mlnet.inference.node_weights import node_weights
from mlnet.optimize.point import Point
from mlnet.predictor.mode3 import Mode3, Mode3Blocks
from mlnet.predictor.node_blocks import PositionedBlocks
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import Tucker


class JointExpansion(Expansion):
    """The bias is that of the whole maximum. All else sees it with absorbed effects held fixed."""

    def _diagnose(self) -> None:
        whole, sample, policy = self._renormalised(self.maximum.points[0]), self.sample, self.policy
        point, conditioning = whole, self.design.conditioning
        common = common_coefficients(sample.source)
        directions = self._coef_directions = coefficient_directions(whole, common)
        check_not_separated(whole, directions, self.design)
        if sample.source.absorbed:
            point, shifts = partial_out_absorbed(whole, directions)
            conditioning = conditioning.shifted(shifts)
            self._coef_directions = coefficient_directions(point, common)

        predictor, own, blocks = whole.problem.predictor, point.problem.predictor, point.blocks
        assert isinstance(predictor, Tucker) and isinstance(own, Tucker)
        assert isinstance(blocks, PositionedBlocks)
        self._predictor, self._blocks = predictor, blocks
        jacobian = Jacobian.at(own, point.params, len(common))
        variance = predictor_variance(point, blocks.factor_variances())
        leverage = Leverage(variance, policy.max_leverage)
        absorbed = (
            np.sum((sample.absorbed_counts > 0) / sample.source.absorbed.multiplicity)
            / sample.counts.rows.sum()
        )
        fit = diagnose(whole, leverage, policy, absorbed)

        entries = np.prod(self.form.rank) * (policy.sparse_layers and not self.form.common)
        saturated = saturation(point, jacobian, int(entries))
        self.fits = [fit._replace(trust=predictor.by_layer(1 - saturated))]
        dispersion, corrected = fit.diagnostics.dispersion, self.settings.bias_correction
        derivative = np.ones((1, 1, 1))
        if corrected and policy.correction_derivative:
            derivative = correction_derivative(fit, policy) ** (1 - saturated)
        self._fit = JointFit(
            point, jacobian, leverage, conditioning, dispersion, saturated, corrected, derivative
        )

    def _renormalised(self, point: Point) -> Point:
        """The same maximum, with the noisiest nodes counting less in the normalisation."""
        problem, weights = point.problem, node_weights(point, self.sample.nodes, self.policy)
        assert isinstance(problem.predictor, Tucker)
        if self.form.mode3 or all(map(np.array_equal, weights, self.sample.nodes)):
            return point
        point.release()
        predictor, self.node_weights = problem.predictor.with_weights(weights), weights
        return Point(replace(problem, predictor=predictor), predictor.retract(point.params))

    def read(self, params: Sequence[Array]) -> Structure:
        structure, absorbed = self._predictor.plain(params[0]), self.sample.source.absorbed
        if self._has_mean_matrix:
            structure = structure.with_centred_connection(1.0 * self.sample.layers, absorbed)
        return structure.standardized(*self.node_weights, centred=self.form.centred)

    @property
    def _has_mean_matrix(self) -> bool:
        """Whether it is estimated beside absorbed effects. It is still reported as part of them."""
        absorbed = self.sample.source.absorbed
        return bool(absorbed) and not absorbed.span_any_matrix and any(self.form.rank)

    def position_variances(self, structure: Structure) -> Sides:
        sides = zip((self._blocks.senders, self._blocks.receivers), self.form.rank, strict=True)
        return Sides(*(self._fit.dispersion * side.positions.inverse[:k, :k] for side, k in sides))

    def influence(self, reported: Structure) -> Influence:
        (point, jacobian, leverage, *_), policy = self._fit, self.policy
        diagnostics, blockwise_leverage = self.diagnostics, self._leverage_beyond_blocks()
        by_pair = plan.pair_leverage(jacobian.movable, self.sample.source)
        needed = plan.needs_exact_influence(
            diagnostics, blockwise_leverage, self._position_noise(reported), by_pair, policy
        )
        factored, scores, varying, source = None, None, None, self.sample.source
        if self._needs_factors() or plan.takes_exact_influence(
            needed, *exact_cost(jacobian), policy
        ):
            observed, absorbed = plan.pairs_persist(diagnostics, policy), source.absorbed
            factored = BlockArrowInverse(
                point, jacobian, observed, absorbed if self._has_mean_matrix else None
            )
        if source.varying is not None:
            varying = VaryingFit(WithinLayers(point, jacobian, factored), factored, source.absorbed)
        if factored is not None:
            position_variance = predictor_variance(point, self._blocks.position_variances())
            own = varying.as_own_parameters() if varying else None
            scores = jackknife_scores(factored, position_variance, policy, own)
        else:
            self.dominated = plan.is_dominated(diagnostics, blockwise_leverage, policy)
            if plan.leaves_pairs_out(diagnostics, by_pair, policy):
                regressors = node_regressors(point)
                scores = blockwise_jackknife_scores(point.surface, regressors, leverage, policy)
        free, directions = common_coefficients(source), self._coef_directions
        if varying and (factored is None or self.form.common):
            # Persistent pairs make the positions' errors larger, and those of a change smaller.
            share = NEGLIGIBLE_SHARE / max(diagnostics.persistence, 1) ** 2
            free = linalg.block_diag(np.eye(source.n_common), varying.within.entangled(share))
            if len(free) > len(directions):
                directions = coefficient_directions(point, free)
        influence = joint_influence(self._fit, reported, directions, free, factored, policy)
        influence = varying.added_to(influence, free) if varying else influence
        layers = self.sample.layers if source.absorbed else None
        return replace(
            influence,
            jackknife_scores=scores,
            jackknife_share=policy.jackknife_share,
            centred_layers=layers,
        )

    def _needs_factors(self) -> bool:
        """Varying coefficients or a mean matrix beside absorbed effects need the exact form."""
        source, policy = self.sample.source, self.policy
        if not source.absorbed or (source.varying is None and not self._has_mean_matrix):
            return False
        if not plan.takes_exact_influence(True, *exact_cost(self._fit.jacobian), policy):
            what, way_out = "varying terms with pair effects", "multiply the term by C(layer)"
            if self._has_mean_matrix:
                what, way_out = "positions with symmetric pair effects", "use pair_effects=True"
            raise Refusal(
                f"{what} need the exact covariance, which the policy or the size of the data rules "
                f"out; allow it with policy=mlnet.Policy(influence='exact'), or {way_out}"
            )
        return True

    def _leverage_beyond_blocks(self) -> float:
        """The typical leverage, less that on parameters whose diagonal blocks are exact."""
        jacobian = self._fit.jacobian
        own = 0 if jacobian.free_effects else len(jacobian.matrices) * jacobian.n_own
        return self.diagnostics.leverage * (1 - own / max(own + jacobian.n_shared, 1))

    def _position_noise(self, reported: Structure) -> float:
        """The share of noise in the noisiest dimension of the positions."""
        sides = zip(self.position_variances(reported), self.node_weights, strict=True)
        means = (np.einsum("aan,n->a", variance, own) / own.sum() for variance, own in sides)
        return max(float(side.max(initial=0.0)) for side in means)


class Mode3Expansion(JointExpansion):
    """It also tests the degree rank, and counts what that leaves out as error."""

    def _diagnose(self) -> None:
        super()._diagnose()
        point, predictor, blocks = self._fit.point, self._predictor, self._blocks
        assert isinstance(predictor, Mode3) and isinstance(blocks, Mode3Blocks)
        typical = np.average(self._fit.saturation, weights=point.layer_weights)
        if typical > self.policy.max_saturation:
            raise Refusal(
                f"the typical layer has hardly more edges than its {self._fit.jacobian.n_own} "
                "parameters, so the positions would have no valid errors; pool the layers into "
                "fewer, or lower rank or degree_rank"
            )
        self._degree_scores = []
        for side, rows in enumerate(predictor.effect_patterns(point.params)):
            chain = (blocks.senders, blocks.receivers)[side].chain
            patterns = chain @ point.information[side][:, :-1, -1]
            self._degree_scores.append(degree_scores(point, side, patterns, self.sample, rows))
        self.degree_test = degree_test(self._degree_scores[: 2 - self.sample.source.symmetric])

    def influence(self, reported: Structure) -> Influence:
        influence = super().influence(reported)
        assert influence.extra_variance is not None
        if self.policy.omitted_effects:
            omitted = omitted_variance(influence, self._fit.point, self._degree_scores)
            influence.extra_variance.connection[:] += omitted
        return influence
