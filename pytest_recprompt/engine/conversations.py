"""A cell's conversations: a few for its report, and those that a user asks to see.

Cassettes hold no requests, so a prompt's conversation is replayed to be shown.
"""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from textwrap import indent

from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.solver import Exchange, problem_name
from pytest_recprompt.prompts.phrases import EXAMPLE
from pytest_recprompt.scores.results import Conversation, Held, Result, Why
from pytest_recprompt.scores.titles import titles_of
from pytest_recprompt.text import count, printable, printable_lines, without_middle

Turns = list[tuple[str, str]]

_MOST_TURNS = 24
_LARGE_STUDY = 200  # cells
_ROOM, _SHORTEST, _LONGEST = 1_000_000, 1200, 20_000  # characters of one text, over all cells


def held_by(cell: CellPass, held: Held) -> Iterator[Conversation]:
    """Yield the conversations for the reports.

    The sample is the first failures, and the largest disagreements beside the baseline's own.
    """
    if held == "none":
        return
    settings, rows = cell.job.settings, [row for row in cell.rows if row.repeat == 1]
    most = 1 if settings.cells > _LARGE_STUDY else 2
    room = _LONGEST if held == "all" else _ROOM // settings.cells
    longest = min(max(room, _SHORTEST), _LONGEST)
    metric, baseline = next(iter(settings.metrics)), cell.baseline
    theirs = (baseline or cell).rows

    def gap(place: int) -> tuple[float, int]:
        row, other = rows[place], theirs[place]
        moved = abs((row.rank or 0) - (other.rank or 0))
        return abs(row.scores[metric] - other.scores[metric]), moved

    def conversation(side: CellPass, place: int, why: Why) -> Conversation:
        task = cell.tasks[place]
        return Conversation(
            **side.job.id._asdict(),
            user=task.case.problem.user,
            id=task.case.problem.id,
            why=why,
            candidates=titles_of(task.case) if why in ("failure", "disagreement") else [],
            turns=abridged(transcript(side.outcome(task).exchanges()), longest),
        )

    failures = [place for place, row in enumerate(rows) if not row.ranked][:most]
    differing = [place for place, row in enumerate(rows) if row.ranked and any(gap(place))]
    sampled = sorted([*failures, *nlargest(most, differing, key=gap)])
    for place in sampled:
        yield conversation(cell, place, "failure" if place in failures else "disagreement")
        if baseline:
            yield conversation(baseline, place, "baseline")
    if held == "all":
        rest = (conversation(cell, n, "all") for n in range(len(rows)) if n not in sampled)
        yield from (chat for chat in rest if chat.turns)


def shows_example(cell: CellPass) -> bool:
    """Return whether the requests have the paper's inverted format example."""
    # A prompt may treat an odd problem otherwise, such as one with no history, so look at three.
    places = sorted({0, len(cell.tasks) // 2, len(cell.tasks) - 1})
    exchanges = (pair for place in places for pair in cell.outcome(cell.tasks[place]).exchanges())
    sent = (turn for turns, _ in exchanges for turn in turns)
    return any(EXAMPLE in turn["content"] for turn in sent)


def show(cell: CellPass, name: str) -> Iterator[str]:
    """Yield lines with the conversation and the ranking of a problem, or of each of a user's."""
    for task, row in zip(cell.tasks, cell.rows, strict=True):
        if name not in (row.user, row.id):
            continue
        yield from ("", printable(f"---- {cell.job.id}, {_name(task.case, row)} ----"))
        for role, text in transcript(cell.outcome(task).exchanges()):
            # Indented, so that no reply can pass for one of our own lines.
            yield printable(f"[{role}]")
            yield from indent(printable_lines(text), "  ").split("\n")
        yield "[ranking]"
        titles, grades = titles_of(task.case), dict(row.grades)
        rest = " (as given)" if cell.job.solver.fallback == "given" else " (at random)"
        for place, number in enumerate(row.ranking or [], 1):
            shown = task.order.index(number) + 1 if task.order else number
            line = f"  {place:2}. [{shown}] {titles[number - 1]}"
            line += rest if place > (row.ranked or 0) else ""
            if grade := grades.get(place):
                line += f"  <- relevant, grade {grade}"
            yield printable(line)
        for number in (number for number, _ in row.unranked_relevant if number):
            yield printable(f"  Not ranked: {titles[number - 1]}  <- relevant, so a miss")


def _name(case: Case, row: Result) -> str:
    name = f"user {row.user}" + ("" if row.id == row.user else f", {problem_name(case.problem)}")
    return f"{name}, repeat {row.repeat}" if row.repeat > 1 else name


def transcript(exchanges: Iterable[Exchange]) -> Turns:
    """Join requests and replies into one conversation, without the turns that they repeat."""
    turns: Turns = []
    before: Turns = []
    for messages, reply in exchanges:
        sent = [(message["role"], message["content"]) for message in messages]
        pairs = enumerate(zip(sent, before, strict=False))
        same = next((n for n, (a, b) in pairs if a != b), min(len(sent), len(before)))
        if same == len(sent):
            turns.append(("note", "Asked again."))
        elif same < len(before):
            turns.append(("note", f"A new chat, which keeps the first {count(same, 'message')}."))
        turns += [*sent[same:], ("assistant", reply)]
        before = [*sent, ("assistant", reply)]
    return turns


def abridged(turns: Turns, longest: int) -> Turns:
    turns = [(role, without_middle(text, longest)) for role, text in turns]
    if (more := len(turns) - _MOST_TURNS) > 1:
        half = _MOST_TURNS // 2
        turns = [*turns[:half], ("note", f"{more:,} messages are left out."), *turns[-half:]]
    return turns
