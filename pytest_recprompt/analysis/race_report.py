"""What a race changes in its report: no test that ignores the looks, and picks by its own rule."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_recprompt.analysis.answer import Answer, Pick, find_answer
from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.comparisons import analyse_segments
from pytest_recprompt.analysis.race import Standings, beats_chance, cheapest_within, look_alpha
from pytest_recprompt.analysis.run import Race
from pytest_recprompt.analysis.stats.paired import paired_test
from pytest_recprompt.scores.results import OptionId, option_name
from pytest_recprompt.text import count, usd

if TYPE_CHECKING:
    from pytest_recprompt.analysis.report import Report

_MOST_NAMED = 5


def as_raced(report: "Report", arrays: Arrays, race: Race) -> "Report":
    """Return the report with its choice and its segments drawn from the options still in."""
    # Results may have been lost since the race.
    is_whole = not report.failed_cells
    kept = [arrays.columns(arm, arrays.everyone).rows for arm in race.still_in if is_whole]
    last = Arrays(arrays.run, [row for rows in kept for row in rows])
    answer = _answer(race, arrays, last) if is_whole else None
    return replace(
        report,
        race=race,
        notes=[*_notes(race, answer), *report.notes],
        answer=answer,
        segments=analyse_segments(last).segments,
        scores=[replace(row, low=None, high=None) for row in report.scores],
        warnings=[warning for warning in report.warnings if warning.kind != "users"],
        mean_gains=[],
        wilcoxon=[],
        lmem=[],
        paired=[],
    )


def _notes(race: Race, answer: Answer | None) -> Iterator[str]:
    best_first = [option.id for option in answer.options] if answer else race.still_in
    names = ", ".join(map(option_name, best_first[:_MOST_NAMED]))
    more = f" and {len(rest):,} more" if (rest := race.still_in[_MOST_NAMED:]) else ""
    users = f"{race.users:,} of {count(race.looks[-1], 'user')}"
    stopped = f"{len(race.stops):,} of {count(race.options, 'option')}"
    if not race.finished:
        yield (
            f"The race is unfinished after {users}, and has stopped {stopped}. "
            f"Still in: {names}{more}."
        )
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


def _answer(race: Race, arrays: Arrays, last: Arrays) -> Answer:
    answer = find_answer(last)
    options = [replace(option, interval=None) for option in answer.options]
    best, standings = options[0], Standings.of(last)
    beats = beats_chance(race, last, best.id)

    def is_beaten(arm: OptionId) -> bool:
        lead = arrays.changes([(best.id, arm)], arrays.everyone)
        tails = paired_test(lead).tails
        return tails is not None and 2 * tails.better < look_alpha(race, len(lead))

    if unbeaten := [arm for arm in arrays.arms if arm != best.id and not is_beaten(arm)]:
        others = f"{len(unbeaten):,} of the {race.options - 1:,} other options"
        rivals = others if unbeaten[1:] else option_name(unbeaten[0])
        reason = f"It leads the race, but is not shown to beat {rivals}."
        first = Pick("Highest score", best, False, reason)
    else:
        reason = "It is shown to beat every other option, on the users that both have."
        first = Pick("Most accurate", best, True, reason)
    if race.priced and not options[1:]:
        alone = f"No cheaper option stayed within {race.margin:g} of it."
        first = replace(first, reason=f"{reason} {alone}")
    if answer.most_accurate.tied:
        first = replace(answer.most_accurate, rivals=[])

    title, place = f"Cheapest within a margin of {race.margin:g}", standings.arms.index(best.id)
    if (found := cheapest_within(race, standings, [place])) is None:
        second = Pick(title, None, False, "A cost is unknown.")
    else:
        pick = next(option for option in options if option.id == standings.arms[found])
        cheaper = int((standings.costs < standings.costs[found]).sum())
        reason = f"It is {best.score - pick.score:z.3f} behind, and shown to be within the margin."
        reason = "No cheaper option is shown to be within the margin." if pick is best else reason
        reason += (
            f" The race has not ruled out {count(cheaper, 'cheaper option')}." if cheaper else ""
        )
        same = [
            one
            for one in options
            if (one.score, one.cost_per_1000) == (pick.score, pick.cost_per_1000)
        ]
        if tied := bool(same[1:]):
            reason = f"{same[0].name} and {len(same) - 1:,} more have the same score and cost."
        second = Pick(title, pick, race.finished and not (cheaper or tied), reason, tied=tied)
    if beats is False:
        first, second = (
            replace(first, title="Highest score", decided=False),
            replace(second, decided=False),
        )
    return replace(
        answer,
        margin=race.margin,
        options=options,
        beats_chance=beats,
        most_accurate=first,
        cheapest=second,
    )
