"""The protocol's settings, and its randomness.

Every choice is a digest of the seed and the ids concerned. So row order does not matter, and one
user's problem does not depend on how many users are taken. A change to a digest changes users'
datasets, and so throws their recordings away.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Literal

import duckdb

USER_TYPES = ("light", "heavy")
LIKED = 3.5  # out of five


@dataclass(frozen=True, kw_only=True)
class Protocol:
    users: int = 100
    """Users of each type."""
    seed: int = 0
    light: tuple[int, int] = (6, 11)
    """The fewest and the most distinct items of a light user, the positive included."""
    heavy: tuple[int, int | None] = (31, None)
    history: int = 50
    candidates: int = 10
    min_rating: float | None = None
    """The positive's lowest rating. None is LIKED on five-star data, and else no filter."""
    negatives: Literal["uniform", "popularity"] = "uniform"
    no_future: bool = False
    """Draw negatives from, and count popularity in, only the rows before the positive."""
    cut_light: bool = False
    """Make light users of those between the two types, by keeping only their latest items."""
    max_chars: int = 1200
    """The length at which texts are cut: about 300 tokens."""

    def draw(self, *purpose: object) -> int:
        digest = hashlib.sha256(json.dumps([self.seed, *purpose]).encode()).digest()
        return int.from_bytes(digest[:16])

    def define_draws(self, db: duckdb.DuckDBPyConnection) -> None:
        # Items often share a timestamp, and breaking such ties by id would be a learnable pattern.
        db.execute(f"""
            CREATE MACRO tie_break(u, i) AS md5(concat_ws(chr(0), '{self.seed:d}', u, i));
            CREATE MACRO user_draw(u) AS sha256('[{self.seed:d}, "user", ' || to_json(u) || ']')
        """)
