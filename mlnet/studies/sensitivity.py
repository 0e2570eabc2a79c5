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
    """Fit the model at each rank and run `LSMResults.break_test` with ``test_kwds``.

    Returns
    -------
    DataFrame
        By rank: the number of ``entries`` that are clear of the noise, and the test's
        ``statistic``, ``pvalue``, ``date`` and ``effect_size``. If a test cannot be made, a
        further column gives the ``reason``.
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
