"""The files of figures/, from simulated results."""

import logging
import os
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.style
import pytest
from simulated_grid import cell, paper_sized, report

from pytest_recprompt.render import figures
from pytest_recprompt.render.documents import write_documents
from pytest_recprompt.render.figures import SETTINGS
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.plots import plots

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["accuracy-and-cost", "best-prompts", "differences"]
ODD = "_$x^$ 猫🧪 --><script>\x1b\ud800"


def small(cost=0.002):
    return [
        cell("baseline", users=30),
        cell("new", users=30, skill=3, cost=cost),
        cell("mine", None, users=30, cost=0.0),
    ]


def written(folder, cells):
    write_documents(folder, report(*cells))
    return {file.name: file.read_bytes() for file in folder.glob("figures/*")}


def drawn(cells):
    """Each figure's axes, laid out."""
    found = {}
    with matplotlib.style.context(["default", SETTINGS]):
        for name, plot in plots(Grid(report(*cells))):
            found[name] = figures.draw(plot)
            found[name].figure.set_dpi(720)  # at 72, fitting to pixels widens the text
            found[name].figure.draw_without_rendering()
    return found


def test_they_are_a_column_wide_with_embedded_fonts(tmp_path):
    made = written(tmp_path, small())
    assert sorted(made) == [f"{name}.{suffix}" for name in NAMES for suffix in ("pdf", "svg")]
    for name in NAMES:
        pdf, svg = made[f"{name}.pdf"], made[f"{name}.svg"]
        assert re.search(rb"/MediaBox \[ 0 0 240 ", pdf)
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert ElementTree.fromstring(svg).get("width") == "240pt"
        assert b"<text" not in svg  # which would need the reader's fonts


def test_the_marks_stand_at_the_reports_numbers():
    made, axes = report(*small()), drawn(small())
    names = {text.get_position()[1]: text.get_text() for text in axes["differences"].texts[::2]}
    marks = [line for line in axes["differences"].lines if line.get_marker() == "o"]
    shown = {names[y]: (x, m.get_mfc() != "white") for m in marks for x, y in m.get_xydata()}
    rows = Grid(made).paired.values()
    assert shown == {row.prompt: (row.difference, bool(row.sign)) for row in rows}
    assert {is_filled for _, is_filled in shown.values()} == {True, False}

    cost = axes["accuracy-and-cost"]
    ticks = {tick.get_text(): tick.get_position()[0] for tick in cost.get_xticklabels()}
    points = {tuple(p) for line in cost.lines if line.zorder == 3 for p in line.get_xydata()}
    expected = [(ticks[f"{one.cost_per_1000:g}"], one.score) for one in made.answer.options]
    assert sorted(points) == [pytest.approx(point) for point in sorted(expected)]


def test_another_process_draws_the_same_bytes_and_then_never_imports_matplotlib(tmp_path):
    program = (
        "import pathlib, sys\n"
        "from simulated_grid import cell, write\n"
        "write(pathlib.Path('out'), cell('baseline'), cell('new', cost=0.002))\n"
        "print([name for name in ('matplotlib', 'matplotlib.pyplot') if name in sys.modules])"
    )
    tests = Path(__file__).parents[1]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tests, tests.parent)))}
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsavefig.bbox: tight\nfont.size: 30")
    for imported in ("['matplotlib']", "[]"):
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert (done.stdout.strip(), done.stderr) == (imported, "")
    theirs = {file.name: file.read_bytes() for file in tmp_path.glob("out/figures/*")}
    assert theirs == written(tmp_path, [cell("baseline"), cell("new", cost=0.002)])


def test_only_what_changed_or_was_damaged_is_drawn_again(tmp_path, monkeypatch):
    first, calls, draw = written(tmp_path, small()), [], figures.figure_files
    monkeypatch.setattr(figures, "figure_files", lambda plot: calls.append(plot) or draw(plot))
    (tmp_path / "figures/differences.svg").write_text("cut short")
    assert written(tmp_path, small()) == first
    assert len(calls) == 1
    second = written(tmp_path, small(cost=0.003))
    assert {Path(name).stem for name in first if first[name] != second[name]} == set(NAMES[:2])
    assert len(calls) == 2  # the two show the same points
    assert written(tmp_path, [cell("baseline", cost=None)]) == {}


def test_the_users_settings_stay_as_they_were(tmp_path):
    with matplotlib.rc_context({"font.size": 30}):
        before = dict(dict.items(matplotlib.rcParams))  # reading the backend would choose one
        written(tmp_path, small())
        assert dict(dict.items(matplotlib.rcParams)) == before


def test_names_stay_text_and_nothing_warns(tmp_path, caplog):
    cells = [cell("baseline", ODD, users=9), cell(ODD, ODD, users=9, cost=0.002)]
    with caplog.at_level(logging.WARNING):
        made = written(tmp_path, cells)
    assert not caplog.records
    for name in NAMES:
        tags = {node.tag for node in ElementTree.fromstring(made[f"{name}.svg"]).iter()}
        assert not [tag for tag in tags if "script" in tag]
    [legend] = drawn(cells)["best-prompts"].figure.legends
    assert legend.texts[0].get_text() == r"_$x^$ [U+732B][U+1F9EA] --><script>\x1b\ud800"


@pytest.mark.parametrize(
    "cells",
    [
        lambda: paper_sized(users=4),
        lambda: [cell("baseline", None, users=1, cost=0.0), cell("b", None, users=1, cost=0.0)],
        lambda: [cell("baseline", cost=1e-9), cell("b", cost=50.0), cell("c", cost=None)],
        lambda: [cell(p, f"{'W' * 99}{m}", users=9) for p in ("baseline", "W" * 99) for m in "ab"],
    ],
    ids=["the paper's size", "one user and no cost", "costs far apart", "long names"],
)
def test_no_text_is_cut_off_or_covers_another(cells):
    for name, axes in drawn(cells()).items():
        low, high = axes.get_xlim()
        texts = [tick for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high]
        texts += [*axes.texts, *axes.get_yticklabels(), axes.xaxis.label, axes.yaxis.label]
        texts += axes.figure.legends[0].texts
        boxes = [(t.get_text(), t.get_window_extent().padded(-7)) for t in texts if t.get_text()]
        for text, box in boxes:
            assert all(axes.figure.bbox.contains(*end) for end in box.get_points()), (name, text)
        assert not [(a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])], name
