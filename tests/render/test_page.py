"""report.html in headless Chromium, which is launched once. All results are simulated."""

import math
import re
import shutil
from statistics import fmean

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from simulated_grid import (
    NASTY,
    SHOWN,
    cell,
    conversation,
    graded,
    logged,
    many_conversations,
    nasty_cells,
    paper_sized,
    placed,
    report,
)

from pytest_recprompt.analysis.run import Claim, GateRun, Race, Stop
from pytest_recprompt.render.documents import all_tables
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page import page as page_module
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.results import CellId, CellResult
from pytest_recprompt.scores.titles import Titles

DESKTOP, PHONE, A4 = ({"width": width, "height": 800} for width in (1200, 390, 718))
FILMS = [f"Film {letter}" for letter in "ABCDEFGHIJKL"]


def html(*cells, **options):
    grid = Grid(report(*cells, **options))
    return page_module.page(grid, all_tables(grid))


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        # It resolves no name, so it cannot call home either.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, faults = browser.new_page(has_touch=True), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", faults.append)
        page.on("request", lambda one: one.url.startswith("file:") or faults.append(one.url))
        yield page, faults


@pytest.fixture
def show(tab, tmp_path):
    page, faults = tab
    opened = []

    def show(text, fragment="", size=DESKTOP, media="screen"):
        opened.append(tmp_path / f"{len(opened)}.html")
        opened[-1].write_text(text, encoding="utf-8")
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        page.goto(opened[-1].as_uri() + fragment)
        return page

    faults.clear()
    yield show
    assert not faults


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def table(page, name):
    """A table's rows that are not filtered out, each by its columns' names."""
    header, *rows = page.locator(f"table[data-name={name}] tr:not([hidden])").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def column(page, name):
    return [row[name] for row in table(page, "scores")]


def choose(page, key, label):
    page.locator(f"select[data-key={key}]").first.select_option(label=label)


def rankings(page):
    """Each side's name, and its items as they read."""
    return {
        side.locator("h3").inner_text(): side.locator("li").all_inner_texts()
        for side in page.locator("#problem .side").all()
    }


def focused(page):
    return page.evaluate("document.activeElement.tagName"), page.locator(":focus").inner_text()


CELLS = {
    (prompt, model, dataset): cell(
        prompt, model, dataset, users=60, skill=skill, cost=cost, problem="digest"
    )
    for dataset in ("books", "films")
    for prompt, model, skill, cost in [
        ("baseline", "cheap", 0.3, 0.0009),
        ("good", "cheap", 1.5, 0.0009),
        ("baseline", "dear", 1.2, 0.011),
        ("good", "dear", 3.5, 0.011),
        ("popular", None, 0.6, 0),
    ]
}


@pytest.fixture(scope="module")
def small():
    said = [
        conversation(rows[7], "baseline" if prompt == "baseline" else "disagreement", f"To {model}")
        for (prompt, model, _), rows in CELLS.items()
        if model
    ]
    titles = dict.fromkeys(("books", "films"), Titles.of({"digest": FILMS[:10]}))
    return html(*CELLS.values(), conversations=said, titles=titles)


@pytest.fixture(scope="module")
def crowded():
    """64 points, in a study with long names and wide tables."""
    return html(
        *(
            cell(
                f"a_prompt_with_a_long_name_{prompt}" if prompt else "baseline",
                f"provider/model-{model}",
                f"dataset-{dataset}",
                users=12,
                skill=1 + 0.03 * prompt + 0.1 * model,
                cost=0.001 * 1.2**model * (1 + prompt / 20),
            )
            for dataset in range(2)
            for model in range(8)
            for prompt in range(8)
        )
    )


def test_the_answer_comes_first_with_its_interval(show, small):
    page, best = show(small), report(*CELLS.values()).answer.options[0]
    assert page.locator("main > section").first.get_attribute("id") == "answer"
    assert texts(page, ".pick .name")[0] == "good on dear"
    assert texts(page, ".pick dd")[0] == "{:.3f} {:.3f} to {:.3f}".format(
        best.score, *best.interval
    )


def test_a_lead_that_is_not_shown_has_rivals_and_a_tie_has_no_winner(show):
    ranks = [1, 2] * 20
    own = {"baseline": ranks, "close": [1, 1, *ranks[2:]], "far": [9] * 40}
    cells = [cell(name, users=40, edit=placed(ranks)) for name, ranks in own.items()]
    page = show(html(*cells, margin=0.02))
    assert texts(page, ".pick .name")[0] == "No clear winner"
    assert texts(page, ".rivals li > :first-child") == ["close on m", "baseline on m"]
    assert texts(page, ".pick h2")[1].startswith("Cheapest within a margin of 0.02")

    page = show(html(cells[0], [replace(row, prompt="twin") for row in cells[0]]))
    assert texts(page, ".pick .name") == ["A tie", "A tie"]
    assert not re.search(r"[+-]0\.0+\b", page.locator("main").text_content())


def test_terms_are_explained_where_they_first_stand(show, small):
    lines = show(small).locator("body").inner_text().splitlines()
    for term, meaning in [("nDCG", "is 1 when"), ("Holm", "allows for"), ("ight", "short history")]:
        assert meaning in next(line for line in lines if term in line and line != "light")


def test_scores_sort_as_numbers_and_filter(show, small):
    page = show(small)
    page.get_by_role("button", name="USD per 1,000").first.click()
    assert column(page, "USD per 1,000") == ["11.00", "11.00", "0.900", "0.900", "0.00"]
    choose(page, "model", "cheap")
    assert (column(page, "model"), column(page, "users")) == (["cheap", "cheap", "-"], ["120"] * 3)
    choose(page, "dataset", "films")
    choose(page, "type", "heavy")
    assert column(page, "users") == ["30"] * 3
    assert all(re.search(r"[13579] \(films\)", link) for link in texts(page, "#lists a"))


def test_a_ranker_meets_the_baseline_of_the_chosen_model(show, small):
    def score(prompt, model):
        return fmean(row.ndcg for name in ("books", "films") for row in CELLS[prompt, model, name])

    page = show(small)
    choose(page, "a", "popular")
    for label, models in [("all", ["cheap", "dear"]), ("cheap", ["cheap"]), ("dear", ["dear"])]:
        choose(page, "model", label)
        [row] = [row for row in table(page, "scores") if row["prompt or ranker"] == "popular"]
        change = score("popular", None) - fmean(score("baseline", model) for model in models)
        assert row["change"] == f"{change:+.3f}"
        page.fill("[data-key=find]", "u0007")
        assert texts(page, ".side h3") == ["popular", f"baseline on {models[0]}"]
        assert texts(page, ".turn pre")[0] == f"To {models[0]}"


def test_any_two_cells_are_compared_on_any_problem_by_title(show, small):
    page = show(small)
    choose(page, "a", "good on dear")
    choose(page, "b", "good on cheap")
    page.fill("[data-key=find]", "u0042")
    page.get_by_role("link", name="user u0042 (films)").click()
    assert rankings(page) == {
        f"good on {model}": [
            f"#{number} {FILMS[number - 1]}" + " relevant" * (number == row.positive)
            for number in row.ranking
        ]
        for model in ("dear", "cheap")
        for row in [CELLS["good", model, "films"][42]]
    }
    assert texts(page, ".conversation code.command") == ["pytest --recprompt-show=u0042"] * 2
    page.fill("[data-key=find]", "no one")
    assert texts(page, "#problem h2") == ["no one is not in this page"]


def test_the_largest_losses_and_wins_come_first(show):
    ranks = {"baseline": [1, 1, 1, 9, 2], "new": [2, 9, 1, 1, 1]}
    page = show(html(*(cell(name, users=5, edit=placed(own)) for name, own in ranks.items())))
    assert texts(page, "#lists h3") == ["Largest losses 2", "Largest wins 2"]
    assert [" ".join(text.split()) for text in texts(page, "#lists li")] == [
        "user u0001 0.000 against 1.000",
        "user u0000 0.631 against 1.000",
        "user u0003 1.000 against 0.000",
        "user u0004 1.000 against 0.631",
    ]
    assert texts(page, "#problem h2") == ["User u0001"]


def test_a_link_a_reload_and_back_restore_the_view(show, small):
    def view():
        return table(page, "scores"), texts(page, "#lists a"), rankings(page)

    page = show(small)
    views = [view()]
    for step in (
        lambda: choose(page, "model", "dear"),
        lambda: page.get_by_role("button", name="prompt").first.click(),
        lambda: choose(page, "dataset", "films"),
        lambda: choose(page, "b", "popular"),
        lambda: page.locator("#lists a").last.click(),
    ):
        step()
        assert view() not in views
        views.append(view())
    fragment = page.evaluate("location.hash")
    page.get_by_role("link", name="See the largest").click()
    page.reload()
    assert view() == views[-1]
    for earlier in reversed(views):
        page.go_back()
        assert view() == earlier
    show(small, fragment)
    assert (view(), focused(page)[0]) == (views[-1], "H2")
    show(small, "#model=gone&a=gone&sort.scores=99&type=%")
    assert view() == views[0]


def is_in_view(page, selector):
    return 0 <= page.locator(selector).bounding_box()["y"] < page.viewport_size["height"] / 2


def test_back_after_a_link_to_a_section_returns_to_where_the_reader_was(show, small):
    page = show(small)
    address = page.url
    page.locator("nav").get_by_role("link", name="Slices").click()
    assert is_in_view(page, "#segments")
    page.go_back()
    assert page.url == address
    page.locator("h1").evaluate("() => new Promise(requestAnimationFrame)")
    assert is_in_view(page, "h1")


def test_a_link_opens_the_table_that_its_sender_sorted_and_scrolls_to_it(show, small):
    page = show(small)
    page.locator("#table-hit summary").click()
    page.locator("#table-hit").get_by_role("button", name="dear").click()
    rows = table(page, "hit")
    show(small, page.evaluate("location.hash"))
    assert table(page, "hit") == rows
    assert is_in_view(page, "#table-hit table")


def test_a_click_holds_a_point_until_the_next(show, small):
    page = show(small)
    first, last = page.locator(".point").first, page.locator(".point").last
    last.click(force=True)
    first.hover(force=True)
    assert texts(page, ".readout b") == [last.get_attribute("aria-label")]
    show(small, page.evaluate("location.hash"))
    assert texts(page, ".readout b") == [last.get_attribute("aria-label")]
    last.click(force=True)
    first.hover(force=True)
    assert texts(page, ".readout b") == [first.get_attribute("aria-label")]


def test_an_exact_id_wins_whatever_the_filters_and_keeps_its_case(show):
    names = ["hu110", "hu11", "HU11", "lu7"]  # light, heavy, light and heavy
    page = show(html(cell("baseline", users=4, edit=lambda r, p, user: {"user": names[user]})))
    choose(page, "type", "light")
    for typed, opened in {"hu11": "hu11", "HU11": "HU11", "LU7": "lu7"}.items():
        page.fill("[data-key=find]", typed)
        assert texts(page, "#problem h2") == [f"User {opened}"]
    assert texts(page, "#lists h3") == ["Found 0", "Found outside the filters 1"]
    page.fill("[data-key=find]", "hu1")
    assert (len(texts(page, "#lists a")), page.locator("#problem").is_visible()) == (3, False)


def test_focus_is_never_lost(show, small):
    page = show(small)
    page.get_by_role("button", name="users").first.press("Enter")
    assert focused(page) == ("BUTTON", "users")
    page.locator("[data-key=find]").press_sequentially("u005")
    assert focused(page)[0] == "INPUT"
    page.locator(".more").press("Enter")  # which is its last use
    assert (focused(page)[0], page.locator(".more").is_visible()) == ("A", False)
    name = focused(page)[1]
    page.keyboard.press("Enter")
    assert focused(page) == ("H2", name.partition(" (")[0].capitalize())
    page.locator("#lists a").first.focus()
    page.go_back()
    page.go_back()  # to other lists
    assert focused(page) == ("H2", "Problems")


def test_each_slice_has_its_pooled_change_which_alone_is_coloured(show, small):
    page = show(small)
    shown = {(row["slice"], row["prompt or ranker"]): row for row in table(page, "changes")}
    assert {name for name, _ in shown} == {"all", "books", "films", "light", "heavy"}
    change = fmean(
        new.ndcg - old.ndcg
        for model in ("cheap", "dear")
        for new, old in zip(*(CELLS[p, model, "films"] for p in ("good", "baseline")), strict=True)
    )
    low, high = map(float, shown["films", "good"]["95% interval"].split(" to "))
    assert shown["films", "good"]["change"] == f"{change:+.3f} better"
    assert 0 < low < change < high
    assert page.locator("#tables .mark").count()
    assert not page.locator(":is(#tables, #scores) :is(.better, .worse), #segments .mark").count()


def test_a_logged_study_shows_its_metrics_segments_and_grades(show):
    cells = logged("baseline"), logged("new", skill=lambda of: -1 if of["country"] == "JP" else 1)
    page = show(html(*cells), "#problem=r7")
    assert texts(page, "#scores th")[4:9] == ["nDCG@10", "MRR", "Recall@5", "MAP@10", "revenue"]
    assert list(table(page, "by-country")[0])[:4] == ["country", "prompt", "change", "95% interval"]
    assert [r["country"] for r in table(page, "by-country") if "worse" in r["change"]] == ["JP"]
    side, row = page.locator(".side").first, cells[1][7]
    assert [
        (int(item.get_attribute("value")), item.locator(".badge").inner_text())
        for item in side.locator("li.relevant").all()
    ] == [(place, f"grade {grade}") for place, grade in row.grades if place]
    assert "not candidates: 1." in side.inner_text()
    assert "A grade says how relevant" in texts(page, "#problem > p")[0]
    assert texts(page, "#problem h2") == [f"Problem r7 of user {row.user}"]


@pytest.mark.parametrize(("relevant", "marked"), [({900: 2, 3: 1}, ["3", "900"]), ({0: 1}, [])])
def test_a_problem_with_1000_candidates(show, relevant, marked):
    row = graded(list(range(1, 1001)), relevant, user="u")
    page = show(html([row], conversations=[conversation(row, "failure")]))
    items = page.locator("li.relevant").all()
    assert [item.get_attribute("value") for item in items] == marked
    assert all(f"Item {item.get_attribute('value')} " in item.inner_text() for item in items)
    assert page.locator(".side li").count() < 40
    assert not re.search("null|undefined|NaN", page.locator("#problems").inner_text())


def test_what_was_not_ranked_is_named_as_a_miss(show):
    whole = graded([3, 1, 2], {1: 2, 0: 1}, user="u", problem="digest")
    short = {"grades": ((None, 1), (None, 2)), "rank": None, "unranked_relevant": ((1, 2),)}
    for ranking, says in ([3], "It ranked 1 of 3 candidates."), ([], "Nothing was ranked."):
        row = replace(
            whole, ranking=ranking, ranked=len(ranking), unranked=3 - len(ranking), **short
        )
        page = show(html([row], titles={"d": Titles.of({"digest": FILMS[:3]})}), "#problem=u")
        [side] = texts(page, ".side")
        assert "were not candidates: 1. Relevant candidates that were not ranked" in side
        assert f"count as misses: #1 Film A. {says}" in side
        assert (texts(page, ".side li"), "fallback" in side) == (
            ["#3 Film C"][: len(ranking)],
            False,
        )


def against_accepted(relation, rows, accepted):
    own = CellId(rows[0].prompt, rows[0].model, rows[0].dataset)
    claim = Claim(relation=relation, pairs=[(own, own)], accepted=True, margin=0.05)
    stored = [AcceptedCell.of(own, CellResult(accepted), 3)]
    return GateRun(id=relation, claim=claim, location=("", 0, ""), accepted=stored)


def test_a_cell_is_compared_with_its_accepted_self(show):
    def rows(ranking):
        relevant = {"one": {1: 1}, "two": {1: 1, 2: 1}, "edited": {1: 1}}
        return [graded(ranking, own, user=name, problem="digest") for name, own in relevant.items()]

    now, then = rows(list(range(1, 13))), rows(list(range(12, 0, -1)))
    then[2] = replace(then[2], problem="another")
    gate = against_accepted("no_worse_than", now, then)
    options = {"gates": [gate], "titles": {"d": Titles.of({"digest": FILMS})}}
    page = show(html(now, **options), "#problem=one")
    assert texts(page, "#lists h3") == ["Largest losses 0", "Largest wins 3"]
    assert rankings(page)["baseline on m"][0] == "#1 Film A relevant"
    top = [f"#{number} {FILMS[number - 1]}" for number in range(12, 2, -1)]
    assert rankings(page)["baseline on m, as accepted"] == [*top, "#1 Film A relevant"]
    assert page.locator("li.relevant").last.get_attribute("value") == "12"
    page.get_by_role("link", name="user two").click()
    assert rankings(page)["baseline on m, as accepted"] == [*top, *["not kept relevant"] * 2]
    page.get_by_role("link", name="user edited").click()
    assert "another version of this problem" in texts(page, ".side")[1]
    assert "Film" not in texts(page, ".side")[1]

    gate.accepted[0].users[:] = [row._replace(top=()) for row in gate.accepted[0].users]
    side = texts(show(html(now, **options), "#problem=one"), ".side")[1]
    assert "is in place 12. These scores were accepted in an older format" in side


@pytest.fixture(scope="module")
def regression():
    """The change loses in Japan, where the baseline is better still."""

    def skill(segments):
        return -1 if segments["country"] == "JP" else 1

    now, then = logged("new", skill=skill, problem="x"), logged("new", problem="x")
    gates = [against_accepted(name, now, then) for name in ("no_worse_than", "costs_no_more_than")]
    cells = logged("baseline", skill=3), now, logged("popular", None)
    options = {"gates": gates, "each": {"edit": ["  [user]", "- Be right.", "+ Be brief."]}}
    return html(*cells, **options), report(*cells, **options), now


def test_a_regression_opens_on_what_changed_against_the_accepted_scores(show, regression):
    text, made, _ = regression
    page = show(text)
    assert texts(page, "header p")[0].startswith("2 prompts, 1 ranker, 1 model")
    assert is_in_view(page, "#verdict")
    assert is_in_view(page, "#changed-1")
    assert not page.locator("#answer pre").count()
    assert list(table(page, "changed-1")[0])[1:3] == ["change (90% interval)", "verdict"]
    worst, shown = made.gates[0].change.segments[0], table(page, "moved-1")[0]
    assert (shown["segment"], shown["accepted"]) == ("country=JP", f"{worst.figure.before:.3f}")
    assert not page.locator("#segments table:visible").count()  # which are against the baseline
    assert [line.strip() for line in texts(page, ".edit :is(del, ins):visible")] == [
        "- Be right.",
        "+ Be brief.",
    ]
    assert {"problem", "gate", "margin", "ACCEPTED", "interval"} <= set(texts(page, "dfn"))


def test_problems_narrow_to_a_segment(show, regression):
    text, _, rows = regression
    page = show(text)
    choose(page, "segment", "device=app")
    inside = {row.id for row in rows if row.segments["device"] == "app"}
    listed = {link.split()[1] for link in texts(page, "#lists a")}
    assert len(listed) >= 5
    assert listed <= inside


def test_on_a_phone_the_two_rankings_stand_side_by_side(show, regression):
    page = show(regression[0], size=PHONE)
    left, right = (ranking.bounding_box() for ranking in page.locator(".side ol").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"] < right["x"] + right["width"] <= 390


def test_print_opens_what_is_folded_and_needs_no_colour(show, regression):
    page = show(regression[0], media="print")
    folded = page.locator("details:not([open])")
    before = folded.count()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert folded.count() == 0 < before
    assert texts(page, "#gates .badge") == ["✗ fail", "✓ pass"]
    total = page.locator("tfoot").evaluate("foot => getComputedStyle(foot).display")
    assert total == "table-row-group"  # a footer group would be repeated on every page
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert folded.count() == before


def test_no_gate_opens_on_an_empty_box(show):
    rows = cell("baseline", users=30, problem="digest")
    gates = [against_accepted(name, rows, rows) for name in ("costs_no_more_than", "no_worse_than")]
    page = show(html(rows, gates=gates))
    assert page.locator(".gate").count() == 2
    boxes = page.locator("details.gate").all()
    assert all(box.locator("> :not(summary)").first.text_content().strip() for box in boxes)


def test_a_race_shows_its_table_and_no_interval(show):
    cells = [
        cell("baseline", skill=2),
        cell("new", skill=2.1),
        cell("ranker", None, users=50, skill=0),
    ]
    stop = Stop("ranker", None, 50, "margin", ("new", "m"), 0.4)
    still_in = [("baseline", "m"), ("new", "m")]
    race = Race(
        looks=[50, 200], margin=0.05, users=200, finished=True, still_in=still_in, stops=[stop]
    )
    page = show(html(*cells, race=race))
    assert page.locator("#answer #race table").is_visible()
    assert table(page, "race")[-1]["outcome"].startswith("stopped 0.400 behind new on m")
    assert not re.search("interval|Holm|Wilcoxon", page.locator("main").text_content())
    choose(page, "a", "ranker")
    page.fill("[data-key=find]", "u0199")
    assert "It has no result for this problem." in texts(page, ".side")[0]


@pytest.mark.parametrize("by", ["mouse", "touch", "keyboard"])
def test_every_point_is_identified(show, crowded, by):
    page = show(crowded, size=PHONE if by == "touch" else DESKTOP)
    page.locator(".point").first.focus()
    points = page.locator(".point").evaluate_all(
        """points => points.map(point => {
            const { x, y, width, height } = point.getBoundingClientRect();
            return [point.ariaLabel, x + width / 2, y + height / 2];
        })"""
    )
    assert len({name for name, _, _ in points}) == 64
    page.evaluate(
        """event => {
            window.named = [];
            const readout = document.querySelector(".readout");
            addEventListener(event, () => named.push(readout.innerText));
        }""",
        {"keyboard": "keyup", "mouse": "pointermove", "touch": "click"}[by],
    )
    for _, x, y in [*points[1:], points[0]]:
        if by == "keyboard":
            page.keyboard.press("ArrowRight")
        else:
            (page.touchscreen.tap if by == "touch" else page.mouse.move)(x, y)
    for (name, *at), said in zip([*points[1:], points[0]], page.evaluate("named"), strict=True):
        there = [other for other, *where in points if math.dist(at, where) < 1]
        assert name in said
        assert said.splitlines()[0] in there


def test_marks_in_one_place_are_named_together(show):
    rows = cell("baseline", users=30)
    page = show(html(rows, [replace(row, prompt="twin") for row in rows]))
    page.locator(".point").last.hover(force=True)
    assert re.findall(r"(\w+) on m", texts(page, ".readout")[0]) == ["baseline", "twin"]


def test_on_a_phone_the_labels_stay_and_plots_are_legible(show, crowded):
    page = show(crowded, size=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    prompt, model, *_, last = page.locator("#scores tbody tr:visible").first.locator("td").all()
    before = prompt.bounding_box()["x"], model.bounding_box()["x"]
    page.locator("#scores .sheet").evaluate("sheet => sheet.scrollLeft = 10000")
    stays, end = model.bounding_box(), last.bounding_box()
    assert before == pytest.approx((prompt.bounding_box()["x"], stays["x"]), abs=1)
    assert stays["x"] + stays["width"] < end["x"] < end["x"] + end["width"] <= 390
    sizes = page.locator("figure span:visible").evaluate_all(
        "all => all.map(one => parseFloat(getComputedStyle(one).fontSize))"
    )
    assert min(sizes) >= 12


@pytest.mark.parametrize("length", [None, 150], ids=["many cells", "very long names"])
def test_print_cuts_no_table(show, crowded, length):
    named = (cell(p, m * (length or 1), users=4) for p in ("baseline", "new") for m in "abcd")
    page = show(html(*named) if length else crowded, size=A4, media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    cut = page.locator(".sheet").evaluate_all(
        """sheets => sheets.map(sheet => {
            const [own, table] = [sheet, sheet.firstChild].map(one => one.getBoundingClientRect());
            const fits = table.right <= own.right + 1 && table.bottom <= own.bottom + 1;
            return !(fits && sheet.checkVisibility()) && sheet.ariaLabel;
        })"""
    )
    assert len(cut) > 15
    assert not list(filter(None, cut))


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
def test_little_to_go_on_still_makes_a_page(show, cells, says):
    text = show(html(*cells)).locator("main").text_content()
    assert says in text
    assert not re.search(r"\b(nan|NaN|inf|None|null|undefined)\b", text)


def test_the_papers_grid_stays_under_10_mb(show):
    cells = paper_sized(users=6)
    text = html(*cells, conversations=many_conversations(cells, words=500))
    assert len(text.encode()) < 10**7
    page = show(text)
    assert len(column(page, "prompt")) == 105
    assert "leaves out the middle of long texts" in page.locator("#left-out").inner_text()


def test_a_full_page_keeps_the_largest_changes_and_says_how_to_see_the_rest(show, monkeypatch):
    ranks = {"baseline": [1] * 1000, "new": [1] * 998 + [2, 9]}
    cells = [cell(name, users=1000, edit=placed(own)) for name, own in ranks.items()]
    monkeypatch.setattr(page_module, "_MOST_BYTES", 120_000)
    text = html(*cells)
    assert len(text.encode()) <= 120_000
    page = show(text, "#problem=u0990")
    assert texts(page, "#lists a") == ["user u0999", "user u0998"]
    assert re.search(r"leaves out \d+ of the problems", page.locator("#left-out").inner_text())
    assert texts(page, "#problem code") == ["pytest --recprompt-show=u0990"]

    monkeypatch.setattr(page_module, "_MOST_BYTES", 80_000)
    page = show(html(*cells))
    assert "leaves out the slices and the other tables" in page.locator("#scores").inner_text()
    assert not page.locator(".bar select:visible").count()


def test_untrusted_text_stays_text(show):
    cells = nasty_cells()
    cells = [[replace(rows[0], user=NASTY, id=NASTY), *rows[1:]] for rows in cells]
    said = [conversation(cells[1][0], "failure", NASTY, [NASTY] * 10, NASTY)]
    page = show(html(*cells, conversations=said, study=NASTY))
    page.fill("[data-key=find]", "<img")
    page.locator("#lists a").click()
    page.reload()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.locator("h1").inner_text() == SHOWN
    assert texts(page, ".turn pre") == [SHOWN, SHOWN]
    assert all(SHOWN in item for item in texts(page, ".side li"))
