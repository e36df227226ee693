"""The tables' arithmetic, against figures printed in arXiv:2507.13525 and on simulated results."""

import csv
import shutil
import statistics
import subprocess
from importlib.resources import files

import msgspec
import pytest
from simulated_grid import cell, placed, report

from pytest_recprompt.models import gpt_4_1_mini
from pytest_recprompt.render.documents import all_tables
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import Entry, Table, latex, latex_text, markdown

TABLE_31 = {  # the Baseline's mean input tokens, for light and for heavy users
    "yelp": (6218.2, 24749.6),
    "news": (1537.3, 3890.8),
    "food": (4859.1, 15463.6),
    "movie": (2146.0, 6793.2),
    "music": (1943.1, 6579.7),
    "groceries": (2921.1, 9414.0),
    "clothes": (2571.5, 7168.7),
    "book": (1896.2, 6477.8),
}
with (files("pytest_recprompt.render.tables") / "published.csv").open() as file:
    PUBLISHED = list(csv.DictReader(file))


def tables(*cells, **options):
    """Each table's entries as text, by its name, the row's first entry and the column."""
    return {
        table.name: {
            row[0].text: {
                name: entry.text + entry.mark + entry.after
                for name, entry in zip(table.full_header[1:], row[1:], strict=True)
            }
            for row in filter(None, (*table.rows, table.footer))
        }
        for table in all_tables(Grid(report(*cells, **options)))
    }


def as_printed(prompt, model):
    """A user who scores the means of Tables 7 and 28."""
    scores = {
        row["metric"]: float(row["all"])
        for row in PUBLISHED
        if (row["study"], row["prompt"], row["model"]) == ("paper-section-4", prompt, model)
    }
    return [
        msgspec.structs.replace(row, scores=scores, **scores)
        for row in cell(prompt, model, users=1)
    ]


def test_the_gain_of_rephrase_on_gpt_4_1_mini():
    [row] = report(*(as_printed(p, "gpt-4.1-mini") for p in ("baseline", "rephrase"))).gains
    assert 100 * row.gain == pytest.approx(4.45, abs=0.005)


@pytest.mark.parametrize(
    ("prompt", "printed"),
    [
        ("rephrase", [4.5, 5.9, 2.4, 3.0, 1.7, 3.5]),
        ("react", [5.8, 12.0, -13.8, -0.2, -5.3, -0.3]),
        ("roleplay_user", [-10.9, 1.5, -5.9, -9.7, 1.1, -4.8]),
    ],
)
def test_table_8_follows_from_tables_7_and_28(prompt, printed):
    models = ["gpt-4.1-mini", "llama3.3-70b", "gpt-4o-mini", "phi-4", "amazon-nova-lite"]
    row = tables(*(as_printed(p, m) for p in ("baseline", prompt) for m in models))["gains"][prompt]
    # Scores are printed to three places, which leaves this much room.
    assert [float(row[name]) for name in (*models, "mean")] == pytest.approx(printed, abs=0.25)


def test_a_mark_in_table_8_needs_both_metrics():
    ranks = {"baseline": 3, "higher": 1, "out": 9}
    made = tables(*(cell(p, users=20, edit=placed([rank] * 20)) for p, rank in ranks.items()))
    assert (made["ndcg"]["higher"]["m"], made["hit"]["higher"]["m"]) == ("1.000*", "1.000")
    assert made["gains"] == {
        "higher": {"m": "+50.0", "mean": "+50.0", "net": "+1"},
        "out": {"m": "-100.0▽", "mean": "-100.0", "net": "-2"},
    }


def test_table_31_and_the_prices_give_the_cost_in_table_33():
    def bill(means):
        def edit(ranking, positive, user):
            tokens = round(means[user])
            cost = (tokens * gpt_4_1_mini.price[0] + 22 * gpt_4_1_mini.price[1]) / 10**6
            return {"input_tokens": tokens, "cost": cost}

        return edit

    cells = [cell("baseline", "m", d, users=2, edit=bill(means)) for d, means in TABLE_31.items()]
    made = report(*cells)
    assert 1.6 * made.answer.options[0].cost_per_1000 == pytest.approx(4.25, rel=0.01)
    [tokens] = [table for table in all_tables(Grid(made)) if table.name == "tokens-baseline"]
    assert "| m | news | 1,537 | 1,537 | 1,537.0 | - | 3,891 |" in markdown(tokens)


def test_scores_by_dataset_and_user_type():
    made = tables(
        cell("baseline", dataset="x", users=4, edit=placed([1, 3, 1, 9])),
        cell("baseline", dataset="y", users=2, edit=placed([2, 9])),
    )
    slices = ["x", "y", "light", "heavy", "all"]
    for metric, scores in {
        "ndcg": ["0.625", "0.315", "0.877", "0.167", "0.522"],
        "hit": ["0.750", "0.500", "1.000", "0.333", "0.667"],
    }.items():
        assert made[f"{metric}-on-m"]["baseline"] == dict(zip(slices, scores, strict=True))


def test_metrics_stand_side_by_side_under_each_model_and_dataset():
    ranks = {("a", "x"): 1, ("a", "y"): 3, ("b", "x"): 9, ("b", "y"): 2}
    cells = [cell("baseline", *at, users=2, edit=placed([rank] * 2)) for at, rank in ranks.items()]
    made = {table.name: table for table in all_tables(Grid(report(*cells)))}
    assert latex(made["metrics"], "s").splitlines()[8:13] == [
        r" & \multicolumn{2}{c}{a} & \multicolumn{2}{c}{b} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"prompt & nDCG@3 & Hit@3 & nDCG@3 & Hit@3 \\",
        r"\midrule",
        r"baseline & 0.750 & 1.000 & 0.315 & 0.500 \\",
    ]
    header, _, row = markdown(made["metrics-on-b"]).splitlines()[2:5]
    assert header == "| prompt | x: nDCG@3 | x: Hit@3 | y: nDCG@3 | y: Hit@3 |"
    assert row == "| baseline | 0.000 | 0.000 | 0.631 | 1.000 |"


def test_the_mixed_models_winners_and_losers():
    skills = {"baseline": 1, "good": 2, "best": 4, "bad": 0.2}
    made = tables(*(cell(p, m, skill=skill) for p, skill in skills.items() for m in "ab"))
    assert made["mixed-model"] == {
        name: {"better": "best, good", "worse": "bad"} for name in ("light", "heavy", "all")
    }


def test_failures_and_partial_answers():
    ranked = [0, 1, 3, 4, 5, 6, 9, 10, 10, 10]
    made = tables(cell("baseline", users=10, edit=lambda r, p, user: {"ranked": ranked[user]}))
    assert made["failures"]["baseline"]["m"] == "10.0 / 20.0"
    assert made["partial-answers"]["baseline"]["m"] == "40.0 / 60.0"


def test_costs_and_tokens():
    made = tables(
        cell("baseline", "a", users=10, cost=0.002, edit=placed([1] * 10)),
        cell("new", "a", users=10, cost=0.05),
        cell("baseline", "b", users=10),
        cell("new", "b", users=10, edit=lambda r, p, user: {"cost": 0.1 if user else None}),
    )
    assert made["accuracy-and-cost"]["baseline"]["a"] == "1.000 / 2.00"
    assert made["cost"] == {
        "baseline": {"a": "0.0200", "b": "0.0100"},
        "new": {"a": "0.500", "b": "unknown"},
        "sum": {"a": "0.520", "b": "unknown"},
    }
    tokens = made["tokens-baseline"]["a"]
    light = [tokens[f"light {name}"] for name in ("max", "min", "mean", "std")]
    assert light == ["1,008", "1,000", "1,004.0", f"{statistics.stdev(range(0, 10, 2)):.1f}"]


def test_a_ranker_stands_beside_each_models_baseline():
    made = tables(
        cell("baseline", "weak", skill=0.2),
        cell("baseline", "strong", skill=3),
        cell("mine", None, skill=1.2),
    )
    weak, strong = made["ndcg"]["mine"].values()
    assert (weak[:-1], weak[-1], strong[-1]) == (strong[:-1], "*", "▽")
    assert [made["gains"]["mine"][model][0] for model in ("weak", "strong")] == ["+", "-"]


def test_a_mean_over_other_users_is_marked_and_is_never_the_best():
    whole = [cell(prompt, dataset=name) for prompt in ("baseline", "new") for name in "xy"]
    [table, *_] = all_tables(Grid(report(*whole, cell("lucky", dataset="x", skill=9))))
    assert table.rows[-1][1].mark.endswith("†")
    assert [row[1].best for row in table.rows] in ([True, False, False], [False, True, False])


def test_a_published_mean_stands_only_beside_a_mean_over_all_eight_datasets():
    cells = [cell("baseline", "gpt-4.1-mini", name, users=4) for name in TABLE_31]
    whole = tables(*cells, study="paper-section-4")
    assert whole["published-ndcg"]["baseline"]["gpt-4.1-mini"].endswith(" (0.458)")
    part = tables(*cells[:2], study="paper-section-4")
    row = part["published-ndcg-on-gpt-4.1-mini"]["baseline"]
    assert (row["yelp"][5:], row["news"][5:], row["all"][5:]) == (" (0.512)", " (0.262)", "")
    assert "published-ndcg" not in part | tables(*cells)


def test_latex_spells_what_its_fonts_have_and_numbers_the_rest():
    assert (
        latex_text("a_b 5% \\x é ß 猫 Ж")
        == r"a\_b 5\% {\textbackslash}x \'e {\ss} {[U+732B]} {[U+0416]}"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_character_compiles_and_the_label_can_be_cited(tmp_path):
    signs = "".join(map(chr, range(0x2600)))
    rows = [[Entry(signs[start : start + 40]), Entry("-1", -1)] for start in range(0, 0x2600, 40)]
    table = Table("by_name~1", signs[:0x180], "[x]", ["*", "[y]"], rows)
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(start + latex(table, "shop") + r"\end{document}", "ascii")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    assert r"\newlabel{tab:shop:by_name-1}{{1}" in (tmp_path / "t.aux").read_text()
