"""How often a gate would pass a harmless change, and how many users make that four times in five.

Only the spread of the users' changes counts. Their mean is mostly noise where users are few.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison
from pytest_recprompt.analysis.stats.bounds import pass_rate, users_to_pass
from pytest_recprompt.analysis.stats.paired import ALPHA, mean
from pytest_recprompt.text import about


class Size(NamedTuple):
    users: int
    pass_rate: float
    needed: int | None
    """None if a million users are too few."""
    share_with_click: float
    """Of a click log's users. The others are not counted in `users` or in `needed`."""

    def __str__(self) -> str:
        rate = "over 99%" if self.pass_rate > 0.99 else f"{self.pass_rate:.0%}"
        if not self.needed:
            return f"would pass {rate} of the time, and no number of users makes that four in five"
        users = about(self.needed, "user")
        if self.share_with_click < 1:
            in_all = about(math.ceil(self.needed / self.share_with_click), "user")
            users += f" with a click ({in_all.split()[1]} in all)"
        return f"would pass {rate} of the time, and four times in five with {users}"


def size_gate(
    samples: Sequence[Comparison],
    *,
    by: str | None = None,
    gain: float = 0.0,
    margin: float | None = None,
    models: int = 1,
) -> Size:
    """Size a gate by one or more comparisons on the same users.

    `beats` and `loses_to` are sized for a true difference of `gain`. `margin` stands in for that of
    `no_worse_than`, and each user's change is taken to be a mean over so many `models`.
    """
    first, claim, users = samples[0], samples[0].claim, len(samples[0].paired)
    is_margin = claim.relation == "no_worse_than"
    alpha = ALPHA if is_margin else claim.alpha
    splits: list[dict[str | None, Comparison]]
    splits = [sample.split(by) if by else {None: sample} for sample in samples]
    tests = defaultdict(list)  # each segment's users, and its pass rate at each curve of the bias
    for value in (value for value, part in splits[0].items() if part.new):
        for ends in zip(*(split[value].at_curves for split in splits), strict=True):
            changes, *worst = zip(*(end.bounded_changes() for end in ends), strict=True)
            joined = np.concatenate(changes) / math.sqrt(models) * (-1 if claim.favoured else 1)
            loss = mean(np.array(worst[claim.favoured])) if is_margin or first.is_clicks else None
            room = mean(np.array([end.margin for end in ends])) if margin is None else margin
            test = partial(pass_rate, joined, loss, room if is_margin else gain, alpha=alpha)
            tests[value, len(changes[0])].append(test)

    def rate(size: int) -> float:
        if size == 1 and not is_margin:  # no test can show a difference on one user
            return 0.0
        return math.prod(min(test(n * size / users) for test in tests[v, n]) for v, n in tests)

    return Size(users, rate(users), users_to_pass(rate), first.new.share_with_click)
