"""Scoring a solver's outcome as a row of results."""

import dataclasses
import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import SupportsFloat

from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.job import Job, Settings
from pytest_recprompt.engine.solver import Outcome, Task, explained
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.accepted import RandomScores
from pytest_recprompt.scores.clicks import CLICKS, Bias, Logged, clicks, place_clicks
from pytest_recprompt.scores.metrics import BuiltIn, CustomMetric, Grades, Metric, built_in
from pytest_recprompt.scores.results import Result, total_cost, total_tokens

_RANDOM_RANKINGS = 1000  # at least, over all of a dataset's problems
_LARGEST_SCORE = 1e100  # the statistics square scores and sum them, which must not overflow


def make_row(job: Job, task: Task, outcome: Outcome) -> Result:
    case, ranked, calls = outcome.case, outcome.ranked, outcome.calls
    problem, ranking = case.problem, ranked
    if len(ranked) < len(case.numbers) and job.solver.fallback != "none":
        rest = case.numbers.values() if job.solver.fallback == "given" else case.shuffle
        ranking = list(dict.fromkeys([*ranked, *rest]))
    grades, unranked_relevant = _grades(case, ranking)
    ndcg, hit, known = _built_in_scores(job.settings, grades)
    scores = known.copy()
    for name, custom in job.settings.metrics.items():
        if custom:
            scores[name] = _custom_score(custom, case, ranking)
    logged = None
    if bias := Bias.of(case.click_log):
        relevant = ((case.numbers[i], g) for i, g in case.relevant.items() if i in case.numbers)
        clicked = place_clicks(relevant, case.positions, ranking)
        logged = Logged(clicked, case.positions, *case.click_weights or ())
        if case.click_weights:
            scores[CLICKS] = float(clicks(clicked, bias.curves[0]))
    # Code that calls nothing can be told from its earlier self by its ranking alone.
    made = "".join(sorted([call.key for call in calls])) or str(ranked)
    return Result(
        dataset=case.dataset,
        id=problem.id,
        repeat=task.repeat,
        shown_at=_shown_at(task) if job.solver.makes_calls else None,
        user=problem.user,
        user_type=problem.user_type,
        segments=problem.segments,
        model=job.id.model,
        prompt=job.id.prompt,
        rank=grades[0][0],
        ndcg=ndcg,
        hit=hit,
        scores=scores,
        grades=grades,
        ranking=ranking,
        unranked=len(case.numbers) - len(ranking),
        unranked_relevant=unranked_relevant,
        positive=case.positive,
        ranked=len(ranked),
        attempts=outcome.attempts,
        finish_reason=outcome.finish_reason,
        unreadable=outcome.unreadable,
        cut_off=outcome.cut_off,
        unknown_ids=outcome.unknown_ids,
        answer_entries=max(outcome.known_ids, len(ranked)) + outcome.unknown_ids,
        latency=None if (seconds := outcome.latency) is None else round(seconds, 3),
        input_tokens=total_tokens([call.input_tokens for call in calls]),
        retry_tokens=total_tokens([call.input_tokens for call in outcome.retries]),
        output_tokens=total_tokens([call.output_tokens for call in calls]),
        cost=total_cost([call.cost(job.solver.price) for call in calls]),
        problem=case.digest,
        calls=hashlib.sha256(made.encode()).hexdigest()[:12],
        logged=logged,
    )


def score_random_rankings(
    cases: Sequence[Case], settings: Settings
) -> tuple[dict[Metric, float], RandomScores]:
    """Score random rankings on the custom metrics.

    Return each metric's mean over users, and the single scores of the first problems.
    """
    each = math.ceil(_RANDOM_RANKINGS / len(cases))
    chance, random_scores = {}, {}
    for custom in filter(None, settings.metrics.values()):
        by_user, by_problem = defaultdict(list), dict[str, list[float]]()
        for case in cases:
            # Rotations of a random order are random too, and give each candidate each place.
            order = case.shuffle
            starts = _rotations(len(order))[:each]
            scores = [_custom_score(custom, case, order[n:] + order[:n]) for n in starts]
            by_user[case.problem.user].append(fmean(scores))
            if len(by_problem) < _RANDOM_RANKINGS:
                by_problem[case.problem.id] = [float(f"{score:.7g}") for score in scores]
        chance[custom.name] = fmean(map(fmean, by_user.values()))
        random_scores[custom.name] = by_problem
    return chance, random_scores


def label_free_metrics(cases: Sequence[Case], settings: Settings) -> tuple[Metric, ...]:
    """Return the custom metrics whose scores stay the same if other candidates are relevant."""

    def is_same(metric: CustomMetric, case: Case) -> bool:
        others = {item: 1 for item in case.numbers if item not in case.relevant}
        both = case, dataclasses.replace(case, relevant=others)
        try:
            return len({_custom_score(metric, version, case.shuffle) for version in both}) == 1
        except RecpromptError:
            return False

    customs, sample = filter(None, settings.metrics.values()), cases[:_RANDOM_RANKINGS]
    return tuple(m.name for m in customs if all(is_same(m, case) for case in sample))


@lru_cache(2**10)
def _rotations(size: int) -> list[int]:
    """Return the numbers below `size` in bit-reversed order, so that any first few are spread out.

    Accepted scores hold the scores of these rotations: never change the order.
    """
    return sorted(range(size), key=lambda start: f"{start:032b}"[::-1])


@lru_cache(2**12)
def _built_in_scores(
    settings: Settings, grades: Grades
) -> tuple[float, float, dict[Metric, float]]:
    """nDCG and Hit at k, and the study's metrics in their order, with 0 for users' own."""
    k = settings.k
    scores = {
        name: metric.score(grades) if (metric := built_in(name, k)) else 0.0
        for name in settings.metrics
    }
    return BuiltIn("ndcg", k).score(grades), BuiltIn("hit", k).score(grades), scores


def _shown_at(task: Task) -> int | None:
    numbers, grades = task.case.numbers, task.case.relevant
    if not task.order or not (shown := [item for item in numbers if item in grades]):
        return None
    return task.order.index(numbers[max(shown, key=grades.__getitem__)]) + 1


def _grades(case: Case, ranking: list[int]) -> tuple[Grades, Grades]:
    """Return the relevant items' places, and the numbers of the relevant candidates with none."""
    if case.positive and case.positive in ranking:
        return ((ranking.index(case.positive) + 1, max(case.relevant.values())),), ()
    relevant = [(case.numbers.get(item, 0), grade) for item, grade in case.relevant.items()]
    placed = [(ranking.index(number) + 1, grade) for number, grade in relevant if number in ranking]
    absent = sorted((number, grade) for number, grade in relevant if number not in ranking)
    unplaced = [(None, grade) for grade in sorted(grade for _, grade in absent)]
    return (*sorted(placed), *unplaced), tuple(pair for pair in absent if pair[0])


def _custom_score(metric: CustomMetric, case: Case, ranking: list[int]) -> float:
    problem = dataclasses.replace(case.problem.copy(), relevant=dict(case.relevant))
    try:
        score = metric([problem.candidates[number - 1] for number in ranking], problem)
        if not isinstance(score, SupportsFloat) or not abs(float(score)) <= _LARGEST_SCORE:
            raise RecpromptError(
                f"It returned {score!r:.80}. Return a finite number, between "
                f"{-_LARGEST_SCORE:g} and {_LARGEST_SCORE:g}."
            )
        return float(score)
    except Exception as error:
        raise explained(f"Metric {metric.name!r}", problem, error, {}) from None
