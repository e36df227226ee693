"""MovieLens' CSV edition (latest, 25M, 32M): ratings.csv and movies.csv."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb

from pytest_recprompt.data.delimited import count_rows, load_csv
from pytest_recprompt.errors import RecpromptError

WORDS = {"item": "movie", "domain": "movie"}


@dataclass(frozen=True)
class RowCounts:
    read: int
    dropped: dict[str, int]
    """By cause."""


def read_movielens(db: duckdb.DuckDBPyConnection, paths: Sequence[Path]) -> RowCounts:
    """Fill the sampler's tables from a folder, or from the ratings file and the movies file."""
    if len(paths) == 1 and paths[0].is_dir():
        paths = [paths[0] / "ratings.csv", paths[0] / "movies.csv"]
    if len(paths) != 2:
        raise RecpromptError(
            "Give the unpacked MovieLens folder, or its ratings.csv and then its movies.csv."
        )
    read = load_csv(db, "ratings", paths[0], ["userId", "movieId", "rating", "timestamp"])
    load_csv(db, "movies", paths[1], ["movieId", "title", "genres"])
    db.execute("""
        -- pandas saves the id 31 as 31.0 once its column has had a gap.
        CREATE TEMP MACRO whole(id) AS regexp_replace(id, '[.,]0+$', '');

        CREATE TEMP TABLE items AS
        SELECT DISTINCT whole(movieId) AS id, title, json_object('title', title, 'genres',
            replace(replace(coalesce(genres, ''), '(no genres listed)', ''), '|', ', ')) AS fields
        FROM movies WHERE movieId IS NOT NULL AND title IS NOT NULL;

        CREATE TEMP TABLE interactions AS
        SELECT whole(userId) AS user, whole(movieId) AS item,
            try_cast(timestamp AS BIGINT) AS time,
            try_cast(replace(ratings.rating, ',', '.') AS DOUBLE) AS rating
        FROM ratings
    """)
    if twice := db.execute(
        "SELECT id FROM items GROUP BY id HAVING count(*) > 1 ORDER BY id"
    ).fetchone():
        raise RecpromptError(f"{paths[1]}: movieId {twice[0]!r} has two different rows.")
    _check_ratings(db, paths[0])
    unknown = count_rows(db, "interactions ANTI JOIN items ON item = id")
    distinct = count_rows(
        db, "(SELECT DISTINCT user, item FROM interactions SEMI JOIN items ON item = id)"
    )
    dropped = {
        f"are of a movie that has no title in {paths[1].name}": unknown,
        "repeat a user and a movie (the latest is kept)": read - unknown - distinct,
    }
    return RowCounts(read, {cause: rows for cause, rows in dropped.items() if rows})


def _check_ratings(db: duckdb.DuckDBPyConnection, path: Path) -> None:
    # Digits only: a spreadsheet's 1.26E+09 has lost the order of a user's ratings.
    faults = {
        "has no userId or no movieId": "userId IS NULL OR movieId IS NULL",
        "has a rating that is no number from 0 to 5": r"""
            NOT regexp_full_match(coalesce(rating, ''), '[0-4]?([.,]\d+)?|5([.,]0+)?')
            OR rating IS NULL""",
        "has a timestamp that is no whole number of seconds": r"""
            NOT regexp_full_match(coalesce(timestamp, ''), '\d{1,18}(\.0+)?')""",
    }
    for fault, condition in faults.items():
        if row := db.execute(f"SELECT * FROM ratings WHERE {condition} LIMIT 1").fetchone():
            shown = ", ".join((cell or "")[:40] for cell in row)
            raise RecpromptError(f"{path}: the row {shown!r} {fault}.")
