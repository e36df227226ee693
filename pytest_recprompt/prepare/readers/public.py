"""Read the public datasets, whose columns are fixed: Amazon, Yelp, Food.com, MovieLens and MIND."""

import re
from functools import lru_cache

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.catalogue import Field, clean, flatten, value_of
from pytest_recprompt.prepare.columns import named
from pytest_recprompt.prepare.logs import ImpressionLog, RawLog, text_list
from pytest_recprompt.prepare.raw.downloads import ExpectedFile
from pytest_recprompt.prepare.raw.formats import open_headerless, open_records, open_table
from pytest_recprompt.prepare.raw.table import ChosenColumns, RawFile, RawTable
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import count

AMAZON_FILES = (
    ExpectedFile("Books_5.json.gz", r"(?!meta_).+\.jsonl?"),
    ExpectedFile("meta_Books.json.gz", r"meta_.+\.jsonl?"),
)

_PAPER_DOMAINS = {
    "cds and vinyl": "music",
    "movies and tv": "movie",
    "grocery and gourmet food": "groceries",
    "clothing shoes and jewelry": "clothes",
    "books": "book",
}


def read_amazon(work: Workspace, reviews: RawFile, items: RawFile) -> RawLog:
    """Read Amazon reviews in the edition of 2014, 2018 (the paper's) or 2023."""
    ids = "parent_asin|asin"  # 2023 has both, and its items are the parents
    log = open_records(
        work,
        reviews,
        user="reviewerID|user_id",
        item=ids,
        time="unixReviewTime|timestamp",
        rating="overall|rating",
        review="reviewText|text",
    )
    catalogue = open_records(
        work, items, id=ids, title="title", path="category|categories", description="description"
    )
    item = catalogue.columns
    # Where the 2018 crawl missed a page's title, it kept a piece of the page's script.
    title = f"if(contains({item['title']}, '.getTime('), NULL, {item['title']})"
    return RawLog(
        rows=log,
        catalogue=catalogue.with_columns(title=title),
        fields={
            "categories": Field(item["path"], _amazon_categories),
            "description": Field(item["description"], lambda text: flatten(value_of(text), " ")),
        },
        item_word="product",
        domain=_amazon_domain(items),
        five_stars=True,
    )


def _amazon_categories(text: str) -> str:
    """Return the categories below the top level. In 2014 an item has several paths of them."""
    value = value_of(text)
    if not isinstance(value, list):
        return flatten(value)
    paths = value if all(isinstance(path, list) for path in value) else [value]
    return flatten(list(dict.fromkeys(flatten(name) for path in paths for name in path[1:])))


def _amazon_domain(items: RawFile) -> str | None:
    if not (found := re.match(r"meta_([a-z_]+)", items.short_name.lower())):
        return None
    category = found[1].replace("_", " ").strip()
    return _PAPER_DOMAINS.get(category, category)


YELP_FILES = (
    ExpectedFile("yelp_academic_dataset_review.json", r".*reviews?\.jsonl?"),
    ExpectedFile("yelp_academic_dataset_business.json", r".*business(es)?\.jsonl?"),
)


def read_yelp(work: Workspace, reviews: RawFile, businesses: RawFile) -> RawLog:
    """Read the Yelp Open Dataset. A business's negatives come from its own state."""
    log = open_records(
        work,
        reviews,
        user="user_id",
        item="business_id",
        time="date",
        rating="stars",
        review="text",
    )
    texts = {name: name for name in ("attributes", "categories")}
    items = open_records(work, businesses, id="business_id", title="name", pool="state", **texts)
    fields = {
        "attributes": Field(items.columns["attributes"], _yelp_attributes),
        "categories": Field(items.columns["categories"]),
    }
    return RawLog(rows=log, catalogue=items, fields=fields, item_word="business", five_stars=True)


def _yelp_attributes(text: str) -> str:
    attributes = value_of(text)
    if isinstance(attributes, dict):
        texts = (_yelp_attribute(key, str(value)) for key, value in attributes.items())
        return ", ".join(filter(None, texts))
    return flatten(attributes)


@lru_cache(maxsize=4096)
def _yelp_attribute(key: str, value: str) -> str:
    """Return an attribute as text. Its value is a Python literal in a string: "u'free'"."""
    return "" if value == "None" else flatten({key: value_of(value)})


FOOD_FILES = (
    ExpectedFile("RAW_interactions.csv", r"RAW_interactions\.csv"),
    ExpectedFile("RAW_recipes.csv", r"RAW_recipes\.csv"),
)


def read_food(work: Workspace, reviews: RawFile, recipes: RawFile) -> RawLog:
    """Read the raw files of Food.com, in which 0 stars means that none were given."""
    log = _open_columns(
        work,
        reviews,
        user="user_id",
        item="recipe_id",
        time="date",
        rating="rating",
        review="review",
    )
    stars = log.columns["rating"]
    rated = log.with_columns(rating=f"if(regexp_full_match({stars}, '0([.,]0*)?'), NULL, {stars})")
    texts = {name: name for name in ("tags", "description", "ingredients")}
    catalogue = _open_columns(work, recipes, id="id", title="name", **texts)
    fields = {name: Field(catalogue.columns[name]) for name in texts}
    fields["description"] = Field(catalogue.columns["description"], clean)
    return RawLog(
        rows=rated, catalogue=catalogue, fields=fields, item_word="recipe", five_stars=True
    )


def _open_columns(work: Workspace, file: RawFile, **names: str) -> ChosenColumns:
    """Open a table that must have a column of the given name for each role."""
    columns = {role: named(name) for role, name in names.items()}
    return open_table(work, file, [*columns.values()]).select(**columns)


MOVIELENS_FILES = (
    ExpectedFile("ratings.csv", r"ratings?\.(csv|dat)|u\.data"),
    ExpectedFile("movies.csv", r"movies?\.(csv|dat)|u\.item"),
)

# The order of u.item's flags, after the one for "unknown".
_GENRES = (
    *("Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary"),
    *("Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi"),
    *("Thriller", "War", "Western"),
)


def read_movielens(work: Workspace, ratings: RawFile, movies: RawFile) -> RawLog:
    """Read MovieLens 100k (u.data), 1M or 10M (ratings.dat), or a CSV edition."""
    log = _movielens_ratings(work, ratings)
    catalogue, genres = _movielens_movies(work, movies)
    return RawLog(
        rows=log, catalogue=catalogue, fields={"genres": genres}, item_word="movie", five_stars=True
    )


def _movielens_ratings(work: Workspace, file: RawFile) -> ChosenColumns:
    if bare := re.match(r"\s*\d+(::|\t)\d", file.start):
        table = open_headerless(work, file, bare[1], 4)
        return table.select(user="c0", item="c1", rating="c2", time="c3")
    return _open_columns(
        work, file, user="userId", item="movieId", rating="rating", time="timestamp"
    )


def _movielens_movies(work: Workspace, file: RawFile) -> tuple[ChosenColumns, Field]:
    if re.match(r"\s*\d+::", file.start):
        table = open_headerless(work, file, "::", 3)
        return table.select(id="c0", title="c1"), Field("c2", _genres)
    if re.match(r"\s*\d+\|", file.start):
        table = open_headerless(work, file, "|", 6 + len(_GENRES))
        flags = ", ".join(f"c{place}" for place in range(6, len(table.names)))
        return table.select(id="c0", title="c1"), Field(f"concat_ws(',', {flags})", _flagged_genres)
    movies = _open_columns(work, file, id="movieId", title="title", genres="genres")
    return movies, Field(movies.columns["genres"], _genres)


def _genres(text: str) -> str:
    return clean(text).replace("(no genres listed)", "").replace("|", ", ")


def _flagged_genres(flags: str) -> str:
    pairs = zip(_GENRES, flags.split(","), strict=False)
    return ", ".join(genre for genre, flag in pairs if flag == "1")


MIND_FILES = (
    ExpectedFile("behaviors.tsv", r"behaviors\.tsv"),
    ExpectedFile("news.tsv", r"news\.tsv"),
)

# A history has an order but no times. Its items get times just before `start`.
_MIND_CLICKS = r"""
    SELECT user, unnest(ids) AS item,
        (start + unnest(range(-len(ids), 0)) / {per_second})::VARCHAR AS time
    FROM (SELECT user, regexp_extract_all(history, '\S+') AS ids, {start} AS start
          FROM impressions GROUP BY user, history)
    UNION ALL
    SELECT user, unnest(regexp_extract_all(offer, '(\S+)-1(?:\s|$)', 1)), time::VARCHAR
    FROM impressions
"""
_MIND_SHOWN = r"""
    SELECT id, user, time::VARCHAR AS time, unnest(offers) AS offer,
        generate_subscripts(offers, 1)::VARCHAR AS position
    FROM (SELECT id, user, time, regexp_extract_all(offer, '\S+') AS offers FROM impressions)
"""
_MIND_FIELDS = {
    "category": Field("c1", clean),
    "subcategory": Field("c2", clean),
    "abstract": Field("c4", clean),
}


def is_mind_behaviors(file: RawFile) -> bool:
    return bool(re.match(r"\s*\d+\tU\d+\t\d+/\d+/\d{4} [^\t]+\t", file.start))


def read_mind(work: Workspace, behaviors: RawFile, news: RawFile) -> RawLog:
    """Read the Microsoft News Dataset. A user's items are the history, and then the clicks."""
    _load_behaviors(work, behaviors)
    work.db.execute(r"""
        CREATE VIEW passed_over AS
        SELECT user, time, regexp_extract_all(offer, '(\S+)-0(?:\s|$)', 1) AS items FROM impressions
    """)
    return RawLog(
        rows=_mind_clicks(work, behaviors, start="0", per_second=1),
        catalogue=_mind_catalogue(work, news),
        fields=_MIND_FIELDS,
        item_word="news",
        passed_over="passed_over",
        row_word="click",
    )


def read_mind_impressions(
    work: Workspace, behaviors: RawFile, news: RawFile | None
) -> ImpressionLog:
    """Read MIND as an impression log, whose events are the histories and the clicks."""
    if news is None:
        raise RecpromptError(f"{behaviors} has no titles. Give news.tsv after it.")
    _load_behaviors(work, behaviors)
    return ImpressionLog(
        rows=RawTable(work, behaviors, "TSV", [], _MIND_SHOWN, trim=False).select(
            **{name: name for name in ("user", "time", "position")},
            **dict.fromkeys(("segments", "context", "cells"), text_list()),
            request="id",
            item="offer[:-3]",
            label="offer[-1]",
        ),
        events=_mind_clicks(work, behaviors, start="min(time)", per_second=10_000),
        catalogue=_mind_catalogue(work, news),
        fields=_MIND_FIELDS,
        item_word="news",
    )


def _mind_clicks(work: Workspace, behaviors: RawFile, start: str, per_second: int) -> ChosenColumns:
    query = _MIND_CLICKS.format(start=start, per_second=per_second)
    table = RawTable(work, behaviors, "TSV", [], query, trim=False)
    return table.select(user="user", item="item", time="time")


def _mind_catalogue(work: Workspace, news: RawFile) -> ChosenColumns:
    # id, category, subcategory, title, abstract, URL and two lists of entities
    return open_headerless(work, news, "\t", 8).select(id="c0", title="c3")


def _load_behaviors(work: Workspace, behaviors: RawFile) -> None:
    """Make the table `impressions(id, user, time, history, offer)` of behaviors.tsv."""
    time = "epoch(try_strptime(c2, ['%m/%d/%Y %I:%M:%S %p', '%m/%d/%Y %H:%M:%S']))"
    open_headerless(work, behaviors, "\t", 5).scan(
        {"id": "c0", "user": "c1", "time": time, "history": "c3", "offer": "c4"},
        "CREATE TABLE impressions AS FROM raw",
    )
    total, untimed, unlabelled = work.row(r"""
        SELECT count(*),
            min(coalesce(id, '')) FILTER (time IS NULL),
            min(coalesce(id, '')) FILTER (NOT regexp_full_match(offer, '(\s*\S+-[01]\b)*\s*'))
        FROM impressions
    """)
    if untimed is not None:
        raise RecpromptError(
            f"{behaviors}: impression {untimed[:40]!r} has no time like 11/12/2019 2:14:46 PM."
        )
    if unlabelled is not None:
        raise RecpromptError(
            f"{behaviors}: impression {unlabelled[:40]!r} does not say what was clicked. "
            "MIND's test split has no labels: use the training or the validation split."
        )
    work.notes.append(f"{behaviors.short_name}: {count(total, 'impression')}")
