"""Generated datasets, whose Baseline requests have a chosen size."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.simulated import CANDIDATES, CHARACTERS_A_TOKEN, words

# Mean Baseline tokens of light and of heavy users: Table 31 of arXiv:2507.13525.
PAPER_TOKENS = {
    "yelp": (6218, 24750),
    "news": (1537, 3891),
    "food": (4859, 15464),
    "movie": (2146, 6793),
    "music": (1943, 6580),
    "groceries": (2921, 9414),
    "clothes": (2572, 7169),
    "book": (1896, 6478),
}
PAPER_USERS = 200
PAPER_HISTORIES = {"light": range(5, 11), "heavy": range(30, 51)}
# Summarize-Item makes one call for each distinct item.
CATALOGUE = 1000

# Characters that a request has besides its descriptions and reviews.
_INSTRUCTIONS, _PER_ITEM, _PER_REVIEW = 900, 63, 29


def write_paper_dataset(path: Path) -> None:
    """Sized like the paper's dataset of that name."""
    light, heavy = (tokens * CHARACTERS_A_TOKEN for tokens in PAPER_TOKENS[path.stem])
    short, long = map(fmean, PAPER_HISTORIES.values())
    seen = (heavy - light) / (long - short)
    candidate = (light - _INSTRUCTIONS - short * seen) / CANDIDATES
    _write(path, PAPER_USERS, PAPER_HISTORIES, candidate, seen)


def write_8kb_dataset(path: Path, users: int) -> None:
    histories = dict.fromkeys(PAPER_HISTORIES, range(10, 11))
    _write(path, users, histories, candidate=280, seen=430)


def write_logged_dataset(path: Path, problems: int) -> None:
    """Five requests a user, from a catalogue of 50,000 items."""
    if not path.exists():
        _write_lines(path, _requests(random.Random(0), problems))


def _requests(draw: random.Random, problems: int) -> Iterator[dict[str, Any]]:
    catalogue = [
        {"id": f"i{number}", "title": words(draw, 30), "price": draw.randint(100, 9999) / 100}
        for number in range(50_000)
    ]
    for number in range(problems):
        items = draw.sample(catalogue, 110)
        chosen = draw.sample(items[: draw.choice((10, 30, 100))], draw.randint(1, 4))
        yield {
            "id": f"r{number}",
            "user": f"u{number // 5}",
            "segments": {"country": f"c{number // 5 % 20}"},
            "history": items[100:],
            "candidates": items[:100],
            "relevant": {item["id"]: draw.randint(1, 3) for item in chosen},
        }


def _write_lines(path: Path, problems: Iterator[dict[str, Any]]) -> None:
    with (partial := path.with_suffix(".partial")).open("w") as file:
        file.writelines(json.dumps(problem) + "\n" for problem in problems)
    partial.replace(path)


def _write(
    path: Path, users: int, histories: dict[str, range], candidate: float, seen: float
) -> None:
    """`candidate` and `seen` are the mean printed sizes of an item, the latter with its review."""
    if not path.exists():
        sizes = candidate - _PER_ITEM, max(seen - candidate - _PER_REVIEW, 0)
        _write_lines(path, _problems(random.Random(path.stem), users, histories, *sizes))


def _problems(
    draw: random.Random, users: int, histories: dict[str, range], description: float, review: float
) -> Iterator[dict[str, Any]]:
    def about(size: float) -> str:
        return words(draw, round(size * draw.uniform(0.5, 1.5)))

    catalogue = [
        {"id": f"i{number}", "title": about(26), "description": about(description)}
        for number in range(CATALOGUE)
    ]
    for user in range(users):
        user_type = list(histories)[user % len(histories)]
        items = draw.sample(catalogue, CANDIDATES + draw.choice(histories[user_type]))
        yield {
            "user": f"u{user:05}",
            "user_type": user_type,
            "history": [
                item | {"rating": float(draw.randint(1, 5)), "review": about(review)}
                for item in items[CANDIDATES:]
            ],
            "candidates": items[:CANDIDATES],
            "positive": draw.choice(items[:CANDIDATES])["id"],
        }
