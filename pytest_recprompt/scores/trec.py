"""Write rows as TREC's qrels and run files, and read a run file or a table of scores."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from pytest_recprompt.cassettes.cassette import model_folder
from pytest_recprompt.data.problem import Case, ItemId, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name, read_lines, write_whole
from pytest_recprompt.prepare.columns import ITEM, REQUEST, USER, Column, find_header
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.text import SURROGATES, listed, to_bytes

_UNSAFE = re.compile(rf"[\s%\x00-\x1f{SURROGATES}]")
# trec_eval leaves a query that has no line out of its means, so an empty ranking gets this item.
_NOTHING = "%none"
_RUN_LINE = re.compile(r"\s*\S+\s+(?:[Qq]?0)\s+\S+\s+\d+\s+\S+\s+\S+\s*")
_PROBLEM = Column("problem", ["problem(id)?", *REQUEST.patterns, "query|topic"], required=False)
_USER = Column("user", USER.patterns)
_ITEM = Column("item", [*ITEM.patterns, "doc(id|no)?|candidate(id)?"])
_SCORE = Column("score", ["score", ".+score|pred(iction)?|similarity"])

_Line = tuple[int, str, str, str]
"""A line's number, and its problem, item and score."""


def write_trec(
    folder: Path, cases: Mapping[str, Sequence[Case]], results: Mapping[CellId, Sequence[Result]]
) -> None:
    """Write a qrels file for each dataset, and a run file for each cell."""
    repeats = sorted({row.repeat for rows in results.values() for row in rows})
    for dataset, dataset_cases in cases.items():
        qrels = (
            f"{_query(case.problem.id, repeat)} 0 {_encoded(item)} {grade}\n".encode()
            for repeat in repeats
            for case in dataset_cases
            for item, grade in case.relevant.items()
        )
        write_whole(folder / f"{path_name(dataset)}.qrels", qrels)
    for cell, rows in results.items():
        parts = path_name(cell.dataset), model_folder(cell.model), f"{path_name(cell.prompt)}.run"
        write_whole(folder.joinpath(*parts), _run_lines(cases[cell.dataset], rows))


def _run_lines(cases: Sequence[Case], rows: Sequence[Result]) -> Iterator[bytes]:
    problems = {case.problem.id: case.problem for case in cases}
    for row in rows:
        candidates, query = problems[row.id].candidates, _query(row.id, row.repeat)
        items = [_encoded(candidates[number - 1]["id"]) for number in row.ranking or ()]
        tag = _encoded(row.prompt)
        for place, item in enumerate(items or [_NOTHING], 1):
            # trec_eval sorts by the score, and ignores the rank.
            yield f"{query} Q0 {item} {place} {len(candidates) + 1 - place} {tag}\n".encode()


def _encoded(name: ItemId) -> str:
    """Spaces part a line's fields, so those inside an id are percent-encoded."""
    return _UNSAFE.sub(lambda found: quote(to_bytes(found[0])), str(name))


def _query(problem: str, repeat: int) -> str:
    """A later repeat is a query of its own, with an ending that no encoded id can have."""
    return _encoded(problem) + (f"%r{repeat}" if repeat > 1 else "")


class RunFile:
    """The scores in a TREC run file, or in a table of problem (or user), item and score."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_trec, self._is_by_user = path, False, False
        self._scores: dict[str, dict[str, float]] = defaultdict(dict)
        for number, problem, item, text in self._lines():
            scores = self._scores[problem]
            try:
                score = float(text or "nan")
            except ValueError:
                raise self._error(number, f"the score {text!r:.40} is not a number") from None
            if not (problem and item):
                raise self._error(number, f"the {'item' if problem else 'problem'} is empty")
            if not math.isnan(score) and scores.setdefault(item, score) != score:
                raise self._error(number, f"{item!r:.80} has a second score for {problem!r:.80}")

    def scores(self, problem: Problem, repeat: int) -> dict[ItemId, float]:
        """Return the scores of those candidates that have one. Other items are passed over."""
        ids = {str(item["id"]): item["id"] for item in problem.candidates}
        if self._is_trec:
            ids |= {_encoded(item): item for item in ids.values()}
            ids.pop(_NOTHING, None)
        scores = self._all_scores(problem, repeat) or {}
        return {item: scores[name] for name, item in ids.items() if name in scores}

    def check(self, problems: Sequence[Problem]) -> None:
        """Refuse the file if it lacks any of these problems, or has other ids for their items."""
        if missing := [problem for problem in problems if self._all_scores(problem) is None]:
            names = [problem.user if self._is_by_user else problem.id for problem in missing]
            raise RecpromptError(
                f"{self._path} has no scores for {len(missing):,} of {len(problems):,} problems: "
                f"{listed(names, 3)}. It has {listed(list(self._scores), 3) or 'none'}. "
                "Score every problem, under the dataset's ids."
            )
        items = (item for problem in problems for item in self._all_scores(problem) or ())
        other = next((item for item in items if item != _NOTHING), None)
        if other and not any(self.scores(problem, 1) for problem in problems):
            raise RecpromptError(
                f"{self._path} scores no candidate. It has ids such as {other!r:.80}, and the "
                f"dataset has {problems[0].candidates[0]['id']!r}. Write the dataset's ids, and "
                "not a library's own numbers."
            )

    def _all_scores(self, problem: Problem, repeat: int = 1) -> dict[str, float] | None:
        names = [problem.user if self._is_by_user else problem.id]
        if self._is_trec:
            names[:0] = _query(problem.id, repeat), _query(problem.id, 1)
        return next((self._scores[name] for name in names if name in self._scores), None)

    def _lines(self) -> Iterator[_Line]:
        lines = list(read_lines(self._path))
        self._is_trec = bool(_RUN_LINE.fullmatch(next(filter(str.strip, lines), "")))
        if not self._is_trec:
            yield from self._table_lines(lines)
            return
        for number, fields in enumerate(map(str.split, lines), 1):
            if len(fields) == 6:
                yield number, fields[0], fields[2], fields[4]
            elif fields:
                raise self._error(number, f"a run's line has 6 fields, and this has {len(fields)}")

    def _table_lines(self, lines: list[str]) -> Iterator[_Line]:
        header = find_header(lines, [_PROBLEM, _USER, _ITEM, _SCORE], ",\t;| ")
        self._is_by_user = not _PROBLEM.matches(header.names)
        columns = _USER if self._is_by_user else _PROBLEM, _ITEM, _SCORE
        if not all(column.matches(header.names) for column in columns):
            raise RecpromptError(
                f"{self._path} is neither a TREC run, with lines such as `u1 Q0 b7 1 0.93 mine`, "
                "nor a text table with the columns problem (or user), item and score. Its header "
                f"seems to be {listed(header.names, 8) or 'missing'}."
            )
        places = [column.find(header.names, self._path) or 0 for column in columns]
        rows = csv.reader(lines[header.line :], delimiter=header.delimiter, skipinitialspace=True)
        try:
            for cells in (cells for cells in rows if "".join(cells).strip()):
                number, width = header.line + rows.line_num, len(header.names)
                if len(cells) <= max(places) or "".join(cells[width:]).strip():
                    raise self._error(number, f"it has {len(cells)} cells, and the header {width}")
                problem, item, score = (cells[place].strip() for place in places)
                # A spreadsheet that parts cells with semicolons has commas in its numbers.
                score = score.replace(",", ".") if header.delimiter == ";" else score
                yield number, problem, item, score
        except csv.Error as error:
            raise self._error(header.line + rows.line_num, str(error)) from None

    def _error(self, line: int, reason: str) -> RecpromptError:
        return RecpromptError(f"{self._path}:{line}: {reason}.")
