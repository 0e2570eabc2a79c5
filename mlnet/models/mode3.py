"""The model for many more layers than nodes."""

from collections.abc import Mapping
from typing import Any

from mlnet.arguments import is_auto, whole_number
from mlnet.models import options
from mlnet.models.multilayer import MultilayerLSM


class Mode3LSM(MultilayerLSM):
    """The model of `MultilayerLSM`, estimated from its mode-3 unfolding.

    Each layer is a few scores times patterns that all layers share, so a layer needs far fewer
    edges than free degree effects would. Covariates and ``common_connection`` are not available.

    Parameters
    ----------
    endog : (T, n, n) array
        Layers first, then senders, then receivers, as in `MultilayerLSM`.
    exog : None
        Covariates are refused.
    degree_rank : int or (int, int), optional
        The number of degree loadings on each side, besides the constant and the positions; ``0``
        for no degree effects. Chosen from the data by default.
    layer_rank : int, optional
        The rank of the connection matrices across the layers, which ``results.factor_connection``
        imposes. Chosen from the data by default. Estimates and tests leave each layer's matrix
        free, since a direction too weak to be detected would otherwise get no variance.
    **keywords
        Those of `MultilayerLSM`.

    Notes
    -----
    The mode-3 unfolding has one row for each layer, and one column for each pair of nodes. Its row
    for layer ``t`` is the vectorised linear predictor::

        eta_t = Theta L_t Phi' + beta_t 1' + 1 alpha_t'

    Each side's degree effects, ``beta_t`` or ``alpha_t``, are a linear combination of a constant,
    that side's positions and ``degree_rank`` loadings. The likelihood is maximised under this
    structure; see Remark 14 of the reference.

    References
    ----------
    *Unfolding and Fusion: Debiased Inference for Generalized Multilayer Latent Space Models*.
    arXiv:2602.19129.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(20, 100, rank=1, degree_rank=1, rng=0)
    >>> mlnet.Mode3LSM(data.endog, rank=1).fit().connection.shape
    (100, 1, 1)
    """

    _mode3 = True

    def __init__(
        self,
        endog: Any,
        exog: Mapping[str, Any] | None = None,
        *,
        layer_rank: int | str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(endog, exog, **keywords)
        if layer_rank is not None and not is_auto(layer_rank, "layer_rank"):
            self.layer_rank = whole_number(layer_rank, "layer_rank", 1)
            if "rank" not in self.unknown:
                options.check_layer_rank(
                    self.layer_rank, len(self.layout.entries), len(self.layers)
                )
