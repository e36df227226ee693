"""The simulated model behind the benchmarks: its replies have realistic sizes and mean nothing."""

import random
import zlib

CHARACTERS_A_TOKEN = 4
CANDIDATES = 10
THOUGHT_SIZE, SUMMARY_SIZE = 2000, 700

_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshr", k=_letters.randint(2, 9))) for _ in range(4000)]
# Real text is not all ASCII, and printing, hashing and JSON are slower for it.
_WORDS += ["café", "it\N{RIGHT SINGLE QUOTATION MARK}s", "it's"]


def words(draw: random.Random, size: int) -> str:
    return " ".join(draw.choices(_WORDS, k=size // 6 + 1))[:size].strip()


def reply(messages: list[dict[str, str]], model: str) -> tuple[str, int, int]:
    """The text, the input tokens and the output tokens."""
    request = "\n".join(message["content"] for message in messages)
    draw = random.Random(zlib.crc32(f"{model}{request}".encode()))
    if messages[-1]["content"].startswith("We have the following item details"):
        text = words(draw, SUMMARY_SIZE)
    elif "You ONLY rank the given" in messages[-1]["content"]:
        text = _ranking(request, draw)
    else:
        text = "\n\n".join(words(draw, THOUGHT_SIZE // 8) for _ in range(8))
    return text, len(request) // CHARACTERS_A_TOKEN, len(text) // CHARACTERS_A_TOKEN


def _ranking(request: str, draw: random.Random) -> str:
    # All cells lean the same way on a user, so the mixed model has a variance to estimate.
    leaning = random.Random(request.partition("# Candidates")[2][:200])
    order = sorted(range(1, CANDIDATES + 1), key=lambda _: leaning.random() + draw.random())
    return str(order)
