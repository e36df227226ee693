"""Putting report folders and result files together, a run for each study."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.run import CellRun, Run, Shards, Status
from pytest_recprompt.cli.ranks_csv import read_ranks
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import CellId, Result, in_order
from pytest_recprompt.study.storage import REPORT, RESULTS, RUN, read_results, read_run

# When two runs disagree on a cell, the earlier status here stands.
_PRECEDENCE: list[Status] = ["failed", "passed", "skipped", "unused", "lost", "unselected"]


def load_studies(
    paths: Sequence[Path], k: int | None, baseline: str | None
) -> list[tuple[Run, list[Result]]]:
    """A file with no run.json joins the one study given, or else makes a study of its own."""
    runs: dict[str, Run] = {}
    files: list[tuple[Path, str | None]] = []
    for path in (file for given in paths for file in _result_files(given)):
        if path.name != RESULTS or not path.with_name(RUN).exists():
            files.append((path, None))
            continue
        run = read_run(path.with_name(RUN))
        if k not in (None, run.k):
            raise RecpromptError(f"{path}: its study has k={run.k}, so --k {k} cannot apply.")
        _merge_run(runs.setdefault(run.study, run), run, path)
        files.append((path, run.study))
    if len(runs) > 1 and (loose := [path for path, study in files if study is None]):
        raise RecpromptError(f"{loose[0]}: there are several studies that it could belong to.")
    runs = runs or {"results": Run(study="results", k=k or 3, baseline="baseline", cells=[])}

    studies = []
    for run in runs.values():
        rows = _merge_rows([path for path, study in files if study in (None, run.study)], run.k)
        _fit_cells(run, rows)
        if run.shards and not run.shards.missing():
            run.shards = None
        run.baseline = _find_baseline(run, baseline)
        studies.append((run, rows))
    return studies


def _result_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path.with_name(RESULTS) if path.name in (RUN, REPORT) else path
        return
    # A folder that has lost one of its two files must not be passed over.
    folders = [
        folder
        for folder in (path, *sorted(path.iterdir()))
        if folder.is_dir() and ((folder / RESULTS).exists() or (folder / RUN).exists())
    ]
    if not folders:
        raise RecpromptError(f"{path}: there is no {RESULTS} in it, or in a folder just below it.")
    yield from (folder / RESULTS for folder in folders)


def _merge_run(merged: Run, run: Run, path: Path) -> None:
    gates = {gate.id: gate for gate in merged.gates}
    same_gates = all(
        (first := gates.setdefault(gate.id, gate)).claim == gate.claim
        and first.accepted == gate.accepted
        for gate in run.gates
    )
    if (merged.k, merged.baseline) != (run.k, run.baseline) or not same_gates:
        raise RecpromptError(
            f"{path}: k, the baseline or a gate differs from another run of {run.study!r}."
        )
    cells = {cell.id: cell for cell in merged.cells}
    for cell in run.cells:
        both = cells.get(cell.id, cell), cell
        cells[cell.id] = min(both, key=lambda one: (_PRECEDENCE.index(one.status), -one.users))
    merged.cells = list(cells.values())
    merged.gates = sorted(gates.values(), key=lambda gate: (gate.location, gate.id))
    merged.stopped |= run.stopped
    merged.add_conversations(run.conversations)
    merged.shards = _merge_shards(merged.shards, run.shards, path)


def _merge_shards(one: Shards | None, other: Shards | None, path: Path) -> Shards | None:
    if not (one and other):
        return one or other
    if (one.count, one.selection) != (other.count, other.selection):
        raise RecpromptError(
            f"{path}: this is a shard of another run, with other cells or another number of "
            "shards. Give every shard the same tests and the same N."
        )
    return replace(one, numbers=sorted({*one.numbers, *other.numbers}))


def _merge_rows(paths: Sequence[Path], k: int) -> list[Result]:
    rows: dict[tuple[str, str | None, str, str], Result] = {}
    types: dict[tuple[str, str], str | None] = {}
    for path in paths:
        is_json = path.suffix.lower() in (".jsonl", ".json")
        for row in read_results(path) if is_json else read_ranks(path, k):
            if rows.setdefault((row.prompt, row.model, row.dataset, row.user), row) != row:
                fault = "has two different results"
            elif types.setdefault((row.dataset, row.user), row.user_type) != row.user_type:
                fault = "has another user type elsewhere"
            elif not _scored_at(row, k):
                fault = f"has scores that do not follow from its rank at k={k} (see --k)"
            else:
                continue
            cell = CellId(row.prompt, row.model, row.dataset)
            raise RecpromptError(f"{path}: user {row.user!r} of {str(cell)!r} {fault}.")
    names = Counter(["all", *{dataset for dataset, _ in types}, *set(types.values())])
    if clashes := [name for name, uses in names.items() if uses > 1]:
        raise RecpromptError(
            f"{paths[0]}: {clashes[0]!r} names two slices. Datasets, user types and "
            '"all" must differ.'
        )
    return list(rows.values())


def _scored_at(row: Result, k: int) -> bool:
    if not row.rank or row.rank < 1:
        return False
    ndcg_fits = math.isclose(row.ndcg, metrics.ndcg(row.rank, k), abs_tol=1e-9)
    return ndcg_fits and row.hit == metrics.hit(row.rank, k)


def _fit_cells(run: Run, rows: Sequence[Result]) -> None:
    """Notice rows that have gone missing, and add the cells that only the rows know of."""
    found = Counter(CellId(row.prompt, row.model, row.dataset) for row in rows)
    for cell in run.cells:
        if found.pop(cell.id, 0) < cell.users:
            cell.status = "lost"
    run.cells += [
        CellRun(**cell._asdict(), status="passed", users=found[cell])
        for cell in sorted(found, key=in_order)
    ]


def _find_baseline(run: Run, chosen: str | None) -> str:
    prompts = list(dict.fromkeys(cell.prompt for cell in run.cells))
    name = chosen or run.baseline
    matches = [prompt for prompt in prompts if prompt.lower() == name.lower()]
    if chosen and not matches:
        known = ", ".join(map(repr, prompts))
        raise RecpromptError(f"--baseline: there is no prompt {chosen!r}, only {known}.")
    return matches[0] if matches and name not in matches else name
