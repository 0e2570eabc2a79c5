"""Every switch and threshold that bears on a result, in one record."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The automatic choices of a fit, for ``fit(policy=...)``.

    The defaults are the ones that the calibration tables measure. ``results.plan.policy`` is the
    policy of a fit, and the rest of ``results.plan`` is what followed from it. Only the groups
    "search", "ranks", "bias" and "fusion" below can change a point estimate.

    Parameters
    ----------
    penalties : tuple of float
        Search. The values of ``c`` that are tried in turn in the ridge penalty
        ``c / (2 n) sum_t |Theta L_t Phi'|^2``. On sparse data the plain maximum often does not
        exist, and a penalty of 1 would cost coverage.
    max_interaction : float
        Search. A node whose latent term has this root mean square, on the scale of a nonlinear
        link, is diverging, and the next penalty is tried.
    max_steps_per_penalty : int
        Search. So is a fit that needs more Newton steps. Regular fits take 5 to 25.
    max_starts : int
        Search. The most starting values. One start misses the best maximum of about half of the
        real networks.
    agreeing_starts, agreement : int and float
        Search. Starts are added until this many end within ``agreement`` of the best one, in
        log-likelihood over dispersion.
    competing_noise, competing_structure : float
        Search. Further starts are tried if the residuals hold a dimension with this share of the
        strength of the weakest fitted one. The second share applies if it is more than noise.
    folds : int
        Ranks. One pair in this many is held out.
    rank_gain : float
        Ranks. A dimension must improve the held-out deviance by this many standard errors, since
        too high a rank harms tests and too low a one does not.
    bias : {"auto", "analytic", "sign flips"}
        Bias. The analytic term assumes independent cells with the family's variance. ``"auto"``
        takes it unless the next two thresholds say that the data depart from that.
    max_persistence : float
        Bias. Pairs are serially dependent if their summed residuals have this many times the
        variance that independence gives. The exact covariance then uses the observed Hessian.
    max_unevenness : float
        Bias. The family's variance is wrong if the dispersion varies by this share between nodes,
        or with the mean.
    n_flips : int
        Bias. The number of sign flips. Their simulation error adds ``1 / n_flips`` of the variance
        of the second-order term.
    normalisation_bias : bool
        Bias. Undo the growth of the matrices that comes of scaling noisy positions to unit
        variance. It matters with few layers or persistent pairs.
    max_node_variance_ratio : float
        Bias. A node whose position has more than this many times the median variance, and more than
        ``noisy_positions``, counts less in the normalisation, which it could otherwise take over.
    absorbed_bias : bool
        Bias. Add the incidental-parameter bias of pair effects, of order ``1 / T``, which flipping
        whole pairs cannot show.
    max_predictor_variance : float
        Bias. The variance of a cell's fitted predictor is cut off here, as a second-order
        expansion says nothing beyond it.
    max_position_noise : float
        Bias. At most this share of the positions' variance is put down to noise, so that a
        dimension which is all noise keeps a finite matrix.
    max_growth : float
        Bias. The correction is damped if it would multiply the largest latent term by more.
    max_bias_left : float
        Bias. Pair effects under a binary link are refused if about this many standard errors of
        bias would remain. Half a standard error takes a 95% interval to 92%.
    sparse_layers : bool
        Bias. A layer with hardly more events than parameters fits them away, so its residuals show
        no variance. It keeps part of its plain estimate, and adds the model's variance.
    max_leverage : float
        Bias. Leverages from diagonal blocks of the information can add up to more than one, and
        are cut off here.
    influence : {"auto", "exact", "blockwise"}
        Covariance. The exact influence counts every pair's effect on every position. ``"auto"``
        takes it if it is cheap, or if the next three thresholds say that it is needed.
    high_leverage : float
        Covariance. Above this typical leverage the diagonal blocks of the information no longer
        stand for the whole.
    noisy_positions : float
        Covariance. Above this share of noise in the positions, their error reaches the matrices.
    high_pair_leverage : float
        Covariance. Above this leverage of a pair on its nodes' positions, its residuals are
        corrected for the whole pair and not cell by cell. Serially dependent pairs then need the
        exact influence, and are corrected as wholes from ``high_leverage`` on.
    dominant_leverage : float
        Covariance. Above this typical leverage, serially dependent pairs get no valid blockwise
        errors, and the default covariance is refused if the exact one is out of reach.
    cheap_flops, max_flops, max_bytes : float
        Covariance. The exact influence is always taken below the first cost (a few hundredths of
        a second), and never above the other two (about a minute, and 1.2 GB).
    jackknife_share : float
        Covariance. How much of the leave-pair-out correction the coefficients and the layers' own
        errors take. One half is about CR2, the usual partner of estimated degrees of freedom. One
        is CR3, which the positions always take, as they are far from linear in the data.
    hat_damping : float
        Covariance. Leave-pair-out residuals are ``(I - d H)^-1 r`` with this ``d``, so that a cell
        which is fitted exactly stays finite.
    negligible_leverage : float
        Covariance. A pair with less leverage on the positions and coefficients is left out of its
        layers' fits only. That saves most of the time, and changes errors by about a percent.
    correction_derivative : bool
        Covariance. Under a binary link the bias grows with the estimate, so its removal shrinks the
        error too. Without this, intervals are too wide where nodes are few.
    regressor_noise : bool
        Covariance. Take the sampling noise of the layers' parameters out of the information about
        the positions that they multiply. It matters where layers have few edges.
    penalty_error : bool
        Covariance. Add the mean square of the shrinkage that a penalty leaves, so that a layer or
        node with almost no data gets a large error.
    omitted_effects : bool
        Covariance. Add what the degree rank of `Mode3LSM` leaves out to the matrices' errors.
    hidden_dimensions : bool
        Covariance. Where some fitted dimensions are not clear, allow for the bias that a term of
        their strength could leave in a covariate of nearly low rank.
    min_clarity : float
        Ranks and tests. A dimension is chosen, and tested, if it is this many times as strong as
        noise could make it.
    min_events : float
        Fusion. The typical column of an unfolding needs this many informative cells for each of
        its parameters. With fewer, the unfoldings diverge.
    max_fusion_leverage : float
        Fusion. The typical leverage up to which its corrections hold.
    degree_test_level, max_excess_error : float
        Fusion. It is refused if the score test rejects the degree rank at this level, and the
        omitted effects add this share to the squared error. A tenth takes a 5% test to about 7%.
    max_saturation : float
        `Mode3LSM` is refused if its layers are on average this close to saturated, as the
        positions then have no valid errors.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(40, 4, rank=1, rng=0)
    >>> policy = mlnet.Policy(influence="blockwise")
    >>> mlnet.MultilayerLSM(data.endog, rank=1).fit(policy=policy).plan.influence
    'blockwise'
    """

    penalties: tuple[float, ...] = (0.0, 0.02, 0.1, 0.5)
    max_interaction: float = 10.0
    max_steps_per_penalty: int = 60
    max_starts: int = 21
    agreeing_starts: int = 3
    agreement: float = 10.0
    competing_noise: float = 0.2
    competing_structure: float = 0.01

    folds: int = 5
    rank_gain: float = 2.0

    bias: Literal["auto", "analytic", "sign flips"] = "auto"
    max_persistence: float = 1.25
    max_unevenness: float = 0.25
    n_flips: int = 32
    normalisation_bias: bool = True
    max_node_variance_ratio: float = 4.0
    absorbed_bias: bool = True
    max_predictor_variance: float = 4.0
    max_position_noise: float = 0.5
    max_growth: float = 2.0
    max_bias_left: float = 0.5
    sparse_layers: bool = True
    max_leverage: float = 0.9

    influence: Literal["auto", "exact", "blockwise"] = "auto"
    high_leverage: float = 0.03
    noisy_positions: float = 0.05
    high_pair_leverage: float = 0.12
    dominant_leverage: float = 0.15
    cheap_flops: float = 1e9
    max_flops: float = 6e11
    max_bytes: float = 1.2e9
    jackknife_share: float = 0.5
    hat_damping: float = 0.99
    negligible_leverage: float = 0.08
    correction_derivative: bool = True
    regressor_noise: bool = True
    penalty_error: bool = True
    omitted_effects: bool = True
    hidden_dimensions: bool = True

    min_clarity: float = 1.0

    min_events: float = 4.0
    max_fusion_leverage: float = 0.3
    degree_test_level: float = 1e-3
    max_excess_error: float = 0.1
    max_saturation: float = 0.5

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if wanted := _complaint(value, field.type):
                raise ValueError(f"Policy's {field.name} must be {wanted}; got {value!r}")
        for name in ("max_leverage", "hat_damping", "max_position_noise"):
            if getattr(self, name) >= 1:
                raise ValueError(f"Policy's {name} must be below 1; got {getattr(self, name)}")
        if not self.max_leverage:
            raise ValueError("Policy's max_leverage must be above 0")
        if self.jackknife_share > 1:
            raise ValueError(f"Policy's jackknife_share cannot pass 1; got {self.jackknife_share}")
        if self.max_growth <= 1 or not 1 < self.folds < 128:
            raise ValueError("Policy's max_growth must be above 1, and its folds from 2 to 127")


def _complaint(value: Any, kind: Any) -> str:
    """What a value of this annotated type would have to be, or nothing if it is that."""
    if kind is bool:
        return "" if isinstance(value, bool) else "True or False"
    if kind is int:
        return "" if isinstance(value, Integral) and int(value) > 0 else "a positive integer"
    if kind is float:
        return "" if isinstance(value, Real) and float(value) >= 0 else "a number from 0 up"
    if kind == tuple[float, ...]:
        valid = isinstance(value, tuple) and value and not any(_complaint(v, float) for v in value)
        return "" if valid else "a tuple of numbers from 0 up"
    return "" if value in get_args(kind) else f"one of {', '.join(map(repr, get_args(kind)))}"
