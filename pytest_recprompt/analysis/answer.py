"""Which prompt and model to use: the most accurate, and the cheapest that is nearly as good."""

import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.stats.bounds import upper_bound, users_to_show
from pytest_recprompt.analysis.stats.paired import ALPHA, Mask, PairedScores, mean, paired_test
from pytest_recprompt.analysis.table import OPTION, ScoreTable
from pytest_recprompt.analysis.warnings import ReportWarning
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import NEARLY_ALL, OptionId, option_name
from pytest_recprompt.text import about, count, usd


class Option(msgspec.Struct, frozen=True):
    """A prompt on a model, or a ranker, that could be chosen."""

    prompt: str
    model: str | None
    ndcg: float
    hit: float
    cost_per_1000: float | None
    interval: tuple[float, float] | None
    """The 95% interval of its score on the first metric."""
    scores: dict[Metric, float]

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def score(self) -> float:
        """Its score on the first metric."""
        return next(iter(self.scores.values()))

    @property
    def id(self) -> OptionId:
        return OptionId(self.prompt, self.model)

    @property
    def name(self) -> str:
        return option_name(self.id)

    def equals(self, other: "Option") -> bool:
        """Return whether both have the same score and the same cost."""
        return _ties(self, other) and self.cost_per_1000 == other.cost_per_1000


class Pick(msgspec.Struct, frozen=True):
    """The option that a report recommends under one title, and why. It may name none."""

    title: str
    option: Option | None
    decided: bool
    """False when more users could well change the pick."""
    reason: str
    rivals: list[Option] = []
    """Those that the data cannot tell from the highest score, the nearest first."""
    tied: bool = False
    """Another is exactly as good, so `option` is only the first of them."""


class Answer(msgspec.Struct, frozen=True):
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
        """The picks that are recommended. In a tie, they name no option."""
        if self.beats_chance is False:
            return []
        picks = [self.most_accurate, self.cheapest][: len(self.options)]
        return [replace(pick, option=None) if pick.tied else pick for pick in picks]


def find_answer(scored: ScoredRun) -> Answer:
    """Pick among the options that have results for the same users."""
    scores = scored.table.member_scores(scored.lead)
    present = {option: ~np.isnan(scores[option]) for option in scored.options}
    users = _common_users(list(present.values()))
    table = scored.table if users.all() else scored.table.of_members(np.flatnonzero(users))
    rows = table.split(OPTION)
    left_out = [option for option in present if not present[option][users].all()]
    options = [_option(scored, rows[option]) for option in present if option not in left_out]
    options.sort(key=lambda option: (-option.score, _cost(option)))
    best, *others = options
    leads = {other: table.paired([(best.id, other.id)], scored.lead) for other in others}
    p = scored.p_above_chance(rows[best.id])
    # The highest of many random scores looks good, hence the correction.
    beats = None if p is None else p < ALPHA / len(options)
    picks = _most_accurate(best, leads), _cheapest(best, leads, scored.margin, scored.span)
    chance, caveats = scored.chance(scored.lead, table).overall(), list(_caveats(left_out, users))
    first, second = against_chance(*picks, beats)
    return Answer(scored.margin, int(users.sum()), options, chance, beats, first, second, caveats)


def against_chance(first: Pick, second: Pick, beats_chance: bool | None) -> tuple[Pick, Pick]:
    """Return the two picks, as undecided if the highest score is not shown to beat chance."""
    if beats_chance is False:
        return replace(first, title="Highest score", decided=False), replace(second, decided=False)
    return first, second


def with_doubts(answer: Answer, scored: ScoredRun, warnings: Sequence[ReportWarning]) -> Answer:
    """Return the answer with a caution on a pick that shows no skill.

    A pick that another option is shown to beat in `clicks` is dropped.
    """
    cases = (case for found in warnings if found.kind == "same_answer" for case in found.cases)
    constant = {(case.prompt, case.model) for case in cases if case.dataset is None}

    def cautioned(pick: Pick, title: str) -> Pick:
        if pick.option is None or pick.tied:
            return pick
        if (rate := scored.options[pick.option.id].failure_rate or 0) >= NEARLY_ALL:
            fault = f"ranks nothing on {rate:.0%} of the problems"
        elif pick.option.id in constant:
            fault = "gives nearly every user the same answer"
        else:
            return pick
        reason = f"It {fault}, so its score shows no skill."
        return replace(pick, title=title, decided=False, reason=reason)

    def dropped(pick: Pick, option: Option, margin: float) -> Pick | None:
        others = [other for other in scored.options if other != option.id]
        for other in others:
            check = scored.click_check([(other, option.id)], (option_name(other), option.name))
            if check and check.is_binding and check.shows(1, margin, ALPHA / len(others)):
                reason = f"By {check.label} it is {option.name}, which gets fewer clicks."
                return Pick(pick.title, None, False, f"{reason} {check.findings()[0]}")
        return None

    first, second = answer.most_accurate, answer.cheapest
    first = cautioned(first, "Highest score" if first.decided else first.title)
    second = cautioned(second, second.title)
    if doubtful := dropped(first, answer.options[0], 0):
        first = doubtful
        second = Pick(second.title, None, False, "The margin would be from a doubtful winner.")
    elif second.option:
        second = dropped(second, second.option, answer.margin) or second
    return replace(answer, most_accurate=first, cheapest=second)


def frontier(options: Sequence[Option]) -> list[Option]:
    """Return those that score higher than everything cheaper, the cheapest first."""
    found: list[Option] = []
    for option in sorted(options, key=lambda option: (_cost(option), -option.score)):
        if not found or option.score > found[-1].score:
            found.append(option)
    return found


def _option(scored: ScoredRun, rows: ScoreTable) -> Option:
    scores, cost = {metric: rows.mean(metric) for metric in scored.run.metrics}, rows.total_cost
    each = None if cost is None else round(1000 * cost / len(rows), 12)
    test = paired_test(rows.by_user(rows.scores(scored.lead)))
    if interval := test.interval:
        shift = scores[scored.lead] - test.difference  # not 0 if ids recur in only some datasets
        low, high = scored.extremes
        interval = max(low, interval[0] + shift), min(high, interval[1] + shift)
    return Option(*rows.options[0], rows.mean("ndcg"), rows.mean("hit"), each, interval, scores)


def _common_users(covered: Sequence[Mask]) -> Mask:
    """Return the one option's users on which the most results can be compared like with like."""

    def kept(users: Mask) -> tuple[bool, int]:
        having = sum(bool(present[users].all()) for present in covered)
        return having > 1, having * int(users.sum())

    return max({users.tobytes(): users for users in covered}.values(), key=kept)


def _most_accurate(best: Option, leads: dict[Option, PairedScores]) -> Pick:
    """Pick `best`. `leads` has its users' scores beside each other option's, the nearest first."""
    if not leads:
        return Pick("The only result", best, False, "There is nothing to compare it with.")
    # Two-sided tests against every other pay for having picked the winner after the fact.
    tests = {other: lead.test.tails for other, lead in leads.items()}
    rivals = [other for other, tails in tests.items() if not tails or 2 * tails.better >= ALPHA]
    if not rivals:
        second = next(iter(leads))
        beaten = "" if len(leads) == 1 else f"each of the other {len(leads):,}. The next is "
        reason = f"It is shown to beat {beaten}{second.name}, at {second.score:.3f}."
        return Pick("Most accurate", best, True, reason)
    if equals := [other for other in rivals if _ties(other, best)]:
        reason = f"{_names([best, *equals])} tie, at {best.score:.3f}."
        return Pick("Highest score", best, False, reason, rivals, tied=True)
    reason = f"{_names([best, *rivals])} are too close to call."
    return Pick("Highest score", best, False, reason, rivals)


def _ties(first: Option, second: Option) -> bool:
    return math.isclose(first.score, second.score, abs_tol=1e-12)


def first_names(options: Sequence[OptionId], most: int) -> str:
    """Return the names of the first options, such as "a, b and 3 more"."""
    more = f" and {len(options) - most:,} more" if len(options) > most else ""
    return ", ".join(map(option_name, options[:most])) + more


def _names(tied: Sequence[Option]) -> str:
    ids = [option.id for option in tied]
    return first_names(ids, 2) if ids[2:] else " and ".join(map(option_name, ids))


def _cheapest(best: Option, leads: dict[Option, PairedScores], margin: float, span: float) -> Pick:
    title = f"Cheapest within a margin of {margin:g}"
    unpriced = sum(other.cost_per_1000 is None for other in (best, *leads))
    if unpriced > len(leads):
        return Pick(title, None, False, "No cost is known.")
    cheaper = [other for other in leads if _cost(other) < _cost(best)]
    # Of many that are too far behind, one would pass by luck, so the bounds hold all at once.
    alpha = ALPHA / max(1, len(cheaper))
    ends = {
        other: [end.changes for end in leads[other].ends or [leads[other]]] for other in cheaper
    }
    at_most = {o: max(upper_bound(end, alpha, (-span, span)) for end in ends[o]) for o in cheaper}
    pick = min([best, *(other for other in cheaper if at_most[other] < margin)], key=_cost)
    if pick is not best:
        behind = f"{leads[pick].test.difference:z.3f} behind, and at most {at_most[pick]:.3f}"
        reasons = [f"It is {behind} with 95% confidence."]
    elif cheaper:
        reasons = [f"No cheaper option is shown to score within a margin of {margin:g}."]
    else:
        reasons = [f"No other option {'of known cost ' if unpriced else ''}is cheaper."]
    undecided = [
        other
        for other in cheaper
        if _cost(other) < _cost(pick)
        and any(-upper_bound(-end, ALPHA, (-span, span)) <= margin for end in ends[other])
    ]
    if undecided:
        nearest = undecided[0]
        more = f" and {len(undecided) - 1:,} more" if len(undecided) > 1 else ""
        figures = f"{nearest.score:.3f}, {usd(_cost(nearest))} USD"
        reasons.append(f"{nearest.name} ({figures}){more} may or may not be within the margin.")
        lead = max(ends[nearest], key=mean)
        if (room := margin - mean(lead)) > margin / 10:
            needed = users_to_show(room / span, lead / span, alpha)
            if needed > len(leads[nearest]):
                reasons.append(f"It takes {about(needed, 'user')} to tell for {nearest.name}.")
    if unpriced:
        reasons.append(
            f"The cost of {unpriced:,} of the {len(leads) + 1:,} options is unknown, "
            "as a price or a token count is missing."
        )
    option = None if pick.cost_per_1000 is None else pick
    equals = [other for other in (best, *leads) if other.equals(pick)]
    if tied := bool(option and equals[1:]):
        reasons.insert(0, f"{_names(equals)} have the same score and cost.")
    return Pick(title, option, not (undecided or unpriced or tied), " ".join(reasons), tied=tied)


def _cost(option: Option) -> float:
    return math.inf if option.cost_per_1000 is None else option.cost_per_1000


def _caveats(left_out: Sequence[OptionId], users: Mask) -> Iterator[str]:
    size = count(int(users.sum()), "user")
    if not users.all():
        yield f"This choice rests on {size} of {len(users):,}, as some cells have no results."
    if left_out:
        names = first_names(left_out, 3)
        yield f"Left out of this choice, for lack of results on the same {size}: {names}."
