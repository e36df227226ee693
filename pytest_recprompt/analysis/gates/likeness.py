"""Whether a run and its accepted scores were measured alike: their repeats, and their metric."""

import math
from collections.abc import Mapping, Sequence

from pytest_recprompt.analysis.gates.comparison import Comparison
from pytest_recprompt.analysis.gates.pairing import ProblemPair
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import CellId


def like_repeats(
    problems: Sequence[ProblemPair], now: Conditions, before: Conditions
) -> list[ProblemPair]:
    """Keep the repeats that both sides have, and that showed the candidates in the same order.

    The first repeat is never shuffled. A later one can differ from it in score, through the
    order, and in cost, through a provider's cache.
    """
    orders_differ = before.shuffle is not None and bool(now.shuffle) != before.shuffle
    return [
        problem.up_to(1 if orders_differ else min(rows[-1].repeat for rows in problem))
        if problem.is_complete
        else problem
        for problem in problems
    ]


def has_repeats_of_unknown_order(comparison: Comparison) -> bool:
    """Return whether later repeats are compared that may have been shuffled on one side only."""
    return any(
        comparison.conditions[pair][1].shuffle is None and now.calls != before.calls
        for pair, problems in comparison.cells.items()
        for own, theirs in problems
        for now, before in zip(own[1:], theirs[1:], strict=False)
    )


def metric_has_changed(
    comparison: Comparison, pair: tuple[CellId, CellId], accepted: AcceptedCell
) -> bool:
    """Return whether a custom metric now gives another score to a ranking that it scored before."""
    metric, problems = comparison.claim.metric, _with_random_scores(comparison, pair)
    now, before = (side.random_scores.get(metric, {}) for side in comparison.conditions[pair])
    # An edit to a problem may change its scores, so edited ones count only where few others remain.
    unedited = [problem for problem in problems if not problem.is_edited]
    checked = unedited if 10 * len(unedited) >= len(problems) else problems
    if not all(
        math.isclose(new, old, rel_tol=1e-5, abs_tol=1e-9)
        for problem in checked
        # A larger dataset scores fewer rankings of each problem.
        for new, old in zip(now[problem.first.id], before[problem.first.id], strict=False)
    ):
        return True
    rows = [row for problem in comparison.cells[pair] for row in problem.own]
    return any(
        old.problem == new.problem and metric in old.rescored(new)
        for old, new in accepted.same_rankings(rows, comparison.k)
    )


def cannot_check_metric(comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]) -> bool:
    """Return whether a change to a custom metric could have gone unnoticed.

    Older releases accepted no scores of random rankings. The metric is then known to be the same
    only as far as every ranking and its score are the accepted ones.
    """
    metric, k = comparison.claim.metric, comparison.k
    if built_in(metric, k):
        return False
    for pair, problems in comparison.cells.items():
        if _with_random_scores(comparison, pair):
            continue
        rows = [row for problem in problems if problem.is_complete for row in problem.own]
        same = accepted[pair[1]].same_rankings(rows, k)
        if sum(metric not in old.rescored(new) for old, new in same) < len(rows):
            return True
    return False


def _with_random_scores(comparison: Comparison, pair: tuple[CellId, CellId]) -> list[ProblemPair]:
    """Return the problems whose random rankings the claim's metric has scored on both sides."""
    metric = comparison.claim.metric
    now, before = (side.random_scores.get(metric, {}) for side in comparison.conditions[pair])
    shared = now.keys() & before.keys()
    return [problem for problem in comparison.cells[pair] if problem.first.id in shared]
