"""Made-up replies that name items by title, by the kind of reading that they need."""

import json
import unicodedata
from pathlib import Path

import pytest

import pytest_recprompt
from pytest_recprompt import Problem, parse_ids, parse_numbers, parse_titles
from pytest_recprompt.parsing.answers import Readings

CASES = Path(__file__).with_name("titles.jsonl").read_text(encoding="utf-8").splitlines()
FILMS = ["Up (2009)", "Emma (1996)", "Heat (1995)", "Alien (1979)", "Thor (2011)", "Dune (1984)"]
FOUR = ["Heat", "Alien", "Emma", "Up"]


def read(reply, titles=FILMS, history=(), parse=parse_titles):
    """Return the ranking. A candidate's id is its title without the year."""
    candidates = [{"id": title.split(" (")[0], "title": title} for title in titles]
    seen = [{"title": title} for title in history]
    return parse(reply, Problem(user="u", history=seen, candidates=candidates))


def lines(form):
    return lambda entries: "\n".join(form.format(n, entry) for n, entry in enumerate(entries, 1))


numbered = lines("{}. {}")
LINE_LAYOUTS = {
    "numbered": numbered,
    "bold": lines("{}. **{}** - a good fit"),
    "quoted": lines('{}) "{}"\n   - Final verdict: worth a look'),
    "bullets": lines("- {1}"),
    "table": lambda entries: "| Rank | Title |\n|---|---|\n" + lines("| {} | {} |")(entries),
}
LAYOUTS = LINE_LAYOUTS | {
    "json": lambda entries: json.dumps({"ranking": entries}),
    "objects": lambda entries: json.dumps([{"why": "Dune", "title": title} for title in entries]),
    "bare lines": "\n".join,
    "commas": ", ".join,
}


@pytest.fixture(params=LAYOUTS)
def write(request):
    return LAYOUTS[request.param]


@pytest.mark.parametrize("case", [*map(json.loads, CASES)], ids=lambda case: case["kind"])
def test_the_reference_cases(case):
    candidates = [{"id": name, "title": name} for name in case["candidates"]]
    parse = getattr(pytest_recprompt, case["parser"])
    ranking = parse(case["reply"], Problem(user="u", history=[], candidates=candidates))
    assert ranking == case["ranking"] or (case.get("or_unread") and ranking == [])


CUE_TITLES = [
    "The Final Countdown",
    "Final Destination",
    "Final Fantasy VII: Advent Children",
    "The Answer",
    "The Revised Fundamentals of Caregiving",
    "The Worst Person in the World",
    "Not Another Teen Movie",
]


@pytest.mark.parametrize("title", CUE_TITLES)
def test_a_cue_word_in_a_title_is_no_cue(write, title):
    for place in range(5):
        entries = [*FOUR[:place], title, *FOUR[place:]]
        assert read(write(entries)) == FOUR
        assert read(write(entries), [*FILMS, title]) == entries


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
@pytest.mark.parametrize("title", [*CUE_TITLES, "Final Answer: The Quiz", "Answer: None"])
def test_the_last_entry_of_one_list_does_not_introduce_the_next(parse, title):
    draft = numbered(["Up", "Heat", "Emma", title])
    assert read(f"{draft}\n\n{numbered(FOUR)}", parse=parse) == FOUR
    assert read(f"{numbered([*FOUR, title])}\n\n- Up\n- Heat", parse=parse) == FOUR


@pytest.mark.parametrize(
    ("ending", "ranking"),
    [
        ("Final thoughts:\nUp is the lightest.", FOUR),
        ("Final answer: Heat", FOUR),
        ("Final answer: Emma", ["Emma"]),
        ("The answer is Emma.", ["Emma"]),
        ("## Revised ranking\nHere it is.\n1. Up\n2. Dune", ["Up", "Dune"]),
    ],
)
def test_a_cue_outside_the_list_still_counts(ending, ranking):
    assert read(f"{numbered(FOUR)}\n\n{ending}") == ranking


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
@pytest.mark.parametrize(
    "pair",
    [
        "{} - {}",
        "{} \u2013 {}",
        "{}: {}",
        "{} -> {}",
        "{} \u2192 {}",
        "{}: <- {} ->",
        "[{} - {}]",
        "**{}** - **{}**: both are tense",
        "{} (1994) - {}",
        "Because you watched {}, try {}.",
    ],
)
@pytest.mark.parametrize("history", [[], ["Speed (1994)", "Jaws"]])
def test_an_entry_that_pairs_a_seen_item_with_a_candidate(parse, pair, history):
    entries = [pair.format("Speed", "Heat"), pair.format("Jaws", "Alien"), "Emma", "Up"]
    assert read(numbered(entries), history=history, parse=parse) == FOUR


@pytest.mark.parametrize(
    ("entries", "history", "ranking"),
    [
        (["Speed - Heat", "Alien", "Emma", "Up"], ["Speed"], FOUR),
        (["Alien Nation - Heat", "Alien", "Emma", "Up"], ["Alien Nation"], FOUR),
        (["Heat - Speed", "Alien - Jaws", "Emma", "Up"], ["Speed", "Jaws"], FOUR),
        (["Heat", "Jaws - scarier than Dune", "Alien, Emma", "Up"], [], FOUR),
        (["Heat", "Jaws - similar to: Dune", "Alien", "Emma", "Up"], [], FOUR),
        (["Heat - if you enjoy Dune, this too", "Speed - Alien", "Emma", "Up"], ["Speed"], FOUR),
        # A lone pair could be one title, and a pair of candidates could rank either.
        (["Mission: Impossible - Heat", "Alien", "Emma"], [], []),
        (["Speed - Heat", "Dune - Alien", "Jaws - Emma"], [], []),
    ],
)
def test_pairs_beside_other_entries(entries, history, ranking):
    assert read(numbered(entries), history=history) == ranking


def test_a_pair_of_ids():
    reply = "1. m7 - m33\n2. m8 -> m11\n3. m22\n4. m44"
    assert read(reply, ["m11", "m22", "m33", "m44"], parse=parse_ids) == [
        "m33",
        "m11",
        "m22",
        "m44",
    ]


@pytest.mark.parametrize(
    "other",
    [
        "Thor: Ragnarok (2017)",
        "Thor: Ragnarok",
        "Thor: The Dark World",
        "Thor: Love and Thunder",
        "Thor - Ragnarok (2017)",
        "Thor 2",
        "Thor's Hammer",
        "Thor vs. Loki",
        "Thor-Man",
        "Dune: Part Two",
        "Dune of the Dead",
        "Mighty Thor",
        "Dune (2021)",
        "Dune [2021]",
        "Dune (2021 film)",
        "Dune (Villeneuve, 2021)",
        "The Dune (2013)",
    ],
)
def test_another_work_is_not_the_candidate(write, other):
    if write is LAYOUTS["bare lines"] and other == "Mighty Thor":
        other = "The Mighty Thor"  # at the start of a line of prose, it could be "Watch Thor"
    assert read(write(["Heat", other, "Up"]), [*FILMS, "The Matrix"]) == ["Heat", "Up"]


@pytest.mark.parametrize("other", ["Dune, 2021", "Dune - 2021", "**Dune** (2021)", "Dune and Dust"])
@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
def test_another_work_in_a_numbered_list(parse, other):
    assert read(numbered([other, "Heat", "Up"]), parse=parse) == ["Heat", "Up"]


def test_a_list_of_other_works_is_not_read_as_prose():
    assert read("1. Dead Heat\n2. Knocked Up\n3. Jaws - scarier than Alien") == []
    assert read("1. Heat - darker than Up\n2. Dead Alien") == ["Heat"]


@pytest.mark.parametrize(
    "entry",
    [
        "Thor: a hammer and a cape",
        "Thor: A loud film about Norse gods.",
        "Thor: Top Pick",
        "Thor (2011): Norse Gods",
        "**Thor**: Norse Gods",
        "Thor - Kenneth Branagh",
        "Thor by Kenneth Branagh",
        "Thor (2012)",
        "Thor, 2011",
        "Thor - like the 2017 sequel",
    ],
)
def test_a_remark_does_not_make_another_work(entry):
    assert read(numbered([entry, "Heat", "Up"])) == ["Thor", "Heat", "Up"]


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
def test_words_after_a_colon_are_remarks_if_every_entry_has_them(parse):
    reply = "1. Heat: Crime Drama\n2. Alien: Horror\n3. Thor: Ragnarok: Comedy\n4. Emma: Romance"
    assert read(reply, parse=parse) == ["Heat", "Alien", "Emma"]
    assert read("1. Alien: Covenant\n2. Heat\n3. Thor: Ragnarok", parse=parse) == []


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
def test_an_entry_may_hold_two_titles(parse):
    assert read("1. Heat (1995) and Alien (1979)\n2. Emma\n3. Up", parse=parse) == FOUR


def test_a_list_of_other_things_does_not_hide_the_prose():
    assert read('I recommend Heat. Tags: ["crime"]') == ["Heat"]


def test_a_year_may_have_a_key_of_its_own():
    candidates = [{"id": 1, "title": "Dune", "year": 1984}, {"id": 2, "title": "Up"}]
    problem = Problem(user="u", history=[], candidates=candidates)
    assert parse_titles("1. Dune (2021)\n2. Up (2009)", problem) == [2]


@pytest.mark.parametrize(
    ("title", "written"),
    [
        ("Arctic Monkeys", "The Arctic Monkeys"),
        ("Pixies", "The Pixies"),
        ("Clockwork Orange", "A Clockwork Orange"),
        ("The Beatles", "Beatles"),
        ("Amélie", "Amelie"),
        ("Amelie", "AMÉLIE"),
        ("Amélie", unicodedata.normalize("NFD", "Amélie")),
        (unicodedata.normalize("NFD", "Amélie"), "Amélie"),
        ("Motörhead", "The Motorhead"),
        ("Røyksopp", "Royksopp"),
        ("Æon Flux", "Aeon Flux"),
        ("Ocean's Eleven", "Oceans Eleven"),
    ],
)
def test_articles_and_accents_do_not_matter(write, title, written):
    assert read(write([written, "Muse", "Blur"]), ["Blur", "Muse", title]) == [
        title,
        "Muse",
        "Blur",
    ]


def test_an_article_or_an_accent_still_tells_two_titles_apart():
    titles = ["Léon", "Leon", "Batman", "The Batman", "Heat"]
    assert read(numbered(titles[::-1]), titles) == titles[::-1]
    assert read("1. The Heat\n2. Leon\n3. Léon", titles, ["The Heat"]) == ["Leon", "Léon"]


@pytest.mark.parametrize("layout", LINE_LAYOUTS)
@pytest.mark.parametrize("parse", [parse_titles, parse_numbers])
@pytest.mark.parametrize(
    ("first", "second", "ranking"),
    [
        ("For lovers of crime:", "For light evenings:", []),
        ("### Crime", "### Comedy", []),
        ("Best for crime:", "Best for a laugh:", []),
        ("Crime:", "Best for a laugh:", []),
        ("Films that you have not seen:", "Comedies:", []),
        ("Top picks:", "Also worth a look:", FOUR),
        ("Top picks:", "Not recommended:", FOUR[:2]),
        ("Top picks:", "These did not make the cut:", FOUR[:2]),
        ("Some thoughts:", "My ranking:", FOUR[2:]),
        ("Draft:", "Final ranking:", FOUR[2:]),
    ],
)
def test_sections_are_read_only_if_their_headings_order_them(layout, parse, first, second, ranking):
    write = LINE_LAYOUTS[layout]
    reply = f"{first}\n{write(FOUR[:2])}\n\n{second}\n{write(FOUR[2:])}\n\nEnjoy Dune!"
    if layout == "table":
        reply = reply.replace("| Rank | Title |\n|---|---|\n", "")
    assert read(reply, parse=parse) == ranking


def by_parser(parse, names):
    if parse is parse_numbers:
        return [[film.split()[0] for film in FILMS].index(name) + 1 for name in names]
    return names


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers, parse_ids])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("key", "other_key", "is_read"),
    [
        ("ranking", "filtered_out", True),
        ("ranking", "out_of_stock", True),
        ("ranking", "zzz", True),
        ("ranking", "best_sellers", True),
        ("ranking", "original_ranking", True),
        ("rankedIds", "alreadySeen", True),
        ("recommendations", "considered", True),
        ("ranked_by_score", "scores_low", True),
        ("top_2", "candidates", True),
        ("ranked_books", "low_ranked", True),
        ("ids", "unavailable", True),
        ("final_ranking", "ranking", True),
        ("crime", "comedy", False),
        ("recommended", "suggested", False),
    ],
)
def test_a_json_key_is_chosen_by_its_name_or_left_unread(parse, indent, key, other_key, is_read):
    ranking = ["Heat", "Up"]
    fields = [(key, ranking), (other_key, ["Dune", "Emma", "Thor"])]
    for order in (fields, fields[::-1]):
        plain = {name: by_parser(parse, names) for name, names in order}
        field = "title" if parse is parse_titles else "id"
        objects = {name: [{field: value} for value in values] for name, values in plain.items()}
        for answer in (plain, objects, {"data": plain}):
            reply = f"```json\n{json.dumps(answer, indent=indent)}\n```"
            assert read(reply, parse=parse) == (ranking if is_read else []), reply


@pytest.mark.parametrize("parse", [parse_titles, parse_ids])
@pytest.mark.parametrize(
    ("answer", "ranking"),
    [
        ({"ranking": [], "misc": ["Dune", "Emma", "Thor"]}, []),
        ({"recommendations": None, "misc": ["Dune", "Emma", "Thor"]}, []),
        ({"ranking": ["Jaws", "Speed"], "misc": ["Dune", "Emma", "Thor"]}, []),
        ({"filtered_out": ["Dune", "Emma", "Thor"]}, []),
        ({"films": ["Heat", "Up"]}, ["Heat", "Up"]),
        ({"ranking": ["Heat"], "misc": ["Dune", "Emma", "Thor"]}, ["Heat"]),
        ({"ranking": ["Up", "Emma"], "note": "Left: Dune, Heat, Thor"}, ["Up", "Emma"]),
        ({"top": ["Heat"], "recommended": ["Heat", "Up"]}, ["Heat", "Up"]),
        ({"ranking": "Heat, Up", "misc": "Dune, Emma, Thor"}, ["Heat", "Up"]),
        ([{"name": "Heat", "like": ["Dune", "Emma", "Thor"]}, {"name": "Up"}], ["Heat", "Up"]),
        ([{"items": ["Heat", "Up"]}, {"items": ["Dune", "Emma", "Thor"]}], []),
    ],
)
def test_other_json(parse, answer, ranking):
    assert read(json.dumps(answer), parse=parse) == ranking


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers, parse_ids])
@pytest.mark.parametrize(
    "lead",
    [
        "Here are some films that you haven't seen:",
        "Here are 4 movies the user has not previously watched:",
        "These will not disappoint:",
        "You won't want to miss these:",
        "Don't miss:",
        "I cannot be sure of her taste:",
        "If you don't like horror try these:",
        "Not surprisingly the order that I arrive at is:",
        "Here are films similar to her previous purchases:",
        "Matched against her history:",
        "She should enjoy at least these:",
    ],
)
def test_a_negative_word_does_not_hide_the_list(parse, lead):
    entries = by_parser(parse, FOUR)
    assert read(f"{lead}\n{numbered(entries)}", parse=parse) == FOUR
    assert read(f"{lead} {json.dumps(entries)}", parse=parse) == FOUR


@pytest.mark.parametrize("parse", [parse_titles, parse_numbers, parse_ids])
@pytest.mark.parametrize(
    "lead",
    [
        "I would not recommend the following films to this user:",
        "These don't match her taste in any way:",
        "Not for her:",
        "Filtered out:",
    ],
)
def test_a_rejected_list_is_still_no_ranking(parse, lead):
    assert read(f"{lead}\n{numbered(by_parser(parse, FOUR))}", parse=parse) == []


@pytest.mark.parametrize(
    "remark", ["Final Fantasy: [5]", "the answer is 6", "similar to: [1, 2, 5, 6]", "top 1, 2, 5"]
)
@pytest.mark.parametrize("place", [0, 1])
def test_numbers_in_an_entrys_remark_are_no_list(remark, place):
    entries = ["Item 3", "Item 4", "Item 2"]
    entries[place] += f" - {remark}"
    assert read(numbered(entries), parse=parse_numbers) == FOUR[:3]


LONGER = ["Up, Up and Away", "Thor: Ragnarok", "Up in the Air", "The Matrix Reloaded", "Dune 2"]


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
@pytest.mark.parametrize("other", LONGER)
def test_a_longer_title_is_another_work_in_any_letter_case(write, case, other):
    reply = write([*map(case, ["Heat", other, "Alien", "Emma"])])
    assert read(reply, [*FILMS, "The Matrix"]) == ["Heat", "Alien", "Emma"]
    assert read(reply, [*FILMS, other]) == ["Heat", other, "Alien", "Emma"]


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "commas"])
@pytest.mark.parametrize(
    "other",
    ["Emma, Forever", "Emma, Lies, and Tape", "Up! The Musical", "Up/Down", "Up... and Away"],
)
def test_a_title_may_go_on_after_punctuation(layout, other):
    write = LAYOUTS[layout]
    assert read(write(["Heat", other, "Alien"])) == ["Heat", "Alien"]
    assert read(write([other, "Jaws", "Speed"])) == []


@pytest.mark.parametrize(
    "entries",
    [
        ["Heat, Michael Mann", "Alien, Ridley Scott", "Up, Pete Docter"],
        ["Heat, a tense film", "Alien, The", "Up, Top Pick"],
        ["heat: crime", "alien: horror", "up: cartoon"],
        ["heat: crime", "alien: she likes to be scared", "up: it is a film for the family"],
        ["heat: she likes crime", "alien", "up - a cartoon"],
    ],
)
def test_remarks_after_a_comma_or_in_lower_case(entries):
    assert read(numbered(entries)) == ["Heat", "Alien", "Up"]


def unknown_in(reply, **options):
    with Readings() as readings:
        read(reply, **options)
    return readings[0].found, readings[0].unknown


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize(
    ("entries", "counts"),
    [
        (FOUR, (4, 0)),
        (["Heat", "Jaws", "Alien", "Dune (2021)", "Jaws", "Speed"], (2, 3)),
        (["Thor: Ragnarok", "Heat", "Jaws"], (1, 2)),
        (["Jaws", "Dead Calm", "Casino"], (0, 3)),
    ],
)
def test_titles_of_no_candidate_are_counted(write, case, entries, counts):
    assert unknown_in(write([*map(case, entries)]), history=["Speed"]) == counts


@pytest.mark.parametrize(
    ("reply", "counts"),
    [
        ("Draft:\n1. Jaws\n2. Up\n3. Heat\n\nFinal ranking:\n1. Heat\n2. Up", (2, 0)),
        ("Top picks:\n1. Heat\n2. Up\n3. Jaws\n\nAlso good:\n1. Emma\n2. Thor\n3. Big", (4, 2)),
        ("She likes:\n- Crime\n- Drama\n\nRanking:\n1. Heat\n2. Up", (2, 0)),
        ("| Title | Why |\n|---|---|\n| Heat | tense |\n| Jaws | wet |\n| Up | fun |", (2, 1)),
        ('{"ranking": ["Heat", "Jaws"], "tags": ["Crime", "Drama", "War"]}', (1, 1)),
        ("Here you go\nHeat\nUp\nHope that this helps", (2, 0)),
        ("My ranking: Heat, Jaws, and Up.", (2, 1)),
        ("Well, I would pick Heat, then Up.", (2, 0)),
        ("Sure, Heat.", (1, 0)),
        ("Heat, Jaws", (1, 1)),
        ("Sorry, I cannot rank these.", (0, 0)),
    ],
)
def test_only_the_answers_own_entries_are_counted(reply, counts):
    assert unknown_in(reply) == counts


def test_the_default_parser_counts_titles_too():
    assert unknown_in("1. Heat\n2. Jaws\n3. Up", parse=parse_numbers) == (2, 1)
    assert unknown_in("1. Heat\n2. Item 4\n3. Up", parse=parse_numbers) == (3, 0)
