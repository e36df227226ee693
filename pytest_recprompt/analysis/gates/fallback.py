"""Telling what a model ranked from what the fallback ranked in its place."""

from msgspec.structs import replace

from pytest_recprompt.analysis.gates.comparison import Comparison
from pytest_recprompt.analysis.gates.pairing import ProblemPair
from pytest_recprompt.scores.results import Result, score_of

_NEARLY_ALL = 0.9


def mostly_failed(comparison: Comparison) -> str | None:
    """Describe a cell that the claim speaks for, and whose scores are mostly the fallback's.

    That is one which fails on nearly all its problems. For `no_worse_than` it is also one which
    answers under half as many as its reference, since a good fallback would hide that loss.
    """
    side = _favoured_side(comparison)
    for pair, problems in comparison.cells.items():
        rows = [
            row for problem in (comparison.whole or comparison).cells[pair] for row in problem[side]
        ]
        if rows and (rate := sum(row.ranked == 0 for row in rows) / len(rows)) >= _NEARLY_ALL:
            return f"{pair[side]} ranked nothing on {rate:.0%} of its problems"
        if comparison.claim.relation != "no_worse_than":
            continue
        compared = [problem for problem in problems if problem.is_complete]
        own, theirs = (
            [row.ranked != 0 for problem in compared for row in problem[index]] for index in (0, 1)
        )
        if 2 * sum(own) < sum(theirs):
            return (
                f"{pair[0]} ranked nothing on {1 - sum(own) / len(own):.0%} of the problems, "
                f"against {1 - sum(theirs) / len(theirs):.0%} for {comparison.reference}"
            )
    return None


def without_fallback_wins(comparison: Comparison) -> Comparison | None:
    """Return the comparison with a tie wherever either side's win is the fallback's.

    None stands for no such comparison being needed: only the given order can know something that
    the model does not, and a random one scores as chance does.
    """
    side, metric, k = _favoured_side(comparison), comparison.claim.metric, comparison.k
    if not any(
        comparison.conditions[pair][side].fallback == "given"
        and any(_is_fallbacks(row) for problem in problems for row in problem[side])
        for pair, problems in comparison.cells.items()
    ):
        return None

    def tied(row: Result, other: Result) -> Result:
        winner = max(row, other, key=lambda result: score_of(result, metric, k) or 0)
        if not _is_fallbacks(winner):
            return row
        return replace(row, scores=other.scores, grades=other.grades)

    def with_ties(problem: ProblemPair) -> ProblemPair:
        others = {row.repeat: row for row in problem.theirs}
        own = [tied(row, others.get(row.repeat, row)) for row in problem.own]
        return ProblemPair(own, problem.theirs)

    return comparison.edited(with_ties)


def _favoured_side(comparison: Comparison) -> int:
    """Return the index in each pair of the side that the claim says is good."""
    return 1 if comparison.claim.relation == "loses_to" else 0


def _is_fallbacks(row: Result) -> bool:
    """Return whether the model left every relevant candidate for the fallback to place."""
    return row.ranked is not None and row.ranked < (row.rank or 1)
