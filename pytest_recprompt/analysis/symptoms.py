"""Signs that a group of results does not mean what it seems to. Each returns its evidence.

`alpha` is the group's share of the chance of a false alarm.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.bounds import upper_bound
from pytest_recprompt.analysis.stats.chance import chance, p_above_chance
from pytest_recprompt.analysis.stats.facts import Facts
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Floats, Mask
from pytest_recprompt.scores import metrics

MANY = 0.1  # where the paper's Table 10 turns bold
_HEALTHY_RATE = 0.02
_NEARLY_ALL = 0.8
_STRONG_EXCESS = 0.2
_USEFUL = 0.25  # of the way from chance to a perfect score: the paper's weaker models are there


class Evidence(NamedTuple):
    severity: float
    text: str
    """What follows the group's name in a sentence."""


def at_chance(facts: Facts, k: int, alpha: float) -> Evidence | None:
    """Not above chance, and shown to be of no use: too few users alone never make it fire."""
    if not (random := chance(facts.candidates, k)) or not random[1]:
        return None
    score, users = float(facts.ndcg.mean()), len(facts.ndcg)
    useful = random[0] + _USEFUL * (1 - random[0])
    if p_above_chance(score, *random, users) < 0.05:
        return None
    if upper_bound(facts.ndcg, alpha, (0, 1)) >= useful:
        return None
    return Evidence(
        random[0] - score,
        f"is no better than chance: {metrics.metric_label('ndcg', k)} {score:.3f} on {users:,} "
        f"users, where a random ranking scores {random[0]:.3f}",
    )


def same_answer(facts: Facts, k: int, alpha: float) -> Evidence | None:
    answered = facts.first > 0
    picks = (place[answered].tolist() for place in (facts.first, facts.second, facts.third))
    if not (starts := Counter(zip(*picks, strict=True))):
        return None
    [(start, times)], answers = starts.most_common(1), starts.total()
    if times < _NEARLY_ALL * answers or not _stands_out(times, facts.candidates[answered], alpha):
        return None
    numbers = ",".join(str(int(number)) for number in start if number)
    more = ",..." if facts.ranked.max() > 3 else ""
    return Evidence(
        times / answers,
        f"gives nearly every user the same answer: [{numbers}{more}], "
        f"{times:,} times in {answers:,}",
    )


def favours_position(facts: Facts, k: int, alpha: float) -> Evidence | None:
    if not (answered := facts.first > 0).any():
        return None
    position, times = _commonest(facts.first[answered])
    share, deserved = times / answered.sum(), (facts.positive[answered] == position).mean()
    sizes = facts.candidates[answered]
    if share < max(deserved, (1 / sizes).mean()) + _STRONG_EXCESS:
        return None
    if not _stands_out(times, sizes, alpha, deserved):
        return None
    return Evidence(
        float(share - deserved),
        f"favours a position: it puts candidate {position} first in {share:.0%} of its answers, "
        f"and that is the positive in {deserved:.0%}",
    )


def inverted(facts: Facts, k: int, alpha: float) -> Evidence | None:
    whole = (facts.ranked == facts.candidates) & ~np.isnan(facts.inverse_rank)
    if not whole.any():
        return None
    ranks = facts.inverse_rank[whole].astype(int)
    inverse = np.array([metrics.ndcg(rank, k) for rank in range(1, ranks.max() + 1)])[ranks - 1]
    test = paired_test(differences(inverse, facts.ndcg[whole]))
    if not test.tails or test.tails.better >= alpha:
        return None
    return Evidence(
        test.difference,
        "seems to list each candidate's place, not the candidates in order: its "
        f"{test.users:,} full answers score {metrics.metric_label('ndcg', k)} "
        f"{inverse.mean():.3f} under that inverse reading, and {facts.ndcg[whole].mean():.3f} "
        "as they are read",
    )


def failed(facts: Facts, k: int, alpha: float) -> Evidence | None:
    return _many(facts.ranked == 0, alpha, "failed to rank anything for {}, who got a random order")


def partial(facts: Facts, k: int, alpha: float) -> Evidence | None:
    text = f"gave a partial answer, of {k} or fewer candidates, for {{}}; the rest is random"
    found = _many(facts.is_short(k), alpha, text)
    # Worse are those so short that the random rest enters the score.
    return found and found._replace(severity=found.severity + float(facts.is_short(k - 1).mean()))


def cut_off(facts: Facts, k: int, alpha: float) -> Evidence | None:
    return _many(facts.cut_off == 1, alpha, "was cut off at the token limit for {}")


def positives_in_one_position(positives: Floats, sizes: Floats, alpha: float) -> Evidence | None:
    if not len(positives):
        return None
    position, times = _commonest(positives)
    share = times / len(positives)
    if share < (1 / sizes).mean() + _STRONG_EXCESS or not _stands_out(times, sizes, alpha):
        return None
    return Evidence(
        share,
        f"has its positive in one position, candidate {position}, for {times:,} of "
        f"{len(positives):,} users, so a taste for that position scores as skill. "
        "Shuffle the candidates",
    )


def _many(counted: Mask, alpha: float, text: str) -> Evidence | None:
    times, users = int(counted.sum()), len(counted)
    if times / users < MANY or _at_least(times, users, _HEALTHY_RATE) >= alpha:
        return None
    return Evidence(times / users, text.format(f"{times:,} of {users:,} users"))


def _commonest(positions: Floats) -> tuple[int, int]:
    counts = np.bincount(positions.astype(int).clip(0))
    return int(counts.argmax()), int(counts.max())


def _stands_out(times: int, sizes: Floats, alpha: float, deserved: float = 0) -> bool:
    """Whether the commonest position is commoner than shuffled candidates would make any."""
    usual = max(deserved, float((1 / sizes).mean()))
    return bool(_at_least(times, len(sizes), usual) * sizes.max() < alpha)


def _at_least(times: int, trials: int, rate: float) -> float:
    return float(special.bdtrc(times - 1, trials, rate))
