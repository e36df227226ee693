"""Folders of parts, workbooks, separators, stray quotation marks and mixed encodings."""

import gzip
from datetime import UTC, datetime

import duckdb
import pytest
from raw_data import (
    ITEM_NAMES,
    ITEMS,
    LOG,
    LOG_NAMES,
    Preparer,
    as_csv,
    as_json,
    as_workbook,
    records,
)

ITEMS_CSV = as_csv(ITEM_NAMES, ITEMS)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    prepare = Preparer(tmp_path_factory.mktemp("clean"))
    return prepare.problems(prepare.table())


def test_csv_parts_are_matched_by_column_name(prepare, clean):
    prepare.write("all/log/part-0.csv", as_csv(LOG_NAMES, LOG[:100]))
    turned = as_csv(
        ["new", *LOG_NAMES[::-1]], [(1, *row[::-1]) for row in LOG[100:]], delimiter=";"
    )
    prepare.write("all/log/part-1.csv.gz", gzip.compress(turned.encode()))
    for name in ("part-2.csv", "_SUCCESS", ".part-0.csv.crc"):
        prepare.write(f"all/log/{name}", "")
    prepare.write("all/items/000000_0", as_csv(ITEM_NAMES, ITEMS[:40]))
    prepare.write("all/items/000001_0", as_json(records(ITEM_NAMES, ITEMS[40:])))
    folder = prepare.folder / "all"
    assert prepare.problems(prepare.run("table", folder)) == clean
    result = prepare.run("table", folder / "log", folder / "items")
    assert prepare.problems(result) == clean
    assert "log: 2 parts, 'part-0.csv', 'part-1.csv.gz'" in result.output


def test_parquet_parts_take_columns_from_their_folders(prepare, clean):
    log = prepare.write("a.csv", as_csv(["userId", "movieId", "rating", "timestamp"], LOG))
    duckdb.sql(f"""
        COPY (SELECT *, 1 AS y, 2 AS m, 3 AS d FROM '{log}') TO '{prepare.folder}/ratings'
        (FORMAT parquet, PARTITION_BY (y, m, d, rating))
    """)
    movies = prepare.write("b.csv", as_csv(["movieId", "title", "genres"], ITEMS))
    assert prepare.problems(prepare.run("movielens", prepare.folder / "ratings", movies)) == clean


def test_a_download_that_was_exported_as_a_table(prepare):
    log = prepare.write("a", as_csv(["user_id", "business_id", "stars", "date"], LOG))
    items = prepare.write("b", as_workbook(b=[["business_id", "name", "categories"], *ITEMS]))
    item = prepare.problems(prepare.run("yelp", log, items))[0]["history"][0]
    assert (item["id"], item["title"], item["categories"]) in ITEMS


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("user_id,item_id,rating\nu1,001,5\n", "2.csv has no column 'timestamp', which other"),
        (as_csv(LOG_NAMES, [LOG[0], ("u1", "001")]), "2.csv: not valid CSV"),
    ],
)
def test_a_bad_part_is_named(prepare, second, cause):
    folder = prepare.write("log/1.csv", as_csv(LOG_NAMES, LOG)).parent
    prepare.write("log/2.csv", second)
    items = prepare.write("items.csv", ITEMS_CSV)
    assert cause in prepare.refusal(lambda: prepare.run("table", folder, items))


def test_a_workbook_with_a_sheet_for_each_table(prepare, clean):
    log = [(*row, datetime.fromtimestamp(time, UTC).replace(tzinfo=None)) for *row, time in LOG]
    sheets = {
        "notes": [["Hi"]],
        "items": [ITEM_NAMES, *ITEMS],
        "log": [["Orders"], LOG_NAMES, *log],
    }
    book = prepare.write("shop.xlsx", as_workbook(**sheets))
    assert prepare.problems(prepare.run("table", book, book)) == clean
    book.write_bytes(as_workbook(**sheets, more=sheets["log"]))
    assert "'log', 'more' could each be" in prepare.refusal(
        lambda: prepare.run("table", book, book)
    )


def test_an_id_too_long_for_a_spreadsheet_is_refused(prepare):
    log = as_workbook(log=[LOG_NAMES, (1234567890123456789, "001", 5, 1)])
    assert "'1.23456789012346E+18' was rounded" in prepare.refusal(lambda: prepare.table(log=log))


@pytest.mark.parametrize(("option", "separator"), [("space", " "), ("::", "::"), ("^", "^")])
def test_a_separator_that_cannot_be_told(prepare, clean, option, separator):
    log = as_csv(LOG_NAMES, LOG).replace(",", separator)
    assert "with --separator" in prepare.refusal(lambda: prepare.table(log=log))
    assert prepare.problems(prepare.table("--separator", option, log=log)) == clean


@pytest.mark.parametrize(("separator", "last"), [(",", 13), ("\t", 4)])
def test_stray_quotation_marks_that_swallow_rows(prepare, separator, last):
    titles = {3: '"Big pan', last: 'Pan 12"'}
    rows = [ITEM_NAMES, *((f"{n:03}", titles.get(n, f"Pot {n}"), "x") for n in range(90))]
    output = prepare.table(items="\n".join(map(separator.join, rows))).output
    assert "items.csv:5: a quotation mark opens a cell at 'Big pan" in output
    assert f"swallows what looks like {last - 3} row" in output


def test_a_text_of_several_lines_is_no_swallowed_row(prepare):
    items = [("000", "Pots, pans\nLids, cups", "x"), ("001", "1,2\n3", "x"), *ITEMS[2:]]
    assert "quotation" not in prepare.table(items=items).output


def test_a_windows_line_in_utf_8_is_named(prepare):
    items = ITEMS_CSV.encode() + "090,Thé,Drama\n".encode("cp1252")
    assert "items.csv:92: this is not UTF-8" in prepare.refusal(lambda: prepare.table(items=items))
