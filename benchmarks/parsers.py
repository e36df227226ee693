"""Whether reading a reply takes linear time, on made-up replies that repeat one awkward piece."""

import json
import sys
import time

from pytest_recprompt import Problem, parse_ids, parse_numbers, parse_titles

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
    *("[]", "[] > ", "[1] > ", "[1] = [2] ", "[[1],", "[1,2]", "(1,", "1 (", "1: 2, ", '"1": 0.5,'),
    *("1. A 2. B \U0001f600 ", "1. The Alien 1 2. The Alien 2 \U0001f600 ", "\\u00e9", "\u2463"),
    *(
        "|a",
        "|a|b|\n|1|2|\n",
        "Item 1\nScore: 1\n",
        "Score: 1\n",
        "[THINK]",
        "Answer: []",
        "*",
        "a",
    ),
    *("b1,", "b1-", "b77 ", "b1\n", "b1. ", '"b1",', "1. b1 2. b2 ", "a-"),
    *('{"ranking":[1,2],', '"a":["The Alien 1",', '{"k":"The Alien 2"}', "['", '"k":"', '\\"'),
    *("The Alien 1: A ", "x - The Alien 1, ", "The Alien 1 of the ", "Answer: The Alien 3\n"),
    *("For x:\n1. Item 2\n2. Item 3\n", "- The Alien 1\n  x\n", "not like ", "\u0301"),
]
PROBLEM = Problem(
    user="u", history=[], candidates=[{"id": n, "title": f"The Alien {n}"} for n in range(10)]
)
WITH_IDS = Problem(user="u", history=[], candidates=[{"id": f"b{n}"} for n in range(1000)])
SMALL, LARGE = 2_000, 20_000
# Whole replies that are long enough to show a small quadratic term.
LONG = [
    (parse_numbers, PROBLEM, "[]" * 500_000),
    (parse_numbers, PROBLEM, "[1] is off topic. " * 55_000),
    (parse_titles, PROBLEM, "1. A 2. B \U0001f600 " * 170_000),
    (parse_titles, PROBLEM, "1. The Alien 1 2. The Alien 2 \U0001f600 " * 62_000),
    (parse_titles, PROBLEM, '{"ranking": ["The Alien 1"], "b": ["The Alien 2"]}\n' * 10_000),
    (parse_titles, PROBLEM, "Answer:\n1. Speed - The Alien 1\n2. Jaws - The Alien 2\n" * 10_000),
    (parse_ids, WITH_IDS, json.dumps([item["id"] for item in WITH_IDS.candidates[::-1]])),
]


def seconds(piece: str, size: int) -> float:
    text = piece * (size // len(piece))
    started = time.process_time()
    for reply in (text, f"[{text}x", f"1. {text}"):
        parse_numbers(reply, PROBLEM)
        parse_titles(reply, PROBLEM)
        parse_ids(reply, WITH_IDS)
    return (time.process_time() - started) / 9


def main() -> None:
    for parse, problem, reply in LONG:
        started = time.process_time()
        parse(reply, problem)
        took = time.process_time() - started
        print(f"{parse.__name__}, {len(reply):,} characters of {reply[:20]!a}: {took:.2f} s")
    times = {piece: (seconds(piece, SMALL), seconds(piece, LARGE)) for piece in PIECES}
    slowest = max(times, key=lambda piece: times[piece][1])
    steepest = max(times, key=lambda piece: times[piece][1] / times[piece][0])
    growth = times[steepest][1] / times[steepest][0]
    print(f"Slowest reply of {LARGE:,} characters: {times[slowest][1]:.2f} s ({slowest!r})")
    print(f"Steepest growth at ten times the length: {growth:.1f} times ({steepest!r})")
    sys.exit(growth > 30)  # quadratic time would show as 100


if __name__ == "__main__":
    main()
