"""`parse_ids`, and what every parser reports. The replies are made up."""

import json
import random
import uuid

import pytest

from pytest_recprompt import Problem, parse_ids, parse_numbers, parse_titles
from pytest_recprompt.parsing.readings import Reading, collect_readings


def problem_of(ids):
    candidates = [{"id": one, "title": f"Thing {chr(65 + n % 26)}x"} for n, one in enumerate(ids)]
    return Problem(user="u", history=[], candidates=candidates)


def read(reply, ids):
    with collect_readings() as readings:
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
    with collect_readings() as readings:
        parse(reply, problem_of(["b1", "b2"]))
    assert readings == [Reading(reply, found, unknown)]
