"""`recprompt prepare impressions`, on made-up logs."""

import random

import pytest
from raw_data import START, as_csv, as_workbook

from pytest_recprompt.data.dataset import read_dataset

NAMES = ("request_id", "user_id", "timestamp", "item_id", "position", "clicked")
ITEMS = as_csv(["item_id", "title"], [(name, name.upper()) for name in "abcdefgh"])
SMALL = [
    *(("r1", "u1", START, item, n, int(item == "a")) for n, item in enumerate("cab")),
    *(("r2", "u1", START + 60, item, n, int(item in "db")) for n, item in enumerate("dab")),
    *(("r3", "u1", START + 60, item, n, 0) for n, item in enumerate("ef")),
]


def made_up_log(users=12):
    draw = random.Random(0)
    return [
        (f"r{request}", f"u{request % users}", START + request, item, n, int(draw.random() < 0.3))
        for request in range(3 * users)
        for n, item in enumerate(draw.sample("abcdefgh", 5), 1)
    ]


@pytest.fixture
def run(prepare):
    def impressions(log, *options, names=NAMES, items=ITEMS):
        log = as_csv(names, log) if isinstance(log, list) else log
        paths = [prepare.write("log.csv", log), *[prepare.write("items.csv", ITEMS)] * bool(items)]
        return prepare.run("impressions", *paths, *options)

    return impressions


def ids(items):
    return "".join(item["id"] for item in items)


def outline(problems):
    return {p["id"]: (ids(p["history"]), ids(p["candidates"]), p["relevant"]) for p in problems}


OUTLINE = {
    "r1": ("", "cab", {"a": 1}),
    "r2": ("a", "dab", {"d": 1, "b": 1}),
    "r3": ("a", "ef", {}),  # r2's clicks are not strictly earlier
}


def test_a_problem_for_each_request(prepare, run):
    result = run(SMALL[::-1])
    problems = prepare.problems(result)
    assert outline(problems) == OUTLINE
    assert problems[2] == {
        "id": "r3",
        "user": "u1",
        "history": [{"id": "a", "title": "A"}],
        "candidates": [{"id": "e", "title": "E"}, {"id": "f", "title": "F"}],
        "positions": [1, 2],
        "relevant": {},
    }
    assert len(read_dataset(prepare.out)) == 3
    assert "Warning" not in result.output


@pytest.mark.parametrize(
    ("no", "yes", "options"),
    [
        ("False", "TRUE", ()),
        ("", "1.0", ()),
        ("impression", "Click", ()),
        ("view", "Add to cart", ("--grades", "add_to_cart=1")),
        ("-1", "1", ("--grades", "1=1, -1=0")),
        ("", "view|buy", ("--grades", "view=0,buy=1")),
        ("", "2020-09-13 12:27:00", ("--grades", "clicked=1")),
    ],
)
def test_labels_as_logs_have_them(prepare, run, no, yes, options):
    result = run([(*row, yes if clicked else no) for *row, clicked in SMALL], *options)
    assert outline(prepare.problems(result)) == OUTLINE
    assert "Warning" not in result.output


def test_a_column_for_each_grade(prepare, run):
    log, names = [(*row, row[3] == "d") for row in SMALL], [*NAMES, "purchased"]
    assert "give --grades 'clicked=1,purchased=2'" in run(log, names=names).output
    result = run(log, "--grades", "clicked=1,purchased=3", names=names)
    assert prepare.problems(result)[1]["relevant"] == {"d": 3, "b": 1}


def test_a_row_for_each_event(prepare, run):
    log = [(*row[:-1], "shown") for row in SMALL] + [
        ("r1", "", START + 5, "b", "", "click"),
        ("r1", "u1", START + 99, "b", "", "purchase"),
        ("r1", "u1", START + 99, "c", "", "click"),  # after r2
        ("r1", "u1", START + 99, "h", "", "purchase"),  # never shown
        ("", "u1", START + 9, "g", "", "purchase"),  # from no request
        ("r1", "u1", START + 9, "a", "", "share"),
    ]
    result = run(log, "--grades", "click=1,purchase=3", names=[*NAMES[:-1], "event"])
    assert outline(prepare.problems(result)) == {
        "r1": ("", "cab", {"c": 1, "b": 3, "h": 3}),
        "r2": ("bg", "dab", {}),
        "r3": ("bg", "ef", {}),
    }
    assert "--grades leaves out 'share'" in result.output


def test_a_click_is_in_a_history_only_once_it_has_happened(prepare, run):
    log = [(*row, row[2] + 30 if row[5] else "") for row in SMALL]
    log[0] = (*SMALL[0][:-1], 1, START + 61)
    problems = prepare.problems(run(log, names=[*NAMES, "clicked_at"]))
    assert [ids(problem["history"]) for problem in problems] == ["", "a", "a"]


def test_positions_are_numbers_and_cut_candidates_stay_relevant(prepare, run):
    log = [
        ("r", "u", 1, item, n, int(n == 100)) for item, n in zip("abc", (100, 9, 10), strict=True)
    ]
    assert outline(prepare.problems(run(log, "--candidates", 2))) == {"r": ("", "bc", {"a": 1})}


def test_without_positions_the_rows_give_the_order_also_across_parts(prepare):
    rows = [(*row[:4], row[5]) for row in SMALL]
    for number, row in enumerate(rows, 7):
        prepare.write(f"log/part-{number}.csv", as_csv([*NAMES[:4], "label"], [row]))
    prepare.write("log/items.csv", ITEMS)
    assert outline(prepare.problems(prepare.run("impressions", prepare.folder / "log"))) == OUTLINE


def test_a_workbook(prepare, run):
    log = as_workbook(log=[NAMES, *((*row[:-1], bool(row[-1])) for row in SMALL)])
    assert outline(prepare.problems(run(log))) == OUTLINE


def test_users_are_sampled_with_all_their_requests_and_stably(prepare, run):
    log = made_up_log()
    few = prepare.problems(run(log, "--users", 4))
    assert (len({problem["user"] for problem in few}), len(few)) == (4, 12)
    random.Random(1).shuffle(log)
    assert prepare.problems(run(log, "--users", 7))[:12] == few
    assert prepare.problems(run(log, "--users", 4, "--seed", 1)) != few


@pytest.mark.parametrize(
    ("times", "histories"),
    [
        ([(START - 1) * 1000, START * 1000, (START + 60) * 1000], ["f", "fg", "fg"]),
        (["2020-09-11", "2020-09-12", "2020-09-13"], ["fg"] * 3),  # the requests are on the 13th
    ],
)
def test_events_come_strictly_before_whatever_their_unit(prepare, run, times, histories):
    rows = [("u1", item, time, "view", 4) for item, time in zip("fgh", times, strict=True)]
    rows += [("u1", "a", times[0], "impression", ""), ("u2", "b", times[0], "view", "")]
    events = prepare.write("events.csv", as_csv(["user", "item", "ts", "event", "rating"], rows))
    problems = prepare.problems(run(SMALL, "--events", events))
    assert [ids(problem["history"]) for problem in problems] == histories
    assert problems[0]["history"][0] == {"id": "f", "title": "F", "rating": 4.0}


def test_segments_and_context(prepare, run):
    more = {"r1": ("JP", "it's <b>"), "r2": ("jp", ""), "r3": ("NA", "mug")}
    log = [(*row, *more[row[0]]) for row in SMALL]
    log.append(("r1", "u1", START, "a", "", 1, "", ""))
    options = ["--segment", "country", "--context", "query"]
    problems = prepare.problems(run(log, *options, names=[*NAMES, "Country", "query"]))
    assert [problem["segments"]["country"] for problem in problems] == ["JP", "JP", "NA"]
    assert [problem["context"]["query"] for problem in problems] == ["it's <b>", "", "mug"]


def test_a_log_that_is_its_own_catalogue_shows_no_score(prepare, run):
    log = [(*row, row[3].upper(), 0.9, row[2] - START + 5) for row in SMALL]
    result = run(log, names=[*NAMES, "title", "score", "price"], items=None)
    first, second, _ = prepare.problems(result)
    assert first["candidates"][1] == {"id": "a", "title": "A", "price": "5"}
    assert second["candidates"][1] == {"id": "a", "title": "A", "price": "65"}
    assert "'score'" not in result.output


def test_accents_and_spaces_however_they_are_typed(prepare, run):
    places = ["Gen\xe8ve", "Gene\u0300ve"] * 4
    log = [(*row, row[3], "1\u202f700,50", city) for row, city in zip(SMALL, places, strict=True)]
    result = run(log, "--segment", "city", names=[*NAMES, "title", "price", "city"], items=None)
    problem = prepare.problems(result)[0]
    assert (problem["segments"], problem["candidates"][0]["price"]) == (
        {"city": "Genève"},
        "1700.5",
    )


def test_a_column_that_only_clicks_have_is_refused(prepare, run):
    log = [(*row, row[3].upper(), 9.5 if row[5] else "") for row in made_up_log()]
    names = [*NAMES, "title", "price"]
    assert "would see the answer" in prepare.refusal(lambda: run(log, names=names, items=None))
    assert prepare.problems(run(log, "--show", "", names=names, items=None))


def test_rows_sorted_by_label_are_warned_of(run):
    log = sorted(made_up_log(), key=lambda row: -row[5])
    assert "come first in every request" in run(log, "--position-column", "").output


def test_requests_without_an_id_of_their_own(prepare, run):
    both = SMALL + [(request, "u2", *rest) for request, _, *rest in SMALL]
    result = run(both)
    assert outline(prepare.problems(result))["u2/r2"] == OUTLINE["r2"]
    assert "more than one user has the request 'r1'" in result.output
    result = run(SMALL, "--request-column", "")
    assert [len(problem["candidates"]) for problem in prepare.problems(result)] == [3, 5]
    assert "different items have one position in 1 request" in result.output


def test_a_log_without_times_has_no_histories(prepare, run):
    problems = prepare.problems(run(SMALL, "--time-column", ""))
    assert outline(problems) == {name: ("", *rest) for name, (_, *rest) in OUTLINE.items()}


def test_unusable_rows_are_counted(prepare, run):
    more = [("r1", "u1", START, "z", 3, 1), ("r8", "NULL", START, "a", 1, 1)]
    result = run([*SMALL, *more, ("r9", "u1", "", "a", 1, 1)])
    assert outline(prepare.problems(result)) == OUTLINE
    for said in ("1 that have no user", "1 that have no time", "1 relevant item with no title"):
        assert said in result.output


def test_mind(prepare):
    prepare.write(
        "mind/behaviors.tsv",
        "1\tU1\t11/9/2019 1:00:00 PM\tN9 N8\tN2-1 N7-0 N1-1\n"
        "2\tU1\t11/9/2019 11:00:00 AM\tN9 N8\tN4-0 N3-1\n"
        "3\tU2\t11/10/2019 9:00:00 AM\t\tN5-1 N6-0\n",
    )
    prepare.write("mind/news.tsv", "".join(f'N{n}\ta\tb\t"T{n}\tc\td\t[]\t[]\n' for n in range(10)))
    assert outline(prepare.problems(prepare.run("impressions", prepare.folder / "mind"))) == {
        "1": ("N9N8N3", "N2N7N1", {"N2": 1, "N1": 1}),
        "2": ("N9N8", "N4N3", {"N3": 1}),
        "3": ("", "N5N6", {"N5": 1}),
    }


def labelled(no, yes):
    return [(*row, yes if clicked else no) for *row, clicked in SMALL]


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (labelled("", "buy"), (), "how relevant the labels 'buy' are"),
        (labelled(0, 0.5), (), "how relevant the labels '0.5' are"),
        (labelled("", "bought"), ("--grades", "buy=1"), "no row has the label 'buy'"),
        (labelled("nein", "ja"), ("--grades", "clicked=1"), "whether 'clicked: ja', 'clicked: n"),
        (labelled(0, 0), (), "no row is relevant"),
        (labelled(1, 1), (), "every row is relevant"),
        ([*SMALL, ("r1", "u1", START, "h", 0.93, 0)], (), "the position '0.93' is not a whole"),
        ([*SMALL, ("1.2E+11", "u1", START, "h", 1, 0)], (), "the id '1.2E+11' was rounded"),
        (SMALL, ("--context", "clicked"), "a model may not see it"),
        (SMALL, ("--segment", "item_id"), "is both 'a' and 'c' in the request 'r1'"),
        (SMALL, ("--segment", "land"), "no column named 'land'"),
        (SMALL, ("--negatives", "uniform"), "--negatives has no use here"),
        (SMALL, ("--rating-column", "stars"), "--rating-column is used only with --events"),
        (SMALL, ("--grades", "click"), "as in click=1,purchase=3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(prepare, run, log, options, cause):
    assert cause in prepare.refusal(lambda: run(log, *options))


def test_prepare_table_stops_on_impressions(prepare):
    def table(*options):
        return prepare.table(*options, log=as_csv(NAMES, made_up_log()), items=ITEMS)

    assert "  recprompt prepare impressions " in prepare.refusal(table)
    assert prepare.problems(table("--label-column", "", "--light", "2-7", "--candidates", 2))
    assert "is for `recprompt prepare impressions`" in prepare.refusal(
        lambda: table("--grades=a=1")
    )
