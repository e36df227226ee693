"""MovieLens: 100k (u.data), 1M and 10M (ratings.dat), and the CSV editions."""

import re

from pytest_recprompt.prepare.cleaning import clean
from pytest_recprompt.prepare.columns import named
from pytest_recprompt.prepare.raw.downloads import Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_headerless, open_table
from pytest_recprompt.prepare.raw.table import Rows
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Source

INPUTS = (
    Input("ratings.csv", r"ratings?\.(csv|dat)|u\.data"),
    Input("movies.csv", r"movies?\.(csv|dat)|u\.item"),
)

# The order of u.item's flags, after the one for "unknown".
_GENRES = (
    *("Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary"),
    *("Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi"),
    *("Thriller", "War", "Western"),
)


def read(work: Workspace, ratings: RawFile, movies: RawFile) -> Source:
    log = _ratings(work, ratings)
    catalogue, genres = _movies(work, movies)
    return Source(
        log=log, catalogue=catalogue, fields={"genres": genres}, item="movie", five_stars=True
    )


def _ratings(work: Workspace, file: RawFile) -> Rows:
    if bare := re.match(r"\s*\d+(::|\t)\d", file.start):
        table = open_headerless(work, file, bare[1], 4)
        return table.select(user="c0", item="c1", rating="c2", time="c3")
    user, item, rating, time = columns = [*map(named, ["userId", "movieId", "rating", "timestamp"])]
    return open_table(work, file, columns).select(user=user, item=item, rating=rating, time=time)


def _movies(work: Workspace, file: RawFile) -> tuple[Rows, Field]:
    if re.match(r"\s*\d+::", file.start):
        return open_headerless(work, file, "::", 3).select(id="c0", title="c1"), Field(
            "c2", _genres
        )
    if re.match(r"\s*\d+\|", file.start):
        table = open_headerless(work, file, "|", 6 + len(_GENRES))
        flags = ", ".join(f"c{place}" for place in range(6, len(table.names)))
        return table.select(id="c0", title="c1"), Field(f"concat_ws(',', {flags})", _flagged)
    movie, title, genres = columns = [*map(named, ["movieId", "title", "genres"])]
    table = open_table(work, file, columns)
    return table.select(id=movie, title=title), Field(table.find(genres), _genres)


def _genres(text: str) -> str:
    return clean(text).replace("(no genres listed)", "").replace("|", ", ")


def _flagged(flags: str) -> str:
    pairs = zip(_GENRES, flags.split(","), strict=False)
    return ", ".join(genre for genre, flag in pairs if flag == "1")
