"""The order of a race's users, its rounds, and which options stop after a round."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.run import Race, Stop, StopReason
from pytest_recprompt.analysis.stats.bounds import upper_bound
from pytest_recprompt.analysis.stats.columns import group_means, mean
from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.analysis.stats.scores import Floats, Mask
from pytest_recprompt.data.problem import Case
from pytest_recprompt.scores.results import OptionId

_FIRST_LOOK = 50  # users
_LAST_EARLY_LOOK = 0.75  # of the users; a later one would save next to nothing
_Z = 2.1  # standard errors; benchmarks/racing.py shows what it trades
_EARLY_SHARE = 0.2


def user_order(cases: Iterable[Case]) -> list[str]:
    """Return the user ids, shuffled so that any start has its share of each dataset and type."""
    places = defaultdict(set)
    for case in cases:
        places[case.problem.user].add((case.dataset, case.problem.user_type or ""))
    groups = defaultdict(list)
    for user, own in places.items():
        groups[ascii(sorted(own))].append(user)
    turns = (
        ((place + _random(group)) / len(users), user)
        for group, users in groups.items()
        for place, user in enumerate(sorted(users, key=_random))
    )
    return [user for _, user in sorted(turns)]


def _random(text: str) -> float:
    return int.from_bytes(hashlib.sha256(f"race {text!a}".encode()).digest()[:6]) / 2**48


def plan_looks(users: int) -> list[int]:
    """Return how many users have run after each round: 50, 100, 150, 200, 300, 400, 600... all."""
    steps = (step * _FIRST_LOOK * 2**n for n in range(users.bit_length()) for step in (1, 3))
    return [*sorted(step for step in steps if step <= _LAST_EARLY_LOOK * users), users]


def look_alpha(race: Race, users: int) -> float:
    """Return one look's share of the 5% for all of them. The last look has most of it."""
    if not (early := len(race.looks) - 1):
        return ALPHA
    return ALPHA * (1 - _EARLY_SHARE if users == race.looks[-1] else _EARLY_SHARE / early)


class Standings(NamedTuple):
    """The options that are still in, on the same users."""

    arms: list[OptionId]
    scores: Floats
    """A row for each option, and a column for each user."""
    costs: Floats
    """Of a problem, for each option. NaN if it is unknown."""
    span: float
    """The largest difference that two scores can have."""

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        scores = [group_means(arrays.ids, arrays.scores.of(a, arrays.lead)) for a in arrays.arms]
        costs = [mean(arrays.columns(arm, arrays.everyone).cost) for arm in arrays.arms]
        return cls(arrays.arms, np.array(scores), np.round(costs, 15), arrays.span)


def after_round(race: Race, arrays: Arrays) -> Race:
    """As `advance`, but a leader runs on until it is shown to beat a random ranking."""
    race = advance(race, standings := Standings.of(arrays))
    leader = standings.arms[standings.scores.mean(axis=1).argmax()]
    if race.users < race.looks[-1] and beats_chance(race, arrays, leader) is False:
        return replace(race, finished=False)
    return race


def beats_chance(race: Race, arrays: Arrays, arm: OptionId) -> bool | None:
    """Whether that is shown, allowing for every look and option. None if chance is unknown."""
    p = arrays.p_above_chance(arm, arrays.everyone)
    return None if p is None else p < look_alpha(race, race.users) / race.options


def advance(race: Race, standings: Standings, z: float = _Z) -> Race:
    """Return the race after a round, less the options that can be neither of the two picks."""
    arms, scores, costs, _ = standings
    users, means = scores.shape[1], scores.mean(axis=1)
    race = replace(race, users=users, priced=race.priced and not np.isnan(costs).any())
    if users == race.looks[-1]:
        return replace(race, finished=True)

    gaps = means - means[:, None]  # how far the row's option is behind the column's
    # The doubt is about all the study's users, and shrinks as more of them are known.
    least = gaps - z * math.sqrt(1 - users / race.looks[-1]) * _errors(standings)
    behind = least > 0
    pick = cheapest_within(race, standings, np.argsort(-means).tolist())
    stops, contenders = {}, int((~behind.any(axis=1)).sum())
    for one in np.flatnonzero(behind.any(axis=1)).tolist():
        reasons: dict[StopReason, Mask] = {
            "margin": least[one] > race.margin,
            "behind": behind[one] & (not race.priced),
            "no_cheaper": behind[one] & (costs <= costs[one]),
            "dearer": behind[one] & (pick is not None and costs[pick] < costs[one]),
        }
        if why := next((why for why, rivals in reasons.items() if rivals.any()), None):
            rival = np.where(reasons[why], gaps[one], -np.inf).argmax()
            gap = round(float(gaps[one, rival]), 9)
            stops[one] = Stop(*arms[one], users, why, arms[rival], gap)
        elif one != pick:
            contenders += 1
    still_in = [arm for one, arm in enumerate(arms) if one not in stops]
    return replace(
        race, still_in=still_in, stops=[*race.stops, *stops.values()], finished=contenders == 1
    )


def cheapest_within(race: Race, standings: Standings, of: Sequence[int]) -> int | None:
    """Return the cheapest option that is shown to be within the margin of all of these.

    The bounds hold at once for every look, and for every option that started.
    """
    _, scores, costs, span = standings
    alpha = look_alpha(race, race.users) / max(1, race.options - 1)
    for one in np.lexsort((-scores.mean(axis=1), costs)).tolist() if race.priced else ():
        leads = (scores[other] - scores[one] for other in of if other != one)
        if all(upper_bound(lead, alpha, (-span, span)) < race.margin for lead in leads):
            return int(one)
    return None


def _errors(standings: Standings) -> Floats:
    """Return the standard error of the difference between every two options.

    The largest possible win and loss are added, so that a run of ties does not pass for certainty.
    """
    scores, size = standings.scores, standings.scores.shape[1] + 2
    centred = scores - scores.mean(axis=1, keepdims=True)
    products = centred @ centred.T
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    errors: Floats = np.sqrt((squares + 2 * standings.span**2) / (size - 1) / size)
    return errors
