"""The titles of a dataset's candidates, by which a report shows any ranking."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec

from pytest_recprompt.data.problem import Case
from pytest_recprompt.text import without_middle

_LONGEST = 200


class Titles(msgspec.Struct, frozen=True):
    texts: list[str] = []
    """Each title once."""
    problems: dict[str, list[int]] = {}
    """The places in `texts` of a problem's candidates, by the digest that its rows have."""

    @classmethod
    def of(cls, problems: Mapping[str, Sequence[str]]) -> Self:
        places: dict[str, int] = {}
        numbered = {
            digest: [places.setdefault(title, len(places)) for title in problems[digest]]
            for digest in sorted(problems)
        }
        return cls(list(places), numbered)

    @classmethod
    def unpacked(cls, text: str) -> Self:
        return cls(*json.loads(text))

    def get(self, digest: str | None) -> list[str]:
        places = self.problems.get(digest or "", ())
        return [self.texts[place] if 0 <= place < len(self.texts) else "" for place in places]

    def joined(self, other: "Titles") -> "Titles":
        if self == other:
            return self
        return self.of({key: side.get(key) for side in (self, other) for key in side.problems})


def titles_of(case: Case) -> list[str]:
    items = case.problem.candidates
    return [without_middle(str(item.get("title") or item["id"]), _LONGEST) for item in items]


def packed_titles(cases: Iterable[Case]) -> str:
    """Return the cases' titles as one JSON text, which is cheap to send with every cell."""
    titles = Titles.of({case.digest: titles_of(case) for case in cases})
    return json.dumps([titles.texts, titles.problems], separators=(",", ":"))
