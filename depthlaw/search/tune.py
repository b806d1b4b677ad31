"""Picks a setting's value for each grid and depth, from the scores of runs that are made for that alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from depthlaw.data.splits import pool_of
from depthlaw.errors import DepthlawError
from depthlaw.search.base import Place, Proposal, Setup, Trial
from depthlaw.settings.sweep import RunKey
from depthlaw.store.experiment import Choice, Variant
from depthlaw.store.trials import Trials

TUNING_SEED = 4_000_000_000
"""The seed of the tuning runs. A tuned sweep may not use it, since the winning run's score is biased upwards."""
MOST_EXTENSIONS = 3
TUNING_SHARE = 4
"""Tuning runs are scored on at least 1 / `TUNING_SHARE` as many images as are held out."""


class Decision(NamedTuple):
    needed: list[Any]
    """The values that have to be scored before there is a winner."""
    winner: Any = None
    at_end: bool = False


def decide(listed: Sequence[Any], score: Callable[[Any], float | None], allowed: Callable[[Any], bool]) -> Decision:
    """The winning value, or the values that are still to be scored.

    `score` is None for a value that has not run, and minus infinity for one that diverged. A winner at the end of
    a list of numbers extends it by the ratio of its last two, if the next value is `allowed`.
    """
    ordered = all(type(value) in (int, float) for value in listed) and len(listed) > 1
    tried = sorted(listed) if ordered else list(listed)
    for extensions in range(MOST_EXTENSIONS + 1):
        scores = [score(value) for value in tried]
        if needed := [value for value, found in zip(tried, scores, strict=True) if found is None]:
            return Decision(needed)
        # A tie goes to the value nearest the middle. If all diverged, the smallest is the likeliest way out.
        best = max(range(len(tried)), key=lambda at: (scores[at], -abs(2 * at + 1 - len(tried))))
        best = 0 if scores[best] == -math.inf else best
        if not ordered or 0 < best < len(tried) - 1 or not tried[best]:
            return Decision([], tried[best])
        beyond = _beyond(tried[best], tried[1 if best == 0 else -2])
        if extensions == MOST_EXTENSIONS or beyond in tried or not allowed(beyond):
            break
        tried = sorted([*tried, beyond])
    return Decision([], tried[best], at_end=True)


def _beyond(end: float, neighbour: float) -> float:
    value = end * end / neighbour if neighbour else 2 * end
    return round(value) if isinstance(end, int) else float(f"{value:.6g}")


def share_images(setup: Setup) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes of the runs that score, and of those that tune.

    Tuning is judged on the images after the held-out ones. If too few are spare, it takes some of those.
    """
    settings, pool = setup.settings, pool_of(setup.dataset, setup.settings.split)
    start, scoring = pool.cut_from(settings.held_out_from or settings.n_train), settings.n_test
    end = len(pool) - setup.set_aside
    if TUNING_SHARE * (end - pool.cut_from(start + scoring)) < scoring:
        scoring = pool.cut_before(end - max(1, (end - start) // (TUNING_SHARE + 1))) - start
    if scoring < 1:
        raise DepthlawError("tuning needs images of its own, and too few are held out. Lower --n-train.")
    tuning = min(scoring, end - pool.cut_from(start + scoring))
    return {"n_test": scoring}, {"held_out_from": start + scoring, "n_test": tuning}


class Tuner:
    """Tunes one setting, among the values that the experiment lists for it."""

    def __init__(
        self, setting: str, given: Mapping[Place, Choice], judged_at: Callable[[Place], Place] = lambda place: place
    ) -> None:
        """`given` has values that were chosen already. Other places take the value tuned at `judged_at(place)`."""
        self.setting, self.given, self.judged_at = setting, given, judged_at
        self._setups: dict[tuple[Setup, Any, bool], Setup] = {}
        self._decided: dict[tuple[Setup, Place], tuple[Decision, list[Trial]]] = {}

    def propose(self, variant: Setup, seeds: Mapping[Place, Sequence[int]], trials: Trials) -> Proposal:
        """The tuning trials of one variant, and these `seeds` at each value that has been chosen."""
        assert trials.experiment
        wanted, later, unfinished = [], [], []
        # An earlier choice holds only while its study has the images that this variant has now.
        choices = {
            (each.grid, each.depth): each
            for each in trials.experiment.choices_of(variant.values)
            if each.folder == trials.places.get(self._at(variant, each.value).settings)
        }
        for place, own_seeds in seeds.items():
            if given := self.given.get(place):
                found, borrowed = Decision([], given.value, given.at_end), given.borrowed
            else:
                found, tuning = self._decide(variant, self.judged_at(place), trials)
                borrowed = self.judged_at(place) != place
                wanted += tuning
            setup = self._at(variant, found.needed[0] if found.needed else found.winner)
            setup.network(*place)
            scoring = [Trial(setup, RunKey(*place, seed)) for seed in own_seeds]
            if found.needed:
                later += scoring
                unfinished.append(place)
            else:
                wanted += scoring
                facts = {"value": found.winner, "folder": setup.study_in(trials).folder.name, "at_end": found.at_end}
                choices[place] = Choice(grid=place[0], depth=place[1], borrowed=borrowed, **facts)
        ordered = tuple(choices[place] for place in sorted(choices))
        record = Variant(values=variant.values, choices=ordered, unfinished=tuple(unfinished))
        trials.experiment = trials.experiment.with_variant(record)
        return Proposal(list(dict.fromkeys(wanted)), later)

    def _at(self, variant: Setup, value: Any, tuning: bool = False) -> Setup:
        if (variant, value, tuning) not in self._setups:
            setup = variant.changed(**{self.setting: value}, **share_images(variant)[tuning])
            self._setups[variant, value, tuning] = replace(
                setup, values=variant.values | {self.setting: value}, tuning=tuning
            )
        return self._setups[variant, value, tuning]

    def _decide(self, variant: Setup, place: Place, trials: Trials) -> tuple[Decision, list[Trial]]:
        """How far tuning has come at one place, and every tuning trial that it has asked for."""
        if known := self._decided.get((variant, place)):
            return known
        assert trials.experiment
        asked = {}

        def score(value: Any) -> float | None:
            setup = self._at(variant, value, tuning=True)
            if not setup.network(*place).channels:
                return -math.inf
            asked[value] = Trial(setup, RunKey(*place, TUNING_SEED))
            run = asked[value].run_in(trials)
            return None if run is None else -math.inf if run.score is None else run.score

        def allowed(value: Any) -> bool:
            with suppress(ValidationError, DepthlawError):
                return self._at(variant, value).network(*place).channels > 0
            return False

        found = decide(trials.experiment.axes[self.setting], score, allowed)
        if not found.needed:
            self._decided[variant, place] = found, list(asked.values())
        return found, list(asked.values())
