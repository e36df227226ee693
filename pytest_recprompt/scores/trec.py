"""Rows as TREC's qrels and run files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from pytest_recprompt.cassettes.cassette import model_folder
from pytest_recprompt.data.problem import Case
from pytest_recprompt.files import path_name, write_whole
from pytest_recprompt.scores.results import CellId, Result

_UNSAFE = re.compile(r"[\s%\x00-\x1f\ud800-\udfff]")


def write_trec(
    folder: Path, cases: Mapping[str, Sequence[Case]], results: Mapping[CellId, Sequence[Result]]
) -> None:
    for dataset, own in cases.items():
        qrels = (
            _line(case.problem.id, 0, item, grade)
            for case in own
            for item, grade in case.relevant.items()
        )
        write_whole(folder / f"{path_name(dataset)}.qrels", qrels)
    for cell, rows in results.items():
        parts = path_name(cell.dataset), model_folder(cell.model), f"{path_name(cell.prompt)}.run"
        write_whole(folder.joinpath(*parts), _run(cases[cell.dataset], rows))


def _run(cases: Sequence[Case], rows: Sequence[Result]) -> Iterator[bytes]:
    for case, row in zip(cases, rows, strict=True):
        candidates = case.problem.candidates
        for place, number in enumerate(row.ranking or [], 1):
            # trec_eval sorts by the score, and ignores the rank.
            score = len(candidates) + 1 - place
            yield _line(row.id, "Q0", candidates[number - 1]["id"], place, score, row.prompt)


def _line(*fields: object) -> bytes:
    """Spaces part the fields, so those inside an id are percent-encoded."""
    words = (_UNSAFE.sub(lambda m: quote(m[0], errors="surrogatepass"), str(x)) for x in fields)
    return f"{' '.join(words)}\n".encode()
