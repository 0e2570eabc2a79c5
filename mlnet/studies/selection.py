"""Choose the ranks of a model from its data."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from mlnet.arguments import one_of, whole_number
from mlnet.design.sample import Sample
from mlnet.engine.sweep import serial_blas
from mlnet.estimators.rank import MAX_RANK, Choice, Criterion, Field, choose_ranks
from mlnet.estimators.scree import scree
from mlnet.families import Likelihood
from mlnet.models.fitting import build_design
from mlnet.models.multilayer import MultilayerLSM
from mlnet.policy import Policy
from mlnet.results.lsm import LSMResults
from mlnet.results.names import scree_table
from mlnet.seeds import seed_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RankSelection:
    """The ranks that `select_rank` chose, and the evidence for them.

    Attributes
    ----------
    rank : (int, int)
        The dimensions of the sender and of the receiver positions.
    degree_rank : (int, int) or None
        The number of factors in each side's degree effects, or ``None`` if free effects predict
        better.
    layer_rank : int
        The rank of the connection matrices across the layers.
    criterion : str
        ``"clarity"``, ``"held-out"`` or ``"bic"``.
    clarity : Series
        For each rank that was fitted to all pairs, the clarity of its weakest dimension. Above 1,
        it is stronger than noise could make it. Empty under the other criteria.
    table : DataFrame
        One row for each candidate that was fitted with pairs held out, in the order tried.
        ``held_out`` is its mean deviance on the held-out cells and ``bic`` its information
        criterion on the others; lower is better. Empty with pair effects.
    """

    def __init__(
        self, choice: Choice, criterion: str, sample: Sample, likelihood: Likelihood
    ) -> None:
        self.rank, self.degree_rank = choice.form.rank, choice.form.degree_rank
        self.layer_rank, self.criterion = choice.layer_rank, criterion
        self._sample, self._likelihood = sample, likelihood
        self.clarity = pd.Series(choice.clarities, name="clarity", dtype=float).rename_axis("rank")
        self.table = pd.DataFrame(
            {
                "k1": trial.form.rank[0],
                "k2": trial.form.rank[1],
                "degree_rank": "free" if trial.form.degree_rank is None else trial.form.degree_rank,
                "layer_rank": trial.layer_rank or "free",
                "parameters": trial.n_params,
                "bic": choice.bic(trial),
                "held_out": trial.held_out / choice.n_held_out,
                "chosen": trial is choice.chosen,
            }
            for trial in choice.trials
        )

    @cached_property
    def scree(self) -> pd.DataFrame:
        """The leading singular values behind each rank.

        ``senders``, ``receivers`` and ``layers`` are those of the three unfoldings of the Pearson
        residuals that free degree effects and the covariates leave. The other two are the effects'.
        """
        with serial_blas():
            return scree_table(scree(self._sample, self._likelihood))

    def plot_scree(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each column of `scree` relative to its first value, marking the chosen ranks.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        matplotlib Axes
        """
        from mlnet.report import plots

        chosen = [*self.rank, self.layer_rank, *(self.degree_rank or (0, 0))]
        return plots.scree(self.scree, chosen, ax)

    def __repr__(self) -> str:
        figures = f"rank={self.rank}, degree_rank={self.degree_rank}, layer_rank={self.layer_rank}"
        lines = [f"Chosen by the {self.criterion} criterion: {figures}"]
        if len(self.clarity):
            each = ", ".join(f"{value:.2f} at rank {k}" for k, value in self.clarity.items())
            lines.append(f"Clarity of the weakest dimension: {each}")
        if len(self.table):
            lines.append(self.table.to_string(index=False, formatters={"bic": "{:.1f}".format}))
        return "\n".join(lines)


def select_rank(
    model_or_data: Any,
    *,
    criterion: Criterion = "clarity",
    max_rank: int = MAX_RANK,
    policy: Policy | None = None,
    rng: Any = 0,
    n_jobs: int | None = None,
    **model_kwds: Any,
) -> RankSelection:
    """Choose ``k1``, ``k2``, the degree ranks and the layer rank.

    Latent dimensions are added for as long as they stand clear of the noise in the residuals. For
    the other ranks a fifth of the pairs is held out. Each is raised for as long as that predicts
    them better, by two standard errors, and is then lowered for as long as that does no harm.

    Parameters
    ----------
    model_or_data : model, results or array
        Whatever ranks a model was given are ignored, except that ``degree_rank=0`` is kept, as are
        free degree effects where covariates or a common matrix need them.
    criterion : {"clarity", "held-out", "bic"}
        ``"held-out"`` chooses the latent ranks by prediction too, which misses dimensions where a
        few large flows make up the deviance. It is what `Mode3LSM` and models without degree
        effects always use. ``"bic"`` takes cells to be independent, and chooses too many
        dimensions where pairs persist. With pair effects only ``"clarity"`` applies.
    max_rank : int
        The most dimensions, and the most degree factors, on each side.
    policy : Policy, optional
        Its ``folds`` and ``rank_gain`` set the share that is held out and the gain that is needed.
    rng : seed or Generator
        Picks the pairs. The default gives the choice of ``rank="auto"``.
    n_jobs : int, optional
        Threads; one for each core by default.
    **model_kwds
        For `MultilayerLSM`, if data are given.

    Returns
    -------
    RankSelection
        The chosen ranks, a table of all candidates, and the scree values.

    Notes
    -----
    A pair is held out in all layers and in both directions, and the standard error of the change
    in held-out deviance is clustered by pair. The information criterion is
    ``deviance / dispersion + log(nobs) * parameters``, on the pairs that were not held out.

    Examples
    --------
    >>> import mlnet
    >>> mlnet.select_rank(mlnet.simulate(60, 8, rank=2, rng=0).endog).rank
    (2, 2)
    """
    model = model_or_data.model if isinstance(model_or_data, LSMResults) else model_or_data
    if not isinstance(model, MultilayerLSM):
        model = MultilayerLSM(model, rank="auto", **model_kwds)
    elif model_kwds:
        raise TypeError(f"{', '.join(model_kwds)} cannot be given together with a model")
    one_of(criterion, get_args(Criterion), "criterion")
    unknown: list[Field] = ["rank"]
    if model.form.centred and not (model.exog or model.form.common or model.pair_effects):
        unknown.append("degree_rank")
    most, seed = whole_number(max_rank, "max_rank", 1), seed_from(rng)
    with serial_blas():
        sample = build_design(model, n_jobs).sample
        choice = choose_ranks(
            sample,
            model.likelihood,
            model.form,
            unknown,
            seed,
            policy or Policy(),
            most,
            criterion,
            complete=True,
        )
    return RankSelection(choice, criterion, sample, model.likelihood)
