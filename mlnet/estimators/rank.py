"""Choose the ranks of a model.

By default the latent rank is the number of clear dimensions, and the others are those whose fits
best predict held-out pairs. A pair is held out in all layers and both directions, so that a
dimension gains nothing by fitting errors that are correlated within pairs.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from mlnet.design.sample import Sample, representative_layers, row_and_column_sums, usable_sample
from mlnet.design.shape import ModelShape, Ranks
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.errors import Refusal
from mlnet.estimators.dimensions import clear_rank
from mlnet.estimators.search import penalised
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start, with_dimension
from mlnet.families import Likelihood
from mlnet.optimize.newton import MAX_PREDICTOR_STEP, Stopping, maximize
from mlnet.optimize.point import FittedPredictor
from mlnet.policy import Policy
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.normalize import normalize
from mlnet.predictor.structure import Structure, leading_directions

Criterion = Literal["clarity", "held-out", "bic"]
Field = Literal["rank", "degree_rank"]

#: The default limit of the search. At this rank each layer already has 64 connection parameters.
MAX_RANK = 8
#: A small ridge penalty keeps the estimates finite when a candidate's rank is too high.
PENALTY = 0.1
#: Candidates are compared by deviance, which settles in fewer Newton steps than the estimates do.
MAX_STEPS = 15
#: A larger candidate is abandoned if it predicts no better after this many steps, to save time.
TRIAL_STEPS = 3


class Trial(NamedTuple):
    """A candidate model, with its deviance on the training pairs (``kept``) and the others."""

    form: ModelShape
    layer_rank: int | None
    n_params: int
    kept: float
    held_out: float
    dispersion: float


class Choice(NamedTuple):
    """The chosen ranks, and the evidence for them.

    Attributes
    ----------
    clarities
        For each rank that was fitted to all pairs, the clarity of its last dimension.
    trials, chosen, n_kept, n_held_out
        The candidates that were fitted with pairs held out, and the cells on either side.
    """

    form: ModelShape
    layer_rank: int
    clarities: dict[int, float]
    trials: Sequence[Trial] = ()
    chosen: Trial | None = None
    n_kept: int = 0
    n_held_out: int = 0

    def bic(self, trial: Trial) -> float:
        """The Bayesian information criterion, with the dispersion of the chosen model."""
        return _bic(trial, (self.chosen or trial).dispersion, self.n_kept)


class _Fit(NamedTuple):
    trial: Trial
    baseline: Baseline
    structure: Structure


def choose_ranks(
    sample: Sample,
    likelihood: Likelihood,
    form: ModelShape,
    unknown: Collection[Field],
    seed: int,
    policy: Policy,
    most: int = MAX_RANK,
    criterion: Criterion = "clarity",
    complete: bool = False,
) -> Choice:
    """Choose the ``unknown`` ranks by forward, then backward, stepwise selection.

    Both sides' ranks are raised together while the criterion improves, and then lowered one side at
    a time. Only a ``complete`` choice has the layer rank and the training deviances.
    """
    by_clarity = criterion == "clarity" and form.centred and not form.mode3
    clarities: dict[int, float] = {}
    target = None
    if "rank" in unknown and by_clarity:
        target, clarities = clear_rank(sample, likelihood, form, seed, policy, most)
    if sample.source.absorbed:
        if criterion != "clarity":
            raise Refusal(
                "the effect of a pair that is held out cannot be estimated, so with pair_effects "
                "the rank is chosen by criterion='clarity' only"
            )
        complete = False
    if not complete and (target or "rank" not in unknown) and "degree_rank" not in unknown:
        form = form._replace(rank=target or form.rank)
        return Choice(form, int(min(np.prod(form.rank), sample.layers.sum() - 1)), clarities)
    study = _Study(sample, likelihood, form.mode3, most, criterion, seed, complete, policy, target)
    least = form._replace(rank=(0, 0)) if "rank" in unknown else form
    if form.mode3:
        if "degree_rank" in unknown:
            least = least._replace(degree_rank=(1, 1))
        best = study.first(
            least if least.centred or any(least.rank) else least._replace(rank=(1, 1))
        )
        for field in sorted(unknown):
            best = study.raised(best, field)
        for field in sorted(unknown, reverse=True):
            best = study.lowered(best, field)
        return study.choice(best, best.trial.form)

    # Free degree effects nest every degree rank, so the rank is chosen with them, unless the model
    # has no degree effects at all.
    if not form.centred:
        best = study.first(
            least._replace(rank=least.rank if any(least.rank) else (1, 1), mode3=True)
        )
    else:
        best = study.first(least._replace(degree_rank=None))
    if "rank" in unknown:
        best = study.lowered(study.raised(best, "rank"), "rank")
    form = form._replace(rank=best.trial.form.rank)
    if "degree_rank" in unknown:
        factors = study.fit(ModelShape(form.rank, (1, 1), mode3=True), best.structure)
        factors = study.lowered(study.raised(factors, "degree_rank"), "degree_rank")
        few = 2 * max(factors.trial.form.degree_rank or ()) <= sample.layers.sum()
        best = factors if few and not study.gains(best, factors, "rank") else best
        form = form._replace(degree_rank=best.trial.form.degree_rank)
    return study.choice(best, form._replace(rank=target or form.rank))._replace(clarities=clarities)


class _Study:
    """One split of the pairs, and the candidates that have been fitted to it."""

    def __init__(
        self,
        sample: Sample,
        likelihood: Likelihood,
        mode3: bool,
        most: int,
        criterion: Criterion,
        seed: int,
        complete: bool,
        policy: Policy,
        target: Ranks | None,
    ) -> None:
        #: The rank, if it has been chosen already and the trials only show how others compare.
        self._target = target
        # One degree factor too many does no harm, so any improvement is enough to add one.
        self._needed = {"rank": policy.rank_gain, "degree_rank": 0.0}
        self._most, self._criterion, self._seed = most, criterion, seed
        self._complete = complete or criterion == "bic"
        layers = representative_layers(sample)
        source = (
            sample.source if len(layers) == len(sample.layers) else sample.source.select(layers)
        )
        self._likelihood = likelihood.select(layers)
        held = sample.pair_draws((seed, 0, 3), policy.folds)[None] == 0
        self._kept = kept = usable_sample(replace(source, pairs=~held), self._likelihood, not mode3)
        known = kept.grid if mode3 else kept.active
        self._held = replace(source, pairs=held, senders=known.rows, receivers=known.columns)
        self._trials: list[Trial] = []

    def first(self, form: ModelShape) -> _Fit:
        if not form.is_estimable(self._kept):
            raise Refusal(
                "too few cells are left to choose a rank once pairs are held out; give one"
            )
        self._root = fit_baseline(self._kept, self._likelihood, form)
        return self.fit(form, spectral_start(self._kept, self._root, form.rank, self._seed))

    def fit(self, form: ModelShape, start: Structure, smaller: _Fit | None = None) -> _Fit:
        """Fit a candidate, giving up early if it predicts no better than the ``smaller`` one."""
        problem, params = form.problem(self._kept, self._root.likelihood, start)
        problem = penalised(problem, self._root, PENALTY)
        # A dimension adds a parameter for each node, so the tolerance is a small share of that.
        stopping = Stopping(
            MAX_STEPS if smaller is None else TRIAL_STEPS, tol=0.02 * problem.source.side
        )
        point, _, converged = maximize(problem, params, stopping)
        if smaller is not None and not converged:
            held_out = FittedPredictor.at(
                self._held, problem.likelihood, point.factors
            ).scaled_deviance()
            if held_out < smaller.trial.held_out:
                point = maximize(problem, point.params, replace(stopping, maxiter=MAX_STEPS)).point
        baseline = Baseline.at(point, form)
        point.release()
        structure = normalize(baseline.structure, self._kept.nodes, form.centred)
        return self._recorded(baseline, structure, None, form.count_parameters(self._kept))

    def raised(self, best: _Fit, field: Field) -> _Fit:
        while True:
            ranks = getattr(best.trial.form, field)
            form = _changed(best.trial.form, field, (ranks[0] + 1, ranks[1] + 1))
            if max(ranks) >= self._most or not form.is_estimable(self._kept):
                return best
            larger = self.fit(
                form,
                with_dimension(self._kept, best.baseline, self._seed)
                if field == "rank"
                else _with_free_effects(best),
                best,
            )
            if not self.gains(larger, best, field):
                return best
            best = larger

    def lowered(self, best: _Fit, field: Field) -> _Fit:
        if self._kept.source.symmetric or (field == "rank" and best.trial.form.common):
            return best
        for step in ((1, 0), (0, 1)):
            while (
                min(ranks := tuple(np.subtract(getattr(best.trial.form, field), step).tolist())) > 0
            ):
                form = _changed(best.trial.form, field, ranks)
                if not form.is_estimable(self._kept):
                    break
                axes = (
                    np.eye(k, size) for k, size in zip(form.rank, best.trial.form.rank, strict=True)
                )
                smaller = self.fit(form, best.structure.rotated(*axes))
                if self.gains(best, smaller, field):
                    break
                best = smaller
        return best

    def choice(self, best: _Fit, form: ModelShape) -> Choice:
        """Choose the layer rank, that of the ``(T, k1 k2)`` matrix of all connection entries."""
        shape, trial = best.structure.connection.shape, best.trial
        flat = best.structure.connection.reshape(shape[0], -1)
        entries = shape[1] * (shape[1] + 1) // 2 if self._kept.source.symmetric else flat.shape[1]
        chosen, layer_rank = best, min(entries, 1)
        most = min(entries, shape[0]) if self._complete and not form.common else 0
        for count in range(1, most + 1):
            basis = leading_directions(flat.T, count)
            structure = best.structure._replace(connection=(flat @ basis.T @ basis).reshape(shape))
            n_params = trial.n_params - (entries - count) * (shape[0] - count)
            larger = self._recorded(best.baseline, structure, count, n_params)
            if count > 1 and not self.gains(larger, chosen, "rank"):
                break
            chosen, layer_rank = larger, count
        held = (
            round(row_and_column_sums(self._held)[0].rows.sum()) // self._held.cells_per_observation
        )
        return Choice(form, layer_rank, {}, self._trials, trial, self._kept.nobs, held)

    def gains(self, larger: _Fit, smaller: _Fit, field: Field) -> bool:
        """Whether the criterion prefers the larger model.

        The held-out deviance must fall by a multiple of its standard error, clustered by pair.
        """
        if self._target is not None and larger.trial.form.rank != smaller.trial.form.rank:
            return bool(np.any(np.less(smaller.trial.form.rank, self._target)))
        if self._criterion == "bic":
            first, second = (
                _bic(fit.trial, larger.trial.dispersion, self._kept.nobs)
                for fit in (larger, smaller)
            )
            return first < second
        new, old = (self._surface(fit.structure, held_out=True) for fit in (larger, smaller))

        def noise(cells: Cells) -> Terms:
            return [new.residuals(cells)[0] * (new.eta(cells) - old.eta(cells))], ()

        (by_pair,) = margins_and_pairs(self._held, noise, [])[2]
        if not self._held.bipartite:
            by_pair = np.triu(by_pair) + np.triu(by_pair.T, 1)
        error = 2 * np.linalg.norm(by_pair) / self._held.cells_per_observation
        return bool(smaller.trial.held_out - larger.trial.held_out > self._needed[field] * error)

    def _surface(self, structure: Structure, held_out: bool) -> FittedPredictor:
        return FittedPredictor.at(
            self._held if held_out else self._kept.source, self._root.likelihood, structure.factors
        )

    def _recorded(
        self, baseline: Baseline, structure: Structure, layer_rank: int | None, n_params: int
    ) -> _Fit:
        kept = (
            self._surface(structure, held_out=False).scaled_deviance() if self._complete else np.nan
        )
        held_out = self._surface(structure, held_out=True).scaled_deviance()
        # Correct for the degrees of freedom, by at most a factor of ten near saturation.
        dispersion = baseline.dispersion / max(1 - n_params / self._kept.nobs, 0.1)
        self._trials.append(Trial(baseline.form, layer_rank, n_params, kept, held_out, dispersion))
        return _Fit(self._trials[-1], baseline, structure)


def _with_free_effects(fit: _Fit) -> Structure:
    """A start for one more degree factor: a damped scoring step towards free degree effects."""
    point, structure = fit.baseline.point, fit.structure
    longest = (
        np.inf
        if point.problem.likelihood.linear
        else MAX_PREDICTOR_STEP * point.problem.units[:, 0]
    )
    row, column = (
        effects + np.clip(score * reciprocal(weight + weight.mean()), -longest, longest)
        for effects, score, weight in zip(
            structure.effects,
            point.factor_score[2:4],
            (side[:, -1, -1] for side in point.information[:2]),
            strict=True,
        )
    )
    return structure._replace(sender_effects=row, receiver_effects=column)


def _changed(form: ModelShape, field: Field, ranks: Ranks) -> ModelShape:
    return form._replace(rank=ranks) if field == "rank" else form._replace(degree_rank=ranks)


def _bic(trial: Trial, dispersion: float, nobs: int) -> float:
    return float(trial.kept / max(dispersion, 1e-300) + np.log(nobs) * trial.n_params)
