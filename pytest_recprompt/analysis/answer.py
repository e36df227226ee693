"""Which prompt and model to use: the most accurate, and the cheapest that is nearly as good."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from pytest_recprompt.analysis.breakdown import mean, total
from pytest_recprompt.analysis.stats.bounds import upper_bound, users_to_show
from pytest_recprompt.analysis.stats.chance import chance, p_above_chance
from pytest_recprompt.analysis.stats.facts import Sheet
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Arm, Floats, Mask
from pytest_recprompt.analysis.wording import ALPHA, about, arm_name, usd
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.text import count

MARGIN = 0.05


class Option(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    ndcg: float
    hit: float
    cost_per_1000: float | None
    interval: tuple[float, float] | None
    """Of nDCG, at 95%."""

    @property
    def scores(self) -> dict[Metric, float]:
        return {"ndcg": self.ndcg, "hit": self.hit}

    @property
    def arm(self) -> Arm:
        return self.prompt, self.model

    @property
    def name(self) -> str:
        return arm_name(self.arm)


class Pick(msgspec.Struct, frozen=True):
    title: str
    option: Option | None
    decided: bool
    """False when more users could well change the pick."""
    reason: str


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    margin: float
    users: int
    options: list[Option]
    """All that have results for the same users, the highest score first."""
    chance: float | None
    beats_chance: bool | None
    most_accurate: Pick
    cheapest: Pick
    caveats: list[str]

    @property
    def picks(self) -> list[Pick]:
        """What is recommended."""
        if self.beats_chance is False:
            return []
        return [self.most_accurate, self.cheapest][: len(self.options)]


def find_answer(arms: Sequence[Arm], sheet: Sheet, k: int, margin: float) -> Answer:
    users = _common_users(arms, sheet)
    size = int(users.sum())
    facts = {arm: sheet[arm].of(users) for arm in arms if sheet[arm].present[users].all()}
    options = []
    for arm, own in facts.items():
        cost = total(own.cost)
        each = None if cost is None else round(1000 * cost / size, 12)
        ends = paired_test(own.ndcg).interval
        interval = ends and (max(0.0, ends[0]), min(1.0, ends[1]))
        options.append(Option(*arm, mean(own.ndcg), mean(own.hit), each, interval))
    options.sort(key=lambda option: (-option.ndcg, _cost(option)))
    best = options[0]
    leads = {one: differences(facts[best.arm].ndcg, facts[one.arm].ndcg) for one in options[1:]}
    random = chance(facts[best.arm].candidates, k)
    # The highest of many random scores looks good, hence the correction.
    beats = p_above_chance(best.ndcg, *random, size) < ALPHA / len(options) if random else None
    picks = _most_accurate(best, leads), _cheapest(best, leads, margin)
    if beats is False:
        picks = (
            msgspec.structs.replace(picks[0], title="Highest score", decided=False),
            msgspec.structs.replace(picks[1], decided=False),
        )
    return Answer(
        margin=margin,
        users=size,
        options=options,
        chance=random[0] if random else None,
        beats_chance=beats,
        most_accurate=picks[0],
        cheapest=picks[1],
        caveats=list(_caveats([arm for arm in arms if arm not in facts], users)),
    )


def _common_users(arms: Sequence[Arm], sheet: Sheet) -> Mask:
    """Means over different users do not compare. Take the users that keep the most results."""
    covered = [sheet[arm].present for arm in arms]

    def kept(users: Mask) -> tuple[bool, int]:
        having = sum(bool(one[users].all()) for one in covered)
        return having > 1, having * int(users.sum())

    return max({users.tobytes(): users for users in covered}.values(), key=kept)


def _most_accurate(best: Option, leads: dict[Option, Floats]) -> Pick:
    if not leads:
        return Pick("The only result", best, False, "There is nothing to compare it with.")
    # Two-sided tests against every other pay for having picked the winner after the fact.
    tests = {one: paired_test(lead).p for one, lead in leads.items()}
    rivals = [one for one, p in tests.items() if p is None or p >= ALPHA]
    if not rivals:
        second = next(iter(leads))
        beaten = "" if len(leads) == 1 else f"each of the other {len(leads):,}. The next is "
        reason = f"It is shown to beat {beaten}{second.name}, at {second.ndcg:.3f}."
        return Pick("Most accurate", best, True, reason)
    more = f" or {len(rivals) - 1:,} more" if len(rivals) > 1 else ""
    reason = f"The data cannot tell it from {rivals[0].name} ({rivals[0].ndcg:.3f}){more}."
    return Pick("Highest score", best, False, reason)


def _cheapest(best: Option, leads: dict[Option, Floats], margin: float) -> Pick:
    title = f"Cheapest within {margin:g} of it"
    unpriced = sum(one.cost_per_1000 is None for one in (best, *leads))
    if unpriced > len(leads):
        return Pick(title, None, False, "No cost is known.")
    cheaper = [one for one in leads if _cost(one) < _cost(best)]
    # Of many that are too far behind, one would pass by luck, so the bounds hold all at once.
    alpha = ALPHA / max(1, len(cheaper))
    at_most = {one: upper_bound(leads[one], alpha) for one in cheaper}
    pick = min([best, *(one for one in cheaper if at_most[one] < margin)], key=_cost)
    if pick is not best:
        behind = f"{best.ndcg - pick.ndcg:.3f} behind, and at most {at_most[pick]:.3f}"
        reasons = [f"It is {behind} with 95% confidence."]
    elif cheaper:
        reasons = ["Nothing cheaper is shown to be that close."]
    else:
        reasons = [f"Nothing {'of known cost is cheaper' if unpriced else 'costs less'}."]
    undecided = [
        one
        for one in cheaper
        if _cost(one) < _cost(pick) and -upper_bound(-leads[one], ALPHA) <= margin
    ]
    if undecided:
        nearest = undecided[0]
        more = f" and {len(undecided) - 1:,} more" if len(undecided) > 1 else ""
        reasons.append(
            f"Cannot tell for {nearest.name} ({nearest.ndcg:.3f}, {usd(_cost(nearest))} USD){more}."
        )
        if (room := margin - best.ndcg + nearest.ndcg) > margin / 10:
            needed = users_to_show(room, leads[nearest], alpha)
            if needed > len(leads[nearest]):
                reasons.append(f"Settling that one takes {about(needed)}.")
    if unpriced:
        reasons.append(f"The cost of {unpriced:,} of the {len(leads) + 1:,} is unknown.")
    option = None if pick.cost_per_1000 is None else pick
    return Pick(title, option, not undecided and not unpriced, " ".join(reasons))


def _cost(option: Option) -> float:
    return math.inf if option.cost_per_1000 is None else option.cost_per_1000


def _caveats(left_out: Sequence[Arm], users: Mask) -> Iterator[str]:
    size = count(int(users.sum()), "user")
    if not users.all():
        yield f"This choice rests on {size} of {len(users):,}, as some cells have no results."
    if left_out:
        more = f" and {len(left_out) - 3:,} more" if len(left_out) > 3 else ""
        names = ", ".join(map(arm_name, left_out[:3]))
        yield f"Left out of this choice, for lack of results on the same {size}: {names}{more}."
