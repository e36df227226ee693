"""`recprompt prepare movielens`, on made-up ratings."""

import random
from collections import Counter

import pytest
from click.testing import CliRunner
from project import read_lines
from scipy import stats

from pytest_recprompt.cli.main import main
from pytest_recprompt.data.dataset import read_dataset

MOVIES = [f'{n:03},"Film {n % 70}, The (1999)",Comedy|Drama' for n in range(90)]


def make_ratings(sizes):
    draw = random.Random(0)
    return [
        (f"u{user}", f"{movie:03}", draw.choice([2.0, 3.5, 4.0, 5.0]), 1000 + place // 3)
        for user, size in enumerate(sizes)
        for place, movie in enumerate(draw.sample(range(90), size))
    ]


RATINGS = make_ratings([5, 6, 9, 11, 12, 30, 31, 60] * 12)


@pytest.fixture
def prepare(tmp_path):
    def run(*options, ratings=RATINGS, movies=MOVIES, save=str.encode):
        rows = ["userId,movieId,rating,timestamp", *(",".join(map(str, row)) for row in ratings)]
        (tmp_path / "ratings.csv").write_bytes(save("\n".join(rows) + "\n"))
        (tmp_path / "movies.csv").write_text("\n".join(["movieId,title,genres", *movies]))
        return CliRunner().invoke(
            main, ["prepare", "movielens", str(tmp_path), "-o", str(run.out), *options]
        )

    run.out = tmp_path / "out.jsonl"
    run.problems = lambda: read_lines(run.out)[1:]
    return run


@pytest.mark.parametrize("seed", "012")
def test_the_protocol(prepare, seed):
    assert prepare("--seed", seed).exit_code == 0
    assert {case.problem.user_type for case in read_dataset(prepare.out)} == {"light", "heavy"}
    for problem in prepare.problems():
        met = {
            movie: (time, rating)
            for user, movie, rating, time in RATINGS
            if user == problem["user"]
        }
        history = [item["id"] for item in problem["history"]]
        titles = {item["id"]: item["title"] for item in problem["candidates"]}
        title = titles.pop(problem["positive"])
        time, rating = met[problem["positive"]]
        assert 6 <= len(met) <= 11 if problem["user_type"] == "light" else len(met) >= 31
        assert (time, rating > 3) == (max(met.values())[0], True)
        assert problem["positive"] not in history
        assert [met[item][0] for item in history] == sorted(t for t, _ in met.values())[:-1][-50:]
        assert [item["rating"] for item in problem["history"]] == [met[item][1] for item in history]
        assert len(titles) == 9
        assert not titles.keys() & met.keys()
        assert title not in titles.values()
        assert problem["candidates"][0].keys() == {"id", "title", "genres", "popularity"}
        assert problem["candidates"][0]["genres"] == "Comedy, Drama"


def test_positions_negatives_and_ties_carry_no_pattern(prepare):
    # Everyone rated the same six films in the same second.
    ratings = [(user, f"{movie:03}", 5, 1) for user in range(600) for movie in range(6)]
    prepare("--users", "600", ratings=ratings, movies=MOVIES[:60])
    problems = prepare.problems()
    ids = [[item["id"] for item in problem["candidates"]] for problem in problems]
    positives = [problem["positive"] for problem in problems]
    places = Counter(map(list.index, ids, positives))
    negatives = Counter(item for row in ids for item in row if item > "005")
    for counts, kinds in ((places, 10), (Counter(positives), 6), (negatives, 54)):
        assert len(counts) == kinds
        assert stats.chisquare(list(counts.values())).pvalue > 0.001
    popularity = {item["id"]: item["popularity"] for row in problems for item in row["candidates"]}
    assert (popularity["000"], popularity["059"]) == (600 - positives.count("000"), 0)


def test_row_order_and_repeats_change_nothing_and_the_seed_does(prepare):
    prepare()
    first = prepare.out.read_bytes()
    older = [(user, movie, 0.5, 1) for user, movie, _, _ in RATINGS[:7]]
    result = prepare(
        ratings=[*RATINGS[::-1], *older, ("u1", "999", 5, 9999)], movies=MOVIES[::-1] * 2
    )
    assert prepare.out.read_bytes() == first
    assert "dropped 1 that are of a movie that has no title" in result.output
    assert "dropped 7 that repeat a user and a movie" in result.output
    prepare("--seed", "1")
    assert prepare.out.read_bytes().splitlines()[1:] != first.splitlines()[1:]


def test_more_users_keep_the_earlier_problems(prepare):
    prepare("--users", "3", "--cut-light")
    few = prepare.problems()
    prepare("--users", "8", "--cut-light")
    assert prepare.problems()[:3] + prepare.problems()[8:11] == few


def test_light_users_by_cutting(prepare):
    ratings = make_ratings([20, 30, 31] * 10)
    result = prepare("--min-rating", "0", ratings=ratings)
    assert (
        "left out 20 who have 12 to 30 items, between light and heavy (--cut-light" in result.output
    )
    assert "Warning: found 0 light users" in result.output
    prepare("--min-rating", "0", "--cut-light", ratings=ratings)
    assert read_lines(prepare.out)[0]["settings"]["cut_light"]
    light = [len(row["history"]) + 1 for row in prepare.problems() if row["user_type"] == "light"]
    assert len(light) == 20
    assert set(light) <= set(range(6, 12))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: text.replace(",", "\t").encode(),
        lambda text: text.replace(",", " , ").encode(),
        lambda text: text.replace("userId,movieId", "USER ID,movie_id").encode(),
        lambda text: f'My "ratings\n\n{text}\n  \n,,,\n'.encode(),
        lambda text: text.replace("\n", "\r\n", 100).encode("utf-16"),
        lambda text: text.replace(",001,", ",001.0,", 3).encode(),
    ],
    ids=["windows", "semicolons", "tabs", "spaces", "header", "title", "mixed ends", "float ids"],
)
def test_as_people_save_it(prepare, save):
    prepare()
    clean = prepare.out.read_bytes()
    prepare.out.unlink()
    assert prepare(save=save).exit_code == 0
    assert prepare.out.read_bytes() == clean


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"save": lambda text: b"<?xml version='1.0'?><Error/>"}, "no column is named userId"),
        (
            {"save": lambda text: text.replace("timestamp", "x").encode()},
            "no column is named timestamp",
        ),
        ({"ratings": [*RATINGS, ("u1", "001")]}, "Line: 1970"),
        (
            {"ratings": [("u1", "001", "good", 1)]},
            "'u1, 001, good, 1' has a rating that is no number",
        ),
        ({"ratings": [("u1", "001", 4, "1.26E+09")]}, "has a timestamp that is no whole number"),
        ({"ratings": [("", "001", 4, 1)]}, "has no userId"),
        ({"ratings": [("u1", "001", 4, 5, 1)]}, "Line: 2"),
        ({"save": lambda text: text.encode() + b"\xe9,001,4,1"}, "this is not UTF-8 text"),
        ({"ratings": []}, "No user is eligible: no rows are left"),
        ({"ratings": RATINGS[:5]}, "1 have fewer than 6 items"),
        ({"movies": [*MOVIES, "001,Other,Drama"]}, "movieId '001' has two different rows"),
        (
            {"ratings": [("u", f"{n:03}", 5, n) for n in range(6)], "movies": MOVIES[:14]},
            "1 have fewer than 9 unseen items",
        ),
    ],
)
def test_bad_input_is_named_and_leaves_the_old_file(prepare, damage, cause):
    prepare.out.write_text("old")
    result = prepare(**damage)
    assert (result.exit_code, prepare.out.read_text()) == (2, "old")
    assert cause in result.output
