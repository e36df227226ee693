"""The paper's sampling protocol (section 3.1), for any reader's tables.

A reader fills two DuckDB tables:

    interactions(user, item, time, rating)    ids are text; rating may be null
    items(id, title, fields)                  one row an id; fields is what a model sees, as JSON

Every choice is a digest of the seed and the ids concerned. So row order does not matter, and one
user's problem does not depend on how many users are taken.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import duckdb

from pytest_recprompt.errors import RecpromptError

USER_TYPES = ("light", "heavy")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    users: int = 100
    """Users of each type."""
    seed: int = 0
    light: tuple[int, int] = (6, 11)
    """The fewest and the most distinct items of a light user, the positive included."""
    heavy: int = 31
    history: int = 50
    candidates: int = 10
    min_rating: float = 3.5
    cut_light: bool = False
    """Make light users of those between the two types, by keeping only their latest items."""


@dataclass(frozen=True)
class Sample:
    problems: list[dict[str, Any]]
    eligible: dict[str, int]
    excluded: dict[str, int]
    """Users left out, by the filter that removed them."""


def sample(db: duckdb.DuckDBPyConnection, protocol: Protocol) -> Sample:
    _find_latest(db, protocol.seed)
    catalogue = db.execute("SELECT id, title FROM items ORDER BY id").fetchall()
    pools, excluded = _user_pools(db, protocol)
    eligible = {user_type: len(pool) for user_type, pool in pools.items()}
    problems: list[dict[str, Any]] = []
    for user_type, pool in pools.items():
        taken: list[dict[str, Any]] = []
        users = iter(sorted(pool, key=lambda user: _draw(protocol.seed, "user", user)))
        while batch := list(islice(users, protocol.users - len(taken))):
            for user, met in _histories(db, batch, protocol.seed).items():
                if problem := _problem(user, user_type, met, catalogue, protocol):
                    taken.append(problem)
                else:
                    eligible[user_type] -= 1
                    cause = f"have fewer than {protocol.candidates - 1} unseen items for negatives"
                    excluded[cause] = excluded.get(cause, 0) + 1
        problems += taken
    if not problems:
        causes = "".join(f"\n  {users:,} {cause}" for cause, users in excluded.items())
        raise RecpromptError(
            f"No user is eligible{':' + causes if causes else ': no rows are left.'}"
        )
    _describe_items(db, problems)
    return Sample(problems, eligible, excluded)


def _draw(seed: int, *purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()[:16])


def _find_latest(db: duckdb.DuckDBPyConnection, seed: int) -> None:
    # Items often share a timestamp, and breaking such ties by id would be a learnable pattern.
    db.execute("CREATE TEMP MACRO tie_break(seed, u, i) AS md5(concat_ws(chr(0), seed, u, i))")
    db.execute("""
        CREATE TEMP TABLE met AS
        SELECT user, item, max(time) AS time, max((time, coalesce(rating, '-inf')))[2] AS rating
        FROM interactions SEMI JOIN items ON item = id GROUP BY user, item
    """)
    db.execute(
        """
        CREATE TEMP TABLE latest AS
        SELECT user, max(size) AS size, arg_max(item, tie) AS item, arg_max(rating, tie) AS rating
        FROM (
            SELECT *, tie_break($seed, user, item) AS tie
            FROM met JOIN (SELECT user, count(*) AS size, max(time) AS time FROM met GROUP BY user)
            USING (user, time)
        ) GROUP BY user
        """,
        {"seed": seed},
    )


def _user_pools(
    db: duckdb.DuckDBPyConnection, protocol: Protocol
) -> tuple[dict[str, list[str]], dict[str, int]]:
    fewest, most = protocol.light
    if protocol.cut_light:
        most = protocol.heavy - 1
    between = f"have {most + 1} to {protocol.heavy - 1} items, between light and heavy"
    groups = db.execute(
        """
        SELECT CASE
            WHEN size < $fewest THEN $too_few
            WHEN size > $most AND size < $heavy THEN $between
            WHEN isfinite(rating) AND rating < $min_rating THEN $disliked
            WHEN size < $heavy THEN 'light' ELSE 'heavy' END AS kind,
            count(*), list(user) FILTER (kind IN ('light', 'heavy'))
        FROM latest GROUP BY kind ORDER BY kind
        """,
        {
            "fewest": fewest,
            "most": most,
            "heavy": protocol.heavy,
            "min_rating": protocol.min_rating,
            "too_few": f"have fewer than {fewest} items",
            "between": f"{between} (--cut-light makes them light)",
            "disliked": f"rated their latest item below {protocol.min_rating:g} (--min-rating)",
        },
    ).fetchall()
    users = {kind: users for kind, _, users in groups}
    return (
        {user_type: users.get(user_type, []) for user_type in USER_TYPES},
        {kind: size for kind, size, _ in groups if kind not in USER_TYPES},
    )


def _histories(
    db: duckdb.DuckDBPyConnection, users: Sequence[str], seed: int
) -> dict[str, list[dict[str, Any]]]:
    """All that each user met, oldest first, in the order of `users`."""
    rows = db.execute(
        """
        SELECT user, item, title, if(isfinite(rating), rating, NULL)
        FROM met JOIN items ON item = id WHERE user IN (SELECT unnest($users))
        ORDER BY time, tie_break($seed, user, item)
        """,
        {"users": users, "seed": seed},
    ).fetchall()
    met: dict[str, list[dict[str, Any]]] = {user: [] for user in users}
    for user, item, title, rating in rows:
        met[user].append({"id": item, "title": title, "rating": rating})
    return met


def _problem(
    user: str,
    user_type: str,
    met: Sequence[dict[str, Any]],
    catalogue: Sequence[tuple[str, str]],
    protocol: Protocol,
) -> dict[str, Any] | None:
    seed, positive, seen = protocol.seed, met[-1], {item["id"] for item in met}
    drawn = (catalogue[place] for place in _shuffled(len(catalogue), seed, user))
    title = positive["title"].casefold()
    unseen = (item for item, other in drawn if item not in seen and other.casefold() != title)
    candidates = [positive["id"], *islice(unseen, protocol.candidates - 1)]
    if len(candidates) < protocol.candidates:
        return None
    candidates.sort(key=lambda item: _draw(seed, "order", user, item))
    fewest, most = protocol.light
    if user_type == "light" and len(met) > most:
        met = met[-(fewest + _draw(seed, "cut", user) % (most - fewest + 1)) :]
    return {
        "user": user,
        "user_type": user_type,
        "history": met[:-1][-protocol.history :],
        "candidates": candidates,
        "positive": positive["id"],
    }


def _shuffled(size: int, seed: int, user: str) -> Iterator[int]:
    """Fisher and Yates' shuffle of range(size), paying only for the places that are drawn."""
    moved: dict[int, int] = {}
    for place in range(size):
        pick = place + _draw(seed, "negative", user, place) % (size - place)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(place, place)


def _describe_items(db: duckdb.DuckDBPyConnection, problems: Sequence[dict[str, Any]]) -> None:
    ids = {item["id"] for problem in problems for item in problem["history"]}
    ids.update(item for problem in problems for item in problem["candidates"])
    # Popularity leaves out every user's latest item, or it would give the positives away.
    rows = db.execute(
        """
        SELECT id, fields, coalesce(users, 0) FROM items LEFT JOIN (
            SELECT item, count(*) AS users
            FROM met ANTI JOIN latest USING (user, item) GROUP BY item
        ) ON item = id WHERE id IN (SELECT unnest($ids))
        """,
        {"ids": sorted(ids)},
    ).fetchall()
    items = {item: {"id": item, **json.loads(fields)} for item, fields, _ in rows}
    popularity = {item: users for item, _, users in rows}
    for problem in problems:
        problem["history"] = [
            items[met["id"]] | ({} if met["rating"] is None else {"rating": met["rating"]})
            for met in problem["history"]
        ]
        problem["candidates"] = [
            items[item] | {"popularity": popularity[item]} for item in problem["candidates"]
        ]
