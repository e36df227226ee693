"""Whether reading a reply takes linear time, on made-up replies that repeat one awkward piece."""

import sys
import time

from pytest_recprompt import Problem, parse_numbers, parse_titles

PIECES = [
    *"[]{(\"'\\*#,9a \n",
    *(
        "[1,",
        "[1]",
        "[1] x ",
        '["a",',
        "[a(",
        "1,",
        "1 ",
        "1\n",
        "1. ",
        "1: ",
        "1. 2\n",
        "1. x 2. ",
    ),
    *("<think>", "</think>", '{"id": 1}', "{1: {", "item ", "Item 3\n\nfoo\n", "- x\n", "a."),
    *("101 ", "for example ", "final [1,2] ", "Alien ", "the ", "rated ", "by "),
]
PROBLEM = Problem(
    user="u", history=[], candidates=[{"id": n, "title": f"The Alien {n}"} for n in range(10)]
)
SMALL, LARGE = 20_000, 200_000


def seconds(piece: str, size: int) -> float:
    text = piece * (size // len(piece))
    started = time.process_time()
    for reply in (text, f"[{text}x", f"1. {text}"):
        parse_numbers(reply, PROBLEM)
        parse_titles(reply, PROBLEM)
    return (time.process_time() - started) / 6


def main() -> None:
    times = {piece: (seconds(piece, SMALL), seconds(piece, LARGE)) for piece in PIECES}
    slowest = max(times, key=lambda piece: times[piece][1])
    steepest = max(times, key=lambda piece: times[piece][1] / times[piece][0])
    growth = times[steepest][1] / times[steepest][0]
    print(f"Slowest reply of {LARGE:,} characters: {times[slowest][1]:.2f} s ({slowest!r})")
    print(f"Steepest growth at ten times the length: {growth:.1f} times ({steepest!r})")
    sys.exit(growth > 30)  # quadratic time would show as 100


if __name__ == "__main__":
    main()
