"""`parse_ids`, and what every parser reports. The replies are made up."""

import json
import random
import uuid

import pytest

from pytest_recprompt import Problem, parse_ids, parse_numbers, parse_titles
from pytest_recprompt.parsing.answers import Reading, Readings


def problem_of(ids):
    candidates = [{"id": one, "title": f"Thing {chr(65 + n % 26)}x"} for n, one in enumerate(ids)]
    return Problem(user="u", history=[], candidates=candidates)


def read(reply, ids):
    with Readings() as readings:
        ranking = parse_ids(reply, problem_of(ids))
    [reading] = readings
    assert reading[:2] == (reply, len(ranking))
    return ranking, reading.unknown


def lines(form):
    return lambda ids: "\n".join(form.format(n=n, id=one) for n, one in enumerate(ids, 1))


FORMS = {
    "json": json.dumps,
    "strings": lambda ids: json.dumps(list(map(str, ids)), ensure_ascii=False),
    "fenced": lambda ids: f"My top 3:\n```json\n{json.dumps({'ranking': ids}, indent=2)}\n```",
    "objects": lambda ids: json.dumps([{"rank": n, "id": one} for n, one in enumerate(ids, 1)]),
    "unquoted": lambda ids: f"[{', '.join(map(str, ids))}]",
    "commas": lambda ids: ", ".join(map(str, ids)),
    "chain": lambda ids: " > ".join(map(str, ids)),
    "lines": lines("{id}"),
    "numbered": lines("{n}. {id}"),
    "bullets": lines("- {id}"),
    "remarks": lines("{n}. **{id}** - 2 reviews gave it 5 stars"),
}
CATALOGUES = {
    "short": (["b1", "b2", "b20", "b3"], "b77"),
    "small numbers": ([3, 1, 4, 2], 9),
    "numbers": ([1042, 17, 20775, 104], 5555),
    "numerals": (["1042", "17", "0042", "42"], "5555"),
    "long numbers": ([9780141439518, 9780141439519, 9780141439, 123456789], 9780000000000),
    "punctuation": (["sku-1", "sku-1-a", "sku-1.5", "sku_1/x"], "sku-1-b"),
    "case": (["aB3", "Ab3", "ab3", "AB4"], "AB3"),
    "asin": (["B00X4WHP5E", "B07FZ8S74R", "0439708184", "B01N5IB20Q"], "B09ZZZZZZ1"),
    "uuid": ([str(uuid.UUID(int=7**n)) for n in range(41, 45)], str(uuid.UUID(int=3**80))),
    "words": (["kettle", "red-mug", "café", "red"], "teapot"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_ids_read_back_and_a_made_up_one_is_counted(catalogue, form):
    ids, made_up = CATALOGUES[catalogue]
    ranking = [ids[2], ids[0], ids[3], ids[1]]
    assert read(FORMS[form](ranking), ids) == (ranking, 0)
    assert read(FORMS[form]([*ranking[:2], made_up, *ranking[2:]]), ids) == (ranking, 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [int, "p{}".format])
def test_a_thousand_candidates(form, name):
    ids = [name(n) for n in random.Random(0).sample(range(1, 1200), 1000)]
    assert read(FORMS[form](ids[::-1]), ids) == (ids[::-1], 0)


@pytest.mark.parametrize(
    ("parse", "reply", "found", "unknown"),
    [
        (parse_numbers, "[2, 9, 1, 9]", 2, 1),
        (parse_numbers, "<think>hm</think>\r\nSo: [2, 9, 1]", 2, 1),
        (parse_numbers, "Sorry.", 0, 0),
        (parse_titles, " Thing Bx ", 1, 0),
        (parse_titles, "Sorry.", 0, 0),
        (parse_ids, '["x", "y"]', 0, 2),
    ],
)
def test_each_call_is_reported_once_with_the_reply_as_given(parse, reply, found, unknown):
    with Readings() as readings:
        parse(reply, problem_of(["b1", "b2"]))
    assert readings == [Reading(reply, found, unknown)]


SHOP = ["b1", "b2", "b4", "b8", "b9", "b40"]


@pytest.mark.parametrize(
    "reply",
    [
        "I recommend b4, then b9, and finally b8.",
        "The user would love b4, followed by b9 and b8.",
        "The best is b4. The second best is b9. The third best is b8. I would not pick b1.",
        "推荐b4、b9和b8。",
        "b4 b9 b8",
        "b4|b9|b8",
        "`b4`, `b9`, `b8`",
        "[b4] > [b9] = [b8]",
        "[b4], [b9], [b8]",
        "1. b4 2. b9 3. b8",
        "1.b4\n2.b9\n3.b8",
        "3. b8\n2. b9\n1. b4",
        "1. Kettle (b4)\n2. Mug (SKU b9) - like b1\n3. Pot [id: b8]",
        "1. 4K TV - b4\n2. PS5: b9\n3. Pot b8",
        "1. b4 beats b2\n2. b9 is like b1\n3. b8",
        "| Rank | Title | ID |\n|---|---|---|\n| 1 | x | b4 |\n| 2 | y | b9 |\n| 3 | z | b8 |",
        "| ID | Score |\n|---|---|\n| b4 | 9 |\n| b8 | 2 |\n| b9 | 7 |",
        "ranking:\n  - b4\n  - b9\n  - b8",
        "ranking:\n  - id: b4\n    why: like b1\n  - id: b9\n    why: new\n  - id: b8",
        "<ranking><id>b4</id><id>b9</id><id>b8</id></ranking>",
        '{"b8": 0.1, "b4": 0.9, "b9": 0.5}',
        '{"b4": 3, "b9": 2, "b8": 1}',
        '{"1": "b4", "2": "b9", "3": "b8"}',
        '{"b4": "a kettle", "b9": "a mug", "b8": "a pot"}',
        '[{"why": "beats b2", "asin": "b4"}, {"why": "item 1", "asin": "b9"}, {"asin": "b8"}]',
        '[{"id": "b4", "tags": ["hot", "new"]}, {"id": "b9", "tags": []}, {"id": "b8"}]',
        '{"request_id": 7, "reason": "she has b1, b2", "ranking": ["b4", "b9", "b8"]}',
        '{"recommended": ["b4", "b9", "b8"], "rejected": ["b2", "b1", "b40"]}',
        '"[\\"b4\\",\\n\\"b9\\",\\n\\"b8\\"]"',
        '["b4", "b9", "b4", "b8"]',
        '["b4", "b9", "b8", "b',
        '["b4", "b9", "b8',
        'She bought h7 and b77 before, so: ["b4", "b9", "b8"]',
        "Candidates: b1, b2, b4, b8, b9, b40\nRanking: b4, b9, b8",
        "<think>b1, b2</think>b4, b9, b8",
        "b4, b9, b8\n\nThe best is b4, which beats b2.",
    ],
)
def test_ways_to_say_b4_b9_b8(reply):
    assert read(reply, SHOP) == (["b4", "b9", "b8"], 0)


@pytest.mark.parametrize(
    ("reply", "ids", "ranking", "unknown"),
    [
        ("[3, 1, 2]", SHOP, [], 3),
        ("[3, 1, 2]", [2, 3, 1], [3, 1, 2], 0),
        ("[1, 2]", [20, 10], [], 2),
        ("1. 30\n2. 10", [1, 2, 10, 30], [30, 10], 0),
        ("1. Think hard\n2. Then rank", [2, 1], [], 0),
        ("2. Then rank\n1. Think hard", [2, 1], [], 0),
        ("17: Kettle\n42: Mug", [42, 17], [17, 42], 0),
        ("1042 - Kettle\n20775 - Mug", [20775, 1042], [1042, 20775], 0),
        ("1. 1042 Kettle\n2. 20775 Mug", [20775, 1042], [1042, 20775], 0),
        ("1. Heat (1995) - id 6\n2. Up (2009) - id 70", [1995, 70, 6], [6, 70], 0),
        ("I suggest 1042 at $129, a hit of 1995, and 777.", [129, 1995, 777, 1042], [1042, 777], 0),
        ('[{"rank": 1, "movieId": 2}, {"rank": 2, "movieId": 1}]', [1, 2], [2, 1], 0),
        (
            '[{"price": 120, "article": 555}, {"price": 9, "article": 777}]',
            [777, 555],
            [555, 777],
            0,
        ),
        ("[0, 2, 1]", [0, 1, 2], [0, 2, 1], 0),
        ("1. b1\n2. b2\n3. b4\n\nb2 and b4 are the best value.", SHOP, SHOP[:3], 0),
        ("Top 3:\n- b1: new\n- b2: hot\n- b4: red\n\nb2 is a top seller.", SHOP, SHOP[:3], 0),
        ("b9", SHOP, ["b9"], 0),
        ("kettle", ["mug", "kettle"], ["kettle"], 0),
        ('["b9", "b4', SHOP, ["b9"], 0),
        ('["B9", "b4"]', SHOP, ["b4"], 1),
        ('["b9x", "xb9", "b4"]', SHOP, ["b4"], 2),
        ("A good order is C, A, B.", ["A", "B", "C"], ["C", "A", "B"], 0),
        ('["C++", "C#", "C"]', ["C", "C#", "C++"], ["C++", "C#", "C"], 0),
        ('["a, b", "a", "[x]"]', ["a", "[x]", "a, b"], ["a, b", "a", "[x]"], 0),
        ("/m/02 > /m/01", ["/m/01", "/m/02"], ["/m/02", "/m/01"], 0),
        ("- a\\_2\n- a\\_1", ["a_1", "a_2"], ["a_2", "a_1"], 0),
        ('[{"id": "rank", "rank": 2}, {"id": "id", "rank": 1}]', ["rank", "id"], ["id", "rank"], 0),
        ("I cannot rank b1 or b2.", SHOP, [], 0),
        ("What is b2?", SHOP, [], 0),
        ("Sorry.", SHOP, [], 0),
    ],
)
def test_other_readings(reply, ids, ranking, unknown):
    assert read(reply, ids) == (ranking, unknown)
