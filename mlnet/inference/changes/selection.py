"""Stepwise selection of breaks among the candidates."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.inference.changes.critical_values import NullDistribution
from mlnet.inference.changes.found import Break, date_interval
from mlnet.inference.changes.likelihood import ShiftLikelihood
from mlnet.inference.changes.shapes import Candidates

Picks = tuple[int, ...]


class Selection:
    """Chooses among candidates, which are given by their positions.

    A candidate gains the least that any of the ``fits`` gives it. Without a ``min_size`` the dates
    are known, and only the shapes are chosen.
    """

    def __init__(
        self,
        fits: Sequence[ShiftLikelihood],
        candidates: Candidates,
        min_size: int | None,
        echoes: Array,
    ) -> None:
        self.fits, self._candidates = fits, candidates
        self._min_size, self._echoes = min_size, echoes
        self._ratios_beside: dict[Picks, Array] = {}

    def ratio(self, picks: Picks) -> float:
        """The penalised likelihood ratio of some breaks: the sum of their gains in turn."""
        return float(sum(self._beside(picks[:index])[pick] for index, pick in enumerate(picks)))

    def path(self) -> Array:
        """The ratio of the best single break at each date."""
        return self._candidates.best_by_date(self._beside(()))

    def _beside(self, others: Picks) -> Array:
        """What each candidate gains beside these breaks."""
        if (others := tuple(sorted(others))) not in self._ratios_beside:
            fits = (fit.given(np.array([others])) if others else fit for fit in self.fits)
            ratios = np.min([fit.ratios()[0] for fit in fits], axis=0)
            # At known dates every shape is paid for, as in the simulated null.
            paid = others if self._min_size else ()
            self._ratios_beside[others] = ratios - self._candidates.penalties_beside(paid)
        return self._ratios_beside[others]

    def _alternatives(self, picks: Picks, index: int) -> Array:
        """What each candidate gains in place of one pick; minus infinity where none may be."""
        candidates, others = self._candidates, _without(picks, index)
        allowed = (
            candidates.dates == candidates.dates[picks[index]]
            if self._min_size is None
            else candidates.clear_of(others, self._min_size, self._echoes)
        )
        return np.where(allowed, self._beside(others), -np.inf)

    def extended(self, picks: Picks) -> Picks:
        """With the best further break, if there is room for one."""
        allowed = self._candidates.clear_of(picks, self._min_size or 1, self._echoes)
        best = int(np.argmax(np.where(allowed, self._beside(picks), -np.inf)))
        return self.refined((*picks, best)) if allowed.any() else picks

    def refined(self, picks: Picks) -> Picks:
        """Choose each break again, given the others, until none changes."""
        seen = set()
        while picks not in seen:
            seen.add(picks)
            for index in range(len(picks)):
                best = int(self._alternatives(picks, index).argmax())
                picks = (*picks[:index], best, *picks[index + 1 :])
        return picks

    def best_sets(self, max_breaks: int) -> list[Picks]:
        """The best 1, 2, ... breaks, by forward selection and then backward elimination."""
        sets: list[Picks] = [()]
        while len(sets) <= max_breaks and (more := self.extended(sets[-1])) != sets[-1]:
            sets.append(more)
        for count in range(len(sets) - 1, 1, -1):
            fewer = max((_without(sets[count], index) for index in range(count)), key=self.ratio)
            sets[count - 1] = max(sets[count - 1], self.refined(fewer), key=self.ratio)
        return sets[1:]

    def describe(self, picks: Picks, index: int, null: NullDistribution) -> Break:
        """One of the picks, with its interval and its test given the others."""
        dates, pick = self._candidates.dates, picks[index]
        gains = self._alternatives(picks, index)
        interval, gain = date_interval(dates, gains), float(gains[pick])
        return Break(
            int(dates[pick]), self._candidates.shapes[pick], *interval, gain, null.pvalue(gain)
        )


def _without(picks: Picks, index: int) -> Picks:
    return picks[:index] + picks[index + 1 :]
