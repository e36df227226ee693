"""A study's report folder: results.jsonl, run.json, report.json and the documents."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.run import FORMAT, Run
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import (
    encode_json,
    json_line,
    read_lines,
    read_record,
    read_text,
    write_whole,
)
from pytest_recprompt.render.documents import write_documents
from pytest_recprompt.scores.results import Result

RESULTS, RUN, REPORT = "results.jsonl", "run.json", "report.json"


def write_folder(folder: Path, run: Run, rows: Sequence[Result], report: Report) -> None:
    ordered = sorted(rows, key=_order)
    write_whole(folder / RESULTS, map(_line, ordered))
    write_whole(folder / RUN, _indented(run))
    parts = msgspec.structs.asdict(report)
    del parts["lookup"]
    parts["gates"] = [gate._stored() for gate in report.gates]
    write_whole(folder / REPORT, _indented(parts))
    write_documents(folder, report)


def _indented(value: object) -> list[bytes]:
    return [json_line(msgspec.to_builtins(value), indent=1)]


def _line(row: Result) -> bytes:
    return b'%b,"format":%d}\n' % (encode_json(row)[:-1], FORMAT)


def _order(row: Result) -> tuple[str | int, ...]:
    return row.dataset, row.model or "", row.prompt, row.user, row.id, row.repeat


def read_run(path: Path) -> Run:
    """Return the run in today's format, whichever it was written in."""
    run = read_record(read_text(path), Run, FORMAT, str(path))
    run.format = FORMAT
    if not run.metrics:
        raise RecpromptError(f"{path}: it is damaged (it has no metrics). Restore the file.")
    return run


def read_results(path: Path) -> list[Result]:
    lines = enumerate(read_lines(path), 1)
    return [
        read_record(line, Result, FORMAT, f"{path}:{number}")
        for number, line in lines
        if line.strip()
    ]
