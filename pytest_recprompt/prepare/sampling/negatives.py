"""Drawing negatives: items that a user never interacted with."""

from bisect import insort
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.protocol import Protocol
from pytest_recprompt.prepare.source import Source


def find_offers(work: Workspace, source: Source, protocol: Protocol) -> dict[str, int]:
    """Make `offers(pool, item, title_hash, weight)`. Users with too few leave `eligible`."""
    work.begin("Finding negatives")
    pool, offered = "pool", "items"
    if source.shown:
        pool = "hash(user)"
        offered = f"""(
            SELECT DISTINCT {pool} AS pool, item, title_hash FROM (
                SELECT user, unnest(items) AS id
                FROM {source.shown} SEMI JOIN eligible USING (user, time)
            ) JOIN items USING (id))"""
    weight = "users" if protocol.negatives == "popularity" else "1"
    needed = protocol.candidates - 1
    work.db.execute(f"""
        CREATE TABLE offers AS SELECT pool, item, title_hash, {weight} AS weight
        FROM {offered} LEFT JOIN popularity USING (item) WHERE weight > 0;

        CREATE OR REPLACE TABLE eligible AS
        SELECT user, user_type, size, item, title_hash, {pool} AS pool
        FROM eligible JOIN items USING (item);

        -- Only for these few need we look at what they have met.
        CREATE TABLE tight AS
        SELECT user, pool, title_hash, coalesce(offered, 0) - coalesce(same_title, 0) AS others
        FROM eligible
        LEFT JOIN (SELECT pool, count(*) AS offered FROM offers GROUP BY ALL) USING (pool)
        LEFT JOIN (SELECT pool, title_hash, count(*) AS same_title FROM offers GROUP BY ALL)
            USING (pool, title_hash)
        WHERE others - size < {needed}
    """)
    [short] = work.row(f"""
        DELETE FROM eligible WHERE user IN (
            SELECT user FROM tight LEFT JOIN (
                SELECT user, count(*) AS seen
                FROM met JOIN tight USING (user) JOIN offers USING (pool, item)
                WHERE offers.title_hash != tight.title_hash GROUP BY user
            ) USING (user) WHERE others - coalesce(seen, 0) < {needed})
    """)
    cause = f"have fewer than {needed} unseen items to draw negatives from (--candidates)"
    return {cause: short} if short else {}


class Negatives:
    """The possible negatives of the sampled users, as arrays, since there can be millions."""

    def __init__(self, work: Workspace, protocol: Protocol) -> None:
        self._protocol = protocol
        offers = work.db.execute(
            "FROM offers SEMI JOIN chosen USING (pool) ORDER BY pool, item"
        ).fetchnumpy()
        self._pools, self._items, self._title_hashes, weights = map(np.asarray, offers.values())
        self._edges = np.concatenate([[0], np.cumsum(weights, dtype=np.int64)])

    def draw(self, user: str, pool: int, title_hash: int, met: Collection[int]) -> list[int]:
        first = int(self._pools.searchsorted(np.uint64(pool), "left"))
        end = int(self._pools.searchsorted(np.uint64(pool), "right"))
        draw = partial(self._protocol.draw, "negative", user)
        if self._protocol.negatives == "popularity":
            places = _by_weight(self._edges[first : end + 1], draw)
        else:
            places = _shuffled(end - first, draw)
        offers = ((int(self._items[first + p]), int(self._title_hashes[first + p])) for p in places)
        unseen = (item for item, other in offers if item not in met and other != title_hash)
        return list(islice(unseen, self._protocol.candidates - 1))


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
