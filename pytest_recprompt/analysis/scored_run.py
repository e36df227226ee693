"""A run's table of scores, with what its report needs to read them: chance, range and margin."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from pytest_recprompt.analysis.position_bias import ClickCheck
from pytest_recprompt.analysis.run import Run, share_of
from pytest_recprompt.analysis.stats.chance import Chance, Shape, exact_chance
from pytest_recprompt.analysis.stats.paired import differences, mean, paired_test
from pytest_recprompt.analysis.table import DATASET, OPTION, Measure, ScoreTable, candidates
from pytest_recprompt.scores.metrics import Grades, Metric, built_in, metric_label
from pytest_recprompt.scores.results import OptionId, Result, candidate_count, grades_by_number

Pairs = dict[str, list[tuple[OptionId, OptionId]]]

_MARGIN = 0.05


class ScoredRun:
    """A run's rows, whole and by dataset, option and cell. `lead` is its first metric."""

    def __init__(self, run: Run, rows: Sequence[Result]) -> None:
        self.run, self.lead, self.label = run, run.metrics[0], metric_label(run.metrics[0], run.k)
        self.table = table = ScoreTable.of(rows, run.k, run.biases, run.requests)
        self.datasets = table.split(DATASET)
        tables = table.split(OPTION)
        in_grid = ((cell.prompt, cell.model) for cell in run.cells)
        self.options = {option: tables[option] for option in in_grid if option in tables}
        """Each option's rows, in the order of the grid."""
        self.cells = {
            (*option, dataset): cell
            for option, option_rows in self.options.items()
            for dataset, cell in option_rows.split(DATASET).items()
        }
        self.pairs = baseline_pairs(table.options, run.baseline)
        retrieved = {cell.dataset for cell in run.cells if cell.given_order}
        # The table keeps its measures, so a method here would be a cycle that holds every column.
        self.is_retrieved: Measure = lambda row: row.dataset in retrieved
        """Whether a row's candidates came in a retriever's order."""
        self.shown_example = {c.id.option for c in run.cells if c.users and c.shows_example}
        """The options whose requests have the paper's example of an answer."""
        unranked = np.isnan(table.column(candidates))
        self.problems = table.where(np.argsort(unranked, kind="stable")).first_rows()
        """A row for each problem, with a ranking if any has one."""

        seen = list(table.member_scores(self.lead).values()) or [np.zeros(1)]
        self.highest = float(np.nanmax(seen))
        """The highest score that any user has on the first metric."""
        # Clicks are often far fewer than one to a request.
        least = 1e-9 if table.is_clicks(self.lead) else 1.0
        self.extremes = min(0.0, float(np.nanmin(seen))), max(least, round(self.highest, 9))
        """The lowest and the highest score that the first metric is taken to have."""
        self.span = self.extremes[1] - self.extremes[0]

    @cached_property
    def margin(self) -> float:
        """The difference that matters: by default 0.05, or 5% unless scores lie from 0 to 1."""
        margin = self.run.margin
        if isinstance(margin, int | float):
            return margin
        if margin is None and self.extremes == (0, 1) and not self.table.is_clicks(self.lead):
            return _MARGIN
        best = max(rows.mean(self.lead) for rows in self.options.values())
        return float(f"{(share_of(margin) or _MARGIN) * (abs(best) or self.span):.2g}")

    @cached_property
    def depth(self) -> int | None:
        """The deepest cut-off among the metrics. None if they look at whole rankings."""
        known = [found for name in self.run.metrics if (found := built_in(name, self.run.k))]
        cutoffs = [metric.cutoff for metric in known if metric.cutoff]
        if any(map(self.table.is_clicks, self.run.metrics)):
            return None
        return max(cutoffs, default=None if known else self.run.k)

    def chance(self, metric: Metric, part: ScoreTable) -> Chance:
        """Return what random rankings score for each member of a part of the table."""
        chance = Chance(*(values[part.members] for values in self._chance[metric]))
        if part.is_clicks(metric) and part.click_curves:
            random = part.scores(replace(part.click_curves[0], order="random"))
            return chance._replace(mean=part.by_member(random))
        return chance

    @cached_property
    def lead_is_biased(self) -> bool:
        """Whether the first metric takes the clicks of a log as they are."""
        reads_clicks = any(cell.conditions.biases(self.lead) for cell in self.run.cells)
        return reads_clicks and not self.table.is_clicks(self.lead)

    def click_check(
        self, pairs: Sequence[tuple[OptionId, OptionId]], names: tuple[str, str]
    ) -> ClickCheck | None:
        """Return a comparison in `clicks` too, if another metric leads on a click log."""
        table = self.table
        curves = table.click_curves if self.lead_is_biased else []
        if not curves or not all(clicks := [table.paired(pairs, curve) for curve in curves]):
            return None
        new, old = (ScoreTable.joined(*(self.options[pair[n]] for pair in pairs)) for n in (0, 1))
        sides = new.of_members(old.members), old.of_members(new.members)
        return ClickCheck(names, sides, self.label, table.paired(pairs, self.lead), clicks)

    def p_above_chance(self, option: ScoreTable) -> float | None:
        """Return the one-sided p of one option's rows against chance, if chance is known."""
        chance, [scores] = self.chance(self.lead, option), option.member_scores(self.lead).values()
        if (expected := chance.overall()) is None:
            return None
        excess = option.over_users(differences(scores, chance.mean))
        error = math.sqrt(chance.variance.sum()) / len(scores)
        if math.isnan(error) or len(option) > len(excess):
            # A user's rows are not independent, so the users' own spread stands in for the exact
            # one. A user with the lowest score joins them, or a rare miss would be overlooked.
            tails = paired_test(np.append(excess, self.extremes[0] - expected)).tails
            return tails.better if tails else 1.0
        # Half of one user's score comes off, as the normal tail is thin for a few users.
        lead = mean(excess) - 0.5 * mean(chance.perfect) / len(scores)
        return float(special.ndtr(-lead / error)) if error > 1e-12 else 1.0

    @cached_property
    def _chance(self) -> dict[Metric, Chance]:
        shapes: dict[Shape, int] = {}
        numbers: dict[tuple[int, Grades], int] = {}
        which = []
        for row in self.problems.rows:
            grades = grades_by_number(row) if row.unranked else row.grades
            if (key := (candidate_count(row), grades)) not in numbers:
                numbers[key] = shapes.setdefault(Shape.of(*key), len(shapes))
            which.append(numbers[key])
        found = {}
        for name in self.run.metrics:
            if metric := built_in(name, self.run.k):
                each = exact_chance(metric, list(shapes))
                found[name] = Chance(*(self.problems.by_member(values[which]) for values in each))
                continue
            found[name] = Chance(*np.full((3, len(self.table.members)), np.nan))
            for cell in self.run.cells:
                if name in cell.chance and cell.dataset in self.datasets:
                    found[name].mean[self.datasets[cell.dataset].members] = cell.chance[name]
        return found


def baseline_pairs(options: Sequence[OptionId], baseline: str) -> Pairs:
    """Return each other prompt beside the baseline on the same model. A ranker meets them all."""
    pairs: Pairs = {}
    references = [option for option in options if option[0] == baseline]
    for option, reference in product(options, references):
        if option[0] != baseline and (option[1] is None or reference[1] in (None, option[1])):
            pairs.setdefault(option[0], []).append((option, reference))
    return pairs
