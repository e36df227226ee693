"""Reports on logged requests, with their own metrics and segments. All results are simulated."""

import re

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from scipy import stats
from simulated_grid import LOGGED_METRICS, cell, graded, logged, report
from statsmodels.stats.multitest import multipletests

from pytest_recprompt.analysis.comparisons import MOST_VALUES
from pytest_recprompt.analysis.gates.comparison import ProblemCounts
from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.render.documents import documents
from pytest_recprompt.render.notebook import html_table
from pytest_recprompt.render.terminal import terminal_lines

CELLS = (
    logged("baseline"),
    logged("new", skill=lambda segments: -0.5 if segments["country"] == "JP" else 1.2),
    logged("other"),
)


def outputs(made):
    texts = {name: data.decode() for name, data in documents(made) if not name.endswith(".pdf")}
    terminal = "\n".join(terminal_lines(made, 300, verbose=True))
    return texts | {"terminal": terminal, "notebook": html_table(made)}


def read_by_people(made):
    texts = outputs(made)
    return [texts[name] for name in ("terminal", "summary.md", "report.html", "notebook")]


@pytest.fixture(scope="module")
def made():
    return report(*CELLS, each={"nothing_relevant": 12, "chance": {"revenue": 55}})


def test_every_output_follows_the_metrics(made):
    texts = outputs(made)
    on_paper_metrics = {name for name, text in texts.items() if re.search("(nDCG|Hit)@3", text)}
    assert on_paper_metrics == {"report.html", "tables/mixed-model.md", "tables/mixed-model.tex"}
    assert not [name for name, text in texts.items() if "1,000 users" in text]
    assert {"tables/ndcg-at-10.md", "tables/metric-revenue.md", "tables/by-device.md"} < set(texts)
    for text in read_by_people(made):
        assert "MAP@10 0." in text
        assert "and revenue 55.000" in text
        assert "12 problems with nothing relevant" in text
        assert "new in country=JP (-0." in text


def test_users_are_the_units_and_problems_are_paid_for():
    rows = [
        graded([1, 2], {relevant: 1}, ["hit@1"], user=user, id=str(n), repeat=repeat, cost=0.002)
        for n, (user, relevant) in enumerate([("a", 1), ("a", 1), ("a", 1), ("b", 2)])
        for repeat in (1, 2)
    ]
    made = report(rows)
    [row], [option] = made.cells, made.answer.options
    assert (row.users, row.problems, row.cost) == (2, 4, 0.016)
    assert (row.scores, row.scores_by_problem) == ({"hit@1": 0.5}, {"hit@1": 0.75})
    assert (option.cost_per_1000, made.scores[0].cost_per_1000) == (2, 2)


def test_one_id_in_several_datasets_is_one_user_in_all_but_the_mixed_model():
    cells = cell("baseline", users=40), cell("new", users=40, skill=1.2)
    copies = [[replace(row, dataset=name) for row in rows] for rows in cells for name in "wxyz"]
    once, four_times = report(*cells), report(*copies)
    first, second = once.paired[0], four_times.paired[0]
    assert (second.users, second.low, second.p) == pytest.approx((40, first.low, first.p))
    intervals = [next(r.low for r in m.scores if r.prompt == "new") for m in (once, four_times)]
    assert intervals[1] == pytest.approx(intervals[0])
    assert four_times.wilcoxon[0] == once.wilcoxon[0]
    assert four_times.lmem[0].se < once.lmem[0].se


def test_a_segment_is_tested_on_its_own_problems_with_holm_over_all_segments(made):
    def means(rows):
        by_user = {}
        for row in rows:
            if row.segments["device"] == "app":
                by_user.setdefault(row.user, []).append(row.scores["mrr"])
        return [sum(scores) / len(scores) for scores in by_user.values()]

    family = [row for row in made.paired if "=" in row.slice and row.metric == "mrr"]
    assert len(family) == 2 * 5
    holm = multipletests([row.p for row in family], method="holm")[1]
    assert [row.p_holm for row in family] == pytest.approx(holm)
    [row] = [row for row in family if (row.prompt, row.slice) == ("new", "device=app")]
    assert row.p == pytest.approx(stats.ttest_rel(means(CELLS[1]), means(CELLS[0])).pvalue)
    assert {row.metric for row in made.wilcoxon if row.slice == "country=JP"} == {*LOGGED_METRICS}


def test_a_segment_with_many_values_lists_the_largest_and_says_so():
    def label(ranking, positive, user):
        return {"segments": {"city": str(user % 100) if user > 20 else "big", "own": str(user)}}

    made = report(*(cell(prompt, users=300, edit=label) for prompt in ("baseline", "new")))
    city, own = made.segments
    assert (len(city.values), city.left_out, city.values[0].users) == (MOST_VALUES, 71, 21)
    assert (own.values, own.left_out) == ([], 300)
    texts = outputs(made)
    assert "leaves out the 71 values" in texts["tables/by-city.md"]
    assert "no table by own, as every value has just one user" in texts["terminal"]


@pytest.mark.parametrize("verdict", [("pass", "passed"), ("fail", "failed")])
def test_a_gates_changed_problems_are_stated_once_in_every_output(made, verdict):
    counts = ProblemCounts(edited=100, gone=3, added=7)
    gate = GateVerdict("f.py::test_holds", *verdict, ["It holds.", "Bounds.", str(counts)], counts)
    for text in read_by_people(replace(made, gates=[gate])):
        assert text.count(str(counts)) == 1


def test_the_terminals_table_fits_and_keeps_names_as_they_are():
    names = ["baseline", "[bold]x[/bold] :smile:", "日本語のプロンプト"]
    made = report(*(logged(name, "[red]m", users=5) for name in names))
    title, *lines = terminal_lines(made, 88)[:6]
    assert title.startswith("5 users on [red]m")
    assert max(map(cell_len, lines)) <= 88
    rows = [next(line for line in lines if line.startswith(name)) for name in names]
    assert len({cell_len(row.partition(".")[0]) for row in rows}) == 1
    assert "revenue" not in lines[0]
    assert f"{made.scores[0].scores['revenue']:.3f}" in "".join(
        terminal_lines(made, 88, verbose=True)
    )


def test_a_rise_is_a_gain_on_a_metric_with_negative_scores():
    def costing(prompt, score):
        return [graded([1, 2], {1: 1}, [], {"loss": score}, prompt=prompt, user="u")]

    assert report(costing("baseline", -10.0), costing("new", -5.0)).gains[0].gain == 0.5
