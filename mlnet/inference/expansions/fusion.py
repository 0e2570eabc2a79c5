"""The expansion of the fused estimator: each unfolding loses its bias before the two are fused."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.design.shape import ModelShape
from mlnet.engine.sweep import Sides, run_together
from mlnet.errors import USE_JOINT, Refusal
from mlnet.inference import plan
from mlnet.inference.degree_test import degree_scores, degree_test, excess_error
from mlnet.inference.diagnostics import Diagnosed, diagnose
from mlnet.inference.expansions.base import Expansion
from mlnet.inference.fusing import Mode, fuse, loading_variance, position_variances
from mlnet.inference.influence.base import Influence
from mlnet.inference.influence.blockwise_jackknife import blockwise_jackknife_scores
from mlnet.inference.influence.fusion import fusion_influence, loading_regressors
from mlnet.inference.leverage import Leverage, predictor_variance
from mlnet.optimize.point import FittedPredictor
from mlnet.optimize.refit import refit_effects
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.structure import Structure
from mlnet.predictor.unfolding import Unfolded, UnfoldingBlocks, standardized


class UnfoldingExpansion(Expansion):
    """What fusion and the published method share.

    Attributes
    ----------
    modes
        The senders' unfolding and the receivers', which are one if the network is undirected.
    """

    def _diagnose(self) -> None:
        jobs = [partial(self._examine, side) for side in range(len(self.maximum.points))]
        fits, modes, scores = zip(*run_together(self.sample.source, jobs), strict=True)
        self.fits, self.modes = list(fits), [modes[0], modes[-1]]
        self.degree_test = degree_test(scores)

    def _examine(self, side: int, n_jobs: int) -> tuple[Diagnosed, Mode, Array | None]:
        point, sample = self.maximum.points[side], self.sample
        blocks = point.blocks
        assert isinstance(blocks, UnfoldingBlocks)
        variance = predictor_variance(point, blocks.factor_variances())
        fit = diagnose(point, Leverage(variance, self.policy.max_leverage), self.policy)
        mode = Mode(
            blocks.predictor.unfolded(point.params),
            sample.active[1 - side],
            loading_variance(point, blocks, fit.diagnostics.leverage, self.policy.regressor_noise),
            blocks.predictor.centred,
        )
        if self.degree_rank[side] >= len(sample.layers):
            return fit, mode, None
        patterns = point.information[side][:, -1, :-1]
        return fit, mode, degree_scores(point, side, patterns, sample)

    @property
    def degree_rank(self) -> tuple[int, int]:
        assert self.form.degree_rank is not None
        return self.form.degree_rank

    def position_variances(self, structure: Structure) -> Sides:
        variances = position_variances(structure, self.modes)
        return Sides(*(self.diagnostics.dispersion * side for side in variances))

    def _restricted(self, structure: Structure) -> Structure:
        """With effects of the degree rank, and the two sides equal if the network is undirected."""
        structure = structure.symmetrized() if self.sample.source.symmetric else structure
        return low_rank_effects(structure, self.sample.grid, self.degree_rank)


class FusionExpansion(UnfoldingExpansion):
    """Positions are singular vectors of the centred fits, and the matrices the mean of two."""

    def _diagnose(self) -> None:
        super()._diagnose()
        if (leverage := self.diagnostics.leverage) > (limit := self.policy.max_fusion_leverage):
            raise Refusal(
                "the data are too uneven for fusion: a few cells decide each column of an "
                f"unfolding (their leverage is {leverage:.2f}, and {limit} is the most that its "
                f"corrections hold for); {USE_JOINT}"
            )

    def read(self, params: Sequence[Array]) -> Structure:
        fits = [
            standardized(Unfolded(*point.problem.predictor.split(own)), nodes, self.form.centred)
            for point, own, nodes in zip(
                self.maximum.points, params, self.sample.nodes, strict=False
            )
        ]
        return fuse([fits[0], fits[-1]], self.modes, self.form.rank)

    def reported(self, structure: Structure) -> Structure:
        return super().reported(self._restricted(structure))

    def influence(self, reported: Structure) -> Influence:
        sample, policy, diagnostics = self.sample, self.policy, self.diagnostics
        problems = [point.problem for point in self.maximum.points]
        for point in self.maximum.points:
            point.release()
        dtype = np.result_type(*(problem.source.dtype for problem in problems)).type
        source, likelihood = replace(sample.source, dtype=dtype), problems[0].likelihood

        def mean_leverage(form: ModelShape) -> Leverage:
            return Leverage(form.count_parameters(sample) / sample.nobs, policy.max_leverage)

        fitted = FittedPredictor.at(source, likelihood, reported.factors)
        influence = fusion_influence(fitted, reported, self.modes, mean_leverage(self.form))
        if (test := self.degree_test) is not None and test.pvalue < policy.degree_test_level:
            excess = excess_error(influence, test.ratio - 1, diagnostics.dispersion)
            if excess > policy.max_excess_error:
                raise Refusal(
                    "the degree effects do not have the given degree_rank (score test "
                    f"p = {test.pvalue:.1g}), and what it leaves out adds {excess:.0%} to the "
                    "squared error of the connection matrices, so fusion's tests would reject too "
                    f"often; {USE_JOINT}"
                )
            # The omitted effects hardly move the estimates, so they must not count as noise.
            free = refit_effects(source, likelihood, reported, reported.effects)
            influence = replace(
                influence,
                surface=FittedPredictor.at(source, likelihood, free.factors),
                leverage=mean_leverage(ModelShape(self.form.rank)),
            )

        self.dominated = plan.is_dominated(diagnostics, diagnostics.leverage, policy)
        # The variance of the loadings already allows for the leverage of independent cells.
        by_pair = plan.pair_leverage(self.form.widths, source)
        persist = plan.pairs_persist(diagnostics, policy)
        if not (persist and plan.leaves_pairs_out(diagnostics, by_pair, policy)):
            return influence
        scores = blockwise_jackknife_scores(
            influence.surface, loading_regressors(self.modes), influence.leverage, policy, share=0.5
        )
        return replace(influence, jackknife_scores=scores)
