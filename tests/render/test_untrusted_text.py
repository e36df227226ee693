"""Users' and models' text in every document but the page. All results are simulated."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from simulated_grid import NASTY, SHOWN, nasty_cells, report, write

from pytest_recprompt.render.notebook import html_table
from pytest_recprompt.render.terminal import terminal_lines


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    return write(tmp_path_factory.mktemp("nasty"), *nasty_cells(), study=NASTY)


def test_untrusted_text_stays_text_in_markdown_figures_and_the_terminal(nasty):
    markdown = MarkdownIt("commonmark").enable("table")
    texts = []
    for file in nasty.rglob("*.md"):
        blocks = markdown.parse(file.read_text(encoding="utf-8"))
        parts = [part for block in blocks for part in block.children or [block]]
        assert not [p for p in parts if re.search("<(script|img)", p.content) and "html" in p.type]
        texts += ["".join(p.content for p in block.children) for block in blocks if block.children]
    assert SHOWN in texts  # a table's cell, whole
    for file in nasty.rglob("*.svg"):
        tags = {node.tag.rpartition("}")[2] for node in ElementTree.parse(file).iter()}
        assert "svg" in tags
        assert not tags & {"script", "img"}
    assert "\x1b" not in "".join(terminal_lines(report(*nasty_cells()), 100))
    fragment = ElementTree.fromstring(html_table(report(*nasty_cells())))
    assert not {node.tag for node in fragment.iter()} & {"script", "img"}
    assert SHOWN.split()[1] in "".join(fragment.itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_and_figures_compile(nasty, tmp_path):
    parts = [
        rf"\input{{{file}}}" if file.suffix == ".tex" else rf"\includegraphics{{{file}}}"
        for file in (*nasty.glob("tables/*.tex"), *nasty.glob("figures/*.pdf"))
    ]
    assert len(parts) > 10
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text("\\clearpage\n".join([start, *parts, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
