"""Hold what the user asked for: the sample, and the columns to use.

Every random choice is a digest of the seed and the ids concerned. So row order does not matter, and
one user's problem does not depend on how many users are taken. A change to a digest changes users'
datasets, and so throws their recordings away.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import duckdb

from pytest_recprompt.prepare.columns import Column, named

USER_TYPES = ("light", "heavy")
LIKED = 3.5  # out of five


@dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """The options that decide the sample. A dataset's header records them."""

    users: int = 100
    """How many users to take: of each type, or in all for an impression log."""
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
    position_bias: tuple[float, float] | None = None
    examination: tuple[float, ...] | None = None
    since: str | None = None
    until: str | None = None

    def recorded(self, names: Iterable[str]) -> dict[str, object]:
        """Return these settings for a dataset's header, without those that were not given."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def draw(self, *purpose: object) -> int:
        """Return a large random number that depends only on the seed and the arguments."""
        digest = hashlib.sha256(json.dumps([self.seed, *purpose]).encode()).digest()
        return int.from_bytes(digest[:16])

    def define_draws(self, db: duckdb.DuckDBPyConnection) -> None:
        """Define the SQL functions that put tied items, and users, in a random order."""
        # Items often share a timestamp, and breaking such ties by id would be a learnable pattern.
        db.execute(f"""
            CREATE MACRO tie_break(u, i) AS md5(concat_ws(chr(0), '{self.seed:d}', u, i));
            CREATE MACRO user_draw(u) AS sha256('[{self.seed:d}, "user", ' || to_json(u) || ']')
        """)


@dataclass(frozen=True)
class ColumnChoices:
    """The columns that the user named on the command line."""

    roles: Mapping[str, str] = field(default_factory=dict)
    show: Sequence[str] = ()
    segments: Sequence[str] = ()
    context: Sequence[str] = ()
    grades: Mapping[str, int] = field(default_factory=dict)
    """The grade of each label, or of each yes/no column."""

    def names(self) -> list[str]:
        """Return every name that may be a column's."""
        return [*self.roles.values(), *self.show, *self.segments, *self.context, *self.grades]

    def choose(self, column: Column) -> Column:
        """Return the column under the name that the user gave it. An empty name turns it off."""
        if column.role not in self.roles:
            return column
        if not (name := self.roles[column.role]):
            return replace(column, patterns=(), required=column.required and not column.if_absent)
        return replace(named(name, flag=column.flag), role=column.role)
