"""What keeps the future and the answers out of a sample, on made-up logs."""

import csv
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import read_lines
from raw_data import LOG, START, Preparer
from scipy import stats

NEGATIVES = ["uniform", "popularity"]


def popularity(problem):
    return {item["id"]: item["popularity"] for item in problem["candidates"]}


@settings(max_examples=12)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from("abcdef"), st.integers(0, 9), st.just(5), st.integers(0, 5)),
        min_size=15,
        max_size=40,
    ),
    negatives=st.sampled_from(NEGATIVES),
)
def test_no_future_on_any_log(tmp_path_factory, rows, negatives):
    # Besides repeats and ties, items n and n + 7 share a title.
    items = [(item, f"Title {item % 7}", "") for item in range(14)]
    rows = [*rows, ("z", 0, 5, 0), ("z", 1, 5, 9), *((f"y{n}", n, 5, 8) for n in (10, 11, 12))]
    prepare = Preparer(tmp_path_factory.mktemp("log"))
    options = ("--light", "2-20", "--candidates", "4", "--negatives", negatives, "--no-future")
    problems = prepare.problems(prepare.table(*options, log=rows, items=items))
    problems = {problem["user"]: problem for problem in problems}
    for user in {row[0] for row in rows}:
        met = {item: time for u, item, _, time in sorted(rows, key=lambda r: r[3]) if u == user}
        now = max(met.values())
        past = Counter(item for _, item in {row[:2] for row in rows if row[3] < now})

        def offers(positive, past=past, met=met):
            return {item for item in past if item not in met and item % 7 != positive % 7}

        if problem := problems.get(user):
            shown = {int(item): users for item, users in popularity(problem).items()}
            assert shown == {item: past[item] for item in shown}
            assert len(shown.keys() & offers(int(problem["positive"]))) == 3
        elif len(met) > 1:
            assert any(len(offers(item)) < 3 for item in met if met[item] == now)


@pytest.mark.parametrize("negatives", NEGATIVES)
def test_later_rows_change_no_problem(prepare, negatives):
    def sample(log, *options):
        return prepare.problems(prepare.table("--negatives", negatives, *options, log=log))

    later = [*LOG, *((f"v{n}", f"{n % 30:03}", 5, 2 * START) for n in range(99))]
    later += [(f"v{n}", "089", 5, 3 * START) for n in range(99)]
    assert sample(later) != sample(LOG)
    assert "no_future" not in read_lines(prepare.out)[0]["settings"]
    assert sample(later, "--no-future") == sample(LOG, "--no-future")
    assert read_lines(prepare.out)[0]["settings"]["no_future"]


@pytest.mark.parametrize(
    ("negatives", "expected"), [("uniform", [200] * 3), ("popularity", [60, 120, 420])]
)
def test_negatives_are_weighted_by_the_past(prepare, negatives, expected):
    before = {"010": 1, "011": 2, "012": 7}
    log = [(user, f"{item:03}", 5, 4 + item) for user in range(600) for item in range(2)]
    log += [(f"{item}/{n}", item, 5, n % 5) for item in before for n in range(before[item])]
    log += [(f"late{n}", item, 5, 5) for n in range(25) for item in ("010", "013")][::3]
    options = ("--light", "2-2", "--users", "600", "--candidates", "2", "--negatives", negatives)
    problems = prepare.problems(prepare.table(*options, "--no-future", log=log))
    drawn = Counter(item for problem in problems for item in popularity(problem))
    assert drawn.keys() == {"001", *before}
    assert stats.chisquare([drawn[item] for item in before], expected).pvalue > 0.001


@pytest.mark.parametrize("negatives", NEGATIVES)
def test_mind_keeps_what_was_shown_and_counts_earlier_clicks(prepare, negatives):
    behaviors = (
        "1\tU1\t11/9/2019 1:00:00 PM\tN9\tN2-0 N1-1\n"
        "2\tU2\t11/9/2019 11:00:00 AM\t\tN2-1\n"
        "3\tU3\t11/9/2019 2:00:00 PM\t\tN2-1 N1-1\n"
    )
    news = "".join(f"N{n}\tsport\tgolf\tFore {n}\t\turl\t[]\t[]\n" for n in range(10))
    paths = prepare.write("behaviors.tsv", behaviors), prepare.write("news.tsv", news)
    options = ("--light", "2-4", "--candidates", "2", "--negatives", negatives, "--no-future")
    [problem] = prepare.problems(prepare.run("mind", *paths, *options))
    assert popularity(problem) == {"N1": 0, "N2": 1}


def test_the_training_file_has_every_row_but_the_answers(prepare):
    train, everyone = prepare.folder / "train.csv", ("--light", "2-30", "--min-rating", "0")
    log = [(f'{user}, "é"', *rest) for user, *rest in LOG]
    log += [(user, item, 1, START - 0.5) for user, item, *_ in log]  # each answer, earlier too
    problems = prepare.problems(prepare.table(*everyone, log=log))
    assert prepare.problems(prepare.table(*everyone, "--train-out", train, log=log)) == problems
    answers = {(problem["user"], problem["positive"]) for problem in problems}
    header, *rows = csv.reader((first := train.read_text(encoding="utf-8")).splitlines())
    assert header == ["user", "item", "time"]
    assert sorted(rows) == sorted([u, i, str(t)] for u, i, _, t in log if (u, i) not in answers)
    prepare.problems(prepare.table("--users", "1", "--train-out", train, log=log[::-1] * 2))
    assert train.read_text(encoding="utf-8") == first


@pytest.mark.parametrize(
    ("name", "cause"), [("log.csv", "is one of the inputs"), ("out.jsonl", "ending in .csv")]
)
def test_the_training_file_replaces_no_other(prepare, name, cause):
    assert cause in prepare.refusal(lambda: prepare.table("--train-out", prepare.folder / name))
