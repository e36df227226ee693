"""From a ranking and the calls behind it to a row of results."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.data.problem import Case
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Price
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import Result, total_cost, total_tokens


def candidate_numbers(case: Case, ids: Iterable[Any], source: str) -> list[int]:
    numbers = case.numbers
    if isinstance(ids, str | Mapping | set | frozenset) or not isinstance(ids, Iterable):
        raise RecpromptError(
            f"{source} returned a {type(ids).__name__}. Return a list of candidate ids, best first."
        )
    ranked = []
    for item in ids:
        try:
            ranked.append(numbers[item])
        except (KeyError, TypeError):
            raise RecpromptError(
                f"{source} returned {item!r:.80}, which is not a candidate's id. "
                f"Return ids such as {next(iter(numbers))!r}, not numbers or items."
            ) from None
    return list(dict.fromkeys(ranked))


def score(
    case: Case,
    ranked: list[int],
    calls: Sequence[Call],
    *,
    k: int,
    prompt: str,
    model: str | None,
    price: Price | None,
    attempts: int = 1,
    finish_reason: str | None = None,
) -> Result:
    whole = len(ranked) == len(case.numbers)
    ranking = ranked if whole else list(dict.fromkeys(ranked + case.shuffle))
    rank = ranking.index(case.positive or 0) + 1
    # Code that calls nothing can be told from its earlier self by its ranking alone.
    made = "".join(sorted([call.key for call in calls])) or str(ranked)
    return Result(
        dataset=case.dataset,
        user=case.problem.user,
        user_type=case.problem.user_type,
        model=model,
        prompt=prompt,
        rank=rank,
        ndcg=metrics.ndcg(rank, k),
        hit=metrics.hit(rank, k),
        ranking=ranking,
        positive=case.positive,
        ranked=len(ranked),
        attempts=attempts,
        finish_reason=finish_reason,
        latency=round(sum([call.latency for call in calls], 0.0), 3),
        input_tokens=total_tokens([call.input_tokens for call in calls]),
        output_tokens=total_tokens([call.output_tokens for call in calls]),
        cost=total_cost([call.cost(price) for call in calls]),
        problem=case.digest,
        calls=hashlib.sha256(made.encode()).hexdigest()[:12],
    )
