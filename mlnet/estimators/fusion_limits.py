"""The data on which fusion's intervals and tests would be wrong, and which it refuses."""

import numpy as np

from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells
from mlnet.errors import Refusal
from mlnet.estimators.form import Form
from mlnet.estimators.separation import Sample
from mlnet.families import Likelihood
from mlnet.inference.degree_test import ScoreTest, excess_error
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.influence import Influence

#: Each column of an unfolding needs this many events for each of its parameters, typically.
EVENTS_PER_PARAMETER = 4
MOST_LEVERAGE = 0.3
#: Below this p-value the degree rank is taken to be wrong.
CLEAR_FAILURE = 1e-3
#: A tenth more squared error than the variance takes a 5% test to about 7%.
MOST_EXCESS_ERROR = 0.1
WAY_OUT = "use degree_rank=None, the joint likelihood"


def check_dense_enough(sample: Sample, likelihood: Likelihood, form: Form) -> None:
    """Refuse unfoldings whose columns have too few cells off the limits of the mean."""

    def informative(cells: Cells) -> Terms:
        y, limits = cells.y, likelihood.select(cells.tile.layers).limits
        return [cells.blank((y != limits[end]).astype(y.dtype)) for end in ends], ()

    ends = [end for end, limit in enumerate(likelihood.limits) if np.isfinite(limit).any()]
    off_limit = margins(sample.source, informative, [unit_probe(sample.source)] * len(ends))[0]
    widths = form.widths + form.centred
    # The columns of the senders' unfolding are the receivers in each layer, and the reverse.
    for side, role in ((1, "receiver"), (0, "sender")):
        width = widths[1 - side]
        live, counts = sample.live[side], sample.counts[side]
        events = np.minimum.reduce([counts, *(sums.first()[side] for sums in off_limit)])[live]
        cause = f"the data are too sparse for fusion, which fits {width} parameters to each {role}"
        if (typical := np.median(events)) < EVENTS_PER_PARAMETER * width:
            raise Refusal(
                f"{cause} in each layer: the typical one has {typical:g} informative cells and "
                f"needs {EVENTS_PER_PARAMETER * width}; {WAY_OUT}"
            )
        if (fewest := counts[live].min()) < 2 * width:
            raise Refusal(
                f"{cause} in each layer: one has only {fewest:g} observed cells; {WAY_OUT}"
            )


def check_even_enough(diagnostics: Diagnostics) -> None:
    """Refuse unfoldings whose columns are each fitted to a few heavy cells."""
    if diagnostics.leverage > MOST_LEVERAGE:
        raise Refusal(
            "the data are too uneven for fusion: a few cells decide each column of an unfolding "
            f"(their leverage is {diagnostics.leverage:.2f}, and {MOST_LEVERAGE} is the most that "
            f"its corrections hold for); {WAY_OUT}"
        )


def check_restriction_harmless(influence: Influence, test: ScoreTest, dispersion: float) -> None:
    """Refuse a degree rank that leaves out enough to distort the tests."""
    excess = excess_error(influence, test.ratio - 1, dispersion)
    if excess > MOST_EXCESS_ERROR:
        raise Refusal(
            "the degree effects do not have the given degree_rank (score test "
            f"p = {test.pvalue:.1g}), and what it leaves out adds {excess:.0%} to the squared "
            "error of the connection matrices, so fusion's tests would reject too often; "
            f"{WAY_OUT}"
        )
