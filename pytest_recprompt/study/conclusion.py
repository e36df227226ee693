"""What follows a cell's last problem, and a study's last cell: accepting, reporting and pruning."""

import marshal
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import force_setattr, replace

from pytest_recprompt.analysis.run import CellRun, GateRun, Run
from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import cassette_path, prune
from pytest_recprompt.cassettes.changes import edit
from pytest_recprompt.engine import conversations
from pytest_recprompt.engine.datasets import Problems
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import decode_json, path_name
from pytest_recprompt.scores.accepted import Conditions, accept, read_accepted
from pytest_recprompt.scores.clicks import Requests
from pytest_recprompt.scores.results import CellId, CellResult, Conversation, Held, Result
from pytest_recprompt.scores.titles import Titles
from pytest_recprompt.text import count, listed

if TYPE_CHECKING:
    from pytest_recprompt.analysis.report import Report

_RECURRING_TEXTS = (
    "dataset",
    "user",
    "user_type",
    "model",
    "prompt",
    "finish_reason",
    "problem",
    "id",
)
_RECURRING_VALUES = "scores", "grades", "segments", "ndcg", "hit"


class Note(NamedTuple):
    """Something to tell the user beside a report. An error fails the run."""

    text: str
    level: Literal["warning", "error"] | None = None

    def __str__(self) -> str:
        return f"{self.level}: {self.text}" if self.level else self.text


class CellOutput(msgspec.Struct, kw_only=True):
    """A cell that has run, as plain data that can travel from a worker to the controller."""

    cell: CellRun
    """Its entry in run.json."""
    rows: list[Result]
    left_out: list[str]
    """The ids of the problems that `users=` kept out of the run."""
    header: Header
    conversations: list[Conversation]
    titles: str
    """Its dataset's `Titles`, packed."""
    requests: list[Requests]
    notes: list[Note]
    unused: list[str] | None = None
    """The keys of the calls that pruning may drop."""
    shown: list[str] = []
    """The lines of `--recprompt-show`."""

    @classmethod
    def of(cls, done: CellPass, problems: Problems, path: Path, mode: Mode, held: Held) -> Self:
        job, result = done.job, CellResult(done.rows)
        left_out = [task.case.problem.id for task in problems.left_out if task.repeat == 1]
        cell = CellRun(
            **job.id._asdict(),
            users=result.users,
            problems=result.problems,
            shared_cost=done.shared_cost,
            nothing_relevant=problems.nothing_relevant,
            given_order=problems.retriever_order,
            shows_example=bool(job.id.model) and conversations.shows_example(done),
            chance=problems.chance,
            conditions=conditions_of(job, problems),
        )
        return cls(
            cell=cell,
            notes=list(_cassette_notes(done, path, mode, len(left_out))),
            rows=done.rows,
            left_out=left_out,
            header=done.header(),
            conversations=list(conversations.held_by(done, held)),
            titles=problems.titles(),
            requests=problems.requests,
        )

    @classmethod
    def decoded(cls, text: str) -> Self:
        """Read a worker's output. Rows share their equal values, which halves their memory."""
        output, seen = decode_json(text, cls), dict[bytes, object]()
        for row in output.rows:
            for field in _RECURRING_TEXTS:
                if value := getattr(row, field):
                    force_setattr(row, field, sys.intern(value))
            for field in _RECURRING_VALUES:  # unlike ==, marshal's bytes tell 0.0 from -0.0
                value = getattr(row, field)
                force_setattr(row, field, seen.setdefault(marshal.dumps(value, 2), value))
            if row.ranking:  # a copy has no spare places
                force_setattr(row, "ranking", row.ranking[:])
        # The cells of a dataset send the same titles, and many of the same messages.
        output.titles = sys.intern(output.titles)
        for messages in output.header.requests:
            for message in messages:
                message["content"] = sys.intern(message["content"])
        for chat in output.conversations:
            chat.turns[:] = [(role, sys.intern(text)) for role, text in chat.turns]
        return output

    def result(self) -> CellResult:
        return CellResult(list(self.rows), self.cell.shared_cost)


def conditions_of(job: Job, problems: Problems) -> Conditions:
    """Return how a cell's scores are measured, which decides what they can be compared with."""
    return Conditions(
        shuffle=job.settings.shuffle,
        fallback=job.solver.fallback,
        random_scores=problems.random_scores,
        bias=problems.bias,
        label_free=problems.label_free,
    )


def _cassette_notes(done: CellPass, path: Path, mode: Mode, left_out: int) -> Iterator[Note]:
    cassette = done.source.cassette
    if cassette.has_conflict:
        yield Note(
            f"{path} has merge-conflict markers. Both sides were read. "
            "Recording the cell tidies it, and buys nothing.",
            "warning",
        )
    if ambiguous := cassette.ambiguous():
        yield Note(
            f"{path} has two different replies for {count(ambiguous, 'call')}, as after a merge. "
            "Each problem plays one whole conversation, the later rewrite's if there is one. "
            "--recprompt-prune drops the replies that do not play.",
            "warning",
        )
    is_unplayed = mode != "rewrite" and cassette.calls and not cassette.played
    if is_unplayed and (warning := done.job.solver.unplayed_warning(path)):
        yield Note(warning, "warning")
    if mode == "rewrite" and left_out and (kept := len(cassette.unplayed())):
        yield Note(
            f"Kept {count(kept, 'older call')} in {path}: users= leaves "
            f"{count(left_out, 'problem')} out of this rewrite."
        )


def search_name(study: str) -> str:
    """Return the name under which a study's searches for a better prompt are recorded."""
    return f"{study}.improve"


class Conclusion:
    """A study's run, filled in with its cells' outputs. Each step adds to `notes`.

    `cassettes` is the folder of the recordings, and `accepted` the file of the accepted scores.
    """

    def __init__(
        self, run: Run, outputs: Mapping[CellId, CellOutput], cassettes: Path, accepted: Path
    ) -> None:
        self.run, self._cassettes, self._accepted = run, cassettes, accepted
        self.outputs = {cell.id: outputs[cell.id] for cell in run.cells if cell.id in outputs}
        """In the grid's order, as are `rows`."""
        self.rows = [row for output in self.outputs.values() for row in output.rows]
        self.notes = [note for output in self.outputs.values() for note in output.notes]
        self._refused: set[CellId] = set()
        for place, cell in enumerate(run.cells):
            if output := outputs.get(cell.id):
                run.cells[place] = replace(output.cell, tests=cell.tests, status=cell.status)
        requests = {cell.dataset: output.requests for cell, output in outputs.items()}
        run.requests = {name: requests[name] for name in sorted(requests) if requests[name]}
        for dataset, titles in {(cell.dataset, outputs[cell].titles) for cell in outputs}:
            if titles:
                run.add_titles(dataset, Titles.unpacked(titles))
        run.add_conversations(c for output in self.outputs.values() for c in output.conversations)

    def accept(self, selected: Collection[CellId]) -> None:
        """Store the scores of the selected cells that passed."""
        passed = {cell: self.outputs[cell] for cell in self._passed() if cell in selected}
        results, headers, conditions = {}, {}, {}
        for cell, output in passed.items():
            results[cell] = output.result(), output.left_out
            headers[cell], conditions[cell] = output.header, output.cell.conditions
            if self.run.held == "none":  # the header holds one user's requests
                headers[cell] = replace(output.header, user=Header().user, requests=[])
        try:
            refused = results and accept(self._accepted, results, self.run.k, headers, conditions)
        except RecpromptError as error:
            self._refused = set(self.outputs)
            self.notes.append(Note(f"nothing was accepted: {error}", "error"))
            return
        self._refused = set(refused)
        stored = count(len(passed) - len(refused), "cell")
        line = f"Accepted the scores of {stored} in {self._accepted}."
        if rest := len(selected) - len(passed):
            line += f" Left {rest:,} as before: a cell must pass, in a run that finishes."
        if brought_in := sum(bool(cell.tests) for cell in self.run.cells) - len(selected):
            line += f" Left {brought_in:,} that the selection only brought in."
        self.notes.append(Note(line))
        self.notes += [Note(f"{c} was not accepted. {why}", "error") for c, why in refused.items()]

    def set_gates(self, gates: list[GateRun], shorten: Callable[[object], str] = str) -> None:
        """Hand each gate its accepted scores, or why there are none, and each cell its edit."""
        self.run.gates = gates
        if not (gates := [gate for gate in gates if gate.claim.accepted]):
            return
        try:
            accepted = read_accepted(self._accepted)
        except RecpromptError as error:
            for gate in gates:
                gate.fault = shorten(error)
            return
        for gate in gates:
            wanted = dict.fromkeys(reference for _, reference in gate.claim.pairs)
            gate.accepted = [replace(accepted[c], header=Header()) for c in wanted if c in accepted]
            lacking = {(cell.prompt, cell.dataset) for cell in wanted if cell not in accepted}
            models = {cell.model for cell in accepted if (cell.prompt, cell.dataset) in lacking}
            gate.other_models = sorted(filter(None, models - {cell.model for cell in wanted}))
        references = dict(pair for gate in reversed(gates) for pair in gate.claim.pairs)
        for cell in self.run.cells:
            if cell.id in self.outputs and references.get(cell.id) in accepted:
                old, new = accepted[references[cell.id]].header, self.outputs[cell.id].header
                cell.edit = edit(old, new, with_text=self.run.held != "none")

    def report(self) -> "Report":
        from pytest_recprompt.analysis.report import make_report  # it loads numpy and scipy

        return make_report(self.run, self.rows)

    def write(self, folder: Path, report: "Report") -> None:
        from pytest_recprompt.study.storage import write_folder

        write_folder(folder, self.run, self.rows, report)

    def shown(self, user: str) -> list[str]:
        """Return the lines of `--recprompt-show`, or say that there is no such user."""
        if lines := [line for output in self.outputs.values() for line in output.shown]:
            return lines
        users = list(dict.fromkeys(row.user for row in self.rows))
        known = f" They have {listed(users, 5)}." if users else ""
        return [f"No selected cell has a user {user!r} to show.{known}"]

    def prune(self, report: "Report") -> None:
        """Drop the unused calls of the cells that passed."""
        spared = set(self._refused)
        failed = {verdict.id for verdict in report.gates if verdict.outcome == "failed"}
        for gate in self.run.gates:
            if gate.claim.accepted and gate.id in failed:  # going back needs the accepted calls
                spared.update(gate.claim.cells())
        try:
            self.notes += map(Note, self._pruned(spared))
        except RecpromptError as error:
            self.notes.append(Note(str(error), "error"))

    def _pruned(self, spared: Collection[CellId]) -> Iterator[str]:
        study, outputs = self.run.study, self.outputs
        paths = {c.id: cassette_path(self._cassettes, study, *c.id) for c in self.run.cells}
        unused = {cell: keys for cell in outputs if (keys := outputs[cell].unused) is not None}
        cells = [cell for cell in self._passed() if cell in unused and cell not in spared]
        pruned = sum(prune(paths[c], set(unused[c])) for c in cells if paths[c].exists())
        yield f"Pruned {count(pruned, 'unused call')}."
        if kept := sum(bool(keys) for cell, keys in unused.items() if cell not in cells):
            yield (
                f"Left {count(kept, 'cell')} unpruned: a cell must pass, and hold against ACCEPTED."
            )
        found = (self._cassettes / path_name(study)).glob("*/*/*.jsonl")
        if others := sorted(set(found) - set(paths.values())):
            yield (
                "These belong to no cell of the study as it is now. Delete any that you do not "
                "need:"
            )
            yield from (f"  {path}" for path in others)
        if (searches := self._cassettes / path_name(search_name(study))).is_dir():
            yield (
                f"{searches} holds the searches for a better prompt. Once the winner's cells are "
                "recorded, only a replay of a search needs it. Delete it to drop the losers."
            )

    def _passed(self) -> list[CellId]:
        return [c.id for c in self.run.cells if c.status == "passed" and not self.run.stopped]
