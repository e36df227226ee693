"""Coarse clocks, stray rows and mangled ids: none may leak an answer or be misread in silence."""

import random
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import duckdb
import pytest
from raw_data import HOUR, LOG, LOG_NAMES, as_csv

DAY = 24 * HOUR
MARCH_8 = 1_741_392_000  # 2025, the day before New York's clocks go forward
NAMES = ["request_id", "user_id", "timestamp", "item_id", "position", "clicked"]
ITEMS = as_csv(["item_id", "title", "price"], [(f"i{n}", f"Thing {n}", 7) for n in range(500)])


class Request(NamedTuple):
    id: str
    user: int
    time: int
    items: list[str]
    clicked: str
    click_time: int


def made_up_requests():
    """Twelve users make two requests a day for four days. None sees an item twice."""
    draw, requests = random.Random(0), []
    for user in range(12):
        items = [f"i{n}" for n in draw.sample(range(500), 40)]
        for n in range(8):
            time = MARCH_8 + n // 2 * DAY + (9 + 3 * (n % 2)) * HOUR + draw.randrange(2 * HOUR)
            shown = items[5 * n : 5 * n + 5]
            click = draw.choice(shown), time + draw.randrange(1, 20)
            requests.append(Request(f"r{user}-{n}", user + 1, time, shown, *click))
    return requests


REQUESTS = made_up_requests()


def log_rows(more=lambda request, item: (), requests=REQUESTS):
    return [
        [r.id, r.user, r.time, item, place, int(item == r.clicked), *more(r, item)]
        for r in requests
        for place, item in enumerate(r.items, 1)
    ]


@pytest.fixture
def run(prepare):
    def impressions(rows, *options, more=(), items=ITEMS, events=None):
        paths = [prepare.write("log.csv", as_csv([*NAMES, *more], rows))]
        if items:
            paths.append(prepare.write("items.csv", items))
        if events:
            table = as_csv(["user_id", "item_id", "timestamp"], events)
            paths += ["--events", prepare.write("events.csv", table)]
        return prepare.run("impressions", *paths, *options)

    return impressions


def histories(problems):
    return {problem["id"]: {item["id"] for item in problem["history"]} for problem in problems}


def clicks_before(is_known=lambda earlier, request: True):
    return {
        request.id: {
            earlier.clicked
            for earlier in REQUESTS
            if earlier.user == request.user
            and earlier.time < request.time
            and is_known(earlier, request)
        }
        for request in REQUESTS
    }


def midnight(time, zone):
    return datetime.fromtimestamp(time, ZoneInfo(zone)).replace(hour=0, minute=0, second=0)


def on_an_earlier_day(earlier, request):
    return earlier.time // DAY < request.time // DAY


# How a click's time is written, and which earlier clicks are then sure to precede a request.
CLOCKS = {
    "exact": (lambda time: time, clicks_before()),
    "slow": (lambda time: time - 25, clicks_before()),
    "minutes": (lambda time: time - time % 60, clicks_before()),
    "minutes in milliseconds": (lambda time: (time - time % 60) * 1000, clicks_before()),
    "hours": (lambda time: time - time % HOUR, clicks_before()),
    "dates": (
        lambda time: f"{datetime.fromtimestamp(time, UTC):%F}",
        clicks_before(on_an_earlier_day),
    ),
    **{
        f"midnight in {zone}": (
            lambda time, zone=zone: midnight(time, zone).timestamp(),
            clicks_before(on_an_earlier_day),
        )
        for zone in ("Asia/Kolkata", "America/New_York")
    },
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("source", ["column", "events"])
def test_a_history_has_only_clicks_that_surely_came_before(prepare, run, clock, source):
    write, expected = CLOCKS[clock]
    if source == "events":
        events = [(r.user, r.clicked, write(r.click_time)) for r in REQUESTS]
        result = run(log_rows(), events=[*events, ("stray", "i1", MARCH_8 + 77)])
    else:
        rows = log_rows(lambda r, item: [write(r.click_time) if item == r.clicked else ""])
        result = run(rows, more=["purchase_date"])
    assert histories(prepare.problems(result)) == expected
    assert "Warning" not in result.output


def test_midnight_in_each_users_own_zone_keeps_the_own_click_out(prepare, run):
    zones = ["Asia/Tokyo", "Europe/Paris", "America/Sao_Paulo"]
    events = [(r.user, r.clicked, midnight(r.time, zones[r.user % 3])) for r in REQUESTS]
    found = histories(prepare.problems(run(log_rows(), events=events)))
    assert not any(request.clicked in found[request.id] for request in REQUESTS)


def test_a_real_earlier_view_of_the_answer_stays_and_is_warned_of(prepare, run):
    events = [(r.user, r.clicked, time) for r in REQUESTS for time in (r.time - 30, r.click_time)]
    result = run(log_rows(), events=events)
    assert all(p["history"][-1]["id"] in p["relevant"] for p in prepare.problems(result))
    assert "in 96 of 96 scored problems, the newest item of the history" in result.output


def test_some_events_in_another_time_zone_are_warned_of(run):
    events = [(r.user, r.clicked, r.click_time - HOUR * (r.user < 3)) for r in REQUESTS]
    assert "in 16 of 96 scored problems, the newest" in run(log_rows(), events=events).output


@pytest.mark.parametrize("stray", ["", "0.00", "3.5"])
def test_a_price_paid_is_found_despite_a_stray_row(prepare, run, stray):
    rows = log_rows(lambda r, item: [item, 9.5 if item == r.clicked else 0])
    next(row for row in rows if not row[5])[-1] = stray
    refusal = prepare.refusal(lambda: run(rows, more=["title", "price"], items=None))
    assert "would see the answer" in refusal
    result = run(rows, more=["title", "price"])
    assert "This column of the log was left out" in result.output
    assert {item["price"] for p in prepare.problems(result) for item in p["candidates"]} == {"7"}


def test_a_column_that_only_clicks_lack_is_left_out(prepare, run):
    result = run(log_rows(lambda r, item: ["" if item == r.clicked else item]), more=["brand"])
    assert "brand" not in prepare.problems(result)[0]["candidates"][0]
    assert "would see the answer" in result.output


def test_an_export_sorted_by_label_is_found_despite_a_late_row(run):
    late, *rows = sorted(log_rows(), key=lambda row: -row[5])
    output = run([*rows, late], "--position-column", "").output
    assert "come first in 95 of 96 requests" in output


def test_a_log_of_nearly_only_clicks_is_warned_of(run):
    rows = [[*row[:5], int(number > 0)] for number, row in enumerate(log_rows())]
    assert "479 of 480 rows have the grade 1" in run(rows).output


def test_events_of_other_users_are_warned_of_despite_one_match(run):
    events = [(1, "i1", MARCH_8), *((f"user-{r.user}", r.clicked, r.time) for r in REQUESTS)]
    assert "11 of 12 sampled users" in run(log_rows(), events=events).output


def test_rounded_times_are_refused_despite_an_exact_one(prepare):
    log = [LOG[0], *((*row[:3], f"{row[3]:.2E}") for row in LOG[1:])]
    assert "the time '1.60E+09' was rounded" in prepare.refusal(lambda: prepare.table(log=log))


def test_a_stray_rating_does_not_change_the_scale(prepare):
    expected = [problem["user"] for problem in prepare.problems(prepare.table())]
    result = prepare.table(log=[*LOG, ("stray", "001", -1, LOG[0][3])])
    assert [problem["user"] for problem in prepare.problems(result)] == expected


def test_a_table_that_loses_most_of_its_rows_is_warned_of(prepare):
    log = [*LOG, *(("", *row[1:]) for row in LOG * 2)]
    assert "984 of 1,476 rows were dropped. They have no user" in prepare.table(log=log).output


@pytest.mark.parametrize(
    "rounded",
    ["1.2345678901234568e+18", "-1.2345678901234568E18", "9007199254740994.0", "1.23457e+09"],
)
def test_an_id_that_was_a_float_is_refused(prepare, run, rounded):
    rows, cause = log_rows(), f"the id '{rounded}' was rounded"
    assert cause in prepare.refusal(lambda: prepare.table(log=[*LOG, (rounded, *LOG[0][1:])]))
    assert cause in prepare.refusal(lambda: run([*rows, ["r", rounded, *rows[0][2:]]]))
    assert cause in prepare.refusal(lambda: run(rows, events=[(rounded, "i1", MARCH_8)]))


def test_ids_that_only_look_like_floats_stay_apart(prepare):
    users = ["1", "1.000", "1e+08", "12e18", "1.10", "1.1"]
    log = [(user, f"00{n}", 5, n) for user in users for n in range(6)]
    assert {problem["user"] for problem in prepare.problems(prepare.table(log=log))} == {*users}


@pytest.mark.parametrize("kind", ["DECIMAL(20, 2)", "DECIMAL(18, 3)", "DECIMAL(38, 9)", "DOUBLE"])
def test_parts_whose_ids_have_different_types(prepare, run, kind):
    expected = prepare.problems(run(log_rows()))
    folder = prepare.write("parts/_SUCCESS", "").parent
    for number, cast in enumerate(["BIGINT", kind]):
        duckdb.sql(f"""
            COPY (SELECT * REPLACE (user_id::{cast} AS user_id) FROM '{prepare.folder}/log.csv'
                WHERE timestamp % 2 = {number}) TO '{folder}/{number}.parquet'
        """)
    result = prepare.run("impressions", folder, prepare.folder / "items.csv")
    assert prepare.problems(result) == expected


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N", "None", "guest"])
def test_visitors_are_no_user(prepare, run, word):
    expected = prepare.problems(prepare.table("--min-rating", 0))
    result = prepare.table("--min-rating", 0, log=[*LOG, *((word, *row[1:]) for row in LOG[:99])])
    assert prepare.problems(result) == expected
    assert "dropped 99 that have no user" in result.output
    rows = [[row[0], word if row[1] < 4 else row[1], *row[2:]] for row in log_rows()]
    users = {problem["user"] for problem in prepare.problems(run(rows))}
    assert users == {str(user) for user in range(4, 13)}


def test_a_user_who_may_be_many_is_warned_of(prepare):
    log = [*LOG, *(("0", *row[1:]) for row in LOG), ("NA", *LOG[0][1:])]
    output = prepare.table(log=as_csv(LOG_NAMES, log)).output
    assert "the user '0' has 492 rows, and was read as one person" in output
    assert "the user 'NA' has 1 row, and was read as one person" in output


def test_a_folder_of_events_includes_the_part_that_is_the_log(prepare):
    early = [request for request in REQUESTS if request.time < MARCH_8 + 2 * DAY]
    late = [request for request in REQUESTS if request not in early]
    folder = prepare.write("days/early.csv", as_csv(NAMES, log_rows(requests=early))).parent
    log = prepare.write("days/late.csv", as_csv(NAMES, log_rows(requests=late)))
    items = prepare.write("days/stock.csv", ITEMS)
    found = histories(prepare.problems(prepare.run("impressions", log, items, "--events", folder)))
    expected = clicks_before()
    assert found == {request.id: expected[request.id] for request in late}


def test_a_log_that_only_lies_beside_the_events_is_not_one_of_them(prepare, run):
    expected = prepare.problems(run(log_rows(), events=[(r.user, "i1", MARCH_8) for r in REQUESTS]))
    result = run(log_rows(), "--events", prepare.folder)
    assert prepare.problems(result) == expected
    assert "--events leaves out the log" in result.output


def test_with_an_items_file_a_candidate_keeps_the_values_of_its_request(prepare, run):
    def candidate(*options):
        rows = log_rows(lambda r, item: [f"{r.time % 97}.50", f"{item} left", 2025])
        item = prepare.problems(run(rows, *options, more=["price", "stock", "year"]))
        return next(problem for problem in item if problem["id"] == first.id)["candidates"][0]

    first = REQUESTS[0]
    name = first.items[0]
    expected = {"id": name, "title": f"Thing {name[1:]}", "price": f"{first.time % 97}.5"}
    assert candidate() == expected
    assert candidate("--show", "price", "--show", "stock") == expected | {"stock": f"{name} left"}
    refusal = prepare.refusal(lambda: run(log_rows(), "--show", "clicked"))
    assert "a model may not see it" in refusal


def test_problems_with_one_candidate_are_warned_of(run):
    rows = [[row[0] if n < 5 else f"row{n}", *row[1:]] for n, row in enumerate(log_rows())]
    assert "475 of 476 problems have only one candidate" in run(rows).output


def test_context_that_only_clicks_have_is_refused_despite_a_stray_row(prepare, run):
    rows = log_rows(lambda r, item: [item * (item == r.clicked), "mug" * (item == r.items[0])])
    next(row for row in rows if not row[5])[-2] = REQUESTS[0].clicked
    more = ["opened", "query"]
    refusal = prepare.refusal(lambda: run(rows, "--context", "opened", more=more))
    assert "'opened' is filled only in the relevant rows" in refusal
    problems = prepare.problems(run(rows, "--context", "query", more=more))
    assert {problem["context"]["query"] for problem in problems} == {"mug"}


def compact(time, form="%Y%m%d%H%M"):
    return datetime.fromtimestamp(time, UTC).strftime(form)


@pytest.mark.parametrize(
    ("log_form", "events_form"),
    [(None, "%Y%m%d"), (None, "%Y%m%d%H%M"), ("%Y%m%d%H%M%S", "%Y%m%d")],
)
def test_dates_without_separators_are_not_compared_with_other_numbers(
    prepare, run, log_form, events_form
):
    rows = [[*r[:2], compact(r[2], log_form) if log_form else r[2], *r[3:]] for r in log_rows()]
    events = [(r.user, r.clicked, compact(r.click_time, events_form)) for r in REQUESTS]
    assert "looks like a date, and cannot be" in prepare.refusal(lambda: run(rows, events=events))


def test_a_period_of_dates_without_separators_is_given_as_they_are(prepare, run):
    rows = [[*row[:2], compact(row[2]), *row[3:]] for row in log_rows()]
    assert "a number in the same unit" in prepare.refusal(lambda: run(rows, "--until=2025-03-09"))
    assert len(prepare.problems(run(rows, "--until", "202503090000"))) == 24


def test_events_in_a_spreadsheets_days_are_not_all_before_epoch_times(prepare, run):
    events = [(r.user, r.clicked, 25569 + r.click_time / DAY) for r in REQUESTS]
    assert "not seem to be in one unit" in prepare.refusal(lambda: run(log_rows(), events=events))
