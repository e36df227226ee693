"""Merge report folders and result files into one run for each study."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.run import CellRun, Run, Shards, Status
from pytest_recprompt.cli.ranks_csv import read_ranks
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.metrics import PAPER_METRICS, built_in
from pytest_recprompt.scores.results import CellId, CellResult, Result, candidate_count, in_order
from pytest_recprompt.study.storage import REPORT, RESULTS, RUN, read_results, read_run

# When two runs disagree on a cell, the earlier status here stands.
_PRECEDENCE: list[Status] = ["failed", "passed", "skipped", "unused", "lost", "raced", "unselected"]


def load_studies(
    paths: Sequence[Path], k: int | None, baseline: str | None
) -> list[tuple[Run, list[Result]]]:
    """Return each study's run and rows. A file with no run.json joins the one study, if any."""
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
        raise RecpromptError(
            f"{loose[0]}: it has no {RUN} to say which of the studies it belongs to. Give it "
            "together with that study alone."
        )
    for run in runs.values():
        if run.race and len({path.resolve() for path, s in files if s in (None, run.study)}) > 1:
            raise RecpromptError(
                f"The race of {run.study!r} cannot be merged with other results. Give it alone."
            )
    runs = runs or {
        "results": Run(study="results", k=k or 3, metrics=[], baseline="baseline", cells=[])
    }

    studies = []
    for run in runs.values():
        rows = _merge_rows([path for path, study in files if study in (None, run.study)], run)
        _fit_cells(run, rows)
        if run.shards and not run.shards.missing():
            run.shards = None
        run.baseline = _find_baseline(run, baseline)
        studies.append((run, rows))
    return studies


def _result_files(path: Path) -> Iterator[Path]:
    """Yield the results that a path stands for: a file's, or those of a folder of reports."""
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
    """Add a run, whose rows are in `path`, to another of its study. Refuse one that differs."""
    for setting in ("k", "baseline", "metrics", "repeats", "shuffle", "margin"):
        if (value := getattr(run, setting)) != (other := getattr(merged, setting)):
            cost = ", which needs no call" if setting == "metrics" else ""
            raise RecpromptError(
                f"{path}: it has {setting}={value!r}, and another run of {run.study!r} has "
                f"{other!r}. Run both with the same {setting}={cost}."
            )
    gates = {gate.id: gate for gate in merged.gates}
    for gate in run.gates:
        first = gates.setdefault(gate.id, gate)
        if (first.claim, first.accepted) != (gate.claim, gate.accepted):
            raise RecpromptError(
                f"{path}: the gate {gate.id} has another claim or other accepted scores in "
                f"another run of {run.study!r}."
            )
    for dataset, bias in run.biases.items():
        if (other := merged.biases.get(dataset, bias)) != bias:
            raise RecpromptError(
                f"{path}: {dataset} has {bias}, and {other} in another run of {run.study!r}. "
                "Replay both on the same dataset, which needs no call."
            )
    merged.requests = dict(sorted((run.requests | merged.requests).items()))
    models = {model.name: model for model in merged.models}
    for model in run.models:
        if models.setdefault(model.name, model) != model:
            raise RecpromptError(
                f"{path}: the model {model.name!r} has another id, revision or settings in another "
                f"run of {run.study!r}. Give each version of the model a name of its own."
            )
    merged.models = list(models.values())
    if merged.silence != run.silence:
        merged.silence = sorted({*merged.silence, *run.silence})
    cells = {cell.id: cell for cell in merged.cells}
    for cell in run.cells:
        both = cells.get(cell.id, cell), cell
        cells[cell.id] = min(both, key=lambda c: (_PRECEDENCE.index(c.status), -_problems(c)))
    merged.cells = list(cells.values())
    merged.gates = sorted(gates.values(), key=lambda gate: (gate.location, gate.id))
    merged.stopped |= run.stopped
    merged.race = merged.race or run.race
    if merged.held != run.held:
        merged.held = "none" if "none" in (merged.held, run.held) else "sample"
    merged.add_conversations(run.conversations)
    if merged.held == "none":
        merged.conversations = []
    for dataset, titles in run.titles.items():
        merged.add_titles(dataset, titles)
    merged.shards = _merge_shards(merged.shards, run.shards, path)


def _problems(cell: CellRun) -> int:
    return cell.problems or cell.users  # format 1 counts only the users


def _merge_shards(first: Shards | None, second: Shards | None, path: Path) -> Shards | None:
    if not (first and second):
        return first or second
    if (first.count, first.selection) != (second.count, second.selection):
        raise RecpromptError(
            f"{path}: this is a shard of another run, with other cells or another number of "
            "shards. Give every shard the same tests and the same N."
        )
    return replace(first, numbers=sorted({*first.numbers, *second.numbers}))


def _merge_rows(paths: Sequence[Path], run: Run) -> list[Result]:
    """Return each row once. A run with no metrics takes those of its first row."""
    rows: dict[tuple[str, str | None, str, str, int], Result] = {}
    types: dict[tuple[str, str], str | None] = {}
    users: dict[tuple[str, str], str] = {}
    for path in paths:
        is_json = path.suffix.lower() in (".jsonl", ".json")
        for row in read_results(path) if is_json else read_ranks(path, run.k):
            run.metrics = run.metrics or list(row.scores)
            key = row.prompt, row.model, row.dataset, row.id, row.repeat
            if rows.setdefault(key, row) != row:
                fault: str | None = "has two different results"
            elif users.setdefault((row.dataset, row.id), row.user) != row.user:
                fault = "has another user elsewhere"
            elif types.setdefault((row.dataset, row.user), row.user_type) != row.user_type:
                fault = "has another user type elsewhere"
            elif not (fault := _fault_in(row, run)):
                continue
            cell = CellId(row.prompt, row.model, row.dataset)
            unit = "user" if row.id == row.user else "problem"
            raise RecpromptError(f"{path}: {unit} {row.id!r} of {str(cell)!r} {fault}.")
    run.metrics = run.metrics or list(PAPER_METRICS)
    names = Counter(["all", *{dataset for dataset, _ in types}, *set(types.values())])
    if clashes := [name for name, uses in names.items() if uses > 1]:
        raise RecpromptError(
            f"{paths[0]}: {clashes[0]!r} is the name of two things. Give each dataset and each "
            'user type a name of its own, other than "all".'
        )
    return list(rows.values())


def _fault_in(row: Result, run: Run) -> str | None:
    """Return how a row contradicts itself or its study, if it does."""
    size, ranking = candidate_count(row), row.ranking or []
    numbers = [*ranking, *(number for number, _ in row.unranked_relevant)]
    places = [place for place, _ in row.grades if place is not None]
    if len(set(numbers).intersection(range(1, size + 1))) < len(numbers) or row.unranked < 0:
        return "has a ranking that does not hold each candidate's number once"
    in_range = all(0 < place <= (len(ranking) if size else place) for place in places)
    missed = Counter(grade for _, grade in row.unranked_relevant)
    in_range &= missed <= Counter(grade for place, grade in row.grades if place is None)
    graded = all(grade > 0 for _, grade in row.grades) and places == sorted(set(places))
    if not (in_range and graded) or row.rank != min(places, default=None):
        return "has a rank or grades that do not fit its ranking"
    for name, score in (("ndcg", row.ndcg), ("hit", row.hit), *row.scores.items()):
        expected = metric.score(row.grades) if (metric := built_in(name, run.k)) else score
        if not math.isfinite(score) or not math.isclose(score, expected, abs_tol=1e-9):
            return f"has scores that do not follow from its rank at k={run.k} (see --k)"
    for name in run.metrics:
        if name not in row.scores and not built_in(name, run.k):
            return f"has no score for {name!r}, a metric that only the study's own code computes"
    return None


def _fit_cells(run: Run, rows: Sequence[Result]) -> None:
    """Notice rows that have gone missing, and add the cells that only the rows know of."""
    found: dict[CellId, list[Result]] = defaultdict(list)
    for row in rows:
        found[CellId(row.prompt, row.model, row.dataset)].append(row)
    for cell in run.cells:
        kept = found.pop(cell.id, [])
        if len(kept) < _problems(cell) * max([run.repeats, *(row.repeat for row in kept)]):
            cell.status = "lost"
    for new in sorted(found, key=in_order):
        result = CellResult(found[new])
        if len(result.rows) != result.problems * len({row.repeat for row in result.rows}):
            raise RecpromptError(
                f"Some problems of {str(new)!r} lack a repeat that others have, so they would "
                "count for less. Give every problem the same repeats."
            )
        run.cells.append(
            CellRun(**new._asdict(), status="passed", users=result.users, problems=result.problems)
        )


def _find_baseline(run: Run, chosen: str | None) -> str:
    """Return the name of the chosen baseline, or else the run's, in its cells' letter case."""
    prompts = list(dict.fromkeys(cell.prompt for cell in run.cells))
    name = chosen or run.baseline
    matches = [prompt for prompt in prompts if prompt.lower() == name.lower()]
    if chosen and not matches:
        known = ", ".join(map(repr, prompts))
        raise RecpromptError(f"--baseline: there is no prompt {chosen!r}, only {known}.")
    return matches[0] if matches and name not in matches else name
