"""Logs of lists and of nested events, periods, and hashed ids. The logs are made up."""

import csv
import hmac
import json
import random

import duckdb
import numpy as np
import pytest
from project import read_lines
from raw_data import HOUR, LOG, LOG_NAMES, START, as_csv, as_json, records

ITEMS = as_csv(["item_id", "title"], [(n, f"Item {n}") for n in range(100, 140)])
NAMES = ["request_id", "user_id", "timestamp"]
LISTS = ("--item-column", "shown", "--label-column", "chosen")
DAY = 24 * HOUR


def made_up_requests():
    """A request a day from 2020-09-13 12:26:40, each with the ids shown and those clicked."""
    draw = random.Random(0)
    return [
        (f"r{n}", f"u{n % 3}", START + n * DAY, shown, draw.sample(shown, min(n % 3, len(shown))))
        for n in range(10)
        for shown in [draw.sample(range(100, 140), [4, 25, 1, 3][n % 4])]
    ]


REQUESTS = made_up_requests()
ROWS = [
    (*request, item, place, int(item in chosen))
    for *request, shown, chosen in REQUESTS
    for place, item in enumerate(shown, 1)
]
LONG = as_csv([*NAMES, "item_id", "position", "clicked"], ROWS)


@pytest.fixture
def run(prepare):
    def impressions(log, *options, items=ITEMS):
        paths = [prepare.write("log", log), *[prepare.write("items.csv", ITEMS)] * bool(items)]
        return prepare.run("impressions", *paths, *options)

    return impressions


@pytest.fixture
def dataset(prepare, run):
    def written(*arguments, **options):
        assert prepare.problems(run(*arguments, **options))
        return read_lines(prepare.out)

    return written


def listed(write, requests=REQUESTS):
    rows = [(*request, write(shown), write(chosen)) for *request, shown, chosen in requests]
    return as_csv([*NAMES, "shown", "chosen"], rows)


def joined(separator):
    return lambda ids: separator.join(map(str, ids))


def as_parquet(folder, text):
    (folder / "rows.json").write_text(text)
    duckdb.connect().read_json(str(folder / "rows.json")).to_parquet(str(folder / "rows.parquet"))
    return (folder / "rows.parquet").read_bytes()


def test_lists_however_they_are_saved_give_the_dataset_of_the_long_form(dataset, tmp_path):
    expected = dataset(LONG)
    as_records = as_json(records([*NAMES, "shown", "chosen"], REQUESTS))
    for name, (log, *options) in {
        "JSON": [as_records],
        "Parquet": [as_parquet(tmp_path, as_records)],
        "Python": [listed(lambda ids: [*map(str, ids)])],
        "numpy": [listed(np.array)],
        "numpy's floats": [listed(lambda ids: [*np.array(ids, float)])],
        "Postgres": [listed(lambda ids: "{" + joined(",")(ids) + "}")],
        "bars": [listed(joined("|")), "--list-separator", "|"],
        "commas": [listed(joined(", ")), "--list-separator", ","],
        "spaces": [listed(joined(" ")), "--list-separator", "space"],
    }.items():
        assert dataset(log, *LISTS, *options) == expected, name


def test_nested_fields_give_the_dataset_of_the_long_form(dataset, tmp_path):
    expected = dataset(LONG)
    events = [
        (*request, {"object": {"id": item}, "at": {"ordinal": place}}, "click" if clicked else "")
        for *request, item, place, clicked in ROWS
    ]
    names = [*NAMES, "about", "action"]
    options = ["--item-column", "about.object.id", "--position-column", "about.at.ordinal"]
    text = as_json(records(names, events))
    for log in (text, as_parquet(tmp_path, text), as_csv(names, events)):
        assert dataset(log, *options) == expected


def test_a_list_of_objects_may_hold_titles_places_and_labels(dataset, run):
    def results(shown, chosen):
        hits = [{"id": item, "name": f"Item {item}", "at": n} for n, item in enumerate(shown)]
        return [hit | {"hit": True} if hit["id"] in chosen else hit for hit in hits[::-1]]

    rows = [(*request, results(shown, chosen)) for *request, shown, chosen in REQUESTS]
    log = as_json(records([*NAMES, "results"], rows))
    roles = {"item": "id", "title": "name", "position": "at", "label": "hit"}
    options = [f"--{role}-column=results.{field}" for role, field in roles.items()]
    assert dataset(log, *options, items=None) == dataset(LONG)
    assert "a model may not see it" in run(log, *options, "--context=results", items=None).output
    assert "'results.id', 'results.name', 'results.at'" in run(log).output


def test_lists_of_each_outcome_and_of_prices(dataset):
    names = [*NAMES, "shown", "clicks", "orders", "price", "category", "position"]
    rows = [
        ("r1", "u", START, "101|102|103", "102|139", "103.0", "5|6.50|7", "of the page", 2),
        ("r2", "u", START, "", "", "", "", "", ""),
    ]
    options = ["--item-column=shown", "--grades=clicks=1,orders=3", "--list-separator=|"]
    _, problem = dataset(as_csv(names, rows), *options)
    assert problem["relevant"] == {"102": 1, "103": 3, "139": 1}
    assert problem["positions"] == [1, 2, 3]
    assert problem["candidates"][1] == {"id": "102", "title": "Item 102", "price": "6.5"}


def with_labels(write):
    return [(*start, shown, write(shown, chosen)) for *start, shown, chosen in REQUESTS]


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (listed(list), (), "lists in 'shown', 'chosen'. If each row is a request, name the items"),
        (listed(joined("|")), LISTS, "and give --list-separator '|'"),
        (listed(joined("|")), (*LISTS, "--list-separator", ";"), "check --list-separator"),
        (listed(list, with_labels(lambda *_: [1])), LISTS, "neither some of those items nor"),
        (
            listed(
                list, with_labels(lambda shown, _: ([1] + [0] * len(shown))[: min(9, len(shown))])
            ),
            LISTS,
            "lists in 'shown' and 'chosen' differ in length",
        ),
        (listed(lambda ids: np.array2string(np.array(ids), threshold=9)), LISTS, "saved with ..."),
        (listed(list), (*LISTS, "--order-column", "timestamp"), "does not list the order of each"),
        (listed(lambda ids: [{"id": n} for n in ids]), LISTS, "nested field: 'shown.id'"),
        (LONG, ("--since", "1/10/2020"), "give a time like 2025-03-01"),
        (LONG, ("--since", "20200915"), "So give a date such as 2025-03-01"),
        (LONG, ("--since", "2021-01-01"), "times run from 2020-09-13 12:26:40 UTC to 2020-09-22"),
        (LONG, ("--until", "2021-01-01", "--time-column", ""), "--since and --until need times"),
        (LONG, ("--hash-users",), "needs a secret key in the environment variable RECPROMPT_HASH"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_is_named(prepare, run, monkeypatch, log, options, cause):
    monkeypatch.delenv("RECPROMPT_HASH_KEY", raising=False)
    assert cause in prepare.refusal(lambda: run(log, *options))


def test_a_period_has_the_same_problems_with_their_earlier_histories(dataset):
    expected = [row for row in dataset(LONG)[1:] if row["id"] in ("r4", "r5", "r6")]
    assert any(row["history"] for row in expected)
    in_milliseconds = [(request, user, 1000 * time, *rest) for request, user, time, *rest in ROWS]
    for log, since, until in [
        (LONG, "2020-09-17", "2020-09-20"),
        (LONG, 1000 * (START + 4 * DAY), START + 7 * DAY),
        (
            as_csv(LONG.split()[0].split(","), in_milliseconds),
            "2020-09-17T21:26:40+09:00",
            "2020-09-20 12:26:40",
        ),
    ]:
        assert dataset(log, "--since", since, "--until", until)[1:] == expected


def test_a_sampled_user_has_the_positive_in_the_period_and_nothing_after_it(prepare):
    since, until = START + 200 * HOUR, START + 900 * HOUR
    log = [(*row, f"At {row[3]}") for row in LOG]
    log += [(*row[:3], until, "Later") for row in LOG]
    before = [row for row in log if row[3] < until]
    names = [*LOG_NAMES, "review"]
    recent = {user for user, _, _, time, _ in before if time >= since}
    whole = prepare.problems(prepare.table(log=as_csv(names, before)))
    result = prepare.table("--since", since, "--until", until, log=as_csv(names, log))
    problems = prepare.problems(result)
    assert problems == [problem for problem in whole if problem["user"] in recent] != whole
    assert "who have no item at or after --since" in result.output


KEY = "a made-up key for tests"


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()[:16]


def test_hashing_changes_the_ids_and_nothing_else(dataset, monkeypatch):
    monkeypatch.setenv("RECPROMPT_HASH_KEY", KEY)
    header, *problems = dataset(LONG, "--hash-users")
    plain = dataset(LONG)[1:]
    assert problems == [row | {key: hashed(row[key]) for key in ("id", "user")} for row in plain]
    assert "seed" not in header["settings"]
    assert KEY not in json.dumps(header)


def test_the_training_rows_have_the_hashed_users_too(prepare, monkeypatch):
    monkeypatch.setenv("RECPROMPT_HASH_KEY", KEY)
    train = prepare.folder / "train.csv"
    problems = prepare.problems(prepare.table("--hash-users", "--train-out", train))
    users = {row["user"] for row in csv.DictReader(train.read_text().splitlines())}
    assert {problem["user"] for problem in problems} <= users == {hashed(row[0]) for row in LOG}
