"""Hold the options that decide a dataset, and make the random choices that follow from them.

Every random choice is a digest of the seed and the ids concerned. So row order does not matter, and
one user's problem does not depend on how many users are taken. A change to a digest changes users'
datasets, and so throws their recordings away.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pytest_recprompt.prepare.columns import Column, named

LIKED = 3.5  # out of five


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `recprompt prepare`, as its --help describes them. None means not given."""

    users: int
    seed: int
    history: int
    candidates: int
    max_chars: int
    since: str | None
    until: str | None
    show: Sequence[str]
    column_names: Mapping[str, str]
    """The names that were given with --user-column and its like, by role."""

    # These say how the files are written.
    encoding: str | None
    separator: str | None
    list_separator: str | None
    date_order: str | None
    time_format: str | None

    # These are for the paper's protocol.
    light: tuple[int, int]
    heavy: tuple[int, int | None]
    cut_light: bool
    min_rating: float | None
    negatives: Literal["uniform", "popularity"]
    no_future: bool

    # These are for impression logs.
    grades: Mapping[str, int]
    segments: Sequence[str]
    context: Sequence[str]
    position_bias: tuple[float, float] | None
    examination: tuple[float, ...] | None

    @property
    def named_columns(self) -> list[str]:
        """The name of every column that an option asks for, apart from --grades."""
        return [*self.column_names.values(), *self.show, *self.segments, *self.context]

    def column(self, usual: Column) -> Column:
        """Return the column under the name that the user gave it. An empty name turns it off."""
        if usual.role not in self.column_names:
            return usual
        if not (name := self.column_names[usual.role]):
            return replace(usual, patterns=(), required=usual.required and not usual.if_absent)
        return replace(named(name, flag=usual.flag), role=usual.role)

    def recorded(self, names: Iterable[str]) -> dict[str, object]:
        """Return these settings for a dataset's header, without those that were not given."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def draw(self, *purpose: object) -> int:
        """Return a large random number that depends only on the seed and the arguments."""
        digest = hashlib.sha256(json.dumps([self.seed, *purpose]).encode()).digest()
        return int.from_bytes(digest[:16])

    def draw_macros(self) -> str:
        """Return the SQL that defines functions to put tied items, and users, in a random order."""
        # Items often share a timestamp, and breaking such ties by id would be a learnable pattern.
        return f"""
            CREATE MACRO tie_break(u, i) AS md5(concat_ws(chr(0), '{self.seed:d}', u, i));
            CREATE MACRO user_draw(u) AS sha256('[{self.seed:d}, "user", ' || to_json(u) || ']')
        """
