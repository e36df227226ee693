"""Checks that some results do not mean what they seem to. Each returns its evidence, or None.

`alpha` is the check's share of the study's chance of a false alarm.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.stats.bounds import upper_bound
from pytest_recprompt.analysis.stats.columns import Columns, group_means, mean
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Arm, Floats, Mask
from pytest_recprompt.scores.metrics import BuiltIn, Grades, built_in, metric_label
from pytest_recprompt.scores.results import Result
from pytest_recprompt.text import count

MANY = 0.1  # where the paper's Table 10 turns bold
_HEALTHY_RATE = 0.02
_NEARLY_ALL = 0.8
_STRONG_EXCESS = 0.2
_USEFUL = 0.25  # of the way from chance to a perfect score: the paper's weaker models are there


class Evidence(NamedTuple):
    severity: float
    text: str
    """What follows the name of the arm or the dataset in a sentence."""


@dataclass
class Subject:
    """What a check looks at: one arm's results for some users, who all have one."""

    arrays: Arrays
    arm: Arm
    users: Mask

    @cached_property
    def columns(self) -> Columns:
        return self.arrays.columns(self.arm, self.users)

    @cached_property
    def answers(self) -> Columns:
        """The rows in which something was ranked. Later repeats may have shown another order."""
        return self.columns.where((self.columns.first > 0) & (self.columns.repeat == 1))

    @property
    def has_given_order(self) -> bool:
        return bool(self.arrays.given_order[self.users].any())

    @property
    def noun(self) -> str:
        """The word for one row."""
        rows = len(self.columns.rows)
        if rows == self.users.sum():
            return "user"
        return "problem" if rows == self.columns.problems else "answer"

    def out_of_all(self, counted: Mask) -> str:
        return f"{int(counted.sum()):,} of {count(len(counted), self.noun)}"


def at_chance(subject: Subject, alpha: float) -> Evidence | None:
    """Not above chance, and shown to be of no use: too few users alone never make it fire."""
    arrays, users = subject.arrays, subject.users
    chance, scores = arrays.chance(arrays.lead, users), arrays.scores.of(subject.arm, arrays.lead)
    if (random := chance.overall()) is None:
        return None
    # Nothing says how high a user's own metric can go, but the highest score that was seen.
    perfect = np.nan_to_num(chance.perfect, nan=arrays.highest)
    room = mean(perfect) - random
    if room < 1e-9 or (arrays.p_above_chance(subject.arm, users) or 0) < 0.05:
        return None
    by_id = group_means(arrays.ids[users], scores[users])
    if upper_bound(by_id, alpha, (arrays.extremes[0], perfect.max())) >= random + _USEFUL * room:
        return None
    score, label = mean(scores[users]), metric_label(arrays.lead, arrays.run.k)
    return Evidence(
        random - score,
        f"is no better than chance: {label} {score:.3f} on {int(users.sum()):,} users, "
        f"where a random ranking scores {random:.3f}",
    )


def same_answer(subject: Subject, alpha: float) -> Evidence | None:
    own = subject.answers
    as_given = (own.first == 1) & np.isin(own.second, (0, 2)) & np.isin(own.third, (0, 3))
    counted = ~(as_given & subject.arrays.given_order[own.user])
    picks = (place[counted].tolist() for place in (own.first, own.second, own.third))
    if not (starts := Counter(zip(*picks, strict=True))):
        return None
    [(start, times)], answers = starts.most_common(1), len(own.rows)
    share, usual = times / answers, mean(1 / own.candidates)
    if share < _NEARLY_ALL or not _stands_out(share, usual, own.users, own.candidates, alpha):
        return None
    numbers = ",".join(str(int(number)) for number in start if number)
    more = ",..." if own.ranked.max() > 3 else ""
    return Evidence(
        share,
        f"gives nearly every user the same answer: [{numbers}{more}], "
        f"{times:,} times in {answers:,}",
    )


def favours_position(subject: Subject, alpha: float) -> Evidence | None:
    own = subject.answers
    counted = ~((own.first == 1) & subject.arrays.given_order[own.user])
    if not counted.any():
        return None
    counts = np.bincount(own.first[counted].astype(int))
    position, share = int(counts.argmax()), int(counts.max()) / len(own.rows)
    if share < (shuffled := mean(1 / own.candidates)) + _STRONG_EXCESS:
        return None
    deserved = sum(position in _relevant(row) for row in own.rows) / len(own.rows)
    usual = max(deserved, shuffled)
    if share < usual + _STRONG_EXCESS:
        return None
    if not _stands_out(share, usual, own.users, own.candidates, alpha):
        return None
    word = "the positive" if all(row.positive for row in own.rows) else "relevant"
    return Evidence(
        share - deserved,
        f"favours a position: it puts candidate {position} first in {share:.0%} of its answers, "
        f"and that is {word} in {deserved:.0%}",
    )


def inverted(subject: Subject, alpha: float) -> Evidence | None:
    arrays, own = subject.arrays, subject.answers
    own = own.where(own.ranked == own.candidates)
    if subject.arm[1] is None or not len(own.rows):  # a ranker returns ids, which have one reading
        return None
    cells = (cell for cell in arrays.run.cells if (cell.prompt, cell.model) == subject.arm)
    if not any(cell.shows_example for cell in cells if cell.users):
        return None
    k = arrays.run.k
    name = arrays.lead if built_in(arrays.lead, k) else "ndcg"
    score = cache((built_in(name, k) or BuiltIn("ndcg", k)).score)

    def by_user(grades: Iterable[Grades]) -> Floats:
        return group_means(arrays.ids[own.user], np.array(list(map(score, grades))))

    as_read = by_user(row.grades for row in own.rows)
    inverse = by_user(_looked_up(row, twice=True) for row in own.rows)
    rivals = [as_read]
    if subject.has_given_order:
        # The inverse of an answer that is close to a retriever's order is close to it as well,
        # and may gain by that alone.
        rivals.append(by_user(_looked_up(row, twice=False) for row in own.rows))
    for rival in rivals:
        tails = paired_test(differences(inverse, rival)).tails
        if not tails or tails.better >= alpha:
            return None
    return Evidence(
        mean(inverse) - mean(as_read),
        "seems to list each candidate's place, not the candidates in order: its "
        f"{len(own.rows):,} full answers score {metric_label(name, k)} {mean(inverse):.3f} under "
        f"that inverse reading, and {mean(as_read):.3f} as they are read",
    )


def failed(subject: Subject, alpha: float) -> Evidence | None:
    who = "who" if subject.noun == "user" else "which"
    order = "the fallback's order" if subject.has_given_order else "a random order"
    text = f"failed to rank anything for {{}}, {who} got {order}"
    return _many(subject, subject.columns.ranked == 0, alpha, text)


def partial(subject: Subject, alpha: float) -> Evidence | None:
    depth = subject.arrays.depth
    rest = "in the fallback's order" if subject.has_given_order else "random"
    text = f"gave a partial answer, of fewer than {depth or 'all'} candidates, for {{}}"
    counted = subject.columns.is_partial(depth or math.inf)
    return _many(subject, counted, alpha, f"{text}; the rest is {rest}")


def cut_off(subject: Subject, alpha: float) -> Evidence | None:
    own = subject.columns
    last = _many(subject, own.ended_at_limit == 1, alpha, "was cut off at the token limit for {}")
    text = "read {} that the token limit had cut off, for {}"
    return _any(subject, own.cut_off, text, "reply", "replies") or last


def unreadable(subject: Subject, alpha: float) -> Evidence | None:
    text = "found no ranking in {} that it read by itself, for {}"
    return _any(subject, subject.columns.unreadable, text, "reply", "replies")


def unknown_ids(subject: Subject, alpha: float) -> Evidence | None:
    text = "answered with {} that no candidate has, for {}. Such ids are dropped"
    return _any(subject, subject.columns.unknown_ids, text, "id", "ids")


def relevant_in_one_position(rows: Sequence[Result], alpha: float) -> Evidence | None:
    """Of a dataset whose order should say nothing, from a row for each problem."""
    rows = [row for row in rows if row.ranking]
    if not (counts := Counter(number for row in rows for number in _relevant(row))):
        return None
    position = min(counts, key=lambda number: (-counts[number], number))
    sizes = np.array([len(row.ranking or ()) for row in rows], dtype=float)
    usual = mean(np.array([len(_relevant(row)) for row in rows]) / sizes)
    share, users = counts[position] / len(rows), len({row.user for row in rows})
    if share < usual + _STRONG_EXCESS or not _stands_out(share, usual, users, sizes, alpha):
        return None
    what, noun, advice = "its positive", "users", "Shuffle the candidates"
    if users < len(rows) or not all(row.positive for row in rows):
        # These may well be logged requests, though nothing in the study says so.
        what, noun = "a relevant item", "problems"
        advice = "If that order is a retriever's, add rankers.as_given to compare with it"
    return Evidence(
        share,
        f"has {what} in one position, candidate {position}, for {counts[position]:,} of "
        f"{len(rows):,} {noun}, so a taste for that position scores as skill. {advice}",
    )


def easy(subject: Subject, alpha: float) -> Evidence | None:
    """Of a dataset, from the results of `popularity`: it is of use, yet never sees the user."""
    arrays, users = subject.arrays, subject.users
    chance = arrays.chance(arrays.lead, users)
    random, p = chance.overall(), arrays.p_above_chance(subject.arm, users)
    if random is None or p is None or p >= alpha:
        return None
    score = mean(arrays.scores.of(subject.arm, arrays.lead)[users])
    room = mean(np.nan_to_num(chance.perfect, nan=arrays.highest)) - random
    if score < random + _USEFUL * room:
        return None
    label = metric_label(arrays.lead, arrays.run.k)
    return Evidence(
        score - random,
        f"is easy without knowing the user: popularity scores {label} "
        f"{score:.3f}, where a random ranking scores {random:.3f}, so knowing what is famous "
        "scores as skill. Prepare it with --negatives popularity --no-future",
    )


def _relevant(row: Result) -> list[int]:
    """Return the numbers of the relevant candidates."""
    ranking = row.ranking or []
    return [ranking[place - 1] for place, _ in row.grades if place]


def _looked_up(row: Result, *, twice: bool) -> Grades:
    """Return the grades, with each place looked up in the ranking.

    Once gives a candidate's number, which is its place in the dataset's order. Twice gives its
    place if the answer was a list of each candidate's place.
    """
    ranking, moved = row.ranking or [], []
    for place, grade in row.grades:
        number = place and ranking[place - 1]
        moved.append((ranking[number - 1] if twice and number else number, grade))
    if len(moved) > 1:
        moved.sort(key=lambda one: one[0] or math.inf)
    return tuple(moved)


def _many(subject: Subject, counted: Mask, alpha: float, text: str) -> Evidence | None:
    share = int(counted.sum()) / len(counted)
    if share < MANY or _at_least(share, subject.columns.problems, _HEALTHY_RATE) >= alpha:
        return None
    return Evidence(share, text.format(subject.out_of_all(counted)))


def _any(subject: Subject, counts: Floats, text: str, one: str, several: str) -> Evidence | None:
    """For faults that no table shows, so that a single one is worth a warning."""
    if not (total := int(counts.sum())):
        return None
    things = f"{total:,} {one if total == 1 else several}"
    return Evidence(float((counts > 0).mean()), text.format(things, subject.out_of_all(counts > 0)))


def _stands_out(share: float, usual: float, users: int, sizes: Floats, alpha: float) -> bool:
    """Return whether the commonest position is commoner than chance would make any."""
    return bool(_at_least(share, users, usual) * sizes.max() < alpha)


def _at_least(share: float, trials: int, rate: float) -> float:
    """Return the binomial tail. The count need not be whole, as a trial may be several rows."""
    times = share * trials
    return float(special.betainc(times, trials - times + 1, rate))
