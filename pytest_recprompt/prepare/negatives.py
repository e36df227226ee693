"""Draw negatives, which are items that a user never interacted with."""

from bisect import insort
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.workspace import Workspace


def find_offers(work: Workspace, log: RawLog) -> dict[str, int]:
    """Make the table `offers(pool, item, title_hash, weight, since)` of the possible negatives.

    An item is on offer for the positives that are later than `since`. Users with too few offers are
    deleted from `eligible`, and their number is returned under its cause.
    """
    work.begin("Finding negatives")
    settings = work.settings
    pool, offered, since = "pool", "items LEFT JOIN popularity USING (item)", "'-inf'::DOUBLE"
    if log.passed_over:
        pool = "hash(user)"
        offered = f"""(
            SELECT DISTINCT {pool} AS pool, item, title_hash, time FROM (
                SELECT user, time, unnest(items) AS id
                FROM {log.passed_over} SEMI JOIN eligible USING (user, time)
            ) JOIN items USING (id)
        ) AS shown ASOF LEFT JOIN (SELECT item AS counted, since, users FROM popularity)
            ON item = counted AND time > since"""
    elif settings.no_future:
        since = "since"
        offered = """items JOIN (
            SELECT item, min(since) AS since, count(*) AS users
            FROM first_interactions GROUP BY item) USING (item)"""
    weight = "users" if settings.negatives == "popularity" else "1"
    needed = settings.candidates - 1

    def running_count(name: str, keys: str) -> str:
        """Return a join whose column `n` counts the offers with these keys before the positive."""
        return f"""ASOF LEFT JOIN (
            SELECT {keys}, since, sum(count(*)) OVER (PARTITION BY {keys} ORDER BY since)
            FROM offers GROUP BY {keys}, since
        ) AS {name}({keys}, since, n) ON time > {name}.since""" + "".join(
            f" AND eligible.{key} = {name}.{key}" for key in keys.split(", ")
        )

    work.db.execute(f"""
        CREATE TABLE offers AS SELECT pool, item, title_hash, {weight} AS weight, {since} AS since
        FROM {offered} WHERE weight > 0;

        CREATE OR REPLACE TABLE eligible AS
        SELECT user, user_type, size, time, item, title_hash, {pool} AS pool
        FROM eligible JOIN items USING (item);

        -- Only these users could have seen so many of the offers that too few remain.
        CREATE TABLE at_risk AS
        SELECT user, time, eligible.pool, eligible.title_hash,
            coalesce(offered.n, 0) - coalesce(same_title.n, 0) AS others
        FROM eligible {running_count("offered", "pool")}
            {running_count("same_title", "pool, title_hash")}
        WHERE others - size < {needed}
    """)
    [short] = work.row(f"""
        DELETE FROM eligible WHERE user IN (
            SELECT user FROM at_risk LEFT JOIN (
                SELECT user, count(*) AS seen
                FROM user_items JOIN at_risk USING (user) JOIN offers USING (pool, item)
                WHERE offers.title_hash != at_risk.title_hash AND since < at_risk.time GROUP BY user
            ) USING (user) WHERE others - coalesce(seen, 0) < {needed})
    """)
    flags = "--candidates, --no-future" if settings.no_future else "--candidates"
    cause = f"have fewer than {needed} unseen items to draw negatives from ({flags})"
    return {cause: short} if short else {}


class Negatives:
    """The possible negatives of the sampled users, as arrays, since there can be millions."""

    def __init__(self, work: Workspace, log: RawLog) -> None:
        self._settings = settings = work.settings
        self._edges: NDArray[np.int64] | None = None
        offers = "offers"
        if settings.negatives == "popularity" and settings.no_future and not log.passed_over:
            # An item has a row for each of its users, so even draws from the past are weighted.
            offers = "(SELECT * EXCLUDE (since) FROM offers) JOIN first_interactions USING (item)"
        rows = f"FROM {offers} SEMI JOIN chosen USING (pool) ORDER BY pool, since, item"
        columns = work.db.execute(f"SELECT pool, item, title_hash, since {rows}").fetchnumpy()
        self._pools, self._items, self._title_hashes, self._since = map(
            np.asarray, columns.values()
        )
        if settings.negatives == "popularity" and offers == "offers":
            weights = work.db.execute(f"SELECT weight {rows}").fetchnumpy()["weight"]
            self._edges = np.concatenate([[0], np.cumsum(weights, dtype=np.int64)])

    def draw(
        self, user: str, pool: int, time: float, title_hash: int, seen: Collection[int]
    ) -> list[int]:
        """Return a user's negatives: unseen items of the pool that lack the positive's title."""
        first = int(self._pools.searchsorted(np.uint64(pool), "left"))
        end = int(self._pools.searchsorted(np.uint64(pool), "right"))
        end = first + int(self._since[first:end].searchsorted(time, "left"))
        draw = partial(self._settings.draw, "negative", user)
        if self._edges is not None:
            places = _by_weight(self._edges[first : end + 1], draw)
        else:
            places = _shuffled(end - first, draw)
        offers = ((int(self._items[first + p]), int(self._title_hashes[first + p])) for p in places)
        drawn: dict[int, None] = {}
        unseen = (item for item, title in offers if item not in seen and title != title_hash)
        while len(drawn) < self._settings.candidates - 1:
            drawn[next(unseen)] = None
        return list(drawn)


def _shuffled(size: int, draw: Callable[[int], int]) -> Iterator[int]:
    """Yield range(size) in Fisher and Yates' random order, computing only what is taken."""
    moved: dict[int, int] = {}
    for place in range(size):
        pick = place + draw(place) % (size - place)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(place, place)


def _by_weight(edges: NDArray[np.int64], draw: Callable[[int], int]) -> Iterator[int]:
    """Yield places without replacement, weighted by the distance between their two edges."""
    gone: list[tuple[int, int]] = []
    left = int(edges[-1] - edges[0])
    while left:
        point = int(edges[0]) + draw(len(gone)) % left
        for start, length in gone:
            if start > point:
                break
            point += length
        place = int(edges.searchsorted(point, "right")) - 1
        start, length = int(edges[place]), int(edges[place + 1] - edges[place])
        insort(gone, (start, length))
        left -= length
        yield place
