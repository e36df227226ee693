"""Made-up replies by kind. The ten candidates' ids are their numbers, so two parsers read them."""

import json
from pathlib import Path

import pytest

from pytest_recprompt import Problem, parse_ids, parse_numbers, parse_titles

PROBLEM = Problem(user="u", history=[], candidates=[{"id": n} for n in range(1, 11)])
CASES = Path(__file__).with_name("replies.jsonl").read_text(encoding="utf-8").splitlines()
DRAFT = "[2, 5, 1, 3, 6, 7]"


@pytest.fixture(params=[parse_numbers, parse_ids])
def read(request):
    return lambda reply: request.param(reply, PROBLEM)


@pytest.mark.parametrize("case", [*map(json.loads, CASES)], ids=lambda case: case["kind"])
def test_the_reference_cases(read, case):
    assert read(case["reply"]) == case["ranking"]


@pytest.mark.parametrize(
    "lead",
    [
        "Based on the user's previous purchases:",
        "Given what she has previously bought:",
        "Given her history:",
        "Considering her likes and dislikes:",
        "Using the user's ratings:",
        "For a user who does not have children:",
        "Since she hasn't tried these:",
        "Although I don't know her budget:",
        "Top picks she has not watched:",
        "Recommendations that she doesn't own yet:",
        "Best matches for her previous orders are",
        "My ranking, excluding previous purchases:",
        "Ranking (not counting the ones she owns):",
        "Ranking (best first, worst last):",
        "Ranked with the least relevant last:",
        "Sorted from highest to lowest score:",
        "Following the example:",
        "**Suggestions not yet in her history**\n",
        "推荐顺序\uff1a",
        "Voici mon classement :",
    ],
)
@pytest.mark.parametrize("ranking", ["[4, 9, 8]", "\n1. 4\n2. 9\n3. 8", "[4] > [9] > [8]"])
def test_words_that_introduce_a_ranking(read, lead, ranking):
    assert read(f"{lead} {ranking}") == [4, 9, 8]


@pytest.mark.parametrize(
    "lead",
    [
        "Not recommended:",
        "Previously purchased:",
        "Items that she would not like:",
        "Top items to avoid:",
        "Best avoided, as the weakest:",
        "Ranked lowest:",
        "Ranking of the rest:",
        "Based on her history she would not enjoy:",
        "Based on her history the weak matches are:",
        "Remaining candidates:",
        "Her ratings:",
        "Top ratings:",
        "Viewing history:",
        "Recommended against:",
        "Ranking not possible:",
        "I will use the format",
        "Give an output like",
        "For example:",
        "Example output:",
        "Use a list (e.g.",
        "The output format should be [] > [], e.g.,",
        "The format is",
        "Your answer should look like this:\n",
        "Reply with identifiers, such as",
    ],
)
@pytest.mark.parametrize("other", ["[2, 6, 1, 5]", "[2] > [6] > [1] > [5]"])
def test_words_that_introduce_something_else(read, lead, other):
    assert read(f"{lead} {other}") == []
    assert read(f"{lead} {other}\n\nMine: [4, 9, 8]") == [4, 9, 8]
    assert read(f"[4, 9, 8]\n\n{lead} {other}") == [4, 9, 8]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("◁think▷", "◁/think▷"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|thinking_start|>", "<|thinking_end|>"),
        ("<scratchpad>", "</scratchpad>"),
        ("<analysis>", "</analysis>"),
        ("<inner_monologue>", "</inner_monologue>"),
        ("<|channel>thought\n", "<channel|>"),
        (
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_thoughts(read, opening, closing):
    assert read(f"{opening}Final answer: {DRAFT}?{closing}I pick 4, 9, 8") == [4, 9, 8]
    assert read(f"Final answer: {DRAFT}?{closing}I pick 4, 9, 8") == [4, 9, 8]
    assert read(f"{opening}Perhaps {DRAFT}, or") == []
    assert read(f"{opening}{DRAFT}{closing}") == []


@pytest.mark.parametrize(
    "reply",
    [
        # Blocks of other names.
        f"<plan>{DRAFT}</plan>\n[4, 9, 8]",
        f"<überlegung>Not {DRAFT}</überlegung>[4, 9, 8]",
        f"Perhaps: {DRAFT}\n<answer>4, 9, 8</answer>",
        f"Steps: {DRAFT}\n[BEGIN FINAL RESPONSE]\n[4, 9, 8]\n[END FINAL RESPONSE]",
        f"analysisMaybe {DRAFT}.assistantfinal[4, 9, 8]",
        f"```thinking\n{DRAFT}\n```\n[4, 9, 8]",
        f"Here is my thought process: {DRAFT} Here is my response: [4, 9, 8]",
        f"<ranking>[4, 9, 8]</ranking>\n{DRAFT} were dropped",
        "[Reasoning] She likes action.\n[Ranking] [4, 9, 8]",
        "<b>Top:</b> [4, 9, 8] <strong>Not recommended:</strong> [2, 1, 3, 5]",
        "<item><id>x</id><reason>new</reason></item> Ranking: [4, 9, 8]",
        # Ties and remarks in a chain.
        "[4] = [9] > [8]",
        "[4] > [9] == [8]",
        "[4] > [9], [8]",
        "[4] | [9] > [8]",
        "[4] > [9] and [8]",
        "[4] > [9]\n> [8]",
        "[4] > [9] > [8] > [1",
        "[8, 4, 9] -> [4, 9, 8]",
        "1. Item 4\n2. Item 9 = Item 8",
        "1. 4, 9\n2. 8",
        "[4]=[9]=[8]",
        "4 > 9 = 8",
        "[4] >= [9] >> [8]",
        "[4] ≥ [9] ≈ [8]",
        "[4] ≻ [9] ~ [8]",
        "[4] > [9]/[8]",
        "[4] > [9, 8]",
        "4 > (9, 8)",
        "{4, 9} > 8",
        "Item 4 > Item 9 = Item 8",
        "**[4]** > **[9]** = **[8]**",
        "[4] (9/10) > [9] (7/10) = [8] (7/10)",
        "[4] Bourne > [9] Emma > [8] Heat",
        "[4 > 9 = 8]",
        "[4, 9=8]",
        "[4, [9, 8]]",
        "[[4], [9, 8]]",
        "[[4, 9, 8]]",
        # Maps.
        '{"8": 0.5, "4": 0.9, "9": 0.7}',
        "{8: 50, 4: 90, 9: 70}",
        '{"4": 9, "8": 4, "9": 7}',
        '{"4": "0.9", "8": "0.5", "9": "0.7"}',
        '{"4": -0.1, "8": -2.5, "9": -1}',
        '{"4": 0.5, "8": 1e-05, "9": 0.5}',
        '```json\n{"scores": {\n  "4": 3,\n  "8": 1,\n  "9": 2\n}}\n```',
        '{"ranks": {"4": 1, "8": 3, "9": 2}}',
        '{"4": 1, "9": 2, "8": 3}',
        '{"3": 8, "1": 4, "2": 9}',
        '{"item_4": 0.9, "item_8": 0.5, "item_9": 0.7}',
        '{"4": {"score": 9}, "8": {"score": 2}, "9": {"score": 5}}',
        '{"scores": {"1": 0.2, "2": 0.9, "3": 0.5, "5": 0.1}, "ranking": [4, 9, 8]}',
        "[[8, 0.5], [4, 0.9], [9, 0.7]]",
        "[(8, 0.5), (4, 0.9), (9, 0.7)]",
        "4: 0.9\n8: 0.5\n9: 0.7",
        "1: 4\n2: 9\n3: 8",
        "[4]: 90%\n[8]: 50%\n[9]: 70%",
        "- Item 4: 9/10\n- Item 8: 5/10\n- Item 9: 7/10",
        "Scores: 4=9, 8=5, 9=7",
        # Lines with scores.
        "Doc: 9, Relevance: 7\nDoc: 4, Relevance: 9\nDoc: 8, Relevance: 2",
        "Song 8 - relevance 2\nSong 4 - relevance 9\nSong 9 - relevance 7",
        "Passage 4 (score 0.9)\nPassage 8 (score -0.2)\nPassage 9 (score 0.1)",
        "Doc: 4\nRelevance: 9\n\nDoc: 8\nRelevance: 2\n\nDoc: 9\nRelevance: 7",
        "- Item 4\n  - Score: 9\n- Item 8\n  - Score: 2\n- Item 9\n  - Score: 7",
        "- Item 4 (0.9)\n- Item 8 (0.2)\n- Item 9 (0.7)",
        "Doc: 4, Relevance: 9\nDoc: 8, Relevance: 2\nDoc: 9, Relevance: 7\nDoc: 10, Rel",
        "| ID | Score |\n|---|---|\n| 4 | 9 |\n| 8 | 2 |\n| 9 | 7 |",
        "1. Item 4 (critics' score 6)\n2. Item 9 (critics' score 9)\n3. Item 8 (critics' score 7)",
        "[4] 9\n[8] 3\n[9] 7",
        "- Item 4: 4.5 stars\n- Item 9: 4.8 stars\n- Item 8: 4.9 stars",
        "- Item 4 - 20% off\n- Item 9 - 50% off\n- Item 8 - 70% off",
        # Digits.
        "④⑨⑧",
        "❹, ❾, ❽",
        "⑷ > ⑼ > ⑻",
        "[٤، ٩، ٨]",
        "[४, ९, ८]",
        "4\ufe0f\u20e3 9\ufe0f\u20e3 8\ufe0f\u20e3",
        "① 4\n② 9\n③ 8",
        "① 4 ② 9 ③ 8",
        "1\ufe0f\u20e3 Item 4\n2\ufe0f\u20e3 Item 9\n3\ufe0f\u20e3 Item 8",
        "【4】\uff1e【9】\uff1d【8】",
        "[4, 9, 8]²",
        # An answer after a walk.
        "[1] is off topic.\n[2] is off topic.\n[3] is off topic.\nAnswer: [4] > [9] > [8]",
        "[4] is the best.\n[9] comes next.\n[8] is also good.",
        '{"ranking": [4, 9, 8], "excluded": []}',
        '{"answer": [4, 9, 8], "previous ranking": []}',
        "[4, 9, 8]\n\n[4] is action.\n[9] is drama.\n[8] is crime.\n[2] is off topic.",
        "Answer: []\nNo, wait. Answer: [4, 9, 8]",
    ],
)
def test_more_ways_to_say_4_9_8(read, reply):
    assert read(reply) == [4, 9, 8]


@pytest.mark.parametrize(
    "reply",
    [
        "[1] is off topic.\n[2] is off topic.\n[3] is off topic.",
        "[1] is off topic. [2] is off topic. [3] is a comedy.",
        "[1] is a comedy.\n[2] is a drama.\n[3] is",
        "Item 1: not relevant\nItem 2: relevant\nItem 3: not relevant",
        "[1]: No\n[2]: Yes\n[3]: No",
        "[5] is off topic.\n[2] is off topic.\nFinal answer: none",
        f"A first try: {DRAFT}\n**Answer:** [ ]",
        f'{{"considered": {DRAFT}, "ranking": []}}',
        "Doc: 2, Relevance: low\nDoc: 4, Relevance: high",
        "Doc: 1, Relevance: 0\nDoc: 2, Relevance: 0\nDoc: 3, Relevance: 0",
        '{"2": 0, "4": 0, "9": 0}',
        'Her ratings: {"1": 4.5, "2": 5.0}',
        # These could be read in two ways.
        "[8] < [9] < [4]",
        '{"4": 1, "8": 3, "9": 2}',
        '{"1": 4, "2": 4, "3": 8}',
        "[[4, 9], [9, 7], [8, 5]]",
    ],
)
def test_what_stays_unread(read, reply):
    assert read(reply) == []


@pytest.mark.parametrize(
    ("reply", "ranking"),
    [
        ("⑩ > ① > 🔟 > ③", [10, 1, 3]),
        ("Item 1: 2\nItem 2: 9\nItem 3: 5", [2, 3, 1]),
        ('{"scores": {"1": 2, "2": 9, "3": 5}}', [2, 3, 1]),
        ('{"1": 20, "2": 90, "3": 55}', [2, 3, 1]),
        ("[4] is the best fit.", [4]),
        ("Answer: [4], a thriller", [4]),
        ("Top two: 4\n9", [4, 9]),
        ("The most relevant one is [4], by far.", [4]),
    ],
)
def test_other_rankings(read, reply, ranking):
    assert read(reply) == ranking


@pytest.mark.parametrize(
    "write",
    [json.dumps, lambda titles: json.dumps({"answer": "\n".join(titles)}).replace("/", r"\/")],
)
def test_titles_in_escaped_json(write):
    titles = ["Amélie", "千と千尋", "Face/Off", "😀 Émile & Co", 'The "Big" One']
    candidates = [{"id": title, "title": title} for title in titles]
    problem = Problem(user="u", history=[], candidates=candidates)
    assert parse_titles(write(titles[::-1]), problem) == titles[::-1]
    assert parse_ids(write(titles[::-1]), problem) == titles[::-1]
