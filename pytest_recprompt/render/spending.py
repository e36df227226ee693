"""What recording would buy, and what a run has spent, as lines for a terminal."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pytest_recprompt.engine.planning.estimator import CONFIDENCE
from pytest_recprompt.engine.planning.plans import CellPlan, cost_range
from pytest_recprompt.engine.recording import Coordinator
from pytest_recprompt.llm.limiter import Traffic
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import count, printable, usd

_MOST_CELLS = 20
_HEADINGS = ("calls", "reused", "input tokens", "output tokens", "USD", f"{CONFIDENCE:.0%} range")


def plan_lines(
    plans: Sequence[CellPlan], budget: float | None, *, in_batches: bool, every_cell: bool
) -> Iterator[str]:
    """Yield the cells that lack calls, a table by model, and how the cost meets the budget."""
    if not (lacking := [plan for plan in plans if plan.calls or plan.reused]):
        yield f"Nothing to record in {count(len(plans), 'cell')}."
        return
    yield f"Calls are missing in {len(lacking):,} of {count(len(plans), 'cell')}:"
    shown = lacking if every_cell else lacking[:_MOST_CELLS]
    yield from (f"  {plan.name}, {plan.calls:,} to buy" for plan in shown)
    if len(shown) < len(lacking):
        yield f"  and {len(lacking) - len(shown):,} more"
    yield from ("", *_plan_table(lacking), "")
    yield "Tokens and cost are estimates. The range is meant to hold the cost nine times in ten."
    if retries := sum(plan.retries for plan in lacking):
        yield f"The calls include about {retries:,} to ask again after an unreadable answer."
    if pending := sum(plan.pending for plan in lacking):
        yield f"Pending batches hold {pending:,} of the calls. A batch run collects those."
    if guessed := sum(plan.is_guessed for plan in lacking):
        yield (
            f"Retries and reply lengths are a guess in {count(guessed, 'cell')} with no user "
            "recorded. For a closer plan, record users=5 first."
        )
    if cut_short := sum(plan.cut_short for plan in lacking):
        yield (
            f"For {count(cut_short, 'problem')}, later calls depend on a reply that is not "
            "recorded yet, so the cost and its range leave them out."
        )
    yield from sorted({f"warning: {plan.notice}" for plan in lacking if plan.notice})
    if (cost := total_cost(plan.cost for plan in lacking)) is None:
        yield "A cost is unknown, as litellm lists no price for its model. Give the model a price=."
    elif budget is not None and in_batches:
        is_over = (total_cost(plan.batch_cost for plan in lacking) or 0) > budget
        yield f"In batches, that is {'over' if is_over else 'within'} the budget of {budget:g} USD."
    elif budget is not None:
        yield f"That is {'over' if cost > budget else 'within'} the budget of {budget:g} USD."
        if cost <= budget < max(cost_range(lacking) or [0]):
            yield "The top of the range is over it, so the budget may stop the recording."


def _plan_table(plans: Sequence[CellPlan]) -> list[str]:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    by_model = defaultdict(list)
    for plan in plans:
        by_model[plan.account].append(plan)
    has_batches = any(plan.can_batch for plan in plans)
    headings = [*_HEADINGS, "USD in batches"] if has_batches else _HEADINGS
    numbers = (Column(heading, justify="right") for heading in headings)
    table = Table("model", *numbers, box=None, pad_edge=False)
    for name, group in [*by_model.items(), ("total", plans)]:
        parts = ((plan.calls, plan.reused, plan.input_tokens, plan.output_tokens) for plan in group)
        sums = (f"{sum(column):,.0f}" for column in zip(*parts, strict=True))
        bounds = " to ".join(map(usd, cost_range(group) or [None]))
        costs = [usd(total_cost(plan.cost for plan in group)), bounds]
        if any(plan.can_batch for plan in group):
            costs.append(usd(total_cost(plan.batch_cost for plan in group)))
        elif has_batches:
            costs.append("no batches" if any(plan.calls for plan in group) else usd(0))
        table.add_row(Text(printable(name)), *sums, *costs)
    lines = Console(width=10_000, force_jupyter=False).render_lines(table, pad=False)
    return ["".join(part.text for part in line) for line in lines]


def spending_lines(coordinator: Coordinator) -> Iterator[str]:
    """Yield what this run has spent, and what is still on order or was stopped by the budget."""
    limiter = coordinator.limiter
    used = {
        name: account
        for name, account in sorted(limiter.traffic.items())
        if account.bought or account.broken
    }
    if used:
        yield f"Spent in this run: {spending(used.values())}."
    elif not limiter.batches:
        yield "This run spent nothing."
    if len(used) > 1:
        yield from (f"  {name}: {spending([account])}" for name, account in used.items())
    if estimated := sum(account.estimated for account in used.values()):
        yield f"That includes estimates for {count(estimated, 'call')} that gave no token counts."
    if pending := len(limiter.batches):
        owed = sum(batch.expected for batch in limiter.batches.values())
        cost = f", for about {usd(owed)} USD" if owed else ""
        yield f"Ordered and not collected: {pending:,} batch{'es' * (pending > 1)}{cost}."
    if reused := coordinator.purchases.reused:
        yield f"Reused for free: {count(reused, 'call')} of other cells."
    if limiter.had_batches:
        yield "Batches count at half price here. Reports and gates use the standard price."
    else:
        yield "The tables show the cost of all the recorded calls, whichever run paid for them."
    if limiter.over_budget:
        left = coordinator.calls_left()
        yield (
            f"The budget of {limiter.budget:g} USD stopped the recording"
            + (f", about {count(left, 'call')} short." if left else ".")
            + " Every reply is kept."
        )
        yield "To go on, run the same command again: a budget covers one run."
    if resumed := len(coordinator.journal.resumed):
        yield (
            f"Kept {count(resumed, 'cell')} that an unfinished rewrite had already replaced. "
            f"{coordinator.journal.path} listed them."
        )


def spending(traffic: Collection[Traffic]) -> str:
    """Return the accounts' total, as in "0.52 USD on 300 calls"."""
    spent = sum(account.spent for account in traffic)
    unpriced = sum(account.unpriced for account in traffic)
    bought = sum(account.bought for account in traffic)
    broken = sum(account.broken for account in traffic)
    calls = count(bought, "call")
    if broken:
        calls = f"{calls} and {broken:,}" if bought else count(broken, "call")
        calls += " that broke off"
    if unpriced and not spent:
        return f"an unknown amount on {calls}"
    rest = f", leaving out {unpriced:,} of unknown cost" if unpriced else ""
    return f"{usd(spent)} USD on {calls}{rest}"
