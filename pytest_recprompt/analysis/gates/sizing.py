"""How often a gate would pass a harmless change, and how many users make that four times in five.

Only the spread of the users' changes counts. Their mean is mostly noise where users are few.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison
from pytest_recprompt.analysis.stats.bounds import pass_rate, users_to_pass
from pytest_recprompt.analysis.stats.paired import ALPHA, Floats, mean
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


class _Test(NamedTuple):
    """One bound that must hold, in one segment and at one curve of the position bias."""

    changes: Floats
    loss: float | None
    room: float
    users: int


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
    first, tests = samples[0], defaultdict(list)
    claim, users = first.claim, len(first.paired)
    is_margin = claim.relation == "no_worse_than"
    splits: list[Mapping[Any, Comparison]] = [
        sample.split(by) if by else {None: sample} for sample in samples
    ]
    for value in (value for value, part in splits[0].items() if part.rows.new):
        for ends in zip(*(split[value].at_curves for split in splits), strict=True):
            changes, losses, gains = zip(*(end.bounded_changes() for end in ends), strict=True)
            joined, worst = np.concatenate(changes) / math.sqrt(models), losses
            if claim.relation == "loses_to":
                joined, worst = -joined, gains
            loss = mean(np.array(worst)) if is_margin or first.is_clicks else None
            room = mean(np.array([end.margin for end in ends])) if margin is None else margin
            tests[value].append(_Test(joined, loss, room if is_margin else gain, len(changes[0])))

    def rate(size: int) -> float:
        if size == 1 and not is_margin:  # no test can show a difference on one user
            return 0.0
        alpha = ALPHA if is_margin else claim.alpha
        return math.prod(
            min(pass_rate(*test[:3], test.users * size / users, alpha) for test in ends)
            for ends in tests.values()
        )

    return Size(users, rate(users), users_to_pass(rate), first.rows.new.share_with_click)
