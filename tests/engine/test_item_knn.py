"""`rankers.item_knn`, against cosines computed by hand."""

import math
import random
import runpy
from collections import Counter

import pytest
from raw_data import as_csv
from scipy import stats

from pytest_recprompt import Problem, RecpromptError
from pytest_recprompt.rankers import item_knn


def problem(history, candidates, user="me", id=""):
    history, candidates = ([{"id": one} for one in ids] for ids in (history, candidates))
    return Problem(user=user, id=id, history=history, candidates=candidates)


@pytest.fixture
def train(tmp_path):
    def write(rows, names=("user", "item", "time")):
        (tmp_path / "train.csv").write_text(as_csv(names, rows), encoding="utf-8-sig")
        return tmp_path / "train.csv"

    return write


@pytest.mark.parametrize("no_future", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_it_orders_by_the_sum_of_cosines(train, seed, no_future):
    draw, ids = random.Random(seed), ["NA", "007", "7", "é,", *"abcdefgh"]
    rows = [(draw.randrange(25), draw.choice(ids), draw.randrange(-2, 9)) for _ in range(120)]
    rows += [("me", item, time) for time, item in enumerate(ids[:3], 2)]
    users = {one: {u for u, i, t in rows if i == one and (t < 4 or not no_future)} for one in ids}
    users["new"] = set()

    def score(item):
        pairs = [(users[item], users[met]) for met in ids[:3]]
        return round(sum(len(a & b) / math.sqrt(len(a) * len(b) or 1) for a, b in pairs), 9)

    ranking = item_knn(train(rows), no_future=no_future)(problem(ids[:3], ["new", *ids[3:]]))
    assert [*map(score, ranking)] == sorted(map(score, ["new", *ids[3:]]), reverse=True)


def test_ties_favour_no_place_and_no_item(train):
    rank = item_knn(train([("other", item, 1) for item in range(5)]))
    firsts = Counter(rank(problem([0], [1, 2, 3, 4], f"u{n}"))[0] for n in range(200))
    assert stats.chisquare([firsts[item] for item in (1, 2, 3, 4)]).pvalue > 0.001
    for history in ([], [0]):
        assert rank(problem(history, [1, 2, 3, 4])) == rank(problem(history, [4, 3, 2, 1]))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("me", "a", 1), ("me", "b", 2)], "met the candidate 'b', so it gives the answer away"),
        ([("me", "x", 1)], "has none of this problem's items"),
        ([], "has none of this problem's items"),
        ([("other", "a", 1)], "lacks this user"),
        ([("me", "a", "May")], "numbers for times"),
        ([("me", "a", "")], "numbers for times"),
    ],
)
def test_a_wrong_file_is_refused(train, rows, cause):
    with pytest.raises(RecpromptError, match=cause):
        item_knn(train(rows), no_future=True)(problem("a", "bc"))


@pytest.mark.parametrize(
    ("log", "history", "is_leaked"),
    [
        ("ab", "a", True),
        ("bab", "a", True),
        ("ba", "a", False),
        ("aba", "a", False),
        ("b", "", False),
    ],
)
def test_a_request_with_its_own_id_may_repeat_only_an_older_item(train, log, history, is_leaked):
    rank = item_knn(train([("me", item, time) for time, item in enumerate(log)]))
    if is_leaked:
        with pytest.raises(RecpromptError, match="met the candidate 'b'"):
            rank(problem(history, "bc", id="request 1"))
    else:
        assert sorted(rank(problem(history, "bc", id="request 1"))) == ["b", "c"]


def test_the_path_is_relative_to_the_calling_file(train):
    script = train([("other", "a", 1), ("other", "c", 1)]).with_name("script.py")
    script.write_text("from pytest_recprompt.rankers import *\nknn = item_knn('train.csv')")
    assert runpy.run_path(str(script))["knn"](problem("a", "bcd"))[0] == "c"
