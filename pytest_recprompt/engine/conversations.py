"""A cell's conversations: a few for its report, and those that a user asks to see.

Cassettes hold no requests, so a prompt's conversation is replayed to be shown.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import nlargest
from textwrap import indent

from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.solver import Exchange, problem_name
from pytest_recprompt.prompts.phrases import EXAMPLE
from pytest_recprompt.scores.results import Conversation, Held, Result, Why
from pytest_recprompt.scores.titles import titles_of
from pytest_recprompt.text import count, printable, printable_lines, without_middle

Turns = list[tuple[str, str]]
Standings = list[tuple[float, int, bool]]
"""For each problem of a cell: its score, its first relevant place, and whether it was ranked."""
Summary = tuple[str, str, Standings]
"""A cell's name, its baseline's name and its standings, as plain data for another process."""
Late = dict[str, list[Conversation]]
"""By study, the conversations that could be chosen only after the last cell."""

_MOST_TURNS = 24
_LARGE_STUDY = 200  # cells
_ROOM, _SHORTEST, _LONGEST = 1_000_000, 1200, 20_000  # characters of one text, over all cells


def held_by(cell: CellPass, held: Held) -> Iterator[Conversation]:
    """Yield the conversations for the reports.

    The sample is the first failures, and the largest disagreements beside the baseline's own.
    """
    if held == "none":
        return
    ours = _standings(cell)
    sample = _sample(ours, _standings(cell.baseline) if cell.baseline else ours, cell.job)
    yield from _conversations(cell, sample, held)
    if cell.baseline:
        yield from _conversations(cell.baseline, dict.fromkeys(sample, "baseline"), held)
    if held == "all":
        rest = (place for place in range(len(ours)) if sample.get(place) != "failure")
        everyones = _conversations(cell, dict.fromkeys(rest, "all"), held)
        yield from (chat for chat in everyones if chat.turns)


class Pairs:
    """Joins cells with their baselines, when they run in any order and in any process."""

    def __init__(self, held: Held) -> None:
        self._held = held
        self._kept: dict[str, CellPass] = {}
        """The baselines, and the cells whose baseline had not run in this process."""

    def add(self, cell: CellPass) -> None:
        """Give a cell its baseline's pass, or else keep it for `late_conversations`."""
        job = cell.job
        cell.baseline = self._kept.get(_name_of(job.baseline))
        if self._held != "none" and (job.is_baseline or (job.baseline and not cell.baseline)):
            self._kept[_name_of(job)] = cell

    def late_conversations(self, exchange: Callable[[list[Summary]], list[Summary]]) -> Late:
        """Return this process's side of the disagreements that `held_by` missed.

        `exchange` takes this process's summaries, and returns those of all the processes.
        """
        kept = self._kept.items()
        summaries = exchange([(name, _name_of(c.job.baseline), _standings(c)) for name, c in kept])
        standings = {name: found for name, _, found in summaries}
        late: Late = {}
        for name, baseline, ours in summaries:
            for side in (name, baseline) if baseline in standings else ():
                if cell := self._kept.get(side):
                    sample = _sample(ours, standings[baseline], cell.job)
                    sample = sample if side == name else dict.fromkeys(sample, "baseline")
                    chats = _conversations(cell, sample, self._held)
                    late.setdefault(cell.job.settings.study, []).extend(chats)
        return late


def _name_of(job: Job | None) -> str:
    return ascii((job.settings.study, *job.id)) if job else ""


def _standings(cell: CellPass) -> Standings:
    metric, rows = next(iter(cell.job.settings.metrics)), cell.rows
    return [(r.scores[metric], r.rank or 0, bool(r.ranked)) for r in rows if r.repeat == 1]


def _sample(ours: Standings, theirs: Standings, job: Job) -> dict[int, Why]:
    """Return the places of the first failures, and of the largest disagreements."""
    most = 1 if job.settings.cells > _LARGE_STUDY else 2
    failures = [place for place, (*_, is_ranked) in enumerate(ours) if not is_ranked][:most]
    gaps = {
        place: (abs(score - theirs[place][0]), abs(rank - theirs[place][1]))
        for place, (score, rank, is_ranked) in enumerate(ours)
        if is_ranked
    }
    largest = [place for place in nlargest(most, gaps, key=gaps.__getitem__) if any(gaps[place])]
    return {
        place: "failure" if place in failures else "disagreement" for place in failures + largest
    }


def _conversations(cell: CellPass, chosen: Mapping[int, Why], held: Held) -> Iterator[Conversation]:
    room = _LONGEST if held == "all" else _ROOM // cell.job.settings.cells
    for place, why in chosen.items():
        task = cell.tasks[place]
        # After its test, a prompt may lack the fixtures that it needs.
        if not (outcome := cell.outcome(task)).error:
            yield Conversation(
                **cell.job.id._asdict(),
                user=task.case.problem.user,
                id=task.case.problem.id,
                why=why,
                candidates=titles_of(task.case) if why in ("failure", "disagreement") else [],
                turns=abridged(
                    transcript(outcome.exchanges()), min(max(room, _SHORTEST), _LONGEST)
                ),
            )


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
