"""`recprompt prepare table`, on files as people save them."""

import gzip
import json
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pytest
from raw_data import ITEM_NAMES, ITEMS, LOG, LOG_NAMES, START, Preparer, as_csv, as_json, records

LOG_CSV, ITEMS_CSV = as_csv(LOG_NAMES, LOG), as_csv(ITEM_NAMES, ITEMS)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    prepare = Preparer(tmp_path_factory.mktemp("clean"))
    return prepare.problems(prepare.table())


def with_times(spell):
    return [(*row, spell(datetime.fromtimestamp(time, UTC))) for *row, time in LOG]


def test_what_a_clean_table_gives(clean):
    item = clean[0]["history"][0]
    assert list(item) == ["id", "title", "genres", "rating"]
    assert (item["id"], item["title"], item["genres"]) in ITEMS
    assert list(clean[0]["candidates"][0]) == ["id", "title", "genres", "popularity"]


SAVINGS = {
    "mark and CRLF": lambda *table: as_csv(*table).replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda *table: as_csv(*table).replace("\n", "\r"),
    "mixed ends, UTF-16": lambda *table: as_csv(*table).replace("\n", "\r\n", 9).encode("utf-16"),
    "Windows-1252": lambda *table: as_csv(*table).encode("cp1252"),
    "semicolons": lambda *table: as_csv(*table, delimiter=";").replace(".", ","),
    "Excel's hint": lambda *table: "sep=;\n" + as_csv(*table, delimiter=";"),
    "tabs": lambda *table: as_csv(*table, delimiter="\t"),
    "padded": lambda *table: as_csv(*table, delimiter="|").replace("|", " | "),
    "all quoted": lambda *table: as_csv(*table, quoting=1),
    "letter case": lambda names, rows: as_csv([n.upper().replace("_", " ") for n in names], rows),
    "title and blanks": lambda *table: f'My "export\n\n{as_csv(*table)}\n  \n,,\n',
    "other order": lambda names, rows: as_csv(names[::-1], [row[::-1] for row in rows]),
    "index column": lambda names, rows: as_csv(["", *names], [(1, *row) for row in rows]),
    "gzip": lambda *table: gzip.compress(as_csv(*table).encode()),
    "JSON Lines": lambda *table: as_json(records(*table)),
    "JSON, UTF-16": lambda *table: as_json(records(*table)).encode("utf-16"),
    "JSON array": lambda *table: json.dumps(records(*table), indent=1),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_as_people_save_it(prepare, clean, save):
    result = prepare.table(log=save(LOG_NAMES, LOG), items=save(ITEM_NAMES, ITEMS))
    assert prepare.problems(result) == clean
    assert "dropped" not in result.output


def test_parquet_with_typed_columns(prepare, clean):
    log, items = prepare.write("a.csv", LOG_CSV), prepare.write("b.csv", ITEMS_CSV)
    duckdb.sql(f"""
        COPY (SELECT * REPLACE (to_timestamp(timestamp) AS timestamp) FROM '{log}')
        TO '{log}.parquet';
        COPY (SELECT * REPLACE ([genres] AS genres) FROM '{items}') TO '{items}.parquet'
    """)
    assert prepare.problems(prepare.run("table", f"{log}.parquet", f"{items}.parquet")) == clean


def test_a_guessed_encoding_is_shown_and_can_be_set(prepare):
    items = ITEMS_CSV.replace("Café", "Łódź").encode("cp1250")
    assert "items.csv is not UTF-8. It was read as" in prepare.table(items=items).output
    result = prepare.table("--encoding", "cp1250", items=items)
    assert prepare.problems(result)[0]["history"][0]["title"].startswith("Łódź")


def elsewhere(time):
    return time.astimezone(timezone(timedelta(hours=11 * (time.day % 3 - 1)))).isoformat()


SPELLINGS = {
    "milliseconds": lambda time: int(time.timestamp() * 1000),
    "mixed units": lambda time: int(time.timestamp() * 1000 ** (time.day % 2)),
    "floats": lambda time: time.timestamp(),
    "counts": lambda time: int(time.timestamp() - START) // 3600,
    "zones": elsewhere,
    "numbers and dates": lambda time: time.timestamp() if time.day % 2 else f"{time:%F %T}",
    **{
        form: lambda time, form=form: time.strftime(form)
        for form in (
            *("%F", "%FT%T.%fZ", "%Y%m%d", "%Y/%m/%d %H:%M", "%d.%m.%Y", "%m/%d/%Y %I:%M:%S %p"),
            *("%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %T GMT"),
        )
    },
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_times_however_they_are_spelt(prepare, clean, spell):
    assert prepare.problems(prepare.table(log=with_times(spell))) == clean


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["2024-01-01T12:00:00+09:00", "2024-01-01T05:00:00Z", "2024-01-01 01:00-05:00"], ()),
        (["2024/1/2", "1/13/2024", "11/1/2024"], ()),
        (["1/13/2024 12:30 AM", "1/13/2024 11:00 AM", "1/13/2024 12:10 PM"], ()),
        (["2024-01-01 10:00:00", "2024-01-01 10:00:00.25", "2024-01-01 10:00:00.5"], ()),
        (["03/01/2024", "02/02/2024", "01/03/2024"], ("--date-order", "dmy")),
        (["01/03/2024", "02/02/2024", "03/01/2024"], ("--date-order", "mdy")),
        (["9h 2023", "1h 2024", "10h 2024"], ("--time-format", "%Hh %Y")),
        (["9", "10", "1600000000"], ("--time-format", "number")),
    ],
)
def test_times_in_order(prepare, times, options):
    log = [(user, f"00{n}", 5, time) for user in "abc" for n, time in enumerate(times)]
    problems = prepare.problems(prepare.table("--light", "3-3", *options, log=log))
    assert [[item["id"] for item in row["history"]] for row in problems] == [["000", "001"]] * 3


def test_a_date_column_and_a_time_column(prepare):
    rows = [(user, f"00{n}", "2024-01-13", f"{8 + n}:00") for user in "abc" for n in range(6)]
    result = prepare.table(log=as_csv(["user", "item", "Date", "Time"], rows))
    assert [row["positive"] for row in prepare.problems(result)] == ["005"] * 3


def test_usual_names_and_flags_for_others(prepare, clean):
    log = as_csv(["CustomerID", "SKU", "Stars", "Order Date"], LOG)
    items = as_csv(["id", "Product Name", "genres"], ITEMS)
    result = prepare.table(log=log, items=items)
    assert prepare.problems(result) == clean
    assert "user from 'CustomerID', item from 'SKU', time from 'Order Date'" in result.output
    flags = ["--user-column=a", "--item-column=b", "--rating-column=c", "--time-column=d"]
    flags += ["--id-column=e's", "--title-column=f"]
    log, items = as_csv("abcd", LOG), as_csv(["e's", "f", "genres"], ITEMS)
    assert prepare.problems(prepare.table(*flags, log=log, items=items)) == clean


def test_the_exact_name_settles_a_tie(prepare, clean):
    items = as_csv(["_id", "id", "title", "genres"], [(f"x{row[0]}", *row) for row in ITEMS])
    assert "'_id', 'id' could each be" in prepare.refusal(lambda: prepare.table(items=items))
    assert prepare.problems(prepare.table("--id-column", "id", items=items)) == clean


def test_a_nested_field_wins_over_a_column_of_a_like_name(prepare, clean):
    rows = [row | {"user": {"id": row["user_id"]}, "user_id": 1} for row in records(LOG_NAMES, LOG)]
    assert prepare.problems(prepare.table("--user-column", "user.id", log=as_json(rows))) == clean


def test_item_text_in_the_log_and_no_ratings(prepare):
    rows = [(user, item, time, f"Thing {item}", "Acme", 7) for user, item, _, time in LOG]
    log = as_csv(["user", "item", "ts", "name", "brand", "units sold"], rows)
    result = prepare.table("--item-word", "gadget", log=log, items=None)
    problems = prepare.problems(result)
    assert len(problems) == 15
    assert list(problems[0]["history"][0]) == ["id", "title", "brand"]
    assert "--show could add 'units sold'" in result.output
    assert prepare.out.read_text().startswith('{"format":1,"item":"gadget","domain":"gadget"')
    result = prepare.table("--show", "Units Sold", log=log, items=None)
    assert list(prepare.problems(result)[0]["history"][0]) == ["id", "title", "units_sold"]


def test_ratings_out_of_ten_filter_nobody_unless_asked(prepare, clean):
    log = [(user, item, 2 * rating, time) for user, item, rating, time in LOG]
    result = prepare.table(log=log)
    assert len(prepare.problems(result)) == 15
    assert "ratings run from 4 to 10" in result.output
    assert len(prepare.problems(prepare.table("--min-rating", "7", log=log))) == len(clean) < 15


def test_one_price_however_it_is_written(prepare):
    prices = ["1200.5", "1200,50", "1.200,50", "1,200.50", "1 200,5"] * 18
    rows = [(*item[:2], price) for item, price in zip(ITEMS, prices, strict=True)]
    problems = prepare.problems(prepare.table(items=as_csv(["id", "title", "price"], rows)))
    assert {item["price"] for row in problems for item in row["history"]} == {"1200.5"}


def test_ids_stay_text(prepare):
    users = ["007", "7", "NA", "-abc", "x'); DROP TABLE log; --", "1e3"]
    log = [(user, f"00{n}", 5, n) for user in users for n in range(6)]
    log[-1] = ("1e3", "005.0", 5, 5)  # as pandas saves a number in a column with a gap
    problems = prepare.problems(prepare.table(log=log))
    assert sorted(row["user"] for row in problems) == sorted(users)


def test_two_titles_for_an_item_are_warned_of(prepare):
    result = prepare.table(items=[*ITEMS, ("001", "Other\x1b]0;", "")])
    assert "gives more than one title to 1 item" in result.output
    assert "\x1b" not in result.output


def plus(*row):
    return {"log": [*LOG, row]}


REFUSALS = {
    "no time column. It has 'user_id', 'item_id', 'rating', 'x'. Name the right one with --time-": {
        "log": LOG_CSV.replace("timestamp", "x")
    },
    "'order_date', 'created_at' could each be the time column": {
        "log": "user,item,order_date,created_at\n"
    },
    "there is no title column": {"items": None},
    "there is no user column": {"log": LOG_CSV.partition("\n")[2]},
    "there are no rows": {"log": []},
    "Line: 494": plus("u1", "001"),
    "Line: 2": {"log": [("u1", "001", 4, 5, START)]},
    "unterminated quote": {"items": ITEMS_CSV + '091,"Cut off'},
    "the rating 'good' is not a number": plus("u1", "001", "good", START),
    "the time '1.26E+09' was rounded": {"log": [("u1", "001", 4, "1.26E+09")]},
    "the id '9.78E+12' was rounded": plus("u1", "9.78E+12", 4, START),
    "cannot read the time 'last week'": plus("u1", "001", 4, "last week"),
    "cannot read the time '2024-02-30'": plus("u1", "001", 4, "2024-02-30"),
    "do not seem to be in one unit": {
        "log": [("u", "001", 4, 45000), ("u", "002", 4, "2024-01-01")]
    },
    "the month in '01/02/2024'. Give --date-order dmy or --date-order mdy": plus(
        "u1", "001", 4, "01/02/2024"
    ),
    "no one order of day and month reads both": {
        "log": [("u", "001", 4, "13/01/2024"), ("u", "002", 4, "01/13/2024")]
    },
    "not valid JSON": {"log": as_json(records(LOG_NAMES, LOG))[:-9]},
    "not valid Parquet": {"log": b"PAR1 and no more"},
    "a line is over the limit of 16 MiB": {"items": ITEMS_CSV + "x" * 18_000_000},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_is_named_and_leaves_the_old_file(prepare, cause):
    assert cause in prepare.refusal(lambda: prepare.table(**REFUSALS[cause]))


def test_an_input_is_never_overwritten(prepare):
    prepare.out.write_text(log := as_json(records(LOG_NAMES, LOG)))
    result = prepare.run("table", prepare.out, prepare.write("items.csv", ITEMS_CSV))
    assert "is one of the inputs" in result.output
    assert prepare.out.read_text() == log
