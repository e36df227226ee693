"""The model that writes a search's rewrites: what it is asked, and which replies are dropped."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from pytest_recprompt.analysis.search import REWRITES
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.data.dataset import Dataset
from pytest_recprompt.data.problem import Case, ItemId
from pytest_recprompt.engine.job import Job, Settings, solver_for
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.solver import Task
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model
from pytest_recprompt.parsing.cleanup import without_thoughts
from pytest_recprompt.prompts.chat import Chat
from pytest_recprompt.prompts.editing import Draft
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.metrics import BuiltIn
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.scores.titles import titles_of
from pytest_recprompt.text import without_middle

# All of this wording is part of the writer's cassette keys: to change it throws recordings away.
_REQUEST = """\
A language model ranks items to recommend. Here is its prompt on some problems that went badly.

{examples}

# Your task
Improve the prompt by rewriting this part of it:
```
{text}
```
Write rewrite number {number}: general instructions to put in its place, so that the model ranks \
better for all users. {approach} Name no item of these problems, use no placeholders, and do not \
change the answer's format. Use at most {words} words. Reply with the new text alone, in a code \
fence."""
# A writer at a low temperature would otherwise give the same rewrite eight times.
_APPROACHES = (
    "Find what the mistakes have in common, and give a rule that avoids it.",
    "Say what to look for in the user's history.",
    "Be as brief and direct as you can.",
    "Say which candidates to put last.",
    "Give a few short steps to follow.",
    "Keep the text, and add the one sentence that would help most.",
    "Say what the right answers have in common.",
    "Try an idea that the text does not have yet.",
)
_EXAMPLES = 3  # in each request
_LONGEST_MESSAGE, _LONGEST_REPLY, _MOST_ANSWERS = 8000, 1000, 10
_LEAST_GROWTH = 300  # characters, so that a short text can grow too
_CHARACTERS_A_WORD = 8  # generous, so that a writer that miscounts stays within the limit
_FENCE = re.compile(r"(`{3,})(?:[\w-]*[ \t]*\n)?(.*?)(?:\1|\Z)", re.DOTALL)
_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_WHOLE_NDCG = BuiltIn("ndcg", 10**6)


class _Example(NamedTuple):
    case: Case
    text: str


class Request(NamedTuple):
    """One question to the writer."""

    text: str
    place: int
    """The passage to rewrite."""
    shown: list[Case]


class Writer:
    """Asks a model for rewrites of `original`, and of the drafts that follow from it."""

    def __init__(self, model: Model, original: Draft, settings: Settings) -> None:
        self.model, self._original, self._settings = model, original, settings
        self.longest = [len(text) + max(len(text), _LEAST_GROWTH) for text in original.texts]
        """The most characters that each passage may grow to."""
        self._seen = {_essence(original.texts)}

    def requests(self, parent: Draft, passes: Iterable[CellPass], generation: int) -> list[Request]:
        """Return a generation's requests, which share out the worst problems and the passages."""
        worst, requests = self._worst_examples(passes), []
        examples = cycle(worst)
        for turn, approach in enumerate(_APPROACHES):
            number = (generation - 1) * REWRITES + turn
            place = (number + generation - 1) % len(parent.passages)
            shown = list(islice(examples, min(_EXAMPLES, len(worst))))
            text = _REQUEST.format(
                text=parent.texts[place],
                examples="\n\n".join(f"# Problem {n}\n{e.text}" for n, e in enumerate(shown, 1)),
                approach=approach,
                words=self.longest[place] // _CHARACTERS_A_WORD,
                number=number + 1,
            )
            requests.append(Request(text, place, [example.case for example in shown]))
        return requests

    def job(self, requests: Sequence[Request], generation: int) -> Job:
        """Return a cell with a problem for each request, so that it is bought like any other."""

        def ask(chat: Chat) -> list[ItemId]:
            chat.system, chat.opening = None, ""
            chat.ask(requests[int(chat.problem.user) - 1].text)
            return [1]

        unused = [{"id": number, "title": "unused"} for number in (1, 2)]
        problem = {"history": [], "candidates": unused, "positive": 1}
        problems = [{"user": str(number + 1), **problem} for number in range(REWRITES)]
        prompt = Prompt(f"{self._original.prompt.name}.generation-{generation}", ask)
        settings = dataclasses.replace(
            self._settings, metrics={"hit": None}, users=None, repeats=1, shuffle=False
        )
        cell = CellId(prompt.name, self.model.name, "rewrites")
        dataset = Dataset(cell.dataset, problems)
        return Job(cell, solver_for(prompt, self.model), dataset, settings, is_baseline=False)

    def rewrites(
        self, parent: Draft, requests: Sequence[Request], done: CellPass
    ) -> tuple[list[Draft], Counter[str]]:
        """Return the drafts that are worth running, and the reasons for dropping the others."""
        calls = [done.outcome(task).calls[0] for task in done.tasks]
        if all(call.finish_reason in (CONTEXT_OVERFLOW, REFUSAL) for call in calls):
            cause = "refused them" if calls[0].finish_reason == REFUSAL else "found them too long"
            raise RecpromptError(
                f"The writer {self.model.name!r} answered no request, as it {cause}. Choose "
                "another writer."
            )
        read = [self._read(parent, *pair) for pair in zip(requests, calls, strict=True)]
        dropped = Counter(found for found in read if isinstance(found, str))
        return [found for found in read if isinstance(found, Draft)], dropped

    def _read(self, parent: Draft, request: Request, call: Call) -> Draft | str:
        """Return the draft that a reply makes, or why it is dropped."""
        reply = without_thoughts(call.reply).replace("\r\n", "\n")
        fenced = [text for _, text in _FENCE.findall(reply) if text.strip()]
        text = (fenced[-1] if fenced else reply.replace("```", "")).strip()
        if call.finish_reason == "length":
            return "cut off"
        if not text or call.finish_reason in (CONTEXT_OVERFLOW, REFUSAL):
            return "empty"
        if len(text) > self.longest[request.place]:
            return "too long"
        if any(
            name.search(text) and not name.search(self._original.file.text)
            for name in _item_names(request.shown)
        ):
            return "quoting an item"
        if _CONTROLS.search(text) or not (draft := parent.edited(request.place, text)):
            return "not plain text"
        if _essence(draft.texts) in self._seen:
            return "repeated"
        self._seen.add(_essence(draft.texts))
        return draft

    def _worst_examples(self, passes: Iterable[CellPass]) -> list[_Example]:
        """Return the problems that lost the most, among those that a ranking could get right."""
        metric, custom = next(iter(self._settings.metrics.items()))

        def quality(row: Result) -> float:
            # A low score in clicks may only mean that the click stood high in the log.
            return row.scores[metric] if custom else _WHOLE_NDCG.score(row.grades)

        found = [
            (quality(row), done, task)
            for done in passes
            for task, row in zip(done.tasks, done.rows, strict=True)
            if task.repeat == 1 and task.case.relevant.keys() & task.case.numbers.keys()
        ]
        found.sort(key=lambda entry: entry[0])
        bad = [entry for entry in found if entry[0] < found[-1][0]] or found
        return [_example(done, task) for _, done, task in bad[: _EXAMPLES * REWRITES // 2]]


def _example(done: CellPass, task: Task) -> _Example:
    case, (messages, reply) = task.case, done.outcome(task).exchanges()[-1]
    lines = [f"[{m['role']}]\n{without_middle(m['content'], _LONGEST_MESSAGE)}" for m in messages]
    titles, grades = titles_of(case), case.relevant
    right = sorted((item for item in case.numbers if item in grades), key=lambda i: -grades[i])
    answers = [
        f"{titles[case.numbers[item] - 1]} (candidate {case.numbers[item]}, id {item})"
        for item in right[:_MOST_ANSWERS]
    ]
    lines += ["[the model's answer]", without_middle(reply, _LONGEST_REPLY)]
    return _Example(case, "\n".join([*lines, "[what should have come first]", *answers]))


def _item_names(cases: Iterable[Case]) -> Iterator[re.Pattern[str]]:
    """Yield patterns for the ids, titles and long texts of these problems' items."""
    names = {
        re.sub(r"(, (The|An?))?( \(.*\))?$", "", str(value))  # "Matrix, The (1999)"
        for case in cases
        for item in (*case.problem.history, *case.problem.candidates)
        for key, value in item.items()
        if key in ("id", "title", "name") or (isinstance(value, str) and len(value) > 30)
    }
    for name in names:
        # A short name may be an everyday word, or the number of a step.
        if len(name) > 2 or not (name.isascii() and (name.isalpha() or name.isdigit())):
            words = r"\s+".join(map(re.escape, name.split())) or "(?!)"
            flags = re.ASCII | (re.IGNORECASE if len(name) > 4 else 0)
            yield re.compile(rf"(?<!\w){words}(?!\w)", flags)


def _essence(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(" ".join(text.casefold().split()) for text in texts)
