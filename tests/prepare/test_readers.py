"""The public datasets' layouts, filled with made-up rows."""

import gzip
import json

import pytest
from project import read_lines
from raw_data import START, as_csv, as_json

ONE_USER = ("--light", "2-3", "--candidates", "2")
DAY = 86400


def only_problem(prepare, name, files, *options):
    for file, content in files.items():
        prepare.write(f"download/{file}", content)
    [problem] = prepare.problems(
        prepare.run(name, prepare.folder / "download", *ONE_USER, *options)
    )
    problem["candidates"] = {item.pop("id"): item for item in problem["candidates"]}
    header = read_lines(prepare.out)[0]
    return problem, (header["item"], header["domain"])


def amazon_files(edition):
    reviews = [("0001", 2.0, "So&nbsp;so.<br />Once."), ("0002", 5.0, "A giveaway")]
    titles = {"0001": "Salt &amp; <i>Sea</i>", "0002": "Two", "0003": "Three", "0004": ""}
    titles["0005"] = "var aPageStart = (new Date()).getTime();"
    path = ["CDs & Vinyl", "Jazz", "Bebop"]
    if edition == 2023:
        rows = [
            {"user_id": "A", "asin": "variant", "parent_asin": item, "rating": stars}
            | {"title": "A headline", "text": text, "timestamp": (START + n * DAY) * 1000}
            for n, (item, stars, text) in enumerate(reviews)
        ]
    else:
        rows = [
            {"reviewerID": "A", "asin": item, "overall": stars, "reviewText": text}
            | {"unixReviewTime": START + n * DAY, "style": {"a": 1} if n else "b"}
            for n, (item, stars, text) in enumerate(reviews)
        ]
    fields = {
        2014: {"categories": [path, path[:2]], "description": "Live. It's loud."},
        2018: {"category": path, "description": ["<p>Live.</p>", "", "It's loud."]},
        2023: {"categories": path, "description": ["Live.", "It's loud."]},
    }[edition]
    key = "parent_asin" if edition == 2023 else "asin"
    items = [
        {key: item, "title": t} | (fields if item < "0003" else {}) for item, t in titles.items()
    ]
    log = {2014: "reviews_CDs_and_Vinyl_5.json", 2018: "CDs_and_Vinyl_5.json"}.get(edition)
    return {
        f"{log or 'CDs_and_Vinyl.jsonl'}.gz": gzip.compress(as_json(rows[::-1]).encode()),
        "meta_CDs_and_Vinyl.json.gz": gzip.compress(
            as_json(items, repr if edition == 2014 else json.dumps).encode()
        ),
    }


@pytest.mark.parametrize("edition", [2014, 2018, 2023])
def test_amazon(prepare, edition):
    problem, words = only_problem(prepare, "amazon", amazon_files(edition))
    shown = {"categories": "Jazz, Bebop", "description": "Live. It's loud."}
    assert words == ("product", "music")
    assert problem["history"] == [
        {"id": "0001", "title": "Salt & Sea", **shown, "rating": 2.0, "review": "So so. Once."}
    ]
    assert problem["candidates"] == {
        "0002": {"title": "Two", **shown, "popularity": 0},
        "0003": {"title": "Three", "categories": "", "description": "", "popularity": 0},
    }


def test_a_python_literal_is_never_run(prepare):
    trace = prepare.folder / "ran"
    files = amazon_files(2014) | {
        "meta_CDs_and_Vinyl.json.gz": f"{{'asin': open({str(trace)!r}, 'w').name}}"
    }
    paths = [prepare.write(*file) for file in files.items()]
    assert ":1: this is not a JSON object" in prepare.refusal(lambda: prepare.run("amazon", *paths))
    assert not trace.exists()


@pytest.mark.parametrize("is_export", [False, True])
def test_yelp(prepare, is_export):
    dates = [START * 1000, START * 1001] if is_export else ["2019-12-31 23:00:00", "2020-01-01"]
    reviews = [
        {"user_id": "-u", "business_id": f"b{n}", "stars": 3.0 + n, "text": "Hi \ud83d", "date": d}
        for n, d in enumerate(dates)
    ]
    attributes = {"WiFi": "u'free'", "Noise": "None", "Parking": "{'lot': True, 'valet': False}"}
    businesses = [
        {"business_id": f"b{n}", "name": f"Inn {n}", "stars": 1.5, "state": "PA" if n < 3 else "NV"}
        | {"attributes": None if n else attributes, "categories": None if n else "Bars, Pubs"}
        for n in range(30)
    ]
    files = {
        "yelp_academic_dataset_review.json": as_json(reviews),
        "yelp_academic_dataset_business.json": (json.dumps if is_export else as_json)(businesses),
        "yelp_academic_dataset_user.json": "{}",
    }
    problem, words = only_problem(prepare, "yelp", files)
    assert words == ("business", "business")
    assert problem["history"] == [
        {"id": "b0", "title": "Inn 0"}
        | {"attributes": "WiFi: free, Parking: (lot: True, valet: False)"}
        | {"categories": "Bars, Pubs", "rating": 3.0, "review": "Hi"}
    ]
    assert problem["candidates"].keys() == {"b1", "b2"}  # the only other one in its state


NEWS = "".join(f'N{n}\tsport\tgolf\t"Fore {n}\tA "par".\turl\t[]\t[]\n' for n in range(30))


def test_mind(prepare):
    behaviors = (
        "1\tU1\t11/9/2019 1:00:00 PM\tN9 N8 N9\tN2-0 N9-0 N1-1\n"
        "2\tU1\t11/9/2019 11:00:00 AM\tN9 N8 N9\tN3-1 N4-0\n"
        "3\tU2\t11/10/2019 9:00:00 AM\t\tN5-1 N6-0\n"
    )
    files = {"behaviors.tsv": behaviors, "news.tsv": NEWS}
    problem, words = only_problem(prepare, "mind", files, "--light", "2-4")
    assert words == ("news", "news")
    assert [item["id"] for item in problem["history"]] == ["N8", "N9", "N3"]
    assert problem["history"][0] == {"id": "N8", "title": '"Fore 8'} | {
        "category": "sport", "subcategory": "golf", "abstract": 'A "par".'
    }  # fmt: skip
    # The negative was shown beside the positive, and never clicked.
    assert (problem["positive"], problem["candidates"].keys()) == ("N1", {"N1", "N2"})


def test_mind_without_labels(prepare):
    paths = [prepare.write("b", "1\tU1\t11/9/2019 1:00:00 PM\tN9\tN2 N1"), prepare.write("n", NEWS)]
    assert "test split has no labels" in prepare.refusal(lambda: prepare.run("mind", *paths))


def test_food(prepare):
    reviews = [(7, 1, "2008-01-02", 0, 'Not "yet",\r\nmade'), (7, 2, "2008-02-01", 5, "Good")]
    recipes = [(f"pea  soup {n}", n, "['easy', \"kid's\"]", "", "['peas']") for n in (1, 2, 3)]
    files = {
        "RAW_interactions.csv": as_csv(
            ["user_id", "recipe_id", "date", "rating", "review"], reviews
        ),
        "RAW_recipes.csv": as_csv(["name", "id", "tags", "description", "ingredients"], recipes),
        "PP_recipes.csv": "id",
    }
    problem, words = only_problem(prepare, "food", files)
    assert words == ("recipe", "recipe")
    assert problem["history"] == [
        {"id": "1", "title": "pea soup 1", "tags": "easy, kid's", "description": ""}
        | {"ingredients": "peas", "review": 'Not "yet", made'}
    ]


TITLES = {1: 'Misérables, "Les" (1995)', 2: "10 (1979)", 3: "Up: 2 (2000)"}
FLAGS = "|".join("0100010000000000000")
MOVIELENS = {
    "100k": {
        "u.data": "5\t2\t4\t881250949\n5\t1\t3\t881250000\n",
        "u.item": "".join(f"{n}|{t}|||url|{FLAGS}\n" for n, t in TITLES.items()).encode("latin-1"),
        "u1.base": "",
    },
    "1M": {
        "ratings.dat": "5::2::4::881250949\n5::1::3::881250000\n",
        "movies.dat": "".join(f"{n}::{t}::Action|Comedy\n" for n, t in TITLES.items()),
    },
    "latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\r\n5,2,4.0,881250949\r\n5,1,3.0,881250000",
        "movies.csv": as_csv(
            ["movieId", "title", "genres"], [(*film, "Action|Comedy") for film in TITLES.items()]
        ),
        "tags.csv": "userId,movieId,tag,timestamp",
    },
}


@pytest.mark.parametrize("edition", MOVIELENS)
def test_movielens(prepare, edition):
    problem, words = only_problem(prepare, "movielens", MOVIELENS[edition])
    assert words == ("movie", "movie")
    assert problem["history"] == [
        {"id": "1", "title": TITLES[1], "genres": "Action, Comedy", "rating": 3.0}
    ]
    assert (problem["positive"], problem["candidates"]["3"]["title"]) == ("2", TITLES[3])


def test_recbole(prepare):
    files = {
        "ml.inter": "user_id:token\titem_id:token\ttimestamp:float\n1\t1\t5.0\n1\t2\t6.0\n",
        "ml.item": "item_id:token\tmovie_title:token_seq\tprice:float\tclass:token_seq\n"
        '1\t"The ""One"""\t-\tDrama War\n2\tTwo\t3.50\t\n3\tThree\t1\t\n',
    }
    problem, _ = only_problem(prepare, "recbole", files)
    assert problem["history"] == [
        {"id": "1", "title": 'The "One"', "class": "Drama War", "price": "-"}
    ]
    assert problem["candidates"]["2"]["price"] == "3.5"
