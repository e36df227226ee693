import dataclasses
import doctest
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_recprompt import Problem, parse_numbers, parse_titles
from pytest_recprompt.parsing import answers
from pytest_recprompt.prompts import paper
from pytest_recprompt.prompts.phrases import Phrases

TITLES = [
    "Alien (1979)",
    "Contender, The (2000)",
    "10 (1979)",
    "The Bourne Identity",
    "2001: A Space Odyssey (1968)",
    "Up (2009)",
    "Toy Story (1995)",
    "Heat (1995)",
    "Emma (1996)",
    "It (2017)",
]


def problem_of(titles):
    """Each candidate's id is its number."""
    return Problem(
        user="u",
        history=[{"title": "Alien Nation (1988)", "rating": 5.0}],
        candidates=[{"id": number, "title": title} for number, title in enumerate(titles, 1)],
        item="film",
    )


PROBLEM = problem_of(TITLES)
PHRASES = Phrases(PROBLEM)
RECITAL = (
    "If film IDs [101, 102, 103] are sorted as first 102, second 103, third 101 in order, "
    "present your response in the format below: [3,1,2]."
)
FULL = [4, 9, 8, 6, 1, 3, 2, 7, 10, 5]
WALK = "\n".join(f"{number}. **{title}**: a film" for number, title in enumerate(TITLES, 1))


@pytest.mark.parametrize(
    "reply",
    [
        "[4,9,8]",
        " [ 4 , 9 , 8 ]\n",
        "[4, 9, 8,]",
        "[4 9 8]",
        "[\n  4,\n  9,\n  8\n]",
        "[04, 09, 08]",
        "Here is my ranking: [4, 9, 8]. Enjoy!",
        "**[4, 9, 8]**",
        "```json\n[4, 9, 8]\n```",
        "```python\nranking = [4, 9, 8]\n```",
        "\\[4, 9, 8\\]",
        "\\boxed{4, 9, 8}",
        "(4, 9, 8)",
        "{4, 9, 8}",
        "\uff3b\uff14\uff0c\uff19\uff0c\uff18\uff3d",
        '{"ranking": [4, 9, 8]}',
        '{"ranking": ["4", "9", "8"]}',
        '{"ranking": "4, 9, 8"}',
        '{"ranking": [4, 9, 8], "scores": [9, 7, 5]}',
        '{"ranking": [4, 9, 8], "reason": "rated 5, 4 and 3 in 1999"}',
        '{"confidence": [0.9, 0.5, 0.1], "ranking": [4, 9, 8]}',
        '[{"id": 4, "score": 5}, {"id": 9, "score": 3}, {"id": 8, "score": 1}]',
        '[{"rank": 2, "item_id": "9"}, {"rank": 1, "item_id": "4"}, {"rank": 3, "item_id": "8"}]',
        '{"1": 4, "2": 9, "3": 8}',
        '{"first": 4, "second": 9, "third": 8}',
        "['4', '9', '8']",
        '[\\"4\\", \\"9\\", \\"8\\"]',
        '"[\\n  4,\\n  9,\\n  8\\n]"',
        "[[4], [9], [8]]",
        "[Film 4, Film 9, Film 8]",
        '["ID 4", "ID 9", "ID 8"]',
        "[#4, #9, #8]",
        "[4 (Bourne, 2002), 9 (Emma), 8 (Heat)]",
        '["The Bourne Identity", "Emma", "Heat"]',
        "[4] > [9] > [8]",
        "[4], [9], [8]",
        "[4]\n[9]\n[8]",
        "4 > 9 > 8",
        "4 -> 9 -> 8",
        "4 \u2192 9 \u2192 8",
        "4,9,8",
        "4, 9, 8.",
        "4 9 8",
        "4\n9\n8",
        "4\r\n9\r\n8\r\n",
        "Ranking: 4, 9, 8",
        "My top 3: 4, 9, 8",
        "The top 3 are 4, 9 and 8.",
        "The user is interested in the candidate items 4, 9, 8.",
        "I recommend item 4 first, then item 9, and finally item 8.",
        "1. 4\n2. 9\n3. 8",
        "1) 4\n2) 9\n3) 8",
        "1. 4 2. 9 3. 8",
        "1) 4, 2) 9, 3) 8",
        "1. 4\n1. 9\n1. 8",
        "3. 8\n2. 9\n1. 4",
        "4. Bourne\n9. Austen (5)\n8. Mann",
        "1. [4]\n2. [9]\n3. [8]",
        "Rank 1: 4\nRank 2: 9\nRank 3: 8",
        "First: item 4\nSecond: item 9\nThird: item 8",
        "1st - ID 4\n2nd - ID 9\n3rd - ID 8",
        "1. Film ID: 4\n2. Film ID: 9\n3. Film ID: 8",
        "1. **Item 4** - rated 5 stars\n\n2. **Item 9** - from 1996\n\n3. **Item 8** - 7/10",
        "1. 4 - action\n   - like 2 others\n2. 9 - drama\n   - 3 hours long\n3. 8 - crime",
        "1. Bourne (Product 4)\n2. Austen (Product 9)\n3. Mann (Product 8)",
        "1. **Bourne** (4) - action\n2. **Austen** (9) - drama\n3. **Mann** (8) - crime",
        "1. The Bourne Identity\n2. Emma (1996)\n3. Heat (1995) - 4.5 stars",
        "4. The Bourne Identity\n9. Emma\n8. Heat",
        "4: {'title': 'x'}\n9: {'title': 'y'}\n8: {'title': 'z'}",
        "{4: {'title': 'x'}, 9: {'title': 'y'}, 8: {'title': 'z'}}",
        "- 4\n- 9\n- 8",
        "* Item 4\n* Item 9\n* Item 8",
        "[4] Bourne\n[9] Emma\n[8] Heat",
        "| Rank | ID | Title |\n|---|---|---|\n| 1 | 4 | x |\n| 2 | 9 | y |\n| 3 | 8 | z |",
        "[4, 4, 9, 4, 8, 9]",
        "[4, 11, 9, 0, 8, 101, -1]",
        "[4, 1999, 9, 8]",
        "[4, " + "9" * 5000 + ", 9, 8]",
        "<think>Maybe [1, 2, 3, 5, 6, 7]?</think>[4, 9, 8]",
        "Maybe [1, 2, 3, 5, 6, 7]?</think>\n[4, 9, 8]",
        "[4, 9, 8]<think>or [2, 1, 3, 5]",
        "[4, 9, 8,",
        "[4, 9, 8",
        "[4, 9, 8, 1",  # cut off, perhaps inside "10"
        "4, 9, 8, ...",
        "[4, 9, 8, ...]",
        '{"ranking": ["4", "9", "8", "',
        f"{RECITAL}\n[4, 9, 8]",
        f"{RECITAL} 4, 9, 8",
        f"[4, 9, 8]\n{RECITAL}",
        "Present your response in the format below: [4, 9, 8]",
        "[4, 9, 8] (in the same form as the example [3,1,2])",
        "[5, 6, 7]. No, wait: [4, 9, 8]",
        f"A first try: {FULL[::-1]}\nFinal answer: [4, 9, 8]",
        "The candidates are [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]. I would go for [4, 9, 8].",
        f"{WALK}\n\n[4, 9, 8]",
        "[4, 9, 8]\nNote that [3] and [5] are alike.",
        "Her ratings were [5, 4, 3, 2, 1], so: [4, 9, 8]",
        "[4, 9, 8]\nScores: [10, 7, 5]",
        "Sorted by predicted rating: [4, 9, 8]",
        "She gave 4.5 stars in 2019 to 3 films. [4, 9, 8]",
        "[4, 9, 8]. Items 1, 2, 3 and 5 do not fit.",
        "After analyzing the user's history:\n\n[4, 9, 8]",
        "In order of predicted rating: [4, 9, 8]",
        "These suit the films that she has watched.\n\n[4, 9, 8]",
        "I don't have much to go on, but here it is: [4, 9, 8]",
        "From most to least relevant: [4, 9, 8]",
        "From worst to best: [8, 9, 4]",
        "Top 3: [4, 9, 8]\nThe rest: [1, 2, 3, 5, 6, 7, 10]",
        '{"recommended": [4, 9, 8], "not_recommended": [2, 1, 3, 5, 6, 7, 10]}',
        '{"ranking": [4, 9, 8], "scores": [10, 9, 8, 7, 6, 5, 4, 3, 2, 1]}',
        "Best matches: [4, 9, 8]. Least relevant: [2, 6, 10].",
        "[4, 9, 8]\n\nNotes:\n- Film 2: slow\n- Film 6: odd\n- Film 7: twee\n- Film 10: grim",
        "[4, 9, 8]\n\nThe final items 7, 10 are weak matches.",
        f"Final answer: [4, 9, 8]\n\nThis differs from monitor 1's answer {FULL[::-1]}.",
        f"Revised ranking: [4, 9, 8] (previously {FULL[::-1]})",
        "The best is film 4. The second best is film 9. The third best is film 8.",
        "Following the format [3,1,2], my top picks: [4, 9, 8]",
        '[{"id": 8, "score": 0.1}, {"id": 4, "score": 0.9}, {"id": 9, "score": 0.5}]',
        '[{"ID": 4, "Rank": 1}, {"ID": 8, "Rank": 3}, {"ID": 9, "Rank": 2}]',
        "Film 4: rank 1\nFilm 8: rank 3\nFilm 9: rank 2",
        "| ID | Title | Rank |\n|---|---|---|\n| 4 | x | 1 |\n| 8 | y | 3 |\n| 9 | z | 2 |",
        "[(4, 0.9), (9, 0.8), (8, 0.7)]",
        "[\n  4, // action\n  9, // drama\n  8 // crime\n]",
    ],
    ids=lambda reply: reply[:60],
)
def test_every_way_to_say_4_9_8(reply):
    assert parse_numbers(reply, PROBLEM) == [4, 9, 8]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "[]",
        "[",
        "null",
        '{"ranking": []}',
        "I cannot rank these.",
        "[101, 102, 103]",
        "[102, 103, 101]",
        "1. 102\n2. 103\n3. 101",
        RECITAL,
        RECITAL.replace("[3,1,2]", "[3, 1, 2]"),
        RECITAL.replace(": [3", ":\n\n[3"),
        RECITAL[:-3],
        "Present your response in the format below: [3,1,2]",
        "Please answer with a list, for example [3,1,2].",
        PHRASES.task_inst,
        PHRASES.candidates_info,
        PHRASES.user_info,
        "<think>It must be [4, 9, 8], or",
        "<think>[4, 9, 8]</think>",
        "The user likes films from 1995, 1996 and 2001.",
        "[1995, 1996, 2001]",
        "[4.5, 3.5, 5.0]",
        "[4.5, 3, 5]",
        "The user rated them 5, 4, 3.",
        "Her ratings were [5, 4, 3].",
        "Ratings: 5, 4, 3",
        "The best films got 4 and 5 stars.",
        "The user rated 3 films 5 stars, and one 8/10.",
        "I would rate it 4 out of 5.",
        "Rating: 4",
        "Toy Story 2 and Rocky 3 are sequels.",
        "All 10 films are ranked from 1 to 10.",
        "I can rank items 1-10 if you tell me more.",
        "1. Consider the genre\n2. Consider the ratings\n3. Consider the year",
        "1. Rocky (1976)\n2. Jaws (1975)\n3. 1984 (1984)",
        "1. Rocky - 5 stars\n2. Jaws - 4 stars",
        "1. Rocky (rating: 5)\n2. Jaws (rating: 4)",
        "Item 3 does not fit this user.",
        "I would not recommend item 3.",
        "I'm sorry, but I can't rank the candidates [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] as they are.",
        "I don't have enough information about items 4 and 7 to rank them.",
        "Understood. I will answer in the format [3,1,2]. Please send the candidates.",
        "The user gave high ratings to movies 2, 5 and 7 in their history.",
        "Action: Choose candidate 1 and examine its characteristics.",
        f"Here are the candidates:\n{WALK}",
    ],
    ids=lambda reply: reply[:60],
)
def test_what_is_no_ranking(reply):
    assert parse_numbers(reply, PROBLEM) == []


@pytest.mark.parametrize("recited", [PHRASES.task_inst, PHRASES.candidates_info[:600]])
def test_a_recital_is_no_ranking_wherever_it_is_cut_off(recited):
    cuts = [recited[:end] for end in range(len(recited))]
    assert [cut[-30:] for cut in cuts if parse_numbers(cut, PROBLEM)] == []


@pytest.mark.parametrize(
    ("reply", "ranking"),
    [
        ("[3,1,2]", [3, 1, 2]),
        ("3,1,2", [3, 1, 2]),
        ("The ranking is [3,1,2].", [3, 1, 2]),
        ("Here it is, in the requested format: [3,1,2]", [3, 1, 2]),
        (f"{RECITAL}\n\n[3,1,2]", [3, 1, 2]),
        ("Following the example, my ranking is [3,1,2]", [3, 1, 2]),
        ("They are sorted as first 102, third 101. My answer is [3,1,2]", [3, 1, 2]),
        (f"{RECITAL[:-2]},5,4]", [3, 1, 2, 5, 4]),
        ("[10] > [3] > [1]", [10, 3, 1]),
        ("[1, 2, 3]", [1, 2, 3]),
        ("In order: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]", list(range(1, 11))),
        (f"{FULL}\nSo the top three are [4, 9, 8].", FULL),
        (f"The user's history: {FULL}", FULL),
        (f"{WALK}\n\nI recommend film 4.", [4]),
        (f"My ranking:\n{WALK}", list(range(1, 11))),
        ("[10, 4, 1", [10, 4, 1]),
        ("4", [4]),
        ("[4]", [4]),
        ("Item 4", [4]),
        ("The answer is 4.", [4]),
        ("I recommend film 4, from 2002.", [4]),
        ("1. 10 (1979)\n2. 2001: A Space Odyssey\n3. Alien", [3, 5, 1]),
    ],
)
def test_other_readings(reply, ranking):
    assert parse_numbers(reply, PROBLEM) == ranking


@pytest.mark.parametrize(
    ("reply", "ranking"),
    [
        ("Alien", [1]),
        ("alien.", [1]),
        ('I suggest "Heat", and then Emma (1996).', [8, 9]),
        ("THE BOURNE IDENTITY", [4]),
        ("Bourne Identity", [4]),
        ("The Contender", [2]),
        ("Contender, The (2000)", [2]),
        ("10 (1979)", [3]),
        ("2001 - a space odyssey", [5]),
        ("Up, It, Heat", [6, 10, 8]),
        ('["Emma", "Toy Story", "Emma"]', [9, 7]),
        ("Not Alien, I think.\n1. Heat - darker than Up\n2. Emma\n3. Jaws", [8, 9]),
        ("<think>Alien?</think>Emma", [9]),
        ("She liked Alien Nation, so Emma.", [9]),
        ("I recommend emma", [9]),
        ("3. Alien\n2. Emma\n1. Heat", [8, 9, 1]),
        (f"{WALK}\n\nI would go for Heat.", [8]),
        (f"Candidates:\n{WALK}\n\nFinal ranking:\n1. Heat\n2. Emma", [8, 9]),
        ("Alien or Emma? Hard to say.\n\nAnswer: Heat", [8]),
        ("Heat. That is my final answer:)", [8]),
        ("The Bourne Identity Reloaded", []),
        ("Toy Story 2", []),
        ("It is hard to pick up 10 films in this heat.", []),
        ("Aliens", []),
        ("[3,1,2]", []),
        ("", []),
    ],
)
def test_titles(reply, ranking):
    assert parse_titles(reply, PROBLEM) == ranking


def test_the_longest_title_wins_and_a_year_tells_remakes_apart():
    problem = problem_of(["Dog Bed", "Dog Bed Cover", "Emma (1996)", "Emma (2020)", "千と千尋"])
    assert parse_titles("dog bed cover, then a dog bed", problem) == [2, 1]
    assert parse_titles("Emma (2020)", problem) == [4]
    assert parse_titles("Emma", problem) == []
    assert parse_titles("おすすめは千と千尋です", problem) == [5]


def test_parsers_return_ids_and_not_numbers():
    problem = dataclasses.replace(
        PROBLEM, candidates=[{"id": "2", "name": "Cafe Rio"}, {"id": "1", "name": "Taco Hut"}]
    )
    assert parse_numbers("[1, 2]", problem) == ["2", "1"]
    assert parse_titles("Taco Hut", problem) == ["1"]


@pytest.mark.parametrize("module", [answers, paper])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0
    assert failed == 0


PIECES = [
    *'[](){},>.:|#-"\n 0123459',
    "10",
    "item ",
    "<think>",
    "</think>",
    "1. ",
    "Alien",
    "²",
    "٣",
]
replies = st.text() | st.lists(st.sampled_from(PIECES), max_size=60).map("".join)


@given(replies, st.sampled_from([parse_numbers, parse_titles]))
def test_any_reply_gives_distinct_candidates(reply, parse):
    ranking = parse(reply, PROBLEM)
    assert len(set(ranking)) == len(ranking)
    assert set(ranking) <= set(range(1, 11))


@given(
    st.integers(2, 100).flatmap(lambda size: st.permutations(range(1, size + 1))),
    st.sampled_from(
        [
            lambda ranking: f"My ranking, for 2024:\n```\n{ranking}\n```",
            lambda ranking: json.dumps({"ranking": list(map(str, ranking))}),
            lambda ranking: " > ".join(f"[{number}]" for number in ranking),
            lambda ranking: ",".join(map(str, ranking)),
            lambda ranking: "\n".join(f"{i}. Item {n}" for i, n in enumerate(ranking, 1)),
            lambda ranking: f"{RECITAL}\n{ranking}",
        ]
    ),
)
def test_a_written_ranking_reads_back(ranking, write):
    assert parse_numbers(write(ranking), problem_of(["x"] * len(ranking))) == ranking
