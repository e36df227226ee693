"""`recprompt history`: the accepted scores over time."""

import csv
import io
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name, write_whole
from pytest_recprompt.scores.accepted import ACCEPTED_FILE
from pytest_recprompt.scores.history import Drift, History, Version, read_history
from pytest_recprompt.scores.metrics import metric_label
from pytest_recprompt.scores.results import CellId, in_order, option_name
from pytest_recprompt.study.project import cassettes_folder, find_root
from pytest_recprompt.text import count, listed, printable, signed, usd

if TYPE_CHECKING:
    from pytest_recprompt.render.plots import HistoryPanel
    from pytest_recprompt.render.tables.table import Table

_COLUMNS = ("commit", "date", "study", "dataset", "model", "prompt")
_MOST_LINES = 12


@click.command()
@click.argument("study", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder to write history.csv and a plot in.",
)
def history(study: str | None, output: Path | None) -> None:
    """Print each cell's accepted scores and cost at every commit that changed them.

    Run it anywhere in the project. Without STUDY, it shows every study.
    """
    # Imported here so that --help and the other commands do not wait for scipy.
    from pytest_recprompt.render.terminal import table_lines

    studies = {name: read_history(path) for name, path in _accepted_files(study).items()}
    if not (studies := {name: found for name, found in studies.items() if found.versions}):
        raise RecpromptError(f"There is no history yet. Commit the study's {ACCEPTED_FILE}.")
    width = max(shutil.get_terminal_size().columns, 40)
    for name, found in studies.items():
        click.secho(f"recprompt: {printable(name)}", bold=True)
        for cell in sorted(found.versions, key=in_order):
            click.echo("\n".join(["", *table_lines(_table(found, cell), width, verbose=True)]))
        click.echo()
    if output:
        from pytest_recprompt.render.figures import figure_files
        from pytest_recprompt.render.plots import HistoryPlot

        write_whole(output / "history.csv", [_csv(studies)])
        panels = [panel for name, found in studies.items() for panel in _panels(name, found)]
        for suffix, content in figure_files(HistoryPlot(panels)).items():
            write_whole(output / f"history.{suffix}", [content])
        click.echo(f"history.csv, history.svg and history.pdf are in {printable(output)}")


def _accepted_files(study: str | None) -> dict[str, Path]:
    root = find_root(Path("test_any.py"))  # as for an eval file in the current folder
    cassettes = Path(os.path.relpath(cassettes_folder(root)))
    files = {path.parent.name: path for path in sorted(cassettes.glob(f"*/{ACCEPTED_FILE}"))}
    if not files:
        raise RecpromptError(
            f"No study in {cassettes} has accepted scores. Run `pytest --recprompt-accept`, and "
            f"commit {ACCEPTED_FILE}."
        )
    if study is None:
        return files
    if not (path := files.get(path_name(study), files.get(study))):
        raise RecpromptError(f"{study!r} has no accepted scores. These do: {listed([*files])}.")
    return {study: path}


def _label(metric: str) -> str:
    return metric_label(metric, k=0)  # these names spell out their cut-offs


def _cell_name(cell: CellId) -> str:
    return f"{option_name(cell.option)} ({cell.dataset})"


def _table(found: History, cell: CellId) -> "Table":
    """Return a cell's table, with a row for each commit that changed it."""
    from pytest_recprompt.render.tables.table import MISSING, Entry, Table

    versions = found.versions[cell]
    has_breaks = any(version.breaks for version in versions)
    labels = ["commit", "date", *(["changed"] if has_breaks else [])]
    rows = []
    for commit, date, (users, scores, cost), breaks in versions:
        words = [commit[:7], date[:10], ", ".join(breaks)][: len(labels)]
        means = (MISSING if mean is None else Entry(f"{mean:.3f}") for mean in scores.values())
        rows.append([*map(Entry, words), Entry(f"{users:,}"), *means, Entry(usd(cost))])
    notes = ['What stands under "changed" can move a score by itself.'] if has_breaks else []
    notes += [_drift_sentence(found.drifts[cell])] if cell in found.drifts else []
    header = [*labels, "users", *map(_label, found.metrics), "USD"]
    last_metrics = range(len(header) - 2, len(labels) + 1, -1)
    title, caption = _cell_name(cell), " ".join(notes)
    return Table("history", title, caption, header, rows, len(labels), optional=last_metrics)


def _drift_sentence(drift: Drift) -> str:
    """Say how far the scores and the cost have moved on the problems that stayed the same."""
    since, before, now = drift
    changes = [
        f"{_label(name)} {signed(new - old)}"
        for name, new in now.scores.items()
        if new is not None and (old := before.scores[name]) is not None
    ]
    if before.cost and now.cost is not None:
        changes.append(f"cost {signed(100 * (now.cost / before.cost - 1), 1)}%")
    problems = f"the same problems of {count(now.users, 'user')}"
    return f"In all since {since[:7]}, on {problems}: {', '.join(changes)}."


def _csv(studies: Mapping[str, History]) -> bytes:
    metrics = list(dict.fromkeys(name for found in studies.values() for name in found.metrics))
    headings = (f"score_{name}" if name in (*_COLUMNS, "cost") else name for name in metrics)
    writer = csv.writer(file := io.StringIO())
    writer.writerow([*_COLUMNS, *map(_as_text, headings), "cost"])
    for study, found in studies.items():
        for cell in sorted(found.versions, key=in_order):
            names = [_as_text(name or "") for name in (study, *reversed(cell))]
            for commit, date, (_, scores, cost), _ in found.versions[cell]:
                writer.writerow([commit, date, *names, *map(scores.get, metrics), cost])
    return file.getvalue().encode()


def _as_text(name: str) -> str:
    """Return a name that a spreadsheet will not run as a formula."""
    return printable(f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name)


def _panels(study: str, found: History) -> Iterator["HistoryPanel"]:
    """Yield a plot of each metric and one of the cost, for the cells that moved most."""
    from pytest_recprompt.render.plots import HistoryPanel

    def movement(cell: CellId) -> float:
        scores = [v.measures.scores[found.metrics[0]] or 0 for v in found.versions[cell]]
        return max(scores) - min(scores)

    def value(version: Version, metric: str | None) -> float | None:
        return version.measures.scores[metric] if metric else version.measures.cost

    cells = sorted(found.versions, key=movement, reverse=True)[:_MOST_LINES]
    title = study if len(cells) == len(found.versions) else f"{study}: the cells that moved most"
    for metric in [*found.metrics, None]:
        lines = {
            _cell_name(cell): [
                (found.commits.index(version.commit), value(version, metric), bool(version.breaks))
                for version in found.versions[cell]
            ]
            for cell in sorted(cells, key=in_order)
        }
        yield HistoryPanel(title, _label(metric) if metric else "USD", found.commits, lines)
