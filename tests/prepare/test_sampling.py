"""The paper's sampling protocol, on made-up logs."""

import hashlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import read_lines
from raw_data import ITEMS, LOG, START, Preparer, make_log
from scipy import stats

from pytest_recprompt.data.dataset import read_dataset

SMALL = ("--light", "2-4", "--heavy", "6", "--history", "4", "--candidates", "4")


def ids(items):
    return [item["id"] for item in items]


def test_the_papers_settings_are_the_defaults(prepare):
    result = prepare.table()
    sizes = Counter(user for user, *_ in LOG)
    for problem in prepare.problems(result):
        size = sizes[problem["user"]]
        assert 6 <= size <= 11 if problem["user_type"] == "light" else size >= 31
        assert (len(problem["history"]), len(problem["candidates"])) == (min(size - 1, 50), 10)
        assert next(r for *key, r, _ in LOG if key == [problem["user"], problem["positive"]]) > 3
    assert {case.problem.user_type for case in read_dataset(prepare.out)} == {"light", "heavy"}
    assert "Read 492 rows." in result.output
    assert "left out 3 who have fewer than 6 items" in result.output
    assert "left out 6 who have 12 to 30 items" in result.output


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from("abcd"), st.integers(0, 11), st.integers(1, 5), st.integers(0, 4)
        ),
        min_size=12,
        max_size=40,
    ),
    seed=st.integers(0, 99),
    negatives=st.sampled_from(["uniform", "popularity"]),
)
def test_the_protocol_on_any_log(tmp_path_factory, rows, seed, negatives):
    # Besides repeats and ties, items n and n + 8 share a title.
    items = [(item, f"Title {item % 8}", "") for item in range(14)]
    rows = [*rows, ("z", 0, 5, 0), ("z", 1, 5, 1)]
    rows += [(f"y{item}", met, 1, 9 * (met == 13)) for item in range(13) for met in (item, 13)]
    prepare = Preparer(tmp_path_factory.mktemp("log"))
    options = (*SMALL, "--seed", seed, "--negatives", negatives)
    problems = prepare.problems(prepare.table(*options, log=rows, items=items))
    assert "z" in [problem["user"] for problem in problems]
    for problem in problems:
        mine = sorted((time, stars, item) for u, item, stars, time in rows if u == problem["user"])
        met = {str(item): (time, stars) for time, stars, item in mine}
        positive, history = problem["positive"], ids(problem["history"])
        others = set(ids(problem["candidates"])) - {positive}
        assert len(met) <= 4 if problem["user_type"] == "light" else len(met) >= 6
        assert (met[positive][0], met[positive][1] >= 4) == (mine[-1][0], True)
        assert len({positive, *history}) == len(history) + 1
        assert [met[item][0] for item in history] == sorted(t for t, _ in met.values())[:-1][-4:]
        assert [item["rating"] for item in problem["history"]] == [met[item][1] for item in history]
        assert (len(problem["candidates"]), len(others)) == (4, 3)
        assert not others & met.keys()
        assert int(positive) % 8 not in {int(item) % 8 for item in others}


def test_positions_negatives_and_ties_carry_no_pattern(prepare):
    # Everyone rated the same six items in the same second.
    log = [(user, f"{item:03}", 5, 1) for user in range(600) for item in range(6)]
    problems = prepare.problems(prepare.table("--users", "600", log=log, items=ITEMS[:60]))
    shown = [ids(problem["candidates"]) for problem in problems]
    positives = [problem["positive"] for problem in problems]
    places = Counter(map(list.index, shown, positives))
    negatives = Counter(item for row in shown for item in row if item > "005")
    for counts, kinds in ((places, 10), (Counter(positives), 6), (negatives, 54)):
        assert len(counts) == kinds
        assert stats.chisquare(list(counts.values())).pvalue > 0.001
    popularity = {item["id"]: item["popularity"] for row in problems for item in row["candidates"]}
    assert (popularity["000"], popularity["059"]) == (600 - positives.count("000"), 0)


def test_negatives_by_popularity_ignore_latest_items(prepare):
    weights = {"010": 10, "011": 20, "012": 70}
    log = [(user, f"{item:03}", 5, item) for user in range(900) for item in range(2)]
    for item, users in weights.items():
        log += [(f"{item}/{n}", met, 1, int(met)) for n in range(users) for met in (item, "013")]
    options = ("--light", "2-2", "--users", "900", "--candidates", "2", "--negatives", "popularity")
    problems = prepare.problems(prepare.table(*options, log=log))
    drawn = Counter(item for problem in problems for item in ids(problem["candidates"]))
    assert drawn.keys() == {"001", *weights}
    expected = [9 * users for users in weights.values()]
    assert stats.chisquare([drawn[item] for item in weights], expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("negatives", "digest"), [("uniform", "948ae2fd6fd9644e"), ("popularity", "e9a365a378390db3")]
)
def test_the_draws_never_change(prepare, negatives, digest):
    """Users would lose their recordings the next time that they prepared a dataset."""
    prepare.problems(prepare.table("--cut-light", "--negatives", negatives))
    problems = prepare.out.read_bytes().partition(b"\n")[2]
    assert hashlib.sha256(problems).hexdigest()[:16] == digest


def test_row_order_and_repeats_change_nothing_and_the_seed_does(prepare):
    problems = prepare.problems(prepare.table())
    first = prepare.out.read_bytes()
    older = [(user, item, 0.5, START - 1) for user, item, _, _ in LOG[:7]]
    broken = [("u1", "999", 5, START), ("u1", "1", 5, START), ("", "001", 5, START)]
    broken += [("u1", "", 5, START), ("u1", "001", 5, "NULL")]
    result = prepare.table(log=[*LOG[::-1], *older, *broken], items=ITEMS[::-1] * 2)
    assert prepare.out.read_bytes() == first
    for said in (
        "2 that are of an item that has no title in items.csv: it has '001' but not '1'",
        "7 that repeat a user and an item",
        *(f"1 that have no {lacking}" for lacking in ("user", "item", "time")),
    ):
        assert f"dropped {said}" in result.output
    assert prepare.problems(prepare.table("--seed", "1")) != problems


def test_more_users_keep_the_earlier_problems(prepare):
    few = prepare.problems(prepare.table("--users", "2", "--cut-light"))
    more = prepare.problems(prepare.table("--users", "4", "--cut-light"))
    assert more[:2] + more[4:6] == few


def test_light_users_by_cutting(prepare):
    log = make_log([20, 30, 31] * 10)
    result = prepare.table("--min-rating", "0", log=log)
    assert len(prepare.problems(result)) == 10
    assert "left out 20 who have 12 to 30 items, between light and heavy (--cut" in result.output
    assert "Warning: found 0 light users" in result.output
    problems = prepare.problems(prepare.table("--min-rating", "0", "--cut-light", log=log))
    assert read_lines(prepare.out)[0]["settings"]["cut_light"]
    light = [len(row["history"]) + 1 for row in problems if row["user_type"] == "light"]
    assert len(light) == 20
    assert set(light) <= set(range(6, 12))


@pytest.mark.parametrize(
    ("options", "files", "cause"),
    [
        ((), {"log": LOG[:5]}, "1 have fewer than 6 items (--light)"),
        (("--min-rating", "6"), {}, "15 rated their latest item below 6 (--min-rating)"),
        (("--candidates", "100"), {}, "have fewer than 99 unseen items"),
        (("--light", "2-3", "--heavy", "4-4"), {}, "24 have more than 4 items (--heavy)"),
        ((), {"items": [("x", "X", "")]}, "492 rows are of an item that has no title"),
        (("--light", "6-31"), {}, "--light must end below where --heavy starts"),
        (("--light", "11-6"), {}, "give the fewest and the most items"),
        (("--min-rating", "nan"), {}, "give a number"),
    ],
)
def test_with_no_eligible_user_it_names_the_filter(prepare, options, files, cause):
    assert cause in prepare.refusal(lambda: prepare.table(*options, **files))
