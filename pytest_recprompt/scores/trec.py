"""Rows as TREC's qrels and run files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from pytest_recprompt.cassettes.cassette import model_folder
from pytest_recprompt.data.problem import Case
from pytest_recprompt.files import path_name, write_whole
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.text import SURROGATES, to_bytes

_UNSAFE = re.compile(rf"[\s%\x00-\x1f{SURROGATES}]")


def write_trec(
    folder: Path, cases: Mapping[str, Sequence[Case]], results: Mapping[CellId, Sequence[Result]]
) -> None:
    repeats = sorted({row.repeat for rows in results.values() for row in rows})
    for dataset, own in cases.items():
        qrels = (
            _line(case.problem.id, repeat, 0, item, grade)
            for repeat in repeats
            for case in own
            for item, grade in case.relevant.items()
        )
        write_whole(folder / f"{path_name(dataset)}.qrels", qrels)
    for cell, rows in results.items():
        parts = path_name(cell.dataset), model_folder(cell.model), f"{path_name(cell.prompt)}.run"
        write_whole(folder.joinpath(*parts), _run(cases[cell.dataset], rows))


def _run(cases: Sequence[Case], rows: Sequence[Result]) -> Iterator[bytes]:
    problems = {case.problem.id: case.problem for case in cases}
    for row in rows:
        candidates = problems[row.id].candidates
        for place, number in enumerate(row.ranking or [], 1):
            # trec_eval sorts by the score, and ignores the rank.
            score = len(candidates) + 1 - place
            item = candidates[number - 1]["id"]
            yield _line(row.id, row.repeat, "Q0", item, place, score, row.prompt)


def _line(problem: str, repeat: int, *fields: object) -> bytes:
    """Spaces part the fields, so those inside an id are percent-encoded.

    A later repeat is a query of its own, with an ending that no encoded id can have.
    """
    words = [_UNSAFE.sub(lambda m: quote(to_bytes(m[0])), str(x)) for x in (problem, *fields)]
    words[0] += f"%r{repeat}" * (repeat > 1)
    return f"{' '.join(words)}\n".encode()
