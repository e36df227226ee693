"""A race's rule: the order of its users, its rounds, which options stop, and which it picks."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from pytest_recprompt.analysis.answer import Answer, Pick, against_chance, find_answer, first_names
from pytest_recprompt.analysis.run import Race, Stop, StopReason
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.stats.bounds import upper_bound
from pytest_recprompt.analysis.stats.paired import ALPHA, Floats, Mask, mean
from pytest_recprompt.data.problem import Case
from pytest_recprompt.scores.results import OptionId, option_name
from pytest_recprompt.text import count, usd

_FIRST_LOOK = 50  # users
_LAST_EARLY_LOOK = 0.75  # of the users; a later one would save next to nothing
_Z = 2.1  # standard errors; benchmarks/racing.py shows what it trades
_EARLY_SHARE = 0.2  # of the 5% for false claims, which the looks before the last divide
_MOST_NAMED = 5


def user_order(cases: Iterable[Case]) -> list[str]:
    """Return the user ids, shuffled so that any start has its share of each dataset and type."""
    places = defaultdict(set)
    for case in cases:
        places[case.problem.user].add((case.dataset, case.problem.user_type or ""))
    groups = defaultdict(list)
    for user, where in places.items():
        groups[ascii(sorted(where))].append(user)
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

    options: list[OptionId]
    scores: Floats
    """A row for each option, and a column for each user."""
    costs: Floats
    """Each option's mean cost of a problem, or NaN if it is unknown."""
    span: float
    """The largest difference that two scores can have."""
    clicks: Sequence["Standings"] = ()
    """On a click log, the same in `clicks` at each curve of the bias, on the scale of `scores`.
    An option is behind, or within the margin, only if it is so in all of these too."""

    @classmethod
    def of(cls, scored: ScoredRun) -> Self:
        scores = [rows.by_user(rows.scores(scored.lead)) for rows in scored.options.values()]
        costs = [mean(rows.column("cost")) for rows in scored.options.values()]
        standings = cls(list(scored.options), np.array(scores), np.round(costs, 15), scored.span)
        table, clicks = scored.table, []
        is_binding = any(bias.has_positions for bias in table.biases.values())
        is_about_clicks = scored.lead_is_biased or table.is_clicks(scored.lead)
        for curve in table.click_curves if is_binding and is_about_clicks else ():
            found = np.array([rows.by_user(rows.scores(curve)) for rows in scored.options.values()])
            if found.any():
                found *= (abs(standings.scores.mean()) or 1) / found.mean()
                clicks.append(standings._replace(scores=found, span=float(found.max())))
        return standings._replace(clicks=clicks)


def after_round(race: Race, scored: ScoredRun) -> Race:
    """Return the race after a round. A leader runs on until it is shown to beat chance."""
    # A margin that is a share of the best score is known better with every round.
    race = advance(replace(race, margin=scored.margin), standings := Standings.of(scored))
    leader = standings.options[standings.scores.mean(axis=1).argmax()]
    if race.users < race.looks[-1] and beats_chance(race, scored, leader) is False:
        return replace(race, finished=False)
    return race


def beats_chance(race: Race, scored: ScoredRun, option: OptionId) -> bool | None:
    """Return whether an option is shown to beat chance, allowing for every look and option."""
    p = scored.p_above_chance(scored.options[option])
    return None if p is None else p < look_alpha(race, race.users) / race.options


def advance(race: Race, standings: Standings, z: float = _Z) -> Race:
    """Return the race after a round, less the options that can be neither of the two picks."""
    options, scores, costs, *_ = standings
    users, means = scores.shape[1], scores.mean(axis=1)
    race = replace(race, users=users, priced=race.priced and not np.isnan(costs).any())
    if users == race.looks[-1]:
        return replace(race, finished=True)

    gaps = _gaps(standings)
    # The doubt is about all the study's users, and shrinks as more of them are known.
    z *= math.sqrt(1 - users / race.looks[-1])
    least = np.min([_gaps(s) - z * _errors(s) for s in (standings, *standings.clicks)], axis=0)
    behind = least > 0
    pick = cheapest_within(race, standings, np.argsort(-means).tolist())
    stops, contenders = {}, int((~behind.any(axis=1)).sum())
    for place in np.flatnonzero(behind.any(axis=1)).tolist():
        reasons: dict[StopReason, Mask] = {
            "margin": least[place] > race.margin,
            "behind": behind[place] & (not race.priced),
            "no_cheaper": behind[place] & (costs <= costs[place]),
            "dearer": behind[place] & (pick is not None and costs[pick] < costs[place]),
        }
        if why := next((why for why, rivals in reasons.items() if rivals.any()), None):
            rival = np.where(reasons[why], gaps[place], -np.inf).argmax()
            gap = round(float(gaps[place, rival]), 9)
            stops[place] = Stop(*options[place], users, why, options[rival], gap)
        elif place != pick:
            contenders += 1
    still_in = [option for place, option in enumerate(options) if place not in stops]
    return replace(
        race, still_in=still_in, stops=[*race.stops, *stops.values()], finished=contenders == 1
    )


def cheapest_within(race: Race, standings: Standings, of: Sequence[int]) -> int | None:
    """Return the cheapest option that is shown to be within the margin of all of these.

    The bounds hold at once for every look, and for every option that started.
    """
    _, scores, costs, *_ = standings
    alpha = look_alpha(race, race.users) / max(1, race.options - 1)
    for place in np.lexsort((-scores.mean(axis=1), costs)).tolist() if race.priced else ():
        if all(
            upper_bound(s.scores[other] - s.scores[place], alpha, (-s.span, s.span)) < race.margin
            for s in (standings, *standings.clicks)
            for other in of
            if other != place
        ):
            return int(place)
    return None


def _gaps(standings: Standings) -> Floats:
    """Return how far each row's option is behind each column's."""
    means: Floats = standings.scores.mean(axis=1)
    return means - means[:, None]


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


def race_notes(race: Race, answer: Answer | None) -> Iterator[str]:
    """Yield how far the race came, what it saved, and how to read its scores."""
    best_first = [option.id for option in answer.options] if answer else race.still_in
    users = f"{race.users:,} of {count(race.looks[-1], 'user')}"
    stopped = f"{len(race.stops):,} of {count(race.options, 'option')}"
    if not race.finished:
        names = first_names(best_first, _MOST_NAMED)
        yield f"The race is unfinished after {users}, and has stopped {stopped}. Still in: {names}."
    elif race.looks[1:]:
        yield f"The race ended after {users}, and stopped {stopped}."
    else:
        yield f"With only {count(race.users, 'user')}, the race had one round and stopped nothing."
    if race.spared:
        cost = f", or about {usd(race.saved)} USD" if race.saved else ""
        yield f"It saved {race.spared:,} of the grid's {race.rankings:,} rankings{cost}."
    if not race.priced:
        yield "A cost is unknown, so it looks only for the most accurate option."
    yield (
        "A winner picked from many is flattered by luck: expect a lower score on fresh users. "
        "A race decides on the scores as they come, so it gives no p-values."
    )


def race_answer(race: Race, scored: ScoredRun, last: ScoredRun) -> Answer:
    """Return the picks among the options still in, whose rows are `last`, by the race's rule."""
    answer = find_answer(last)
    options = [replace(option, interval=None) for option in answer.options]
    best, standings = options[0], Standings.of(last)
    beats = beats_chance(race, last, best.id)

    def is_beaten(option: OptionId) -> bool:
        test = scored.table.paired([(best.id, option)], scored.lead).test
        return test.tails is not None and 2 * test.tails.better < look_alpha(race, test.users)

    unbeaten = [option for option in scored.options if option != best.id and not is_beaten(option)]
    if unbeaten:
        others = f"{len(unbeaten):,} of the {race.options - 1:,} other options"
        rivals = others if unbeaten[1:] else option_name(unbeaten[0])
        reason = f"It leads the race, but is not shown to beat {rivals}."
        first = Pick("Highest score", best, False, reason)
    else:
        reason = "It is shown to beat every other option, on the users that both have."
        first = Pick("Most accurate", best, True, reason)
    if race.priced and not options[1:]:
        alone = f"No cheaper option stayed within the margin of {race.margin:g}."
        first = replace(first, reason=f"{reason} {alone}")
    if answer.most_accurate.tied:
        first = replace(answer.most_accurate, rivals=[])

    title, place = f"Cheapest within a margin of {race.margin:g}", standings.options.index(best.id)
    if (found := cheapest_within(race, standings, [place])) is None:
        second = Pick(title, None, False, "A cost is unknown.")
    else:
        pick = next(option for option in options if option.id == standings.options[found])
        cheaper = int((standings.costs < standings.costs[found]).sum())
        reason = f"It is {best.score - pick.score:z.3f} behind, and shown to be within the margin."
        reason = "No cheaper option is shown to be within the margin." if pick is best else reason
        if cheaper:
            reason += f" The race has not ruled out {count(cheaper, 'cheaper option')}."
        same = [other for other in options if other.equals(pick)]
        if tied := bool(same[1:]):
            reason = f"{same[0].name} and {len(same) - 1:,} more have the same score and cost."
        second = Pick(title, pick, race.finished and not (cheaper or tied), reason, tied=tied)
    first, second = against_chance(first, second, beats)
    return replace(
        answer,
        margin=race.margin,
        options=options,
        beats_chance=beats,
        most_accurate=first,
        cheapest=second,
    )
