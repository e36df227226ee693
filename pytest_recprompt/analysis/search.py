"""The rule of a search for a better prompt: which users are held out, and which rewrite wins."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from scipy import special

from pytest_recprompt.analysis.run import Claim, Test
from pytest_recprompt.analysis.stats.bounds import POWER
from pytest_recprompt.analysis.stats.paired import ALPHA, Floats, differences, mean
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import CellId

_Version = TypeVar("_Version")

REWRITES = 8
"""How many rewrites a generation asks for."""
ROUNDS = (25, 50, 100)
"""The users of each round, after which half of the rewrites are left."""
FINAL_ROUND = 200
"""The users on which the last rewrite meets its parent."""
FEWEST_HELD_OUT, FEWEST_SEARCHED = 20, 10

_TEST_ALPHA = ALPHA / 2  # one-sided, so that a pass is a 95% interval above 0
# Far below a test's bar: the search only proposes, and a stricter rule would halve its gain.
_PROMOTION_Z = 0.5


def split_users(users: Iterable[str], holdout: float) -> tuple[list[str], list[str]]:
    """Return the search's users and the held-out ones. A user's side depends on no other user."""
    sides: tuple[list[str], list[str]] = [], []
    for user in sorted(set(users)):
        sides[_random(f"holdout {user!a}") < holdout].append(user)
    return sides


def draw_users(users: Collection[str], generation: int) -> list[str]:
    """Return one generation's users, in the order in which its rounds take them."""
    return sorted(users, key=lambda user: _random(f"{generation} {user!a}"))[:FINAL_ROUND]


def feedback_users(drawn: Sequence[str]) -> Sequence[str]:
    """Return the users whose problems the writer may see. The early rounds judge on others."""
    return drawn[-ROUNDS[0] :]


def most_rankings(users: int) -> int:
    """Return how many times a generation may rank a user, if the search has so many users."""
    sizes = [min(size, users) for size in (*ROUNDS, FINAL_ROUND)]
    added = [size - before for size, before in zip(sizes, [0, *sizes], strict=False)]
    return sum(new * (REWRITES >> number) for number, new in enumerate(added)) + sizes[-1]


def next_best(
    parent: _Version,
    rewrites: Sequence[_Version],
    drawn: Sequence[str],
    scores: Callable[[Sequence[_Version], Sequence[str]], Sequence[Floats]],
) -> _Version:
    """Halve the rewrites down to one, and return it if it is ahead of its parent, or else that.

    `scores(versions, users)` gives each version's score for each of the users, in one order.
    """
    for number, size in enumerate(ROUNDS, 1):
        if len(rewrites) > (kept := REWRITES >> number):
            means = [mean(found) for found in scores(rewrites, drawn[:size])]
            places = sorted(range(len(means)), key=lambda place: -means[place])
            rewrites = [rewrites[place] for place in sorted(places[:kept])]
    if not rewrites:
        return parent
    changes = differences(*scores([rewrites[0], parent], drawn))
    error = float(changes.std(ddof=1)) / math.sqrt(len(changes))
    return rewrites[0] if mean(changes) > _PROMOTION_Z * error else parent


def held_out_claim(pairs: list[tuple[CellId, CellId]], metric: Metric) -> Claim:
    """Return the claim that decides a search: the finalist's cells beat the original's."""
    # In clicks the paired test alone overlooks a rare large loss, so a gate's usual bound joins it.
    test: Test | None = None if metric == CLICKS else "paired"
    return Claim(relation="beats", pairs=pairs, metric=metric, alpha=_TEST_ALPHA, test=test)


def smallest_gain(users: int) -> float:
    """Return the gain that so many users show 4 times in 5, in standard deviations of a change."""
    quantiles = special.stdtrit(users - 1, [1 - _TEST_ALPHA, POWER])
    return float(quantiles.sum()) / math.sqrt(users)


def _random(text: str) -> float:
    return int.from_bytes(hashlib.sha256(f"search {text}".encode()).digest()[:6]) / 2**48
