"""What the terminal and the comment say of simulated results, where their tables pool them."""

import pytest
from simulated_grid import cell, report

from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.notebook import html_table
from pytest_recprompt.render.summary import summary
from pytest_recprompt.render.terminal import terminal_lines


@pytest.fixture(params=["terminal", "comment"])
def shown(request):
    def text(*cells):
        made = report(*cells)
        if request.param == "terminal":
            return "\n".join(terminal_lines(made, 300, verbose=True))
        return summary(Grid(made)).replace("\\", "").replace("| ", "")

    return text


@pytest.mark.parametrize(
    ("baselines", "mark"),
    [([0.2], "*"), ([3], "▽"), ([0.2, 0.3], "*"), ([3, 4], "▽"), ([0.2, 3], "")],
)
def test_a_ranker_has_the_mark_that_holds_on_every_model(shown, baselines, mark):
    models = [cell("baseline", f"m{n}", skill=skill) for n, skill in enumerate(baselines)]
    text = shown(*models, cell("mine", None, skill=1.2))
    row = next(line for line in text.splitlines() if line.startswith("mine"))
    assert row.count("*") + row.count("▽") == 2 * len(mark)
    assert mark in row
    assert ("holds on every model" in text) == (len(baselines) > 1)


def test_datasets_that_share_users_say_how_many_there_are(shown):
    sizes = {"uniform": 30, "matched": 20}
    text = shown(*(cell(p, "m", d, users=n) for p in ("baseline", "new") for d, n in sizes.items()))
    assert "there are 30 different users, and 50 when each dataset's are added up" in text


def test_datasets_with_their_own_users_need_no_note(shown):
    def of(name):
        return lambda ranking, positive, user: {"user": f"{name}{user}"}

    cells = [cell(p, "m", d, users=20, edit=of(d)) for p in ("baseline", "new") for d in "ab"]
    assert "share" not in shown(*cells)


def test_the_words_that_the_caption_of_the_slices_explains_are_in_its_table():
    made = report(cell("baseline"), cell("new", skill=3), cell("alike"))
    lines = terminal_lines(made, 200, verbose=True)
    new, alike = (line for line in lines if line.startswith("all "))
    assert ("better" in new, "better" in alike) == (True, False)
    assert new.index(".") == alike.index(".")
    assert " better</td>" in html_table(made)
