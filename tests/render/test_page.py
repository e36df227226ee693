"""report.html in headless Chromium, and untrusted text in every document. All is simulated."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from simulated_grid import (
    cell,
    conversation,
    graded,
    logged,
    many_conversations,
    paper_sized,
    report,
    write,
)

from pytest_recprompt.render.notebook import html_table
from pytest_recprompt.render.terminal import terminal_lines

NASTY = (
    "=1+1 </script><script>alert(1)</script><img src=x> a|b `c` _ % & \\input{x} $#^~ \x1b[31m 猫"
)
SHOWN = NASTY.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        # It resolves no name, so it cannot call home either.
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def open_page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda one: one.url.endswith("report.html") or faults.append(one.url))

    def open_folder(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_folder
    page.close()
    assert not faults


def column(page, number):
    return page.locator(f"#scores tbody tr:visible td:nth-child({number})").all_inner_texts()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    cells = [
        cell(prompt, model, dataset, users=60, skill=skill, cost=cost)
        for dataset in ("books", "films")
        for model, cost in (("cheap", 0.0009), ("dear", 0.011))
        for prompt, skill in (("baseline", 0.5), ("good", 2.5))
    ]
    sampled = many_conversations(cells, words=30)
    return write(tmp_path_factory.mktemp("small"), *cells, conversations=sampled)


def test_the_answer_comes_first(open_page, small):
    page = open_page(small)
    assert page.locator("main > section").first.get_attribute("id") == "answer"
    assert page.locator(".pick .name").first.inner_text().startswith("good on ")


def test_scores_sort_as_numbers_and_filter(open_page, small):
    page = open_page(small)
    page.get_by_role("button", name="USD per 1,000").first.click()
    assert column(page, 7) == ["11.00", "11.00", "0.900", "0.900"]
    page.locator("#scores [data-filter=model]").select_option(label="cheap")
    assert (column(page, 2), column(page, 10)) == (["cheap"] * 2, ["120"] * 2)
    page.locator("#scores [data-filter=dataset]").select_option(label="films")
    page.locator("#scores [data-filter=type]").select_option(label="heavy")
    assert column(page, 10) == ["30"] * 2


def test_a_conversation_stands_beside_the_baselines_with_the_positive_marked(open_page, small):
    first = open_page(small).locator("#examples details").first
    assert first.locator(".side h3").all_inner_texts() == ["good on cheap", "baseline on cheap"]
    assert first.locator("li.relevant").count() == 2


def test_a_logged_study_shows_its_metrics_segments_and_grades(open_page, tmp_path):
    cells = logged("baseline"), logged("new", skill=lambda of: -1 if of["country"] == "JP" else 1)
    said = [conversation(cells[1][7], "disagreement"), conversation(cells[0][7], "baseline")]
    page = open_page(write(tmp_path, *cells, conversations=said))
    assert page.locator("#scores th").all_inner_texts()[2:7] == [
        *("nDCG@10", "MRR", "Recall@5", "MAP@10", "revenue")
    ]
    assert page.locator("#segments details[open] tr:has(.worse) td").first.inner_text() == "JP"
    side, grades = page.locator("#examples .side").first, cells[1][7].grades
    assert [
        (int(item.get_attribute("value")), item.locator(".badge").inner_text())
        for item in side.locator("li.relevant").all()
    ] == [(place, f"grade {grade}") for place, grade in grades if place]
    assert "not candidates: 1." in side.inner_text()
    assert "problem r7" in page.locator("#examples summary").inner_text()


@pytest.mark.parametrize(("relevant", "marked"), [({900: 2, 3: 1}, ["3", "900"]), ({0: 1}, [])])
def test_a_conversation_with_1000_candidates(open_page, tmp_path, relevant, marked):
    row = graded(list(range(1, 1001)), relevant, user="u")
    page = open_page(write(tmp_path, [row], conversations=[conversation(row, "failure")]))
    items = page.locator("#examples li.relevant").all()
    assert [item.get_attribute("value") for item in items] == marked
    assert page.locator("#examples li").count() < 40
    assert not re.search("null|undefined|NaN", page.locator("#examples").inner_text())


def test_a_narrow_window_does_not_scroll_sideways(open_page, small):
    page = open_page(small)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        ([cell("baseline")], "baseline on m"),
        ([cell("other")], "no results for the baseline"),
        ([cell("baseline", users=1), cell("other", users=1)], "With one user"),
        ([cell("baseline", cost=None), cell("other", cost=None)], "unknown"),
        ([cell("baseline"), cell("other", "n", "e")], "other"),
        ([cell("baseline", None, cost=0), cell("other", None, cost=0)], "other"),
    ],
    ids=["one cell", "no baseline", "one user", "no price", "missing cells", "rankers alone"],
)
def test_little_to_go_on_still_makes_a_page(open_page, tmp_path, cells, says):
    text = open_page(write(tmp_path, *cells)).locator("main").text_content()
    assert says in text
    assert not re.search(r"\b(nan|inf|None|undefined)\b", text.replace("None were", ""))


def test_the_papers_size_stays_under_10_mb(open_page, tmp_path):
    cells = paper_sized(users=6)
    write(tmp_path, *cells, conversations=many_conversations(cells, words=300))
    assert (tmp_path / "report.html").stat().st_size < 10**7
    assert len((tmp_path / "summary.md").read_text()) < 10_000
    assert len(column(open_page(tmp_path), 1)) == 105


def nasty_cells():
    labels = {"user_type": f"{NASTY} t", "segments": {NASTY: NASTY}}
    return [
        cell(prompt, f"{NASTY} m", f"{NASTY} d", users=30, skill=skill, **labels)
        for prompt, skill in (("baseline", 0), (NASTY, 3))
    ]


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    cells = nasty_cells()
    said = [conversation(cells[1][0], "failure", NASTY, [NASTY] * 10, NASTY)]
    return write(tmp_path_factory.mktemp("nasty"), *cells, conversations=said, study=NASTY)


def test_untrusted_text_stays_text_in_the_page(open_page, nasty):
    page = open_page(nasty)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.locator("h1").inner_text() == SHOWN
    assert page.locator("#examples pre").all_inner_texts() == [SHOWN, SHOWN]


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
        assert "text" in tags
        assert not tags & {"script", "img"}
    assert "\x1b" not in "".join(terminal_lines(report(*nasty_cells()), 100))
    fragment = ElementTree.fromstring(html_table(report(*nasty_cells())))
    assert not {node.tag for node in fragment.iter()} & {"script", "img"}
    assert SHOWN.split()[1] in "".join(fragment.itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_and_figures_compile(small, nasty, tmp_path):
    parts = [
        rf"\input{{{file}}}" if file.suffix == ".tex" else rf"\includegraphics{{{file}}}"
        for folder in (small, nasty)
        for file in (*folder.glob("tables/*.tex"), *folder.glob("figures/*.pdf"))
    ]
    assert len(parts) > 20
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text("\\clearpage\n".join([start, *parts, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
