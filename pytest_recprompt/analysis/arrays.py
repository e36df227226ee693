"""A run's rows as arrays, which every part of the report is computed from."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from operator import attrgetter
from typing import Protocol

import numpy as np
from scipy import special

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.chance import Chance, Shape, exact_chance
from pytest_recprompt.analysis.stats.columns import Columns, group_means, mean
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Floats, Mask, Scores
from pytest_recprompt.scores.metrics import Grades, Metric, built_in
from pytest_recprompt.scores.results import OptionId, Result

Pairs = dict[str, list[tuple[OptionId, OptionId]]]

_MARGIN = 0.05


class UserScores(Protocol):
    """What the tests against the baseline need of `Scores`."""

    arms: list[OptionId]

    def paired(
        self,
        pairs: Sequence[tuple[OptionId, OptionId]],
        metric: Metric,
        users: Mask,
        *,
        by_id: bool = False,
    ) -> tuple[Floats, Floats]: ...


class Arrays:
    """Users' scores, each arm's rows, and chance. Masks have a place for each user of `scores`."""

    def __init__(self, run: Run, rows: Sequence[Result]) -> None:
        self.run, self.lead = run, run.metrics[0]
        self.scores = Scores(rows, run.metrics, run.k)
        self.pairs = baseline_pairs(self.scores, run.baseline)
        self.everyone = self.scores.everyone

        types = {(row.dataset, row.user): row.user_type for row in rows}
        users = sorted(types)  # as in Scores
        places = {user: place for place, user in enumerate(users)}
        self.datasets = _masks([dataset for dataset, _ in users])
        self.user_types = _masks([types[user] for user in users])
        ids: dict[str, int] = {}
        self.ids = np.array([ids.setdefault(user, len(ids)) for _, user in users], dtype=int)
        """A number for each user, which is the same for one id in several datasets."""
        ordered = {cell.dataset for cell in run.cells if cell.given_order}
        self.given_order: Mask = np.array([dataset in ordered for dataset, _ in users], dtype=bool)

        by_arm: dict[OptionId, list[Result]] = defaultdict(list)
        for row in rows:
            by_arm[row.prompt, row.model].append(row)
        self._columns = {}
        for arm, own in by_arm.items():
            own.sort(key=attrgetter("dataset", "user", "id", "repeat"))
            whose = [places[row.dataset, row.user] for row in own]
            self._columns[arm] = Columns.from_rows(own, whose)
        in_grid = dict.fromkeys((cell.prompt, cell.model) for cell in run.cells)
        self.arms = [arm for arm in in_grid if arm in by_arm]

        self.problems = self._one_row_each()
        """A row for each problem, with a ranking if any has one."""
        self._chance = self._find_chance()
        seen = [self.scores.of(arm, self.lead) for arm in self.arms] or [np.zeros(1)]
        self.highest = float(np.nanmax(seen))
        """Of all users' scores on the leading metric."""
        self.extremes = min(0.0, float(np.nanmin(seen))), max(1.0, round(self.highest, 9))
        """The lowest and the highest score that the leading metric is taken to have."""

    def columns(self, arm: OptionId, users: Mask) -> Columns:
        return self._columns[arm].where(users[self._columns[arm].user])

    def present(self, arm: OptionId) -> Mask:
        """Return which users have a result."""
        return ~np.isnan(self.scores.of(arm, self.lead))

    def means(self, arm: OptionId, users: Mask, metrics: Iterable[Metric]) -> dict[Metric, float]:
        """Return each metric's mean over those of these users who have a result."""
        users = users & self.present(arm)
        return {metric: mean(self.scores.of(arm, metric)[users]) for metric in metrics}

    def changes(self, pairs: Sequence[tuple[OptionId, OptionId]], users: Mask) -> Floats:
        """Return each user id's difference in the leading metric, for the paired test."""
        return differences(*self.scores.paired(pairs, self.lead, users, by_id=True))

    def chance(self, metric: Metric, users: Mask) -> Chance:
        return Chance(*(values[users] for values in self._chance[metric]))

    def p_above_chance(self, arm: OptionId, users: Mask) -> float | None:
        """Return the one-sided p of the leading metric against chance, if that is known."""
        chance, scores = self.chance(self.lead, users), self.scores.of(arm, self.lead)[users]
        if (expected := chance.overall()) is None:
            return None
        excess = group_means(self.ids[users], differences(scores, chance.mean))
        error = math.sqrt(chance.variance.sum()) / len(scores)
        if math.isnan(error) or len(self.columns(arm, users).rows) > len(excess):
            # A user's rows are not independent, so the users' own spread stands in for the exact
            # one. A user with the lowest score joins them, or a rare miss would be overlooked.
            tails = paired_test(np.append(excess, self.extremes[0] - expected)).tails
            return tails.better if tails else 1.0
        # Half of one user's score comes off, as the normal tail is thin for a few users.
        lead = mean(excess) - 0.5 * mean(chance.perfect) / len(scores)
        return float(special.ndtr(-lead / error)) if error > 1e-12 else 1.0

    @property
    def span(self) -> float:
        """The largest difference between two scores of the leading metric."""
        return self.extremes[1] - self.extremes[0]

    @property
    def margin(self) -> float:
        """The difference that matters.

        By default it is 0.05, or 5% of the best mean if scores leave 0 to 1.
        """
        if self.run.margin is not None:
            return self.run.margin
        if self.extremes == (0, 1):
            return _MARGIN
        best = max(self.means(arm, self.everyone, [self.lead])[self.lead] for arm in self.arms)
        return float(f"{_MARGIN * (abs(best) or self.span):.2g}")

    @property
    def depth(self) -> int | None:
        """The deepest cut-off among the metrics. None if they look at whole rankings."""
        known = [found for name in self.run.metrics if (found := built_in(name, self.run.k))]
        cutoffs = [metric.cutoff for metric in known if metric.cutoff]
        return max(cutoffs, default=None if known else self.run.k)

    def _one_row_each(self) -> list[tuple[int, Result]]:
        found: dict[tuple[int, str], Result] = {}
        for arm in self.scores.arms:
            own = self._columns[arm]
            for user, row in zip(own.user.tolist(), own.rows, strict=True):
                if (known := found.get((user, row.id))) is None or not known.ranking:
                    found[user, row.id] = row
        return [(user, row) for (user, _), row in sorted(found.items(), key=lambda one: one[0])]

    def _find_chance(self) -> dict[Metric, Chance]:
        if not self.problems:
            return {}
        shapes: dict[Shape, int] = {}
        numbers: dict[tuple[int, Grades], int] = {}
        which = []
        for _, row in self.problems:
            if (key := (len(row.ranking or ()), row.grades)) not in numbers:
                numbers[key] = shapes.setdefault(Shape.of(*key), len(shapes))
            which.append(numbers[key])
        whose = np.array([user for user, _ in self.problems])
        found = {}
        for name in self.run.metrics:
            if metric := built_in(name, self.run.k):
                each = exact_chance(metric, list(shapes))
                found[name] = Chance(*(group_means(whose, values[which]) for values in each))
                continue
            found[name] = Chance(*np.full((3, len(self.everyone)), np.nan))
            for cell in self.run.cells:
                if name in cell.chance and cell.dataset in self.datasets:
                    found[name].mean[self.datasets[cell.dataset]] = cell.chance[name]
        return found


def baseline_pairs(scores: UserScores, baseline: str) -> Pairs:
    """Return each other prompt beside the baseline on the same model. A ranker meets them all."""
    pairs: Pairs = {}
    references = [arm for arm in scores.arms if arm[0] == baseline]
    for (prompt, model), reference in product(scores.arms, references):
        if prompt != baseline and (model is None or reference[1] in (None, model)):
            pairs.setdefault(prompt, []).append(((prompt, model), reference))
    return pairs


def _masks(labels: Sequence[str | None]) -> dict[str, Mask]:
    names = sorted({label for label in labels if label is not None})
    return {name: np.array([label == name for label in labels]) for name in names}
