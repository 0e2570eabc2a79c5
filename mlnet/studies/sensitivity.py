"""The same test for a break, at several ranks."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from mlnet.models.multilayer import MultilayerLSM
from mlnet.results.hypothesis import with_reasons
from mlnet.results.lsm import LSMResults


def break_test_by_rank(
    model: MultilayerLSM | LSMResults,
    ranks: Iterable[Any] = (1, 2, 3),
    fit_kwds: Mapping[str, Any] | None = None,
    **test_kwds: Any,
) -> pd.DataFrame:
    """Test for a break at each of several ranks, to see whether the finding depends on the rank.

    Parameters
    ----------
    model : MultilayerLSM or LSMResults
        The model to refit, or a fit of it. Its layers must be ordered.
    ranks : iterable of int or (int, int)
        The ranks at which to fit it.
    fit_kwds : dict, optional
        Keywords for `MultilayerLSM.fit`.
    **test_kwds
        Keywords for `LSMResults.break_test`.

    Returns
    -------
    DataFrame
        By rank: the number of ``entries`` that can be told from noise, and the test's
        ``statistic``, ``pvalue``, ``date`` and ``effect_size``. If a test cannot be made, a
        further column gives the ``reason``.

    Examples
    --------
    >>> import mlnet
    >>> model = mlnet.MultilayerLSM(mlnet.simulate(40, 12, rank=2, rng=0).endog, rank=2)
    >>> mlnet.break_test_by_rank(model, ranks=(1, 2))["entries"].tolist()
    [1, 4]
    """
    model, rows = model.model if isinstance(model, LSMResults) else model, {}
    reasons = {}
    for rank in ranks:
        test = model.with_rank(rank).fit(**fit_kwds or {}).break_test(**test_kwds)
        rows[rank] = test.df, test.statistic, test.pvalue, test.date, test.effect_size
        reasons[rank] = test.reason
    columns = ["entries", "statistic", "pvalue", "date", "effect_size"]
    table = pd.DataFrame(
        rows.values(), pd.Index(list(rows), name="rank", tupleize_cols=False), columns
    )
    return with_reasons(table, list(reasons.values()))
